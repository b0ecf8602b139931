//! The HTIME index: a NUL-terminated path for each rollover.
//!
//! Only the file name of each path is used, since the brick may have been moved or copied.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::u64;
use nom::combinator::{all_consuming, value};

use super::{Damage, Expected, ParseError};

/// The last second of the year 9999. Anything later is not a rollover's time.
pub(crate) const MAX_EPOCH: u64 = 253_402_207_200;

/// GlusterFS's default time between rollovers.
pub(crate) const USUAL_ROLLOVER_SECONDS: u64 = 15;

/// One rollover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollover {
    /// When it happened, in seconds since 1970 on the brick's clock.
    pub epoch: u64,
    /// False for an interval with no records, which leaves no file.
    pub has_file: bool,
    /// The offset in the index of the next entry.
    pub end: u64,
}

/// The entries in `input`, which starts at `offset` of an index. Damaged ones are reported and
/// skipped; the last may be unfinished.
pub fn rollovers(input: &[u8], offset: u64) -> impl Iterator<Item = Result<Rollover, ParseError>> {
    let mut rest = input;
    let mut end = offset;
    std::iter::from_fn(move || {
        let start = end;
        if rest.is_empty() {
            return None;
        }
        let Some(length) = memchr::memchr(0, rest) else {
            rest = &[];
            return Some(Err(ParseError::Unfinished { offset: start }));
        };
        let path = &rest[..length];
        let rollover = entry(path);
        // A block of zeros is one stretch of damage, not one for each byte.
        let nuls = match rollover {
            Some(_) => 1,
            None => rest[length..].iter().take_while(|&&byte| byte == 0).count(),
        };
        let taken = rest.split_off(..length + nuls)?;
        end = end.saturating_add(taken.len() as u64);
        Some(rollover.map(|(has_file, epoch)| Rollover { epoch, has_file, end }).ok_or_else(|| {
            ParseError::Broken(Damage::new(start, end - start, start, Expected::IndexEntry, taken))
        }))
    })
}

fn entry(path: &[u8]) -> Option<(bool, u64)> {
    let name = path.rsplit(|&byte| byte == b'/').next()?;
    let has_file = alt((value(true, tag("CHANGELOG.")), value(false, tag("changelog."))));
    let parsed: nom::IResult<_, _, ()> = all_consuming((has_file, u64)).parse(name);
    parsed.ok().map(|(_, entry)| entry).filter(|&(_, epoch)| epoch <= MAX_EPOCH)
}
