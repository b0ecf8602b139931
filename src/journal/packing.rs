//! Telling what kind of file something is, and decompressing within a memory limit.

use std::io::{self, BufReader, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;

use super::JournalError;
use super::layout::{Role, file_name, without_compression};

/// The most that is held in memory of compressed or piped input.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// How much of a file is looked at to tell its kind.
pub(super) const SNIFF_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Compressed(Compression),
    Tar,
    Zip,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    Xz,
    Zstd,
}

impl Packing {
    pub fn of(start: &[u8]) -> Option<Packing> {
        Some(match start {
            [0x1f, 0x8b, ..] => Packing::Compressed(Compression::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Packing::Compressed(Compression::Xz),
            // pzstd begins with a frame that is to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Packing::Compressed(Compression::Zstd)
            }
            [b'P', b'K', 3, 4, ..] => Packing::Zip,
            _ if start.get(257..262) == Some(b"ustar") => Packing::Tar,
            _ => return None,
        })
    }
}

impl Compression {
    /// A file's header says how much memory its decoder is to take, so that is limited too.
    pub fn decoder<'a>(self, packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Compression::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Compression::Xz => {
                let limit_kib = (MAX_UNPACKED_BYTES >> 10) as u32;
                Box::new(XzReader::new_mem_limit(BufReader::new(packed), true, limit_kib))
            }
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::new(packed)?;
                decoder.window_log_max(MAX_UNPACKED_BYTES.ilog2())?;
                Box::new(decoder)
            }
        })
    }
}

/// What `input` holds, whether or not it is compressed.
pub(crate) fn decompressed<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    (&mut input).take(8).read_to_end(&mut start)?;
    let packing = Packing::of(&start);
    let whole = io::Cursor::new(start).chain(input);
    match packing {
        Some(Packing::Compressed(compression)) => compression.decoder(whole),
        _ => Ok(Box::new(whole)),
    }
}

/// Whether a read failed for lack of memory, and not because of the file. zstd tells that only in
/// its message.
pub(super) fn is_lack_of_memory(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
        || ["not enough memory", "too much memory"].iter().any(|it| error.to_string().contains(it))
}

/// Appends to `bytes` until the end or a read error. That error is returned in `Ok`, and what was
/// read before it is kept.
pub(super) fn read_within(
    path: &Path,
    reader: impl Read,
    bytes: &mut Vec<u8>,
    limit: u64,
) -> Result<Option<io::Error>, JournalError> {
    let read_error =
        reader.take((limit + 1).saturating_sub(bytes.len() as u64)).read_to_end(bytes).err();
    if bytes.len() as u64 > limit {
        return Err(JournalError::TooLarge { path: path.into() });
    } else if read_error.as_ref().is_some_and(is_lack_of_memory) {
        return Err(JournalError::OutOfMemory { path: path.into() });
    }
    Ok(read_error)
}

/// Support bundles are full of other programs' compressed logs. So a compressed file is unpacked
/// only if its name suggests a changelog, an index or a tar.
pub(super) fn is_worth_opening(path: &Path, start: &[u8]) -> bool {
    let name = file_name(path);
    let is_ours = memchr::memmem::find(name, b"CHANGELOG").is_some()
        || Role::of(path) != Role::Other
        || without_compression(name).ends_with(b".tar")
        || [&b".tgz"[..], b".txz", b".tzst"].iter().any(|ending| name.ends_with(ending));
    is_ours || !matches!(Packing::of(start), Some(Packing::Compressed(_)))
}

/// What a file that is no changelog seems to be, for the error message.
pub(super) fn looks_like(start: &[u8]) -> &'static str {
    const MAGIC: [(&[u8], &str); 7] = [
        (b"\xFF\xFE", "UTF-16 text (convert it with `iconv -f utf-16 -t utf-8`)"),
        (b"\xFE\xFF", "UTF-16 text (convert it with `iconv -f utf-16 -t utf-8`)"),
        (b"BZh", "a bzip2 file (unpack it first)"),
        (b"7z\xBC\xAF", "a 7-Zip file (unpack it first)"),
        (b"\x7FELF", "a program"),
        (b"{", "JSON"),
        (b"[20", "a GlusterFS log file"),
    ];
    match MAGIC.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, kind)) => kind,
        None if crate::format::htime::rollovers(start, 0).next().is_some_and(|e| e.is_ok()) => {
            "an HTIME index (give its changelogs folder)"
        }
        None if start.contains(&0) => "binary data",
        None if start.contains(&b'\r') && !start.contains(&b'\n') => {
            "text whose lines end in a bare CR (convert it with `tr '\\r' '\\n'`)"
        }
        None => "some other text",
    }
}
