//! From the bricks' logs to batches.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

use super::coverage::{self};
use super::progress::{Marks, Progress, quorum_time};
use super::revision::Revision;
use crate::engine::Draft;
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::format::{Change, Escaped};
use crate::journal::{Backlog, Finding, Follower, Gap, GapCause, Live, Piece, Position, TailEvent};
use crate::mirror::state::{Cause, Item, Needs};
use crate::mirror::{ReplicaSet, Source, Work};

/// An inode that is logged at the very end of a file can stay silent through the next interval.
/// That can only be one whose operation was in flight, and a brick runs at most 64 at once.
const CARRIED_INODES: usize = 128;

/// What is known of one brick besides.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub progress: Progress,
    /// Whether its log is within reach.
    pub is_followed: bool,
    /// How much of the open file has been read.
    pub open_bytes: u64,
    pub total_bytes: u64,
    pub total_records: u64,
    recent: VecDeque<(Uuid, Needs)>,
}

/// What the logs are read for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// From the open file on, and each file again once it is closed.
    Mirror,
    /// Each record once, when its file is closed.
    Stream { skips_history: bool },
}

pub(super) struct Feed {
    pub is_stream: bool,
    /// One for each brick that has left the volume and cannot be drained.
    pub undrained: Vec<Gap>,
    follower: Follower<dyn Live>,
    /// The index in `bricks` of each of the follower's logs.
    followed: Vec<usize>,
    has_begun: bool,
    /// When no log last had anything more.
    pub caught_up_at: u64,
    /// As of the last batch. It is stored with the progress.
    pub revision: Option<Revision>,
    pub sets: Vec<ReplicaSet>,
    /// Those of the sets, and then any that have left the volume and are being drained.
    pub bricks: Vec<Reading>,
}

/// One batch.
#[derive(Default)]
pub(super) struct Intake {
    pub draft: Draft,
    /// Inodes that may have changed with no record.
    pub work: Work,
    /// Whether changes may be missing from all of a set's logs.
    pub has_gap: bool,
    /// Whether any position has moved.
    pub has_moved: bool,
    pub has_drained: bool,
    pub reached_end: bool,
}

impl Reading {
    /// Begins at the log's open file. What came before is a hole for a brick that joins late.
    fn start(&mut self, log: &mut dyn Live, joined_at: Option<u64>) -> io::Result<()> {
        let (mut last, progress) = (Reading::default(), &mut self.progress);
        log.last_closed_piece().map_err(io::Error::other)?.map(|piece| last.note_piece(&piece, 0));
        (progress.position, progress.carry) = (log.position().clone(), last.recent.into());
        progress.is_started = true;
        if let Some(now) = joined_at {
            tracing::info!(
                "{} is followed from now on",
                Escaped(progress.brick.as_encoded_bytes())
            );
            progress.holes.add(0, now);
        }
        Ok(())
    }

    /// Asks for the last inodes of the last closed file to be looked at once more.
    fn touch_carry(&self, work: &mut Work) {
        let since = self.progress.position.epoch().unwrap_or(0);
        let cause = Arc::new(Cause { since, logged: None });
        for &(gfid, needs) in &self.progress.carry {
            work.touch(Item::Inode(gfid), needs, &cause);
        }
    }

    /// Returns whether it is damaged.
    fn note_piece(&mut self, piece: &Piece, now: u64) -> bool {
        if piece.offset() == 0 {
            self.recent.clear();
        }
        let findings = piece.parse(|record| {
            self.total_records += u64::from(record.offset >= self.open_bytes);
            if !matches!(record.change, Change::Entry(_)) {
                self.recent.drain(..self.recent.len().saturating_sub(CARRIED_INODES - 1));
                let needs =
                    if record.change == Change::Data { Needs::Content } else { Needs::Metadata };
                self.recent.push_back((record.gfid, needs));
            }
        });
        self.total_bytes += piece.size_bytes() as u64;
        if piece.origin().rolled_at.is_none() {
            self.open_bytes = piece.offset() + piece.size_bytes() as u64;
        }
        let gaps = findings
            .iter()
            .filter_map(|it| if let Finding::Gap(gap) = it { Some(gap) } else { None });
        gaps.map(|gap| self.progress.note_gap(gap, now)).count() > 0
    }

    fn note_rollover(&mut self, position: &Position, usual: Option<u64>, intake: &mut Intake) {
        self.touch_carry(&mut intake.work);
        let progress = &mut self.progress;
        progress.carry = self.recent.drain(..).collect();
        let span = progress.position.epoch().zip(position.epoch());
        let interval = span.map(|(old, new)| new.saturating_sub(old));
        let usual = progress.interval().max(usual).unwrap_or(USUAL_ROLLOVER_SECONDS);
        interval.into_iter().for_each(|seconds| progress.note_interval(seconds));

        // The only trace of a changelog that was switched on again while its brick was down.
        if let Some((_, to)) = span.filter(|_| interval > Some(2 * usual + 2)) {
            let gap = progress.gap(Some(to), "it did not roll over for a while");
            progress.note_gap(&gap, to);
            intake.draft.add_finding(Finding::Gap(gap));
        }
        (progress.position, progress.taken, self.open_bytes) = (position.clone(), (0, 0), 0);
    }
}

