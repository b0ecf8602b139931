//! `bricklog replay`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::bail;
use clap::Args;
use indicatif::HumanCount;

use super::ExitStatus;
use super::cursor_file::CursorFile;
use super::exec::Exec;
use super::filters::Under;
use super::input::{Input, Reporter, note_stale_paths, note_unresolved, parse_jobs};
use super::read::Output;
use super::terminal::{self, counted, is_closed_pipe, raw_stdout};
use crate::engine::{
    Cursor, ErrorClass, Operation, Ordered, Playback, Replay, ReplayError, Sink, SinkError, Summary,
};
use crate::journal::{Finding, Journal};
use crate::sinks::LineSink;

#[derive(Args)]
pub struct ReplayCommand {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    under: Under,
    /// Give only what is new since the last run with this file, and note in it how far that is
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Leave each changelog until it is closed. Give this if you read the files: only the first
    /// write to a file is logged in each changelog
    #[arg(long)]
    closed: bool,
    /// Run this shell command for each operation, with $BRICKLOG_OP, $BRICKLOG_GFID, $BRICKLOG_PATH
    /// and, for a rename, $BRICKLOG_OLD_PATH
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["format", "json"])]
    exec: Option<OsString>,
    /// How many commands may run at once, where they do not conflict [default: 1]
    #[arg(long, value_name = "N", requires = "exec", value_parser = parse_jobs)]
    exec_jobs: Option<NonZeroUsize>,
}

impl ReplayCommand {
    pub fn run(mut self) -> anyhow::Result<ExitStatus> {
        let started = Instant::now();
        let (file, cursor) = self.cursor.as_deref().map(CursorFile::open).transpose()?.unzip();
        if cursor.as_ref().is_some_and(|it| !it.is_at_start()) && self.input.since.take().is_some()
        {
            terminal::say("note: the cursor exists, so --since is not used");
        }
        let journal = self.input.open_to_follow(self.output.follow)?;
        let (mut replay, writer) = (Replay::default(), self.output.writer(&journal));
        if self.output.follow {
            replay.stop = terminal::stop_on_signal()?;
        }
        // The size of the journal says nothing of what is left after a cursor.
        let has_end = !self.output.follow && cursor.as_ref().is_none_or(Cursor::is_at_start);
        let reporter = Reporter::new(if has_end { journal.size_bytes() } else { 0 }, true)?;
        let playback = self.playback(journal, cursor);
        let exec = self.exec.take().map(|it| Exec::new(it, self.exec_jobs)).transpose()?;
        let result = match &exec {
            Some(exec) => {
                Reporting { sink: exec, reporter: &reporter, file }.play(&replay, playback)
            }
            None => {
                let sink = LineSink::new(writer, raw_stdout()?);
                Reporting { sink, reporter: &reporter, file }.play(&replay, playback)
            }
        };
        let status = reporter.finish();
        if let Some(failure) = exec.and_then(Exec::into_failure) {
            terminal::complain(&failure);
            return Ok(ExitStatus::Of(failure.code));
        }
        let summary = match result {
            Err(ReplayError::Sink(error)) => match error.cause.downcast_ref() {
                Some(error) if is_closed_pipe(error) => return Ok(status),
                Some(error) => bail!("cannot write the output: {error}"),
                None => bail!("{error}"),
            },
            result => result?,
        };
        if summary.items == 0 && summary.records > 0 {
            self.under.note_nothing();
        }
        note_stale_paths(summary.has_stale_paths);
        note_unresolved(summary.unresolved, "operation");
        say_summary(&summary, started.elapsed().as_secs_f64());
        Ok(status)
    }

    fn playback(&self, journal: Journal, cursor: Option<Cursor>) -> Playback {
        let mut playback = Playback::of(journal);
        if let Some(cursor) = cursor {
            playback = playback.after(cursor);
        }
        if let Some(path) = self.under.path() {
            playback = playback.under(path);
        }
        if self.output.follow {
            playback = playback.following();
        }
        if self.closed {
            playback = playback.closed_only();
        }
        if self.output.shows_paths || self.exec.is_some() {
            playback.with_paths()
        } else {
            playback
        }
    }
}

fn say_summary(summary: &Summary, seconds: f64) {
    terminal::say(format_args!(
        "{} in, {} out, {}, {seconds:.3} s, {} records/s",
        counted(summary.records, "record"),
        counted(summary.items, "operation"),
        counted(summary.batches, "batch"),
        HumanCount((summary.records as f64 / seconds) as u64),
    ));
}

/// Adds to a sink what every replay of the command does: show findings, and keep the cursor's file.
struct Reporting<'a, S> {
    sink: S,
    reporter: &'a Reporter,
    file: Option<CursorFile>,
}

impl<S: Sink<View = Ordered>> Reporting<'_, S> {
    fn play(&self, replay: &Replay, playback: Playback) -> Result<Summary, ReplayError> {
        replay.play_with_progress(playback, self, |bytes| self.reporter.advance(bytes))
    }

    fn on_file(
        &self,
        act: impl FnOnce(&CursorFile) -> anyhow::Result<()>,
    ) -> Result<(), SinkError> {
        let result = self.file.as_ref().map_or(Ok(()), act);
        result.map_err(|error| SinkError::new(ErrorClass::Item, format!("{error:#}")))
    }
}

impl<S: Sink<View = Ordered>> Sink for Reporting<'_, S> {
    type View = Ordered;

    #[inline]
    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        self.sink.apply(operation)
    }

    fn concurrency(&self) -> NonZeroUsize {
        self.sink.concurrency()
    }

    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        self.reporter.report(finding);
        Ok(())
    }

    fn begin_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        self.on_file(|file| file.note_batch(cursor))
    }

    fn commit(&self) -> Result<(), SinkError> {
        self.sink.commit()
    }

    fn commit_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        self.sink.commit()?;
        // After a power cut, the cursor must not be ahead of an output that went to a file.
        let output = raw_stdout()?;
        if output.metadata()?.is_file() {
            output.sync_data()?;
        }
        self.on_file(|file| file.store(cursor))
    }
}
