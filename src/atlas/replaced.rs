//! Closes the name intervals of inodes that a rename replaced. A RENAME record does not say what it
//! replaced, so that is inferred from the other intervals of the same name. No I/O.

use super::Atlas;
use super::intervals::{EndCause, InodeKind, IntervalId, NameInterval, Presence, StartCause};
use super::sequence::{BEFORE_LOG, NEVER};

/// For an interval that is already closed, how many neighbours on each side are checked for a
/// concurrent one. An open interval is checked against all.
const NEIGHBOURS: usize = 32;

impl Atlas {
    pub(super) fn close_replaced_names(&mut self) {
        let (mut same_name, mut open) = (Vec::new(), Vec::new());
        for place in self.intervals.reused_places() {
            if Some(self.ledger.symbols.parent(place)) == self.nil_parent {
                continue;
            }
            same_name.clear();
            same_name.extend(self.intervals.at_place(place));
            same_name.sort_unstable_by_key(|&id| (self.intervals[id].start, id));
            open.clear();
            open.extend((0..same_name.len()).filter(|&index| self.is_open(same_name[index])));
            open.iter().for_each(|&index| self.close_if_followed(&same_name[index..]));
            if self.ledger.bricks.len() > 1 {
                open.iter().for_each(|&index| self.resolve_concurrent(&same_name, index));
                self.leave_one_open(&same_name);
            }
        }
    }

    /// Closes the first of `same_name` at the start of the next one that is known to have begun
    /// later.
    fn close_if_followed(&mut self, same_name: &[IntervalId]) {
        let interval = self.intervals[same_name[0]];
        // The order between bricks depends on their clocks. So a name that the bricks still have is
        // closed only by a later record from the same brick.
        let follows = |&NameInterval { start, .. }: &NameInterval| match interval.presence {
            Presence::Present => interval.start < start && self.share_brick(interval.start, start),
            _ => self.precedes(interval.start, start),
        };
        if let Some(successor) = same_name[1..].iter().map(|&id| self.intervals[id]).find(follows) {
            self.close_for(same_name[0], &successor);
        }
    }

    /// Handles an interval whose name other bricks gave to other inodes at about the same time, in
    /// no known order. It is closed only if one of those came by a rename, and there is a sign that
    /// this one was replaced. Otherwise it stays, since copying a name needlessly is better than
    /// missing it.
    fn resolve_concurrent(&mut self, same_name: &[IntervalId], index: usize) {
        let (id, interval) = (same_name[index], self.intervals[same_name[index]]);
        let reach = if interval.end_cause == EndCause::Open { same_name.len() } else { NEIGHBOURS };
        let near = &same_name[index.saturating_sub(reach)..same_name.len().min(index + reach)];
        let is_concurrent = |other: &NameInterval| {
            other.start != interval.start
                && !self.precedes(other.start, interval.start)
                && !self.precedes(interval.start, other.start)
        };
        let concurrent = near.iter().map(|&other| self.intervals[other]).filter(is_concurrent);
        let concurrent: Vec<NameInterval> = concurrent.collect();
        let Some(renamed) = concurrent.iter().rfind(|it| it.start_cause == StartCause::Moved)
        else {
            return;
        };
        // The other inode must have come later if it was then moved or removed, or if it was
        // renamed onto a name that this one created. Had it come first, it would have been
        // replaced, or would have made the creation fail.
        let came_later = |other: &&NameInterval| {
            let has_left = matches!(other.end_cause, EndCause::Moved | EndCause::Removed);
            (has_left
                || [interval.start_cause, other.start_cause]
                    == [StartCause::Made, StartCause::Moved])
                && (other.end == NEVER || self.precedes(interval.start, other.end))
        };
        let is_known_gone =
            interval.end_cause == EndCause::Open && interval.presence == Presence::Absent;
        let successor = concurrent.iter().find(came_later).or(is_known_gone.then_some(renamed));
        self.intervals[id].is_contested = true;
        if let Some(successor) = successor.filter(|_| interval.presence != Presence::Present) {
            self.close_for(id, successor);
        }
    }

    /// A name has one inode at the end of the log. Prefers the one that the bricks have, then one
    /// that came by a rename, then the latest.
    fn leave_one_open(&mut self, same_name: &[IntervalId]) {
        let rank = |&id: &IntervalId| {
            let interval = &self.intervals[id];
            (interval.presence, interval.start_cause == StartCause::Moved, interval.start)
        };
        let open: Vec<IntervalId> =
            same_name.iter().copied().filter(|&id| self.is_open(id)).collect();
        let Some(winner) = open.iter().copied().max_by_key(rank) else { return };
        let successor = self.intervals[winner];
        // Two intervals that both start before the log are taken for one directory that is known in
        // two ways, so neither is closed.
        for id in open.into_iter().filter(|&id| id != winner && successor.start != BEFORE_LOG) {
            self.intervals[winner].is_contested = true;
            self.close_for(id, &successor);
        }
    }

    fn close_for(&mut self, id: IntervalId, successor: &NameInterval) {
        let kinds =
            [self.intervals[id].inode, successor.inode].map(|it| self.intervals.inode(it).kind);
        let is_other_type =
            kinds.contains(&InodeKind::File) && kinds.contains(&InodeKind::Directory);
        let could_replace = successor.start_cause == StartCause::Moved && !is_other_type;
        let end_cause = if could_replace { EndCause::Replaced } else { EndCause::Unlogged };
        self.intervals[id].close(successor.start, end_cause);
    }
}
