//! Which logs a volume's changes are read from, and what those may lack.
//!
//! The engine's [`Feed`] does the reading. This knows the replica sets, and the bricks that join
//! and leave.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::coverage;
use super::progress::{Progress, quorum_time};
use super::revision::Revision;
use crate::engine::{Draft, Feed, LogReader, MaybeUnlogged, Mode, OpenPrefix};
use crate::format::Escaped;
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::journal::{Finding, Gap, GapCause, Live};
use crate::mirror::pending::{Marks, Pending, Task};
use crate::mirror::{ReplicaSet, Source};

/// What the last commit stored about the logs.
#[derive(Default)]
pub(super) struct StoredLogs {
    /// `None` for a new state.
    pub progress: Option<Vec<Progress>>,
    pub revision: Option<Revision>,
    pub open_prefixes: Vec<(OsString, OpenPrefix)>,
    /// When a stream began that leaves out the history.
    pub began_at: Option<u64>,
}

pub(super) struct Logs {
    pub source: Arc<dyn Source>,
    pub feed: Feed,
    pub sets: Vec<ReplicaSet>,
    /// In the order of the feed's readers: those of the sets, and then any that have left the
    /// volume and are being drained.
    pub bricks: Vec<Progress>,
    /// One for each brick that has left the volume and cannot be drained.
    pub undrained: Vec<Gap>,
    /// As of the last batch.
    pub revision: Option<Revision>,
    /// Whether the last batch went to the ends of the logs, and when one last did.
    pub is_caught_up: bool,
    pub caught_up_at: u64,
}

/// One batch, and what the logs say besides.
#[derive(Default)]
pub(super) struct Intake {
    pub draft: Draft,
    pub maybe_unlogged: Vec<MaybeUnlogged>,
    /// From when on changes may be missing from all of a set's logs.
    pub missing_since: Option<u64>,
    /// Whether a brick may have come and gone unseen, with its log.
    pub may_lack_a_log: bool,
    /// Whether a brick may have lost changes or files, of which no ctime would tell.
    pub may_have_gone_back: bool,
    /// Whether any brick's log has a gap, even if the others cover it.
    pub has_gap: bool,
    /// Whether there is something new to store.
    pub has_moved: bool,
    pub has_drained: bool,
}

/// Reads past the files that were closed up to `time`.
fn skip_to(log: &mut dyn Live, time: u64) -> io::Result<()> {
    loop {
        log.refresh().map_err(io::Error::other)?;
        if !log.is_current() {
            return Err(io::Error::other("a host is too slow to tell where its log stands"));
        } else if log.next_epoch().is_none_or(|epoch| epoch > time)
            || log.next_event().map_err(io::Error::other)?.is_none()
        {
            return Ok(());
        }
    }
}

