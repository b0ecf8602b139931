//! Why a journal cannot be read at all.

use std::io;
use std::path::{Path, PathBuf};

use super::MAX_UNPACKED_BYTES;
use super::archive::MAX_MEMBER_HEADER_BYTES;
use crate::format::{Escaped, MAX_PATH_BYTES};

/// A reason to stop. Damage and gaps are not: they are [`Finding`](super::Finding)s.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum JournalError {
    #[error("{}: {error}", Escaped::path(path))]
    Io { path: PathBuf, error: io::Error },
    #[error("{}: permission denied (only root can read a brick's changelogs)", Escaped::path(path))]
    NeedsRoot { path: PathBuf },
    #[error("{}: not a GlusterFS changelog: it looks like {looks_like}", Escaped::path(path))]
    WrongKind { path: PathBuf, looks_like: &'static str },
    #[error("{}: holds no changelogs (is `changelog.changelog` on?)", Escaped::path(path))]
    NoChangelogs { path: PathBuf },
    #[error(
        "{}: more than {} MiB would be held in memory; unpack it into a folder and give that",
        Escaped::path(path),
        MAX_UNPACKED_BYTES >> 20
    )]
    TooLarge { path: PathBuf },
    #[error(
        "{}: only a brick, its changelogs folder or its open CHANGELOG can be followed",
        Escaped::path(path)
    )]
    NotLive { path: PathBuf },
    #[error(
        "{}: the name or header of a member is too long: the limits are {} KiB and {} MiB",
        Escaped::path(path),
        MAX_PATH_BYTES >> 10,
        MAX_MEMBER_HEADER_BYTES >> 20
    )]
    HeaderTooLarge { path: PathBuf },
    #[error(
        "{}: out of memory while unpacking it; unpack it into a folder and give that",
        Escaped::path(path)
    )]
    OutOfMemory { path: PathBuf },
    #[error("no brick is called {}; the others are:{}", Escaped::path(name), listed(bricks))]
    NoSuchBrick { name: PathBuf, bricks: Vec<PathBuf> },
    #[error(
        "the cursor has the brick {}, which is not among the paths; if it has left the volume, \
         remove its line from the cursor",
        Escaped::path(brick)
    )]
    CursorBrickMissing { brick: PathBuf },
    #[error(
        "{}: a pipe, or a file with no time in its name, can have no cursor",
        Escaped::path(path)
    )]
    NoTime { path: PathBuf },
}

impl JournalError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |error| match error.kind() {
            io::ErrorKind::PermissionDenied => JournalError::NeedsRoot { path: path.into() },
            _ => JournalError::Io { path: path.into(), error },
        }
    }
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| format!("\n  {}", Escaped::path(path))).collect()
}

/// Turns "not found" into `None`.
pub(super) fn if_found<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, JournalError> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(JournalError::at(path)),
    }
}
