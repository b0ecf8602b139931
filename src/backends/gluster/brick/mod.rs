//! What one brick can be asked, on this host or another. Its word alone proves little.

mod disk;
pub(in crate::backends) mod xattrs;

use std::io;
use std::ops::RangeInclusive;

use uuid::Uuid;

pub(in crate::backends) use disk::Disk;

use crate::format::brick::{is_link_mode, may_be_link_mode};
use crate::journal::{Live, Position};
use crate::mirror::{Attributes, Content, Dirent, Kind, Node};

/// Where directories may be, for those whose handles lead nowhere.
pub(crate) type Places = [(Uuid, Dirent)];

pub(crate) trait Brick: Send + Sync {
    /// Whether its host runs a bricklog that tells of no `security.*` xattrs and no bitrot marks.
    fn is_outdated(&self) -> bool {
        false
    }

    /// Fails if the brick has been emptied, unmounted or cut off.
    fn probe(&self) -> io::Result<Vitals>;

    fn look_in(&self, directory: Uuid, places: &Places, want: &Want) -> io::Result<Inside>;

    fn trace(&self, gfid: Uuid) -> io::Result<Option<Trace>>;

    /// Opens an inode other than a directory.
    fn open(&self, node: Node) -> io::Result<Option<Copy>>;

    /// Whether it may hold a change to this inode that another replica has missed. Unlike
    /// [`Facts::blames`], this can be told when the inode itself cannot be read.
    fn may_blame(&self, gfid: Uuid) -> io::Result<bool>;

    /// Its log, from `position` or else from the file that is open now.
    fn log(&self, position: Option<Position>) -> io::Result<Box<dyn Live>>;

    /// The mark of stock geo-replication towards this secondary.
    fn georep_mark(&self, secondary: Uuid) -> io::Result<Option<u64>>;

    fn set_georep_mark(&self, secondary: Uuid, time: u64) -> io::Result<()>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Vitals {
    /// With so little room, it may fail to log what it has done.
    pub is_full: bool,
    /// Its clock, in milliseconds since 1970.
    pub now_ms: i64,
    /// Whether its top has a layout, and the hashes of the names that it then takes, if any.
    pub layout: Option<Option<RangeInclusive<u32>>>,
}

/// What is asked of a directory.
#[derive(Clone, Debug)]
pub(crate) enum Want {
    Entry(Vec<u8>),
    Names,
    Facts,
}

/// The answer to a [`Want`].
#[derive(Clone, Debug)]
pub(crate) enum Inside {
    Entry(Option<Entry>),
    Names(Vec<Vec<u8>>),
    Facts(Box<Facts>),
    /// It was not found. Knowing the place of one of these directories might help.
    Lost(Vec<Uuid>),
}

/// What is at a name. Link files do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// It is given a moment after the name.
    pub gfid: Option<Uuid>,
    pub kind: Kind,
    pub has_migration_mode: bool,
}

/// What an inode's handle says of it.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub names: Vec<Dirent>,
    /// False for a link file, and for a handle that has outlived its names.
    pub is_alive: bool,
}

/// One brick's copy of an inode, but for a file's bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// With the brick's own mtime.
    pub attributes: Attributes,
    /// The mtime that clients see, where the brick keeps one apart.
    pub client_mtime: Option<(i64, u32)>,
    pub size: u64,
    pub target: Vec<u8>,
    pub device: u64,
    /// The inode number above the ctime in nanoseconds, unless that is too fresh to tell this
    /// content from the next.
    pub version: Option<u128>,
    pub points_elsewhere: bool,
    /// Whether this is the brick that has the last word on a directory's metadata.
    pub is_authority: bool,
    /// Whether a write to the replicas may be half done.
    pub is_dirty: bool,
    /// Whether bitrot detection has found its content to be damaged. It is sent beside the rest.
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

pub(crate) struct Copy {
    pub facts: Facts,
    /// A regular file's. It confirms that no migration has begun to empty the file.
    pub content: Option<Box<dyn Content>>,
}

impl Facts {
    pub fn is_link_file(&self) -> bool {
        self.points_elsewhere && is_link_mode(self.attributes.mode)
    }

    /// Some file systems give a link file permission bits too. A user's own file can look the same.
    pub fn may_be_link_file(&self) -> bool {
        self.points_elsewhere && may_be_link_mode(self.attributes.mode)
    }

    /// Whether the file has any bytes, here or in shards.
    pub fn has_content(&self) -> bool {
        self.size > 0 || self.shards.is_some_and(|shards| shards.size > 0)
    }
}

pub(crate) fn marked_bad() -> io::Error {
    io::Error::other("bitrot detection has marked bad every copy that is up to date")
}
