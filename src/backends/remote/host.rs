//! Another host's bricks and their logs, read through `bricklog serve`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::link::sanitized;
use super::wire::messages::{BrickCall, Cause, Event, Events, Payload, Request};
use super::wire::{v1, v2};
use super::{Link, Ssh};
use crate::backends::Login;
use crate::backends::deadline::Deadline;
use crate::backends::gluster::brick::{
    Brick, Copy, DirectoryQuery, DirectoryReply, HandleInfo, Places, ProbeReply,
};
use crate::backends::gluster::glusterd::Description;
use crate::backends::posix::kind_of;
use crate::format::brick::is_migration_mode;
use crate::journal::{
    Backlog, Gap, GapCause, JournalError, Live, OwnedPiece, Piece, Position, TailEvent,
};
use crate::mirror::{Content, Kind, Node};
use crate::schema::Layout;

/// A log that had nothing new is not asked again before this.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Nothing is flushed on a brick, so a call gets less time than one to a destination.
static BRICK_CALL: Deadline = Deadline::new(300);

/// One of a volume's hosts.
#[derive(Clone)]
pub(in crate::backends) struct Host(Arc<Link>);

#[derive(Clone)]
struct RemoteBrick {
    host: Host,
    path: OsString,
    /// `HOST:PATH`.
    name: Arc<Path>,
}

impl Host {
    pub fn connect(ssh: &Ssh, login: &Login, volume: &str) -> io::Result<Self> {
        Host::over(Link::open(ssh, login, None)?.with_deadline(&BRICK_CALL), volume)
    }

    pub(super) fn over(link: Link, volume: &str) -> io::Result<Self> {
        link.call::<()>(&Request::OpenBricks(volume.into())).map(|()| Host(link.into()))
    }

    pub fn describe(&self) -> io::Result<Description> {
        self.0.call(&Request::Describe).map(v1::Description::unpack)
    }

    pub fn runs_gsyncd(&self, secondary: &str) -> io::Result<bool> {
        self.0.call(&Request::FindGsyncd(secondary.into()))
    }

    pub fn brick(&self, path: &Path, name: &Path) -> io::Result<Arc<dyn Brick>> {
        let brick = RemoteBrick { host: self.clone(), path: path.into(), name: name.into() };
        brick.probe().map(|_| Arc::new(brick) as _)
    }
}

impl RemoteBrick {
    fn call<T: Payload>(&self, call: BrickCall) -> io::Result<T> {
        self.host.0.call(&Request::Brick(self.path.clone(), call))
    }
}

impl Brick for RemoteBrick {
    fn is_outdated(&self) -> bool {
        self.host.0.version() < 2
    }

    fn probe(&self) -> io::Result<ProbeReply> {
        self.call(BrickCall::Probe).map(v1::ProbeReply::unpack)
    }

    fn look_in(
        &self,
        directory: Uuid,
        places: &Places,
        want: &DirectoryQuery,
    ) -> io::Result<DirectoryReply> {
        let places = places.iter().map(Layout::pack).collect();
        self.call(BrickCall::LookIn(directory, places, Layout::pack(want)))
            .map(v1::DirectoryReply::unpack)
    }

    fn trace(&self, gfid: Uuid) -> io::Result<Option<HandleInfo>> {
        self.call(BrickCall::HandleInfo(gfid)).map(Option::<v1::HandleInfo>::unpack)
    }

    fn open(&self, node: Node) -> io::Result<Option<Copy>> {
        let call = BrickCall::Open(Layout::pack(&node));
        let facts = match self.is_outdated() {
            true => self.call::<Option<v1::CopyMetadata>>(call)?.unpack(),
            false => self.call::<Option<v2::CopyMetadata>>(call)?.unpack(),
        };
        Ok(facts.map(|facts| {
            let (brick, mode) = (self.clone(), facts.attributes.mode);
            let (had_migration_mode, size) = (is_migration_mode(mode), facts.size);
            let file = RemoteFile { brick, node, size, had_migration_mode, last: None.into() };
            Copy { facts, content: (kind_of(mode) == Kind::File).then(|| Box::new(file) as _) }
        }))
    }

    fn may_blame(&self, gfid: Uuid) -> io::Result<bool> {
        if self.is_outdated() { Ok(true) } else { self.call(BrickCall::MayBlame(gfid)) }
    }

