//! Running work again as its errors' classes say.

use std::time::Duration;

use super::{ErrorClass, SinkError, Stop};

/// How patiently failed work is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backoff {
    /// The first wait. Each further one is twice as long.
    pub first: Duration,
    /// The longest wait.
    pub longest: Duration,
    /// How often a passing error is retried before it counts as lasting.
    pub retries: u32,
}

impl Default for Backoff {
    fn default() -> Self {
        Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(5), retries: 6 }
    }
}

impl Backoff {
    /// The wait after `failures` earlier ones.
    pub(crate) fn wait(&self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures)).min(self.longest)
    }
}

/// Applies the error classes, and counts.
pub(super) struct Retrier<'a> {
    pub backoff: Backoff,
    pub stop: &'a Stop,
    pub retries: u64,
    pub superseded: u64,
}

/// The index of an item, and why it failed.
pub(super) type Failed = (usize, SinkError);

impl Retrier<'_> {
    /// Runs `attempt` on the items of `failed` until each has succeeded or failed for good.
    /// Returns the latter. If a stop is requested first, they keep their class.
    pub fn settle(
        &mut self,
        mut failed: Vec<Failed>,
        mut attempt: impl FnMut(Vec<usize>) -> Vec<Failed>,
    ) -> Vec<Failed> {
        let mut lasting = Vec::new();
        let (mut rounds, mut passing_rounds) = (0u32, 0);
        loop {
            let mut again = Vec::new();
            for (index, mut error) in failed {
                if error.class == ErrorClass::Passing && passing_rounds >= self.backoff.retries {
                    error.class = ErrorClass::Item;
                }
                match error.class {
                    ErrorClass::Superseded => self.superseded += 1,
                    ErrorClass::Item => lasting.push((index, error)),
                    _ => again.push((index, error)),
                }
            }
            // An outage does not use up the retries of the items that it happens to hit.
            match again.iter().find(|(_, error)| error.class == ErrorClass::Whole) {
                Some((_, error)) => tracing::warn!(%error, "paused"),
                None if again.is_empty() => return lasting,
                None => passing_rounds += 1,
            }
            self.stop.sleep(self.backoff.wait(rounds));
            if self.stop.is_requested() {
                lasting.extend(again);
                return lasting;
            }
            rounds = rounds.saturating_add(1);
            self.retries += again.len() as u64;
            failed = attempt(again.into_iter().map(|(index, _)| index).collect());
        }
    }

    /// Makes one call until it has succeeded or failed for good.
    #[inline]
    pub fn insist(&mut self, call: impl Fn() -> Result<(), SinkError>) -> Result<(), SinkError> {
        let Err(error) = call() else { return Ok(()) };
        let again = |_| call().err().map(|error| (0, error)).into_iter().collect();
        self.settle(vec![(0, error)], again).pop().map_or(Ok(()), |(_, error)| Err(error))
    }
}
