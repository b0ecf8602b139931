//! From records to their net change, and from there to a [`Sink`].
//!
//! Records are gathered into bounded [`Batch`]es. A batch has two views: the [`Ordered`]
//! operations that it nets out to, and the names and inodes that it [`Touched`]. [`Replay`]
//! computes the one that a sink asks for, and dispatches it.
//!
//! A [`Playback`] adds paths, live logs and a [`Cursor`] to resume from. The sync worker's batches
//! come from the same feed of logs as those of a playback that resumes.

mod adapters;
mod batch;
mod batcher;
mod cursor;
#[cfg_attr(not(feature = "sync"), allow(dead_code, reason = "only the worker uses all of it"))]
mod feed;
mod fold;
mod id;
mod item_paths;
#[cfg_attr(not(feature = "sync"), allow(dead_code, reason = "only the worker uses all of it"))]
mod log_cursor;
mod merge;
mod once;
mod order;
mod owned;
mod plan;
mod playback;
mod pool;
mod replay;
mod retry;
mod sink;
mod stop;

pub use adapters::{SinkFn, Tee, sink_fn};
pub use batch::Batch;
pub use cursor::{Cursor, ParseCursorError};
pub use owned::OwnedOperation;
pub use plan::{Operation, Ordered, Touch, Touched, View};
pub use playback::Playback;
pub use replay::{Replay, ReplayError, Summary};
pub use retry::Backoff;
pub use sink::{ErrorClass, Sink, SinkError};
pub use stop::Stop;
#[cfg(feature = "sync")]
pub(crate) use {
    batcher::{Draft, Planned},
    feed::{Feed, LogReader, MaybeUnlogged, Mode},
    log_cursor::{LogCursor, OpenPrefix, Taken},
    pool::Pool,
};
