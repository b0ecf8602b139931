//! Choosing records.

use uuid::Uuid;

use crate::format::{Change, Fop, NameGlob, Record, RecordKind};

const DATA_FOPS: [Fop; 3] = [Fop::WRITE, Fop::TRUNCATE, Fop::FTRUNCATE];

/// A record passes if it matches one value of every list that is not empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Record types.
    pub kinds: Vec<RecordKind>,
    /// Operations. A DATA record has none, and passes for those that it stands for: WRITE, TRUNCATE
    /// and FTRUNCATE.
    pub fops: Vec<Fop>,
    /// The record's own inode, not its parent.
    pub gfids: Vec<Uuid>,
    /// Either name of an ENTRY record, or its deleted path.
    pub names: Vec<NameGlob>,
}

impl Filter {
    /// Whether every record passes.
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
            && self.fops.is_empty()
            && self.gfids.is_empty()
            && self.names.is_empty()
    }

    /// Whether a brick writes a record for this operation.
    #[cfg(feature = "cli")]
    pub(crate) fn is_logged(fop: Fop) -> bool {
        use Fop as F;
        let of_names =
            [F::CREATE, F::MKNOD, F::MKDIR, F::SYMLINK, F::LINK, F::RENAME, F::UNLINK, F::RMDIR];
        let of_xattrs =
            [F::SETXATTR, F::FSETXATTR, F::REMOVEXATTR, F::FREMOVEXATTR, F::XATTROP, F::FXATTROP];
        [&DATA_FOPS[..], &of_names, &of_xattrs, &[F::SETATTR, F::FSETATTR]].concat().contains(&fop)
    }

    /// Whether `record` passes.
    #[inline]
    pub fn matches(&self, record: &Record<'_>) -> bool {
        let change = &record.change;
        (self.kinds.is_empty() || self.kinds.contains(&change.kind()))
            && (self.fops.is_empty() || self.matches_fop(change))
            && (self.gfids.is_empty() || self.gfids.contains(&record.gfid))
            && (self.names.is_empty() || self.matches_name(change))
    }

    fn matches_fop(&self, change: &Change<'_>) -> bool {
        match change {
            Change::Data => self.fops.iter().any(|fop| DATA_FOPS.contains(fop)),
            _ => change.fop().is_some_and(|fop| self.fops.contains(&fop)),
        }
    }

    fn matches_name(&self, change: &Change<'_>) -> bool {
        let Change::Entry(entry) = change else { return false };
        let new_name = entry.new_place().map(|place| place.name);
        let mut names = [Some(entry.place().name), new_name, entry.deleted_path()].into_iter();
        names.any(|name| {
            name.is_some_and(|it| self.names.iter().any(|glob| glob.matches(&it.bytes())))
        })
    }
}
