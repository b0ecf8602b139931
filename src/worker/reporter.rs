//! Writing the [`Snapshot`] and the list of parked items, for other processes to read.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::error::SyncError;
use super::folder::{FAILURES, HEADWAY, REMOVALS, SNAPSHOT, StateFolder, encode};
use super::headway::{Gauge, Ticker};
use super::logs::Logs;
use super::removals::Removals;
use super::session::Session;
use super::settings::Settings;
use super::snapshot::{BrickSnapshot, Failure, Snapshot, Totals, Walk};
use super::v1;
use crate::engine::Mode;
use crate::mirror::Counters;
use crate::mirror::pending::{Group, Pending, Task};
use crate::mirror::store::StoreError;

/// The file is written in place and never shrinks, so that it can say that its own disk is full.
const SNAPSHOT_BYTES: usize = 64 << 10;
const RATE_WINDOW_MS: u64 = 2000;
/// A list of parked items up to this length is written whenever it changes.
const SHORT_LIST: usize = 64;

pub(super) struct Reporter {
    folder: StateFolder,
    settings: Settings,
    file: Arc<Mutex<StatusFile>>,
    /// The revision of the parked items that is on disk, and the time before which it stays there.
    failures: Option<(u64, u64)>,
    /// The same for the removals.
    removals: Option<(Removals, u64)>,
    /// When the rates were last taken, and each brick's records and bytes then.
    sampled: (u64, Vec<(u64, u64)>),
    rates: Vec<(f64, f64)>,
    /// There while a long job runs.
    ticker: Option<Ticker>,
}

/// The watchdog writes it too, while the worker waits in a call.
struct StatusFile {
    folder: StateFolder,
    last: Snapshot,
    hang: Option<String>,
    is_written: bool,
}

