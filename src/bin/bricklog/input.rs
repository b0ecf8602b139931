//! The arguments that name changelogs, and the progress through them.

use std::io::{IsTerminal, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use bricklog::engine::Stop;
use bricklog::inspect::parse_time;
use bricklog::journal::{Event, Finding, Journal, JournalError, TimeRange, Utc};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;

use crate::{Verdict, terminal};

/// Less than this is read before a progress bar could be seen.
const LONG_WORK_BYTES: u64 = 64 << 20;
const MAX_JOBS: u64 = 1024;

pub type Events = Box<dyn Iterator<Item = Result<Event, JournalError>> + Send>;

#[derive(Args)]
pub struct Input {
    /// A changelog, `-`, a brick, any folder of changelogs, or a .tar, .tar.gz or .gz
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Start with the changelog that was open at T: an epoch, RFC 3339, `2018-04-20 05:45:58`
    /// (local time) or `2h ago`
    #[arg(long, value_name = "T", value_parser = parse_time)]
    since: Option<Timestamp>,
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

impl Input {
    pub fn open(&self) -> anyhow::Result<Journal> {
        let seconds = |time: Timestamp| time.as_second().unsigned_abs();
        let range = TimeRange { since: self.since.map(seconds), until: self.until.map(seconds) };
        if let Some((since, until)) = range.since.zip(range.until) {
            ensure!(since <= until, "--since {} is after --until {}", Utc(since), Utc(until));
        }
        if let Some(jobs) = self.jobs {
            rayon::ThreadPoolBuilder::new().num_threads(jobs.get()).build_global()?;
        }
        Ok(Journal::open(&self.paths, range)?)
    }
}

/// Shows progress and findings on standard error, and remembers whether anything was lost.
#[derive(Clone)]
pub struct Reporter {
    bar: ProgressBar,
    has_loss: Arc<AtomicBool>,
}

impl Reporter {
    /// Starts reading. `prints` says that records go to standard output, where a bar at the same
    /// terminal would be in their way.
    pub fn start(journal: Journal, follow: bool, prints: bool) -> anyhow::Result<(Self, Events)> {
        let size = journal.size_bytes();
        let bar = if follow || size < LONG_WORK_BYTES || (prints && stdout().is_terminal()) {
            ProgressBar::hidden()
        } else {
            let template = "{wide_bar} {bytes}/{total_bytes}, {eta} left";
            let bar = ProgressBar::new(size).with_finish(ProgressFinish::AndClear);
            bar.with_style(ProgressStyle::with_template(template)?)
        };
        let reporter = Reporter { bar: bar.clone(), has_loss: Arc::default() };
        if follow {
            let stop: Stop = terminal::stop_on_signal()?;
            return Ok((
                reporter,
                Box::new(journal.follow()?.take_while(move |_| !stop.is_requested())),
            ));
        }
        let advance = move |event: &Result<Event, JournalError>| {
            if let Ok(Event::Piece(piece)) = event {
                bar.inc(piece.size_bytes() as u64);
            }
        };
        Ok((reporter, Box::new(journal.events().inspect(advance))))
    }

    pub fn report(&self, finding: &Finding) {
        self.has_loss.fetch_or(finding.is_loss(), Ordering::Relaxed);
        self.aside(|| terminal::say(finding));
    }

    /// Hides the bar while `write` runs.
    pub fn aside<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    pub fn finish(&self) -> Verdict {
        self.bar.finish_and_clear();
        Verdict::well_if(!self.has_loss.load(Ordering::Relaxed))
    }
}
