//! How many of a set's logs the worker can do without.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Shared by the logs of one set. A log on a slow host takes a [`Spare`], and is then not waited for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spares(Arc<AtomicUsize>);

/// It is given back when it is dropped.
pub(crate) struct Spare(Spares);

impl Spares {
    pub fn new(count: usize) -> Self {
        Spares(Arc::new(count.into()))
    }

    /// `None` if the other logs would then be too few to hold every change.
    pub fn take(&self) -> Option<Spare> {
        let left = self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |it| it.checked_sub(1));
        left.ok().map(|_| Spare(self.clone()))
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Ordering::SeqCst);
    }
}
