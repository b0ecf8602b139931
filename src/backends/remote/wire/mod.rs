//! The protocol of `bricklog serve`.
//!
//! postcard encodes by position, so a new field or a moved variant changes the bytes. Only types of
//! this folder, `mirror::undo`, `custody` and `hash` are therefore sent. A released
//! type is never changed: a new version adds variants at the end of an enum, or a layout in a file of its own.
//!
//! | file | what it holds |
//! | --- | --- |
//! | [`frames`] | the greeting, the framing and the heartbeat |
//! | [`messages`] | the requests and replies |
//! | [`v1`] | the layouts of the values in them |
//! | [`v2`] | what version 2 does differently |

pub(super) mod frames;
pub(super) mod messages;
pub(super) mod v1;
pub(super) mod v2;

use std::io;

/// The highest version that this build speaks.
pub(super) const VERSION: u32 = 2;

pub(super) fn protocol_error(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the protocol is broken: {why}"))
}
