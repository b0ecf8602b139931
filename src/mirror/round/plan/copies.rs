//! Which copy each file has, and what has to be done to it. A file is anything but a directory.

use hashbrown::HashSet;
use uuid::Uuid;

use crate::mirror::destination::Properties;
use crate::mirror::model::{Dirent, Held, Indexed, Node, Route};
use crate::mirror::pending::Needs;

#[derive(Clone, Debug)]
pub struct FileFacts {
    pub node: Node,
    pub needs: Needs,
    pub record: Option<Indexed>,
    /// Its names in the index and on the source.
    pub names: Vec<FileName>,
    /// Whether a long copy of it is running.
    pub is_being_copied: bool,
    /// Whether one has just ended, so that the copy has only to be named.
    pub is_just_copied: bool,
}

#[derive(Clone, Debug)]
pub struct FileName {
    pub name: Dirent,
    pub route: Route,
    /// Whether the source has the file here.
    pub is_wanted: bool,
    /// What the destination has here.
    pub held: Option<Held>,
    /// The other inode that the index takes that for a copy of.
    pub indexed_as: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyPlan {
    pub copy: Option<Indexed>,
    /// Whether that is a file which the index did not know, and whose content is therefore in doubt.
    pub is_adopted: bool,
    /// The indexes of the names at which it is.
    pub found_at: Vec<usize>,
    /// Whether the original is to be opened, and the copy made equal to it.
    pub is_updated: bool,
}

/// What is done about a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentStep {
    Keep,
    /// Keep it if an earlier worker has copied it, by all that can be told without reading it.
    KeepIfTakenOver,
    /// Compare it, and write what differs.
    Transfer,
}

pub fn plan(files: &[FileFacts], destination: Properties) -> Vec<CopyPlan> {
    // Where links are copies, two files can find one stamp at different names. Only one may have it.
    let mut adopted = HashSet::new();
    let plan_one = |file: &FileFacts| {
        let is_at = |it: &FileName, copy: Indexed| it.held.is_some_and(|it| it.stamp == copy.stamp);
        let own = file.record.filter(|&own| file.names.iter().any(|name| is_at(name, own)));
        let copy =
            own.or_else(|| adoptable(file, destination).filter(|it| adopted.insert(it.stamp)));
        let has_copy_at = |&at: &usize| copy.is_some_and(|copy| is_at(&file.names[at], copy));
        let is_done = file.is_being_copied || (file.is_just_copied && own.is_some());
        CopyPlan {
            copy,
            is_adopted: copy != own,
            found_at: (0..file.names.len()).filter(has_copy_at).collect(),
            is_updated: !is_done && (copy.is_some() || file.names.iter().any(|it| it.is_wanted)),
        }
    };
    files.iter().map(plan_one).collect()
}

/// A file that the index does not know, as after a crash or with `--adopt`, is compared and not
/// copied again. It must have no name but this inode's, since it may be written to.
fn adoptable(file: &FileFacts, destination: Properties) -> Option<Indexed> {
    let mut taken = file.names.iter().filter_map(|name| Some((name, name.held?)));
    let held = if destination.keeps_gfids {
        taken.find(|(_, held)| held.stamp == file.node.gfid.into())?.1
    } else {
        let (name, held) = taken.clone().find(|(name, _)| name.is_wanted)?;
        let names = taken.filter(|(_, other)| other.stamp == held.stamp).count() as u64;
        let has_other_names = held.links != names && !destination.copies_links;
        (held.kind == file.node.kind && !has_other_names && name.indexed_as.is_none())
            .then_some(held)?
    };
    Some(Indexed { kind: held.kind, stamp: held.stamp, version: None })
}

/// Decides on a copy that the index knows, from its size and version and those of its original.
/// Equal sizes and mtimes prove nothing: only the brick's own version of the content does.
pub fn content(
    needs: Needs,
    (copied_size, copied_version): (u64, Option<u128>),
    (size, version): (u64, Option<u128>),
    is_takeover: bool,
) -> ContentStep {
    match needs {
        // A sharded file's new size is logged as a change of its metadata.
        _ if copied_size != size => ContentStep::Transfer,
        Needs::Reread => ContentStep::Transfer,
        // Once it has been given the right mtime, a wrong copy would look taken over.
        _ if is_takeover && copied_version.is_none() => ContentStep::KeepIfTakenOver,
        Needs::Metadata => ContentStep::Keep,
        Needs::Content if version.is_some() && version == copied_version => ContentStep::Keep,
        Needs::Content => ContentStep::Transfer,
    }
}
