//! One order for the records of several bricks.
//!
//! What several bricks logged alike is one event, and comes after everything that any of them
//! logged before it. Otherwise bricks take turns by rollover time.

use rayon::slice::ParallelSliceMut;

use super::Scope;
use super::ledger::{Ledger, Page, RowId};

/// The state of the tree after this many events. The n-th event happens at moment n.
pub(crate) type Moment = u32;
pub(crate) const BEFORE_LOG: Moment = 0;
pub(crate) const NEVER: Moment = Moment::MAX;

/// How far apart the changelogs may lie in which two bricks log one operation.
const SLACK_SECONDS: u64 = 5;

#[derive(Debug, Default)]
pub(crate) struct Sequence {
    /// The moments at which the window opens and closes.
    pub start: Moment,
    pub end: Moment,
    pub last: Moment,
    /// With one brick, the order is that of the rows.
    merged: Option<Merged>,
}

#[derive(Debug, Default)]
struct Merged {
    /// A row for each event.
    order: Vec<RowId>,
    moments: Vec<Moment>,
    /// The rows of one event form a ring.
    twins: Vec<RowId>,
    /// The events that every brick logged.
    barriers: Vec<Moment>,
}

impl Sequence {
    pub(super) fn of(ledger: &Ledger) -> Self {
        if ledger.bricks.len() > 1 {
            return Merger::new(ledger).run();
        }
        let last = ledger.rows.len() as Moment;
        let first_page = ledger.pages.iter().find(|page| page.scope != Scope::Before);
        let start = first_page.map_or(last, |page| page.rows.start);
        let end = ledger.pages_within().last().map_or(start, |page| page.rows.end);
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
    pub fn witnesses(&self, moment: Moment) -> impl Iterator<Item = RowId> {
        ring(self.merged.as_ref().map_or(&[], |merged| &merged.twins), self.row(moment))
    }

    /// Whether one brick logged both events.
    pub(super) fn share_brick(&self, ledger: &Ledger, first: Moment, second: Moment) -> bool {
        let bricks = |moment| self.witnesses(moment).map(|row| ledger.origin(row).brick_number);
        self.merged.is_none()
            || first == BEFORE_LOG
            || bricks(first).any(|brick| bricks(second).any(|other| other == brick))
    }

    /// Whether `first` is known to precede `second`, and is not merely put before it.
    pub fn precedes(&self, ledger: &Ledger, first: Moment, second: Moment) -> bool {
        let Some(Merged { barriers, .. }) = &self.merged else { return first < second };
        let barriers_before = |moment| barriers.partition_point(|&barrier| barrier < moment);
        let origin = |moment| ledger.origin(self.row(moment));
        first < second
            && (self.share_brick(ledger, first, second)
                || barriers_before(first) < barriers_before(second)
                || origin(first).rolled_at.is_some_and(|at| Some(at) <= origin(second).opened_at))
    }
}

fn ring(twins: &[RowId], first: RowId) -> impl Iterator<Item = RowId> {
    let next = move |&row: &RowId| twins.get(row as usize).copied().filter(|&next| next != first);
    std::iter::successors(Some(first), next)
}

/// Within a few seconds, a brick's n-th record of one wording is another brick's n-th.
fn find_twins(ledger: &Ledger) -> Vec<RowId> {
    let all = (0..).zip(&ledger.rows).filter(|(_, row)| row.is_entry());
    let wording = all.map(|(id, row)| ((row.place, row.inode, row.verb(), row.new_place()), id));
    let mut entries: Vec<(_, RowId)> = wording.collect();
    entries.par_sort_unstable();
    let mut twins: Vec<RowId> = (0..ledger.rows.len() as RowId).collect();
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
                Some(&event) => twins.swap(event as usize, row as usize),
                None => events.push(row),
            }
            *next += 1;
        }
    }
    twins
}

struct Merger<'a> {
    ledger: &'a Ledger,
    merged: Merged,
    /// For each brick, the rows that are not yet in the order, latest page first.
    pending: Vec<Vec<std::ops::Range<RowId>>>,
}

impl<'a> Merger<'a> {
    fn new(ledger: &'a Ledger) -> Self {
        let mut pending = vec![Vec::new(); ledger.bricks.len()];
        for page in ledger.pages.iter().rev().filter(|page| !page.rows.is_empty()) {
            pending[page.origin.brick_number].push(page.rows.clone());
        }
        let moments = vec![BEFORE_LOG; ledger.rows.len()];
        let merged = Merged { twins: find_twins(ledger), moments, ..Merged::default() };
        Merger { ledger, merged, pending }
    }

    fn run(mut self) -> Sequence {
        // After a clock went back, an early name can follow a changelog of the window.
        let mut has_begun = vec![false; self.pending.len()];
        let start = self.take_pages(|page| {
            has_begun[page.origin.brick_number] |= page.scope != Scope::Before;
            !has_begun[page.origin.brick_number]
        });
        let end = self.take_pages(|page| page.scope == Scope::Within);
        let last = self.take_pages(|_| true);
        Sequence { start, end, last, merged: Some(self.merged) }
    }

    fn take_pages(&mut self, mut is_due: impl FnMut(&Page) -> bool) -> Moment {
        for page in self.ledger.pages.iter().filter(|page| is_due(page)) {
            self.take_rows(page.origin.brick_number, page.rows.end);
        }
        self.merged.order.len() as Moment
    }

    fn head(&self, brick: usize) -> RowId {
        self.pending[brick].last().map_or(RowId::MAX, |rows| rows.start)
    }

    /// Takes a brick's rows below `limit`, and what other bricks logged before their twins.
    fn take_rows(&mut self, brick: usize, limit: RowId) {
        let mut waiting = vec![(brick, limit)];
        while let Some(&(brick, limit)) = waiting.last() {
            let row = self.head(brick);
            if row >= limit {
                waiting.pop();
                continue;
            }
            if self.merged.moments[row as usize] == BEFORE_LOG {
                let twins = ring(&self.merged.twins, row).skip(1);
                let mut twins = twins.map(|twin| (self.ledger.origin(twin).brick_number, twin));
                // Bricks can log concurrent operations in opposite orders. Then one must give way.
                let lags = |&(other, twin): &(usize, RowId)| {
                    self.head(other) < twin && waiting.iter().all(|&(brick, _)| brick != other)
                };
                if let Some(laggard) = twins.find(lags) {
                    waiting.push(laggard);
                    continue;
                }
                drop(twins);
                self.take_event(row);
            }
            self.pending[brick].pop_if(|rows| {
                rows.start += 1;
                rows.start == rows.end
            });
        }
    }

    fn take_event(&mut self, row: RowId) {
        let Merged { order, moments, twins, barriers } = &mut self.merged;
        order.push(row);
        let moment = order.len() as Moment;
        ring(twins, row).for_each(|twin| moments[twin as usize] = moment);
        if ring(twins, row).count() == self.pending.len() {
            barriers.push(moment);
        }
    }
}
