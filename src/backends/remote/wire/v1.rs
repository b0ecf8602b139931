//! The layouts of version 1. Later versions use them too, unless they have one of their own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::backends::gluster::{brick, glusterd};
use crate::format::{Encoding, Format, Version};
use crate::journal::{self, OwnedPiece};
use crate::mirror;
use crate::schema::{Layout, layouts};

layouts! {
    enum Kind for mirror::Kind { Directory, File, Symlink, Special }
    struct Node for mirror::Node { gfid: Uuid, kind: Kind }
    struct Dirent for mirror::Dirent { parent: Uuid, name: Vec<u8> }
    struct Attributes for mirror::Attributes {
        mode: u32,
        uid: u32,
        gid: u32,
        mtime: (i64, u32),
        xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    }

    enum Area for mirror::Area { Tree, Holding, Kept }
    struct Route for mirror::Route { area: Area, path: Vec<u8> }
    struct Held for mirror::Held { kind: Kind, stamp: Stamp, links: u64, size: u64 }
    struct Owner for mirror::Owner { volume: Uuid, state: Uuid }
    enum Tenancy for mirror::Tenancy { Empty, Foreign, Mirror(owner: Owner) }
    struct Properties for mirror::Properties {
        keeps_gfids: bool,
        copies_links: bool,
        may_lose_names: bool,
        extra_calls: usize,
        volume: Option<Uuid>,
        layout: u128,
    }

    struct LogSettings for mirror::LogSettings { is_on: bool, rollover_seconds: u64 }
    struct ListedBrick for glusterd::ListedBrick { host: String, path: OsString, id: String, is_here: bool }
    struct Shape for glusterd::Shape {
        id: Uuid,
        bricks: Vec<ListedBrick>,
        set_size: usize,
        has_arbiter: bool,
        is_dispersed: bool,
        write_quorum: usize,
    }

    struct ProbeReply for brick::ProbeReply {
        is_full: bool,
        now_ms: i64,
        layout: Option<Option<RangeInclusive<u32>>>,
    }
    /// `ChangedSince` is only for version 2.
    enum DirectoryQuery for brick::DirectoryQuery {
        Entry(name: Vec<u8>),
        Names,
        CopyMetadata,
        ChangedSince(time: u64),
    }
    /// `LinkFile` and `Changed` are only for version 2.
    enum DirectoryReply for brick::DirectoryReply {
        Entry(entry: Option<Entry>),
        Names(names: Vec<Vec<u8>>),
        CopyMetadata(facts: BoxedFacts),
        Lost(directories: Vec<Uuid>),
        LinkFile,
        Changed(is_changed: bool, names: Vec<Vec<u8>>),
    }
    struct Entry for brick::Entry { gfid: Option<Uuid>, kind: Kind, has_migration_mode: bool }
    struct HandleInfo for brick::HandleInfo { names: Vec<Dirent>, is_alive: bool }
    struct Sharding for brick::Sharding { shard_bytes: u64, size: u64 }

    struct Position for journal::Position {
        index: Option<u64>,
        index_offset: u64,
        index_epoch: Option<u64>,
        epoch: Option<u64>,
        last_file: Option<u64>,
        newest_file: Option<u64>,
        unlisted_seen: Vec<u64>,
    }
    struct Backlog for journal::Backlog {
        files: u64,
        bytes: u64,
        last_rollover: Option<u64>,
        open_bytes: Option<u64>,
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stamp(u128);

impl Layout for Stamp {
    type Value = mirror::Stamp;

    fn pack(stamp: &mirror::Stamp) -> Self {
        Stamp(stamp.0)
    }

    fn unpack(self) -> mirror::Stamp {
        mirror::Stamp(self.0)
    }
}

/// It does not say whether bitrot detection is on, or why the volume cannot be mirrored.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    shape: Shape,
    revision: u64,
    log: LogSettings,
    is_sharded: bool,
    has_client_times: bool,
}

impl Layout for Description {
    type Value = glusterd::Description;

    fn pack(description: &Self::Value) -> Self {
        Description {
            shape: Shape::pack(&description.shape),
            revision: description.revision,
            log: LogSettings::pack(&description.log),
            is_sharded: description.is_sharded,
            has_client_times: description.has_client_times,
        }
    }

    fn unpack(self) -> Self::Value {
        glusterd::Description {
            shape: self.shape.unpack(),
            revision: self.revision,
            log: self.log.unpack(),
            is_sharded: self.is_sharded,
            has_client_times: self.has_client_times,
            has_bitrot: false,
            obstacle: None,
        }
    }
}

/// It does not say whether the copy is marked bad. [`v2::CopyMetadata`](super::v2::CopyMetadata) does.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CopyMetadata {
    attributes: Attributes,
    client_mtime: Option<(i64, u32)>,
    size: u64,
    target: Vec<u8>,
    device: u64,
    version: Option<u128>,
    has_linkto: bool,
    is_authority: bool,
    is_dirty: bool,
    blames: Vec<String>,
    shards: Option<Sharding>,
}

