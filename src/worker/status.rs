//! How a mirror stands, and whether a checkpoint is complete.

use std::fmt;
use std::path::{Path, PathBuf};

use super::error::SyncError;
use super::folder::{REMOVALS, StateFolder};
use super::headway::Headway;
use super::progress::quorum_time;
use super::removals::Removals;
use super::snapshot::{BrickSnapshot, Failure, SLACK_SECONDS, Snapshot, Totals, Walk};
use crate::format::{Escaped, HEADER_BYTES};
use crate::journal::{Backlog, Tail, Utc, now};

/// What is going on with one brick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Phase {
    /// Everything that it has logged is in the mirror.
    Idle,
    /// Recent changes are being applied.
    Syncing,
    /// The mark lags by more than a rollover.
    Behind,
    /// The trees are being compared: the first sync, or a gap.
    Walking,
    /// It is down or out of reach, or its changelog is off.
    Silent,
    /// The worker waits for the source, the destination or a disk.
    Paused,
    /// No worker is running.
    Stopped,
}

/// How a mirror stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Whether a worker holds the state.
    pub is_running: bool,
    /// Why the worker is paused, or was when it ended.
    pub paused: Option<String>,
    /// The walk that is open.
    pub walk: Option<Walk>,
    /// How far a first sync, a comparison or a takeover has got.
    pub headway: Option<Headway>,
    /// How many items are being retried or are long copies.
    pub pending: u64,
    /// How many items are parked.
    pub parked: u64,
    /// What the worker has done since it started.
    pub totals: Totals,
    /// What has left the mirror.
    pub removals: Removals,
    /// The bricks.
    pub bricks: Vec<BrickStatus>,
    oldest_parked: Option<Failure>,
    /// How many bricks each replica set needs.
    needed: Vec<usize>,
}

/// How one brick stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrickStatus {
    /// Its top directory, as `HOST:PATH` if it is on another host.
    pub brick: PathBuf,
    /// What is going on.
    pub phase: Phase,
    /// Its newest rollover whose work is durable or parked.
    pub mark: Option<u64>,
    /// Every change that it logged before this, by this host's clock, is durable in the mirror.
    pub complete: Option<u64>,
    /// The worker may still read the changelogs of this time and later.
    pub needs_from: Option<u64>,
    /// Its newest rollover.
    pub last_rollover: Option<u64>,
    /// Why it counts as silent, if it does.
    pub silence: Option<String>,
    /// Closed changelogs that are on its disk and not yet applied.
    pub backlog_files: u64,
    /// Their size, and what is unread of the open one.
    pub backlog_bytes: u64,
    /// Records applied in a second, lately.
    pub records_per_second: f64,
    /// How long the backlog will take at that rate.
    pub seconds_left: Option<f64>,
    /// How many of the items that it logged are parked.
    pub parked: u64,
    set: usize,
}

/// What keeps a checkpoint from being complete.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Obstacle {
    /// No worker has got as far as reading the bricks.
    NotStarted,
    /// This brick's mark has not reached the time.
    Brick(BrickStatus),
    /// This item, from before the time, is parked.
    Parked(Failure),
    /// Removals wait for [`StateFolder::allow`], for this reason.
    Brake(String),
}

impl Phase {
    #[cfg(feature = "metrics")]
    pub(super) const ALL: [Phase; 7] = [
        Phase::Idle,
        Phase::Syncing,
        Phase::Behind,
        Phase::Walking,
        Phase::Silent,
        Phase::Paused,
        Phase::Stopped,
    ];

    /// The word for it in `bricklog status`.
    pub fn name(self) -> &'static str {
        match self {
            Phase::Idle => "idle",
            Phase::Syncing => "syncing",
            Phase::Behind => "behind",
            Phase::Walking => "walking",
            Phase::Silent => "silent",
            Phase::Paused => "paused",
            Phase::Stopped => "stopped",
        }
    }
}

