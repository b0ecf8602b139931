//! The far end of a connection: it opens one thing, if that is allowed, and carries out calls on it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use hashbrown::HashMap;

use super::blocks::IncomingContent;
use super::serve_bricks::ServedBricks;
use super::wire::frames::{self, MessageReader};
use super::wire::messages::{
    Chunk, Digests, MAX_REQUEST_BYTES, MAX_STREAMS, Payload, Reply, Request, TreeCall, Upload,
};
use super::wire::{protocol_error, v1};
use crate::backends::destinations::undo::{Readable, Undoable};
use crate::backends::posix::refusal;
use crate::backends::{Directory, GlusterDestination, VolumeName};
use crate::calls::{TICK, progress};
use crate::mirror::undo::Vault;
use crate::mirror::xattr::{CAPABILITY, is_security_xattr};
use crate::mirror::{Attributes, Inode, NewInode, Route};
use crate::schema::Layout;

const WORKERS: usize = 16;
const QUEUED_CALLS: usize = 64;
const QUEUED_CHUNKS: usize = 8;

/// What the other end may ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allowed {
    /// Whatever this user could do.
    Anything,
    /// To write to this directory, or to one below it.
    Directory(PathBuf),
    /// To write to this volume.
    Volume(VolumeName),
    /// To read bricks.
    Reading {
        /// Only those of this volume.
        volume: Option<String>,
        /// Whether it may also move the marks of stock geo-replication.
        sets_marks: bool,
    },
}

pub(super) enum Served {
    Tree(Box<dyn Readable>),
    Bricks(ServedBricks),
}

type Chunks = Box<dyn Iterator<Item = Chunk> + Send>;

pub(super) fn encoded<T: Payload>(result: io::Result<T>) -> Reply {
    Ok(postcard::to_stdvec(&result?).map_err(io::Error::other)?.into())
}

/// The reply that holds `result` in the layout `L`.
pub(super) fn packed<L: Layout>(result: io::Result<L::Value>) -> Reply {
    encoded(result.map(|value| L::pack(&value)))
}

fn volume_name(text: &str) -> io::Result<VolumeName> {
    text.parse().map_err(protocol_error)
}

fn open_directory(path: &Path, allowed: &Allowed) -> io::Result<Directory> {
    let directory = match allowed {
        Allowed::Directory(root) => Directory::beneath(root, path)?,
        _ => Directory::new(path),
    };
    let existing = path.ancestors().find_map(|folder| folder.canonicalize().ok());
    match existing.as_deref().and_then(Directory::enclosing_brick) {
        Some(_) => Err(refusal(path, "it lies inside a brick")),
        None => Ok(directory),
    }
}

fn open(request: Request, allowed: &Allowed) -> io::Result<Served> {
    let tree = |vault: Arc<dyn Vault>| Served::Tree(Box::new(Undoable::new(vault)));
    let mount = match request {
        Request::ReadVolume(_) => GlusterDestination::open_to_read,
        _ => GlusterDestination::open,
    };
    Ok(match (request, allowed) {
        (Request::OpenDirectory(path), Allowed::Anything | Allowed::Directory(_)) => {
            tree(Arc::new(open_directory(path.as_ref(), allowed)?))
        }
        // A host in the name is ignored, or a caller could make us mount from any server.
        (Request::OpenVolume(name) | Request::ReadVolume(name), Allowed::Anything) => {
            tree(Arc::new(mount(&volume_name(&name)?.on_this_host())?))
        }
        (Request::OpenVolume(name) | Request::ReadVolume(name), Allowed::Volume(only))
            if volume_name(&name)?.volume() == only.volume() =>
        {
            tree(Arc::new(mount(only)?))
        }
        (Request::OpenBricks(name), Allowed::Anything) => {
            Served::Bricks(ServedBricks::open(&name, true)?)
        }
        (Request::OpenBricks(name), Allowed::Reading { volume, sets_marks })
            if volume.as_ref().is_none_or(|only| *only == name) =>
        {
            Served::Bricks(ServedBricks::open(&name, *sets_marks)?)
        }
        _ => return Err(io::Error::other("this key is not allowed to open that")),
    })
}

