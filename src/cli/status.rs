//! The commands that look at a worker's state: `status`, `checkpoint`, `failures`, `retry` and `allow`.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::ExitStatus;
use super::json::{print_json, with_bytes};
use super::place::{Place, SshArgs};
use super::sync::unless_interrupted;
use super::terminal::{self, counted};
use super::time::parse_time;
use crate::format::Escaped;
use crate::journal::Utc;
use crate::mirror::undo::{DEFAULT_KEEP_SECONDS, Period};
use crate::worker::{self, BrickStatus, Failure, Removals, StateFolder};

const COLUMNS: usize = 100;
const BRICK_COLUMNS: usize = 26;

#[derive(Args)]
pub struct StateArg {
    /// The worker's state folder
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
}

impl StateArg {
    pub fn folder(&self) -> StateFolder {
        StateFolder::new(&self.state)
    }
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    state: StateArg,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct StatusArgs {
    /// The worker's state folder
    #[arg(long, value_name = "DIR", group = "subject", conflicts_with = "SshArgs")]
    state: Option<PathBuf>,
    /// In place of --state: ask the mirror itself whose it is, how fresh, and who holds it
    #[arg(long, value_name = "DEST", group = "subject")]
    to: Option<PathBuf>,
    #[command(flatten)]
    ssh: SshArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        if let Some(to) = self.to {
            return super::disaster::status(&Place { to, ssh: self.ssh }, self.json);
        }
        let status = StateFolder::new(self.state.unwrap_or_default()).status()?;
        if self.json {
            print_json(&status_json(&status))
        } else {
            terminal::print(&table(&status)?)
        }?;
        Ok(ExitStatus::well_if(status.is_healthy()))
    }
}

impl ReportArgs {
    pub fn failures(self) -> anyhow::Result<ExitStatus> {
        let failures = self.state.folder().failures()?;
        if self.json {
            print_json(&failures.iter().map(failure_json).collect())?;
        } else {
            print_failures(&failures)?;
        }
        Ok(ExitStatus::well_if(failures.is_empty()))
    }
}

fn status_json(status: &worker::Status) -> Value {
    let brick = |it: &BrickStatus| {
        let object = json!({
            "phase": it.phase.name(),
            "mark": it.mark,
            "complete": it.complete,
            "last_rollover": it.last_rollover,
            "silent": it.silence,
            "backlog_files": it.backlog_files,
            "backlog_bytes": it.backlog_bytes,
            "records_per_second": it.records_per_second.round() as u64,
            "seconds_left": it.seconds_left.map(|seconds| seconds.ceil() as u64),
            "parked": it.parked,
        });
        with_bytes(object, "brick", Some(it.brick.as_os_str().as_bytes()))
    };
    json!({
        "healthy": status.is_healthy(),
        "running": status.is_running,
        "phase": status.phase().name(),
        "paused": status.paused,
        "walked": status.walk.map(|walk| walk.items),
        "pending": status.pending,
        "parked": status.parked,
        "removed": status.removals.total,
        "unaccounted_removals": status.removals.unaccounted,
        "brake": status.removals.brake,
        "keep_seconds": status.removals.keep_seconds,
        "kept_files": status.removals.kept_files,
        "kept_bytes": status.removals.kept_bytes,
        "bricks": status.bricks.iter().map(brick).collect::<Value>(),
    })
}