impl StateFolder {
    /// How the mirror stands. The backlog is measured against the changelogs on disk.
    pub fn status(&self) -> Result<Status, SyncError> {
        let (is_running, snapshot) = (self.is_in_use(), self.snapshot()?);
        let sets = snapshot.sets.iter().enumerate();
        let bricks =
            sets.flat_map(|(set, (_, bricks))| bricks.iter().map(move |brick| (set, brick)));
        let bricks =
            bricks.map(|(set, brick)| BrickStatus::measure(set, brick, &snapshot, is_running));
        let (bricks, needed) = (bricks.collect(), snapshot.sets.iter().map(|set| set.0).collect());
        let Snapshot { paused, walk, pending, parked, oldest_parked, totals, .. } = snapshot;
        // A worker mends a damaged file. The removals that wait are parked, so they still show.
        let (removals, _) = self.read(REMOVALS).ok().flatten().unwrap_or_default();
        Ok(Status {
            is_running,
            paused,
            walk,
            headway: self.headway(),
            pending,
            parked,
            totals,
            removals,
            bricks,
            oldest_parked,
            needed,
        })
    }
}

impl BrickStatus {
    fn measure(set: usize, brick: &BrickSnapshot, all: &Snapshot, is_running: bool) -> Self {
        let (progress, path) = (&brick.progress, Path::new(&brick.progress.brick));
        let (backlog, unreadable) = match path.is_absolute() {
            false => (brick.backlog.unwrap_or_default(), None),
            true => {
                let mut tail = Tail::of_brick(path, 0, progress.cursor.position.clone());
                let unreadable = tail.refresh().err();
                (tail.backlog(), unreadable)
            }
        };
        let Backlog { files: backlog_files, bytes: closed_bytes, last_rollover, .. } = backlog;
        // A worker that starts reads the open file from its start, but has then nothing to do.
        let read_bytes =
            if last_rollover == progress.cursor.position.epoch() { brick.open_bytes } else { 0 };
        let open_bytes = backlog.open_bytes.unwrap_or(0);
        let backlog_bytes = closed_bytes + open_bytes.saturating_sub(read_bytes.max(HEADER_BYTES));

        let interval = brick.interval(all.rollover_seconds);
        let overdue = brick.overdue(backlog, all.rollover_seconds, now());
        // Of another host's log, only the worker's last look is known, and a busy worker's is old.
        let is_look_old = !path.is_absolute() && overdue.is_some();
        let silence = (brick.outage.clone().filter(|_| is_running))
            .or(unreadable.map(|error| match path.join(".glusterfs").metadata() {
                Ok(_) => format!("its changelogs cannot be read: {error}"),
                Err(error) => format!("out of reach (is its disk mounted?): .glusterfs: {error}"),
            }))
            .or(overdue.filter(|_| !is_look_old));
        let lag = last_rollover.unwrap_or(0).saturating_sub(progress.marks.passed.unwrap_or(0));
        let is_long_walk =
            all.walk.is_some_and(|walk| walk.is_first || walk.is_sweep || lag > interval);
        let phases = [
            (!is_running, Phase::Stopped),
            (all.paused.is_some(), Phase::Paused),
            (silence.is_some(), Phase::Silent),
            (is_long_walk, Phase::Walking),
            (is_look_old || lag > interval + SLACK_SECONDS, Phase::Behind),
            (backlog_bytes + all.pending > 0 || all.walk.is_some(), Phase::Syncing),
        ];
        let (records_per_second, bytes_per_second) = if is_running {
            (brick.records_per_second, brick.bytes_per_second)
        } else {
            (0.0, 0.0)
        };
        let seconds_left =
            if backlog_bytes == 0 { 0.0 } else { backlog_bytes as f64 / bytes_per_second };
        let complete =
            progress.marks.complete.map(|at| at.saturating_sub(brick.clock_lead.max(0) as u64));
        BrickStatus {
            brick: path.into(),
            phase: phases.into_iter().find(|&(applies, _)| applies).map_or(Phase::Idle, |it| it.1),
            mark: progress.marks.passed,
            complete,
            needs_from: progress.marks.passed.min(complete).min(brick.rereads_from.or(complete)),
            last_rollover,
            silence,
            backlog_files,
            backlog_bytes,
            records_per_second,
            seconds_left: Some(seconds_left).filter(|it| it.is_finite() && !is_long_walk),
            parked: brick.parked,
            set,
        }
    }
}

