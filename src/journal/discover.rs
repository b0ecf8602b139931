//! From the paths that a user gives to the log files and indexes behind them.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;

use super::choice::Choice;
use super::content::{LogLocation, OpenedLog, SharedPipe};
use super::error::if_found;
use super::layout::{self, IN_BRICK, INDEX_FOLDER, OPEN_FILE, Role, file_name, is_compressed};
use super::packing::{Packing, SNIFF_BYTES, is_lack_of_memory, is_worth_opening, looks_like};
use super::pipe::Pipe;
use super::{Finding, JournalError, NoteKind, Origin};
use crate::format::{Format, ParseError, Records};

/// How a file was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FoundBy {
    /// The user named it, so it must be a changelog.
    Argument,
    /// It lies in a folder or archive, among anything else.
    Listing,
}

#[derive(Clone, Debug)]
pub(super) struct FoundFile {
    pub path: PathBuf,
    pub role: Role,
    pub location: LogLocation,
    pub found_by: FoundBy,
}

#[derive(Debug, Default)]
pub(super) struct Discovery {
    pub found: Vec<FoundFile>,
    pub findings: Vec<Finding>,
    pub held_bytes: u64,
    /// Paths that were given twice, or lie in one another, are read once.
    seen_paths: HashSet<PathBuf>,
    choice: Choice,
    /// How many files of the current path were no changelogs, and one of them.
    skipped: Option<(u64, PathBuf)>,
}

impl Discovery {
    /// If there are any `brick_names`, other bricks are left out.
    pub fn of(paths: &[impl AsRef<Path>], brick_names: &[PathBuf]) -> Result<Self, JournalError> {
        let mut discovery = Discovery { choice: Choice::of(brick_names), ..Discovery::default() };
        paths.iter().try_for_each(|path| discovery.add_path(path.as_ref()))?;
        discovery.choice.check_names()?;
        Ok(discovery)
    }

    fn add_path(&mut self, path: &Path) -> Result<(), JournalError> {
        let before = (self.found.len(), self.findings.len());
        // Pipes and the folders in an archive have no canonical path.
        let canonical = path.canonicalize().unwrap_or_else(|_| path.into());
        if !self.seen_paths.insert(canonical) {
            return Ok(());
        }
        let archive = path.ancestors().skip(1).find(|it| it.is_file());
        self.choice.begin_path(archive.map(|_| path));
        if let Some(archive) = archive {
            self.file(archive, FoundBy::Argument)?;
        } else if path == Path::new("-") {
            self.pipe(path, io::stdin().as_fd().try_clone_to_owned().map(File::from))?;
        } else {
            match fs::metadata(path).map_err(JournalError::at(path))? {
                metadata if metadata.is_dir() => self.folder(path)?,
                metadata if metadata.is_file() => self.file(path, FoundBy::Argument)?,
                _ => self.pipe(path, File::open(path))?,
            }
        }
        self.leave_out_repeats(before.0);
        if (self.found.len(), self.findings.len()) == before {
            self.choice.explain_nothing(path)?;
        }
        let skipped = self.skipped.take();
        self.findings
            .extend(skipped.map(|(files, it)| Finding::note(&it, NoteKind::Skipped { files })));
        Ok(())
    }

    fn pipe(&mut self, path: &Path, file: io::Result<File>) -> Result<(), JournalError> {
        let pipe = file.and_then(Pipe::sniff).map_err(JournalError::at(path))?;
        if Packing::of(&pipe.unparsed).is_some() || !pipe.is_log() {
            let mut whole = pipe.unparsed.as_slice().chain(&pipe.file);
            return self.stream(path, &mut whole, None, FoundBy::Argument, 0);
        }
        let location = LogLocation::Piped(SharedPipe::new(path.into(), pipe).into());
        self.add(path, location, FoundBy::Argument)
    }

