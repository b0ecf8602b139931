//! Inodes by descriptor, so that no symbolic link is followed and no path is too long.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Statx, StatxFlags, XattrFlags};
use rustix::io::Errno;

use crate::format::Escaped;
use crate::mirror::{Attributes, Body, Content, Kind};

/// Linux's limit for an xattr's value, and for the list of their names.
const MAX_XATTR_BYTES: usize = 64 << 10;

pub(super) const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];

/// An opened inode of any type.
#[derive(Debug)]
pub(super) struct Handle {
    pub fd: OwnedFd,
    /// `O_PATH` opens anything without side effects, but most calls must then go through `/proc`.
    is_path_only: bool,
}

/// Turns "no such name, or no directory on the way to it" into `None`.
pub(super) fn if_there<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// Puts a path before an error's message.
pub(super) fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{}: {error}", Escaped::path(path)))
    }
}

pub(super) fn refusal(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{}: {why}", Escaped::path(path)))
}

/// Refuses what is not a single name, whatever a log or a state may say.
pub(super) fn plain(name: &[u8]) -> rustix::io::Result<&[u8]> {
    let is_plain = !matches!(name, b"" | b"." | b"..") && memchr::memchr2(b'/', 0, name).is_none();
    is_plain.then_some(name).ok_or(Errno::INVAL)
}

pub(super) fn kind_of(mode: u32) -> Kind {
    match FileType::from_raw_mode(mode) {
        FileType::Directory => Kind::Directory,
        FileType::RegularFile => Kind::File,
        FileType::Symlink => Kind::Symlink,
        _ => Kind::Special,
    }
}

pub(super) fn stat_at(directory: impl AsFd, name: &[u8]) -> rustix::io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    fs::statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)
}

pub(super) fn is_mirrored_xattr(xattr: &[u8]) -> bool {
    xattr.starts_with(b"user.") || ACLS.contains(&xattr)
}

