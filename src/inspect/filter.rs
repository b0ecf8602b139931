//! Choosing records.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use uuid::Uuid;

use crate::format::{Change, Fop, Record, RecordKind};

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

/// A shell pattern for names, which need not be UTF-8: `*`, `?`, `[a-z]` and `{a,b}`.
#[derive(Clone, Debug)]
pub struct NameGlob(GlobSet);

/// A pattern that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.kind())]
pub struct GlobError(globset::Error);

impl NameGlob {
    /// Compiles `pattern`. Only `**` matches across a slash.
    pub fn new(pattern: &str) -> Result<Self, GlobError> {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build().map_err(GlobError)?;
        GlobSetBuilder::new().add(glob).build().map(NameGlob).map_err(GlobError)
    }

    /// Whether all of `name` matches.
    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.is_match(OsStr::from_bytes(name))
    }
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
