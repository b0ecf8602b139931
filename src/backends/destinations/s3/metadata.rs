//! An inode's metadata as an object's headers. The names and forms are rclone's. No I/O.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::HeaderMap;
use uuid::Uuid;

use crate::mirror::Stamp;

const GFID: &str = "x-amz-meta-gfid";
const GID: &str = "x-amz-meta-gid";
const MODE: &str = "x-amz-meta-mode";
const MTIME: &str = "x-amz-meta-mtime";
const RDEV: &str = "x-amz-meta-rdev";
const STAMP: &str = "x-amz-meta-bricklog-copy";
const UID: &str = "x-amz-meta-uid";
const XATTRS: &str = "x-amz-meta-bricklog-xattrs";
const NANOS: i128 = 1_000_000_000;

pub(super) type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

/// Fields are zero or empty where the header is missing, as in an object that another tool wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Metadata {
    pub stamp: Option<Stamp>,
    pub gfid: Option<Uuid>,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: (i64, u32),
    pub device: u64,
    /// As [`xattrs_text`] writes them, or `@` and the name of an object that holds that text.
    pub xattrs: String,
}

impl Metadata {
    pub fn of(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        Metadata {
            stamp: u128::from_str_radix(text(STAMP), 16).ok().map(Stamp),
            gfid: text(GFID).parse().ok(),
            mode: u32::from_str_radix(text(MODE), 8).unwrap_or(0),
            uid: text(UID).parse().unwrap_or(0),
            gid: text(GID).parse().unwrap_or(0),
            mtime: parse_time(text(MTIME)).unwrap_or_default(),
            device: u64::from_str_radix(text(RDEV), 16).unwrap_or(0),
            xattrs: text(XATTRS).into(),
        }
    }

    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            (MODE, format!("{:o}", self.mode)),
            (UID, self.uid.to_string()),
            (GID, self.gid.to_string()),
            (MTIME, time_text(self.mtime)),
        ];
        headers.extend(self.stamp.map(|Stamp(stamp)| (STAMP, format!("{stamp:032x}"))));
        headers.extend(self.gfid.map(|gfid| (GFID, gfid.to_string())));
        headers.extend((self.device != 0).then(|| (RDEV, format!("{:x}", self.device))));
        headers.extend((!self.xattrs.is_empty()).then(|| (XATTRS, self.xattrs.clone())));
        headers
    }
}

fn time_text((seconds, nanos): (i64, u32)) -> String {
    let total = i128::from(seconds) * NANOS + i128::from(nanos);
    let sign = if total < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", total.abs() / NANOS, total.abs() % NANOS)
}

fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let total: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some((total.div_euclid(NANOS).try_into().ok()?, total.rem_euclid(NANOS) as u32))
}

/// All xattrs as one header value: `NAME:VALUE` in base64, with commas between. A header for each
/// would lose the case of its name.
pub(super) fn xattrs_text(xattrs: &Xattrs) -> String {
    let encode = |bytes| BASE64_STANDARD.encode(bytes);
    let pairs = xattrs.iter().map(|(name, value)| format!("{}:{}", encode(name), encode(value)));
    pairs.collect::<Vec<_>>().join(",")
}

pub(super) fn parse_xattrs(text: &str) -> Xattrs {
    let decode = |text| BASE64_STANDARD.decode(text).ok();
    let pairs = text.split(',').filter_map(|pair| pair.split_once(':'));
    pairs.filter_map(|(name, value)| decode(name).zip(decode(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_nanoseconds_on_both_sides_of_1970() {
        for time in [(0, 0), (-1, 500_000_000), (-7, 0), (1_700_000_000, 1), (i64::MIN, 3)] {
            assert_eq!(parse_time(&time_text(time)), Some(time));
        }
        assert_eq!(time_text((-1, 750_000_000)), "-0.250000000");
        assert_eq!(parse_time("12.5"), Some((12, 500_000_000)));
        assert_eq!(parse_time("12"), Some((12, 0)));
    }
}
