//! What is said to `bricklog serve`, and what it answers.
//!
//! Every message starts with the number of its call. Calls overlap, and are answered in any order.
//! The encoding goes by position: add variants only at the end, and change none.
//!
//! | version | what it adds |
//! | --- | --- |
//! | 2 | Attributes include the `security.*` xattrs. `BrickCall::Open` tells whether a copy is marked bad. `BrickCall::MayBlame`. `Describe` fails for a volume that cannot be mirrored. |

use std::ffi::OsString;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::backends::VolumeName;
use crate::backends::gluster::brick::Want;
use crate::journal::{Backlog, Parcel, Position};
use crate::mirror::{Attributes, Dirent, Kind, Node, Owner, Route, Stamp};

pub(super) const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A directory's names come in one answer.
pub(super) const MAX_REPLY_BYTES: usize = 1 << 30;
/// How many files' content may be on its way at once.
pub(super) const MAX_STREAMS: usize = 64;

/// Each says what its answer is, unless that is nothing.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// `Properties`. This or the next two must come first, and only once.
    OpenDirectory(OsString),
    /// `Properties`.
    OpenVolume(VolumeName),
    OpenBricks(String),
    Tree(TreeCall),
    /// More content for the call with this number. It has no answer.
    Chunk(Chunk),
    /// `Description`.
    Describe,
    Brick(OsString, BrickCall),
    /// `bool`: whether gsyncd is running for the volume and this secondary.
    FindGsyncd(String),
}

/// The calls of a `Destination`, with its answers.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum TreeCall {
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
}

/// The calls of a `Brick`, with its answers.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum BrickCall {
    Probe,
    LookIn(Uuid, Vec<(Uuid, Dirent)>, Want),
    Trace(Uuid),
    /// `Option<(Facts, bool)>`, with whether the copy is marked bad. In version 1, `Option<Facts>`.
    Open(Node),
    /// The next `Option<(u64, ByteBuf)>` that is not a hole, and its offset.
    Read {
        node: Node,
        from: u64,
        had_migration_mode: bool,
    },
    /// The `Position` from which `Events` will go on.
    Follow(Option<Position>),
    /// `Option<Parcel>`.
    LastClosed,
    /// `Events`.
    Events,
    GeorepMark(Uuid),
    SetGeorepMark(Uuid, u64),
    MayBlame(Uuid),
}

/// A `Body`, but for a file's bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outline {
    Directory,
    File { size: u64 },
    Symlink(Vec<u8>),
    Special(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Upload {
    pub outline: Outline,
    /// All of the content, or `None` if it follows.
    pub chunks: Option<Vec<Chunk>>,
}

/// Chunks come in order, and what they skip is a hole.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Chunk {
    Data(u64, ByteBuf),
    /// As it is in the older copy.
    Same(Range<u64>),
    End,
    /// The source has failed, and the call must too.
    Abort,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Digests {
    pub outline: Outline,
    /// By their offsets. Blocks of zeros are left out.
    pub blocks: Vec<(u64, [u8; 16])>,
    /// How far the list is complete.
    pub end: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Events {
    /// Each with the position after it.
    pub events: Vec<(Event, Position)>,
    pub backlog: Backlog,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Piece(Parcel),
    Gap { from: Option<u64>, to: Option<u64>, cause: Cause },
    Rolled,
}

/// The causes of a gap that a worker tells apart.
#[derive(Serialize, Deserialize)]
pub(super) enum Cause {
    ClockWentBack,
    IndexReplaced,
    Other(String),
}

pub(super) type Reply = Result<ByteBuf, Fault>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Fault {
    Errno(i32),
    Raced(String),
    Other(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Fault::Errno(errno),
            None if crate::mirror::is_raced(&error) => Fault::Raced(error.to_string()),
            None => Fault::Other(error.to_string()),
        }
    }
}
