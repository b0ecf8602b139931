//! Choosing some of the bricks in an archive or folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::JournalError;
use super::layout::{brick_of, history_folder};

/// More bricks than this are not listed in an error.
const MAX_LISTED: usize = 100;

/// Files are chosen as they are found, so that the other bricks take no memory.
#[derive(Debug, Default)]
pub(super) struct Choice {
    /// Each name that was asked for, and whether a brick has had it.
    names: Vec<(PathBuf, bool)>,
    /// The current path, if that leads into an archive.
    inside: Option<PathBuf>,
    passed_over: BTreeSet<PathBuf>,
    /// Whether the current path has a changelog that was not chosen.
    has_others: bool,
}

/// Whether the parts of `name` are among those of `brick`, in a row.
fn is_called(brick: &Path, name: &Path) -> bool {
    brick.ancestors().any(|start| start.ends_with(name))
}

impl Choice {
    pub fn of(names: &[PathBuf]) -> Self {
        // A brick's absolute path on its host is a relative one in an archive.
        let relative = |name: &PathBuf| (name.strip_prefix("/").unwrap_or(name).into(), false);
        Choice { names: names.iter().map(relative).collect(), ..Choice::default() }
    }

    pub fn begin_path(&mut self, inside: Option<&Path>) {
        (self.inside, self.has_others) = (inside.map(Into::into), false);
    }

    pub fn covers(&self, file: &Path) -> bool {
        let brick = brick_of(history_folder(file));
        self.inside.as_ref().is_none_or(|inside| file.starts_with(inside))
            && (self.names.is_empty() || self.names.iter().any(|(name, _)| is_called(brick, name)))
    }

    /// Like [`covers`](Self::covers) for a changelog, whose brick is noted for the errors below.
    pub fn takes(&mut self, file: &Path) -> bool {
        if self.names.is_empty() && self.inside.is_none() {
            return true;
        }
        let (brick, is_covered) = (brick_of(history_folder(file)), self.covers(file));
        for (name, is_found) in &mut self.names {
            *is_found |= is_covered && is_called(brick, name);
        }
        if !is_covered && self.passed_over.len() < MAX_LISTED {
            self.passed_over.insert(brick.into());
        }
        self.has_others |= !is_covered;
        is_covered
    }

    /// Says why `path` has given no changelog. It is no error if it has only other bricks than
    /// those that were named.
    pub fn explain_nothing(&self, path: &Path) -> Result<(), JournalError> {
        match &self.inside {
            _ if !self.has_others => Err(JournalError::NoChangelogs { path: path.into() }),
            Some(inside) => Err(self.no_such_brick(inside)),
            None => Ok(()),
        }
    }

    pub fn check_names(&self) -> Result<(), JournalError> {
        let unknown = self.names.iter().find(|(_, is_found)| !is_found);
        unknown.map_or(Ok(()), |(name, _)| Err(self.no_such_brick(name)))
    }

    fn no_such_brick(&self, name: &Path) -> JournalError {
        let bricks = self.passed_over.iter().cloned().collect();
        JournalError::NoSuchBrick { name: name.into(), bricks }
    }
}
