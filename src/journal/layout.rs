//! What GlusterFS and gsyncd call their files, and where they put them.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::error::if_found;
use super::{JournalError, Utc};
use crate::format::htime::MAX_EPOCH;

pub(super) const IN_BRICK: &str = ".glusterfs/changelogs";
pub(super) const OPEN_FILE: &str = "CHANGELOG";
pub(super) const INDEX_FOLDER: &str = "htime";

/// What a file's name says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Open,
    Rolled(u64),
    Crawl(u64),
    Snapshot,
    Index(u64),
    Other,
}

impl Role {
    pub fn of(path: &Path) -> Role {
        let name = without_compression(file_name(path));
        let epoch_after = |prefix: &[u8]| number(name.strip_prefix(prefix)?);
        match name {
            b"CHANGELOG" => Role::Open,
            b"CHANGELOG.SNAP" => Role::Snapshot,
            _ => (epoch_after(b"CHANGELOG.").map(Role::Rolled))
                .or(epoch_after(b"XSYNC-CHANGELOG.").map(Role::Crawl))
                .or(index_start(name).map(Role::Index))
                .unwrap_or(Role::Other),
        }
    }
}

pub(super) fn without_compression(name: &[u8]) -> &[u8] {
    let endings: [&[u8]; 4] = [b".gz", b".xz", b".zst", b".zstd"];
    endings.iter().find_map(|ending| name.strip_suffix(*ending)).unwrap_or(name)
}

pub(super) fn is_compressed(path: &Path) -> bool {
    without_compression(file_name(path)) != file_name(path)
}

/// The working folder of gsyncd or glusterfind that `file` lies in, if any. The changelogs there are
/// decoded copies of a brick's.
pub(super) fn working_folder(file: &Path) -> Option<&Path> {
    let folder = history_folder(file);
    let mut between = file.strip_prefix(folder).unwrap_or(file).parent()?.iter();
    between.any(|name| is_of_working_folder(name.as_bytes())).then_some(folder)
}

fn is_of_working_folder(name: &[u8]) -> bool {
    matches!(name, b"xsync" | b".current" | b".processed" | b".processing" | b".history")
        || (name.starts_with(b"archive_") && without_compression(name).ends_with(b".tar"))
}

/// The time in an index's name, or in the one that GlusterFS's upgrade script renames it to.
fn index_start(name: &[u8]) -> Option<u64> {
    number(name.strip_suffix(b".bak").unwrap_or(name).strip_prefix(b"HTIME.")?)
}

/// The file that a brick is writing to, if its changelog is on.
#[cfg(feature = "sync")]
pub(crate) fn open_changelog(brick: &Path) -> PathBuf {
    brick.join(IN_BRICK).join(OPEN_FILE)
}

pub(super) fn file_name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// The time in a name such as `CHANGELOG.1690465326` or `node1-CHANGELOG.1690465326.txt`.
pub(super) fn epoch_in_name(path: &Path) -> Option<u64> {
    const MARK: &[u8] = b"CHANGELOG.";
    let name = file_name(path);
    let after = &name[memchr::memmem::rfind(name, MARK)? + MARK.len()..];
    number(after.split(|byte| !byte.is_ascii_digit()).next()?)
}

fn number(digits: &[u8]) -> Option<u64> {
    let digits = Some(digits).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    str::from_utf8(digits).ok()?.parse().ok().filter(|&epoch| epoch <= MAX_EPOCH)
}

/// The folder whose history `file` belongs to: its parent, without subfolders such as `htime`,
/// `.processed` or `YYYY/MM/DD`.
pub(super) fn history_folder(file: &Path) -> &Path {
    fn up(path: &Path) -> &Path {
        path.parent().unwrap_or(path)
    }
    let is_digits =
        |path: &Path, length| file_name(path).len() == length && number(file_name(path)).is_some();
    let mut folder = up(file);
    loop {
        let name = file_name(folder);
        folder = match name {
            b"htime" | b"csnap" => up(folder),
            _ if is_of_working_folder(name) => up(folder),
            _ if name.starts_with(b"CHANGELOG.") && name.ends_with(b".zip") => up(folder),
            _ if is_digits(folder, 2)
                && is_digits(up(folder), 2)
                && is_digits(up(up(folder)), 4) =>
            {
                up(up(up(folder)))
            }
            _ => return if folder.as_os_str().is_empty() { Path::new(".") } else { folder },
        };
    }
}

/// The brick that a changelogs folder lies in, or the folder itself.
pub(super) fn brick_of(folder: &Path) -> &Path {
    let brick = folder.ancestors().nth(2).filter(|_| folder.ends_with(IN_BRICK));
    brick.filter(|brick| !brick.as_os_str().is_empty()).unwrap_or(folder)
}

/// Where the changelog of `epoch` may lie: in its day's folder, or flat as before GlusterFS 8.
pub(super) fn rolled_paths(folder: &Path, epoch: u64) -> [PathBuf; 2] {
    let name = format!("CHANGELOG.{epoch}");
    [folder.join(day_folder(epoch)).join(&name), folder.join(name)]
}

pub(super) fn index_path(folder: &Path, start: u64) -> PathBuf {
    folder.join(INDEX_FOLDER).join(format!("HTIME.{start}"))
}

fn day_folder(epoch: u64) -> String {
    Utc(epoch).to_string().split('T').next().unwrap_or_default().replace('-', "/")
}

/// The start times of a live folder's indexes, oldest first.
pub(super) fn list_indexes(folder: &Path) -> Result<Vec<u64>, JournalError> {
    let paths = list(&folder.join(INDEX_FOLDER))?;
    let start = |path: &PathBuf| number(file_name(path).strip_prefix(b"HTIME.")?);
    let mut starts: Vec<u64> = paths.iter().filter_map(start).collect();
    starts.sort_unstable();
    Ok(starts)
}

/// The rolled-over files of a live folder from `since` on. Earlier days are not listed.
pub(super) fn list_rolled(folder: &Path, since: u64) -> Result<Vec<(u64, PathBuf)>, JournalError> {
    let first_day = folder.join(day_folder(since));
    let (mut found, mut pending) = (Vec::new(), vec![folder.to_path_buf()]);
    while let Some(current) = pending.pop() {
        for path in list(&current)? {
            let name = file_name(&path);
            if let Some(epoch) = name.strip_prefix(b"CHANGELOG.").and_then(number) {
                found.extend((epoch >= since).then_some((epoch, path)));
            } else if number(name).is_some()
                && (path >= first_day || first_day.starts_with(&path))
                && path.is_dir()
            {
                pending.push(path);
            }
        }
    }
    found.sort_unstable();
    found.dedup_by_key(|(epoch, _)| *epoch);
    Ok(found)
}

/// A folder's entries; none if it is not there.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>, JournalError> {
    let entries = if_found(fs::read_dir(folder), folder)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.map_err(JournalError::at(folder))?.path())).collect()
}
