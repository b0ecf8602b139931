//! Noticing a closed changelog that has taken another's place, with no trace in the index.
//!
//! A starting brick renames the changelog that was open to `CHANGELOG.<now>`, as a rollover does,
//! but does not list it in HTIME. If a start and a rollover fall in the same second, the later
//! overwrites the earlier's file.

use std::path::Path;
use std::time::UNIX_EPOCH;

use super::GapCause;

/// A changelog is created at the previous rollover, whose time can be one second before the file's
/// birth time. So in a shorter interval than this, a birth at `epoch` is normal.
const LEAST_AGE_SECONDS: u64 = 2;

/// Reports a file that was created in the second of its own rollover, although its interval began
/// earlier. That needs the original birth time, so it cannot be detected in a copy of the folder.
pub(super) fn cause(file: &Path, opened_at: Option<u64>, epoch: u64) -> Option<GapCause> {
    let age_seconds = epoch.checked_sub(opened_at?)?;
    let metadata = file.metadata().ok()?;
    let created_at = metadata.created().ok()?;
    let is_created_at_rollover = created_at.duration_since(UNIX_EPOCH).ok()?.as_secs() == epoch;
    let is_copy = metadata.modified().ok()? < created_at;
    (age_seconds >= LEAST_AGE_SECONDS && is_created_at_rollover && !is_copy)
        .then_some(GapCause::OverwrittenAtRestart { epoch })
}
