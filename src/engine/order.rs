//! Which operations must wait for which. No I/O.

use super::batch::{Action, Batch, InodeIndex, Op};
use crate::format::Fop;

/// Puts each operation in the earliest wave after all the operations that it conflicts with. A wave
/// is a set of operations that may run concurrently.
pub(super) struct Scheduler<'a> {
    batch: &'a Batch,
    /// Each `after_*` field holds the earliest wave for a later operation that conflicts with that
    /// inode, its children, that name, any link, any directory rename, or anything at all.
    after_inode: Vec<u32>,
    after_children: Vec<u32>,
    after_place: Vec<u32>,
    after_links: u32,
    after_barrier: u32,
    after_all: u32,
}

impl<'a> Scheduler<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        Scheduler {
            batch,
            after_inode: vec![0; batch.inodes.len()],
            after_children: vec![0; batch.inodes.len()],
            after_place: vec![0; batch.places.len()],
            after_links: 0,
            after_barrier: 0,
            after_all: 0,
        }
    }

    pub fn entry(&mut self, op: &Op) -> u32 {
        let mut earliest = 0;
        for place in op.action.places() {
            let parent = self.batch.parent_of(place);
            earliest = earliest.max(self.after_place[place]).max(self.after_inode[parent]);
        }
        let is_rename = matches!(op.action, Action::Move { .. });
        // A directory's move changes paths below it, and may replace one that had to be emptied.
        let is_barrier = is_rename && self.batch.inodes[op.inode].may_be_directory();
        if is_barrier {
            earliest = self.after_all;
        } else if is_rename {
            // The rename may replace the name that an earlier LINK was made from. The log does not
            // say, so it waits for all earlier links.
            earliest = earliest.max(self.after_links);
        }
        let wave = self.inode(op.inode, earliest);
        for place in op.action.places() {
            self.after_place[place] = wave + 1;
            let children = &mut self.after_children[self.batch.parent_of(place)];
            *children = (wave + 1).max(*children);
        }
        if is_barrier {
            self.after_barrier = wave + 1;
        }
        if op.fop == Fop::LINK {
            self.after_links = self.after_links.max(wave + 1);
        }
        wave
    }

    /// Schedules an operation on `inode`, no sooner than `earliest`.
    pub fn inode(&mut self, inode: InodeIndex, earliest: u32) -> u32 {
        let own = self.after_inode[inode].max(self.after_children[inode]);
        let wave = earliest.max(own).max(self.after_barrier);
        self.after_inode[inode] = wave + 1;
        self.after_all = self.after_all.max(wave + 1);
        wave
    }
}
