//! Parse, inspect and replay GlusterFS changelogs, and mirror a volume from them.
//!
//! The modules are layers. Each uses only those above it in this list:
//!
//! - [`mod@format`]: bytes to typed records, with no copy and no I/O.
//! - [`journal`]: files in time order, their gaps, and the live tail.
//! - [`atlas`]: which path an inode had at any moment of a history.
//! - [`engine`]: batches, their net change, and its dispatch to a [`Sink`](engine::Sink).
//! - [`sinks`]: text, JSON Lines and libgfchangelog's text.
//! - [`inspect`]: what `bricklog dump` and `check` do.
//! - `mirror`: making a destination equal to a source (feature `sync`, like the next three).
//! - `events`: the net change as a durable stream, with paths.
//! - `backends`: a volume as a source; directories, volumes, ssh and S3; NATS and files of events.
//! - `worker`: what `bricklog sync` does, with its status, checkpoints and failures.
//! - `cli`: the command (feature `cli`).

// The simulation shares helpers with the tests in `tests/`, which know the crate by this name.
#[cfg(test)]
extern crate self as bricklog;

pub mod atlas;
#[cfg(feature = "sync")]
pub mod backends;
#[cfg(feature = "sync")]
mod calls;
#[cfg(feature = "cli")]
pub mod cli;
mod disk;
pub mod engine;
#[cfg(feature = "sync")]
pub mod events;
pub mod format;
pub mod inspect;
pub mod journal;
#[cfg(feature = "sync")]
pub mod mirror;
#[cfg(feature = "sync")]
mod schema;
#[cfg(all(test, feature = "cli"))]
mod simulation;
pub mod sinks;
#[cfg(feature = "cli")]
mod upkeep;
#[cfg(feature = "sync")]
pub mod worker;

pub use uuid::Uuid;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
