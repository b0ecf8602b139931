//! Where a replay resumes, and the text that stores it. No I/O.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Write as _};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::{char, u64};
use nom::combinator::{all_consuming, opt, rest, value, verify};
use nom::multi::many0;
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser};

use crate::format::htime::MAX_EPOCH;
use crate::format::percent_decoded;
use crate::journal::{History, JournalError, Position};

const HEADING: &str = "bricklog replay cursor 1";
const ENDING: &str = "end";

/// How far a replay has got in the log of each brick. The default is the start of every log.
///
/// Store it as the text that `to_string` gives and `parse` reads: about a hundred bytes of ASCII
/// for each brick, and its path. Every later release reads that text. serde stores the same text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) bricks: BTreeMap<PathBuf, BrickCursor>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct BrickCursor {
    pub at: Point,
    /// Where the next batch is to end, because a sink may have begun on it.
    pub batch_end: Option<Point>,
}

/// A place between two records of one brick.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Point {
    /// The last rollover before it.
    pub position: Position,
    /// How many bytes of records lie between that rollover and the place.
    pub bytes: u64,
    /// Their hash, or 0 for none. An open changelog has no name to tell it by, and a crash of its
    /// host can leave other records in their place.
    pub hash: u64,
}

/// Text that is not a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseCursorError {
    /// It does not begin as one.
    #[error("not a cursor of a replay, which begins with `{HEADING}`")]
    OtherText,
    /// This line, counted from 1, is wrong or missing.
    #[error("the cursor is damaged at line {0}")]
    Damaged(usize),
}

impl Cursor {
    /// Whether nothing has been read yet.
    pub fn is_at_start(&self) -> bool {
        self.starts_like(&Cursor::default())
    }

    /// Whether it was given to a sink at the beginning of the batch that follows `committed`.
    #[cfg(feature = "cli")]
    pub(crate) fn repeats_batch_of(&self, committed: &Cursor) -> bool {
        !self.bricks.is_empty() && self.starts_like(committed)
    }

    /// Whether both resume at the same records.
    fn starts_like(&self, other: &Cursor) -> bool {
        let at = |cursor: &Cursor, brick| cursor.bricks.get(brick).cloned().unwrap_or_default().at;
        self.bricks.keys().chain(other.bricks.keys()).all(|it| at(self, it) == at(other, it))
    }

    /// The time of the last rollover that it has passed in a history, if it knows that brick.
    #[cfg(feature = "cli")]
    pub(crate) fn reached(&self, history: &History) -> Option<u64> {
        self.bricks.get(&history.key()).map(|brick| brick.at.position.epoch().unwrap_or(0))
    }

    /// Its part for each history. A brick that it does not know is read from its start.
    pub(super) fn of_histories(
        &self,
        histories: &[History],
    ) -> Result<Vec<(PathBuf, BrickCursor)>, JournalError> {
        let keys: Vec<PathBuf> = histories.iter().map(History::key).collect();
        if let Some(brick) = self.bricks.keys().find(|brick| !keys.contains(brick)) {
            return Err(JournalError::CursorBrickMissing { brick: brick.clone() });
        }
        let part = |key: PathBuf| (key.clone(), self.bricks.get(&key).cloned().unwrap_or_default());
        Ok(keys.into_iter().map(part).collect())
    }

    /// The cursor that makes the batch from here to `end` again.
    pub(super) fn with_batch_to(&self, end: &Cursor) -> Cursor {
        let bricks = end.bricks.iter().map(|(key, end)| {
            let at = self.bricks.get(key).cloned().unwrap_or_default().at;
            (key.clone(), BrickCursor { at, batch_end: Some(end.at.clone()) })
        });
        Cursor { bricks: bricks.collect() }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}")?;
        for (brick, BrickCursor { at, batch_end }) in &self.bricks {
            write!(f, "{at}")?;
            batch_end.iter().try_for_each(|end| write!(f, "..{end}"))?;
            f.write_char(' ')?;
            for &byte in brick.as_os_str().as_bytes() {
                match byte {
                    b'!'..=b'~' if byte != b'%' => f.write_char(byte.into())?,
                    _ => write!(f, "%{byte:02X}")?,
                }
            }
            f.write_char('\n')?;
        }
        writeln!(f, "{ENDING}")
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Point { position: at, bytes, hash } = self;
        for time in [at.epoch, at.last_file, at.newest_file, at.index, at.index_epoch] {
            match time {
                Some(time) => write!(f, "{time},")?,
                None => f.write_str("-,")?,
            }
        }
        write!(f, "{},{bytes},{hash}", at.index_offset)?;
        at.unlisted_seen.iter().try_for_each(|time| write!(f, ",{time}"))
    }
}

fn point(input: &str) -> IResult<&str, Point, ()> {
    let number = |most: u64| verify(u64, move |&number| number <= most);
    let time = || terminated(alt((number(MAX_EPOCH).map(Some), value(None, char('-')))), char(','));
    let size = || terminated(number(i64::MAX as u64), char(','));
    let (input, (epoch, last_file, newest_file, index, index_epoch)) =
        (time(), time(), time(), time(), time()).parse(input)?;
    let (input, (index_offset, bytes, hash, unlisted_seen)) =
        (size(), size(), u64, many0(preceded(char(','), number(MAX_EPOCH)))).parse(input)?;
    let position =
        Position { index, index_offset, index_epoch, epoch, last_file, newest_file, unlisted_seen };
    Ok((input, Point { position, bytes, hash }))
}

fn brick_line(line: &str) -> Option<(PathBuf, BrickCursor)> {
    let fields = (point, opt(preceded(tag(".."), point)), preceded(char(' '), rest));
    let (_, (at, batch_end, brick)) = all_consuming(fields).parse(line).ok()?;
    let brick = OsString::from_vec(percent_decoded(brick.as_bytes())?);
    Some((brick.into(), BrickCursor { at, batch_end }))
}

/// Empty text is the default cursor, so a sink that has stored nothing yet needs no case of its own.
impl FromStr for Cursor {
    type Err = ParseCursorError;

    fn from_str(text: &str) -> Result<Self, ParseCursorError> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let mut lines = lines.filter(|(_, line)| !line.is_empty());
        let mut cursor = Cursor::default();
        match lines.next() {
            None => return Ok(cursor),
            Some((_, HEADING)) => {}
            Some(_) => return Err(ParseCursorError::OtherText),
        }
        while let Some((number, line)) = lines.next() {
            if line == ENDING && lines.next().is_none() {
                return Ok(cursor);
            }
            let (brick, at) = brick_line(line).ok_or(ParseCursorError::Damaged(number))?;
            if cursor.bricks.insert(brick, at).is_some() {
                return Err(ParseCursorError::Damaged(number));
            }
        }
        Err(ParseCursorError::Damaged(text.lines().count() + 1))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Cursor {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.to_string())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Cursor {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}
