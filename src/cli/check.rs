//! `bricklog check`.

use std::fmt::Write as _;
use std::path::PathBuf;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use super::ExitStatus;
use super::input::{Input, Reporter};
use super::json::{finding_json, print_json, with_path};
use super::terminal::{self, counted};
use crate::format::Escaped;
use crate::inspect::{self, Census, Report};
use crate::journal::{Finding, History, Note, NoteKind, Utc};

/// JSON lists no more findings than this, since it is held in memory. It counts them all.
const MAX_LISTED: usize = 10_000;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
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
        let summary = |it: &History| BrickSummary {
            brick: it.brick().into(),
            span: it.span(),
            has_index: it.has_index(),
        };
        let summaries: Vec<BrickSummary> = journal.histories().iter().map(summary).collect();
        let (reporter, events) = Reporter::start(journal, false, false)?;
        let (mut printed, mut listed, mut skipped) = (Ok(()), Vec::new(), 0);
        let mut report = inspect::check(events, |finding| {
            if let Finding::Note(Note { kind: NoteKind::Skipped { files }, .. }) = finding {
                skipped += files;
            }
            if self.json {
                listed.extend((listed.len() < MAX_LISTED).then(|| finding_json(finding)));
            } else if printed.is_ok() {
                printed = reporter.aside(|| terminal::print_lines(&format!("{finding}\n")));
            }
        })?;
        reporter.finish();
        printed?;
        report.bricks.resize(summaries.len(), Census::default());
        if self.json {
            print_json(&to_json(&summaries, &report, skipped, listed))?;
        } else {
            terminal::print_lines(&text(&summaries, &report)?)?;
        }
        Ok(ExitStatus::well_if(report.is_whole()))
    }
}

fn text(summaries: &[BrickSummary], report: &Report) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for (summary, census) in summaries.iter().zip(&report.bricks) {
        writeln!(text, "{}", Escaped::path(&summary.brick))?;
        let formats: String = census.formats.iter().map(|format| format!(", {format}")).collect();
        let (files, bytes) = (HumanCount(census.files), HumanBytes(census.bytes));
        writeln!(text, "  files    {files} ({bytes}{formats})")?;
        let [all, entries, metas, datas] =
            [census.records(), census.entries, census.metas, census.datas].map(HumanCount);
        writeln!(text, "  records  {all} ({entries} entry, {metas} meta, {datas} data)")?;
        if let Some((first, last)) = summary.span {
            writeln!(text, "  history  {} to {}", Utc(first), Utc(last))?;
        }
        if !summary.has_index {
            writeln!(text, "  index    none: without HTIME, a missing file cannot be noticed")?;
        }
    }
    let records = counted(report.bricks.iter().map(Census::records).sum(), "record");
    let label = if report.is_whole() { "ok" } else { "incomplete" };
    let damage = match report.damaged {
        0 => "no damage".into(),
        places => {
            let (places, bytes) = (counted(places, "place"), counted(report.skipped_bytes, "byte"));
            format!("damage in {places} ({bytes} skipped)")
        }
    };
    let (gaps, restarts) = (counted(report.gaps, "gap"), counted(report.restarts, "restart"));
    writeln!(text, "{label}: {records}, {damage}, {gaps}, {restarts}")?;
    Ok(text)
}

fn to_json(
    summaries: &[BrickSummary],
    report: &Report,
    skipped: u64,
    findings: Vec<Value>,
) -> Value {
    let brick = |(summary, census): (&BrickSummary, &Census)| {
        let (from, to) = summary.span.unzip();
        let object = json!({
            "changelogs": census.files,
            "bytes": census.bytes,
            "records": census.records(),
            "types": {"entry": census.entries, "meta": census.metas, "data": census.datas},
            "formats": census.formats.iter().map(ToString::to_string).collect::<Value>(),
            "from": from,
            "to": to,
            "has_index": summary.has_index,
        });
        with_path(object, "brick", &summary.brick)
    };
    json!({
        "complete": report.is_whole(),
        "records": report.bricks.iter().map(Census::records).sum::<u64>(),
        "damaged": report.damaged,
        "skipped_bytes": report.skipped_bytes,
        "gaps": report.gaps,
        "restarts": report.restarts,
        "skipped_files": skipped,
        "bricks": summaries.iter().zip(&report.bricks).map(brick).collect::<Value>(),
        "findings": findings,
    })
}
