//! A local inode's metadata and content, in a mirror's terms.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, XattrFlags};
use rustix::io::Errno;

use super::gluster::mount::gfid_of;
use crate::disk::{Handle, Stat};
use crate::format::Escaped;
use crate::mirror::xattr::{CAPABILITY, LABEL, is_mirrored_xattr};
use crate::mirror::{Attributes, Body, Content, Kind};

/// The name under which a volume stores and lists an SELinux label. Removing a label takes this
/// name too.
const STORED_LABEL: &[u8] = b"trusted.glusterfs.selinux";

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

/// Makes a change. If that is denied, it gives the owner write permission on `inodes` and tries
/// again. A user other than root needs that for a read-only copy. The mode is not restored here:
/// the mirror sets it again afterwards.
pub(super) fn with_write_permission<T>(
    inodes: &[&Handle],
    change: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    change().or_else(|error| {
        if Errno::from_io_error(&error) != Some(Errno::ACCESS) {
            return Err(error);
        }
        for inode in inodes {
            let mode = Mode::from_raw_mode(inode.stat()?.mode);
            if !mode.contains(Mode::WUSR) {
                fs::chmod(inode.proc_path(), mode | Mode::WUSR).ok();
            }
        }
        change()
    })
}

/// Opens a copy even if its mode denies that to its owner, who is then not root.
pub(super) fn reopen_copy(copy: &Handle, flags: OFlags) -> io::Result<Handle> {
    copy.reopen(flags).or_else(|error| {
        let mode = Mode::from_raw_mode(copy.stat()?.mode);
        let is_denied = Errno::from_io_error(&error) == Some(Errno::ACCESS);
        if !is_denied || fs::chmod(copy.proc_path(), mode | Mode::RUSR | Mode::WUSR).is_err() {
            return Err(error);
        }
        let opened = copy.reopen(flags);
        fs::chmod(copy.proc_path(), mode)?;
        opened
    })
}

/// Closes a file that was written to. A network file system may report a failed write only here.
pub(super) fn close(file: impl IntoRawFd) -> io::Result<()> {
    Ok(nix::unistd::close(file)?)
}

/// No inode has this as its mtime, so [`Handle::change_attributes`] always replaces it.
pub(super) const UNKNOWN_TIME: (i64, u32) = (0, u32::MAX);

/// Whether an inode with the metadata `from` needs no change to have `to`.
pub(super) fn has_attributes(from: &Attributes, to: &Attributes) -> bool {
    !is_owner_new(from, to)
        && (from.mode, from.mtime, &from.xattrs) == (to.mode, to.mtime, &to.xattrs)
}

fn is_owner_new(from: &Attributes, to: &Attributes) -> bool {
    let is_new = |old, new| new != old && new != Attributes::ANY_OWNER;
    is_new(from.uid, to.uid) || is_new(from.gid, to.gid)
}

impl Handle {
    /// The metadata that is mirrored, given the inode's `stat` and the names of its xattrs.
    pub fn attributes(&self, stat: &Stat, xattr_names: &[Vec<u8>]) -> io::Result<Attributes> {
        let mut xattrs = BTreeMap::new();
        for name in xattr_names.iter().filter(|name| is_mirrored_xattr(name)) {
            xattrs.extend(self.xattr(name)?.map(|value| (name.clone(), value)));
        }
        if xattr_names.iter().any(|name| name == STORED_LABEL) {
            let label =
                self.xattr(STORED_LABEL)?.map_or_else(|| self.xattr(LABEL), |it| Ok(Some(it)));
            xattrs.extend(label?.map(|value| (LABEL.into(), value)));
        }
        let mtime = stat.mtime;
        Ok(Attributes { mode: stat.mode, uid: stat.uid, gid: stat.gid, mtime, xattrs })
    }

    /// What an inode holds, unless it is a regular file.
    pub fn small_body(&self, stat: &Stat) -> io::Result<Body> {
        Ok(match kind_of(stat.mode) {
            Kind::Directory => Body::Directory,
            Kind::Symlink => Body::Symlink(self.link_target()?),
            _ => Body::Special(stat.special_device),
        })
    }

    pub fn set_attributes(&self, stat: &Stat, to: &Attributes) -> io::Result<()> {
        self.change_attributes(&self.attributes(stat, &self.xattr_names()?)?, to)
    }

    fn is_on_volume(&self) -> bool {
        gfid_of(self).is_ok()
    }

    /// Makes each change that it can, and returns the first error.
    fn change_xattrs(&self, from: &Attributes, to: &Attributes) -> io::Result<()> {
        let (path, mut result) = (self.proc_path(), Ok(()));
        for name in from.xattrs.keys().filter(|name| !to.xattrs.contains_key(*name)) {
            let name = if name == LABEL { STORED_LABEL } else { name };
            let removed = with_write_permission(&[self], || match fs::removexattr(&path, name) {
                Err(Errno::NODATA) => Ok(()),
                result => Ok(result?),
            });
            result = result.and(removed);
        }
        for (name, value) in &to.xattrs {
            let is_there = from.xattrs.get(name) == Some(value)
                && !(name == CAPABILITY && is_owner_new(from, to));
            // SELinux labels are set only on a GlusterFS volume. Elsewhere, the host's own policy
            // assigns them.
            if !is_there && (name != LABEL || self.is_on_volume()) {
                let set = || Ok(fs::setxattr(&path, &name[..], value, XattrFlags::empty())?);
                result = result.and(with_write_permission(&[self], set));
            }
        }
        result
    }

    fn change_mode(&self, to: u32) -> io::Result<()> {
        let mode = Mode::from_raw_mode(to);
        if self.is_path_only { fs::chmod(self.proc_path(), mode) } else { fs::fchmod(self, mode) }?;
        // A volume can be set to mask every mode, and reports success all the same.
        if (fs::fstat(self)?.st_mode ^ to) & 0o777 != 0 && self.is_on_volume() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the secondary has changed its mode; reset its storage.create-mask, \
                 create-directory-mask, force-create-mode and force-directory-mode",
            ));
        }
        Ok(())
    }

    /// Changes what differs. Setting the owner or an ACL can alter the mode, so the mode is set
    /// after them.
    pub fn change_attributes(&self, from: &Attributes, to: &Attributes) -> io::Result<()> {
        if !to.xattrs.keys().all(|name| is_mirrored_xattr(name) || name == LABEL) {
            return Err(Errno::PERM.into());
        }
        if is_owner_new(from, to) {
            let (uid, gid) =
                (fs::Uid::from_raw_unchecked(to.uid), fs::Gid::from_raw_unchecked(to.gid));
            fs::chownat(self, c"", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
        }
        // An xattr that cannot be set does not keep the mode and the mtime from being right.
        let xattr_result = self.change_xattrs(from, to);
        let is_disturbed = is_owner_new(from, to) || from.xattrs != to.xattrs;
        if kind_of(from.mode) != Kind::Symlink && (is_disturbed || from.mode != to.mode) {
            self.change_mode(to.mode)?;
        }
        if from.mtime != to.mtime {
            let times = fs::Timestamps {
                last_access: fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
                last_modification: fs::Timespec { tv_sec: to.mtime.0, tv_nsec: to.mtime.1.into() },
            };
            match self.is_path_only {
                true => fs::utimensat(fs::CWD, self.proc_path(), &times, AtFlags::empty())?,
                false => fs::futimens(self, &times)?,
            }
        }
        xattr_result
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
