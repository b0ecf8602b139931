//! Inodes that have a handle on the source, and no name there that can be found.
//!
//! Most are in mid-move, and are tried again. The others are orphans: handles that were left behind.

use hashbrown::HashSet;
use uuid::Uuid;

use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::raced;
use crate::mirror::pending::{Group, Pending, Task};
use crate::mirror::round::tasks::Round;

/// Leaves those that may be in mid-move pending, and marks the orphans as unwanted.
pub fn wait_for_nameless(round: &mut Round<'_>) -> Result<(), Halt> {
    let mut at_failed_names = None;
    for at in 0..round.work.inodes.len() {
        if !round.work.is_nameless(at) {
            continue;
        }
        let gfid = round.work.inodes.keys()[at];
        let (task, claims_nothing) = (Task::Inode(gfid), round.work.inodes[at].claimed == 0);
        let mut may_have_failed_name = || {
            let pending = &round.mirror.store.pending;
            let inodes = at_failed_names.get_or_insert_with(|| inodes_at_failed_names(pending));
            inodes.contains(&Some(gfid)) || (claims_nothing && inodes.contains(&None))
        };
        if !has_waited(round.mirror, &task) || round.is_unfinished(&task) || may_have_failed_name()
        {
            round.fail(task, &raced("it exists, but under no name that can be found"))?;
            continue;
        }
        round.work.inodes[at].is_unwanted = true;
        if round.mirror.rules.ignores_deletes {
            round.mirror.store.forget(gfid)?;
        }
    }
    Ok(())
}

/// Whether the log would by now have told of any name.
fn has_waited(Mirror { store, read_through, .. }: &Mirror, task: &Task) -> bool {
    store.pending.get(task).is_some_and(|entry| {
        let is_read_past = entry.trouble.as_ref().is_some_and(|it| it.began_at + 1 < *read_through);
        is_read_past && entry.attempts > 2 && store.pending.count(Group::Walk) == 0
    })
}

/// What the source has at the names that the mirror could not make so far. `None` if it did not say.
fn inodes_at_failed_names(pending: &Pending) -> HashSet<Option<Uuid>> {
    let entries = pending.of(Group::Item).chain(pending.of(Group::Parked));
    let names = entries.filter(|(task, _)| matches!(task, Task::Name(_)));
    names.filter_map(|(_, entry)| Some(entry.trouble.as_ref()?.gfid)).collect()
}
