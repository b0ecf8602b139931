//! What version 2 does differently.
//!
//! - `BrickCall::Open` says whether the copy is marked bad.
//! - The calls that [`messages`](super::messages) marks so are new.
//! - A link file is told from no name at all, and a directory can be asked what has changed in it.
//! - Attributes include the `security.*` xattrs.
//! - `Request::Describe` fails for a volume that cannot be mirrored.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::messages::RemoteError;
use super::v1;
use crate::backends::gluster::brick;
use crate::mirror;
use crate::schema::{Layout, layouts};

layouts! {
    struct Batch for brick::Batch { questions: Vec<Question>, places: Vec<(Uuid, v1::Dirent)> }
    enum Question for brick::Question {
        Probe,
        LookIn(directory: Uuid, want: v1::DirectoryQuery),
        Trace(gfid: Uuid),
        Open(opening: Opening),
    }
    struct Opening for mirror::Opening { node: v1::Node, needs_content: bool, copied: Option<u128> }
}

/// The reply to `BrickCall::Batch`: one result for each question.
pub(crate) type Replies = Vec<Result<Reply, RemoteError>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Probe(v1::ProbeReply),
    LookIn(v1::DirectoryReply),
    Trace(Option<v1::HandleInfo>),
    /// With what `BrickCall::Read` would give from offset 0, if that is sent along.
    Open(Option<Box<CopyMetadata>>, Option<(u64, ByteBuf)>),
}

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
