//! `bricklog restore`.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Args};
use indicatif::HumanBytes;
use jiff::Timestamp;

use super::folder::Folder;
use super::{ask, milliseconds, open};
use crate::backends::{Directory, Target};
use crate::cli::ExitStatus;
use crate::cli::meter::{self, Meter};
use crate::cli::place::Place;
use crate::cli::terminal::{self, counted};
use crate::cli::time::parse_time;
use crate::format::Escaped;
use crate::mirror::undo::{Item, Query, Shape, UtcMs, Version};
use crate::mirror::{OWN_FOLDER, OWNER_FILE};

const AFTER_HELP: &str = "Exit codes: 0 all was restored; 1 some of it was not; 2 refused.";

#[derive(Args)]
#[command(group = ArgGroup::new("version").required(true), after_help = AFTER_HELP)]
pub struct Restore {
    #[command(flatten)]
    mirror: Place,
    /// Paths from the mirror's top [default: everything]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// As of the last checkpoint up to this time: an epoch, RFC 3339, a local time or `2h ago`
    #[arg(long, value_name = "T", value_parser = parse_time, group = "version")]
    at: Option<Timestamp>,
    /// The last version of each removed name
    #[arg(long, group = "version")]
    deleted: bool,
    /// With --deleted: only names that were removed from this time on
    #[arg(long, value_name = "T", value_parser = parse_time, conflicts_with = "at")]
    since: Option<Timestamp>,
    /// A new or empty directory, which stands for the mirror's top
    #[arg(long, value_name = "DIR", required_unless_present = "dry_run")]
    into: Option<PathBuf>,
    /// List what would be restored, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// Takes the items of an answer, and writes them unless it is a dry run.
struct Run {
    folder: Option<Folder>,
    meter: Meter,
    /// The file that has been begun, and whether it has failed.
    file: (Vec<u8>, bool),
    names: u64,
    bytes: u64,
    problems: u64,
}

fn require_empty(into: &Path) -> anyhow::Result<()> {
    Target::require_local(into, "".as_ref())?;
    let whole = crate::worker::resolve(into)?;
    // A worker would remove what it found there.
    if let Some(top) = whole.ancestors().find(|it| it.join(OWN_FOLDER).join(OWNER_FILE).is_file()) {
        bail!("it lies in the mirror {}", Escaped::path(top));
    } else if let Some(brick) = Directory::enclosing_brick(&whole) {
        bail!(
            "it lies inside the brick {}; restore into a mount of the volume",
            Escaped::path(brick)
        );
    }
    match std::fs::read_dir(into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        names => ensure!(names?.next().is_none(), "it is not empty"),
    }
    Ok(())
}

impl Restore {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let into_shown =
            || format!("--into {}", Escaped::path(self.into.as_deref().unwrap_or("".as_ref())));
        self.into.as_deref().map_or(Ok(()), require_empty).with_context(into_shown)?;
        let (target, mirror) = open(&self.mirror)?;
        let paths = self.paths.iter().map(|path| crate::worker::inner_path(path, Some(&target)));
        let (paths, with_content) = (paths.collect::<Result<_, _>>()?, !self.dry_run);
        let now_ms = milliseconds(Timestamp::now());
        let query = match self.at {
            Some(time) => Query::At { time_ms: milliseconds(time), now_ms, paths, with_content },
            None => {
                Query::Deleted { since_ms: self.since.map_or(0, milliseconds), paths, with_content }
            }
        };
        let (stop, meter, file) = (terminal::stop_on_signal()?, Meter::new(), Default::default());
        let mut run = Run { folder: None, meter, file, names: 0, bytes: 0, problems: 0 };
        let (mut what, mut has_begun) = (String::from("the removed names"), false);
        for item in ask(&*mirror, query).with_context(|| self.mirror.to_string())? {
            let item = match item {
                Ok(item) if !stop.is_requested() => item,
                Err(error) if !has_begun => bail!("{}: {error}", self.mirror),
                item => {
                    let why = item.map_or_else(|it| it.to_string(), |_| "stopped".into());
                    run.problem(b".", format_args!("the restore has broken off: {why}"));
                    break;
                }
            };
            if let Item::Checkpoint { time_ms, complete_ms } = item {
                what = format!("the checkpoint of {}", UtcMs(time_ms));
                terminal::say(introduction(time_ms, complete_ms));
            } else if matches!(item, Item::Directory(..))
                && !std::mem::replace(&mut has_begun, true)
            {
                let into = self.into.as_deref().filter(|_| !self.dry_run);
                run.folder = into.map(Folder::create).transpose().with_context(into_shown)?;
            }
            if !run.take(item)? {
                break;
            }
        }
        if !has_begun && run.problems == 0 {
            bail!("{}: nothing that was removed is kept; see `bricklog deleted`", self.mirror);
        }
        run.finish(&what, self.dry_run)
    }
}

