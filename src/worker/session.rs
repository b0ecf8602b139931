//! A worker's life between two outages. Dropping it is like a crash, and as safe.

use std::sync::Arc;

use super::admit::{admit, admit_stream, require_logs};
use super::establish::{establish, establish_stream};
use super::feed::Feed;
use super::mirroring::Mirroring;
use super::progress::Progress;
use super::requests::Request;
use super::streaming::Streaming;
use super::watchdog::Watchdog;
use super::{Failure, Settings, SyncError, Walk};
use crate::backends::Pair;
use crate::events::Outlet;
use crate::mirror::{Ends, Halt, Source, Tally};

/// The name of the note that holds each brick's [`Progress`].
pub(super) const PROGRESS: &str = "progress";

pub(super) trait Session: Send {
    /// Does a bounded amount of each kind of work. Returns whether more is ready at once.
    fn step(&mut self, reads_logs: bool) -> Result<bool, Halt>;

    /// Sleeps until there may be work.
    fn wait(&mut self) -> Result<(), Halt>;

    /// Whether the logs have been read as far as `time`.
    fn has_read(&mut self, time: u64) -> Result<bool, Halt>;

    /// Whether all that is known from up to `time` is done or parked. With `hurries`, it no longer
    /// waits for what might save it work.
    fn has_settled(&mut self, time: u64, hurries: bool) -> Result<bool, Halt>;

    fn take(&mut self, request: Request) -> Result<(), Halt>;

    /// Stores the positions, the marks and what is waiting, all at once.
    fn commit(&mut self) -> Result<(), Halt>;

    /// Commits, and notes that the work has ended in good order.
    fn finish(&mut self) -> Result<(), Halt> {
        self.commit()
    }

    fn report(&mut self) -> Result<Report<'_>, Halt>;

    /// The parked items, in any order.
    fn failures(&self) -> Result<Vec<Failure>, Halt>;
}

/// How a session stands.
pub(super) struct Report<'a> {
    pub source: &'a dyn Source,
    pub feed: &'a Feed,
    /// The bricks as they were last committed.
    pub durable: &'a [Progress],
    /// Where the reading would start again after a crash, if that is before `durable`.
    pub rewound: &'a [Progress],
    /// Why only part of the work can go on.
    pub stall: Option<String>,
    pub walk: Option<Walk>,
    pub tally: Tally,
}

/// Both ends of the work, opened.
pub(super) enum Connection {
    Mirror(Ends, Option<Pair>),
    Stream(Arc<dyn Source>, Arc<dyn Outlet>),
}

impl Connection {
    pub fn source(&self) -> &dyn Source {
        match self {
            Connection::Mirror(Ends { source, .. }, _) | Connection::Stream(source, _) => &**source,
        }
    }

    pub fn watched_by(self, watchdog: &Watchdog) -> Self {
        match self {
            Connection::Mirror(Ends { source, destination }, pair) => {
                let (source, destination) =
                    (watchdog.source(source), watchdog.destination(destination));
                Connection::Mirror(Ends { source, destination }, pair)
            }
            Connection::Stream(source, outlet) => {
                Connection::Stream(watchdog.source(source), watchdog.outlet(outlet))
            }
        }
    }

    /// Makes every check that changes nothing.
    pub fn admit(&self, settings: &Settings) -> Result<(), SyncError> {
        require_logs(self.source())?;
        match self {
            Connection::Mirror(ends, _) => settings.rules(ends, None).and(admit(settings, ends)),
            Connection::Stream(source, outlet) => admit_stream(settings, &**source, &**outlet),
        }
        .map(drop)
    }

    /// The state's folder must be locked.
    pub fn open(self, settings: &Settings) -> Result<Box<dyn Session>, SyncError> {
        match self {
            Connection::Mirror(ends, pair) => {
                let (state, rules) = establish(settings, &ends)?;
                let session = Mirroring::open(settings, rules, ends, state, pair);
                Ok(Box::new(session.map_err(|halt| SyncError::of_halt(&settings.state, halt))?))
            }
            Connection::Stream(source, outlet) => {
                let state = establish_stream(settings, &*source, &*outlet)?;
                Ok(Box::new(Streaming::open(settings, source, outlet, state)?))
            }
        }
    }
}
