//! Reaching a running worker from another thread.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::settings::Settings;
use crate::mirror::{Counters, Destination};

/// Changes the settings of a running worker, and tells whether that is getting anywhere.
/// [`Settings::controls`] gives it.
#[derive(Clone, Default)]
pub struct Controls(Arc<Shared>);

#[derive(Default)]
struct Shared {
    counters: Arc<Counters>,
    steps: AtomicU64,
    /// The settings that the worker has yet to take up.
    new: Mutex<Option<Settings>>,
    destination: Mutex<Option<Weak<dyn Destination>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl std::fmt::Debug for Controls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Controls").finish_non_exhaustive()
    }
}

impl Controls {
    pub(super) fn counters(&self) -> Arc<Counters> {
        self.0.counters.clone()
    }

    /// Has the worker take up `jobs`, `max_delete`, `rescan` and `ssh.bytes_per_second` from `new`.
    pub fn adjust(&self, new: &Settings) {
        *locked(&self.0.new) = Some(Settings { controls: Controls::default(), ..new.clone() });
        // Not left to the worker's next step, since a low limit can make this one very long.
        let destination = locked(&self.0.destination).as_ref().and_then(Weak::upgrade);
        destination.inspect(|it| it.limit_rate(new.ssh.bytes_per_second));
    }

    /// A number that rises while the worker works, is idle or is paused, and stands still if it hangs.
    pub fn pulse(&self) -> u64 {
        let Counters { operations, bytes, .. } = &*self.0.counters;
        self.0.steps.load(Ordering::Relaxed) + operations.get() + bytes.get()
    }

    pub(super) fn attach(&self, destination: &Arc<dyn Destination>) {
        *locked(&self.0.destination) = Some(Arc::downgrade(destination));
    }
}

impl Settings {
    /// The controls of the worker that has these settings, or is to get them.
    pub fn controls(&self) -> Controls {
        self.controls.clone()
    }

    /// Begins a step. Returns whether anything has been adjusted since the last.
    pub(super) fn take_adjustments(&mut self) -> bool {
        self.controls.0.steps.fetch_add(1, Ordering::Relaxed);
        let Some(new) = locked(&self.controls.0.new).take() else { return false };
        (self.jobs, self.ssh.bytes_per_second) = (new.jobs, new.ssh.bytes_per_second);
        if !self.takes_events() {
            (self.max_delete, self.rescan) = (new.max_delete, new.rescan);
        }
        true
    }
}