    fn folder(&mut self, folder: &Path) -> Result<(), JournalError> {
        // The rest of a brick is its users' data, and is never looked into.
        if is_folder(&folder.join(".glusterfs"))? {
            let changelogs = folder.join(IN_BRICK);
            return if is_folder(&changelogs)? { self.folder(&changelogs) } else { Ok(()) };
        }
        if !is_folder(&folder.join(INDEX_FOLDER))? {
            return self.entries(folder);
        }
        // A rollover during the listing would look like a restart or a missing file, so the listing
        // is repeated if the open changelog's inode number changes. That file is kept open
        // meanwhile, so that its number cannot be reused.
        let open_path = folder.join(OPEN_FILE);
        let before = (self.found.len(), self.findings.len(), self.skipped.clone());
        for attempt in 0..4 {
            self.skipped.clone_from(&before.2);
            self.found.truncate(before.0);
            self.findings.truncate(before.1);
            let held = if_found(File::open(&open_path), &open_path)?;
            let first = held.as_ref().and_then(|file| file.metadata().ok()).map(|held| held.ino());
            if first.is_none() && attempt == 0 {
                std::thread::sleep(Duration::from_millis(2));
                continue;
            }
            self.entries(folder)?;
            if first == fs::metadata(&open_path).ok().map(|now| now.ino()) {
                break;
            }
        }
        Ok(())
    }

    fn entries(&mut self, folder: &Path) -> Result<(), JournalError> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = if_found(entries, folder)?.unwrap_or_default();
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let Some(kind) = if_found(entry.file_type(), &path)? else { continue };
            // A link to a folder could lead anywhere, so it is followed only to a brick.
            if kind.is_dir() || (kind.is_symlink() && path.join(IN_BRICK).is_dir()) {
                self.folder(&path)?;
            } else if kind.is_file() || (kind.is_symlink() && path.is_file()) {
                self.file(&path, FoundBy::Listing)?;
            } else {
                self.skip(&path);
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, found_by: FoundBy) -> Result<(), JournalError> {
        let role = Role::of(path);
        if found_by == FoundBy::Listing && matches!(role, Role::Rolled(_) | Role::Crawl(_)) {
            let store =
                if is_compressed(path) { LogLocation::Compressed } else { LogLocation::Finished };
            return self.add(path, store(path.into()), found_by);
        }
        let Some(mut file) = if_found(File::open(path), path)? else { return Ok(()) };
        let mut start = Vec::new();
        let read = (&file).take(SNIFF_BYTES).read_to_end(&mut start).and_then(|_| file.rewind());
        read.map_err(JournalError::at(path))?;
        match Packing::of(&start) {
            Some(Packing::Tar) => {
                let length = file.metadata().map_err(JournalError::at(path))?.len();
                self.tar(path, &mut file, Some((Arc::new(path.into()), length)), 1)
            }
            Some(Packing::Zip) => self.zip(path, io::BufReader::new(file), 1),
            Some(Packing::Compressed(_))
                if found_by == FoundBy::Argument || is_worth_opening(path, &start) =>
            {
                self.stream(path, &mut file, None, found_by, 0)
            }
            None if self.wants(path, &start, found_by)? => {
                let location = match role {
                    Role::Rolled(_) => LogLocation::Finished(path.into()),
                    // Kept open, since a rollover may give its name to another file.
                    Role::Open => LogLocation::Opened(OpenedLog::Changing(file.into())),
                    _ => LogLocation::Changing(path.into()),
                };
                self.add(path, location, found_by)
            }
            None => Ok(()),
            Some(Packing::Compressed(_)) => {
                self.skip(path);
                Ok(())
            }
        }
    }

    /// Counts a file that is passed over. A name that suggests a changelog is the one to show.
    pub(super) fn skip(&mut self, path: &Path) {
        if self.choice.covers(path) {
            let (count, shown) = self.skipped.get_or_insert_with(|| (0, path.into()));
            *count += 1;
            if file_name(path).starts_with(b"CHANGELOG") {
                *shown = path.into();
            }
        }
    }

