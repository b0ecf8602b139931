//! Removes the duplicates among ENTRY records that several bricks logged.

use hashbrown::HashMap;

use super::batch::{Batch, Op};

/// An ENTRY record and the bricks that logged it.
#[derive(Clone, Copy)]
pub(super) struct MergedOp<'a> {
    pub op: &'a Op,
    pub bricks: BrickSet,
}

/// The first brick to log a record, and a bit for each of the first 64 that did.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BrickSet {
    first: usize,
    bits: u64,
}

impl BrickSet {
    fn of(brick: usize) -> Self {
        BrickSet { first: brick, bits: if brick < 64 { 1 << brick } else { 0 } }
    }

    /// Whether one brick logged both records, so that their order is known.
    pub fn overlap(self, other: Self) -> bool {
        self.first == other.first || self.bits & other.bits != 0
    }
}

/// Among identical records, a brick's n-th is taken for the same operation as another brick's n-th.
pub(super) fn merge(batch: &Batch) -> Vec<MergedOp<'_>> {
    let brick_of = |op: &Op| batch.origin(op.record_number).brick_number;
    let all = batch.entries.iter().map(|op| MergedOp { op, bricks: BrickSet::of(brick_of(op)) });
    if batch.origins.windows(2).all(|pair| pair[0].brick_number == pair[1].brick_number) {
        return all.collect();
    }
    let mut merged: Vec<MergedOp<'_>> = Vec::new();
    let mut counts: HashMap<_, u32> = HashMap::new();
    let mut kept = HashMap::new();
    for next in all {
        let key = (next.op.fop, next.op.inode, next.op.action);
        let count = counts.entry((key, next.bricks.first)).or_default();
        *count += 1;
        let at = *kept.entry((key, *count)).or_insert(merged.len());
        match merged.get_mut(at) {
            Some(earlier) => earlier.bricks.bits |= next.bricks.bits,
            None => merged.push(next),
        }
    }
    merged
}
