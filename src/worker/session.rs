//! A worker's life between two outages: read a batch, have it consumed, commit. Dropping a session
//! is like a crash, and as safe.

use std::time::Duration;

use super::headway::Gauge;
use super::logs::{Intake, Logs, StoredLogs};
use super::progress::Progress;
use super::removals::Removals;
use super::request::Request;
use super::settings::Settings;
use super::v1::{OPEN_PREFIXES, PROGRESS, REVISION, STREAM_BEGAN_AT};
use crate::engine::Mode;
use crate::journal::IDLE_TICK;
use crate::mirror::Halt;
use crate::mirror::pending::{Marks, Pending};
use crate::mirror::store::{Store, StoreError};

/// Records come in bursts, and a batch costs less for each when it has many.
const LINGER: Duration = Duration::from_millis(25);
/// How long a stream gives the other bricks to roll over too, so that what they logged alike comes once.
const ROLLOVER_LINGER: Duration = Duration::from_millis(500);

/// What a session's batches are for: a mirror, or a stream of events.
///
/// Whatever it has not finished when a call returns must be in its store's pending list, because
/// the next commit stores read positions that lie after it.
pub(super) trait Consumer: Send {
    fn store(&self) -> &Store;

    fn store_mut(&mut self) -> &mut Store;

    /// Fails if its own end is out of order. Returns whether it can take a batch.
    fn prepare(&mut self) -> Result<bool, Halt>;

    fn consume(&mut self, intake: Intake, logs: &mut Logs) -> Result<(), Halt>;

    /// Does a bounded part of the pending work, and returns whether more of it is ready at once.
    /// `logs_turn` is how long the batch took, and `has_backlog` whether the logs hold more.
    fn work(
        &mut self,
        logs: &mut Logs,
        logs_turn: Duration,
        has_backlog: bool,
    ) -> Result<bool, Halt>;

    /// Whether a commit cannot wait for its usual time.
    fn must_commit(&mut self) -> bool;

    /// Commits the store, with its own notes. `is_last` says that the work ends in good order.
    fn commit(&mut self, logs: &Logs, is_last: bool) -> Result<(), Halt>;

    /// For a single run: whether it has been given every change from up to `time`. It stops waiting
    /// for anything that would only save it work.
    fn finish_reading(&mut self, time: u64, logs: &mut Logs) -> Result<bool, Halt>;

    /// For a single run that has done all its work up to `time`: whether it may end now.
    fn conclude(&mut self, _time: u64) -> bool {
        true
    }

    fn take(&mut self, request: Request);

    /// Takes up the settings that can change while it runs.
    fn adjust(&mut self, _settings: &Settings) {}

    /// Sleeps for up to `time` if work is running in the background, and returns whether it did.
    fn wait_for_background(&mut self, time: Duration) -> bool;

    fn report(&self) -> Report<'_>;
}

/// What a consumer adds to the status.
#[derive(Default)]
pub(super) struct Report<'a> {
    /// Why only part of the work can go on.
    pub stall: Option<&'a str>,
    /// Where the reading would start again after a crash, if that is before the last commit.
    pub rewinds_to: &'a [Progress],
    /// How many names and inodes the open walk has looked at.
    pub walked: u64,
    pub removals: Removals,
    pub gauge: Option<&'a Gauge>,
}

pub(super) struct Session {
    pub consumer: Box<dyn Consumer>,
    /// Its marks are those of the last commit. Only such marks are shown.
    pub logs: Logs,
    /// Whether any batch has been read.
    pub has_read: bool,
    settings: Settings,
    committed_at_ms: u64,
    /// Whether a cursor has moved since the last commit.
    has_moved: bool,
}

pub(super) fn stored_logs(store: &Store) -> Result<StoredLogs, StoreError> {
    Ok(StoredLogs {
        progress: store.note(&PROGRESS)?,
        revision: store.note(&REVISION)?.flatten(),
        open_prefixes: store.note(&OPEN_PREFIXES)?.unwrap_or_default(),
        began_at: store.note(&STREAM_BEGAN_AT)?,
    })
}

impl Session {
    /// It commits at once, or a crash could pass for a clean stop, and forget a new brick.
    pub fn begin(
        settings: &Settings,
        consumer: impl Consumer + 'static,
        logs: Logs,
    ) -> Result<Self, Halt> {
        let mut session = Session {
            consumer: Box::new(consumer),
            logs,
            has_read: false,
            settings: settings.clone(),
            committed_at_ms: 0,
            has_moved: false,
        };
        session.commit(false).map(|()| session)
    }

    pub fn pending(&self) -> &Pending {
        &self.consumer.store().pending
    }

