//! Any text as a cursor, a GFID, an stime or a log of gsyncd. What is read can be written and read again.
#![no_main]

use bricklog::engine::Cursor;
use bricklog::format::gsyncd_log::Complaints;
use bricklog::format::{Stime, parse_gfid};
use bricklog_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut complaints = Complaints::default();
    data.split(|&byte| byte == b'\n').for_each(|line| drop(complaints.subjects(line)));
    let text = String::from_utf8_lossy(data);
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }
    if let Some(gfid) = parse_gfid(&text) {
        assert_eq!(parse_gfid(&format!("{{gfid={gfid}}},")), Some(gfid));
    }
    if let Some(stime @ Stime { seconds, nanoseconds }) = Stime::parse(&text) {
        assert_eq!(Stime::parse(&format!("({seconds}, {nanoseconds})")), Some(stime));
    }
});
