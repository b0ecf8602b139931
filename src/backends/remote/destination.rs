//! A destination on another host.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::blocks::{BLOCK_BYTES, Block, block_aligned};
use super::link::Call;
use super::wire::messages::{
    BodyHeader, Chunk, Digests, MAX_STREAMS, Payload, Request, TreeCall, Upload,
};
use super::wire::{protocol_error, v1};
use super::{Link, Ssh};
use crate::backends::destinations::abilities;
use crate::backends::{Login, VolumeName};
use crate::calls::{TICK, progress};
use crate::mirror::{
    Abilities, Attributes, Body, Content, Destination, Held, Inode, Kind, NewInode, Owner,
    Properties, Route, Stamp, Tenancy, custody, undo,
};
use crate::schema::Layout;

/// With this many small files in flight for each job, a link with a long round trip stays busy.
const EXTRA_CALLS: usize = 127;

/// A directory or a volume that `bricklog serve` writes to. After its link has broken, it must be
/// [opened again](Destination::reopen).
pub struct RemoteDestination {
    address: Option<(Ssh, Login, Place)>,
    link: Link,
    properties: Properties,
    /// Holds one token for each file that is being streamed.
    streams: (Sender<()>, Receiver<()>),
}

enum Place {
    Directory(PathBuf),
    Volume(VolumeName),
}

/// The digests of a copy at the far end, fetched as they are needed.
struct RemoteDigests<'a> {
    destination: &'a RemoteDestination,
    copy: (&'a Route, Stamp),
    page: Option<Digests>,
}

impl RemoteDigests<'_> {
    /// A page of digests that covers `within.start`. Only the last page is kept, and it is reused
    /// unless it ends too early, so callers must go through the file in order.
    fn page(&mut self, within: Range<u64>) -> io::Result<&Digests> {
        let page = match self.page.take().filter(|page| page.end > within.start) {
            Some(page) => page,
            None => {
                let (route, stamp) = self.copy;
                let call =
                    TreeCall::Digests(Layout::pack(route), Layout::pack(&stamp), within.clone());
                let page = Some(self.destination.call::<Digests>(call)?);
                let page = page.filter(|page| page.end > within.start || within.is_empty());
                page.ok_or_else(|| protocol_error("the digests make no progress"))?
            }
        };
        Ok(self.page.insert(page))
    }
}

/// Passes the chunks of `within` to `send`, until that returns false. A block that `basis` has too
/// is sent as `Chunk::Same`.
fn cut_into_chunks(
    content: &dyn Content,
    within: &[Range<u64>],
    mut basis: Option<RemoteDigests<'_>>,
    mut send: impl FnMut(Chunk) -> io::Result<bool>,
) -> io::Result<()> {
    for range in within {
        let mut from = range.start;
        while let Some(block) = Block::next(content, from, range.end)? {
            content.confirm()?;
            from = block.end();
            let old =
                basis.as_mut().map(|basis| basis.page(block.offset..range.end)).transpose()?;
            let old = old.and_then(|page| page.at(block.offset));
            let chunks = match old.is_some() && old == block.digest() {
                true => vec![Chunk::Same(block.offset..from)],
                false => block.chunks().collect(),
            };
            for chunk in chunks {
                if !send(chunk)? {
                    return Ok(());
                }
            }
        }
    }
    content.confirm().and_then(|()| send(Chunk::End)).map(drop)
}

fn too_early() -> io::Error {
    let why = "its host has an earlier bricklog, which cannot do that; upgrade it";
    io::Error::new(io::ErrorKind::Unsupported, why)
}

impl RemoteDestination {
    /// The directory at `path` on that host.
    pub fn directory(ssh: &Ssh, login: &Login, path: &Path) -> io::Result<Self> {
        RemoteDestination::open(ssh, login, Place::Directory(path.into()))
    }

