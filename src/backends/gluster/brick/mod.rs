//! What one brick can be asked, on this host or another. One brick's reply proves little: it may
//! have missed a change, or the file may have moved to another.

mod batch;
mod disk;
mod mounting;
mod renames;
mod spares;
pub(in crate::backends) mod xattrs;

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use uuid::Uuid;

pub(crate) use batch::{Awaited, Batch, Question, Reply};
pub(in crate::backends) use disk::Disk;
pub(crate) use spares::{Spare, Spares};

use crate::format::brick::{is_link_mode, may_be_link_mode};
use crate::journal::{Live, Position};
use crate::mirror::{Attributes, Content, Dirent, Kind, Node};

/// How long the work waits for a brick on another host, if it can go on without that one.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// Names to try for directories that a brick cannot find by their handles in `.glusterfs`.
pub(crate) type Places = [(Uuid, Dirent)];

pub(crate) trait Brick: Send + Sync {
    /// Whether its host runs a bricklog too old to report `security.*` xattrs and bitrot marks.
    fn is_outdated(&self) -> bool {
        false
    }

    /// The shortest round trip to its host so far; `None` on this host.
    fn round_trip(&self) -> Option<Duration> {
        None
    }

    /// As [`Condition::mount`](crate::mirror::Condition::mount).
    fn mount(&self) -> Option<u128> {
        None
    }

    /// Sends a batch to the brick's host, and does not wait. `None` means that it is to be asked
    /// with [`answer`](Self::answer). With `with_content`, small files come with their replies.
    fn send(&self, batch: &Batch, with_content: bool) -> Option<Box<dyn Awaited>> {
        let _ = (batch, with_content);
        None
    }

    /// One reply for each question.
    fn answer(&self, batch: &Batch) -> Vec<io::Result<Reply>> {
        batch.questions.iter().map(|question| batch.put(question, self)).collect()
    }

    /// Fails if the brick has been emptied, unmounted or cut off.
    fn probe(&self) -> io::Result<ProbeReply>;

    /// Finds a directory, by its handle or else by `places`, and reads what is wanted of it.
    fn look_in(
        &self,
        directory: Uuid,
        places: &Places,
        want: &DirectoryQuery,
    ) -> io::Result<DirectoryReply>;

    /// Reads an inode's handle; `None` if it has none here.
    fn trace(&self, gfid: Uuid) -> io::Result<Option<HandleInfo>>;

    /// Opens an inode other than a directory.
    fn open(&self, node: Node) -> io::Result<Option<Copy>>;

    /// Whether it may hold a change to this inode that another replica has missed. Unlike
    /// [`CopyMetadata::blames`], this comes from the heal index, so it works when the inode cannot be read.
    fn may_blame(&self, gfid: Uuid) -> io::Result<bool>;

    /// Its log, from `position` or else from the file that is open now. While its host is slow, the
    /// log seems to have nothing new, provided that it can take one of `spares`.
    fn log(&self, position: Option<Position>, spares: Spares) -> io::Result<Box<dyn Live>>;

    /// As [`Source::renamed_since`](crate::mirror::Source::renamed_since).
    fn renamed_since(&self, _time: u64) -> io::Result<Vec<Uuid>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The time up to which stock geo-replication has synced this brick to this secondary.
    fn georep_mark(&self, secondary: Uuid) -> io::Result<Option<u64>>;

    fn set_georep_mark(&self, secondary: Uuid, time: u64) -> io::Result<()>;
}

/// The reply to a probe.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProbeReply {
    /// Whether it has so little room that it may fail to log what it has done.
    pub is_full: bool,
    /// Its clock, in milliseconds since 1970.
    pub now_ms: i64,
    /// The hashes of the names that it takes in the top directory. `None` if that has no layout, and
    /// `Some(None)` if the brick takes no names, as while it is being emptied.
    pub layout: Option<Option<RangeInclusive<u32>>>,
}

/// What is asked of a directory.
#[derive(Clone, Debug)]
pub(crate) enum DirectoryQuery {
    Entry(Vec<u8>),
    Names,
    CopyMetadata,
    /// What has a ctime at or after this second.
    ChangedSince(u64),
}

/// The reply to a [`DirectoryQuery`].
#[derive(Clone, Debug)]
pub(crate) enum DirectoryReply {
    Entry(Option<Entry>),
    Names(Vec<Vec<u8>>),
    CopyMetadata(Box<CopyMetadata>),
    /// The directory was not found. It might be, given a name for one of these: itself, and the
    /// directories above it that were not found either.
    Lost(Vec<Uuid>),
    /// In place of an entry: the name is only a link file, which points to another set.
    LinkFile,
    /// Whether the directory itself has changed, and the names of the inodes in it that have.
    Changed(bool, Vec<Vec<u8>>),
}

/// What is at a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// `None` for a moment after a create: a brick makes the name first.
    pub gfid: Option<Uuid>,
    pub kind: Kind,
    pub has_migration_mode: bool,
}

/// What an inode's handle says of it.
#[derive(Clone, Debug)]
pub(crate) struct HandleInfo {
    /// They may be stale. Without `storage.gfid2path`, only a directory has any.
    pub names: Vec<Dirent>,
    /// False for a link file, and for a handle that has outlived its names.
    pub is_alive: bool,
}

/// The metadata of one brick's copy of an inode.
#[derive(Clone, Debug, Default)]
pub(crate) struct CopyMetadata {
    /// With the brick's own mtime.
    pub attributes: Attributes,
    /// The mtime that clients see, where the brick keeps one apart.
    pub client_mtime: Option<(i64, u32)>,
    pub size: u64,
    /// A symbolic link's.
    pub target: Vec<u8>,
    pub device: u64,
    /// The inode number in the upper half, and the ctime in nanoseconds in the lower. `None` if the
    /// ctime is so recent that another write could leave it unchanged.
    pub version: Option<u128>,
    /// Whether it has the `linkto` xattr, as a link file and both ends of a migration do.
    pub has_linkto: bool,
    /// Whether clients take a directory's metadata from this copy (`trusted.glusterfs.dht.mds`).
    pub is_authority: bool,
    /// Whether a write to the replicas may be half done.
    pub is_dirty: bool,
    /// Whether bitrot detection has found its content to be damaged. Version 1 of the protocol
    /// lacks this, so it is sent separately.
    pub is_bad: bool,
    /// The IDs of the replicas that have missed a change to it.
    pub blames: Vec<String>,
    pub shards: Option<Sharding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sharding {
    pub shard_bytes: u64,
    /// The size of the whole file.
    pub size: u64,
}

/// One brick's copy of an inode, opened.
pub(crate) struct Copy {
    pub facts: CopyMetadata,
    /// A regular file's. Its `confirm` fails if a migration has begun to empty the file.
    pub content: Option<Box<dyn Content>>,
}

impl CopyMetadata {
    pub fn is_link_file(&self) -> bool {
        self.has_linkto && is_link_mode(self.attributes.mode)
    }

    /// Some file systems give a link file permission bits too. A user's own file can look the same.
    pub fn may_be_link_file(&self) -> bool {
        self.has_linkto && may_be_link_mode(self.attributes.mode)
    }

    /// Whether the file has any bytes, here or in shards.
    pub fn has_content(&self) -> bool {
        self.size > 0 || self.shards.is_some_and(|shards| shards.size > 0)
    }
}

pub(crate) fn marked_bad() -> io::Error {
    io::Error::other("bitrot detection has marked bad every copy that is up to date")
}
