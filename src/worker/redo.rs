//! Doing the last minute's work again, for a destination that cannot make its names durable. No I/O.
//!
//! A GlusterFS brick that loses power can lose the names of its last half minute. That ends the
//! worker's session, so the next one goes back to a point that is older than that.

use super::progress::Progress;
use crate::mirror::pending::{Group, Pending, Task};

const WINDOW_SECONDS: u64 = 60;
/// With more pending tasks than this, the trees are compared instead.
const MAX_TASKS: usize = 4096;

/// Where the work stood at a commit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Point {
    pub taken_at: u64,
    pub progress: Vec<Progress>,
    /// What was pending. Its records lie before these positions, so the logs will not ask again.
    pub tasks: Vec<Task>,
    /// Whether work has been done since that neither the logs nor `tasks` tell of.
    pub needs_comparison: bool,
}

/// Where to rewind to after an outage. `older` is at least a minute old, or is the last clean stop.
/// `newer` takes its place once it is that old itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Redo {
    pub older: Point,
    pub newer: Point,
}

impl Point {
    fn new(now: u64, progress: &[Progress], pending: &Pending) -> Self {
        let all =
            [Group::Item, Group::Parked, Group::Walk].into_iter().flat_map(|it| pending.of(it));
        let mut tasks = Vec::new();
        for (task, entry) in all.take(MAX_TASKS + 1) {
            // A name that has failed may stand for all that is in its directory.
            let named = entry.trouble.as_ref().and_then(|trouble| trouble.gfid);
            tasks.extend(named.filter(|_| matches!(task, Task::Name(_))).map(Task::Listing));
            tasks.push(task.clone());
        }
        let needs_comparison = tasks.len() > MAX_TASKS;
        tasks.retain(|task| {
            !needs_comparison && !matches!(task, Task::Comparison | Task::Scan | Task::Survey)
        });
        Point { taken_at: now, progress: progress.into(), tasks, needs_comparison }
    }
}

impl Redo {
    pub fn new(now: u64, progress: &[Progress], pending: &Pending) -> Self {
        let point = Point::new(now, progress, pending);
        Redo { older: point.clone(), newer: point }
    }

    pub fn note_unlogged_work(&mut self) {
        (self.older.needs_comparison, self.newer.needs_comparison) = (true, true);
    }

    pub fn note_commit(&mut self, now: u64, progress: &[Progress], pending: &Pending) {
        if now.abs_diff(self.newer.taken_at) >= WINDOW_SECONDS {
            self.older = std::mem::replace(&mut self.newer, Point::new(now, progress, pending));
        }
    }

    /// Sets the bricks back, but not their marks. Returns the tasks to do again.
    pub fn rewind(&mut self, now: u64, bricks: &mut [Progress]) -> Vec<Task> {
        let mut needs_comparison = self.older.needs_comparison;
        for brick in bricks {
            match self.older.progress.iter().find(|it| it.brick == brick.brick) {
                Some(old) => *brick = Progress { marks: brick.marks, ..old.clone() },
                None => needs_comparison = true,
            }
        }
        // The work is about to be done anew, and must last for a minute again.
        self.newer = Point { taken_at: now, ..self.older.clone() };
        if needs_comparison { vec![Task::Comparison] } else { self.older.tasks.clone() }
    }
}
