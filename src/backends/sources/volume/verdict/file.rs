//! Which brick's copy of an inode other than a directory is the one that clients see.

use super::super::set::Replies;
use super::{are_alike, is_blamed};
use crate::backends::gluster::brick::{Copy, CopyMetadata};
use crate::format::brick::is_migration_mode;
use crate::mirror::{Attributes, Kind};

#[derive(Debug, PartialEq, Eq)]
pub enum FileVerdict {
    /// No brick has it.
    Nothing,
    /// Any of these copies in this set, the best first.
    Latest { set: usize, copies: Vec<usize> },
    /// Fragments, replicas that differ, or a file on its way to another set.
    Unsure,
    /// More than one set has it, as a failed rebalance can leave it. Clients get the one that its
    /// name leads to.
    Duplicates,
    /// Every copy that is up to date is marked bad.
    Bad,
    /// All that is left is empty, and seems to be a link file.
    OnlyLink,
}

impl Replies<'_, Copy> {
    pub fn facts(&self) -> impl Iterator<Item = &CopyMetadata> + Clone {
        self.values().map(|copy| &copy.facts)
    }
}

/// Which of one set's copies are provably the latest, the nearest first. The list is empty if
/// all of them are marked bad.
pub fn latest(copies: &Replies<'_, Copy>) -> Option<Vec<usize>> {
    let is_unblamed = |member| !is_blamed(member, copies.facts());
    let unblamed = copies.bricks.iter().enumerate().filter(|(_, (member, _))| is_unblamed(member));
    let unblamed = unblamed.map(|(at, (member, copy))| (at, *member, &copy.facts));
    // A brick that lacks the inode counts here: it may have seen it deleted, or moved to another set.
    let voters = copies.set.readable().filter(|(member, _)| is_unblamed(member)).count();
    let with_data = unblamed.clone().filter(|(_, it, _)| !it.is_arbiter);
    let mut with_data = copies.set.nearest_first(with_data, |(_, member, _)| member);
    with_data.sort_by_key(|(_, _, facts)| facts.is_bad);
    let (_, _, best) = with_data.first()?;
    // A bad copy still counts towards the quorum: its xattrs would blame a stale replica.
    let all_agree = unblamed.clone().all(|(_, member, other)| {
        let is_alike = if member.is_arbiter {
            // No write reaches its disk, so its mtime can stay behind.
            best.attributes
                == Attributes { mtime: best.attributes.mtime, ..other.attributes.clone() }
        } else {
            are_alike(&best.attributes, &other.attributes)
                && (best.size, best.shards) == (other.size, other.shards)
        };
        (is_alike || other.is_bad || best.is_bad) && !other.is_dirty
    });
    let usable = with_data.iter().filter(|(_, _, facts)| !facts.is_bad).map(|(at, ..)| *at);
    (all_agree && unblamed.count() >= copies.set.needed.min(voters)).then(|| usable.collect())
}

/// A set that has more of the inode than a link file.
struct Candidate<'a> {
    set: usize,
    latest: Option<Vec<usize>>,
    /// The latest copy, or all of them if that is not known.
    believed: Vec<&'a CopyMetadata>,
}

impl<'a> Candidate<'a> {
    fn of(kind: Kind, set: usize, copies: &'a Replies<'_, Copy>) -> Option<Self> {
        let is_fragments = copies.set.is_dispersed && kind == Kind::File;
        let latest = latest(copies).filter(|_| !is_fragments);
        let believed = match latest.as_deref() {
            Some(&[first, ..]) => vec![&copies.bricks[first].1.facts],
            _ => copies.facts().collect(),
        };
        let candidate = Candidate { set, latest, believed };
        candidate.has(|facts| !facts.is_link_file()).then_some(candidate)
    }

    fn has(&self, test: impl Fn(&CopyMetadata) -> bool) -> bool {
        self.believed.iter().any(|facts| test(facts))
    }

    fn is_at_rest(&self) -> bool {
        self.has(|facts| !is_migration_mode(facts.attributes.mode))
    }
}

