//! The worker's loop: it opens a session, steps it, and opens another after each outage.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::admit::{admit_stream, require_logs, require_marks, require_undo};
use super::connect::Connection;
use super::error::SyncError;
use super::establish::{establish, establish_stream, remember_hosts, reserve};
use super::folder::StateFolder;
use super::reporter::Reporter;
use super::session::Session;
use super::settings::{OwnEnds, Settings};
use super::snapshot::Totals;
use super::succession::{self, STANDBY, require_free, standing_of};
use super::watchdog::Watchdog;
use super::{mirroring, streaming};
use crate::backends::with_undo;
use crate::engine::Backoff;
use crate::events::Outlet;
use crate::mirror::pending::{Group, Task};
use crate::mirror::{Abilities, Destination, Ends, Halt, Source};

/// The pauses between tries to open a session.
const OUTAGE_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(4),
    retries: u32::MAX,
};

type Connect = Box<dyn FnMut(&Settings) -> Result<Connection, SyncError> + Send>;

/// How far a run that has an end has come.
#[derive(PartialEq)]
enum Stage {
    Working,
    /// Its changes are applied. What is left waits for nothing, so no rest comes before it.
    Concluding,
    Done,
}

/// Keeps one mirror or one stream of events. While it exists, it is its state's only writer.
pub struct Worker {
    settings: Settings,
    folder: StateFolder,
    /// Opens both ends anew, after an outage.
    connect: Connect,
    session: Option<Session>,
    /// While this is a standby: the destination that another worker holds.
    awaited: Option<Arc<dyn Destination>>,
    reporter: Reporter,
    watchdog: Watchdog,
    /// The requests that the session has taken up and not yet finished.
    requests: Vec<PathBuf>,
    /// Last, so that the database is closed before another worker can start.
    _lock: File,
}

/// What a single run has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Records read, counting those of the open changelogs.
    pub records: u64,
    /// Items that are parked.
    pub parked: u64,
    /// What the worker has done since it started.
    pub totals: Totals,
}

impl Worker {
    /// Checks the settings, the bricks and the destination, and only then makes or opens the state.
    /// If an S3 or NATS server cannot be reached, the worker starts paused.
    pub fn new(settings: Settings) -> Result<Self, SyncError> {
        let settings = settings.resolved()?;
        let connection = settings.connect()?;
        if let Connection::Mirror(_, pair) = &connection {
            require_marks(&settings, pair.as_ref())?;
        }
        Worker::start(settings, connection, Box::new(Settings::connect))
    }

    /// A worker between any source and destination. `settings.primary` and `settings.to` serve only
    /// as names, so [`verify`](super::verify) refuses its state, and a retry needs it to be running.
    ///
    /// After an outage it goes on with what [`Source::reopen`] and [`Destination::reopen`] return.
    pub fn between(
        settings: Settings,
        source: Arc<dyn Source>,
        destination: Arc<dyn Destination>,
    ) -> Result<Self, SyncError> {
        let (source, destination) = (settings.narrowed(source)?, with_undo(destination));
        Worker::with_own_ends(settings, Connection::Mirror(Ends { source, destination }, None))
    }

    /// A worker that publishes any source's events to any outlet. `settings.primary` and
    /// `settings.to` serve only as names.
    ///
    /// After an outage it goes on with what [`Source::reopen`] returns, and resumes the outlet.
    pub fn publishing(
        settings: Settings,
        source: Arc<dyn Source>,
        outlet: Arc<dyn Outlet>,
    ) -> Result<Self, SyncError> {
        Worker::with_own_ends(settings, Connection::Stream(source, outlet))
    }

    fn with_own_ends(mut settings: Settings, first: Connection) -> Result<Self, SyncError> {
        settings.own_ends = Some(OwnEnds { takes_events: matches!(first, Connection::Stream(..)) });
        settings.check_options()?;
        let mut latest = first.share();
        Worker::start(settings, first, Box::new(move |_| latest.reopen().map(|()| latest.share())))
    }

