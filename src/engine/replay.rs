//! The replay pipeline: records are batched, the net change of each batch is computed in parallel,
//! and the batches go to the sink in order.

use std::num::NonZeroUsize;

use tracing::{debug_span, info_span};

use super::batcher::Planned;
use super::plan::sealed::Sealed;
use super::playback::{Drafted, Opened, without_cursor};
use super::pool::Pool;
use super::retry::{Failed, Retrier};
use super::{Backoff, Cursor, ErrorClass, Playback, Sink, SinkError, Stop, View};
use crate::atlas::{AtlasError, Narrator};
use crate::journal::{Event, JournalError, map_in_order};

/// How many items get their paths at a time, for a sink that takes them one by one.
const PATHS_AT_ONCE: usize = 256;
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
    /// Ends the replay once what has been read is dispatched or, with a cursor, after the batch.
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
    /// Items whose path starts with `<gfid:…>`, even if they were left out for that.
    pub unresolved: u64,
    /// Whether records from before the replay's start are missing, so that a path may be out of date.
    pub has_stale_paths: bool,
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
    /// Paths could not be worked out.
    #[error(transparent)]
    Paths(#[from] AtlasError),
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
        let drafts = without_cursor(events, self.batch_bytes, self.stop.clone());
        self.dispatch_all(drafts, Run::new(sink, None, None, false), |_| {})
    }

    /// Like [`run`](Self::run), for a journal that may be resumed, followed or given paths.
    pub fn play<S: Sink>(&self, playback: Playback, sink: &S) -> Result<Summary, ReplayError> {
        self.play_with_progress(playback, sink, |_| {})
    }

    /// `progress` is told the size of each batch's log, once that is committed.
    pub(crate) fn play_with_progress<S: Sink>(
        &self,
        playback: Playback,
        sink: &S,
        progress: impl FnMut(u64),
    ) -> Result<Summary, ReplayError> {
        let Opened { drafts, cursor, narrator, shows_paths } =
            playback.open(self.batch_bytes, self.stop.clone())?;
        self.dispatch_all(drafts, Run::new(sink, cursor, narrator, shows_paths), progress)
    }

    fn dispatch_all<S: Sink>(
        &self,
        drafts: impl Iterator<Item = Drafted> + Send,
        mut run: Run<'_, S>,
        mut progress: impl FnMut(u64),
    ) -> Result<Summary, ReplayError> {
        let span = info_span!("replay");
        let plan = |drafted: Drafted| {
            span.in_scope(|| drafted.map(|(draft, end)| (draft.log_bytes(), draft.plan(), end)))
        };
        let in_flight = rayon::current_num_threads().min(MAX_BATCHES_IN_FLIGHT - 1);
        let in_flight = NonZeroUsize::MIN.saturating_add(in_flight);
        map_in_order(drafts, in_flight, plan, |planned| {
            let _entered =
                debug_span!(parent: &span, "dispatch", batch = run.summary.batches).entered();
            let (bytes, planned, end) = planned?;
            // With a cursor, what has been read ahead can be left for the next time.
            if run.cursor.is_none() || !self.stop.is_requested() {
                let retrier =
                    Retrier { backoff: self.backoff, stop: &self.stop, retries: 0, superseded: 0 };
                run.dispatch(planned, end, retrier)?;
                progress(bytes);
            }
            Ok::<_, ReplayError>(())
        })?;
        let (unresolved, has_stale_paths) =
            run.narrator.map(|it| (it.unresolved(), it.may_be_stale())).unwrap_or_default();
        Ok(Summary { unresolved, has_stale_paths, ..run.summary })
    }
}

/// What a replay carries from one batch to the next.
struct Run<'a, S> {
    sink: &'a S,
    /// The last that was committed.
    cursor: Option<Cursor>,
    narrator: Option<Narrator>,
    shows_paths: bool,
    summary: Summary,
}

impl<'a, S: Sink> Run<'a, S> {
    fn new(
        sink: &'a S,
        cursor: Option<Cursor>,
        narrator: Option<Narrator>,
        shows_paths: bool,
    ) -> Self {
        Run { sink, cursor, narrator, shows_paths, summary: Summary::default() }
    }

    fn dispatch(
        &mut self,
        Planned { mut view, findings, records }: Planned<S::View>,
        end: Option<Cursor>,
        mut retrier: Retrier<'_>,
    ) -> Result<(), ReplayError> {
        let (sink, is_empty) = (self.sink, records == 0 && findings.is_empty());
        let cursors = self.cursor.as_ref().zip(end);
        if is_empty && cursors.as_ref().is_none_or(|(start, end)| *start == end) {
            return Ok(());
        }
        if let Some((start, end)) = cursors.as_ref().filter(|_| !view.is_empty()) {
            let again = start.with_batch_to(end);
            retrier.insist(|| sink.begin_at(&again))?;
        }
        let end = cursors.map(|(_, end)| end);
        for finding in &findings {
            self.summary.losses += u64::from(finding.is_loss());
            retrier.insist(|| sink.finding(finding))?;
        }
        self.apply(&mut view, &mut retrier)?;
        retrier.insist(|| end.as_ref().map_or_else(|| sink.commit(), |end| sink.commit_at(end)))?;
        self.cursor = end;
        self.summary.records += records;
        self.summary.batches += u64::from(!is_empty);
        self.summary.retries += retrier.retries;
        self.summary.superseded += retrier.superseded;
        Ok(())
    }

    fn apply(&mut self, view: &mut S::View, retrier: &mut Retrier<'_>) -> Result<(), ReplayError> {
        let (sink, count) = (self.sink, view.len());
        let is_serial = S::View::KEEPS_ORDER && sink.concurrency() == NonZeroUsize::MIN;
        let step = if is_serial { PATHS_AT_ONCE } else { count.max(1) };
        self.summary.items += count as u64;
        for items in (0..count).step_by(step).map(|first| first..count.min(first + step)) {
            if let Some(narrator) = &mut self.narrator {
                self.summary.items -= view.resolve(items.clone(), narrator, self.shows_paths)?;
            }
            if is_serial {
                let mut items = items.filter_map(|index| view.get(index));
                items.try_for_each(|item| retrier.insist(|| sink.apply(&item)))?;
            } else {
                self.summary.parked += apply_in_waves(view, sink, retrier)?;
            }
        }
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
