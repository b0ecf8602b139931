//! Opening a mirror: catching the index up with what the destination did after the last commit.
//!
//! Only moves of directories need that. Anything else is found at a name that the log touches
//! again, and is then adopted after a comparison, or replaced.

use uuid::Uuid;

use super::context::Mirror;
use super::ends::{Ends, Halt};
use super::model::{Area, Dirent, HOLDING, Indexed, Kind, Route};
use super::pending::{Demand, Group, Needs, Task};
use super::round;
use super::rules::Rules;
use super::store::Store;
use super::store::v1::UNLOGGED_WORK_AT;
use crate::format::ROOT_GFID;

/// Takes up a mirror where the last commit left it. Also returns whether it is another tree than
/// the one that the index describes. It has every change from before `complete`.
pub(crate) fn open(
    ends: Ends,
    store: Store,
    rules: Rules,
    complete: u64,
) -> Result<(Mirror, bool), Halt> {
    let mut mirror = Mirror::new(ends, store, rules);
    mirror.begin_safeguards()?;
    mirror.store.finish_forgetting()?;
    let top = mirror.ends.destination.look(&Route::top(Area::Tree)).map_err(Halt::Destination)?;
    let top = top.ok_or_else(|| Halt::Destination(std::io::ErrorKind::NotFound.into()))?;
    // A new mirror, or one that was restored to another disk: all of it is to be compared.
    let is_other = mirror.store.record(ROOT_GFID)?.map(|record| record.stamp) != Some(top.stamp);
    if is_other {
        let record = Indexed { kind: Kind::Directory, stamp: top.stamp, version: None };
        mirror.store.set_record(ROOT_GFID, record)?;
        mirror.store.pending.add(Task::Listing(ROOT_GFID), Demand::since(Needs::ALL_NAMES, 0));
    } else {
        date_unfinished_work(&mut mirror, complete)?;
    }
    confirm_moves(&mut mirror)?;
    round::clear_leftovers(&mut mirror).map(|()| (mirror, is_other))
}

/// The age of a listing is not stored, and one of any age passes for part of a first sync, whose
/// removals no changelog accounts for. If all work since `complete` came from the logs, none is older.
fn date_unfinished_work(mirror: &mut Mirror, complete: u64) -> Result<(), Halt> {
    let is_all_logged = mirror.store.note(&UNLOGGED_WORK_AT)?.is_some_and(|at| at < complete);
    let pending = &mut mirror.store.pending;
    let unlogged = [Task::Comparison, Task::Scan, Task::Survey, Task::LateRenames];
    if !is_all_logged || unlogged.iter().any(|task| pending.has(task)) {
        return Ok(());
    }
    mirror.unfinished_since = complete;
    let listings = pending.of(Group::Walk).map(|(task, entry)| (task.clone(), entry.demand.needs));
    for (task, needs) in Vec::from_iter(listings) {
        pending.finish(&task);
        pending.add(task, Demand::since(needs, complete));
    }
    Ok(())
}

/// Records those of the announced moves that were made.
fn confirm_moves(mirror: &mut Mirror) -> Result<(), Halt> {
    let mut moves = mirror.store.take_moves()?;
    let (mut moved, mut displaced) = (Vec::new(), Vec::new());
    // A move can be confirmed only once its new parent's own has been.
    loop {
        let (count, mut unconfirmed) = (moves.len(), Vec::new());
        for (directory, to) in moves {
            if is_at(mirror, directory, &to)? && is_intact(mirror, to.parent)? {
                if let Some(from) = mirror.store.place_of(directory)? {
                    mirror.store.detach(&from, directory);
                }
                displaced.extend(mirror.store.displace(&to, directory)?);
                moved.push(directory);
            } else {
                unconfirmed.push((directory, to));
            }
        }
        moves = unconfirmed;
        if moves.len() == count {
            break;
        }
    }
    let since = mirror.unfinished_since;
    moved.into_iter().try_for_each(|directory| mirror.note_new_path(directory, since))?;
    Ok(displaced.into_iter().try_for_each(|gfid| mirror.store.forget_if_nameless(gfid))?)
}

fn is_at(Mirror { store, ends, .. }: &Mirror, gfid: Uuid, name: &Dirent) -> Result<bool, Halt> {
    let (Some(record), Some(route)) = (store.record(gfid)?, store.route_to(name)?) else {
        return Ok(false);
    };
    let held = ends.destination.look(&route).map_err(Halt::Destination)?;
    Ok(held.is_some_and(|held| held.stamp == record.stamp))
}

/// Whether a directory and all above it are where the index has them.
fn is_intact(mirror: &Mirror, mut directory: Uuid) -> Result<bool, Halt> {
    for name in mirror.store.ancestry(directory)?.unwrap_or_default() {
        if !is_at(mirror, directory, &name)? {
            return Ok(false);
        }
        directory = name.parent;
    }
    Ok(matches!(directory, ROOT_GFID | HOLDING))
}
