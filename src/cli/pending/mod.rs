//! `bricklog pending`.

mod report;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use indexmap::IndexMap;

use super::ExitStatus;
use super::json::print_json;
use super::terminal;
use super::time::parse_time;
use crate::format::gsyncd_log::Complaints;
use crate::format::{Escaped, Stime};
use crate::inspect::unsynced::{self, Failing, Pair};
use crate::journal::{History, Journal, TimeRange, decompressed};
use crate::upkeep::{Mark, marks};

/// A longer line of a log is read in parts.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// Of the failures in a log, no more than the latest so many are kept.
const MAX_FAILING: usize = 1000;
/// How much of a line is kept to be shown.
const SHOWN_LINE_BYTES: usize = 1000;

#[derive(Args)]
pub struct Pending {
    /// A brick, or a copy or archive of its changelogs
    #[arg(value_name = "BRICK", required = true)]
    paths: Vec<PathBuf>,
    /// Only the brick that has this in its path; may be repeated
    #[arg(long = "brick", value_name = "NAME")]
    bricks: Vec<PathBuf>,
    /// The mark of a copy that has lost its xattrs: as getfattr or gsyncd's log shows it, or any
    /// time. Give one for all bricks, or one for each in their order
    #[arg(long, value_name = "VALUE", value_parser = parse_stime)]
    stime: Vec<Stime>,
    /// Also show what this log of a worker says has failed; may be repeated
    #[arg(long, value_name = "FILE")]
    gsyncd_log: Vec<PathBuf>,
    /// How many unsynced operations to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_stime(text: &str) -> anyhow::Result<Stime> {
    if let Some(stime) = Stime::parse(text) {
        return Ok(stime);
    }
    let seconds = parse_time(text)?.as_second().try_into().context("an stime ends in 2106")?;
    Ok(Stime { seconds, nanoseconds: 0 })
}

impl Pending {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        super::input::start_threads(None)?;
        let journal = Journal::open_bricks(&self.paths, TimeRange::default(), &self.bricks)?;
        let mut failing = failures(&self.gsyncd_log)?;
        let mut pairs = self.pairs(journal.histories())?;
        let mut is_whole = true;
        unsynced::examine(&journal, &mut pairs, &mut failing, self.top, |finding| {
            is_whole &= !finding.is_loss();
            terminal::say(finding);
        })?;
        let is_known = |number| pairs.iter().any(|pair| pair.brick_number == number);
        let is_synced = is_whole
            && (0..journal.histories().len()).all(is_known)
            && !pairs.iter().any(Pair::is_pending);
        let failing = (!self.gsyncd_log.is_empty()).then_some(&failing[..]);
        if self.json {
            print_json(&report::to_json(journal.histories(), &pairs, failing, is_synced))?;
        } else {
            terminal::print_report(&report::text(journal.histories(), &pairs, failing)?)?;
        }
        Ok(ExitStatus::well_if(is_synced))
    }

    fn pairs(&self, histories: &[History]) -> anyhow::Result<Vec<Pair>> {
        let (given, bricks) = (self.stime.len(), histories.len());
        ensure!(
            given <= 1 || given == bricks,
            "--stime is given {given} times for {bricks} bricks"
        );
        let mut pairs = Vec::new();
        for (brick_number, history) in histories.iter().enumerate() {
            if let Some(&stime) = self.stime.get(brick_number).or(self.stime.first()) {
                pairs.push(Pair { brick_number, stime: Some(stime), ..Pair::default() });
            } else if let Some(top) = history.top() {
                pairs.extend(pairs_of(&top, brick_number)?);
            }
        }
        if pairs.is_empty() && self.gsyncd_log.is_empty() {
            bail!("{}", report::NO_MARKS);
        }
        Ok(pairs)
    }
}

fn pairs_of(brick: &Path, brick_number: usize) -> anyhow::Result<Vec<Pair>> {
    let mut pairs: IndexMap<Vec<u8>, Pair> = IndexMap::new();
    let marks = marks(brick).with_context(|| Escaped::path(brick).to_string())?;
    for Mark { name, stime } in marks.unwrap_or_default() {
        let of_entries = name.strip_suffix(b".entry_stime");
        let volumes = of_entries.or(name.strip_suffix(b".stime")).unwrap_or_default();
        let pair = pairs.entry(volumes.into()).or_default();
        (pair.brick_number, pair.volumes) = (brick_number, Some(Escaped(volumes).to_string()));
        *(if of_entries.is_some() { &mut pair.entry_stime } else { &mut pair.stime }) = stime;
    }
    Ok(pairs.into_values().collect())
}

/// What the logs complain of, in the order of their last complaints.
fn failures(logs: &[PathBuf]) -> anyhow::Result<Vec<Failing>> {
    let (mut failing, mut dropped) = (IndexMap::new(), 0);
    for path in logs {
        let shown = || Escaped::path(path).to_string();
        let file: Box<dyn Read> = match path == Path::new("-") {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path).with_context(shown)?),
        };
        let mut log = BufReader::new(decompressed(file).with_context(shown)?);
        let (mut complaints, mut line) = (Complaints::default(), Vec::new());
        while (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(shown)? > 0
        {
            let is_utf16 = line.starts_with(b"\xFF\xFE") || line.starts_with(b"\xFE\xFF");
            ensure!(
                !is_utf16,
                "{}: it is UTF-16; convert it with `iconv -f utf-16 -t utf-8`",
                shown()
            );
            for subject in complaints.subjects(&line) {
                let lines = failing.shift_remove(&subject).map_or(0, |(lines, _)| lines) + 1;
                let last = line[..line.len().min(SHOWN_LINE_BYTES)].trim_ascii().to_vec();
                failing.insert(subject, (lines, last));
                if failing.len() > MAX_FAILING {
                    failing.shift_remove_index(0);
                    dropped += 1;
                }
            }
            line.clear();
        }
    }
    if dropped > 0 {
        terminal::say(format_args!(
            "note: only the log's latest {MAX_FAILING} failing inodes are shown"
        ));
    }
    let failure = |(subject, (lines, last_line))| {
        let (path, last_records) = Default::default();
        Failing { subject, lines, last_line, path, last_records }
    };
    Ok(failing.into_iter().map(failure).collect())
}