    fn start(settings: Settings, first: Connection, connect: Connect) -> Result<Self, SyncError> {
        let admitted = match check(&first, &settings) {
            outage @ Err(SyncError::Outage(_)) => outage,
            admitted => admitted.map(Ok)?,
        };
        let (folder, volume) = (StateFolder::new(&settings.state), first.source().volume());
        let lock = folder.lock()?;
        let reporter = Reporter::new(&settings);
        let watchdog = Watchdog::start(reporter.hang_reporter()).map_err(SyncError::unfit)?;
        let first = first.watched_by(&watchdog);
        let awaited = awaited(&first, &settings);
        // A new stream would begin when the outage ends, and not now.
        let may_wait = !settings.from_now || folder.snapshot().is_ok_and(|it| !it.sets.is_empty());
        let (session, outage) = match admitted.and_then(|()| open_session(first, &settings)) {
            Err(outage @ SyncError::Outage(_)) if may_wait => {
                reserve(&settings, volume).map(|()| (None, Some(outage)))?
            }
            session => (Some(session?), None),
        };
        let (requests, awaited) =
            (Vec::new(), awaited.filter(|_| outage.as_ref().is_some_and(is_standing_by)));
        let mut worker = Worker {
            settings,
            folder,
            connect,
            session,
            awaited,
            reporter,
            watchdog,
            requests,
            _lock: lock,
        };
        outage.iter().for_each(|outage| worker.reporter.pause(outage));
        if let Some(session) = &worker.session {
            worker.reporter.report(session);
            worker.settings.adopt = false;
        }
        Ok(worker)
    }

    /// Runs `work`, and reports the result. An error ends the session; the next call opens one.
    fn with_session<T>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T, Halt>,
    ) -> Result<T, SyncError> {
        let attempt = || {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => {
                    // Opening both ends is costly, so a standby only asks whether it is its turn.
                    if let Some(Ok(Some(standing))) = self.awaited.as_deref().map(standing_of) {
                        remember_hosts(&self.folder, standing.hosts.clone()).ok();
                        standing
                            .promoted_at()
                            .map_or_else(|| require_free(&standing), |_| Ok(()))?;
                    }
                    self.awaited = None;
                    self.reporter.hurry();
                    let connection = self.watchdog.connecting(|| (self.connect)(&self.settings))?;
                    let connection = connection.watched_by(&self.watchdog);
                    let awaited = awaited(&connection, &self.settings);
                    open_session(connection, &self.settings).inspect_err(|error| {
                        self.awaited = awaited.filter(|_| is_standing_by(error));
                    })?
                }
            };
            // An outage must not be taken for leave to start afresh.
            self.settings.adopt = false;
            let value = work(&mut session)
                .map_err(|halt| SyncError::of_halt(&self.settings.state, halt))?;
            self.reporter.report(self.session.insert(session));
            Ok(value)
        };
        let result = { attempt }();
        result.inspect_err(|error| {
            self.requests.clear();
            if !matches!(error, SyncError::Stopped) {
                self.reporter.pause(error);
            }
        })
    }

    /// Does a bounded amount of work without waiting, and returns whether more is ready at once.
    /// After an error, the next call starts again from the last commit.
    pub fn step(&mut self) -> Result<bool, SyncError> {
        self.advance(true)
    }

    fn advance(&mut self, reads_logs: bool) -> Result<bool, SyncError> {
        if self.settings.take_adjustments() {
            self.reporter.adjust(&self.settings);
            self.session.iter_mut().for_each(|it| it.consumer.adjust(&self.settings));
        }
        let new_requests = self.folder.new_requests(&mut self.requests);
        let (is_busy, has_served) = self.with_session(|session| {
            new_requests.into_iter().for_each(|request| session.consumer.take(request));
            Ok((session.step(reads_logs)?, session.pending().has_served_requests()))
        })?;
        if has_served && !self.requests.is_empty() {
            self.reporter.hurry();
            self.with_session(|session| session.commit(false))?;
            self.requests.drain(..).try_for_each(|name| self.folder.remove(name))?;
        }
        Ok(is_busy)
    }

    /// Follows the volume until a stop is requested. Through an outage it pauses, and resumes by
    /// itself. It fails only if the state is corrupt, or if the last commit fails.
    pub fn run(&mut self) -> Result<(), SyncError> {
        let (stop, mut failures, mut reason) = (self.settings.stop.clone(), 0, None);
        while !stop.is_requested() {
            match self.step().map(|is_busy| self.rest_unless(is_busy)) {
                Ok(()) if reason.take().is_some() => {
                    tracing::info!("resumed");
                    failures = 0;
                }
                Ok(()) | Err(SyncError::Stopped) => {}
                Err(error @ SyncError::Corrupt { .. }) => return Err(error),
                Err(error) => {
                    match reason.replace(error.to_string()) == reason {
                        true => {}
                        false if is_standing_by(&error) => tracing::info!("{error}"),
                        false => tracing::warn!("paused: {error}"),
                    }
                    stop.sleep(OUTAGE_BACKOFF.wait(failures));
                    failures = failures.saturating_add(1);
                }
            }
        }
        self.finish().map(drop)
    }

    /// Applies every change that was finished when it was called, and makes it durable.
    pub fn run_once(&mut self) -> Result<Outcome, SyncError> {
        // A file's second write in an interval is not logged. Only a new session, which reads the
        // open changelogs from their starts, looks at such a file again.
        if self.session.take_if(|session| session.has_read).is_some() {
            self.requests.clear();
        }
        let began = self.with_session(|session| Ok(session.logs.source.now()))?;
        let mut has_read_all = false;
        self.run_until(true, |session, _| {
            has_read_all |= session.consumer.finish_reading(began, &mut session.logs)?;
            let pending = session.pending();
            let is_done =
                has_read_all && pending.has_settled(began) && !pending.has(&Task::LateRenames);
            Ok(match is_done {
                true if session.consumer.conclude(began) => Stage::Done,
                true => Stage::Concluding,
                false => Stage::Working,
            })
        })
    }

    /// Does what has been requested, and leaves the logs alone.
    pub(super) fn serve_requests(&mut self) -> Result<(), SyncError> {
        let stage = |has_requests| if has_requests { Stage::Working } else { Stage::Done };
        self.run_until(false, |_, has_requests| Ok(stage(has_requests))).map(drop)
    }

    fn run_until(
        &mut self,
        reads_logs: bool,
        mut stage_of: impl FnMut(&mut Session, bool) -> Result<Stage, Halt>,
    ) -> Result<Outcome, SyncError> {
        loop {
            let (is_busy, has_requests) = (self.advance(reads_logs)?, !self.requests.is_empty());
            let (stage, stall) = self.with_session(|session| {
                Ok((
                    stage_of(session, has_requests)?,
                    session.consumer.report().stall.map(String::from),
                ))
            })?;
            if stage == Stage::Done {
                return self.finish();
            }
            // A full disk may yet be relieved by removals further on in the log.
            let stall = stall.filter(|_| !is_busy);
            let stopped = self.settings.stop.is_requested().then_some(SyncError::Stopped);
            if let Some(error) = stopped.or(stall.map(SyncError::Outage)) {
                return self.finish().and(Err(error));
            }
            self.rest_unless(is_busy || stage == Stage::Concluding);
        }
    }

    fn rest_unless(&mut self, is_busy: bool) {
        self.session.iter_mut().filter(|_| !is_busy).for_each(Session::wait);
    }

    /// Commits, and notes that the work has ended in good order.
    fn finish(&mut self) -> Result<Outcome, SyncError> {
        if self.session.is_none() {
            return Ok(Outcome::default());
        }
        let totals = self.reporter.totals();
        self.reporter.hurry();
        self.with_session(|session| {
            session.commit(true)?;
            let records = session.logs.feed.readers.iter().map(|it| it.total_records).sum();
            Ok(Outcome { records, parked: session.pending().count(Group::Parked) as u64, totals })
        })
    }
}

