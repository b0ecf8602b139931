//! What kind of load a history is, and where in the tree.

mod busiest;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use self::busiest::{busiest_directories, busiest_files, same_paths};
use crate::atlas::{Atlas, EndCause, Moment, ROOT, Row, RowGroup, RowOp};
use crate::format::{Fop, RecordKind};

/// The lengths that a chart's bars may have, short of whole weeks.
const STEP_SECONDS: [u64; 15] =
    [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600];
const WEEK_SECONDS: u64 = 7 * 24 * 3600;

/// How much detail to report.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// How many directories and files to name.
    pub top: usize,
    /// Count what lies deeper than this towards its ancestor at this depth.
    pub depth: Option<usize>,
    /// The most bars in the chart of activity.
    pub bars: u64,
}

/// Records by type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the types of record")]
pub struct Counts {
    pub entry: u64,
    pub meta: u64,
    pub data: u64,
}

/// The records of a window that passed the filter, counted as each brick logged them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// All of them.
    pub total: Counts,
    /// By operation, most first. DATA, and META of version 1.0, have no fop.
    pub operations: Vec<(RecordKind, Option<Fop>, u64)>,
    /// By brick.
    pub bricks: Vec<(Arc<Path>, Counts)>,
    /// The changelogs read.
    pub files: u64,
    /// Their size, unpacked.
    pub bytes: u64,
    /// The earliest and latest opening or rollover time of those changelogs.
    pub span: Option<(u64, u64)>,
    /// By the time of rollover: the start of each bar, and its records.
    pub activity: Vec<(u64, Counts)>,
    /// The length of a bar.
    pub step_seconds: u64,
    /// The records in changelogs that have no time, and so are in no bar.
    pub untimed: u64,
    /// The directories with the most records about the names and files in them, or about
    /// themselves.
    pub directories: Vec<Busy>,
    /// The files with the most records. Inodes that ended under one name count as one file.
    pub files_by_records: Vec<Busy>,
    /// The names and inodes that differ between the window's start and its end.
    pub net_operations: u64,
    /// The inodes that were made and removed again in the window.
    pub short_lived: u64,
    /// The records whose path starts with `<gfid:…>`.
    pub unresolved: u64,
}

/// A busy directory or file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Busy {
    /// Its path at the end of the window, or its last.
    pub path: Vec<u8>,
    /// Its GFID; of several under one name, the last.
    pub gfid: Uuid,
    /// Its records.
    pub records: u64,
}

impl Counts {
    /// Records of all types.
    pub fn all(&self) -> u64 {
        self.entry + self.meta + self.data
    }

    fn add(&mut self, other: Counts) {
        self.entry += other.entry;
        self.meta += other.meta;
        self.data += other.data;
    }
}

/// An inode's own records.
#[derive(Clone, Copy, Default)]
struct InodeTally {
    own: u32,
    has_data: bool,
    has_meta: bool,
}

/// Counts the window of `atlas`.
pub fn stats(atlas: &Atlas, detail: Detail) -> Stats {
    let same_paths = same_paths(atlas);
    let of_inodes = || {
        let tallies = tally(atlas);
        rayon::join(
            || busiest_files(atlas, &same_paths, &tallies, detail.top),
            || net(atlas, &tallies),
        )
    };
    let of_rows = || {
        rayon::join(
            || count_records(atlas, detail.bars),
            || busiest_directories(atlas, &same_paths, detail),
        )
    };
    let (of_inodes, (stats, (directories, unresolved))) = rayon::join(of_inodes, of_rows);
    let (files_by_records, (net_operations, short_lived)) = of_inodes;
    Stats { directories, files_by_records, unresolved, net_operations, short_lived, ..stats }
}

fn chosen<'a>(atlas: &'a Atlas, group: &'a RowGroup) -> impl Iterator<Item = (Moment, Row)> {
    let rows =
        group.rows.clone().zip(atlas.ledger.rows_of(group)).filter(|(_, row)| row.is_chosen());
    rows.map(|(id, &row)| (atlas.sequence.moment(id), row))
}

