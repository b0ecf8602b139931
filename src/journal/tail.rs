//! Reading one live brick: its backlog, then its open changelog, through rollovers and restarts.
//!
//! A brick rolls over in three steps: it renames the open file (or removes it, if it is empty),
//! appends to the HTIME index, and creates the next open file. So while one open file stays in
//! place, everything before it is complete. Files are told apart by inode number, and are held open
//! so that the file system cannot reuse those numbers.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::clock::now;
use super::content::OpenedLog;
use super::error::if_found;
#[cfg(feature = "sync")]
use super::failed_writes::FailedWrites;
use super::layout::{self, OPEN_FILE};
use super::piece::{Ending, Splitter};
use super::timeline::{self, Index, Position, Step};
use super::{Gap, GapCause, JournalError, Live, Origin, Piece, TimeRange, index, overwrite};
use crate::format::HEADER_BYTES;
use crate::format::htime::rollovers;

/// There is briefly no open file during a rollover. If that lasts this long, the changelog is off.
const ROLLOVER_GRACE: Duration = Duration::from_secs(1);

/// What a [`Tail`] yields.
#[derive(Debug)]
#[non_exhaustive]
pub enum TailEvent {
    /// Some records.
    Piece(Piece),
    /// A hole in the log. It comes before the rollover that ends it.
    Gap(Gap),
    /// Everything up to a rollover has been yielded, and [`Tail::position`] is just after it.
    Rolled,
}

/// What a [`Tail`] has yet to yield, as of its last [`refresh`](Tail::refresh).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "sync", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Backlog {
    /// How many files have been rolled over and not yet yielded.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The time of the last rollover, yielded or not.
    pub last_rollover: Option<u64>,
    /// The whole size of the open changelog. With the changelog off there is none.
    pub open_bytes: Option<u64>,
}

/// A reader of one live changelogs folder. It never blocks.
#[derive(Debug)]
pub struct Tail {
    folder: PathBuf,
    brick: Arc<Path>,
    brick_number: usize,
    position: Position,
    range: TimeRange,
    rereads: bool,
    steps: VecDeque<Step>,
    /// The paths of the files in `steps`, by epoch, as of the last listing.
    paths: HashMap<u64, PathBuf>,
    /// The file being read for the first of `steps`.
    rolled: Option<Reading>,
    /// The file that was open until the last refresh.
    retired: Option<Reading>,
    open: Option<Reading>,
    /// The last few files that were read to their end. They stay open, so that one that turns up
    /// under another name is recognised by its inode number and not yielded twice.
    finished: VecDeque<Reading>,
    no_open_file_since: Option<Instant>,
    /// Whether the last file before the starting position has yet to be checked. A brick restart
    /// may have overwritten it since it was read.
    is_resuming: bool,
    /// The epoch of the last file given to `unindexed_gap`, so that its gap is reported only once.
    checked: Option<u64>,
    #[cfg(feature = "sync")]
    failed_writes: Option<FailedWrites>,
}

#[derive(Debug)]
struct Reading {
    inode: u64,
    splitter: Splitter,
}

impl Tail {
    /// Reads `folder`, a brick's `.glusterfs/changelogs`, from `position` on.
    pub fn new(folder: &Path, brick_number: usize, position: Position) -> Self {
        Tail {
            folder: folder.into(),
            brick: layout::brick_of(folder).into(),
            brick_number,
            position,
            range: TimeRange::default(),
            rereads: false,
            steps: VecDeque::new(),
            paths: HashMap::new(),
            rolled: None,
            retired: None,
            open: None,
            finished: VecDeque::new(),
            no_open_file_since: None,
            is_resuming: true,
            checked: None,
            #[cfg(feature = "sync")]
            failed_writes: None,
        }
    }

    /// Reads the changelogs of the brick at `brick`.
    pub fn of_brick(brick: &Path, brick_number: usize, position: Position) -> Self {
        Tail::new(&brick.join(layout::IN_BRICK), brick_number, position)
    }

