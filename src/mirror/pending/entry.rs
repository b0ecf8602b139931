//! What one piece of pending work is.

use std::ffi::OsString;
use std::sync::Arc;

use uuid::Uuid;

use crate::mirror::Dirent;

/// What is to be done.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Make the mirror have at this name what the source has.
    Name(Dirent),
    /// Make this inode's copy equal to it, with all its names.
    Inode(Uuid),
    /// Compare the names in this directory.
    Listing(Uuid),
    /// Look at every inode in the index, because the logs may lack changes.
    Comparison,
    /// Look at what the bricks have changed from this entry's `since` on, for the same reason.
    Scan,
    /// Learn what a destination already holds, before anything in it is changed.
    Survey,
    /// Read the logs past the end of a walk. An old directory that was renamed while the walk ran
    /// may have escaped it, and only that record tells of it.
    LateRenames,
    /// Look again at a file that was still being written when it was copied. This only shortens
    /// the lag: the log brings the file back after the rollover anyway.
    Revisit(Uuid),
    /// Wait for the other replicas' logs to cover a hole in the log of this brick, by number.
    Hole(usize),
    /// Read the rest of the logs of bricks that have left the volume.
    Drain,
    /// Hand a stored batch of events to the outlet.
    Publish,
}

impl Task {
    /// The others follow from what else is stored, or do not matter after a restart.
    pub(super) fn is_stored(&self) -> bool {
        use Task::*;
        matches!(self, Name(_) | Inode(_) | Listing(_) | Comparison | Scan | LateRenames)
    }
}

/// How much a task takes in. Each level includes those before it, so two demands merge into the
/// greater. The names are those for an inode, or for the one at a name; listings and comparisons have their own, below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// An inode's names and metadata.
    #[default]
    Metadata,
    /// Its content too, unless the source's version is the one that was copied.
    Content,
    /// Its content, whatever the version.
    Reread,
}

impl Needs {
    /// For a listing: the names that the source, the index and the destination do not all have.
    pub const DIFFERING_NAMES: Needs = Needs::Metadata;
    /// For a listing: every name.
    pub const ALL_NAMES: Needs = Needs::Content;
    /// For a comparison: only the directories' own metadata.
    pub const DIRECTORIES: Needs = Needs::Metadata;
    /// For a comparison: every inode, and the names in every directory.
    pub const EVERYTHING: Needs = Needs::Content;
}

/// Why a task is needed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cause {
    /// The oldest change that it stands for was made no earlier than this, by the bricks' clock.
    /// 0 means that it may be of any age.
    pub since: u64,
    /// The brick and the changelog that told of it. What a walk finds has neither.
    pub logged: Option<(OsString, OsString)>,
}

/// What is asked of a task, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub needs: Needs,
    pub cause: Arc<Cause>,
}

/// When a task is worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    /// From this time on, in milliseconds of the runtime's clock.
    At(u64),
    /// It has begun, and takes longer than one round.
    Running,
}

impl Due {
    /// For a new task, and for one that an operator has asked to be retried.
    pub const NOW: Due = Due::At(0);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub demand: Demand,
    pub due: Due,
    /// What was asked after the task began to run, which that run may therefore have missed. It
    /// becomes the entry when the run ends.
    pub next: Option<Demand>,
    /// How many tries have counted against it.
    pub attempts: u32,
    pub trouble: Option<Box<Trouble>>,
}

/// The last failure of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Trouble {
    pub path: Vec<u8>,
    pub gfid: Option<Uuid>,
    pub errno: Option<i32>,
    pub message: String,
    /// When the task first failed, by the bricks' clock.
    pub began_at: u64,
    /// Whether it has failed so often that the operator is told, and other work passes it.
    pub is_parked: bool,
}

impl Demand {
    pub fn new(needs: Needs, cause: &Arc<Cause>) -> Self {
        Demand { needs, cause: cause.clone() }
    }

    /// One that no changelog has told of.
    pub fn since(needs: Needs, since: u64) -> Self {
        Demand { needs, cause: Arc::new(Cause { since, logged: None }) }
    }

    /// Makes it cover `other` too: the greater need, and the older cause.
    pub fn merge(&mut self, other: Demand) {
        self.needs = self.needs.max(other.needs);
        if other.cause.since < self.cause.since {
            self.cause = other.cause;
        }
    }
}

impl Entry {
    pub fn new(demand: Demand) -> Self {
        Entry { demand, due: Due::NOW, next: None, attempts: 0, trouble: None }
    }

    /// The oldest change that it stands for.
    pub fn since(&self) -> u64 {
        self.next.iter().map(|next| next.cause.since).fold(self.demand.cause.since, u64::min)
    }

    pub fn is_parked(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.is_parked)
    }

    /// All that a run must do if it begins now.
    pub fn whole_demand(&self) -> Demand {
        let mut demand = self.demand.clone();
        self.next.iter().for_each(|next| demand.merge(next.clone()));
        demand
    }
}
