//! The arguments that name changelogs, and the progress through them.

use std::io::{IsTerminal, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use uuid::Uuid;

use super::terminal::counted;
use super::time::parse_time;
use super::{ExitStatus, terminal};
use crate::atlas::{Atlas, Bricks, Ledger, Scrutiny, Window};
use crate::engine::Stop;
use crate::format::{Fop, NameGlob, RecordKind, parse_gfid};
use crate::inspect::Filter;
use crate::journal::{Event, Finding, Journal, JournalError, TimeRange, Utc};

/// Less input than this is read too quickly for a progress bar to be of use.
const LONG_WORK_BYTES: u64 = 64 << 20;
const MAX_JOBS: u64 = 1024;

pub type EventStream = Box<dyn Iterator<Item = Result<Event, JournalError>> + Send>;

#[derive(Args)]
pub struct Input {
    /// A changelog, `-`, a brick, any folder of changelogs, or a .tar, .tar.gz or .gz
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Start with the changelog that was open at T: an epoch, RFC 3339, `2018-04-20 05:45:58`
    /// (local time) or `2h ago`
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

impl Input {
    pub fn open(&self) -> anyhow::Result<Journal> {
        Ok(Journal::open(&self.paths, self.prepare()?)?)
    }

    /// The journal of the time range, and that of the whole history, from which paths are resolved.
    pub fn open_with_whole(&self) -> anyhow::Result<(Journal, Journal)> {
        Ok(Journal::open_with_whole(&self.paths, self.prepare()?)?)
    }

    fn prepare(&self) -> anyhow::Result<TimeRange> {
        let range = TimeRange { since: self.since.map(seconds), until: self.until.map(seconds) };
        if let Some((since, until)) = range.since.zip(range.until) {
            ensure!(since <= until, "--since {} is after --until {}", Utc(since), Utc(until));
        }
        if let Some(jobs) = self.jobs {
            rayon::ThreadPoolBuilder::new().num_threads(jobs.get()).build_global()?;
        }
        Ok(range)
    }
}

#[derive(Args)]
pub struct FilterArgs {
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

impl FilterArgs {
    pub fn filter(self) -> Filter {
        let mut filter = Filter::default();
        (filter.kinds, filter.fops) = (self.kinds, self.fops);
        (filter.gfids, filter.names) = (self.gfids, self.names);
        filter
    }
}

/// Reads all of `whole`, and reports what is missing from `window`.
pub fn read_atlas(
    whole: Journal,
    window: &Window,
    filter: &Filter,
    (bricks, scrutiny): (&mut Bricks, Scrutiny<'_>),
) -> anyhow::Result<(Atlas, ExitStatus)> {
    let ledger = Ledger::new(&whole);
    let (reporter, events) = Reporter::start(whole, false, false)?;
    let ledger = ledger.read(events, window, |it| filter.matches(it), |it| reporter.report(it))?;
    let status = reporter.finish();
    let atlas = Atlas::new(ledger, bricks, scrutiny)?;
    if atlas.has_earlier_gap() && !bricks.are_all_at_hand() {
        terminal::say(
            "note: the history has a gap before this range, so a path may be out of date",
        );
    }
    Ok((atlas, status))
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
    /// Starts reading. `prints` says that records go to standard output, where a bar at the same
    /// terminal would be in their way.
    pub fn start(
        journal: Journal,
        follow: bool,
        prints: bool,
    ) -> anyhow::Result<(Self, EventStream)> {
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

    pub fn finish(&self) -> ExitStatus {
        self.bar.finish_and_clear();
        ExitStatus::well_if(!self.has_loss.load(Ordering::Relaxed))
    }
}
