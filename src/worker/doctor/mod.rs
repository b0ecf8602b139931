//! Finding every reason at once why a worker would not start, or would not work well.

mod destination;
mod volume;

use std::fmt::Display;

use rustix::fs::Access;

use super::admit::{require_logs, require_marks, require_undo};
use super::connect::Connection;
use super::error::SyncError;
use super::folder::StateFolder;
use super::settings::{Primary, Settings};
use super::{run, succession};
use crate::backends::Opened;
use crate::format::Escaped;

/// How grave a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing is wrong.
    Well,
    /// A worker would start, but something needs attention.
    Warning,
    /// A worker would not start.
    Problem,
}

/// One finding of [`doctor`]. Its texts are escaped for printing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// How grave it is.
    pub verdict: Verdict,
    /// What was looked at, such as `changelog` or `ssh`.
    pub topic: &'static str,
    /// What was found.
    pub message: String,
    /// A command that mends it, or that shows what to mend.
    pub fix: Option<String>,
}

struct Report<'a> {
    settings: &'a Settings,
    checks: Vec<Check>,
}

/// As one word of a shell's command.
fn quoted(text: impl Display) -> String {
    let text = text.to_string();
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-:@+=".contains(it));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl Report<'_> {
    fn add(
        &mut self,
        verdict: Verdict,
        topic: &'static str,
        what: impl Display,
        fix: Option<String>,
    ) {
        let message = what.to_string();
        if self.checks.iter().all(|it| it.message != message) {
            self.checks.push(Check { verdict, topic, message, fix });
        }
    }

    fn well(&mut self, topic: &'static str, what: impl Display) {
        self.add(Verdict::Well, topic, what, None);
    }

    fn warn(&mut self, topic: &'static str, what: impl Display, fix: String) {
        self.add(Verdict::Warning, topic, what, Some(fix));
    }

    fn refuse(&mut self, topic: &'static str, what: impl Display, fix: String) {
        self.add(Verdict::Problem, topic, what, Some(fix));
    }

    /// Adds one of the worker's own refusals, with the command that its message names.
    fn require<T>(&mut self, topic: &'static str, result: Result<T, SyncError>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let (why, to) = (error.to_string(), self.to());
        let is_command = |it: &&str| it.starts_with("gluster ") || it.starts_with("bricklog ");
        let fix = match why.split('`').skip(1).step_by(2).find(is_command) {
            _ if why.contains("--adopt") => Some(self.with_flag("--adopt --once")),
            Some(command @ ("bricklog demote" | "bricklog promote")) => {
                Some(format!("{command} {to}"))
            }
            command => command.map(Into::into),
        };
        let verdict = match error {
            // It would wait.
            SyncError::Outage(_) => Verdict::Warning,
            _ => Verdict::Problem,
        };
        self.add(verdict, topic, why, fix);
        None
    }

    fn has(&self, topic: &str, verdict: Verdict) -> bool {
        self.checks.iter().any(|it| it.topic == topic && it.verdict == verdict)
    }

    fn to(&self) -> String {
        quoted(Escaped::path(&self.settings.to_shown()))
    }

    fn with_flag(&self, flag: &str) -> String {
        format!("bricklog sync {flag}    # with your other flags, or your --config")
    }

    fn check_state(&mut self) {
        let state = &self.settings.state;
        let shown = quoted(Escaped::path(state));
        let there = state.ancestors().find(|it| it.exists()).unwrap_or(state);
        if StateFolder::new(state).is_in_use() {
            let why = SyncError::Busy { state: state.clone() };
            self.refuse("state", why, format!("bricklog status --state {shown}"));
        } else if let Err(errno) = rustix::fs::access(there.join("."), Access::WRITE_OK) {
            let why = format!("{}: the state cannot be kept there: {errno}", Escaped::path(there));
            self.refuse("state", why, format!("namei -l {shown}"));
        }
    }

    /// The checks that a worker makes once it has both ends, each by itself.
    fn check_connection(&mut self, connection: &Connection) {
        let settings = self.settings;
        let logs = require_logs(connection.source());
        let has_logs = logs.is_ok();
        if !self.has("changelog", Verdict::Problem) {
            self.require("changelog", logs);
        }
        if let Connection::Mirror(ends, pair) = connection {
            self.require("settings", settings.rules(ends, Default::default()));
            self.require("destination", require_undo(settings, ends));
            self.require("destination", succession::plan(settings, ends));
            self.require("gsyncd", require_marks(settings, pair.as_ref()));
        }
        if has_logs {
            self.require("destination", run::check(connection, settings));
        }
    }
}

/// Checks the volume, its hosts, the destination and the state, and changes nothing. A worker would
/// start unless a finding is a [`Verdict::Problem`].
pub fn doctor(settings: &Settings) -> Vec<Check> {
    let resolved = settings.clone().resolved();
    let mut report = Report { settings, checks: Vec::new() };
    let Some(settings) = &report.require("settings", resolved) else { return report.checks };
    let mut report = Report { settings, checks: Vec::new() };
    report.require("settings", settings.check_options());
    let source = settings.open_source();
    if let Primary::Volume(name) = &settings.primary {
        report.check_volume(name, source.is_ok());
    }
    // What is wrong with a host or a brick has been told better already.
    let is_told = ["ssh", "brick", "volume"].iter().any(|it| report.has(it, Verdict::Problem));
    let source = if is_told { source.ok() } else { report.require("volume", source) };
    if let Some(source) = &source {
        report.check_logs(source);
        report.require("destination", settings.check_places(source));
    }
    report.check_state();
    let opened = report.open_destination();
    if let Some(Opened::Destination(destination)) = &opened {
        report.check_destination(&**destination, source.as_ref());
    }
    if let Some((source, opened)) = source.zip(opened)
        && let Some(connection) = report.require("destination", settings.join(source, opened))
    {
        report.check_connection(&connection);
    }
    report.checks
}
