//! The commands that look at a worker's state: `status`, `checkpoint`, `failures`, `retry` and `allow`.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::ExitStatus;
use super::json::{print_json, with_bytes};
use super::options::state_in;
use super::place::{Place, SshArgs};
use super::status_report::{status_json, table};
use super::sync::unless_interrupted;
use super::terminal::{self, counted};
use super::time::parse_time;
use crate::format::Escaped;
use crate::journal::Utc;
use crate::worker::{Failure, StateFolder};

#[derive(Args)]
#[group(required = true)]
pub struct StateArg {
    /// The worker's state folder
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// In place of --state: the worker's config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl StateArg {
    pub fn folder(&self) -> anyhow::Result<StateFolder> {
        let of_config = || state_in(&self.config.clone().unwrap_or_default());
        self.state.clone().map_or_else(of_config, Ok).map(StateFolder::new)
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
#[command(group = clap::ArgGroup::new("subject").required(true).multiple(true))]
pub struct StatusArgs {
    /// The worker's state folder
    #[arg(long, value_name = "DIR", group = "subject", conflicts_with = "SshArgs")]
    state: Option<PathBuf>,
    /// In place of --state: the worker's config file
    #[arg(long, value_name = "FILE", group = "subject", conflicts_with = "SshArgs")]
    config: Option<PathBuf>,
    /// In place of --state: ask the mirror itself whose it is, how fresh, and who holds it
    #[arg(long, value_name = "DEST", group = "subject", conflicts_with_all = ["state", "config"])]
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
        let status = StateArg { state: self.state, config: self.config }.folder()?.status()?;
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
        let failures = self.state.folder()?.failures()?;
        if self.json {
            print_json(&failures.iter().map(failure_json).collect())?;
        } else {
            print_failures(&failures)?;
        }
        Ok(ExitStatus::well_if(failures.is_empty()))
    }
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
    let folder = state.folder()?;
    if unless_interrupted(folder.retry().map(|()| ExitStatus::Well))? == ExitStatus::Flawed {
        return Ok(ExitStatus::Flawed);
    }
    let failures = folder.failures()?;
    print_failures(&failures).map(|()| ExitStatus::well_if(failures.is_empty()))
}

pub fn allow(state: &StateArg) -> anyhow::Result<ExitStatus> {
    let folder = state.folder()?;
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
        let (folder, began) = (self.state.folder()?, Instant::now());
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
