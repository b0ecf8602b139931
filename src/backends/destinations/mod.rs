//! Places on this host, or behind an HTTP API, that can hold a mirror.

pub(super) mod abilities;
pub(super) mod content;
pub(super) mod custody;
pub(super) mod directory;
#[cfg(feature = "s3")]
pub(super) mod s3;
pub(super) mod secondary;
pub(super) mod undo;

/// The name under which one of bricklog's own files is written, before it replaces `name`.
///
/// GlusterFS puts `.NAME.SUFFIX` on the same bricks as `NAME`. The rename is then one step there, and
/// another client that reads the file meanwhile cannot catch it half moved.
fn draft_of(name: &str) -> String {
    format!(".{name}.new")
}
