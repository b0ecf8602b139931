//! The commands that only read changelogs: `dump`, `check` and `replay`.

use std::fmt::Write as _;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::bail;
use bricklog::engine::{self, ReplayError};
use bricklog::format::{Escaped, Fop, RecordKind, parse_gfid};
use bricklog::inspect::{self, Census, DumpError, Filter, NameGlob};
use bricklog::journal::{History, Journal, Utc};
use bricklog::sinks::{LineFormat, LineSink, LineWriter};
use clap::{Args, ValueEnum};
use indicatif::{HumanBytes, HumanCount};
use uuid::Uuid;

use crate::Verdict;
use crate::input::{Input, Reporter};
use crate::terminal::{self, counted, is_closed_pipe};

#[derive(Args)]
struct Output {
    /// How to write each line
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: FormatName,
    /// Go on with the open changelog of a live brick, through rollovers and restarts
    #[arg(long, short)]
    follow: bool,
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
            FormatName::Text => LineFormat::Text,
            FormatName::Jsonl => LineFormat::Jsonl,
            FormatName::Gluster => LineFormat::Gluster,
        };
        format.writer().naming_brick(journal.histories().len() > 1)
    }
}

/// Standard output without its line buffer, which would search every block for a newline.
fn raw_stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

#[derive(Args)]
pub struct Dump {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
    /// Only these types: entry, meta, data
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = kind)]
    kinds: Vec<RecordKind>,
    /// Only these operations, by name or number: create, rename, 38, ...
    #[arg(long = "fop", value_name = "FOP", value_delimiter = ',', value_parser = fop)]
    fops: Vec<Fop>,
    /// Only these inodes; also as `0x...`, `.gfid/...` or `<gfid:...>`
    #[arg(long = "gfid", value_name = "GFID", value_delimiter = ',', value_parser = gfid)]
    gfids: Vec<Uuid>,
    /// Only records with a name, or a deleted path, that matches; may be repeated
    #[arg(long = "name", value_name = "GLOB", value_parser = NameGlob::new)]
    names: Vec<NameGlob>,
}

fn kind(text: &str) -> Result<RecordKind, &'static str> {
    let mut kinds = [RecordKind::Entry, RecordKind::Meta, RecordKind::Data].into_iter();
    let is_meant =
        |name: &str| [name, &name[..1]].iter().any(|it| it.eq_ignore_ascii_case(text.trim()));
    kinds.find(|kind| is_meant(kind.name())).ok_or("expected entry, meta or data")
}

fn fop(text: &str) -> Result<Fop, &'static str> {
    let named = Fop::from_name(&text.trim().to_ascii_uppercase());
    let fop = named.or_else(|| text.trim().parse().ok().map(Fop));
    fop.ok_or("expected an operation such as create, rename, unlink or setattr, or its number")
}

fn gfid(text: &str) -> Result<Uuid, &'static str> {
    parse_gfid(text).ok_or("expected a GFID: 32 hex digits, with or without dashes")
}

impl Dump {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let mut filter = Filter::default();
        (filter.kinds, filter.fops) = (self.kinds, self.fops);
        (filter.gfids, filter.names) = (self.gfids, self.names);
        let journal = self.input.open()?;
        let writer = self.output.writer(&journal);
        let (reporter, events) = Reporter::start(journal, self.output.follow, true)?;
        match inspect::dump(events, &filter, &writer, raw_stdout()?, |it| reporter.report(it)) {
            Err(DumpError::Output(error)) if is_closed_pipe(&error) => {}
            result => result?,
        }
        Ok(reporter.finish())
    }
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl Replay {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let started = Instant::now();
        let journal = self.input.open()?;
        let writer = self.output.writer(&journal);
        let (reporter, events) = Reporter::start(journal, self.output.follow, true)?;
        let findings = reporter.clone();
        let sink = LineSink::new(writer, raw_stdout()?).on_finding(move |it| findings.report(it));
        let result = engine::Replay::default().run(events, &sink);
        let verdict = reporter.finish();
        let summary = match result {
            Err(ReplayError::Sink(error)) => match error.cause.downcast_ref() {
                Some(error) if is_closed_pipe(error) => return Ok(verdict),
                _ => bail!("cannot write the output: {error}"),
            },
            result => result?,
        };
        let seconds = started.elapsed().as_secs_f64();
        terminal::say(format_args!(
            "{} in, {} out, {}, {seconds:.3} s, {} records/s",
            counted(summary.records, "record"),
            counted(summary.items, "operation"),
            counted(summary.batches, "batch"),
            HumanCount((summary.records as f64 / seconds) as u64),
        ));
        Ok(verdict)
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    input: Input,
}

/// What is known of a brick before its files are read.
struct Outline {
    brick: PathBuf,
    span: Option<(u64, u64)>,
    has_index: bool,
}

impl Check {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let journal = self.input.open()?;
        let outline = |it: &History| Outline {
            brick: it.brick().into(),
            span: it.span(),
            has_index: it.has_index(),
        };
        let outlines: Vec<Outline> = journal.histories().iter().map(outline).collect();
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
        for (number, outline) in outlines.iter().enumerate() {
            describe(&mut text, outline, report.bricks.get(number).unwrap_or(&nothing))?;
        }
        let records = counted(report.bricks.iter().map(Census::records).sum(), "record");
        let verdict = if report.is_whole() { "ok" } else { "incomplete" };
        let damage = match report.damaged {
            0 => "no damage".into(),
            places => format!(
                "damage in {} ({} skipped)",
                counted(places, "place"),
                counted(report.skipped_bytes, "byte")
            ),
        };
        let (gaps, restarts) = (counted(report.gaps, "gap"), counted(report.restarts, "restart"));
        writeln!(text, "{verdict}: {records}, {damage}, {gaps}, {restarts}")?;
        terminal::print(&text)?;
        Ok(Verdict::well_if(report.is_whole()))
    }
}

fn describe(text: &mut String, outline: &Outline, census: &Census) -> std::fmt::Result {
    writeln!(text, "{}", Escaped::path(&outline.brick))?;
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
    if let Some((first, last)) = outline.span {
        writeln!(text, "  history  {} to {}", Utc(first), Utc(last))?;
    }
    if !outline.has_index {
        writeln!(text, "  index    none: without HTIME, a missing file cannot be noticed")?;
    }
    Ok(())
}
