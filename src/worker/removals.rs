//! What other processes are told of a mirror's removals.

use crate::mirror::Mirror;
use crate::mirror::undo::DEFAULT_KEEP_SECONDS;

/// What has left a mirror, and what is kept of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removals {
    /// Names removed since the worker started.
    pub total: u64,
    /// Names that have gone with no changelog to account for it, since the last week with none.
    pub unaccounted: u64,
    /// When the last of those did, in seconds since 1970.
    pub unaccounted_at: Option<u64>,
    /// Why removals wait for [`StateFolder::allow`](super::StateFolder::allow), if they do.
    pub brake: Option<String>,
    /// For how many seconds every change is kept, if it is.
    pub keep_seconds: Option<u64>,
    /// Files that have lost their last name, and are kept.
    pub kept_files: u64,
    /// Their size, and that of the blocks that are kept. After a crash it may be too low.
    pub kept_bytes: u64,
}

impl Removals {
    pub(super) fn of(Mirror { safeguards, rules, ends, .. }: &Mirror) -> Self {
        let kept = safeguards.summary.clone().unwrap_or_default();
        let is_recent =
            |&(_, at): &(u64, u64)| ends.source.now().abs_diff(at) < DEFAULT_KEEP_SECONDS;
        let (unaccounted, unaccounted_at) =
            Some(safeguards.unaccounted).filter(|it| it.0 > 0 && is_recent(it)).unzip();
        Removals {
            total: rules.counters.removals.get(),
            unaccounted: unaccounted.unwrap_or(0),
            unaccounted_at,
            brake: safeguards.brake.engaged.clone(),
            keep_seconds: kept.keep_seconds,
            kept_files: kept.kept_files,
            kept_bytes: kept.kept_bytes,
        }
    }
}
