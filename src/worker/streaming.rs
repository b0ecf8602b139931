//! A session that publishes events.
//!
//! Only closed changelogs are published. A brick logs a file's first write in an interval and no
//! later one, so an event from the open changelog could come before the writes that it stands for.

use std::sync::Arc;
use std::time::Duration;

use super::feed::{Feed, Intake, Start};
use super::progress::{Marks, Progress};
use super::requests::Request;
use super::revision::{REVISION, UNSEEN};
use super::session::{PROGRESS, Report, Session};
use super::{Failure, Settings, SyncError};
use crate::engine::{Ordered, View};
use crate::events::{Outbox, Outlet};
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::format::{Escaped, HEADER_BYTES};
use crate::journal::{Finding, Gap};
use crate::mirror::state::State;
use crate::mirror::{Counters, Halt, Source, Tally};

/// How long the other bricks are given to roll over too, so that what they logged alike comes once.
const LINGER: Duration = Duration::from_millis(500);
const IDLE_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Streaming {
    source: Arc<dyn Source>,
    outlet: Arc<dyn Outlet>,
    state: State,
    feed: Feed,
    outbox: Outbox,
    durable: Vec<Progress>,
    counters: Arc<Counters>,
    batch_bytes: usize,
    is_caught_up: bool,
    stall: Option<String>,
}

impl Streaming {
    pub fn open(
        settings: &Settings,
        source: Arc<dyn Source>,
        outlet: Arc<dyn Outlet>,
        state: State,
    ) -> Result<Self, SyncError> {
        let halted = |halt| SyncError::of_halt(&settings.state, halt);
        let load = || {
            let stored = state.note::<Vec<Progress>>(PROGRESS)?;
            Ok((Outbox::load(&state)?, stored, state.note(REVISION)?.flatten()))
        };
        let (mut outbox, stored, revision) = load().map_err(halted)?;
        let resumed = outbox.resume(&*outlet, settings.to.to_os_string(), settings.adopt);
        let has_lost = resumed.map_err(SyncError::of_destination)?;
        let start = Start::Stream { skips_history: settings.from_now && stored.is_none() };
        let durable = stored.clone().unwrap_or_default();
        let feed =
            Feed::open(&*source, stored, revision, start).map_err(Halt::Source).map_err(halted)?;
        let mut session = Streaming {
            source,
            outlet,
            state,
            feed,
            outbox,
            durable,
            counters: settings.counters.clone(),
            batch_bytes: settings.tuning.batch_bytes,
            is_caught_up: false,
            stall: None,
        };
        if has_lost {
            session.add_gap(None, "the destination has lost events that it had acknowledged");
        }
        for gap in std::mem::take(&mut session.feed.undrained) {
            session.add_gap(Some(&gap), &gap.cause.to_string());
        }
        session.commit().map_err(halted)?;
        Ok(session)
    }

    fn add_gap(&mut self, gap: Option<&Gap>, reason: &str) {
        if gap.is_none() {
            tracing::warn!("{reason}");
        }
        self.counters.gaps.add(1);
        self.outbox.add_gap(gap, reason);
    }

    /// Returns whether anything has moved.
    fn read_batch(&mut self) -> Result<bool, Halt> {
        let mut intake = Intake::default();
        self.feed.read(&*self.source, self.batch_bytes, &mut intake).map_err(Halt::Source)?;
        if intake.reached_end && intake.draft.weight_bytes() > 0 && self.feed.bricks.len() > 1 {
            std::thread::sleep(LINGER);
            self.feed.read(&*self.source, self.batch_bytes, &mut intake).map_err(Halt::Source)?;
        }
        self.is_caught_up = intake.reached_end;
        let may_lack_a_log = self.feed.confirm(&*self.source, &mut intake).map_err(Halt::Source)?;
        if !intake.has_moved {
            return Ok(false);
        }
        self.feed.close_holes();
        let (batch, findings) = intake.draft.parse();
        self.counters.records.add(batch.records());
        self.outbox.add_changes(&Ordered::new(batch), &mut self.state, &*self.source)?;
        // Last, so that no event from before a gap undoes the rescan that it calls for.
        for finding in findings {
            if let Finding::Gap(gap) = finding {
                self.add_gap(Some(&gap), &gap.cause.to_string());
            }
        }
        if may_lack_a_log {
            self.add_gap(None, UNSEEN);
        }
        Ok(true)
    }

