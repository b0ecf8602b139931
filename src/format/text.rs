//! The grammar of one line of libgfchangelog's or XSYNC text.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till1, take_while, take_while1};
use nom::character::complete::{one_of, u32};
use nom::combinator::{eof, opt, value};
use nom::number::complete::recognize_float;
use nom::sequence::{preceded, terminated};
use uuid::Uuid;

use super::error::{FieldMismatch, Parsed, expect, mismatch};
use super::name::Escaping;
use super::{
    Change, CrawledStat, Entry, Expected, Fop, MAX_PATH_BYTES, Meta, Mode, Name, Ownership, Place,
    fields,
};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Whether the line ends of `text` were turned into CRLF.
///
/// A name may end in a carriage return, which libgfchangelog does not escape, so one CRLF proves
/// nothing. The text counts as CRLF if every line ends so, or if a line with no name in it does.
pub(super) fn has_crlf(text: &[u8]) -> bool {
    if memchr::memchr(b'\r', text).is_none() {
        return false;
    }
    let lines = || text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines().all(|line| line.ends_with(b"\r\n"))
        || lines().any(|line| line.ends_with(b"\r\n") && !trim_start(line).starts_with(b"E"))
}

pub(super) fn trim_start(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start()
}

/// Parses a whole line, which has no line end.
pub(super) fn record(line: &[u8]) -> Parsed<'_, (Uuid, Change<'_>)> {
    let (rest, letter) = expect(Expected::RecordType, terminated(one_of("DME"), spaces))(line)?;
    let (rest, gfid) = gfid(rest)?;
    let (rest, change) = match letter {
        'D' => (rest, Change::Data),
        'M' => meta.map(Change::Meta).parse(rest)?,
        _ => entry.map(Change::Entry).parse(rest)?,
    };
    let (rest, _) = expect(Expected::LineEnd, (take_while(|byte| byte == b' '), eof))(rest)?;
    Ok((rest, (gfid, change)))
}

fn meta(input: &[u8]) -> Parsed<'_, Meta<'_>> {
    let (rest, fop) = if input.trim_ascii().is_empty() { (input, None) } else { some(fop, input)? };
    let time =
        || expect(Expected::Number, preceded(spaces, recognize_float.map_res(str::from_utf8)));
    let stat = (number, number, number, opt((time(), time()))).map(|(uid, gid, mode, times)| {
        CrawledStat { ownership: Ownership { mode: Mode(mode), uid, gid }, times }
    });
    let (rest, stat) = opt(stat).parse(rest)?;
    Ok((rest, Meta { fop, stat }))
}

fn entry(input: &[u8]) -> Parsed<'_, Entry<'_>> {
    let (rest, fop) = fop(input)?;
    match fop {
        Fop::CREATE | Fop::MKNOD | Fop::MKDIR => {
            // Version 1.0 logs have no mode or owner, and so neither has their text.
            let has_ownership = gfid(rest.trim_ascii_start()).is_err();
            let (rest, ownership) =
                if has_ownership { some(ownership, rest)? } else { (rest, None) };
            place.map(|place| Entry::made(fop, place, ownership)).parse(rest)
        }
        Fop::SYMLINK => place.map(|place| Entry::Symlink { place }).parse(rest),
        Fop::LINK => place.map(|place| Entry::Link { place }).parse(rest),
        Fop::RENAME => (place, place).map(|(from, to)| Entry::Rename { from, to }).parse(rest),
        Fop::UNLINK | Fop::RMDIR => {
            (place, deleted_path).map(|(place, path)| Entry::removed(fop, place, path)).parse(rest)
        }
        _ => mismatch(input.trim_ascii_start(), Expected::EntryFop),
    }
}

fn some<'a, T>(
    parser: impl Parser<&'a [u8], Output = T, Error = FieldMismatch>,
    input: &'a [u8],
) -> Parsed<'a, Option<T>> {
    parser.map(Some).parse(input)
}

fn ownership(input: &[u8]) -> Parsed<'_, Ownership> {
    (number, number, number)
        .map(|(mode, uid, gid)| Ownership { mode: Mode(mode), uid, gid })
        .parse(input)
}

fn fop(input: &[u8]) -> Parsed<'_, Fop> {
    let named = field.map_opt(|field| Fop::from_name(str::from_utf8(field).ok()?));
    expect(Expected::Fop, preceded(spaces, alt((named, u32.map(Fop)))))(input)
}

fn number(input: &[u8]) -> Parsed<'_, u32> {
    expect(Expected::Number, preceded(spaces, u32))(input)
}

fn gfid(input: &[u8]) -> Parsed<'_, Uuid> {
    fields::ascii_gfid(input).or_else(|_| mismatch(input, Expected::Gfid))
}

fn place(input: &[u8]) -> Parsed<'_, Place<'_>> {
    let (rest, _) = expect(Expected::Gfid, spaces)(input)?;
    let (rest, parent) = gfid(rest)?;
    // Old XSYNC files escape the slash as `%2F`. They also escape a real plus, so in them a bare
    // `+` is a space.
    let slash = alt((
        value(Escaping::Percent, tag("/")),
        value(Escaping::PercentAndPlus, tag_no_case("%2F")),
    ));
    let (rest, escaping) = expect(Expected::Slash, slash)(rest)?;
    let name = field.map_opt(|field| Name::from_text(field, escaping).filter(Name::is_file_name));
    let (rest, name) = expect(Expected::Name, name)(rest)?;
    Ok((rest, Place { parent, name }))
}

fn deleted_path(input: &[u8]) -> Parsed<'_, Option<Name<'_>>> {
    if input.iter().all(|&byte| byte == b' ') {
        return Ok((input, None));
    }
    let is_path = |path: &Name| {
        path.unescaped().all(|byte| byte != 0) && path.unescaped().count() <= MAX_PATH_BYTES
    };
    let path = field.map_opt(|field| Name::from_text(field, Escaping::Percent).filter(is_path));
    some(expect(Expected::DeletedPath, preceded(spaces, path)), input)
}

fn spaces(input: &[u8]) -> nom::IResult<&[u8], &[u8], ()> {
    take_while1(|byte| byte == b' ')(input)
}

fn field(input: &[u8]) -> nom::IResult<&[u8], &[u8], ()> {
    take_till1(|byte| byte == b' ')(input)
}