impl Feed {
    /// Resumes each brick from `stored`, which is `None` for a new state.
    pub fn open(
        source: &dyn Source,
        stored: Option<Vec<Progress>>,
        revision: Option<Revision>,
        start: Start,
    ) -> io::Result<Self> {
        let is_stream = start != Start::Mirror;
        let sets = source.replica_sets();
        let members: Vec<&Path> = sets.iter().flat_map(|set| &set.bricks).map(|it| &**it).collect();
        let revision = revision.or(Revision::of(source, members.len()));
        let (is_first, stored) = (stored.is_none(), stored.unwrap_or_default());
        let known = |brick: &Path| stored.iter().find(|it| Path::new(&it.brick) == brick);
        let (mut logs, mut followed, mut bricks) = (Vec::new(), Vec::new(), Vec::new());
        for &brick in &members {
            let mut progress = known(brick).cloned().unwrap_or_else(|| Progress::of(brick));
            progress.is_started |= start == Start::Stream { skips_history: false };
            let position = progress.is_started.then(|| progress.position.clone());
            let mut reading = Reading { progress, ..Reading::default() };
            if let Some(mut log) = source.log(brick, position)? {
                if !reading.progress.is_started {
                    reading.start(&mut *log, (!is_first).then(|| source.now()))?;
                }
                followed.push(bricks.len());
                logs.push(log);
            }
            bricks.push(reading);
        }
        let mut undrained = Vec::new();
        for (at, old) in stored.iter().enumerate() {
            // A brick that takes another's place starts with a hole, which stands for that one too.
            let is_replaced =
                !is_stream && members.len() == stored.len() && known(members[at]).is_none();
            if is_replaced || members.contains(&Path::new(&old.brick)) {
                continue;
            }
            // The other bricks' marks now speak for this one too.
            for Reading { progress: Progress { marks, .. }, .. } in &mut bricks[..members.len()] {
                marks.passed = marks.passed.min(old.marks.passed);
                marks.complete = marks.complete.min(old.marks.complete);
            }
            match source.log(old.brick.as_ref(), Some(old.position.clone()))? {
                Some(log) if old.is_started => {
                    followed.push(bricks.len());
                    logs.push(log);
                    bricks.push(Reading { progress: old.clone(), ..Reading::default() });
                }
                _ => {
                    let gap = old.gap(None, "it has left the volume, and cannot be drained");
                    tracing::warn!("{gap}");
                    undrained.push(gap);
                }
            }
        }
        followed.iter().for_each(|&at| bricks[at].is_followed = true);
        let follower = Follower::new(logs);
        Ok(Feed {
            is_stream,
            undrained,
            follower,
            followed,
            has_begun: false,
            caught_up_at: 0,
            revision,
            sets,
            bricks,
        })
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.bricks.iter().map(|brick| brick.progress.clone()).collect()
    }

    fn member_count(&self) -> usize {
        self.sets.iter().map(|set| set.bricks.len()).sum()
    }

    /// No mark can pass this while a brick that has left is being drained.
    pub fn draining_since(&self) -> Option<u64> {
        let leaving = self.bricks[self.member_count()..].iter();
        leaving.map(|brick| brick.progress.position.epoch().unwrap_or(0)).min()
    }

    /// Every change before this time has been read.
    pub fn read_through(&self) -> u64 {
        let mut bricks = self.bricks.iter();
        let of_set = |set: &ReplicaSet| {
            let epochs =
                bricks.by_ref().take(set.bricks.len()).map(|it| it.progress.position.epoch());
            quorum_time(epochs, set.needed)
        };
        let members = self.sets.iter().map(of_set).min().flatten().unwrap_or(0);
        members.min(self.draining_since().unwrap_or(u64::MAX))
    }

    /// Every log within reach has been read up to this time.
    pub fn read_by_all(&self) -> u64 {
        let followed = self.bricks.iter().filter(|brick| brick.is_followed);
        followed.map(|brick| brick.progress.position.epoch().unwrap_or(0)).min().unwrap_or(0)
    }

    /// What lies ahead in a log that other processes cannot look at themselves.
    pub fn remote_backlog(&self, brick: usize) -> Option<Backlog> {
        let log = &self.follower.tails()[self.followed.iter().position(|&at| at == brick)?];
        log.folder().is_none().then(|| log.backlog())
    }

    pub fn wait(&self) {
        self.follower.wait();
    }

    /// Returns whether any hole was still waiting for the other replicas' logs.
    pub fn close_holes(&mut self) -> bool {
        let was_open = self.bricks.iter().any(|it| it.progress.holes.open_since().is_some());
        self.bricks.iter_mut().for_each(|brick| brick.progress.holes.close());
        was_open
    }

