//! One brick's handles and directories. No link is followed, and no path is too long.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use uuid::Uuid;

use crate::atlas::AtlasError;
use crate::format::brick::{
    GFID_XATTR, GFID2PATH_PREFIX, LINK_FILE_MODE, LINK_TO_XATTR, PRIVATE_FOLDER, handle_path,
    parse_directory_handle, parse_gfid2path,
};
use crate::format::{Place, ROOT_GFID};

/// Linux's limit for the list of an inode's xattrs.
const MAX_XATTR_LIST_BYTES: usize = 64 << 10;
/// Room for a GFID, a slash and the longest name.
const XATTR_BYTES: usize = 2048;
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

type OwnedPlace = (Uuid, Vec<u8>);

#[derive(Debug)]
pub(super) struct Disk {
    path: PathBuf,
    top: OwnedFd,
    /// Where every directory was when the tree was searched, if it has been.
    directories: Option<HashMap<Uuid, OwnedPlace>>,
}

pub(super) enum Handle {
    Directory(OwnedPlace),
    /// Its inode number, how many names it has, and those that its xattrs claim.
    File {
        number: u64,
        name_count: usize,
        names: Vec<OwnedPlace>,
    },
}

pub(super) struct Listed {
    pub name: Vec<u8>,
    pub number: u64,
    pub is_directory: bool,
}

fn if_there<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        result => Ok(Some(result?)),
    }
}

fn owned(place: Place<'_>) -> OwnedPlace {
    (place.parent, place.name.bytes().into())
}

fn stat(directory: &OwnedFd, name: &[u8]) -> io::Result<Option<Stat>> {
    if_there(fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW))
}

fn xattr(path: &Path, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut value = [0; XATTR_BYTES];
    Ok(if_there(fs::lgetxattr(path, name, &mut value))?.map(|length| value[..length].to_vec()))
}

fn gfid_of(directory: &OwnedFd) -> io::Result<Option<Uuid>> {
    let mut value = [0; XATTR_BYTES];
    let length = if_there(fs::fgetxattr(directory, GFID_XATTR, &mut value))?;
    Ok(length.and_then(|length| Uuid::from_slice(&value[..length]).ok()))
}

/// There is no `getxattrat`.
fn path_in(directory: &OwnedFd, name: &[u8]) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(OsStr::from_bytes(name))
}

fn is_link_file(directory: &OwnedFd, name: &[u8], stat: &Stat) -> io::Result<bool> {
    let has_mode = stat.st_mode == FileType::RegularFile.as_raw_mode() | LINK_FILE_MODE;
    Ok(has_mode && xattr(&path_in(directory, name), LINK_TO_XATTR)?.is_some())
}

pub(super) fn open_in(parent: &OwnedFd, name: &[u8]) -> io::Result<Option<OwnedFd>> {
    if_there(fs::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()))
}

fn list(directory: &OwnedFd) -> io::Result<Vec<Listed>> {
    let mut all = Vec::new();
    let Some(entries) = if_there(fs::Dir::read_from(directory))? else { return Ok(all) };
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let file_type = match entry.file_type() {
            FileType::Unknown => {
                stat(directory, name)?.map(|it| FileType::from_raw_mode(it.st_mode))
            }
            known => Some(known),
        };
        if !matches!(name, b"." | b"..") {
            let is_directory = file_type == Some(FileType::Directory);
            all.push(Listed { name: name.into(), number: entry.ino(), is_directory });
        }
    }
    Ok(all)
}

/// A directory's entries, without the link files.
pub(super) fn list_real(directory: &OwnedFd) -> io::Result<Vec<Listed>> {
    let mut real = Vec::new();
    for listed in list(directory)? {
        if listed.is_directory || real_inode(directory, &listed.name)?.is_some() {
            real.push(listed);
        }
    }
    Ok(real)
}

