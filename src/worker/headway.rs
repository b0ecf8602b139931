//! How far a first sync, a comparison, a takeover or a `verify` has got, and how long it will take.

use std::fmt;

use crate::backends::gluster::census::{self, Census};
use crate::mirror::pending::{Group, Task};
use crate::mirror::undo::Period;
use crate::mirror::{Mirror, Source};

/// A name takes about as long as this much content.
const BYTES_PER_NAME: f64 = 65_536.0;
/// Shorter work is not worth a look at the bricks, or a report.
const WARM_UP_MS: u64 = 1000;

/// A long piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Job {
    /// Filling a mirror.
    FirstSync,
    /// Closing a gap in the logs.
    Comparison,
    /// Looking at copies that another worker has made.
    Takeover,
    /// [`verify`](super::verify), or a dry run.
    Verify,
}

/// How far a [`Job`] has got since this process began or resumed it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Headway {
    /// What is being done.
    pub job: Job,
    /// Names and inodes looked at.
    pub names: u64,
    /// Bytes of content read.
    pub bytes: u64,
    /// The time that this has taken.
    pub seconds: f64,
    /// An estimate of the time left, if one can be made.
    pub seconds_left: Option<u64>,
}

impl Job {
    /// The words for it in `bricklog status`.
    pub fn name(self) -> &'static str {
        match self {
            Job::FirstSync => "first sync",
            Job::Comparison => "comparison",
            Job::Takeover => "takeover",
            Job::Verify => "verify",
        }
    }
}

impl Headway {
    /// The average so far.
    pub fn names_per_second(&self) -> u64 {
        (self.names as f64 / self.seconds.max(0.001)) as u64
    }

    /// The average so far.
    pub fn bytes_per_second(&self) -> u64 {
        (self.bytes as f64 / self.seconds.max(0.001)) as u64
    }

    /// The share that is done, from 0 to 1.
    pub fn share(&self) -> Option<f64> {
        self.seconds_left.map(|left| self.seconds / (self.seconds + left as f64).max(0.001))
    }

    /// With the time left to get through `rest`, at the pace so far.
    fn towards(self, rest: Option<Census>) -> Self {
        let cost = |names: u64, bytes: u64| names as f64 * BYTES_PER_NAME + bytes as f64;
        let done = cost(self.names, self.bytes);
        let left = rest.map(|it| cost(it.inodes, it.bytes) / done * self.seconds);
        Headway {
            seconds_left: left.filter(|it| it.is_finite()).map(|it| it.ceil() as u64),
            ..self
        }
    }
}

impl fmt::Display for Headway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        write!(f, "{}: {} names and {:.1} MiB done", self.job.name(), self.names, mib(self.bytes))?;
        let (names, bytes) = (self.names_per_second(), mib(self.bytes_per_second()));
        write!(f, " at {names} names/s and {bytes:.1} MiB/s")?;
        match self.seconds_left {
            Some(left @ ..120) => write!(f, ", about {} left", Period(left.max(1))),
            Some(left) => write!(f, ", about {} left", Period(left / 60 * 60)),
            None => Ok(()),
        }
    }
}

/// Measures one job.
pub(super) struct Gauge {
    job: Job,
    began_ms: u64,
    /// The names and bytes that had been counted before it began.
    before: (u64, u64),
    /// The names that an earlier process has been through.
    resumed: u64,
    /// The volume's size, once that has been looked for.
    census: Option<Option<Census>>,
    /// When a comparison was first seen, and the share of the GFIDs that it had passed then.
    compared: Option<(u64, f64)>,
}

impl Gauge {
    pub fn new(job: Job, now_ms: u64, before: (u64, u64), resumed: u64) -> Self {
        Gauge { job, began_ms: now_ms, before, resumed, census: None, compared: None }
    }

    /// Only the whole of a volume can be sized up.
    pub fn of_volume(mut self, is_whole: bool) -> Self {
        self.census = (!is_whole).then_some(None);
        self
    }

