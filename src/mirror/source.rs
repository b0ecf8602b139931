//! The seam to a volume.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Dirent, Inode, Node};
use crate::journal::{Live, Position, Tail};

/// Where a directory was last seen. A live directory can lack its handle, and is then found only
/// by this. A source must check a hint before it relies on it.
pub type Hints<'a> = &'a (dyn Fn(Uuid) -> Option<Dirent> + Sync);

/// What a source has at a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// This inode.
    Present(Node),
    /// Provably nothing, in a directory that exists. Only this answer deletes a name.
    Absent,
    /// The directory cannot be found.
    NoParent,
}

/// An inode that is about to be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opening {
    /// Which one.
    pub node: Node,
    /// Whether its content is likely to be read, unless that has the version `copied`.
    pub needs_content: bool,
    /// The version that the mirror has.
    pub copied: Option<u128>,
}

/// Opens the inode with this index in a list of [`Opening`]s, as [`Source::open`] does. It is called
/// at most once for each, from any thread.
pub type Opener<'a> = Box<dyn Fn(usize) -> io::Result<Option<Inode>> + Send + Sync + 'a>;

/// What has changed in a directory, by the bricks' own times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// Whether its own metadata has, or which names it holds.
    pub is_changed: bool,
    /// The names of the inodes in it that have changed in any way. Those of the top directory
    /// include names that hold [a part of a file](Source::whole_of).
    pub names: Vec<Dirent>,
}

/// Bricks that log the same changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaSet {
    /// Their top directories, as `HOST:PATH` for those on other hosts.
    pub bricks: Vec<PathBuf>,
    /// How many of their logs overlap every write quorum, and so hold every change between them.
    pub needed: usize,
}

/// How one brick is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// Why it is known to be down or out of reach.
    pub outage: Option<String>,
    /// Whether it has so little room that it may fail to log what it does.
    pub is_full: bool,
    /// How many seconds its clock is ahead of [`Source::now`], at most.
    pub clock_lead: i64,
    /// Stays the same while its file system stays mounted, and so can have lost nothing. Only where
    /// this is known is a gap closed with [`Source::changes`], and not by comparing everything.
    pub mount: Option<u128>,
}

/// How a volume is set to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogSettings {
    /// Whether its changelog is on.
    pub is_on: bool,
    /// The time between rollovers.
    pub rollover_seconds: u64,
}

impl Opening {
    /// One of which only the metadata is wanted.
    pub fn of(node: Node) -> Self {
        Opening { node, needs_content: false, copied: None }
    }
}

impl ReplicaSet {
    /// A set of which `needed` bricks hold every change between them.
    pub fn new(bricks: Vec<PathBuf>, needed: usize) -> Self {
        ReplicaSet { bricks, needed }
    }
}

impl LogSettings {
    /// A changelog that is on.
    pub fn rolling_every(seconds: u64) -> Self {
        LogSettings { is_on: true, rollover_seconds: seconds }
    }
}

/// A volume as it is now. An answer that cannot be proved must be an error.
///
/// The methods that end in `_all` ask many questions at once, and give one result for each, in order.
/// By default they ask one after another.
pub trait Source: Send + Sync {
    /// The volume's identity.
    fn volume(&self) -> Uuid;

    /// Its name, for messages, where that is known.
    fn name(&self) -> Option<String> {
        None
    }

    /// The bricks whose logs are to be read.
    fn replica_sets(&self) -> Vec<ReplicaSet>;

    /// Fails, with the reason, while the volume as a whole cannot be trusted, and once its bricks
    /// are no longer those that [`replica_sets`](Self::replica_sets) last gave.
    fn probe(&self) -> io::Result<()>;

    /// Opens the volume anew, for a worker that goes on after an outage. `None` means that this one
    /// recovers by itself. A source that wraps another should wrap what that one returns.
    fn reopen(&self) -> io::Result<Option<Arc<dyn Source>>> {
        Ok(None)
    }

    /// A number that rises with each change to the volume's definition, as of the last probe.
    /// Without it, a brick that comes and goes between two probes is not noticed.
    fn revision(&self) -> Option<u64> {
        None
    }

