//! The histories of one or more bricks, read once from start to end.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::HashMap;

use super::content::{Content, Stored};
use super::discover::{Discovery, Found, How};
use super::layout::{self, Role};
use super::piece::{Ending, Splitter};
use super::timeline::{self, Index, Position, Step};
use super::{
    Event, Finding, Follower, Gap, GapCause, JournalError, NoteKind, Origin, Tail, TimeRange,
};
use crate::format::htime::{Rollover, rollovers};

/// GlusterFS's default rollover time: the guess at how long the first file known was open.
const USUAL_INTERVAL_SECONDS: u64 = 15;

/// The changelogs behind some paths, grouped by brick and put in time order.
#[derive(Debug)]
pub struct Journal {
    histories: Vec<History>,
    findings: Vec<Finding>,
    range: TimeRange,
}

/// One brick's changelogs.
#[derive(Debug)]
pub struct History {
    folder: PathBuf,
    brick: Arc<Path>,
    items: Vec<Item>,
    span: Option<(u64, u64)>,
    /// When its first changelog was opened, or a guess at that.
    start: Option<u64>,
    /// Each index, by the time in its name.
    indexes: Vec<(u64, Arc<Vec<u8>>)>,
    /// It was found as a folder or archive, and not as single files.
    is_whole: bool,
    is_only_open_file: bool,
}

#[derive(Debug)]
enum Item {
    File { origin: Origin, stored: Stored, ending: Ending },
    Finding(Finding),
}

impl Journal {
    /// Finds the changelogs of `range` behind `paths`. Each is a file, `-` for standard input, a
    /// brick, any folder, or a tar or gzip file.
    pub fn open(paths: &[impl AsRef<Path>], range: TimeRange) -> Result<Self, JournalError> {
        let Discovery { found, findings, .. } = Discovery::of(paths)?;
        Ok(Journal::build(found, findings, range))
    }

    /// Like [`open`](Self::open), and second, from the same listing, the journal of all times.
    pub fn open_with_whole(
        paths: &[impl AsRef<Path>],
        range: TimeRange,
    ) -> Result<(Self, Self), JournalError> {
        let Discovery { found, findings, .. } = Discovery::of(paths)?;
        let part = Journal::build(found.clone(), findings.clone(), range);
        Ok((part, Journal::build(found, findings, TimeRange::default())))
    }

    fn build(found: Vec<Found>, findings: Vec<Finding>, range: TimeRange) -> Self {
        let histories = group_by_folder(found).into_iter().enumerate();
        let histories =
            histories.map(|(number, (folder, found))| History::build(number, folder, found, range));
        Journal { histories: histories.collect(), findings, range }
    }

    /// The range that was asked for.
    pub fn range(&self) -> TimeRange {
        self.range
    }

    /// What is known to be missing or left out before any changelog is read.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(self.histories.iter().flat_map(History::findings))
    }

    /// Those of them that belong to no brick.
    pub(crate) fn loose_findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The bricks, in the order of their numbers.
    pub fn histories(&self) -> &[History] {
        &self.histories
    }

    /// About how many bytes there are to read.
    pub fn size_bytes(&self) -> u64 {
        let items = self.histories.iter().flat_map(|history| &history.items);
        items.map(|item| if let Item::File { stored, .. } = item { stored.size() } else { 0 }).sum()
    }

    /// Reads everything once. Bricks are merged by rollover time, and each keeps its own order.
    pub fn events(self) -> impl Iterator<Item = Result<Event, JournalError>> + Send {
        let mut merged = Vec::new();
        for history in self.histories {
            let mut time = 0;
            for item in history.items {
                if let Item::File { origin, .. } = &item {
                    time = origin.rolled_at.unwrap_or(u64::MAX).max(time);
                }
                merged.push((time, item));
            }
        }
        merged.sort_by_key(|&(time, _)| time);
        let findings = self.findings.into_iter().map(Item::Finding);
        let items = findings.chain(merged.into_iter().map(|(_, item)| item)).collect();
        Reader { items, current: None }
    }

    /// Reads the history and then follows the open changelogs. It ends only with the range.
    pub fn follow(self) -> Result<Follower, JournalError> {
        let mut tails = Vec::new();
        for (number, history) in self.histories.into_iter().enumerate() {
            let is_live = history.has_index() || history.folder.join(layout::OPEN_FILE).is_file();
            let is_wanted = history.is_whole || history.is_only_open_file;
            if !(history.folder.is_dir() && is_live && is_wanted) {
                return Err(JournalError::NotLive { path: history.folder });
            }
            let mut tail = Tail::new(&history.folder, number, Position::default());
            if history.is_only_open_file {
                tail.skip_history()?;
            }
            tail.limit_to(self.range);
            if let Some(Item::Finding(Finding::Gap(gap))) = history.items.first()
                && gap.cause == GapCause::BeforeHistory
            {
                tail.report_first(gap.clone());
            }
            tails.push(tail);
        }
        Ok(Follower::new(tails))
    }
}

