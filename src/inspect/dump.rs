//! Writing every record.

use std::io::{self, Write};

use super::Filter;
use crate::atlas::{AtlasError, Narrator};
use crate::journal::{Event, Finding, JournalError, map_in_order, pieces_in_flight};
use crate::sinks::LineWriter;

/// Why a dump ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DumpError {
    /// The input could not be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// A path could not be looked up.
    #[error(transparent)]
    Paths(#[from] AtlasError),
    /// The output could not be written.
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

/// Writes each record that passes `filter` to `out`, in order. Pieces are formatted in parallel.
pub fn dump(
    events: impl Iterator<Item = Result<Event, JournalError>> + Send,
    filter: &Filter,
    writer: &LineWriter,
    mut out: impl Write,
    mut report: impl FnMut(&Finding),
) -> Result<(), DumpError> {
    let format = |event: Result<Event, JournalError>| {
        Ok::<_, JournalError>(match event? {
            Event::Piece(piece) => {
                let mut lines = Vec::with_capacity(piece.size_bytes() * 5 / 4);
                let mut writer = writer.clone();
                let findings = piece.parse(|record| {
                    if filter.matches(&record) {
                        writer.write(&mut lines, piece.origin(), &record);
                    }
                });
                (lines, findings)
            }
            Event::Finding(finding) => (Vec::new(), vec![finding]),
            Event::CaughtUp => Default::default(),
        })
    };
    map_in_order(events, pieces_in_flight(), format, |formatted| {
        let (lines, findings) = formatted?;
        out.write_all(&lines)?;
        out.flush()?;
        findings.iter().for_each(&mut report);
        Ok(())
    })
}

/// Like [`dump`], with the paths that `narrator` gives. That must see every record in order, even
/// those that the filter leaves out, so this runs on one thread.
pub fn dump_with_paths(
    events: impl Iterator<Item = Result<Event, JournalError>>,
    filter: &Filter,
    writer: &LineWriter,
    narrator: &mut Narrator,
    out: impl Write,
    report: impl FnMut(&Finding),
) -> Result<(), DumpError> {
    dump_chosen(events, filter, writer, (narrator, true), out, report)
}

/// Like [`dump_with_paths`], but without `shows_paths` the paths only choose the records.
pub(crate) fn dump_chosen(
    events: impl Iterator<Item = Result<Event, JournalError>>,
    filter: &Filter,
    writer: &LineWriter,
    (narrator, shows_paths): (&mut Narrator, bool),
    out: impl Write,
    mut report: impl FnMut(&Finding),
) -> Result<(), DumpError> {
    let mut writer = writer.clone();
    let (mut out, mut line) = (io::BufWriter::with_capacity(64 << 10, out), Vec::new());
    for event in events {
        let piece = match event? {
            Event::Piece(piece) => piece,
            Event::Finding(finding) => {
                report(&finding);
                continue;
            }
            Event::CaughtUp => continue,
        };
        let mut records = Vec::new();
        let findings = piece.parse(|record| records.push(record));
        records.iter().for_each(|record| narrator.look_ahead(record));
        for record in &records {
            if !filter.matches(record) {
                narrator.skip(piece.origin(), record);
                continue;
            }
            let Some(paths) = narrator.paths_if_chosen(piece.origin(), record)? else { continue };
            line.clear();
            writer.write_with_paths(
                &mut line,
                piece.origin(),
                record,
                shows_paths.then_some(&paths),
            );
            out.write_all(&line)?;
        }
        out.flush()?;
        findings.iter().for_each(&mut report);
    }
    Ok(())
}
