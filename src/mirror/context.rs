//! What all work on one mirror shares, and how any of it is given up on or put off.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;
use uuid::Uuid;

use super::brake::Braked;
use super::ends::{Ends, Halt};
use super::long_copies::LongCopies;
use super::long_move::LongMove;
use super::model::{Area, HOLDING, Kind, Route, Transferred, is_raced};
use super::pending::{Demand, Entry, Group, Needs, Setback, Task, Trouble};
use super::rules::Rules;
use super::safeguards::Safeguards;
use super::store::Store;
use super::takeover::Takeover;
use crate::format::Escaped;
use crate::format::gfid::unnamed;

/// How long a probe for space stands for the failures that follow it.
const SPACE_PROBE_LIFE_MS: u128 = 200;

pub(crate) struct Mirror {
    /// First, so that its threads end before anything else does.
    pub copies: LongCopies,
    pub ends: Ends,
    pub store: Store,
    pub rules: Rules,
    pub safeguards: Safeguards,
    /// Whether the work at hand comes from a rescan.
    pub is_rescanning: bool,
    /// Whether the destination may have copies that the index lacks, as after a crash.
    pub may_have_unindexed: bool,
    /// Whether a first sync had been completed when this was opened.
    pub has_been_synced: bool,
    /// The oldest change that work which an earlier run left unfinished can stand for.
    pub unfinished_since: u64,
    /// Every change before this time has been read from the logs.
    pub read_through: u64,
    /// Whether the logs have been read to their ends.
    pub is_caught_up: bool,
    pub(crate) takeover: Option<Takeover>,
    pub(super) long_move: Option<Arc<LongMove>>,
    /// Whether the holding area may have something that the index lacks.
    pub(super) has_leftovers: bool,
    /// Whether a task has failed since none was last being retried.
    has_failed: bool,
    /// When the destination was last probed for space, and why it then had none.
    space: Option<(u64, Option<String>)>,
}

/// Whether a later try would fail too, unless someone steps in.
fn is_lasting(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    Errno::from_io_error(error) == Some(Errno::ILSEQ)
        || matches!(
            error.kind(),
            PermissionDenied
                | InvalidFilename
                | Unsupported
                | FileTooLarge
                | TooManyLinks
                | CrossesDevices
                | ArgumentListTooLong
                | StorageFull
                | QuotaExceeded
        )
}

impl Mirror {
    pub(super) fn new(ends: Ends, mut store: Store, rules: Rules) -> Self {
        let destination = ends.destination.clone();
        store.flush_before_commits(Arc::new(move || destination.sync()));
        Mirror {
            copies: LongCopies::new(&ends, &rules),
            ends,
            store,
            rules,
            safeguards: Safeguards::default(),
            is_rescanning: false,
            may_have_unindexed: true,
            has_been_synced: false,
            unfinished_since: 0,
            read_through: 0,
            is_caught_up: false,
            takeover: None,
            long_move: None,
            has_leftovers: true,
            has_failed: true,
            space: None,
        }
    }

    /// Whether an inode that the index lacks is certain to have no copy. A failure can leave one
    /// behind, and so can a name that is excluded or kept.
    pub(super) fn knows_all_copies(&mut self) -> bool {
        let pending = &self.store.pending;
        self.has_failed &= pending.count(Group::Item) + pending.count(Group::Parked) > 0;
        let leaves_copies = self.rules.ignores_deletes || !self.rules.excludes.is_empty();
        !self.may_have_unindexed && !self.has_leftovers && !self.has_failed && !leaves_copies
    }

    /// Asks for a comparison, because changes from `since` on may be missing from the mirror.
    pub fn compare_trees(&mut self, since: u64) {
        self.store.pending.add(Task::Comparison, Demand::since(Needs::EVERYTHING, since));
    }

    /// Asks for a listing of `top`, and of each directory below it as far down as `enters` says.
    pub fn list_tree(
        &mut self,
        top: Uuid,
        since: u64,
        mut enters: impl FnMut(Uuid) -> bool,
    ) -> Result<(), Halt> {
        let (mut inodes, demand) = (vec![top], Demand::since(Needs::ALL_NAMES, since));
        while let Some(gfid) = inodes.pop() {
            let is_directory =
                self.store.record(gfid)?.is_some_and(|it| it.kind == Kind::Directory);
            if is_directory && enters(gfid) {
                self.store.pending.add(Task::Listing(gfid), demand.clone());
                inodes.extend(self.store.children(gfid)?.into_iter().map(|(_, child)| child));
                self.commit_if_heavy()?;
            }
        }
        Ok(())
    }

    /// What was excluded below a directory's old path may be wanted below its new one.
    pub(super) fn note_new_path(&mut self, directory: Uuid, since: u64) -> Result<(), Halt> {
        let matters = self.rules.excludes.depend_on_path();
        self.list_tree(directory, since, |_| matters)
    }

