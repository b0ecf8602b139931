//! Following each inode through its own records. No I/O.
//!
//! An inode's records are in order even where a name's are not: a file's are on the brick that has
//! its data, and a directory's on every brick. What a rename replaces is left to `rivals`.

use super::ledger::{Row, Verb};
use super::sequence::{BEFORE_LOG, Moment};
use super::symbols::{InodeId, PlaceId, ROOT};
use super::tenure::{Arrival, Ending, Kind, TenureId};
use super::{Atlas, FETCHED_AT_ONCE};
use crate::format::brick::is_heal_folder;

impl Atlas {
    pub(super) fn trace(&mut self) {
        self.tenures.keep_up_with(&self.ledger.symbols);
        self.tenures.all.reserve(self.ledger.symbols.place_count());
        for directory in self.ledger.symbols.parents().chain([ROOT]) {
            self.tenures.inode_mut(directory).kind = Kind::Directory;
        }
        for now in 1..=self.sequence.last {
            if now as usize % FETCHED_AT_ONCE == 1 {
                let coming = (now..=self.sequence.last).take(FETCHED_AT_ONCE);
                self.tenures.fetch(coming.map(|it| self.ledger.row(self.sequence.row(it)).inode));
            }
            let row = self.ledger.row(self.sequence.row(now));
            let inode = self.tenures.inode_mut(row.inode);
            inode.first_seen = inode.first_seen.min(now);
            inode.kind = inode.kind.max(match row.verb() {
                Verb::Mkdir | Verb::Rmdir => Kind::Directory,
                Verb::Rename | Verb::Meta => Kind::Unknown,
                _ => Kind::File,
            });
            if row.is_entry() && row.inode != ROOT {
                self.follow(row, now);
            }
        }
    }

    #[inline]
    fn follow(&mut self, row: Row, now: Moment) {
        let parent = self.tenures.inode_mut(self.ledger.symbols.parent(row.place));
        parent.first_seen = parent.first_seen.min(now);
        if self.nowhere.is_some() && matches!(row.verb(), Verb::Rename | Verb::Unlink) {
            self.learn_parent(row.inode, row.place);
        }
        match (row.verb(), row.new_place()) {
            (_, Some(to)) => self.rename(row.inode, row.place, to, now),
            (Verb::Unlink | Verb::Rmdir, _) => self.remove(row.inode, row.place, now),
            (Verb::Link, _) => _ = self.take_name(row.inode, row.place, now, Arrival::Made),
            _ if self.tenures.is_named(row.inode) => self.make_again(row.inode, row.place, now),
            (Verb::Mkdir, _) if self.is_older_than_its_mkdir(row.inode, now) => {
                self.tenures.begin(row.inode, row.place, BEFORE_LOG, Arrival::Unlogged);
            }
            _ => {
                self.tenures.inode_mut(row.inode).is_born = true;
                self.tenures.begin(row.inode, row.place, now, Arrival::Made);
            }
        }
    }

    /// A new or healed brick logs MKDIR for the directories that the others have long had.
    fn is_older_than_its_mkdir(&self, directory: InodeId, now: Moment) -> bool {
        let origins = || self.sequence.witnesses(now).map(|row| self.ledger.origin(row));
        let joined = origins().filter_map(|it| Some(self.ledger.spans[it.brick_number]?.0)).min();
        let logged = origins().filter_map(|origin| origin.rolled_at).max();
        // Such a brick was there before every witness, and went on without a word of it.
        let would_have_logged = |span: &Option<(u64, u64)>| {
            span.is_some_and(|(first, last)| Some(first) < joined && logged < Some(last))
        };
        self.precedes(self.tenures.inode(directory).first_seen, now)
            || (logged.is_some() && self.ledger.spans.iter().any(would_have_logged))
    }

    /// Self-heal, a failed rmdir and geo-replication all log the making of what is already there.
    fn make_again(&mut self, inode: InodeId, place: PlaceId, now: Moment) {
        let Some(id) = self.tenures.latest(inode, place) else {
            self.take_name(inode, place, now, Arrival::Made);
            return;
        };
        let tenure = self.tenures[id];
        if tenure.ending == Ending::Removed && self.share_brick(tenure.end, now) {
            self.tenures[id].reopen();
        }
    }

