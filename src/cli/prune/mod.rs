//! `bricklog prune`.

mod volume;

use std::fmt::{self, Write as _};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use indicatif::HumanBytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::input::seconds;
use super::json::{print_json, with_path};
use super::options::state_in;
use super::place::SshArgs;
use super::terminal::{self, counted};
use super::time::parse_time;
use super::{ExitStatus, cursor_file};
use crate::backends::VolumeName;
use crate::engine::ParseCursorError;
use crate::format::Escaped;
use crate::inspect::changes::Cursor;
use crate::journal::{History, Journal, TimeRange, Utc};
use crate::upkeep::{self, Amount, GLUSTERFIND_SESSIONS, Hold, Pruning};
use crate::worker::StateFolder;

#[derive(Args)]
pub struct Prune {
    /// A brick, or its changelogs folder
    #[arg(value_name = "BRICK", required_unless_present = "volume", conflicts_with = "SshArgs")]
    brick: Option<PathBuf>,
    /// In place of BRICK: every brick of this volume, on all of its hosts. A state or a cursor on
    /// another of those is then given as HOST:PATH
    #[arg(long, value_name = "[HOST:]NAME", conflicts_with = "brick")]
    volume: Option<VolumeName>,
    /// Only changelogs that were closed before T: an epoch, RFC 3339, a date or `30 days ago`
    #[arg(long, value_name = "T", value_parser = parse_time)]
    before: Timestamp,
    /// Keep what this worker of `bricklog sync` still needs; may be repeated
    #[arg(long = "state", value_name = "DIR", num_args = 1..)]
    states: Vec<PathBuf>,
    /// The same, for the worker that has this config file; may be repeated
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// What --volume tells another host of a worker. With no time, it needs everything
    #[arg(long = "hold", value_name = "[TIME]:NAME", value_parser = parse_hold, hide = true)]
    holds: Vec<Hold>,
    /// Keep what this cursor of `bricklog changes` or `replay` has yet to pass; may be repeated
    #[arg(long = "cursor", value_name = "FILE", num_args = 1..)]
    cursors: Vec<PathBuf>,
    /// Where glusterfind keeps its sessions [default: /var/lib/glusterd/glusterfind]
    #[arg(long, value_name = "DIR")]
    glusterfind: Option<PathBuf>,
    /// Delete them
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ssh: SshArgs,
}

/// The report on one brick.
enum Pruned {
    Text(String),
    Json(Value),
}

fn parse_hold(text: &str) -> Result<Hold, &'static str> {
    let (time, name) = text.split_once(':').ok_or("expected TIME:NAME")?;
    let needs = time.parse().or(Err("it has no mark for this brick"));
    Ok(Hold { consumer: Escaped(name.as_bytes()).to_string(), needs })
}

/// `needs_from` is `None` if the worker does not know the brick.
fn worker_hold(state: &Path, needs_from: Option<Option<u64>>) -> Hold {
    let needs = needs_from.ok_or("it does not know this brick, or has not begun");
    Hold {
        consumer: format!("bricklog worker {}", Escaped::path(state)),
        needs: needs.and_then(|it| it.ok_or("it has no mark for this brick yet")),
    }
}

impl Prune {
    pub fn run(mut self) -> anyhow::Result<ExitStatus> {
        for config in &self.configs {
            self.states.push(state_in(config)?);
        }
        if let Some(name) = &self.volume {
            return self.run_on_volume(name);
        }
        let of_workers = |brick: &Path| {
            let hold = |state: &PathBuf| {
                let bricks = StateFolder::new(state).status()?.bricks;
                let known = bricks.iter().find(|it| Hold::is_same_brick(brick, &it.brick));
                Ok(worker_hold(state, known.map(|it| it.needs_from)))
            };
            self.states.iter().map(hold).chain(self.holds.iter().cloned().map(Ok)).collect()
        };
        match self.prune(&self.brick.clone().unwrap_or_default(), &self.cursors, of_workers)? {
            Pruned::Text(text) => terminal::print_lines(&text)?,
            Pruned::Json(object) => print_json(&object)?,
        }
        Ok(ExitStatus::Well)
    }

