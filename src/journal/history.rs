//! One brick's changelogs in time order, with the gaps between them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::{LogLocation, OpenedLog};
use super::discover::{FoundBy, FoundFile};
use super::layout::{self, Role};
use super::piece::Ending;
use super::timeline::{self, Index, Position, Step};
use super::{Finding, Gap, GapCause, NoteKind, Origin, TimeRange, index, overwrite};
use crate::format::HEADER_BYTES;
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
#[cfg(feature = "cli")]
use crate::format::htime::{Rollover, rollovers};

/// One brick's changelogs.
#[derive(Debug)]
pub struct History {
    pub(super) folder: PathBuf,
    brick: Arc<Path>,
    pub(super) items: Vec<HistoryItem>,
    span: Option<(u64, u64)>,
    /// When its first changelog was opened, or a guess at that.
    start: Option<u64>,
    /// Each index, by the time in its name.
    indexes: Vec<(u64, Arc<Vec<u8>>)>,
    /// It was found as a folder or archive, and not as single files.
    pub(super) is_whole: bool,
    pub(super) is_only_open_file: bool,
    /// Every file, whatever range was asked for.
    pub(super) found: Arc<[FoundFile]>,
}

#[derive(Debug)]
pub(super) enum HistoryItem {
    File {
        origin: Origin,
        location: LogLocation,
        ending: Ending,
    },
    Finding(Finding),
    /// What comes before has been read up to this position. Only a resumed history has these.
    Rolled(Box<Position>),
}

impl History {
    /// The brick, or the folder that stands for it.
    pub fn brick(&self) -> &Path {
        &self.brick
    }

    /// The first and last time that the history knows of, whatever range was asked for.
    pub fn span(&self) -> Option<(u64, u64)> {
        self.span
    }

    /// Without an HTIME index, a missing file cannot be noticed.
    pub fn has_index(&self) -> bool {
        !self.indexes.is_empty()
    }

    /// The files of the range, in order.
    pub fn files(&self) -> impl Iterator<Item = &Origin> {
        self.items.iter().filter_map(|item| match item {
            HistoryItem::File { origin, .. } => Some(origin),
            _ => None,
        })
    }

    /// The top of the brick that the files lie in, however the path to them was spelled. Copies
    /// have none.
    pub fn top(&self) -> Option<PathBuf> {
        if self.folder.ends_with(layout::IN_BRICK) && *self.brick != self.folder {
            return self.brick.canonicalize().ok();
        }
        let folder = self.folder.canonicalize().ok()?;
        Some(layout::brick_of(&folder).to_owned()).filter(|brick| *brick != folder)
    }

    /// What a cursor calls the brick, however the path to it was spelled.
    pub(crate) fn key(&self) -> PathBuf {
        let brick = self.brick();
        self.top().or_else(|| brick.canonicalize().ok()).unwrap_or_else(|| brick.into())
    }

    /// Whether the range has a file with more than a header.
    #[cfg(feature = "cli")]
    pub(crate) fn has_records(&self) -> bool {
        self.items.iter().any(|item| {
            matches!(item, HistoryItem::File { location, ending, .. }
                if *ending == Ending::Closed || location.size() > HEADER_BYTES)
        })
    }

    /// The start time and the valid entries of each index, whatever range was asked for.
    #[cfg(feature = "cli")]
    pub(crate) fn indexes(&self) -> impl Iterator<Item = (u64, impl Iterator<Item = Rollover>)> {
        self.indexes.iter().map(|(start, bytes)| (*start, rollovers(bytes, 0).flatten()))
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.items.iter().filter_map(|item| match item {
            HistoryItem::Finding(finding) => Some(finding),
            _ => None,
        })
    }

