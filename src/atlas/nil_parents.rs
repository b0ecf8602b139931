//! Renames that a sharded volume logs with a nil GFID for the new parent. No I/O.

use super::Atlas;
use super::intervals::{EndCause, IntervalId, StartCause};
use super::symbols::{InodeId, PlaceId};

/// How many of an inode's latest names are searched, so that a busy one costs no more than others.
const MAX_NAMES_SEARCHED: usize = 256;

impl Atlas {
    fn parentless(&self, inode: InodeId) -> impl Iterator<Item = IntervalId> {
        let latest =
            self.intervals.of_inode(inode).take(self.nil_parent.map_or(0, |_| MAX_NAMES_SEARCHED));
        latest.filter(|&id| self.is_open(id) && Some(self.parent_of(id)) == self.nil_parent)
    }

    /// Whether this interval has a nil parent and was emptied, because the real parent was found or
    /// the name turned out to be gone.
    #[cfg(feature = "cli")]
    pub(crate) fn is_dropped_nil_parent(&self, interval: &super::NameInterval) -> bool {
        interval.start == interval.end
            && Some(self.ledger.symbols.parent(interval.place)) == self.nil_parent
    }

    /// Called when `inode` is known to have `place`. If an earlier rename gave it the same name
    /// under a nil parent, that rename must have led here, so its interval is moved to `place`.
    pub(super) fn learn_parent(&mut self, inode: InodeId, place: PlaceId) {
        let symbols = &self.ledger.symbols;
        let has_name =
            |&id: &IntervalId| symbols.name(self.intervals[id].place) == symbols.name(place);
        let Some(id) = self.parentless(inode).find(has_name) else { return };
        if !self.intervals.latest(inode, place).is_some_and(|known| self.is_open(known)) {
            let start = self.intervals[id].start;
            self.intervals[id].close(start, EndCause::Moved);
            self.take_name(inode, place, start, StartCause::Moved);
        }
    }

    /// Drops the names of `inode` that still have a nil parent. Every brick has been asked and none
    /// has such a name, so it is gone.
    pub(super) fn drop_parentless(&mut self, inode: InodeId) {
        for id in self.parentless(inode).collect::<Vec<_>>() {
            let start = self.intervals[id].start;
            self.intervals[id].close(start, EndCause::Removed);
        }
    }
}
