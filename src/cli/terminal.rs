//! Standard error, signals, and numbers for people.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::HumanCount;
use signal_hook::consts::{SIGINT, SIGTERM};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::engine::Stop;
use crate::format::{Fop, RecordKind};

/// The width of a report.
pub const COLUMNS: usize = 80;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic when that is closed.
pub fn say(line: impl Display) {
    if LOGS_JSON.load(Ordering::Relaxed) {
        return tracing::info!("{line}");
    }
    AboveBar.write_all(format!("{line}\n").as_bytes()).ok();
}

/// Standard error, without spoiling a progress bar.
struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        super::meter::suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Says why the command ends.
pub fn complain(why: impl Display) {
    if LOGS_JSON.load(Ordering::Relaxed) {
        return tracing::error!("{why}");
    }
    say(format_args!("bricklog: {why}"));
}

/// Sends `tracing` events to standard error, from the level in `BRICKLOG_LOG` up. Events from other
/// crates are left out, since those of the S3 and NATS clients may hold credentials.
pub fn start_logging(format: LogFormat) {
    let level = std::env::var("BRICKLOG_LOG").ok().and_then(|level| level.parse().ok());
    let level = level.unwrap_or(LevelFilter::INFO);
    let spans = if level > LevelFilter::INFO { FmtSpan::CLOSE } else { FmtSpan::NONE };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| AboveBar)
        .log_internal_errors(false)
        .with_target(false)
        .with_span_events(spans);
    let ours = tracing_subscriber::registry().with(Targets::new().with_target("bricklog", level));
    match format {
        LogFormat::Text => ours.with(lines).init(),
        LogFormat::Json => ours.with(lines.json().flatten_event(true)).init(),
    }
    LOGS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
}

/// The first SIGINT or SIGTERM requests a stop. The second ends the process at once.
pub fn stop_on_signal() -> io::Result<Stop> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag.into())
}

/// Writes a report to standard output. A closed pipe, as with `| head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if !is_closed_pipe(&error) => anyhow::bail!("cannot write the output: {error}"),
        _ => Ok(()),
    }
}

/// Stands for a space at which a report is not to be folded. An escaped name never holds it.
const FIXED_SPACE: &str = "\0";

/// Keeps a path or a phrase on one line of a report.
pub fn unbroken(text: impl Display) -> String {
    text.to_string().replace(' ', FIXED_SPACE)
}

/// Prints a report with its long lines folded between words.
pub fn print_report(text: &str) -> anyhow::Result<()> {
    let fold = |line: &str| {
        let indent = " ".repeat(line.len() - line.trim_start_matches(' ').len() + 4);
        let options = textwrap::Options::new(COLUMNS)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        match line.chars().count() {
            ..=COLUMNS => format!("{line}\n"),
            _ => textwrap::fill(line, options) + "\n",
        }
    };
    print(&text.lines().map(fold).collect::<String>().replace(FIXED_SPACE, " "))
}

/// For what scripts read a line at a time. It is folded only at a terminal.
pub fn print_lines(text: &str) -> anyhow::Result<()> {
    if io::stdout().is_terminal() {
        print_report(text)
    } else {
        print(&text.replace(FIXED_SPACE, " "))
    }
}

/// Standard output without its line buffer, which would search every block for a newline.
pub fn raw_stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// `1 file`, `1,200 files`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match (count, noun) {
        (1, _) => "",
        (_, "batch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", HumanCount(count))
}

/// What the text format calls a record.
pub fn operation_name(kind: RecordKind, fop: Option<Fop>) -> String {
    match fop.map(|fop| fop.name().ok_or(fop)) {
        Some(Ok(name)) => name.into(),
        Some(Err(fop)) => format!("META({fop})"),
        None => kind.name().to_ascii_uppercase(),
    }
}
