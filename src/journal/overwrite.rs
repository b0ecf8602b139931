//! Noticing a closed changelog that has taken another's place, with no trace in the index.
//!
//! A brick that starts names the file that was open by the time, as a rollover does, and does not
//! list it. Within one second of each other, the later of the two overwrites the earlier's file.

use std::path::Path;
use std::time::UNIX_EPOCH;

use super::GapCause;

/// A file is made at the rollover before its own, which can be named by the second before.
const LEAST_AGE_SECONDS: u64 = 2;

/// Only its birth gives such a file away, so a copy of the folder does not.
pub(super) fn cause(file: &Path, opened_at: Option<u64>, epoch: u64) -> Option<GapCause> {
    let age_seconds = epoch.checked_sub(opened_at?)?;
    let metadata = file.metadata().ok()?;
    let born = metadata.created().ok()?;
    let is_newborn = born.duration_since(UNIX_EPOCH).ok()?.as_secs() == epoch;
    let is_copy = metadata.modified().ok()? < born;
    (age_seconds >= LEAST_AGE_SECONDS && is_newborn && !is_copy)
        .then_some(GapCause::OverwrittenAtRestart { epoch })
}