fn real_inode(directory: &OwnedFd, name: &[u8]) -> io::Result<Option<Stat>> {
    let Some(stat) = stat(directory, name)? else { return Ok(None) };
    Ok((!is_link_file(directory, name, &stat)?).then_some(stat))
}

impl Disk {
    /// `None` if it has no handles, as with a copy of a brick's changelogs.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let top = fs::open(path, DIRECTORY, Mode::empty())?;
        let is_brick = stat(&top, handle_path(ROOT_GFID).as_bytes())?.is_some();
        Ok(is_brick.then(|| Disk { path: path.into(), top, directories: None }))
    }

    pub fn error(&self, error: io::Error) -> AtlasError {
        AtlasError::Brick { brick: self.path.clone(), error }
    }

    /// `None` also for a link file, and for a handle that has outlived its names.
    pub fn handle(&self, gfid: Uuid) -> io::Result<Option<Handle>> {
        let handle = handle_path(gfid);
        let Some(stat) = real_inode(&self.top, handle.as_bytes())? else { return Ok(None) };
        if stat.st_nlink <= 1 {
            let is_link = FileType::from_raw_mode(stat.st_mode) == FileType::Symlink;
            let target = is_link.then(|| if_there(fs::readlinkat(&self.top, &handle, Vec::new())));
            let target = target.transpose()?.flatten().unwrap_or_default();
            return Ok(parse_directory_handle(target.as_bytes()).map(owned).map(Handle::Directory));
        }
        let (path, mut xattrs) = (self.path.join(handle), vec![0; XATTR_BYTES]);
        let mut listed = fs::llistxattr(&path, &mut xattrs[..]);
        if listed == Err(Errno::RANGE) {
            xattrs.resize(MAX_XATTR_LIST_BYTES, 0);
            listed = fs::llistxattr(&path, &mut xattrs[..]);
        }
        let xattrs = xattrs[..if_there(listed)?.unwrap_or(0)].split(|&byte| byte == 0);
        let mut names = Vec::new();
        for name in xattrs.filter(|name| name.starts_with(GFID2PATH_PREFIX)) {
            names.extend(xattr(&path, name)?.as_deref().and_then(parse_gfid2path).map(owned));
        }
        names.sort_unstable();
        let name_count = stat.st_nlink as usize - 1;
        Ok(Some(Handle::File { number: stat.st_ino, name_count, names }))
    }

    /// Opens a directory, and gives its name, of which the top has none. Where a handle on the way
    /// is lost or stale, the tree is searched, once for all such directories.
    pub fn directory(&mut self, gfid: Uuid) -> io::Result<Option<(OwnedFd, Vec<OwnedPlace>)>> {
        let by_handle = |gfid| match self.handle(gfid)? {
            Some(Handle::Directory(place)) => Ok(Some(place)),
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
        Ok(real_inode(&directory, name)?.map(|stat| stat.st_ino))
    }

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
        let value = xattr(&path_in(&directory, last), GFID_XATTR)?;
        Ok(value.and_then(|bytes| Uuid::from_slice(&bytes).ok()))
    }

    fn descend_to(
        &self,
        gfid: Uuid,
        place_of: impl Fn(Uuid) -> io::Result<Option<OwnedPlace>>,
    ) -> io::Result<Option<(OwnedFd, Vec<OwnedPlace>)>> {
        let (mut way, mut met, mut next) = (Vec::new(), HashSet::new(), gfid);
        while next != ROOT_GFID {
            let Some(place) = place_of(next)?.filter(|_| met.insert(next)) else { return Ok(None) };
            let parent = place.0;
            way.push((std::mem::replace(&mut next, parent), place));
        }
        let mut directory = self.top.try_clone()?;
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
    pub fn search(&mut self, mut visit: impl FnMut(Uuid, &Listed)) -> io::Result<()> {
        let mut directories = HashMap::new();
        let mut pending: Vec<(Rc<OwnedFd>, OwnedPlace)> = Vec::new();
        let mut entered = Some((Rc::new(self.top.try_clone()?), ROOT_GFID));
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
