//! Cutting a log into bounded pieces that each start with a record.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::{LogBytes, OpenedLog};
use super::layout::Role;
use super::{Finding, Gap, GapCause, NoteKind};
use crate::format::{Damage, Format, HEADER_BYTES, ParseError, Record, RecordKind, Records, gfid};

/// Far more than the longest record, so that every full window holds one.
pub(super) const PIECE_BYTES: usize = 2 << 20;

/// The file that records came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Origin {
    /// The brick's number among those being read, from 0.
    pub brick_number: usize,
    /// The brick, or the folder that stands for it.
    #[cfg_attr(feature = "serde", serde(with = "crate::format::serde_name::path"))]
    pub brick: Arc<Path>,
    /// The file. A member of an archive is named as if the archive were a folder.
    #[cfg_attr(feature = "serde", serde(with = "crate::format::serde_name::path"))]
    pub file: PathBuf,
    /// The rollover before this file, where that is known.
    pub opened_at: Option<u64>,
    /// The time in its name. The open changelog has none.
    pub rolled_at: Option<u64>,
}

impl Origin {
    /// An origin with no times, for records that do not come from a [`Journal`](super::Journal).
    pub fn new(brick_number: usize, file: impl Into<PathBuf>) -> Self {
        let file = file.into();
        let brick = file.as_path().into();
        Origin { brick_number, brick, file, opened_at: None, rolled_at: None }
    }

    /// Whether the file has the name of a brick's open changelog.
    pub fn is_open_changelog(&self) -> bool {
        Role::of(&self.file) == Role::Open
    }

    /// Whether the file is named as a brick names a closed changelog, perhaps compressed.
    pub fn is_closed_changelog(&self) -> bool {
        matches!(Role::of(&self.file), Role::Rolled(_))
    }

    pub(super) fn gap(&self, cause: GapCause) -> Gap {
        Gap { brick: self.brick.clone(), from: self.opened_at, to: self.rolled_at, cause }
    }

    pub(super) fn unreadable(&self, error: &io::Error) -> Gap {
        self.gap(GapCause::Unreadable { file: self.file.clone(), reason: error.to_string() })
    }
}

/// How to treat the end of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// An unfinished record there is damage.
    Closed,
    /// The file is read once while it may still grow: an unfinished record is worth a note.
    Open,
    /// The file is being followed: an unfinished record is left for later.
    Growing,
}

/// At most 2 MiB of one log file.
#[derive(Debug)]
pub struct Piece {
    pub(super) origin: Arc<Origin>,
    pub(super) bytes: LogBytes,
    pub(super) length: usize,
    pub(super) offset: u64,
    /// `None` if the format is still to be detected from the bytes.
    pub(super) format: Option<Format>,
    pub(super) ending: Ending,
}

impl Piece {
    /// The file that this is a piece of.
    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Where the piece starts in its file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The piece's size.
    pub fn size_bytes(&self) -> usize {
        self.length
    }

    /// The format, if there is one to be seen.
    pub fn format(&self) -> Option<Format> {
        self.records().format()
    }

    /// Calls `visit` with each valid record, and returns what else was found.
    #[inline]
    #[must_use = "damage must be reported"]
    pub fn parse<'a>(&'a self, mut visit: impl FnMut(Record<'a>)) -> Vec<Finding> {
        if let Err(error) = self.bytes.load() {
            return vec![Finding::Gap(self.origin.unreadable(&error))];
        }
        let mut findings = Vec::new();
        let mut records = self.records();
        let mut ends_in_name = false;
        gfid::vectorized(
            #[inline(always)]
            || {
                for item in &mut records {
                    match item {
                        Ok(record) => {
                            ends_in_name = record.change.kind() == RecordKind::Entry;
                            visit(record);
                        }
                        Err(error) => {
                            ends_in_name = false;
                            findings.push(self.finding(error));
                        }
                    }
                }
            },
        );
        let is_text = matches!(records.format(), Some(Format::Text { .. }));
        if is_text && ends_in_name && !self.bytes[..self.length].ends_with(b"\n") {
            findings.push(Finding::note(&self.origin.file, NoteKind::NoLineEnd));
        }
        findings
    }

