//! The live logs of many bricks as one series of events, with a [`LogCursor`] for each.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use super::batcher::{Cut, Draft};
use super::cursor::{BrickCursor, Point};
use super::log_cursor::{LogCursor, OpenPrefix};
use super::once::{Once, Ready};
use crate::format::Change;
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::journal::{
    Backlog, Event, Finding, Follower, Gap, GapCause, JournalError, Live, Piece, Position,
    TailEvent,
};

/// An inode that is logged at the very end of a file can stay silent through the next interval.
/// That can only be one whose operation was in flight, and a brick runs at most 64 at once.
const LAST_INODES: usize = 128;
/// How many times its limit a batch may grow, to take in the rest of an interval.
const MOST_BATCHES: usize = 8;

/// When a record is given. A brick logs only an inode's first write in an interval, so more can
/// follow a record until its file is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Each record as soon as it is written, and again once its file is closed.
    EarlyAndAgain,
    /// Each record once, when its file is closed.
    OnceClosed,
    /// Each record once, as soon as it is written. Only for [`Feed::resuming`].
    OnceEarly,
}

/// An inode that may have changed with no record.
pub(crate) struct MaybeUnlogged {
    pub gfid: Uuid,
    pub is_data: bool,
    pub since: u64,
}

/// How one brick's log is being read.
#[derive(Debug)]
pub(crate) struct LogReader {
    pub brick: Arc<Path>,
    pub cursor: LogCursor,
    /// Whether the brick has left the volume.
    pub has_left: bool,
    /// What an earlier reader saw in the open changelog, until it has been found there again.
    pub expected: Option<OpenPrefix>,
    /// Set when that is gone, until the consumer takes it.
    pub has_lost_records: bool,
    /// How much of the open file has been read.
    pub open_bytes: u64,
    pub total_bytes: u64,
    pub total_records: u64,
    prefix: Option<OpenPrefix>,
    last_inodes: VecDeque<(Uuid, bool)>,
}

pub(crate) struct Feed {
    pub mode: Mode,
    pub readers: Vec<LogReader>,
    /// The time between rollovers, where the volume tells it.
    pub rollover_seconds: Option<u64>,
    /// These three gather what the batch itself does not tell, until the consumer takes them: each
    /// gap with its reader's index, inodes to look at anyway, and whether any cursor has moved.
    pub gaps: Vec<(usize, Gap)>,
    pub maybe_unlogged: Vec<MaybeUnlogged>,
    pub has_moved: bool,
    follower: Follower<dyn Live>,
    /// The index in `readers` of each of the follower's logs.
    followed: Vec<usize>,
    /// The rollover of the last piece that was yielded.
    last_epoch: Option<u64>,
    /// For a replay, these take the place of `readers`. It has no volume to ask, and so no use for
    /// what may have changed with no record.
    once: Vec<Once>,
    ready: Ready,
}

impl LogReader {
    pub fn new(brick: &Path, cursor: LogCursor) -> Self {
        LogReader {
            brick: brick.into(),
            cursor,
            has_left: false,
            expected: None,
            has_lost_records: false,
            open_bytes: 0,
            total_bytes: 0,
            total_records: 0,
            prefix: None,
            last_inodes: VecDeque::new(),
        }
    }

    /// One that begins where `log` stands.
    pub fn at(brick: &Path, log: &mut dyn Live) -> Result<Self, JournalError> {
        let mut last = LogReader::new(brick, LogCursor::default());
        if let Some(piece) = log.last_closed_piece()? {
            last.note_piece(&piece);
        }
        let (position, last_inodes) = (log.position().clone(), last.last_inodes.into());
        Ok(LogReader::new(brick, LogCursor { position, last_inodes, ..LogCursor::default() }))
    }

    /// What the next reader must find in the open changelog.
    pub fn open_prefix(&self) -> Option<OpenPrefix> {
        self.expected.or(self.prefix.filter(|_| self.open_bytes > 0))
    }

    /// A gap from the cursor on.
    pub fn gap(&self, to: Option<u64>, what: &str) -> Gap {
        let (brick, from) = (self.brick.clone(), self.cursor.position.epoch());
        Gap { brick, from, to, cause: GapCause::Reported { what: what.into() } }
    }

    fn maybe_unlogged(&self) -> impl Iterator<Item = MaybeUnlogged> {
        let since = self.cursor.position.epoch().unwrap_or(0);
        self.cursor.last_inodes.iter().map(move |&(gfid, is_data)| MaybeUnlogged {
            gfid,
            is_data,
            since,
        })
    }

