//! Unpacking tar and gzip within a memory limit, and telling what kind of file something is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

use super::JournalError;
use super::content::{LogLocation, OpenedLog};
use super::discover::{Discovery, FoundBy};
use super::layout::{Role, file_name};

/// The most that is held in memory of compressed or piped input.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// How much of a file is looked at to tell its kind.
pub(super) const SNIFF_BYTES: u64 = 128 << 10;
/// A compressed bundle that holds compressed tars that hold compressed files has five layers.
const MAX_LAYERS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Gzip,
    Tar,
}

impl Packing {
    pub fn of(start: &[u8]) -> Option<Packing> {
        if start.starts_with(b"\x1f\x8b") {
            Some(Packing::Gzip)
        } else {
            (start.get(257..262) == Some(b"ustar")).then_some(Packing::Tar)
        }
    }
}

/// What a file that is no changelog seems to be, for the error message.
pub(super) fn looks_like(start: &[u8]) -> &'static str {
    const MAGIC: [(&[u8], &str); 9] = [
        (b"\xFF\xFE", "UTF-16 text (convert it with `iconv -f utf-16 -t utf-8`)"),
        (b"\xFE\xFF", "UTF-16 text (convert it with `iconv -f utf-16 -t utf-8`)"),
        (b"\xFD7zXZ", "an xz file (unpack it first)"),
        (b"\x28\xB5\x2F\xFD", "a zstd file (unpack it first)"),
        (b"BZh", "a bzip2 file (unpack it first)"),
        (b"PK\x03\x04", "a zip file (unpack it first)"),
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
    }
    Ok(read_error)
}

pub(super) fn unpack_gzip(
    path: &Path,
    file: File,
) -> Result<(Vec<u8>, Option<io::Error>), JournalError> {
    let mut bytes = Vec::new();
    let read_error = read_within(path, MultiGzDecoder::new(file), &mut bytes, MAX_UNPACKED_BYTES)?;
    Ok((bytes, read_error))
}

impl Discovery {
    /// Adds the logs in an input that can be read only once, such as a pipe. `size` is its length
    /// where that is known.
    pub(super) fn stream(
        &mut self,
        path: &Path,
        reader: &mut dyn Read,
        size: Option<u64>,
        found_by: FoundBy,
        layers: usize,
    ) -> Result<(), JournalError> {
        let mut bytes = Vec::new();
        let mut read_error = (&mut *reader).take(SNIFF_BYTES).read_to_end(&mut bytes).err();
        match Packing::of(&bytes) {
            Some(_) if layers == MAX_LAYERS => {
                let looks_like = "archives nested more than six deep";
                return Err(JournalError::WrongKind { path: path.into(), looks_like });
            }
            Some(Packing::Gzip) => {
                let mut unpacked = MultiGzDecoder::new(bytes.as_slice().chain(reader));
                self.stream(path, &mut unpacked, None, found_by, layers + 1)?;
            }
            Some(Packing::Tar) => {
                let mut rest = bytes.as_slice().chain(reader);
                self.tar(path, &mut rest, None, layers + 1)?;
                // Reading to the end makes an enclosing gzip compare its checksum.
                read_error = read_error.or(io::copy(&mut rest, &mut io::sink()).err());
            }
            None if read_error.is_some() && bytes.is_empty() => {}
            None if self.wants(path, &bytes, found_by)? => {
                let limit = MAX_UNPACKED_BYTES - self.held_bytes;
                if size.is_some_and(|size| size > limit) {
                    return Err(JournalError::TooLarge { path: path.into() });
                }
                if read_error.is_none() {
                    read_error = read_within(path, reader, &mut bytes, limit)?;
                }
                bytes.shrink_to_fit();
                self.held_bytes += bytes.len() as u64;
                let content = OpenedLog::Memory(Arc::new(bytes));
                self.add(path, LogLocation::Opened(content), found_by)?;
            }
            None => return Ok(()),
        }
        if let Some(read_error) = read_error {
            self.unreadable(path, &read_error);
        }
        Ok(())
    }

    /// Adds the logs in a tar. If it is an uncompressed file, `on_disk` has its path and length,
    /// and closed changelogs are read from there later, without being held in memory.
    pub(super) fn tar(
        &mut self,
        path: &Path,
        reader: &mut dyn Read,
        on_disk: Option<(Arc<PathBuf>, u64)>,
        layers: usize,
    ) -> Result<(), JournalError> {
        let mut archive = tar::Archive::new(BufReader::new(reader));
        // Archives that were joined with `cat` have end marks in the middle.
        archive.set_ignore_zeros(true);
        for member in archive.entries().map_err(JournalError::at(path))? {
            let member = match member {
                Ok(member) if member.header().entry_type().is_file() => member,
                Ok(member) if member.header().entry_type().is_gnu_sparse() => member,
                Ok(_) => continue,
                Err(read_error) => {
                    self.unreadable(path, &read_error);
                    break;
                }
            };
            let name = member.path().map_err(JournalError::at(path))?;
            let name = name.components().filter(|part| matches!(part, Component::Normal(_)));
            let inner = path.join(name.collect::<PathBuf>());
            let (start, size) = (member.raw_file_position(), member.size());
            let is_plain = member.header().entry_type().is_file()
                && matches!(Role::of(&inner), Role::Rolled(_) | Role::Crawl(_))
                && !file_name(&inner).ends_with(b".gz");
            match &on_disk {
                Some((file, length)) if is_plain && start.saturating_add(size) <= *length => {
                    self.add(
                        &inner,
                        LogLocation::Part(file.clone(), start..start + size),
                        FoundBy::Listing,
                    )?;
                }
                _ => {
                    let mut member = BufReader::new(member);
                    if is_worth_opening(&inner, member.fill_buf().unwrap_or_default()) {
                        self.stream(&inner, &mut member, Some(size), FoundBy::Listing, layers)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Support bundles are full of other programs' compressed logs. So a gzip file is unpacked only if
/// its name suggests a changelog, an index or a tar.
pub(super) fn is_worth_opening(path: &Path, start: &[u8]) -> bool {
    let name = file_name(path);
    let is_ours = memchr::memmem::find(name, b"CHANGELOG").is_some()
        || Role::of(path) != Role::Other
        || name.ends_with(b".tar.gz")
        || name.ends_with(b".tgz");
    is_ours || Packing::of(start) != Some(Packing::Gzip)
}
