//! Renames that a sharded volume logs with a nil GFID for the new parent. No I/O.

use super::Atlas;
use super::symbols::{InodeId, PlaceId};
use super::tenure::{Arrival, Ending, Tenure, TenureId};

/// How many of an inode's latest names are searched, so that a busy one costs no more than others.
const REACH: usize = 256;

impl Atlas {
    fn parentless(&self, inode: InodeId) -> impl Iterator<Item = TenureId> {
        let latest = self.tenures.of_inode(inode).take(self.nowhere.map_or(0, |_| REACH));
        latest.filter(|&id| self.is_open(id) && Some(self.parent_of(id)) == self.nowhere)
    }

    /// Whether it had no parent, and something better has been learnt since.
    pub(crate) fn is_withdrawn(&self, tenure: &Tenure) -> bool {
        tenure.start == tenure.end && Some(self.ledger.symbols.parent(tenure.place)) == self.nowhere
    }

    /// `inode` has `place`. If no record brought it there, a rename to that name did.
    pub(super) fn learn_parent(&mut self, inode: InodeId, place: PlaceId) {
        let symbols = &self.ledger.symbols;
        let has_name = |&id: &TenureId| symbols.name(self.tenures[id].place) == symbols.name(place);
        let Some(id) = self.parentless(inode).find(has_name) else { return };
        if !self.tenures.latest(inode, place).is_some_and(|known| self.is_open(known)) {
            let start = self.tenures[id].start;
            self.tenures[id].close(start, Ending::Moved);
            self.take_name(inode, place, start, Arrival::Moved);
        }
    }

    /// The bricks have told all of `inode`'s names, so one that still has no parent is gone.
    pub(super) fn drop_parentless(&mut self, inode: InodeId) {
        for id in self.parentless(inode).collect::<Vec<_>>() {
            let start = self.tenures[id].start;
            self.tenures[id].close(start, Ending::Removed);
        }
    }
}
