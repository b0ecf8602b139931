//! How far each brick's log has been read, and its work done. No I/O.

use std::ffi::OsString;
use std::path::Path;

use super::coverage::Holes;
use crate::engine::LogCursor;
use crate::mirror::pending::Marks;

/// What is stored of one brick.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub brick: OsString,
    /// Whether its log has ever been within reach.
    pub is_started: bool,
    pub cursor: LogCursor,
    pub marks: Marks,
    pub holes: Holes,
}

impl Progress {
    pub fn of(brick: &Path) -> Self {
        Progress { brick: brick.into(), ..Progress::default() }
    }

    /// The last rollover that has been read.
    pub fn read_to(&self) -> Option<u64> {
        self.cursor.position.epoch()
    }
}

/// The latest time that `needed` of the bricks have reached.
pub(super) fn quorum_time(times: impl Iterator<Item = Option<u64>>, needed: usize) -> Option<u64> {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    times.into_iter().rev().nth(needed.max(1) - 1).flatten()
}
