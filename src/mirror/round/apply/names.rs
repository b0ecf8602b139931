//! Linking and renaming files, many at once.

use std::io;

use hashbrown::HashSet;
use uuid::Uuid;

use super::removals::{free_name, leave_out};
use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::{HOLDING, Kind, Node, Route, raced};
use crate::mirror::pending::Task;
use crate::mirror::round::observe::destination::{Routes, WantedFile};
use crate::mirror::round::plan::directories::Standing;
use crate::mirror::round::plan::names::{NamePlan, NameStep, Unnamed};
use crate::mirror::round::plan::removals::Reason;
use crate::mirror::round::tasks::Round;
use crate::mirror::undo::Intent;

/// The living files, and the names that each is to have now that the directories are in place.
/// Excluded names are dropped from the index on the way.
pub fn wanted_names(round: &mut Round<'_>) -> Result<Vec<WantedFile>, Halt> {
    let (mut files, mut routes) = (Vec::new(), Routes::default());
    for at in 0..round.work.inodes.len() {
        let (gfid, inode) = (round.work.inodes.keys()[at], &round.work.inodes[at]);
        let kind = match inode.kind {
            None => round.mirror.store.record(gfid)?.map(|record| record.kind),
            kind => kind,
        };
        let Some(kind) = kind.filter(|&kind| kind != Kind::Directory) else { continue };
        let (node, places) = (Node { gfid, kind }, inode.places.clone());
        let (mut wanted, mut excluded) = (Vec::new(), 0);
        for &place in &places {
            let name = round.work.name(place).clone();
            match (round.standing(name.parent), routes.to(&round.mirror.store, &name)?) {
                (Some(Standing::Ready), Some(route)) => {
                    if !round.mirror.rules.excludes.match_node(&route.path, node) {
                        wanted.push((name, route));
                        continue;
                    }
                    excluded += 1;
                    let result = leave_out(round, &name, gfid);
                    round.or_fail(Task::Name(name), result)?;
                }
                (Some(Standing::Excluded), _) => excluded += 1,
                (Some(Standing::Failed), _) => {}
                _ => round.fail(Task::Name(name), &raced("its directory has moved"))?,
            }
        }
        round.work.inodes[at].is_unwanted = excluded > 0 && excluded == places.len();
        // One without a name stays pending. Its handle may be a stale replica's, which cannot be read.
        let is_wanted = round.work.lives(gfid) == Some(true) && !round.work.is_nameless(at);
        files.extend(is_wanted.then_some((node, wanted)));
    }
    Ok(files)
}

/// A file cannot replace a directory in one step, so that is removed first.
pub fn clear_directories(round: &mut Round<'_>, unnamed: &[Unnamed]) -> Result<(), Halt> {
    for (name, held) in unnamed.iter().flat_map(|file| &file.lacking) {
        if held.is_some_and(|held| held.kind == Kind::Directory) {
            let result = free_name(round, name, Reason::InTheWay);
            round.or_fail(Task::Name(name.clone()), result)?;
        }
    }
    Ok(())
}

pub fn apply(round: &mut Round<'_>, plan: NamePlan) -> Result<(), Halt> {
    let NamePlan { rescues, must_flush, mut files } = plan;
    let unrescued = run(round, rescues.into_iter().map(|step| vec![step]).collect())?;
    // Such a file keeps its names, and has none to link from.
    for steps in files.iter_mut().filter(|_| !unrescued.is_empty()) {
        let mut allowed = Vec::new();
        for step in steps.drain(..) {
            let holder = round.mirror.store.child(&step.serves)?;
            if holder.into_iter().chain([step.gfid]).any(|gfid| unrescued.contains(&gfid)) {
                round.fail(Task::Name(step.serves), &raced("another name is in its way"))?;
            } else {
                allowed.push(step);
            }
        }
        *steps = allowed;
    }
    if must_flush {
        round.mirror.ends.destination.sync().map_err(Halt::Destination)?;
    }
    run(round, files).map(drop)
}

/// Returns the files of which a step failed.
fn run(round: &mut Round<'_>, files: Vec<Vec<NameStep>>) -> Result<HashSet<Uuid>, Halt> {
    let (Mirror { ends, store, rules, .. }, mut routes) = (&*round.mirror, Routes::default());
    let mut routed = Vec::new();
    for steps in files {
        let mut route = |step: NameStep| -> Result<_, Halt> {
            Ok((routes.to(store, &step.from)?.zip(routes.to(store, &step.to)?), step))
        };
        routed.push(steps.into_iter().map(&mut route).collect::<Result<Vec<_>, _>>()?);
    }
    let routes = routed.iter().flatten().flat_map(|(routes, _)| routes);
    round.mirror.hint(routes.flat_map(|(from, to)| [from, to]).cloned().map(Intent::Name));
    let carry_out = |(routes, step): &(Option<(Route, Route)>, NameStep)| {
        let (from, to) = routes.as_ref().ok_or_else(|| raced("its directory has gone"))?;
        if step.is_rename {
            ends.destination.rename(from, to)
        } else {
            ends.destination.link(from, to)
        }
    };
    let results: Vec<Vec<io::Result<()>>> =
        rules.map_wide(&routed, |steps| steps.iter().map(carry_out).collect());

    let (mut failed, mut errors) = (HashSet::new(), Vec::new());
    let Mirror { store, has_leftovers, .. } = &mut *round.mirror;
    for ((_, step), result) in routed.into_iter().flatten().zip(results.into_iter().flatten()) {
        match result {
            Ok(()) => {
                store.add_name(&step.to, step.gfid)?;
                step.is_rename.then(|| store.remove_name(&step.from)).transpose()?;
            }
            Err(error) => {
                failed.insert(step.gfid);
                // A call can take effect and fail all the same, as when its reply is lost.
                *has_leftovers |= step.to.parent == HOLDING;
                errors.push((Task::Name(step.serves), error));
            }
        }
    }
    errors.into_iter().try_for_each(|(task, error)| round.fail(task, &error))?;
    Ok(failed)
}
