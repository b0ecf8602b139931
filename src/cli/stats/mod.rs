//! `bricklog stats`.

mod page;
mod text;

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use crate::atlas::{Bricks, Scrutiny, Window};
use crate::cli::ExitStatus;
use crate::cli::filters::{FilterArgs, Under};
use crate::cli::input::{Input, note_unresolved, read_atlas};
use crate::cli::json::{print_json, with_bytes, with_path};
use crate::cli::terminal::{self, counted, operation_name};
use crate::format::Escaped;
use crate::inspect::stats::{self, Busy, Counts, Detail};
use crate::journal::Utc;

const MAX_BARS: u64 = 30;

#[derive(Args)]
pub struct StatsCommand {
    #[command(flatten)]
    input: Input,
    /// Count each directory with all below it, N levels from the top [default: each by itself]
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// How many directories and files to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Also write the report as one page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter_args: FilterArgs,
    #[command(flatten)]
    under: Under,
}

impl StatsCommand {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let (part, whole) = self.input.open_with_whole()?;
        let (window, mut bricks) = (Window::new(&part, &whole), Bricks::at_hand(&whole)?);
        let (mut atlas, status, gaps) = read_atlas(
            whole,
            &window,
            &self.filter_args.filter(),
            (&mut bricks, Scrutiny::Unnamed),
        )?;
        let unplaced = self.under.subtree().map_or(0, |subtree| atlas.keep_under(&subtree));
        let stats =
            stats::stats(&atlas, Detail { top: self.top, depth: self.depth, bars: MAX_BARS });
        let report = StatsReport::new(&stats, status);
        if let Some(path) = &self.html {
            std::fs::write(path, page::page(&report, &gaps)?)
                .with_context(|| Escaped::path(path).to_string())?;
        }
        if self.json {
            print_json(&to_json(&stats, status))?;
        } else {
            terminal::print_report(&text::text(&report)?)?;
        }
        if stats.total.all() == 0 {
            self.under.note_nothing();
        }
        note_unresolved(stats.unresolved + unplaced, "record");
        Ok(status)
    }
}

/// What the terminal and the page both show. Names are already safe for a terminal.
struct StatsReport<'a> {
    records: u64,
    summary: Vec<(&'static str, String)>,
    activity_title: String,
    activity: &'a [(u64, Counts)],
    step_seconds: u64,
    rankings: Vec<(&'static str, Vec<(String, u64)>)>,
}

impl<'a> StatsReport<'a> {
    fn new(stats: &'a stats::Stats, status: ExitStatus) -> Self {
        let Counts { entry, meta, data } = stats.total;
        let records = stats.total.all();
        let [all, entry, meta, data] = [records, entry, meta, data].map(HumanCount);
        let bricks = counted(stats.bricks.len() as u64, "brick");
        let files =
            format!("{} ({}) of {bricks}", HumanCount(stats.files), HumanBytes(stats.bytes));
        let mut summary = vec![
            ("records", format!("{all} ({entry} entry, {meta} meta, {data} data)")),
            ("files", files),
        ];
        summary
            .extend(stats.span.map(|(from, to)| ("time", format!("{} to {}", Utc(from), Utc(to)))));
        let net = format!(
            "{}: {:.1}% folds away, with {}",
            counted(stats.net_operations, "operation"),
            100.0 * folded_share(stats),
            counted(stats.short_lived, "short-lived inode"),
        );
        summary.push(("net change", net));
        for (name, count) in [("no path", stats.unresolved), ("no time", stats.untimed)] {
            summary.extend((count > 0).then(|| (name, counted(count, "record"))));
        }
        if status == ExitStatus::Flawed {
            summary.push((
                "incomplete",
                "the changelogs have gaps or damage; see `bricklog check`".into(),
            ));
        }
        let operations =
            stats.operations.iter().map(|&(kind, fop, it)| (operation_name(kind, fop), it));
        let bricks =
            stats.bricks.iter().map(|(brick, it)| (Escaped::path(brick).to_string(), it.all()));
        let busy = |all: &[Busy]| {
            all.iter().map(|it| (Escaped(&it.path).to_string(), it.records)).collect()
        };
        let mut rankings: Vec<(_, Vec<_>)> = vec![
            ("Operations", operations.collect()),
            ("Bricks", bricks.filter(|_| stats.bricks.len() > 1).collect()),
            ("Busiest directories", busy(&stats.directories)),
            ("Busiest files", busy(&stats.files_by_records)),
        ];
        rankings.retain(|(_, rows)| !rows.is_empty());
        let step = jiff::SignedDuration::from_secs(stats.step_seconds as i64);
        let activity_title = format!("Records in each {step:#}, by time of rollover");
        let (activity, step_seconds) = (&stats.activity[..], stats.step_seconds);
        StatsReport { records, summary, activity_title, activity, step_seconds, rankings }
    }

    fn percent(&self, count: u64) -> f64 {
        100.0 * count as f64 / self.records.max(1) as f64
    }

    fn busiest_bar(&self) -> u64 {
        self.activity.iter().map(|(_, counts)| counts.all()).max().unwrap_or(0).max(1)
    }
}

fn folded_share(stats: &stats::Stats) -> f64 {
    stats.total.all().saturating_sub(stats.net_operations) as f64 / stats.total.all().max(1) as f64
}

/// A name that is longer than `width` loses its middle. JSON has it whole.
fn shortened(name: &str, width: usize) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= width {
        return name.into();
    }
    let (start, end) = (width / 3, characters.len() - (width - width / 3 - 1));
    characters[..start].iter().chain(&['…']).chain(&characters[end..]).collect()
}

fn to_json(stats: &stats::Stats, status: ExitStatus) -> Value {
    let counts = |it: &Counts| json!({"records": it.all(), "entry": it.entry, "meta": it.meta, "data": it.data});
    let bar = |(start, it): &(u64, Counts)| {
        let mut bar = counts(it);
        bar["start"] = json!(start);
        bar
    };
    let busy = |it: &Busy| {
        with_bytes(json!({"gfid": it.gfid, "records": it.records}), "path", Some(&it.path))
    };
    let operations =
        stats.operations.iter().map(|&(kind, fop, it)| (operation_name(kind, fop), it));
    json!({
        "complete": status == ExitStatus::Well,
        "records": stats.total.all(),
        "types": {"entry": stats.total.entry, "meta": stats.total.meta, "data": stats.total.data},
        "fops": operations.collect::<Value>(),
        "changelogs": stats.files,
        "bytes": stats.bytes,
        "from": stats.span.map(|span| span.0),
        "to": stats.span.map(|span| span.1),
        "bricks": stats.bricks.iter().map(|(brick, it)| with_path(counts(it), "brick", brick)).collect::<Value>(),
        "step_seconds": stats.step_seconds,
        "activity": stats.activity.iter().map(bar).collect::<Value>(),
        "untimed": stats.untimed,
        "directories": stats.directories.iter().map(busy).collect::<Value>(),
        "files": stats.files_by_records.iter().map(busy).collect::<Value>(),
        "net_operations": stats.net_operations,
        "folded_share": folded_share(stats),
        "short_lived": stats.short_lived,
        "unresolved": stats.unresolved,
    })
}