    /// Yields each file again, whole, once it is closed. By default each record is yielded once. A
    /// mirror needs the repeat: only an inode's first write between two rollovers is logged, so a
    /// copy made when that record appeared can lack later writes.
    pub fn reread_after_rollover(mut self) -> Self {
        self.rereads = true;
        self
    }

    /// Also yields a gap for a file that the brick could not write to. The brick must be this host's.
    #[cfg(feature = "sync")]
    pub(crate) fn watch_for_failed_writes(mut self) -> Self {
        self.failed_writes = Some(FailedWrites::of_brick(&self.brick));
        self
    }

    /// Where to resume. The open changelog is then read from its start.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// The changelogs folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The time of the next rollover that is known and not yet yielded.
    pub fn next_epoch(&self) -> Option<u64> {
        self.steps.iter().find_map(Step::epoch)
    }

    /// The rollovers that are known and not yet yielded, and the size of the open changelog.
    pub fn backlog(&self) -> Backlog {
        let files = self.steps.iter().filter_map(Step::file);
        let size = |path: PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
        Backlog {
            files: files.clone().count() as u64,
            bytes: files.map(|epoch| size(self.path_of(epoch))).sum(),
            last_rollover: self.steps.iter().rev().find_map(Step::epoch).or(self.position.epoch),
            open_bytes: self.open.as_ref().map(|_| size(self.folder.join(OPEN_FILE))),
        }
    }

    pub(super) fn limit_to(&mut self, range: TimeRange) {
        self.range = range;
    }

    pub(super) fn report_first(&mut self, gap: Gap) {
        self.steps.push_front(Step::gap(gap.from, gap.to, gap.cause));
    }

    pub(super) fn is_past_range(&self) -> bool {
        let is_late = |epoch| self.range.until.is_some_and(|until| epoch > until);
        self.range.is_over_at(self.position.epoch) && self.next_epoch().is_none_or(is_late)
    }

    /// Moves to the start of the changelog that is open now.
    pub fn skip_history(&mut self) -> Result<(), JournalError> {
        (self.position, self.open, self.is_resuming) = (Position::default(), None, false);
        if let Some(&start) = layout::list_indexes(&self.folder)?.last() {
            self.position.advance(&Step::Index { start });
            let (offset, bytes) = self.read_index(start, SeekFrom::End(0))?;
            for rollover in rollovers(&bytes, offset).flatten() {
                self.position.advance(&Step::Listed { rollover, is_readable: false });
            }
        }
        self.steps.clear();
        self.refresh()?;
        for step in self.steps.drain(..) {
            self.position.advance(&step);
        }
        Ok(())
    }

    /// Looks for rollovers, unless some are still to be yielded.
    pub fn refresh(&mut self) -> Result<(), JournalError> {
        if !self.steps.is_empty() || self.retired.is_some() {
            return Ok(());
        }
        let path = self.folder.join(OPEN_FILE);
        let inode_now = || Ok(if_found(fs::metadata(&path), &path)?.map(|now| now.ino()));
        if self.open.is_some() && self.open.as_ref().map(|open| open.inode) == inode_now()? {
            return Ok(());
        }
        let open = if_found(self.read(&path, None), &path)?;
        let Some(mut steps) = self.list_steps()? else {
            let from = self.position.epoch;
            let retired = self.open.take();
            self.skip_history()?;
            self.retired = retired;
            self.steps.push_back(Step::gap(from, self.position.epoch, GapCause::IndexReplaced));
            return Ok(());
        };
        let inode = inode_now()?;
        let open = open.filter(|open| Some(open.inode) == inode);
        self.no_open_file_since = match inode {
            Some(_) => None,
            None => self.no_open_file_since.or_else(|| Some(Instant::now())),
        };
        let is_off = self.no_open_file_since.is_some_and(|since| since.elapsed() > ROLLOVER_GRACE);
        if open.is_none() && !is_off {
            // A rollover is under way, so a file after the last index entry may be about to be
            // listed. Taken now, it would be reported as left by a brick restart.
            let last_listed = steps.iter().rposition(|step| matches!(step, Step::Listed { .. }));
            steps.truncate(last_listed.map_or(0, |at| at + 1));
            if steps.is_empty() {
                return Ok(());
            }
        }
        self.steps = steps.into();
        self.retired = std::mem::replace(&mut self.open, open);
        Ok(())
    }

