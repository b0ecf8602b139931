//! A volume's options, read as GlusterFS reads them. glusterd stores each as it was typed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::{fs, io};

use crate::backends::posix::at;
use crate::journal::open_changelog;

/// Values of `type`.
const STRIPED: [usize; 2] = [1, 3];
const TIERED: usize = 5;

/// The `key=value` lines of one of the files in glusterd's store.
pub(in crate::backends) struct StoreFile(BTreeMap<Vec<u8>, Vec<u8>>);

/// The number that `text` begins with, in any of C's three bases, and what follows it.
fn leading_number(text: &str) -> Option<(u32, &str)> {
    let text = text.trim_start().trim_start_matches('+');
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    let rest = digits.trim_start_matches(|it: char| it.is_digit(radix));
    Some((u32::from_str_radix(&digits[..digits.len() - rest.len()], radix).ok()?, rest))
}

impl StoreFile {
    pub fn parse(text: &[u8]) -> Self {
        let pair = |line: &[u8]| {
            let at = memchr::memchr(b'=', line)?;
            Some((line[..at].into(), line[at + 1..].into()))
        };
        StoreFile(text.split(|&byte| byte == b'\n').filter_map(pair).collect())
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        Ok(StoreFile::parse(&fs::read(path).map_err(at(path))?))
    }

    pub fn path(&self, key: &str) -> OsString {
        OsString::from_vec(self.0.get(key.as_bytes()).cloned().unwrap_or_default())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.0.get(key.as_bytes())?).ok()
    }

    pub fn number(&self, key: &str) -> usize {
        self.text(key).and_then(leading_number).map_or(0, |(number, _)| number as usize)
    }

    /// A time that is not zero, such as `30`, `30sec` or `1min`.
    pub fn seconds(&self, key: &str) -> Option<u64> {
        let (number, unit) = leading_number(self.text(key)?).filter(|(number, _)| *number > 0)?;
        let unit_seconds = match unit {
            "" | "s" | "sec" => 1,
            "m" | "min" => 60,
            "h" | "hr" => 3600,
            "d" | "days" => 24 * 3600,
            "w" | "wk" => 7 * 24 * 3600,
            _ => return None,
        };
        Some(u64::from(number) * unit_seconds)
    }

    /// A switch, under any of GlusterFS's spellings.
    pub fn switch(&self, key: &str) -> Option<bool> {
        let value = self.text(key)?.to_ascii_lowercase();
        Some(matches!(&value[..], "on" | "yes" | "true" | "enable" | "1"))
    }

    /// The fewest of a set's replicas that a change must reach to succeed.
    pub fn write_quorum(&self, replicas: usize) -> usize {
        match self.text("cluster.quorum-type") {
            Some("fixed") => self.number("cluster.quorum-count").clamp(1, replicas),
            Some("auto") => replicas.div_ceil(2),
            None if replicas > 2 => replicas.div_ceil(2),
            _ => 1,
        }
    }

    /// Why the volume that this `info` file describes cannot be mirrored, if it cannot.
    pub fn obstacle<'a>(
        &self,
        name: &str,
        mut bricks: impl Iterator<Item = &'a Path>,
    ) -> Option<String> {
        let log_folder = self.path("changelog.changelog-dir");
        let is_usual = |brick| open_changelog(brick).parent() == Some(log_folder.as_ref());
        let link_xattr = self.text("cluster.dht-xattr-name");
        Some(if STRIPED.contains(&self.number("type")) || self.number("stripe_count") > 1 {
            format!("{name} is a stripe volume, which is not supported: no brick has a whole file")
        } else if self.number("type") == TIERED {
            format!(
                "{name} is a tier volume, which is not supported; detach its hot tier with \
                 `gluster volume tier {name} detach start`"
            )
        } else if !log_folder.is_empty() && !bricks.all(is_usual) {
            format!(
                "changelog.changelog-dir is not supported: the changelogs must lie in their \
                 bricks; run `gluster volume reset {name} changelog.changelog-dir`, and then \
                 stop and start the volume"
            )
        } else if self.switch("features.cloudsync") == Some(true) {
            "features.cloudsync is not supported: a brick has only an empty stub of an archived file"
                .into()
        } else if link_xattr.is_some_and(|xattr| xattr != "trusted.glusterfs.dht") {
            "cluster.dht-xattr-name is not supported: link files would pass for empty files".into()
        } else {
            return None;
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_takes_units_and_bases() {
        for (text, seconds) in [
            ("15", Some(15)),
            ("20s", Some(20)),
            ("1min", Some(60)),
            ("2m", Some(120)),
            ("1hr", Some(3600)),
            ("2days", Some(172_800)),
            ("1wk", Some(604_800)),
            ("010", Some(8)),
            ("0x10", Some(16)),
            ("0", None),
            ("1 min", None),
            ("99999999999999999999wk", None),
        ] {
            assert_eq!(
                StoreFile::parse(format!("t={text}").as_bytes()).seconds("t"),
                seconds,
                "{text}"
            );
        }
    }

    #[test]
    fn what_would_be_misread_is_refused_by_name() {
        let obstacle = |info: &str| {
            StoreFile::parse(info.as_bytes()).obstacle("v", [Path::new("/brick")].into_iter())
        };
        for (info, name) in [
            ("type=1", "stripe"),
            ("type=3", "stripe"),
            ("type=0\nstripe_count=2", "stripe"),
            ("type=5", "tier"),
            ("changelog.changelog-dir=/logs", "changelog.changelog-dir"),
            ("features.cloudsync=enable", "features.cloudsync"),
            ("cluster.dht-xattr-name=trusted.own", "cluster.dht-xattr-name"),
        ] {
            assert!(obstacle(info).unwrap().contains(name), "{info}");
        }
        let usual = "type=2\nstripe_count=1\ntier-enabled=0\nfeatures.cloudsync=off\n\
                     changelog.changelog-dir=/brick/.glusterfs/changelogs/";
        assert_eq!(obstacle(usual), None);
    }
}
