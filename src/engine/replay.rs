//! The replay pipeline: records are batched, the net change of each batch is computed in parallel,
//! and the batches go to the sink in order.

use std::num::NonZeroUsize;

use tracing::{debug_span, info_span};

use super::batcher::{Draft, Planned, drafts};
use super::pool::Pool;
use super::retry::{Failed, Retrier};
use super::{Backoff, ErrorClass, Sink, SinkError, Stop, View};
use crate::journal::{Event, JournalError, map_in_order};

/// Batches reach the sink one at a time, so planning more than this at once would only cost memory.
const MAX_BATCHES_IN_FLIGHT: usize = 6;

/// Sends a journal's net change to a sink. Batches are planned on rayon's threads.
///
/// ```
/// use bricklog::engine::Replay;
/// use bricklog::journal::{Journal, TimeRange};
/// use bricklog::sinks::{LineFormat, LineSink};
///
/// let journal = Journal::open(&["testdata/every-fop"], TimeRange::default())?;
/// let sink = LineSink::new(LineFormat::Jsonl.writer(), std::io::stdout());
/// let summary = Replay::default().run(journal.events(), &sink)?;
/// assert!(summary.items < summary.records);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// A batch ends with the piece that takes it past this many bytes of log.
    pub batch_bytes: usize,
    /// How failed calls are retried.
    pub backoff: Backoff,
    /// Ends the replay once what has been read is dispatched.
    pub stop: Stop,
}

/// What a replay did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Records read.
    pub records: u64,
    /// Items that those records were reduced to: operations, or touched names and inodes.
    pub items: u64,
    /// Batches committed.
    pub batches: u64,
    /// Findings that mean a loss: gaps and damage.
    pub losses: u64,
    /// Items that were no longer needed.
    pub superseded: u64,
    /// Calls made again.
    pub retries: u64,
    /// Items that the sink parked.
    pub parked: u64,
}

/// Why a replay ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The input could not be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The sink failed for good, or was still failing when a stop was requested.
    #[error(transparent)]
    Sink(#[from] SinkError),
}

impl Default for Replay {
    fn default() -> Self {
        Replay { batch_bytes: 2 << 20, backoff: Backoff::default(), stop: Stop::default() }
    }
}

impl Replay {
    /// Runs until `events` end, a stop is requested, or something fails for good.
    pub fn run<S: Sink>(
        &self,
        events: impl Iterator<Item = Result<Event, JournalError>> + Send,
        sink: &S,
    ) -> Result<Summary, ReplayError> {
        let span = info_span!("replay");
        let plan = |draft: Result<Draft, JournalError>| span.in_scope(|| draft.map(Draft::plan));
        let in_flight = rayon::current_num_threads().min(MAX_BATCHES_IN_FLIGHT - 1);
        let in_flight = NonZeroUsize::MIN.saturating_add(in_flight);
        let events = events.take_while(|_| !self.stop.is_requested());
        let mut summary = Summary::default();
        map_in_order(drafts(events, self.batch_bytes), in_flight, plan, |planned| {
            let _entered =
                debug_span!(parent: &span, "dispatch", batch = summary.batches).entered();
            self.dispatch(&planned?, sink, &mut summary).map_err(ReplayError::Sink)
        })?;
        Ok(summary)
    }

    fn dispatch<S: Sink>(
        &self,
        Planned { view, findings, records }: &Planned<S::View>,
        sink: &S,
        summary: &mut Summary,
    ) -> Result<(), SinkError> {
        if *records == 0 && findings.is_empty() {
            return Ok(());
        }
        let Replay { backoff, stop, .. } = self;
        let mut retrier = Retrier { backoff: *backoff, stop, retries: 0, superseded: 0 };
        for finding in findings {
            summary.losses += u64::from(finding.is_loss());
            retrier.insist(|| sink.finding(finding))?;
        }
        if S::View::KEEPS_ORDER && sink.concurrency() == NonZeroUsize::MIN {
            view.iter().try_for_each(|item| retrier.insist(|| sink.apply(&item)))?;
        } else {
            summary.parked += apply_in_waves(view, sink, &mut retrier)?;
        }
        retrier.insist(|| sink.commit())?;
        summary.records += records;
        summary.items += view.len() as u64;
        summary.batches += 1;
        summary.retries += retrier.retries;
        summary.superseded += retrier.superseded;
        Ok(())
    }
}

/// Applies the view one [wave](View::waves) at a time, finishing its retries before the next, which
/// may depend on it. Returns how many items were parked.
fn apply_in_waves<S: Sink>(
    view: &S::View,
    sink: &S,
    retrier: &mut Retrier<'_>,
) -> Result<u64, SinkError> {
    let apply = |index| Some((index, sink.apply(&view.get(index)?).err()?));
    let mut run_waves = |attempt: &dyn Fn(Vec<usize>) -> Vec<Failed>| {
        let mut parked = 0;
        for wave in view.waves() {
            for (index, error) in retrier.settle(attempt(wave), attempt) {
                match view.get(index) {
                    Some(item) if !S::View::KEEPS_ORDER && error.class == ErrorClass::Item => {
                        sink.park(&item, error)?;
                    }
                    _ => return Err(error),
                }
                parked += 1;
            }
        }
        Ok(parked)
    };
    if sink.concurrency() == NonZeroUsize::MIN {
        return run_waves(&|indexes| indexes.into_iter().filter_map(apply).collect());
    }
    Pool::scope(sink.concurrency(), apply, |pool| {
        run_waves(&|indexes| {
            let mut failed = Vec::new();
            pool.run(indexes, |failure| failed.extend(failure));
            failed
        })
    })
}
