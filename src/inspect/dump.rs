//! Writing every record.

use std::io::{self, Write};

use super::{Filter, pieces_in_flight};
use crate::journal::{Event, Finding, JournalError, map_in_order};
use crate::sinks::LineWriter;

/// Why a dump ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DumpError {
    /// The input could not be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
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
