//! The commands that read a mirror's undo log: `restore` and `deleted`.

mod deleted;
mod folder;
mod restore;

use std::io;
use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;

pub use deleted::Deleted;
pub use restore::Restore;

use super::place::Place;
use crate::backends::Target;
use crate::mirror::Destination;
use crate::mirror::undo::{Call, Item, Query};

/// A time with a fraction keeps one, since whole seconds stand for any moment within the second.
fn milliseconds(time: Timestamp) -> u64 {
    let has_tiny_fraction = (1..1_000_000).contains(&time.subsec_nanosecond());
    time.as_millisecond().unsigned_abs() + u64::from(has_tiny_fraction)
}

fn open(place: &Place) -> anyhow::Result<(Target, Arc<dyn Destination>)> {
    let is_s3 = matches!(Target::parse(place.to.as_ref())?, Target::S3(_));
    ensure!(!is_s3, "S3 has no undo log; use the bucket's versioning");
    place.open_mirror(Target::open_to_read)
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
