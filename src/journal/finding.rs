//! What a reader must be told besides the records.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Utc;
use crate::format::{Damage, Escaped};

/// Something found while reading.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// Changes may be missing from the log.
    Gap(Gap),
    /// Nothing is known to be missing.
    Note(Note),
}

/// A time in which a brick's log may be incomplete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The brick, or the folder that stands for it.
    pub brick: Arc<Path>,
    /// When it starts, where that is known.
    pub from: Option<u64>,
    /// When it ends, where that is known.
    pub to: Option<u64>,
    /// Why.
    pub cause: GapCause,
}

/// Why a log may be incomplete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's fields are described with it")]
pub enum GapCause {
    /// The changelog was switched off, and on again: there is a second index.
    ChangelogOff,
    /// Rollovers within one second overwrote the file of `epoch`, `times` times.
    Overwritten { epoch: u64, times: u64 },
    /// The brick restarted within the second of a rollover, which overwrote the file of `epoch`.
    OverwrittenAtRestart { epoch: u64 },
    /// `count` files that the index lists are not there, from the one of `first_epoch` on.
    Missing { first_epoch: u64, count: u64 },
    /// Part of a changelog or index is damaged.
    Damaged { file: PathBuf, damage: Damage },
    /// A file or archive could not be read to its end.
    Unreadable { file: PathBuf, reason: String },
    /// A rollover is earlier than the one before it.
    ClockWentBack,
    /// The brick was restarted. An operation in flight may have been done and not logged.
    BrickRestart,
    /// The index no longer holds the place that had been read up to.
    IndexReplaced,
    /// The range that was asked for starts before the history does.
    BeforeHistory,
    /// Another host has found the gap, and says `what` it is.
    Reported { what: String },
    /// The brick may have failed to write some records to the file of `epoch`, as on a full disk.
    WriteFailed { epoch: u64 },
}

/// A remark about a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// The file.
    pub file: PathBuf,
    /// What is remarked.
    pub kind: NoteKind,
}

/// The remarks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoteKind {
    /// The open changelog ends in mid-record.
    Unfinished {
        /// Where that record starts.
        offset: u64,
    },
    /// A text log's last line holds a name and has no line end.
    NoLineEnd,
    /// The file lies beside a brick's own changelogs and would repeat them.
    LeftOut,
    /// A time range was given, and the file's name holds no time.
    NoTime,
    /// Files in a folder or archive were passed over as no changelogs. The note names one of them.
    Skipped {
        /// How many.
        files: u64,
    },
}

impl Finding {
    /// Whether records are known or likely to be missing. A brick restart alone does not count.
    pub fn is_loss(&self) -> bool {
        matches!(self, Finding::Gap(gap) if gap.cause != GapCause::BrickRestart)
    }

    pub(super) fn note(file: &Path, kind: NoteKind) -> Self {
        Finding::Note(Note { file: file.into(), kind })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Finding::Gap(gap) => gap.fmt(f),
            Finding::Note(note) => note.fmt(f),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.cause {
            GapCause::Damaged { .. } | GapCause::Unreadable { .. } => {
                return write!(f, "damage: {}", self.cause);
            }
            GapCause::BrickRestart => "restart",
            _ => "gap",
        };
        write!(f, "{label}: {}: ", Escaped::path(&self.brick))?;
        match (self.from.map(Utc), self.to.map(Utc)) {
            (Some(from), Some(to)) => write!(f, "{from} to {to}: ")?,
            (Some(from), None) => write!(f, "after {from}: ")?,
            (None, Some(to)) => write!(f, "before {to}: ")?,
            (None, None) => {}
        }
        self.cause.fmt(f)
    }
}

impl fmt::Display for GapCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            GapCause::Reported { what } => f.write_str(what),
            GapCause::ChangelogOff => f.write_str("the changelog was off (a new HTIME starts)"),
            GapCause::Overwritten { epoch, times } => write!(
                f,
                "CHANGELOG.{epoch} is listed {} times in HTIME: all but the last were overwritten",
                times + 1
            ),
            GapCause::OverwrittenAtRestart { epoch } => write!(
                f,
                "CHANGELOG.{epoch} was overwritten: the brick restarted in the second of a rollover"
            ),
            GapCause::WriteFailed { epoch } => write!(
                f,
                "the brick may have failed to write to CHANGELOG.{epoch}: was its disk full?"
            ),
            GapCause::Missing { first_epoch, count: 1 } => {
                write!(f, "CHANGELOG.{first_epoch} is listed in HTIME but missing")
            }
            GapCause::Missing { first_epoch, count } => write!(
                f,
                "CHANGELOG.{first_epoch} and {} more are listed in HTIME but missing",
                count - 1
            ),
            GapCause::Damaged { file, damage } => write!(f, "{}: {damage}", Escaped::path(file)),
            GapCause::Unreadable { file, reason } => {
                write!(f, "{}: {}", Escaped::path(file), Escaped(reason.as_bytes()))
            }
            GapCause::ClockWentBack => f.write_str("the brick's clock went backwards"),
            GapCause::BrickRestart => {
                f.write_str("the brick restarted; the file that HTIME omits was read")
            }
            GapCause::IndexReplaced => f.write_str("HTIME was removed, cut short or replaced"),
            GapCause::BeforeHistory => f.write_str("the range starts before the history does"),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "note: {}: ", Escaped::path(&self.file))?;
        match self.kind {
            NoteKind::Unfinished { offset } => {
                write!(f, "the open changelog is unfinished from offset {offset}")
            }
            NoteKind::NoLineEnd => {
                f.write_str("the last line has no line end, so its name may be cut short")
            }
            NoteKind::LeftOut => {
                f.write_str("left out beside a brick's own changelogs; name it to read it")
            }
            NoteKind::NoTime => f.write_str("its name holds no time, so it is read in any range"),
            NoteKind::Skipped { files: ..=1 } => f.write_str("skipped, as it is no changelog"),
            NoteKind::Skipped { files } => {
                write!(f, "one of {files} files that were skipped as no changelogs")
            }
        }
    }
}