    /// Returns whether a hole is left that the other replicas' logs do not cover.
    fn cover_holes(&mut self, rollover_seconds: Option<u64>) -> bool {
        let patience = 2 * rollover_seconds.unwrap_or(USUAL_ROLLOVER_SECONDS);
        let mut bricks = self.bricks.iter_mut().map(|brick| &mut brick.progress);
        let mut is_uncovered = false;
        for set in &self.sets {
            let members = bricks.by_ref().take(set.bricks.len());
            let mut logs: Vec<_> =
                members.map(|it| (it.position.epoch().unwrap_or(0), &mut it.holes)).collect();
            is_uncovered |= coverage::cover(&mut logs, set.needed, patience);
        }
        is_uncovered || bricks.any(|leaving| leaving.holes.open_since().is_some())
    }

    /// A stream's batch goes on while a brick has more of the same interval, so that what several
    /// have logged alike comes once.
    fn has_room(&self, draft: &Draft, limit_bytes: usize, epoch: Option<u64>) -> bool {
        const MOST_BATCHES: usize = 8;
        let is_mid_interval = self.is_stream
            && self.bricks.len() > 1
            && self
                .follower
                .tails()
                .iter()
                .filter_map(|it| it.next_epoch())
                .any(|it| Some(it) <= epoch);
        draft.weight_bytes() < limit_bytes.max(1) * if is_mid_interval { MOST_BATCHES } else { 1 }
    }

    /// Adds to a batch. Its work must be done before the progress is stored.
    pub fn read(
        &mut self,
        source: &dyn Source,
        limit_bytes: usize,
        intake: &mut Intake,
    ) -> io::Result<()> {
        let (mut epoch, members) = (None, self.member_count());
        intake.reached_end = false;
        let rollover_seconds = source.log_settings().map(|it| it.rollover_seconds);
        // These may have changed in the open interval with no record.
        if !std::mem::replace(&mut self.has_begun, true) {
            self.bricks.iter().for_each(|brick| brick.touch_carry(&mut intake.work));
        }
        while self.has_room(&intake.draft, limit_bytes, epoch) && !intake.reached_end {
            let Some((at, event)) = self.follower.poll().map_err(io::Error::other)? else {
                (intake.reached_end, self.caught_up_at) = (true, source.now());
                continue;
            };
            let position = self.follower.tails()[at].position();
            let Some(brick) = self.bricks.get_mut(self.followed[at]) else { continue };
            match event {
                TailEvent::Piece(piece) => {
                    intake.has_moved |= brick.note_piece(&piece, source.now());
                    if !self.is_stream || brick.progress.take(&piece, self.followed[at] >= members)
                    {
                        (epoch, intake.has_moved) =
                            (piece.origin().rolled_at, intake.has_moved || self.is_stream);
                        intake.draft.add_piece(piece);
                    }
                }
                TailEvent::Gap(gap) => {
                    if gap.cause == GapCause::ClockWentBack {
                        (brick.progress.marks, intake.has_gap) = (Marks::default(), true);
                    }
                    brick.progress.note_gap(&gap, source.now());
                    (brick.progress.position, intake.has_moved) = (position.clone(), true);
                    intake.draft.add_finding(Finding::Gap(gap));
                }
                TailEvent::Rolled => {
                    brick.note_rollover(position, rollover_seconds, intake);
                    intake.has_moved = true;
                }
            }
        }
        intake.has_gap |= self.cover_holes(rollover_seconds);
        if intake.reached_end && self.bricks.len() > self.member_count() {
            self.drop_drained(intake);
        }
        Ok(())
    }

    /// Ends a batch. Returns whether the log of a brick that was never followed may be missing.
    pub fn confirm(&mut self, source: &dyn Source, intake: &mut Intake) -> io::Result<bool> {
        if intake.has_moved {
            // A rollover says nothing of a brick that was added before it and is not yet followed.
            source.probe()?;
        }
        let Some(now) = Revision::of(source, self.member_count()) else { return Ok(false) };
        let last = self.revision.replace(now);
        intake.has_moved |= last != Some(now);
        Ok(last.is_some_and(|last| now.may_hide_a_brick(last)))
    }

    fn drop_drained(&mut self, intake: &mut Intake) {
        let drained = self.bricks.split_off(self.member_count());
        // Their logs are the last to be followed.
        let logs = self.follower.tails().iter().rev();
        for (Reading { progress, .. }, log) in drained.iter().rev().zip(logs) {
            if log.backlog().open_bytes.is_some() {
                let brick = Escaped(progress.brick.as_encoded_bytes());
                tracing::info!("{brick} has left the volume, and has been drained");
            } else {
                let gap = progress.gap(None, "it has left the volume with its changelog off");
                tracing::warn!("{gap}");
                intake.draft.add_finding(Finding::Gap(gap));
                intake.has_gap = true;
            }
        }
        (intake.has_moved, intake.has_drained) = (true, true);
    }
}