/// The attributes to set at `route`. A worker of version 1 knows nothing of `security.*` xattrs, and
/// would remove them by leaving them out, so they are kept. A capability is the exception: it must
/// not outlive a change that the worker makes.
fn attributes_to_set(
    tree: &dyn Readable,
    route: &Route,
    sent: v1::Attributes,
    version: u32,
) -> io::Result<Attributes> {
    let mut to = sent.unpack();
    if version < 2 {
        let held = tree.attributes(route)?.xattrs.into_iter();
        to.xattrs.extend(held.filter(|(name, _)| is_security_xattr(name) && name != CAPABILITY));
    }
    Ok(to)
}

/// Leaves out the `security.*` xattrs for a worker of version 1, which does not expect them.
pub(super) fn limit_to_version(attributes: &mut Attributes, version: u32) {
    attributes.xattrs.retain(|name, _| version >= 2 || !is_security_xattr(name));
}

fn answer_tree_call(
    tree: &dyn Readable,
    call: TreeCall,
    stream: Option<Chunks>,
    version: u32,
) -> Reply {
    let incoming = |upload: Upload, basis| {
        let inline = || Box::new(upload.chunks.into_iter().flatten()) as Chunks;
        upload.header.with(IncomingContent::new(stream.unwrap_or_else(inline), basis))
    };
    match call {
        TreeCall::Tenancy => packed::<v1::Tenancy>(tree.tenancy()),
        TreeCall::Claim(owner) => encoded(tree.claim(owner.unpack())),
        TreeCall::Probe => encoded(tree.probe()),
        TreeCall::ProbeSpace => encoded(tree.probe_space()),
        TreeCall::Look(route) => packed::<Option<v1::Held>>(tree.look(&route.unpack())),
        TreeCall::List(route) => encoded(tree.list(&route.unpack())),
        TreeCall::Attributes(route) => {
            let mut attributes = tree.attributes(&route.unpack())?;
            limit_to_version(&mut attributes, version);
            packed::<v1::Attributes>(Ok(attributes))
        }
        TreeCall::Digests(route, stamp, within) => {
            encoded(Digests::of(&tree.read(&route.unpack(), stamp.unpack())?, within))
        }
        TreeCall::Make { route, gfid, mode, attributes, basis, is_unheld, upload } => {
            let basis =
                basis.unpack().map(|(route, stamp)| tree.read(&route, stamp)).transpose()?;
            let (body, attributes) = (incoming(upload, basis), attributes.unpack());
            let bare = NewInode::bare(gfid, mode, &body);
            let new = NewInode { attributes: attributes.as_ref(), is_unheld, ..bare };
            packed::<v1::Stamp>(tree.make(&route.unpack(), new))
        }
        TreeCall::Rewrite { route, stamp, to, within, upload } => {
            let (route, stamp) = (route, stamp).unpack();
            let attributes = attributes_to_set(tree, &route, to, version)?;
            let basis = upload.chunks.is_none().then(|| tree.read(&route, stamp)).transpose()?;
            let from = Inode { attributes, body: incoming(upload, basis) };
            encoded(tree.rewrite(&route, stamp, &from, &within))
        }
        TreeCall::SetAttributes(route, stamp, to) => {
            let (route, stamp) = (route, stamp).unpack();
            let to = attributes_to_set(tree, &route, to, version)?;
            encoded(tree.set_attributes(&route, stamp, &to))
        }
        TreeCall::Rename(from, to) => encoded(tree.rename(&from.unpack(), &to.unpack())),
        TreeCall::Link(from, to) => encoded(tree.link(&from.unpack(), &to.unpack())),
        TreeCall::Remove(route, kind) => encoded(tree.remove(&route.unpack(), kind.unpack())),
        TreeCall::Sync => encoded(tree.sync()),
        TreeCall::Clone(from, stamp, to) => {
            let cloned = tree.clone_file(&from.unpack(), stamp.unpack(), &to.unpack());
            packed::<Option<v1::Stamp>>(cloned)
        }
        TreeCall::Custody(call) => encoded(tree.custody(call)),
        TreeCall::Undo(call) => encoded(tree.undo(call)),
    }
}

