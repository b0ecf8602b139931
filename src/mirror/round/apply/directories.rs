//! Making and moving directories, a wave at a time, and setting their metadata.

use uuid::Uuid;

use super::moves::{announce_emptying, move_directory};
use super::removals::{free_name, leave_out};
use crate::mirror::context::Mirror;
use crate::mirror::destination::NewInode;
use crate::mirror::ends::Halt;
use crate::mirror::model::{Body, Indexed, Kind, Node, Stamp, raced};
use crate::mirror::pending::{Needs, Task};
use crate::mirror::round::observe::destination::FailedLook;
use crate::mirror::round::observe::originals::Originals;
use crate::mirror::round::plan::directories::{Action, DirectoryStep, Standing};
use crate::mirror::round::plan::removals::Reason;
use crate::mirror::round::tasks::{Round, StepError};
use crate::mirror::source::Opening;
use crate::mirror::undo::Intent;

pub fn apply(
    round: &mut Round<'_>,
    steps: Vec<DirectoryStep>,
    failed_looks: Vec<FailedLook>,
) -> Result<(), Halt> {
    for FailedLook { directory, task, error } in failed_looks {
        if round.standing(directory) != Some(Standing::Excluded) {
            // With its copy unseen, the round passes over the names in it. They are listed later.
            if matches!(task, Task::Inode(_)) {
                round.list(directory, Needs::ALL_NAMES);
                // Without a handle, only its name can lead the next try to it.
                let has_handle = round.work.inodes.get(&directory).is_some_and(|it| it.has_handle);
                if let Some(name) = round.work.place_of(directory).filter(|_| !has_handle) {
                    round.fail(Task::Name(name.clone()), &error)?;
                }
            }
            round.fail(task, &error)?;
        }
    }
    for (gfid, inode) in &mut round.work.inodes {
        inode.is_unwanted |=
            round.placed.get(gfid).is_some_and(|it| it.standing == Standing::Excluded);
    }
    // All that can be foreseen is announced now, so that one commit serves for it.
    for at in 0..round.work.inodes.len() {
        let (gfid, inode) = (round.work.inodes.keys()[at], &round.work.inodes[at]);
        if inode.kind.is_none() && round.work.lives(gfid) == Some(false) {
            announce_emptying(round, gfid)?;
        }
    }
    let mut moves: Vec<_> = steps.iter().filter(|step| step.action == Action::Move).collect();
    for wave in steps.chunk_by(|a, b| a.wave == b.wave) {
        moves = announce_moves(round, moves)?;
        // One at a time, since each can change the routes of the others.
        for step in wave.iter().filter(|step| step.action != Action::Make) {
            if can_go_ahead(round, step) {
                let result = apply_one(round, step);
                round.or_fail(Task::Name(step.to.clone()), result)?;
            }
        }
        make_all(round, wave)?;
        for DirectoryStep { directory, action, .. } in wave {
            if matches!(action, Action::Make | Action::Adopt(_) | Action::Move)
                && round.mirror.store.record(*directory)?.is_none()
            {
                round.placed.entry(*directory).and_modify(|it| it.standing = Standing::Failed);
            }
        }
    }
    Ok(())
}

/// Returns the moves that cannot be announced yet, because their new parents have no copies.
fn announce_moves<'s>(
    round: &mut Round<'_>,
    moves: Vec<&'s DirectoryStep>,
) -> Result<Vec<&'s DirectoryStep>, Halt> {
    let mut later = Vec::new();
    for step in moves {
        match round.mirror.store.record(step.to.parent)? {
            Some(_) => {
                round.has_announced |= round.mirror.store.announce_move(step.directory, &step.to)?
            }
            None => later.push(step),
        }
    }
    Ok(later)
}

/// A step is skipped if one that it needs has failed. That one's task then stands for it too.
fn can_go_ahead(round: &Round<'_>, step: &DirectoryStep) -> bool {
    round.standing(step.to.parent) != Some(Standing::Failed)
        && !round.is_unfinished(&Task::Name(step.to.clone()))
}

