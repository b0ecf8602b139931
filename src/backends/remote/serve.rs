//! The far end of a connection: it opens one thing, if that is allowed, and carries out calls on it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crossbeam_channel::{Receiver, Sender, bounded};
use hashbrown::HashMap;
use serde::Serialize;

use super::blocks::Arriving;
use super::protocol::{
    Chunk, Digests, MAX_REQUEST_BYTES, MAX_STREAMS, Reply, Request, TreeCall, Upload,
};
use super::serve_bricks::ServedBricks;
use super::wire::{self, Inbox, Watched, broken};
use crate::backends::destinations::directory::Readable;
use crate::backends::posix::refusal;
use crate::backends::{Directory, GlusterDestination, VolumeName};
use crate::mirror::xattr::{CAPABILITY, is_security_xattr};
use crate::mirror::{Attributes, Inode, NewInode};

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

pub(super) fn encoded<T: Serialize>(result: io::Result<T>) -> Reply {
    Ok(postcard::to_stdvec(&result?).map_err(io::Error::other)?.into())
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
    Ok(match (request, allowed) {
        (Request::OpenDirectory(path), Allowed::Anything | Allowed::Directory(_)) => {
            Served::Tree(Box::new(open_directory(path.as_ref(), allowed)?))
        }
        // The host in the name is not the caller's to choose.
        (Request::OpenVolume(name), Allowed::Anything) => {
            Served::Tree(Box::new(GlusterDestination::open(&name.on_this_host())?))
        }
        (Request::OpenVolume(name), Allowed::Volume(only)) if name.volume() == only.volume() => {
            Served::Tree(Box::new(GlusterDestination::open(only)?))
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

/// A worker of version 1 knows nothing of `security.*` xattrs, and must not remove them unawares.
/// A capability is the exception: it must not outlive a change that the worker makes.
fn keep_security_xattrs(tree: &dyn Readable, call: &mut TreeCall) -> io::Result<()> {
    if let TreeCall::SetAttributes(route, _, to) | TreeCall::Rewrite { route, to, .. } = call {
        let held = tree.attributes(route)?.xattrs.into_iter();
        to.xattrs.extend(held.filter(|(name, _)| is_security_xattr(name) && name != CAPABILITY));
    }
    Ok(())
}

/// What a worker that speaks `version` is told of these attributes.
pub(super) fn limit_to_version(attributes: &mut Attributes, version: u32) {
    attributes.xattrs.retain(|name, _| version >= 2 || !is_security_xattr(name));
}

fn carry_out(
    tree: &dyn Readable,
    mut call: TreeCall,
    stream: Option<Chunks>,
    version: u32,
) -> Reply {
    if version < 2 {
        keep_security_xattrs(tree, &mut call)?;
    }
    let arriving = |upload: Upload, basis| {
        let inline = || Box::new(upload.chunks.into_iter().flatten()) as Chunks;
        upload.outline.with(Arriving::new(stream.unwrap_or_else(inline), basis))
    };
    match call {
        TreeCall::Tenancy => encoded(tree.tenancy()),
        TreeCall::Claim(owner) => encoded(tree.claim(owner)),
        TreeCall::Probe => encoded(tree.probe()),
        TreeCall::ProbeSpace => encoded(tree.probe_space()),
        TreeCall::Look(route) => encoded(tree.look(&route)),
        TreeCall::List(route) => encoded(tree.list(&route)),
        TreeCall::Attributes(route) => {
            let mut attributes = tree.attributes(&route)?;
            limit_to_version(&mut attributes, version);
            encoded(Ok(attributes))
        }
        TreeCall::Digests(route, stamp, within) => {
            encoded(Digests::of(&tree.read(&route, stamp)?, within))
        }
        TreeCall::Make { route, gfid, mode, attributes, basis, is_unheld, upload } => {
            let basis = basis.map(|(route, stamp)| tree.read(&route, stamp)).transpose()?;
            let body = arriving(upload, basis);
            let new = NewInode::bare(gfid, mode, &body);
            encoded(
                tree.make(&route, NewInode { attributes: attributes.as_ref(), is_unheld, ..new }),
            )
        }
        TreeCall::Rewrite { route, stamp, to, within, upload } => {
            let basis = upload.chunks.is_none().then(|| tree.read(&route, stamp)).transpose()?;
            let from = Inode { attributes: to, body: arriving(upload, basis) };
            encoded(tree.rewrite(&route, stamp, &from, &within))
        }
        TreeCall::SetAttributes(route, stamp, to) => {
            encoded(tree.set_attributes(&route, stamp, &to))
        }
        TreeCall::Rename(from, to) => encoded(tree.rename(&from, &to)),
        TreeCall::Link(from, to) => encoded(tree.link(&from, &to)),
        TreeCall::Remove(route, kind) => encoded(tree.remove(&route, kind)),
        TreeCall::Sync => encoded(tree.sync()),
    }
}

impl Served {
    fn answer(&self, request: Request, stream: Option<Chunks>, version: u32) -> Reply {
        match (self, request) {
            (Served::Tree(tree), Request::Tree(call)) => carry_out(&**tree, call, stream, version),
            (Served::Bricks(bricks), request) => bricks.answer(request, version),
            _ => Err(broken("the call does not fit what is open").into()),
        }
    }
}

fn is_streamed(request: &Request) -> bool {
    matches!(
        request,
        Request::Tree(TreeCall::Make { upload, .. } | TreeCall::Rewrite { upload, .. })
            if upload.chunks.is_none()
    )
}

fn take_calls(
    input: impl Read,
    outbox: &Sender<Vec<u8>>,
    open: impl FnOnce(Request) -> io::Result<Served>,
) -> io::Result<()> {
    let reply = |number: u64, reply: Reply| {
        postcard::to_stdvec(&(number, reply)).ok().and_then(|message| outbox.send(message).ok());
    };
    let mut inbox = Inbox::open(input, MAX_REQUEST_BYTES)?;
    let Some((number, first)) = inbox.receive()? else { return Ok(()) };
    let served = match open(first) {
        Ok(served) => served,
        Err(error) => {
            reply(number, Err(error.into()));
            return Ok(());
        }
    };
    match &served {
        Served::Tree(tree) => reply(number, encoded(Ok(tree.properties()))),
        Served::Bricks(_) => reply(number, encoded(Ok(()))),
    }
    let (served, reply, version) = (&served, &reply, inbox.version);
    std::thread::scope(|scope| {
        let (queue, calls) = bounded(QUEUED_CALLS);
        for calls in std::iter::repeat_n::<Receiver<(u64, Request)>>(calls, WORKERS) {
            let work = move || {
                calls.iter().for_each(|(it, call)| reply(it, served.answer(call, None, version)))
            };
            std::thread::Builder::new().spawn_scoped(scope, work)?;
        }
        // Each has a thread of its own, or its chunks could block the calls that it waits behind.
        let mut streams: HashMap<u64, Sender<Chunk>> = HashMap::new();
        let (ended, endings) = crossbeam_channel::unbounded();
        while let Some((number, request)) = inbox.receive()? {
            endings.try_iter().for_each(|ended: u64| drop(streams.remove(&ended)));
            if let Request::Chunk(chunk) = request {
                streams.get(&number).map(|stream| stream.send(chunk));
            } else if !is_streamed(&request) {
                queue.send((number, request)).map_err(io::Error::other)?;
            } else if streams.len() >= MAX_STREAMS || streams.contains_key(&number) {
                return Err(broken("too many files are on their way"));
            } else {
                let ((stream, chunks), ended) = (bounded(QUEUED_CHUNKS), ended.clone());
                streams.insert(number, stream);
                std::thread::Builder::new().spawn_scoped(scope, move || {
                    let answer =
                        served.answer(request, Some(Box::new(chunks.into_iter())), version);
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
    let (outbox, messages) = bounded(QUEUED_CALLS);
    std::thread::scope(|scope| {
        let outbox = outbox;
        std::thread::Builder::new()
            .spawn_scoped(scope, move || wire::send_all(output, &messages, None))?;
        take_calls(input, &outbox, open)
    })
}

/// Serves standard input and output, and ends the process if the other end falls silent. Its
/// output may then be blocked for good, and the mirror must be free for the next connection.
pub fn serve_stdio(allowed: &Allowed) -> io::Result<()> {
    struct Fatal<R>(R);

    impl<R: Read> Read for Fatal<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => std::process::exit(1),
                result => result,
            }
        }
    }

    let output = std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
    serve(Fatal(Watched(io::stdin())), output, allowed)
}
