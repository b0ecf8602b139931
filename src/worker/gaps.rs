//! Choosing how to make good what the logs lack: by a scan of the bricks' ctimes where those can be
//! trusted, and otherwise by comparing everything.
//!
//! A brick that loses power or is restored can go back to older files, with their older ctimes. The
//! mirror may have taken the newer ones after its last commit, so nothing tells which they were.

use std::ffi::OsString;

use super::logs::Logs;
use super::v1::{CTIMES_DOUBTED_UNTIL, MOUNTS};
use crate::mirror::pending::{Demand, Needs, Task};
use crate::mirror::{Halt, Mirror};

/// Notes that the bricks' ctimes prove nothing about a gap that began before now.
pub(super) fn doubt_ctimes(mirror: &mut Mirror) -> Result<(), Halt> {
    Ok(mirror.store.set_note(&CTIMES_DOUBTED_UNTIL, &mirror.ends.latest_time())?)
}

/// Stores each brick's mount, and returns whether any may have been mounted anew since the last time.
pub(super) fn note_mounts(mirror: &mut Mirror, logs: &Logs) -> Result<bool, Halt> {
    let (before, mut mounts) = (mirror.store.note(&MOUNTS)?.unwrap_or_default(), Vec::new());
    let mut is_any_new = false;
    for brick in logs.sets.iter().flat_map(|set| &set.bricks) {
        let (name, condition) = (OsString::from(brick), logs.source.condition(brick));
        let old = before.iter().find(|(it, _)| *it == name).map(|&(_, mount)| mount);
        // One that is out of reach is not scanned, and is checked when it is back.
        let is_away = condition.mount.is_none() && condition.outage.is_some();
        is_any_new |= !is_away && (old.is_none() || old != condition.mount);
        mounts.extend(if is_away { old } else { condition.mount }.map(|mount| (name, mount)));
    }
    mirror.store.set_note(&MOUNTS, &mounts)?;
    Ok(is_any_new)
}

/// Makes good whatever the logs lack so far, from `since` on. Returns how, for the log.
pub(super) fn close(
    mirror: &mut Mirror,
    logs: &mut Logs,
    since: u64,
) -> Result<&'static str, Halt> {
    logs.close_holes();
    if note_mounts(mirror, logs)? {
        doubt_ctimes(mirror)?;
    }
    if since <= mirror.store.note(&CTIMES_DOUBTED_UNTIL)?.unwrap_or(0) {
        mirror.compare_trees(since);
        return Ok("comparing the trees");
    }
    mirror.store.pending.add(Task::Scan, Demand::since(Needs::Content, since));
    Ok("comparing the trees where the bricks have newer ctimes")
}
