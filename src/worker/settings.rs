//! What to mirror, where, and how.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::controls::Controls;
use super::error::SyncError;
use crate::backends::{Ssh, Target, VolumeName};
use crate::engine::Stop;
use crate::format::Escaped;
use crate::mirror::custody::Standing;
use crate::mirror::runtime::{Runtime, System};
use crate::mirror::{
    Abilities, Counters, Ends, Excludes, MaxDelete, Rules, Scope, Tuning, Warnings,
};

/// The volume to mirror.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Primary {
    /// Any volume, with whatever bricks glusterd says that it has.
    Volume(VolumeName),
    /// Every brick of a volume that is not replicated, dispersed or sharded.
    Bricks(Vec<PathBuf>),
}

/// A worker's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The volume.
    pub primary: Primary,
    /// The mirror, or where the events go.
    pub to: Target,
    /// The folder for the worker's state.
    pub state: PathBuf,
    /// How many files are worked on at once.
    pub jobs: NonZeroUsize,
    /// Patterns to leave out. One with a slash matches the path from the volume's top, one without
    /// matches a name anywhere, and a slash at the end limits it to directories.
    pub exclude: Vec<String>,
    /// Whether to keep what is deleted on the source.
    pub ignore_deletes: bool,
    /// Whether to leave out `user.*` and `security.*` xattrs.
    pub no_xattrs: bool,
    /// Whether to leave out POSIX ACLs.
    pub no_acls: bool,
    /// Whether to leave out owners and groups, and with them files' setuid and setgid bits.
    pub no_owner: bool,
    /// Whether to take over a destination that this state does not describe. What is already right
    /// in it is kept, and what the source lacks is deleted.
    pub adopt: bool,
    /// Whether to take over from a stock geo-replication pair that has been stopped, and to keep
    /// its marks up to date.
    pub resume_georep: bool,
    /// Whether a new stream of events begins now, and not with the oldest changelog.
    pub from_now: bool,
    /// How often to scan the bricks for changes that no log tells of, such as `fallocate`.
    pub rescan: Option<Duration>,
    /// For how long the destination keeps what the mirror removes or overwrites. It remembers this,
    /// so `None` changes nothing. Zero keeps nothing, not even removals that no changelog accounts for.
    pub keep: Option<Duration>,
    /// A brake on removals.
    pub max_delete: Option<MaxDelete>,
    /// A directory of the volume that is mirrored in place of its top.
    pub subdir: Option<PathBuf>,
    /// Whether to wait while another worker holds the destination, and to take over when none does.
    pub standby: bool,
    /// Whether the volume is a promoted secondary, and the destination the primary that it mirrored.
    pub failback: bool,
    /// How other hosts are reached.
    pub ssh: Ssh,
    /// Sizes and waits.
    pub tuning: Tuning,
    /// Ends the work.
    pub stop: Stop,
    pub(super) controls: Controls,
    pub(super) counters: Arc<Counters>,
    pub(super) warnings: Arc<Warnings>,
    /// The other host by which a secondary has last been reached, if it was not by its own.
    pub(super) last_good_host: Arc<std::sync::Mutex<Option<String>>>,
    pub(crate) runtime: Arc<dyn Runtime>,
    /// Set where an embedding program brings both ends, so that `primary` and `to` are only names.
    pub(super) own_ends: Option<OwnEnds>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OwnEnds {
    pub takes_events: bool,
}

impl Settings {
    /// The defaults for these places.
    pub fn new(primary: Primary, to: impl Into<Target>, state: impl Into<PathBuf>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let controls = Controls::default();
        Settings {
            primary,
            to: to.into(),
            state: state.into(),
            jobs: NonZeroUsize::MIN.saturating_add((cores * 2).min(16) - 1),
            exclude: Vec::new(),
            ignore_deletes: false,
            no_xattrs: false,
            no_acls: false,
            no_owner: false,
            adopt: false,
            resume_georep: false,
            from_now: false,
            rescan: None,
            keep: None,
            max_delete: None,
            subdir: None,
            standby: false,
            failback: false,
            ssh: Ssh::default(),
            tuning: Tuning::default(),
            stop: Stop::default(),
            counters: controls.counters(),
            controls,
            warnings: Arc::default(),
            last_good_host: Arc::default(),
            runtime: Arc::new(System),
            own_ends: None,
        }
    }