fn table(status: &worker::Status) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let mut row = |[brick, phase, mark, backlog, rate, left, parked]: [&str; 7]| {
        writeln!(
            text,
            "{brick:BRICK_COLUMNS$} {phase:7} {mark:20} {backlog:>20} {rate:>9} {left:>6} {parked:>6}"
        )
    };
    row(["BRICK", "PHASE", "MARK", "BACKLOG", "RECORDS/S", "LEFT", "PARKED"])?;
    for it in &status.bricks {
        let backlog = match it.backlog_files {
            0 => HumanBytes(it.backlog_bytes).to_string(),
            files => format!("{files} in {}", HumanBytes(it.backlog_bytes)),
        };
        row([
            &shortened(&Escaped::path(&it.brick).to_string()),
            it.phase.name(),
            &it.mark.map_or("-".into(), |mark| Utc(mark).to_string()),
            &backlog,
            &HumanCount(it.records_per_second.round() as u64).to_string(),
            &it.seconds_left.map_or("-".into(), duration),
            &it.parked.to_string(),
        ])?;
    }
    for note in notes(status) {
        let characters: Vec<char> = note.chars().collect();
        let mut rest = &characters[..];
        while !rest.is_empty() {
            let space = rest.get(..=COLUMNS).map(|line| line.iter().rposition(|&it| it == ' '));
            let end = space.map_or(rest.len(), |space| space.map_or(COLUMNS, |at| at + 1));
            writeln!(text, "{}", rest[..end].iter().collect::<String>().trim_end())?;
            rest = &rest[end..];
        }
    }
    Ok(text)
}

fn notes(status: &worker::Status) -> Vec<String> {
    let mut notes = Vec::new();
    match (status.is_running, &status.paused) {
        (true, None) => {}
        (true, Some(why)) => notes.push(format!("paused: {why}")),
        (false, None) => notes.push("the worker is not running".into()),
        (false, Some(why)) => notes.push(format!("the worker is not running; it last said: {why}")),
    }
    for brick in &status.bricks {
        let path = Escaped::path(&brick.brick);
        notes.extend(brick.silence.iter().map(|why| format!("silent: {path}: {why}")));
    }
    if let Some(walk) = status.walk.filter(|walk| walk.is_first || walk.is_sweep) {
        let what = if walk.is_first { "first sync" } else { "closing a gap" };
        notes.push(format!("{what}: {} looked at so far", counted(walk.items, "item")));
    }
    if status.pending > 0 {
        notes.push(format!("{} being copied or retried", counted(status.pending, "item")));
    }
    if status.parked > 0 {
        notes.push(format!("{} parked: see `bricklog failures`", counted(status.parked, "item")));
    }
    let Removals { unaccounted, unaccounted_at, keep_seconds, kept_files, kept_bytes, .. } =
        status.removals;
    notes.extend(status.removals.brake.iter().map(|why| format!("brake: {why}")));
    notes.extend(unaccounted_at.map(|at| {
        let names = counted(unaccounted, "name");
        format!("{names} removed that no changelog accounts for, the last at {}: see `bricklog deleted`", Utc(at))
    }));
    if keep_seconds.is_some() || kept_files > 0 {
        let (span, files) =
            (Period(keep_seconds.unwrap_or(DEFAULT_KEEP_SECONDS)), counted(kept_files, "file"));
        notes.push(format!("kept for {span}: {files}, {}", HumanBytes(kept_bytes)));
    }
    notes.extend(status.is_healthy().then(|| "healthy".into()));
    notes
}

/// Cuts a long path at the front, since it is the end that tells bricks apart.
fn shortened(path: &str) -> String {
    match path.chars().count().checked_sub(BRICK_COLUMNS) {
        None | Some(0) => path.into(),
        Some(excess) => format!("...{}", path.chars().skip(excess + 3).collect::<String>()),
    }
}

fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 1.6 * length).unwrap_or((1.0, "s"));
    format!("{} {unit}", (seconds / length).ceil().min(999.0))
}

fn failure_json(it: &Failure) -> Value {
    let object =
        json!({ "gfid": it.gfid, "errno": it.errno, "error": it.message, "since": it.since });
    let object = with_bytes(object, "path", Some(&it.path));
    let object = with_bytes(object, "brick", it.brick.as_deref().map(OsStr::as_bytes));
    with_bytes(object, "changelog", it.changelog.as_deref().map(OsStr::as_bytes))
}

