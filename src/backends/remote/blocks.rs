//! Sending only the blocks of a file that the other side lacks, and putting the file together there.

use std::cell::RefCell;
use std::io;
use std::ops::{ControlFlow, Range};

use super::wire::messages::{BodyHeader, Chunk, Digests};
use super::wire::protocol_error;
use crate::backends::destinations::content::{Extent, visit_extents};
use crate::mirror::{Body, Content};

/// Blocks start at multiples of this and are compared in place, so data that has moved within a
/// file is sent again.
pub(super) const BLOCK_BYTES: u64 = 64 << 10;
/// How many blocks one answer covers, not counting holes.
const DIGESTS_AT_ONCE: usize = 2048;

/// A block that holds some data, and perhaps holes too.
pub(super) struct Block {
    pub offset: u64,
    bytes: Vec<u8>,
    /// The parts of it that are not holes.
    data: Vec<Range<usize>>,
}

impl Block {
    /// The first one that starts at or after `from`, which is a block's offset.
    pub fn next(content: &dyn Content, mut from: u64, size: u64) -> io::Result<Option<Self>> {
        while from < size {
            let data = if size <= BLOCK_BYTES { Some(0..size) } else { content.next_data(from)? };
            let Some(data) = data.filter(|data| data.start < size) else { break };
            let offset = from.max(data.start - data.start % BLOCK_BYTES);
            let end = offset.saturating_add(BLOCK_BYTES).min(size);
            let mut block = Block { offset, bytes: vec![0; (end - offset) as usize], data: vec![] };
            let _ = visit_extents(content, offset..end, |extent| {
                if let Extent::Data(at, bytes) = extent {
                    let range = (at - offset) as usize..(at - offset) as usize + bytes.len();
                    block.bytes[range.clone()].copy_from_slice(bytes);
                    block.data.push(range);
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if !block.data.is_empty() {
                return Ok(Some(block));
            }
            from = end;
        }
        Ok(None)
    }

    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// `None` for a block of zeros. The other side may have a hole there, which must compare equal.
    pub fn digest(&self) -> Option<[u8; 16]> {
        let is_zero = self.bytes.iter().all(|&byte| byte == 0);
        blake3::hash(&self.bytes).as_bytes().first_chunk().copied().filter(|_| !is_zero)
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk> {
        let chunk = |it: &Range<usize>| {
            Chunk::Data(self.offset + it.start as u64, self.bytes[it.clone()].to_vec().into())
        };
        self.data.iter().map(chunk)
    }
}

impl BodyHeader {
    pub fn of(body: &Body) -> Self {
        match body {
            Body::Directory => BodyHeader::Directory,
            Body::File { size, .. } => BodyHeader::File { size: *size },
            Body::Symlink(target) => BodyHeader::Symlink(target.clone()),
            Body::Special(device) => BodyHeader::Special(*device),
        }
    }

    pub fn with(self, content: impl Content + 'static) -> Body {
        match self {
            BodyHeader::Directory => Body::Directory,
            BodyHeader::File { size } => {
                Body::File { size, version: None, content: Box::new(content) }
            }
            BodyHeader::Symlink(target) => Body::Symlink(target),
            BodyHeader::Special(device) => Body::Special(device),
        }
    }
}

impl Digests {
    pub fn of(body: &Body, within: Range<u64>) -> io::Result<Self> {
        let mut digests = Digests { header: BodyHeader::of(body), blocks: vec![], end: within.end };
        let Body::File { size, content, .. } = body else { return Ok(digests) };
        let mut from = within.start;
        for _ in 0..DIGESTS_AT_ONCE {
            let Some(block) = Block::next(&**content, from, within.end.min(*size))? else {
                return Ok(digests);
            };
            digests.blocks.extend(block.digest().map(|digest| (block.offset, digest)));
            from = block.end();
        }
        Ok(Digests { end: from, ..digests })
    }

    pub fn at(&self, offset: u64) -> Option<[u8; 16]> {
        let at = self.blocks.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?;
        Some(self.blocks[at].1)
    }
}

/// `ranges`, which are in order, widened to whole blocks and merged where they then touch.
pub(super) fn block_aligned(ranges: &[Range<u64>], size: u64) -> Vec<Range<u64>> {
    let mut wide: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        let start = range.start - range.start % BLOCK_BYTES;
        let end = range.end.checked_next_multiple_of(BLOCK_BYTES).map_or(size, |end| end.min(size));
        match wide.last_mut() {
            Some(last) if last.end >= start => last.end = last.end.max(end),
            _ => wide.push(start..end),
        }
    }
    wide
}

/// Content as it arrives. It can be read only once, from its start to its end.
pub(super) struct IncomingContent {
    chunks: RefCell<std::iter::Peekable<Box<dyn Iterator<Item = Chunk> + Send>>>,
    basis: Option<Box<dyn Content>>,
}

impl IncomingContent {
    pub fn new(chunks: Box<dyn Iterator<Item = Chunk> + Send>, basis: Option<Body>) -> Self {
        let basis = match basis {
            Some(Body::File { content, .. }) => Some(content),
            _ => None,
        };
        IncomingContent { chunks: chunks.peekable().into(), basis }
    }

    /// Visits the first chunk that ends after `from`, with its range and any bytes of its own.
    fn with_chunk<T>(
        &self,
        from: u64,
        visit: impl FnOnce(Range<u64>, Option<&[u8]>) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let mut chunks = self.chunks.borrow_mut();
        loop {
            let (range, bytes) = match chunks.peek() {
                Some(Chunk::Data(at, bytes)) => {
                    (*at..at.saturating_add(bytes.len() as u64), Some(&bytes[..]))
                }
                Some(Chunk::Same(range)) => (range.clone(), None),
                Some(Chunk::End) => return Ok(None),
                Some(Chunk::Abort) | None => return Err(io::Error::other("the content broke off")),
            };
            if range.end > from && !range.is_empty() {
                return visit(range, bytes).map(Some);
            }
            chunks.next();
        }
    }
}

impl Content for IncomingContent {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.with_chunk(from, |range, bytes| {
            let start = range.start.max(from);
            let Some(basis) = self.basis.as_ref().filter(|_| bytes.is_none()) else {
                return Ok(start..range.end);
            };
            let data = basis.next_data(start)?.unwrap_or(range.end..range.end);
            Ok(data.start.min(range.end)..data.end.min(range.end))
        })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = self.with_chunk(offset, |range, bytes| {
            let end = if offset < range.start { range.start } else { range.end };
            let length = (end - offset).min(buffer.len() as u64) as usize;
            match (offset.checked_sub(range.start), bytes, &self.basis) {
                (None, ..) => buffer[..length].fill(0),
                (Some(at), Some(bytes), _) => {
                    buffer[..length].copy_from_slice(&bytes[at as usize..][..length]);
                }
                (Some(_), None, Some(basis)) => {
                    match basis.read_at(&mut buffer[..length], offset)? {
                        0 => return Err(crate::mirror::raced("the older copy has shrunk")),
                        length => return Ok(length),
                    }
                }
                (Some(_), None, None) => return Err(protocol_error("there is no older copy")),
            }
            Ok(length)
        })?;
        Ok(length.unwrap_or(0))
    }

    /// The sender checks its source before each chunk, and sends `Chunk::Abort` if that fails.
    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}
