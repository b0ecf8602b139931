//! Telling the destination's undo log when the mirror has reached a checkpoint.

use super::logs::Logs;
use super::progress::{Progress, quorum_time};
use crate::engine::{Touch, Touched, View};
use crate::format::HEADER_BYTES;
use crate::mirror::Mirror;
use crate::mirror::pending::{Group, Marks};
use crate::mirror::undo::Occasion;

/// How often an undo log hears the time when nothing else happens.
const TEND_EVERY_MS: u64 = 5000;

pub(super) struct Checkpoints {
    /// The whole volume's marks at the last checkpoint.
    marks: Marks,
    /// The time of a checkpoint that has yet to be recorded.
    owed: Option<u64>,
    /// Every change that the mirror has been given was made before this time, by the bricks' clock.
    changed_before: u64,
    /// Whether the last checkpoint may yet turn out to be older than the work that led to it.
    awaits_quiet: bool,
    /// When the log was last told the time, and how much work had been done by then.
    tended: (u64, u64),
    is_concluded: bool,
}

/// The marks that a quorum of every replica set has reached, by this host's clock.
pub(super) fn volume_marks(logs: &Logs) -> Marks {
    let of_volume = |mark: fn(&Marks) -> Option<u64>| {
        let own = |brick: &Progress| {
            let lead = logs.source.condition(brick.brick.as_ref()).clock_lead.max(0);
            Some(mark(&brick.marks)?.saturating_sub(lead as u64))
        };
        let mut bricks = logs.bricks.iter();
        let sets = logs.sets.iter();
        sets.map(|set| quorum_time(bricks.by_ref().take(set.bricks.len()).map(own), set.needed))
            .min()?
    };
    Marks { passed: of_volume(|it| it.passed), complete: of_volume(|it| it.complete) }
}

impl Checkpoints {
    /// With `is_adopting`, the destination as it is now is worth a checkpoint.
    pub fn begin(mirror: &mut Mirror, logs: &Logs, is_adopting: bool) -> Self {
        let marks = volume_marks(logs);
        let has_none = mirror.safeguards.summary.as_ref().is_some_and(|it| !it.has_checkpoint);
        let is_due = is_adopting || (has_none && marks.passed.is_some());
        let mut checkpoints = Checkpoints {
            marks,
            owed: is_due.then_some(marks.complete.unwrap_or(0)),
            changed_before: logs.bricks.iter().filter_map(Progress::read_to).max().unwrap_or(0) + 1,
            awaits_quiet: false,
            tended: (mirror.rules.runtime.now_ms(), 0),
            is_concluded: false,
        };
        if is_due {
            // This one bears today's time. One that was dated earlier would hide it.
            checkpoints.note_unlogged_work(mirror);
        }
        checkpoints.record(mirror);
        Checkpoints { awaits_quiet: false, ..checkpoints }
    }

    /// A checkpoint that cannot be recorded must not hold up the mirror. It is tried again.
    fn record(&mut self, mirror: &mut Mirror) {
        self.owed.take_if(|_| mirror.safeguards.keep_seconds().is_none());
        let Some(complete) = self.owed else { return };
        match mirror.tend_undo(Some(Occasion::Checkpoint { complete_ms: complete * 1000 })) {
            Ok(()) => (self.owed, self.awaits_quiet) = (None, true),
            Err(error) if crate::mirror::is_raced(&error) => {}
            Err(error) => {
                mirror.rules.warnings.once(&format!("a checkpoint cannot be kept: {error}"))
            }
        }
    }

    /// So that a checkpoint which others can see is one that can be restored.
    pub fn before_commit(&mut self, mirror: &mut Mirror, logs: &Logs, is_last: bool) {
        let marks = volume_marks(logs);
        if std::mem::replace(&mut self.marks, marks) != marks && marks.passed.is_some() {
            self.owed = Some(marks.complete.unwrap_or(0));
        }
        self.owed.take_if(|_| self.is_concluded && is_last);
        self.record(mirror);
        if is_last {
            mirror.tend_undo(Some(Occasion::Pause)).ok();
        }
    }

    pub fn note_unlogged_work(&mut self, mirror: &Mirror) {
        self.changed_before = self.changed_before.max(mirror.ends.latest_time() + 1);
    }

    /// Hears of a batch, before it is applied. A mirror that has caught up late shows the volume as
    /// it has been since its last change, and a read that finds nothing new proves that.
    pub fn note_batch(&mut self, mirror: &mut Mirror, logs: &Logs, batch: &Touched) {
        if mirror.safeguards.keep_seconds().is_none() {
            return;
        }
        let rolled_at = |touch| match touch {
            Touch::Name { origin, .. } | Touch::Inode { origin, .. } => origin.rolled_at,
        };
        let last = batch.iter().filter_map(rolled_at).max();
        self.changed_before = self.changed_before.max(last.map_or(0, |it| it + 1));
        if !std::mem::take(&mut self.awaits_quiet) {
            return;
        }
        let conditions =
            Vec::from_iter(logs.bricks.iter().map(|it| logs.source.condition(it.brick.as_ref())));
        let is_all_read = logs.is_caught_up
            && conditions.iter().all(|it| it.outage.is_none() && !it.is_full)
            && [Group::Walk, Group::Unread, Group::Hole]
                .iter()
                .all(|&it| mirror.store.pending.count(it) == 0);
        let is_quiet = batch.iter().next().is_none()
            && logs.feed.readers.iter().all(|it| it.open_bytes <= HEADER_BYTES);
        if is_all_read && is_quiet {
            let lag = conditions.iter().map(|it| it.clock_lead.min(0).unsigned_abs()).max();
            let since_ms = (self.changed_before + lag.unwrap_or(0)) * 1000;
            mirror.tend_undo(Some(Occasion::Quiet { since_ms })).ok();
        }
    }

    /// Ends a step. Returns whether more is ready to expire.
    pub fn tend(&mut self, mirror: &mut Mirror) -> bool {
        let has_work =
            |mirror: &Mirror| mirror.safeguards.summary.as_ref().is_some_and(|it| it.has_work);
        let (now_ms, operations) =
            (mirror.rules.runtime.now_ms(), mirror.rules.counters.operations.get());
        let is_timely = now_ms - self.tended.0 >= TEND_EVERY_MS;
        // A checkpoint's time is that at which the log first hears the time after a change.
        let has_changed = mirror.safeguards.keep_seconds().is_some() && operations != self.tended.1;
        if !is_timely && !has_changed && !has_work(mirror) {
            return false;
        }
        self.tended = (now_ms, operations);
        if is_timely {
            self.record(mirror);
        }
        mirror.tend_undo(is_timely.then_some(Occasion::Pause)).is_ok() && has_work(mirror)
    }

    /// For a single run that has applied every change from before `time`. Returns whether it may end.
    pub fn conclude(&mut self, mirror: &mut Mirror, time: u64) -> bool {
        if !std::mem::replace(&mut self.is_concluded, true) {
            self.owed = Some(time);
            self.record(mirror);
            if self.awaits_quiet {
                return false;
            }
        }
        !self.tend(mirror)
    }
}
