//! A custom sink: which directories gain the most names?
//!
//! `cargo run --example busiest_directories -- testdata/distribute3`

use std::collections::HashMap;
use std::error::Error;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use bricklog::engine::{Operation, Ordered, Replay, Sink, SinkError};
use bricklog::format::{Change, Entry};
use bricklog::journal::{Finding, Journal, TimeRange};
use uuid::Uuid;

#[derive(Default)]
struct Gains(Mutex<HashMap<Uuid, u64>>);

impl Sink for Gains {
    type View = Ordered;

    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        let place = match operation.record.change {
            Change::Entry(Entry::Unlink { .. } | Entry::Rmdir { .. }) => return Ok(()),
            Change::Entry(entry) => entry.new_place().unwrap_or(entry.place()),
            Change::Meta(_) | Change::Data => return Ok(()),
        };
        *self.0.lock().unwrap().entry(place.parent).or_default() += 1;
        Ok(())
    }

    // Operations that do not conflict may then be applied at the same time.
    fn concurrency(&self) -> NonZeroUsize {
        NonZeroUsize::new(4).unwrap()
    }

    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        eprintln!("{finding}");
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let journal = Journal::open(&paths, TimeRange::default())?;
    let gains = Gains::default();
    let summary = Replay::default().run(journal.events(), &gains)?;

    let mut gains: Vec<_> = gains.0.into_inner()?.into_iter().collect();
    gains.sort_by_key(|&(directory, count)| (std::cmp::Reverse(count), directory));
    for (directory, count) in gains.iter().take(10) {
        println!("{count:>8} {directory}");
    }
    println!("from {} records", summary.records);
    Ok(())
}
