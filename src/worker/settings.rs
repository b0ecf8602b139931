//! What to mirror, where, and how.

use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::SyncError;
use crate::backends::{Directory, GlusterSource, VolumeName};
use crate::engine::Stop;
use crate::format::Escaped;
use crate::mirror::{Ends, Excludes, Rules, Source, Tuning};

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
    /// The mirror's directory.
    pub to: PathBuf,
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
    /// Sizes and waits.
    pub tuning: Tuning,
    /// Ends the work.
    pub stop: Stop,
}

impl Settings {
    /// The defaults for these places.
    pub fn new(primary: Primary, to: impl Into<PathBuf>, state: impl Into<PathBuf>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Settings {
            primary,
            to: to.into(),
            state: state.into(),
            jobs: NonZeroUsize::MIN.saturating_add((cores * 2).min(16) - 1),
            exclude: Vec::new(),
            ignore_deletes: false,
            adopt: false,
            tuning: Tuning::default(),
            stop: Stop::default(),
        }
    }

    pub(super) fn rules(&self) -> Result<Rules, SyncError> {
        let mut excludes = Excludes::default();
        for pattern in &self.exclude {
            let shown = Escaped(pattern.as_bytes());
            excludes
                .add(pattern)
                .map_err(|why| SyncError::Refused(format!("exclude `{shown}`: {why}")))?;
        }
        let Settings { jobs, tuning, ignore_deletes: ignores_deletes, .. } = *self;
        Ok(Rules { excludes, ignores_deletes, jobs, tuning, stop: self.stop.clone() })
    }

    pub(super) fn resolved(mut self) -> Result<Self, SyncError> {
        let mut paths = vec![&mut self.to, &mut self.state];
        if let Primary::Bricks(bricks) = &mut self.primary {
            paths.extend(bricks);
        }
        for path in paths {
            *path = resolve(path)?;
        }
        Ok(self)
    }

    /// Refuses places that lie in one another.
    fn check_places(&self, bricks: &[PathBuf]) -> Result<(), SyncError> {
        for (path, what) in [(&self.to, "destination"), (&self.state, "state")] {
            let given = bricks.iter().find(|brick| path.starts_with(brick));
            if let Some(brick) =
                given.map(PathBuf::as_path).or_else(|| Directory::enclosing_brick(path))
            {
                let why = format!("the {what} lies inside the brick {}", Escaped::path(brick));
                return Err(SyncError::refused(path, why));
            }
        }
        match bricks.iter().chain([&self.state]).find(|it| it.starts_with(&self.to)) {
            Some(inner) => Err(SyncError::refused(
                inner,
                "it lies inside the destination, and would be deleted",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn connect(&self) -> Result<Ends, SyncError> {
        let source = match &self.primary {
            Primary::Volume(name) => GlusterSource::named(name),
            Primary::Bricks(bricks) => GlusterSource::of_bricks(bricks),
        };
        let source = source.map_err(SyncError::unfit)?;
        let bricks = source.replica_sets().into_iter().flat_map(|set| set.bricks);
        let local = bricks.filter(|brick| brick.is_absolute()).map(|brick| resolve(&brick));
        self.check_places(&local.collect::<Result<Vec<_>, _>>()?)?;
        for (path, what) in [(&self.to, "destination"), (&self.state, "state")] {
            if source.is_mounted_at(path) {
                return Err(SyncError::refused(
                    path,
                    format!("the {what} lies on the volume itself"),
                ));
            }
        }
        Ok(Ends { source: Arc::new(source), destination: Arc::new(Directory::new(&self.to)) })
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
