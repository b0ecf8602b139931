//! Work that comes from the trees and not from the log.
//!
//! A directory that is new to the mirror is *unlisted* until both sides of it have been compared,
//! so the first sync is no more than an unlisted top. A gap starts a *sweep* through every inode in
//! the state. That goes by GFID, so no rename can carry anything past it. Both resume.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::state::{Cause, Depth, Item, Needs};
use super::{Dirent, Halt, Kind, Mirror, Work, raced};

/// The note that holds the last GFID swept and what is asked of each, while a sweep is open.
const SWEEP: &str = "sweep";
/// The note that holds the time from which another sweep is owed, once the open one has ended.
const NEXT_SWEEP: &str = "next sweep";
const MAX_LISTED_AT_ONCE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Extent {
    Everything,
    Directories,
}

/// Directories that are being listed, and those of their names that are still to be looked at.
#[derive(Default)]
pub(super) struct Listing {
    directories: Vec<Uuid>,
    names: Vec<Dirent>,
    /// The last directory that was taken up.
    cursor: Uuid,
}

impl Listing {
    pub fn is_open(&self) -> bool {
        !self.directories.is_empty()
    }
}

impl Mirror {
    /// Starts a sweep, or starts the open one again.
    pub fn begin_sweep(&mut self) -> Result<(), Halt> {
        self.begin_sweep_from(0)
    }

    fn begin_sweep_from(&mut self, since: u64) -> Result<(), Halt> {
        self.walk_since = since;
        self.state.set_note(NEXT_SWEEP, &None::<u64>)?;
        Ok(self.state.set_note(SWEEP, &Some((Uuid::nil(), Extent::Everything)))?)
    }

    /// Makes good a gap that began at `since`. An open sweep is left to end first, and the marks then
    /// move up to `since`. Were it started again, it would never end while gaps keep coming.
    pub fn sweep_for_gap(&mut self, since: u64) -> Result<(), Halt> {
        if since == 0 || !self.is_walking()? {
            return self.begin_sweep();
        }
        let owed = self.next_sweep()?.map_or(since, |owed| owed.min(since));
        self.walk_since = self.walk_since.min(since);
        Ok(self.state.set_note(NEXT_SWEEP, &Some(owed))?)
    }

    fn next_sweep(&self) -> Result<Option<u64>, Halt> {
        Ok(self.state.note::<Option<u64>>(NEXT_SWEEP)?.flatten())
    }

    /// Starts a sweep of the directories' own metadata.
    pub fn begin_directory_sweep(&mut self) -> Result<(), Halt> {
        let extent = self.sweep_cursor()?.map_or(Extent::Directories, |(_, extent)| extent);
        self.walk_since = 0;
        Ok(self.state.set_note(SWEEP, &Some((Uuid::nil(), extent)))?)
    }

    fn sweep_cursor(&self) -> Result<Option<(Uuid, Extent)>, Halt> {
        Ok(self.state.note::<Option<_>>(SWEEP)?.flatten())
    }

    pub fn is_sweeping(&self) -> Result<bool, Halt> {
        Ok(self.sweep_cursor()?.is_some() || self.next_sweep()?.is_some())
    }

    /// While this holds, the mirror is complete only up to `walk_since`.
    pub fn is_walking(&self) -> Result<bool, Halt> {
        Ok(self.has_open_walk()? || self.next_sweep()?.is_some())
    }

    fn has_open_walk(&self) -> Result<bool, Halt> {
        Ok(self.is_surveying()
            || self.sweep_cursor()?.is_some()
            || self.listing.is_open()
            || !self.state.unlisted_after(Uuid::nil(), 1)?.is_empty())
    }

    /// Does a bounded part of the walk. Returns how many names and inodes it looked at.
    pub fn walk(&mut self) -> Result<usize, Halt> {
        let count = if self.is_surveying() { self.survey() } else { self.list_or_sweep() }?;
        self.note_if_walked().map(|()| count)
    }

    pub(super) fn note_if_walked(&mut self) -> Result<(), Halt> {
        if !self.has_open_walk()? {
            self.walk_since = u64::MAX;
            self.trust_before(None)?;
            self.next_sweep()?.map_or(Ok(()), |since| self.begin_sweep_from(since))?;
        } else if self.has_failures()
            && self.next_sweep()?.is_some()
            && self.sweep_cursor()?.is_none()
        {
            // What keeps the walk open may be a directory that only the next sweep will find gone.
            self.begin_sweep_from(self.walk_since)?;
        }
        Ok(())
    }

