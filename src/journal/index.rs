//! Reading a live brick's HTIME index.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::layout;
use crate::format::htime::rollovers;

/// More than the longest path in an index.
const ENTRY_BYTES: u64 = 8192;

/// Reads to the end from one entry's length before `from`, and returns where that is.
pub(super) fn read_from(path: &Path, from: SeekFrom) -> io::Result<(u64, Vec<u8>)> {
    let mut file = File::open(path)?;
    let offset = file.seek(from)?.saturating_sub(ENTRY_BYTES);
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((offset, bytes))
}

/// The time of the last valid entry in `bytes`, which begin at `offset` of an index.
pub(super) fn last_epoch(bytes: &[u8], offset: u64) -> Option<u64> {
    rollovers(bytes, offset).flatten().last().map(|rollover| rollover.epoch)
}

/// The file that holds the index of `start`.
///
/// GlusterFS's upgrade script renames `HTIME.N` to `HTIME.N.bak`, and puts a copy in its place. A
/// running brick goes on writing to the `.bak` until it restarts, and then writes to the copy.
pub(super) fn in_use(folder: &Path, start: u64) -> PathBuf {
    let usual = layout::index_path(folder, start);
    let renamed = usual.with_extension(format!("{start}.bak"));
    let last = |path| read_from(path, SeekFrom::End(0)).map(|(at, bytes)| last_epoch(&bytes, at));
    match last(&renamed) {
        Ok(epoch) if last(&usual).is_ok_and(|of_usual| of_usual <= epoch) => renamed,
        _ => usual,
    }
}