    /// With `from`, it holds only what follows that position, and says when each later one is
    /// reached.
    pub(super) fn build(
        number: usize,
        folder: PathBuf,
        found: Arc<[FoundFile]>,
        range: TimeRange,
        from: Option<&Position>,
    ) -> History {
        let mut history = History {
            brick: layout::brick_of(&folder).into(),
            folder,
            items: Vec::new(),
            span: None,
            start: None,
            indexes: Vec::new(),
            is_whole: found.iter().any(|file| file.found_by == FoundBy::Listing),
            is_only_open_file: matches!(
                found[..],
                [FoundFile { role: Role::Open, found_by: FoundBy::Argument, .. }]
            ),
            found: found.clone(),
        };
        let mut indexes: BTreeMap<u64, (PathBuf, Arc<Vec<u8>>)> = BTreeMap::new();
        let mut dated: BTreeMap<u64, Vec<FoundFile>> = BTreeMap::new();
        let mut undated = Vec::new();
        for file in found.iter().cloned() {
            match (file.role, &file.location, layout::epoch_in_name(&file.path)) {
                (Role::Index(start), LogLocation::Opened(OpenedLog::Memory(bytes)), _) => {
                    // After an upgrade there can be both `HTIME.N` and `HTIME.N.bak`. The brick has
                    // gone on writing to one of them, so the one with the later last entry is used.
                    let rank = |path: &Path, bytes: &[u8]| {
                        (index::last_epoch(bytes, 0), path.extension() != Some("bak".as_ref()))
                    };
                    let other = indexes.get(&start);
                    if other.is_none_or(|other| rank(&other.0, &other.1) <= rank(&file.path, bytes))
                    {
                        indexes.insert(start, (file.path, bytes.clone()));
                    }
                }
                (_, _, Some(epoch)) => add_unless_copy(dated.entry(epoch).or_default(), file),
                _ => add_unless_copy(&mut undated, file),
            }
        }
        history.indexes =
            indexes.iter().map(|(&start, (_, bytes))| (start, bytes.clone())).collect();
        let indexes = indexes.iter().map(|(&start, (path, bytes))| Index {
            path: path.clone(),
            start,
            offset: 0,
            bytes,
        });
        let on_disk: Vec<u64> = dated.keys().copied().collect();
        let (mut position, steps) = steps_from(from, &indexes.collect::<Vec<_>>(), &on_disk);
        let mut has_reached_end = true;
        for step in steps {
            let guessed = step.epoch().map(|epoch| epoch.saturating_sub(USUAL_ROLLOVER_SECONDS));
            let opened_at = position.epoch;
            position.advance(&step);
            history.start = history.start.or(guessed).or(position.epoch);
            if let Some(epoch) = position.epoch {
                let (first, last) = history.span.unwrap_or((epoch, epoch));
                history.span = Some((first.min(epoch), last.max(epoch)));
            }
            if let Step::Gap { from, to, cause } = step {
                if range.overlaps(from, to) {
                    history.items.push(HistoryItem::Finding(history.gap(from, to, *cause)));
                }
                continue;
            }
            let opened = opened_at.or(guessed);
            if from.is_some()
                && !(TimeRange { since: None, ..range }).overlaps(opened, position.epoch)
            {
                has_reached_end = false;
                break;
            } else if range.overlaps(opened, step.file()) {
                let files = step.file().and_then(|epoch| dated.remove(&epoch));
                for file in files.into_iter().flatten() {
                    history.add_file(number, file, opened_at, step.file());
                }
            }
            if from.is_some() && !matches!(step, Step::Skipped { .. }) {
                history.items.pop_if(|item| matches!(item, HistoryItem::Rolled(_)));
                history.items.push(HistoryItem::Rolled(position.clone().into()));
            }
        }
        // The open changelog of an older copy has long been read.
        has_reached_end &=
            from.is_none_or(|from| from.epoch <= position.epoch || from.rank() <= position.rank());
        undated.sort_by_key(|file| file.role == Role::Open);
        for file in undated.into_iter().filter(|_| has_reached_end) {
            history.add_undated(number, file, position.epoch, range);
        }
        if let Some(gap) = range.since.and_then(|since| history.gap_before(since)) {
            history.items.insert(0, HistoryItem::Finding(gap));
        }
        if from.is_some() {
            history.prepare_for_cursor(on_disk.last().copied());
        }
        history
    }

    /// A cursor must pass neither an unfinished record, nor files that have yet to be copied here.
    fn prepare_for_cursor(&mut self, newest_file: Option<u64>) {
        for item in &mut self.items {
            if let HistoryItem::File { ending: ending @ Ending::Open, .. } = item {
                *ending = Ending::Growing;
            }
        }
        let is_yet_to_come = |item: &HistoryItem| {
            matches!(item, HistoryItem::Finding(Finding::Gap(Gap {
                cause: GapCause::Missing { first_epoch, .. }, ..
            })) if newest_file.is_some_and(|newest| *first_epoch > newest))
        };
        let has_records = |item: &HistoryItem| matches!(item, HistoryItem::File { location, .. } if location.size() > HEADER_BYTES);
        if let Some(at) = self.items.iter().position(is_yet_to_come)
            && !self.items[at..].iter().any(has_records)
        {
            self.items.truncate(at + 1);
        }
    }

