//! Taking a piece of a live log apart, so that it can be sent to another host and rebuilt there.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::LogBytes;
use super::piece::Ending;
use super::{Origin, Piece};
use crate::format::Format;

/// A [`Piece`] of a brick's own log that owns its bytes.
pub(crate) struct OwnedPiece {
    pub file: PathBuf,
    pub opened_at: Option<u64>,
    pub rolled_at: Option<u64>,
    pub offset: u64,
    /// For a piece that has no header of its own.
    pub format: Option<Format>,
    pub bytes: Vec<u8>,
}

impl OwnedPiece {
    pub fn of(piece: &Piece) -> io::Result<Self> {
        piece.bytes.load()?;
        let Origin { file, opened_at, rolled_at, .. } = Origin::clone(&piece.origin);
        let (offset, format) = (piece.offset, piece.format);
        let bytes = piece.bytes[..piece.length].to_vec();
        Ok(OwnedPiece { file, opened_at, rolled_at, offset, format, bytes })
    }

    pub fn into_piece(self, brick: Arc<Path>) -> Piece {
        let OwnedPiece { file, opened_at, rolled_at, offset, format, bytes } = self;
        Piece {
            origin: Origin { brick_number: 0, brick, file, opened_at, rolled_at }.into(),
            length: bytes.len(),
            bytes: LogBytes::Read(bytes),
            // It comes from another host, and adding a length to it must not overflow.
            offset: offset.min(i64::MAX as u64),
            format,
            ending: if rolled_at.is_some() { Ending::Closed } else { Ending::Growing },
        }
    }
}