    /// Returns what is wrong with it.
    fn note_piece(&mut self, piece: &Piece) -> Vec<Finding> {
        if piece.offset() == 0 {
            self.last_inodes.clear();
            self.prefix = None;
        }
        let empty = OpenPrefix { after: self.cursor.position.epoch(), ..OpenPrefix::default() };
        let findings = piece.parse(|record| {
            self.total_records += u64::from(record.offset >= self.open_bytes);
            self.prefix.get_or_insert(empty).push(record.offset, record.gfid);
            self.expected.take_if(|expected| Some(*expected) == self.prefix);
            if !matches!(record.change, Change::Entry(_)) {
                self.last_inodes.drain(..self.last_inodes.len().saturating_sub(LAST_INODES - 1));
                self.last_inodes.push_back((record.gfid, record.change == Change::Data));
            }
        });
        self.total_bytes += piece.size_bytes() as u64;
        if piece.origin().rolled_at.is_none() {
            self.open_bytes = piece.offset() + piece.size_bytes() as u64;
        }
        findings
    }

    fn lost_records(&mut self, to: Option<u64>) -> Option<Gap> {
        let why = "records that were read from its open changelog are gone, as after a power cut";
        self.has_lost_records |= self.expected.is_some();
        self.expected.take().map(|_| self.gap(to, why))
    }

    /// Returns a gap that only this rollover shows.
    fn note_rollover(&mut self, position: &Position, usual_seconds: Option<u64>) -> Option<Gap> {
        let (old, new) = (self.cursor.position.epoch(), position.epoch());
        let interval = old.zip(new).map(|(old, new)| new.saturating_sub(old));
        let usual = self.cursor.interval().max(usual_seconds).unwrap_or(USUAL_ROLLOVER_SECONDS);
        let is_past_expected = self.expected.is_some_and(|it| it.after == old || it.after < new);
        // The only trace of a changelog that was switched on again while its brick was down.
        let is_late = interval > Some(2 * usual + 2);
        let gap = (is_past_expected.then(|| self.lost_records(new)).flatten())
            .or_else(|| is_late.then(|| self.gap(new, "it did not roll over for a while")));
        let cursor = &mut self.cursor;
        interval.into_iter().for_each(|seconds| cursor.note_interval(seconds));
        (cursor.position, cursor.taken) = (position.clone(), Default::default());
        cursor.last_inodes = self.last_inodes.drain(..).collect();
        (self.open_bytes, self.prefix) = (0, None);
        gap
    }
}

impl Feed {
    /// Each log must stand at its reader's position. One that is out of reach is `None`.
    pub fn new(mode: Mode, bricks: Vec<(LogReader, Option<Box<dyn Live>>)>) -> Self {
        let (readers, logs): (Vec<_>, Vec<_>) = bricks.into_iter().unzip();
        let logs = logs.into_iter().enumerate().filter_map(|(at, log)| Some((at, log?)));
        let (followed, logs): (_, Vec<_>) = logs.unzip();
        Feed {
            mode,
            // These may have changed in the open interval with no record.
            maybe_unlogged: readers.iter().flat_map(LogReader::maybe_unlogged).collect(),
            readers,
            rollover_seconds: None,
            gaps: Vec::new(),
            has_moved: false,
            follower: Follower::new(logs),
            followed,
            last_epoch: None,
            once: Vec::new(),
            ready: Ready::default(),
        }
    }

    /// The feed of a replay, which begins with `findings`. Each log must stand at its cursor.
    pub(super) fn resuming(
        mode: Mode,
        bricks: impl Iterator<Item = ((PathBuf, BrickCursor), Box<dyn Live>)>,
        findings: Vec<Finding>,
    ) -> Self {
        let once =
            |((brick, cursor), log): ((PathBuf, _), _)| (Once::new(brick.into(), cursor), log);
        let (once, logs): (_, Vec<_>) = bricks.map(once).unzip();
        let ready =
            Ready { now: findings.into_iter().map(Event::Finding).collect(), ..Ready::default() };
        Feed { follower: Follower::new(logs), once, ready, ..Feed::new(mode, Vec::new()) }
    }

    /// Whether the batch is one that a sink may have begun on before, and must end as it did then.
    pub(super) fn is_repeating(&self) -> bool {
        self.once.iter().any(Once::is_repeating)
    }

    /// Where each log of a replay stands after the batch that has been filled.
    pub(super) fn end_batch(&mut self) -> Vec<Point> {
        let points = self.once.iter().map(Once::point).collect();
        self.once.iter_mut().for_each(Once::end_batch);
        self.ready.now.append(&mut self.ready.later);
        points
    }

    pub(super) fn is_finished(&self) -> bool {
        self.follower.tails().iter().all(|log| log.is_finished())
    }

    /// A reader's log, if that is within reach.
    pub fn log(&self, reader: usize) -> Option<&dyn Live> {
        Some(&*self.follower.tails()[self.followed.iter().position(|&at| at == reader)?])
    }

