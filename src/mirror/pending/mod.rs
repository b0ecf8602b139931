//! The one list of work that is known and not yet done, and the marks that follow from it.
//!
//! A round does most work at once. What it cannot finish, and what no log will ask for again, is an
//! entry here.
//!
//! The invariant: for every change that has been read from the logs, or that a gap hides, and that
//! is not yet in the mirror, there is an entry whose run will bring it there, and whose `since` is
//! no later than the change. That entry *stands for* the change, and no mark passes its `since`.
//! So whoever ends an entry and leaves part of its work to another must pass its `since` on.
//!
//! There is no I/O here and no clock: callers pass the time in, and the store saves the changes.

#[cfg(test)]
mod cases;
mod entry;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

pub(crate) use entry::{Cause, Demand, Due, Entry, Needs, Task, Trouble};

use crate::engine::Backoff;

/// How long a task waits after it has been [blocked](Setback::Blocked).
const BLOCKED_WAIT: Duration = Duration::from_secs(1);
/// A recently written file is looked at again after these waits, for as long as it keeps changing.
const REVISITS: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::MAX, retries: 5 };
const MAX_REVISITS_PENDING: usize = 50_000;

/// How far a brick's work is durable. Neither time goes back, unless the brick's clock does, or a
/// brick that was further behind leaves the volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// The newest rollover whose work is done or parked.
    pub passed: Option<u64>,
    /// The newest rollover whose work is all done. Checkpoints go by this one.
    pub complete: Option<u64>,
}

/// Entries by what they mean for the marks and the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    /// Names, inodes and listings that are being retried or copied, or wait for their turn.
    Item,
    /// Those that keep failing. They hold back only [`Marks::complete`].
    Parked,
    /// The survey, the comparison, the scan, and listings that have not failed.
    Walk,
    /// Waits for records that are still to be read.
    Unread,
    Publish,
    /// Each holds back only its own brick, since the other replicas can still make a quorum.
    Hole,
    /// These hold back nothing.
    Revisit,
}

/// Entries that wait for a time, by who works on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Items,
    FailedListings,
    Revisits,
}

/// What a failure says about its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    /// It may work next time. After too many of these, the task is parked.
    Passing,
    /// It will fail until someone mends the cause, so it is parked at once.
    Lasting,
    /// Records or listings that are still to come may explain it, so it does not count.
    Premature,
    /// The destination is full, or is moving the task's directory. That is not its fault either.
    Blocked,
}

#[derive(Debug, Default)]
pub(crate) struct Pending {
    entries: BTreeMap<Task, Entry>,
    /// The last inode that the comparison has looked at.
    compared_to: Uuid,
    /// The tasks whose entries have changed since the store last took them.
    changed: BTreeSet<Task>,
    // The rest is derived from the entries, so that no question costs a pass over all of them.
    by_age: BTreeMap<Group, BTreeSet<(u64, Task)>>,
    by_due: BTreeMap<Queue, BTreeSet<(u64, Task)>>,
    parked_by_brick: BTreeMap<OsString, u64>,
    /// How many parked tasks are running, or have been made due by a request.
    retrying: u64,
    /// Counts the changes to what `bricklog failures` shows.
    failures_revision: u64,
}

fn group_of(task: &Task, entry: &Entry) -> Group {
    match task {
        _ if entry.is_parked() => Group::Parked,
        Task::Listing(_) if entry.trouble.is_none() => Group::Walk,
        Task::Name(_) | Task::Inode(_) | Task::Listing(_) => Group::Item,
        Task::Comparison | Task::Scan | Task::Survey => Group::Walk,
        Task::Revisit(_) => Group::Revisit,
        Task::Hole(_) => Group::Hole,
        Task::Drain | Task::LateRenames => Group::Unread,
        Task::Publish => Group::Publish,
    }
}

