//! What the bricks' replies prove. Nothing here does I/O, so every rule has a table of cases.
//!
//! A replica that has missed a change carries no mark of that. It is the other replicas that
//! *blame* it, in their `trusted.afr.*` xattrs, until a heal has brought it up to date.

pub(super) mod directory;
pub(super) mod file;
pub(super) mod name;
#[cfg(test)]
mod table;

use super::set::{Member, Replies};
use crate::backends::gluster::brick::CopyMetadata;
use crate::mirror::Attributes;

/// Each replica can stamp a write with its own clock. What tells a stale one is the blame.
const MTIME_TOLERANCE_NANOSECONDS: u128 = 500_000_000;

/// Whether two replicas' metadata are those of one version of an inode.
fn are_alike(one: &Attributes, other: &Attributes) -> bool {
    let time = |it: &Attributes| i128::from(it.mtime.0) * 1_000_000_000 + i128::from(it.mtime.1);
    (one.mode, one.uid, one.gid, &one.xattrs) == (other.mode, other.uid, other.gid, &other.xattrs)
        && time(one).abs_diff(time(other)) < MTIME_TOLERANCE_NANOSECONDS
}

/// How many times all sets must be asked before something counts as not being there.
///
/// The sets do not look at the same instant, so a file that moves from a later one to an earlier one
/// is missed on both. The second pass begins when the first has ended, and finds it in its new place.
pub(super) fn passes(sets: usize) -> usize {
    sets.min(2)
}

/// Whether an inode exists, by the number of bricks that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Presence {
    /// A quorum of some set has it.
    Proven,
    /// Fewer have it. They may have missed its removal, or the others may have missed its creation.
    Disputed,
    /// Like `Disputed`, and a brick of the same set has not replied. With it, they may be a quorum.
    Undecided,
    Missing,
}

/// `has_it` tells whether a reply is from a brick that has the inode.
pub(super) fn presence<T>(sets: &[Replies<'_, T>], has_it: impl Fn(&T) -> bool) -> Presence {
    let count = |replies: &Replies<'_, T>| replies.values().filter(|it| has_it(it)).count();
    if sets.iter().any(|replies| count(replies) >= replies.set.needed) {
        Presence::Proven
    } else if sets.iter().any(|replies| count(replies) > 0 && !replies.is_complete) {
        Presence::Undecided
    } else if sets.iter().any(|replies| count(replies) > 0) {
        Presence::Disputed
    } else {
        Presence::Missing
    }
}

/// Whether any of an inode's `copies` says that `member` has missed a change to it.
pub(super) fn is_blamed<'a>(
    member: &Member,
    mut copies: impl Iterator<Item = &'a CopyMetadata>,
) -> bool {
    copies.any(|facts| facts.blames.contains(&member.id))
}

/// The reply about a directory that is to be believed: one that all of the unblamed bricks give, or
/// else the only one that a quorum of them gives. `directory` holds the blame.
fn vote<'a, T>(
    replies: &'a Replies<'_, T>,
    directory: &Replies<'_, CopyMetadata>,
    is_same: impl Fn(&T, &T) -> bool,
) -> Option<&'a T> {
    debug_assert!(std::ptr::eq(replies.set, directory.set), "blame holds only within a set");
    let unblamed = replies.bricks.iter().filter(|it| !is_blamed(it.0, directory.values()));
    let unblamed = unblamed.map(|(_, reply)| reply);
    let enough = replies.set.needed.min(unblamed.clone().count());
    let votes = |reply: &T| unblamed.clone().filter(|other| is_same(other, reply)).count();
    let mut winners = unblamed.clone().filter(|reply| votes(reply) >= enough);
    winners.next().filter(|first| winners.all(|other| is_same(first, other)))
}

#[cfg(test)]
mod tests {
    use super::table::Table;
    use super::*;

    #[test]
    fn only_a_quorum_of_one_set_proves_that_an_inode_exists() {
        for (volume, expected) in [
            ("none | none", Presence::Missing),
            ("none | live", Presence::Proven),
            ("link | none", Presence::Missing),
            ("live, live, none", Presence::Proven),
            ("live, none, none", Presence::Disputed),
            ("live, link, eio", Presence::Undecided),
            ("live, none, late", Presence::Undecided),
            ("none, none, eio", Presence::Missing),
            ("live, none, none | none, none, eio", Presence::Disputed),
            ("live, none, none | none, live, none", Presence::Disputed),
        ] {
            let table = Table::of(volume);
            let replies = table.replies(|cell| cell == "live");
            assert_eq!(presence(&replies, |&is_alive| is_alive), expected, "{volume}");
        }
    }

    #[test]
    fn a_brick_that_lacks_the_inode_counts_towards_the_quorum_and_one_that_fails_does_not() {
        for (volume, expected) in [
            ("none", true),
            ("eio", false),
            ("eio, none, none", true),
            ("eio, live, none", true),
            ("late, live, none", true),
            ("eio, late, live", false),
            ("eio, eio, live", false),
            ("eio, live", false),
        ] {
            let table = Table::of(volume);
            let replies = table.replies(|_| ()).remove(0);
            assert_eq!(replies.require_quorum().is_ok(), expected, "{volume}");
        }
    }
}