pub fn judge(kind: Kind, sets: &[Replies<'_, Copy>]) -> FileVerdict {
    let has_quorum = sets.iter().all(Replies::has_quorum);
    let all = sets.iter().enumerate().filter_map(|(at, copies)| Candidate::of(kind, at, copies));
    let (mut candidates, like_links): (Vec<_>, Vec<_>) =
        all.partition(|it| it.has(|facts| !facts.may_be_link_file()));
    if candidates.is_empty() && !like_links.is_empty() {
        // One with content is the user's file: with several names, it can keep a link file's xattr.
        candidates.extend(like_links.into_iter().filter(|it| it.has(CopyMetadata::has_content)));
        if candidates.is_empty() {
            return FileVerdict::OnlyLink;
        }
    }
    let has_content = candidates.iter().any(|it| it.has(CopyMetadata::has_content));
    let (at_rest, moving): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(Candidate::is_at_rest);
    let chosen = match (&at_rest[..], &moving[..]) {
        ([], []) if has_quorum => return FileVerdict::Nothing,
        ([_, _, ..], _) => return FileVerdict::Duplicates,
        ([only], _) if has_content && !only.has(CopyMetadata::has_content) => {
            return FileVerdict::Duplicates;
        }
        ([only], _) if has_quorum || has_content => only,
        // No other set has a copy, so nothing is migrating: the user has given the file this mode.
        ([], [only]) if has_quorum && !only.has(|facts| facts.has_linkto) => only,
        _ => return FileVerdict::Unsure,
    };
    match chosen.latest.clone() {
        None => FileVerdict::Unsure,
        Some(copies) if copies.is_empty() => FileVerdict::Bad,
        Some(copies) => FileVerdict::Latest { set: chosen.set, copies },
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::{Table, facts};
    use super::FileVerdict::*;
    use super::*;

    #[test]
    fn a_copy_is_believed_only_if_it_is_what_clients_get() {
        let latest = |set, copies: &[usize]| Latest { set, copies: copies.into() };
        for (volume, expected) in [
            ("none | none", Nothing),
            ("644, 644, 644", latest(0, &[0, 1, 2])),
            ("644, 644 dirty, 644", Unsure),
            ("644, 644, late", latest(0, &[0, 1])),
            ("644, 644 blames=0, late", Unsure),
            // The nearest first. A small difference does not change the order.
            ("644 1ms, 644, 644 0ms", latest(0, &[1, 0, 2])),
            ("644 20ms, 644 2ms, 644 1ms", latest(0, &[1, 2, 0])),
            // Each replica's own clock.
            ("644 mtime=4 nanos=999000000, 644 mtime=5 nanos=2000000", latest(0, &[0, 1])),
            ("644 mtime=4, 644 mtime=5", Unsure),
            // Replicas that have missed a change.
            ("600, 644 blames=0, 644 blames=0", latest(0, &[1, 2])),
            ("600, 644, 644", Unsure),
            ("644, none, none", Unsure),
            ("644 blames=1, 644 blames=0", Unsure),
            // An arbiter has the metadata and no content.
            ("644, 644, 644 empty arbiter", latest(0, &[0, 1])),
            ("644 mtime=9, 644 mtime=9, 644 empty arbiter mtime=1", latest(0, &[0, 1])),
            ("644, 644, 600 empty arbiter", Unsure),
            ("644, eio, 644 empty arbiter blames=0", Unsure),
            // Bitrot.
            ("644 bad, 644, 644", latest(0, &[1, 2])),
            ("644 bad empty, 644", latest(0, &[1])),
            ("644 bad blames=1, 644", Bad),
            ("644 bad | none", Bad),
            // A disk's errors.
            ("eio, 644, 644", latest(0, &[0, 1])),
            ("eio, 644", Unsure),
            ("eio | none", Unsure),
            ("eio | 644", latest(1, &[0])),
            ("eio | 644 empty", Unsure),
            // Link files.
            ("1000 empty linkto | none", Nothing),
            ("1000 empty linkto | 644", latest(1, &[0])),
            ("1644 empty linkto | 644", latest(1, &[0])),
            ("1644 empty linkto | 644 empty", latest(1, &[0])),
            ("1644 empty linkto | 1644 linkto", latest(1, &[0])),
            ("1644 empty linkto | none", OnlyLink),
            ("644 linkto | none", latest(0, &[0])),
            // Migrations, and a user's own modes that look like one.
            ("3644 linkto | 1000 linkto", Unsure),
            ("3644 linkto | 1644 linkto", Unsure),
            ("3644 linkto | 644", latest(1, &[0])),
            ("3644 | none", latest(0, &[0])),
            // Duplicates.
            ("644 empty | 644", Duplicates),
            ("644 | 644", Duplicates),
            ("644 empty | 3644 linkto", Duplicates),
            ("644 empty, 644 empty | 644 dirty, 644", Duplicates),
        ] {
            let table = Table::of(volume);
            let replies = table.replies(|cell| Copy { facts: facts(cell), content: None });
            assert_eq!(judge(Kind::File, &replies), expected, "{volume}");
        }
    }
}
