//! From records to their net change, and from there to a [`Sink`].
//!
//! Records are gathered into bounded [`Batch`]es. A batch has two views: the [`Ordered`]
//! operations that it nets out to, and the names and inodes that it [`Touched`]. [`Replay`]
//! computes the one that a sink asks for, and dispatches it.
//!
//! The sync worker's batches are made by the same code, from a feed of live logs that can resume.

mod batch;
mod batcher;
#[cfg(feature = "sync")]
mod cursor;
#[cfg(feature = "sync")]
mod feed;
mod fold;
mod id;
mod merge;
mod order;
mod plan;
mod pool;
mod replay;
mod retry;
mod sink;
mod stop;

pub use batch::Batch;
pub use plan::{Operation, Ordered, Touch, Touched, View};
pub use replay::{Replay, ReplayError, Summary};
pub use retry::Backoff;
pub use sink::{ErrorClass, Sink, SinkError};
pub use stop::Stop;
#[cfg(feature = "sync")]
pub(crate) use {
    batcher::{Draft, Planned},
    cursor::{Cursor, OpenPrefix, Taken},
    feed::{Feed, LogReader, MaybeUnlogged, Mode},
    pool::Pool,
};
