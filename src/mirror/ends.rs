//! The two ends of a mirror, and what stops all work between them.

use std::io;
use std::sync::Arc;

use super::destination::Destination;
use super::source::Source;
use super::store::StoreError;

/// What is mirrored to where.
#[derive(Clone)]
pub(crate) struct Ends {
    pub source: Arc<dyn Source>,
    pub destination: Arc<dyn Destination>,
}

/// Why no work can go on. What was not committed is then dropped, as in a crash.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("the state: {0}")]
    Store(StoreError),
    #[error("the source: {0}")]
    Source(io::Error),
    #[error("the destination: {0}")]
    Destination(io::Error),
    #[error("stopped")]
    Stopped,
}

impl Ends {
    /// The time now, by the brick whose clock is furthest ahead.
    pub fn latest_time(&self) -> u64 {
        let bricks = self.source.replica_sets().into_iter().flat_map(|set| set.bricks);
        let lead = bricks.map(|brick| self.source.condition(&brick).clock_lead).fold(0, i64::max);
        self.source.now().saturating_add_signed(lead)
    }

    /// By how many seconds the brick whose clock is furthest behind is so.
    pub fn greatest_lag(&self) -> u64 {
        let bricks = self.source.replica_sets().into_iter().flat_map(|set| set.bricks);
        bricks
            .map(|brick| self.source.condition(&brick).clock_lead)
            .fold(0, i64::min)
            .unsigned_abs()
    }

    pub fn probe(&self) -> Result<(), Halt> {
        self.source.probe().map_err(Halt::Source)?;
        self.destination.probe().map_err(Halt::Destination)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Flush(error) => Halt::Destination(error),
            error => Halt::Store(error),
        }
    }
}
