//! The seam to a mirror's storage.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::undo::{Call, Reply, Vault};
use super::{Abilities, Attributes, Body, Held, Inode, Kind, Route, Stamp};

/// Whose mirror a destination is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The volume.
    pub volume: Uuid,
    /// The state that describes it.
    pub state: Uuid,
}

/// The one name at the top of a mirror that is not the source's. A source's own is escaped.
pub(crate) const OWN_FOLDER: &str = ".bricklog";
/// Holds the [`Owner`], in that folder.
pub(crate) const OWNER_FILE: &str = "owner";

/// What a destination holds before it is claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Tenancy {
    /// Nothing.
    Empty,
    /// Something that is not a mirror.
    Foreign,
    /// A mirror.
    Mirror(Owner),
}

/// How a destination differs from a local directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Properties {
    /// Each inode has the source's GFID, which is also its stamp. So a file has only one copy.
    pub keeps_gfids: bool,
    /// A link is a copy with the same stamp, as in an object store. Metadata is then set at each
    /// name, nothing is rewritten, and a new copy may be made in the very place of its basis.
    pub copies_links: bool,
    /// Even after a sync, an outage can undo the last minute's changes to names and metadata.
    pub may_lose_names: bool,
    /// How many more calls are worth having in flight for each job, since they mostly wait.
    pub extra_calls: usize,
    /// The volume that it is, where it is known to be one.
    pub volume: Option<Uuid>,
    /// Changes when it may have lost files, as a volume can with a brick.
    pub layout: u128,
}

/// A tree that can be changed by path. No call may follow a symbolic link.
///
/// Nothing need be durable before [`sync`](Self::sync). A crash may lose any content written since
/// then, and the changes to names from any point on. Calls on different inodes come concurrently.
///
/// An error is the item's own, unless a [`probe`](Self::probe) then fails too, which pauses the worker.
///
/// | error | what follows |
/// | --- | --- |
/// | `NotConnected`, from `tenancy` or `claim` | The worker starts paused. Any other refuses it. |
/// | [`raced`](super::raced) | The item is tried again soon. |
/// | `Unsupported`, from `holds` | The copy is replaced. |
/// | one that lasts, such as `PermissionDenied`, `InvalidFilename` or `Unsupported` | The item is parked. |
/// | any other | The item is retried, and then parked. |
pub trait Destination: Send + Sync {
    /// What it is like. This does not change while a probe succeeds.
    fn properties(&self) -> Properties {
        Properties::default()
    }

    /// Looks at what is there, and changes nothing.
    fn tenancy(&self) -> io::Result<Tenancy>;

    /// Durably makes this the mirror of `owner`, and readies it for writing.
    fn claim(&self, owner: Owner) -> io::Result<()>;

    /// Finds out what it can hold. This is called after each claim. If it fails, as on a full
    /// disk, the last answer stands. A destination that wraps another should pass it on.
    fn abilities(&self) -> io::Result<Abilities> {
        Ok(Abilities::default())
    }

    /// Fails if the destination as a whole is out of reach.
    fn probe(&self) -> io::Result<()>;

    /// Gives up its claim and opens the same place anew, for a worker that goes on after an outage.
    /// `None` means that this one is claimed again instead. A destination that wraps another should
    /// wrap what that one returns.
    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        Ok(None)
    }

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

    /// Makes an inode, or nothing if it fails, as it must with `EEXIST` where the route is taken.
    /// With no `attributes`, only its owner can use it. Readers should not see it half made.
    ///
    /// A destination that keeps GFIDs may have this one already. It then moves that directory here,
    /// or links and rewrites that file.
    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp>;

    /// Hears that the inode `stamp`, which it found there, is now the copy of `gfid`.
    fn adopt(&self, route: &Route, stamp: Stamp, gfid: Uuid) -> io::Result<()> {
        let _ = (route, stamp, gfid);
        Ok(())
    }

    /// Writes what differs `within` these ranges, which are in order, into the file `stamp`. Then
    /// it sets the size and the metadata.
    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()>;

    /// Makes a new file at `to`, in holding, that shares the blocks of the file `stamp` and has no
    /// metadata. `None` means that nothing was made, because that would take a copy.
    fn clone_file(&self, from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>> {
        let _ = (from, stamp, to);
        Ok(None)
    }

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

    /// Speaks to its undo log. `Unsupported` means that it has none.
    #[doc(hidden)]
    fn undo(&self, call: Call) -> io::Result<Reply> {
        let _ = call;
        Err(io::Error::new(io::ErrorKind::Unsupported, "it has no undo log"))
    }

    /// Changes the most that is sent to it in a second, if it has such a limit. It must not block.
    fn limit_rate(&self, bytes_per_second: Option<std::num::NonZeroU64>) {
        let _ = bytes_per_second;
    }

    /// Asks or says who holds it. `Unsupported` means that it keeps no such record.
    #[doc(hidden)]
    fn custody(&self, call: super::custody::Call) -> io::Result<super::custody::Reply> {
        let _ = call;
        Err(io::Error::new(io::ErrorKind::Unsupported, "it does not tell who holds it"))
    }

    /// Itself, if an undo log can be laid over it.
    #[doc(hidden)]
    fn vault(self: Arc<Self>) -> Option<Arc<dyn Vault>> {
        None
    }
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
    /// An older copy, which may have most of its content.
    pub basis: Option<&'a (Route, Stamp)>,
    /// Whether the destination is certain to have nothing with this GFID, which saves asking.
    pub is_unheld: bool,
}

impl<'a> NewInode<'a> {
    /// One with no metadata and no older copy.
    pub fn bare(gfid: Uuid, mode: u32, body: &'a Body) -> Self {
        NewInode { gfid, mode, body, attributes: None, basis: None, is_unheld: false }
    }
}
