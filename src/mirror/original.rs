//! An inode of the source as a copy reads it: with the metadata that is mirrored, counted, and
//! ready to stop.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::{Body, Content, Counters, Inode, Kind, Part, Rules, raced};
use crate::engine::Stop;

/// Opens an inode other than a directory with `original`, such that a stop interrupts its reading.
pub(super) fn open(
    rules: &Rules,
    kind: Kind,
    stop: &Stop,
    original: impl FnOnce() -> io::Result<Option<Inode>>,
) -> io::Result<Inode> {
    if stop.is_requested() {
        return Err(io::Error::other("stopped"));
    }
    let Inode { mut attributes, body } =
        original()?.ok_or_else(|| raced("it left the source meanwhile"))?;
    rules.limit_to_scope(kind, &mut attributes);
    let Body::File { size, version, content } = body else { return Ok(Inode { attributes, body }) };
    let content =
        Box::new(Stoppable { content, stop: stop.clone(), counters: rules.counters.clone() });
    Ok(Inode { attributes, body: Body::File { size, version, content } })
}

struct Stoppable {
    content: Box<dyn Content>,
    stop: Stop,
    counters: Arc<Counters>,
}

impl Content for Stoppable {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.content.next_data(from)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.stop.is_requested() {
            return Err(io::Error::other("stopped"));
        }
        self.content.read_at(buffer, offset).inspect(|&read| self.counters.bytes.add(read as u64))
    }

    fn confirm(&self) -> io::Result<()> {
        self.content.confirm()
    }

    fn parts(&self) -> Option<&[Part]> {
        self.content.parts()
    }
}
