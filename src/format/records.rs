//! Walking through a log: detecting its format, and finding the next valid record after damage.

use nom::Parser;
use uuid::Uuid;

use super::error::{FieldMismatch, Parsed};
use super::header::{MAGIC, header};
use super::raw::{self, ASCII, BINARY};
use super::{
    Change, Damage, Encoding, Expected, Format, MAX_LINE_BYTES, ParseError, Record, Version, text,
};

/// How much of a log with no valid header is tried in each format.
const GUESS_BYTES: usize = 128 << 10;

/// The records of one log, in order.
///
/// Input is *finished* if the iterator just ends, *unfinished* if its last item is
/// [`ParseError::Unfinished`], and *broken* wherever it yields [`ParseError::Broken`].
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    /// The file offset of the end of the input.
    end: u64,
    format: Option<Format>,
    header_error: Option<ParseError>,
}

impl<'a> Records<'a> {
    /// Reads a log from its first byte, and detects its format from the content.
    pub fn new(input: &'a [u8]) -> Self {
        Records::detect(input, 0)
    }

    pub(crate) fn detect(input: &'a [u8], offset: u64) -> Self {
        let end = offset + input.len() as u64;
        let mut records = Records { rest: input, end, format: None, header_error: None };
        match header(input) {
            Ok((body, format)) => (records.rest, records.format) = (body, Some(format)),
            Err(nom::Err::Incomplete(_)) => records.header_error = Some(records.stop_unfinished()),
            Err(nom::Err::Error(wrong) | nom::Err::Failure(wrong)) => {
                // A later version may lay out its records in another way, so it is not guessed at.
                records.format = guess(input).filter(|_| wrong.expected != Expected::Version);
                if !matches!(records.format, Some(Format::Text { .. })) {
                    records.header_error = Some(records.skip_damage(wrong));
                }
            }
        }
        records
    }

    /// Reads on in a log whose format is known. `input` starts with a record, at `offset`.
    pub fn resume(input: &'a [u8], format: Format, offset: u64) -> Self {
        let end = offset.saturating_add(input.len() as u64);
        Records { rest: input, end, format: Some(format), header_error: None }
    }

    /// The format being read: `None` if the header is unfinished, or the input is no log at all.
    pub fn format(&self) -> Option<Format> {
        self.format
    }

    /// Whether `start` opens with a header or a valid line of text.
    pub(crate) fn starts_like_log(start: &[u8]) -> bool {
        start.starts_with(MAGIC.as_bytes()) || matches!(Records::new(start).next(), Some(Ok(_)))
    }

    #[inline]
    fn offset(&self) -> u64 {
        self.end - self.rest.len() as u64
    }

    #[inline(always)]
    fn next_raw<const IS_BINARY: bool>(
        &mut self,
        version: Version,
    ) -> Option<Result<Record<'a>, ParseError>> {
        match raw::record::<IS_BINARY>(version).parse(self.rest) {
            Ok(parsed) => Some(Ok(self.advance(parsed))),
            Err(error) => self.recover(error),
        }
    }

    #[inline(always)]
    fn advance(&mut self, (rest, (gfid, change)): (&'a [u8], (Uuid, Change<'a>))) -> Record<'a> {
        let offset = self.offset();
        self.rest = rest;
        Record { offset, gfid, change }
    }

    #[inline(never)]
    fn next_uncommon(&mut self) -> Option<Result<Record<'a>, ParseError>> {
        if let Some(error) = self.header_error.take() {
            return Some(Err(error));
        }
        match self.format? {
            Format::Raw(version, Encoding::Binary) => self.next_raw::<BINARY>(version),
            Format::Raw(version, Encoding::Ascii) => self.next_raw::<ASCII>(version),
            Format::Text { crlf } => self.next_line(crlf),
        }
    }

    #[cold]
    fn recover(
        &mut self,
        error: nom::Err<FieldMismatch>,
    ) -> Option<Result<Record<'a>, ParseError>> {
        let (nom::Err::Error(wrong) | nom::Err::Failure(wrong)) = error else {
            return (!self.rest.is_empty()).then(|| Err(self.stop_unfinished()));
        };
        // Logs that were joined with `cat` have more headers.
        let before = self.rest.len();
        while let Ok((body, format)) = header(self.rest) {
            (self.rest, self.format) = (body, Some(format));
        }
        if self.rest.len() < before {
            return self.next_uncommon();
        }
        // CHANGELOG.SNAP holds ASCII DATA records whatever its header says.
        match raw::record::<ASCII>(Version::V1_2).parse(self.rest) {
            Ok(parsed) if self.rest[0] == b'D' => Some(Ok(self.advance(parsed))),
            Err(nom::Err::Incomplete(_)) if self.rest[0] == b'D' => {
                Some(Err(self.stop_unfinished()))
            }
            _ => Some(Err(self.skip_damage(wrong))),
        }
    }

    fn stop_unfinished(&mut self) -> ParseError {
        let offset = self.offset();
        self.rest = &[];
        ParseError::Unfinished { offset }
    }

    fn skip_damage(&mut self, wrong: FieldMismatch) -> ParseError {
        let skipped = match self.format {
            Some(Format::Raw(version, encoding)) => next_valid_record(self.rest, version, encoding),
            _ => self.rest.len(),
        };
        let found = &self.rest[self.rest.len() - wrong.remaining..];
        let found_at = self.end - wrong.remaining as u64;
        let damage = Damage::new(self.offset(), skipped as u64, found_at, wrong.expected, found);
        self.rest = &self.rest[skipped..];
        ParseError::Broken(damage)
    }

    fn next_line(&mut self, crlf: bool) -> Option<Result<Record<'a>, ParseError>> {
        while !self.rest.is_empty() {
            let offset = self.offset();
            let newline = memchr::memchr(b'\n', self.rest);
            let (whole, rest) = self.rest.split_at(newline.map_or(self.rest.len(), |at| at + 1));
            self.rest = rest;
            let mut line = whole.strip_suffix(b"\n").unwrap_or(whole);
            if crlf {
                line = line.strip_suffix(b"\r").unwrap_or(line);
            }
            let line_end = offset + line.len() as u64;
            let line = text::trim_start(line);
            let wrong = match line.len() {
                0 => continue,
                1..=MAX_LINE_BYTES => match text::record(line) {
                    Ok((_, (gfid, change))) => return Some(Ok(Record { offset, gfid, change })),
                    Err(nom::Err::Error(wrong) | nom::Err::Failure(wrong)) => wrong,
                    Err(nom::Err::Incomplete(_)) => {
                        FieldMismatch { remaining: 0, expected: Expected::RestOfRecord }
                    }
                },
                remaining => FieldMismatch { remaining, expected: Expected::ShorterLine },
            };
            let found = &line[line.len() - wrong.remaining..];
            let found_at = line_end - wrong.remaining as u64;
            let damage = Damage::new(offset, whole.len() as u64, found_at, wrong.expected, found);
            return Some(Err(ParseError::Broken(damage)));
        }
        None
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, ParseError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        match self.format {
            Some(Format::Raw(version, Encoding::Ascii)) if self.header_error.is_none() => {
                self.next_raw::<ASCII>(version)
            }
            _ => self.next_uncommon(),
        }
    }
}

