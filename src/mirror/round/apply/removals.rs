//! Freeing names, and emptying the holding area.
//!
//! A removed tree is too large to observe at once, so it is observed, planned for and removed a
//! few directories at a time.

use std::io;

use uuid::Uuid;

use super::departures::{self, Departing, Why};
use super::moves::{announce_emptying, move_directory};
use super::nameless::wait_for_nameless;
use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::{Area, Dirent, HOLDING, Kind, Route, raced};
use crate::mirror::partial;
use crate::mirror::pending::{Demand, Needs, Task};
use crate::mirror::round::observe::destination::{self, Routes};
use crate::mirror::round::plan::Occupant;
use crate::mirror::round::plan::directories::Standing;
use crate::mirror::round::plan::removals::{self, Reason, Removal, Spot};
use crate::mirror::round::tasks::{Round, StepError};
use crate::mirror::transfer::fresh_holding_name;

/// What a name in the area of kept files has room for, after its unique prefix.
const KEPT_NAME_BYTES: usize = 200;
/// The kernel removes one name at a time from a directory, so the threads need several to work on.
const EMPTIED_AT_ONCE: usize = 32;

type RemovalStep = (Spot, Occupant, Removal, Why);
type Failures = Vec<(Spot, io::Error)>;

pub fn remove_absent(round: &mut Round<'_>) -> Result<(), Halt> {
    let (mut routes, mut spots, store) = (Routes::default(), Vec::new(), &round.mirror.store);
    for name in round.work.names.keys().filter(|name| round.work.is_absent(name)) {
        // If a new directory has something that the index does not know, its listing finds that.
        let is_free = round.made.contains(&name.parent) && store.child(name)?.is_none();
        if round.standing(name.parent) == Some(Standing::Ready) && !is_free {
            let route = routes.to(store, name)?;
            let why = || departures::why(round, &Task::Name(name.clone()));
            spots.extend(route.map(|route| (Spot { name: Some(name.clone()), route }, why())));
        }
    }
    for (spot, error) in free(round, spots, Reason::Absent)? {
        spot.name.map_or(Ok(()), |name| round.fail(Task::Name(name), &error))?;
    }
    wait_for_nameless(round)?;
    for (name, gfid) in round.mirror.store.children(HOLDING)? {
        let result = match round.work.lives(gfid) {
            None => {
                keep_pending(round, gfid);
                continue;
            }
            Some(true) if round.mirror.store.names_of(gfid, 2)?.len() < 2 => {
                Err(raced("it has not reached its new name").into())
            }
            Some(lives) => {
                let why =
                    if lives { Why::Leftover } else { departures::why(round, &Task::Inode(gfid)) };
                free_one(round, &Dirent::new(HOLDING, name), Reason::Leftover, why)
            }
        };
        round.or_fail(Task::Inode(gfid), result)?;
    }
    Ok(())
}

/// Whatever is in holding must be pending, for no record need mention it again.
fn keep_pending(round: &mut Round<'_>, gfid: Uuid) {
    let (pending, task) = (&mut round.mirror.store.pending, Task::Inode(gfid));
    if !pending.has(&task) {
        pending.add(task, Demand { needs: Needs::Metadata, cause: round.work.oldest() });
    }
}

