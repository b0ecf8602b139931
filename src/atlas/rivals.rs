//! Ending the tenures that a rename replaced, which no record names. No I/O.

use super::Atlas;
use super::sequence::{BEFORE_LOG, NEVER};
use super::tenure::{Arrival, Ending, Kind, Tenure, TenureId, Verdict};

/// How far around a tenure that is over in any case its rivals are looked for.
const NEIGHBOURS: usize = 32;

impl Atlas {
    pub(super) fn settle_rivals(&mut self) {
        let (mut claims, mut open) = (Vec::new(), Vec::new());
        for place in self.tenures.reused_places() {
            if Some(self.ledger.symbols.parent(place)) == self.nowhere {
                continue;
            }
            claims.clear();
            claims.extend(self.tenures.at_place(place));
            claims.sort_unstable_by_key(|&id| (self.tenures[id].start, id));
            open.clear();
            open.extend((0..claims.len()).filter(|&index| self.is_open(claims[index])));
            open.iter().for_each(|&index| self.end_if_followed(&claims[index..]));
            if self.ledger.bricks.len() > 1 {
                open.iter().for_each(|&index| self.weigh_rivals(&claims, index));
                self.leave_one_open(&claims);
            }
        }
    }

    /// Ends the first of `claims` where another is known to have come after it.
    fn end_if_followed(&mut self, claims: &[TenureId]) {
        let tenure = self.tenures[claims[0]];
        // Between bricks the order rests on their clocks, and what they hold now outweighs it.
        let follows = |&Tenure { start, .. }: &Tenure| match tenure.verdict {
            Verdict::Confirmed => tenure.start < start && self.share_brick(tenure.start, start),
            _ => self.precedes(tenure.start, start),
        };
        if let Some(successor) = claims[1..].iter().map(|&id| self.tenures[id]).find(follows) {
            self.end_for(claims[0], &successor);
        }
    }

    /// Rivals took the name on other bricks at about the same time. Unless one was renamed onto
    /// it, and some sign says that it came later, the tenure stands:
    /// to copy a name in vain is better than to miss it.
    fn weigh_rivals(&mut self, claims: &[TenureId], index: usize) {
        let (id, tenure) = (claims[index], self.tenures[claims[index]]);
        let reach = if tenure.ending == Ending::Open { claims.len() } else { NEIGHBOURS };
        let near = &claims[index.saturating_sub(reach)..claims.len().min(index + reach)];
        let is_concurrent = |other: &Tenure| {
            other.start != tenure.start
                && !self.precedes(other.start, tenure.start)
                && !self.precedes(tenure.start, other.start)
        };
        let rivals = near.iter().map(|&other| self.tenures[other]).filter(is_concurrent);
        let rivals: Vec<Tenure> = rivals.collect();
        let Some(renamed) = rivals.iter().rfind(|it| it.arrival == Arrival::Moved) else { return };
        // Had such a rival come first, it would have been replaced, or have been in the way.
        let came_later = |rival: &&Tenure| {
            let has_left = matches!(rival.ending, Ending::Moved | Ending::Removed);
            (has_left || [tenure.arrival, rival.arrival] == [Arrival::Made, Arrival::Moved])
                && (rival.end == NEVER || self.precedes(tenure.start, rival.end))
        };
        let is_known_gone = tenure.ending == Ending::Open && tenure.verdict == Verdict::Denied;
        let successor = rivals.iter().find(came_later).or(is_known_gone.then_some(renamed));
        self.tenures[id].is_contested = true;
        if let Some(successor) = successor.filter(|_| tenure.verdict != Verdict::Confirmed) {
            self.end_for(id, successor);
        }
    }

    fn leave_one_open(&mut self, claims: &[TenureId]) {
        let rank = |&id: &TenureId| {
            let tenure = &self.tenures[id];
            (tenure.verdict, tenure.arrival == Arrival::Moved, tenure.start)
        };
        let open: Vec<TenureId> = claims.iter().copied().filter(|&id| self.is_open(id)).collect();
        let Some(winner) = open.iter().copied().max_by_key(rank) else { return };
        let successor = self.tenures[winner];
        // Two that claim to be older than the log are one directory, known in two ways.
        for id in open.into_iter().filter(|&id| id != winner && successor.start != BEFORE_LOG) {
            self.tenures[winner].is_contested = true;
            self.end_for(id, &successor);
        }
    }

    fn end_for(&mut self, id: TenureId, successor: &Tenure) {
        let kinds = [self.tenures[id].inode, successor.inode].map(|it| self.tenures.inode(it).kind);
        let is_other_type = kinds.contains(&Kind::File) && kinds.contains(&Kind::Directory);
        let could_replace = successor.arrival == Arrival::Moved && !is_other_type;
        let ending = if could_replace { Ending::Replaced } else { Ending::Unlogged };
        self.tenures[id].close(successor.start, ending);
    }
}