    /// The volume that that host's glusterd has.
    pub fn volume(ssh: &Ssh, login: &Login, name: &VolumeName) -> io::Result<Self> {
        RemoteDestination::open(ssh, login, Place::Volume(name.clone()))
    }

    /// Like [`volume`](Self::volume), read-only and with no cache.
    #[cfg(feature = "cli")]
    pub(crate) fn volume_to_read(ssh: &Ssh, login: &Login, name: &VolumeName) -> io::Result<Self> {
        let link = Link::open(ssh, login, None)?;
        match link.call(&Request::ReadVolume(name.to_string())) {
            // Version 1 closes the link on a request that it does not know.
            Err(_) if link.version() == 1 => Err(too_early()),
            far => far.map(|far| RemoteDestination::opened(link, far)),
        }
    }

    fn open(ssh: &Ssh, login: &Login, place: Place) -> io::Result<Self> {
        let request = match &place {
            Place::Directory(path) => Request::OpenDirectory(path.into()),
            Place::Volume(name) => Request::OpenVolume(name.to_string()),
        };
        let opened =
            RemoteDestination::over(Link::open(ssh, login, ssh.bytes_per_second)?, &request)?;
        Ok(RemoteDestination { address: Some((ssh.clone(), login.clone(), place)), ..opened })
    }

    pub(super) fn over(link: Link, request: &Request) -> io::Result<Self> {
        link.call(request).map(|far| RemoteDestination::opened(link, far))
    }

    fn opened(link: Link, far: v1::Properties) -> Self {
        let properties = Properties { extra_calls: EXTRA_CALLS, ..far.unpack() };
        RemoteDestination { address: None, link, properties, streams: bounded(MAX_STREAMS) }
    }

    fn call<T: Payload>(&self, call: TreeCall) -> io::Result<T> {
        self.link.call(&Request::Tree(call))
    }

    /// For a call that version 1 lacks.
    fn call_if_known<T: Payload>(&self, call: TreeCall) -> io::Result<T> {
        if self.link.version() < 2 { Err(too_early()) } else { self.call(call) }
    }

    /// A small file goes with its call. A larger one follows it, less the blocks that `copy` has.
    fn upload<T: Payload>(
        &self,
        body: &Body,
        within: &[Range<u64>],
        copy: Option<(&Route, Stamp)>,
        call: impl FnOnce(Upload) -> TreeCall,
    ) -> io::Result<T> {
        let (header, mut chunks) = (BodyHeader::of(body), Vec::new());
        match body {
            Body::File { size, content, .. } if *size > BLOCK_BYTES => {
                let basis = copy.map(|copy| RemoteDigests { destination: self, copy, page: None });
                // Waiting for a turn is no hang: each stream that has one is watched itself.
                while self.streams.0.send_timeout((), TICK).is_err() {
                    progress();
                }
                let result = self.stream(call(Upload { header, chunks: None }), |send| {
                    cut_into_chunks(&**content, within, basis, send)
                });
                self.streams.1.recv().ok();
                return result;
            }
            Body::File { content, .. } => cut_into_chunks(&**content, within, None, |chunk| {
                chunks.push(chunk);
                Ok(true)
            })?,
            _ => {}
        }
        self.call(call(Upload { header, chunks: Some(chunks) }))
    }

    fn stream<T: Payload>(
        &self,
        call: TreeCall,
        produce: impl FnOnce(&mut dyn FnMut(Chunk) -> io::Result<bool>) -> io::Result<()>,
    ) -> io::Result<T> {
        let mut call = Call::begin(&self.link, &Request::Tree(call))?;
        let Err(error) = produce(&mut |chunk| call.send_chunk(chunk)) else { return call.finish() };
        // If the far end finished before it saw the abort, the call has taken effect, and must be
        // reported as a success.
        call.send_chunk(Chunk::Abort).and_then(|_| call.finish()).or(Err(error))
    }
}