/// Removes what was being written, and takes up what was between two names.
pub fn clear_holding(round: &mut Round<'_>) -> Result<(), Halt> {
    let top = Route::top(Area::Holding);
    let names = round.mirror.ends.destination.list(&top).map_err(Halt::Destination)?;
    let spot =
        |name: Vec<u8>| Spot { route: top.join(&name), name: Some(Dirent::new(HOLDING, name)) };
    // A copy that has broken off goes on with its file, unless it has failed for good.
    let is_awaited = |name: &Vec<u8>| {
        let task = partial::gfid_in(name).map(Task::Inode);
        task.and_then(|task| round.mirror.store.pending.get(&task))
            .is_some_and(|it| !it.is_parked())
    };
    let (awaited, names): (Vec<_>, Vec<_>) = names.into_iter().partition(is_awaited);
    let spots: Vec<Spot> = names.into_iter().map(spot).collect();
    let occupants = destination::occupants(round, &spots)?;
    let is_indexed =
        |it: &io::Result<Option<Occupant>>| matches!(it, Ok(Some(Occupant { gfid: Some(_), .. })));
    let has_failed = occupants.iter().any(Result::is_err);
    let unindexed =
        spots.into_iter().zip(occupants).filter(|(_, it)| it.is_ok() && !is_indexed(it));
    let failures =
        free(round, unindexed.map(|(spot, _)| (spot, Why::Leftover)).collect(), Reason::Leftover)?;
    failures
        .iter()
        .for_each(|(_, error)| tracing::debug!(%error, "a leftover cannot be removed yet"));
    round.mirror.has_leftovers = has_failed || !failures.is_empty() || !awaited.is_empty();
    round
        .mirror
        .store
        .children(HOLDING)?
        .into_iter()
        .for_each(|(_, gfid)| keep_pending(round, gfid));
    Ok(())
}

/// The source has `gfid` at a name that is excluded. A copy that is already there is left as it is,
/// and no longer kept up to date.
pub fn leave_out(round: &mut Round<'_>, name: &Dirent, gfid: Uuid) -> Result<(), StepError> {
    match round.mirror.store.child(name)? {
        Some(indexed) if indexed == gfid => Ok(round.mirror.store.remove_name(name)?),
        Some(_) => free_name(round, name, Reason::Absent),
        None => Ok(()),
    }
}

pub fn free_name(round: &mut Round<'_>, name: &Dirent, reason: Reason) -> Result<(), StepError> {
    free_one(round, name, reason, departures::why(round, &Task::Name(name.clone())))
}

fn free_one(
    round: &mut Round<'_>,
    name: &Dirent,
    reason: Reason,
    why: Why,
) -> Result<(), StepError> {
    let spot = Spot { route: round.route_to(name)?, name: Some(name.clone()) };
    free(round, vec![(spot, why)], reason)?.pop().map_or(Ok(()), |(_, error)| Err(error.into()))
}

fn free(round: &mut Round<'_>, spots: Vec<(Spot, Why)>, reason: Reason) -> Result<Failures, Halt> {
    let (directories, mut failures) = free_files(round, spots, reason)?;
    for step in directories {
        let spot = step.0.clone();
        failures.extend(free_directory(round, step)?.map(|error| (spot, error)));
    }
    Ok(failures)
}

/// Carries out the steps for files, all at once, and returns those for directories.
fn free_files(
    round: &mut Round<'_>,
    spots: Vec<(Spot, Why)>,
    reason: Reason,
) -> Result<(Vec<RemovalStep>, Failures), Halt> {
    let (mut taken, mut failures, (spots, whys)): (Vec<_>, Vec<_>, (_, Vec<_>)) =
        (Vec::new(), Vec::new(), spots.into_iter().unzip());
    for ((spot, leaving), why) in destination::leaving(round, spots)?.into_iter().zip(whys) {
        match leaving {
            Ok(leaving) => taken.extend(leaving.map(|leaving| (spot, leaving, why))),
            Err(error) => failures.push((spot, error)),
        }
    }
    let plan =
        removals::plan(taken.iter().map(|it| &it.1), reason, round.mirror.rules.ignores_deletes);
    let steps = taken.into_iter().zip(plan).map(|((spot, it, why), removal)| {
        (spot, it.occupant, removal, if removal == Removal::Remove { why } else { Why::Leftover })
    });
    let (early, steps): (Vec<_>, Vec<_>) =
        steps.partition(|step| reason == Reason::Absent && may_slip_past_brake(round, step));
    failures.extend(early.into_iter().map(|step| (step.0, raced("it is being moved or removed"))));
    let steps = admitted(round, steps, &mut failures)?;
    let (directories, files): (Vec<_>, Vec<_>) =
        steps.into_iter().partition(|step| step.1.held.kind == Kind::Directory);
    let mirror = &*round.mirror;
    let results = mirror.rules.map_wide(&files, |step| carry_out(mirror, step));
    let done = files.iter().zip(&results).filter(|(_, result)| result.is_ok());
    departures::count(round, done.map(|(step, _)| &step.3))?;
    for (step, result) in files.into_iter().zip(results) {
        match result {
            Ok(held_at) => update_index(round, &step, held_at)?,
            Err(error) => {
                departures::refund(round, (step.3 != Why::Leftover).into());
                // In an object store a rename is a copy and a delete, and can fail in between.
                round.mirror.has_leftovers |= step.2 == Removal::Hold;
                failures.push((step.0, error));
            }
        }
    }
    Ok((directories, failures))
}