fn awaited(connection: &Connection, settings: &Settings) -> Option<Arc<dyn Destination>> {
    let Connection::Mirror(ends, _) = connection else { return None };
    settings.standby.then(|| ends.destination.clone())
}

fn is_standing_by(error: &SyncError) -> bool {
    matches!(error, SyncError::Outage(why) if why.starts_with(STANDBY))
}

/// Makes every check that changes nothing.
pub(super) fn check(connection: &Connection, settings: &Settings) -> Result<(), SyncError> {
    require_logs(connection.source())?;
    match connection {
        Connection::Mirror(ends, _) => {
            settings.rules(ends, Abilities::default()).and(require_undo(settings, ends))?;
            succession::plan(settings, ends).map(|it| it.identity)
        }
        Connection::Stream(source, outlet) => admit_stream(settings, &**source, &**outlet),
    }
    .map(drop)
}

/// The state's folder must be locked.
fn open_session(connection: Connection, settings: &Settings) -> Result<Session, SyncError> {
    match connection {
        Connection::Mirror(ends, pair) => {
            let established = establish(settings, &ends)?;
            settings.controls.attach(&ends.destination);
            let session = mirroring::open(settings, ends, established, pair);
            session.map_err(|halt| SyncError::of_halt(&settings.state, halt))
        }
        Connection::Stream(source, outlet) => {
            let store = establish_stream(settings, &*source, &*outlet)?;
            streaming::open(settings, source, outlet, store)
        }
    }
}