fn queue_of(task: &Task, entry: &Entry) -> Option<Queue> {
    match task {
        Task::Name(_) | Task::Inode(_) => Some(Queue::Items),
        Task::Listing(_) if entry.trouble.is_some() => Some(Queue::FailedListings),
        Task::Revisit(_) => Some(Queue::Revisits),
        _ => None,
    }
}

/// Questions.
impl Pending {
    /// A brick's marks, given the last rollover that has been read from its log and applied.
    pub fn marks(&self, brick: usize, read_to: Option<u64>, before: Marks) -> Marks {
        let hole = self.get(&Task::Hole(brick)).map(Entry::since);
        let groups = [Group::Item, Group::Walk, Group::Unread, Group::Publish];
        let unfinished = groups.into_iter().filter_map(|group| self.oldest(group)).chain(hole);
        let passed = unfinished.fold(read_to.unwrap_or(0), u64::min);
        let complete = passed.min(self.oldest(Group::Parked).unwrap_or(u64::MAX));
        Marks {
            passed: before.passed.max(Some(passed).filter(|&time| time > 0)),
            complete: before.complete.max(Some(complete).filter(|&time| time > 0)),
        }
    }

    /// Whether all that an operator has asked for is done or parked. Such tasks have a `since` of 0.
    pub fn has_served_requests(&self) -> bool {
        self.has_settled(0)
    }

    /// Whether all that is known from up to `time` is done or parked, and no walk is open.
    pub fn has_settled(&self, time: u64) -> bool {
        self.oldest(Group::Item).is_none_or(|since| since > time)
            && self.retrying == 0
            && self.count(Group::Walk) + self.count(Group::Publish) == 0
    }

    pub fn get(&self, task: &Task) -> Option<&Entry> {
        self.entries.get(task)
    }

    pub fn has(&self, task: &Task) -> bool {
        self.entries.contains_key(task)
    }

    pub fn is_running(&self, task: &Task) -> bool {
        self.get(task).is_some_and(|entry| entry.due == Due::Running)
    }

    pub fn count(&self, group: Group) -> usize {
        self.by_age.get(&group).map_or(0, BTreeSet::len)
    }

    /// The entries of a group, oldest first.
    pub fn of(&self, group: Group) -> impl Iterator<Item = (&Task, &Entry)> {
        self.by_age.get(&group).into_iter().flatten().map(|(_, task)| (task, &self.entries[task]))
    }

    /// The oldest change that a group stands for.
    pub fn oldest(&self, group: Group) -> Option<u64> {
        Some(self.by_age.get(&group)?.first()?.0)
    }

    /// The tasks of a queue whose time has come, longest overdue first.
    pub fn due(&self, queue: Queue, now_ms: u64) -> impl Iterator<Item = &Task> {
        let all = self.by_due.get(&queue).into_iter().flatten();
        all.take_while(move |(due_ms, _)| *due_ms <= now_ms).map(|(_, task)| task)
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.by_due.values().filter_map(|queue| Some(queue.first()?.0)).min()
    }

    /// How many of the tasks that a brick has logged are parked.
    pub fn parked_on(&self, brick: &OsString) -> u64 {
        self.parked_by_brick.get(brick).copied().unwrap_or(0)
    }

    pub fn failures_revision(&self) -> u64 {
        self.failures_revision
    }

    pub fn compared_to(&self) -> Uuid {
        self.compared_to
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len()
    }
}

/// Changes.
impl Pending {
    /// Asks for a task. A new one is due at once, and one that has failed keeps its turn.
    ///
    /// A run that has begun may miss the change, so the demand then waits for the next run. The
    /// first can thus end and let the marks move, even if more is asked all the time.
    pub fn add(&mut self, task: Task, demand: Demand) {
        self.update(task, |entry| {
            let Some(mut entry) = entry else { return Some(Entry::new(demand)) };
            match (entry.due, &mut entry.next) {
                (Due::Running, Some(next)) => next.merge(demand),
                (Due::Running, next) => *next = Some(demand),
                (Due::At(_), _) => entry.demand.merge(demand),
            }
            Some(entry)
        });
    }

