//! The built-in event sinks: a line of text for each operation.

mod gluster;
mod jsonl;
mod text;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use crate::atlas::{Narrator, Paths};
use crate::engine::{ErrorClass, Operation, Ordered, Sink, SinkError};
use crate::format::Record;
use crate::format::gfid::TEXT_BYTES;
use crate::journal::{Finding, Origin};
#[cfg(feature = "sync")]
pub(crate) use jsonl::push_json_bytes;

/// How a record is written. `docs/output.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LineFormat {
    /// For people. Control bytes in names are escaped.
    Text,
    /// A JSON object on each line. Names that are not UTF-8 are kept in hex.
    Jsonl,
    /// Byte for byte the text of libgfchangelog, which does not escape control bytes.
    Gluster,
}

/// Turns records into lines.
#[derive(Clone, Debug)]
pub struct LineWriter {
    format: LineFormat,
    names_brick: bool,
    /// The last record's origin, and a cache of the part of a line that depends only on that.
    origin: Option<Arc<Origin>>,
    origin_text: Vec<u8>,
}

impl LineFormat {
    /// A writer of this format.
    pub fn writer(self) -> LineWriter {
        LineWriter { format: self, names_brick: false, origin: None, origin_text: Vec::new() }
    }
}

impl LineWriter {
    /// Whether [`LineFormat::Text`] says which brick each line is from.
    pub fn naming_brick(self, names_brick: bool) -> Self {
        LineWriter { names_brick, origin: None, ..self }
    }

    /// Appends the line for `record` to `out`.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, origin: &Arc<Origin>, record: &Record<'_>) {
        self.write_with_paths(out, origin, record, None);
    }

    /// Like [`write`](Self::write), with `paths`, if given, in place of the parents' GFIDs.
    #[inline]
    pub fn write_with_paths(
        &mut self,
        out: &mut Vec<u8>,
        origin: &Arc<Origin>,
        record: &Record<'_>,
        paths: Option<&Paths>,
    ) {
        match self.format {
            LineFormat::Gluster => gluster::record(out, record, paths),
            LineFormat::Text => text::record(out, self.origin_text(origin), record, paths),
            LineFormat::Jsonl => jsonl::record(out, self.origin_text(origin), record, paths),
        }
        out.push(b'\n');
    }

    fn origin_text(&mut self, origin: &Arc<Origin>) -> &[u8] {
        if !self.origin.as_ref().is_some_and(|last| Arc::ptr_eq(last, origin)) {
            self.origin = Some(origin.clone());
            self.origin_text.clear();
            match self.format {
                LineFormat::Jsonl => jsonl::origin(&mut self.origin_text, origin),
                _ => text::origin(&mut self.origin_text, origin, self.names_brick),
            }
        }
        &self.origin_text
    }
}

/// Writes the net change to a stream, which is flushed after each batch.
pub struct LineSink<W> {
    state: Mutex<Buffered<W>>,
    on_finding: Box<dyn Fn(&Finding) + Send + Sync>,
}

struct Buffered<W> {
    writer: LineWriter,
    narrator: Option<Narrator>,
    lines: Vec<u8>,
    stream: W,
}

impl<W: Write> LineSink<W> {
    /// A sink that writes to `stream`, and reports findings as `tracing` warnings.
    pub fn new(writer: LineWriter, stream: W) -> Self {
        LineSink {
            state: Mutex::new(Buffered { writer, narrator: None, lines: Vec::new(), stream }),
            on_finding: Box::new(|finding| tracing::warn!(%finding)),
        }
    }

    /// Reports findings to `report` instead.
    pub fn on_finding(self, report: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        LineSink { on_finding: Box::new(report), ..self }
    }

    /// Writes the paths that `narrator` gives, if there is one, and not the operations' own.
    pub fn with_paths(self, narrator: Option<Narrator>) -> Self {
        self.state().narrator = narrator;
        self
    }

    /// How many operations so far had a path that could not be resolved.
    pub fn unresolved(&self) -> u64 {
        self.state().narrator.as_ref().map_or(0, Narrator::unresolved)
    }

    /// Gives the stream back.
    pub fn into_inner(self) -> W {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner).stream
    }

    fn state(&self) -> MutexGuard<'_, Buffered<W>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<W: Write> Buffered<W> {
    fn drain(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.lines)?;
        self.lines.clear();
        Ok(())
    }
}

impl<W: Write + Send> Sink for LineSink<W> {
    type View = Ordered;

    #[inline]
    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        const BUFFER_BYTES: usize = 64 << 10;
        let state = &mut *self.state();
        let Operation { origin, record, paths } = operation;
        match &mut state.narrator {
            None => state.writer.write_with_paths(&mut state.lines, origin, record, *paths),
            Some(narrator) => {
                let paths = narrator.paths(origin, record);
                let paths = paths.map_err(|error| SinkError::new(ErrorClass::Item, error))?;
                state.writer.write_with_paths(&mut state.lines, origin, record, Some(&paths));
            }
        }
        if state.lines.len() >= BUFFER_BYTES {
            state.drain()?;
        }
        Ok(())
    }

    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        (self.on_finding)(finding);
        Ok(())
    }

    fn commit(&self) -> Result<(), SinkError> {
        let mut state = self.state();
        state.drain()?;
        Ok(state.stream.flush()?)
    }
}

#[inline]
fn push_gfid(out: &mut Vec<u8>, gfid: Uuid) {
    let start = out.len();
    out.extend_from_slice(&[0; TEXT_BYTES]);
    gfid.as_hyphenated().encode_lower(&mut out[start..]);
}

#[inline]
fn push_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn push_formatted(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    // Writing to a vector cannot fail.
    out.write_fmt(text).ok();
}
