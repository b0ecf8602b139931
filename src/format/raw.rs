//! The grammar of a brick's own records. Both encodings share it, and differ only in how they
//! write a GFID and a number.
//!
//! These are streaming parsers: they report `Incomplete` only while more input could still help.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{cond, cut};
use nom::sequence::{preceded, terminated};
use uuid::Uuid;

use super::error::mismatch;
use super::fields::{Grammar, byte, file_name, gfid, inlined, nul, number, path};
use super::{Change, Entry, Expected, Fop, Meta, Mode, Name, Ownership, Place, Version};

pub(super) const ASCII: bool = false;
pub(super) const BINARY: bool = true;

/// A letter, the inode's GFID, and the fields of that type of record.
#[inline(always)]
pub(super) fn record<'a, const IS_BINARY: bool>(
    version: Version,
) -> impl Grammar<'a, (Uuid, Change<'a>)> {
    let letter = |letter| byte(letter, Expected::RecordType);
    let inode = || terminated(gfid::<IS_BINARY>(), nul());
    alt((
        preceded(letter(b'D'), cut(inode().map(|gfid| (gfid, Change::Data)))),
        preceded(letter(b'M'), cut((inode(), meta::<IS_BINARY>(version).map(Change::Meta)))),
        preceded(letter(b'E'), cut((inode(), entry::<IS_BINARY>(version).map(Change::Entry)))),
    ))
}

#[inline(always)]
fn meta<'a, const IS_BINARY: bool>(version: Version) -> impl Grammar<'a, Meta<'a>> {
    cond(version >= Version::V1_1, fop::<IS_BINARY>()).map(|fop| Meta { fop, stat: None })
}

/// A fop, which decides what follows it.
#[inline(always)]
fn entry<'a, const IS_BINARY: bool>(version: Version) -> impl Grammar<'a, Entry<'a>> {
    inlined(
        #[inline(always)]
        move |input| {
            let (rest, fop) = fop::<IS_BINARY>().parse(input)?;
            let place = place::<IS_BINARY>;
            match fop {
                Fop::CREATE | Fop::MKNOD | Fop::MKDIR => {
                    (cond(version >= Version::V1_1, ownership::<IS_BINARY>()), place())
                        .map(|(ownership, place)| Entry::made(fop, place, ownership))
                        .parse(rest)
                }
                Fop::UNLINK | Fop::RMDIR => {
                    (place(), cond(version >= Version::V1_2, deleted_path()))
                        .map(|(place, path)| Entry::removed(fop, place, path.flatten()))
                        .parse(rest)
                }
                Fop::RENAME => {
                    (place(), place()).map(|(from, to)| Entry::Rename { from, to }).parse(rest)
                }
                Fop::SYMLINK => place().map(|place| Entry::Symlink { place }).parse(rest),
                Fop::LINK => place().map(|place| Entry::Link { place }).parse(rest),
                _ => mismatch(input, Expected::EntryFop),
            }
        },
    )
}

#[inline(always)]
fn fop<'a, const IS_BINARY: bool>() -> impl Grammar<'a, Fop> {
    number::<IS_BINARY>().map(Fop)
}

#[inline(always)]
fn ownership<'a, const IS_BINARY: bool>() -> impl Grammar<'a, Ownership> {
    let number = number::<IS_BINARY>;
    (number().map(Mode), number(), number()).map(|(mode, uid, gid)| Ownership { mode, uid, gid })
}

#[inline(always)]
fn place<'a, const IS_BINARY: bool>() -> impl Grammar<'a, Place<'a>> {
    (gfid::<IS_BINARY>(), byte(b'/', Expected::Slash), file_name())
        .map(|(parent, (), name)| Place { parent, name })
}

/// Where no path was captured, a NUL stands in for it.
#[inline(always)]
fn deleted_path<'a>() -> impl Grammar<'a, Option<Name<'a>>> {
    alt((preceded(nul(), cut(nul())).map(|()| None), path().map(Some)))
}
