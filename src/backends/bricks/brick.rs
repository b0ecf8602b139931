//! One brick's own layout: GFID xattrs, handles, link files and times.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags, Statx};
use uuid::Uuid;

use crate::backends::posix::{Handle, at, if_there, kind_of, plain, refusal};
use crate::format::ROOT_GFID;
use crate::mirror::{Dirent, Kind};

pub(in crate::backends) const VOLUME_ID: &[u8] = b"trusted.glusterfs.volume-id";
pub(super) const LINK_TO: &[u8] = b"trusted.glusterfs.dht.linkto";
const GFID: &[u8] = b"trusted.gfid";
const TIMES: &[u8] = b"trusted.glusterfs.mdata";
const STICKY: u16 = 0o1000;
const SETGID: u16 = 0o2000;

#[derive(Debug)]
pub(super) struct Brick {
    pub path: PathBuf,
    pub volume: Uuid,
    pub top: Handle,
}

/// What a brick's handle says of an inode.
pub(super) struct Trace {
    pub names: Vec<Dirent>,
    /// False for a link file, and for a handle that has outlived its names.
    pub is_alive: bool,
}

fn handle_path(gfid: Uuid) -> String {
    let [first, second, ..] = *gfid.as_bytes();
    format!(".glusterfs/{first:02x}/{second:02x}/{gfid}")
}

/// Reads `<parent GFID>/<name>`.
fn parse_dirent(text: &[u8]) -> Option<Dirent> {
    let (parent, name) = text.split_at_checked(36)?;
    Some(Dirent::new(Uuid::try_parse_ascii(parent).ok()?, plain(name.strip_prefix(b"/")?).ok()?))
}

pub(super) fn gfid_of(handle: &Handle) -> io::Result<Option<Uuid>> {
    Ok(handle.xattr(GFID)?.and_then(|bytes| Uuid::from_slice(&bytes).ok()))
}

/// Whether a file has a mode that a migration gives it. A user's own file can have one too.
pub(super) fn has_migration_mode(stat: &Statx) -> bool {
    stat.stx_mode & 0o7777 == STICKY || stat.stx_mode & (STICKY | SETGID) == STICKY | SETGID
}

/// Whether a file only points to the brick that has the data, or is still being filled.
pub(super) fn is_link_file(handle: &Handle, stat: &Statx) -> io::Result<bool> {
    let has_mode = kind_of(stat.stx_mode.into()) == Kind::File && stat.stx_mode & 0o7777 == STICKY;
    Ok(has_mode && handle.xattr(LINK_TO)?.is_some())
}

/// The mtime that clients see, where the brick keeps one apart from the file's own.
pub(super) fn client_mtime(handle: &Handle) -> io::Result<Option<(i64, u32)>> {
    const MTIME_AT: usize = 25;
    let parse = |bytes: Vec<u8>| {
        let (seconds, rest) =
            bytes.get(MTIME_AT..).filter(|_| bytes[0] == 1)?.split_first_chunk()?;
        let nanoseconds = u32::try_from(i64::from_be_bytes(*rest.first_chunk()?)).ok()?;
        (nanoseconds < 1_000_000_000).then_some((i64::from_be_bytes(*seconds), nanoseconds))
    };
    Ok(handle.xattr(TIMES)?.and_then(parse))
}

impl Brick {
    pub fn open(path: &Path) -> io::Result<Self> {
        let top = Handle::top(path).map_err(at(path))?;
        let volume = top.xattr(VOLUME_ID).map_err(at(path))?;
        let Some(volume) = volume.and_then(|bytes| Uuid::from_slice(&bytes).ok()) else {
            let why = if !rustix::process::geteuid().is_root() {
                "only root can read a brick"
            } else if top.names()?.is_empty() {
                "it is empty, so it is not a brick (is its file system mounted?)"
            } else {
                "not a brick: it has no volume ID"
            };
            return Err(refusal(path, why));
        };
        let brick = Brick { path: path.into(), volume, top };
        brick.probe().map(|()| brick)
    }

