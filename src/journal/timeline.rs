//! Merging a brick's HTIME indexes with the changelog files on disk, and finding the gaps. No I/O.

use std::cmp::Ordering;
use std::path::PathBuf;

use hashbrown::HashMap;

use super::GapCause;
use crate::format::ParseError;
use crate::format::htime::{Rollover, rollovers};

/// How far a brick's history has been read.
///
/// An epoch alone would not do: an index omits a file at every restart, may list one twice, and
/// goes backwards with the clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Position {
    /// The start time in the name of the index being read.
    pub(crate) index: Option<u64>,
    pub(crate) index_offset: u64,
    /// The time of the entry that ends at `index_offset`, to tell if the index was replaced.
    pub(crate) index_epoch: Option<u64>,
    pub(crate) epoch: Option<u64>,
    pub(crate) last_file: Option<u64>,
    pub(crate) newest_file: Option<u64>,
    pub(crate) unlisted_seen: Vec<u64>,
}

/// The unread part of an index.
pub(super) struct Index<'a> {
    pub path: PathBuf,
    pub start: u64,
    pub offset: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// An index begins.
    Index {
        start: u64,
    },
    /// An entry of the index. Its file is to be read if `is_readable`.
    Listed {
        rollover: Rollover,
        is_readable: bool,
    },
    /// A file that no index lists.
    Unlisted {
        epoch: u64,
    },
    /// Bytes of the index that hold no entry.
    Skipped {
        end: u64,
    },
    Gap {
        from: Option<u64>,
        to: Option<u64>,
        cause: Box<GapCause>,
    },
}

impl Step {
    /// The epoch of the file to read for this step.
    pub fn file(&self) -> Option<u64> {
        match *self {
            Step::Listed { rollover, is_readable: true } => Some(rollover.epoch),
            Step::Unlisted { epoch } => Some(epoch),
            _ => None,
        }
    }

    pub fn epoch(&self) -> Option<u64> {
        match *self {
            Step::Listed { rollover, .. } => Some(rollover.epoch),
            Step::Unlisted { epoch } => Some(epoch),
            _ => None,
        }
    }

    pub fn gap(from: Option<u64>, to: Option<u64>, cause: GapCause) -> Step {
        Step::Gap { from, to, cause: cause.into() }
    }
}

impl Position {
    /// The time of the last rollover that was read, empty ones included.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// Whether its index still has the entry that it follows. `bytes` begin at `offset` of that
    /// index, at least one entry before the position.
    pub(super) fn is_in(&self, bytes: &[u8], offset: u64) -> bool {
        let Some(known) = bytes.get(..(self.index_offset - offset) as usize) else { return false };
        let last = rollovers(known, offset).last().and_then(Result::ok);
        let epoch = self.index_epoch.filter(|_| self.index_offset > 0);
        epoch.is_none() || last.map(|rollover| rollover.epoch) == epoch
    }

    /// Files that have been read, and could be taken for ones that a restart has left.
    pub(super) fn files_seen(&self) -> impl Iterator<Item = u64> {
        self.unlisted_seen.iter().copied().chain(self.last_file)
    }

    /// Of two positions in one history, the later has the greater rank, even if a clock went back.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.index, self.index_offset, self.unlisted_seen.len(), self.epoch)
    }

    pub(super) fn advance(&mut self, step: &Step) {
        match *step {
            Step::Index { start } => {
                (self.index, self.index_offset, self.index_epoch) = (Some(start), 0, None);
                self.epoch = Some(start);
            }
            Step::Listed { rollover, .. } => {
                (self.index_offset, self.index_epoch) = (rollover.end, Some(rollover.epoch));
                self.passed(rollover.epoch, rollover.has_file);
            }
            Step::Unlisted { epoch } => {
                // With no index yet, every file is unlisted, and `last_file` alone shows which have
                // been read. Recording each would make the position grow without limit.
                self.unlisted_seen.extend(self.index.map(|_| epoch));
                self.passed(epoch, true);
            }
            Step::Skipped { end } => (self.index_offset, self.index_epoch) = (end, None),
            Step::Gap { .. } => {}
        }
    }

    fn passed(&mut self, epoch: u64, has_file: bool) {
        self.epoch = Some(epoch);
        if has_file {
            self.last_file = Some(epoch);
            self.newest_file = self.newest_file.max(Some(epoch));
        }
    }
}