fn count_records(atlas: &Atlas, bars: u64) -> Stats {
    let bricks = atlas.ledger.bricks.iter().map(|brick| (brick.clone(), Counts::default()));
    let mut stats = Stats { bricks: bricks.collect(), ..Stats::default() };
    let mut operations: HashMap<(RecordKind, Option<Fop>), u64> = HashMap::new();
    let mut by_time: BTreeMap<u64, Counts> = BTreeMap::new();
    for group in atlas.ledger.groups_within() {
        let mut counts = Counts::default();
        for (_, row) in chosen(atlas, group) {
            *operations.entry((row.kind(), row.fop())).or_default() += 1;
            counts.entry += u64::from(row.kind() == RecordKind::Entry);
            counts.meta += u64::from(row.kind() == RecordKind::Meta);
            counts.data += u64::from(row.kind() == RecordKind::Data);
        }
        stats.total.add(counts);
        stats.bricks[group.origin.brick_number].1.add(counts);
        stats.files += u64::from(group.offset == 0);
        stats.bytes += group.size_bytes;
        for time in group.origin.opened_at.into_iter().chain(group.origin.rolled_at) {
            let (first, last) = stats.span.unwrap_or((time, time));
            stats.span = Some((first.min(time), last.max(time)));
        }
        match group.origin.rolled_at.or(group.origin.opened_at) {
            _ if counts.all() == 0 => {}
            Some(time) => by_time.entry(time).or_default().add(counts),
            None => stats.untimed += counts.all(),
        }
    }
    stats.operations = operations.into_iter().map(|((kind, fop), it)| (kind, fop, it)).collect();
    stats.operations.sort_by_key(|&(kind, fop, count)| (Reverse(count), kind.name(), fop));
    (stats.step_seconds, stats.activity) =
        chart(&by_time, bars.max(2), usual_rollover_seconds(atlas));
    stats
}

/// The usual time between rollovers. Bars must not be shorter, or a steady load would show as
/// bursts.
fn usual_rollover_seconds(atlas: &Atlas) -> u64 {
    let length = |group: &RowGroup| group.origin.rolled_at?.checked_sub(group.origin.opened_at?);
    let mut lengths: Vec<u64> = atlas.ledger.groups_within().filter_map(length).collect();
    lengths.sort_unstable();
    // Without an HTIME index, an idle time looks like one long interval. So this takes the lower
    // quartile, and at most a minute.
    lengths.get(lengths.len() / 4).map_or(1, |&seconds| seconds.min(60))
}

fn chart(by_time: &BTreeMap<u64, Counts>, bars: u64, shortest: u64) -> (u64, Vec<(u64, Counts)>) {
    let Some((&first, &last)) = by_time.keys().next().zip(by_time.keys().next_back()) else {
        return (0, Vec::new());
    };
    let fits = |step: &u64| *step >= shortest && last / step - first / step < bars;
    let weeks = (last - first).div_ceil((bars - 1) * WEEK_SECONDS).max(1);
    let step = STEP_SECONDS.into_iter().find(fits).unwrap_or(weeks * WEEK_SECONDS);
    let starts = (first / step..=last / step).map(|bar| (bar * step, Counts::default()));
    let mut activity: Vec<(u64, Counts)> = starts.collect();
    for (time, &counts) in by_time {
        activity[(time / step - first / step) as usize].1.add(counts);
    }
    (step, activity)
}

fn tally(atlas: &Atlas) -> Vec<InodeTally> {
    let mut tallies = vec![InodeTally::default(); atlas.ledger.symbols.inode_count()];
    for (_, row) in atlas.ledger.groups_within().flat_map(|group| chosen(atlas, group)) {
        tallies[atlas.whole_file(row.inode) as usize].own += 1;
        tallies[row.inode as usize].has_data |= row.op() == RowOp::Data;
        tallies[row.inode as usize].has_meta |= row.op() == RowOp::Meta;
    }
    tallies
}

/// Counts the net operations and the short-lived inodes. There is one operation for each name
/// gained, lost or changed, and at most one DATA and one META for each inode that survives.
fn net(atlas: &Atlas, tallies: &[InodeTally]) -> (u64, u64) {
    let Atlas { intervals, sequence, .. } = atlas;
    let (mut operations, mut short_lived) = (0, 0);
    let is_chosen = |inode| tallies[atlas.whole_file(inode) as usize].own > 0;
    for (inode, tally) in (0..).zip(tallies).filter(|&(inode, _)| is_chosen(inode)) {
        let (mut gained, mut lost, mut lives) = (0, 0, inode == ROOT || !intervals.is_named(inode));
        for interval in intervals.of_inode(inode).map(|id| &intervals[id]) {
            let (was, is) = (interval.covers(sequence.start), interval.covers(sequence.end));
            gained += u64::from(is && !was);
            lost += u64::from(was && !is && interval.end_cause != EndCause::Replaced);
            lives |= is;
        }
        let is_new = intervals.inode(inode).is_made_in_log
            && intervals.inode(inode).first_seen > sequence.start;
        operations += gained.max(lost);
        if lives {
            operations += u64::from(tally.has_data) + u64::from(tally.has_meta);
        }
        short_lived += u64::from(is_new && !lives);
    }
    (operations, short_lived)
}
