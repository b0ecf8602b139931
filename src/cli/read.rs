//! The commands that only read changelogs: `dump`, `check` and `replay`.

use std::fmt::Write as _;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::bail;
use clap::{Args, ValueEnum};
use indicatif::{HumanBytes, HumanCount};

use super::ExitStatus;
use super::input::{FilterArgs, Input, Reporter, note_unresolved, read_atlas};
use super::terminal::{self, counted, is_closed_pipe, raw_stdout};
use crate::atlas::{Atlas, Bricks, Narrator, Scrutiny, Window};
use crate::engine::{self, ReplayError};
use crate::format::Escaped;
use crate::inspect::{self, Census, DumpError, Filter};
use crate::journal::{History, Journal, Utc};
use crate::sinks::{LineFormat, LineSink, LineWriter};

#[derive(Args)]
struct Output {
    /// How to write each line
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: FormatName,
    /// Go on with the open changelog of a live brick, through rollovers and restarts
    #[arg(long, short)]
    follow: bool,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Show paths, as they were at the time, in place of the parents' GFIDs
    #[arg(long = "paths")]
    shows_paths: bool,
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
    fn writer(&self, journal: &Journal) -> LineWriter {
        let format = match self.format {
            _ if self.json => LineFormat::Jsonl,
            FormatName::Text => LineFormat::Text,
            FormatName::Jsonl => LineFormat::Jsonl,
            FormatName::Gluster => LineFormat::Gluster,
        };
        format.writer().naming_brick(journal.histories().len() > 1)
    }

    /// With `--paths`, the whole history is read once beforehand.
    fn open(
        &self,
        input: &Input,
        new_narrator: fn(Atlas, Bricks) -> Narrator,
    ) -> anyhow::Result<(Journal, Option<Narrator>)> {
        if !self.shows_paths {
            return Ok((input.open()?, None));
        }
        let (part, whole) = input.open_with_whole()?;
        // Gaps are reported when the records are read again for output, so this first pass must not
        // report them too.
        let (window, mut bricks) = (Window::new(&part, &whole).silent(), Bricks::at_hand(&whole)?);
        let (atlas, _) =
            read_atlas(whole, &window, &Filter::default(), (&mut bricks, Scrutiny::Unnamed))?;
        Ok((part, Some(new_narrator(atlas, bricks))))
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
}

impl Dump {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let (journal, mut narrator) = self.output.open(&self.input, Narrator::of_records)?;
        let (filter, writer, out) =
            (self.filter_args.filter(), self.output.writer(&journal), raw_stdout()?);
        let (reporter, events) = Reporter::start(journal, self.output.follow, true)?;
        let report = |finding: &_| reporter.report(finding);
        let result = match &mut narrator {
            Some(narrator) => {
                inspect::dump_with_paths(events, &filter, &writer, narrator, out, report)
            }
            None => inspect::dump(events, &filter, &writer, out, report),
        };
        let status = reporter.finish();
        match result {
            Err(DumpError::Output(error)) if is_closed_pipe(&error) => return Ok(status),
            result => result?,
        }
        note_unresolved(narrator.map_or(0, |narrator| narrator.unresolved()), "record");
        Ok(status)
    }
}

#[derive(Args)]
pub struct ReplayCommand {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl ReplayCommand {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let started = Instant::now();
        let (journal, narrator) = self.output.open(&self.input, Narrator::of_net_change)?;
        let writer = self.output.writer(&journal);
        let (reporter, events) = Reporter::start(journal, self.output.follow, true)?;
        let findings = reporter.clone();
        let sink = LineSink::new(writer, raw_stdout()?).with_paths(narrator);
        let sink = sink.on_finding(move |it| findings.report(it));
        let result = engine::Replay::default().run(events, &sink);
        let status = reporter.finish();
        let summary = match result {
            Err(ReplayError::Sink(error)) => match error.cause.downcast_ref() {
                Some(error) if is_closed_pipe(error) => return Ok(status),
                _ => bail!("cannot write the output: {error}"),
            },
            result => result?,
        };
        note_unresolved(sink.unresolved(), "operation");
        let seconds = started.elapsed().as_secs_f64();
        terminal::say(format_args!(
            "{} in, {} out, {}, {seconds:.3} s, {} records/s",
            counted(summary.records, "record"),
            counted(summary.items, "operation"),
            counted(summary.batches, "batch"),
            HumanCount((summary.records as f64 / seconds) as u64),
        ));
        Ok(status)
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    input: Input,
}

/// What is known of a brick before its files are read.
struct BrickSummary {
    brick: PathBuf,
    span: Option<(u64, u64)>,
    has_index: bool,
}

impl Check {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let journal = self.input.open()?;
        let brick_summary = |it: &History| BrickSummary {
            brick: it.brick().into(),
            span: it.span(),
            has_index: it.has_index(),
        };
        let brick_summaries: Vec<BrickSummary> =
            journal.histories().iter().map(brick_summary).collect();
        let (reporter, events) = Reporter::start(journal, false, false)?;
        let mut printed = Ok(());
        let report = inspect::check(events, |finding| {
            if printed.is_ok() {
                printed = reporter.aside(|| terminal::print(&format!("{finding}\n")));
            }
        })?;
        reporter.finish();
        printed?;

        let mut text = String::new();
        let nothing = Census::default();
        for (number, brick_summary) in brick_summaries.iter().enumerate() {
            describe(&mut text, brick_summary, report.bricks.get(number).unwrap_or(&nothing))?;
        }
        let records = counted(report.bricks.iter().map(Census::records).sum(), "record");
        let label = if report.is_whole() { "ok" } else { "incomplete" };
        let damage = match report.damaged {
            0 => "no damage".into(),
            places => format!(
                "damage in {} ({} skipped)",
                counted(places, "place"),
                counted(report.skipped_bytes, "byte")
            ),
        };
        let (gaps, restarts) = (counted(report.gaps, "gap"), counted(report.restarts, "restart"));
        writeln!(text, "{label}: {records}, {damage}, {gaps}, {restarts}")?;
        terminal::print(&text)?;
        Ok(ExitStatus::well_if(report.is_whole()))
    }
}

fn describe(text: &mut String, brick_summary: &BrickSummary, census: &Census) -> std::fmt::Result {
    writeln!(text, "{}", Escaped::path(&brick_summary.brick))?;
    let formats = census.formats.iter().map(|format| format!(", {format}")).collect::<String>();
    writeln!(
        text,
        "  files    {} ({}{formats})",
        HumanCount(census.files),
        HumanBytes(census.bytes)
    )?;
    let [all, entries, metas, datas] =
        [census.records(), census.entries, census.metas, census.datas].map(HumanCount);
    writeln!(text, "  records  {all} ({entries} entry, {metas} meta, {datas} data)")?;
    if let Some((first, last)) = brick_summary.span {
        writeln!(text, "  history  {} to {}", Utc(first), Utc(last))?;
    }
    if !brick_summary.has_index {
        writeln!(text, "  index    none: without HTIME, a missing file cannot be noticed")?;
    }
    Ok(())
}