impl Destination for RemoteDestination {
    fn properties(&self) -> Properties {
        self.properties
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        let Some((ssh, login, place)) = &self.address else { return Ok(None) };
        self.link.close();
        Ok(Some(Arc::new(match place {
            Place::Directory(path) => RemoteDestination::directory(ssh, login, path)?,
            Place::Volume(name) => RemoteDestination::volume(ssh, login, name)?,
        })))
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.call(TreeCall::Tenancy).map(v1::Tenancy::unpack)
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.call(TreeCall::Claim(Layout::pack(&owner)))
    }

    fn abilities(&self) -> io::Result<Abilities> {
        abilities::test_abilities(self)
    }

    fn probe(&self) -> io::Result<()> {
        self.call(TreeCall::Probe)
    }

    fn probe_space(&self) -> io::Result<()> {
        self.call(TreeCall::ProbeSpace)
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        self.call(TreeCall::Look(Layout::pack(route))).map(Option::<v1::Held>::unpack)
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        self.call(TreeCall::List(Layout::pack(route)))
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        self.call(TreeCall::Attributes(Layout::pack(route))).map(v1::Attributes::unpack)
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        let mut basis = RemoteDigests { destination: self, copy: (route, stamp), page: None };
        if basis.page(0..body.size())?.header != BodyHeader::of(body) {
            return Ok(false);
        }
        let Body::File { size, content, .. } = body else { return Ok(true) };
        let (mut from, mut is_equal) = (0, true);
        while from < *size && is_equal {
            let page = basis.page(from..*size)?;
            let mut own = Vec::new();
            while let Some(block) = Block::next(&**content, from, page.end.min(*size))? {
                own.extend(block.digest().map(|digest| (block.offset, digest)));
                from = block.end();
            }
            (from, is_equal) = (page.end, own == page.blocks);
        }
        content.confirm().map(|()| is_equal)
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let NewInode { gfid, mode, body, attributes, basis, is_unheld } = new;
        let (route, attributes) = (Layout::pack(route), attributes.map(Layout::pack));
        let copy = basis.map(|(route, stamp)| (route, *stamp));
        self.upload(body, std::slice::from_ref(&(0..body.size())), copy, |upload| {
            let basis = basis.filter(|_| upload.chunks.is_none()).map(Layout::pack);
            TreeCall::Make { route, gfid, mode, attributes, basis, is_unheld, upload }
        })
        .map(v1::Stamp::unpack)
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        let (to, within) =
            (Layout::pack(&from.attributes), block_aligned(within, from.body.size()));
        self.upload(&from.body, &within, Some((route, stamp)), |upload| TreeCall::Rewrite {
            route: Layout::pack(route),
            stamp: Layout::pack(&stamp),
            to,
            within: within.clone(),
            upload,
        })
    }

    fn clone_file(&self, from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>> {
        if self.link.version() < 2 {
            return Ok(None);
        }
        let call = TreeCall::Clone(Layout::pack(from), Layout::pack(&stamp), Layout::pack(to));
        self.call(call).map(Option::<v1::Stamp>::unpack)
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        let (route, stamp) = (Layout::pack(route), Layout::pack(&stamp));
        self.call(TreeCall::SetAttributes(route, stamp, Layout::pack(to)))
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.call(TreeCall::Rename(Layout::pack(from), Layout::pack(to)))
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.call(TreeCall::Link(Layout::pack(from), Layout::pack(to)))
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        self.call(TreeCall::Remove(Layout::pack(route), Layout::pack(&kind)))
    }

    fn sync(&self) -> io::Result<()> {
        self.call(TreeCall::Sync)
    }

    fn undo(&self, call: undo::Call) -> io::Result<undo::Reply> {
        self.call_if_known(TreeCall::Undo(call))
    }

    fn limit_rate(&self, bytes_per_second: Option<std::num::NonZeroU64>) {
        self.link.limit_rate(bytes_per_second);
    }

    fn custody(&self, call: custody::Call) -> io::Result<custody::Reply> {
        self.call_if_known(TreeCall::Custody(call))
    }
}
