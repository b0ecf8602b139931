//! Messages over a pair of pipes.
//!
//! Each side sends one line of greeting and then a zstd stream of frames. A frame is a length of
//! four little-endian bytes, and at most 1 MiB of a message in postcard's encoding. The length's
//! top bit says that the message goes on in the next frame. An empty frame is a heartbeat.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;

use super::{VERSION, protocol_error};

/// Each side names the highest version that it speaks, and the lower of the two is used.
const GREETING: &str = "bricklog protocol ";
/// How much a login script may print before the greeting.
const MAX_BANNER_BYTES: u64 = 64 << 10;
const MAX_FRAME_BYTES: usize = 1 << 20;
const CONTINUED: u32 = 1 << 31;
const COMPRESSION_LEVEL: i32 = 1;
const MAX_WINDOW_BITS: u32 = 23;
const HEARTBEAT: Duration = Duration::from_secs(2);
pub(crate) const SILENCE_SECONDS: i64 = 20;

/// Fails once the other side has been silent for longer than its heartbeat allows.
pub(crate) struct SilenceTimeout<F>(pub F);

impl<F: AsFd> Read for SilenceTimeout<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Timespec { tv_sec: SILENCE_SECONDS, tv_nsec: 0 };
        let wait = || poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout));
        if rustix::io::retry_on_intr(wait)? == 0 {
            let why = format!("it has been silent for {SILENCE_SECONDS} s");
            return Err(io::Error::new(io::ErrorKind::TimedOut, why));
        }
        Ok(rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut *buffer))?)
    }
}

pub(crate) struct MessageReader<R> {
    stream: zstd::Decoder<'static, BufReader<R>>,
    max_message_bytes: usize,
    /// The highest that both sides speak.
    pub version: u32,
}

impl<R: Read> MessageReader<R> {
    /// Waits for the greeting.
    pub fn open(input: R, max_message_bytes: usize) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(128 << 10, input);
        let mut lines = input.by_ref().take(MAX_BANNER_BYTES).split(b'\n');
        let version = loop {
            let line =
                lines.next().ok_or_else(|| io::Error::other("no bricklog has answered"))??;
            if let Some(at) = memchr::memmem::rfind(&line, GREETING.as_bytes()) {
                break String::from_utf8_lossy(&line[at + GREETING.len()..]).parse::<u32>();
            }
        };
        let version = version.ok().filter(|&version| version >= 1);
        let version = version.ok_or_else(|| protocol_error("its version is unknown"))?.min(VERSION);
        let mut stream = zstd::Decoder::with_buffer(input)?;
        stream.window_log_max(MAX_WINDOW_BITS)?;
        Ok(MessageReader { stream, max_message_bytes, version })
    }

    /// `None` once the other side has closed the pipe.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match self.next_message() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            message => postcard::from_bytes(&message?).map(Some).map_err(protocol_error),
        }
    }

    fn next_message(&mut self) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        loop {
            let mut header = [0; 4];
            self.stream.read_exact(&mut header)?;
            let (header, start) = (u32::from_le_bytes(header), message.len());
            let length = (header & !CONTINUED) as usize;
            if length > MAX_FRAME_BYTES || start + length > self.max_message_bytes {
                return Err(protocol_error("a frame or a message is too long"));
            }
            message.resize(start + length, 0);
            self.stream.read_exact(&mut message[start..])?;
            if header & CONTINUED == 0 && !message.is_empty() {
                return Ok(message);
            }
        }
    }
}

/// Sends messages until the channel closes. Those that are queued together share one flush.
pub(crate) fn send_all(
    mut output: impl Write,
    messages: &Receiver<Vec<u8>>,
    bytes_per_second: &AtomicU64,
) -> io::Result<()> {
    output.write_all(format!("{GREETING}{VERSION}\n").as_bytes())?;
    let throttled = Throttled { output, bytes_per_second, free_at: Instant::now() };
    let mut stream = zstd::Encoder::new(throttled, COMPRESSION_LEVEL)?;
    loop {
        let first = match messages.recv_timeout(HEARTBEAT) {
            Err(RecvTimeoutError::Disconnected) => return stream.finish()?.flush(),
            message => message.unwrap_or_default(),
        };
        for message in std::iter::once(first).chain(messages.try_iter().take(1024)) {
            let mut rest = &message[..];
            loop {
                let frame = rest.split_off(..rest.len().min(MAX_FRAME_BYTES)).unwrap_or_default();
                let header = frame.len() as u32 | if rest.is_empty() { 0 } else { CONTINUED };
                stream.write_all(&header.to_le_bytes())?;
                stream.write_all(frame)?;
                if rest.is_empty() {
                    break;
                }
            }
        }
        stream.flush()?;
    }
}

struct Throttled<'a, W> {
    output: W,
    /// Zero is no limit.
    bytes_per_second: &'a AtomicU64,
    free_at: Instant,
}

impl<W: Write> Write for Throttled<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(rate) = NonZeroU64::new(self.bytes_per_second.load(Ordering::Relaxed)) else {
            return self.output.write(bytes);
        };
        std::thread::sleep(self.free_at.saturating_duration_since(Instant::now()));
        // A large write would be followed by a long sleep, which the other side would take for a
        // dead link.
        let slice = (rate.get() / 20).clamp(1, bytes.len().max(1) as u64) as usize;
        let began = Instant::now();
        let length = self.output.write(&bytes[..slice.min(bytes.len())])?;
        self.free_at = began + Duration::from_secs_f64(length as f64 / rate.get() as f64);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
