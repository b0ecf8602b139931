//! `bricklog dump`, and the flags for output that `replay` shares with it.

use std::fs::File;
use std::io::{self, Write};

use clap::{Args, ValueEnum};

use super::ExitStatus;
use super::filters::{FilterArgs, Under};
use super::input::{Input, Reporter, note_stale_paths, note_unresolved};
use super::terminal::{self, is_closed_pipe, raw_stdout};
use crate::atlas::{Narrator, Window};
use crate::inspect::{self, DumpError};
use crate::journal::Journal;
use crate::sinks::{LineFormat, LineWriter};

#[derive(Args)]
pub struct Output {
    /// How to write each line
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: FormatName,
    /// Go on with the open changelog of a live brick, through rollovers and restarts
    #[arg(long, short)]
    pub follow: bool,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Show paths, as they were at the time, in place of the parents' GFIDs
    #[arg(long = "paths")]
    pub shows_paths: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// For people; control bytes in names are escaped
    Text,
    /// JSON Lines
    Jsonl,
    /// Byte for byte as libgfchangelog writes it
    Gluster,
}

impl Output {
    pub fn writer(&self, journal: &Journal) -> LineWriter {
        let format = match self.format {
            _ if self.json => LineFormat::Jsonl,
            FormatName::Text => LineFormat::Text,
            FormatName::Jsonl => LineFormat::Jsonl,
            FormatName::Gluster => LineFormat::Gluster,
        };
        format.writer().naming_brick(journal.histories().len() > 1)
    }
}

#[derive(Args)]
pub struct Dump {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filter_args: FilterArgs,
    #[command(flatten)]
    under: Under,
}

impl Dump {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let journal = self.input.open_to_follow(self.output.follow)?;
        let mut narrator = self.narrator(&journal)?;
        let (filter, writer) = (self.filter_args.filter(), self.output.writer(&journal));
        let mut out = Watched { file: raw_stdout()?, is_empty: true };
        let (reporter, events) = Reporter::start(journal, self.output.follow, true)?;
        let report = |finding: &_| reporter.report(finding);
        let result = match &mut narrator {
            Some(narrator) => {
                let paths = (narrator, self.output.shows_paths);
                inspect::dump_chosen(events, &filter, &writer, paths, &mut out, report)
            }
            None => inspect::dump(events, &filter, &writer, &mut out, report),
        };
        let status = reporter.finish();
        match result {
            Err(DumpError::Output(error)) if is_closed_pipe(&error) => return Ok(status),
            result => result?,
        }
        if out.is_empty && !filter.is_empty() {
            terminal::say("note: no record passes all of the filters");
        } else if out.is_empty {
            self.under.note_nothing();
        }
        note_unresolved(narrator.map_or(0, |narrator| narrator.unresolved()), "record");
        Ok(status)
    }

    /// Where paths are needed, the whole history is read once beforehand.
    fn narrator(&self, journal: &Journal) -> anyhow::Result<Option<Narrator>> {
        if !self.output.shows_paths && self.under.path().is_none() {
            return Ok(None);
        }
        let whole = journal.whole()?;
        let reporter = Reporter::new(whole.size_bytes(), false)?;
        let window = Window::new(journal, &whole);
        let narrator = Narrator::of_window(whole, window, |events| reporter.watch(events))?;
        reporter.finish();
        note_stale_paths(narrator.may_be_stale());
        Ok(Some(narrator.under(self.under.subtree())))
    }
}

/// Standard output, and whether anything has gone to it.
struct Watched {
    file: File,
    is_empty: bool,
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_empty &= bytes.is_empty();
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