    /// Does a bounded amount of each kind of work. Returns whether more is ready at once.
    pub fn step(&mut self, reads_logs: bool) -> Result<bool, Halt> {
        self.logs.source.probe().map_err(Halt::Source)?;
        let takes_batch = self.consumer.prepare()? && reads_logs;
        let began_ms = self.now_ms();
        if takes_batch {
            self.take_batch()?;
        }
        let has_backlog = takes_batch && !self.logs.is_caught_up;
        let logs_turn = Duration::from_millis(self.now_ms() - began_ms);
        let has_work = self.consumer.work(&mut self.logs, logs_turn, has_backlog)?;
        if self.is_commit_due(has_backlog) {
            self.commit(false)?;
        }
        Ok(has_backlog || has_work)
    }

    fn take_batch(&mut self) -> Result<(), Halt> {
        let lingers = self.logs.feed.mode == Mode::OnceClosed && self.logs.bricks.len() > 1;
        let linger = || {
            if lingers {
                self.settings.runtime.sleep(ROLLOVER_LINGER);
            }
            lingers
        };
        let intake =
            self.logs.read(self.settings.tuning.batch_bytes, linger).map_err(Halt::Source)?;
        (self.has_read, self.has_moved) = (true, self.has_moved || intake.has_moved);
        // A gap may have been found by means of the stored prefixes, so it is stored with the new.
        let has_gap = intake.has_gap;
        if !has_gap {
            self.announce_open_changelogs()?;
        }
        self.consumer.consume(intake, &mut self.logs)?;
        if has_gap || self.consumer.must_commit() { self.commit(false) } else { Ok(()) }
    }

    /// Before the first records of an open changelog are acted on, the store notes that they exist.
    /// A power cut can take this process and that file away together.
    fn announce_open_changelogs(&mut self) -> Result<(), StoreError> {
        let (prefixes, store) = (self.logs.open_prefixes(), self.consumer.store_mut());
        let stored = store.note(&OPEN_PREFIXES)?.unwrap_or_default();
        let is_stored = |(brick, new): &(_, crate::engine::OpenPrefix)| {
            stored.iter().any(|(it, old)| it == brick && old.after == new.after)
        };
        if prefixes.iter().all(is_stored) {
            return Ok(());
        }
        store.set_note(&OPEN_PREFIXES, &prefixes)?;
        store.commit()
    }

    /// The marks that a commit would store.
    fn marks(&mut self) -> Vec<Marks> {
        let pending = &mut self.consumer.store_mut().pending;
        self.logs.update_entries(pending);
        let bricks = self.logs.bricks.iter().enumerate();
        bricks.map(|(at, brick)| pending.marks(at, brick.read_to(), brick.marks)).collect()
    }

    fn is_commit_due(&mut self, has_backlog: bool) -> bool {
        let moves_mark = !self.marks().iter().eq(self.logs.bricks.iter().map(|it| &it.marks));
        let has_changes =
            self.has_moved || moves_mark || self.consumer.store_mut().changed_rows() > 0;
        let elapsed = Duration::from_millis(self.now_ms() - self.committed_at_ms);
        (moves_mark && !has_backlog)
            || (has_changes && elapsed >= self.settings.tuning.commit_interval)
            || self.consumer.must_commit()
    }

    /// Stores the cursors, the marks, the pending work and the consumer's own state, all at once.
    pub fn commit(&mut self, is_last: bool) -> Result<(), Halt> {
        for (marks, brick) in self.marks().into_iter().zip(&mut self.logs.bricks) {
            debug_assert!(marks.complete <= marks.passed, "{marks:?}");
            brick.marks = marks;
        }
        let store = self.consumer.store_mut();
        store.set_note(&PROGRESS, &self.logs.bricks)?;
        store.set_note(&REVISION, &self.logs.revision)?;
        store.set_note(&OPEN_PREFIXES, &self.logs.open_prefixes())?;
        self.consumer.commit(&self.logs, is_last)?;
        (self.committed_at_ms, self.has_moved) = (self.now_ms(), false);
        Ok(())
    }

    /// Sleeps until there may be work.
    pub fn wait(&mut self) {
        if self.consumer.wait_for_background(LINGER) {
            return;
        }
        if self
            .pending()
            .next_due_ms()
            .is_none_or(|due_ms| due_ms >= self.now_ms() + IDLE_TICK.as_millis() as u64)
        {
            self.logs.feed.wait();
        }
        self.settings.runtime.sleep(LINGER);
    }

    fn now_ms(&self) -> u64 {
        self.settings.runtime.now_ms()
    }
}
