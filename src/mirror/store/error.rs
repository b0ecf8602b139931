//! Why the store cannot be used.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Corrupt(String),
    /// The destination could not be flushed, so nothing was committed.
    #[error(transparent)]
    Flush(io::Error),
}

/// redb may panic on a damaged page, unless the whole file was checked first.
pub(super) fn guarded<T>(call: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
    result.unwrap_or_else(|_| Err(StoreError::Corrupt("a page cannot be read".into())))
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        StoreError::Corrupt(format!("a value cannot be decoded: {error}"))
    }
}

macro_rules! from_redb {
    ($($error:ident)*) => {$(
        impl From<redb::$error> for StoreError {
            fn from(error: redb::$error) -> Self {
                use io::ErrorKind::{InvalidData, UnexpectedEof};
                match error.into() {
                    redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                        StoreError::Io(error)
                    }
                    error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => {
                        StoreError::Io(io::Error::other(error.to_string()))
                    }
                    error => StoreError::Corrupt(error.to_string()),
                }
            }
        }
    )*};
}

from_redb!(DatabaseError StorageError TableError TransactionError CommitError);
