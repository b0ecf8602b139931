//! The histories of one or more bricks, read once from start to end.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::discover::{Discovery, FoundFile};
use super::history::{History, HistoryItem};
use super::piece::Splitter;
use super::timeline::Position;
use super::{Event, Finding, Follower, GapCause, JournalError, Origin, Tail, TimeRange, layout};

/// The changelogs behind some paths, grouped by brick and put in time order.
#[derive(Debug)]
pub struct Journal {
    histories: Vec<History>,
    findings: Vec<Finding>,
    range: TimeRange,
}

impl Journal {
    /// Finds the changelogs of `range` behind `paths`. Each is a file, `-` for standard input, a
    /// brick, any folder, or a tar or gzip file.
    pub fn open(paths: &[impl AsRef<Path>], range: TimeRange) -> Result<Self, JournalError> {
        let Discovery { found, findings, .. } = Discovery::of(paths)?;
        Ok(Journal::build(found, findings, range))
    }

    /// Like [`open`](Self::open), but returns two journals from one listing: that of `range`, and
    /// that of the whole history.
    pub fn open_with_whole(
        paths: &[impl AsRef<Path>],
        range: TimeRange,
    ) -> Result<(Self, Self), JournalError> {
        let Discovery { found, findings, .. } = Discovery::of(paths)?;
        let part = Journal::build(found.clone(), findings.clone(), range);
        Ok((part, Journal::build(found, findings, TimeRange::default())))
    }

    fn build(found: Vec<FoundFile>, findings: Vec<Finding>, range: TimeRange) -> Self {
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

    /// The findings that belong to no brick.
    #[cfg(feature = "cli")]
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
            if let Some(HistoryItem::Finding(Finding::Gap(gap))) = history.items.first()
                && gap.cause == GapCause::BeforeHistory
            {
                tail.report_first(gap.clone());
            }
            tails.push(tail);
        }
        Ok(Follower::new(tails))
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

struct Reader {
    items: VecDeque<HistoryItem>,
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
            let (origin, location, ending) = match self.items.pop_front()? {
                HistoryItem::Finding(finding) => return Some(Ok(Event::Finding(finding))),
                HistoryItem::File { origin, location, ending } => (origin, location, ending),
            };
            match location.open() {
                Ok((content, read_error)) => {
                    if let Some(read_error) = read_error {
                        self.items
                            .push_front(HistoryItem::Finding(unreadable(&origin, &read_error)));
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
