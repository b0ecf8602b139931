//! From the bricks' logs to work for the mirror, and how far each log has been read.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::engine::{Draft, Touch, Touched, View};
use crate::format::{Change, Escaped};
use crate::journal::{
    Finding, Follower, GapCause, JournalError, Origin, Piece, Position, Tail, TailEvent,
};
use crate::mirror::state::{Cause, Item, Needs};
use crate::mirror::{Dirent, LogSettings, ReplicaSet, Work};

/// An inode that is logged at the very end of a file can stay silent through the next interval.
/// That can only be one whose operation was in flight, and a brick runs at most 64 at once.
const CARRIED_INODES: usize = 128;
const KEPT_INTERVALS: usize = 4;

/// What is stored of one brick.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub brick: OsString,
    pub position: Position,
    pub marks: Marks,
    /// The last inodes of the last closed file.
    carry: Vec<Uuid>,
    /// The seconds between its latest rollovers.
    intervals: VecDeque<u64>,
}

/// How far a brick's work is durable. Neither time goes back, unless the brick's clock does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Marks {
    /// The newest rollover whose work is done or parked.
    pub passed: Option<u64>,
    /// The newest with nothing parked before it. It cannot be derived from the other: a parked item
    /// that comes loose may leave a walk or a long copy behind.
    pub complete: Option<u64>,
}

/// What is known of one brick besides.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub progress: Progress,
    /// How much of the open file has been read.
    pub open_bytes: u64,
    pub total_bytes: u64,
    pub total_records: u64,
    recent: VecDeque<Uuid>,
}

pub(super) struct Feed {
    follower: Follower,
    has_begun: bool,
    pub sets: Vec<ReplicaSet>,
    pub bricks: Vec<Reading>,
}

/// One batch.
#[derive(Default)]
pub(super) struct Intake {
    pub work: Work,
    pub has_gap: bool,
    pub has_rollover: bool,
    pub reached_end: bool,
}

impl Progress {
    /// The time between rollovers. The longest may span an outage, and the first may be cut short.
    pub fn interval(&self) -> Option<u64> {
        let mut intervals = Vec::from(self.intervals.clone());
        intervals.sort_unstable();
        intervals.iter().rev().nth(1).map(|&seconds| seconds + 1)
    }
}

impl Reading {
    /// Asks for the last inodes of the last closed file to be looked at once more.
    fn touch_carry(&self, work: &mut Work) {
        let since = self.progress.position.epoch().unwrap_or(0);
        let cause = Arc::new(Cause { since, logged: None });
        for &gfid in &self.progress.carry {
            work.touch(Item::Inode(gfid), Needs::Content, &cause);
        }
    }

    fn note_piece(&mut self, piece: &Piece) {
        if piece.offset() == 0 {
            self.recent.clear();
        }
        // Damage is reported when the batch is parsed.
        let _ = piece.parse(|record| {
            self.total_records += u64::from(record.offset >= self.open_bytes);
            if !matches!(record.change, Change::Entry(_)) {
                self.recent.drain(..self.recent.len().saturating_sub(CARRIED_INODES - 1));
                self.recent.push_back(record.gfid);
            }
        });
        self.total_bytes += piece.size_bytes() as u64;
        if piece.origin().rolled_at.is_none() {
            self.open_bytes = piece.offset() + piece.size_bytes() as u64;
        }
    }

    /// Returns whether rollovers were left out before this one. That is the only trace of a changelog
    /// that was switched on again while its brick was down.
    fn note_rollover(&mut self, position: &Position, usual: Option<u64>, work: &mut Work) -> bool {
        self.touch_carry(work);
        let progress = &mut self.progress;
        progress.carry = self.recent.drain(..).collect();
        let interval = position.epoch().zip(progress.position.epoch());
        let interval = interval.map(|(new, old)| new.saturating_sub(old));
        let usual = progress.interval().max(usual).unwrap_or(LogSettings::USUAL_ROLLOVER_SECONDS);
        progress.intervals.extend(interval);
        progress.intervals.drain(..progress.intervals.len().saturating_sub(KEPT_INTERVALS));
        progress.position = position.clone();
        self.open_bytes = 0;
        interval.is_some_and(|seconds| seconds > 2 * usual + 2)
    }
}

