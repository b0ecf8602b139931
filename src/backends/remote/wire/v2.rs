//! What version 2 does differently.
//!
//! - `BrickCall::Open` says whether the copy is marked bad.
//! - `BrickCall::MayBlame` is new.
//! - Attributes include the `security.*` xattrs.
//! - `Request::Describe` fails for a volume that cannot be mirrored.

use serde::{Deserialize, Serialize};

use super::v1;
use crate::backends::gluster::brick;
use crate::schema::Layout;

/// The reply to `BrickCall::Open`. `BrickCall::LookIn` is about directories, which bitrot
/// detection never marks, and keeps the older layout.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CopyMetadata {
    rest: v1::CopyMetadata,
    is_bad: bool,
}

impl Layout for CopyMetadata {
    type Value = brick::CopyMetadata;

    fn pack(facts: &Self::Value) -> Self {
        CopyMetadata { rest: v1::CopyMetadata::pack(facts), is_bad: facts.is_bad }
    }

    fn unpack(self) -> Self::Value {
        brick::CopyMetadata { is_bad: self.is_bad, ..self.rest.unpack() }
    }
}
