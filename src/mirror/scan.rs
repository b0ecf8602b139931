//! Finding changes by the bricks' ctimes: those that a gap hides, and those that no log tells of.
//!
//! Any change moves an inode's ctime, or that of the directory whose names it changes. A scan takes
//! the index's directories by GFID, so that no rename can carry one past it, and each brick says what
//! in them is newer than a given time. A file can be carried past it: see [`doubts_content`].

use std::time::Duration;

use uuid::Uuid;

use super::context::Mirror;
use super::ends::Halt;
use super::model::{Dirent, Kind};
use super::pending::{Demand, Needs, Task};
use super::round::{self, Work};
use super::source::Changes;
use super::store::Note;
use super::store::v1::{RESCAN, RESCANNED_AT, RESCANNED_TO, SCAN_ENDED_AT, SCANNED_TO};
use crate::format::ROOT_GFID;

/// Goes through the index a part at a time. How far it has got is in a note, for a restart.
#[derive(Default)]
pub(crate) struct Scanner {
    /// What has been found and not yet looked at, in the index up to `found_to`.
    names: Vec<Dirent>,
    found_to: Uuid,
}

/// Whether a round that stands for changes from `since` on must check the content of every file
/// that it meets. One that was written in a gap, and then moved, may be where no scan will find it.
/// Work of unknown age counts as old enough, which at worst reads a renamed file once more.
pub(super) fn doubts_content(mirror: &Mirror, since: u64) -> Result<bool, Halt> {
    Ok(mirror.store.pending.has(&Task::Scan) || Some(since) <= mirror.store.note(&SCAN_ENDED_AT)?)
}

impl Scanner {
    /// Goes on with the scan that closes a gap, if there is one. Returns how much it looked at.
    pub(super) fn close_gap(&mut self, mirror: &mut Mirror) -> Result<usize, Halt> {
        let pending = &mut mirror.store.pending;
        let since = match pending.get(&Task::Scan) {
            None => return Ok(0),
            Some(entry) if pending.is_running(&Task::Scan) => entry.demand.cause.since,
            Some(_) => pending.start(&Task::Scan).cause.since,
        };
        let count = self.step(mirror, &SCANNED_TO, since, since)?;
        if count.is_none() {
            mirror.store.pending.finish(&Task::Scan);
            mirror.store.set_note(&SCAN_ENDED_AT, &mirror.ends.latest_time())?;
        }
        Ok(count.unwrap_or(0))
    }

    /// Goes on with a scan for what has changed since the last one began, or begins one if that was
    /// `every` ago. Only the work that it finds holds back marks. Returns how much it looked at, or
    /// `None` if no rescan is under way.
    pub fn rescan(&mut self, mirror: &mut Mirror, every: Duration) -> Result<Option<usize>, Halt> {
        let since = match mirror.store.note(&RESCAN)? {
            Some(since) => since,
            None => {
                let (last, now) = (mirror.store.note(&RESCANNED_AT)?, mirror.ends.source.now());
                let last = last.unwrap_or(0);
                if Duration::from_secs(now.abs_diff(last)) < every {
                    return Ok(None);
                }
                mirror.store.set_note(&RESCANNED_AT, &now)?;
                mirror.store.set_note(&RESCAN, &last.min(now))?;
                last.min(now)
            }
        };
        let count = self.step(mirror, &RESCANNED_TO, since, mirror.read_through)?;
        if count.is_none() {
            mirror.store.remove_note(&RESCAN)?;
        }
        Ok(count)
    }

    /// Does a bounded part of a scan for what has changed from `since` on. The work that it finds
    /// stands for changes from `age` on. Returns how much it looked at, or `None` at the end.
    fn step(
        &mut self,
        mirror: &mut Mirror,
        cursor: &Note<Uuid>,
        since: u64,
        age: u64,
    ) -> Result<Option<usize>, Halt> {
        let (limit, mut count) = (mirror.rules.tuning.walk_items.max(1), 0);
        if self.names.is_empty() {
            let after = mirror.store.note(cursor)?.unwrap_or_default();
            let inodes = mirror.store.inodes_after(after, limit)?;
            let Some(&(last, _)) = inodes.last() else {
                return Ok(mirror.store.remove_note(cursor).map(|()| None)?);
            };
            (self.found_to, count) = (last, inodes.len());
            let directories = inodes.iter().filter(|(_, record)| record.kind == Kind::Directory);
            let directories = Vec::from_iter(directories.map(|(gfid, _)| *gfid));
            if !self.ask(mirror, &directories, since, age)? {
                tracing::warn!("the bricks cannot be scanned; comparing the trees");
                mirror.compare_trees(age);
                return Ok(mirror.store.remove_note(cursor).map(|()| None)?);
            }
        }
        let (mut work, demand) = (Work::default(), Demand::since(Needs::Content, age));
        for name in self.names.drain(self.names.len().saturating_sub(limit)..) {
            work.touch(Task::Name(name), &demand);
        }
        count = count.max(work.len());
        round::run(mirror, work)?;
        if self.names.is_empty() {
            mirror.store.set_note(cursor, &self.found_to)?;
        }
        Ok(Some(count))
    }

    /// Returns false if the top has failed. Only its reply tells of shards, of files in any directory.
    fn ask(
        &mut self,
        mirror: &mut Mirror,
        directories: &[Uuid],
        since: u64,
        age: u64,
    ) -> Result<bool, Halt> {
        let Mirror { ends, store, rules, .. } = mirror;
        let hints = |gfid| store.place_of(gfid).ok().flatten();
        let replies = rules.map_batches(directories, |it| ends.source.changes(it, since, &hints));
        // A brick that has been emptied has nothing new either.
        ends.source.probe().map_err(Halt::Source)?;
        for (&directory, reply) in directories.iter().zip(replies) {
            let needs = match reply {
                Ok(Some(Changes { is_changed, names })) => {
                    self.names.extend(names);
                    is_changed.then_some(Needs::DIFFERING_NAMES)
                }
                Err(_) if directory == ROOT_GFID => return Ok(false),
                // Then all of it is looked at, and what fails there is retried like any other work.
                Ok(None) | Err(_) => {
                    let children = store.children(directory)?.into_iter();
                    self.names.extend(children.map(|(name, _)| Dirent::new(directory, name)));
                    Some(Needs::ALL_NAMES)
                }
            };
            if let Some(needs) = needs {
                store.pending.add(Task::Listing(directory), Demand::since(needs, age));
            }
        }
        Ok(true)
    }
}
