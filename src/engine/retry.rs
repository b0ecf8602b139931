//! Retrying failed work according to its [`ErrorClass`].

use std::time::Duration;

use super::{ErrorClass, SinkError, Stop};

/// How long to wait between retries, and how many to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backoff {
    /// The first wait. Each further one is twice as long.
    pub first: Duration,
    /// The longest wait.
    pub longest: Duration,
    /// How often an [`ErrorClass::Passing`] error is retried before it counts as
    /// [`ErrorClass::Item`].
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

/// Retries failed items, and counts the retries and the superseded items.
pub(super) struct Retrier<'a> {
    pub backoff: Backoff,
    pub stop: &'a Stop,
    pub retries: u64,
    pub superseded: u64,
}

/// The index of an item, and why it failed.
pub(super) type Failed = (usize, SinkError);

impl Retrier<'_> {
    /// Runs `attempt` on the items of `failed` until each has succeeded or failed for good, and
    /// returns those that failed. After a stop request it also returns those still being retried,
    /// with their class unchanged, so that the caller does not park them.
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
            // A round in which the whole sink is down does not count against the retries. Otherwise
            // a long outage would make items fail for good that have nothing wrong with them.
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

    /// Repeats `call` until it has succeeded or failed for good.
    #[inline]
    pub fn insist(&mut self, call: impl Fn() -> Result<(), SinkError>) -> Result<(), SinkError> {
        let Err(error) = call() else { return Ok(()) };
        let again = |_| call().err().map(|error| (0, error)).into_iter().collect();
        self.settle(vec![(0, error)], again).pop().map_or(Ok(()), |(_, error)| Err(error))
    }
}
