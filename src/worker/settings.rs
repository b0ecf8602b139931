//! What to mirror, where, and how.

use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::SyncError;
use crate::backends::{
    Directory, GlusterDestination, GlusterSource, Pair, RemoteDestination, Ssh, Target, VolumeName,
};
use crate::engine::Stop;
use crate::format::Escaped;
use crate::mirror::{Destination, Ends, Excludes, Rules, Source, Tuning};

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
    /// The mirror.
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
    /// Whether to take over a destination that this state does not describe. What is already right
    /// in it is kept, and what the source lacks is deleted.
    pub adopt: bool,
    /// Whether to take over from a stock geo-replication pair that has been stopped, and to keep
    /// its marks up to date.
    pub resume_georep: bool,
    /// How other hosts are reached.
    pub ssh: Ssh,
    /// Sizes and waits.
    pub tuning: Tuning,
    /// Ends the work.
    pub stop: Stop,
}

impl Settings {
    /// The defaults for these places.
    pub fn new(primary: Primary, to: impl Into<Target>, state: impl Into<PathBuf>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Settings {
            primary,
            to: to.into(),
            state: state.into(),
            jobs: NonZeroUsize::MIN.saturating_add((cores * 2).min(16) - 1),
            exclude: Vec::new(),
            ignore_deletes: false,
            adopt: false,
            resume_georep: false,
            ssh: Ssh::default(),
            tuning: Tuning::default(),
            stop: Stop::default(),
        }
    }

    pub(super) fn rules(&self, ends: &Ends) -> Result<Rules, SyncError> {
        let mut excludes = Excludes::default();
        for pattern in &self.exclude {
            let shown = Escaped(pattern.as_bytes());
            excludes
                .add(pattern)
                .map_err(|why| SyncError::Refused(format!("exclude `{shown}`: {why}")))?;
        }
        let Settings { jobs, tuning, ignore_deletes: ignores_deletes, .. } = *self;
        let (stop, destination) = (self.stop.clone(), ends.destination.properties());
        Ok(Rules { excludes, ignores_deletes, jobs, tuning, stop, destination })
    }

    pub(super) fn resolved(mut self) -> Result<Self, SyncError> {
        let mut paths = vec![&mut self.state];
        if let Target::Directory(to) = &mut self.to {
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

    /// Refuses places that lie in one another.
    fn check_places(&self, source: &GlusterSource) -> Result<(), SyncError> {
        let bricks = source.replica_sets().into_iter().flat_map(|set| set.bricks);
        let bricks = bricks.filter(|brick| brick.is_absolute()).map(|brick| resolve(&brick));
        let bricks = bricks.collect::<Result<Vec<_>, _>>()?;
        let to = if let Target::Directory(to) = &self.to { Some(to) } else { None };
        for (path, what) in
            to.map(|to| (to, "destination")).into_iter().chain([(&self.state, "state")])
        {
            let given = bricks.iter().find(|brick| path.starts_with(brick));
            if let Some(brick) =
                given.map(PathBuf::as_path).or_else(|| Directory::enclosing_brick(path))
            {
                let why = format!("the {what} lies inside the brick {}", Escaped::path(brick));
                return Err(SyncError::refused(path, why));
            }
            if source.is_mounted_at(path) {
                return Err(SyncError::refused(
                    path,
                    format!("the {what} lies on the volume itself"),
                ));
            }
        }
        let is_inside = |path: &&PathBuf| to.is_some_and(|to| path.starts_with(to));
        bricks.iter().chain([&self.state]).find(is_inside).map_or(Ok(()), |inner| {
            Err(SyncError::refused(inner, "it lies inside the destination, and would be deleted"))
        })
    }

    fn open_destination(&self) -> std::io::Result<Arc<dyn Destination>> {
        Ok(match &self.to {
            Target::Directory(path) => Arc::new(Directory::new(path)),
            Target::Volume(name) => Arc::new(GlusterDestination::open(name)?),
            Target::RemoteDirectory(login, path) => {
                Arc::new(RemoteDestination::directory(&self.ssh, login, path)?)
            }
            Target::RemoteVolume(login, name) => {
                Arc::new(RemoteDestination::volume(&self.ssh, login, name)?)
            }
        })
    }

    /// Also returns the stock pair, if one is to be resumed.
    pub(super) fn connect(&self) -> Result<(Ends, Option<Pair>), SyncError> {
        let source = match &self.primary {
            Primary::Volume(name) => GlusterSource::named(name, &self.ssh),
            Primary::Bricks(bricks) => GlusterSource::of_bricks(bricks),
        };
        let source = source.map_err(SyncError::unfit)?;
        self.check_places(&source)?;
        let destination = self.open_destination().map_err(SyncError::unfit)?;
        let secondary = destination.properties().volume;
        if secondary == Some(source.volume()) {
            return Err(SyncError::refused(&self.to_shown(), "it is the volume itself"));
        }
        let pair = match (&self.to, secondary) {
            _ if !self.resume_georep => None,
            (Target::Volume(name) | Target::RemoteVolume(_, name), secondary) => {
                let unknown =
                    || SyncError::refused(&self.to_shown(), "its glusterd does not tell its ID");
                Some(Pair::new(&source, secondary.ok_or_else(unknown)?, name.volume()))
            }
            _ => {
                let why = "--resume-georep takes a gluster:// or gluster+ssh:// destination";
                return Err(SyncError::refused(&self.to_shown(), why));
            }
        };
        pair.iter().try_for_each(Pair::require_stopped).map_err(SyncError::unfit)?;
        Ok((Ends { source: Arc::new(source), destination }, pair))
    }
}

/// An absolute path with no links in it. Its end need not exist yet.
fn resolve(path: &Path) -> Result<PathBuf, SyncError> {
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