    fn publish(&mut self) -> Result<(), Halt> {
        if !self.outbox.is_empty() {
            let _span = tracing::debug_span!("publish").entered();
            let (events, bytes) = self.outbox.publish(&*self.outlet).map_err(Halt::Destination)?;
            self.counters.operations.add(events);
            self.counters.bytes.add(bytes);
        }
        // The marks stand for the whole batch, so they wait for its last event.
        if !self.outbox.is_empty() {
            return self.commit();
        }
        let limit = self.feed.draining_since().unwrap_or(u64::MAX);
        for brick in &mut self.feed.bricks {
            let mark = brick.progress.position.epoch().min(Some(limit));
            brick.progress.marks = Marks { passed: mark, complete: mark };
        }
        self.commit()
    }
}

impl Session for Streaming {
    fn step(&mut self, reads_logs: bool) -> Result<bool, Halt> {
        self.source.probe().map_err(Halt::Source)?;
        self.outlet.probe().map_err(Halt::Destination)?;
        if !self.outbox.is_empty() {
            return self.publish().map(|()| true);
        }
        if reads_logs && self.read_batch()? {
            if !self.outbox.is_empty() {
                self.commit()?;
            }
            self.publish()?;
        }
        Ok(!self.outbox.is_empty() || (reads_logs && !self.is_caught_up))
    }

    fn wait(&mut self) -> Result<(), Halt> {
        self.feed.wait();
        std::thread::sleep(IDLE_PAUSE);
        Ok(())
    }

    /// A brick with records in its open changelog must first roll over.
    fn has_read(&mut self, time: u64) -> Result<bool, Halt> {
        let rollover = self.source.log_settings().map(|it| it.rollover_seconds);
        let patience = 2 * rollover.unwrap_or(USUAL_ROLLOVER_SECONDS) + 5;
        let is_overdue = self.is_caught_up && self.source.now() > time + patience;
        let mut bricks = self.feed.bricks.iter();
        for set in &self.feed.sets {
            let late = bricks.by_ref().take(set.bricks.len()).filter(|brick| {
                let is_bare = self.is_caught_up && brick.is_followed;
                brick.progress.position.epoch() <= Some(time)
                    && !(is_bare && brick.open_bytes <= HEADER_BYTES)
            });
            let late: Vec<_> = late.map(|it| std::path::Path::new(&it.progress.brick)).collect();
            let is_awaited =
                |brick: &&_| !is_overdue && self.source.condition(brick).outage.is_none();
            if set.bricks.len() - late.len() < set.needed || late.iter().any(is_awaited) {
                let brick = late.first().filter(|_| is_overdue).map(|it| Escaped::path(it));
                self.stall = brick.map(|it| format!("{it} does not roll over; is it down?"));
                return Ok(false);
            }
        }
        self.stall = None;
        Ok(true)
    }

    fn has_settled(&mut self, _: u64, _: bool) -> Result<bool, Halt> {
        Ok(self.outbox.is_empty())
    }

    /// A stream parks nothing, and has nothing to repair.
    fn take(&mut self, _: Request) -> Result<(), Halt> {
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Halt> {
        let _span = tracing::debug_span!("commit").entered();
        let progress = self.feed.progress();
        self.state.set_note(PROGRESS, &progress)?;
        self.state.set_note(REVISION, &self.feed.revision)?;
        self.outbox.store(&mut self.state)?;
        self.state.commit()?;
        self.durable = progress;
        Ok(())
    }

    fn report(&mut self) -> Result<Report<'_>, Halt> {
        Ok(Report {
            source: &*self.source,
            feed: &self.feed,
            durable: &self.durable,
            rewound: &[],
            stall: self.stall.clone(),
            walk: None,
            tally: Tally::default(),
        })
    }

    fn failures(&self) -> Result<Vec<Failure>, Halt> {
        Ok(Vec::new())
    }
}
