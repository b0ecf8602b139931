//! Keeping once what several bricks logged alike.

use hashbrown::HashMap;

use super::batch::{Batch, Op};

/// An ENTRY record and the bricks that logged it.
#[derive(Clone, Copy)]
pub(super) struct Merged<'a> {
    pub op: &'a Op,
    pub witnesses: Witnesses,
}

/// The first brick to log a record, and a bit for each of the first 64 that did.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Witnesses {
    first: usize,
    bits: u64,
}

impl Witnesses {
    fn of(brick: usize) -> Self {
        Witnesses { first: brick, bits: if brick < 64 { 1 << brick } else { 0 } }
    }

    /// Whether one brick logged both records, so that their order is known.
    pub fn overlap(self, other: Self) -> bool {
        self.first == other.first || self.bits & other.bits != 0
    }
}

/// A brick's n-th record of one wording is the same event as another brick's n-th.
pub(super) fn merge(batch: &Batch) -> Vec<Merged<'_>> {
    let brick_of = |op: &Op| batch.origin(op.logged).brick_number;
    let all = batch.entries.iter().map(|op| Merged { op, witnesses: Witnesses::of(brick_of(op)) });
    if batch.origins.windows(2).all(|pair| pair[0].brick_number == pair[1].brick_number) {
        return all.collect();
    }
    let mut merged: Vec<Merged<'_>> = Vec::new();
    let mut counts: HashMap<_, u32> = HashMap::new();
    let mut kept = HashMap::new();
    for next in all {
        let wording = (next.op.fop, next.op.inode, next.op.action);
        let count = counts.entry((wording, next.witnesses.first)).or_default();
        *count += 1;
        let at = *kept.entry((wording, *count)).or_insert(merged.len());
        match merged.get_mut(at) {
            Some(earlier) => earlier.witnesses.bits |= next.witnesses.bits,
            None => merged.push(next),
        }
    }
    merged
}
