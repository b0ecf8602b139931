//! Records that own their names, so that they can outlive the log and cross a channel.

use uuid::Uuid;

use super::{Change, CrawledStat, Entry, Fop, Meta, Name, Ownership, Place, Record};

/// A [`Record`] that borrows nothing.
///
/// ```
/// use bricklog::format::{OwnedRecord, Records};
///
/// let file = b"E 7da3cd42-72a4-46a8-ad87-604a2b9f76a0 LINK 00000000-0000-0000-0000-000000000001/a";
/// let record = Records::new(file).next().unwrap()?;
/// let owned = OwnedRecord::from(record);
/// assert_eq!(std::thread::spawn(move || owned).join().unwrap().as_record(), record);
/// # Ok::<(), bricklog::format::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct OwnedRecord {
    /// Where the record starts in its file.
    pub offset: u64,
    /// The inode that changed.
    pub gfid: Uuid,
    /// What happened to it.
    pub change: OwnedChange,
}

/// A [`Change`] that borrows nothing, with a variant for each kind of [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
#[allow(missing_docs, reason = "`Entry`, `Meta` and `CrawledStat` describe the same fields")]
pub enum OwnedChange {
    Create { place: OwnedPlace, ownership: Option<Ownership> },
    Mknod { place: OwnedPlace, ownership: Option<Ownership> },
    Mkdir { place: OwnedPlace, ownership: Option<Ownership> },
    Symlink { place: OwnedPlace },
    Link { place: OwnedPlace },
    Rename { from: OwnedPlace, to: OwnedPlace },
    Unlink { place: OwnedPlace, path: Option<OwnedName> },
    Rmdir { place: OwnedPlace, path: Option<OwnedName> },
    Meta { fop: Option<Fop>, ownership: Option<Ownership>, times: Option<(String, String)> },
    Data,
}

/// A [`Place`] that borrows nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct OwnedPlace {
    /// The directory.
    pub parent: Uuid,
    /// The name in it.
    pub name: OwnedName,
}

/// The bytes of a file name or deleted path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct OwnedName(#[cfg_attr(feature = "serde", serde(with = "super::serde_name"))] pub Vec<u8>);

impl From<Name<'_>> for OwnedName {
    fn from(name: Name<'_>) -> Self {
        OwnedName(name.bytes().into_owned())
    }
}

impl From<Place<'_>> for OwnedPlace {
    fn from(Place { parent, name }: Place<'_>) -> Self {
        OwnedPlace { parent, name: name.into() }
    }
}

impl From<Record<'_>> for OwnedRecord {
    fn from(Record { offset, gfid, change }: Record<'_>) -> Self {
        let change = match change {
            Change::Entry(entry) => {
                let (place, path) = (entry.place().into(), entry.deleted_path().map(Into::into));
                match entry {
                    Entry::Create { ownership, .. } => OwnedChange::Create { place, ownership },
                    Entry::Mknod { ownership, .. } => OwnedChange::Mknod { place, ownership },
                    Entry::Mkdir { ownership, .. } => OwnedChange::Mkdir { place, ownership },
                    Entry::Symlink { .. } => OwnedChange::Symlink { place },
                    Entry::Link { .. } => OwnedChange::Link { place },
                    Entry::Rename { to, .. } => OwnedChange::Rename { from: place, to: to.into() },
                    Entry::Unlink { .. } => OwnedChange::Unlink { place, path },
                    Entry::Rmdir { .. } => OwnedChange::Rmdir { place, path },
                }
            }
            Change::Meta(Meta { fop, stat }) => OwnedChange::Meta {
                fop,
                ownership: stat.map(|stat| stat.ownership),
                times: stat.and_then(|it| it.times).map(|(a, m)| (a.to_owned(), m.to_owned())),
            },
            Change::Data => OwnedChange::Data,
        };
        OwnedRecord { offset, gfid, change }
    }
}

impl OwnedRecord {
    /// Borrows it, for the methods of [`Record`] and for whatever takes one.
    pub fn as_record(&self) -> Record<'_> {
        Record { offset: self.offset, gfid: self.gfid, change: self.change.as_change() }
    }
}

impl OwnedChange {
    fn as_change(&self) -> Change<'_> {
        fn at(place: &OwnedPlace) -> Place<'_> {
            Place::new(place.parent, &place.name.0)
        }
        fn was(path: &Option<OwnedName>) -> Option<Name<'_>> {
            path.as_ref().map(|path| Name::new(&path.0))
        }
        Change::Entry(match self {
            Self::Create { place, ownership } => Entry::made(Fop::CREATE, at(place), *ownership),
            Self::Mknod { place, ownership } => Entry::made(Fop::MKNOD, at(place), *ownership),
            Self::Mkdir { place, ownership } => Entry::made(Fop::MKDIR, at(place), *ownership),
            Self::Symlink { place } => Entry::Symlink { place: at(place) },
            Self::Link { place } => Entry::Link { place: at(place) },
            Self::Rename { from, to } => Entry::Rename { from: at(from), to: at(to) },
            Self::Unlink { place, path } => Entry::Unlink { place: at(place), path: was(path) },
            Self::Rmdir { place, path } => Entry::Rmdir { place: at(place), path: was(path) },
            Self::Meta { fop, ownership, times } => {
                let times = times.as_ref().map(|(atime, mtime)| (&**atime, &**mtime));
                let stat = ownership.map(|ownership| CrawledStat { ownership, times });
                return Change::Meta(Meta { fop: *fop, stat });
            }
            Self::Data => return Change::Data,
        })
    }
}
