//! The formats, and the header line that announces a brick's own.

use std::fmt;

use nom::Parser;
use nom::branch::alt;
use nom::bytes::streaming::tag;
use nom::combinator::value;

use super::Expected;
use super::error::{Parsed, expect};

pub(super) const MAGIC: &str = "GlusterFS Changelog | version: ";

/// How a log is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// As a brick writes it.
    Raw(Version, Encoding),
    /// A record on each line, as libgfchangelog and gsyncd's crawl write it.
    Text {
        /// Whether a carriage return before a newline belongs to the line end, and not to a name.
        crlf: bool,
    },
}

/// The version in a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Version {
    /// Before GlusterFS 3.5: no fop in META, no mode or owner in ENTRY.
    V1_0,
    /// GlusterFS 3.5 and 3.6: no deleted path.
    V1_1,
    /// Since GlusterFS 3.7.
    V1_2,
}

/// How GFIDs and numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// 16 bytes and 4 little-endian bytes.
    Binary,
    /// 36 characters and decimal digits.
    Ascii,
}

pub(super) fn header(input: &[u8]) -> Parsed<'_, Format> {
    let version = alt((
        value(Version::V1_2, tag("v1.2 ")),
        value(Version::V1_1, tag("v1.1 ")),
        value(Version::V1_0, tag("v1.0 ")),
    ));
    let encoding = alt((value(Encoding::Ascii, tag("2\n")), value(Encoding::Binary, tag("1\n"))));
    (
        expect(Expected::Header, tag(MAGIC)),
        expect(Expected::Version, version),
        expect(Expected::Header, tag("| encoding : ")),
        expect(Expected::Encoding, encoding),
    )
        .map(|(_, version, _, encoding)| Format::Raw(version, encoding))
        .parse(input)
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Format::Raw(version, encoding) = self else { return f.write_str("text") };
        let version = match version {
            Version::V1_0 => "v1.0",
            Version::V1_1 => "v1.1",
            Version::V1_2 => "v1.2",
        };
        let encoding = match encoding {
            Encoding::Binary => "binary",
            Encoding::Ascii => "ascii",
        };
        write!(f, "{version} {encoding}")
    }
}
