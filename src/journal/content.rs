//! Getting at a log's bytes. This is the only place that maps a file.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memmap2::{Advice, Mmap, MmapOptions};

use super::JournalError;
use super::packing::{MAX_UNPACKED_BYTES, decompressed, read_within};
use super::pipe::Pipe;

/// Below this, setting up a mapping costs more than copying.
const MIN_MAPPED_BYTES: usize = 64 << 10;

/// Where a log's bytes are, before it is opened.
#[derive(Clone, Debug)]
pub(super) enum LogLocation {
    /// A rolled-over file, which is never written again.
    Finished(PathBuf),
    /// Any other uncompressed file. It may still change, so it is never mapped.
    Changing(PathBuf),
    Compressed(PathBuf),
    /// A pipe that carries a plain log.
    Piped(Arc<SharedPipe>),
    /// A member of a plain tar file.
    Part(Arc<PathBuf>, Range<u64>),
    Opened(OpenedLog),
}

/// A pipe is parsed as it is written, unless it must be read twice. Then it is held in memory.
#[derive(Debug)]
pub(super) struct SharedPipe {
    path: PathBuf,
    /// The pipe until it is taken or read to its end, and what it held if it was read.
    state: Mutex<(Option<Pipe>, Arc<Vec<u8>>)>,
}

impl SharedPipe {
    pub fn new(path: PathBuf, pipe: Pipe) -> Self {
        SharedPipe { path, state: Mutex::new((Some(pipe), Arc::default())) }
    }

    pub fn take(&self) -> Option<Pipe> {
        self.state().0.take()
    }

    pub fn read_to_end(&self) -> Result<Arc<Vec<u8>>, JournalError> {
        let (pipe, held) = &mut *self.state();
        if let Some(Pipe { file, mut unparsed, .. }) = pipe.take() {
            if let Some(error) = read_within(&self.path, file, &mut unparsed, MAX_UNPACKED_BYTES)? {
                return Err(JournalError::at(&self.path)(error));
            }
            *held = unparsed.into();
        }
        Ok(held.clone())
    }

    fn state(&self) -> MutexGuard<'_, (Option<Pipe>, Arc<Vec<u8>>)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An opened log.
#[derive(Clone, Debug)]
pub(super) enum OpenedLog {
    Finished(Arc<File>),
    Changing(Arc<File>),
    Part(Arc<File>, Range<u64>),
    Memory(Arc<Vec<u8>>),
}

/// Some of a log's bytes.
#[derive(Debug)]
pub(super) enum LogBytes {
    Mapped(Mmap),
    Read(Vec<u8>),
    Shared(Arc<Vec<u8>>, Range<usize>),
}

impl LogLocation {
    /// Also returns the read error, if any, that cut the content short.
    pub fn open(&self) -> Result<(OpenedLog, Option<io::Error>), JournalError> {
        let open = |path: &PathBuf| File::open(path).map_err(JournalError::at(path));
        let content = match self {
            LogLocation::Finished(path) => OpenedLog::Finished(open(path)?.into()),
            LogLocation::Changing(path) => OpenedLog::Changing(open(path)?.into()),
            LogLocation::Part(path, range) => OpenedLog::Part(open(path)?.into(), range.clone()),
            LogLocation::Opened(content) => content.clone(),
            LogLocation::Piped(pipe) => OpenedLog::Memory(pipe.read_to_end()?),
            LogLocation::Compressed(path) => {
                let unpacked = decompressed(open(path)?).map_err(JournalError::at(path))?;
                let mut bytes = Vec::new();
                let read_error = read_within(path, unpacked, &mut bytes, MAX_UNPACKED_BYTES)?;
                return Ok((OpenedLog::Memory(bytes.into()), read_error));
            }
        };
        Ok((content, None))
    }

    /// Its size before any unpacking, or 0 where that cannot be told.
    pub fn size(&self) -> u64 {
        match self {
            LogLocation::Finished(path)
            | LogLocation::Changing(path)
            | LogLocation::Compressed(path) => path.metadata().map_or(0, |metadata| metadata.len()),
            LogLocation::Piped(pipe) => {
                let (pipe, held) = &*pipe.state();
                pipe.as_ref().map_or(held.len(), |pipe| pipe.unparsed.len()) as u64
            }
            LogLocation::Part(_, range) => range.end - range.start,
            LogLocation::Opened(content) => content.len().unwrap_or(0),
        }
    }
}

impl OpenedLog {
    pub fn len(&self) -> io::Result<u64> {
        Ok(match self {
            OpenedLog::Finished(file) | OpenedLog::Changing(file) => file.metadata()?.len(),
            OpenedLog::Part(_, range) => range.end - range.start,
            OpenedLog::Memory(bytes) => bytes.len() as u64,
        })
    }

    /// `offset + length` must not be past [`len`](Self::len).
    pub fn window(&self, offset: u64, length: usize) -> io::Result<LogBytes> {
        match self {
            OpenedLog::Finished(file) if length >= MIN_MAPPED_BYTES => {
                // SAFETY: a mapping is unsound if its file is written or truncated. GlusterFS
                // closes a changelog before it renames it to CHANGELOG.<epoch>, and never opens it
                // again; a later rollover in the same second replaces the name, not the inode.
                // Every file that can still change is `Changing`, and is read instead.
                #[allow(unsafe_code)]
                let mapped = unsafe { MmapOptions::new().offset(offset).len(length).map(&**file) };
                mapped.map(LogBytes::Mapped).or_else(|_| read(file, offset, length))
            }
            OpenedLog::Finished(file) | OpenedLog::Changing(file) => read(file, offset, length),
            OpenedLog::Part(file, range) => read(file, range.start + offset, length),
            OpenedLog::Memory(bytes) => {
                Ok(LogBytes::Shared(bytes.clone(), offset as usize..offset as usize + length))
            }
        }
    }
}

fn read(file: &File, offset: u64, length: usize) -> io::Result<LogBytes> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(LogBytes::Read(bytes))
}

impl LogBytes {
    /// Brings a mapping into memory in one call. A disk error then shows here, and not as SIGBUS.
    pub fn load(&self) -> io::Result<()> {
        let LogBytes::Mapped(mapped) = self else { return Ok(()) };
        match mapped.advise(Advice::PopulateRead) {
            // Kernels before 5.14 do not know this advice.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            // That is no fault of the file, which can still be read a page at a time.
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Ok(()),
            result => result,
        }
    }
}

impl Deref for LogBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            LogBytes::Mapped(mapped) => mapped,
            LogBytes::Read(bytes) => bytes,
            LogBytes::Shared(bytes, range) => &bytes[range.clone()],
        }
    }
}
