//! Version 1 of the store's rows. These layouts never change: new data gets a note of its own.

use std::ffi::OsString;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::table::Note;
use crate::mirror::model;
use crate::mirror::pending::{self, Demand, Entry, Task};
use crate::schema::{Layout, layouts};

/// The last inode that the open comparison has looked at, and how much it takes in.
pub(super) const COMPARISON: Note<Option<(Uuid, ComparisonDepth)>> = Note::named("sweep");
/// The time from which another comparison is owed, once the open one has ended.
pub(super) const NEXT_COMPARISON: Note<Option<u64>> = Note::named("next sweep");
/// The `since` of the open [`Task::Scan`], and of the one that is owed after it.
pub(super) const SCAN: Note<Option<(u64, Option<u64>)>> = Note::named("scan");
/// The last inode that it has got to, once it has begun.
pub(crate) const SCANNED_TO: Note<Uuid> = Note::named("scanned to");
pub(crate) const SCAN_ENDED_AT: Note<u64> = Note::named("scan ended at");
/// From when on the open rescan looks for changes.
pub(crate) const RESCAN: Note<u64> = Note::named("rescan");
pub(crate) const RESCANNED_TO: Note<Uuid> = Note::named("rescanned to");
/// When the latest rescan began, or else the first sync.
pub(crate) const RESCANNED_AT: Note<u64> = Note::named("rescanned at");
/// The `since` of [`Task::LateRenames`], while that is pending.
pub(super) const LATE_RENAMES: Note<Option<u64>> = Note::named("late renames");
/// Directories that are out of the index, and whose children are still to be taken out.
pub(super) const FORGETTING: Note<Vec<Uuid>> = Note::named("forgetting");
/// It is there once the destination has been surveyed.
pub(crate) const SURVEYED: Note<()> = Note::named("surveyed");
/// During a takeover: what has not changed since this time has been copied.
pub(crate) const TRUSTED_BEFORE: Note<Option<u64>> = Note::named("trusted before");
/// With it: the like for the copies' own ctimes, and whether clients may have written to them.
pub(crate) const COPIES_TRUSTED_BEFORE: Note<(Option<u64>, bool)> =
    Note::named("copies trusted before");
/// When work was last done that no log had asked for.
pub(crate) const UNLOGGED_WORK_AT: Note<u64> = Note::named("unlogged work at");
pub(crate) const BRAKE: Note<Brake> = Note::named("brake");
/// How many names have gone with no changelog to account for it, and when the last did.
pub(crate) const UNACCOUNTED: Note<(u64, u64)> = Note::named("unaccounted removals");

layouts! {
    struct Brake for crate::mirror::brake::Brake {
        recent: std::collections::VecDeque<(u64, u64)>,
        engaged: Option<String>,
    }
    struct Dirent for model::Dirent { parent: Uuid, name: Vec<u8> }
    enum Kind for model::Kind { Directory, File, Symlink, Special }
    struct Record for model::Indexed { kind: Kind, stamp: Stamp, version: Option<u128> }
    struct Part for model::Part { range: Range<u64>, version: u128 }
    enum Needs for pending::Needs { Metadata, Content, Reread }
    struct Cause for pending::Cause { since: u64, logged: Option<(OsString, OsString)> }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stamp(u128);

impl Layout for Stamp {
    type Value = model::Stamp;

    fn pack(stamp: &model::Stamp) -> Self {
        Stamp(stamp.0)
    }

    fn unpack(self) -> model::Stamp {
        model::Stamp(self.0)
    }
}

/// What a listing needs.
#[derive(Serialize, Deserialize)]
pub(super) enum ListingDepth {
    DifferingNames,
    AllNames,
}

impl Layout for ListingDepth {
    type Value = pending::Needs;

    fn pack(needs: &pending::Needs) -> Self {
        if *needs == pending::Needs::DIFFERING_NAMES {
            ListingDepth::DifferingNames
        } else {
            ListingDepth::AllNames
        }
    }

    fn unpack(self) -> pending::Needs {
        match self {
            ListingDepth::DifferingNames => pending::Needs::DIFFERING_NAMES,
            ListingDepth::AllNames => pending::Needs::ALL_NAMES,
        }
    }
}

/// What a comparison needs.
#[derive(Serialize, Deserialize)]
pub(super) enum ComparisonDepth {
    Everything,
    Directories,
}

impl Layout for ComparisonDepth {
    type Value = pending::Needs;

    fn pack(needs: &pending::Needs) -> Self {
        if *needs == pending::Needs::DIRECTORIES {
            ComparisonDepth::Directories
        } else {
            ComparisonDepth::Everything
        }
    }

    fn unpack(self) -> pending::Needs {
        match self {
            ComparisonDepth::Everything => pending::Needs::EVERYTHING,
            ComparisonDepth::Directories => pending::Needs::DIRECTORIES,
        }
    }
}

/// The tasks that are stored by name. It is the key of the table `waiting`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Item {
    Name(Dirent),
    Inode(Uuid),
    Listing(Uuid),
}

impl Item {
    pub fn of(task: &Task) -> Option<Self> {
        match task {
            Task::Name(name) => Some(Item::Name(Dirent::pack(name))),
            Task::Inode(gfid) => Some(Item::Inode(*gfid)),
            Task::Listing(gfid) => Some(Item::Listing(*gfid)),
            _ => None,
        }
    }

    pub fn into_task(self) -> Task {
        match self {
            Item::Name(name) => Task::Name(name.unpack()),
            Item::Inode(gfid) => Task::Inode(gfid),
            Item::Listing(gfid) => Task::Listing(gfid),
        }
    }
}

/// Names, inodes and listings. Other tasks are left out.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Items(Vec<Item>);

impl Layout for Items {
    type Value = Vec<Task>;

    fn pack(tasks: &Vec<Task>) -> Self {
        Items(tasks.iter().filter_map(Item::of).collect())
    }

    fn unpack(self) -> Vec<Task> {
        self.0.into_iter().map(Item::into_task).collect()
    }
}

/// An [`Entry`]. No run outlives its process, so each is read back as one demand that is due.
#[derive(Serialize, Deserialize)]
pub(super) struct Waiting {
    needs: Needs,
    cause: Cause,
    due_ms: u64,
    attempts: u32,
    is_parked: bool,
    began_at: u64,
    trouble: Option<Trouble>,
}

#[derive(Serialize, Deserialize)]
struct Trouble {
    path: Vec<u8>,
    gfid: Option<Uuid>,
    errno: Option<i32>,
    message: String,
}

impl Layout for Waiting {
    type Value = Entry;

    fn pack(entry: &Entry) -> Self {
        let (Demand { needs, cause }, trouble) = (entry.whole_demand(), entry.trouble.clone());
        Waiting {
            needs: Needs::pack(&needs),
            cause: Cause::pack(&cause),
            due_ms: 0,
            attempts: entry.attempts,
            is_parked: entry.is_parked(),
            began_at: trouble.as_ref().map_or(0, |trouble| trouble.began_at),
            trouble: trouble.map(|trouble| {
                let pending::Trouble { path, gfid, errno, message, .. } = *trouble;
                Trouble { path, gfid, errno, message }
            }),
        }
    }

    fn unpack(self) -> Entry {
        let Waiting { needs, cause, attempts, is_parked, began_at, trouble, .. } = self;
        let trouble = trouble.map(|Trouble { path, gfid, errno, message }| {
            Box::new(pending::Trouble { path, gfid, errno, message, began_at, is_parked })
        });
        let demand = Demand { needs: needs.unpack(), cause: cause.unpack().into() };
        Entry { attempts, trouble, ..Entry::new(demand) }
    }
}
