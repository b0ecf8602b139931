//! What is at a name, and whether it is proved that nothing is.

use super::super::set::Replies;
use super::{passes, vote};
use crate::backends::gluster::brick::{CopyMetadata, Entry};
use crate::format::ROOT_GFID;
use crate::format::brick::PRIVATE_FOLDER;
use crate::mirror::{Dirent, Kind, Node};

/// In a brick's top directory, these have no GFID and are no part of the volume.
const BRICK_FOLDERS: [&[u8]; 2] = [PRIVATE_FOLDER, b"lost+found"];

#[derive(Debug, PartialEq, Eq)]
pub enum NameVerdict {
    Present(Node),
    /// No set has had it in any pass. Only this lets the mirror remove a name.
    Absent,
    /// No set has it in this pass, but it may have been moving between two of them.
    AskAgain,
    /// The replicas of a set disagree, and nothing tells which are right.
    ReplicasDiffer,
    /// Two sets have different inodes under the name.
    SetsDiffer,
    /// A brick has made the name, and has not given it a GFID yet.
    NoGfid,
}

/// Saving a file again and again can move its name between sets during every pass. It then has a link
/// file throughout, so where one is seen, absence takes this many times the passes.
const PASSES_WITH_LINK_FILE: usize = 4;

/// Which pass over the sets this is.
#[derive(Clone, Copy)]
pub struct Pass {
    /// Counted from 1.
    pub number: usize,
    /// Whether any brick has a link file at the name.
    pub sees_link_file: bool,
}

/// Judges one pass, after all earlier ones ended in [`NameVerdict::AskAgain`].
///
/// `sets` are the replies of the bricks that have the directory. `directory` is their copies of it,
/// which tell who is blamed. It is needed only where replicas differ, and is empty until then.
pub fn judge(
    dirent: &Dirent,
    pass: Pass,
    sets: &[Replies<'_, Option<Entry>>],
    directory: &[Replies<'_, CopyMetadata>],
) -> NameVerdict {
    debug_assert!(sets.iter().all(Replies::has_quorum), "too few replies prove nothing");
    let mut entries = Vec::new();
    for (at, replies) in sets.iter().enumerate() {
        let Some(first) = replies.values().next() else { continue };
        let believed = match replies.values().all(|other| is_same(first, other)) {
            true => Some(first),
            false => directory.get(at).and_then(|copies| vote(replies, copies, is_same)),
        };
        let Some(entry) = believed else { return NameVerdict::ReplicasDiffer };
        entries.extend(*entry);
    }
    // A link file is made first and marked as one a moment later, so it can be among these. It is a
    // regular file even where the inode is a symbolic link or a device, so any other type is right.
    entries.sort_by_key(|entry| (entry.kind == Kind::File, entry.has_migration_mode));
    let mut nodes = entries.iter().filter_map(|it| Some(Node { gfid: it.gfid?, kind: it.kind }));
    let is_brick_folder = dirent.parent == ROOT_GFID && BRICK_FOLDERS.contains(&&dirent.name[..]);
    let passes = passes(sets.len()) * if pass.sees_link_file { PASSES_WITH_LINK_FILE } else { 1 };
    match nodes.next() {
        Some(node) if nodes.all(|other| other.gfid == node.gfid) => NameVerdict::Present(node),
        Some(_) => NameVerdict::SetsDiffer,
        None if !entries.is_empty() && !is_brick_folder => NameVerdict::NoGfid,
        None if pass.number < passes => NameVerdict::AskAgain,
        None => NameVerdict::Absent,
    }
}

/// The mode is left out: a migration changes it on one replica after another.
fn is_same(one: &Option<Entry>, other: &Option<Entry>) -> bool {
    one.map(|it| (it.gfid, it.kind)) == other.map(|it| (it.gfid, it.kind))
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::super::table::Table;
    use super::NameVerdict::*;
    use super::*;

    /// `-` is no such name or `- link` a link file, a number is a GFID, and `?` is a name that has none yet.
    fn entry(cell: &str) -> Option<Entry> {
        let first = cell.split(' ').next().filter(|&word| word != "-")?;
        Some(Entry {
            gfid: first.parse().ok().map(Uuid::from_u128),
            kind: if cell.contains("symlink") { Kind::Symlink } else { Kind::File },
            has_migration_mode: cell.contains("migrating"),
        })
    }

    fn verdict(name: &str, number: usize, volume: &'static str) -> NameVerdict {
        let pass = Pass { number, sees_link_file: volume.contains("- link") };
        let table = Table::of(volume);
        let directory = table.replies(|cell| CopyMetadata {
            blames: cell.split(" blames=").skip(1).map(String::from).collect(),
            ..CopyMetadata::default()
        });
        judge(&Dirent::new(ROOT_GFID, name), pass, &table.replies(entry), &directory)
    }

    fn present(gfid: u128, kind: Kind) -> NameVerdict {
        Present(Node { gfid: Uuid::from_u128(gfid), kind })
    }

    #[test]
    fn a_name_is_what_the_unblamed_replicas_say() {
        let file = |gfid| present(gfid, Kind::File);
        for (volume, expected) in [
            ("7, 7, 7", file(7)),
            ("7, 7 migrating, eio", file(7)),
            ("7, 7, -", file(7)),
            ("7, -, -", Absent),
            // One replica has missed a create, an unlink or a rename.
            ("-, 7 blames=0, eio", file(7)),
            ("7, - blames=0, eio", Absent),
            ("7, 8 blames=0, eio", file(8)),
            ("-, -, 7 blames=0 blames=1", file(7)),
            // Nobody is blamed, or everybody is.
            ("-, 7, eio", ReplicasDiffer),
            ("7, 8, -", ReplicasDiffer),
            ("7, 7, -, -", ReplicasDiffer),
            ("7 blames=1, - blames=0", ReplicasDiffer),
            ("7, 7 | -, 7", ReplicasDiffer),
            // Several sets.
            ("- | 7", file(7)),
            ("none | 7", file(7)),
            ("7 migrating | 7", file(7)),
            ("7 | 7 symlink", present(7, Kind::Symlink)),
            ("7 | 8", SetsDiffer),
            // A create that is half done.
            ("?", NoGfid),
            ("? | 7", file(7)),
        ] {
            assert_eq!(verdict("a", 1, volume), expected, "{volume}");
        }
    }

    #[test]
    fn with_several_sets_absence_takes_two_passes() {
        for (name, pass, volume, expected) in [
            ("a", 1, "-", Absent),
            ("a", 1, "- | -", AskAgain),
            ("a", 2, "- | -", Absent),
            ("a", 1, "- | none | -", AskAgain),
            ("a", 2, "- | none | -", Absent),
            ("a", 2, "- link | -", AskAgain),
            ("a", 8, "- link | -", Absent),
            ("a", 2, "7 | -", present(7, Kind::File)),
            ("a", 2, "? | -", NoGfid),
            ("lost+found", 1, "? | -", AskAgain),
            (".glusterfs", 2, "? | ?", Absent),
        ] {
            assert_eq!(verdict(name, pass, volume), expected, "{name} in pass {pass}: {volume}");
        }
    }

    #[test]
    fn a_majority_is_not_believed_before_the_blame_is_known() {
        let table = Table::of("-, -, 7");
        let pass = Pass { number: 1, sees_link_file: false };
        let verdict = judge(&Dirent::new(ROOT_GFID, "a"), pass, &table.replies(entry), &[]);
        assert_eq!(verdict, ReplicasDiffer);
    }
}
