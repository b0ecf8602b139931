//! Whether some bricks are the whole of a volume that can be read without its mount.

use std::io;
use std::os::unix::fs::MetadataExt;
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

/// `info` is glusterd's word on the volume, and the file that it is from, where this host has one.
pub(super) fn check(bricks: &[Brick], info: Option<(&Info, &Path)>) -> io::Result<()> {
    let Some(first) = bricks.first() else { return Err(io::Error::other("no brick was given")) };
    for brick in bricks {
        // Files stay in shards after the option is switched off.
        if brick.handle(SHARD_FOLDER_GFID, OFlags::PATH)?.is_some() {
            return Err(needs_mount(brick, "sharded"));
        }
    }
    let Some((info, file)) = info else { return check_xattrs(bricks) };
    let kinds = [
        (info.number("disperse_count") > 0, "dispersed"),
        (info.number("replica_count") > 1, "replicated"),
        (info.switch("features.shard") == Some(true), "sharded"),
    ];
    if let Some((_, kind)) = kinds.into_iter().find(|&(applies, _)| applies) {
        return Err(needs_mount(first, kind));
    }
    let (count, given) = (info.number("count"), bricks.len());
    if count != given {
        let why = format!("give the whole volume: it has {count} bricks, not {given}");
        return Err(refusal(&first.path, why));
    }
    // A brick that has been removed keeps its volume ID, and looks as if all had been deleted.
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let listed: Vec<_> = info.brick_paths(file).iter().filter_map(|path| identity(path)).collect();
    match bricks.iter().find(|it| !identity(&it.path).is_some_and(|it| listed.contains(&it))) {
        None => Ok(()),
        // The bricks are seen under other paths here, as in a container.
        Some(_) if listed.is_empty() => check_xattrs(bricks),
        Some(stranger) => Err(refusal(&stranger.path, "the brick is no longer part of the volume")),
    }
}

fn check_xattrs(bricks: &[Brick]) -> io::Result<()> {
    let mut layouts = Vec::new();
    for brick in bricks {
        for (prefix, kind) in [("trusted.ec.", "dispersed"), ("trusted.afr.", "replicated")] {
            if brick.top.xattr_names()?.iter().any(|name| name.starts_with(prefix.as_bytes())) {
                return Err(needs_mount(brick, kind));
            }
        }
        layouts.extend(brick.top.xattr(LAYOUT)?);
    }
    // Each brick takes a range of the names' hashes. With a single brick there is no layout.
    let mut ranges: Vec<_> = layouts.iter().filter_map(|layout| hash_range(layout)).collect();
    ranges.sort_unstable();
    let end = ranges.iter().try_fold(0, |next, &(start, end)| (start == next).then_some(end + 1));
    match (end, layouts.is_empty()) {
        (Some(0x1_0000_0000), _) => Ok(()),
        (_, true) if bricks.len() == 1 => Ok(()),
        (_, true) => Err(needs_mount(&bricks[0], "replicated, or has never been mounted")),
        _ => {
            let why = "the bricks given are not the whole volume: their hash ranges do not add up";
            Err(refusal(&bricks[0].path, why))
        }
    }
}

/// `None` for a brick that is being emptied.
fn hash_range(layout: &[u8]) -> Option<(u64, u64)> {
    let number = |at: usize| Some(u64::from(u32::from_be_bytes(*layout.get(at..)?.first_chunk()?)));
    number(8).zip(number(12)).filter(|&range| range != (0, 0))
}
