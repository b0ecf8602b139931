//! `bricklog doctor`.

use std::fmt::Write as _;

use clap::Args;
use serde_json::{Value, json};

use super::ExitStatus;
use super::json::print_json;
use super::options::{Listen, SyncArgs};
use super::terminal::{self, counted, unbroken};
use crate::worker::{self, Check, Verdict};

#[derive(Args)]
#[command(
    after_help = "Exit codes: 0 `sync` would start; 1 it would not; 2 the flags cannot be read."
)]
pub struct Doctor {
    #[command(flatten)]
    arguments: SyncArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Well => "ok",
        Verdict::Warning => "warning",
        Verdict::Problem => "problem",
    }
}

fn check_port(Listen(address): Listen) -> Option<Check> {
    let error = std::net::TcpListener::bind(address).err()?;
    Some(Check {
        verdict: Verdict::Problem,
        topic: "metrics",
        message: format!("--metrics {address}: {error}"),
        fix: Some(format!("ss -ltnp sport = :{}", address.port())),
    })
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let options = self.arguments.merged()?;
        let metrics = options.metrics;
        let mut checks = worker::doctor(&options.settings()?);
        checks.extend(metrics.and_then(check_port));
        checks.sort_by_key(|it| it.verdict);
        let count = |verdict| checks.iter().filter(|it| it.verdict == verdict).count() as u64;
        let (problems, warnings) = (count(Verdict::Problem), count(Verdict::Warning));
        if self.json {
            let object = |it: &Check| json!({"verdict": word(it.verdict), "topic": it.topic, "message": it.message, "fix": it.fix});
            print_json(
                &json!({"ready": problems == 0, "checks": Value::from_iter(checks.iter().map(object))}),
            )?;
            return Ok(ExitStatus::well_if(problems == 0));
        }
        let mut text = String::new();
        for Check { verdict, topic, message, fix } in &checks {
            writeln!(text, "{:8} {topic}: {message}", word(*verdict))?;
            // A command stays on one line, so that it can be pasted.
            fix.iter()
                .try_for_each(|fix| writeln!(text, "{}", unbroken(format!("    fix: {fix}"))))?;
        }
        let outlook = if problems == 0 { "would start" } else { "would not start" };
        writeln!(
            text,
            "`sync` {outlook}: {}, {}",
            counted(problems, "problem"),
            counted(warnings, "warning")
        )?;
        terminal::print_report(&text).map(|()| ExitStatus::well_if(problems == 0))
    }
}