    /// The gap from `since` to the start of the history, if that is later.
    pub(crate) fn gap_before(&self, since: u64) -> Option<Finding> {
        let start = self.start.filter(|&start| since < start && self.is_whole)?;
        Some(self.gap(Some(since), Some(start), GapCause::BeforeHistory))
    }

    fn gap(&self, from: Option<u64>, to: Option<u64>, cause: GapCause) -> Finding {
        Finding::Gap(Gap { brick: self.brick.clone(), from, to, cause })
    }

    fn add_undated(&mut self, number: usize, file: FoundFile, last: Option<u64>, range: TimeRange) {
        if file.role != Role::Open {
            if range != TimeRange::default() {
                self.items.push(HistoryItem::Finding(Finding::note(&file.path, NoteKind::NoTime)));
            }
            return self.add_file(number, file, None, None);
        }
        // No record of the open file is later than its last write, or than its copying.
        let written_at = match &file.location {
            LogLocation::Opened(OpenedLog::Changing(open)) => {
                open.metadata().ok().and_then(|metadata| u64::try_from(metadata.mtime()).ok())
            }
            _ => None,
        };
        let closed_at = written_at.map(|at| at.max(last.unwrap_or(0)) + 1);
        if !range.is_over_at(last) && range.overlaps(last, closed_at) {
            self.add_file(number, file, last, None);
        }
    }

    fn add_file(
        &mut self,
        number: usize,
        file: FoundFile,
        opened: Option<u64>,
        rolled: Option<u64>,
    ) {
        // An empty pipe or file of any other name is a text log with no records.
        if matches!(file.role, Role::Other | Role::Crawl(_)) && file.location.size() == 0 {
            return;
        }
        let is_open = matches!(file.role, Role::Open | Role::Snapshot);
        let origin = Origin {
            brick_number: number,
            brick: self.brick.clone(),
            file: file.path,
            opened_at: opened,
            rolled_at: rolled,
        };
        if let (LogLocation::Finished(path), Some(epoch)) = (&file.location, rolled) {
            let gap = overwrite::cause(path, opened, epoch).map(|cause| origin.gap(cause));
            self.items.extend(gap.map(|gap| HistoryItem::Finding(Finding::Gap(gap))));
        }
        let ending = if is_open { Ending::Open } else { Ending::Closed };
        self.items.push(HistoryItem::File { origin, location: file.location, ending });
    }
}

/// The position to start at, and the steps from there.
fn steps_from(
    from: Option<&Position>,
    indexes: &[Index<'_>],
    on_disk: &[u64],
) -> (Position, Vec<Step>) {
    if let Some(from) = from
        && let Some(steps) = timeline::steps_of_whole(from, indexes, on_disk)
    {
        return (from.clone(), steps);
    }
    let mut position = Position::default();
    let mut steps = timeline::steps_of_whole(&position, indexes, on_disk).unwrap_or_default();
    let Some(from) = from else { return (position, steps) };
    // The indexes are not those that `from` was made with, so only the times can tell what is new.
    let first_new = steps.iter().position(|step| step.epoch() > from.epoch);
    steps.drain(..first_new.unwrap_or(steps.len())).for_each(|step| position.advance(&step));
    if from.index.is_some() {
        steps.insert(0, Step::gap(from.epoch, None, GapCause::IndexReplaced));
    }
    (position, steps)
}

/// Adds a file unless an identical one is there. The same changelog is often found twice: in the
/// flat and the dated layout, or compressed and uncompressed.
fn add_unless_copy(files: &mut Vec<FoundFile>, new: FoundFile) {
    let is_copy = |old: &FoundFile| {
        let is_same_name =
            old.role == new.role && (new.role != Role::Other || old.path == new.path);
        is_same_name && same_bytes(&old.location, &new.location).unwrap_or(false)
    };
    if !files.iter().any(is_copy) {
        files.push(new);
    }
}

fn same_bytes(first: &LogLocation, second: &LogLocation) -> Option<bool> {
    const WINDOW_BYTES: u64 = 1 << 20;
    let (first, second) = (first.open().ok()?.0, second.open().ok()?.0);
    let length = first.len().ok().filter(|&length| second.len().ok() == Some(length))?;
    for offset in (0..length).step_by(WINDOW_BYTES as usize) {
        let size = (length - offset).min(WINDOW_BYTES) as usize;
        if *first.window(offset, size).ok()? != *second.window(offset, size).ok()? {
            return Some(false);
        }
    }
    Some(true)
}
