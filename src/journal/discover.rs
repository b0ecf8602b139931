//! From the paths that a user gives to the log files and indexes behind them.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;

use super::archive::{Packing, SNIFF_BYTES, is_worth_opening, looks_like};
use super::content::{LogLocation, OpenedLog};
use super::error::if_found;
use super::layout::{self, IN_BRICK, INDEX_FOLDER, OPEN_FILE, Role, file_name};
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
}

impl Discovery {
    pub fn of(paths: &[impl AsRef<Path>]) -> Result<Self, JournalError> {
        let mut discovery = Discovery::default();
        paths.iter().try_for_each(|path| discovery.add_path(path.as_ref()))?;
        Ok(discovery)
    }

    fn add_path(&mut self, path: &Path) -> Result<(), JournalError> {
        let before = (self.found.len(), self.findings.len());
        if path == Path::new("-") {
            self.stream(path, &mut io::stdin().lock(), None, FoundBy::Argument, 0)?;
        } else {
            let metadata = fs::metadata(path).map_err(JournalError::at(path))?;
            // Pipes have no canonical path.
            let canonical = path.canonicalize().unwrap_or_else(|_| path.into());
            if !self.seen_paths.insert(canonical) {
                return Ok(());
            } else if metadata.is_dir() {
                self.folder(path)?;
            } else if metadata.is_file() {
                self.file(path, FoundBy::Argument)?;
            } else {
                let mut pipe = File::open(path).map_err(JournalError::at(path))?;
                self.stream(path, &mut pipe, None, FoundBy::Argument, 0)?;
            }
        }
        self.leave_out_repeats(before.0);
        if (self.found.len(), self.findings.len()) == before {
            return Err(JournalError::NoChangelogs { path: path.into() });
        }
        Ok(())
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
        let before = (self.found.len(), self.findings.len());
        for attempt in 0..4 {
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
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, found_by: FoundBy) -> Result<(), JournalError> {
        let role = Role::of(path);
        if found_by == FoundBy::Listing && matches!(role, Role::Rolled(_) | Role::Crawl(_)) {
            let is_gzip = file_name(path).ends_with(b".gz");
            let store = if is_gzip { LogLocation::Gzipped } else { LogLocation::Finished };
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
            Some(Packing::Gzip)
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
            _ => Ok(()),
        }
    }

    /// Whether a file that starts with `start` is to be read.
    pub(super) fn wants(
        &self,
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
        match (Role::of(path), found_by) {
            // These names promise a changelog, so other content is damage.
            (Role::Rolled(_) | Role::Crawl(_), _) | (Role::Index(_), FoundBy::Listing) => Ok(true),
            (Role::Open, _) if layout::history_folder(path).ends_with("changelogs") => Ok(true),
            (_, FoundBy::Listing) => Ok(Records::starts_like_log(start)),
            (_, FoundBy::Argument) if is_log() => Ok(true),
            (_, FoundBy::Argument) => {
                Err(JournalError::WrongKind { path: path.into(), looks_like: looks_like(start) })
            }
        }
    }

    pub(super) fn add(
        &mut self,
        path: &Path,
        location: LogLocation,
        found_by: FoundBy,
    ) -> Result<(), JournalError> {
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

    pub(super) fn unreadable(&mut self, path: &Path, read_error: &io::Error) {
        let finding = Finding::Gap(Origin::new(0, path).unreadable(read_error));
        // Each layer of a nested archive reports the same read error.
        if self.findings.last() != Some(&finding) {
            self.findings.push(finding);
        }
    }

    /// Where there is an HTIME index, drops snapshot logs and decoded text logs, which would repeat
    /// the records of the brick's own changelogs.
    fn leave_out_repeats(&mut self, from: usize) {
        if !self.found[from..].iter().any(|found| matches!(found.role, Role::Index(_))) {
            return;
        }
        let repeats = self.found.extract_if(from.., |found| match found.role {
            Role::Snapshot => true,
            Role::Other => is_text(&found.location),
            _ => false,
        });
        let notes = repeats.map(|found| Finding::note(&found.path, NoteKind::LeftOut));
        self.findings.extend(notes);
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