    fn log(&self, position: Option<Position>) -> io::Result<Box<dyn Live>> {
        let position: v1::Position = self.call(BrickCall::Follow(Layout::pack(&position)))?;
        let (brick, position) = (self.clone(), position.unpack());
        let (events, backlog, found_empty_at) = Default::default();
        Ok(Box::new(RemoteLog { brick, position, events, backlog, found_empty_at }))
    }

    fn georep_mark(&self, secondary: Uuid) -> io::Result<Option<u64>> {
        self.call(BrickCall::GeorepMark(secondary))
    }

    fn set_georep_mark(&self, secondary: Uuid, time: u64) -> io::Result<()> {
        self.call(BrickCall::SetGeorepMark(secondary, time))
    }
}

struct RemoteFile {
    brick: RemoteBrick,
    node: Node,
    /// As it was when it was opened.
    size: u64,
    had_migration_mode: bool,
    /// The offset that was last asked for, and the offset and bytes of the data that came back.
    last: RefCell<Option<(u64, u64, ByteBuf)>>,
}

impl RemoteFile {
    /// Visits the next data that ends after `from`, and its offset.
    fn with_data<T>(
        &self,
        from: u64,
        visit: impl FnOnce(u64, &[u8]) -> T,
    ) -> io::Result<Option<T>> {
        let mut last = self.last.borrow_mut();
        last.take_if(|(asked, at, bytes)| {
            from < *asked || from >= at.saturating_add(bytes.len() as u64)
        });
        if last.is_none() && from < self.size {
            let (node, had_migration_mode) = (Layout::pack(&self.node), self.had_migration_mode);
            let found: Option<(u64, ByteBuf)> =
                self.brick.call(BrickCall::Read { node, from, had_migration_mode })?;
            *last = found.map(|(at, bytes)| (from, at.max(from), bytes));
        }
        Ok(last.as_ref().map(|(_, at, bytes)| visit(*at, bytes)))
    }
}

impl Content for RemoteFile {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.with_data(from, |at, bytes| at.max(from)..at.saturating_add(bytes.len() as u64))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let read = self.with_data(offset, |at, bytes| match offset.checked_sub(at) {
            Some(skipped) => io::Read::read(&mut &bytes[skipped as usize..], buffer),
            None => io::Read::read(&mut io::Read::take(io::repeat(0), at - offset), buffer),
        })?;
        read.unwrap_or(Ok(0))
    }

    /// The far end checks its copy after each read, and fails the read if the copy has gone bad.
    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}

struct RemoteLog {
    brick: RemoteBrick,
    position: Position,
    events: VecDeque<(Event, Position)>,
    backlog: Backlog,
    /// When it last had nothing new.
    found_empty_at: Option<Instant>,
}

impl Live for RemoteLog {
    fn refresh(&mut self) -> Result<(), JournalError> {
        if self.events.is_empty()
            && self.found_empty_at.is_none_or(|at| at.elapsed() >= IDLE_POLL_INTERVAL)
        {
            let Events { events, backlog } =
                self.brick.call(BrickCall::Events).map_err(JournalError::at(&self.brick.name))?;
            self.found_empty_at = events.is_empty().then(Instant::now);
            self.events =
                events.into_iter().map(|(event, after)| (event, after.unpack())).collect();
            self.backlog = backlog.unpack();
        }
        Ok(())
    }

    fn next_epoch(&self) -> Option<u64> {
        let rolled = self.events.iter().find(|(event, _)| matches!(event, Event::Rolled));
        rolled.and_then(|(_, position)| position.epoch())
    }

    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        let Some((event, position)) = self.events.pop_front() else { return Ok(None) };
        let brick = self.brick.name.clone();
        self.position = position;
        Ok(Some(match event {
            Event::Piece(piece) => TailEvent::Piece(OwnedPiece::from(piece).into_piece(brick)),
            Event::Rolled => TailEvent::Rolled,
            Event::Gap { from, to, cause } => {
                let cause = match cause {
                    Cause::ClockWentBack => GapCause::ClockWentBack,
                    Cause::IndexReplaced => GapCause::IndexReplaced,
                    Cause::Other(what) => GapCause::Reported { what: sanitized(&what) },
                };
                TailEvent::Gap(Gap { brick, from, to, cause })
            }
        }))
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError> {
        let piece = self.brick.call::<Option<v1::Piece>>(BrickCall::LastClosed);
        let piece = piece.map_err(JournalError::at(&self.brick.name))?;
        Ok(piece.map(|piece| OwnedPiece::from(piece).into_piece(self.brick.name.clone())))
    }

    fn backlog(&self) -> Backlog {
        self.backlog
    }

    fn folder(&self) -> Option<&Path> {
        None
    }
}
