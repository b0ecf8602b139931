//! The worker's loops.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::admit::require_marks;
use super::establish::reserve;
use super::publisher::Publisher;
use super::session::{Connection, Session};
use super::settings::OwnEnds;
use super::watchdog::Watchdog;
use super::{Settings, StateFolder, SyncError, Totals};
use crate::events::Outlet;
use crate::mirror::{Destination, Ends, Halt, Source};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

type Connect = Box<dyn Fn(&Settings) -> Result<Connection, SyncError> + Send>;

/// Keeps one mirror or one stream of events. While it exists, it is its state's only writer.
pub struct Worker {
    settings: Settings,
    folder: StateFolder,
    /// Called after each outage.
    connect: Connect,
    session: Option<Box<dyn Session>>,
    publisher: Publisher,
    watchdog: Watchdog,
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
    pub fn between(
        settings: Settings,
        source: Arc<dyn Source>,
        destination: Arc<dyn Destination>,
    ) -> Result<Self, SyncError> {
        let ends = Ends { source, destination };
        Worker::with_own_ends(settings, move || Connection::Mirror(ends.clone(), None))
    }

    /// A worker that publishes any source's events to any outlet. `settings.primary` and
    /// `settings.to` serve only as names.
    pub fn publishing(
        settings: Settings,
        source: Arc<dyn Source>,
        outlet: Arc<dyn Outlet>,
    ) -> Result<Self, SyncError> {
        Worker::with_own_ends(settings, move || Connection::Stream(source.clone(), outlet.clone()))
    }

    fn with_own_ends(
        mut settings: Settings,
        connect: impl Fn() -> Connection + Send + 'static,
    ) -> Result<Self, SyncError> {
        let first = connect();
        settings.own_ends = Some(OwnEnds { takes_events: matches!(first, Connection::Stream(..)) });
        settings.check_options()?;
        Worker::start(settings, first, Box::new(move |_| Ok(connect())))
    }

    fn start(settings: Settings, first: Connection, connect: Connect) -> Result<Self, SyncError> {
        let admitted = match first.admit(&settings) {
            outage @ Err(SyncError::Outage(_)) => outage,
            admitted => admitted.map(Ok)?,
        };
        let (folder, volume) = (StateFolder::new(&settings.state), first.source().volume());
        let lock = folder.lock()?;
        let publisher = Publisher::new(folder.clone(), settings.counters.clone());
        let watchdog = Watchdog::start(publisher.hang_reporter()).map_err(SyncError::unfit)?;
        let first = first.watched_by(&watchdog);
        // The stream would begin when the outage ends, and not now.
        let may_wait = !settings.from_now || folder.snapshot().is_ok_and(|it| !it.sets.is_empty());
        let (session, outage) = match admitted.and_then(|()| first.open(&settings)) {
            Err(outage @ SyncError::Outage(_)) if may_wait => {
                reserve(&settings, volume).map(|()| (None, Some(outage)))?
            }
            session => (Some(session?), None),
        };
        let requests = Vec::new();
        let mut worker = Worker {
            settings,
            folder,
            connect,
            session,
            publisher,
            watchdog,
            requests,
            _lock: lock,
        };
        match outage {
            Some(outage) => worker.publisher.pause(&outage),
            None => worker.with_session(|_, _| Ok(()))?,
        }
        Ok(worker)
    }

