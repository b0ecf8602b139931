//! How a mirror is kept.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use super::{Abilities, Counters, Excludes, Properties, Scope, Warnings};
use crate::engine::{Backoff, Stop};

/// Sizes and waits. The defaults suit any volume; tests shrink them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// A batch ends with the piece that takes it past this many bytes of log.
    pub batch_bytes: usize,
    /// How many names or inodes a walk takes at a time.
    pub walk_items: usize,
    /// How long a walk runs before the log has its turn again. After a long batch it runs longer.
    pub walk_slice: Duration,
    /// How much work a crash may undo, besides the batch in flight.
    pub commit_interval: Duration,
    /// Larger files are copied beside later batches.
    pub long_copy_bytes: u64,
    /// Larger files are changed in place, and not replaced whole.
    pub in_place_bytes: u64,
    /// How failed items are retried. Once parked, they go on being retried with longer waits.
    pub backoff: Backoff,
}

impl Default for Tuning {
    fn default() -> Self {
        Tuning {
            batch_bytes: 2 << 20,
            walk_items: 16_384,
            walk_slice: Duration::from_millis(300),
            commit_interval: Duration::from_secs(2),
            long_copy_bytes: 4 << 20,
            in_place_bytes: 1 << 30,
            backoff: Backoff { longest: Duration::from_secs(300), ..Backoff::default() },
        }
    }
}

/// How it is mirrored.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub excludes: Excludes,
    pub ignores_deletes: bool,
    pub jobs: NonZeroUsize,
    pub tuning: Tuning,
    pub stop: Stop,
    pub destination: Properties,
    pub abilities: Abilities,
    pub scope: Scope,
    /// Whether the source's attributes include all of its `security.*` xattrs.
    pub knows_security_xattrs: bool,
    pub counters: Arc<Counters>,
    pub warnings: Arc<Warnings>,
}
