//! `bricklog changes`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use clap::{ArgGroup, Args};

use super::ExitStatus;
use super::filters::{FilterArgs, Under};
use super::input::{Input, note_unresolved, read_atlas};
use super::terminal::{self, counted, is_closed_pipe, raw_stdout};
use crate::atlas::{AtlasError, Bricks, Scrutiny, Spelling, Subtree, Window};
use crate::format::{Escaped, NameGlob, push_percent_encoded};
use crate::inspect::Filter;
use crate::inspect::changes::{self, Cursor, Doubts, Line, SplitPath, Tag};
use crate::journal::Journal;
use crate::sinks::push_json_bytes;

const BUFFER_BYTES: usize = 64 << 10;
/// A longer directory goes straight to the output, since a copy would cost more than the call.
const MAX_BUFFERED_PATH_BYTES: usize = 4096;

#[derive(Args)]
#[command(
    mut_arg("paths", |it| it.required(false).required_unless_present("commit")),
    mut_arg("since", |it| it.visible_alias("since-time")),
    mut_arg("until", |it| it.visible_alias("end-time")),
    mut_arg("names", |it| it.help("Only lines whose last name matches; may be repeated")),
    group(ArgGroup::new("start").args(["since", "cursor", "full"]).required(true).multiple(true)),
)]
pub struct Changes {
    #[command(flatten)]
    input: Input,
    /// Start where the last committed list ended, and note in FILE.pre where this one ends
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Move the cursor past the last list. With PATHs, print that list first
    #[arg(long, requires = "cursor")]
    commit: bool,
    /// List everything as NEW
    #[arg(long, conflicts_with_all = ["since", "until", "kinds", "fops", "gfids"])]
    full: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    filter_args: FilterArgs,
    #[command(flatten)]
    under: Under,
}

#[derive(Args)]
struct Style {
    /// Leave out MODIFY
    #[arg(short = 'N', long, conflicts_with = "null")]
    only_namespace_changes: bool,
    /// Put this directory before each path
    #[arg(long, value_name = "DIR")]
    output_prefix: Option<OsString>,
    /// What to write between the fields of a line
    #[arg(long, value_name = "TEXT", default_value = " ", conflicts_with_all = ["null", "json"])]
    field_separator: OsString,
    /// Do not write space, newline and % as %20, %0A and %25
    #[arg(long)]
    no_encode: bool,
    /// Only the paths to copy, each ended by NUL: for `rsync --from0` and `tar --null`
    #[arg(short = '0', long)]
    null: bool,
    /// Print JSON Lines
    #[arg(long, conflicts_with = "null")]
    json: bool,
}

impl Changes {
    pub fn run(mut self) -> anyhow::Result<ExitStatus> {
        let Some(path) = self.cursor.take() else {
            let (part, whole) = self.input.open_with_whole()?;
            let window = Window::new(&part, &whole);
            return Ok(self.list(whole, &window)?.0);
        };
        if self.input.paths.is_empty() {
            ensure!(
                Cursor::commit(&path)?,
                "{}: no list waits to be committed",
                Escaped::path(&path)
            );
            return Ok(ExitStatus::Well);
        }
        self.list_from_cursor(&path)
    }

    fn list_from_cursor(mut self, path: &Path) -> anyhow::Result<ExitStatus> {
        let stored = Cursor::load(path)?;
        if stored.is_some() && self.input.since.take().is_some() {
            terminal::say("note: the cursor exists, so --since is not used");
        }
        let (part, whole) = self.input.open_with_whole()?;
        let start = stored.unwrap_or_else(|| Cursor::before(&part, &whole));
        // `--commit` must move the cursor only past the list that the caller has already processed.
        // Reading on to the newest changelog would commit changes that it has not seen.
        let proposed = if self.commit { Cursor::load(&Cursor::proposal_path(path))? } else { None };
        let end = proposed.unwrap_or_else(|| start.advanced_through(&part));
        let start = if self.full { Cursor::default() } else { start };
        let (window, commits) = (start.window_to(&end, &whole)?, self.commit);
        let (status, is_delivered) = self.list(whole, &window)?;
        if !is_delivered {
            ensure!(
                !commits,
                "the output was closed before the list ended, so nothing is committed"
            );
            return Ok(status);
        }
        end.propose(path)?;
        if commits && status == ExitStatus::Well {
            Cursor::commit(path)?;
        } else if commits {
            terminal::say(
                "note: not committed, because of the gap; to accept it, --commit with no PATH",
            );
        }
        Ok(status)
    }