    /// Runs `work`, and publishes the result. An error ends the session; the next call opens one.
    fn with_session<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Session, &mut Vec<PathBuf>) -> Result<T, Halt>,
    ) -> Result<T, SyncError> {
        let attempt = || {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => {
                    self.requests.clear();
                    let connection = self.watchdog.connecting(|| (self.connect)(&self.settings))?;
                    connection.watched_by(&self.watchdog).open(&self.settings)?
                }
            };
            // An outage must not be taken for leave to start afresh.
            self.settings.adopt = false;
            let value = work(&mut *session, &mut self.requests)
                .and_then(|value| self.publisher.publish(&mut *session).map(|()| value))
                .map_err(|halt| SyncError::of_halt(&self.settings.state, halt))?;
            self.session = Some(session);
            Ok(value)
        };
        let result = { attempt }();
        result.inspect_err(|error| {
            if !matches!(error, SyncError::Stopped) {
                self.publisher.pause(error);
            }
        })
    }

    /// Does a bounded amount of work without waiting, and returns whether more is ready at once.
    /// After an error, the next call starts again from the last commit.
    pub fn step(&mut self) -> Result<bool, SyncError> {
        self.advance(true)
    }

    fn advance(&mut self, reads_logs: bool) -> Result<bool, SyncError> {
        let folder = self.folder.clone();
        let (is_busy, served) = self.with_session(|session, requests| {
            folder.take_requests(session, requests)?;
            let is_busy = session.step(reads_logs)?;
            if requests.is_empty() || !session.has_settled(0, false)? {
                return Ok((is_busy, Vec::new()));
            }
            session.commit().map(|()| (is_busy, std::mem::take(requests)))
        })?;
        served.iter().try_for_each(|name| folder.remove(name))?;
        Ok(is_busy)
    }

    /// Follows the volume until a stop is requested. Through an outage it pauses, and resumes by
    /// itself. It fails only if the state is corrupt, or if the last commit fails.
    pub fn run(&mut self) -> Result<(), SyncError> {
        let (stop, mut pause, mut reason) = (self.settings.stop.clone(), FIRST_PAUSE, None);
        while !stop.is_requested() {
            match self.step().and_then(|is_busy| self.rest_unless(is_busy)) {
                Ok(()) if reason.take().is_some() => {
                    tracing::info!("resumed");
                    pause = FIRST_PAUSE;
                }
                Ok(()) | Err(SyncError::Stopped) => {}
                Err(error @ SyncError::Corrupt { .. }) => return Err(error),
                Err(error) => {
                    if reason.replace(error.to_string()) != reason {
                        tracing::warn!("paused: {error}");
                    }
                    stop.sleep(pause);
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
        self.finish().map(drop)
    }

    /// Applies every change that was finished when it was called, and makes it durable.
    pub fn run_once(&mut self) -> Result<Outcome, SyncError> {
        let began = self.with_session(|session, _| Ok(session.report()?.source.now()))?;
        let mut has_read_all = false;
        self.run_until(true, |session, _| {
            has_read_all = has_read_all || session.has_read(began)?;
            Ok(has_read_all && session.has_settled(began, true)?)
        })
    }

    /// Does what has been requested, and leaves the logs alone.
    pub(super) fn serve_requests(&mut self) -> Result<(), SyncError> {
        self.run_until(false, |_, requests| Ok(requests.is_empty())).map(drop)
    }

    fn run_until(
        &mut self,
        reads_logs: bool,
        mut is_done: impl FnMut(&mut dyn Session, &mut Vec<PathBuf>) -> Result<bool, Halt>,
    ) -> Result<Outcome, SyncError> {
        loop {
            let is_busy = self.advance(reads_logs)?;
            let (is_done, stall) = self.with_session(|session, requests| {
                Ok((is_done(session, requests)?, session.report()?.stall))
            })?;
            if is_done {
                return self.finish();
            }
            // A full disk may yet be relieved by removals further on in the log.
            let stall = stall.filter(|_| !is_busy);
            let stopped = self.settings.stop.is_requested().then_some(SyncError::Stopped);
            if let Some(error) = stopped.or(stall.map(SyncError::Outage)) {
                return self.finish().and(Err(error));
            }
            self.rest_unless(is_busy)?;
        }
    }

    fn rest_unless(&mut self, is_busy: bool) -> Result<(), SyncError> {
        if is_busy { Ok(()) } else { self.with_session(|session, _| session.wait()) }
    }

    fn finish(&mut self) -> Result<Outcome, SyncError> {
        if self.session.is_none() {
            return Ok(Outcome::default());
        }
        let totals = self.publisher.totals();
        self.with_session(|session, _| {
            session.finish()?;
            let report = session.report()?;
            let records = report.feed.bricks.iter().map(|brick| brick.total_records).sum();
            Ok(Outcome { records, parked: report.tally.parked.values().sum(), totals })
        })
    }
}
