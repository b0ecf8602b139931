//! The trait for consumers of batches, and the errors that they return.

use std::error::Error;
use std::num::NonZeroUsize;

use super::{Cursor, View};
use crate::journal::Finding;

/// A consumer of batches.
///
/// For each batch the engine calls [`finding`](Self::finding) for every gap or note, then
/// [`apply`](Self::apply) for every item, then [`commit`](Self::commit). Batches do not overlap.
/// A call that fails is made again as its [`ErrorClass`] says, so it must be safe to repeat.
///
/// `&S`, `Box<S>` and `Arc<S>` are sinks too, so `Box<dyn Sink<View = Ordered>>` is one that is
/// chosen at run time. [`sink_fn`](super::sink_fn) makes one of a closure, and [`Tee`](super::Tee)
/// one of two.
pub trait Sink: Sync {
    /// What the sink receives: [`Ordered`](super::Ordered) operations, or the names and inodes that
    /// were [`Touched`](super::Touched). The other view is not computed.
    type View: View;

    /// Carries out one item.
    fn apply(&self, item: &<Self::View as View>::Item<'_>) -> Result<(), SinkError>;

    /// How many items may be applied at once. Those that conflict never are. With 1, every call
    /// is made on one thread, in an order that depends on the input alone.
    fn concurrency(&self) -> NonZeroUsize {
        NonZeroUsize::MIN
    }

    /// Receives a gap, damage or a note. The default logs it as a warning.
    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        tracing::warn!(%finding);
        Ok(())
    }

    /// Sets aside a [`Touched`](super::Touched) item that keeps failing, so that the rest can go
    /// on. The default returns the error, which ends the replay, so that no item is dropped
    /// unnoticed.
    fn park(&self, item: &<Self::View as View>::Item<'_>, why: SinkError) -> Result<(), SinkError> {
        let _ = item;
        Err(why)
    }

    /// Makes the batch durable, or at least visible.
    fn commit(&self) -> Result<(), SinkError> {
        Ok(())
    }

    /// Takes the place of [`commit`](Self::commit) in a playback that starts
    /// [after](super::Playback::after) a cursor. `cursor` stands after the batch. A sink that
    /// stores it in one step with the batch's work, and resumes from it, gets each operation once.
    ///
    /// It is also called with no batch, when only the cursor has moved.
    fn commit_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        let _ = cursor;
        self.commit()
    }

    /// Comes before a batch's items in such a playback. A sink whose work cannot be undone, or be
    /// stored in one step with a cursor, should store this one first. A playback from it begins
    /// with just these records again. From the last committed cursor it could take in newer
    /// ones too, and fold away the removal of a file whose making the sink has already acted on.
    fn begin_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        let _ = cursor;
        Ok(())
    }
}

/// How the engine reacts to an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorClass {
    /// Later changes have made the item unnecessary. It is counted and not retried.
    Superseded,
    /// The failure is temporary. The item is retried with back-off, and counts as `Item` once the
    /// retries are used up.
    Passing,
    /// This item cannot be done. It is parked or, where order must be kept, it ends the replay.
    Item,
    /// The whole sink is unavailable. The engine retries with back-off until the sink recovers or a
    /// stop is requested.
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