fn locked(file: &Mutex<StatusFile>) -> MutexGuard<'_, StatusFile> {
    file.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reporter {
    pub fn new(settings: &Settings) -> Self {
        let folder = StateFolder::new(&settings.state);
        let last = folder.read(SNAPSHOT).ok().flatten().unwrap_or_default();
        folder.remove(HEADWAY.0).ok();
        let file = StatusFile { folder: folder.clone(), last, hang: None, is_written: false };
        Reporter {
            file: Arc::new(file.into()),
            folder,
            settings: settings.clone(),
            failures: None,
            removals: None,
            sampled: (settings.runtime.now_ms(), Vec::new()),
            rates: Vec::new(),
            ticker: None,
        }
    }

    pub fn adjust(&mut self, settings: &Settings) {
        (self.settings, self.removals) = (settings.clone(), None);
    }

    /// Shows a call that hangs as a reason for a pause, until it is given `None`.
    pub fn hang_reporter(&self) -> impl FnMut(Option<String>) + use<> {
        let file = self.file.clone();
        move |hang| {
            let file = &mut *locked(&file);
            (file.hang, file.is_written) = (hang, false);
            let last = file.earlier();
            file.write(last);
        }
    }

    pub fn totals(&self) -> Totals {
        let Counters { records, operations, bytes, retries, gaps, .. } = &*self.settings.counters;
        Totals {
            records: records.get(),
            operations: operations.get(),
            bytes: bytes.get(),
            retries: retries.get(),
            gaps: gaps.get(),
        }
    }

    /// Says that no work can be done. The rest stays as it was.
    pub fn pause(&mut self, why: &SyncError) {
        self.settings.counters.retries.add(1);
        self.ticker = None;
        let (paused, totals) = (Some(why.to_string()), self.totals());
        let file = &mut *locked(&self.file);
        let last = file.earlier();
        file.write(Snapshot { paused, totals, ..last });
    }

    /// The next report writes the list of parked items if it differs, however long it is.
    pub fn hurry(&mut self) {
        (self.failures, self.removals) = (None, None);
    }

    pub fn report(&mut self, session: &Session) {
        let (logs, pending, report) = (&session.logs, session.pending(), session.consumer.report());
        self.sample_rates(logs);
        self.write_failures(pending);
        self.write_removals(&report.removals);
        self.show_headway(report.gauge.cloned());
        let mut file = locked(&self.file);
        let rollover_seconds = logs.source.log_settings().map(|it| it.rollover_seconds);
        let mut bricks = logs.bricks.iter().enumerate().map(|(at, progress)| {
            let rewound = report.rewinds_to.iter().find(|it| it.brick == progress.brick);
            let (records_per_second, bytes_per_second) =
                self.rates.get(at).copied().unwrap_or_default();
            let condition = logs.source.condition(progress.brick.as_ref());
            // The marks of a brick that is out of reach are still by its clock.
            let mut before = file.last.sets.iter().flat_map(|(_, bricks)| bricks);
            let before =
                before.find(|it| it.progress.brick == progress.brick && condition.outage.is_some());
            let is_early = logs.feed.mode == Mode::EarlyAndAgain;
            let brick = BrickSnapshot {
                progress: progress.clone(),
                rereads_from: rewound.map(|it| it.read_to().unwrap_or(0)),
                clock_lead: condition.clock_lead.max(before.map_or(i64::MIN, |it| it.clock_lead)),
                outage: condition.outage,
                backlog: logs.feed.remote_backlog(at),
                open_bytes: if is_early { logs.feed.readers[at].open_bytes } else { 0 },
                records_per_second,
                bytes_per_second,
                parked: pending.parked_on(&progress.brick),
            };
            let overdue = |log| brick.overdue(log, rollover_seconds, logs.caught_up_at);
            BrickSnapshot {
                outage: brick.outage.clone().or(brick.backlog.and_then(overdue)),
                ..brick
            }
        });
        let sets = logs
            .sets
            .iter()
            .map(|set| (set.needed, bricks.by_ref().take(set.bricks.len()).collect()));
        let walk = Walk {
            is_first: logs.bricks.iter().all(|brick| brick.marks.passed.is_none()),
            is_sweep: pending.has(&Task::Comparison) || pending.has(&Task::Scan),
            items: report.walked,
        };
        let snapshot = Snapshot {
            paused: report.stall.map(Into::into),
            walk: (pending.count(Group::Walk) > 0).then_some(walk),
            rollover_seconds,
            pending: pending.count(Group::Item) as u64,
            parked: pending.count(Group::Parked) as u64,
            oldest_parked: pending.of(Group::Parked).next().and_then(|(_, it)| Failure::of(it)),
            totals: self.totals(),
            sets: sets.collect(),
        };
        file.write(snapshot);
    }

    /// A long list is written at most once a second, and more seldom the longer it is. Otherwise
    /// parking many items, one after another, would take the square of their number.
    fn write_failures(&mut self, pending: &Pending) {
        let (count, now_ms) = (pending.count(Group::Parked), self.settings.runtime.now_ms());
        if self.failures.is_some_and(|(revision, stays_until_ms)| {
            revision == pending.failures_revision()
                || (count > SHORT_LIST && now_ms < stays_until_ms)
        }) {
            return;
        }
        let mut failures: Vec<_> =
            pending.of(Group::Parked).filter_map(|(_, it)| Failure::of(it)).collect();
        failures.sort_by(|a, b| (a.since, &a.path).cmp(&(b.since, &b.path)));
        let is_written = self.folder.read(FAILURES).ok().flatten().as_ref() == Some(&failures)
            || self.folder.write(FAILURES, &failures).is_ok();
        let pause_ms = if count > SHORT_LIST { (count as u64 / 10).max(1000) } else { 0 };
        self.failures = is_written.then_some((pending.failures_revision(), now_ms + pause_ms));
    }

    /// Its counts change with each batch, and are written at most once a second.
    fn write_removals(&mut self, new: &Removals) {
        let now_ms = self.settings.runtime.now_ms();
        if self.removals.as_ref().is_some_and(|(old, stays_until_ms)| {
            old == new
                || (old.brake == new.brake
                    && old.unaccounted == new.unaccounted
                    && now_ms < *stays_until_ms)
        }) {
            return;
        }
        let keeps_nothing = self.settings.keep.is_some_and(|it| it.is_zero());
        let all = (new.clone(), (self.settings.max_delete, keeps_nothing));
        let is_written = self.folder.read(REMOVALS).is_ok_and(|old| old.unwrap_or_default() == all)
            || self.folder.write(REMOVALS, &all).is_ok();
        self.removals = is_written.then_some((all.0, now_ms + 1000));
    }

    fn show_headway(&mut self, gauge: Option<Gauge>) {
        match (gauge, &self.ticker) {
            (None, _) => self.ticker = None,
            (Some(gauge), Some(ticker)) => ticker.show(gauge),
            (Some(gauge), None) => {
                self.ticker = Some(Ticker::start(self.folder.path.join(HEADWAY.0), gauge, true));
            }
        }
    }

    fn sample_rates(&mut self, logs: &Logs) {
        let (now_ms, (at_ms, before)) = (self.settings.runtime.now_ms(), &self.sampled);
        if now_ms - at_ms >= RATE_WINDOW_MS {
            let totals = logs.feed.readers.iter().map(|it| (it.total_records, it.total_bytes));
            let rate =
                |new: u64, old| new.saturating_sub(old) as f64 * 1000.0 / (now_ms - at_ms) as f64;
            let pairs = totals.clone().zip(before.iter().copied().chain(std::iter::repeat((0, 0))));
            self.rates = pairs.map(|(new, old)| (rate(new.0, old.0), rate(new.1, old.1))).collect();
            self.sampled = (now_ms, totals.collect());
        }
    }
}

impl StatusFile {
    /// What was last written. A state that is made anew has the file removed, and the old marks
    /// must not come back.
    fn earlier(&mut self) -> Snapshot {
        if matches!(self.folder.path.join(SNAPSHOT.0).try_exists(), Ok(false)) {
            (self.last, self.is_written) = Default::default();
        }
        self.last.clone()
    }

    fn write(&mut self, snapshot: Snapshot) {
        if self.is_written && snapshot == self.last {
            return;
        }
        let write = || -> Result<(), StoreError> {
            let path = self.folder.path.join(SNAPSHOT.0);
            let file = File::options().create(true).write(true).truncate(false).open(path)?;
            let reasons = [self.hang.clone(), snapshot.paused.clone()].into_iter().flatten();
            let paused = reasons.reduce(|hang, earlier| format!("{hang}; before that: {earlier}"));
            let mut bytes = encode::<v1::Snapshot>(&Snapshot { paused, ..snapshot.clone() })?;
            if !self.is_written {
                bytes.resize(bytes.len().max(SNAPSHOT_BYTES), 0);
            }
            Ok(file.write_all_at(&bytes, 0)?)
        };
        self.is_written = write().inspect_err(|error| tracing::debug!(%error, "no status")).is_ok();
        self.last = snapshot;
    }
}
