//! A local inode's metadata and content, in a mirror's terms.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, SeekFrom, Statx, XattrFlags};
use rustix::io::Errno;

use crate::disk::Handle;
use crate::format::Escaped;
use crate::mirror::{Attributes, Body, Content, Kind};

pub(super) const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];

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

pub(super) fn kind_of(mode: u32) -> Kind {
    match FileType::from_raw_mode(mode) {
        FileType::Directory => Kind::Directory,
        FileType::RegularFile => Kind::File,
        FileType::Symlink => Kind::Symlink,
        _ => Kind::Special,
    }
}

pub(super) fn is_mirrored_xattr(xattr: &[u8]) -> bool {
    xattr.starts_with(b"user.") || ACLS.contains(&xattr)
}

impl Handle {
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
