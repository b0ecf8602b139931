//! What can be wrong with the input.

use std::fmt;

use super::{Escaped, MAX_LINE_BYTES, MAX_NAME_BYTES, MAX_PATH_BYTES};

/// Why the next bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// The input ends inside a record or the header. That is normal for the open changelog.
    #[error("offset {offset}: the input ends in mid-record")]
    Unfinished {
        /// Where the unfinished part starts.
        offset: u64,
    },
    /// No further input could make these bytes a record. Parsing goes on after them.
    #[error(transparent)]
    Broken(Damage),
}

/// A stretch of bytes that had to be skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Where the skipped bytes start.
    pub offset: u64,
    /// How many bytes lie between there and the next valid record.
    pub skipped_bytes: u64,
    /// Where the first wrong field starts.
    pub found_at: u64,
    /// What should have been there.
    pub expected: Expected,
    found: [u8; Damage::SAMPLE_BYTES],
    found_len: u8,
}

/// The part of the grammar that did not match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`Display` describes each")]
pub enum Expected {
    Header,
    Version,
    Encoding,
    RecordType,
    Gfid,
    Nul,
    Number,
    EntryFop,
    Fop,
    Slash,
    Name,
    DeletedPath,
    LineEnd,
    ShorterLine,
    RestOfRecord,
    IndexEntry,
}

impl Damage {
    const SAMPLE_BYTES: usize = 40;

    pub(crate) fn new(
        offset: u64,
        skipped_bytes: u64,
        found_at: u64,
        expected: Expected,
        found: &[u8],
    ) -> Self {
        let length = found.len().min(Self::SAMPLE_BYTES);
        let mut sample = [0; Self::SAMPLE_BYTES];
        sample[..length].copy_from_slice(&found[..length]);
        Damage { offset, skipped_bytes, found_at, expected, found: sample, found_len: length as u8 }
    }

    /// A file that can no longer grow, and whose last record starts at `offset` but is not whole.
    pub(crate) fn truncated(offset: u64, end: u64) -> Self {
        let expected = if offset == 0 { Expected::Header } else { Expected::RestOfRecord };
        Damage::new(offset, end - offset, end, expected, b"")
    }

    /// The first bytes at [`found_at`](Self::found_at); none at the end of the input.
    pub fn found(&self) -> &[u8] {
        &self.found[..usize::from(self.found_len)]
    }
}

impl std::error::Error for Damage {}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {}: expected {}, found ", self.found_at, self.expected)?;
        match self.found() {
            [] => f.write_str("the end")?,
            found => write!(f, "\"{}\"", Escaped(found))?,
        }
        write!(f, "; skipped {} bytes from offset {}", self.skipped_bytes, self.offset)
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Expected::Header => "a changelog header",
            Expected::Version => "version v1.0, v1.1 or v1.2",
            Expected::Encoding => "encoding 1 or 2",
            Expected::RecordType => "a record type (E, M or D)",
            Expected::Gfid => "a GFID",
            Expected::Nul => "a NUL byte",
            Expected::Number => "a 32-bit number",
            Expected::EntryFop => "an operation on a name",
            Expected::Fop => "an operation",
            Expected::Slash => "a slash after the parent's GFID",
            Expected::Name => return write!(f, "a file name of at most {MAX_NAME_BYTES} bytes"),
            Expected::DeletedPath => return write!(f, "a path of at most {MAX_PATH_BYTES} bytes"),
            Expected::LineEnd => "the end of the line",
            Expected::ShorterLine => return write!(f, "a line of at most {MAX_LINE_BYTES} bytes"),
            Expected::RestOfRecord => "the rest of the record",
            Expected::IndexEntry => "the path of a changelog",
        })
    }
}

/// The parsers' own error: small, because it travels through the hot path.
#[derive(Clone, Copy, Debug)]
pub(super) struct FieldMismatch {
    /// How many bytes of the input were left at the wrong field.
    pub remaining: usize,
    pub expected: Expected,
}

pub(super) type Parsed<'a, T> = nom::IResult<&'a [u8], T, FieldMismatch>;

#[inline]
pub(super) fn mismatch<'a, T>(at: &[u8], expected: Expected) -> Parsed<'a, T> {
    Err(nom::Err::Error(FieldMismatch { remaining: at.len(), expected }))
}

#[inline]
pub(super) fn unfinished<'a, T>() -> Parsed<'a, T> {
    Err(nom::Err::Incomplete(nom::Needed::Unknown))
}

/// Runs one of nom's own parsers, and names what it wanted if it fails.
#[inline(always)]
pub(super) fn expect<'a, T>(
    expected: Expected,
    mut parser: impl nom::Parser<&'a [u8], Output = T, Error = ()>,
) -> impl FnMut(&'a [u8]) -> Parsed<'a, T> {
    move |input| {
        let remaining = input.len();
        parser.parse(input).map_err(|error| error.map(|()| FieldMismatch { remaining, expected }))
    }
}

impl nom::error::ParseError<&[u8]> for FieldMismatch {
    fn from_error_kind(input: &[u8], _: nom::error::ErrorKind) -> Self {
        FieldMismatch { remaining: input.len(), expected: Expected::RestOfRecord }
    }

    fn append(_: &[u8], _: nom::error::ErrorKind, other: Self) -> Self {
        other
    }
}
