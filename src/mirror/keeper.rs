//! The mirror's parts, and what makes its progress durable.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;
use uuid::Uuid;

use super::retry::Retries;
use super::state::{Depth, State, StateError};
use super::transfer::LongCopies;
use super::walk::Listing;
use super::{Counters, Destination, Excludes, Properties, Source};
use crate::engine::{Backoff, Pool, Stop};

/// More changed rows than this are committed at the next safe point, to bound memory.
const MAX_CHANGED_ROWS: usize = 200_000;

/// Each takes a thread and a few descriptors.
const MAX_CALLS_IN_FLIGHT: usize = 512;

/// Sizes and waits. The defaults suit any volume; tests shrink them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// A batch ends with the piece that takes it past this many bytes of log.
    pub batch_bytes: usize,
    /// How many names or inodes a walk takes at a time.
    pub walk_items: usize,
    /// How long a walk runs before the log has its turn again.
    pub walk_slice: Duration,
    /// How much work a crash may undo, besides the batch in flight.
    pub commit_interval: Duration,
    /// Larger files are copied beside later batches.
    pub long_copy_bytes: u64,
    /// Larger files are changed in place, and not replaced whole.
    pub in_place_bytes: u64,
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
            in_place_bytes: 1 << 30,
            backoff: Backoff { longest: Duration::from_secs(300), ..Backoff::default() },
        }
    }
}

/// What is mirrored to where.
#[derive(Clone)]
pub(crate) struct Ends {
    pub source: Arc<dyn Source>,
    pub destination: Arc<dyn Destination>,
}

/// How it is mirrored.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub excludes: Excludes,
    pub ignores_deletes: bool,
    pub jobs: NonZeroUsize,
    pub tuning: Tuning,
    pub stop: Stop,
    pub destination: Properties,
    pub counters: Arc<Counters>,
}

/// Why no work can go on. What was not committed is then dropped, as in a crash.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("the state: {0}")]
    State(#[from] StateError),
    #[error("the source: {0}")]
    Source(io::Error),
    #[error("the destination: {0}")]
    Destination(io::Error),
    #[error("stopped")]
    Stopped,
}

pub(crate) struct Mirror {
    /// First, so that its threads end before anything else does.
    pub(super) copies: LongCopies,
    pub ends: Ends,
    pub state: State,
    pub(super) rules: Rules,
    pub(super) retries: Retries,
    pub(super) listing: Listing,
    /// The directories found to need a listing since the present one began.
    pub(super) relisted: HashSet<Uuid>,
    /// The directories of the destination whose names are still to be learnt.
    pub(super) unsurveyed: Vec<Uuid>,
    /// During a takeover: what has not changed since this time is taken to have been copied.
    pub(super) trusted_before: Option<u64>,
    /// The open walk may find changes from this time on.
    pub walk_since: u64,
    /// Whether the holding area may have something that the state does not know.
    pub(super) has_litter: bool,
    /// Whether an earlier session may have made copies that it never recorded.
    pub may_have_strays: bool,
    /// Every change before this time has been read from the logs.
    pub read_through: u64,
    /// Whether the logs have been read to their ends.
    pub is_caught_up: bool,
}

impl Rules {
    /// Runs `work` on each input, on the dispatcher's threads. The results keep their order.
    pub(super) fn map<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&I) -> O + Sync,
    ) -> Vec<O> {
        spread(self.jobs.get().min(inputs.len() / 4), inputs, work)
    }

    /// Like `map`, for work that waits for the destination.
    pub(super) fn map_wide<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&I) -> O + Sync,
    ) -> Vec<O> {
        match self.destination.extra_calls {
            0 => self.map(inputs, work),
            _ => spread(self.width().min(inputs.len()), inputs, work),
        }
    }

    /// How many calls to the destination may be in flight.
    pub(super) fn width(&self) -> usize {
        let wide = self.jobs.get().saturating_mul(self.destination.extra_calls.saturating_add(1));
        wide.min(MAX_CALLS_IN_FLIGHT).max(self.jobs.get())
    }
}

const LANE: usize = 128;
const LANES: usize = 16;

fn spread<I: Sync, O: Send>(threads: usize, inputs: &[I], work: impl Fn(&I) -> O + Sync) -> Vec<O> {
    let run = |chunk: &[I]| chunk.iter().map(&work).collect::<Vec<_>>();
    let Some(threads) = NonZeroUsize::new(threads).filter(|threads| threads.get() > 1) else {
        return run(inputs);
    };
    let length = (inputs.len() / threads.get() / 8).clamp(1, LANE);
    let mut chunks: Vec<_> = inputs.chunks(length).enumerate().collect();
    // Neighbours tend to share a directory, and the kernel makes one name in that at a time.
    let lane = LANE / length;
    chunks.sort_by_key(|&(number, _)| (number / (lane * LANES), number % lane));
    let mut results = Vec::new();
    let numbered = |(number, chunk)| (number, run(chunk));
    Pool::scope(threads, numbered, |pool| pool.run(chunks, |result| results.push(result)));
    results.sort_by_key(|&(number, _)| number);
    results.into_iter().flat_map(|(_, outputs)| outputs).collect()
}

impl Ends {
    pub fn probe(&self) -> Result<(), Halt> {
        self.source.probe().map_err(Halt::Source)?;
        self.destination.probe().map_err(Halt::Destination)
    }
}

impl Mirror {
    /// Takes up a mirror where the last commit left it.
    pub fn open(ends: Ends, state: State, rules: Rules) -> Result<Self, Halt> {
        let mut mirror = Mirror {
            copies: LongCopies::new(&ends, &rules),
            ends,
            state,
            rules,
            retries: Retries::default(),
            listing: Listing::default(),
            relisted: HashSet::new(),
            unsurveyed: Vec::new(),
            trusted_before: None,
            walk_since: 0,
            has_litter: false,
            may_have_strays: true,
            read_through: 0,
            is_caught_up: false,
        };
        mirror.retry_all()?;
        mirror.recover()?;
        mirror.resume_survey()?;
        mirror.note_if_walked()?;
        Ok(mirror)
    }

    /// The destination first: the state may lag behind it, and must never be ahead.
    pub fn commit(&mut self) -> Result<(), Halt> {
        let _span = tracing::debug_span!("commit", rows = self.state.changed_rows()).entered();
        self.ends.destination.sync().map_err(Halt::Destination)?;
        Ok(self.state.commit()?)
    }

    /// A failure can leave a copy behind, and so can a name that is excluded or kept.
    pub(super) fn knows_all_copies(&self) -> bool {
        let leaves_copies = self.rules.ignores_deletes || !self.rules.excludes.is_empty();
        !self.may_have_strays && !self.has_litter && !self.has_failures() && !leaves_copies
    }

    pub fn is_heavy(&mut self) -> bool {
        self.state.changed_rows() > MAX_CHANGED_ROWS
    }

    pub(super) fn mark_unlisted(
        &mut self,
        directory: Uuid,
        depth: Depth,
        since: u64,
    ) -> Result<(), StateError> {
        self.walk_since = self.walk_since.min(since);
        if self.listing.is_open() {
            self.relisted.insert(directory);
        }
        self.state.mark_unlisted(directory, depth)
    }
}
