//! A time limit that grows when it is missed, so that a call that is only slow gets through at last.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Without this, a few real hangs over the months would leave no limit worth the name.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Each is a `static`, since the mount or link that misses it is replaced by a new one.
pub(super) struct Deadline {
    usual_seconds: u64,
    /// When it was last missed, and the limit since then.
    raised: Mutex<Option<(Instant, u64)>>,
}

impl Deadline {
    pub const fn new(usual_seconds: u64) -> Self {
        Deadline { usual_seconds, raised: Mutex::new(None) }
    }

    pub fn seconds(&self) -> u64 {
        let raised = *self.raised.lock().unwrap_or_else(PoisonError::into_inner);
        let raised = raised.filter(|(at, _)| at.elapsed() < FORGOTTEN_AFTER);
        raised.map_or(self.usual_seconds, |(_, seconds)| seconds)
    }

    /// A call was given up after `seconds`. The next ones get twice as long.
    pub fn missed(&self, seconds: u64) {
        let raised = Some((Instant::now(), seconds.saturating_mul(2)));
        *self.raised.lock().unwrap_or_else(PoisonError::into_inner) = raised;
    }
}