    /// Also returns whether the reader took all of the list.
    fn list(self, whole: Journal, window: &Window) -> anyhow::Result<(ExitStatus, bool)> {
        let mut filter = self.filter_args.filter();
        let mut printer = ChangePrinter::new(self.style, std::mem::take(&mut filter.names))?;
        printer.subtree = self.under.subtree().map(|subtree| subtree.spelled(printer.spell));
        let mut bricks = Bricks::at_hand(&whole)?;
        let (atlas, status) = if self.full && bricks.are_all_at_hand() {
            (None, ExitStatus::Well)
        } else {
            let (atlas, status, _) =
                read_atlas(whole, window, &filter, (&mut bricks, Scrutiny::Everything))?;
            (Some(atlas), status)
        };
        let (spell, is_null, is_filtered) =
            (printer.spell, printer.style.null, !Filter::is_empty(&filter));
        let emit = |line: Line<'_>| printer.print(&line);
        let listed = match &atlas {
            Some(atlas) if !self.full && is_null => {
                changes::list_copies(atlas, &mut bricks, is_filtered, emit)
            }
            Some(atlas) if !self.full => {
                changes::list_changes(atlas, &mut bricks, is_filtered, spell, emit)
            }
            _ => changes::list_everything(atlas.as_ref(), &mut bricks, spell, emit)
                .map(|()| Doubts::default()),
        };
        match listed.and_then(|doubts| Ok(printer.flush().map(|()| doubts)?)) {
            Ok(doubts) => note_doubts(doubts),
            Err(AtlasError::Output(error)) if is_closed_pipe(&error) => {
                return Ok((status, false));
            }
            Err(error) => bail!("{error}"),
        }
        if printer.is_empty && printer.has_left_out {
            self.under.note_nothing();
        }
        note_unresolved(printer.unresolved, "line");
        if self.full && atlas.is_some() {
            terminal::say(
                "note: without the bricks, only the names that the changelogs mention are listed",
            );
        }
        Ok((status, true))
    }
}

fn note_doubts(Doubts { vanished, contested, suspect_removals, unlisted_directories, .. }: Doubts) {
    for (count, noun, remark) in [
        (vanished, "changed inode", "left out: nameless in the log, and no longer on the bricks"),
        (contested, "name", "taken on several bricks in no known order, and listed for copying"),
        (
            unlisted_directories,
            "old name",
            "renamed; without the bricks, not all below is known: copy recursively",
        ),
        (
            suspect_removals,
            "name",
            "removed only on a brick that was not seen to make it; a rebalance logs that for live names, so give the bricks before you delete",
        ),
    ] {
        if count > 0 {
            terminal::say(format_args!("note: {} {remark}", counted(count, noun)));
        }
    }
}

struct ChangePrinter {
    style: Style,
    names: Vec<NameGlob>,
    /// Its names are escaped by `spell`.
    subtree: Option<Subtree>,
    spell: Spelling,
    /// The `--output-prefix`, escaped like a name. It is empty or ends with a slash.
    prefix: Vec<u8>,
    is_terminal: bool,
    buffer: Vec<u8>,
    out: File,
    unresolved: u64,
    is_empty: bool,
    /// Whether a line was outside the subtree.
    has_left_out: bool,
}

