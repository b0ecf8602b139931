//! What travels when a live log is read on another host.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::content::Bytes;
use super::piece::Ending;
use super::{Origin, Piece};
use crate::format::{Encoding, Format, Version};

/// A [`Piece`] of a brick's own log that owns its bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parcel {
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

impl Parcel {
    pub fn of(piece: &Piece) -> io::Result<Self> {
        piece.bytes.load()?;
        let Origin { file, opened_at, rolled_at, .. } = Origin::clone(&piece.origin);
        Ok(Parcel {
            file: file.into(),
            opened_at,
            rolled_at,
            offset: piece.offset,
            format: FORMATS.iter().position(|&format| Some(format) == piece.format),
            bytes: piece.bytes[..piece.length].to_vec().into(),
        })
    }

    pub fn unpack(self, brick: Arc<Path>) -> Piece {
        let Parcel { file, opened_at, rolled_at, offset, format, bytes } = self;
        Piece {
            origin: Origin { brick_number: 0, brick, file: file.into(), opened_at, rolled_at }
                .into(),
            length: bytes.len(),
            bytes: Bytes::Read(bytes.into_vec()),
            offset: offset.min(i64::MAX as u64),
            format: format.and_then(|at| FORMATS.get(at).copied()),
            ending: if rolled_at.is_some() { Ending::Closed } else { Ending::Growing },
        }
    }
}