    pub(super) fn commit_if_heavy(&mut self) -> Result<(), Halt> {
        if self.store.is_heavy() { Ok(self.store.commit()?) } else { Ok(()) }
    }

    pub(super) fn record_transfer(&mut self, gfid: Uuid, done: &Transferred) -> Result<(), Halt> {
        let Some(new_name) = &done.new_name else {
            if self.store.record(gfid)?.is_some_and(|record| record.stamp == done.record.stamp) {
                self.store.set_record(gfid, done.record)?;
                self.store.set_parts(gfid, &done.parts)?;
            }
            return Ok(());
        };
        // The new copy will replace the old one at its names in the tree, but not at one in holding.
        if let Some(old) = self.store.place_of(gfid)?.filter(|old| old.parent == HOLDING) {
            let route = Route::top(Area::Holding).join(&old.name);
            self.has_leftovers |= self.ends.destination.remove(&route, done.record.kind).is_err();
        }
        self.store.set_record(gfid, done.record)?;
        self.store.set_parts(gfid, &done.parts)?;
        Ok(self.store.add_name(new_name, gfid)?)
    }

    /// Has a pending task tried again later, or parks it. `gfid` is the inode at a failed name.
    /// It halts instead if a whole end is out of order.
    pub(super) fn fail(
        &mut self,
        task: &Task,
        gfid: Option<Uuid>,
        error: &io::Error,
    ) -> Result<(), Halt> {
        if self.rules.stop.is_requested() {
            return Err(Halt::Stopped);
        }
        let braked = Braked::of(error);
        let setback = if let Some(braked) = braked {
            if braked == Braked::Engaged { Setback::Lasting } else { Setback::Blocked }
        } else if is_raced(error) && self.long_move.is_some() {
            // A task can also wait for a long move by way of another, as a file in holding does.
            Setback::Blocked
        } else if is_raced(error) {
            let is_walking = self.store.pending.count(Group::Walk) > 0;
            let awaits_listings = is_walking && !matches!(task, Task::Listing(_));
            if self.is_caught_up && !awaits_listings {
                Setback::Passing
            } else {
                Setback::Premature
            }
        } else if self.probe_after_failure()?.is_some() {
            Setback::Blocked
        } else if is_lasting(error) {
            Setback::Lasting
        } else {
            Setback::Passing
        };
        self.rules.counters.retries.add(1);
        self.has_failed = true;
        let trouble = self.describe(task, gfid, error)?;
        let (path, message) = (Escaped(&trouble.path).to_string(), trouble.message.clone());
        let was_parked = self.store.pending.get(task).is_some_and(Entry::is_parked);
        let timing = (self.rules.tuning.backoff, self.rules.runtime.now_ms());
        if self.store.pending.fail(task, trouble, setback, timing)
            && !was_parked
            && braked.is_none()
        {
            tracing::warn!(%path, error = %message, "parked");
        }
        tracing::debug!(%path, %error, ?setback, "failed");
        Ok(())
    }

    /// Why nothing can be written, if a failure has shown that and it still holds.
    pub fn fullness(&mut self) -> Result<Option<String>, Halt> {
        if self.is_full() { self.probe_after_failure() } else { Ok(None) }
    }

    fn is_full(&self) -> bool {
        matches!(self.space, Some((_, Some(_))))
    }

    /// Returns why the destination is full, if it is.
    fn probe_after_failure(&mut self) -> Result<Option<String>, Halt> {
        self.ends.probe()?;
        let life_ms = SPACE_PROBE_LIFE_MS.min(self.rules.tuning.backoff.longest.as_millis());
        let now_ms = self.rules.runtime.now_ms();
        if self.space.as_ref().is_none_or(|(at_ms, _)| u128::from(now_ms - at_ms) >= life_ms) {
            let why = self.ends.destination.probe_space().err().map(|it| it.to_string());
            self.space = Some((self.rules.runtime.now_ms(), why));
        }
        Ok(self.space.as_ref().and_then(|(_, why)| why.clone()))
    }

    fn describe(
        &self,
        task: &Task,
        gfid: Option<Uuid>,
        error: &io::Error,
    ) -> Result<Trouble, Halt> {
        let (start, name) = match task {
            Task::Name(dirent) => (dirent.parent, Some(&dirent.name)),
            Task::Inode(gfid) | Task::Listing(gfid) => (*gfid, None),
            _ => (crate::format::ROOT_GFID, None),
        };
        let route = self.store.route_of(start)?.filter(|route| route.area == Area::Tree);
        let mut parts = vec![route.map_or(unnamed(start), |route| route.path)];
        parts.extend(name.cloned());
        parts.retain(|part| !part.is_empty());
        Ok(Trouble {
            path: if parts.is_empty() { b".".into() } else { parts.join(&b'/') },
            gfid: gfid.or(name.is_none().then_some(start)),
            errno: error.raw_os_error(),
            message: self.rules.explain(error, self.is_full()),
            began_at: self.ends.source.now(),
            is_parked: false,
        })
    }
}