    /// Whether a file that starts with `start` is to be read.
    pub(super) fn wants(
        &mut self,
        path: &Path,
        start: &[u8],
        found_by: FoundBy,
    ) -> Result<bool, JournalError> {
        let is_log = || {
            start.is_empty() || Records::starts_like_log(start) || {
                let mut records = Records::new(start);
                records.format().is_some()
                    || matches!(records.next(), Some(Err(ParseError::Unfinished { .. })))
            }
        };
        let is_wanted = match (Role::of(path), found_by) {
            // These names promise a changelog, so other content is damage.
            (Role::Rolled(_) | Role::Crawl(_), _) | (Role::Index(_), FoundBy::Listing) => true,
            (Role::Open, _) if layout::history_folder(path).ends_with("changelogs") => true,
            (_, FoundBy::Listing) => Records::starts_like_log(start),
            (_, FoundBy::Argument) if is_log() => true,
            (_, FoundBy::Argument) => {
                let looks_like = looks_like(start);
                return Err(JournalError::WrongKind { path: path.into(), looks_like });
            }
        };
        if !is_wanted {
            self.skip(path);
        }
        Ok(is_wanted && self.choice.takes(path))
    }

    pub(super) fn add(
        &mut self,
        path: &Path,
        location: LogLocation,
        found_by: FoundBy,
    ) -> Result<(), JournalError> {
        if !self.choice.takes(path) {
            return Ok(());
        }
        let role = Role::of(path);
        // An index is read now. Later it could list changelogs that are newer than the folder's
        // listing, and those would look missing.
        let location = match (role, location) {
            (Role::Index(_), LogLocation::Changing(path)) => {
                let bytes = fs::read(&path).map_err(JournalError::at(&path))?;
                LogLocation::Opened(OpenedLog::Memory(bytes.into()))
            }
            (_, location) => location,
        };
        self.found.push(FoundFile { path: path.into(), role, location, found_by });
        Ok(())
    }

    pub(super) fn unreadable(
        &mut self,
        path: &Path,
        error: &io::Error,
    ) -> Result<(), JournalError> {
        if is_lack_of_memory(error) {
            return Err(JournalError::OutOfMemory { path: path.into() });
        }
        let finding = Finding::Gap(Origin::new(0, path).unreadable(error));
        // Each layer of a nested archive reports the same read error.
        if self.findings.last() != Some(&finding) {
            self.hold(path, 0)?;
            self.findings.push(finding);
        }
        Ok(())
    }

    /// Drops what would repeat the records of a brick's own changelogs: gsyncd's working folders
    /// and, where there is an HTIME index, snapshot logs and other decoded text.
    fn leave_out_repeats(&mut self, from: usize) {
        let found = &self.found[from..];
        let has_index = found.iter().any(|found| matches!(found.role, Role::Index(_)));
        let is_of_brick = |it: &FoundFile| layout::history_folder(&it.path).ends_with("changelogs");
        if !has_index && !found.iter().any(is_of_brick) {
            return;
        }
        let repeats = self.found.extract_if(from.., |found| match found.role {
            _ if layout::working_folder(&found.path).is_some() => !is_of_brick(found),
            Role::Snapshot => has_index,
            Role::Other => has_index && is_text(&found.location),
            _ => false,
        });
        let shown = |it: FoundFile| layout::working_folder(&it.path).unwrap_or(&it.path).to_owned();
        let mut left_out: Vec<PathBuf> = repeats.map(shown).collect();
        left_out.dedup();
        self.findings.extend(left_out.iter().map(|path| Finding::note(path, NoteKind::LeftOut)));
    }
}

fn is_folder(path: &Path) -> Result<bool, JournalError> {
    Ok(if_found(fs::metadata(path), path)?.is_some_and(|metadata| metadata.is_dir()))
}

fn is_text(location: &LogLocation) -> bool {
    let start = location.open().ok().and_then(|(content, _)| {
        content.window(0, content.len().ok()?.min(SNIFF_BYTES) as usize).ok()
    });
    start.is_some_and(|start| matches!(Records::new(&start).format(), Some(Format::Text { .. })))
}
