//! Values as operators copy them out of GlusterFS's logs and getfattr's output.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use uuid::Uuid;

/// The value in a field of a log line: `{key=value},` or `[{key=value}]`. Other text stays as it is.
pub(crate) fn log_field(pasted: &[u8]) -> &[u8] {
    let value = || {
        let text = pasted.trim_ascii();
        let text = text.strip_suffix(b",").or(text.strip_suffix(b"]")).unwrap_or(text);
        let field =
            text.strip_prefix(b"[").unwrap_or(text).strip_prefix(b"{")?.strip_suffix(b"}")?;
        let (key, value) = field.split_at(memchr::memchr(b'=', field)?);
        key.iter()
            .all(|&it| it.is_ascii_alphanumeric() || b"_- ".contains(&it))
            .then(|| &value[1..])
    };
    value().unwrap_or(pasted)
}

/// The bytes of an xattr, which getfattr prints in hex after `0x` or in base64 after `0s`.
fn xattr_value(text: &str) -> Option<Vec<u8>> {
    let (base, digits) = text.split_at_checked(2)?;
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    match base {
        "0s" | "0S" => STANDARD.decode(digits).ok(),
        "0x" | "0X" if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            (0..digits.len()).step_by(2).map(byte).collect()
        }
        _ => None,
    }
}

/// Drops the punctuation around a value, and its key if that contains `word`: `{gfid=…},` in a log,
/// `'gfid': '…',` in a Python dict, or getfattr's `trusted.gfid=…` with its `# file:` line.
fn bare<'a>(pasted: &'a str, word: &str) -> &'a str {
    let trim = |text: &'a str| {
        let is_punctuation = |it: char| it.is_whitespace() || "\u{feff}\"'`{}[]()<>,;".contains(it);
        text.trim_end_matches(|it| it == '.' || is_punctuation(it))
            .trim_start_matches(is_punctuation)
    };
    let text = trim(pasted);
    let text = text.split_once('\n').filter(|_| text.starts_with('#')).map_or(text, |it| it.1);
    match text.split_once(['=', ':']) {
        Some((key, value)) if key.to_ascii_lowercase().contains(word) && !key.contains('/') => {
            trim(value)
        }
        _ => text,
    }
}

/// Reads a GFID as operators paste it: in either case, with or without dashes, as getfattr's `0x…`
/// or `0s…`, as a log's `{gfid=…},`, as `.gfid/…`, as `<gfid:…>` or as a `.glusterfs/xx/yy/…` handle.
pub fn parse_gfid(pasted: &str) -> Option<Uuid> {
    let field = str::from_utf8(log_field(pasted.as_bytes())).ok()?;
    let text = bare(field.trim_end().trim_end_matches('/'), "gfid");
    if let Some(bytes) = xattr_value(text) {
        return Uuid::from_slice(&bytes).ok();
    }
    let text = text.trim_end_matches('/').to_ascii_lowercase();
    let text = match text.rsplit_once('/') {
        Some((folder, last)) if folder.ends_with(".gfid") || folder.contains(".glusterfs/") => last,
        _ => &text,
    };
    Uuid::try_parse(bare(text.strip_prefix("0x").unwrap_or(text), "gfid")).ok()
}

/// How far geo-replication has got on a brick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stime {
    /// Seconds since 1970. gsyncd stores 0 or `u32::MAX` for "not yet".
    pub seconds: u32,
    /// Only a crawl of the tree sets these.
    pub nanoseconds: u32,
}

impl Stime {
    /// Reads the value of the xattr: two big-endian numbers.
    pub fn from_xattr(value: &[u8]) -> Option<Self> {
        let both = u64::from_be_bytes(value.try_into().ok()?);
        Some(Stime { seconds: (both >> 32) as u32, nanoseconds: both as u32 })
    }

    /// Reads one as getfattr prints it, or as gsyncd logs it: `(1798172213, 0)`.
    pub fn parse(pasted: &str) -> Option<Self> {
        let text = bare(pasted, "stime");
        if let Some(bytes) = xattr_value(text) {
            return Stime::from_xattr(&bytes);
        }
        // Without its brackets, the pair could be a number with a decimal comma.
        let (seconds, nanoseconds) = text.split_once(',').filter(|_| pasted.contains('('))?;
        // Python 2 writes an `L` after a long integer.
        let number = |text: &str| text.trim().trim_end_matches('L').parse().ok();
        let seconds = if seconds == "-1" { u32::MAX } else { number(seconds)? };
        Some(Stime { seconds, nanoseconds: number(nanoseconds)? })
    }

    /// Its seconds, unless it stands for "not yet".
    pub fn time(self) -> Option<u64> {
        (1..u32::MAX).contains(&self.seconds).then_some(self.seconds.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gfids_are_read_in_every_form() {
        let plain = "7da3cd42-72a4-46a8-ad87-604a2b9f76a0";
        for pasted in [
            plain.to_uppercase(),
            format!("0x{}", plain.replace('-', "")),
            format!("trusted.gfid=0x{}", plain.replace('-', "")),
            "# file: bricks/a:b=c\ntrusted.gfid=0sfaPNQnKkRqith2BKK592oA==\n\n".into(),
            format!("glusterfs.gfid.string=\"{plain}\""),
            format!(".gfid/{plain}"),
            format!("'/mnt/.gfid/{plain}'"),
            format!(" <gfid:{plain}>\n"),
            format!("<gfid:{plain}>/"),
            format!("/brick/.glusterfs/7d/a3/{plain}"),
            format!("{{gfid={plain}}},"),
            format!("[{{path=<gfid:{plain}>}}]"),
            format!("'gfid': '{plain}',"),
            format!("({plain})."),
        ] {
            assert_eq!(parse_gfid(&pasted), plain.parse().ok(), "{pasted}");
        }
        for pasted in [format!(".gfid/{plain}/name"), format!("/{plain}"), plain[1..].into()] {
            assert_eq!(parse_gfid(&pasted), None, "{pasted}");
        }
    }

    #[test]
    fn stimes_are_read_in_every_form() {
        for pasted in [
            "0x6b2dee3500000000",
            "0say3uNQAAAAA=",
            "trusted.glusterfs.a-b.c-d.entry_stime=0say3uNQAAAAA=",
            "(1798172213, 0)",
            "{stime=(1798172213L, 0L)},",
        ] {
            assert_eq!(Stime::parse(pasted).and_then(Stime::time), Some(1_798_172_213), "{pasted}");
        }
        assert_eq!(Stime::parse("(-1, 0)").map(Stime::time), Some(None));
        for pasted in ["0x6b2dee35", "0x+b2dee3500000000", "1798172213,5", "é", ""] {
            assert_eq!(Stime::parse(pasted), None, "{pasted}");
        }
    }
}
