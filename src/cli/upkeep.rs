//! `bricklog scrub` and `bricklog prune`.

use std::fmt::{self, Write as _};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use indicatif::HumanBytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::filters::FilterArgs;
use super::input::{Input, seconds};
use super::json::{print_json, with_path};
use super::terminal::{self, counted};
use super::time::parse_time;
use super::{ExitStatus, cursor_file};
use crate::engine::ParseCursorError;
use crate::format::Escaped;
use crate::inspect::changes::Cursor;
use crate::journal::{History, Journal, TimeRange, Utc};
use crate::upkeep::{self, Amount, GLUSTERFIND_SESSIONS, Hold, Pruning};
use crate::worker::StateFolder;

#[derive(Args)]
pub struct Scrub {
    #[command(flatten)]
    input: Input,
    /// Where to write the copy: a new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter_args: FilterArgs,
}

impl Scrub {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let mut is_whole = true;
        let copy =
            upkeep::scrub(self.input.open()?, &self.filter_args.filter(), &self.out, |finding| {
                is_whole &= !finding.is_loss();
                terminal::say(finding);
            })?;
        if self.json {
            let bricks = copy
                .bricks
                .iter()
                .map(|(brick, to)| with_path(with_path(json!({}), "brick", brick), "copy", to));
            print_json(&json!({
                "complete": is_whole,
                "changelogs": copy.files,
                "records": copy.records,
                "bricks": bricks.collect::<Value>(),
            }))?;
        } else {
            let mut text = String::new();
            for (brick, folder) in &copy.bricks {
                writeln!(text, "{} -> {}", Escaped::path(brick), Escaped::path(folder))?;
            }
            let (records, files) =
                (counted(copy.records, "record"), counted(copy.files, "changelog"));
            writeln!(
                text,
                "{records} in {files}; GFIDs, times, modes and numeric owners are kept"
            )?;
            terminal::print_lines(&text)?;
        }
        Ok(ExitStatus::well_if(is_whole))
    }
}

#[derive(Args)]
pub struct Prune {
    /// A brick, or its changelogs folder
    #[arg(value_name = "BRICK")]
    brick: PathBuf,
    /// Only changelogs that were closed before T: an epoch, RFC 3339, a date or `30 days ago`
    #[arg(long, value_name = "T", value_parser = parse_time)]
    before: Timestamp,
    /// Keep what this worker of `bricklog sync` still needs; may be repeated
    #[arg(long = "state", value_name = "DIR", num_args = 1..)]
    states: Vec<PathBuf>,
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
}

impl Prune {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let shown = Escaped::path(&self.brick);
        if self.brick == Path::new("-") || (self.brick.exists() && !self.brick.is_dir()) {
            bail!("{shown}: not a brick or a folder of changelogs");
        }
        let journal = Journal::open(&[&self.brick], TimeRange::default())?;
        let [history] = journal.histories() else {
            bail!("{shown}: holds {} histories; name one brick", journal.histories().len());
        };
        let brick = history.top().unwrap_or_else(|| history.brick().into());
        let pruning = Pruning::plan(history, seconds(self.before), self.holds(history, &brick)?)?;
        if self.yes {
            pruning.delete()?;
        }
        if self.json {
            print_json(&with_path(self.to_json(&pruning), "brick", &brick))?;
        } else {
            terminal::print_report(&self.text(&brick, &pruning)?)?;
        }
        Ok(ExitStatus::Well)
    }

    fn holds(&self, history: &History, brick: &Path) -> anyhow::Result<Vec<Hold>> {
        if let Some(folder) = &self.glusterfind {
            folder.read_dir().with_context(|| Escaped::path(folder).to_string())?;
        }
        let sessions = self.glusterfind.as_deref().unwrap_or(Path::new(GLUSTERFIND_SESSIONS));
        let mut holds = upkeep::gluster_holds(brick, sessions)?;
        for state in &self.states {
            let status = StateFolder::new(state).status()?;
            let needs = match status.bricks.iter().find(|it| Hold::is_same_brick(brick, &it.brick))
            {
                Some(it) => it.needs_from.ok_or("it has no mark for this brick yet"),
                None => Err("it does not know this brick, or has not begun"),
            };
            holds.push(Hold {
                consumer: format!("bricklog worker {}", Escaped::path(state)),
                needs,
            });
        }
        for path in &self.cursors {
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
        if self.states.is_empty() {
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