impl ChangePrinter {
    fn new(style: Style, names: Vec<NameGlob>) -> io::Result<Self> {
        let is_raw = style.no_encode || style.null || style.json;
        let spell: Spelling = if is_raw { Vec::extend_from_slice } else { push_percent_encoded };
        let mut prefix = Vec::new();
        if let Some(folder) = style.output_prefix.as_ref().filter(|it| !it.is_empty() && *it != ".")
        {
            spell(&mut prefix, folder.as_bytes());
            prefix.extend((!prefix.ends_with(b"/")).then_some(b'/'));
        }
        let (is_terminal, out) = (io::stdout().is_terminal(), raw_stdout()?);
        Ok(ChangePrinter {
            style,
            names,
            spell,
            prefix,
            is_terminal,
            buffer: Vec::new(),
            out,
            unresolved: 0,
            subtree: None,
            is_empty: true,
            has_left_out: false,
        })
    }

    #[inline]
    fn print(&mut self, line: &Line<'_>) -> io::Result<()> {
        let paths = || [line.path].into_iter().chain(line.new_path);
        let is_named = |path: SplitPath<'_>| self.names.iter().any(|glob| glob.matches(path.name));
        if (line.tag == Tag::Modify && self.style.only_namespace_changes)
            || !(self.names.is_empty() || paths().any(is_named))
        {
            return Ok(());
        }
        self.unresolved += u64::from(!line.is_resolved);
        if self.subtree.as_ref().is_some_and(|subtree| !self.is_in(subtree, line)) {
            self.has_left_out = true;
            return Ok(());
        }
        self.is_empty = false;
        if self.style.json {
            self.push_json(line);
        } else if self.style.null {
            self.push_path(line.path)?;
            self.buffer.push(0);
        } else {
            self.buffer.extend_from_slice(line.tag.name().as_bytes());
            for path in paths() {
                self.buffer.extend_from_slice(self.style.field_separator.as_bytes());
                self.push_path(path)?;
            }
            self.buffer.push(b'\n');
        }
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn is_in(&self, subtree: &Subtree, line: &Line<'_>) -> bool {
        let whole = |SplitPath { directory, name }: SplitPath<'_>| {
            let is_resolved = line.is_resolved || !directory.starts_with(b"<gfid:");
            let mut path = [if is_resolved { b"/" } else { &b""[..] }, directory].concat();
            (self.spell)(&mut path, name);
            path
        };
        subtree.is_changed(&whole(line.path), line.new_path.map(whole).as_deref())
    }

    fn push_json(&mut self, line: &Line<'_>) {
        self.buffer.extend_from_slice(format!("{{\"change\":\"{}\"", line.tag.name()).as_bytes());
        for (key, path) in [("path", Some(line.path)), ("new_path", line.new_path)] {
            if let Some(SplitPath { directory, name }) = path {
                push_json_bytes(&mut self.buffer, key, &[&self.prefix, directory, name].concat());
            }
        }
        if let Some(gfid) = line.gfid {
            push_json_bytes(&mut self.buffer, "gfid", gfid.to_string().as_bytes());
        }
        self.buffer.extend_from_slice(b"}\n");
    }

    #[inline]
    fn push_path(&mut self, SplitPath { directory, name }: SplitPath<'_>) -> io::Result<()> {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&self.prefix);
        if directory.len() > MAX_BUFFERED_PATH_BYTES && !self.is_terminal {
            self.flush_with(directory)?;
        } else {
            self.buffer.extend_from_slice(directory);
        }
        (self.spell)(&mut self.buffer, name);
        if self.is_terminal {
            let path = self.buffer.split_off(start);
            write!(self.buffer, "{}", Escaped(&path))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.flush_with(b"")
    }

    fn flush_with(&mut self, more: &[u8]) -> io::Result<()> {
        let written =
            match self.out.write_vectored(&[IoSlice::new(&self.buffer), IoSlice::new(more)]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                written => written?,
            };
        let of_buffer = written.min(self.buffer.len());
        self.out.write_all(&self.buffer[of_buffer..])?;
        self.buffer.clear();
        self.out.write_all(&more[written - of_buffer..])
    }
}