fn group_by_folder(found: Vec<Found>) -> Vec<(PathBuf, Vec<Found>)> {
    let mut groups: Vec<(PathBuf, Vec<Found>)> = Vec::new();
    let mut numbers: HashMap<PathBuf, usize> = HashMap::new();
    for file in found {
        let folder = layout::history_folder(&file.path);
        let number = numbers.get(folder).copied().unwrap_or_else(|| {
            let canonical = folder.canonicalize().unwrap_or_else(|_| folder.into());
            let number = *numbers.entry(canonical).or_insert(groups.len());
            if number == groups.len() {
                groups.push((folder.into(), Vec::new()));
            }
            numbers.insert(folder.into(), number);
            number
        });
        groups[number].1.push(file);
    }
    groups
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
            Item::File { origin, .. } => Some(origin),
            Item::Finding(_) => None,
        })
    }

    /// The top of the brick that the files lie in, however the path to them was spelled.
    pub fn top(&self) -> Option<PathBuf> {
        if self.folder.ends_with(layout::IN_BRICK) && *self.brick != self.folder {
            return self.brick.canonicalize().ok();
        }
        let folder = self.folder.canonicalize().ok()?;
        Some(layout::brick_of(&folder).to_owned()).filter(|brick| *brick != folder)
    }

    /// The start time and the sound entries of each index, whatever range was asked for.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = (u64, impl Iterator<Item = Rollover>)> {
        self.indexes.iter().map(|(start, bytes)| (*start, rollovers(bytes, 0).flatten()))
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.items.iter().filter_map(|item| match item {
            Item::Finding(finding) => Some(finding),
            Item::File { .. } => None,
        })
    }

    fn build(number: usize, folder: PathBuf, found: Vec<Found>, range: TimeRange) -> History {
        let mut history = History {
            brick: layout::brick_of(&folder).into(),
            folder,
            items: Vec::new(),
            span: None,
            start: None,
            indexes: Vec::new(),
            is_whole: found.iter().any(|file| file.how == How::Met),
            is_only_open_file: matches!(
                found[..],
                [Found { role: Role::Open, how: How::Named, .. }]
            ),
        };
        let mut indexes = BTreeMap::new();
        let mut dated: BTreeMap<u64, Vec<Found>> = BTreeMap::new();
        let mut undated = Vec::new();
        for file in found {
            match (file.role, &file.stored, layout::epoch_in_name(&file.path)) {
                (Role::Index(start), Stored::Opened(Content::Memory(bytes)), _) => {
                    indexes.insert(start, (file.path, bytes.clone()));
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
        let mut position = Position::default();
        let steps = timeline::steps(&position, &indexes.collect::<Vec<_>>(), &on_disk, |epoch| {
            dated.contains_key(&epoch)
        });

        for step in steps {
            let guessed = step.epoch().map(|epoch| epoch.saturating_sub(USUAL_INTERVAL_SECONDS));
            let opened_at = position.epoch;
            position.advance(&step);
            history.start = history.start.or(guessed).or(position.epoch);
            if let Some(epoch) = position.epoch {
                let (first, last) = history.span.unwrap_or((epoch, epoch));
                history.span = Some((first.min(epoch), last.max(epoch)));
            }
            if let Step::Gap { from, to, cause } = step {
                if range.overlaps(from, to) {
                    history.items.push(Item::Finding(history.gap(from, to, *cause)));
                }
            } else if range.overlaps(opened_at.or(guessed), step.file()) {
                let files = step.file().and_then(|epoch| dated.remove(&epoch));
                for file in files.into_iter().flatten() {
                    history.add_file(number, file, opened_at, step.file());
                }
            }
        }
        undated.sort_by_key(|file| file.role == Role::Open);
        for file in undated {
            history.add_undated(number, file, position.epoch, range);
        }
        if let Some(gap) = range.since.and_then(|since| history.gap_before(since)) {
            history.items.insert(0, Item::Finding(gap));
        }
        history
    }

    /// The gap from `since` to the start of the history, if that is later.
    pub(crate) fn gap_before(&self, since: u64) -> Option<Finding> {
        let start = self.start.filter(|&start| since < start && self.is_whole)?;
        Some(self.gap(Some(since), Some(start), GapCause::BeforeHistory))
    }

    fn gap(&self, from: Option<u64>, to: Option<u64>, cause: GapCause) -> Finding {
        Finding::Gap(Gap { brick: self.brick.clone(), from, to, cause })
    }

    fn add_undated(&mut self, number: usize, file: Found, last: Option<u64>, range: TimeRange) {
        if file.role != Role::Open {
            if range != TimeRange::default() {
                self.items.push(Item::Finding(Finding::note(&file.path, NoteKind::NoTime)));
            }
            return self.add_file(number, file, None, None);
        }
        // No record of the open file is later than its last write, or than its copying.
        let written_at = match &file.stored {
            Stored::Opened(Content::Changing(open)) => {
                open.metadata().ok().and_then(|metadata| u64::try_from(metadata.mtime()).ok())
            }
            _ => None,
        };
        let closed_at = written_at.map(|at| at.max(last.unwrap_or(0)) + 1);
        if !range.is_over_at(last) && range.overlaps(last, closed_at) {
            self.add_file(number, file, last, None);
        }
    }

    fn add_file(&mut self, number: usize, file: Found, opened: Option<u64>, rolled: Option<u64>) {
        // An empty pipe or file of any other name is a text log with no records.
        if matches!(file.role, Role::Other | Role::Crawl(_)) && file.stored.size() == 0 {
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
        let ending = if is_open { Ending::Open } else { Ending::Closed };
        self.items.push(Item::File { origin, stored: file.stored, ending });
    }
}

/// The same file is often there twice: flat and dated, or packed and unpacked.
fn add_unless_copy(files: &mut Vec<Found>, new: Found) {
    let is_copy = |old: &Found| {
        let is_namesake = old.role == new.role && (new.role != Role::Other || old.path == new.path);
        is_namesake && same_bytes(&old.stored, &new.stored).unwrap_or(false)
    };
    if !files.iter().any(is_copy) {
        files.push(new);
    }
}

fn same_bytes(first: &Stored, second: &Stored) -> Option<bool> {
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

struct Reader {
    items: VecDeque<Item>,
    current: Option<Splitter>,
}

impl Iterator for Reader {
    type Item = Result<Event, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        let unreadable =
            |origin: &Origin, error: &io::Error| Finding::Gap(origin.unreadable(error));
        loop {
            if let Some(mut splitter) = self.current.take() {
                match splitter.next_piece() {
                    Ok(Some(piece)) => {
                        self.current = Some(splitter);
                        return Some(Ok(Event::Piece(piece)));
                    }
                    Ok(None) => {}
                    Err(error) => {
                        return Some(Ok(Event::Finding(unreadable(&splitter.origin, &error))));
                    }
                }
            }
            let (origin, stored, ending) = match self.items.pop_front()? {
                Item::Finding(finding) => return Some(Ok(Event::Finding(finding))),
                Item::File { origin, stored, ending } => (origin, stored, ending),
            };
            match stored.open() {
                Ok((content, fault)) => {
                    if let Some(fault) = fault {
                        self.items.push_front(Item::Finding(unreadable(&origin, &fault)));
                    }
                    self.current = Some(Splitter::new(origin, content, ending));
                }
                Err(JournalError::Io { error, .. }) => {
                    return Some(Ok(Event::Finding(unreadable(&origin, &error))));
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
