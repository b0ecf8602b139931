//! Any index: its entries cover it exactly, and reading can resume after any of them.
#![no_main]

use bricklog::format::ParseError;
use bricklog::format::htime::rollovers;
use bricklog::journal::Utc;
use bricklog_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let all: Vec<_> = rollovers(data, 0).collect();
    let mut end = 0;
    for (index, entry) in all.iter().enumerate() {
        assert_eq!(rollovers(&data[end as usize..], end).next(), Some(all[index]));
        end = match entry {
            Ok(rollover) => {
                assert!(Utc(rollover.epoch).to_string().ends_with('Z'));
                rollover.end
            }
            Err(ParseError::Broken(damage)) => end + damage.skipped_bytes,
            Err(ParseError::Unfinished { .. }) => data.len() as u64,
        };
    }
    assert_eq!(end, data.len() as u64);
});
