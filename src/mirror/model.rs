//! The types that sources, destinations and the index have in common.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::format::Place;

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dirent {
    /// The directory.
    pub parent: Uuid,
    /// The name.
    pub name: Vec<u8>,
}

/// The type of an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A directory.
    Directory,
    /// A regular file.
    File,
    /// A symbolic link.
    Symlink,
    /// A FIFO, a socket or a device.
    Special,
}

/// An inode of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Its identity.
    pub gfid: Uuid,
    /// Its type.
    pub kind: Kind,
}

/// The metadata that is mirrored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attributes {
    /// Type and permissions, as in `st_mode`.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The mtime that clients see, in seconds and nanoseconds.
    pub mtime: (i64, u32),
    /// `user.*` attributes, POSIX ACLs, and those `security.*` attributes that the destination takes.
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// An opened inode of the source.
#[non_exhaustive]
pub struct Inode {
    /// Its metadata, read before any of its content.
    pub attributes: Attributes,
    /// What it holds.
    pub body: Body,
}

/// What an inode holds.
pub enum Body {
    /// Names, which [`Source::list`](super::Source::list) gives.
    Directory,
    /// Bytes.
    File {
        /// How many.
        size: u64,
        /// A value that changes whenever they do; `None` if it is too fresh to be sure of that.
        version: Option<u128>,
        /// The bytes.
        content: Box<dyn Content>,
    },
    /// A symbolic link's target.
    Symlink(Vec<u8>),
    /// A device's number, or 0.
    Special(u64),
}

/// A file's bytes. They may change while they are read: the log then brings the file back.
pub trait Content: Send {
    /// The first stretch at or after `from` that is not a hole. An empty one says only that there
    /// is none before it.
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>>;

    /// Like `pread`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Called after the last read. Fails if what was read was not the file's true content.
    fn confirm(&self) -> io::Result<()>;

    /// Has the file's own host hash it. `None` if reading it here is no worse.
    #[doc(hidden)]
    fn hash(&self, hash: &super::hash::Hash) -> io::Result<Option<[u8; 32]>> {
        let _ = hash;
        Ok(None)
    }

    /// For a file that is stored in parts: those that have a version, in order.
    fn parts(&self) -> Option<&[Part]> {
        None
    }
}

/// The content of a file that has none.
pub(crate) struct Empty;

impl Content for Empty {
    fn next_data(&self, _: u64) -> io::Result<Option<std::ops::Range<u64>>> {
        Ok(None)
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
        Ok(0)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}

/// A stretch of a file that changes apart from the rest, as a shard does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Where it lies.
    pub range: Range<u64>,
    /// A value that changes whenever its bytes do.
    pub version: u128,
}

/// The parts of a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Area {
    /// The mirror itself.
    Tree,
    /// Out of readers' sight: files being written, and inodes between two names.
    Holding,
    /// What was in the way of something else while deletes are ignored.
    Kept,
}

/// A path in a destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Where it starts.
    pub area: Area,
    /// Names joined by `/`; empty for the area's top. It may be longer than `PATH_MAX`.
    pub path: Vec<u8>,
}

/// Tells an inode of a destination from every other that it holds or ever held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp(pub u128);

/// An inode of a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Held {
    /// Its type.
    pub kind: Kind,
    /// Its identity.
    pub stamp: Stamp,
    /// How many names it has, unless it is a directory.
    pub links: u64,
    /// A file's size.
    pub size: u64,
}

/// The parent of the names in [`Area::Holding`]. No inode has this GFID. A record that lacks its
/// parent has it too, so a round asks neither the source nor the index about such a name.
pub(crate) const HOLDING: Uuid = Uuid::nil();

/// What the index knows of an inode's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Indexed {
    pub kind: Kind,
    pub stamp: Stamp,
    /// The source's version of the content that was copied, where that is certain.
    pub version: Option<u128>,
}

/// A copy that has been made or brought up to date.
pub(crate) struct Transferred {
    pub record: Indexed,
    pub parts: Vec<Part>,
    /// Where it was made, if it is a new inode.
    pub new_name: Option<Dirent>,
    /// The content is there, and this kept its metadata from following.
    pub attributes_error: Option<io::Error>,
}

impl Transferred {
    /// One that is whole, and has a new name.
    pub fn at(record: Indexed, name: Dirent) -> Self {
        Transferred { record, parts: Vec::new(), new_name: Some(name), attributes_error: None }
    }
}

impl Attributes {
    /// As `uid` or `gid`: the copy keeps whichever it has. It comes only where owners are left out.
    pub const ANY_OWNER: u32 = u32::MAX;
}

impl Inode {
    /// One with this metadata, which holds `body`.
    pub fn new(attributes: Attributes, body: Body) -> Self {
        Inode { attributes, body }
    }
}

impl Held {
    /// One with one name and no bytes.
    pub fn new(kind: Kind, stamp: Stamp) -> Self {
        Held { kind, stamp, links: 1, size: 0 }
    }
}

impl Dirent {
    /// The name `name` in `parent`.
    pub fn new(parent: Uuid, name: impl Into<Vec<u8>>) -> Self {
        Dirent { parent, name: name.into() }
    }
}

impl From<Place<'_>> for Dirent {
    fn from(place: Place<'_>) -> Self {
        Dirent::new(place.parent, place.name.bytes())
    }
}

impl Stamp {
    /// The GFID that it is, in a destination that keeps them.
    pub fn gfid(self) -> Uuid {
        Uuid::from_u128(self.0)
    }
}

impl From<Uuid> for Stamp {
    fn from(gfid: Uuid) -> Self {
        Stamp(gfid.as_u128())
    }
}

impl Body {
    pub(crate) fn size(&self) -> u64 {
        if let Body::File { size, .. } = self { *size } else { 0 }
    }

    pub(super) fn parts(&self) -> Option<&[Part]> {
        if let Body::File { content, .. } = self { content.parts() } else { None }
    }

    pub(super) fn version(&self) -> Option<u128> {
        if let Body::File { version, .. } = self { *version } else { None }
    }
}

impl Route {
    /// The top of an area.
    pub fn top(area: Area) -> Self {
        Route { area, path: Vec::new() }
    }

    /// The route to `name` in this directory.
    pub fn join(&self, name: &[u8]) -> Self {
        let slash: &[u8] = if self.path.is_empty() { b"" } else { b"/" };
        Route { area: self.area, path: [&self.path, slash, name].concat() }
    }

    /// The names on the way.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.path.split(|&byte| byte == b'/').filter(|_| !self.path.is_empty())
    }
}

/// The error for something that changed between two looks at it. It is soon tried again.
pub fn raced(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, what)
}

pub(crate) fn is_raced(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ResourceBusy && error.raw_os_error().is_none()
}

/// For an error that fails several items.
pub(crate) fn same_error(error: &io::Error) -> io::Error {
    let described = || io::Error::new(error.kind(), error.to_string());
    error.raw_os_error().map_or_else(described, io::Error::from_raw_os_error)
}

/// An ID that is the same for the same arguments, and is no other's.
pub(crate) fn derived_id(from: Uuid, purpose: &[u8]) -> Uuid {
    let hash = blake3::Hasher::new().update(from.as_bytes()).update(purpose).finalize();
    uuid::Builder::from_random_bytes(std::array::from_fn(|at| hash.as_bytes()[at])).into_uuid()
}