/// The format in which most of `input` is valid, if any of it is.
fn guess(input: &[u8]) -> Option<Format> {
    let sample = &input[..input.len().min(GUESS_BYTES)];
    let count = |format| Records::resume(sample, format, 0).filter(Result::is_ok).count();
    let text = Format::Text { crlf: text::has_crlf(input) };
    if matches!(Records::resume(input, text, 0).next(), None | Some(Ok(_))) {
        return Some(text);
    }
    let raw = [Encoding::Binary, Encoding::Ascii].into_iter().flat_map(|encoding| {
        [Version::V1_0, Version::V1_1, Version::V1_2].map(|version| Format::Raw(version, encoding))
    });
    let score = |format| {
        let skipped = Records::resume(sample, format, 0).map(|item| match item {
            Err(ParseError::Broken(damage)) => damage.skipped_bytes,
            _ => 0,
        });
        std::cmp::Reverse(skipped.sum::<u64>())
    };
    raw.chain([text]).filter(|&format| count(format) > 0).max_by_key(|&format| score(format))
}

/// How far into `damaged` the next valid record or header starts. Failing that, where an unfinished
/// one does; failing that, the end.
fn next_valid_record(damaged: &[u8], version: Version, encoding: Encoding) -> usize {
    let mut unfinished = None;
    for at in 1..damaged.len() {
        let candidate = &damaged[at..];
        // A file's name may look like a record.
        let is_name = damaged[at - 1] == b'/';
        match candidate[0] {
            b'G' if header(candidate).is_ok() => return at,
            b'D' | b'M' | b'E' if !is_name => match probe(candidate, version, encoding) {
                Ok((_, true)) => return at,
                Err(nom::Err::Incomplete(_)) => unfinished = unfinished.or(Some(at)),
                _ => {}
            },
            _ => {}
        }
    }
    unfinished.unwrap_or(damaged.len())
}

/// Whether `input` starts with a record that is unlikely to be there by chance.
fn probe(input: &[u8], version: Version, encoding: Encoding) -> Parsed<'_, bool> {
    if encoding == Encoding::Ascii {
        return raw::record::<ASCII>(version).parse(input).map(|(rest, _)| (rest, true));
    }
    // Almost any 18 bytes that start with `D` and end in NUL are a binary record. So the GFID must
    // be one that GlusterFS makes, and what follows must look like a record too.
    let (rest, (gfid, _)) = raw::record::<BINARY>(version).parse(input)?;
    let is_random = gfid.get_version_num() == 4 && gfid.get_variant() == uuid::Variant::RFC4122;
    let is_reserved = (1..=0xFF).contains(&gfid.as_u128());
    let next = raw::record::<BINARY>(version).parse(rest);
    let goes_on = matches!(next, Ok(_) | Err(nom::Err::Incomplete(_)));
    Ok((rest, (is_random || is_reserved) && goes_on))
}
