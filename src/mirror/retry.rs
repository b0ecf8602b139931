//! What becomes of an item that fails: it waits, is retried beside other work, and is parked.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use uuid::Uuid;

use super::state::{Cause, Depth, Item, Needs, Trouble, Waiting};
use super::{Halt, Mirror, Work};
use crate::engine::ErrorClass;
use crate::format::Escaped;
use crate::format::gfid::unnamed;

/// The due time of an item that something else is working on.
pub(super) const NEVER: u64 = u64::MAX;
/// How long a probe's result stands for the failures that follow it.
const PROBE_LIFE: Duration = Duration::from_millis(200);
const WALK_WAIT: Duration = Duration::from_millis(20);
const FULL_DISK_WAIT: Duration = Duration::from_secs(1);
#[derive(Default)]
pub(super) struct Retries {
    /// `None` when the waiting items have changed since they were counted.
    tally: Option<Tally>,
    /// Whether no item is waiting, which saves asking about each.
    is_empty: bool,
    /// Whether any has failed since none was waiting.
    has_failures: bool,
    /// Counts the changes to the parked items.
    revision: u64,
    /// The last item of a retry that had more due than it could take.
    cursor: Option<Item>,
    probed_at: Option<Instant>,
    /// Why nothing can be written.
    full: Option<String>,
}

/// The waiting items, summed up.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    /// How many are not parked, and the time from which they hold back the marks.
    pub active: u64,
    pub active_since: Option<u64>,
    /// How many are parked, by the brick that logged them.
    pub parked: BTreeMap<Option<OsString>, u64>,
    pub oldest_parked: Option<Waiting>,
    /// How many parked items are being tried again on request.
    pub retrying: u64,
    pub revision: u64,
    next_due_ms: Option<u64>,
}

/// An errno only suggests a class. It is `Whole` only if a probe fails too.
fn class_of(error: &io::Error) -> ErrorClass {
    use io::ErrorKind::*;
    let is_lasting = Errno::from_io_error(error) == Some(Errno::ILSEQ)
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
        );
    if is_lasting { ErrorClass::Item } else { ErrorClass::Passing }
}

fn now_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}

impl Mirror {
    pub(super) fn waiting(&self, item: &Item) -> Result<Option<Waiting>, Halt> {
        if self.retries.is_empty { Ok(None) } else { Ok(self.state.waiting(item)?) }
    }

    pub(super) fn has_failures(&self) -> bool {
        self.retries.has_failures
    }

    /// Makes `item` wait, with what it already waited for and whatever `change` adds.
    pub(super) fn hold(
        &mut self,
        item: &Item,
        needs: Needs,
        cause: &Arc<Cause>,
        change: impl FnOnce(&mut Waiting),
    ) -> Result<(), Halt> {
        let new = || Waiting {
            cause: cause.clone(),
            began_at: self.ends.source.now(),
            ..Waiting::default()
        };
        let mut waiting = self.waiting(item)?.unwrap_or_else(new);
        waiting.needs = waiting.needs.max(needs);
        if cause.since < waiting.cause.since {
            waiting.cause = cause.clone();
        }
        change(&mut waiting);
        self.retries.revision += u64::from(waiting.is_parked);
        self.retries.has_failures |= waiting.trouble.is_some();
        (self.retries.tally, self.retries.is_empty) = (None, false);
        Ok(self.state.set_waiting(item, Some(waiting))?)
    }

    /// Makes a waiting item hold back the marks from `since` on, if that is earlier.
    pub(super) fn backdate(&mut self, item: &Item, since: u64) -> Result<(), Halt> {
        let waiting = self.waiting(item)?.filter(|waiting| since < waiting.cause.since);
        let Some(Waiting { needs, mut cause, .. }) = waiting else { return Ok(()) };
        Arc::make_mut(&mut cause).since = since;
        self.hold(item, needs, &cause, |_| ())
    }

