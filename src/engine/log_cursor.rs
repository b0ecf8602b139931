//! Where the worker's reading of one brick's log resumes. No I/O.

use std::collections::VecDeque;

use uuid::Uuid;

use crate::journal::{Piece, Position};

const KEPT_INTERVALS: usize = 4;

/// A consumer stores this together with the work that it has done up to there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogCursor {
    /// Just after the last rollover that was read.
    pub position: Position,
    pub taken: Taken,
    /// The last inodes of the last closed file, and whether it was their content that changed.
    pub last_inodes: Vec<(Uuid, bool)>,
    /// The seconds between the latest rollovers.
    pub intervals: VecDeque<u64>,
}

/// Where each record is to come once: how much has come of the file after the position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Taken {
    /// The rollover that closed it.
    pub file: u64,
    pub bytes: u64,
}

/// The records that have been read from an open changelog. If a brick loses power, that file can
/// vanish with the changes that it logged, and nothing on the brick tells that it was ever there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OpenPrefix {
    /// The rollover that the file follows.
    pub after: Option<u64>,
    /// Where the last of those records starts.
    pub offset: u64,
    /// A hash of the GFIDs of them all.
    pub hash: u64,
}

impl LogCursor {
    /// Whether a piece of a closed file has yet to come. A brick that has left the volume will
    /// never close its file, so that counts as closed.
    pub(super) fn take(&mut self, piece: &Piece, has_left: bool) -> bool {
        let Some(file) = piece.origin().rolled_at.or(has_left.then_some(0)) else { return false };
        let end = piece.offset() + piece.size_bytes() as u64;
        let is_new = self.taken.file != file || self.taken.bytes < end;
        if is_new {
            self.taken = Taken { file, bytes: end };
        }
        is_new
    }

    pub(super) fn note_interval(&mut self, seconds: u64) {
        self.intervals.push_back(seconds);
        self.intervals.drain(..self.intervals.len().saturating_sub(KEPT_INTERVALS));
    }

    /// The time between rollovers, rounded up. It goes by the second longest, since the longest may
    /// span an outage and the first may be cut short.
    pub fn interval(&self) -> Option<u64> {
        let mut intervals = Vec::from(self.intervals.clone());
        intervals.sort_unstable();
        intervals.iter().rev().nth(1).map(|&seconds| seconds + 1)
    }
}

impl OpenPrefix {
    /// The hash is stored, so it may not change between releases.
    pub(super) fn push(&mut self, offset: u64, gfid: Uuid) {
        let (high, low) = gfid.as_u64_pair();
        self.offset = offset;
        self.hash = (self.hash.rotate_left(7) ^ high).wrapping_add(low);
    }
}
