//! Telling whether a brick's file system has stayed mounted, and so can have lost nothing.

use std::path::Path;

use rustix::fs::{self, AtFlags, StatxFlags};
use uuid::Uuid;

use crate::disk::Handle;

/// This boot of the host, and this mounting of the file system that `top` is on.
///
/// XFS and ext4 make a folder in `/sys/fs` for each mounting, and the kernel does not soon use its
/// inode number again. For others there is the mount's own ID, which is unique only since Linux 6.8.
pub(super) fn mount_of(top: &Handle) -> Option<u128> {
    const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let device = top.stat().ok()?.device;
    let device = format!("/sys/dev/block/{}:{}", fs::major(device), fs::minor(device));
    let folder = |kind| {
        let device = std::fs::read_link(&device).ok()?;
        Some(fs::stat(Path::new("/sys/fs").join(kind).join(device.file_name()?)).ok()?.st_ino)
    };
    let stat = fs::statx(top, c"", AtFlags::EMPTY_PATH, UNIQUE_MOUNT_ID).ok();
    let unique_id =
        stat.filter(|it| it.stx_mask & UNIQUE_MOUNT_ID.bits() != 0).map(|it| it.stx_mnt_id);
    let mounting = ["xfs", "ext4"].into_iter().find_map(folder).or(unique_id)?;
    Some(Uuid::parse_str(boot.trim()).ok()?.as_u128() ^ u128::from(mounting))
}