impl Feed {
    /// Resumes each brick from `stored`. Also returns whether the bricks are not those stored: a
    /// new one is read from its open file on, and one that has left may not have been drained.
    pub fn open(
        sets: Vec<ReplicaSet>,
        mut stored: Vec<Progress>,
    ) -> Result<(Self, bool), JournalError> {
        let (mut tails, mut bricks, mut has_new) = (Vec::new(), Vec::new(), false);
        for (number, brick) in sets.iter().flat_map(|set| &set.bricks).enumerate() {
            let known = stored.extract_if(.., |it| Path::new(&it.brick) == brick).next();
            let position = known.as_ref().map(|it| it.position.clone()).unwrap_or_default();
            let mut tail = Tail::of_brick(brick, number, position).reread_after_rollover();
            let progress = match known {
                Some(progress) => progress,
                None => {
                    has_new = true;
                    tail.skip_history()?;
                    let mut reading = Reading::default();
                    if let Some(piece) = tail.last_closed_piece() {
                        reading.note_piece(&piece);
                    }
                    let (position, carry) = (tail.position().clone(), reading.recent.into());
                    Progress { brick: brick.into(), position, carry, ..Progress::default() }
                }
            };
            tails.push(tail);
            bricks.push(Reading { progress, ..Reading::default() });
        }
        Ok((
            Feed { follower: Follower::new(tails), has_begun: false, sets, bricks },
            has_new || !stored.is_empty(),
        ))
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.bricks.iter().map(|brick| brick.progress.clone()).collect()
    }

    /// Every change before this time has been read.
    pub fn read_through(&self) -> u64 {
        let mut bricks = self.bricks.iter();
        let of_set = |set: &ReplicaSet| {
            let epochs =
                bricks.by_ref().take(set.bricks.len()).map(|it| it.progress.position.epoch());
            quorum_time(epochs, set.needed)
        };
        self.sets.iter().map(of_set).min().flatten().unwrap_or(0)
    }

    pub fn wait(&self) {
        self.follower.wait();
    }

    /// Reads one batch. Its work must be done before the progress is stored.
    pub fn read(
        &mut self,
        limit_bytes: usize,
        rollover_seconds: Option<u64>,
    ) -> Result<Intake, JournalError> {
        let (mut intake, mut draft) = (Intake::default(), Draft::default());
        // These may have changed in the open interval with no record.
        if !std::mem::replace(&mut self.has_begun, true) {
            self.bricks.iter().for_each(|brick| brick.touch_carry(&mut intake.work));
        }
        while draft.weight_bytes() < limit_bytes.max(1) && !intake.reached_end {
            let Some((at, event)) = self.follower.poll()? else {
                intake.reached_end = true;
                continue;
            };
            let (brick, position) = (&mut self.bricks[at], self.follower.tails()[at].position());
            match event {
                TailEvent::Piece(piece) => {
                    brick.note_piece(&piece);
                    draft.add_piece(piece);
                }
                TailEvent::Gap(gap) => {
                    if gap.cause == GapCause::ClockWentBack {
                        brick.progress.marks = Marks::default();
                    }
                    brick.progress.position = position.clone();
                    draft.add_finding(Finding::Gap(gap));
                }
                TailEvent::Rolled => {
                    if brick.note_rollover(position, rollover_seconds, &mut intake.work) {
                        let brick = Escaped(brick.progress.brick.as_encoded_bytes());
                        tracing::warn!(
                            "{brick} did not roll over for a while; comparing the trees"
                        );
                        intake.has_gap = true;
                    }
                    intake.has_rollover = true;
                }
            }
        }
        let (batch, findings) = draft.parse();
        for finding in findings.iter().filter(|finding| matches!(finding, Finding::Gap(_))) {
            tracing::warn!("{finding}; comparing the trees");
            intake.has_gap = true;
        }
        add_touches(&mut intake.work, &Touched::new(batch));
        Ok(intake)
    }
}

/// The latest time that `needed` of the bricks have reached.
pub(super) fn quorum_time(times: impl Iterator<Item = Option<u64>>, needed: usize) -> Option<u64> {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    times.into_iter().rev().nth(needed.max(1) - 1).flatten()
}

fn add_touches(work: &mut Work, touched: &Touched) {
    let mut last: Option<(&Arc<Origin>, Arc<Cause>)> = None;
    for touch in touched.iter() {
        let (item, needs, origin) = match touch {
            Touch::Name { place, origin } => {
                (Item::Name(Dirent::new(place.parent, place.name.bytes())), Needs::Metadata, origin)
            }
            Touch::Inode { gfid, data, origin, .. } => {
                (Item::Inode(gfid), if data { Needs::Content } else { Needs::Metadata }, origin)
            }
        };
        last.take_if(|(known, _)| !Arc::ptr_eq(known, origin));
        let (_, cause) = last.get_or_insert_with(|| {
            let logged = Some((origin.brick.as_os_str().into(), origin.file.clone().into()));
            (origin, Arc::new(Cause { since: origin.opened_at.unwrap_or(0), logged }))
        });
        work.touch(item, needs, cause);
    }
}