    pub(super) fn keeps_changes(&self) -> bool {
        self.keep.is_some_and(|it| !it.is_zero())
    }

    pub(super) fn takes_events(&self) -> bool {
        self.own_ends.map_or_else(|| self.to.takes_events(), |ends| ends.takes_events)
    }

    pub(super) fn rules(&self, ends: &Ends, abilities: Abilities) -> Result<Rules, SyncError> {
        let mut excludes = Excludes::default();
        for pattern in &self.exclude {
            let shown = Escaped(pattern.as_bytes());
            excludes
                .add(pattern)
                .map_err(|why| SyncError::Refused(format!("exclude `{shown}`: {why}")))?;
        }
        if self.own_ends.is_none() {
            // A `.bricklog` that cannot be understood is mirrored like anything else.
            let standing = Standing::of_source(&*ends.source)
                .or_else(|_| ends.source.probe().map(|()| Standing::default()));
            excludes.has_own_folder = standing.map_err(SyncError::unfit)?.promoted_at().is_some();
        }
        let Settings { jobs, tuning, ignore_deletes: ignores_deletes, .. } = *self;
        let (stop, destination) = (self.stop.clone(), ends.destination.properties());
        Ok(Rules {
            counters: self.counters.clone(),
            warnings: self.warnings.clone(),
            runtime: self.runtime.clone(),
            abilities,
            knows_security_xattrs: ends.source.tells_security_xattrs(),
            scope: Scope::new(!self.no_owner, !self.no_xattrs, !self.no_acls, abilities),
            excludes,
            ignores_deletes,
            keep: self.keep,
            max_delete: self.max_delete,
            jobs,
            tuning,
            stop,
            destination,
        })
    }

    pub(super) fn resolved(mut self) -> Result<Self, SyncError> {
        if let Target::Directory(to) = &self.to {
            Target::require_local(to, "".as_ref()).map_err(SyncError::unfit)?;
        }
        let subdir = self.subdir.take().map(|path| inner_path(&path, None)).transpose()?;
        self.subdir =
            subdir.filter(|path| !path.is_empty()).map(|path| OsString::from_vec(path).into());
        let mut paths = vec![&mut self.state];
        if let Target::Directory(to) | Target::Jsonl(to) = &mut self.to {
            paths.push(to);
        }
        if let Primary::Bricks(bricks) = &mut self.primary {
            paths.extend(bricks);
        }
        for path in paths {
            *path = resolve(path)?;
        }
        Ok(self)
    }

    /// The destination, for messages.
    pub(super) fn to_shown(&self) -> PathBuf {
        self.to.to_os_string().into()
    }
}

/// An absolute path with no links in it. Its end need not exist yet.
pub(crate) fn resolve(path: &Path) -> Result<PathBuf, SyncError> {
    if path.as_os_str().to_string_lossy().contains("://") {
        return Err(SyncError::refused(path, "expected a local directory"));
    }
    let absolute = std::path::absolute(path).map_err(|error| SyncError::refused(path, error))?;
    let mut resolved = PathBuf::new();
    for part in absolute.components() {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(part),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}

/// A path from a tree's top, as names joined by `/`. It may be typed with the mirror's own path before it.
pub(crate) fn inner_path(typed: &Path, mirror: Option<&Target>) -> Result<Vec<u8>, SyncError> {
    let top = match mirror {
        Some(Target::Directory(top) | Target::RemoteDirectory(_, top)) => {
            std::path::absolute(top).ok()
        }
        _ => None,
    };
    let path = top.and_then(|top| typed.strip_prefix(top).ok()).unwrap_or(typed);
    let names = path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    let names = Vec::from_iter(names.filter(|name| !matches!(*name, b"" | b".")));
    match names.contains(&&b".."[..]) {
        true => Err(SyncError::refused(typed, "a path must not have `..`")),
        false => Ok(names.join(&b'/')),
    }
}
