//! Writing the [`Snapshot`] and the parked items after each of a worker's steps.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::feed::Feed;
use super::folder::{FAILURES, SNAPSHOT, encode};
use super::session::{Report, Session};
use super::snapshot::{BrickSnapshot, Failure, Snapshot, Totals};
use super::{StateFolder, SyncError};
use crate::mirror::state::StateError;
use crate::mirror::{Counters, Halt};

/// The file is written in place and never shrinks, so that it can say that its own disk is full.
const SNAPSHOT_BYTES: usize = 64 << 10;
const RATE_WINDOW: Duration = Duration::from_secs(2);

pub(super) struct Publisher {
    folder: StateFolder,
    counters: Arc<Counters>,
    file: Arc<Mutex<StatusFile>>,
    /// The revision of the parked items that is on disk.
    failures_revision: Option<u64>,
    /// When the rates were last taken, and each brick's records and bytes then.
    sampled: (Instant, Vec<(u64, u64)>),
    rates: Vec<(f64, f64)>,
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

impl Publisher {
    pub fn new(folder: StateFolder, counters: Arc<Counters>) -> Self {
        let last = folder.read(SNAPSHOT).ok().flatten().unwrap_or_default();
        let file = StatusFile { folder: folder.clone(), last, hang: None, is_written: false };
        let sampled = (Instant::now(), Vec::new());
        Publisher {
            folder,
            counters,
            file: Arc::new(file.into()),
            failures_revision: None,
            sampled,
            rates: Vec::new(),
        }
    }

    /// Shows a call that hangs as a reason for a pause, until it is given `None`.
    pub fn hang_reporter(&self) -> impl FnMut(Option<String>) + use<> {
        let file = self.file.clone();
        move |hang| {
            let mut file = locked(&file);
            (file.hang, file.is_written) = (hang, false);
            let last = file.last.clone();
            file.write(last);
        }
    }

    pub fn totals(&self) -> Totals {
        let Counters { records, operations, bytes, retries, gaps } = &*self.counters;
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
        self.failures_revision = None;
        self.counters.retries.add(1);
        let last = locked(&self.file).last.clone();
        locked(&self.file).write(Snapshot {
            paused: Some(why.to_string()),
            totals: self.totals(),
            ..last
        });
    }

    pub fn publish(&mut self, session: &mut dyn Session) -> Result<(), Halt> {
        let Report { source, feed, durable, rewound, stall, walk, tally } = session.report()?;
        self.sample_rates(feed);
        let rollover_seconds = source.log_settings().map(|it| it.rollover_seconds);
        let mut bricks = feed.bricks.iter().enumerate().map(|(at, reading)| {
            let mut progress = reading.progress.clone();
            let [durable, rewound] =
                [durable, rewound].map(|all| all.iter().find(|it| it.brick == progress.brick));
            progress.marks = durable.map(|it| it.marks).unwrap_or_default();
            let (records_per_second, bytes_per_second) =
                self.rates.get(at).copied().unwrap_or_default();
            let parked = tally.parked.get(&Some(progress.brick.clone())).copied().unwrap_or(0);
            let condition = source.condition(progress.brick.as_ref());
            let brick = BrickSnapshot {
                outage: condition.outage,
                clock_lead: condition.clock_lead,
                backlog: feed.remote_backlog(at),
                progress,
                rereads_from: rewound.map(|it| it.position.epoch().unwrap_or(0)),
                open_bytes: if feed.is_stream { 0 } else { reading.open_bytes },
                records_per_second,
                bytes_per_second,
                parked,
            };
            let overdue = |log| brick.overdue(log, rollover_seconds, feed.caught_up_at);
            let outage = brick.outage.clone().or(brick.backlog.and_then(overdue));
            BrickSnapshot { outage, ..brick }
        });
        let sets = feed.sets.iter();
        let sets = sets
            .map(|set| (set.needed, bricks.by_ref().take(set.bricks.len()).collect()))
            .collect();
        let snapshot = Snapshot {
            paused: stall,
            walk,
            rollover_seconds,
            pending: tally.active,
            parked: tally.parked.values().sum(),
            oldest_parked: tally.oldest_parked.and_then(Failure::of),
            totals: self.totals(),
            sets,
        };
        if self.failures_revision != Some(tally.revision) {
            let mut failures = session.failures()?;
            failures.sort_by(|a, b| (a.since, &a.path).cmp(&(b.since, &b.path)));
            let is_written = self.folder.read(FAILURES).ok().flatten().as_ref() == Some(&failures)
                || self.folder.write(FAILURES, &failures).is_ok();
            self.failures_revision = is_written.then_some(tally.revision);
        }
        locked(&self.file).write(snapshot);
        Ok(())
    }

    fn sample_rates(&mut self, feed: &Feed) {
        let (at, before) = &self.sampled;
        if at.elapsed() >= RATE_WINDOW {
            let totals = feed.bricks.iter().map(|it| (it.total_records, it.total_bytes));
            let rate = |new: u64, old| new.saturating_sub(old) as f64 / at.elapsed().as_secs_f64();
            let before = before.iter().copied().chain(std::iter::repeat((0, 0)));
            let pairs = totals.clone().zip(before);
            self.rates = pairs.map(|(new, old)| (rate(new.0, old.0), rate(new.1, old.1))).collect();
            self.sampled = (Instant::now(), totals.collect());
        }
    }
}

impl StatusFile {
    fn write(&mut self, snapshot: Snapshot) {
        if self.is_written && snapshot == self.last {
            return;
        }
        let write = || -> Result<(), StateError> {
            let path = self.folder.path.join(SNAPSHOT);
            let file = File::options().create(true).write(true).truncate(false).open(path)?;
            let reasons = [self.hang.clone(), snapshot.paused.clone()].into_iter().flatten();
            let paused = reasons.reduce(|hang, earlier| format!("{hang}; before that: {earlier}"));
            let mut bytes = encode(&Snapshot { paused, ..snapshot.clone() })?;
            if !self.is_written {
                bytes.resize(bytes.len().max(SNAPSHOT_BYTES), 0);
            }
            Ok(file.write_all_at(&bytes, 0)?)
        };
        self.is_written = write().inspect_err(|error| tracing::debug!(%error, "no status")).is_ok();
        self.last = snapshot;
    }
}
