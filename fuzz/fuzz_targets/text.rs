//! Any text: what is read can be written and read again, and no line can drive a terminal.
#![no_main]

use std::sync::Arc;

use bricklog::format::{Format, Records};
use bricklog::journal::Origin;
use bricklog::sinks::LineFormat;
use bricklog_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let origin = Arc::new(Origin::new(0, "fuzz"));
    for record in Records::new(data).flatten() {
        let [gluster, text, json] =
            [LineFormat::Gluster, LineFormat::Text, LineFormat::Jsonl].map(|format| {
                let mut line = Vec::new();
                format.writer().write(&mut line, &origin, &record);
                line
            });
        let again = Records::resume(&gluster, Format::Text { crlf: false }, record.offset);
        assert_eq!(again.collect::<Vec<_>>(), [Ok(record)]);
        for line in [text, json] {
            assert!(!str::from_utf8(&line[..line.len() - 1]).unwrap().contains(char::is_control));
        }
    }
});