    /// Notes that a run begins, which covers all that has been asked so far. Returns that.
    pub fn start(&mut self, task: &Task) -> Demand {
        debug_assert!(self.has(task), "{task:?} begins without having been asked for");
        let demand = self.get(task).map(Entry::whole_demand).unwrap_or_default();
        self.edit(task, |it| (it.demand, it.next, it.due) = (demand.clone(), None, Due::Running));
        demand
    }

    /// Notes that a task is done, apart from what was asked after its run began.
    pub fn finish(&mut self, task: &Task) {
        if self.has(task) {
            self.update(task.clone(), |entry| entry?.next.map(Entry::new));
        }
        if *task == Task::Comparison {
            self.compared_to = Uuid::nil();
        }
    }

    /// Drops a task that has lost its object.
    pub fn remove(&mut self, task: &Task) {
        if self.has(task) {
            self.update(task.clone(), |_| None);
        }
    }

    /// Sets or drops an entry that only stands for a wait, such as a hole's.
    pub fn hold_since(&mut self, task: Task, since: Option<u64>) {
        if self.get(&task).map(Entry::since) != since {
            let entry = since.map(|since| Entry::new(Demand::since(Needs::default(), since)));
            self.update(task, |_| entry);
        }
    }

    /// Makes a task stand for changes from `since` on, if that is earlier.
    pub fn backdate(&mut self, task: &Task, since: u64) {
        if self.get(task).is_some_and(|entry| since < entry.demand.cause.since) {
            self.edit(task, |entry| {
                let demands = entry.next.iter_mut().chain([&mut entry.demand]);
                for Demand { cause, .. } in demands {
                    Arc::make_mut(cause).since = since.min(cause.since);
                }
            });
        }
    }

    /// Notes that a run has brought the content over, so that only the metadata is left of it.
    pub fn content_is_copied(&mut self, task: &Task) {
        self.edit(task, |entry| entry.demand.needs = Needs::Metadata);
    }

    pub fn compare_from(&mut self, gfid: Uuid) {
        self.compared_to = gfid;
        self.changed.insert(Task::Comparison);
    }

    /// Makes a task due at once, parked or not, unless it is running.
    pub fn hurry(&mut self, task: &Task) {
        if !self.is_running(task) {
            self.edit(task, |entry| entry.due = Due::NOW);
        }
    }

    /// Lets a task wait, with no failure counted against it.
    pub fn postpone(&mut self, task: &Task, due_ms: u64) {
        self.edit(task, |entry| {
            (entry.demand, entry.next, entry.due) = (entry.whole_demand(), None, Due::At(due_ms));
        });
    }

    pub fn hurry_all(&mut self) {
        let failed = self.of(Group::Item).chain(self.of(Group::Parked));
        let tasks: Vec<Task> = failed.map(|(task, _)| task.clone()).collect();
        tasks.iter().for_each(|task| self.hurry(task));
    }

    /// Sets the time of a failed task's next try, and returns whether it is now parked.
    pub fn fail(
        &mut self,
        task: &Task,
        mut trouble: Trouble,
        setback: Setback,
        (backoff, now_ms): (Backoff, u64),
    ) -> bool {
        debug_assert!(self.has(task), "{task:?} fails without having been asked for");
        self.edit(task, |entry| {
            let mut wait = backoff.wait(entry.attempts);
            match entry.due {
                _ if setback == Setback::Blocked => wait = BLOCKED_WAIT.min(backoff.longest),
                // It was tried early, for the sake of another task. That must not use up its tries.
                Due::At(due_ms) if due_ms > now_ms => wait = Duration::from_millis(due_ms - now_ms),
                _ if setback == Setback::Premature => {}
                _ => entry.attempts = entry.attempts.saturating_add(1),
            }
            if setback == Setback::Lasting {
                entry.attempts = entry.attempts.max(backoff.retries.saturating_add(1));
                wait = wait.max(backoff.wait(backoff.retries));
            }
            trouble.is_parked = entry.is_parked() || entry.attempts > backoff.retries;
            trouble.began_at = entry.trouble.as_ref().map_or(trouble.began_at, |it| it.began_at);
            (entry.demand, entry.next) = (entry.whole_demand(), None);
            (entry.due, entry.trouble) = (due_after(now_ms, wait), Some(trouble.into()));
        });
        self.get(task).is_some_and(Entry::is_parked)
    }

