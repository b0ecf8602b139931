//! Why a worker cannot start or go on.

use std::io;
use std::path::{Path, PathBuf};

use crate::format::Escaped;
use crate::mirror::Halt;
use crate::mirror::store::StoreError;

/// A reason to stop. One item's failure is not: that is parked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum SyncError {
    /// The settings, the bricks or the destination are not fit to be used. Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// Another process is writing to the state.
    #[error("{}: another worker is using this state", Escaped::path(state))]
    Busy { state: PathBuf },
    /// The state is damaged, and the mirror itself is not.
    #[error(
        "{}: the state is corrupt ({reason}); run `bricklog sync` with --adopt to rebuild it from \
         the mirror, which copies only what differs (a stream of events then begins anew)",
        Escaped::path(state)
    )]
    Corrupt { state: PathBuf, reason: String },
    /// The source, the destination or the state's disk is out of order. A later try may work.
    #[error("{0}")]
    Outage(String),
    /// A stop was requested.
    #[error("stopped before the work was done")]
    Stopped,
}

impl SyncError {
    pub(super) fn refused(path: &Path, why: impl std::fmt::Display) -> Self {
        SyncError::Refused(format!("{}: {why}", Escaped::path(path)))
    }

    pub(super) fn unfit(error: impl std::fmt::Display) -> Self {
        SyncError::Refused(error.to_string())
    }

    /// A server that cannot be reached is an outage, even at the start.
    pub(super) fn of_destination(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotConnected => SyncError::Outage(error.to_string()),
            _ => SyncError::unfit(error),
        }
    }

    pub(super) fn of_state(state: &Path, error: impl Into<StoreError>) -> Self {
        match error.into() {
            StoreError::Corrupt(reason) => SyncError::Corrupt { state: state.into(), reason },
            StoreError::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                SyncError::refused(state, "permission denied (only root can read the state)")
            }
            StoreError::Flush(error) => SyncError::of_halt(state, Halt::Destination(error)),
            StoreError::Io(error) => {
                SyncError::Outage(format!("{}: {error}", Escaped::path(state)))
            }
        }
    }

    pub(super) fn of_halt(state: &Path, halt: Halt) -> Self {
        match halt {
            Halt::Store(error) => SyncError::of_state(state, error),
            Halt::Stopped => SyncError::Stopped,
            outage => SyncError::Outage(outage.to_string()),
        }
    }
}
