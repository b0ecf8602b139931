//! From routes to keys and back, with nothing lost. The conventions are rclone's. No I/O.

use std::io::{self, ErrorKind};

use crate::disk::plain;
use crate::mirror::{Area, Kind, OWN_FOLDER, Route};

pub(super) const MAX_KEY_BYTES: usize = 1024;
const LINK_SUFFIX: &str = ".rclonelink";
/// The escape character. It is followed by a byte's two hex digits, or doubled to stand for itself.
const QUOTE: char = '‛';

/// What ends the key of an inode of this kind.
pub(super) fn suffix(kind: Kind) -> &'static str {
    match kind {
        Kind::Directory => "/",
        Kind::Symlink => LINK_SUFFIX,
        Kind::File | Kind::Special => "",
    }
}

fn encode(name: &[u8], is_at_top: bool) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        text += &chunk.valid().replace(QUOTE, "‛‛");
        chunk.invalid().iter().for_each(|byte| text += &format!("{QUOTE}{byte:02X}"));
    }
    if text.ends_with(LINK_SUFFIX) || (is_at_top && text == OWN_FOLDER) {
        let dot = text.rfind('.').unwrap_or_default();
        text.replace_range(dot..=dot, "‛2E");
    }
    text
}

/// The name that a key's last part stands for; `None` if no name is written so.
pub(super) fn decode(part: &str, is_at_top: bool) -> Option<Vec<u8>> {
    let part = part.strip_suffix('/').or(part.strip_suffix(LINK_SUFFIX)).unwrap_or(part);
    let (mut name, mut rest) = (Vec::new(), part);
    while let Some((before, after)) = rest.split_once(QUOTE) {
        name.extend(before.as_bytes());
        rest = match after.strip_prefix(QUOTE) {
            Some(after) => {
                name.extend("‛".as_bytes());
                after
            }
            None => {
                name.push(u8::from_str_radix(after.get(..2)?, 16).ok()?);
                &after[2..]
            }
        };
    }
    name.extend(rest.as_bytes());
    (plain(&name).is_ok() && encode(&name, is_at_top) == part).then_some(name)
}

/// A route's key, less its [`suffix`]. `prefix` is empty or ends with a slash.
pub(super) fn stem(prefix: &str, route: &Route) -> io::Result<String> {
    debug_assert!(prefix.is_empty() || prefix.ends_with('/'));
    let mut key = match route.area {
        Area::Tree => prefix.to_owned(),
        Area::Holding => format!("{prefix}{OWN_FOLDER}/holding/"),
        Area::Kept => format!("{prefix}{OWN_FOLDER}/kept/"),
    };
    for (depth, name) in route.names().enumerate() {
        key += &encode(plain(name)?, depth == 0 && route.area == Area::Tree);
        key.push('/');
    }
    key.pop();
    Ok(key)
}

/// What the keys inside a directory begin with.
pub(super) fn inside(stem: &str) -> String {
    if stem.is_empty() { String::new() } else { format!("{stem}/") }
}

pub(super) fn require_short(key: &str) -> io::Result<()> {
    if key.len() <= MAX_KEY_BYTES {
        return Ok(());
    }
    let why = format!("its key would have {} bytes, and S3 allows {MAX_KEY_BYTES}", key.len());
    Err(io::Error::new(ErrorKind::InvalidFilename, why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back_and_none_passes_for_another_kind() {
        let parts: [&[u8]; 8] = [
            b"a",
            "‛".as_bytes(),
            b"2E",
            b"\xf2",
            b"F2",
            b".rclonelink",
            b".bricklog",
            b"\xe2\x80",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let name = (0..random.u8(1..5)).flat_map(|_| parts[random.usize(..8)]).copied();
            let (name, is_at_top) = (name.collect::<Vec<_>>(), random.bool());
            let text = encode(&name, is_at_top);
            assert!(!(text.ends_with(LINK_SUFFIX) || is_at_top && text == OWN_FOLDER));
            for kind in [Kind::File, Kind::Symlink, Kind::Directory] {
                assert_eq!(decode(&(text.clone() + suffix(kind)), is_at_top), Some(name.clone()));
            }
        }
        assert_eq!(encode(b"a\xf2 \n", false), "a‛F2 \n");
        for foreign in ["", "/", "..", "‛", "‛61", "‛2F", "‛é", ".bricklog/"] {
            assert_eq!(decode(foreign, true), None);
        }
    }
}
