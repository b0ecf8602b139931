//! How far each brick's log has been read, and its work done.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::coverage::Holes;
use crate::journal::{Gap, GapCause, Piece, Position};
use crate::mirror::state::Needs;

const KEPT_INTERVALS: usize = 4;

/// What is stored of one brick.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub brick: OsString,
    /// Whether its log has ever been within reach.
    pub is_started: bool,
    pub position: Position,
    pub marks: Marks,
    pub holes: Holes,
    /// The last inodes of the last closed file, and what changed in them.
    pub carry: Vec<(Uuid, Needs)>,
    /// The seconds between its latest rollovers.
    intervals: VecDeque<u64>,
    /// For a stream: the file after the position, and how much of it has been taken.
    pub taken: (u64, u64),
}

/// How far a brick's work is durable. Neither time goes back, unless the brick's clock does, or a
/// brick that was further behind leaves the volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Marks {
    /// The newest rollover whose work is done or parked.
    pub passed: Option<u64>,
    /// The newest with nothing parked before it. It cannot be derived from the other: a parked item
    /// that comes loose may leave a walk or a long copy behind.
    pub complete: Option<u64>,
}

impl Progress {
    pub fn of(brick: &Path) -> Self {
        Progress { brick: brick.into(), ..Progress::default() }
    }

    /// Whether a stream has yet to take this piece. A brick that has left will never close its file.
    pub fn take(&mut self, piece: &Piece, has_left: bool) -> bool {
        let Some(file) = piece.origin().rolled_at.or(has_left.then_some(0)) else { return false };
        let end = piece.offset() + piece.size_bytes() as u64;
        let is_new = self.taken.0 != file || self.taken.1 < end;
        if is_new {
            self.taken = (file, end);
        }
        is_new
    }

    pub fn gap(&self, to: Option<u64>, what: &str) -> Gap {
        let (brick, from) = (Path::new(&self.brick).into(), self.position.epoch());
        Gap { brick, from, to, cause: GapCause::Reported { what: what.into() } }
    }

    pub fn set_back_to(&mut self, old: &Progress) {
        *self = Progress { marks: self.marks, ..old.clone() };
    }

    pub fn note_gap(&mut self, gap: &Gap, now: u64) {
        tracing::warn!("{gap}");
        // With its index, the brick may have lost its disk, and be whole only from now on.
        let to = gap.to.filter(|_| gap.cause != GapCause::IndexReplaced).unwrap_or(now);
        self.holes.add(gap.from.unwrap_or(0), to);
    }

    pub fn note_interval(&mut self, seconds: u64) {
        self.intervals.push_back(seconds);
        self.intervals.drain(..self.intervals.len().saturating_sub(KEPT_INTERVALS));
    }

    /// The time between rollovers. The longest may span an outage, and the first may be cut short.
    pub fn interval(&self) -> Option<u64> {
        let mut intervals = Vec::from(self.intervals.clone());
        intervals.sort_unstable();
        intervals.iter().rev().nth(1).map(|&seconds| seconds + 1)
    }
}

/// The latest time that `needed` of the bricks have reached.
pub(super) fn quorum_time(times: impl Iterator<Item = Option<u64>>, needed: usize) -> Option<u64> {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    times.into_iter().rev().nth(needed.max(1) - 1).flatten()
}
