//! Which inode held which name, from when until when.

use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::sequence::{BEFORE_LOG, Moment, NEVER};
use super::symbols::{InodeId, PlaceId, Symbols};

pub(crate) type IntervalId = u32;

const NONE: IntervalId = IntervalId::MAX;
/// An inode with more intervals than this gets an index, so that `name_at` need not scan them all.
const MAX_SCANNED: usize = 16;

/// The moments during which one inode had one name: from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NameInterval {
    pub inode: InodeId,
    pub place: PlaceId,
    pub start: Moment,
    pub end: Moment,
    pub start_cause: StartCause,
    pub end_cause: EndCause,
    pub presence: Presence,
    /// Different bricks gave this name to different inodes, and the log does not tell which came
    /// last.
    pub is_contested: bool,
    older_of_inode: IntervalId,
    older_at_place: IntervalId,
}

/// How an inode got a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StartCause {
    /// Before the log, or in a gap.
    Unlogged,
    /// By an operation that needs the name to be free.
    Made,
    /// By a rename, which replaces whatever is there.
    Moved,
}

/// How an inode lost a name. `Open` means that it still has it at the end of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndCause {
    Open,
    Removed,
    Moved,
    /// Another inode took the name.
    Replaced,
    /// The name was lost in a gap.
    Unlogged,
}

/// What a lookup on the bricks found for an inode, or for one of its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Presence {
    Absent,
    NotChecked,
    Present,
}

/// What is known of an inode's type. A RENAME or META alone does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InodeKind {
    Unknown,
    File,
    Directory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct InodeState {
    newest: IntervalId,
    /// The first event that mentions it.
    pub first_seen: Moment,
    pub kind: InodeKind,
    /// Whether the log has the record that created it.
    pub is_made_in_log: bool,
    /// Whether the bricks have it now.
    pub presence: Presence,
}

/// All name intervals, in linked lists by inode and by place, newest first.
#[derive(Debug, Default)]
pub(crate) struct NameIntervals {
    pub all: Vec<NameInterval>,
    pub inodes: Vec<InodeState>,
    newest_at_place: Vec<IntervalId>,
    /// For inodes with many intervals: each start in ascending order, with the interval that ends
    /// last among those that have begun by then.
    indexes: HashMap<InodeId, Vec<(Moment, IntervalId)>>,
}

impl NameInterval {
    #[inline]
    pub fn covers(&self, moment: Moment) -> bool {
        (self.start..self.end).contains(&moment)
    }

    pub(super) fn close(&mut self, moment: Moment, end_cause: EndCause) {
        (self.end, self.end_cause) = (moment.max(self.start), end_cause);
    }

    pub(super) fn reopen(&mut self) {
        (self.end, self.end_cause) = (NEVER, EndCause::Open);
    }
}

impl NameIntervals {
    /// Makes room for the inodes and places that have been added to `symbols`.
    pub(super) fn grow_to_fit(&mut self, symbols: &Symbols) {
        let unknown = InodeState {
            newest: NONE,
            first_seen: NEVER,
            kind: InodeKind::Unknown,
            is_made_in_log: false,
            presence: Presence::NotChecked,
        };
        self.inodes.resize(symbols.inode_count(), unknown);
        self.newest_at_place.resize(symbols.place_count(), NONE);
    }

    #[inline]
    pub fn inode(&self, inode: InodeId) -> &InodeState {
        &self.inodes[inode as usize]
    }

    #[inline]
    pub(super) fn inode_mut(&mut self, inode: InodeId) -> &mut InodeState {
        &mut self.inodes[inode as usize]
    }

    #[inline]
    pub(super) fn begin(
        &mut self,
        inode: InodeId,
        place: PlaceId,
        start: Moment,
        start_cause: StartCause,
    ) -> IntervalId {
        let id = self.all.len() as IntervalId;
        let older_of_inode = std::mem::replace(&mut self.inode_mut(inode).newest, id);
        self.all.push(NameInterval {
            inode,
            place,
            start,
            end: NEVER,
            start_cause,
            end_cause: EndCause::Open,
            presence: Presence::NotChecked,
            is_contested: false,
            older_of_inode,
            older_at_place: std::mem::replace(&mut self.newest_at_place[place as usize], id),
        });
        id
    }

    #[inline]
    pub fn is_named(&self, inode: InodeId) -> bool {
        self.inode(inode).newest != NONE
    }

    #[inline]
    pub fn of_inode(&self, inode: InodeId) -> impl Iterator<Item = IntervalId> {
        self.list(self.inode(inode).newest, |interval| interval.older_of_inode)
    }

    #[inline]
    pub fn at_place(&self, place: PlaceId) -> impl Iterator<Item = IntervalId> {
        self.list(self.newest_at_place[place as usize], |interval| interval.older_at_place)
    }