    /// Plans another look at a file that was still being written, later each time.
    pub fn revisit(&mut self, gfid: Uuid, now_ms: u64) {
        let task = Task::Revisit(gfid);
        let attempts = match self.get(&task) {
            None if self.count(Group::Revisit) < MAX_REVISITS_PENDING => 0,
            Some(&Entry { due: Due::Running, attempts, .. }) if attempts < REVISITS.retries => {
                attempts
            }
            _ => return,
        };
        let due = due_after(now_ms, REVISITS.wait(attempts));
        let entry = Entry { due, attempts: attempts + 1, ..Entry::new(Demand::default()) };
        self.update(task, |_| Some(entry));
    }

    /// For the store: puts back an entry that it had saved.
    pub fn restore(&mut self, task: Task, entry: Entry) {
        self.update(task, |_| Some(entry));
    }

    /// For the store: the tasks whose entries it has yet to save or delete.
    pub fn take_changed(&mut self) -> BTreeSet<Task> {
        std::mem::take(&mut self.changed)
    }

    fn edit(&mut self, task: &Task, change: impl FnOnce(&mut Entry)) {
        self.update(task.clone(), |mut entry| {
            entry.as_mut().map(change);
            entry
        });
    }

    /// Every change goes through here, which keeps the derived fields true.
    fn update(&mut self, task: Task, change: impl FnOnce(Option<Entry>) -> Option<Entry>) {
        let shown = |entry: Option<&Entry>| {
            entry
                .filter(|it| it.is_parked())
                .map(|it| (it.whole_demand().cause, it.trouble.clone()))
        };
        let old = self.entries.remove(&task);
        let shown_before = shown(old.as_ref());
        old.iter().for_each(|old| self.index(&task, old, false));
        let new = change(old);
        self.failures_revision += u64::from(shown(new.as_ref()) != shown_before);
        if task.is_stored() {
            self.changed.insert(task.clone());
        }
        if let Some(new) = new {
            debug_assert!(new.next.is_none() || new.due == Due::Running, "{task:?}: {new:?}");
            self.index(&task, &new, true);
            self.entries.insert(task, new);
        }
    }

    /// Adds an entry to the derived fields, or takes it out of them.
    fn index(&mut self, task: &Task, entry: &Entry, adds: bool) {
        let put = |set: &mut BTreeSet<(u64, Task)>, time| {
            let key = (time, task.clone());
            let has_changed = if adds { set.insert(key) } else { set.remove(&key) };
            debug_assert!(has_changed, "the index of {task:?} was out of step");
        };
        let count = |count: &mut u64| *count = if adds { *count + 1 } else { *count - 1 };
        put(self.by_age.entry(group_of(task, entry)).or_default(), entry.since());
        if let (Some(queue), Due::At(due_ms)) = (queue_of(task, entry), entry.due) {
            put(self.by_due.entry(queue).or_default(), due_ms);
        }
        if entry.is_parked() {
            if let Some((brick, _)) = &entry.demand.cause.logged {
                count(self.parked_by_brick.entry(brick.clone()).or_default());
            }
            if matches!(entry.due, Due::NOW | Due::Running) {
                count(&mut self.retrying);
            }
        }
    }
}

/// Never [`Due::NOW`], which for a parked task means that a retry was requested.
fn due_after(now_ms: u64, wait: Duration) -> Due {
    Due::At(now_ms.saturating_add(wait.as_millis().try_into().unwrap_or(u64::MAX)).max(1))
}
