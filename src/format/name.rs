//! Names are bytes: how they are borrowed, unescaped and shown.

use std::borrow::Cow;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::MAX_NAME_BYTES;
use super::gfid::hex_value;

/// A file name or deleted path, borrowed from the log.
///
/// Text logs escape their names. These are unescaped on demand, so that parsing allocates nothing.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    logged: &'a [u8],
    escaping: Escaping,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Escaping {
    None,
    Percent,
    /// Old XSYNC files, where `+` is a space.
    PercentAndPlus,
}

impl<'a> Name<'a> {
    /// The name with exactly these bytes.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Name { logged: bytes, escaping: Escaping::None }
    }

    /// `None` if a `%` is not followed by two hex digits.
    pub(super) fn from_text(logged: &'a [u8], escaping: Escaping) -> Option<Self> {
        if memchr::memchr2(b'%', b'+', logged).is_none() {
            return Some(Name::new(logged));
        }
        memchr::memchr_iter(b'%', logged)
            .all(|at| escaped_byte(&logged[at + 1..]).is_some())
            .then_some(Name { logged, escaping })
    }

    /// The name's bytes. They are borrowed unless a text log had to escape one of them.
    #[inline]
    pub fn bytes(&self) -> Cow<'a, [u8]> {
        match self.escaping {
            Escaping::None => Cow::Borrowed(self.logged),
            _ => Cow::Owned(self.unescaped().collect()),
        }
    }

    pub(super) fn unescaped(&self) -> impl Iterator<Item = u8> + Clone + use<'a> {
        let Name { logged: mut rest, escaping } = *self;
        std::iter::from_fn(move || {
            let byte = *rest.split_off_first()?;
            match (byte, escaping) {
                (b'%', Escaping::Percent | Escaping::PercentAndPlus) => {
                    escaped_byte(rest.split_off(..2)?)
                }
                (b'+', Escaping::PercentAndPlus) => Some(b' '),
                _ => Some(byte),
            }
        })
    }

    /// Whether a directory could hold this name.
    pub(crate) fn is_file_name(&self) -> bool {
        let (mut length, mut dots) = (0, 0);
        for byte in self.unescaped() {
            if byte == 0 || byte == b'/' {
                return false;
            }
            length += 1;
            dots += usize::from(byte == b'.');
        }
        length <= MAX_NAME_BYTES && (length > 2 || length > dots)
    }
}

/// Appends a name or path as libgfchangelog and glusterfind do: space, newline and `%` as `%XX`.
#[inline]
pub(crate) fn push_percent_encoded(out: &mut Vec<u8>, mut rest: &[u8]) {
    // For a short name, setting up a vector search costs more than it saves.
    let find = |bytes: &[u8]| match bytes.len() {
        ..32 => bytes.iter().position(|byte| matches!(byte, b' ' | b'\n' | b'%')),
        _ => memchr::memchr3(b' ', b'\n', b'%', bytes),
    };
    while let Some(at) = find(rest) {
        out.extend_from_slice(&rest[..at]);
        out.extend_from_slice(match rest[at] {
            b' ' => b"%20",
            b'\n' => b"%0A",
            _ => b"%25",
        });
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

/// What JSON gives under a `_hex` key: the bytes, if they are not UTF-8.
pub(crate) fn hex_unless_text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).is_err().then(|| bytes.iter().map(|it| format!("{it:02x}")).collect())
}

/// Undoes `%XX`. `None` if a `%` is not followed by two hex digits.
pub(crate) fn percent_decoded(text: &[u8]) -> Option<Vec<u8>> {
    Name::from_text(text, Escaping::Percent).map(|name| name.bytes().into_owned())
}

fn escaped_byte(digits: &[u8]) -> Option<u8> {
    let [high, low] = *digits.first_chunk()?;
    Some(hex_value(high)? << 4 | hex_value(low)?)
}

impl PartialEq for Name<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.unescaped().eq(other.unescaped())
    }
}

impl Eq for Name<'_> {}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(&self.bytes()).fmt(f)
    }
}

impl fmt::Debug for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Shows bytes as one line of text, with nothing that a terminal would take for a command.
///
/// A backslash is doubled. Newline, carriage return and tab are `\n`, `\r` and `\t`. Each byte of
/// another control character, or of invalid UTF-8, is `\xNN`.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a [u8]);

impl<'a> Escaped<'a> {
    /// Shows a path.
    pub fn path(path: &'a Path) -> Self {
        Escaped(path.as_os_str().as_bytes())
    }

    /// Whether it is a control character, or one that breaks or reorders a line.
    pub(crate) fn is_hidden(character: char) -> bool {
        character.is_control()
            || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn hex(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
            bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
        }
        for chunk in self.0.utf8_chunks() {
            let text = chunk.valid();
            let mut shown = 0;
            for (at, special) in text.match_indices(|c| c == '\\' || Escaped::is_hidden(c)) {
                f.write_str(&text[shown..at])?;
                shown = at + special.len();
                match special {
                    "\\" => f.write_str("\\\\")?,
                    "\n" => f.write_str("\\n")?,
                    "\r" => f.write_str("\\r")?,
                    "\t" => f.write_str("\\t")?,
                    _ => hex(f, special.as_bytes())?,
                }
            }
            f.write_str(&text[shown..])?;
            hex(f, chunk.invalid())?;
        }
        Ok(())
    }
}
