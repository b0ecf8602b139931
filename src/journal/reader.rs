//! The histories of one or more bricks, read once from start to end.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::content::LogLocation;
use super::discover::{Discovery, FoundFile};
use super::history::{History, HistoryItem};
use super::layout::Role;
use super::piece::Splitter;
use super::pipe::PipeSplitter;
use super::recorded::RecordedLog;
use super::timeline::Position;
use super::{
    Event, Finding, Follower, GapCause, JournalError, Live, Origin, Tail, TimeRange, layout,
};

/// The changelogs behind some paths, grouped by brick and put in time order.
#[derive(Debug)]
pub struct Journal {
    histories: Vec<History>,
    findings: Vec<Finding>,
    range: TimeRange,
}

impl Journal {
    /// Finds the changelogs of `range` behind `paths`. Each is a file, `-` for standard input, a
    /// brick, any folder, a tar or zip, a gzip, xz or zstd file, or a folder inside an archive.
    pub fn open(paths: &[impl AsRef<Path>], range: TimeRange) -> Result<Self, JournalError> {
        Journal::open_bricks(paths, range, &[])
    }

    /// If any `names` are given, only the bricks that have one of them in their paths are read.
    pub(crate) fn open_bricks(
        paths: &[impl AsRef<Path>],
        range: TimeRange,
        names: &[PathBuf],
    ) -> Result<Self, JournalError> {
        let Discovery { found, findings, .. } = Discovery::of(paths, names)?;
        let histories =
            group_by_folder(found).into_iter().enumerate().map(|(number, (folder, found))| {
                History::build(number, folder, found.into(), range, None)
            });
        Ok(Journal { histories: histories.collect(), findings, range })
    }

    /// Like [`open`](Self::open), but returns two journals from one listing: that of `range`, and
    /// that of the whole history.
    pub fn open_with_whole(
        paths: &[impl AsRef<Path>],
        range: TimeRange,
    ) -> Result<(Self, Self), JournalError> {
        let part = Journal::open(paths, range)?;
        let whole = part.whole()?;
        Ok((part, whole))
    }

    /// The same listing with no range.
    pub(crate) fn whole(&self) -> Result<Self, JournalError> {
        for file in self.histories.iter().flat_map(|history| &*history.found) {
            if let LogLocation::Piped(pipe) = &file.location {
                pipe.read_to_end()?;
            }
        }
        Ok(self.rebuilt(TimeRange::default(), &[]))
    }

    /// The same listing from a position in each history on.
    pub(crate) fn resumed(
        &self,
        range: TimeRange,
        from: &[Position],
    ) -> Result<Self, JournalError> {
        let has_no_time = |file: &&FoundFile| {
            let is_timed = matches!(file.role, Role::Open | Role::Index(_))
                || layout::epoch_in_name(&file.path).is_some();
            !is_timed || matches!(file.location, LogLocation::Piped(_))
        };
        match self.histories.iter().flat_map(|history| &*history.found).find(has_no_time) {
            Some(file) => Err(JournalError::NoTime { path: file.path.clone() }),
            None => Ok(self.rebuilt(range, from)),
        }
    }

    fn rebuilt(&self, range: TimeRange, from: &[Position]) -> Self {
        let histories = self.histories.iter().enumerate().map(|(number, it)| {
            History::build(number, it.folder.clone(), it.found.clone(), range, from.get(number))
        });
        Journal { histories: histories.collect(), findings: self.findings.clone(), range }
    }

    /// The range that was asked for.
    pub fn range(&self) -> TimeRange {
        self.range
    }

