//! Works out each inode's name intervals from its own records. No I/O.
//!
//! The records about one name may be on several bricks, in no known order. Those about one inode
//! are in order: a file's are on the brick that has its data, and a directory's are on every brick.
//! No record names the inode that a rename replaces, so the `replaced` module deals with that
//! afterwards.

use super::intervals::{EndCause, InodeKind, IntervalId, StartCause};
use super::ledger::{Row, RowOp};
use super::sequence::{BEFORE_LOG, Moment};
use super::symbols::{InodeId, PlaceId, ROOT};
use super::{Atlas, PREFETCH_COUNT};
use crate::format::brick::is_heal_folder;

impl Atlas {
    pub(super) fn trace(&mut self) {
        self.intervals.grow_to_fit(&self.ledger.symbols);
        self.intervals.all.reserve(self.ledger.symbols.place_count());
        for directory in self.ledger.symbols.parents().chain([ROOT]) {
            self.intervals.inode_mut(directory).kind = InodeKind::Directory;
        }
        for now in 1..=self.sequence.last {
            if now as usize % PREFETCH_COUNT == 1 {
                let coming = (now..=self.sequence.last).take(PREFETCH_COUNT);
                self.intervals
                    .prefetch(coming.map(|it| self.ledger.row(self.sequence.row(it)).inode));
            }
            let row = self.ledger.row(self.sequence.row(now));
            let inode = self.intervals.inode_mut(row.inode);
            inode.first_seen = inode.first_seen.min(now);
            inode.kind = inode.kind.max(match row.op() {
                RowOp::Mkdir | RowOp::Rmdir => InodeKind::Directory,
                RowOp::Rename | RowOp::Meta => InodeKind::Unknown,
                _ => InodeKind::File,
            });
            if row.is_entry() && row.inode != ROOT {
                self.follow(row, now);
            }
        }
    }

    #[inline]
    fn follow(&mut self, row: Row, now: Moment) {
        let parent = self.intervals.inode_mut(self.ledger.symbols.parent(row.place));
        parent.first_seen = parent.first_seen.min(now);
        if self.nil_parent.is_some() && matches!(row.op(), RowOp::Rename | RowOp::Unlink) {
            self.learn_parent(row.inode, row.place);
        }
        match (row.op(), row.new_place()) {
            (_, Some(to)) => self.rename(row.inode, row.place, to, now),
            (RowOp::Unlink | RowOp::Rmdir, _) => self.remove(row.inode, row.place, now),
            (RowOp::Link, _) => _ = self.take_name(row.inode, row.place, now, StartCause::Made),
            _ if self.intervals.is_named(row.inode) => self.make_again(row.inode, row.place, now),
            (RowOp::Mkdir, _) if self.is_older_than_its_mkdir(row.inode, now) => {
                self.intervals.begin(row.inode, row.place, BEFORE_LOG, StartCause::Unlogged);
            }
            _ => {
                self.intervals.inode_mut(row.inode).is_made_in_log = true;
                self.intervals.begin(row.inode, row.place, now, StartCause::Made);
            }
        }
    }

    /// Whether this MKDIR is for a directory that already existed. A new or healed brick logs MKDIR
    /// for the directories that the others have long had.
    fn is_older_than_its_mkdir(&self, directory: InodeId, now: Moment) -> bool {
        let origins = || self.sequence.rows_at(now).map(|row| self.ledger.origin(row));
        let joined = origins().filter_map(|it| Some(self.ledger.spans[it.brick_number]?.0)).min();
        let logged = origins().filter_map(|origin| origin.rolled_at).max();
        // If a brick's history starts before those of the bricks that logged the MKDIR, and goes on
        // after it, then that brick would have logged a real MKDIR too.
        let would_have_logged = |span: &Option<(u64, u64)>| {
            span.is_some_and(|(first, last)| Some(first) < joined && logged < Some(last))
        };
        self.precedes(self.intervals.inode(directory).first_seen, now)
            || (logged.is_some() && self.ledger.spans.iter().any(would_have_logged))
    }

    /// Handles a record that creates an inode which has had a name before. Self-heal, a failed
    /// rmdir and geo-replication all log the creation of what is already there.
    fn make_again(&mut self, inode: InodeId, place: PlaceId, now: Moment) {
        let Some(id) = self.intervals.latest(inode, place) else {
            self.take_name(inode, place, now, StartCause::Made);
            return;
        };
        let interval = self.intervals[id];
        if interval.end_cause == EndCause::Removed && self.share_brick(interval.end, now) {
            self.intervals[id].reopen();
        }
    }