    /// `None` at first. `passed` names are behind it, counting those of an earlier process.
    pub fn read(
        &mut self,
        source: &dyn Source,
        now_ms: u64,
        (names, bytes): (u64, u64),
        passed: u64,
        reads_all: bool,
    ) -> Option<Headway> {
        let elapsed_ms = now_ms.checked_sub(self.began_ms).filter(|&it| it >= WARM_UP_MS)?;
        let (names, bytes) = (names.saturating_sub(self.before.0), bytes - self.before.1);
        let (job, seconds) = (self.job, elapsed_ms as f64 / 1000.0);
        let census = *self.census.get_or_insert_with(|| census::of_sets(&source.replica_sets()));
        let rest = census.map(|all| {
            let share = 1.0 - self.resumed as f64 / all.inodes.max(1) as f64;
            let unread = if reads_all { (all.bytes as f64 * share) as u64 } else { 0 };
            Census {
                inodes: all.inodes.saturating_sub(passed),
                bytes: unread.saturating_sub(bytes),
            }
        });
        Some(Headway { job, names, bytes, seconds, seconds_left: None }.towards(rest))
    }

    /// Keeps a gauge for as long as the mirror has a long walk open, and reads it.
    pub fn follow(
        gauge: &mut Option<Gauge>,
        mirror: &Mirror,
        has_subdir: bool,
        walked: u64,
    ) -> Option<Headway> {
        let (pending, now_ms) = (&mirror.store.pending, mirror.rules.runtime.now_ms());
        let job = match gauge.as_ref().map(|it| it.job) {
            _ if pending.has(&Task::Comparison) || pending.has(&Task::Scan) => {
                Some(if mirror.takeover.is_some() { Job::Takeover } else { Job::Comparison })
            }
            _ if pending.oldest(Group::Walk) == Some(0) || pending.has(&Task::Survey) => {
                Some(if mirror.takeover.is_some() { Job::Takeover } else { Job::FirstSync })
            }
            // Its large files are still being copied.
            Some(Job::FirstSync) if pending.oldest(Group::Item) == Some(0) => Some(Job::FirstSync),
            _ => None,
        };
        gauge.take_if(|it| Some(it.job) != job);
        let job = job?;
        let (bytes, indexed) = (mirror.rules.counters.bytes.get(), mirror.store.name_count().ok()?);
        let gauge = gauge.get_or_insert_with(|| {
            let is_whole = !has_subdir && job != Job::Comparison;
            Gauge::new(job, now_ms, (0, bytes), indexed).of_volume(is_whole)
        });
        // A listing looks at a directory twice, so a first sync counts what it has made.
        let names =
            if job == Job::FirstSync { indexed.saturating_sub(gauge.resumed) } else { walked };
        let source = &*mirror.ends.source;
        let headway = gauge.read(source, now_ms, (names, bytes), indexed, job == Job::FirstSync)?;
        if !pending.has(&Task::Comparison) || pending.has(&Task::Survey) {
            return Some(headway);
        }
        // A comparison goes by GFID, and those are spread evenly.
        let share = pending.compared_to().as_u128() as f64 / u128::MAX as f64;
        let (since_ms, from) = *gauge.compared.get_or_insert((now_ms, share));
        let left = (1.0 - share) / (share - from) * (now_ms - since_ms) as f64 / 1000.0;
        Some(Headway { seconds_left: (share > from).then_some(left.ceil() as u64), ..headway })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_weighs_names_and_content() {
        let (job, seconds_left) = (Job::FirstSync, None);
        let so_far = Headway { job, names: 1600, bytes: 100 << 20, seconds: 20.0, seconds_left };
        let left = |inodes, bytes| so_far.towards(Some(Census { inodes, bytes }));
        assert_eq!(left(1600, 0).seconds_left, Some(10));
        assert_eq!(left(4800, 300 << 20).share(), Some(0.25));
        assert_eq!(
            left(0, 100 << 30).to_string(),
            "first sync: 1600 names and 100.0 MiB done at 80 names/s and 5.0 MiB/s, about 2h 50m left"
        );
        let idle = Headway { names: 0, bytes: 0, ..so_far };
        assert_eq!(idle.towards(Some(Census { inodes: 1, bytes: 1 })).seconds_left, None);
    }
}
