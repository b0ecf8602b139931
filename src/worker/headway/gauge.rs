//! Measuring one long job.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::{Headway, Job};
use crate::backends::gluster::census::{self, Census};
use crate::mirror::pending::{Group, Task};
use crate::mirror::{Counters, Mirror, ReplicaSet, Source};

/// Shorter work is not worth a look at the bricks, or a report.
const WARM_UP: Duration = Duration::from_secs(1);

/// What was known of a job after its latest step. A clone can be read during the next one.
#[derive(Clone)]
pub(in crate::worker) struct Gauge {
    job: Job,
    began: Instant,
    /// The names and bytes that had been counted before it began, and that have been now.
    before: (u64, u64),
    done: (u64, u64),
    /// If there are these, their bytes are more recent.
    counters: Option<Arc<Counters>>,
    /// The names that were behind it when it began, and that are now.
    passed: (u64, u64),
    reads_all: bool,
    /// The volume's bricks, if the job is all of it, and their size once that has been looked for.
    volume: Arc<(Vec<ReplicaSet>, OnceLock<Option<Census>>)>,
    /// When a comparison was first seen, and the share of the GFIDs that it had passed then and has now.
    compared: Option<(Instant, f64, f64)>,
}

impl Gauge {
    /// `before` is what an earlier process has done. Only the `whole` of a volume can be sized up.
    pub fn new(job: Job, before: (u64, u64), whole: Option<&dyn Source>, reads_all: bool) -> Self {
        let sets = whole.map(|it| it.replica_sets()).unwrap_or_default();
        Gauge {
            job,
            began: Instant::now(),
            before,
            done: before,
            counters: None,
            passed: (before.0, before.0),
            reads_all,
            volume: Arc::new((sets, OnceLock::new())),
            compared: None,
        }
    }

    pub fn advance_to(&mut self, names: u64, bytes: u64) {
        (self.done, self.passed.1) = ((names, bytes), names);
    }

    /// `None` at first.
    pub fn read(&self) -> Option<Headway> {
        let seconds = Some(self.began.elapsed()).filter(|&it| it >= WARM_UP)?.as_secs_f64();
        let bytes = self.counters.as_ref().map_or(self.done.1, |it| it.bytes.get()) - self.before.1;
        let names = self.done.0.saturating_sub(self.before.0);
        let headway = Headway { job: self.job, names, bytes, seconds, seconds_left: None };
        if let Some((since, from, share)) = self.compared {
            let left = (1.0 - share) / (share - from) * since.elapsed().as_secs_f64();
            return Some(Headway {
                seconds_left: (share > from).then_some(left.ceil() as u64),
                ..headway
            });
        }
        let (sets, size) = &*self.volume;
        Some(headway.towards(size.get_or_init(|| census::of_sets(sets)).map(|all| {
            let share = 1.0 - self.passed.0 as f64 / all.inodes.max(1) as f64;
            let unread = if self.reads_all { (all.bytes as f64 * share) as u64 } else { 0 };
            Census {
                inodes: all.inodes.saturating_sub(self.passed.1),
                bytes: unread.saturating_sub(bytes),
            }
        })))
    }

    /// Keeps a gauge for as long as the mirror has a long walk open.
    pub fn follow(gauge: &mut Option<Gauge>, mirror: &Mirror, has_subdir: bool, walked: u64) {
        let pending = &mirror.store.pending;
        let or_takeover = |job| Some(if mirror.takeover.is_some() { Job::Takeover } else { job });
        let job = match gauge.as_ref().map(|it| it.job) {
            _ if pending.has(&Task::Comparison) || pending.has(&Task::Scan) => {
                or_takeover(Job::Comparison)
            }
            _ if pending.oldest(Group::Walk) == Some(0) || pending.has(&Task::Survey) => {
                or_takeover(Job::FirstSync)
            }
            // Its large files are still being copied.
            Some(Job::FirstSync) if pending.oldest(Group::Item) == Some(0) => Some(Job::FirstSync),
            _ => None,
        };
        gauge.take_if(|it| Some(it.job) != job);
        let Some(job) = job else { return };
        let Ok(indexed) = mirror.store.name_count() else { return };
        let gauge = gauge.get_or_insert_with(|| {
            let whole = (!has_subdir && job != Job::Comparison).then_some(&*mirror.ends.source);
            let counters = mirror.rules.counters.clone();
            let new = Gauge::new(job, (0, counters.bytes.get()), whole, job == Job::FirstSync);
            Gauge { counters: Some(counters), passed: (indexed, indexed), ..new }
        });
        gauge.passed.1 = indexed;
        // A listing looks at a directory twice, so a first sync counts what it has made.
        gauge.done.0 =
            if job == Job::FirstSync { indexed.saturating_sub(gauge.passed.0) } else { walked };
        // A comparison goes by GFID, and those are spread evenly.
        let share = pending.compared_to().as_u128() as f64 / u128::MAX as f64;
        let (since, from, _) = gauge.compared.unwrap_or((Instant::now(), share, share));
        let is_comparing = pending.has(&Task::Comparison) && !pending.has(&Task::Survey);
        gauge.compared = is_comparing.then_some((since, from, share));
    }
}
