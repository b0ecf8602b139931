//! Holes in one replica's log, which the other replicas' logs may cover. No I/O.
//!
//! Every change reaches a write quorum, so any `needed` logs that are whole for a time hold every
//! change of that time. Only a hole that lacks such a cover takes a comparison of the trees.

/// A file holds records from a second after its name, and the bricks' clocks differ a little.
const SLACK_SECONDS: u64 = 2;
const KEPT_HOLES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    pub from: u64,
    pub to: u64,
    /// A hole that has been made good is kept while it still disqualifies its log as a cover.
    pub is_open: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holes(pub Vec<Hole>);

impl Holes {
    pub fn add(&mut self, from: u64, to: u64) {
        let mut hole = Hole { from: from.min(to), to: from.max(to), is_open: true };
        if let Some(last) = (self.0.len() >= KEPT_HOLES).then(|| self.0.pop()).flatten() {
            (hole.from, hole.to) = (hole.from.min(last.from), hole.to.max(last.to));
        }
        self.0.push(hole);
    }

    /// The brick's mark cannot pass this.
    pub fn open_since(&self) -> Option<u64> {
        self.0.iter().filter(|hole| hole.is_open).map(|hole| hole.from).min()
    }

    /// The trees are about to be compared, which makes good every hole so far.
    pub fn close(&mut self) {
        self.0.iter_mut().for_each(|hole| hole.is_open = false);
    }

    fn overlap(&self, other: Hole) -> bool {
        let is_before = |one: Hole, other: Hole| one.to.saturating_add(SLACK_SECONDS) < other.from;
        self.0.iter().any(|&own| !is_before(own, other) && !is_before(other, own))
    }
}

/// Closes the holes that are covered, given how far each log of a set has been read. Returns whether
/// one is left that cannot be covered, or has waited `patience_seconds` for that.
pub(super) fn cover(logs: &mut [(u64, &mut Holes)], needed: usize, patience_seconds: u64) -> bool {
    let (mut is_uncovered, reached) = (false, logs.iter().map(|(reached, _)| *reached));
    let (slowest, furthest) = (reached.clone().min().unwrap_or(0), reached.max().unwrap_or(0));
    for brick in 0..logs.len() {
        for at in 0..logs[brick].1.0.len() {
            let hole = logs[brick].1.0[at];
            let end = hole.to.saturating_add(SLACK_SECONDS);
            let whole = logs.iter().filter(|(_, holes)| !holes.overlap(hole));
            if whole.clone().filter(|(reached, _)| *reached > end).count() >= needed {
                logs[brick].1.0[at].is_open = false;
            } else if whole.count() < needed || furthest > end.saturating_add(patience_seconds) {
                is_uncovered |= hole.is_open;
            }
        }
    }
    let is_any_open = logs.iter().any(|(_, holes)| holes.open_since().is_some());
    for (_, holes) in logs.iter_mut().filter(|_| !is_any_open) {
        holes.0.retain(|hole| hole.to.saturating_add(2 * SLACK_SECONDS) >= slowest);
    }
    is_uncovered
}
