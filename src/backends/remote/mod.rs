//! Destinations and bricks on other hosts, and `bricklog serve`, which is their far end.
//!
//! The *near end* is the worker. A *link* is one ssh connection between the two.

mod blocks;
#[cfg(test)]
mod deadline_tests;
mod destination;
mod host;
mod link;
mod log;
#[cfg(test)]
mod recorded;
mod serve;
mod serve_bricks;
#[cfg(feature = "cli")]
mod serve_stdio;
mod ssh;
mod wire;

pub use destination::RemoteDestination;
pub(super) use host::Host;
use link::Link;
#[cfg(test)]
pub(super) use recorded::fakes::FakeBrick;
pub use serve::{Allowed, serve};
#[cfg(feature = "cli")]
pub use serve_stdio::serve_stdio;
pub use ssh::Ssh;
