//! The planner: facts in, steps out. There is no I/O here, and no access to the index.

#[cfg(test)]
mod cases;
pub(super) mod copies;
pub(super) mod directories;
pub(super) mod names;
pub(super) mod removals;

use uuid::Uuid;

use crate::mirror::model::Held;

/// What the destination has at a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Occupant {
    pub held: Held,
    /// The inode that it is a copy of, if the index knows it at this name.
    pub gfid: Option<Uuid>,
    /// Whether the source has that inode, or may have.
    pub lives: bool,
}
