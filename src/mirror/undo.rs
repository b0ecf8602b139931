//! What a worker and a restore say to the undo log, which lives at the destination.
//!
//! These types cross the wire as they are, and the recording of each protocol version pins their
//! bytes. Add variants only at the end. They are `pub` because [`Destination`] mentions them, but
//! no other crate can name them.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::{Attributes, Body, Content, Destination, Held, Kind, Route, Stamp};

/// A destination that can hold an undo log. The log's own files are below [`UNDO_FOLDER`].
pub trait Vault: Destination {
    /// What the inode `stamp` holds.
    fn read_copy(&self, route: &Route, stamp: Stamp) -> io::Result<Body>;

    /// The same for a comparison, which may for a moment lift a mode that keeps even the owner out.
    fn read_to_compare(&self, route: &Route, stamp: Stamp) -> io::Result<Body> {
        self.read_copy(route, stamp)
    }

    /// Like [`Destination::rewrite`], and tells `keeper` of each change before it is made.
    fn write_copy(
        &self,
        copy: (&Route, Stamp),
        from: (u64, &dyn Content),
        within: &[Range<u64>],
        to: Option<&Attributes>,
        keeper: &dyn Keeper,
    ) -> io::Result<()>;

    /// Makes a folder of the log, unless it is there.
    fn make_folder(&self, route: &Route) -> io::Result<()>;

    /// Writes into a file of the log, which is made if need be. The bytes are durable at once, and
    /// a new file's name after the next `sync`.
    fn write_durably(&self, route: &Route, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// How much more can be written.
    fn free_bytes(&self) -> io::Result<u64>;

    /// For one that keeps GFIDs: where it has this one. Unless that is a directory, it is given
    /// the further name `spare`, which is then the answer.
    fn find_gfid(&self, _gfid: Uuid, _kind: Kind, _spare: &Route) -> io::Result<Option<Route>> {
        Ok(None)
    }
}

/// Hears what a rewrite is about to do to a file. An error stops it.
pub trait Keeper {
    fn before_write(&self, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn before_hole(&self, _hole: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    /// Before the size and the metadata are set.
    fn before_end(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps nothing.
impl Keeper for () {}

/// How long a removal that no changelog accounts for is kept by default.
pub const DEFAULT_KEEP_SECONDS: u64 = 7 * 86_400;

/// The name of the log's folder in [`Area::Kept`](super::Area::Kept).
pub const UNDO_FOLDER: &[u8] = b".undo";

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Follows the claim. With no `keep_seconds`, what the mirror was last told holds.
    Begin {
        keep_seconds: Option<u64>,
        clock: Clock,
    },
    /// Tells of the next steps, so that one flush serves for all of them.
    Announce(Vec<Intent>),
    /// Tells the time, and lets a slice of what is too old expire.
    Tend(Clock, Option<Occasion>),
    /// Starts an answer, which [`Call::More`] fetches.
    Ask(Query),
    More,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Summary(Summary),
    /// Empty at the answer's end.
    Items(Vec<Item>),
}

/// The worker's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// Since 1970. It can jump.
    pub wall_ms: u64,
    /// Tells one boot of one host from every other.
    pub boot: u128,
    pub uptime_ms: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Occasion {
    /// Every change from before this time is in the mirror, or is parked.
    Checkpoint { complete_ms: u64 },
    /// The volume has not changed from this time on.
    Quiet { since_ms: u64 },
    /// The destination may have lost names that it was given from this time on.
    Doubt { since_ms: u64 },
    /// A good time to save the totals.
    Pause,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Intent {
    /// This name is to be made, replaced or freed.
    Name(Route),
    /// This inode's content or metadata may change.
    Inode(Route, Stamp),
    /// Unlike the others, this is more than a hint.
    Removal(Departure),
    /// A copy of this file is to be kept at once, with this GFID, as if it were being replaced.
    Overwrite(Departure, Uuid),
}

/// A name that is to leave the mirror.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Departure {
    pub route: Route,
    pub held: Held,
    pub time_ms: u64,
    pub logged: Option<Logged>,
    /// Whether another file takes its place in the same step.
    pub is_replaced: bool,
}

/// The changelog that accounts for a removal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logged {
    /// `None` if the record had not been read yet. It may then be in a later changelog.
    pub brick: Option<Vec<u8>>,
    /// Under the name that it had then.
    pub changelog: Vec<u8>,
    /// In seconds since 1970; 0 if that is not known.
    pub opened_at: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// For how long every change is kept, if it is.
    pub keep_seconds: Option<u64>,
    pub has_checkpoint: bool,
    pub kept_files: u64,
    pub kept_bytes: u64,
    /// Whether more is ready to expire.
    pub has_work: bool,
    /// Each is told once.
    pub warnings: Vec<String>,
}

/// Paths are from the mirror's top. With none, or an empty one, everything is meant.
#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    /// The tree as it was at a time.
    At { time_ms: u64, now_ms: u64, paths: Vec<Vec<u8>>, with_content: bool },
    /// The last version of each name that was removed.
    Deleted { since_ms: u64, paths: Vec<Vec<u8>>, with_content: bool },
    /// A list of removals.
    Removals { since_ms: u64, path: Vec<u8> },
}

/// A part of an answer. A directory comes before what is in it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Item {
    /// The time of the checkpoint that follows, and that before which it has every change. That is
    /// 0 for a tree as it was when it was adopted.
    Checkpoint {
        time_ms: u64,
        complete_ms: u64,
    },
    /// With its metadata, where that is known.
    Directory(Vec<u8>, Option<Attributes>),
    /// Begins a file. Its bytes follow, and later ones replace earlier ones.
    File(Vec<u8>),
    Data(u64, ByteBuf),
    Zeros(Range<u64>),
    /// Completes a file, or makes a symlink or a special file.
    Done(Vec<u8>, Version),
    Link {
        path: Vec<u8>,
        first: Vec<u8>,
    },
    /// Why this path cannot be restored. A file that has been begun is void.
    Problem(Vec<u8>, String),
    Note(String),
    Removal(Removal),
}

/// All of an inode but a file's bytes and a directory's names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub attributes: Attributes,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    Directory,
    File { size: u64 },
    Symlink(Vec<u8>),
    Special(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub path: Vec<u8>,
    pub time_ms: u64,
    pub kind: Kind,
    pub size: u64,
    pub logged: Option<Logged>,
    pub is_replaced: bool,
    pub is_restorable: bool,
}

impl Reply {
    pub(crate) fn summary(self) -> io::Result<Summary> {
        if let Reply::Summary(summary) = self { Ok(summary) } else { Err(unfitting()) }
    }

    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn items(self) -> io::Result<Vec<Item>> {
        if let Reply::Items(items) = self { Ok(items) } else { Err(unfitting()) }
    }
}

fn unfitting() -> io::Error {
    io::Error::other("the undo log's reply does not fit the call")
}

/// Shows milliseconds since 1970 as RFC 3339, in UTC.
pub(crate) struct UtcMs(pub u64);

impl std::fmt::Display for UtcMs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match i64::try_from(self.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok()) {
            Some(time) => write!(f, "{time}"),
            None => write!(f, "{} ms", self.0),
        }
    }
}

/// Shows seconds as `7d` or `1h 30m`.
pub(crate) struct Period(pub u64);

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (days, rest) =
            (self.0 / 86_400, jiff::SignedDuration::from_secs((self.0 % 86_400) as i64));
        match days {
            0 => write!(f, "{rest:#}"),
            _ if rest.is_zero() => write!(f, "{days}d"),
            _ => write!(f, "{days}d {rest:#}"),
        }
    }
}
