//! The paths with the most records.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;
use rayon::prelude::*;

use super::{Busy, Detail, Tally, chosen};
use crate::atlas::{Atlas, FETCHED_AT_ONCE, InodeId, Kind, Moment, Page, Row, Tenure, Trail, Tree};

/// For each directory that ended under the same path as another, one that stands for them all.
type Namesakes = HashMap<InodeId, InodeId>;

pub(super) fn namesakes(atlas: &Atlas) -> Namesakes {
    let Atlas { ledger, tenures, sequence, .. } = atlas;
    let directories = (0..).zip(&tenures.inodes).filter(|(_, it)| it.kind == Kind::Directory);
    let named =
        directories.filter_map(|(inode, _)| Some((inode, tenures.name_at(inode, sequence.end)?)));
    let mut children: HashMap<InodeId, Vec<(&[u8], InodeId)>> = HashMap::new();
    for (inode, id) in named {
        let name = ledger.symbols.name(tenures[id].place);
        children.entry(atlas.parent_of(id)).or_default().push((name, inode));
    }
    let tops = children.keys().filter(|&&inode| !tenures.is_named(inode));
    let mut pending: Vec<Vec<InodeId>> = tops.map(|&top| vec![top]).collect();
    let mut namesakes = HashMap::new();
    while let Some(alike) = pending.pop() {
        if let [_, .., last] = alike[..] {
            namesakes.extend(alike.iter().map(|&inode| (inode, last)));
        }
        let mut below: Vec<_> =
            alike.iter().filter_map(|it| children.remove(it)).flatten().collect();
        below.sort_unstable();
        let groups = below.chunk_by(|a, b| a.0 == b.0);
        pending.extend(groups.map(|group| group.iter().map(|&(_, inode)| inode).collect()));
    }
    namesakes
}

/// The directory that a record counts towards or, if it has no name, its own inode.
#[inline]
fn directory_of(atlas: &Atlas, moment: Moment, row: Row) -> InodeId {
    let (tenures, inode) = (&atlas.tenures, atlas.whole_file(row.inode));
    if inode == row.inode && row.is_entry() {
        atlas.ledger.symbols.parent(row.new_place().unwrap_or(row.place))
    } else if tenures.inode(inode).kind == Kind::Directory {
        inode
    } else {
        tenures.name_at(inode, moment).map_or(inode, |id| atlas.parent_of(id))
    }
}

/// Also counts the records that lie under no known path.
pub(super) fn busiest_directories(
    atlas: &Atlas,
    namesakes: &Namesakes,
    detail: Detail,
) -> (Vec<Busy>, u64) {
    let count = |mut counts: HashMap<InodeId, u64>, page: &Page| {
        let rows: Vec<(Moment, Row)> = chosen(atlas, page).collect();
        for rows in rows.chunks(FETCHED_AT_ONCE) {
            atlas.tenures.fetch(rows.iter().map(|(_, row)| row.inode));
            let directories = rows.iter().map(|&(moment, row)| directory_of(atlas, moment, row));
            let directories: Vec<InodeId> = directories.collect();
            directories.into_iter().for_each(|it| *counts.entry(it).or_default() += 1);
        }
        counts
    };
    let parts = atlas.ledger.pages.par_iter().fold(HashMap::new, count);
    let mut parts: Vec<(InodeId, u64)> = parts.flatten_iter().collect();
    parts.sort_unstable();
    let (mut trail, mut unresolved) = (Trail::new(), 0);
    let mut counts: HashMap<InodeId, u64> = HashMap::new();
    for (inode, records) in parts {
        trail.go(atlas, inode, atlas.sequence.end);
        unresolved += if trail.is_resolved() { 0 } else { records };
        if atlas.tenures.inode(inode).kind == Kind::Directory {
            let ancestor = detail.depth.and_then(|depth| trail.key(depth));
            let inode = ancestor.unwrap_or(inode);
            *counts.entry(*namesakes.get(&inode).unwrap_or(&inode)).or_default() += records;
        }
    }
    let mut ranking = Ranking::new(detail.top);
    counts.into_iter().for_each(|(inode, records)| ranking.offer(inode, records));
    (ranking.describe(atlas), unresolved)
}

pub(super) fn busiest_files(
    atlas: &Atlas,
    namesakes: &Namesakes,
    tallies: &[Tally],
    top: usize,
) -> Vec<Busy> {
    let Atlas { ledger, tenures, sequence, .. } = atlas;
    let mut ranking = Ranking::new(top);
    let mut shared: HashMap<_, ((Moment, InodeId), u64)> = HashMap::new();
    for (inode, tally) in (0..).zip(tallies).filter(|(_, tally)| tally.own > 0) {
        if tenures.inode(inode).kind == Kind::Directory {
            continue;
        }
        let last = tenures.name_at(inode, sequence.end).map(|id| tenures[id]);
        let key = last.and_then(|Tenure { place, .. }| {
            let parent = ledger.symbols.parent(place);
            let is_reused = || tenures.at_place(place).nth(1).map(|_| parent);
            Some((namesakes.get(&parent).copied().or_else(is_reused)?, ledger.symbols.name(place)))
        });
        match last.zip(key) {
            Some((last, key)) => {
                let (latest, records) = shared.entry(key).or_default();
                *latest = (last.start, inode).max(*latest);
                *records += u64::from(tally.own);
            }
            None => ranking.offer(inode, tally.own.into()),
        }
    }
    shared.into_values().for_each(|((_, inode), records)| ranking.offer(inode, records));
    ranking.describe(atlas)
}

/// The inodes with the most records. Of equals, the earliest.
struct Ranking {
    best: BinaryHeap<(Reverse<u64>, InodeId)>,
    top: usize,
}

impl Ranking {
    fn new(top: usize) -> Self {
        Ranking { best: BinaryHeap::new(), top }
    }

    #[inline]
    fn offer(&mut self, inode: InodeId, records: u64) {
        if self.best.len() < self.top {
            self.best.push((Reverse(records), inode));
        } else if let Some(mut worst) =
            self.best.peek_mut().filter(|it| (Reverse(records), inode) < **it)
        {
            *worst = (Reverse(records), inode);
        }
    }

    fn describe(self, atlas: &Atlas) -> Vec<Busy> {
        let mut trail = Trail::new();
        let describe = |(Reverse(records), inode)| Busy {
            path: atlas.path_of(&mut trail, inode, atlas.sequence.end),
            gfid: atlas.gfid(inode),
            records,
        };
        self.best.into_sorted_vec().into_iter().map(describe).collect()
    }
}
