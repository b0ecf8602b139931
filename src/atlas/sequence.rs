//! One order for the records of several bricks.
//!
//! Identical ENTRY records from several bricks are one event, which comes after everything that any
//! of those bricks logged before it. Other records are ordered by their changelogs' rollover times.

use rayon::slice::ParallelSliceMut;

use super::WindowScope;
use super::ledger::{Ledger, RowGroup, RowId};

/// A position in the merged order of events, not a clock time. The n-th event happens at moment n,
/// and the tree "at moment n" includes its effect.
pub(crate) type Moment = u32;
pub(crate) const BEFORE_LOG: Moment = 0;
pub(crate) const NEVER: Moment = Moment::MAX;

/// How far apart the changelogs may lie in which two bricks log one operation.
const SLACK_SECONDS: u64 = 5;

#[derive(Debug, Default)]
pub(crate) struct Sequence {
    /// The moments at which the window opens and closes.
    pub start: Moment,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the commands read it"))]
    pub end: Moment,
    pub last: Moment,
    /// With one brick, the order is that of the rows.
    merged: Option<MergedOrder>,
}

#[derive(Debug, Default)]
struct MergedOrder {
    /// A row for each event.
    order: Vec<RowId>,
    moments: Vec<Moment>,
    /// For each row, the next row of the same event, as a circular list.
    duplicates: Vec<RowId>,
    /// The events that every brick logged.
    barriers: Vec<Moment>,
}

impl Sequence {
    pub(super) fn of(ledger: &Ledger) -> Self {
        if ledger.bricks.len() > 1 {
            return Merger::new(ledger).run();
        }
        let last = ledger.rows.len() as Moment;
        let first_group = ledger.groups.iter().find(|group| group.scope != WindowScope::Before);
        let start = first_group.map_or(last, |group| group.rows.start);
        let end = ledger.groups_within().last().map_or(start, |group| group.rows.end);
        debug_assert!(start <= end && end <= last);
        Sequence { start, end, last, merged: None }
    }

    #[inline]
    pub fn row(&self, moment: Moment) -> RowId {
        self.merged.as_ref().map_or(moment - 1, |merged| merged.order[moment as usize - 1])
    }

    #[inline]
    pub fn moment(&self, row: RowId) -> Moment {
        self.merged.as_ref().map_or(row + 1, |merged| merged.moments[row as usize])
    }

    /// The rows in which bricks logged the event at `moment`.
    pub fn rows_at(&self, moment: Moment) -> impl Iterator<Item = RowId> {
        ring(self.merged.as_ref().map_or(&[], |merged| &merged.duplicates), self.row(moment))
    }

    /// Whether one brick logged both events.
    pub(super) fn share_brick(&self, ledger: &Ledger, first: Moment, second: Moment) -> bool {
        let bricks = |moment| self.rows_at(moment).map(|row| ledger.origin(row).brick_number);
        self.merged.is_none()
            || first == BEFORE_LOG
            || bricks(first).any(|brick| bricks(second).any(|other| other == brick))
    }

    /// Whether `first` really happened before `second`. The merged order alone does not prove that,
    /// since it also orders events of different bricks that may have been concurrent.
    pub fn precedes(&self, ledger: &Ledger, first: Moment, second: Moment) -> bool {
        let Some(MergedOrder { barriers, .. }) = &self.merged else { return first < second };
        let barriers_before = |moment| barriers.partition_point(|&barrier| barrier < moment);
        let origin = |moment| ledger.origin(self.row(moment));
        first < second
            && (self.share_brick(ledger, first, second)
                || barriers_before(first) < barriers_before(second)
                || origin(first).rolled_at.is_some_and(|at| Some(at) <= origin(second).opened_at))
    }
}

fn ring(duplicates: &[RowId], first: RowId) -> impl Iterator<Item = RowId> {
    let next =
        move |&row: &RowId| duplicates.get(row as usize).copied().filter(|&next| next != first);
    std::iter::successors(Some(first), next)
}