    /// The steps after the position, or `None` if the index that it points into has been removed or
    /// replaced.
    fn list_steps(&mut self) -> Result<Option<Vec<Step>>, JournalError> {
        let position = &self.position;
        let starts = layout::list_indexes(&self.folder)?;
        if position.index.is_some_and(|start| !starts.contains(&start)) {
            return Ok(None);
        }
        let mut unread = Vec::new();
        for &start in starts.iter().filter(|&&start| Some(start) >= position.index) {
            let offset = if Some(start) == position.index { position.index_offset } else { 0 };
            let (read_from, mut bytes) = self.read_index(start, SeekFrom::Start(offset))?;
            if Some(start) == position.index && !position.is_in(&bytes, read_from) {
                return Ok(None);
            }
            bytes.drain(..(offset - read_from) as usize);
            unread.push((start, offset, bytes));
        }

        let mut seen: hashbrown::HashSet<u64> = position.files_seen().collect();
        // After the clock went back, some files that were already read have epochs later than the
        // position. They would be taken for unlisted files and read again.
        if position.newest_file > position.epoch {
            for &start in starts.iter().filter(|&&start| Some(start) <= position.index) {
                let (_, bytes) = self.read_index(start, SeekFrom::Start(0))?;
                let listed = rollovers(&bytes, 0).flatten().filter(|rollover| rollover.has_file);
                seen.extend(listed.map(|rollover| rollover.epoch));
            }
        }
        let files = layout::list_rolled(&self.folder, position.epoch.unwrap_or(0))?;
        let on_disk = files.iter().map(|&(epoch, _)| epoch).filter(|epoch| !seen.contains(epoch));
        let on_disk: Vec<u64> = on_disk.collect();
        self.paths = files.into_iter().collect();
        let indexes = unread.iter().map(|(start, offset, bytes)| Index {
            path: index::in_use(&self.folder, *start),
            start: *start,
            offset: *offset,
            bytes,
        });
        let exists = |epoch| self.paths.contains_key(&epoch) || self.path_of(epoch).exists();
        Ok(Some(timeline::steps(&self.position, &indexes.collect::<Vec<_>>(), &on_disk, exists)))
    }

    /// Reads the index of `start` to its end, beginning at least one entry before `from` if there
    /// is one. Returns the offset at which the bytes begin, and the bytes.
    fn read_index(&self, start: u64, from: SeekFrom) -> Result<(u64, Vec<u8>), JournalError> {
        let path = index::in_use(&self.folder, start);
        index::read_from(&path, from).map_err(JournalError::at(&path))
    }

    fn path_of(&self, epoch: u64) -> PathBuf {
        self.paths.get(&epoch).cloned().unwrap_or_else(|| {
            let [dated, flat] = layout::rolled_paths(&self.folder, epoch);
            if flat.exists() { flat } else { dated }
        })
    }

    fn origin(&self, file: &Path, rolled_at: Option<u64>) -> Origin {
        Origin {
            brick_number: self.brick_number,
            brick: self.brick.clone(),
            file: file.into(),
            opened_at: self.position.epoch,
            rolled_at,
        }
    }

    fn read(&self, path: &Path, rolled_at: Option<u64>) -> io::Result<Reading> {
        let file = Arc::new(File::open(path)?);
        let inode = file.metadata()?.ino();
        let (content, ending) = match rolled_at {
            Some(_) => (OpenedLog::Finished(file), Ending::Closed),
            None => (OpenedLog::Changing(file), Ending::Growing),
        };
        Ok(Reading {
            inode,
            splitter: Splitter::new(self.origin(path, rolled_at), content, ending),
        })
    }