    /// What lies ahead in a log that other processes cannot look at themselves.
    pub fn remote_backlog(&self, reader: usize) -> Option<Backlog> {
        self.log(reader).filter(|log| log.folder().is_none()).map(Live::backlog)
    }

    /// Sleeps until a changelog is written, or for a quarter of a second.
    pub fn wait(&self) {
        self.follower.wait();
    }

    /// Adds to a batch, and returns whether the logs have been read to their ends. The cursors then
    /// stand after the batch, so they may be stored only with its work.
    pub fn fill(&mut self, draft: &mut Draft, limit_bytes: usize) -> Result<bool, JournalError> {
        let mut cut =
            draft.fill(self, if self.is_repeating() { usize::MAX } else { limit_bytes })?;
        // What several bricks have logged alike comes once only if it is in one batch.
        let most_bytes = limit_bytes.max(1).saturating_mul(MOST_BATCHES);
        while cut == Cut::Full
            && ((self.is_mid_interval() && draft.weight_bytes() < most_bytes)
                // The cursors already stand after what is ready.
                || !self.ready.now.is_empty())
        {
            cut = draft.fill(self, draft.weight_bytes() + 1)?;
        }
        Ok(cut != Cut::Full)
    }

    fn is_mid_interval(&self) -> bool {
        let mut next_epochs = self.follower.tails().iter().filter_map(|log| log.next_epoch());
        self.mode != Mode::EarlyAndAgain
            && self.readers.len().max(self.once.len()) > 1
            && next_epochs.any(|epoch| Some(epoch) <= self.last_epoch)
    }

    fn report(&mut self, reader: usize, gap: Gap) -> Event {
        self.gaps.push((reader, gap.clone()));
        self.has_moved = true;
        Event::Finding(Finding::Gap(gap))
    }

    /// At the end of the logs, every open changelog has been read.
    fn end(&mut self) -> Event {
        for at in 0..self.readers.len() {
            if self.readers[at].expected.is_some()
                && self
                    .log(at)
                    .is_some_and(|log| log.is_current() && log.backlog().open_bytes.is_some())
                && let Some(gap) = self.readers[at].lost_records(None)
            {
                return self.report(at, gap);
            }
        }
        Event::CaughtUp
    }

    fn next_of_replay(&mut self) -> Result<Event, JournalError> {
        loop {
            if let Some(event) = self.ready.now.pop_front() {
                return Ok(event);
            } else if self.is_repeating() && !self.once.iter().any(Once::is_before_batch_end) {
                return Ok(Event::CaughtUp);
            }
            let Some((at, event)) = self.follower.poll()? else { return Ok(Event::CaughtUp) };
            if let TailEvent::Piece(piece) = &event {
                self.last_epoch = piece.origin().rolled_at;
                if self.mode == Mode::OnceClosed && self.last_epoch.is_none() {
                    continue;
                }
            }
            self.once[at].take(event, self.follower.tails()[at].position(), &mut self.ready);
        }
    }

    fn take_piece(&mut self, at: usize, piece: Piece) -> Option<Event> {
        // The batch finds this damage again when it parses the piece.
        for finding in self.readers[at].note_piece(&piece) {
            if let Finding::Gap(gap) = finding {
                self.report(at, gap);
            }
        }
        if self.mode == Mode::OnceClosed {
            let reader = &mut self.readers[at];
            if !reader.cursor.take(&piece, reader.has_left) {
                return None;
            }
            self.has_moved = true;
        }
        self.last_epoch = piece.origin().rolled_at;
        Some(Event::Piece(piece))
    }
}

/// It never blocks, and never ends.
impl Iterator for Feed {
    type Item = Result<Event, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        if !self.once.is_empty() || !self.ready.now.is_empty() {
            return Some(self.next_of_replay());
        }
        loop {
            let (log, event) = match self.follower.poll() {
                Ok(Some(next)) => next,
                Ok(None) => return Some(Ok(self.end())),
                Err(error) => return Some(Err(error)),
            };
            let (at, position) = (self.followed[log], self.follower.tails()[log].position());
            // The consumer has dropped the reader of a brick that has left.
            let Some(reader) = self.readers.get_mut(at) else { continue };
            let event = match event {
                TailEvent::Piece(piece) => self.take_piece(at, piece),
                TailEvent::Gap(gap) => {
                    reader.cursor.position = position.clone();
                    Some(self.report(at, gap))
                }
                TailEvent::Rolled => {
                    self.maybe_unlogged.extend(reader.maybe_unlogged());
                    self.has_moved = true;
                    let gap = reader.note_rollover(position, self.rollover_seconds);
                    gap.map(|gap| self.report(at, gap))
                }
            };
            if event.is_some() {
                return event.map(Ok);
            }
        }
    }
}
