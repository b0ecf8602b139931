//! A file of JSON Lines as an outlet. A restart truncates it to the length that was last committed,
//! so each event is in it exactly once.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::backends::posix::at;
use crate::events::{Event, Outlet, Receipt, Resumed};

/// How many bytes at the end of the file a receipt's checksum covers. They hold an event's ID, so a
/// replaced file is noticed.
const CHECKED_BYTES: u64 = 256;

/// A local file that events are appended to.
#[derive(Debug)]
pub struct JsonlFile {
    path: PathBuf,
    /// The open file and its length.
    open: Mutex<Option<(File, u64)>>,
}

fn receipt(file: &File, position: u64) -> io::Result<Receipt> {
    let mut last = vec![0; position.min(CHECKED_BYTES) as usize];
    file.read_exact_at(&mut last, position - position.min(CHECKED_BYTES))?;
    Ok(Receipt { position, check: crc32fast::hash(&last).into() })
}

fn replaced() -> io::Error {
    io::Error::other(
        "it has been moved, cut or written to by something else; put it back, or give --adopt to \
         go on at the end of what is there",
    )
}

/// It unlocks first, since a process that another thread is just starting has the descriptor too.
fn close(open: &mut Option<(File, u64)>) {
    open.take().map(|(file, _)| file.unlock());
}

impl Drop for JsonlFile {
    fn drop(&mut self) {
        close(self.open.get_mut().unwrap_or_else(PoisonError::into_inner));
    }
}

impl JsonlFile {
    /// The file at `path`, which is made when it is first resumed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        JsonlFile { path: path.into(), open: Mutex::default() }
    }

    fn with_file<T>(
        &self,
        work: impl FnOnce(&mut Option<(File, u64)>) -> io::Result<T>,
    ) -> io::Result<T> {
        work(&mut self.open.lock().unwrap_or_else(PoisonError::into_inner)).map_err(at(&self.path))
    }

    fn length(&self) -> io::Result<u64> {
        match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Ok(metadata) if !metadata.is_file() => Err(io::Error::other("it is no regular file")),
            metadata => Ok(metadata?.len()),
        }
    }

    fn open_from(&self, last: Option<Receipt>) -> io::Result<(File, u64)> {
        if self.length()? < last.map_or(0, |last| last.position) {
            return Err(replaced());
        }
        let folder = self.path.parent().filter(|it| !it.as_os_str().is_empty());
        let folder = folder.unwrap_or(".".as_ref());
        std::fs::create_dir_all(folder)?;
        // Not world-readable, since the events reveal the volume's file names.
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o640).open(&self.path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another worker is writing to it"),
            TryLockError::Error(error) => error,
        })?;
        let mut last_byte = *b"\n";
        match last {
            Some(last) if receipt(&file, last.position)? != last => return Err(replaced()),
            Some(last) => file.set_len(last.position)?,
            None => _ = file.read_at(&mut last_byte, self.length()?.saturating_sub(1))?,
        }
        if last_byte != *b"\n" {
            file.write_all(b"\n")?;
        }
        file.sync_all().and_then(|()| File::open(folder)?.sync_all())?;
        Ok((file, self.length()?))
    }
}

impl Outlet for JsonlFile {
    fn is_taken(&self) -> io::Result<bool> {
        Ok(self.length().map_err(at(&self.path))? > 0)
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        self.with_file(|open| {
            close(open);
            let (file, length) = open.insert(self.open_from(last)?);
            Ok(Resumed { receipt: receipt(file, *length)?, has_lost: false })
        })
    }

    fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt> {
        self.with_file(|open| {
            let (file, length) = open.as_mut().ok_or(io::ErrorKind::NotConnected)?;
            let mut writer = BufWriter::with_capacity(256 << 10, &*file);
            for event in events {
                writer.write_all(event.json).and_then(|()| writer.write_all(b"\n"))?;
                *length += event.json.len() as u64 + 1;
            }
            writer.flush().and_then(|()| file.sync_data())?;
            receipt(file, *length)
        })
        .and_then(|receipt| self.probe().map(|()| receipt))
    }

    fn probe(&self) -> io::Result<()> {
        self.with_file(|open| {
            let Some((file, length)) = open else { return Ok(()) };
            let (held, named) = (file.metadata()?, self.path.metadata().map_err(|_| replaced())?);
            let is_same =
                (held.dev(), held.ino(), *length) == (named.dev(), named.ino(), named.len());
            is_same.then_some(()).ok_or_else(replaced)
        })
    }
}
