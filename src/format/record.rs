//! The typed records. They borrow from the bytes that they were parsed from.

use uuid::Uuid;

use super::{Fop, Name};

/// One record of a changelog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Where the record starts in its file.
    pub offset: u64,
    /// The inode that changed.
    pub gfid: Uuid,
    /// What happened to it.
    pub change: Change<'a>,
}

/// What a record says about its inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// It gained, lost or changed a name.
    Entry(Entry<'a>),
    /// Its metadata changed.
    Meta(Meta<'a>),
    /// Its content changed.
    Data,
}

/// The three types of record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordKind {
    /// See [`Change::Entry`].
    Entry,
    /// See [`Change::Meta`].
    Meta,
    /// See [`Change::Data`].
    Data,
}

/// A change to the names in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's fields are described with it")]
pub enum Entry<'a> {
    /// A regular file was made at `place`. Version 1.0 has no `ownership`.
    Create { place: Place<'a>, ownership: Option<Ownership> },
    /// A node was made at `place`: a special file, a shard, or a file restored by self-heal.
    Mknod { place: Place<'a>, ownership: Option<Ownership> },
    /// A directory was made at `place`.
    Mkdir { place: Place<'a>, ownership: Option<Ownership> },
    /// A symbolic link was made at `place`. Its target is not logged.
    Symlink { place: Place<'a> },
    /// The inode gained the name `place`.
    Link { place: Place<'a> },
    /// A name moved. Whatever `to` named before is replaced, and is not logged.
    Rename { from: Place<'a>, to: Place<'a> },
    /// A name was removed. `path`, from the volume's top, is logged with `capture-del-path` on.
    Unlink { place: Place<'a>, path: Option<Name<'a>> },
    /// A directory was removed, with `path` as for `Unlink`.
    Rmdir { place: Place<'a>, path: Option<Name<'a>> },
}

/// A name in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place<'a> {
    /// The directory.
    pub parent: Uuid,
    /// The name in it.
    pub name: Name<'a>,
}

/// The mode and owner that a client asked for, which need not be what the inode got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Ownership {
    /// File type and permissions.
    pub mode: Mode,
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
}

/// A mode as it was logged. Some clients sign-extend it from 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Mode(pub u32);

/// A change of metadata. A brick logs only an inode's first in each changelog, so there may have
/// been others, of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meta<'a> {
    /// The operation. Version 1.0 has none.
    pub fop: Option<Fop>,
    /// What gsyncd's crawl saw; only XSYNC text has it.
    pub stat: Option<CrawledStat<'a>>,
}

/// The attributes on an XSYNC `SETATTR` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CrawledStat<'a> {
    /// Mode and owner.
    pub ownership: Ownership,
    /// The atime and mtime in decimal seconds, as written.
    pub times: Option<(&'a str, &'a str)>,
}

impl Mode {
    /// The number in the file.
    pub fn stored(self) -> u32 {
        self.0
    }

    /// File type and permissions, as in `st_mode`.
    pub fn masked(self) -> u32 {
        self.0 & 0xFFFF
    }
}

impl RecordKind {
    /// `entry`, `meta` or `data`.
    pub fn name(self) -> &'static str {
        match self {
            RecordKind::Entry => "entry",
            RecordKind::Meta => "meta",
            RecordKind::Data => "data",
        }
    }
}

impl Change<'_> {
    /// The record's type.
    #[inline]
    pub fn kind(&self) -> RecordKind {
        match self {
            Change::Entry(_) => RecordKind::Entry,
            Change::Meta(_) => RecordKind::Meta,
            Change::Data => RecordKind::Data,
        }
    }

    /// The operation, where the record has one.
    #[inline]
    pub fn fop(&self) -> Option<Fop> {
        match self {
            Change::Entry(entry) => Some(entry.fop()),
            Change::Meta(meta) => meta.fop,
            Change::Data => None,
        }
    }
}

impl<'a> Entry<'a> {
    /// The operation.
    #[inline]
    pub fn fop(&self) -> Fop {
        match self {
            Entry::Create { .. } => Fop::CREATE,
            Entry::Mknod { .. } => Fop::MKNOD,
            Entry::Mkdir { .. } => Fop::MKDIR,
            Entry::Symlink { .. } => Fop::SYMLINK,
            Entry::Link { .. } => Fop::LINK,
            Entry::Rename { .. } => Fop::RENAME,
            Entry::Unlink { .. } => Fop::UNLINK,
            Entry::Rmdir { .. } => Fop::RMDIR,
        }
    }

    /// The name that was made or removed; for a rename, the old one.
    #[inline]
    pub fn place(&self) -> Place<'a> {
        match *self {
            Entry::Create { place, .. }
            | Entry::Mknod { place, .. }
            | Entry::Mkdir { place, .. }
            | Entry::Symlink { place }
            | Entry::Link { place }
            | Entry::Rename { from: place, .. }
            | Entry::Unlink { place, .. }
            | Entry::Rmdir { place, .. } => place,
        }
    }

    /// The new name of a rename.
    #[inline]
    pub fn new_place(&self) -> Option<Place<'a>> {
        match *self {
            Entry::Rename { to, .. } => Some(to),
            _ => None,
        }
    }

    /// The mode and owner, where they were logged.
    #[inline]
    pub fn ownership(&self) -> Option<Ownership> {
        match *self {
            Entry::Create { ownership, .. }
            | Entry::Mknod { ownership, .. }
            | Entry::Mkdir { ownership, .. } => ownership,
            _ => None,
        }
    }

    /// The path of what was removed, where it was logged.
    #[inline]
    pub fn deleted_path(&self) -> Option<Name<'a>> {
        match *self {
            Entry::Unlink { path, .. } | Entry::Rmdir { path, .. } => path,
            _ => None,
        }
    }

    /// Builds a CREATE, MKNOD or MKDIR.
    #[inline]
    pub(crate) fn made(fop: Fop, place: Place<'a>, ownership: Option<Ownership>) -> Self {
        debug_assert!(matches!(fop, Fop::CREATE | Fop::MKNOD | Fop::MKDIR));
        match fop {
            Fop::MKDIR => Entry::Mkdir { place, ownership },
            Fop::MKNOD => Entry::Mknod { place, ownership },
            _ => Entry::Create { place, ownership },
        }
    }

    /// Builds an UNLINK or RMDIR.
    #[inline]
    pub(crate) fn removed(fop: Fop, place: Place<'a>, path: Option<Name<'a>>) -> Self {
        match fop {
            Fop::RMDIR => Entry::Rmdir { place, path },
            _ => Entry::Unlink { place, path },
        }
    }
}

impl<'a> Place<'a> {
    /// The place called `name` in the directory `parent`.
    #[inline]
    pub fn new(parent: Uuid, name: &'a [u8]) -> Self {
        Place { parent, name: Name::new(name) }
    }
}
