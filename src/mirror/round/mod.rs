//! One round: making a set of names and inodes equal to the source.
//!
//! The source is asked once, about the work and all that bears on it. Four stages follow. Each one
//! [`observe`]s the destination, has a pure function [`plan`] its steps, and [`apply`]s them:
//!
//! 1. Directories are made and moved, from the top down.
//! 2. Files are copied.
//! 3. Files get their names.
//! 4. Names that the source lacks are removed.
//!
//! The directories' metadata is set last, since every stage may disturb it. A step that finds things
//! changed fails as raced. Its task is then pending, and a later round observes it again.

mod apply;
mod observe;
mod plan;
mod tasks;
mod work;

use tracing::debug_span;

pub(super) use observe::originals::Originals;
pub(crate) use work::Work;

use super::context::Mirror;
use super::ends::Halt;
use tasks::Round;

/// Afterwards each task of `work` is either done, though not yet durable, or pending.
pub(crate) fn run(mirror: &mut Mirror, work: Work) -> Result<(), Halt> {
    if work.len() == 0 {
        return Ok(());
    }
    let _span = debug_span!("round", items = work.len()).entered();
    mirror.rules.counters.operations.add(work.len() as u64);
    let round = &mut Round::new(mirror, work);
    debug_span!("ask").in_scope(|| observe::source::ask(round))?;
    debug_span!("directories").in_scope(|| place_directories(round))?;
    let long_copies = debug_span!("files").in_scope(|| place_files(round))?;
    debug_span!("removals").in_scope(|| apply::removals::remove_absent(round))?;
    debug_span!("metadata").in_scope(|| apply::directories::set_metadata(round))?;
    // Last, when no directory will move any more.
    apply::copies::start_long_copies(round, long_copies)?;
    round.finish()
}

fn place_directories(round: &mut Round<'_>) -> Result<(), Halt> {
    let mut directories = round.directories_to_place()?;
    loop {
        let (facts, failed_looks) = observe::destination::directories(round, &directories)?;
        let steps =
            plan::directories::plan(&facts, &round.mirror.rules.policy(), &mut round.placed);
        apply::directories::apply(round, steps, failed_looks)?;
        // What is inside a directory that has just been adopted takes another look.
        directories.retain(|gfid| !round.placed.contains_key(gfid));
        if directories.is_empty() {
            return Ok(());
        }
    }
}

fn place_files(round: &mut Round<'_>) -> Result<Vec<super::transfer::Transfer>, Halt> {
    let wanted = apply::names::wanted_names(round)?;
    let files = observe::destination::files(round, wanted)?;
    let plans = plan::copies::plan(&files, round.mirror.rules.destination);
    let copied = apply::copies::apply(round, files, plans)?;

    apply::names::clear_directories(round, &copied.unnamed)?;
    apply::departures::announce_strangers(round, &copied.strangers)?;
    let files = observe::destination::names(round, &copied.unnamed)?;
    apply::names::apply(round, plan::names::plan(&files, || super::fresh_holding_name().0))?;
    // Only now does a copy that was in holding have a path to be reported by.
    copied.failed.into_iter().try_for_each(|(task, error)| round.fail(task, &error))?;
    Ok(copied.long_copies)
}

/// Clears the holding area of what a crash or a failure has left there.
pub(crate) fn clear_leftovers(mirror: &mut Mirror) -> Result<(), Halt> {
    // A long copy's file is there too, and the index does not know it yet.
    if !mirror.has_leftovers || !mirror.copies.is_empty() {
        return Ok(());
    }
    let work = Work::dating_from(mirror.unfinished_since);
    apply::removals::clear_holding(&mut Round::new(mirror, work))
}
