//! Choosing records.

use uuid::Uuid;

use crate::format::{Change, Fop, NameGlob, Record, RecordKind};

/// A record passes if it matches one value of every list that is not empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Record types.
    pub kinds: Vec<RecordKind>,
    /// Operations. DATA has none.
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

    /// Whether `record` passes.
    #[inline]
    pub fn matches(&self, record: &Record<'_>) -> bool {
        let change = &record.change;
        (self.kinds.is_empty() || self.kinds.contains(&change.kind()))
            && (self.fops.is_empty() || change.fop().is_some_and(|fop| self.fops.contains(&fop)))
            && (self.gfids.is_empty() || self.gfids.contains(&record.gfid))
            && (self.names.is_empty() || self.matches_name(change))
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
