//! Working on many items at once.

use std::num::NonZeroUsize;

use super::Rules;
use crate::engine::Pool;

/// Each takes a thread and a few descriptors.
const MAX_CALLS_IN_FLIGHT: usize = 512;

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