/// The steps that follow `position`. `on_disk` holds, in order, the epochs of the files not yet
/// read.
pub(super) fn steps(
    position: &Position,
    indexes: &[Index<'_>],
    on_disk: &[u64],
    exists: impl Fn(u64) -> bool,
) -> Vec<Step> {
    let mut listings: HashMap<u64, u64> = HashMap::new();
    for index in indexes {
        for rollover in rollovers(index.bytes, index.offset).flatten().filter(|r| r.has_file) {
            *listings.entry(rollover.epoch).or_default() += 1;
        }
    }
    let unlisted = on_disk.iter().copied().filter(|epoch| !listings.contains_key(epoch));
    let mut builder = Builder {
        unlisted: unlisted.rev().collect(),
        position: position.clone(),
        steps: Vec::new(),
        open_gap: None,
    };
    for index in indexes {
        if builder.position.index != Some(index.start) {
            builder.begin_index(index.start);
        }
        for entry in rollovers(index.bytes, index.offset) {
            match entry {
                Ok(rollover) => {
                    let later = listings.get_mut(&rollover.epoch).filter(|_| rollover.has_file);
                    let is_listed_again = later.is_some_and(|count| {
                        *count -= 1;
                        *count > 0
                    });
                    builder.listed(rollover, is_listed_again, position, &exists);
                }
                Err(ParseError::Broken(damage)) => {
                    builder.gap(None, GapCause::Damaged { file: index.path.clone(), damage });
                    builder.push(Step::Skipped { end: damage.offset + damage.skipped_bytes });
                }
                Err(ParseError::Unfinished { .. }) => {}
            }
        }
    }
    builder.unlisted_through(u64::MAX);
    builder.steps
}

/// Like [`steps`], from whole indexes and all files, those before `position` included. `None` if
/// the indexes do not hold that position.
pub(super) fn steps_of_whole(
    position: &Position,
    indexes: &[Index<'_>],
    on_disk: &[u64],
) -> Option<Vec<Step>> {
    let is_held = match position.index {
        Some(start) => indexes.iter().any(|it| it.start == start && position.is_in(it.bytes, 0)),
        None => indexes.is_empty() || position.epoch.is_none(),
    };
    let mut seen: hashbrown::HashSet<u64> = position.files_seen().collect();
    let mut unread = Vec::new();
    for index in is_held.then_some(indexes)? {
        let offset = match Some(index.start).cmp(&position.index) {
            Ordering::Less => index.bytes.len(),
            Ordering::Equal => position.index_offset as usize,
            Ordering::Greater => 0,
        };
        let (read, bytes) = index.bytes.split_at(offset);
        seen.extend(rollovers(read, 0).flatten().filter(|it| it.has_file).map(|it| it.epoch));
        let rest = Index { path: index.path.clone(), offset: offset as u64, bytes, ..*index };
        unread.extend((Some(index.start) >= position.index).then_some(rest));
    }
    let is_new = |&epoch: &u64| Some(epoch) >= position.epoch && !seen.contains(&epoch);
    let new: Vec<u64> = on_disk.iter().copied().filter(is_new).collect();
    Some(steps(position, &unread, &new, |epoch| on_disk.binary_search(&epoch).is_ok()))
}

struct Builder {
    /// The epochs of the files that no index lists, latest first.
    unlisted: Vec<u64>,
    position: Position,
    steps: Vec<Step>,
    /// Where the last gap is in `steps`, until a file follows it. A run of missing files, or of
    /// overwrites of one file, extends that gap so that it is reported once.
    open_gap: Option<usize>,
}

impl Builder {
    fn push(&mut self, step: Step) {
        self.position.advance(&step);
        self.open_gap = self.open_gap.filter(|_| step.file().is_none());
        self.steps.push(step);
    }

    fn gap(&mut self, until: Option<u64>, new: GapCause) {
        if let Some(Step::Gap { to, cause, .. }) = self.open_gap.map(|at| &mut self.steps[at]) {
            match (&mut **cause, &new) {
                (GapCause::Missing { count, .. }, GapCause::Missing { .. }) => {
                    (*to, *count) = (until, *count + 1);
                    return;
                }
                (GapCause::Overwritten { epoch, times }, GapCause::Overwritten { .. })
                    if Some(*epoch) == until =>
                {
                    *times += 1;
                    return;
                }
                _ => {}
            }
        }
        self.open_gap = Some(self.steps.len());
        self.steps.push(Step::gap(self.position.epoch, until, new));
    }

    fn begin_index(&mut self, start: u64) {
        self.unlisted_through(start);
        if self.position.index.is_some() {
            self.gap(Some(start), GapCause::ChangelogOff);
        }
        self.push(Step::Index { start });
    }

    fn listed(
        &mut self,
        rollover: Rollover,
        is_listed_again: bool,
        start: &Position,
        exists: impl Fn(u64) -> bool,
    ) {
        let epoch = rollover.epoch;
        self.unlisted_through(epoch);
        if let Some(before) = self.position.epoch.filter(|&before| epoch < before) {
            self.steps.push(Step::gap(Some(epoch), Some(before), GapCause::ClockWentBack));
        }
        // Rollovers in the same second share a file name, so only the last one's file survives.
        if is_listed_again || (rollover.has_file && start.last_file == Some(epoch)) {
            self.gap(Some(epoch), GapCause::Overwritten { epoch, times: 1 });
        }
        let mut is_readable = rollover.has_file && !is_listed_again;
        if is_readable && !exists(epoch) {
            is_readable = false;
            self.gap(Some(epoch), GapCause::Missing { first_epoch: epoch, count: 1 });
        }
        self.push(Step::Listed { rollover, is_readable });
    }

    fn unlisted_through(&mut self, limit: u64) {
        while let Some(epoch) = self.unlisted.pop_if(|epoch| *epoch <= limit) {
            // A file that the index omits was left by a brick restart. The gap comes first: a
            // reader that saved its position after the file and then crashed would never report it.
            if self.position.index.is_some() {
                self.gap(Some(epoch), GapCause::BrickRestart);
            }
            self.push(Step::Unlisted { epoch });
        }
    }
}