/// Calls `read` with a small buffer, and with the largest if that is not enough.
fn sized(read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let mut small = [0; 512];
    match read(&mut small) {
        Err(Errno::RANGE) => {
            let mut large = vec![0; MAX_XATTR_BYTES];
            read(&mut large).map(|length| large[..length].to_vec())
        }
        result => result.map(|length| small[..length].to_vec()),
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Handle {
    /// Opens a path that the operator gave, which may lead through links.
    pub fn top(path: &Path) -> rustix::io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Handle::opened(fs::open(path, flags, Mode::empty())?))
    }

    pub fn opened(fd: OwnedFd) -> Self {
        Handle { fd, is_path_only: false }
    }

    pub fn open(directory: impl AsFd, name: &[u8], flags: OFlags) -> rustix::io::Result<Self> {
        let all = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let fd = fs::openat(directory, name, all, Mode::RUSR | Mode::WUSR)?;
        Ok(Handle { fd, is_path_only: flags.contains(OFlags::PATH) })
    }

    pub fn proc_path(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    /// Opens the same inode for reading or writing.
    pub fn reopen(&self, flags: OFlags) -> io::Result<Self> {
        Ok(Handle::opened(fs::open(self.proc_path(), flags | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn stat(&self) -> io::Result<Statx> {
        Ok(stat_at(self, b"")?)
    }

    pub fn is_on_fuse(&self) -> bool {
        const FUSE_MAGIC: u32 = 0x6573_5546;
        fs::fstatfs(self).is_ok_and(|stat| stat.f_type as u32 == FUSE_MAGIC)
    }

    pub fn link_target(&self) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, c"", Vec::new())?.into_bytes())
    }

    /// The names in a directory.
    pub fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let readable = Handle::open(self, b".", OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut names = Vec::new();
        for entry in fs::Dir::new(readable.fd)? {
            names.extend(plain(entry?.file_name().to_bytes()).map(Vec::from));
        }
        Ok(names)
    }

    pub fn xattr(&self, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let read = |buffer: &mut [u8]| match self.is_path_only {
            true => fs::getxattr(self.proc_path(), name, buffer),
            false => fs::fgetxattr(self, name, buffer),
        };
        match sized(read) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    pub fn xattr_names(&self) -> io::Result<Vec<Vec<u8>>> {
        let read = |buffer: &mut [u8]| match self.is_path_only {
            true => fs::listxattr(self.proc_path(), buffer),
            false => fs::flistxattr(self, buffer),
        };
        let list = match sized(read) {
            Err(Errno::OPNOTSUPP) => Vec::new(),
            result => result?,
        };
        Ok(list.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
    }

    /// The metadata that is mirrored, given the inode's `stat` and the names of its xattrs.
    pub fn attributes(&self, stat: &Statx, xattr_names: &[Vec<u8>]) -> io::Result<Attributes> {
        let mut xattrs = BTreeMap::new();
        for name in xattr_names.iter().filter(|name| is_mirrored_xattr(name)) {
            xattrs.extend(self.xattr(name)?.map(|value| (name.clone(), value)));
        }
        let mtime = (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec);
        Ok(Attributes {
            mode: stat.stx_mode.into(),
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            mtime,
            xattrs,
        })
    }

    /// What an inode holds, unless it is a regular file.
    pub fn small_body(&self, stat: &Statx) -> io::Result<Body> {
        Ok(match kind_of(stat.stx_mode.into()) {
            Kind::Directory => Body::Directory,
            Kind::Symlink => Body::Symlink(self.link_target()?),
            _ => Body::Special(fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor)),
        })
    }

    pub fn set_attributes(&self, stat: &Statx, to: &Attributes) -> io::Result<()> {
        self.change_attributes(&self.attributes(stat, &self.xattr_names()?)?, to)
    }

    /// Changes what differs. A change of owner or ACL disturbs the mode, which therefore follows.
    pub fn change_attributes(&self, from: &Attributes, to: &Attributes) -> io::Result<()> {
        if !to.xattrs.keys().all(|name| is_mirrored_xattr(name)) {
            return Err(Errno::PERM.into());
        }
        let path = || self.proc_path();
        let is_owner_new = (from.uid, from.gid) != (to.uid, to.gid);
        if is_owner_new {
            let (uid, gid) =
                (fs::Uid::from_raw_unchecked(to.uid), fs::Gid::from_raw_unchecked(to.gid));
            fs::chownat(self, c"", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
        }
        // An xattr that cannot be set does not keep the mode and the mtime from being right.
        let mut xattr_result = Ok(());
        for name in from.xattrs.keys().filter(|name| !to.xattrs.contains_key(*name)) {
            xattr_result = xattr_result.and(fs::removexattr(path(), &name[..]));
        }
        for (name, value) in
            to.xattrs.iter().filter(|&(name, value)| from.xattrs.get(name) != Some(value))
        {
            xattr_result =
                xattr_result.and(fs::setxattr(path(), &name[..], value, XattrFlags::empty()));
        }
        let is_disturbed = is_owner_new || from.xattrs != to.xattrs;
        if kind_of(from.mode) != Kind::Symlink && (is_disturbed || from.mode != to.mode) {
            let mode = Mode::from_raw_mode(to.mode);
            if self.is_path_only { fs::chmod(path(), mode) } else { fs::fchmod(self, mode) }?;
        }
        if from.mtime != to.mtime {
            let times = fs::Timestamps {
                last_access: fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
                last_modification: fs::Timespec { tv_sec: to.mtime.0, tv_nsec: to.mtime.1.into() },
            };
            match self.is_path_only {
                true => fs::utimensat(fs::CWD, path(), &times, AtFlags::empty())?,
                false => fs::futimens(self, &times)?,
            }
        }
        Ok(xattr_result?)
    }
}

/// A regular file, opened for reading.
pub(super) struct FileContent {
    pub file: File,
}

impl Content for FileContent {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        let start = fs::seek(&self.file, SeekFrom::Data(from));
        match start.and_then(|start| Ok(start..fs::seek(&self.file, SeekFrom::Hole(start))?)) {
            Err(Errno::NXIO) => Ok(None),
            Err(Errno::INVAL | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(Some(from..u64::MAX)),
            result => Ok(Some(result?)),
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}
