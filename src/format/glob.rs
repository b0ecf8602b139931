//! Shell patterns for names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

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
