//! Copying and comparing a file's bytes, holes included.

use std::fs::File;
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::backends::posix::FileContent;
use crate::mirror::Content;
use crate::mirror::undo::Keeper;

const BLOCK_BYTES: u64 = 256 << 10;
/// A long copy flushes as it goes, so that the next commit does not have to wait for all of it.
const FLUSH_BYTES: u64 = 64 << 20;
/// A file smaller than this has no room for a hole.
const PAGE_BYTES: u64 = 4096;

/// A part of a file: bytes at an offset, or a hole.
pub(in crate::backends) enum Extent<'a> {
    Data(u64, &'a [u8]),
    Hole(Range<u64>),
}

type Visited = io::Result<ControlFlow<()>>;
const GO_ON: Visited = Ok(ControlFlow::Continue(()));

/// Visits the data and holes of `content` in the range `within`, in order. If the file has been
/// truncated meanwhile, the missing end counts as a hole.
pub(in crate::backends) fn visit_extents(
    content: &dyn Content,
    within: Range<u64>,
    mut visit: impl FnMut(Extent<'_>) -> Visited,
) -> Visited {
    let Range { start: mut at, end } = within;
    let mut buffer = vec![0; end.saturating_sub(at).min(BLOCK_BYTES) as usize];
    while at < end {
        crate::calls::progress();
        let data = if end < PAGE_BYTES { Some(at..end) } else { content.next_data(at)? };
        let data = data.map_or(end..end, |data| data.start.clamp(at, end)..data.end.min(end));
        if at < data.start && visit(Extent::Hole(at..data.start))?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        if data.is_empty() && at < data.start {
            at = data.start;
            continue;
        }
        at = data.start;
        // At least one byte is tried, so that a file that is being changed cannot stall this.
        while at < data.end.max(data.start + 1).min(end) {
            let wanted = (data.end.max(at + 1) - at).min(BLOCK_BYTES) as usize;
            let length = content.read_at(&mut buffer[..wanted], at)?;
            crate::calls::progress();
            if length == 0 {
                return visit(Extent::Hole(at..end));
            }
            if visit(Extent::Data(at, &buffer[..length]))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            at += length as u64;
        }
    }
    GO_ON
}

struct Writer<'a> {
    file: &'a File,
    unflushed_bytes: u64,
}

impl Writer<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Visited {
        self.file.write_all_at(bytes, offset)?;
        self.unflushed_bytes += bytes.len() as u64;
        if self.unflushed_bytes >= FLUSH_BYTES {
            self.unflushed_bytes = 0;
            self.file.sync_data()?;
        }
        GO_ON
    }
}

/// Fills a new, empty file.
pub(in crate::backends) fn fill(
    file: &File,
    size: u64,
    source: &dyn Content,
    keeper: &dyn Keeper,
) -> io::Result<()> {
    let mut writer = Writer { file, unflushed_bytes: 0 };
    let _ = visit_extents(source, 0..size, |extent| match extent {
        Extent::Data(offset, bytes) => {
            keeper.before_write(offset, bytes).and_then(|()| writer.write(offset, bytes))
        }
        Extent::Hole(hole) if hole.end == size => file.set_len(size).and(GO_ON),
        Extent::Hole(_) => GO_ON,
    })?;
    source.confirm().and_then(|()| keeper.before_end())
}

fn has_bytes(file: &File, offset: u64, bytes: &[u8], buffer: &mut Vec<u8>) -> io::Result<bool> {
    buffer.resize(bytes.len(), 0);
    match file.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        result => result.map(|()| buffer == bytes),
    }
}

fn stop_unless(holds: bool) -> ControlFlow<()> {
    if holds { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// A hole equals zeros: file systems differ in where they can have one.
pub(in crate::backends) fn is_equal(
    copy: &FileContent,
    size: u64,
    source: &dyn Content,
) -> io::Result<bool> {
    let mut buffer = Vec::new();
    let is_equal = copy.file.metadata()?.len() == size
        && visit_extents(source, 0..size, |extent| match extent {
            Extent::Data(offset, bytes) => {
                has_bytes(&copy.file, offset, bytes, &mut buffer).map(stop_unless)
            }
            Extent::Hole(hole) => visit_extents(copy, hole, |extent| match extent {
                Extent::Data(_, bytes) => Ok(stop_unless(bytes.iter().all(|&byte| byte == 0))),
                Extent::Hole(_) => GO_ON,
            }),
        })?
        .is_continue();
    source.confirm().map(|()| is_equal)
}

/// Updates `copy` in place, writing the blocks that differ, or every block unless it `is_trusted`.
/// The source is confirmed before each write: a file that a rebalance has just moved off its brick
/// reads as empty, and would wipe out the only copy.
pub(in crate::backends) fn update(
    copy: &FileContent,
    size: u64,
    source: &dyn Content,
    within: &[Range<u64>],
    is_trusted: bool,
    keeper: &dyn Keeper,
) -> io::Result<()> {
    let (file, mut buffer) = (&copy.file, Vec::new());
    let old_size = file.metadata()?.len();
    let mut writer = Writer { file, unflushed_bytes: 0 };
    let mut update_extent = |extent: Extent<'_>| match extent {
        Extent::Data(offset, bytes)
            if is_trusted && offset < old_size && has_bytes(file, offset, bytes, &mut buffer)? =>
        {
            GO_ON
        }
        Extent::Data(offset, bytes) => {
            source.confirm()?;
            keeper.before_write(offset, bytes)?;
            writer.write(offset, bytes)
        }
        Extent::Hole(hole) if hole.start >= old_size => GO_ON,
        Extent::Hole(hole)
            if !is_trusted || copy.next_data(hole.start)?.is_some_and(|it| it.start < hole.end) =>
        {
            source.confirm()?;
            keeper.before_hole(hole.clone())?;
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            match fallocate(file, punch, hole.start, hole.end - hole.start) {
                Err(Errno::OPNOTSUPP) => visit_extents(copy, hole, |extent| match extent {
                    Extent::Data(offset, bytes) => writer.write(offset, &vec![0; bytes.len()]),
                    Extent::Hole(_) => GO_ON,
                }),
                result => result.map_err(io::Error::from).and(GO_ON),
            }
        }
        Extent::Hole(_) => GO_ON,
    };
    for range in within {
        let _ =
            visit_extents(source, range.start.min(size)..range.end.min(size), &mut update_extent)?;
    }
    source.confirm()?;
    keeper.before_end()?;
    if file.metadata()?.len() != size { file.set_len(size) } else { Ok(()) }
}