fn apply_one(round: &mut Round<'_>, step: &DirectoryStep) -> Result<(), StepError> {
    let DirectoryStep { directory, ref to, .. } = *step;
    match step.action {
        Action::Clear => free_name(round, to, Reason::InTheWay),
        Action::LeaveOut => leave_out(round, to, directory),
        Action::Move => {
            move_directory(round, directory, to)?;
            Ok(round.mirror.note_new_path(directory, round.listings_since)?)
        }
        Action::Adopt(stamp) => {
            round.mirror.ends.destination.adopt(&round.route_to(to)?, stamp, directory)?;
            round.mirror.store.remove_name(to)?;
            Ok(add_to_index(round, step, stamp)?)
        }
        Action::AskAgain => Err(raced("its directory has moved").into()),
        Action::Make => unreachable!("these are made all at once"),
    }
}

fn make_all(round: &mut Round<'_>, wave: &[DirectoryStep]) -> Result<(), Halt> {
    let mut makes = Vec::new();
    for step in wave.iter().filter(|step| step.action == Action::Make) {
        if can_go_ahead(round, step) {
            let route = round.route_to(&step.to);
            makes.extend(round.or_fail(Task::Name(step.to.clone()), route)?.map(|it| (step, it)));
        }
    }
    round.mirror.hint(makes.iter().map(|(_, route)| Intent::Name(route.clone())));
    let Mirror { ends, rules, .. } = &*round.mirror;
    let stamps = rules.map_wide(&makes, |(step, route)| {
        ends.destination.make(route, NewInode::bare(step.directory, 0, &Body::Directory))
    });
    for ((step, _), stamp) in makes.into_iter().zip(stamps) {
        match stamp {
            Ok(stamp) => {
                add_to_index(round, step, stamp)?;
                round.made.insert(step.directory);
            }
            Err(error) => round.fail(Task::Name(step.to.clone()), &error)?,
        }
    }
    Ok(())
}

/// A directory that is new to the mirror may have older content, of which no record will tell.
fn add_to_index(round: &mut Round<'_>, step: &DirectoryStep, stamp: Stamp) -> Result<(), Halt> {
    let record = Indexed { kind: Kind::Directory, stamp, version: None };
    round.mirror.store.set_record(step.directory, record)?;
    round.list(step.directory, Needs::DIFFERING_NAMES);
    Ok(round.mirror.store.add_name(&step.to, step.directory)?)
}

pub fn set_metadata(round: &mut Round<'_>) -> Result<(), Halt> {
    let (Mirror { ends, store, rules, .. }, mut copies) = (&*round.mirror, Vec::new());
    for &gfid in round.work.inodes.keys().filter(|&&it| round.standing(it) == Some(Standing::Ready))
    {
        let copy = store.record(gfid)?.zip(store.route_of(gfid)?);
        copies.extend(copy.map(|(record, route)| (gfid, record.stamp, route)));
    }
    let is_logged = round.work.new_directories.is_some();
    let old = copies.iter().filter(|(gfid, ..)| is_logged && !round.made.contains(gfid));
    round.mirror.hint(old.map(|(_, stamp, route)| Intent::Inode(route.clone(), *stamp)));
    let hints = |gfid: Uuid| store.place_of(gfid).ok().flatten();
    let opening = |&(gfid, ..): &(Uuid, _, _)| Opening::of(Node { gfid, kind: Kind::Directory });
    let openings = Vec::from_iter(copies.iter().map(opening));
    let originals = Originals::new(&*ends.source, &openings, &hints);
    let results = rules.map_wide(&Vec::from_iter(copies.iter().enumerate()), |&(at, copy)| {
        let (_, stamp, route) = copy;
        let mut inode = originals.open(at)?.ok_or_else(|| raced("it has moved"))?;
        rules.limit_to_scope(Kind::Directory, &mut inode.attributes);
        rules.set_attributes(&*ends.destination, (route, *stamp), &inode.attributes)
    });
    drop(originals);
    for ((gfid, ..), result) in copies.into_iter().zip(results) {
        round.or_fail(Task::Inode(gfid), result.map_err(StepError::Own))?;
    }
    Ok(())
}
