//! The grammar of a brick's own records. Both encodings share it, and differ in two kinds of field.
//!
//! These are streaming parsers: they report `Incomplete` only while more input could still help.

use nom::Parser;
use nom::number::streaming::le_u32;
use uuid::Uuid;

use super::error::{Parsed, expect, mismatch, unfinished};
use super::{
    Change, Entry, Expected, Fop, MAX_NAME_BYTES, MAX_PATH_BYTES, Meta, Mode, Name, Ownership,
    Place, Version, gfid,
};

pub(super) const ASCII: bool = false;
pub(super) const BINARY: bool = true;

#[inline(always)]
pub(super) fn record<const IS_BINARY: bool>(
    input: &[u8],
    version: Version,
) -> Parsed<'_, (Uuid, Change<'_>)> {
    let Some((&letter, rest)) = input.split_first() else { return unfinished() };
    if !matches!(letter, b'D' | b'M' | b'E') {
        return mismatch(input, Expected::RecordType);
    }
    let (rest, gfid) = gfid::<IS_BINARY>(rest)?;
    let (rest, ()) = nul(rest)?;
    let (rest, change) = match letter {
        b'D' => (rest, Change::Data),
        b'M' if version == Version::V1_0 => (rest, Change::Meta(Meta { fop: None, stat: None })),
        b'M' => {
            let (rest, fop) = number::<IS_BINARY>(rest)?;
            (rest, Change::Meta(Meta { fop: Some(Fop(fop)), stat: None }))
        }
        _ => {
            let (rest, entry) = entry::<IS_BINARY>(rest, version)?;
            (rest, Change::Entry(entry))
        }
    };
    Ok((rest, (gfid, change)))
}

#[inline(always)]
fn entry<const IS_BINARY: bool>(input: &[u8], version: Version) -> Parsed<'_, Entry<'_>> {
    let (rest, fop) = number::<IS_BINARY>(input)?;
    let fop = Fop(fop);
    let (rest, ownership) = match fop {
        Fop::CREATE | Fop::MKNOD | Fop::MKDIR if version > Version::V1_0 => {
            let (rest, mode) = number::<IS_BINARY>(rest)?;
            let (rest, uid) = number::<IS_BINARY>(rest)?;
            let (rest, gid) = number::<IS_BINARY>(rest)?;
            (rest, Some(Ownership { mode: Mode(mode), uid, gid }))
        }
        Fop::CREATE | Fop::MKNOD | Fop::MKDIR => (rest, None),
        Fop::SYMLINK | Fop::LINK | Fop::RENAME | Fop::UNLINK | Fop::RMDIR => (rest, None),
        _ => return mismatch(input, Expected::EntryFop),
    };
    let (rest, first) = place::<IS_BINARY>(rest)?;
    Ok(match fop {
        Fop::SYMLINK => (rest, Entry::Symlink { place: first }),
        Fop::LINK => (rest, Entry::Link { place: first }),
        Fop::RENAME => {
            let (rest, to) = place::<IS_BINARY>(rest)?;
            (rest, Entry::Rename { from: first, to })
        }
        Fop::UNLINK | Fop::RMDIR => {
            let (rest, path) =
                if version == Version::V1_2 { deleted_path(rest)? } else { (rest, None) };
            (rest, Entry::removed(fop, first, path))
        }
        _ => (rest, Entry::made(fop, first, ownership)),
    })
}

#[inline(always)]
pub(super) fn gfid<const IS_BINARY: bool>(input: &[u8]) -> Parsed<'_, Uuid> {
    if IS_BINARY {
        let Some((bytes, rest)) = input.split_first_chunk() else { return unfinished() };
        return Ok((rest, Uuid::from_bytes(*bytes)));
    }
    match input.split_first_chunk() {
        Some((text, rest)) => match gfid::decode(text) {
            Some(gfid) => Ok((rest, gfid)),
            None => mismatch(input, Expected::Gfid),
        },
        None if gfid::could_begin(input) => unfinished(),
        None => mismatch(input, Expected::Gfid),
    }
}

/// A number and the NUL after it.
#[inline(always)]
fn number<const IS_BINARY: bool>(input: &[u8]) -> Parsed<'_, u32> {
    if IS_BINARY {
        return (expect(Expected::Number, le_u32), nul).map(|(number, ())| number).parse(input);
    }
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
fn place<const IS_BINARY: bool>(input: &[u8]) -> Parsed<'_, Place<'_>> {
    let (rest, parent) = gfid::<IS_BINARY>(input)?;
    let (rest, ()) = byte(rest, b'/', Expected::Slash)?;
    let window = &rest[..rest.len().min(MAX_NAME_BYTES + 1)];
    match memchr::memchr2(0, b'/', window) {
        Some(end) if rest[end] == 0 && !matches!(&rest[..end], b"" | b"." | b"..") => {
            Ok((&rest[end + 1..], Place::new(parent, &rest[..end])))
        }
        None if window.len() <= MAX_NAME_BYTES => unfinished(),
        _ => mismatch(rest, Expected::Name),
    }
}

/// A path and its NUL. Where there is no path, a NUL stands in for it.
#[inline(always)]
fn deleted_path(input: &[u8]) -> Parsed<'_, Option<Name<'_>>> {
    if input.first() == Some(&0) {
        return (nul, nul).map(|_| None).parse(input);
    }
    let window = &input[..input.len().min(MAX_PATH_BYTES + 1)];
    match memchr::memchr(0, window) {
        Some(end) => Ok((&input[end + 1..], Some(Name::new(&input[..end])))),
        None if window.len() <= MAX_PATH_BYTES => unfinished(),
        None => mismatch(input, Expected::DeletedPath),
    }
}

#[inline(always)]
fn nul(input: &[u8]) -> Parsed<'_, ()> {
    byte(input, 0, Expected::Nul)
}

#[inline(always)]
fn byte(input: &[u8], wanted: u8, expected: Expected) -> Parsed<'_, ()> {
    match input.split_first() {
        Some((&found, rest)) if found == wanted => Ok((rest, ())),
        Some(_) => mismatch(input, expected),
        None => unfinished(),
    }
}
