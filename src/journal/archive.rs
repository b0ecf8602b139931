//! Finding the logs in archives and compressed files, within a memory limit.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::JournalError;
use super::content::{LogLocation, OpenedLog};
use super::discover::{Discovery, FoundBy};
use super::layout::{Role, is_compressed};
use super::packing::{MAX_UNPACKED_BYTES, Packing, SNIFF_BYTES, is_worth_opening, read_within};

/// A compressed bundle that holds compressed tars that hold compressed files has five layers.
const MAX_LAYERS: usize = 6;
/// The most that may describe one member of a tar: its names, xattrs and the map of its holes.
pub(super) const MAX_MEMBER_HEADER_BYTES: u64 = 16 << 20;
/// What is held for each member besides its name and content. Without counting it, millions of
/// empty members would pass the limit.
const MEMBER_OVERHEAD_BYTES: u64 = 512;

impl Discovery {
    /// Adds the logs in an input that can be read only once. `size` is its length where that is
    /// known.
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
        let packing = Packing::of(&bytes);
        match packing {
            Some(_) if layers == MAX_LAYERS => {
                let looks_like = "archives nested more than six deep";
                return Err(JournalError::WrongKind { path: path.into(), looks_like });
            }
            Some(Packing::Compressed(compression)) => {
                let unpacked = compression.decoder(bytes.as_slice().chain(reader));
                let mut unpacked = unpacked.map_err(JournalError::at(path))?;
                self.stream(path, &mut unpacked, None, found_by, layers + 1)?;
            }
            Some(Packing::Tar) => {
                let mut rest = bytes.as_slice().chain(reader);
                self.tar(path, &mut rest, None, layers + 1)?;
                // Reading to the end makes an enclosing decoder compare its checksum.
                read_error = read_error.or(io::copy(&mut rest, &mut io::sink()).err());
            }
            None if read_error.is_some() && bytes.is_empty() => {}
            None if !self.wants(path, &bytes, found_by)? => return Ok(()),
            // A zip lists its members at its end, so it too must be held whole.
            Some(Packing::Zip) | None => {
                let limit = MAX_UNPACKED_BYTES - self.held_bytes;
                if size.is_some_and(|size| size > limit) {
                    return Err(JournalError::TooLarge { path: path.into() });
                }
                if read_error.is_none() {
                    read_error = read_within(path, reader, &mut bytes, limit)?;
                }
                bytes.shrink_to_fit();
                self.hold(path, bytes.len() as u64)?;
                if packing.is_some() {
                    self.zip(path, io::Cursor::new(&bytes), layers + 1)?;
                    self.held_bytes -= bytes.len() as u64;
                } else {
                    self.add(path, LogLocation::Opened(OpenedLog::Memory(bytes.into())), found_by)?;
                }
            }
        }
        read_error.map_or(Ok(()), |read_error| self.unreadable(path, &read_error))
    }

    /// Counts what is kept of the file at `path` against the limit.
    pub(super) fn hold(&mut self, path: &Path, bytes: u64) -> Result<(), JournalError> {
        self.held_bytes += bytes + 2 * path.as_os_str().len() as u64 + MEMBER_OVERHEAD_BYTES;
        if self.held_bytes > MAX_UNPACKED_BYTES {
            return Err(JournalError::TooLarge { path: path.into() });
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
        let content_end = Cell::new(0);
        let reader = BufReader::new(reader as &mut dyn Read);
        let guard = HeaderGuard { reader, content_end: &content_end, position: 0, header_start: 0 };
        let mut archive = tar::Archive::new(guard);
        // Archives that were joined with `cat` have end marks in the middle.
        archive.set_ignore_zeros(true);
        for member in archive.entries().map_err(JournalError::at(path))? {
            let member = match member {
                Ok(member) => member,
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    return Err(JournalError::HeaderTooLarge { path: path.into() });
                }
                Err(read_error) => return self.unreadable(path, &read_error),
            };
            let (kind, start, size) =
                (member.header().entry_type(), member.raw_file_position(), member.size());
            let stored = member.header().entry_size().ok().filter(|_| kind.is_gnu_sparse());
            content_end.set(start.saturating_add(stored.unwrap_or(size)));
            if !kind.is_file() && !kind.is_gnu_sparse() {
                continue;
            }
            let inner = member_path(path, &member.path_bytes())?;
            let is_plain = kind.is_file()
                && matches!(Role::of(&inner), Role::Rolled(_) | Role::Crawl(_))
                && !is_compressed(&inner);
            match &on_disk {
                Some((file, length)) if is_plain && content_end.get() <= *length => {
                    let location = LogLocation::Part(file.clone(), start..start + size);
                    self.add(&inner, location, FoundBy::Listing)?;
                }
                _ => self.member(&inner, member, size, layers)?,
            }
        }
        Ok(())
    }

    pub(super) fn zip(
        &mut self,
        path: &Path,
        reader: impl Read + Seek,
        layers: usize,
    ) -> Result<(), JournalError> {
        let mut archive = match zip::ZipArchive::new(reader) {
            Ok(archive) => archive,
            Err(error) => return self.unreadable(path, &error.into()),
        };
        for number in 0..archive.len() {
            match archive.by_index(number) {
                Ok(member) if member.is_file() => {
                    // Some of Windows' tools write backslashes between folders.
                    let slash = |&byte| if byte == b'\\' { b'/' } else { byte };
                    let name: Vec<u8> = member.name_raw().iter().map(slash).collect();
                    let (inner, size) = (member_path(path, &name)?, member.size());
                    self.member(&inner, member, size, layers)?;
                }
                Ok(_) => {}
                Err(error) => self.unreadable(path, &error.into())?,
            }
        }
        Ok(())
    }

    fn member(
        &mut self,
        path: &Path,
        content: impl Read,
        size: u64,
        layers: usize,
    ) -> Result<(), JournalError> {
        let mut content = BufReader::new(content);
        match content.fill_buf() {
            Ok(start) if is_worth_opening(path, start) => {
                self.stream(path, &mut content, Some(size), FoundBy::Listing, layers)
            }
            Ok(_) => {
                self.skip(path);
                Ok(())
            }
            Err(read_error) => self.unreadable(path, &read_error),
        }
    }
}

/// A member is named as if its archive were a folder.
fn member_path(archive: &Path, name: &[u8]) -> Result<PathBuf, JournalError> {
    if name.len() > crate::format::MAX_PATH_BYTES {
        return Err(JournalError::HeaderTooLarge { path: archive.into() });
    }
    let parts = Path::new(OsStr::from_bytes(name)).components();
    Ok(archive.join(parts.filter(|it| matches!(it, Component::Normal(_))).collect::<PathBuf>()))
}

/// Limits what is read between the contents of two members. The tar library holds a member's long
/// name in memory, whatever length the archive announces.
struct HeaderGuard<'a> {
    reader: BufReader<&'a mut dyn Read>,
    content_end: &'a Cell<u64>,
    position: u64,
    /// Where the zeros after the last content end. Those pad the archive, and are not held.
    header_start: u64,
}

impl Read for HeaderGuard<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.header_start = self.header_start.max(self.content_end.get());
        let past_content = self.header_start.checked_sub(self.position).map(|it| it as usize);
        if let Some(rest) = past_content.and_then(|at| buffer[..length].get(at..)) {
            self.header_start += rest.iter().take_while(|&&byte| byte == 0).count() as u64;
        }
        self.position += length as u64;
        if self.position.saturating_sub(self.header_start) > MAX_MEMBER_HEADER_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(length)
    }
}
