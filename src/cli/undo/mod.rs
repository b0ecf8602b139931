//! The commands that read a mirror's undo log: `restore` and `deleted`.

mod deleted;
mod folder;
mod restore;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{bail, ensure};
use jiff::Timestamp;

pub use deleted::Deleted;
pub use restore::Restore;

use super::place::Place;
use crate::backends::{Opened, Target};
use crate::format::Escaped;
use crate::mirror::undo::{Call, Item, Query};
use crate::mirror::{Destination, Tenancy};

fn milliseconds(time: Timestamp) -> u64 {
    time.as_millisecond().unsigned_abs()
}

fn open(place: &Place) -> anyhow::Result<(Target, Arc<dyn Destination>)> {
    let (target, ssh) = place.parse()?;
    ensure!(!matches!(target, Target::S3(_)), "S3 has no undo log; use the bucket's versioning");
    ensure!(!target.takes_events(), "{place}: it takes events, and is no mirror");
    let Opened::Destination(mirror) = target.open_to_read(&ssh)? else {
        bail!("{place}: it is no mirror")
    };
    match mirror.tenancy()? {
        Tenancy::Mirror(_) => Ok((target, mirror)),
        _ => bail!("{place}: no mirror is there; give its top, as for `sync --to`"),
    }
}

/// A path from the mirror's top. It may also be typed with the mirror's own path before it.
fn inner_path(typed: &Path, mirror: &Target) -> anyhow::Result<Vec<u8>> {
    let top = match mirror {
        Target::Directory(top) | Target::RemoteDirectory(_, top) => std::path::absolute(top).ok(),
        _ => None,
    };
    let path = top.and_then(|top| typed.strip_prefix(top).ok()).unwrap_or(typed);
    let names = path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    let names = Vec::from_iter(names.filter(|name| !matches!(*name, b"" | b".")));
    ensure!(!names.contains(&&b".."[..]), "`{}`: a path must not have `..`", Escaped::path(typed));
    Ok(names.join(&b'/'))
}

/// The items of the answer to `query`. They end after an error.
fn ask(
    mirror: &dyn Destination,
    query: Query,
) -> io::Result<impl Iterator<Item = io::Result<Item>>> {
    mirror.undo(Call::Ask(query))?;
    let (mut items, mut has_ended) = (Vec::new().into_iter(), false);
    Ok(std::iter::from_fn(move || {
        if items.len() == 0 && !has_ended {
            has_ended = true;
            match mirror.undo(Call::More).and_then(|reply| reply.items()) {
                Ok(more) => (has_ended, items) = (more.is_empty(), more.into_iter()),
                Err(error) => return Some(Err(error)),
            }
        }
        items.next().map(Ok)
    }))
}
