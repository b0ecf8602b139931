//! Choosing and deleting a brick's oldest changelogs.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Hold;
use crate::format::Escaped;
use crate::journal::{Finding, Gap, GapCause, History};

/// Which changelogs of one brick can be deleted, and which consumers need the rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pruning {
    /// What no consumer needs.
    pub free: Amount,
    /// What is old enough, and needed.
    pub held: Amount,
    /// Each consumer, and how much of what is old enough it needs.
    pub holds: Vec<(Hold, Amount)>,
    files: Vec<PathBuf>,
}

/// Some changelogs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Amount {
    /// How many.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The times in the names of the first and the last.
    pub span: Option<(u64, u64)>,
}

/// Why pruning did not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum PruneError {
    #[error("{}: {error}", Escaped::path(path))]
    Io { path: PathBuf, error: io::Error },
    #[error("{}: {error}; the {deleted} older changelogs are deleted", Escaped::path(path))]
    Stopped { path: PathBuf, error: io::Error, deleted: usize },
}

impl PruneError {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| PruneError::Io { path: path.into(), error }
    }
}

struct Candidate {
    path: PathBuf,
    epoch: u64,
    /// The latest time that the history had shown by then: more than `epoch` if a clock went back.
    latest: u64,
    bytes: u64,
}

impl Amount {
    fn of(files: &[Candidate]) -> Self {
        let span = files.first().zip(files.last()).map(|(first, last)| (first.epoch, last.epoch));
        Amount { files: files.len() as u64, bytes: files.iter().map(|it| it.bytes).sum(), span }
    }
}

impl Pruning {
    /// Looks at the changelogs that were closed before `before`. Only the oldest can go, so that
    /// what is left has no hole.
    pub fn plan(history: &History, before: u64, holds: Vec<Hold>) -> Result<Self, PruneError> {
        let mut old = candidates(history)?;
        old.truncate(old.partition_point(|file| file.latest < before));
        let unneeded =
            |hold: &Hold| old.partition_point(|file| hold.needs.is_ok_and(|it| file.latest < it));
        let (free, held) = old.split_at(holds.iter().map(unneeded).min().unwrap_or(old.len()));
        Ok(Pruning {
            free: Amount::of(free),
            held: Amount::of(held),
            holds: holds
                .iter()
                .map(|hold| (hold.clone(), Amount::of(&old[unneeded(hold)..])))
                .collect(),
            files: free.iter().map(|file| file.path.clone()).collect(),
        })
    }

    /// Deletes the changelogs that no consumer needs, oldest first. HTIME is left alone: the brick
    /// has it open, and readers store byte offsets into it.
    pub fn delete(&self) -> Result<(), PruneError> {
        for (deleted, path) in self.files.iter().enumerate() {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(PruneError::Stopped { path: path.clone(), error, deleted });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn candidates(history: &History) -> Result<Vec<Candidate>, PruneError> {
    let clock_jump = |finding: &Finding| match finding {
        Finding::Gap(Gap { cause: GapCause::ClockWentBack, from, to, .. }) => from.zip(*to),
        _ => None,
    };
    let clock_jumps: Vec<(u64, u64)> = history.findings().filter_map(clock_jump).collect();
    let (mut files, mut latest) = (Vec::new(), 0);
    for origin in history.files().filter(|origin| origin.is_closed_changelog()) {
        let (path, Some(epoch)) = (origin.file.clone(), origin.rolled_at) else { continue };
        // If the clock went back, some times occurred twice, and a consumer's position among them
        // is ambiguous. Such a file is kept until the consumer has passed them all.
        let repeated = clock_jumps.iter().filter(|(from, to)| (from..=to).contains(&&epoch));
        latest = repeated.map(|&(_, to)| to).fold(latest.max(epoch), u64::max);
        match fs::symlink_metadata(&path) {
            Ok(metadata) => files.push(Candidate { path, epoch, latest, bytes: metadata.len() }),
            // It is in an archive.
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
            Err(error) => return Err(PruneError::Io { path, error }),
        }
    }
    Ok(files)
}
