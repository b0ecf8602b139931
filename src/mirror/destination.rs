//! The seam to a mirror's storage.

use std::io;
use std::ops::Range;

use uuid::Uuid;

use super::{Attributes, Body, Held, Inode, Kind, Route, Stamp};

/// Whose mirror a destination is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The volume.
    pub volume: Uuid,
    /// The state that describes it.
    pub state: Uuid,
}

/// What a destination holds before it is claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    /// Nothing.
    Empty,
    /// Something that is not a mirror.
    Foreign,
    /// A mirror.
    Mirror(Owner),
}

/// A tree that can be changed by path. No call may follow a symbolic link.
///
/// Nothing need be durable before [`sync`](Self::sync). A crash may lose any content written since
/// then, and the changes to names from any point on. Calls on different inodes come concurrently.
pub trait Destination: Send + Sync {
    /// Looks at what is there, and changes nothing.
    fn tenancy(&self) -> io::Result<Tenancy>;

    /// Durably makes this the mirror of `owner`, and readies it for writing.
    fn claim(&self, owner: Owner) -> io::Result<()>;

    /// Fails if the destination as a whole is out of reach.
    fn probe(&self) -> io::Result<()>;

    /// Fails if nothing new can be written, as on a full disk.
    fn probe_space(&self) -> io::Result<()>;

    /// What is at `route`; `None` also where no directory leads there.
    fn look(&self, route: &Route) -> io::Result<Option<Held>>;

    /// The names in a directory.
    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>>;

    /// An inode's metadata.
    fn attributes(&self, route: &Route) -> io::Result<Attributes>;

    /// Whether the inode, which must be `stamp`, holds exactly `body`.
    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool>;

    /// Makes an inode at a free route, or nothing if it fails. With no `attributes`, only its
    /// owner can use it. `mode` gives a special file's type.
    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp>;

    /// Writes what differs `within` these ranges, which are in order, into the file `stamp`. Then
    /// it sets the size and the metadata.
    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()>;

    /// Makes the metadata of the inode `stamp` equal to `to`, removals included.
    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()>;

    /// Moves a name. Anything but a directory at `to` is replaced in one step.
    fn rename(&self, from: &Route, to: &Route) -> io::Result<()>;

    /// Gives the inode at `from` the free name `to`.
    fn link(&self, from: &Route, to: &Route) -> io::Result<()>;

    /// Removes a name, or an empty directory.
    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()>;

    /// Makes durable all that has been done, also by an earlier process.
    fn sync(&self) -> io::Result<()>;
}

/// An inode to make.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct NewInode<'a> {
    /// Its identity on the source.
    pub gfid: Uuid,
    /// Its `st_mode`, of which only the type counts.
    pub mode: u32,
    /// What it holds.
    pub body: &'a Body,
    /// Its metadata, unless that is set later.
    pub attributes: Option<&'a Attributes>,
}
