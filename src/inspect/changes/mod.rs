//! The list of changes that takes the tree at a window's start to the tree at its end.
//!
//! The list comes from comparing the two trees, and not from the records one by one:
//!
//! 1. Directories come to their new names from the top down, and then files do. What is in the way
//!    moves on first, or is renamed to `.bricklog-…` until its turn comes.
//! 2. What changed is listed under each name that it has in the new tree.
//! 3. What has gone is deleted from the bottom up, so that no path of the new tree is deleted.

mod copies;
mod cursor;
mod difference;
mod order;

use std::io;

use uuid::Uuid;

pub use copies::{list_copies, list_everything};
pub(crate) use cursor::Cursor;
pub use order::list_changes;

/// What a line of the list says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// Copy it, in place of any file that is there. A directory is made empty.
    New,
    /// Its content or metadata changed.
    Modify,
    /// Move it, in place of any file that is there.
    Rename,
    /// Remove it, if it is there.
    Delete,
}

/// A path from the volume's top with no leading slash, or from `<gfid:…>`, in two parts.
#[derive(Clone, Copy, Debug)]
pub struct SplitPath<'a> {
    /// What the paths of neighbouring lines tend to share. It is empty or ends in a slash.
    pub directory: &'a [u8],
    /// The last component. Unlike `directory`, it has not been escaped by the
    /// [`Spelling`](crate::atlas::Spelling).
    pub name: &'a [u8],
}

/// A line of the list.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Line<'a> {
    /// What to do.
    pub tag: Tag,
    /// The inode, where it is known.
    pub gfid: Option<Uuid>,
    /// What to do it to.
    pub path: SplitPath<'a>,
    /// Where a rename takes it.
    pub new_path: Option<SplitPath<'a>>,
    /// False if a path starts with `<gfid:…>`.
    pub is_resolved: bool,
}

/// Counts of the cases in which a list may be wrong or incomplete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Doubts {
    /// Inodes that changed, have no name in the log, and are on none of the bricks any more.
    pub vanished: u64,
    /// Names that different bricks gave to different inodes in no known order, and that no lookup
    /// on the bricks confirmed.
    pub contested: u64,
    /// Removals of the kind that a rebalance logs for live names, with no brick to ask.
    pub suspect_removals: u64,
    /// Renamed directories that may hold more than the log knows of.
    pub unlisted_directories: u64,
}

/// Takes each line of a list.
pub trait Lines: FnMut(Line<'_>) -> io::Result<()> {}

impl<F: FnMut(Line<'_>) -> io::Result<()>> Lines for F {}

impl Tag {
    /// The word that glusterfind prints.
    pub fn name(self) -> &'static str {
        match self {
            Tag::New => "NEW",
            Tag::Modify => "MODIFY",
            Tag::Rename => "RENAME",
            Tag::Delete => "DELETE",
        }
    }
}