    /// Makes `item` due now.
    pub fn enqueue(&mut self, item: &Item, needs: Needs, cause: &Arc<Cause>) -> Result<(), Halt> {
        self.hold(item, needs, cause, |waiting| waiting.due_ms = 0)
    }

    pub(super) fn resolve(&mut self, item: &Item) -> Result<(), Halt> {
        let Some(waiting) = self.waiting(item)? else { return Ok(()) };
        self.retries.revision += u64::from(waiting.is_parked);
        self.retries.tally = None;
        // It may have stood for a directory's contents, which the walk has now taken over.
        if self.is_walking()? {
            self.walk_since = self.walk_since.min(waiting.cause.since);
        }
        Ok(self.state.set_waiting(item, None)?)
    }

    /// Halts if the failure is not the item's own.
    pub(super) fn fail(
        &mut self,
        item: &Item,
        needs: Needs,
        cause: &Arc<Cause>,
        gfid: Option<Uuid>,
        error: &io::Error,
    ) -> Result<(), Halt> {
        if self.rules.stop.is_requested() {
            return Err(Halt::Stopped);
        }
        let is_race = super::is_raced(error);
        let mut class = class_of(error);
        if !is_race && self.probe_after_failure()? {
            class = ErrorClass::Whole;
        }
        self.rules.counters.retries.add(1);
        let trouble = self.describe(item, gfid, error)?;
        // What explains a race may be further on in the log.
        let is_listing = matches!(item, Item::Listing(_));
        let counts = !is_race || (self.is_caught_up && (is_listing || !self.is_walking()?));
        let backoff = self.rules.tuning.backoff;
        self.hold(item, needs, cause, |waiting| {
            let (now, path) = (now_ms(), Escaped(&trouble.path));
            let mut wait = backoff.wait(waiting.attempts);
            if class == ErrorClass::Whole {
                wait = FULL_DISK_WAIT.min(backoff.longest);
            } else if waiting.due_ms <= now || waiting.due_ms == NEVER {
                waiting.attempts = waiting.attempts.saturating_add(counts.into());
            } else {
                wait = Duration::from_millis(waiting.due_ms - now);
            }
            if class == ErrorClass::Item {
                waiting.attempts = waiting.attempts.max(backoff.retries + 1);
                wait = wait.max(backoff.wait(backoff.retries));
            }
            if waiting.attempts > backoff.retries && !waiting.is_parked {
                tracing::warn!(%path, error = %trouble.message, "parked");
                waiting.is_parked = true;
            }
            tracing::debug!(%path, %error, waiting.attempts, "failed");
            waiting.due_ms = now + wait.as_millis() as u64;
            waiting.trouble = Some(trouble);
        })
    }

    /// Returns whether the destination is full.
    fn probe_after_failure(&mut self) -> Result<bool, Halt> {
        self.ends.probe()?;
        let life = PROBE_LIFE.min(self.rules.tuning.backoff.longest);
        if self.retries.probed_at.is_none_or(|at| at.elapsed() >= life) {
            self.retries.full = self.ends.destination.probe_space().err().map(|it| it.to_string());
            self.retries.probed_at = Some(Instant::now());
        }
        Ok(self.retries.full.is_some())
    }

    /// Why nothing can be written, if that is so. Removals go on meanwhile.
    pub fn fullness(&mut self) -> Result<Option<String>, Halt> {
        if self.retries.full.is_some() {
            self.probe_after_failure()?;
        }
        Ok(self.retries.full.clone())
    }

    fn describe(
        &self,
        item: &Item,
        gfid: Option<Uuid>,
        error: &io::Error,
    ) -> Result<Trouble, Halt> {
        let (start, name) = match item {
            Item::Name(dirent) => (dirent.parent, Some(&dirent.name)),
            Item::Inode(gfid) | Item::Listing(gfid) => (*gfid, None),
        };
        let route = self.state.route_of(start)?.filter(|route| route.area == super::Area::Tree);
        let mut parts = vec![route.map_or(unnamed(start), |route| route.path)];
        parts.extend(name.cloned());
        parts.retain(|part| !part.is_empty());
        Ok(Trouble {
            path: if parts.is_empty() { b".".into() } else { parts.join(&b'/') },
            gfid: gfid.or(name.is_none().then_some(start)),
            errno: error.raw_os_error(),
            message: self.rules.explain(error, self.retries.full.is_some()),
        })
    }