    /// Begins a tenure. A directory has one name, and so loses any other.
    #[inline]
    pub(super) fn take_name(
        &mut self,
        inode: InodeId,
        place: PlaceId,
        start: Moment,
        arrival: Arrival,
    ) -> TenureId {
        if self.tenures.inode(inode).kind == Kind::Directory {
            let newest = self.tenures.of_inode(inode).next();
            if let Some(id) = newest.filter(|&id| self.is_open(id)) {
                self.tenures[id].close(start, Ending::Unlogged);
            }
        }
        self.tenures.begin(inode, place, start, arrival)
    }

    #[inline]
    fn rename(&mut self, inode: InodeId, from: PlaceId, to: PlaceId, now: Moment) {
        let id = match self.tenures.latest(inode, from) {
            Some(id) if self.is_open(id) => id,
            // A rebalance logs UNLINK for names that still exist.
            Some(id) if self.tenures[id].ending == Ending::Removed && self.is_doubted(id, now) => {
                id
            }
            // A brick that lags, or is being healed, repeats what the others have said.
            Some(id) if !self.share_brick(self.tenures[id].end, now) => return,
            _ if self.is_in_heal_folder(from) && self.tenures.is_named(inode) => return,
            _ => self.infer(inode, from, now),
        };
        self.tenures[id].close(now, Ending::Moved);
        self.take_name(inode, to, now, Arrival::Moved);
    }

    #[inline]
    fn remove(&mut self, inode: InodeId, place: PlaceId, now: Moment) {
        let id = match self.tenures.latest(inode, place) {
            Some(id) if self.is_open(id) => id,
            Some(id) if self.tenures[id].ending == Ending::Removed && self.is_doubted(id, now) => {
                id
            }
            Some(id) if !self.share_brick(self.tenures[id].end, now) => {
                return self.repeated_removals.push((now, place));
            }
            _ if self.is_in_heal_folder(place) => return self.remove_set_aside(inode, now),
            _ => self.infer(inode, place, now),
        };
        self.tenures[id].close(now, Ending::Removed);
    }

    /// Self-heal logs a file's rename as a MKNOD and this. It does not say which name has gone.
    fn remove_set_aside(&mut self, inode: InodeId, now: Moment) {
        let open = self.tenures.of_inode(inode).filter(|&id| self.is_open(id));
        if let [new, old] = open.take(3).collect::<Vec<_>>()[..] {
            let start = self.tenures[new].start;
            let is_mknod = || self.ledger.row(self.sequence.row(start)).verb() == Verb::Mknod;
            if start != BEFORE_LOG && is_mknod() && self.share_brick(start, now) {
                self.tenures[old].close(now, Ending::Removed);
            }
        }
    }

    /// Whether a removal may have been only that of a link file, since the name is used again `now`.
    fn is_doubted(&self, id: TenureId, now: Moment) -> bool {
        let tenure = &self.tenures[id];
        let is_by_its_brick =
            tenure.start != BEFORE_LOG && self.share_brick(tenure.start, tenure.end);
        let is_rename = self.ledger.row(self.sequence.row(now)).verb() == Verb::Rename;
        self.tenures.inode(tenure.inode).kind != Kind::Directory
            && self.tenures.at_place(tenure.place).next() == Some(id)
            && (!is_by_its_brick || (is_rename && self.share_brick(tenure.end, now)))
    }

    /// Adds the tenure of a name that an inode leaves, and was not seen to get.
    fn infer(&mut self, inode: InodeId, place: PlaceId, now: Moment) -> TenureId {
        let state = *self.tenures.inode(inode);
        let is_accounted_for =
            state.is_born || (state.kind == Kind::Directory && self.tenures.is_named(inode));
        let gap = self.last_loss_by(now - 1);
        let start = if is_accounted_for {
            let newest = self.tenures.of_inode(inode).next().map(|id| self.tenures[id].start);
            gap.filter(|&gap| Some(gap) >= newest).unwrap_or(now - 1)
        } else if self.tenures.at_place(place).next().is_some() {
            gap.unwrap_or(BEFORE_LOG)
        } else {
            BEFORE_LOG
        };
        self.take_name(inode, place, start, Arrival::Unlogged)
    }

    #[inline]
    pub(super) fn is_open(&self, id: TenureId) -> bool {
        self.tenures[id].ending == Ending::Open
    }

    fn is_in_heal_folder(&self, place: PlaceId) -> bool {
        let symbols = &self.ledger.symbols;
        let folder = self.tenures.of_inode(symbols.parent(place)).next();
        folder.map(|id| self.tenures[id].place).is_some_and(|place| {
            symbols.parent(place) == ROOT && is_heal_folder(symbols.name(place))
        })
    }
}
