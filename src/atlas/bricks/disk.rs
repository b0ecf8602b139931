//! Reads one local brick: its GFID handles in `.glusterfs`, and its directories. Paths are opened a
//! name at a time, so no symbolic link is followed and `PATH_MAX` does not apply.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;
use uuid::Uuid;

use crate::atlas::AtlasError;
use crate::disk::brick::{self, BrickName, HandleContents, gfid_of};
use crate::disk::{Handle, Stat, stat_at};
use crate::format::ROOT_GFID;
use crate::format::brick::PRIVATE_FOLDER;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

#[derive(Debug)]
pub(super) struct LocalBrick {
    path: PathBuf,
    top: Handle,
    /// Where every directory was when the tree was searched, if it has been.
    directories: Option<HashMap<Uuid, BrickName>>,
}

pub(super) enum HandleInfo {
    Directory(BrickName),
    /// Its inode number, how many names it has, and the names in its gfid2path xattrs.
    File {
        number: u64,
        name_count: usize,
        names: Vec<BrickName>,
    },
}

pub(super) struct BrickDirent {
    pub name: Vec<u8>,
    pub number: u64,
    pub is_directory: bool,
}

/// Also takes `ENAMETOOLONG` for "not there": a log can hold a name that is too long for any disk.
fn if_there<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NAMETOOLONG) => Ok(None),
        result => crate::disk::if_there(result),
    }
}

pub(super) fn open_in(parent: &Handle, name: &[u8]) -> io::Result<Option<Handle>> {
    if_there(Handle::open(parent, name, DIRECTORY))
}

fn list(directory: &Handle) -> io::Result<Vec<BrickDirent>> {
    let mut all = Vec::new();
    let Some(entries) = if_there(fs::Dir::read_from(directory))? else { return Ok(all) };
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let file_type = match entry.file_type() {
            FileType::Unknown => if_there(stat_at(directory, name))?.as_ref().map(brick::file_type),
            known => Some(known),
        };
        if !matches!(name, b"." | b"..") {
            let is_directory = file_type == Some(FileType::Directory);
            all.push(BrickDirent { name: name.into(), number: entry.ino(), is_directory });
        }
    }
    Ok(all)
}

/// A directory's entries, without the link files.
#[cfg(feature = "cli")]
pub(super) fn list_real(directory: &Handle) -> io::Result<Vec<BrickDirent>> {
    let mut real = Vec::new();
    for listed in list(directory)? {
        if listed.is_directory || real_inode(directory, &listed.name)?.is_some() {
            real.push(listed);
        }
    }
    Ok(real)
}

fn real_inode(directory: &Handle, name: &[u8]) -> io::Result<Option<Stat>> {
    let stat = if_there(stat_at(directory, name))?;
    let Some(suspect) = stat.filter(brick::may_be_link_file) else { return Ok(stat) };
    let Some(file) = if_there(Handle::open(directory, name, OFlags::PATH))? else {
        return Ok(None);
    };
    Ok((!brick::is_link_file(&file, &suspect)?).then_some(suspect))
}

