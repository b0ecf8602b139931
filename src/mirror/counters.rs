//! What has been done since the worker started.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

/// [`Totals`](crate::worker::Totals) says what each counts.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub records: Counter,
    pub operations: Counter,
    pub bytes: Counter,
    pub retries: Counter,
    pub gaps: Counter,
    pub removals: Counter,
}

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