    /// The intervals of the same place, beginning with those just before this one. Some may come
    /// twice, and this one is among them.
    #[cfg(feature = "cli")]
    pub fn others_at_place(&self, interval: &NameInterval) -> impl Iterator<Item = &NameInterval> {
        let older = self.list(interval.older_at_place, |interval| interval.older_at_place);
        older.chain(self.at_place(interval.place)).map(|id| &self[id])
    }

    #[inline]
    fn list(
        &self,
        mut next: IntervalId,
        older: impl Fn(&NameInterval) -> IntervalId,
    ) -> impl Iterator<Item = IntervalId> {
        std::iter::from_fn(move || {
            let interval = self.all.get(next as usize)?;
            Some(std::mem::replace(&mut next, older(interval)))
        })
    }

    /// Loads the newest intervals of some inodes into the CPU cache. No branch depends on these
    /// loads, so their cache misses overlap, which they would not in the caller's loop.
    #[inline]
    pub fn prefetch(&self, inodes: impl Iterator<Item = InodeId> + Clone) {
        let newest = inodes.map(|inode| self.inode(inode).newest);
        std::hint::black_box(newest.clone().fold(0, |all, id| all ^ id));
        let last = self.all.len().saturating_sub(1);
        let intervals = newest.filter_map(|id| self.all.get(last.min(id as usize)));
        std::hint::black_box(intervals.fold(0, |all, interval| all ^ interval.place));
    }

    /// The places that have more than one interval.
    pub(super) fn reused_places(&self) -> Vec<PlaceId> {
        let seconds = self.all.iter().filter(|interval| interval.older_at_place != NONE);
        let seconds =
            seconds.filter(|interval| self[interval.older_at_place].older_at_place == NONE);
        seconds.map(|interval| interval.place).collect()
    }

    /// The inode's latest interval at the place. It is in both the inode's list and the place's, so
    /// the search can stop at the end of the shorter one.
    #[inline]
    pub fn latest(&self, inode: InodeId, place: PlaceId) -> Option<IntervalId> {
        let pairs = self.at_place(place).zip(self.of_inode(inode));
        let mut both = pairs.flat_map(|(first, second)| [first, second]);
        both.find(|&id| self[id].inode == inode && self[id].place == place)
    }

    /// The interval that has `place` at `moment`. If the bricks' logs were cut at different points,
    /// several can overlap, and the one that began last wins.
    pub fn holder(&self, place: PlaceId, moment: Moment) -> Option<IntervalId> {
        let covering = self.at_place(place).filter(|&id| self[id].covers(moment));
        covering.max_by_key(|&id| self[id].start)
    }

    /// The best name for an inode: of those that it has at `moment`, the one that it keeps
    /// longest; failing that its last one, or its first.
    #[inline]
    pub fn name_at(&self, inode: InodeId, moment: Moment) -> Option<IntervalId> {
        let newest = self.inode(inode).newest;
        if self.all.get(newest as usize)?.older_of_inode == NONE {
            return Some(newest);
        }
        let rank = |id: IntervalId| match self[id] {
            NameInterval { start, end, .. } if start <= moment => (true, end, NEVER - id),
            NameInterval { start, .. } => (false, NEVER - start, NEVER - id),
        };
        let mut all = self.of_inode(inode);
        let best = all.by_ref().take(MAX_SCANNED).max_by_key(|&id| rank(id));
        let Some(next) = all.next() else { return best };
        match self.indexes.get(&inode) {
            Some(index) => {
                let begun = index.partition_point(|&(start, _)| start <= moment);
                Some(index[begun.saturating_sub(1)].1)
            }
            None => all.chain(best).chain([next]).max_by_key(|&id| rank(id)),
        }
    }

    /// Builds the indexes for `name_at`. They are never updated, so no interval may change
    /// afterwards.
    pub(super) fn build_indexes(&mut self) {
        let mut counts = vec![0u8; self.inodes.len()];
        for interval in &self.all {
            let count = &mut counts[interval.inode as usize];
            *count = count.saturating_add(1);
        }
        for (inode, _) in (0..).zip(counts).filter(|&(_, count)| usize::from(count) > MAX_SCANNED) {
            let mut index: Vec<_> = self.of_inode(inode).map(|id| (self[id].start, id)).collect();
            index.sort_unstable();
            let mut longest = (BEFORE_LOG, index[0].1);
            for (_, id) in &mut index {
                if self[*id].end > longest.0 {
                    longest = (self[*id].end, *id);
                }
                *id = longest.1;
            }
            self.indexes.insert(inode, index);
        }
    }
}

impl Index<IntervalId> for NameIntervals {
    type Output = NameInterval;

    #[inline]
    fn index(&self, id: IntervalId) -> &NameInterval {
        &self.all[id as usize]
    }
}

impl IndexMut<IntervalId> for NameIntervals {
    #[inline]
    fn index_mut(&mut self, id: IntervalId) -> &mut NameInterval {
        &mut self.all[id as usize]
    }
}