impl Logs {
    /// A brick with no stored progress is read from its open file on, or with `reads_history` from
    /// its oldest.
    pub fn open(
        source: Arc<dyn Source>,
        stored: StoredLogs,
        mode: Mode,
        reads_history: bool,
    ) -> io::Result<Self> {
        let sets = source.replica_sets();
        let members: Vec<&Path> = sets.iter().flat_map(|set| &set.bricks).map(|it| &**it).collect();
        let revision = stored.revision.or(Revision::of(&*source, members.len()));
        let (is_first, before) = (stored.progress.is_none(), stored.progress.unwrap_or_default());
        let known = |brick: &Path| before.iter().find(|it| Path::new(&it.brick) == brick);
        let (mut readers, mut bricks, mut undrained) = (Vec::new(), Vec::new(), Vec::new());
        for &brick in &members {
            let new = || Progress { is_started: reads_history, ..Progress::of(brick) };
            let mut progress = known(brick).cloned().unwrap_or_else(new);
            // A stream that left out the history could not reach this replica when it began. It
            // skips what is from before that, and what all the other logs have been read past.
            let is_late_for_stream = !progress.is_started && reads_history;
            let resumes = progress.is_started || is_late_for_stream;
            let mut log = source.log(brick, resumes.then(|| progress.cursor.position.clone()))?;
            let mut reader = LogReader::new(brick, progress.cursor.clone());
            if let Some(log) = log.as_deref_mut().filter(|_| !progress.is_started) {
                if is_late_for_stream {
                    let others = before.iter().filter_map(Progress::read_to);
                    skip_to(log, others.min().max(stored.began_at).unwrap_or(0))?;
                } else if !is_first {
                    tracing::info!("{} is followed from now on", Escaped::path(brick));
                    progress.holes.add(0, source.now());
                }
                reader = LogReader::at(brick, log).map_err(io::Error::other)?;
                (progress.cursor, progress.is_started) = (reader.cursor.clone(), true);
            }
            readers.push((reader, log));
            bricks.push(progress);
        }
        for (at, old) in before.iter().enumerate() {
            // In a mirror, a brick that takes another's place starts with a hole, which stands for
            // that one too.
            let is_replaced = mode == Mode::EarlyAndAgain
                && members.len() == before.len()
                && known(members[at]).is_none();
            if is_replaced || members.contains(&Path::new(&old.brick)) {
                continue;
            }
            // The other bricks' marks now speak for this one too.
            for Progress { marks, .. } in &mut bricks[..members.len()] {
                marks.passed = marks.passed.min(old.marks.passed);
                marks.complete = marks.complete.min(old.marks.complete);
            }
            let mut reader = LogReader::new(old.brick.as_ref(), old.cursor.clone());
            reader.has_left = true;
            match source.log(old.brick.as_ref(), Some(old.cursor.position.clone()))? {
                Some(log) if old.is_started => {
                    readers.push((reader, Some(log)));
                    bricks.push(old.clone());
                }
                _ => undrained
                    .push(reader.gap(None, "it has left the volume, and cannot be drained")),
            }
        }
        undrained.iter().for_each(|gap| tracing::warn!("{gap}"));
        for (reader, _) in &mut readers {
            let prefix =
                stored.open_prefixes.iter().find(|(it, _)| Path::new(it) == &*reader.brick);
            let is_ahead = |it: &OpenPrefix| it.after >= reader.cursor.position.epoch();
            reader.expected = prefix.map(|(_, prefix)| *prefix).filter(is_ahead);
        }
        let feed = Feed::new(mode, readers);
        Ok(Logs {
            source,
            feed,
            sets,
            bricks,
            undrained,
            revision,
            is_caught_up: false,
            caught_up_at: 0,
        })
    }

    fn member_count(&self) -> usize {
        self.sets.iter().map(|set| set.bricks.len()).sum()
    }

    /// What has been acted on from each open changelog.
    pub fn open_prefixes(&self) -> Vec<(OsString, OpenPrefix)> {
        let readers = self.feed.readers.iter().filter(|_| self.feed.mode == Mode::EarlyAndAgain);
        readers.filter_map(|it| Some((it.brick.as_os_str().into(), it.open_prefix()?))).collect()
    }

    fn draining_since(&self) -> Option<u64> {
        self.bricks[self.member_count()..].iter().map(|it| it.read_to().unwrap_or(0)).min()
    }

    /// Every change before this time has been read.
    pub fn read_through(&self) -> u64 {
        let mut bricks = self.bricks.iter();
        let of_set = |set: &ReplicaSet| {
            quorum_time(bricks.by_ref().take(set.bricks.len()).map(Progress::read_to), set.needed)
        };
        let members = self.sets.iter().map(of_set).min().flatten().unwrap_or(0);
        members.min(self.draining_since().unwrap_or(u64::MAX))
    }

    /// Every log within reach has been read up to this time.
    fn read_by_all(&self) -> u64 {
        let followed =
            self.bricks.iter().enumerate().filter(|&(at, _)| self.feed.log(at).is_some());
        followed.map(|(_, brick)| brick.read_to().unwrap_or(0)).min().unwrap_or(0)
    }

    /// Brings the entries for the holes and the draining bricks up to date.
    pub fn update_entries(&self, pending: &mut Pending) {
        pending.hold_since(Task::Drain, self.draining_since());
        for (at, brick) in self.bricks.iter().enumerate() {
            pending.hold_since(Task::Hole(at), brick.holes.open_since());
        }
    }

    /// When the first hole began that still waits for the other replicas' logs to cover it.
    pub fn holes_since(&self) -> Option<u64> {
        self.bricks.iter().filter_map(|brick| brick.holes.open_since()).min()
    }

    /// The consumer has made good every hole so far.
    pub fn close_holes(&mut self) {
        self.bricks.iter_mut().for_each(|brick| brick.holes.close());
    }

