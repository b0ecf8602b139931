//! Whether some bricks are the whole of a volume that can be read without its mount.

use std::io;
use std::path::Path;

use rustix::fs::OFlags;

use super::brick::Brick;
use crate::backends::glusterd::Info;
use crate::backends::posix::refusal;
use crate::mirror::SHARD_FOLDER_GFID;

const LAYOUT: &[u8] = b"trusted.glusterfs.dht";

fn needs_mount(brick: &Brick, kind: &str) -> io::Error {
    refusal(
        &brick.path,
        format_args!(
            "the volume is {kind}, so its bricks alone cannot be trusted to hold its files"
        ),
    )
}

/// `info` is glusterd's file for the volume, where this host has one.
pub(super) fn check(bricks: &[Brick], info: Option<&Path>) -> io::Result<()> {
    let Some(first) = bricks.first() else { return Err(io::Error::other("no brick was given")) };
    if let Some(info) = info.and_then(Info::read).filter(|info| info.volume() == Some(first.volume))
    {
        let kinds = [
            (info.number("disperse_count") > 0, "dispersed"),
            (info.number("replica_count") > 1, "replicated"),
            (info.switch("features.shard") == Some(true), "sharded"),
        ];
        if let Some((_, kind)) = kinds.into_iter().find(|&(applies, _)| applies) {
            return Err(needs_mount(first, kind));
        }
        // A brick that has left the volume may still be given, and holds nothing that counts.
        let count = info.number("count");
        if count != 0 && count != bricks.len() {
            let why = format!(
                "the volume has {count} bricks, and {} given: give the whole volume",
                bricks.len()
            );
            return Err(refusal(&first.path, why));
        }
    }
    let mut ranges = Vec::new();
    for brick in bricks {
        let xattrs = brick.top.xattr_names()?;
        let has = |prefix: &[u8]| xattrs.iter().any(|name| name.starts_with(prefix));
        if has(b"trusted.ec.") {
            return Err(needs_mount(brick, "dispersed"));
        } else if has(b"trusted.afr.") && info.is_none() {
            return Err(needs_mount(brick, "replicated"));
        } else if brick.handle(SHARD_FOLDER_GFID, OFlags::PATH)?.is_some() {
            return Err(needs_mount(brick, "sharded"));
        }
        ranges.extend(brick.top.xattr(LAYOUT)?.and_then(|layout| hash_range(&layout)));
    }
    // Each brick takes a range of the names' hashes. With a single brick there is no layout.
    ranges.sort_unstable();
    let covered =
        ranges.iter().try_fold(0, |next, &(start, end)| (start == next).then_some(end + 1));
    match (covered, ranges.is_empty()) {
        (Some(0x1_0000_0000), _) => Ok(()),
        (_, true) if bricks.len() == 1 || info.is_some() => Ok(()),
        (_, true) => Err(needs_mount(first, "replicated, or has never been mounted")),
        _ => Err(refusal(
            &first.path,
            "the bricks given are not the whole volume: their hash ranges do not add up",
        )),
    }
}

/// `None` for a brick that is being emptied.
fn hash_range(layout: &[u8]) -> Option<(u64, u64)> {
    let number = |at: usize| Some(u64::from(u32::from_be_bytes(*layout.get(at..)?.first_chunk()?)));
    number(8).zip(number(12)).filter(|&range| range != (0, 0))
}
