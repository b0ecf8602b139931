//! The paths with the most records.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;
use rayon::prelude::*;

use super::{Busy, Detail, InodeTally, chosen};
use crate::atlas::{
    Atlas, InodeId, InodeKind, Moment, NameInterval, PREFETCH_COUNT, PathCache, Row, RowGroup,
    TreeHistory,
};

/// Directories that had the same last path, as when one is removed and made again, count as one.
/// This maps each of them to the one that represents them all.
type SamePaths = HashMap<InodeId, InodeId>;

pub(super) fn same_paths(atlas: &Atlas) -> SamePaths {
    let Atlas { ledger, intervals, sequence, .. } = atlas;
    let directories =
        (0..).zip(&intervals.inodes).filter(|(_, it)| it.kind == InodeKind::Directory);
    let named =
        directories.filter_map(|(inode, _)| Some((inode, intervals.name_at(inode, sequence.end)?)));
    let mut children: HashMap<InodeId, Vec<(&[u8], InodeId)>> = HashMap::new();
    for (inode, id) in named {
        let name = ledger.symbols.name(intervals[id].place);
        children.entry(atlas.parent_of(id)).or_default().push((name, inode));
    }
    let tops = children.keys().filter(|&&inode| !intervals.is_named(inode));
    let mut pending: Vec<Vec<InodeId>> = tops.map(|&top| vec![top]).collect();
    let mut same_paths = HashMap::new();
    while let Some(alike) = pending.pop() {
        if let [_, .., last] = alike[..] {
            same_paths.extend(alike.iter().map(|&inode| (inode, last)));
        }
        let mut below: Vec<_> =
            alike.iter().filter_map(|it| children.remove(it)).flatten().collect();
        below.sort_unstable();
        let groups = below.chunk_by(|a, b| a.0 == b.0);
        pending.extend(groups.map(|group| group.iter().map(|&(_, inode)| inode).collect()));
    }
    same_paths
}

/// The directory that a record counts towards or, if it has no name, its own inode.
#[inline]
fn directory_of(atlas: &Atlas, moment: Moment, row: Row) -> InodeId {
    let (intervals, inode) = (&atlas.intervals, atlas.whole_file(row.inode));
    if inode == row.inode && row.is_entry() {
        atlas.ledger.symbols.parent(row.new_place().unwrap_or(row.place))
    } else if intervals.inode(inode).kind == InodeKind::Directory {
        inode
    } else {
        intervals.name_at(inode, moment).map_or(inode, |id| atlas.parent_of(id))
    }
}

/// Also counts the records that lie under no known path.
pub(super) fn busiest_directories(
    atlas: &Atlas,
    same_paths: &SamePaths,
    detail: Detail,
) -> (Vec<Busy>, u64) {
    let count = |mut counts: HashMap<InodeId, u64>, group: &RowGroup| {
        let rows: Vec<(Moment, Row)> = chosen(atlas, group).collect();
        for rows in rows.chunks(PREFETCH_COUNT) {
            atlas.intervals.prefetch(rows.iter().map(|(_, row)| row.inode));
            let directories = rows.iter().map(|&(moment, row)| directory_of(atlas, moment, row));
            let directories: Vec<InodeId> = directories.collect();
            directories.into_iter().for_each(|it| *counts.entry(it).or_default() += 1);
        }
        counts
    };
    let parts = atlas.ledger.groups.par_iter().fold(HashMap::new, count);
    let mut parts: Vec<(InodeId, u64)> = parts.flatten_iter().collect();
    parts.sort_unstable();
    let (mut path_cache, mut unresolved) = (PathCache::new(), 0);
    let mut counts: HashMap<InodeId, u64> = HashMap::new();
    for (inode, records) in parts {
        path_cache.seek(atlas, inode, atlas.sequence.end);
        unresolved += if path_cache.is_resolved() { 0 } else { records };
        if atlas.intervals.inode(inode).kind == InodeKind::Directory {
            let ancestor = detail.depth.and_then(|depth| path_cache.key(depth));
            let inode = ancestor.unwrap_or(inode);
            *counts.entry(*same_paths.get(&inode).unwrap_or(&inode)).or_default() += records;
        }
    }
    let mut ranking = Ranking::new(detail.top);
    counts.into_iter().for_each(|(inode, records)| ranking.offer(inode, records));
    (ranking.describe(atlas), unresolved)
}

pub(super) fn busiest_files(
    atlas: &Atlas,
    same_paths: &SamePaths,
    tallies: &[InodeTally],
    top: usize,
) -> Vec<Busy> {
    let Atlas { ledger, intervals, sequence, .. } = atlas;
    let mut ranking = Ranking::new(top);
    let mut shared: HashMap<_, ((Moment, InodeId), u64)> = HashMap::new();
    for (inode, tally) in (0..).zip(tallies).filter(|(_, tally)| tally.own > 0) {
        if intervals.inode(inode).kind == InodeKind::Directory {
            continue;
        }
        let last = intervals.name_at(inode, sequence.end).map(|id| intervals[id]);
        let key = last.and_then(|NameInterval { place, .. }| {
            let parent = ledger.symbols.parent(place);
            let is_reused = || intervals.at_place(place).nth(1).map(|_| parent);
            Some((same_paths.get(&parent).copied().or_else(is_reused)?, ledger.symbols.name(place)))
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

/// The inodes with the most records. A tie goes to the inode that was mentioned first.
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
        let mut path_cache = PathCache::new();
        let describe = |(Reverse(records), inode)| Busy {
            path: atlas.path_of(&mut path_cache, inode, atlas.sequence.end),
            gfid: atlas.gfid(inode),
            records,
        };
        self.best.into_sorted_vec().into_iter().map(describe).collect()
    }
}
