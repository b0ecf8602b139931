//! Places on this host, or behind an HTTP API, that can hold a mirror.

pub(super) mod abilities;
pub(super) mod content;
pub(super) mod custody;
pub(super) mod directory;
#[cfg(feature = "s3")]
pub(super) mod s3;
pub(super) mod secondary;
pub(super) mod undo;
