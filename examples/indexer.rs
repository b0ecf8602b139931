//! An indexer that sees each operation once, however it is stopped.
//!
//! `cargo run --example indexer -- INDEX [--follow] BRICK...`
//!
//! It appends a line to `INDEX` for each operation. `INDEX.state` holds the cursor, and how long
//! the index was at that cursor. With a database, store the cursor in the batch's transaction.

use std::error::Error;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::sync::Mutex;

use bricklog::engine::{Cursor, Operation, Ordered, Playback, Replay, Sink, SinkError};
use bricklog::format::Escaped;
use bricklog::journal::{Finding, Journal, TimeRange};

struct Indexer {
    index: File,
    state_path: String,
    batch: Mutex<String>,
}

impl Sink for Indexer {
    type View = Ordered;

    fn apply(&self, Operation { record, paths, .. }: &Operation<'_>) -> Result<(), SinkError> {
        let what = record.change.fop().map_or("DATA".into(), |fop| fop.to_string());
        let paths = paths.iter().flat_map(|it| [&it.path].into_iter().chain(&it.new_path));
        let paths: Vec<String> = paths.map(|path| Escaped(path).to_string()).collect();
        *self.batch.lock().unwrap() += &format!("{what}\t{}\t{}\n", record.gfid, paths.join("\t"));
        Ok(())
    }

    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        eprintln!("{finding}");
        Ok(())
    }

    // The rename commits the batch and its cursor in one step.
    fn commit_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        (&self.index).write_all(std::mem::take(&mut *self.batch.lock().unwrap()).as_bytes())?;
        self.index.sync_data()?;
        let draft = format!("{}.new", self.state_path);
        fs::write(&draft, format!("{}\n{cursor}", self.index.metadata()?.len()))?;
        File::open(&draft)?.sync_data()?;
        Ok(fs::rename(draft, &self.state_path)?)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).peekable();
    let index_path = arguments.next().ok_or("usage: indexer INDEX [--follow] BRICK...")?;
    let follows = arguments.next_if_eq("--follow").is_some();
    let journal = Journal::open(&arguments.collect::<Vec<_>>(), TimeRange::default())?;

    let state_path = format!("{index_path}.state");
    let state = match fs::read_to_string(&state_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => "0\n".into(),
        state => state?,
    };
    let (length, cursor) = state.split_once('\n').ok_or("the state is damaged")?;
    let index = File::options().create(true).append(true).open(index_path)?;
    // What a crash has left after the last commit is about to come again.
    index.set_len(length.parse()?)?;

    let playback = Playback::of(journal).after(cursor.parse()?).with_paths();
    let playback = if follows { playback.following() } else { playback };
    let indexer = Indexer { index, state_path, batch: Mutex::default() };
    let summary = Replay::default().play(playback, &indexer)?;
    println!("{} new operations", summary.items);
    Ok(())
}
