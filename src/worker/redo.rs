//! Doing the last minute's work again, for a destination that cannot make its names durable.
//!
//! A GlusterFS brick that loses power can lose the names of its last half minute. That ends the
//! worker's session, so the next one starts from positions that are older than that.

use serde::{Deserialize, Serialize};

use super::progress::Progress;

const WINDOW_SECONDS: u64 = 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    taken_at: u64,
    progress: Vec<Progress>,
    /// Whether the trees have been compared since. No log tells of that work.
    has_walked: bool,
}

/// Two points, of which the older is at least a minute old or is the last clean stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Redo([Point; 2]);

impl Redo {
    pub fn new(now: u64, progress: Vec<Progress>) -> Self {
        let point = Point { taken_at: now, progress, has_walked: false };
        Redo([point.clone(), point])
    }

    pub fn oldest(&self) -> &[Progress] {
        &self.0[0].progress
    }

    pub fn note_walk(&mut self) {
        self.0.iter_mut().for_each(|point| point.has_walked = true);
    }

    pub fn note_commit(&mut self, now: u64, progress: &[Progress]) {
        if now.abs_diff(self.0[1].taken_at) >= WINDOW_SECONDS {
            self.0.swap(0, 1);
            self.0[1] = Point { taken_at: now, progress: progress.into(), has_walked: false };
        }
    }

    /// Sets the bricks back, but not their marks. Returns whether the trees must be compared too.
    pub fn rewind(&mut self, now: u64, bricks: &mut [Progress]) -> bool {
        let [older, _] = &self.0;
        let mut is_whole = !older.has_walked;
        for brick in bricks {
            match older.progress.iter().find(|it| it.brick == brick.brick) {
                Some(old) => brick.set_back_to(old),
                None => is_whole = false,
            }
        }
        // The work is about to be done anew, and must last for a minute again.
        self.0 = [older.clone(), Point { taken_at: now, ..older.clone() }];
        !is_whole
    }
}