    /// For a brick on this host.
    fn prune(
        &self,
        path: &Path,
        cursors: &[PathBuf],
        of_workers: impl FnOnce(&Path) -> anyhow::Result<Vec<Hold>>,
    ) -> anyhow::Result<Pruned> {
        let shown = Escaped::path(path);
        if path == Path::new("-") || (path.exists() && !path.is_dir()) {
            bail!("{shown}: not a brick or a folder of changelogs");
        }
        let journal = Journal::open(&[path], TimeRange::default())?;
        let [history] = journal.histories() else {
            bail!("{shown}: holds {} histories; name one brick", journal.histories().len());
        };
        let brick = history.top().unwrap_or_else(|| history.brick().into());
        let holds = self.all_holds(history, &brick, of_workers(&brick)?, cursors)?;
        let pruning = Pruning::plan(history, seconds(self.before), holds)?;
        if self.yes {
            pruning.delete()?;
        }
        Ok(match self.json {
            true => Pruned::Json(with_path(self.to_json(&pruning), "brick", &brick)),
            false => Pruned::Text(self.text(&brick, &pruning)?),
        })
    }

    fn all_holds(
        &self,
        history: &History,
        brick: &Path,
        of_workers: Vec<Hold>,
        cursors: &[PathBuf],
    ) -> anyhow::Result<Vec<Hold>> {
        if let Some(folder) = &self.glusterfind {
            folder.read_dir().with_context(|| Escaped::path(folder).to_string())?;
        }
        let sessions = self.glusterfind.as_deref().unwrap_or(Path::new(GLUSTERFIND_SESSIONS));
        let mut holds = upkeep::gluster_holds(brick, sessions)?;
        holds.extend(of_workers);
        for path in cursors {
            let shown = Escaped::path(path);
            let reached = match cursor_file::read(path)? {
                None => bail!("{shown}: no cursor is there; `bricklog changes --commit` makes one"),
                Some(Err(ParseCursorError::OtherText)) => {
                    Cursor::load(path)?.and_then(|cursor| cursor.reached(history))
                }
                Some(cursor) => cursor.context(shown.to_string())?.reached(history),
            };
            let needs = reached.ok_or("it does not know this brick");
            holds
                .push(Hold { consumer: format!("bricklog cursor {}", Escaped::path(path)), needs });
        }
        Ok(holds)
    }

    fn text(&self, brick: &Path, pruning: &Pruning) -> Result<String, fmt::Error> {
        let amount = |it: &Amount| {
            let span = it.span.map(|(first, last)| format!(", {} to {}", Utc(first), Utc(last)));
            format!(
                "{} ({}){}",
                counted(it.files, "changelog"),
                HumanBytes(it.bytes),
                span.unwrap_or_default()
            )
        };
        let mut text = format!("{}, before {}\n", Escaped::path(brick), Utc(seconds(self.before)));
        writeln!(
            text,
            "  {:10} {}",
            if self.yes { "deleted" } else { "could go" },
            amount(&pruning.free)
        )?;
        writeln!(text, "  held back  {}", amount(&pruning.held))?;
        for (Hold { consumer, needs }, held) in &pruning.holds {
            let held = counted(held.files, "changelog");
            match needs {
                Ok(time) => {
                    writeln!(text, "  {consumer} holds {held}: it has reached {}", Utc(*time))
                }
                Err(why) => writeln!(text, "  {consumer} holds {held}: {why}"),
            }?;
        }
        if pruning.holds.is_empty() {
            text += "  no geo-replication mark or glusterfind session was found\n";
        }
        if self.states.is_empty() && self.holds.is_empty() {
            text += "  a bricklog worker counts only if --state names it\n";
        }
        if !self.yes {
            text += "nothing was deleted; --yes does that\n";
        }
        Ok(text)
    }

    fn to_json(&self, pruning: &Pruning) -> Value {
        let amount = |it: &Amount| {
            let (first, last) = it.span.unzip();
            json!({"files": it.files, "bytes": it.bytes, "first": first, "last": last})
        };
        let consumer = |(hold, held): &(Hold, Amount)| {
            json!({
                "consumer": hold.consumer,
                "reached": hold.needs.ok(),
                "needs_all_because": hold.needs.err(),
                "holds": amount(held),
            })
        };
        json!({
            "before": seconds(self.before),
            "deleted": self.yes,
            "free": amount(&pruning.free),
            "held": amount(&pruning.held),
            "consumers": pruning.holds.iter().map(consumer).collect::<Value>(),
        })
    }
}
