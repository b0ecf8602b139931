//! Reading a log from a pipe while it is still being written.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::content::LogBytes;
use super::follow::IDLE_TICK;
use super::packing::SNIFF_BYTES;
use super::piece::{Ending, PIECE_BYTES};
use super::{Event, Origin, Piece};
use crate::format::{Format, Records};

/// A pipe, and what has been read from it and not yet handed on.
#[derive(Debug)]
pub(super) struct Pipe {
    pub file: File,
    pub unparsed: Vec<u8>,
    has_ended: bool,
}

impl Pipe {
    /// Reads no more than it takes to tell whether the pipe carries a plain log.
    pub fn sniff(file: File) -> io::Result<Self> {
        let mut pipe = Pipe { file, unparsed: Vec::new(), has_ended: false };
        while !pipe.has_ended && pipe.unparsed.len() < SNIFF_BYTES as usize && !pipe.is_log() {
            pipe.read_for(IDLE_TICK, SNIFF_BYTES as usize)?;
        }
        Ok(pipe)
    }

    /// Whether it begins with a whole header or a whole valid line.
    pub fn is_log(&self) -> bool {
        self.unparsed.contains(&b'\n') && Records::starts_like_log(&self.unparsed)
    }

    /// Reads until there are `limit` bytes or the pipe ends. Once `time` has passed, it takes only
    /// what is there already.
    fn read_for(&mut self, time: Duration, limit: usize) -> io::Result<()> {
        let (started, mut buffer) = (Instant::now(), [0; 64 << 10]);
        while !self.has_ended && self.unparsed.len() < limit {
            let left = Timespec::try_from(time.saturating_sub(started.elapsed())).ok();
            match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], left.as_ref()) {
                Ok(0) => break,
                Err(Errno::INTR) => continue,
                ready => ready?,
            };
            let room = buffer.len().min(limit - self.unparsed.len());
            let length = self.file.read(&mut buffer[..room])?;
            self.unparsed.extend_from_slice(&buffer[..length]);
            self.has_ended = length == 0;
        }
        Ok(())
    }
}

/// Hands out the pieces of a pipe. As long as the writer keeps up, they are those of a file with
/// the same bytes.
#[derive(Debug)]
pub(super) struct PipeSplitter {
    pub origin: Arc<Origin>,
    pipe: Pipe,
    ending: Ending,
    offset: u64,
    format: Option<Format>,
    /// Whether the last piece was cut short because the writer had paused.
    has_paused: bool,
}

impl PipeSplitter {
    pub fn new(origin: Origin, pipe: Pipe, ending: Ending) -> Self {
        let origin = origin.into();
        PipeSplitter { origin, pipe, ending, offset: 0, format: None, has_paused: false }
    }

    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        if std::mem::take(&mut self.has_paused) {
            return Ok(Some(Event::CaughtUp));
        }
        self.pipe.read_for(IDLE_TICK, PIECE_BYTES)?;
        let Pipe { unparsed, has_ended, .. } = &mut self.pipe;
        if unparsed.is_empty() {
            return Ok((!*has_ended).then_some(Event::CaughtUp));
        }
        let is_short = unparsed.len() < PIECE_BYTES && !*has_ended;
        let mut piece = Piece {
            origin: self.origin.clone(),
            length: unparsed.len(),
            bytes: LogBytes::Read(std::mem::take(unparsed)),
            offset: self.offset,
            format: self.format,
            ending: self.ending,
        };
        if !*has_ended {
            self.format = piece.cut_to_whole_records();
            if is_short && matches!(self.format, Some(Format::Text { .. })) {
                piece.length *= usize::from(piece.bytes.contains(&b'\n'));
            }
            unparsed.extend_from_slice(&piece.bytes[piece.length..]);
        }
        if piece.length == 0 {
            return Ok(Some(Event::CaughtUp));
        }
        (self.offset, self.has_paused) = (self.offset + piece.length as u64, is_short);
        Ok(Some(Event::Piece(piece)))
    }
}
