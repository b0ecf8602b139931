//! The worker's loops.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::admit::{admit, establish, require_logs, require_marks};
use super::session::Session;
use super::snapshot::Publisher;
use super::{Settings, StateFolder, SyncError};
use crate::backends::Pair;
use crate::mirror::{Destination, Ends, Halt, Source};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Keeps one mirror. While it exists, it is its state's only writer.
pub struct Worker {
    settings: Settings,
    folder: StateFolder,
    /// Ends that the caller gave. Otherwise they are opened afresh after each outage.
    given_ends: Option<Ends>,
    session: Option<Session>,
    publisher: Publisher,
    requests: Vec<PathBuf>,
    /// Last, so that the database is closed before another worker can start.
    _lock: File,
}

/// How a single run has left the mirror.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Records read, counting those of the open changelogs.
    pub records: u64,
    /// Items that are parked.
    pub parked: u64,
}

impl Worker {
    /// Checks the settings, the bricks and the destination, and only then makes or opens the state.
    pub fn new(settings: Settings) -> Result<Self, SyncError> {
        let settings = settings.resolved()?;
        let (ends, pair) = settings.connect()?;
        require_marks(&settings, pair.as_ref())?;
        Worker::start(settings, ends, pair, None)
    }

    /// A worker between any source and destination. `settings.primary` and `settings.to` serve only
    /// in messages.
    pub fn between(
        settings: Settings,
        source: Arc<dyn Source>,
        destination: Arc<dyn Destination>,
    ) -> Result<Self, SyncError> {
        let ends = Ends { source, destination };
        Worker::start(settings, ends.clone(), None, Some(ends))
    }

    fn start(
        settings: Settings,
        ends: Ends,
        pair: Option<Pair>,
        given_ends: Option<Ends>,
    ) -> Result<Self, SyncError> {
        settings.rules(&ends)?;
        require_logs(&ends)?;
        admit(&settings, &ends)?;
        let folder = StateFolder::new(&settings.state);
        let lock = folder.lock()?;
        let session = open_session(&settings, ends, pair)?;
        let publisher = Publisher::new(folder.clone());
        // An outage must not be taken for leave to start afresh.
        let settings = Settings { adopt: false, ..settings };
        let (session, requests) = (Some(session), Vec::new());
        let mut worker =
            Worker { settings, folder, given_ends, session, publisher, requests, _lock: lock };
        worker.with_session(|_, _| Ok(()))?;
        Ok(worker)
    }

    /// Runs `work`, and publishes the result. An error ends the session; the next call opens one.
    fn with_session<T>(
        &mut self,
        work: impl FnOnce(&mut Session, &mut Vec<PathBuf>) -> Result<T, Halt>,
    ) -> Result<T, SyncError> {
        let attempt = || {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => {
                    self.requests.clear();
                    let (ends, pair) = match self.given_ends.clone() {
                        Some(ends) => (ends, None),
                        None => self.settings.connect()?,
                    };
                    open_session(&self.settings, ends, pair)?
                }
            };
            let value = work(&mut session, &mut self.requests)
                .and_then(|value| self.publisher.publish(&mut session).map(|()| value))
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
            folder.take_requests(&mut session.mirror, requests)?;
            let is_busy = session.step(reads_logs)?;
            if requests.is_empty() || !has_settled(session, 0)? {
                return Ok((is_busy, Vec::new()));
            }
            session.commit().map(|()| (is_busy, std::mem::take(requests)))
        })?;
        served.iter().try_for_each(|name| folder.remove(name))?;
        Ok(is_busy)
    }

    /// Follows the volume until a stop is requested. Through an outage it pauses, and resumes by
    /// itself. It fails only if the state is corrupt.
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
        let began = self.with_session(|session, _| Ok(session.mirror.ends.source.now()))?;
        let mut has_read_all = false;
        self.run_until(true, |session, _| {
            has_read_all |= session.mirror.is_caught_up || session.mirror.read_through > began;
            if has_read_all {
                session.stop_waiting_for_cover()?;
            }
            Ok(has_read_all && has_settled(session, began)?)
        })
    }

    /// Does what has been requested, and leaves the logs alone.
    pub(super) fn serve_requests(&mut self) -> Result<(), SyncError> {
        self.run_until(false, |_, requests| Ok(requests.is_empty())).map(drop)
    }

    fn run_until(
        &mut self,
        reads_logs: bool,
        mut is_done: impl FnMut(&mut Session, &mut Vec<PathBuf>) -> Result<bool, Halt>,
    ) -> Result<Outcome, SyncError> {
        loop {
            let is_busy = self.advance(reads_logs)?;
            if self.with_session(&mut is_done)? {
                return self.finish();
            }
            // A full disk may yet be relieved by removals further on in the log.
            let stall = self.session.as_ref().and_then(|it| it.stall.clone()).filter(|_| !is_busy);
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
        self.with_session(|session, _| {
            session.finish()?;
            let records = session.feed.bricks.iter().map(|brick| brick.total_records).sum();
            Ok(Outcome { records, parked: session.mirror.tally()?.parked.values().sum() })
        })
    }
}

fn open_session(settings: &Settings, ends: Ends, pair: Option<Pair>) -> Result<Session, SyncError> {
    let state = establish(settings, &ends)?;
    let session = Session::open(settings, settings.rules(&ends)?, ends, state, pair);
    session.map_err(|halt| SyncError::of_halt(&settings.state, halt))
}

/// Whether all that is known from up to `time` is done or parked.
fn has_settled(session: &mut Session, time: u64) -> Result<bool, Halt> {
    let tally = session.mirror.tally()?;
    let is_active = tally.active_since.is_some_and(|since| since <= time) || tally.retrying > 0;
    Ok(!is_active && !session.mirror.is_walking()?)
}
