//! The settings of a mirror, and how much of its work runs at once.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::runtime::Runtime;
use super::{Abilities, Counters, Excludes, MaxDelete, Properties, Scope, Warnings};
use crate::engine::{Backoff, Stop};

/// Each takes a thread and a few descriptors.
const MAX_CALLS_IN_FLIGHT: usize = 512;
/// Neighbouring inputs tend to share a directory, in which the kernel makes one name at a time. So
/// the threads take turns among several lanes of this many inputs.
const LANE_INPUTS: usize = 128;
const LANES: usize = 16;
/// The most that the source is asked at once. A cold disk must answer that many within seconds.
const BATCH_INPUTS: usize = 128;

/// Sizes and waits. The defaults suit any volume; tests shrink them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// A batch ends with the piece that takes it past this many bytes of log.
    pub batch_bytes: usize,
    /// How many names or inodes a walk takes at a time.
    pub walk_items: usize,
    /// How long a walk runs before the log has its turn again. After a long batch it runs longer.
    pub walk_slice: Duration,
    /// How much work a crash may undo, besides the batch in flight.
    pub commit_interval: Duration,
    /// Larger files are copied beside later batches, at most once a rollover, and such a copy goes
    /// on where it broke off.
    pub long_copy_bytes: u64,
    /// Larger files are not copied anew when they change. They are changed in a clone where the
    /// destination can make one, and otherwise in place.
    pub in_place_bytes: u64,
    /// A directory with more names below it is moved beside later batches, where
    /// [moves are not quick](Abilities::quick_moves).
    pub long_move_names: usize,
    /// How failed items are retried. Once parked, they go on being retried with longer waits.
    pub backoff: Backoff,
}

impl Default for Tuning {
    fn default() -> Self {
        Tuning {
            batch_bytes: 2 << 20,
            walk_items: 16_384,
            walk_slice: Duration::from_millis(300),
            commit_interval: Duration::from_secs(2),
            long_copy_bytes: 4 << 20,
            in_place_bytes: 16 << 20,
            long_move_names: 100,
            backoff: Backoff { longest: Duration::from_secs(300), ..Backoff::default() },
        }
    }
}

/// How it is mirrored.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub excludes: Excludes,
    pub ignores_deletes: bool,
    pub keep: Option<Duration>,
    pub max_delete: Option<MaxDelete>,
    pub jobs: NonZeroUsize,
    pub tuning: Tuning,
    pub stop: Stop,
    pub destination: Properties,
    pub abilities: Abilities,
    pub scope: Scope,
    /// Whether the source's attributes include all of its `security.*` xattrs.
    pub knows_security_xattrs: bool,
    pub counters: Arc<Counters>,
    pub warnings: Arc<Warnings>,
    pub runtime: Arc<dyn Runtime>,
}

/// The settings that the planner goes by.
pub(super) struct Policy<'a> {
    pub excludes: &'a Excludes,
    pub ignores_deletes: bool,
    pub keeps_gfids: bool,
}

impl Rules {
    pub(super) fn policy(&self) -> Policy<'_> {
        let Rules { ref excludes, ignores_deletes, destination, .. } = *self;
        Policy { excludes, ignores_deletes, keeps_gfids: destination.keeps_gfids }
    }

    /// Runs `work` on each input, many at once. The results keep their order.
    pub(super) fn map<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&I) -> O + Sync,
    ) -> Vec<O> {
        self.spread(self.jobs.get().min(inputs.len() / 4), inputs, work)
    }

    /// Like `map`, for work that takes many inputs at once and gives a result for each.
    pub(super) fn map_batches<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&[I]) -> Vec<O> + Sync,
    ) -> Vec<O> {
        let threads = self.jobs.get().min(inputs.len() / 8).max(1);
        let batches = inputs.chunks(inputs.len().div_ceil(threads).clamp(1, BATCH_INPUTS));
        let results = self.spread(threads, &Vec::from_iter(batches), |batch| {
            let results = work(batch);
            assert_eq!(results.len(), batch.len(), "a source must give one result for each input");
            results
        });
        results.into_iter().flatten().collect()
    }

    /// Like `map`, for work that waits for the destination.
    pub(super) fn map_wide<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&I) -> O + Sync,
    ) -> Vec<O> {
        match self.destination.extra_calls {
            0 => self.map(inputs, work),
            _ => self.spread(self.width().min(inputs.len()), inputs, work),
        }
    }

    /// How many calls to the destination may be in flight.
    pub(super) fn width(&self) -> usize {
        let wide = self.jobs.get().saturating_mul(self.destination.extra_calls.saturating_add(1));
        wide.min(MAX_CALLS_IN_FLIGHT).max(self.jobs.get())
    }

    fn spread<I: Sync, O: Send>(
        &self,
        threads: usize,
        inputs: &[I],
        work: impl Fn(&I) -> O + Sync,
    ) -> Vec<O> {
        let length = (inputs.len() / threads.max(1) / 8).clamp(1, LANE_INPUTS);
        let chunks: Vec<_> = inputs.chunks(length).map(|it| (it, Mutex::new(Vec::new()))).collect();
        let (mut numbers, lane) = (Vec::from_iter(0..chunks.len()), LANE_INPUTS / length);
        if threads > 1 {
            numbers.sort_by_key(|number| (number / (lane * LANES), number % lane));
        }
        self.runtime.run_all(threads, numbers, &|number| {
            let (inputs, outputs) = &chunks[number];
            let results = inputs.iter().map(&work).collect();
            *outputs.lock().unwrap_or_else(PoisonError::into_inner) = results;
        });
        let outputs = chunks.into_iter().map(|(_, outputs)| outputs.into_inner());
        outputs.flat_map(|it| it.unwrap_or_else(PoisonError::into_inner)).collect()
    }
}