    /// The next event, or `None` until more is written or a [`refresh`](Self::refresh) finds more.
    pub fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        // The position must not pass files that the range leaves out, or a cursor would skip them.
        if self.is_past_range() && self.next_epoch().is_some() {
            return Ok(None);
        }
        if let Some(event) = self.check_resumed().or_else(|| self.settle_retired()) {
            return Ok(Some(event));
        }
        while let Some(step) = self.steps.front().cloned() {
            let unchecked = step.file().filter(|&epoch| self.checked.replace(epoch) != Some(epoch));
            if let Some(gap) = unchecked.and_then(|epoch| self.unindexed_gap(epoch)) {
                return Ok(Some(gap));
            }
            if let Some(event) = self.read_rolled(&step)? {
                return Ok(Some(event));
            }
            self.steps.pop_front();
            self.position.advance(&step);
            match step {
                Step::Gap { from, to, cause } if self.range.overlaps(from, to) => {
                    let brick = self.brick.clone();
                    return Ok(Some(TailEvent::Gap(Gap { brick, from, to, cause: *cause })));
                }
                Step::Listed { .. } | Step::Unlisted { .. } => return Ok(Some(TailEvent::Rolled)),
                _ => {}
            }
        }
        let is_wanted = self.range.since.is_none_or(|since| since <= now())
            && !self.range.is_over_at(self.position.epoch);
        let Some(open) = self.open.as_mut().filter(|_| is_wanted) else { return Ok(None) };
        Arc::make_mut(&mut open.splitter.origin).opened_at = self.position.epoch;
        let piece = open.splitter.next_piece();
        Ok(piece.map_err(JournalError::at(&open.splitter.origin.file))?.map(TailEvent::Piece))
    }

    /// A gap in the next closed file that neither the index nor the file's bytes show.
    fn unindexed_gap(&mut self, epoch: u64) -> Option<TailEvent> {
        let gap = self.overwrite(self.position.epoch, epoch);
        #[cfg(feature = "sync")]
        let gap = gap.or_else(|| self.failed_write(epoch));
        gap
    }

    #[cfg(feature = "sync")]
    fn failed_write(&mut self, epoch: u64) -> Option<TailEvent> {
        let (from, file) = (self.position.epoch, self.path_of(epoch));
        let cause = self.failed_writes.as_mut()?.cause(&file, from, epoch)?;
        Some(TailEvent::Gap(Gap { brick: self.brick.clone(), from, to: Some(epoch), cause }))
    }

    fn overwrite(&self, from: Option<u64>, epoch: u64) -> Option<TailEvent> {
        let to = Some(epoch).filter(|_| self.range.overlaps(from, Some(epoch)));
        let cause = overwrite::cause(&self.path_of(to?), from, epoch)?;
        Some(TailEvent::Gap(Gap { brick: self.brick.clone(), from, to, cause }))
    }

    fn check_resumed(&mut self) -> Option<TailEvent> {
        let start = self.position.index.filter(|_| self.is_resuming);
        self.is_resuming = false;
        let (start, position) = (start?, &self.position);
        let epoch = position.epoch.filter(|&epoch| Some(epoch) == position.last_file)?;
        let (offset, bytes) =
            self.read_index(start, SeekFrom::Start(position.index_offset)).ok()?;
        let listed = rollovers(&bytes, offset).flatten().map(|rollover| rollover.epoch);
        let known = listed.chain(position.unlisted_seen.iter().copied()).chain([start]);
        self.overwrite(known.filter(|&other| other < epoch).max(), epoch)
    }

    /// Finishes the previous open file if it did not become the first rolled file, as it normally
    /// does. It was then removed as empty, overwritten or deleted, so its remaining records can
    /// only be read through the descriptor that is still held.
    fn settle_retired(&mut self) -> Option<TailEvent> {
        let inode = self.retired.as_ref()?.inode;
        let first = self.steps.iter().find_map(Step::file).map(|epoch| self.path_of(epoch));
        if first.and_then(|path| path.metadata().ok()).is_some_and(|first| first.ino() == inode) {
            return None;
        }
        let mut retired = self.retired.take()?;
        match retired.splitter.next_piece() {
            Ok(Some(piece)) => {
                self.retired = Some(retired);
                return Some(TailEvent::Piece(piece));
            }
            Ok(None) => {}
            Err(error) => return Some(TailEvent::Gap(retired.splitter.origin.unreadable(&error))),
        }
        // A file that had records has vanished, and no gap accounts for it. A restart within the
        // second of a rollover does that, and leaves no trace in the index.
        let is_explained = self.steps.iter().any(|step| matches!(step, Step::Gap { .. }));
        let gap = (retired.splitter.offset() > HEADER_BYTES && !is_explained)
            .then(|| retired.splitter.origin.gap(GapCause::BrickRestart));
        self.finish(retired);
        gap.map(TailEvent::Gap)
    }

    /// The next event from the file of `step`, if there is one.
    fn read_rolled(&mut self, step: &Step) -> Result<Option<TailEvent>, JournalError> {
        let Some(epoch) = step.file() else { return Ok(None) };
        let result = match self.rolled.take() {
            Some(reading) => Ok(Some(reading)),
            None => self.begin_rolled(epoch),
        }
        .and_then(|reading| {
            let Some(mut reading) = reading else { return Ok(None) };
            let piece = reading.splitter.next_piece()?;
            match piece {
                Some(_) => self.rolled = Some(reading),
                None => self.finish(reading),
            }
            Ok(piece)
        });
        let error = match result {
            Ok(piece) => return Ok(piece.map(TailEvent::Piece)),
            Err(error) => error,
        };
        let origin = self.origin(&self.path_of(epoch), Some(epoch));
        let gap = match error.kind() {
            io::ErrorKind::PermissionDenied => return Err(JournalError::at(&origin.file)(error)),
            io::ErrorKind::NotFound => {
                origin.gap(GapCause::Missing { first_epoch: epoch, count: 1 })
            }
            _ => origin.unreadable(&error),
        };
        self.steps.pop_front();
        self.position.advance(step);
        Ok(Some(TailEvent::Gap(gap)))
    }

    fn begin_rolled(&mut self, epoch: u64) -> io::Result<Option<Reading>> {
        let retired = self.retired.take();
        if !self.range.overlaps(self.position.epoch, Some(epoch)) {
            return Ok(None);
        }
        let path = self.path_of(epoch);
        if let Some(mut retired) = retired.filter(|_| !self.rereads) {
            retired.splitter.origin = self.origin(&path, Some(epoch)).into();
            retired.splitter.ending = Ending::Closed;
            return Ok(Some(retired));
        }
        // When two rollovers share a name, the file now under it may be one that was already read,
        // or is held as the open file. Its records would be yielded twice.
        let reading = self.read(&path, Some(epoch))?;
        let is_known = self.finished.iter().chain(&self.open).any(|old| old.inode == reading.inode);
        Ok((self.rereads || !is_known).then_some(reading))
    }

    fn finish(&mut self, reading: Reading) {
        const KEPT: usize = 4;
        self.finished.truncate(KEPT - 1);
        self.finished.push_front(reading);
    }
}

impl Live for Tail {
    fn refresh(&mut self) -> Result<(), JournalError> {
        self.refresh()
    }

    fn is_finished(&self) -> bool {
        self.is_past_range()
    }

    fn next_epoch(&self) -> Option<u64> {
        self.next_epoch()
    }

    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        self.next_event()
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError> {
        let reading =
            self.position.epoch.and_then(|at| self.read(&self.path_of(at), Some(at)).ok());
        let Some(mut reading) = reading else { return Ok(None) };
        Ok(std::iter::from_fn(|| reading.splitter.next_piece().ok().flatten()).last())
    }

    fn backlog(&self) -> Backlog {
        self.backlog()
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.folder)
    }
}
