//! Accounting for the names that leave the mirror: why each goes, and whether it may.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use crate::mirror::ends::Halt;
use crate::mirror::model::{Dirent, Held, Route};
use crate::mirror::pending::{Cause, Group, Task};
use crate::mirror::round::tasks::Round;
use crate::mirror::store::v1::UNLOGGED_WORK_AT;
use crate::mirror::undo::{Departure, Intent, Logged};
use crate::mirror::walk::Walker;

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    Logged(Arc<Logged>),
    /// Only a look at the trees has shown it.
    Unaccounted,
    /// The volume has lost nothing: this is an outdated or a half-made copy.
    Leftover,
}

/// Why what `task` is about has to go.
pub fn why(round: &Round<'_>, task: &Task) -> Why {
    let (work, mirror) = (&round.work, &*round.mirror);
    let cause = match task {
        Task::Name(name) if round.renamed.contains(name) => return Why::Leftover,
        _ if mirror.is_disturbed() => return Why::Unaccounted,
        Task::Name(name) => work.names.get(name).and_then(|it| it.cause.clone()),
        Task::Inode(gfid) => work.inodes.get(gfid).and_then(|it| it.cause.clone()),
        _ => None,
    };
    let of = |cause: &Cause, is_certain: bool| {
        let (brick, changelog) = cause.logged.clone().unzip();
        Why::Logged(Arc::new(Logged {
            brick: brick.filter(|_| is_certain).map(|it| it.as_bytes().into()),
            changelog: changelog.map_or(b"CHANGELOG".into(), |it| it.as_bytes().into()),
            opened_at: cause.since,
        }))
    };
    if let Some(cause) = cause.as_ref().filter(|it| it.logged.is_some()) {
        return of(cause, true);
    }
    // The volume is ahead of the log. So work for one record can meet the removal of a later one.
    let cause = cause.unwrap_or_else(|| work.oldest());
    let is_retried = mirror.store.pending.get(task).is_some_and(|it| it.trouble.is_some());
    let is_left_from_walk =
        || mirror.store.note(&UNLOGGED_WORK_AT).map_or(true, |at| at >= Some(cause.since));
    let is_unlogged =
        Walker::is_unlogged(mirror) || mirror.is_rescanning || (is_retried && is_left_from_walk());
    let is_of_any_age = cause.since == 0 && cause.logged.is_none();
    if is_unlogged || is_of_any_age { Why::Unaccounted } else { of(&cause, false) }
}

/// A name that is to go.
pub struct Departing<'a> {
    pub route: &'a Route,
    pub held: Held,
    pub is_indexed: bool,
    pub why: &'a Why,
}

/// Whether an operator has allowed this work. A changelog that is read again can bring it too.
fn is_exempt(round: &Round<'_>) -> bool {
    let is_from_log = round.work.new_directories.is_some();
    round
        .mirror
        .safeguards
        .allowed_at
        .is_some_and(|at| !is_from_log || round.work.oldest().since <= at)
}

/// Has the names pass the brake, and enters them in the journal. Says for each whether it may go.
pub fn admit(round: &mut Round<'_>, names: &[Departing<'_>]) -> Result<Vec<io::Result<()>>, Halt> {
    let unindexed = names.iter().filter(|it| !it.is_indexed).count() as u64;
    if !names.is_empty()
        && !is_exempt(round)
        && let Some(braked) = round.mirror.pass_brake(names.len() as u64, unindexed)?
    {
        return Ok(names.iter().map(|_| Err(io::Error::other(braked))).collect());
    }
    let results = announce(round, names, false);
    refund(round, results.iter().filter(|it| it.is_err()).count());
    Ok(results)
}

fn announce(round: &Round<'_>, names: &[Departing<'_>], is_replaced: bool) -> Vec<io::Result<()>> {
    if round.mirror.safeguards.summary.is_none() || names.is_empty() {
        return names.iter().map(|_| Ok(())).collect();
    }
    let time_ms = round.mirror.rules.runtime.clock().wall_ms;
    let intent = |&Departing { route, held, why, .. }: &Departing<'_>| {
        let logged = if let Why::Logged(logged) = why { Some(Logged::clone(logged)) } else { None };
        Intent::Removal(Departure { route: route.clone(), held, time_ms, logged, is_replaced })
    };
    round.mirror.announce(&Vec::from_iter(names.iter().map(intent)))
}

/// For removals that were admitted, and have failed.
pub fn refund(round: &mut Round<'_>, names: usize) {
    if !is_exempt(round) {
        round.mirror.safeguards.brake.refund(names as u64);
    }
}

/// For removals that are done.
pub fn count<'a>(round: &mut Round<'_>, whys: impl Iterator<Item = &'a Why>) -> Result<(), Halt> {
    let mut unaccounted = 0;
    for why in whys.filter(|why| **why != Why::Leftover) {
        round.mirror.rules.counters.removals.add(1);
        unaccounted += u64::from(*why == Why::Unaccounted);
    }
    round.mirror.count_unaccounted(unaccounted)
}

/// Has files kept that were never copies, and whose names the volume has for something else.
pub fn announce_strangers(
    round: &mut Round<'_>,
    all: &[(Dirent, Route, Held)],
) -> Result<(), Halt> {
    // Once the mirror has been whole, what the index lacks is the worker's own, from before a crash.
    let mirror = &*round.mirror;
    let is_comparing = mirror.store.pending.has(&Task::Comparison);
    if mirror.has_been_synced && !is_comparing && !mirror.is_disturbed() {
        return Ok(());
    }
    // While a destination is being adopted, a record of the name says nothing of what it had there.
    let is_first_walk = round.mirror.store.pending.oldest(Group::Walk) == Some(0)
        && !round.mirror.rules.destination.keeps_gfids;
    let is_unaccounted = |name: &Dirent| match why(round, &Task::Name(name.clone())) {
        Why::Logged(_) => is_first_walk,
        why => why == Why::Unaccounted,
    };
    let strangers = Vec::from_iter(all.iter().filter(|(name, ..)| is_unaccounted(name)));
    let names = Vec::from_iter(strangers.iter().map(|&&(_, ref route, held)| Departing {
        route,
        held,
        is_indexed: false,
        why: &Why::Unaccounted,
    }));
    for ((name, ..), result) in strangers.iter().zip(announce(round, &names, true)) {
        match result {
            Ok(()) => round.mirror.count_unaccounted(1)?,
            Err(error) => round.fail(Task::Name(name.clone()), &error)?,
        }
    }
    Ok(())
}
