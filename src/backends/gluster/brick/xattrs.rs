//! The xattrs that GlusterFS keeps on a brick's files.

use std::io;
use std::ops::RangeInclusive;

use super::{CopyMetadata, Sharding};
use crate::backends::posix::kind_of;
use crate::disk::{Handle, Stat};
use crate::format::brick::LINK_TO_XATTR;
use crate::mirror::Kind;

/// Followed by a brick's ID, it counts the changes to data, metadata and names which that brick has
/// missed. Followed by `dirty`, it counts those that are under way.
pub const PENDING_PREFIX: &str = "trusted.afr.";
const LAYOUT: &[u8] = b"trusted.glusterfs.dht";
const AUTHORITY: &[u8] = b"trusted.glusterfs.dht.mds";
const TIMES: &[u8] = b"trusted.glusterfs.mdata";
const MARKED_BAD: &[u8] = b"trusted.bit-rot.bad-file";
const SHARD_BYTES: &[u8] = b"trusted.glusterfs.shard.block-size";
const SHARDED_SIZE: &[u8] = b"trusted.glusterfs.shard.file-size";

/// A write that is this recent may be followed by another with the same ctime.
const TICK_NANOSECONDS: i128 = 100_000_000;

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// A brick that is being emptied has a layout with no range.
pub fn layout(directory: &Handle) -> io::Result<Option<Option<RangeInclusive<u32>>>> {
    Ok(directory.xattr(LAYOUT)?.map(|bytes| {
        let hash = |at| field(&bytes, at).map(u32::from_be_bytes);
        Some(hash(8)?..=hash(12)?).filter(|range| *range != (0..=0))
    }))
}

fn client_mtime(times: &[u8]) -> Option<(i64, u32)> {
    let number = |at| field(times, at).map(i64::from_be_bytes);
    let nanoseconds = u32::try_from(number(33)?).ok().filter(|&it| it < 1_000_000_000)?;
    (times[0] == 1).then_some((number(25)?, nanoseconds))
}

fn version(stat: &Stat) -> Option<u128> {
    let Stat { ctime, inode, .. } = *stat;
    let changed = i128::from(ctime.0) * 1_000_000_000 + i128::from(ctime.1);
    // Some file systems keep only whole seconds. There, a write a second later can have this ctime.
    let tick = TICK_NANOSECONDS * if ctime.1 == 0 { 20 } else { 1 };
    let is_old_enough = (jiff::Timestamp::now().as_nanosecond() - changed).abs() > tick;
    is_old_enough.then_some(u128::from(inode) << 64 | u128::from(changed as u64))
}

pub(super) fn facts(handle: &Handle) -> io::Result<CopyMetadata> {
    let stat = handle.stat()?;
    let (version, names) = (version(&stat), handle.xattr_names()?);
    let has = |name: &[u8]| names.iter().any(|it| it == name);
    let read = |name| if has(name) { handle.xattr(name) } else { Ok(None) };
    let number = |name| io::Result::Ok(read(name)?.and_then(|it| field(&it, 0)));
    let mut blames = Vec::new();
    for name in &names {
        if let Some(id) = name.strip_prefix(PENDING_PREFIX.as_bytes())
            && read(name)?.is_some_and(|counts| counts.iter().any(|&byte| byte != 0))
        {
            blames.push(String::from_utf8_lossy(id).into_owned());
        }
    }
    let shards = number(SHARD_BYTES)?.zip(number(SHARDED_SIZE)?).map(|(shard, size)| Sharding {
        shard_bytes: u64::from_be_bytes(shard),
        size: u64::from_be_bytes(size),
    });
    let is_symlink = kind_of(stat.mode) == Kind::Symlink;
    Ok(CopyMetadata {
        attributes: handle.attributes(&stat, &names)?,
        client_mtime: read(TIMES)?.as_deref().and_then(client_mtime),
        size: stat.size,
        target: if is_symlink { handle.link_target()? } else { Vec::new() },
        device: stat.special_device,
        version,
        has_linkto: has(LINK_TO_XATTR),
        is_authority: has(AUTHORITY),
        is_dirty: blames.extract_if(.., |id| id == "dirty").count() > 0,
        is_bad: has(MARKED_BAD),
        blames,
        shards: shards.filter(|shards| shards.shard_bytes > 0),
    })
}
