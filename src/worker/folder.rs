//! The files of a state folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

use super::error::SyncError;
use super::headway::Headway;
use super::identity::Identity;
use super::request::Request;
use super::settings::{OwnEnds, Primary, Settings};
use super::snapshot::{Failure, Snapshot};
use super::v1;
use crate::backends::Target;
use crate::disk::replace_durably;
use crate::mirror::Abilities;
use crate::mirror::store::{StoreError, seal, unseal};
use crate::schema::Layout;

/// Starts every file but the database, which is of the version that `identity` says.
const HEADING: &[u8] = b"bricklog state 1\n";
pub(super) const IDENTITY: StateFile<v1::Identity> = StateFile("identity", PhantomData);
pub(super) const SNAPSHOT: StateFile<v1::Snapshot> = StateFile("status", PhantomData);
pub(super) const FAILURES: StateFile<Vec<v1::Failure>> = StateFile("failures", PhantomData);
pub(super) const SCOPE: StateFile<v1::Scope> = StateFile("scope", PhantomData);
/// With the last worker's limit on removals, and whether it was told to keep nothing.
pub(super) const REMOVALS: StateFile<(v1::Removals, (Option<v1::MaxDelete>, bool))> =
    StateFile("removals", PhantomData);
/// The hosts of a secondary's bricks.
pub(super) const HOSTS: StateFile<Vec<String>> = StateFile("hosts", PhantomData);
pub(super) const HEADWAY: StateFile<v1::Headway> = StateFile("headway", PhantomData);
pub(super) const VERIFY_HEADWAY: StateFile<v1::Headway> = StateFile("headway-verify", PhantomData);
pub(super) const SUBDIR: StateFile<Option<PathBuf>> = StateFile("subdir", PhantomData);
/// There once a failback has had this state.
pub(super) const FAILED_BACK: StateFile<bool> = StateFile("failed-back", PhantomData);
pub(super) const DATABASE: &str = "index.redb";
const REQUESTS: &str = "requests";
const LOCK: &str = "lock";

/// A worker's state, as any process sees it, whether the worker runs or not.
#[derive(Clone, Debug)]
pub struct StateFolder {
    pub(super) path: PathBuf,
}