    fn list_or_sweep(&mut self) -> Result<usize, Halt> {
        let cause = Arc::new(Cause { since: self.walk_since, logged: None });
        let (limit, mut work) = (self.rules.tuning.walk_items.max(1), Work::default());
        let mut swept = 0;
        // In turns: a busy volume always has another new directory to list.
        if !self.listing.is_open() {
            swept = self.sweep(&cause)?;
            self.begin_listing(&mut work, &cause)?;
        }
        let names = &mut self.listing.names;
        for dirent in names.drain(names.len().saturating_sub(limit)..).rev() {
            work.touch(Item::Name(dirent), Needs::Metadata, &cause);
        }
        let count = swept + work.len();
        self.reconcile(work)?;
        if self.listing.names.is_empty() {
            for directory in std::mem::take(&mut self.listing.directories) {
                if !self.relisted.contains(&directory) {
                    self.state.mark_listed(directory);
                }
                self.resolve(&Item::Listing(directory))?;
            }
            self.relisted.clear();
        }
        Ok(count)
    }

    fn begin_listing(&mut self, work: &mut Work, cause: &Arc<Cause>) -> Result<(), Halt> {
        let limit = self.rules.tuning.walk_items.max(1);
        // In turns, so that one that keeps failing cannot hold up the one that would explain it.
        let mut unlisted = self.state.unlisted_after(self.listing.cursor, limit.div_ceil(4))?;
        if unlisted.is_empty() {
            unlisted = self.state.unlisted_after(Uuid::nil(), limit.div_ceil(4))?;
        }
        for some in unlisted.chunks((4 * self.rules.width()).min(MAX_LISTED_AT_ONCE)) {
            let listed = self.rules.map_wide(some, |&(it, depth)| self.differing_names(it, depth));
            for (&(directory, _), names) in some.iter().zip(listed) {
                self.listing.cursor = directory;
                work.touch(Item::Inode(directory), Needs::Metadata, cause);
                match names? {
                    Ok(names) => {
                        self.listing.directories.push(directory);
                        let names = names.into_iter().map(|it| Dirent::new(directory, it));
                        self.listing.names.extend(names);
                    }
                    Err(error) => {
                        let item = Item::Listing(directory);
                        self.enqueue(&item, Needs::Metadata, cause)?;
                        self.fail(&item, Needs::Metadata, cause, None, &error)?;
                        self.state.mark_listed(directory);
                    }
                }
            }
            if self.listing.names.len() >= limit {
                break;
            }
        }
        self.listing.names.reverse();
        Ok(())
    }

    fn differing_names(
        &self,
        directory: Uuid,
        depth: Depth,
    ) -> Result<io::Result<BTreeSet<Vec<u8>>>, Halt> {
        let (record, route) = (self.state.record(directory)?, self.state.route_of(directory)?);
        let (mut known, mut waiting) = (BTreeSet::new(), BTreeSet::new());
        for (name, child) in self.state.children(directory)? {
            // What it waits for may be older than whatever made it wait.
            waiting.extend(self.waiting(&Item::Inode(child))?.map(|_| name.clone()));
            known.insert(name);
        }
        let hints = |gfid| self.state.place_of(gfid).ok().flatten();
        let compare = || {
            let destination = &self.ends.destination;
            let lost = || raced("the directory is not where it was");
            let (record, route) = record.zip(route).ok_or_else(lost)?;
            destination.look(&route)?.filter(|held| held.stamp == record.stamp).ok_or_else(lost)?;
            let there = self.ends.source.list(directory, &hints)?.ok_or_else(lost)?;
            let sides: [BTreeSet<_>; 3] = [
                there.into_iter().collect(),
                destination.list(&route)?.into_iter().collect(),
                known,
            ];
            let is_settled =
                |name| sides.iter().all(|it| it.contains(name)) && !waiting.contains(name);
            let names = sides.iter().flatten();
            Ok(names.filter(|name| depth == Depth::All || !is_settled(*name)).cloned().collect())
        };
        Ok(compare())
    }

    fn sweep(&mut self, cause: &Arc<Cause>) -> Result<usize, Halt> {
        let Some((cursor, extent)) = self.sweep_cursor()? else { return Ok(0) };
        let inodes = self.state.inodes_after(cursor, self.rules.tuning.walk_items.max(1))?;
        let mut work = Work::default();
        for &(gfid, record) in &inodes {
            if extent == Extent::Everything || record.kind == Kind::Directory {
                work.touch(Item::Inode(gfid), Needs::Content, cause);
            }
            // The names that the state knows are asked about through their inodes.
            if extent == Extent::Everything && record.kind == Kind::Directory {
                self.mark_unlisted(gfid, Depth::Unknown, cause.since)?;
            }
        }
        self.reconcile(work)?;
        self.state.set_note(SWEEP, &inodes.last().map(|&(gfid, _)| (gfid, extent)))?;
        Ok(inodes.len())
    }
}