    pub fn tally(&mut self) -> Result<Tally, Halt> {
        if let Some(tally) = &self.retries.tally {
            return Ok(tally.clone());
        }
        let mut tally = Tally { revision: self.retries.revision, ..Tally::default() };
        self.state.scan_waiting(None, |_, waiting| {
            let since = waiting.cause.since;
            tally.next_due_ms = Some(tally.next_due_ms.unwrap_or(NEVER).min(waiting.due_ms));
            if waiting.is_parked {
                tally.retrying += u64::from(matches!(waiting.due_ms, 0 | NEVER));
                let brick = waiting.cause.logged.as_ref().map(|(brick, _)| brick.clone());
                *tally.parked.entry(brick).or_default() += 1;
                if tally.oldest_parked.as_ref().is_none_or(|oldest| since < oldest.cause.since) {
                    tally.oldest_parked = Some(waiting);
                }
            } else {
                tally.active += 1;
                tally.active_since = Some(tally.active_since.unwrap_or(since).min(since));
            }
            true
        })?;
        self.retries.is_empty = tally.next_due_ms.is_none();
        self.retries.has_failures &= !self.retries.is_empty;
        self.retries.tally = Some(tally.clone());
        Ok(tally)
    }

    /// Makes everything due that is not being worked on, parked or not.
    pub fn retry_all(&mut self) -> Result<(), Halt> {
        let mut cursor = None;
        loop {
            let mut chunk = Vec::new();
            self.state.scan_waiting(cursor.as_ref(), |item, waiting| {
                chunk.push((item, waiting));
                chunk.len() < 10_000
            })?;
            let Some((last, _)) = chunk.last() else { return Ok(()) };
            cursor = Some(last.clone());
            for (item, waiting) in chunk {
                if !matches!(item, Item::Inode(gfid) if self.copies.has(gfid)) {
                    self.enqueue(&item, waiting.needs, &waiting.cause)?;
                }
            }
            if self.is_heavy() {
                self.commit()?;
            }
        }
    }

    /// How long until something is to be tried again.
    pub fn time_to_next_retry(&mut self) -> Result<Option<Duration>, Halt> {
        let due_ms = self.tally()?.next_due_ms.filter(|&due_ms| due_ms != NEVER);
        Ok(due_ms.map(|due_ms| Duration::from_millis(due_ms.saturating_sub(now_ms()))))
    }

    /// Tries a bounded number of the items that are due.
    pub fn retry_due(&mut self) -> Result<(), Halt> {
        if self.time_to_next_retry()? != Some(Duration::ZERO) {
            return Ok(());
        }
        let (now, limit, mut due) = (now_ms(), self.rules.tuning.walk_items, Vec::new());
        self.state.scan_waiting(self.retries.cursor.as_ref(), |item, waiting| {
            due.extend((waiting.due_ms <= now).then_some((item, waiting)));
            due.len() < limit
        })?;
        self.retries.cursor =
            due.last().filter(|_| due.len() >= limit).map(|(item, _)| item.clone());
        let mut work = Work::default();
        for (item, Waiting { needs, cause, .. }) in due {
            match item {
                Item::Listing(directory) if self.state.record(directory)?.is_some() => {
                    // The walk resolves it, unless the directory goes first.
                    self.state.mark_unlisted(directory, Depth::All)?;
                    self.walk_since = self.walk_since.min(cause.since);
                    let wait = WALK_WAIT.min(self.rules.tuning.backoff.longest).as_millis() as u64;
                    self.hold(&item, needs, &cause, |waiting| waiting.due_ms = now + wait)?;
                }
                Item::Listing(_) => self.resolve(&item)?,
                _ => work.touch(item, needs, &cause),
            }
        }
        self.reconcile(work)
    }
}
