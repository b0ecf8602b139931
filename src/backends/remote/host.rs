//! Another host's bricks, read through `bricklog serve`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::link::Call;
use super::log::RemoteLog;
use super::wire::messages::{BrickCall, Payload, Request};
use super::wire::{protocol_error, v1, v2};
use super::{Link, Ssh};
use crate::backends::Login;
use crate::backends::deadline::Deadline;
use crate::backends::gluster::brick::{
    Awaited, Batch, Brick, Copy, CopyMetadata, DirectoryQuery, DirectoryReply, HandleInfo, Places,
    ProbeReply, Question, Reply, Spares,
};
use crate::backends::gluster::glusterd::Description;
use crate::backends::posix::kind_of;
use crate::format::brick::is_migration_mode;
use crate::journal::{Live, Position};
use crate::mirror::{Content, Kind, Node, same_error};
use crate::schema::Layout;

/// Nothing is flushed on a brick, so a call gets less time than one to a destination.
static BRICK_CALL: Deadline = Deadline::new(300);

/// One of a volume's hosts.
#[derive(Clone)]
pub(in crate::backends) struct Host(Arc<Link>);

#[derive(Clone)]
pub(super) struct RemoteBrick {
    pub link: Arc<Link>,
    path: Arc<OsString>,
    /// `HOST:PATH`.
    pub name: Arc<Path>,
    mount: Option<u128>,
}

/// A batch that has been sent, or why it could not be.
struct SentBatch {
    brick: RemoteBrick,
    call: io::Result<Call<Arc<Link>>>,
    /// For each question, the inode that it opens.
    nodes: Vec<Option<Node>>,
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
        let (link, path) = (self.0.clone(), Arc::new(path.into()));
        let mut brick = RemoteBrick { link, path, name: name.into(), mount: None };
        brick.probe()?;
        if !brick.is_outdated() {
            brick.mount = brick.call(BrickCall::Mount)?;
        }
        Ok(Arc::new(brick))
    }
}

impl RemoteBrick {
    pub fn begin(&self, call: BrickCall) -> io::Result<Call<Arc<Link>>> {
        Call::begin(self.link.clone(), &Request::Brick(OsString::clone(&self.path), call))
    }

    pub fn call<T: Payload>(&self, call: BrickCall) -> io::Result<T> {
        self.begin(call)?.finish()
    }

    /// `data` is the file's first, if that has come along.
    fn copy(&self, node: Node, facts: CopyMetadata, data: Option<(u64, ByteBuf)>) -> Copy {
        let (brick, mode) = (self.clone(), facts.attributes.mode);
        let (had_migration_mode, size) = (is_migration_mode(mode), facts.size);
        let last = RefCell::new(data.map(|(at, bytes)| (0, at, bytes)));
        let file = RemoteFile { brick, node, size, had_migration_mode, last };
        Copy { facts, content: (kind_of(mode) == Kind::File).then(|| Box::new(file) as _) }
    }
}

impl SentBatch {
    fn unpack(&self, replies: v2::Replies) -> io::Result<Vec<io::Result<Reply>>> {
        if replies.len() != self.nodes.len() {
            return Err(protocol_error("the replies do not match the questions"));
        }
        let unpacked = replies.into_iter().zip(&self.nodes).map(|(reply, node)| {
            Ok(match reply.map_err(|error| self.brick.link.error(error))? {
                v2::Reply::Probe(vitals) => Reply::Probe(vitals.unpack()),
                v2::Reply::LookIn(inside) => Reply::LookIn(inside.unpack()),
                v2::Reply::Trace(trace) => Reply::Trace(trace.unpack()),
                v2::Reply::Open(facts, data) => {
                    let node = node.ok_or_else(|| protocol_error("nothing was to be opened"))?;
                    Reply::Open(facts.map(|it| self.brick.copy(node, it.unpack(), data).into()))
                }
            })
        });
        Ok(unpacked.collect())
    }
}

impl Awaited for SentBatch {
    fn wait(&mut self, patience: Duration) -> Option<io::Result<Vec<io::Result<Reply>>>> {
        let replies = match &mut self.call {
            Ok(call) => call.poll(patience)?,
            // Such as a request that is too long, which is no reason to give up the brick.
            Err(error) if !self.brick.link.is_broken() => {
                return Some(Ok(self.nodes.iter().map(|_| Err(same_error(error))).collect()));
            }
            Err(error) => Err(same_error(error)),
        };
        Some(replies.and_then(|replies| self.unpack(replies)))
    }
}

impl Brick for RemoteBrick {
    fn is_outdated(&self) -> bool {
        self.link.version() < 2
    }

    fn round_trip(&self) -> Option<Duration> {
        Some(self.link.round_trip())
    }

    fn mount(&self) -> Option<u128> {
        self.mount
    }

    fn send(&self, batch: &Batch, with_content: bool) -> Option<Box<dyn Awaited>> {
        if self.is_outdated() {
            return None;
        }
        let node = |it: &Question| if let Question::Open(it) = it { Some(it.node) } else { None };
        let call = self.begin(BrickCall::Batch { batch: Layout::pack(batch), with_content });
        let nodes = batch.questions.iter().map(node).collect();
        Some(Box::new(SentBatch { brick: self.clone(), call, nodes }))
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
        if self.is_outdated() && matches!(want, DirectoryQuery::ChangedSince(_)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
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
        Ok(facts.map(|facts| self.copy(node, facts, None)))
    }

    fn may_blame(&self, gfid: Uuid) -> io::Result<bool> {
        if self.is_outdated() { Ok(true) } else { self.call(BrickCall::MayBlame(gfid)) }
    }

    fn log(&self, position: Option<Position>, spares: Spares) -> io::Result<Box<dyn Live>> {
        Ok(Box::new(RemoteLog::open(self.clone(), position, spares)?))
    }

    fn renamed_since(&self, time: u64) -> io::Result<Vec<Uuid>> {
        if self.is_outdated() {
            Err(io::ErrorKind::Unsupported.into())
        } else {
            self.call(BrickCall::RenamedSince(time))
        }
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

    fn hash(&self, hash: &crate::mirror::hash::Hash) -> io::Result<Option<[u8; 32]>> {
        let is_here = self
            .last
            .borrow()
            .as_ref()
            .is_some_and(|(_, _, bytes)| bytes.len() as u64 == self.size);
        if is_here || self.size == 0 || self.brick.is_outdated() {
            return Ok(None);
        }
        let (node, had_migration_mode) = (Layout::pack(&self.node), self.had_migration_mode);
        self.brick.call(BrickCall::Hash { node, hash: hash.clone(), had_migration_mode }).map(Some)
    }

    /// The far end checks its copy after each read, and fails the read if the copy has gone bad.
    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}