impl Status {
    /// The gravest of the bricks' phases.
    pub fn phase(&self) -> Phase {
        self.bricks.iter().map(|brick| brick.phase).max().unwrap_or(match self.is_running {
            true if self.paused.is_some() => Phase::Paused,
            true => Phase::Walking,
            false => Phase::Stopped,
        })
    }

    /// Whether a worker is keeping up with every brick, with nothing parked.
    pub fn is_healthy(&self) -> bool {
        self.phase() <= Phase::Syncing && self.parked == 0 && self.removals.brake.is_none()
    }

    /// The latest complete checkpoint: every change from before it is durable in the mirror.
    pub fn complete(&self) -> Option<u64> {
        let of_set = |(set, &needed): (usize, &usize)| {
            let bricks = self.bricks.iter().filter(|brick| brick.set == set);
            quorum_time(bricks.map(|it| it.complete.filter(|&mark| mark <= now() + 1)), needed)
        };
        self.needed.iter().enumerate().map(of_set).min()?
    }

    /// Whether the brick is silent, and its set has enough others for checkpoints to go on.
    pub fn is_covered(&self, brick: &BrickStatus) -> bool {
        let others = self.bricks.iter().filter(|it| it.set == brick.set && it.silence.is_none());
        brick.silence.is_some()
            && self.needed.get(brick.set).is_some_and(|&it| others.count() >= it)
    }

    /// Whether every change from before `time` is in the mirror, or is parked.
    pub(super) fn has_passed(&self, time: u64) -> bool {
        !self.bricks.is_empty()
            && self
                .obstacles(time)
                .iter()
                .all(|it| matches!(it, Obstacle::Parked(_) | Obstacle::Brake(_)))
    }

    /// What holds back the checkpoint at `time`, in seconds since 1970. With nothing, every change
    /// made before then is durable in the mirror.
    pub fn obstacles(&self, time: u64) -> Vec<Obstacle> {
        let mut obstacles = Vec::from_iter(self.bricks.is_empty().then_some(Obstacle::NotStarted));
        let parked = self.oldest_parked.clone().filter(|failure| failure.since < time);
        // A mark in the future is from before the clock was set back.
        let complete = |brick: &BrickStatus| brick.complete.filter(|&mark| mark <= now() + 1);
        for (set, &needed) in self.needed.iter().enumerate() {
            let bricks = self.bricks.iter().filter(|brick| brick.set == set);
            if quorum_time(bricks.clone().map(complete), needed) < Some(time) {
                // Where only a parked item holds it back, that is named instead.
                let is_excused = |brick: &BrickStatus| parked.is_some() && brick.mark >= Some(time);
                let late =
                    bricks.filter(|brick| complete(brick) < Some(time) && !is_excused(brick));
                obstacles.extend(late.cloned().map(Obstacle::Brick));
            }
        }
        obstacles.extend(parked.map(Obstacle::Parked));
        let brake = self.removals.brake.clone().filter(|_| !obstacles.is_empty());
        obstacles.extend(brake.map(Obstacle::Brake));
        obstacles
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brick = match self {
            Obstacle::NotStarted => return f.write_str("the first sync has not begun"),
            Obstacle::Brake(why) => return f.write_str(why),
            Obstacle::Parked(failure) => {
                let (path, why) = (Escaped(&failure.path), Escaped(failure.message.as_bytes()));
                return write!(f, "{path} is parked: {why}");
            }
            Obstacle::Brick(brick) => brick,
        };
        write!(f, "{} ", Escaped::path(&brick.brick))?;
        match brick.complete {
            Some(mark) => write!(f, "has reached {}: ", Utc(mark))?,
            None => f.write_str("has no mark yet: ")?,
        }
        f.write_str(match (brick.phase, &brick.silence) {
            (Phase::Stopped, _) => "the worker is not running",
            (Phase::Paused, _) => "the worker is paused",
            (_, Some(silence)) => silence,
            (Phase::Walking, _) => "the trees are being compared",
            _ if brick.complete == brick.last_rollover => "its next rollover is awaited",
            _ => "its changes are being applied",
        })
    }
}
