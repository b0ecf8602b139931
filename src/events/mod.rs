//! A volume's net changes as a durable stream of JSON events, with paths.
//!
//! A batch is written out and stored in the state before it is published. So a restart publishes
//! the very same events under the very same IDs, whatever the volume has done meanwhile.
//! [`worker`](crate::worker) drives this; a new kind of stream implements [`Outlet`].

mod outbox;
mod outlet;
mod paths;
mod v1;

pub(crate) use outbox::Outbox;
pub use outlet::{Event, Outlet, Receipt, Resumed};
pub(crate) use v1::OUTBOX;