impl Served {
    fn answer(&self, request: Request, stream: Option<Chunks>, version: u32) -> Reply {
        match (self, request) {
            (Served::Tree(tree), Request::Tree(call)) => {
                answer_tree_call(&**tree, call, stream, version)
            }
            (Served::Bricks(bricks), request) => bricks.answer(request, version),
            _ => Err(protocol_error("the call does not fit what is open").into()),
        }
    }
}

/// The time spent waiting for the worker's next chunk does not count against a mount's deadline.
fn chunks_from(stream: Receiver<Chunk>) -> Chunks {
    Box::new(std::iter::from_fn(move || {
        loop {
            match stream.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => progress(),
                chunk => return chunk.ok(),
            }
        }
    }))
}

fn is_streamed(request: &Request) -> bool {
    matches!(
        request,
        Request::Tree(TreeCall::Make { upload, .. } | TreeCall::Rewrite { upload, .. })
            if upload.chunks.is_none()
    )
}

fn answer_requests(
    input: impl Read,
    outgoing: &Sender<Vec<u8>>,
    open: impl FnOnce(Request) -> io::Result<Served>,
) -> io::Result<()> {
    let reply = |number: u64, reply: Reply| {
        postcard::to_stdvec(&(number, reply)).ok().and_then(|message| outgoing.send(message).ok());
    };
    let mut reader = MessageReader::open(input, MAX_REQUEST_BYTES)?;
    let Some((number, first)) = reader.receive()? else { return Ok(()) };
    let served = match open(first) {
        Ok(served) => served,
        Err(error) => {
            reply(number, Err(error.into()));
            return Ok(());
        }
    };
    match &served {
        Served::Tree(tree) => reply(number, packed::<v1::Properties>(Ok(tree.properties()))),
        Served::Bricks(_) => reply(number, encoded(Ok(()))),
    }
    let (served, reply, version) = (&served, &reply, reader.version);
    std::thread::scope(|scope| {
        let (queue, calls) = bounded(QUEUED_CALLS);
        for calls in std::iter::repeat_n::<Receiver<(u64, Request)>>(calls, WORKERS) {
            let work = move || {
                calls.iter().for_each(|(it, call)| reply(it, served.answer(call, None, version)))
            };
            std::thread::Builder::new().spawn_scoped(scope, work)?;
        }
        // Each streamed file gets a thread of its own. If its call waited in the queue, its chunks
        // would fill their channel and block this loop, and with it the chunks of earlier calls.
        let mut streams: HashMap<u64, Sender<Chunk>> = HashMap::new();
        let (ended, endings) = crossbeam_channel::unbounded();
        while let Some((number, request)) = reader.receive()? {
            endings.try_iter().for_each(|ended: u64| drop(streams.remove(&ended)));
            if let Request::Chunk(chunk) = request {
                streams.get(&number).map(|stream| stream.send(chunk));
            } else if !is_streamed(&request) {
                queue.send((number, request)).map_err(io::Error::other)?;
            } else if streams.len() >= MAX_STREAMS || streams.contains_key(&number) {
                return Err(protocol_error("too many files are on their way"));
            } else {
                let ((stream, chunks), ended) = (bounded(QUEUED_CHUNKS), ended.clone());
                streams.insert(number, stream);
                std::thread::Builder::new().spawn_scoped(scope, move || {
                    let answer = served.answer(request, Some(chunks_from(chunks)), version);
                    ended.send(number).ok();
                    reply(number, answer);
                })?;
            }
        }
        Ok(())
    })
}

/// Serves one connection until its input ends. Nothing that arrives can reach beyond `allowed`.
pub fn serve(input: impl Read, output: impl Write + Send, allowed: &Allowed) -> io::Result<()> {
    serve_with(input, output, |request| open(request, allowed))
}

/// `open` gets the first request.
pub(super) fn serve_with(
    input: impl Read,
    output: impl Write + Send,
    open: impl FnOnce(Request) -> io::Result<Served>,
) -> io::Result<()> {
    let (outgoing, messages) = bounded(QUEUED_CALLS);
    std::thread::scope(|scope| {
        let outgoing = outgoing;
        std::thread::Builder::new()
            .spawn_scoped(scope, move || frames::send_all(output, &messages, &0.into()))?;
        answer_requests(input, &outgoing, open)
    })
}
