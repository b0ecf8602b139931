//! The consumer that publishes events.
//!
//! Only closed changelogs are published. A brick logs a file's first write in an interval and no
//! later one, so an event from the open changelog could come before the writes that it stands for.

use std::sync::Arc;
use std::time::Duration;

use super::error::SyncError;
use super::logs::{Intake, Logs};
use super::request::Request;
use super::revision::UNSEEN;
use super::session::{Consumer, Report, Session, stored_logs};
use super::settings::Settings;
use super::v1::STREAM_BEGAN_AT;
use crate::engine::{Mode, Ordered, Planned};
use crate::events::{OUTBOX, Outbox, Outlet};
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::format::{Escaped, HEADER_BYTES};
use crate::journal::{Finding, Gap};
use crate::mirror::pending::Task;
use crate::mirror::store::Store;
use crate::mirror::{Counters, Halt, Source};

struct Streaming {
    outlet: Arc<dyn Outlet>,
    store: Store,
    outbox: Outbox,
    /// Whether the outbox may differ from the stored one. Only stored events are published, so that a
    /// restart publishes the very same ones.
    is_outbox_changed: bool,
    counters: Arc<Counters>,
    stall: Option<String>,
}

pub(super) fn open(
    settings: &Settings,
    source: Arc<dyn Source>,
    outlet: Arc<dyn Outlet>,
    mut store: Store,
) -> Result<Session, SyncError> {
    let halted = |halt| SyncError::of_halt(&settings.state, halt);
    let load = || Ok((store.note(&OUTBOX)?.unwrap_or_else(Outbox::new), stored_logs(&store)?));
    let (mut outbox, stored) = load().map_err(halted)?;
    let resumed = outbox.resume(&*outlet, settings.to.to_os_string(), settings.adopt);
    let has_lost = resumed.map_err(SyncError::of_destination)?;
    let reads_history = !settings.from_now || stored.progress.is_some();
    if !reads_history {
        store.set_note(&STREAM_BEGAN_AT, &source.now()).map_err(|error| halted(error.into()))?;
    }
    let logs = Logs::open(source, stored, Mode::OnceClosed, reads_history);
    let logs = logs.map_err(Halt::Source).map_err(halted)?;
    let counters = settings.counters.clone();
    let mut stream =
        Streaming { outlet, store, outbox, is_outbox_changed: true, counters, stall: None };
    if has_lost {
        stream.add_gap(None, "the destination has lost events that it had acknowledged");
    }
    logs.undrained.iter().for_each(|gap| stream.add_gap(Some(gap), &gap.cause.to_string()));
    stream.note_outbox();
    Session::begin(settings, stream, logs).map_err(halted)
}

impl Streaming {
    fn add_gap(&mut self, gap: Option<&Gap>, reason: &str) {
        if gap.is_none() {
            tracing::warn!("{reason}");
        }
        self.counters.gaps.add(1);
        self.outbox.add_gap(gap, reason);
    }

    /// The marks stand for a whole batch, so they stay where they are until its last event is out.
    fn note_outbox(&mut self) {
        self.store.pending.hold_since(Task::Publish, (!self.outbox.is_empty()).then_some(0));
        self.is_outbox_changed = true;
    }
}

impl Consumer for Streaming {
    fn store(&self) -> &Store {
        &self.store
    }

    fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    fn prepare(&mut self) -> Result<bool, Halt> {
        self.outlet.probe().map(|()| self.outbox.is_empty()).map_err(Halt::Destination)
    }

    fn consume(&mut self, intake: Intake, logs: &mut Logs) -> Result<(), Halt> {
        // Every gap is published, whether or not other replicas cover it.
        logs.close_holes();
        let Planned { view, findings, records } = intake.draft.plan::<Ordered>();
        self.counters.records.add(records);
        self.outbox.add_changes(&view, &mut self.store, &*logs.source)?;
        // Last, so that no event from before a gap undoes the rescan that it calls for.
        for finding in findings {
            if let Finding::Gap(gap) = finding {
                self.add_gap(Some(&gap), &gap.cause.to_string());
            }
        }
        if intake.may_lack_a_log {
            self.add_gap(None, UNSEEN);
        }
        if intake.has_moved {
            self.note_outbox();
        }
        Ok(())
    }

    fn work(&mut self, _: &mut Logs, _: Duration, _: bool) -> Result<bool, Halt> {
        if self.outbox.is_empty() {
            return Ok(false);
        }
        debug_assert!(!self.is_outbox_changed, "events are published before they are stored");
        let _span = tracing::debug_span!("publish").entered();
        let (events, bytes) = self.outbox.publish(&*self.outlet).map_err(Halt::Destination)?;
        self.counters.operations.add(events);
        self.counters.bytes.add(bytes);
        self.note_outbox();
        Ok(true)
    }

    fn must_commit(&mut self) -> bool {
        self.is_outbox_changed || self.store.is_heavy()
    }

    fn commit(&mut self, _: &Logs, _: bool) -> Result<(), Halt> {
        if std::mem::take(&mut self.is_outbox_changed) {
            self.store.set_note(&OUTBOX, &self.outbox)?;
        }
        Ok(self.store.commit()?)
    }

    /// A brick with records in its open changelog must first roll over.
    fn finish_reading(&mut self, time: u64, logs: &mut Logs) -> Result<bool, Halt> {
        let patience = 2 * logs.feed.rollover_seconds.unwrap_or(USUAL_ROLLOVER_SECONDS) + 5;
        let is_overdue = logs.is_caught_up && logs.source.now() > time + patience;
        let mut readers = logs.feed.readers.iter().enumerate();
        self.stall = None;
        for set in &logs.sets {
            let late = readers.by_ref().take(set.bricks.len()).filter(|&(at, reader)| {
                let has_read_all =
                    logs.is_caught_up && logs.feed.log(at).is_some_and(|log| log.is_current());
                let has_nothing_open = has_read_all && reader.open_bytes <= HEADER_BYTES;
                reader.cursor.position.epoch() <= Some(time) && !has_nothing_open
            });
            let late: Vec<_> = late.map(|(_, reader)| &*reader.brick).collect();
            let is_awaited =
                |brick: &&_| !is_overdue && logs.source.condition(brick).outage.is_none();
            if set.bricks.len() - late.len() < set.needed || late.iter().any(is_awaited) {
                let brick = late.first().filter(|_| is_overdue).map(|it| Escaped::path(it));
                self.stall = brick.map(|it| format!("{it} does not roll over; is it down?"));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A stream parks nothing, and has nothing to repair.
    fn take(&mut self, _: Request) {}

    fn wait_for_background(&mut self, _: Duration) -> bool {
        false
    }

    fn report(&self) -> Report<'_> {
        Report { stall: self.stall.as_deref(), ..Report::default() }
    }
}
