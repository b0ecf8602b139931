//! Which brick's copy of an inode other than a directory is the one that clients see. No I/O.

use super::set::{Set, Word};
use crate::backends::gluster::brick::Facts;
use crate::format::brick::is_migration_mode;
use crate::mirror::Kind;

/// What the bricks of one set have of the inode.
pub(super) struct Replies<'a> {
    pub set: &'a Set,
    pub copies: Vec<Word<'a, &'a Facts>>,
    /// Whether enough of them could answer.
    pub has_quorum: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// No brick has it.
    Nothing,
    /// Any of these copies in this set, the best first.
    Latest { set: usize, copies: Vec<usize> },
    /// Fragments, replicas that differ, or a file on its way to another set.
    Unsure,
    /// More than one set has it, as a failed rebalance can leave it. Clients get the one that its
    /// name leads to.
    Twins,
    /// Every copy that is up to date is marked bad.
    Bad,
    /// All that is left is empty, and seems to be a link file.
    OnlyLink,
}

/// A set that has more of the inode than a link file.
struct Holder<'a> {
    set: usize,
    latest: Option<Vec<usize>>,
    /// The latest copy, or all of them if that is not known.
    believed: Vec<&'a Facts>,
}

impl<'a> Holder<'a> {
    fn of(kind: Kind, at: usize, Replies { set, copies, .. }: &Replies<'a>) -> Option<Self> {
        let is_fragments = set.is_dispersed && kind == Kind::File;
        let latest = set.latest(copies).filter(|_| !is_fragments);
        let believed = match latest.as_deref() {
            Some(&[first, ..]) => vec![copies[first].1],
            _ => copies.iter().map(|(_, facts)| *facts).collect(),
        };
        let holder = Holder { set: at, latest, believed };
        holder.has(|facts| !facts.is_link_file()).then_some(holder)
    }

    fn has(&self, test: impl Fn(&Facts) -> bool) -> bool {
        self.believed.iter().any(|facts| test(facts))
    }

    fn is_settled(&self) -> bool {
        self.has(|facts| !is_migration_mode(facts.attributes.mode))
    }
}