/// A file of the folder, and its layout.
pub(super) struct StateFile<L>(pub &'static str, PhantomData<L>);

pub(super) fn encode<L: Layout>(value: &L::Value) -> Result<Vec<u8>, StoreError> {
    Ok([HEADING, &seal::<L>(HEADING, value)?].concat())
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
        matches!(self.path.join(IDENTITY.0).try_exists(), Ok(false))
    }

    /// The settings with which it was last used.
    pub fn settings(&self) -> Result<Settings, SyncError> {
        let identity = self.identity()?;
        let own_ends =
            identity.has_own_ends.then_some(OwnEnds { takes_events: identity.takes_events });
        let Identity { name, bricks, to, ssh, exclude, ignore_deletes, .. } = identity;
        let listed = || Primary::Bricks(bricks.into_iter().map(Into::into).collect());
        let name = name.map(|name| name.parse()).transpose().map_err(SyncError::unfit)?;
        let primary = name.map_or_else(listed, Primary::Volume);
        let to = Target::parse(&to).map_err(SyncError::unfit)?;
        let scope = self.read(SCOPE)?.unwrap_or_default();
        let (_, (max_delete, keeps_nothing)) = self.read(REMOVALS)?.unwrap_or_default();
        Ok(Settings {
            subdir: self.read(SUBDIR)?.flatten(),
            max_delete,
            keep: keeps_nothing.then_some(Duration::ZERO),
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

    /// The parked items, oldest first.
    pub fn failures(&self) -> Result<Vec<Failure>, SyncError> {
        self.identity()?;
        Ok(self.read(FAILURES)?.unwrap_or_default())
    }

    /// How far a running worker has got with a first sync, a comparison or a takeover, or else
    /// how far a running `verify` has.
    pub fn headway(&self) -> Option<Headway> {
        // One that is killed leaves its file behind, but no longer renews it.
        let of_verify = || {
            let age = self.path.join(VERIFY_HEADWAY.0).metadata().ok()?.modified().ok()?.elapsed();
            self.read(VERIFY_HEADWAY).ok()?.filter(|_| age.unwrap_or_default().as_secs() < 5)
        };
        self.read(HEADWAY).ok().flatten().filter(|_| self.is_in_use()).or_else(of_verify)
    }

    pub(super) fn snapshot(&self) -> Result<Snapshot, SyncError> {
        self.identity()?;
        // A read can overlap a write. If it stays unreadable, nothing is claimed until it is rewritten.
        for _ in 0..5 {
            match self.read(SNAPSHOT) {
                Err(SyncError::Corrupt { .. }) => std::thread::sleep(Duration::from_millis(5)),
                snapshot => return Ok(snapshot?.unwrap_or_default()),
            }
        }
        Ok(Snapshot::default())
    }

    /// What the last worker found that the destination can hold. A worker mends a damaged file.
    pub(super) fn abilities(&self) -> Abilities {
        self.read(SCOPE).ok().flatten().unwrap_or_default().abilities()
    }

    /// Leaves a request for the worker, and returns its file's name.
    pub(super) fn add_request(&self, request: &Request) -> Result<PathBuf, SyncError> {
        let name = Path::new(REQUESTS).join(Uuid::new_v4().to_string());
        fs::create_dir_all(self.path.join(REQUESTS)).map_err(|error| self.error(error))?;
        self.write_as::<v1::Request>(&name, request).map(|()| name)
    }

    /// The requests that are not in `taken`, which they are added to.
    pub(super) fn new_requests(&self, taken: &mut Vec<PathBuf>) -> Vec<Request> {
        let mut requests = Vec::new();
        for entry in fs::read_dir(self.path.join(REQUESTS)).into_iter().flatten().flatten() {
            let name = Path::new(REQUESTS).join(entry.file_name());
            if Uuid::try_parse_ascii(entry.file_name().as_encoded_bytes()).is_ok()
                && !taken.contains(&name)
            {
                match self.read_as::<v1::Request>(&name) {
                    Ok(request) => requests.extend(request),
                    Err(error) => tracing::warn!(%error, "a request is dropped"),
                }
                taken.push(name);
            }
        }
        requests
    }

    pub(super) fn identity(&self) -> Result<Identity, SyncError> {
        let missing =
            || SyncError::refused(&self.path, "no state is there; `bricklog sync` makes one");
        self.read(IDENTITY)?.ok_or_else(missing)
    }

    pub(super) fn error(&self, error: impl Into<StoreError>) -> SyncError {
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

    pub(super) fn read<L: Layout>(
        &self,
        file: StateFile<L>,
    ) -> Result<Option<L::Value>, SyncError> {
        self.read_as::<L>(file.0.as_ref())
    }

    pub(super) fn read_as<L: Layout>(&self, name: &Path) -> Result<Option<L::Value>, SyncError> {
        let bytes = match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                return Err(SyncError::refused(&self.path, error));
            }
            bytes => bytes.map_err(|error| self.error(error))?,
        };
        let value = match bytes.strip_prefix(HEADING) {
            Some(sealed) => unseal::<L>(HEADING, sealed).ok(),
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
        let damaged = || StoreError::Corrupt(format!("`{}` is damaged", name.display()));
        value.map(Some).ok_or_else(|| self.error(damaged()))
    }

    /// Replaces a file in one step, durably.
    pub(super) fn write<L: Layout>(
        &self,
        file: StateFile<L>,
        value: &L::Value,
    ) -> Result<(), SyncError> {
        self.write_as::<L>(file.0.as_ref(), value)
    }

    pub(super) fn write_as<L: Layout>(
        &self,
        name: &Path,
        value: &L::Value,
    ) -> Result<(), SyncError> {
        let path = self.path.join(name);
        let bytes = encode::<L>(value).map_err(|error| self.error(error))?;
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
