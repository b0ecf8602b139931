//! Where one list of changes ended, so that the next starts exactly there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self};
use std::io::{self};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use crate::atlas::{Window, WindowScope};
use crate::disk::{rename_durably, replace_durably};
use crate::format::htime::MAX_EPOCH;
use crate::format::{Escaped, percent_decoded, push_percent_encoded};
use crate::journal::{Finding, Gap, GapCause, History, Journal, Origin};

const HEADING: &[u8] = b"bricklog cursor 1\n";
const ENDING: &[u8] = b"end\n";

/// A position in the history of each brick. It is never inside a changelog, nor past an open one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    positions: BTreeMap<PathBuf, BrickPosition>,
}

/// Two times are needed, because an empty interval and a changelog can roll over in the same
/// second. With one, that changelog would be skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct BrickPosition {
    last_file: u64,
    last_rollover: u64,
}

/// Why a cursor cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum CursorError {
    #[error("{}: {error}", Escaped::path(path))]
    Io { path: PathBuf, error: io::Error },
    #[error("{}: not a cursor, or a damaged one", Escaped::path(path))]
    Damaged { path: PathBuf },
    #[error(
        "the cursor has the brick {}, which is not among the paths; if it has left the volume, \
         remove its line from the cursor",
        Escaped::path(brick)
    )]
    BrickMissing { brick: PathBuf },
    #[error("{}: its name holds no time, so a cursor cannot pass it", Escaped::path(file))]
    NoTime { file: PathBuf },
}

impl Cursor {
    /// The position just before the changelogs of `part`; see [`Journal::open_with_whole`].
    pub fn before(part: &Journal, whole: &Journal) -> Self {
        let since = part.range().since.unwrap_or(0);
        let position = |history: &History| {
            let earlier = history.files().filter_map(|it| it.rolled_at).filter(|&at| at < since);
            let last_rollover = since.saturating_sub(1);
            (history.key(), BrickPosition { last_file: earlier.max().unwrap_or(0), last_rollover })
        };
        Cursor { positions: whole.histories().iter().map(position).collect() }
    }

    /// The position after the last closed changelog of `part`, unless `self` is further.
    pub fn advanced_through(&self, part: &Journal) -> Self {
        let position = |history: &History| {
            let old = self.position_of(history);
            let last_file =
                history.files().filter_map(|it| it.rolled_at).fold(old.last_file, u64::max);
            let newest = history.span().map_or(0, |(_, last)| last);
            let newest = newest.min(part.range().until.unwrap_or(u64::MAX));
            (
                history.key(),
                BrickPosition {
                    last_file,
                    last_rollover: newest.max(last_file).max(old.last_rollover),
                },
            )
        };
        Cursor { positions: part.histories().iter().map(position).collect() }
    }

    /// The changelogs of `whole` from here to `end`, and the gaps between them.
    pub fn window_to(&self, end: &Cursor, whole: &Journal) -> Result<Window, CursorError> {
        let given: Vec<PathBuf> = whole.histories().iter().map(History::key).collect();
        if let Some(brick) = self.positions.keys().find(|brick| !given.contains(brick)) {
            return Err(CursorError::BrickMissing { brick: brick.clone() });
        }
        let (mut scopes, mut findings) = (HashMap::new(), whole.findings_without_brick().to_vec());
        for history in whole.histories() {
            let (from, to) = (self.position_of(history), end.position_of(history));
            for origin in history.files() {
                scopes.insert(origin.file.clone(), scope(origin, from, to)?);
            }
            let is_between = |gap: &Gap| {
                // These two causes can lose records in the very second that the cursor has reached,
                // so a gap that ends in that second counts too.
                let may_repeat =
                    matches!(gap.cause, GapCause::ClockWentBack | GapCause::Overwritten { .. });
                gap.to.is_none_or(|at| at + u64::from(may_repeat) > from.last_rollover)
                    && gap.from.is_none_or(|at| at <= to.last_rollover)
            };
            let gaps =
                history.findings().filter(|it| matches!(it, Finding::Gap(gap) if is_between(gap)));
            findings.extend(gaps.cloned());
            if from.last_rollover > 0 {
                findings.extend(history.gap_before(from.last_rollover + 1));
            }
        }
        Ok(Window { scopes, findings: Some(findings), bytes_before: Vec::new() })
    }

