//! What a mirror remembers, in one redb file. Changes stay in memory until they are committed.

mod backlog;
mod index;
mod table;

use std::io;
use std::path::Path;

use redb::{Database, ReadableDatabase};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use uuid::Uuid;

pub(crate) use backlog::{Cause, Depth, Item, Needs, Trouble, Waiting};
pub(crate) use index::{HOLDING, Record};
use table::{AnyTable, Table};

use super::{Dirent, Part};

const CACHE_BYTES: usize = 96 << 20;

/// Why the state cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StateError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Corrupt(String),
}

pub(crate) struct State {
    /// Parent and name, to the inode.
    names: Table<Uuid>,
    /// Inode, parent and name: the same the other way round.
    places: Table<()>,
    inodes: Table<Record>,
    stamps: Table<Uuid>,
    /// The versions of the parts that were copied, for files that have parts.
    parts: Table<Vec<Part>>,
    /// Where each directory may have been moved since the last commit.
    moves: Table<Vec<Dirent>>,
    /// Directories whose children have yet to be compared.
    unlisted: Table<Depth>,
    waiting: Table<Waiting>,
    /// Single values, by name.
    notes: Table<ByteBuf>,
    /// Last, so that its readers are dropped before it.
    database: Database,
}

impl State {
    /// `checks_all` reads the whole file first. Each row is checked as it is read in any case.
    pub fn open(path: &Path, checks_all: bool) -> Result<Self, StateError> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(checks_all);
        let mut state = State {
            names: Table::new("names"),
            places: Table::new("places"),
            inodes: Table::new("inodes"),
            stamps: Table::new("stamps"),
            parts: Table::new("parts"),
            moves: Table::new("moves"),
            unlisted: Table::new("unlisted"),
            waiting: Table::new("waiting"),
            notes: Table::new("notes"),
            database: guarded(|| Ok(builder.create(path)?))?,
        };
        guarded(|| state.reload())?;
        Ok(state)
    }

    fn tables(&mut self) -> [&mut dyn AnyTable; 9] {
        let State { names, places, inodes, stamps, parts, moves, unlisted, waiting, notes, .. } =
            self;
        [names, places, inodes, stamps, parts, moves, unlisted, waiting, notes]
    }

    pub fn changed_rows(&mut self) -> usize {
        self.tables().iter().map(|table| table.changed_rows()).sum()
    }

    /// Durable once it returns. After an error the state must be opened again.
    pub fn commit(&mut self) -> Result<(), StateError> {
        if self.changed_rows() == 0 {
            return Ok(());
        }
        guarded(|| {
            let transaction = self.database.begin_write()?;
            self.tables().into_iter().try_for_each(|table| table.write(&transaction))?;
            transaction.commit()?;
            self.reload()
        })
    }

    fn reload(&mut self) -> Result<(), StateError> {
        let transaction = self.database.begin_read()?;
        self.tables().into_iter().try_for_each(|table| table.reload(&transaction))
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StateError> {
        self.notes.get(name.as_bytes())?.map(|bytes| Ok(postcard::from_bytes(&bytes)?)).transpose()
    }

    pub fn set_note(&mut self, name: &str, value: &impl Serialize) -> Result<(), StateError> {
        let bytes = ByteBuf::from(postcard::to_stdvec(value)?);
        if self.notes.get(name.as_bytes())?.as_ref() != Some(&bytes) {
            self.notes.set(name.as_bytes(), bytes);
        }
        Ok(())
    }
}

/// redb may panic on a damaged page, unless the whole file was checked first.
fn guarded<T>(call: impl FnOnce() -> Result<T, StateError>) -> Result<T, StateError> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
    result.unwrap_or_else(|_| Err(StateError::Corrupt("a page cannot be read".into())))
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

/// A value's bytes, and a checksum of them and of its key.
pub(crate) fn seal(key: &[u8], value: &impl Serialize) -> Result<Vec<u8>, StateError> {
    let mut bytes = postcard::to_stdvec(value)?;
    bytes.extend(checksum(key, &bytes));
    Ok(bytes)
}

/// Bytes after the checksum are ignored.
pub(crate) fn unseal<T: DeserializeOwned>(key: &[u8], bytes: &[u8]) -> Result<T, StateError> {
    let (value, rest) = postcard::take_from_bytes(bytes)?;
    let is_sound = rest.starts_with(&checksum(key, &bytes[..bytes.len() - rest.len()]));
    is_sound.then_some(value).ok_or_else(|| StateError::Corrupt("a checksum is wrong".into()))
}

fn gfid_at(key: &[u8]) -> Result<Uuid, StateError> {
    let bytes =
        key.first_chunk().ok_or_else(|| StateError::Corrupt("a key is too short".into()))?;
    Ok(Uuid::from_bytes(*bytes))
}

impl From<postcard::Error> for StateError {
    fn from(error: postcard::Error) -> Self {
        StateError::Corrupt(format!("a value cannot be decoded: {error}"))
    }
}

macro_rules! from_redb {
    ($($error:ident)*) => {$(
        impl From<redb::$error> for StateError {
            fn from(error: redb::$error) -> Self {
                use io::ErrorKind::{InvalidData, UnexpectedEof};
                match error.into() {
                    redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                        StateError::Io(error)
                    }
                    error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => {
                        StateError::Io(io::Error::other(error.to_string()))
                    }
                    error => StateError::Corrupt(error.to_string()),
                }
            }
        }
    )*};
}

from_redb!(DatabaseError StorageError TableError TransactionError CommitError);