    /// Reads one batch. If the logs end before it is full, `linger` may wait and ask for more.
    pub fn read(
        &mut self,
        limit_bytes: usize,
        linger: impl FnOnce() -> bool,
    ) -> io::Result<Intake> {
        let (mut intake, mut read_before) = (Intake::default(), self.read_by_all());
        self.feed.rollover_seconds = self.source.log_settings().map(|it| it.rollover_seconds);
        let mut fill =
            |draft: &mut Draft| self.feed.fill(draft, limit_bytes).map_err(io::Error::other);
        self.is_caught_up = fill(&mut intake.draft)?;
        if self.is_caught_up && intake.draft.weight_bytes() > 0 && linger() {
            self.is_caught_up = fill(&mut intake.draft)?;
        }
        let now = self.source.now();
        self.caught_up_at = if self.is_caught_up { now } else { self.caught_up_at };
        intake.maybe_unlogged = std::mem::take(&mut self.feed.maybe_unlogged);
        intake.has_moved = std::mem::take(&mut self.feed.has_moved);
        for (brick, reader) in self.bricks.iter_mut().zip(&mut self.feed.readers) {
            brick.cursor.clone_from(&reader.cursor);
            intake.may_have_gone_back |=
                std::mem::take(&mut reader.has_lost_records) || reader.has_left;
        }

        let mut is_incomplete = false;
        for (at, gap) in std::mem::take(&mut self.feed.gaps) {
            tracing::warn!("{gap}");
            // With its index, the brick may have lost its disk, and be whole only from now on.
            let to = gap.to.filter(|_| gap.cause != GapCause::IndexReplaced).unwrap_or(now);
            self.bricks[at].holes.add(gap.from.unwrap_or(0), to);
            intake.has_gap = true;
            intake.may_have_gone_back |=
                matches!(gap.cause, GapCause::IndexReplaced | GapCause::ClockWentBack);
            if gap.cause == GapCause::ClockWentBack {
                // No time then says what has been done, or what is missing.
                (self.bricks[at].marks, read_before, is_incomplete) = (Marks::default(), 0, true);
            }
        }
        is_incomplete |= self.cover_holes();
        let since = self.holes_since().map_or(read_before, |hole| hole.min(read_before));
        if self.is_caught_up && self.bricks.len() > self.member_count() {
            is_incomplete |= self.drop_drained(&mut intake);
        }
        self.check_revision(&mut intake)?;
        intake.may_have_gone_back |= intake.may_lack_a_log;
        intake.missing_since = (is_incomplete || intake.may_lack_a_log).then_some(since);
        Ok(intake)
    }

    /// Returns whether a hole is left that the other replicas' logs do not cover.
    fn cover_holes(&mut self) -> bool {
        let patience = 2 * self.feed.rollover_seconds.unwrap_or(USUAL_ROLLOVER_SECONDS);
        let (mut bricks, mut is_uncovered) = (self.bricks.iter_mut(), false);
        for set in &self.sets {
            let members = bricks.by_ref().take(set.bricks.len());
            let mut logs: Vec<_> =
                members.map(|it| (it.read_to().unwrap_or(0), &mut it.holes)).collect();
            is_uncovered |= coverage::cover(&mut logs, set.needed, patience);
        }
        is_uncovered || bricks.any(|leaving| leaving.holes.open_since().is_some())
    }

    /// Returns whether one of them may have made changes that it did not log.
    fn drop_drained(&mut self, intake: &mut Intake) -> bool {
        let (members, mut is_incomplete) = (self.member_count(), false);
        for (at, reader) in self.feed.readers.iter().enumerate().skip(members) {
            if self.feed.log(at).is_some_and(|log| log.backlog().open_bytes.is_some()) {
                let brick = Escaped::path(&reader.brick);
                tracing::info!("{brick} has left the volume, and has been drained");
            } else {
                let gap = reader.gap(None, "it has left the volume with its changelog off");
                tracing::warn!("{gap}");
                intake.draft.add_finding(Finding::Gap(gap));
                is_incomplete = true;
            }
        }
        self.feed.readers.truncate(members);
        self.bricks.truncate(members);
        (intake.has_moved, intake.has_drained) = (true, true);
        is_incomplete
    }

    fn check_revision(&mut self, intake: &mut Intake) -> io::Result<()> {
        if intake.has_moved {
            // A rollover says nothing of a brick that was added before it and is not yet followed.
            self.source.probe()?;
        }
        if let Some(now) = Revision::of(&*self.source, self.member_count()) {
            let last = self.revision.replace(now);
            intake.has_moved |= last != Some(now);
            intake.may_lack_a_log = last.is_some_and(|last| now.may_hide_a_brick(last));
        }
        Ok(())
    }
}
