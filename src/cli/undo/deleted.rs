//! `bricklog deleted`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ask, milliseconds, open};
use crate::cli::ExitStatus;
use crate::cli::json::{for_terminal, with_bytes};
use crate::cli::place::Place;
use crate::cli::terminal::{self, counted};
use crate::cli::time::parse_time;
use crate::format::Escaped;
use crate::journal::Utc;
use crate::mirror::Kind;
use crate::mirror::undo::{Item, Logged, Query, Removal};

#[derive(Args)]
pub struct Deleted {
    #[command(flatten)]
    mirror: Place,
    /// Only this path from the mirror's top, and what was below it
    path: Option<PathBuf>,
    /// Only removals from this time on: an epoch, RFC 3339, a local time or `2h ago`
    #[arg(long, value_name = "T", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

fn json_of(it: &Removal) -> Value {
    let kind = match it.kind {
        Kind::Directory => "directory",
        Kind::File => "file",
        Kind::Symlink => "symlink",
        Kind::Special => "special",
    };
    let object = json!({
        "time": it.time_ms / 1000,
        "kind": kind,
        "size": it.size,
        "replaced": it.is_replaced,
        "restorable": it.is_restorable,
        "changelog_opened": it.logged.as_ref().map(|it| it.opened_at).filter(|&it| it > 0),
    });
    let object = with_bytes(object, "path", Some(&it.path));
    let object = with_bytes(object, "brick", it.logged.as_ref().and_then(|it| it.brick.as_deref()));
    with_bytes(object, "changelog", it.logged.as_ref().map(|it| &it.changelog[..]))
}

fn line_of(it: &Removal) -> String {
    let cause = it.logged.as_ref().map_or(
        "no changelog".into(),
        |Logged { brick, changelog, opened_at }| {
            let name = changelog.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            // The open changelog gets its time only when it is closed.
            let opened = if name == b"CHANGELOG" && *opened_at > 0 {
                format!(">{opened_at}")
            } else {
                String::new()
            };
            format!("{}{opened}{}", Escaped(name), if brick.is_some() { "" } else { "+" })
        },
    );
    let ending = match it.kind {
        _ if it.is_replaced => " (replaced)",
        Kind::Directory => "/",
        _ => "",
    };
    let (time, fate) = (Utc(it.time_ms / 1000), if it.is_restorable { "kept" } else { "gone" });
    format!("{time} {:>11} {fate} {cause:21} {}{ending}\n", it.size, Escaped(&it.path))
}

impl Deleted {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let (target, mirror) = open(&self.mirror)?;
        let path = self
            .path
            .as_ref()
            .map_or(Ok(Vec::new()), |path| crate::worker::inner_path(path, Some(&target)))?;
        let query = Query::Removals { since_ms: self.since.map_or(0, milliseconds), path };
        let (mut out, mut is_whole) = (BufWriter::new(terminal::raw_stdout()?), true);
        let (mut count, mut kept, mut written) = (0, 0, Ok(()));
        for item in ask(&*mirror, query).with_context(|| self.mirror.to_string())? {
            match item.with_context(|| self.mirror.to_string())? {
                Item::Removal(it) => {
                    let before = if count == 0 { "[" } else { "," };
                    let text = match self.json {
                        true => format!("{before}\n{}", for_terminal(&json_of(&it).to_string())),
                        false => line_of(&it),
                    };
                    written = written.and_then(|()| out.write_all(text.as_bytes()));
                    (count, kept) = (count + 1, kept + u64::from(it.is_restorable));
                }
                Item::Problem(path, why) => {
                    terminal::complain(format_args!(
                        "{}: {}",
                        Escaped(&path),
                        Escaped(why.as_bytes())
                    ));
                    is_whole = false;
                }
                Item::Note(note) => terminal::say(Escaped(note.as_bytes())),
                _ => {}
            }
        }
        let end = if count == 0 { "[]\n" } else { "\n]\n" };
        written =
            written.and_then(|()| out.write_all(if self.json { end.as_bytes() } else { b"" }));
        match written.and_then(|()| out.flush()) {
            Err(error) if !terminal::is_closed_pipe(&error) => {
                anyhow::bail!("cannot write the output: {error}")
            }
            _ if count > 0 => terminal::say(format_args!(
                "{}, of which {kept} can be restored",
                counted(count, "removal")
            )),
            _ if self.path.is_some() || self.since.is_some() => {
                terminal::say("no removal matches the path and the time")
            }
            _ => terminal::say("no removal is on record"),
        }
        Ok(ExitStatus::well_if(is_whole))
    }
}