    /// How a brick is, as of the last probe.
    fn condition(&self, brick: &Path) -> Condition {
        let _ = brick;
        Condition::default()
    }

    /// A brick's log, from `position` or else from the file that is open now; `None` if it is out
    /// of reach. For a brick that has left the volume, it is also `None` if any file left with it.
    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        Ok(Some(Box::new(local_tail(brick, position)?)))
    }

    /// How it is set to log, where that is known.
    fn log_settings(&self) -> Option<LogSettings> {
        None
    }

    /// Whether a deleted file may live on out of sight, and still claim the name that it had.
    fn has_trash(&self) -> bool {
        false
    }

    /// Whether each inode's attributes include all of its `security.*` xattrs. When this comes to
    /// hold, the trees are compared once, so that those of unchanged files arrive too.
    fn tells_security_xattrs(&self) -> bool {
        false
    }

    /// A number that changes when inodes that nobody has touched come to look different, as of the
    /// last probe. The trees are then compared.
    fn outlook(&self) -> u64 {
        0
    }

    /// The bricks' clock, in seconds since 1970.
    fn now(&self) -> u64 {
        crate::journal::now()
    }

    /// When the content that has this version last changed, where that is known.
    fn changed_at(&self, version: u128) -> Option<u64> {
        let _ = version;
        None
    }

    /// The GFID by which it shows an inode that its logs name by this one.
    #[doc(hidden)]
    fn alias(&self, gfid: Uuid) -> Uuid {
        gfid
    }

    /// The inodes that its logs say have been renamed from `time` on. It fails if they may lack any.
    #[doc(hidden)]
    fn renamed_since(&self, time: u64) -> io::Result<Vec<Uuid>> {
        let _ = time;
        Err(io::ErrorKind::Unsupported.into())
    }

    /// What is at a name.
    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer>;

    /// The file of which this name holds a part, as a shard does.
    fn whole_of(&self, dirent: &Dirent) -> Option<Uuid> {
        let _ = dirent;
        None
    }

    /// The names that an inode claims, or `None` if it is gone. They may be stale or incomplete.
    /// A directory that has lost its handle counts as gone here, and is found by its name.
    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>>;

    /// The names in a directory, or `None` if it cannot be found. It must include every name that
    /// stays in place during the call, and may include others.
    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>>;

    /// Opens an inode; `None` if it cannot be found.
    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>>;

    /// [`lookup`](Self::lookup) for each.
    fn lookup_all(&self, dirents: &[&Dirent], hints: Hints<'_>) -> Vec<io::Result<Answer>> {
        dirents.iter().map(|dirent| self.lookup(dirent, hints)).collect()
    }

    /// [`claims`](Self::claims) for each.
    fn claims_all(&self, gfids: &[Uuid]) -> Vec<io::Result<Option<Vec<Dirent>>>> {
        gfids.iter().map(|&gfid| self.claims(gfid)).collect()
    }

    /// [`list`](Self::list) for each.
    fn list_all(
        &self,
        directories: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Vec<Vec<u8>>>>> {
        directories.iter().map(|&directory| self.list(directory, hints)).collect()
    }

    /// Gets ready to open these inodes. Each may be given as it was at any time from this call on.
    fn open_all<'a>(&'a self, openings: &'a [Opening], hints: Hints<'a>) -> Opener<'a> {
        Box::new(move |at| self.open(openings[at].node, hints))
    }

    /// What has changed in each directory since this time, whether or not it was logged. `None` for
    /// one that cannot be found. Where this fails, all of the directory is looked at, and for the top, all
    /// of the tree.
    fn changes(
        &self,
        directories: &[Uuid],
        since: u64,
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Changes>>> {
        let _ = (since, hints);
        directories.iter().map(|_| Err(io::ErrorKind::Unsupported.into())).collect()
    }
}

pub(crate) fn local_tail(brick: &Path, position: Option<Position>) -> io::Result<Tail> {
    let is_new = position.is_none();
    let mut tail = Tail::of_brick(brick, 0, position.unwrap_or_default()).reread_after_rollover();
    if is_new {
        tail.skip_history().map_err(io::Error::other)?;
    }
    Ok(tail)
}