    /// Begins a name interval. A directory has only one name, so its previous interval is closed.
    #[inline]
    pub(super) fn take_name(
        &mut self,
        inode: InodeId,
        place: PlaceId,
        start: Moment,
        start_cause: StartCause,
    ) -> IntervalId {
        if self.intervals.inode(inode).kind == InodeKind::Directory {
            let newest = self.intervals.of_inode(inode).next();
            if let Some(id) = newest.filter(|&id| self.is_open(id)) {
                self.intervals[id].close(start, EndCause::Unlogged);
            }
        }
        self.intervals.begin(inode, place, start, start_cause)
    }

    #[inline]
    fn rename(&mut self, inode: InodeId, from: PlaceId, to: PlaceId, now: Moment) {
        let id = match self.intervals.latest(inode, from) {
            Some(id) if self.is_open(id) => id,
            // A rebalance logs UNLINK for names that still exist.
            Some(id)
                if self.intervals[id].end_cause == EndCause::Removed
                    && self.may_be_link_file_removal(id, now) =>
            {
                id
            }
            // A brick that lags, or is being healed, repeats a rename that others have logged.
            Some(id) if !self.share_brick(self.intervals[id].end, now) => return,
            _ if self.is_in_heal_folder(from) && self.intervals.is_named(inode) => return,
            _ => self.infer(inode, from, now),
        };
        self.intervals[id].close(now, EndCause::Moved);
        self.take_name(inode, to, now, StartCause::Moved);
    }

    #[inline]
    fn remove(&mut self, inode: InodeId, place: PlaceId, now: Moment) {
        let id = match self.intervals.latest(inode, place) {
            Some(id) if self.is_open(id) => id,
            Some(id)
                if self.intervals[id].end_cause == EndCause::Removed
                    && self.may_be_link_file_removal(id, now) =>
            {
                id
            }
            Some(id) if !self.share_brick(self.intervals[id].end, now) => {
                return self.repeated_removals.push((now, place));
            }
            _ if self.is_in_heal_folder(place) => return self.remove_from_heal_folder(inode, now),
            _ => self.infer(inode, place, now),
        };
        self.intervals[id].close(now, EndCause::Removed);
    }

    /// Handles a removal from the self-heal folder. Self-heal logs a file's rename as a MKNOD of
    /// the new name and then this removal, which does not mention the old name. If the file has
    /// exactly one other name, that must be the one that has gone.
    fn remove_from_heal_folder(&mut self, inode: InodeId, now: Moment) {
        let open = self.intervals.of_inode(inode).filter(|&id| self.is_open(id));
        if let [new, old] = open.take(3).collect::<Vec<_>>()[..] {
            let start = self.intervals[new].start;
            let is_mknod = || self.ledger.row(self.sequence.row(start)).op() == RowOp::Mknod;
            if start != BEFORE_LOG && is_mknod() && self.share_brick(start, now) {
                self.intervals[old].close(now, EndCause::Removed);
            }
        }
    }

    /// Whether the UNLINK that ended interval `id` may have removed only a DHT link file, given
    /// that the record at `now` uses the name again.
    fn may_be_link_file_removal(&self, id: IntervalId, now: Moment) -> bool {
        let interval = &self.intervals[id];
        let is_by_its_brick =
            interval.start != BEFORE_LOG && self.share_brick(interval.start, interval.end);
        let is_rename = self.ledger.row(self.sequence.row(now)).op() == RowOp::Rename;
        self.intervals.inode(interval.inode).kind != InodeKind::Directory
            && self.intervals.at_place(interval.place).next() == Some(id)
            && (!is_by_its_brick || (is_rename && self.share_brick(interval.end, now)))
    }

    /// Adds the missing interval when a record removes or renames a name that no record gave to the
    /// inode. The name is taken to date from a gap, from before the log, or from just before `now`.
    fn infer(&mut self, inode: InodeId, place: PlaceId, now: Moment) -> IntervalId {
        let state = *self.intervals.inode(inode);
        let is_accounted_for = state.is_made_in_log
            || (state.kind == InodeKind::Directory && self.intervals.is_named(inode));
        let gap = self.last_gap_by(now - 1);
        let start = if is_accounted_for {
            let newest = self.intervals.of_inode(inode).next().map(|id| self.intervals[id].start);
            gap.filter(|&gap| Some(gap) >= newest).unwrap_or(now - 1)
        } else if self.intervals.at_place(place).next().is_some() {
            gap.unwrap_or(BEFORE_LOG)
        } else {
            BEFORE_LOG
        };
        self.take_name(inode, place, start, StartCause::Unlogged)
    }

    #[inline]
    pub(super) fn is_open(&self, id: IntervalId) -> bool {
        self.intervals[id].end_cause == EndCause::Open
    }

    fn is_in_heal_folder(&self, place: PlaceId) -> bool {
        let symbols = &self.ledger.symbols;
        let folder = self.intervals.of_inode(symbols.parent(place)).next();
        folder.map(|id| self.intervals[id].place).is_some_and(|place| {
            symbols.parent(place) == ROOT && is_heal_folder(symbols.name(place))
        })
    }
}
