//! The arguments that name changelogs, and the progress through them.

use std::io::{IsTerminal, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;

use super::terminal::counted;
use super::time::parse_time;
use super::{ExitStatus, terminal};
use crate::atlas::{Atlas, Bricks, Ledger, Scrutiny, Window};
use crate::engine::Stop;
use crate::inspect::Filter;
use crate::journal::{Event, EventStream, Finding, History, Journal, JournalError, TimeRange, Utc};

/// Less input than this is read too quickly for a progress bar to be of use.
const LONG_WORK_BYTES: u64 = 64 << 20;
const MAX_JOBS: u64 = 1024;
/// A report repeats no more gaps than this.
const MAX_KEPT_GAPS: usize = 1000;

#[derive(Args)]
pub struct Input {
    /// A changelog, `-`, a brick, any folder of changelogs, or a tar, zip, gzip, xz or zstd file
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Only the brick that has this in its path, of several in an archive or folder; may be repeated
    #[arg(long = "brick", value_name = "NAME")]
    bricks: Vec<PathBuf>,
    /// Start with the changelog that was open at T: an epoch, RFC 3339, `2018-04-20 05:45:58`
    /// (local time), `2h ago`, `yesterday` or an stime
    #[arg(long, value_name = "T", value_parser = parse_time)]
    pub since: Option<Timestamp>,
    /// End with the changelog that was open at T
    #[arg(long, value_name = "T", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Threads that parse [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
}

pub fn parse_jobs(text: &str) -> Result<NonZeroUsize, String> {
    let jobs = text.trim().parse().ok().filter(|jobs: &NonZeroUsize| jobs.get() as u64 <= MAX_JOBS);
    jobs.ok_or_else(|| format!("expected a number from 1 to {MAX_JOBS}"))
}

pub fn seconds(time: Timestamp) -> u64 {
    time.as_second().unsigned_abs()
}

/// Started by their first use, the threads would panic if there is no memory for them.
pub fn start_threads(jobs: Option<NonZeroUsize>) -> anyhow::Result<()> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(jobs.map_or(0, usize::from));
    threads.build_global().context("out of memory, or of processes, for the threads")
}

impl Input {
    pub fn open(&self) -> anyhow::Result<Journal> {
        self.open_to_follow(false)
    }

    /// A range that has no changelogs gets a note, unless it `follows` and they may yet come.
    pub fn open_to_follow(&self, follows: bool) -> anyhow::Result<Journal> {
        let range = TimeRange { since: self.since.map(seconds), until: self.until.map(seconds) };
        if let Some((since, until)) = range.since.zip(range.until) {
            ensure!(since <= until, "--since {} is after --until {}", Utc(since), Utc(until));
        }
        start_threads(self.jobs)?;
        let journal = Journal::open_bricks(&self.paths, range, &self.bricks)?;
        let histories = journal.histories();
        if range != TimeRange::default()
            && !(follows && range.until.is_none())
            && !histories.iter().any(History::has_records)
            && let Some((first, last)) = histories
                .iter()
                .filter_map(History::span)
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        {
            let (first, last) = (Utc(first), Utc(last));
            terminal::say(format_args!(
                "note: that range has no record; the history is {first} to {last}"
            ));
        }
        Ok(journal)
    }

    /// The journal of the time range, and that of the whole history, from which paths are resolved.
    pub fn open_with_whole(&self) -> anyhow::Result<(Journal, Journal)> {
        let part = self.open()?;
        let whole = part.whole()?;
        Ok((part, whole))
    }
}

/// Reads all of `whole`, and reports what is missing from `window`. Also returns the first of those
/// gaps.
pub fn read_atlas(
    whole: Journal,
    window: &Window,
    filter: &Filter,
    (bricks, scrutiny): (&mut Bricks, Scrutiny<'_>),
) -> anyhow::Result<(Atlas, ExitStatus, Vec<Finding>)> {
    let (ledger, mut gaps) = (Ledger::new(&whole), Vec::new());
    let (reporter, events) = Reporter::start(whole, false, false)?;
    let report = |finding: &Finding| {
        reporter.report(finding);
        if matches!(finding, Finding::Gap(_)) && gaps.len() < MAX_KEPT_GAPS {
            gaps.push(finding.clone());
        }
    };
    let ledger = ledger.read(events, window, |it| filter.matches(it), report)?;
    let status = reporter.finish();
    let atlas = Atlas::new(ledger, bricks, scrutiny)?;
    note_stale_paths(atlas.has_earlier_gap() && !bricks.are_all_at_hand());
    Ok((atlas, status, gaps))
}

pub fn note_stale_paths(may_be_stale: bool) {
    if may_be_stale {
        terminal::say(
            "note: the history has a gap before this range, so a path may be out of date",
        );
    }
}

/// Prints a note if `count` items have a path that could not be resolved.
pub fn note_unresolved(count: u64, noun: &str) {
    if count > 0 {
        terminal::say(format_args!(
            "note: {} with a path that cannot be resolved, shown as <gfid:…>; older changelogs or \
             the bricks themselves may have the names",
            counted(count, noun)
        ));
    }
}

/// Shows progress and findings on standard error, and remembers whether anything was lost.
#[derive(Clone)]
pub struct Reporter {
    bar: ProgressBar,
    has_loss: Arc<AtomicBool>,
}

impl Reporter {
    /// For reading `size` bytes. `prints` says that records go to standard output, where a bar at
    /// the same terminal would be in their way.
    pub fn new(size: u64, prints: bool) -> anyhow::Result<Self> {
        let bar = if size < LONG_WORK_BYTES || (prints && stdout().is_terminal()) {
            ProgressBar::hidden()
        } else {
            let template = "{wide_bar} {bytes}/{total_bytes}, {eta} left";
            let bar = ProgressBar::new(size).with_finish(ProgressFinish::AndClear);
            bar.with_style(ProgressStyle::with_template(template)?)
        };
        Ok(Reporter { bar, has_loss: Arc::default() })
    }

    /// Starts reading a journal.
    pub fn start(
        journal: Journal,
        follow: bool,
        prints: bool,
    ) -> anyhow::Result<(Self, EventStream)> {
        let reporter = Reporter::new(if follow { 0 } else { journal.size_bytes() }, prints)?;
        let events = if follow {
            let stop: Stop = terminal::stop_on_signal()?;
            Box::new(journal.follow()?.take_while(move |_| !stop.is_requested()))
        } else {
            reporter.watch(Box::new(journal.events()))
        };
        Ok((reporter, events))
    }

    /// Moves the bar as `events` are read.
    pub fn watch(&self, events: EventStream) -> EventStream {
        let reporter = self.clone();
        Box::new(events.inspect(move |event: &Result<Event, JournalError>| {
            if let Ok(Event::Piece(piece)) = event {
                reporter.advance(piece.size_bytes() as u64);
            }
        }))
    }

    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    pub fn report(&self, finding: &Finding) {
        self.has_loss.fetch_or(finding.is_loss(), Ordering::Relaxed);
        self.aside(|| terminal::say(finding));
    }

    /// Hides the bar while `write` runs.
    pub fn aside<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    pub fn finish(&self) -> ExitStatus {
        self.bar.finish_and_clear();
        ExitStatus::well_if(!self.has_loss.load(Ordering::Relaxed))
    }
}
