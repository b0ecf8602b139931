//! Hashing a file's content, which can be done on whichever host has it.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Content;

const BLOCK_BYTES: u64 = 256 << 10;

/// It crosses the wire as it is, so add variants only at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Hash {
    /// What `sha256sum` gives for a file of this size.
    Sha256(u64),
    /// Of this stretch. Holes are not read, and are equal to zeros.
    Sparse(Range<u64>),
}

/// Fills `buffer` as far as the file goes, and returns how far that is.
pub(crate) fn read_fully(
    content: &dyn Content,
    buffer: &mut [u8],
    offset: u64,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match content.read_at(&mut buffer[filled..], offset + filled as u64)? {
            0 => break,
            length => filled += length,
        }
    }
    Ok(filled)
}

impl Hash {
    pub(crate) fn of(&self, content: &dyn Content) -> io::Result<[u8; 32]> {
        let Range { start, end } = match self {
            Hash::Sha256(size) => 0..*size,
            Hash::Sparse(range) => range.clone(),
        };
        let (mut whole, mut sparse, mut block, mut at) =
            (Sha256::new(), blake3::Hasher::new(), Vec::new(), start);
        while at < end {
            crate::calls::progress();
            if matches!(self, Hash::Sparse(_)) {
                let data = content.next_data(at)?.map_or(end, |data| data.start.clamp(at, end));
                at = data - (data - start) % BLOCK_BYTES;
            }
            block.clear();
            block.resize((end - at).min(BLOCK_BYTES) as usize, 0);
            // A file that ends in a hole may seem to end early.
            read_fully(content, &mut block, at)?;
            match self {
                Hash::Sha256(_) => whole.update(&block),
                Hash::Sparse(_) if block.iter().all(|&byte| byte == 0) => {}
                Hash::Sparse(_) => _ = sparse.update(&at.to_le_bytes()).update(&block),
            }
            at += block.len() as u64;
        }
        content.confirm()?;
        Ok(if matches!(self, Hash::Sha256(_)) {
            whole.finalize().into()
        } else {
            sparse.finalize().into()
        })
    }
}