pub(super) fn judge(kind: Kind, sets: &[Replies<'_>]) -> Verdict {
    let is_all_heard = sets.iter().all(|replies| replies.has_quorum);
    let all = sets.iter().enumerate().filter_map(|(at, replies)| Holder::of(kind, at, replies));
    let (mut holders, suspects): (Vec<_>, Vec<_>) =
        all.partition(|holder| holder.has(|facts| !facts.may_be_link_file()));
    if holders.is_empty() && !suspects.is_empty() {
        // With bytes, it is the user's own: a file with several names can keep a link's xattr.
        holders.extend(suspects.into_iter().filter(|holder| holder.has(Facts::has_content)));
        if holders.is_empty() {
            return Verdict::OnlyLink;
        }
    }
    let is_any_filled = holders.iter().any(|holder| holder.has(Facts::has_content));
    let (settled, moving): (Vec<_>, Vec<_>) = holders.into_iter().partition(Holder::is_settled);
    let holder = match (&settled[..], &moving[..]) {
        ([], []) if is_all_heard => return Verdict::Nothing,
        ([_, _, ..], _) => return Verdict::Twins,
        ([only], _) if is_any_filled && !only.has(Facts::has_content) => return Verdict::Twins,
        ([only], _) if is_all_heard || is_any_filled => only,
        // With no other copy on its way, a migration's mode is the user's own.
        ([], [only]) if is_all_heard && !only.has(|facts| facts.points_elsewhere) => only,
        _ => return Verdict::Unsure,
    };
    match holder.latest.clone() {
        None => Verdict::Unsure,
        Some(copies) if copies.is_empty() => Verdict::Bad,
        Some(copies) => Verdict::Latest { set: holder.set, copies },
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::set::Member;
    use super::*;
    use crate::backends::gluster::brick::Brick;
    use crate::backends::remote::FakeBrick;

    /// A copy from words such as `1644 empty linkto`. `none` is no copy, and `eio` no reply.
    fn facts(words: &str) -> Option<Facts> {
        let mut facts = Facts { size: 10, ..Facts::default() };
        for word in words.split_whitespace() {
            match word {
                "none" | "eio" => return None,
                "empty" => facts.size = 0,
                "linkto" => facts.points_elsewhere = true,
                "bad" => facts.is_bad = true,
                "dirty" => facts.is_dirty = true,
                "blames-1" => facts.blames.push("1".into()),
                mode => facts.attributes.mode = u32::from_str_radix(mode, 8).unwrap(),
            }
        }
        Some(facts)
    }

    /// `|` parts the sets, and `,` the replicas of one.
    fn verdict(volume: &str) -> Verdict {
        let sets: Vec<Vec<&str>> = volume.split('|').map(|it| it.split(',').collect()).collect();
        let member = |at: usize| Member {
            name: "/brick".into(),
            id: at.to_string(),
            is_arbiter: false,
            brick: Ok(Arc::new(FakeBrick) as Arc<dyn Brick>),
        };
        let size = sets[0].len();
        let members = (0..size).map(member).collect();
        let set = Set { members, needed: size.min(2), is_dispersed: false };
        let copies: Vec<Vec<_>> =
            sets.iter().map(|set| set.iter().map(|words| facts(words)).collect()).collect();
        let replies = sets.iter().zip(&copies).map(|(words, copies)| Replies {
            set: &set,
            copies: set
                .members
                .iter()
                .zip(copies)
                .filter_map(|(it, copy)| Some((it, copy.as_ref()?)))
                .collect(),
            has_quorum: words.iter().filter(|it| it.trim() != "eio").count() >= set.needed,
        });
        judge(Kind::File, &replies.collect::<Vec<_>>())
    }

    #[test]
    fn a_copy_is_believed_only_if_it_is_what_clients_get() {
        let latest = |set, copies: &[usize]| Verdict::Latest { set, copies: copies.into() };
        for (volume, expected) in [
            ("none | none", Verdict::Nothing),
            ("644, 644, 644", latest(0, &[0, 1, 2])),
            ("644, 644 dirty, 644", Verdict::Unsure),
            // Bitrot.
            ("644 bad, 644, 644", latest(0, &[1, 2])),
            ("644 bad empty, 644", latest(0, &[1])),
            ("644 bad blames-1, 644", Verdict::Bad),
            ("644 bad | none", Verdict::Bad),
            // A disk's errors.
            ("eio, 644, 644", latest(0, &[0, 1])),
            ("eio, 644", Verdict::Unsure),
            ("eio | none", Verdict::Unsure),
            ("eio | 644", latest(1, &[0])),
            ("eio | 644 empty", Verdict::Unsure),
            // Link files.
            ("1000 empty linkto | none", Verdict::Nothing),
            ("1000 empty linkto | 644", latest(1, &[0])),
            ("1644 empty linkto | 644", latest(1, &[0])),
            ("1644 empty linkto | 644 empty", latest(1, &[0])),
            ("1644 empty linkto | 1644 linkto", latest(1, &[0])),
            ("1644 empty linkto | none", Verdict::OnlyLink),
            ("644 linkto | none", latest(0, &[0])),
            // Migrations, and a user's own modes that look like one.
            ("3644 linkto | 1000 linkto", Verdict::Unsure),
            ("3644 linkto | 1644 linkto", Verdict::Unsure),
            ("3644 linkto | 644", latest(1, &[0])),
            ("3644 | none", latest(0, &[0])),
            // Twins.
            ("644 empty | 644", Verdict::Twins),
            ("644 | 644", Verdict::Twins),
            ("644 empty | 3644 linkto", Verdict::Twins),
            ("644 empty, 644 empty | 644 dirty, 644", Verdict::Twins),
        ] {
            assert_eq!(verdict(volume), expected, "{volume}");
        }
    }
}