impl LocalBrick {
    /// `None` if `path` has no GFID handles, as with a copy of a brick's changelogs.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let top = Handle::top(path)?;
        let is_brick = brick::open_handle(&top, ROOT_GFID)?.is_some();
        Ok(is_brick.then(|| LocalBrick { path: path.into(), top, directories: None }))
    }

    pub fn error(&self, error: io::Error) -> AtlasError {
        AtlasError::Brick { brick: self.path.clone(), error }
    }

    /// Reads an inode's GFID handle. `None` if there is none, if it is a DHT link file, or if the
    /// inode has no name left.
    pub fn handle(&self, gfid: Uuid) -> io::Result<Option<HandleInfo>> {
        let found = brick::read_handle(&self.top, gfid)?.filter(|it| it.is_alive);
        let Some(HandleContents { mut names, is_directory, stat, .. }) = found else {
            return Ok(None);
        };
        if is_directory {
            return Ok(names.pop().map(HandleInfo::Directory));
        }
        names.sort_unstable();
        let name_count = stat.links as usize - 1;
        Ok(Some(HandleInfo::File { number: stat.inode, name_count, names }))
    }

    /// Opens a directory, and returns its parent and name (none for the top). If the handle of the
    /// directory or of an ancestor is missing or stale, the whole tree is searched, and the result
    /// is kept for later calls.
    pub fn directory(&mut self, gfid: Uuid) -> io::Result<Option<(Handle, Vec<BrickName>)>> {
        let by_handle = |gfid| match self.handle(gfid)? {
            Some(HandleInfo::Directory(place)) => Ok(Some(place)),
            _ => Ok(None),
        };
        if let Some(found) = self.descend_to(gfid, by_handle)? {
            return Ok(Some(found));
        }
        if self.directories.is_none() {
            self.search(|_, _| {})?;
        }
        self.descend_to(gfid, |gfid| {
            Ok(self.directories.as_ref().and_then(|it| it.get(&gfid).cloned()))
        })
    }

    /// The inode number of what is at a name, unless that is a link file.
    pub fn inode_number(&mut self, parent: Uuid, name: &[u8]) -> io::Result<Option<u64>> {
        let Some((directory, _)) = self.directory(parent)? else { return Ok(None) };
        Ok(real_inode(&directory, name)?.map(|stat| stat.inode))
    }

    #[cfg(feature = "cli")]
    pub fn gfid_at(&mut self, base: Uuid, names: &[Vec<u8>]) -> io::Result<Option<Uuid>> {
        let (Some((last, above)), Some((mut directory, _))) =
            (names.split_last(), self.directory(base)?)
        else {
            return Ok(None);
        };
        for name in above {
            let Some(child) = open_in(&directory, name)? else { return Ok(None) };
            directory = child;
        }
        if_there(Handle::open(directory, last, OFlags::PATH))?.map_or(Ok(None), |it| gfid_of(&it))
    }

    fn descend_to(
        &self,
        gfid: Uuid,
        place_of: impl Fn(Uuid) -> io::Result<Option<BrickName>>,
    ) -> io::Result<Option<(Handle, Vec<BrickName>)>> {
        let (mut way, mut visited, mut next) = (Vec::new(), HashSet::new(), gfid);
        while next != ROOT_GFID {
            let Some(place) = place_of(next)?.filter(|_| visited.insert(next)) else {
                return Ok(None);
            };
            let parent = place.0;
            way.push((std::mem::replace(&mut next, parent), place));
        }
        let mut directory = Handle::opened(self.top.fd.try_clone()?);
        for (expected, (_, name)) in way.iter().rev() {
            match open_in(&directory, name)? {
                Some(child) if gfid_of(&child)?.is_none_or(|it| it == *expected) => {
                    directory = child
                }
                _ => return Ok(None),
            }
        }
        Ok(Some((directory, way.into_iter().take(1).map(|(_, place)| place).collect())))
    }

    /// Lists the whole tree: `visit` gets each file with its directory, and directories are noted.
    pub fn search(&mut self, mut visit: impl FnMut(Uuid, &BrickDirent)) -> io::Result<()> {
        let mut directories = HashMap::new();
        let mut pending: Vec<(Rc<Handle>, BrickName)> = Vec::new();
        let mut entered = Some((Rc::new(Handle::opened(self.top.fd.try_clone()?)), ROOT_GFID));
        loop {
            if let Some((directory, gfid)) = entered.take() {
                for listed in list(&directory)? {
                    if !listed.is_directory {
                        visit(gfid, &listed);
                    } else if (gfid, &listed.name[..]) != (ROOT_GFID, PRIVATE_FOLDER) {
                        pending.push((directory.clone(), (gfid, listed.name)));
                    }
                }
            }
            let Some((parent, place)) = pending.pop() else { break };
            if let Some(child) = open_in(&parent, &place.1)?
                && let Some(gfid) = gfid_of(&child)?
            {
                directories.insert(gfid, place);
                entered = Some((Rc::new(child), gfid));
            }
        }
        self.directories = Some(directories);
        Ok(())
    }
}