impl Layout for CopyMetadata {
    type Value = brick::CopyMetadata;

    fn pack(facts: &Self::Value) -> Self {
        CopyMetadata {
            attributes: Attributes::pack(&facts.attributes),
            client_mtime: facts.client_mtime,
            size: facts.size,
            target: facts.target.clone(),
            device: facts.device,
            version: facts.version,
            has_linkto: facts.has_linkto,
            is_authority: facts.is_authority,
            is_dirty: facts.is_dirty,
            blames: facts.blames.clone(),
            shards: Layout::pack(&facts.shards),
        }
    }

    fn unpack(self) -> Self::Value {
        brick::CopyMetadata {
            attributes: self.attributes.unpack(),
            client_mtime: self.client_mtime,
            size: self.size,
            target: self.target,
            device: self.device,
            version: self.version,
            has_linkto: self.has_linkto,
            is_authority: self.is_authority,
            is_dirty: self.is_dirty,
            is_bad: false,
            blames: self.blames,
            shards: self.shards.unpack(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BoxedFacts(Box<CopyMetadata>);

impl Layout for BoxedFacts {
    type Value = Box<brick::CopyMetadata>;

    fn pack(facts: &Self::Value) -> Self {
        BoxedFacts(CopyMetadata::pack(facts).into())
    }

    fn unpack(self) -> Self::Value {
        self.0.unpack().into()
    }
}

/// Some records of a changelog. It is converted by value, so that its bytes are not copied.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    file: OsString,
    opened_at: Option<u64>,
    rolled_at: Option<u64>,
    offset: u64,
    /// The index in `FORMATS`, for a piece that has no header of its own.
    format: Option<usize>,
    bytes: ByteBuf,
}

const FORMATS: [Format; 6] = [
    Format::Raw(Version::V1_0, Encoding::Binary),
    Format::Raw(Version::V1_0, Encoding::Ascii),
    Format::Raw(Version::V1_1, Encoding::Binary),
    Format::Raw(Version::V1_1, Encoding::Ascii),
    Format::Raw(Version::V1_2, Encoding::Binary),
    Format::Raw(Version::V1_2, Encoding::Ascii),
];

impl From<OwnedPiece> for Piece {
    fn from(OwnedPiece { file, opened_at, rolled_at, offset, format, bytes }: OwnedPiece) -> Self {
        let format = FORMATS.iter().position(|&known| Some(known) == format);
        Piece { file: file.into(), opened_at, rolled_at, offset, format, bytes: bytes.into() }
    }
}

impl From<Piece> for OwnedPiece {
    fn from(Piece { file, opened_at, rolled_at, offset, format, bytes }: Piece) -> Self {
        let (format, bytes) = (format.and_then(|at| FORMATS.get(at).copied()), bytes.into_vec());
        OwnedPiece { file: file.into(), opened_at, rolled_at, offset, format, bytes }
    }
}