    /// The time up to which a brick's changelogs have been listed, if it is one of the cursor's.
    pub fn reached(&self, history: &History) -> Option<u64> {
        self.positions.get(&history.key()).map(|position| position.last_rollover)
    }

    /// A brick that has joined since is read from its start.
    fn position_of(&self, history: &History) -> BrickPosition {
        self.positions.get(&history.key()).copied().unwrap_or_default()
    }

    /// Reads a cursor; `None` if there is no such file.
    pub fn load(path: &Path) -> Result<Option<Self>, CursorError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| CursorError::Io { path: path.into(), error })?,
        };
        let entry = |line: &[u8]| {
            let mut words = line.strip_suffix(b"\n")?.splitn(3, |&byte| byte == b' ');
            let mut number =
                || str::from_utf8(words.next()?).ok()?.parse().ok().filter(|&it| it <= MAX_EPOCH);
            let position = BrickPosition { last_file: number()?, last_rollover: number()? };
            Some((OsString::from_vec(percent_decoded(words.next()?)?).into(), position))
        };
        let lines = bytes.strip_prefix(HEADING).and_then(|rest| rest.strip_suffix(ENDING));
        let positions =
            lines.and_then(|it| it.split_inclusive(|&byte| byte == b'\n').map(entry).collect());
        positions
            .map(|positions| Some(Cursor { positions }))
            .ok_or_else(|| CursorError::Damaged { path: path.into() })
    }

    /// Stores it beside the cursor at `path`, for [`commit`](Self::commit).
    pub fn propose(&self, path: &Path) -> Result<(), CursorError> {
        let mut bytes = HEADING.to_vec();
        for (brick, BrickPosition { last_file, last_rollover }) in &self.positions {
            bytes.extend_from_slice(format!("{last_file} {last_rollover} ").as_bytes());
            push_percent_encoded(&mut bytes, brick.as_os_str().as_bytes());
            bytes.push(b'\n');
        }
        bytes.extend_from_slice(ENDING);
        let (draft, proposal) = (beside(path, ".pre.new"), Cursor::proposal_path(path));
        replace_durably(&draft, &proposal, &bytes)
            .map_err(|error| CursorError::Io { path: proposal, error })
    }

    /// Where the end of the last list waits to be committed.
    pub fn proposal_path(path: &Path) -> PathBuf {
        beside(path, ".pre")
    }

    /// Moves the cursor at `path` to what was last proposed. Returns false if nothing was.
    pub fn commit(path: &Path) -> Result<bool, CursorError> {
        let proposal = Cursor::proposal_path(path);
        // Fails if the file at `path` is not a cursor, so that an unrelated file is not
        // overwritten.
        Cursor::load(path)?;
        if Cursor::load(&proposal)?.is_none() {
            return Ok(false);
        }
        rename_durably(&proposal, path)
            .map_err(|error| CursorError::Io { path: path.into(), error })?;
        Ok(true)
    }
}

/// The open changelog counts as after the window. A brick logs only an inode's first write in each
/// changelog, so listing it now would miss later writes.
fn scope(
    origin: &Origin,
    from: BrickPosition,
    to: BrickPosition,
) -> Result<WindowScope, CursorError> {
    Ok(match origin.rolled_at {
        Some(at) if at <= from.last_file => WindowScope::Before,
        Some(at) if at <= to.last_file => WindowScope::Within,
        None if !origin.is_open_changelog() => {
            return Err(CursorError::NoTime { file: origin.file.clone() });
        }
        _ => WindowScope::After,
    })
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
