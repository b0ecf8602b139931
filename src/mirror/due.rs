//! Rounds for the pending work whose time has come: ended long copies, retries and revisits.

use uuid::Uuid;

use super::context::Mirror;
use super::ends::Halt;
use super::model::{HOLDING, Transferred};
use super::pending::{Demand, Needs, Queue, Task};
use super::round::{self, Work};

/// Gives the long copies that have ended their names, and finishes a long move.
pub(crate) fn finish_long_copies(mirror: &mut Mirror) -> Result<(), Halt> {
    let mut work = Work::default();
    for ((gfid, result), names) in mirror.copies.take_ended() {
        let task = Task::Inode(gfid);
        let mut names: Vec<Task> = names.into_iter().map(Task::Name).collect();
        // A name may have gone to another file meanwhile.
        names.retain(|name| mirror.store.pending.has(name));
        let was_move = mirror.end_long_move(gfid, result.is_ok())?;
        let done = match result {
            Ok(done) => done,
            Err(error) => {
                // It may have left a partial copy.
                mirror.has_leftovers = true;
                names.iter().try_for_each(|name| mirror.fail(name, Some(gfid), &error))?;
                mirror.fail(&task, None, &error)?;
                continue;
            }
        };
        let entry = mirror.store.pending.get(&task);
        let mut demand = entry.map(|entry| entry.demand.clone()).unwrap_or_default();
        if was_move {
            mirror.note_new_path(gfid, demand.cause.since)?;
            done.new_name.into_iter().for_each(|to| work.touch(Task::Name(to), &demand));
        } else if record_copy(mirror, gfid, &done, &demand, &mut names)? {
            work.copied.insert(gfid);
        } else {
            mirror.store.pending.content_is_copied(&task);
            demand = mirror.store.pending.start(&task);
        }
        for name in names {
            work.touch(name.clone(), &mirror.store.pending.start(&name));
        }
        work.touch(task, &demand);
    }
    round::run(mirror, work)
}

/// Adds to `names` those that the copy is to get. Returns whether its metadata is set too.
fn record_copy(
    mirror: &mut Mirror,
    gfid: Uuid,
    done: &Transferred,
    demand: &Demand,
    names: &mut Vec<Task>,
) -> Result<bool, Halt> {
    // The index is about to forget the old copy's names, and the source may not tell them.
    if done.new_name.is_some() {
        let old_names = mirror.store.names_of(gfid, usize::MAX)?.into_iter();
        for name in old_names.filter(|name| name.parent != HOLDING).map(Task::Name) {
            mirror.store.pending.add(name.clone(), Demand::new(Needs::Metadata, &demand.cause));
            names.push(name);
        }
    }
    mirror.record_transfer(gfid, done)?;
    // An object store's metadata is set at each name, which only a round can do.
    let is_left_to_round = mirror.rules.destination.copies_links && done.new_name.is_none();
    Ok(done.attributes_error.is_none() && !is_left_to_round)
}

/// Tries a bounded number of the names and inodes that are due.
pub(crate) fn retry(mirror: &mut Mirror) -> Result<(), Halt> {
    let (pending, mut work) = (&mirror.store.pending, Work::default());
    let due = pending.due(Queue::Items, mirror.rules.runtime.now_ms());
    for task in due.take(mirror.rules.tuning.walk_items.max(1)) {
        pending.get(task).into_iter().for_each(|entry| work.touch(task.clone(), &entry.demand));
    }
    round::run(mirror, work)
}

/// Looks again at files that were still being written. A brick logs only a file's first write in
/// an interval, so without this the rest would wait for the rollover.
pub(crate) fn revisit(mirror: &mut Mirror) -> Result<(), Halt> {
    let (pending, mut work) = (&mut mirror.store.pending, Work::default());
    let due: Vec<Task> =
        pending.due(Queue::Revisits, mirror.rules.runtime.now_ms()).cloned().collect();
    let demand = Demand::since(Needs::Content, mirror.read_through);
    for task in &due {
        pending.start(task);
        work.touch(task.clone(), &demand);
    }
    round::run(mirror, work)?;
    // The round has set a new time for those that it found changing again.
    let pending = &mut mirror.store.pending;
    for task in &due {
        if pending.is_running(task) {
            pending.finish(task);
        }
    }
    Ok(())
}
