//! Where a net change goes.

use std::error::Error;
use std::num::NonZeroUsize;

use super::View;
use crate::journal::Finding;

/// A consumer of batches.
///
/// For each batch the engine calls [`finding`](Self::finding) for every gap or note, then
/// [`apply`](Self::apply) for every item, then [`commit`](Self::commit). Batches do not overlap.
/// A call that fails is made again as its [`ErrorClass`] says, so it must be safe to repeat.
pub trait Sink: Sync {
    /// [`Ordered`](super::Ordered) or [`Touched`](super::Touched). Only this one is computed.
    type View: View;

    /// Carries out one item.
    fn apply(&self, item: &<Self::View as View>::Item<'_>) -> Result<(), SinkError>;

    /// How many items may be applied at once. Those that conflict never are. With 1, every call
    /// is made on one thread, in an order that depends on the input alone.
    fn concurrency(&self) -> NonZeroUsize {
        NonZeroUsize::MIN
    }

    /// Hears of a gap, damage or a note.
    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        tracing::warn!(%finding);
        Ok(())
    }

    /// Takes charge of a [`Touched`](super::Touched) item that keeps failing, so that the rest can
    /// go on. An error, which is the default, ends the replay: no item is dropped in silence.
    fn park(&self, item: &<Self::View as View>::Item<'_>, why: SinkError) -> Result<(), SinkError> {
        let _ = item;
        Err(why)
    }

    /// Makes the batch durable, or at least visible.
    fn commit(&self) -> Result<(), SinkError> {
        Ok(())
    }
}

/// What an error means for the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorClass {
    /// Later changes have made the item needless. It is counted, and that is all.
    Superseded,
    /// It may work in a moment. It is retried with back-off, and then counts as `Item`.
    Passing,
    /// This item cannot be done. It is parked or, where order must be kept, it ends the replay.
    Item,
    /// Nothing can be done for now. The engine pauses and tries again until it is stopped.
    Whole,
}

/// A sink's failure.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct SinkError {
    /// What the engine is to do about it.
    pub class: ErrorClass,
    /// What went wrong.
    pub cause: Box<dyn Error + Send + Sync>,
}

impl SinkError {
    /// An error of this class.
    pub fn new(class: ErrorClass, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        SinkError { class, cause: cause.into() }
    }
}

/// An I/O error that was given no class is not retried.
impl From<std::io::Error> for SinkError {
    fn from(error: std::io::Error) -> Self {
        SinkError::new(ErrorClass::Item, error)
    }
}
