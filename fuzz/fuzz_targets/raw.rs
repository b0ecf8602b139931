//! Any bytes, bare and under each header: every byte is accounted for, and records round-trip.
#![no_main]

use bricklog::format::{Encoder, Encoding, ParseError, Records};
use bricklog_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check(data);
    if let Some((&choice, body)) = data.split_first() {
        let (version, encoding) = (choice % 3, 1 + choice / 3 % 2);
        let header =
            format!("GlusterFS Changelog | version: v1.{version} | encoding : {encoding}\n");
        check(&[header.as_bytes(), body].concat());
    }
});

fn check(input: &[u8]) {
    let mut earliest = 0;
    for item in Records::new(input) {
        let (start, least_bytes) = match item {
            Ok(record) => (record.offset, 18),
            Err(ParseError::Broken(damage)) => (damage.offset, damage.skipped_bytes),
            Err(ParseError::Unfinished { offset }) => (offset, input.len() as u64 - offset),
        };
        assert!(start >= earliest && start + least_bytes <= input.len() as u64);
        earliest = start + least_bytes;
        match item {
            Ok(record) => {
                for mut encoder in [Encoding::Ascii, Encoding::Binary].map(Encoder::new) {
                    let is_crawled = matches!(record.change, bricklog::format::Change::Meta(meta) if meta.stat.is_some());
                    if !is_crawled && encoder.push(record.gfid, &record.change).is_ok() {
                        let again = Records::new(encoder.bytes()).next().unwrap().unwrap();
                        assert_eq!((again.gfid, again.change), (record.gfid, record.change));
                    }
                }
            }
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