    /// An emptied or unmounted brick would say that everything has been deleted.
    pub fn probe(&self) -> io::Result<()> {
        let now = fs::stat(&self.path).map_err(at(&self.path))?;
        let held = fs::fstat(&self.top).map_err(at(&self.path))?;
        let volume = self.top.xattr(VOLUME_ID).map_err(at(&self.path))?;
        if (now.st_dev, now.st_ino) != (held.st_dev, held.st_ino)
            || volume.as_deref() != Some(self.volume.as_bytes())
        {
            return Err(refusal(&self.path, "the brick has been unmounted or replaced"));
        }
        let top_handle = self.handle(ROOT_GFID, OFlags::PATH).map_err(at(&self.path))?;
        top_handle
            .map(drop)
            .ok_or_else(|| refusal(&self.path, "the brick is empty, or was never started"))
    }

    /// Opens the handle itself: for a directory, a symbolic link.
    pub fn handle(&self, gfid: Uuid, flags: OFlags) -> io::Result<Option<Handle>> {
        if_there(Handle::open(&self.top, handle_path(gfid).as_bytes(), flags))
    }

    pub fn trace(&self, gfid: Uuid) -> io::Result<Option<Trace>> {
        let Some(handle) = self.handle(gfid, OFlags::PATH)? else { return Ok(None) };
        let stat = handle.stat()?;
        // A directory's handle is `../../xx/yy/<parent>/<name>`. Any other is a hard link.
        if kind_of(stat.stx_mode.into()) == Kind::Symlink && gfid_of(&handle)?.is_none() {
            let names = Vec::from_iter(handle.link_target()?.get(12..).and_then(parse_dirent));
            return Ok(Some(Trace { is_alive: !names.is_empty(), names }));
        }
        let mut names = Vec::new();
        for xattr in handle.xattr_names()?.iter().filter(|it| it.starts_with(b"trusted.gfid2path."))
        {
            names.extend(handle.xattr(xattr)?.as_deref().and_then(parse_dirent));
        }
        Ok(Some(Trace { names, is_alive: stat.stx_nlink > 1 && !is_link_file(&handle, &stat)? }))
    }

    /// Lets the kernel follow the chain of handles. That fails for a lost handle, a deep tree or an
    /// old kernel, and a stale handle can lead elsewhere, so `None` proves nothing.
    pub fn directory_by_handle(&self, gfid: Uuid) -> io::Result<Option<Handle>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if gfid == ROOT_GFID {
            return Ok(Some(Handle::open(&self.top, b".", flags)?));
        }
        let opened =
            fs::openat2(&self.top, handle_path(gfid), flags, Mode::empty(), ResolveFlags::BENEATH);
        opened.ok().map_or(Ok(None), |fd| if_it_is(Handle::opened(fd), gfid))
    }
}

fn if_it_is(handle: Handle, gfid: Uuid) -> io::Result<Option<Handle>> {
    Ok((gfid_of(&handle)? == Some(gfid)).then_some(handle))
}

/// The directory `name` in `parent`, if it is `gfid`.
pub(super) fn subdirectory(parent: &Handle, name: &[u8], gfid: Uuid) -> io::Result<Option<Handle>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY;
    let opened = if_there(plain(name).and_then(|name| Handle::open(parent, name, flags)))?;
    opened.map_or(Ok(None), |handle| if_it_is(handle, gfid))
}

/// What a brick has at a name. Link files do not count. A GFID is given a moment after the name.
pub(super) fn entry(parent: &Handle, name: &[u8]) -> io::Result<Option<(Option<Uuid>, Statx)>> {
    let opened = match plain(name).and_then(|name| Handle::open(parent, name, OFlags::PATH)) {
        Err(rustix::io::Errno::NAMETOOLONG) => None,
        opened => if_there(opened)?,
    };
    let Some(handle) = opened else { return Ok(None) };
    let stat = handle.stat()?;
    Ok(if is_link_file(&handle, &stat)? { None } else { Some((gfid_of(&handle)?, stat)) })
}
