//! The seam to a volume.

use std::io;
use std::path::PathBuf;

use uuid::Uuid;

use super::{Dirent, Inode, Node};

/// Where a directory was last seen. A live directory can lack its handle, and is then found only
/// by this. A source must check a hint before it relies on it.
pub type Hints<'a> = &'a (dyn Fn(Uuid) -> Option<Dirent> + Sync);

/// What a source has at a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// This inode.
    Present(Node),
    /// Provably nothing, in a directory that exists. Only this answer deletes a name.
    Absent,
    /// The directory cannot be found.
    NoParent,
}

/// Bricks that log the same changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaSet {
    /// Their top directories.
    pub bricks: Vec<PathBuf>,
    /// How many of their logs overlap every write quorum, and so hold every change between them.
    pub needed: usize,
}

/// How a volume is set to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSettings {
    /// Whether its changelog is on.
    pub is_on: bool,
    /// The time between rollovers.
    pub rollover_seconds: u64,
}

impl LogSettings {
    /// GlusterFS's default.
    pub const USUAL_ROLLOVER_SECONDS: u64 = 15;
}

/// A volume as it is now. An answer that cannot be proved must be an error.
pub trait Source: Send + Sync {
    /// The volume's identity.
    fn volume(&self) -> Uuid;

    /// Its name, for messages, where that is known.
    fn name(&self) -> Option<String> {
        None
    }

    /// The bricks whose logs are to be read, as of the last [`probe`](Self::probe).
    fn replica_sets(&self) -> Vec<ReplicaSet>;

    /// Fails, with the reason, while the volume as a whole cannot be trusted.
    fn probe(&self) -> io::Result<()>;

    /// How it is set to log, where that is known.
    fn log_settings(&self) -> Option<LogSettings> {
        None
    }

    /// The bricks' clock, in seconds since 1970.
    fn now(&self) -> u64 {
        jiff::Timestamp::now().as_second().unsigned_abs()
    }

    /// What is at a name.
    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer>;

    /// The names that an inode claims, or `None` if it is gone. They may be stale or incomplete.
    /// A directory that has lost its handle counts as gone here, and is found by its name.
    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>>;

    /// The names in a directory, or `None` if it cannot be found. It must include every name that
    /// stays in place during the call, and may include others.
    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>>;

    /// Opens an inode; `None` if it cannot be found.
    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>>;
}
