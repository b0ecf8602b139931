//! The two steps that a restart would misread: moving a directory, and emptying one. Each is first
//! announced in the store, and that is committed.

use uuid::Uuid;

use crate::mirror::ends::Halt;
use crate::mirror::long_move::fenced;
use crate::mirror::model::{Dirent, HOLDING, raced};
use crate::mirror::round::tasks::{Round, StepError};

/// `to` must be free. A long move only begins here.
pub fn move_directory(
    round: &mut Round<'_>,
    directory: Uuid,
    to: &Dirent,
) -> Result<(), StepError> {
    let store = &round.mirror.store;
    let (from, record) = store
        .place_of(directory)?
        .zip(store.record(directory)?)
        .ok_or_else(|| raced("it has moved"))?;
    let (old_route, new_route) = (round.route_to(&from)?, round.route_to(to)?);
    if store.ancestry(to.parent)?.unwrap_or_default().contains(&from) {
        return Err(raced("it would lie inside itself").into());
    }
    if round.mirror.ends.destination.look(&old_route)?.is_none_or(|it| it.stamp != record.stamp) {
        return Err(raced("it has moved").into());
    }
    let is_large = round.mirror.is_long_move(directory)?;
    if is_large && round.mirror.long_move.is_some() {
        return Err(fenced().into());
    }
    round.has_announced |= round.mirror.store.announce_move(directory, to)?;
    round.commit_announcements()?;
    // Where it only makes way, the step that needs its name cannot wait for a later round.
    if is_large && to.parent != HOLDING {
        round.await_long_copy(directory, vec![to.clone()]);
        round.mirror.start_long_move((directory, record), to, [old_route, new_route]);
        return Ok(());
    }
    round.mirror.ends.destination.rename(&old_route, &new_route)?;
    round.mirror.store.detach(&from, directory);
    Ok(round.mirror.store.add_name(to, directory)?)
}

/// A directory that has only lost its handle may turn up alive after a crash, and the index must not
/// then take its half-emptied copy for whole. So every directory of the tree gets a listing, which
/// is dropped again when the directory is removed.
pub fn announce_emptying(round: &mut Round<'_>, top: Uuid) -> Result<(), Halt> {
    let Round { mirror, work, to_be_emptied, has_announced, .. } = round;
    mirror.list_tree(top, round.listings_since, |gfid| {
        let is_moving_out = gfid != top && work.lives(gfid) == Some(true);
        let is_news = !is_moving_out && to_be_emptied.insert(gfid);
        *has_announced |= is_news;
        is_news
    })
}