/// Links the rows in which different bricks logged the same operation. Among identical records, a
/// brick's n-th is matched with another brick's n-th, unless their changelogs are more than
/// `SLACK_SECONDS` apart.
fn find_duplicates(ledger: &Ledger) -> Vec<RowId> {
    let all = (0..).zip(&ledger.rows).filter(|(_, row)| row.is_entry());
    let keyed = all.map(|(id, row)| ((row.place, row.inode, row.op(), row.new_place()), id));
    let mut entries: Vec<(_, RowId)> = keyed.collect();
    entries.par_sort_unstable();
    let mut duplicates: Vec<RowId> = (0..ledger.rows.len() as RowId).collect();
    let (mut events, mut matched) = (Vec::new(), vec![0; ledger.bricks.len()]);
    for alike in entries.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
        events.clear();
        matched.fill(0);
        for &(_, row) in alike {
            let origin = ledger.origin(row);
            let is_long_past = |&event: &RowId| {
                let times = ledger.origin(event).rolled_at.zip(origin.opened_at);
                times.is_some_and(|(closed, opened)| closed + SLACK_SECONDS < opened)
            };
            let next = &mut matched[origin.brick_number];
            *next += events[*next..].iter().take_while(|event| is_long_past(event)).count();
            match events.get(*next) {
                Some(&event) => duplicates.swap(event as usize, row as usize),
                None => events.push(row),
            }
            *next += 1;
        }
    }
    duplicates
}

struct Merger<'a> {
    ledger: &'a Ledger,
    merged: MergedOrder,
    /// For each brick, the rows that are not yet in the order, latest row group first.
    pending: Vec<Vec<std::ops::Range<RowId>>>,
}

impl<'a> Merger<'a> {
    fn new(ledger: &'a Ledger) -> Self {
        let mut pending = vec![Vec::new(); ledger.bricks.len()];
        for group in ledger.groups.iter().rev().filter(|group| !group.rows.is_empty()) {
            pending[group.origin.brick_number].push(group.rows.clone());
        }
        let moments = vec![BEFORE_LOG; ledger.rows.len()];
        let merged =
            MergedOrder { duplicates: find_duplicates(ledger), moments, ..MergedOrder::default() };
        Merger { ledger, merged, pending }
    }

    fn run(mut self) -> Sequence {
        // After a clock went back, a changelog whose time is before the window can follow one that
        // is within it. It must not be moved ahead of that one.
        let mut has_begun = vec![false; self.pending.len()];
        let start = self.take_groups(|group| {
            has_begun[group.origin.brick_number] |= group.scope != WindowScope::Before;
            !has_begun[group.origin.brick_number]
        });
        let end = self.take_groups(|group| group.scope == WindowScope::Within);
        let last = self.take_groups(|_| true);
        Sequence { start, end, last, merged: Some(self.merged) }
    }

    fn take_groups(&mut self, mut is_due: impl FnMut(&RowGroup) -> bool) -> Moment {
        for group in self.ledger.groups.iter().filter(|group| is_due(group)) {
            self.take_rows(group.origin.brick_number, group.rows.end);
        }
        self.merged.order.len() as Moment
    }

    fn head(&self, brick: usize) -> RowId {
        self.pending[brick].last().map_or(RowId::MAX, |rows| rows.start)
    }

    /// Appends a brick's rows below `limit` to the order. Before a row that other bricks logged
    /// too, it appends what those bricks logged earlier.
    fn take_rows(&mut self, brick: usize, limit: RowId) {
        let mut waiting = vec![(brick, limit)];
        while let Some(&(brick, limit)) = waiting.last() {
            let row = self.head(brick);
            if row >= limit {
                waiting.pop();
                continue;
            }
            if self.merged.moments[row as usize] == BEFORE_LOG {
                let duplicates = ring(&self.merged.duplicates, row).skip(1);
                let mut duplicates = duplicates
                    .map(|duplicate| (self.ledger.origin(duplicate).brick_number, duplicate));
                // Bricks can log concurrent operations in opposite orders. A brick that is already
                // waiting is not waited for, or this would never end.
                let lags = |&(other, duplicate): &(usize, RowId)| {
                    self.head(other) < duplicate && waiting.iter().all(|&(brick, _)| brick != other)
                };
                if let Some(laggard) = duplicates.find(lags) {
                    waiting.push(laggard);
                    continue;
                }
                drop(duplicates);
                self.take_event(row);
            }
            self.pending[brick].pop_if(|rows| {
                rows.start += 1;
                rows.start == rows.end
            });
        }
    }

    fn take_event(&mut self, row: RowId) {
        let MergedOrder { order, moments, duplicates, barriers } = &mut self.merged;
        order.push(row);
        let moment = order.len() as Moment;
        ring(duplicates, row).for_each(|duplicate| moments[duplicate as usize] = moment);
        if ring(duplicates, row).count() == self.pending.len() {
            barriers.push(moment);
        }
    }
}