/// In mid-removal, an inode can have lost its name and still seem to live. If it were held, a whole
/// tree would leave the mirror's view although the brake stops its removal. A retry shows which it is.
fn may_slip_past_brake(round: &Round<'_>, (spot, _, removal, _): &RemovalStep) -> bool {
    let Mirror { rules, safeguards, store, .. } = &*round.mirror;
    let is_fresh = |name: &Dirent| {
        store.pending.get(&Task::Name(name.clone())).is_none_or(|it| it.attempts < 3)
    };
    *removal == Removal::Hold
        && (rules.max_delete.is_some() || safeguards.brake.engaged.is_some())
        && spot.name.as_ref().is_some_and(is_fresh)
}

/// The steps that may be taken. The others are added to `failures`.
fn admitted(
    round: &mut Round<'_>,
    steps: Vec<RemovalStep>,
    failures: &mut Failures,
) -> Result<Vec<RemovalStep>, Halt> {
    let departing = steps.iter().filter(|step| step.3 != Why::Leftover);
    let departing = Vec::from_iter(departing.map(|(spot, occupant, _, why)| Departing {
        route: &spot.route,
        held: occupant.held,
        is_indexed: occupant.gfid.is_some(),
        why,
    }));
    let (mut verdicts, mut admitted) =
        (departures::admit(round, &departing)?.into_iter(), Vec::new());
    for step in steps {
        match (step.3 != Why::Leftover).then(|| verdicts.next()).flatten() {
            Some(Err(error)) => failures.push((step.0, error)),
            _ => admitted.push(step),
        }
    }
    Ok(admitted)
}

/// For a file, or a directory that is empty or is moved whole. Returns its name if it is now held.
fn carry_out(
    mirror: &Mirror,
    (spot, occupant, removal, _): &RemovalStep,
) -> io::Result<Option<Dirent>> {
    let (destination, route) = (&mirror.ends.destination, &spot.route);
    match removal {
        _ if mirror.rules.stop.is_requested() => Err(io::Error::other("stopped")),
        Removal::Leave | Removal::Forget => Ok(None),
        Removal::Remove => destination.remove(route, occupant.held.kind).map(|()| None),
        Removal::Hold => {
            let (name, to) = fresh_holding_name();
            destination.rename(route, &to).map(|()| Some(name))
        }
        Removal::Keep => {
            let last = route.names().next_back().unwrap_or_default();
            let last = &last[..last.len().min(KEPT_NAME_BYTES)];
            let name = [&fresh_holding_name().0.name, &b"-"[..], last].concat();
            destination.rename(route, &Route::top(Area::Kept).join(&name)).map(|()| None)
        }
    }
}

fn update_index(
    round: &mut Round<'_>,
    step: &RemovalStep,
    held_at: Option<Dirent>,
) -> Result<(), Halt> {
    let ((spot, occupant, removal, _), store) = (step, &mut round.mirror.store);
    if let Some((name, gfid)) = held_at.zip(occupant.gfid) {
        store.add_name(&name, gfid)?;
    }
    let name = spot.name.as_ref().filter(|_| *removal != Removal::Leave && occupant.gfid.is_some());
    Ok(name.map_or(Ok(()), |name| store.remove_name(name))?)
}

