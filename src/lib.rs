//! Parse, inspect and replay GlusterFS changelogs.
//!
//! The modules are layers. Each uses only those above it in this list:
//!
//! - [`mod@format`]: bytes to typed records, with no copy and no I/O.
//! - [`journal`]: files in time order, their gaps, and the live tail.
//! - [`engine`]: batches, their net change, and its dispatch to a [`Sink`](engine::Sink).
//! - [`atlas`]: which path an inode had at any moment of a history.
//! - [`sinks`]: text, JSON Lines and libgfchangelog's text.
//! - [`inspect`]: what `bricklog dump`, `check`, `stats`, `log` and `changes` do.
//! - [`upkeep`]: what `bricklog scrub` and `prune` do.
//! - `mirror`: making a destination equal to a source (feature `sync`, like the next two).
//! - `backends`: bricks as a source, and a directory as a destination.
//! - `worker`: what `bricklog sync` does, with its status, checkpoints and failures.

pub mod atlas;
#[cfg(feature = "sync")]
pub mod backends;
pub mod engine;
pub mod format;
pub mod inspect;
pub mod journal;
#[cfg(feature = "sync")]
pub mod mirror;
pub mod sinks;
pub mod upkeep;
#[cfg(feature = "sync")]
pub mod worker;
