//! The fields of a brick's records: the leaves of the grammar in `raw`.
//!
//! Nearly all of the parser's time is spent here, so they are written for speed. A number, a name
//! and a path each take the NUL that ends them.

use nom::{Mode, OutputMode, PResult, Parser};
use uuid::Uuid;

use super::error::{FieldMismatch, Parsed, expect, mismatch, unfinished};
use super::{Expected, MAX_NAME_BYTES, MAX_PATH_BYTES, Name, gfid};

/// A parser of bytes whose error names the field that was wrong.
pub(super) trait Grammar<'a, T>:
    Parser<&'a [u8], Output = T, Error = FieldMismatch>
{
}

impl<'a, T, P: Parser<&'a [u8], Output = T, Error = FieldMismatch>> Grammar<'a, T> for P {}

/// Makes a parser of a function. nom does that by itself, but leaves a call in between, and the
/// vector code of [`gfid::decode`] is inlined only if the whole grammar is.
#[inline(always)]
pub(super) fn inlined<'a, T>(parse: impl Fn(&'a [u8]) -> Parsed<'a, T>) -> impl Grammar<'a, T> {
    Inlined(parse)
}

struct Inlined<F>(F);

impl<'a, T, F: Fn(&'a [u8]) -> Parsed<'a, T>> Parser<&'a [u8]> for Inlined<F> {
    type Output = T;
    type Error = FieldMismatch;

    #[inline(always)]
    fn process<M: OutputMode>(&mut self, input: &'a [u8]) -> PResult<M, &'a [u8], T, Self::Error> {
        match self.0(input) {
            Ok((rest, output)) => Ok((rest, M::Output::bind(|| output))),
            Err(nom::Err::Error(wrong)) => Err(nom::Err::Error(M::Error::bind(|| wrong))),
            Err(nom::Err::Failure(wrong)) => Err(nom::Err::Failure(wrong)),
            Err(nom::Err::Incomplete(needed)) => Err(nom::Err::Incomplete(needed)),
        }
    }
}

#[inline(always)]
pub(super) fn byte<'a>(wanted: u8, expected: Expected) -> impl Grammar<'a, ()> {
    inlined(
        #[inline(always)]
        move |input| match input.split_first() {
            Some((&found, rest)) if found == wanted => Ok((rest, ())),
            Some(_) => mismatch(input, expected),
            None => unfinished(),
        },
    )
}

#[inline(always)]
pub(super) fn nul<'a>() -> impl Grammar<'a, ()> {
    byte(0, Expected::Nul)
}

#[inline(always)]
pub(super) fn gfid<'a, const IS_BINARY: bool>() -> impl Grammar<'a, Uuid> {
    inlined(
        #[inline(always)]
        |input| if IS_BINARY { binary_gfid(input) } else { ascii_gfid(input) },
    )
}

#[inline(always)]
fn binary_gfid(input: &[u8]) -> Parsed<'_, Uuid> {
    let Some((bytes, rest)) = input.split_first_chunk() else { return unfinished() };
    Ok((rest, Uuid::from_bytes(*bytes)))
}

#[inline(always)]
pub(super) fn ascii_gfid(input: &[u8]) -> Parsed<'_, Uuid> {
    match input.split_first_chunk() {
        Some((text, rest)) => match gfid::decode(text) {
            Some(gfid) => Ok((rest, gfid)),
            None => mismatch(input, Expected::Gfid),
        },
        None if gfid::could_begin(input) => unfinished(),
        None => mismatch(input, Expected::Gfid),
    }
}

#[inline(always)]
pub(super) fn number<'a, const IS_BINARY: bool>() -> impl Grammar<'a, u32> {
    inlined(
        #[inline(always)]
        |input| if IS_BINARY { binary_number(input) } else { decimal_number(input) },
    )
}

#[inline(always)]
fn binary_number(input: &[u8]) -> Parsed<'_, u32> {
    let number = expect(Expected::Number, nom::number::streaming::le_u32);
    nom::sequence::terminated(number, nul()).parse(input)
}

#[inline(always)]
fn decimal_number(input: &[u8]) -> Parsed<'_, u32> {
    const MAX_DIGITS: usize = 10;
    let mut value = 0u64;
    for (digits, &byte) in input.iter().enumerate() {
        match (byte, u32::try_from(value)) {
            (b'0'..=b'9', _) if digits < MAX_DIGITS => value = value * 10 + u64::from(byte - b'0'),
            (0, Ok(value)) if digits > 0 => return Ok((&input[digits + 1..], value)),
            _ => return mismatch(input, Expected::Number),
        }
    }
    unfinished()
}

#[inline(always)]
pub(super) fn file_name<'a>() -> impl Grammar<'a, Name<'a>> {
    inlined(
        #[inline(always)]
        |input| {
            let window = &input[..input.len().min(MAX_NAME_BYTES + 1)];
            match memchr::memchr2(0, b'/', window) {
                Some(end) if input[end] == 0 && !matches!(&input[..end], b"" | b"." | b"..") => {
                    Ok((&input[end + 1..], Name::new(&input[..end])))
                }
                None if window.len() <= MAX_NAME_BYTES => unfinished(),
                _ => mismatch(input, Expected::Name),
            }
        },
    )
}

#[inline(always)]
pub(super) fn path<'a>() -> impl Grammar<'a, Name<'a>> {
    inlined(|input| {
        let window = &input[..input.len().min(MAX_PATH_BYTES + 1)];
        match memchr::memchr(0, window) {
            Some(end) => Ok((&input[end + 1..], Name::new(&input[..end]))),
            None if window.len() <= MAX_PATH_BYTES => unfinished(),
            None => mismatch(input, Expected::DeletedPath),
        }
    })
}
