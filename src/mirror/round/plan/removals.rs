//! Taking names away, without ever dropping the last copy of an inode that lives.

use hashbrown::HashMap;

use super::Occupant;
use crate::mirror::model::{Dirent, Kind, Route};

/// A path in the destination.
#[derive(Clone, Debug)]
pub struct Spot {
    /// `None` inside a directory that the index does not know.
    pub name: Option<Dirent>,
    pub route: Route,
}

/// Why a name is to be freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The source has proved that it has nothing there.
    Absent,
    /// Another inode needs it.
    InTheWay,
    /// Its directory is being removed.
    Inside,
    /// It is in the holding area.
    Leftover,
}

#[derive(Clone, Copy, Debug)]
pub struct Leaving {
    pub occupant: Occupant,
    /// How many names it has in the mirror, if it lives.
    pub names: usize,
    pub is_excluded: bool,
    /// Whether it is the old copy of a file that has a new one under a new name.
    pub is_outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Do nothing.
    Leave,
    /// Leave it in the destination, and take it out of the index.
    Forget,
    /// Move it to the holding area, until its new name is known.
    Hold,
    /// Move it to the area for what is kept while deletes are ignored.
    Keep,
    /// Remove it, with all that is in it.
    Remove,
}

/// The steps need nothing of one another.
pub fn plan<'a>(
    names: impl IntoIterator<Item = &'a Leaving>,
    reason: Reason,
    ignores_deletes: bool,
) -> Vec<Removal> {
    let mut names_left = HashMap::new();
    let plan_one = |it: &Leaving| {
        let Occupant { held, gfid, lives } = it.occupant;
        let (is_directory, left) =
            (held.kind == Kind::Directory, names_left.entry(gfid).or_insert(it.names));
        *left = left.saturating_sub(1);
        let is_last_of_living = lives && (*left == 0 || is_directory);
        match reason {
            Reason::Absent if gfid.is_none() && it.is_excluded => Removal::Leave,
            Reason::Absent if ignores_deletes && (is_directory || !it.is_outdated) => {
                // It may be in mid-rename or in mid-removal. The inode's next turn shows which.
                if is_last_of_living { Removal::Leave } else { Removal::Forget }
            }
            _ if is_last_of_living => Removal::Hold,
            Reason::InTheWay if ignores_deletes && !lives => Removal::Keep,
            Reason::Leftover if ignores_deletes && is_directory => Removal::Keep,
            _ => Removal::Remove,
        }
    };
    names.into_iter().map(plan_one).collect()
}