    /// Its bytes without a header. If they cannot be read there are none, and parsing says why.
    pub(crate) fn body(&self) -> &[u8] {
        if self.bytes.load().is_err() {
            return &[];
        }
        let has_header = self.offset == 0 && matches!(self.format(), Some(Format::Raw(..)));
        let start = if has_header { self.length.min(HEADER_BYTES as usize) } else { 0 };
        &self.bytes[start..self.length]
    }

    /// Keeps this many bytes of the [`body`](Self::body), and returns the rest if there is any. A
    /// record must start there.
    pub(crate) fn split_off(&mut self, body_bytes: u64) -> Option<Piece> {
        let rest = self.body().get(usize::try_from(body_bytes).ok()?..)?;
        let (rest, format) = (Some(rest).filter(|rest| !rest.is_empty())?.to_vec(), self.format());
        self.length -= rest.len();
        Some(Piece {
            origin: self.origin.clone(),
            length: rest.len(),
            bytes: LogBytes::Read(rest),
            offset: self.offset + self.length as u64,
            format,
            ending: self.ending,
        })
    }

    fn records(&self) -> Records<'_> {
        let bytes = &self.bytes[..self.length];
        match self.format {
            Some(format) => Records::resume(bytes, format, self.offset),
            None => Records::detect(bytes, self.offset),
        }
    }

    #[cold]
    fn finding(&self, error: ParseError) -> Finding {
        let damage = match error {
            ParseError::Broken(damage) => damage,
            ParseError::Unfinished { offset } if self.ending == Ending::Open => {
                return Finding::note(&self.origin.file, NoteKind::Unfinished { offset });
            }
            ParseError::Unfinished { offset } => {
                Damage::truncated(offset, self.offset + self.length as u64)
            }
        };
        Finding::Gap(self.origin.gap(GapCause::Damaged { file: self.origin.file.clone(), damage }))
    }

    /// Drops an unfinished last record, and returns the format in which to go on.
    pub(super) fn cut_to_whole_records(&mut self) -> Option<Format> {
        let mut records = self.records();
        let whole = match records.format() {
            Some(Format::Text { .. }) => memchr::memrchr(b'\n', &self.bytes).map(|at| at + 1),
            _ => match records.by_ref().last() {
                Some(Err(ParseError::Unfinished { offset })) => {
                    Some((offset - self.offset) as usize)
                }
                _ => None,
            },
        };
        let format = records.format();
        self.length = whole.unwrap_or(self.length);
        format
    }
}

/// Hands out the pieces of one file.
#[derive(Debug)]
pub(super) struct Splitter {
    pub origin: Arc<Origin>,
    pub ending: Ending,
    content: OpenedLog,
    offset: u64,
    format: Option<Format>,
    is_done: bool,
}

impl Splitter {
    pub fn new(origin: Origin, content: OpenedLog, ending: Ending) -> Self {
        Splitter { origin: origin.into(), ending, content, offset: 0, format: None, is_done: false }
    }

    /// Whether the last piece has been handed out.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// How much has been handed out.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next_piece(&mut self) -> io::Result<Option<Piece>> {
        if self.is_done {
            return Ok(None);
        }
        let remaining = self.content.len()?.saturating_sub(self.offset);
        let is_last = remaining <= PIECE_BYTES as u64 && self.ending != Ending::Growing;
        // An empty file is a piece too, so that its missing header is reported.
        if remaining == 0 && !(is_last && self.offset == 0) {
            return Ok(None);
        }
        let length = remaining.min(PIECE_BYTES as u64) as usize;
        let mut piece = Piece {
            origin: self.origin.clone(),
            bytes: self.content.window(self.offset, length)?,
            length,
            offset: self.offset,
            format: self.format,
            ending: self.ending,
        };
        if !is_last {
            piece.bytes.load()?;
            self.format = piece.cut_to_whole_records();
            if piece.length == 0 {
                return Ok(None);
            }
        }
        self.offset += piece.length as u64;
        self.is_done = is_last;
        Ok(Some(piece))
    }
}