fn introduction(time_ms: u64, complete_ms: u64) -> String {
    let scope = match complete_ms {
        0 => ", which is the tree as it stood before a sync was complete".into(),
        _ if complete_ms < time_ms => {
            format!(
                ", which has every change from before {}, and none from after its own time",
                UtcMs(complete_ms)
            )
        }
        _ => String::new(),
    };
    format!("reading the checkpoint of {}{scope}", UtcMs(time_ms))
}

impl Run {
    fn problem(&mut self, path: &[u8], why: impl Display) {
        self.problems += 1;
        self.folder.iter_mut().for_each(Folder::discard);
        terminal::say(format_args!(
            "bricklog: {}: {why}",
            Escaped(if path.is_empty() { b"." } else { path })
        ));
    }

    /// Returns whether it is worth going on.
    fn take(&mut self, item: Item) -> anyhow::Result<bool> {
        let (path, size) = match &item {
            Item::Problem(path, why) => {
                self.problem(path, Escaped(why.as_bytes()));
                return Ok(true);
            }
            Item::Note(note) => {
                terminal::say(Escaped(note.as_bytes()));
                return Ok(true);
            }
            Item::File(path) => {
                self.file = (path.clone(), false);
                (None, 0)
            }
            Item::Done(path, Version { shape: Shape::File { size }, .. }) => match self.file.1 {
                true => return Ok(true),
                false => (Some(path.clone()), *size),
            },
            Item::Directory(path, _) | Item::Done(path, _) | Item::Link { path, .. } => {
                (Some(path.clone()), 0)
            }
            Item::Data(_, bytes) => {
                self.meter.add(0, bytes.len() as u64);
                (None, 0)
            }
            _ => (None, 0),
        };
        let is_directory = matches!(item, Item::Directory(..));
        if let Some(Err(error)) = self.folder.as_mut().map(|folder| write(folder, item)) {
            self.file.1 |= path.is_none();
            self.problem(&path.unwrap_or_else(|| self.file.0.clone()), &error);
            use io::ErrorKind::*;
            return Ok(!matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem));
        }
        if let Some(path) = path.filter(|path| !path.is_empty()) {
            (self.names, self.bytes) = (self.names + 1, self.bytes.saturating_add(size));
            self.meter.add(1, 0);
            if self.folder.is_none() {
                let line = format!("{}{}\n", Escaped(&path), if is_directory { "/" } else { "" });
                meter::suspend(|| terminal::print(&line))?;
            }
        }
        Ok(true)
    }

    fn finish(mut self, what: &str, is_dry: bool) -> anyhow::Result<ExitStatus> {
        if let Some(mut folder) = self.folder.take() {
            let flushed = folder.finish(|path, error| self.problem(path, error));
            flushed.unwrap_or_else(|error| {
                self.problem(b".", format_args!("it cannot be flushed: {error}"))
            });
            if folder.unowned > 0 {
                let names = counted(folder.unowned, "name");
                terminal::say(format_args!("this user cannot set owners, so it now owns {names}"));
            }
        }
        drop(self.meter);
        let verb = if is_dry { "dry run: would restore" } else { "restored" };
        let problems = match self.problems {
            0 => String::new(),
            count => format!("; it is not whole, with {}", counted(count, "problem")),
        };
        let (names, bytes) = (counted(self.names, "name"), HumanBytes(self.bytes));
        terminal::say(format_args!("{verb} {what}: {names}, {bytes}{problems}"));
        Ok(ExitStatus::well_if(self.problems == 0))
    }
}

fn write(folder: &mut Folder, item: Item) -> io::Result<()> {
    match item {
        Item::Directory(path, attributes) => folder.make_directory(&path, attributes),
        Item::File(path) => folder.begin_file(&path),
        Item::Data(offset, bytes) => folder.write(offset, &bytes),
        Item::Zeros(range) => folder.clear(range),
        Item::Done(path, version) => folder.complete(&path, version),
        Item::Link { path, first } => folder.link(&first, &path),
        _ => Ok(()),
    }
}
