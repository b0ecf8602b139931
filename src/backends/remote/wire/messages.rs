//! The requests to `bricklog serve`, and its replies.
//!
//! Every message starts with the number of its call. Calls overlap, and are answered in any order.
//! These enums serve every version, so add variants only at the end, and change none.

use std::ffi::OsString;
use std::io;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::v1::{
    Attributes, Backlog, DirectoryQuery, Dirent, Kind, Node, Owner, Piece, Position, Route, Stamp,
};
use super::v2;
use crate::mirror::hash::Hash;
use crate::mirror::{custody, undo};
use crate::schema::Layout;

pub(crate) const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A directory's names come in one answer.
pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;
/// How many files' content may be on its way at once.
pub(crate) const MAX_STREAMS: usize = 64;

/// Each variant's comment names the [`Payload`] of its reply, unless that is `()`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// `Properties`. A connection starts with an `Open` request, or with `ReadVolume`.
    OpenDirectory(OsString),
    /// `Properties`, of the volume `[HOST:]NAME`.
    OpenVolume(String),
    OpenBricks(String),
    Tree(TreeCall),
    /// More content for the call with this number. It has no answer.
    Chunk(Chunk),
    /// `Description`.
    Describe,
    Brick(OsString, BrickCall),
    /// `bool`: whether gsyncd is running for the volume and this secondary.
    FindGsyncd(String),
    /// Like `OpenVolume`, read-only and with no cache. Since version 2.
    ReadVolume(String),
}

/// The methods of `Destination`. A reply holds what the method returns, unless noted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TreeCall {
    Tenancy,
    Claim(Owner),
    Probe,
    ProbeSpace,
    Look(Route),
    List(Route),
    Attributes(Route),
    /// `Digests` of a copy's blocks, from the start of the range on.
    Digests(Route, Stamp, Range<u64>),
    Make {
        route: Route,
        gfid: Uuid,
        mode: u32,
        attributes: Option<Attributes>,
        basis: Option<(Route, Stamp)>,
        is_unheld: bool,
        upload: Upload,
    },
    Rewrite {
        route: Route,
        stamp: Stamp,
        to: Attributes,
        within: Vec<Range<u64>>,
        upload: Upload,
    },
    SetAttributes(Route, Stamp, Attributes),
    Rename(Route, Route),
    Link(Route, Route),
    Remove(Route, Kind),
    Sync,
    /// `Option<Stamp>`. Since version 2.
    Clone(Route, Stamp, Route),
    /// `undo::Reply`. Since version 2.
    Undo(undo::Call),
    /// `custody::Reply`. Since version 2.
    Custody(custody::Call),
}

/// The methods of `Brick`. A reply holds what the method returns, unless noted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum BrickCall {
    Probe,
    LookIn(Uuid, Vec<(Uuid, Dirent)>, DirectoryQuery),
    HandleInfo(Uuid),
    /// `Option<v2::CopyMetadata>`. In version 1, `Option<v1::CopyMetadata>`.
    Open(Node),
    /// `Option<(u64, ByteBuf)>`: the offset and the bytes of the first data at or after `from`.
    Read {
        node: Node,
        from: u64,
        had_migration_mode: bool,
    },
    /// The `Position` from which `Events` will go on.
    Follow(Option<Position>),
    /// `Option<Piece>`.
    LastClosed,
    /// `Events`.
    Events,
    GeorepMark(Uuid),
    SetGeorepMark(Uuid, u64),
    /// Since version 2, like those below.
    MayBlame(Uuid),
    /// `v2::Replies`. It fails as a whole unless the brick passes a probe after the last question.
    Batch {
        batch: v2::Batch,
        with_content: bool,
    },
    Mount,
    RenamedSince(u64),
    /// `[u8; 32]`.
    Hash {
        node: Node,
        hash: Hash,
        had_migration_mode: bool,
    },
}

/// A `Body` without a file's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BodyHeader {
    Directory,
    File { size: u64 },
    Symlink(Vec<u8>),
    Special(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub header: BodyHeader,
    /// All of the content, or `None` if it follows in `Request::Chunk` messages.
    pub chunks: Option<Vec<Chunk>>,
}

/// Chunks come in order, and what they skip is a hole.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Chunk {
    Data(u64, ByteBuf),
    /// This range is unchanged, and is to be read from the older copy at the far end.
    Same(Range<u64>),
    End,
    /// The source has failed, and the call must too.
    Abort,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Digests {
    pub header: BodyHeader,
    /// By their offsets. Blocks of zeros are left out.
    pub blocks: Vec<(u64, [u8; 16])>,
    /// `blocks` covers the file up to this offset. The rest takes another call.
    pub end: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Events {
    /// Each with the position after it.
    pub events: Vec<(Event, Position)>,
    pub backlog: Backlog,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Piece(Piece),
    Gap { from: Option<u64>, to: Option<u64>, cause: Cause },
    Rolled,
}

/// The causes of a gap that a worker tells apart.
#[derive(Serialize, Deserialize)]
pub(crate) enum Cause {
    ClockWentBack,
    IndexReplaced,
    Other(String),
}

/// What a successful [`Reply`] may hold. The program's own types cannot be sent by mistake, although
/// some of them implement serde's traits.
pub(crate) trait Payload: Serialize + DeserializeOwned {}

impl<L: Layout> Payload for L {}
impl Payload for Digests {}
impl Payload for Events {}
impl Payload for custody::Reply {}
impl Payload for [u8; 32] {}
impl Payload for undo::Reply {}
impl Payload for v2::Replies {}
impl Payload for Option<Piece> {}

/// An encoded [`Payload`], or why the call has failed.
pub(crate) type Reply = Result<ByteBuf, RemoteError>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum RemoteError {
    Errno(i32),
    Raced(String),
    Other(String),
}

impl From<io::Error> for RemoteError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => RemoteError::Errno(errno),
            None if crate::mirror::is_raced(&error) => RemoteError::Raced(error.to_string()),
            None => RemoteError::Other(error.to_string()),
        }
    }
}