/// Frees a directory's name, depth first. One name in it that cannot be removed does not keep its
/// neighbours, and the first such error is returned.
fn free_directory(round: &mut Round<'_>, top: RemovalStep) -> Result<Option<io::Error>, Halt> {
    // With each step, whether its directory has been emptied.
    let (mut stack, mut errors) = (vec![(top, false)], Vec::new());
    while !stack.is_empty() {
        let is_to_empty = |(step, is_emptied): &mut (RemovalStep, bool)| {
            step.2 == Removal::Remove && !*is_emptied
        };
        let mut full = Vec::new();
        while full.len() < EMPTIED_AT_ONCE
            && let Some((step, _)) = stack.pop_if(is_to_empty)
        {
            full.extend(with_current_route(round, step)?);
        }
        if !full.is_empty() {
            errors.extend(empty(round, full, &mut stack)?);
        } else if let Some((step, _)) = stack.pop() {
            match finish_directory(round, step) {
                Ok(()) => {}
                Err(StepError::Own(error)) => errors.push(error),
                Err(StepError::Halt(halt)) => return Err(halt),
            }
        }
        errors.truncate(1);
        if round.mirror.rules.stop.is_requested() {
            return Err(Halt::Stopped);
        }
    }
    Ok(errors.pop())
}

/// Since it was observed, a directory above it may have been moved, or removed with it.
fn with_current_route(
    round: &Round<'_>,
    mut step: RemovalStep,
) -> Result<Option<RemovalStep>, Halt> {
    if let Some(name) = &step.0.name {
        let Some(route) = round.mirror.store.route_to(name)? else { return Ok(None) };
        step.0.route = route;
    }
    Ok(Some(step))
}

/// Removes the files in these directories. It pushes the directories, and then those inside them.
fn empty(
    round: &mut Round<'_>,
    directories: Vec<RemovalStep>,
    stack: &mut Vec<(RemovalStep, bool)>,
) -> Result<Vec<io::Error>, Halt> {
    let Mirror { ends, rules, .. } = &*round.mirror;
    let listings = rules.map_wide(&directories, |(spot, ..)| ends.destination.list(&spot.route));
    let (mut spots, mut errors) = (Vec::new(), Vec::new());
    for (step, names) in directories.into_iter().zip(listings) {
        let (gfid, route) = (step.1.gfid, &step.0.route);
        let Ok(names) = names.map_err(|error| errors.push(error)) else { continue };
        if let Some(gfid) = gfid.filter(|_| !names.is_empty()) {
            announce_emptying(round, gfid)?;
        }
        let spot = |name: Vec<u8>| Spot {
            route: route.join(&name),
            name: gfid.map(|it| Dirent::new(it, name)),
        };
        spots.extend(names.into_iter().map(|name| (spot(name), step.3.clone())));
        stack.push((step, true));
    }
    while !spots.is_empty() {
        round.commit_announcements()?;
        let some = spots
            .split_off(spots.len().saturating_sub(round.mirror.rules.tuning.walk_items.max(1)));
        let (directories, failures) = free_files(round, some, Reason::Inside)?;
        stack.extend(directories.into_iter().map(|step| (step, false)));
        errors.extend(failures.into_iter().next().map(|(_, error)| error));
        round.mirror.commit_if_heavy()?;
    }
    Ok(errors)
}

/// For a directory that has been emptied, or is moved whole.
fn finish_directory(round: &mut Round<'_>, step: RemovalStep) -> Result<(), StepError> {
    let Some(step) = with_current_route(round, step)? else { return Ok(()) };
    if let (Removal::Hold, Some(gfid)) = (step.2, step.1.gfid) {
        return move_directory(round, gfid, &fresh_holding_name().0);
    }
    let held_at = carry_out(round.mirror, &step)
        .inspect_err(|_| departures::refund(round, (step.3 != Why::Leftover).into()))?;
    departures::count(round, [&step.3].into_iter())?;
    Ok(update_index(round, &step, held_at)?)
}
