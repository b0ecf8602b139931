//! Getting at a log's bytes. This is the only place that maps a file.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use memmap2::{Advice, Mmap, MmapOptions};

use super::JournalError;
use super::archive::unpack_gzip;

/// Below this, setting up a mapping costs more than copying.
const MIN_MAPPED_BYTES: usize = 64 << 10;

/// Where a log's bytes are, before it is opened.
#[derive(Clone, Debug)]
pub(super) enum LogLocation {
    /// A rolled-over file, which is never written again.
    Finished(PathBuf),
    /// Any other uncompressed file. It may still change, so it is never mapped.
    Changing(PathBuf),
    Gzipped(PathBuf),
    /// A member of a plain tar file.
    Part(Arc<PathBuf>, Range<u64>),
    Opened(Content),
}

/// An opened log.
#[derive(Clone, Debug)]
pub(super) enum Content {
    Finished(Arc<File>),
    Changing(Arc<File>),
    Part(Arc<File>, Range<u64>),
    Memory(Arc<Vec<u8>>),
}

/// Some of a log's bytes.
#[derive(Debug)]
pub(super) enum Bytes {
    Mapped(Mmap),
    Read(Vec<u8>),
    Shared(Arc<Vec<u8>>, Range<usize>),
}

impl LogLocation {
    /// Also returns the read error, if any, that cut the content short.
    pub fn open(&self) -> Result<(Content, Option<io::Error>), JournalError> {
        let open = |path: &PathBuf| File::open(path).map_err(JournalError::at(path));
        let content = match self {
            LogLocation::Finished(path) => Content::Finished(open(path)?.into()),
            LogLocation::Changing(path) => Content::Changing(open(path)?.into()),
            LogLocation::Part(path, range) => Content::Part(open(path)?.into(), range.clone()),
            LogLocation::Opened(content) => content.clone(),
            LogLocation::Gzipped(path) => {
                let (bytes, read_error) = unpack_gzip(path, open(path)?)?;
                return Ok((Content::Memory(bytes.into()), read_error));
            }
        };
        Ok((content, None))
    }

    /// Its size before any unpacking, or 0 where that cannot be told.
    pub fn size(&self) -> u64 {
        match self {
            LogLocation::Finished(path)
            | LogLocation::Changing(path)
            | LogLocation::Gzipped(path) => path.metadata().map_or(0, |metadata| metadata.len()),
            LogLocation::Part(_, range) => range.end - range.start,
            LogLocation::Opened(content) => content.len().unwrap_or(0),
        }
    }
}

impl Content {
    pub fn len(&self) -> io::Result<u64> {
        Ok(match self {
            Content::Finished(file) | Content::Changing(file) => file.metadata()?.len(),
            Content::Part(_, range) => range.end - range.start,
            Content::Memory(bytes) => bytes.len() as u64,
        })
    }

    /// `offset + length` must not be past [`len`](Self::len).
    pub fn window(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        match self {
            Content::Finished(file) if length >= MIN_MAPPED_BYTES => {
                // SAFETY: a mapping is unsound if its file is written or truncated. GlusterFS
                // closes a changelog before it renames it to CHANGELOG.<epoch>, and never opens it
                // again; a later rollover in the same second replaces the name, not the inode.
                // Every file that can still change is `Changing`, and is read instead.
                #[allow(unsafe_code)]
                let mapped = unsafe { MmapOptions::new().offset(offset).len(length).map(&**file) };
                mapped.map(Bytes::Mapped).or_else(|_| read(file, offset, length))
            }
            Content::Finished(file) | Content::Changing(file) => read(file, offset, length),
            Content::Part(file, range) => read(file, range.start + offset, length),
            Content::Memory(bytes) => {
                Ok(Bytes::Shared(bytes.clone(), offset as usize..offset as usize + length))
            }
        }
    }
}

fn read(file: &File, offset: u64, length: usize) -> io::Result<Bytes> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(Bytes::Read(bytes))
}

impl Bytes {
    /// Brings a mapping into memory in one call. A disk error then shows here, and not as SIGBUS.
    pub fn load(&self) -> io::Result<()> {
        let Bytes::Mapped(mapped) = self else { return Ok(()) };
        match mapped.advise(Advice::PopulateRead) {
            // Kernels before 5.14 do not know this advice.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Bytes::Mapped(mapped) => mapped,
            Bytes::Read(bytes) => bytes,
            Bytes::Shared(bytes, range) => &bytes[range.clone()],
        }
    }
}
