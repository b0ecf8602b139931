//! How a name in the mirror can differ from the source's.

use std::fmt;

use uuid::Uuid;

use super::{Depth, Visit};
use crate::format::Escaped;
use crate::mirror::pending::Task;

/// A name at which the mirror is not like the source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The path from the top; empty for the top itself.
    pub path: Vec<u8>,
    /// What differs.
    pub mismatches: Vec<Mismatch>,
    pub(super) visit: Visit,
    pub(super) gfid: Option<Uuid>,
    /// That of the source's file, if it was asked for.
    pub(crate) sha256: Option<[u8; 32]>,
    /// All that was seen of both sides, to tell whether they change. `None` if they do.
    pub(crate) sign: Option<String>,
    /// Whether the source's names below it have been compared even if the mirror lacks it.
    pub(super) is_listed: bool,
}

/// One way to differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// Only the source has the name.
    Missing,
    /// Only the mirror has the name. What is below it is not listed.
    Extra,
    /// The type of file.
    Type,
    /// The bytes, a link's target or a device's number.
    Content,
    /// The permissions.
    Mode,
    /// The user or the group.
    Owner,
    /// Xattrs or ACLs.
    Xattrs,
    /// The mtime.
    Mtime,
    /// Which other names are the same file.
    HardLinks,
    /// The GFID, in a destination that keeps them.
    Gfid,
    /// One side could not be read, for this reason.
    Unreadable(String),
}

impl Difference {
    /// How much has to be compared when it is looked at again.
    pub(crate) fn depth(&self) -> Depth {
        let hides = |it: &Mismatch| match it {
            Mismatch::Missing | Mismatch::Type => !self.is_listed,
            other => matches!(other, Mismatch::Unreadable(_)),
        };
        if self.mismatches.iter().any(hides) { Depth::AllBelow } else { Depth::Itself }
    }

    /// What must be reconciled to mend it.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> + use<> {
        let name = self.visit.as_ref().map(|step| Task::Name(step.dirent.clone()));
        name.into_iter().chain(self.gfid.map(Task::Inode))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Escaped(if self.path.is_empty() { b"." } else { &self.path });
        match &self.mismatches[..] {
            [Mismatch::Missing] => write!(f, "missing  {path}"),
            [Mismatch::Extra] => write!(f, "extra    {path}"),
            all => {
                let words: Vec<String> = all.iter().map(Mismatch::to_string).collect();
                write!(f, "differs  {path}: {}", words.join(", "))
            }
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Mismatch::Missing => "missing",
            Mismatch::Extra => "extra",
            Mismatch::Type => "type",
            Mismatch::Content => "content",
            Mismatch::Mode => "mode",
            Mismatch::Owner => "owner",
            Mismatch::Xattrs => "xattrs",
            Mismatch::Mtime => "mtime",
            Mismatch::HardLinks => "hard links",
            Mismatch::Gfid => "GFID",
            Mismatch::Unreadable(why) => {
                return write!(f, "unreadable ({})", Escaped(why.as_bytes()));
            }
        })
    }
}