    /// What is known to be missing or left out before any changelog is read.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(self.histories.iter().flat_map(History::findings))
    }

    /// The findings that belong to no brick.
    pub(crate) fn findings_without_brick(&self) -> &[Finding] {
        &self.findings
    }

    /// The bricks, in the order of their numbers.
    pub fn histories(&self) -> &[History] {
        &self.histories
    }

    /// About how many bytes there are to read.
    pub fn size_bytes(&self) -> u64 {
        let items = self.histories.iter().flat_map(|history| &history.items);
        items
            .map(
                |item| {
                    if let HistoryItem::File { location, .. } = item { location.size() } else { 0 }
                },
            )
            .sum()
    }

    /// Reads everything once. Bricks are merged by rollover time, and each keeps its own order.
    pub fn events(self) -> impl Iterator<Item = Result<Event, JournalError>> + Send {
        let mut merged = Vec::new();
        for history in self.histories {
            let mut time = 0;
            for item in history.items {
                if let HistoryItem::File { origin, .. } = &item {
                    time = origin.rolled_at.unwrap_or(u64::MAX).max(time);
                }
                merged.push((time, item));
            }
        }
        merged.sort_by_key(|&(time, _)| time);
        let findings = self.findings.into_iter().map(HistoryItem::Finding);
        Reader::new(findings.chain(merged.into_iter().map(|(_, item)| item)).collect())
    }

    /// Reads the history and then follows the open changelogs. It ends only with the range.
    pub fn follow(self) -> Result<Follower, JournalError> {
        Ok(Follower::new(self.tails(&[])?))
    }

    /// A live reader for each history, from its position in `from` if it has one there.
    pub(crate) fn tails(self, from: &[Position]) -> Result<Vec<Tail>, JournalError> {
        let mut tails = Vec::new();
        for (number, history) in self.histories.into_iter().enumerate() {
            let is_live = history.has_index() || history.folder.join(layout::OPEN_FILE).is_file();
            let is_wanted = history.is_whole || history.is_only_open_file;
            if !(history.folder.is_dir() && is_live && is_wanted) {
                return Err(JournalError::NotLive { path: history.folder });
            }
            let position = from.get(number).cloned().unwrap_or_default();
            let skips_history = history.is_only_open_file && position == Position::default();
            let mut tail = Tail::new(&history.folder, number, position);
            if skips_history {
                tail.skip_history()?;
            }
            tail.limit_to(self.range);
            if let Some(HistoryItem::Finding(Finding::Gap(gap))) = history.items.first()
                && gap.cause == GapCause::BeforeHistory
            {
                tail.report_first(gap.clone());
            }
            tails.push(tail);
        }
        Ok(tails)
    }

    /// A log for each history of a journal that was [`resumed`](Self::resumed) at `from`.
    pub(crate) fn recorded_logs(self, from: &[Position]) -> Vec<Box<dyn Live>> {
        let logs = self.histories.into_iter().zip(from);
        logs.map(|(history, from)| Box::new(RecordedLog::new(history, from.clone())) as _).collect()
    }
}

fn group_by_folder(found: Vec<FoundFile>) -> Vec<(PathBuf, Vec<FoundFile>)> {
    let mut groups: Vec<(PathBuf, Vec<FoundFile>)> = Vec::new();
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

/// Opens one item after another, and cuts the files into pieces.
pub(super) struct Reader {
    pub items: VecDeque<HistoryItem>,
    current: Option<OpenFile>,
}

enum OpenFile {
    Stored(Splitter),
    Piped(PipeSplitter),
}

impl Reader {
    pub fn new(items: VecDeque<HistoryItem>) -> Self {
        Reader { items, current: None }
    }

    /// The file that is being read, if it may have more.
    pub fn origin(&self) -> Option<&Origin> {
        match self.current.as_ref()? {
            OpenFile::Stored(splitter) => (!splitter.is_done()).then_some(&splitter.origin),
            OpenFile::Piped(splitter) => Some(&splitter.origin),
        }
    }

    /// The next event of the file that is being read.
    pub fn next_of_file(&mut self) -> Option<Event> {
        let mut current = self.current.take()?;
        let (next, origin) = match &mut current {
            OpenFile::Stored(it) => (it.next_piece().map(|it| it.map(Event::Piece)), &it.origin),
            OpenFile::Piped(it) => (it.next_event(), &it.origin),
        };
        match next {
            Ok(event) => event.inspect(|_| self.current = Some(current)),
            Err(error) => Some(Event::Finding(Finding::Gap(origin.unreadable(&error)))),
        }
    }

    /// Opens a file, or returns the event that stands for the item.
    pub fn begin(&mut self, item: HistoryItem) -> Result<Option<Event>, JournalError> {
        let (origin, location, ending) = match item {
            HistoryItem::Finding(finding) => return Ok(Some(Event::Finding(finding))),
            HistoryItem::Rolled(_) => return Ok(None),
            HistoryItem::File { origin, location, ending } => (origin, location, ending),
        };
        if let LogLocation::Piped(shared) = &location
            && let Some(pipe) = shared.take()
        {
            self.current = Some(OpenFile::Piped(PipeSplitter::new(origin, pipe, ending)));
            return Ok(None);
        }
        let unreadable = |error: io::Error| Finding::Gap(origin.unreadable(&error));
        let (content, read_error) = match location.open() {
            Err(JournalError::Io { error, .. }) => {
                return Ok(Some(Event::Finding(unreadable(error))));
            }
            opened => opened?,
        };
        if let Some(read_error) = read_error {
            self.items.push_front(HistoryItem::Finding(unreadable(read_error)));
        }
        self.current = Some(OpenFile::Stored(Splitter::new(origin, content, ending)));
        Ok(None)
    }
}

impl Iterator for Reader {
    type Item = Result<Event, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(event) = self.next_of_file() {
                return Some(Ok(event));
            }
            let item = self.items.pop_front()?;
            if let Some(event) = self.begin(item).transpose() {
                return Some(event);
            }
        }
    }
}
