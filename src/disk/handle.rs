//! Access to inodes by file descriptor, so that no symbolic link is followed and `PATH_MAX` does
//! not apply.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::stat::{Stat, stat_at};

/// Linux's limit for an xattr's value, and for the list of their names.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// An opened inode of any type.
#[derive(Debug)]
pub struct Handle {
    pub fd: OwnedFd,
    /// `O_PATH` opens anything without side effects, but most calls must then go through `/proc`.
    pub is_path_only: bool,
}

/// Turns "no such name, or no directory on the way to it" into `None`.
pub fn if_there<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// Fails unless `name` is a single path component other than `.` and `..`. A name from a damaged
/// log or state could otherwise lead outside the tree.
#[cfg(feature = "sync")]
pub fn plain(name: &[u8]) -> rustix::io::Result<&[u8]> {
    let is_plain = !matches!(name, b"" | b"." | b"..") && memchr::memchr2(b'/', 0, name).is_none();
    is_plain.then_some(name).ok_or(Errno::INVAL)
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

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(stat_at(self, b"")?)
    }

    pub fn link_target(&self) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, c"", Vec::new())?.into_bytes())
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
}

#[cfg(feature = "sync")]
impl Handle {
    /// Opens the same inode for reading or writing.
    pub fn reopen(&self, flags: OFlags) -> io::Result<Self> {
        Ok(Handle::opened(fs::open(self.proc_path(), flags | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn is_on_fuse(&self) -> bool {
        const FUSE_MAGIC: u32 = 0x6573_5546;
        fs::fstatfs(self).is_ok_and(|stat| stat.f_type as u32 == FUSE_MAGIC)
    }

    /// The names in a directory.
    pub fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let readable = Handle::open(self, b".", OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut names = Vec::new();
        for entry in fs::Dir::new(readable.fd)? {
            crate::calls::progress();
            names.extend(plain(entry?.file_name().to_bytes()).map(Vec::from));
        }
        Ok(names)
    }
}
