//! An inode's metadata, on kernels with `statx` and without.

use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, StatxAttributes, StatxFlags, StatxTimestamp};
use rustix::io::Errno;

/// Times are seconds since 1970, and nanoseconds.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "sync"), allow(dead_code, reason = "only a mirror needs all of it"))]
pub struct Stat {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u64,
    pub size: u64,
    pub inode: u64,
    /// The device that it lies on, and the one that it stands for.
    pub device: u64,
    pub special_device: u64,
    pub mtime: (i64, u32),
    pub ctime: (i64, u32),
    /// Unknown before Linux 4.11, and on some file systems.
    pub birth: Option<(i64, u32)>,
    /// Unknown before Linux 5.8.
    pub is_mount_point: Option<bool>,
}

/// Follows no link. An empty `name` stands for `directory` itself, which may then be any inode.
#[allow(clippy::unnecessary_cast, reason = "the types differ between architectures")]
pub fn stat_at(directory: impl AsFd, name: &[u8]) -> rustix::io::Result<Stat> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    let time = |it: StatxTimestamp| (it.tv_sec, it.tv_nsec);
    match fs::statx(&directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME) {
        Err(Errno::NOSYS) => fs::statat(directory, name, flags).map(|it| Stat {
            mode: it.st_mode,
            uid: it.st_uid,
            gid: it.st_gid,
            links: it.st_nlink as u64,
            size: it.st_size as u64,
            inode: it.st_ino,
            device: it.st_dev,
            special_device: it.st_rdev,
            mtime: (it.st_mtime, it.st_mtime_nsec as u32),
            ctime: (it.st_ctime, it.st_ctime_nsec as u32),
            birth: None,
            is_mount_point: None,
        }),
        result => result.map(|it| Stat {
            mode: it.stx_mode.into(),
            uid: it.stx_uid,
            gid: it.stx_gid,
            links: it.stx_nlink.into(),
            size: it.stx_size,
            inode: it.stx_ino,
            device: fs::makedev(it.stx_dev_major, it.stx_dev_minor),
            special_device: fs::makedev(it.stx_rdev_major, it.stx_rdev_minor),
            mtime: time(it.stx_mtime),
            ctime: time(it.stx_ctime),
            birth: (it.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(time(it.stx_btime)),
            is_mount_point: (it.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT))
                .then_some(it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)),
        }),
    }
}
