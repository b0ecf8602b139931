//! A directory's names and metadata, from the copies that every set has of it.

use uuid::Uuid;

use super::super::set::Replies;
use super::{are_alike, vote};
use crate::backends::gluster::brick::CopyMetadata;
use crate::format::ROOT_GFID;
use crate::format::brick::PRIVATE_FOLDER;
use crate::mirror::Attributes;

/// Every name that any brick has, with repeats. A stale replica's names are harmless, since each
/// name is looked up before it is used. A name that was left out would never be copied.
pub fn names(
    directory: Uuid,
    sets: Vec<Replies<'_, Vec<Vec<u8>>>>,
) -> impl Iterator<Item = Vec<u8>> {
    debug_assert!(sets.iter().all(Replies::has_quorum), "too few replies can lack a name");
    let names = sets.into_iter().flat_map(Replies::into_values).flatten();
    names.filter(move |name| directory != ROOT_GFID || name != PRIVATE_FOLDER)
}

/// The metadata that clients see, or `None` if the bricks cannot tell.
pub fn attributes(sets: &[Replies<'_, CopyMetadata>]) -> Option<Attributes> {
    debug_assert!(sets.iter().all(Replies::has_quorum), "too few replies can all be stale");
    // A heal can leave one replica with an old mtime and no blame, so it takes a vote.
    let believed = sets
        .iter()
        .filter(|copies| !copies.bricks.is_empty())
        .map(|copies| {
            vote(copies, copies, |one, other| one.attributes == other.attributes).or_else(|| {
                vote(copies, copies, |one, other| are_alike(&one.attributes, &other.attributes))
            })
        })
        .collect::<Option<Vec<_>>>()?;
    // Each set has its own mtime, and a client shows the newest. It starts that search from 1970, so
    // with several sets it never shows an earlier time.
    let earliest = (sets.len() > 1).then_some((0, 0));
    let mtime = believed.iter().map(|facts| facts.attributes.mtime).chain(earliest).max()?;
    let authority = believed.iter().find(|facts| facts.is_authority).or(believed.first())?;
    Some(Attributes { mtime, ..authority.attributes.clone() })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::table::{Table, facts};
    use super::*;

    #[test]
    fn a_listing_has_the_names_of_every_brick() {
        let words = |text: &str| text.split_whitespace().map(Vec::from).collect::<Vec<_>>();
        for (directory, volume, expected) in [
            (ROOT_GFID, "a | b | none", "a b"),
            (ROOT_GFID, "a b, a c, eio", "a b c"),
            (ROOT_GFID, ".glusterfs a", "a"),
            (Uuid::max(), ".glusterfs a", ".glusterfs a"),
        ] {
            let table = Table::of(volume);
            let listed: BTreeSet<_> = names(directory, table.replies(words)).collect();
            assert_eq!(Vec::from_iter(listed), words(expected), "{volume}");
        }
    }

    #[test]
    fn metadata_is_the_authoritys_with_the_newest_mtime() {
        for (volume, expected) in [
            ("755 mtime=5", Some((0o755, 5))),
            ("700, 755 blames=0, eio", Some((0o755, 0))),
            ("755 mtime=1, 755 mtime=5, 755 mtime=5", Some((0o755, 5))),
            ("755 mtime=1, 755 mtime=5, eio", None),
            ("755 mtime=5 nanos=1, 755 mtime=5 nanos=3000000, 755 mtime=5", Some((0o755, 5))),
            ("700 blames=1, 755 blames=0", None),
            ("755, 755 | 700, 755", None),
            ("700 mtime=9 | 755 authority mtime=5", Some((0o755, 9))),
            ("none | 700 | 755", Some((0o700, 0))),
            ("none | none", None),
            // Before 1970.
            ("755 mtime=-5", Some((0o755, -5))),
            ("755 mtime=-5 | 755 mtime=-5", Some((0o755, 0))),
        ] {
            let found = attributes(&Table::of(volume).replies(facts));
            assert_eq!(found.map(|it| (it.mode, it.mtime.0)), expected, "{volume}");
        }
    }
}
