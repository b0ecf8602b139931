//! The files of a state folder.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::settings::OwnEnds;
use super::{Primary, Settings, SyncError};
use crate::backends::{Ssh, Target, VolumeName};
use crate::disk::replace_durably;
use crate::mirror::Scope;
use crate::mirror::state::{StateError, seal, unseal};

/// Starts every file but the database, which is of the version that `identity` says.
const HEADING: &[u8] = b"bricklog state 1\n";
pub(super) const IDENTITY: &str = "identity";
pub(super) const DATABASE: &str = "index.redb";
pub(super) const SNAPSHOT: &str = "status";
pub(super) const FAILURES: &str = "failures";
pub(super) const SCOPE: &str = "scope";
pub(super) const REQUESTS: &str = "requests";
const LOCK: &str = "lock";

/// A worker's state, as any process sees it, whether the worker runs or not.
#[derive(Clone, Debug)]
pub struct StateFolder {
    pub(super) path: PathBuf,
}

/// What a state belongs to, and the settings of its last worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub state: Uuid,
    pub volume: Uuid,
    /// Whether the database and the destination have been set up for it.
    pub is_established: bool,
    /// Its name, unless its bricks were listed.
    pub name: Option<VolumeName>,
    pub bricks: Vec<OsString>,
    pub to: OsString,
    pub takes_events: bool,
    pub has_own_ends: bool,
    pub ssh: Ssh,
    pub exclude: Vec<String>,
    pub ignore_deletes: bool,
}

impl Identity {
    /// A new one, not yet established.
    pub fn of(settings: &Settings, volume: Uuid) -> Self {
        let (name, bricks) = match &settings.primary {
            Primary::Volume(name) => (Some(name.clone()), Vec::new()),
            Primary::Bricks(bricks) => (None, bricks.iter().map(Into::into).collect()),
        };
        Identity {
            state: Uuid::new_v4(),
            volume,
            is_established: false,
            name,
            bricks,
            to: settings.to.to_os_string(),
            takes_events: settings.takes_events(),
            has_own_ends: settings.own_ends.is_some(),
            ssh: settings.ssh.clone(),
            exclude: settings.exclude.clone(),
            ignore_deletes: settings.ignore_deletes,
        }
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, StateError> {
    Ok([HEADING, &seal(HEADING, value)?].concat())
}

impl StateFolder {
    /// The state in the folder `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        StateFolder { path: path.into() }
    }

    /// Whether a worker holds it.
    pub fn is_in_use(&self) -> bool {
        let lock = File::open(self.path.join(LOCK));
        lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether a worker has yet to make it.
    pub fn is_missing(&self) -> bool {
        matches!(self.path.join(IDENTITY).try_exists(), Ok(false))
    }

    /// The settings with which it was last used.
    pub fn settings(&self) -> Result<Settings, SyncError> {
        let identity = self.identity()?;
        let own_ends =
            identity.has_own_ends.then_some(OwnEnds { takes_events: identity.takes_events });
        let Identity { name, bricks, to, ssh, exclude, ignore_deletes, .. } = identity;
        let listed = || Primary::Bricks(bricks.into_iter().map(Into::into).collect());
        let primary = name.map_or_else(listed, Primary::Volume);
        let to = Target::parse(&to).map_err(SyncError::unfit)?;
        let scope = self.read::<Scope>(SCOPE)?.unwrap_or_default();
        Ok(Settings {
            no_xattrs: !scope.user_xattrs,
            no_acls: !scope.acls,
            no_owner: !scope.owners,
            ssh,
            exclude,
            ignore_deletes,
            own_ends,
            ..Settings::new(primary, to, &self.path)
        })
    }

    /// Which metadata the last worker mirrored. A worker mends the file if it is damaged.
    pub(super) fn scope(&self) -> Scope {
        self.read(SCOPE).ok().flatten().unwrap_or_default()
    }

    pub(super) fn identity(&self) -> Result<Identity, SyncError> {
        let missing =
            || SyncError::refused(&self.path, "no state is there; `bricklog sync` makes one");
        self.read(IDENTITY)?.ok_or_else(missing)
    }

    pub(super) fn error(&self, error: impl Into<StateError>) -> SyncError {
        SyncError::of_state(&self.path, error)
    }

    /// Makes the folder if need be, and becomes its one writer until the file is closed.
    pub(super) fn lock(&self) -> Result<File, SyncError> {
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(self.path.join(REQUESTS))?;
            File::options().create(true).append(true).open(self.path.join(LOCK))
        };
        let lock = open().map_err(|error| SyncError::refused(&self.path, error))?;
        // A reader holds it for an instant to see if anyone does, and a killed worker takes a moment.
        for _ in 0..100 {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(self.error(error)),
            }
        }
        Err(SyncError::Busy { state: self.path.clone() })
    }

    pub(super) fn read<T: DeserializeOwned>(
        &self,
        name: impl AsRef<Path>,
    ) -> Result<Option<T>, SyncError> {
        let bytes = match fs::read(self.path.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                return Err(SyncError::refused(&self.path, error));
            }
            bytes => bytes.map_err(|error| self.error(error))?,
        };
        let value = match bytes.strip_prefix(HEADING) {
            Some(sealed) => unseal(HEADING, sealed).ok(),
            None if bytes
                .strip_prefix(b"bricklog state ")
                .is_some_and(|it| it.first().is_some_and(u8::is_ascii_digit)) =>
            {
                return Err(SyncError::refused(
                    &self.path,
                    "it was written by a later version of bricklog",
                ));
            }
            None => None,
        };
        let damaged = || StateError::Corrupt(format!("`{}` is damaged", name.as_ref().display()));
        value.map(Some).ok_or_else(|| self.error(damaged()))
    }

    /// Replaces a file in one step, durably.
    pub(super) fn write(
        &self,
        name: impl AsRef<Path>,
        value: &impl Serialize,
    ) -> Result<(), SyncError> {
        let path = self.path.join(name);
        let bytes = encode(value).map_err(|error| self.error(error))?;
        replace_durably(&path.with_extension("new"), &path, &bytes)
            .map_err(|error| self.error(error))
    }

    pub(super) fn remove(&self, name: impl AsRef<Path>) -> Result<(), SyncError> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.error(error)),
            _ => Ok(()),
        }
    }
}
