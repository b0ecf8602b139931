//! Places that can take a stream of events.

pub(super) mod jsonl;
#[cfg(feature = "nats")]
pub(super) mod nats;