fn print_failures(failures: &[Failure]) -> anyhow::Result<()> {
    let mut text = String::new();
    for it in failures {
        writeln!(text, "{}: {}", Escaped(&it.path), Escaped(it.message.as_bytes()))?;
        it.gfid.iter().try_for_each(|gfid| writeln!(text, "  gfid       {gfid}"))?;
        if let Some(file) = &it.changelog {
            writeln!(text, "  changelog  {} (opened {})", Escaped(file.as_bytes()), Utc(it.since))?;
        }
    }
    terminal::print(&text)?;
    terminal::say(format_args!("{} parked", counted(failures.len() as u64, "item")));
    Ok(())
}

pub fn retry(state: &StateArg) -> anyhow::Result<ExitStatus> {
    let folder = state.folder();
    if unless_interrupted(folder.retry().map(|()| ExitStatus::Well))? == ExitStatus::Flawed {
        return Ok(ExitStatus::Flawed);
    }
    let failures = folder.failures()?;
    print_failures(&failures).map(|()| ExitStatus::well_if(failures.is_empty()))
}

pub fn allow(state: &StateArg) -> anyhow::Result<ExitStatus> {
    let folder = state.folder();
    unless_interrupted(folder.allow().and_then(|was_braked| {
        let status = folder.status()?;
        terminal::say(match (&status.removals.brake, status.parked) {
            _ if !was_braked => "no removal is waiting".into(),
            (Some(why), _) => format!("those removals are done, and new ones wait: {why}"),
            (None, 0) => "the waiting removals are done".into(),
            (None, parked) => format!(
                "the brake is off; {} parked: see `bricklog failures`",
                counted(parked, "item")
            ),
        });
        Ok(ExitStatus::well_if(
            !was_braked || (status.parked == 0 && status.removals.brake.is_none()),
        ))
    }))
}

#[derive(Args)]
pub struct Checkpoint {
    #[command(flatten)]
    state: StateArg,
    /// The time before which every change must be in the mirror: an epoch, RFC 3339,
    /// `2018-04-20 05:45:58` (local time) or `2h ago`
    #[arg(long, value_name = "T", value_parser = parse_time, default_value = "now")]
    at: Timestamp,
    /// How long to wait for that
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "0")]
    wait: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or("expected a number of seconds")
}

impl Checkpoint {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        const POLL: Duration = Duration::from_millis(100);
        const FIRST_START: Duration = Duration::from_secs(60);
        // Rollover times are whole seconds. Round up, or changes in the last fraction of a second
        // would not be waited for.
        let time = self.at.as_second().unsigned_abs() + u64::from(self.at.subsec_nanosecond() > 0);
        let (folder, began) = (self.state.folder(), Instant::now());
        // A worker that has just been started creates its state folder only once it has connected.
        while folder.is_missing() && began.elapsed() < self.wait.min(FIRST_START) {
            std::thread::sleep(POLL);
        }
        loop {
            let asked = Instant::now();
            let status = folder.status()?;
            let obstacles = status.obstacles(time);
            if obstacles.is_empty() {
                terminal::print(&format!("checkpoint {} is complete\n", Utc(time)))?;
                return Ok(ExitStatus::Well);
            }
            if began.elapsed() >= self.wait {
                let mut text = format!("checkpoint {} is not complete\n", Utc(time));
                obstacles.iter().try_for_each(|obstacle| writeln!(text, "  {obstacle}"))?;
                status.paused.iter().try_for_each(|why| writeln!(text, "  paused: {why}"))?;
                return terminal::print(&text).map(|()| ExitStatus::Flawed);
            }
            // Reading the status is slow with a long backlog. Poll less often then, so as not to
            // slow down the worker.
            std::thread::sleep(
                POLL.max(asked.elapsed() * 10).min(self.wait.saturating_sub(began.elapsed())),
            );
        }
    }
}
