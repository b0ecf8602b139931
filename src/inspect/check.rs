//! Parsing everything, and counting.

use std::sync::Arc;

use crate::format::{Change, Format};
use crate::journal::{
    Event, Finding, GapCause, JournalError, Origin, Piece, map_in_order, pieces_in_flight,
};

/// What a journal holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The counts of each brick, by its number. Bricks at the end with no file are left out.
    pub bricks: Vec<Census>,
    /// Stretches of damage, and files that could not be read.
    pub damaged: u64,
    /// The bytes skipped over.
    pub skipped_bytes: u64,
    /// Gaps other than damage and restarts.
    pub gaps: u64,
    /// Brick restarts.
    pub restarts: u64,
}

/// The counts of one brick.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Files read.
    pub files: u64,
    /// Their size, unpacked.
    pub bytes: u64,
    /// ENTRY records.
    pub entries: u64,
    /// META records.
    pub metas: u64,
    /// DATA records.
    pub datas: u64,
    /// The formats met, in order.
    pub formats: Vec<Format>,
}

/// Parses all of `events` in parallel. Each finding goes to `report`, in order.
pub fn check(
    events: impl Iterator<Item = Result<Event, JournalError>> + Send,
    mut report: impl FnMut(&Finding),
) -> Result<Report, JournalError> {
    type Counted = (Option<(Arc<Origin>, Census)>, Vec<Finding>);
    let count = |event: Result<Event, JournalError>| -> Result<Counted, JournalError> {
        Ok(match event? {
            Event::Piece(piece) => {
                let (census, findings) = Census::of(&piece);
                (Some((piece.origin().clone(), census)), findings)
            }
            Event::Finding(finding) => (None, vec![finding]),
            Event::CaughtUp => (None, Vec::new()),
        })
    };
    let mut total = Report::default();
    map_in_order(events, pieces_in_flight(), count, |counted| {
        let (census, findings) = counted?;
        if let Some((origin, census)) = census {
            total.bricks.resize(total.bricks.len().max(origin.brick_number + 1), Census::default());
            total.bricks[origin.brick_number].add(census);
        }
        for finding in &findings {
            total.count(finding);
            report(finding);
        }
        Ok::<_, JournalError>(())
    })?;
    Ok(total)
}

impl Report {
    /// Whether no record is known or likely to be missing.
    pub fn is_whole(&self) -> bool {
        self.damaged + self.gaps == 0
    }

    fn count(&mut self, finding: &Finding) {
        let Finding::Gap(gap) = finding else { return };
        match &gap.cause {
            GapCause::Damaged { damage, .. } => {
                self.damaged += 1;
                self.skipped_bytes += damage.skipped_bytes;
            }
            GapCause::Unreadable { .. } => self.damaged += 1,
            GapCause::BrickRestart => self.restarts += 1,
            _ => self.gaps += 1,
        }
    }
}

impl Census {
    /// Records of all types.
    pub fn records(&self) -> u64 {
        self.entries + self.metas + self.datas
    }

    fn of(piece: &Piece) -> (Census, Vec<Finding>) {
        let (mut entries, mut metas, mut datas) = (0, 0, 0);
        let findings = piece.parse(|record| match record.change {
            Change::Entry(_) => entries += 1,
            Change::Meta(_) => metas += 1,
            Change::Data => datas += 1,
        });
        let (files, bytes) = (u64::from(piece.offset() == 0), piece.size_bytes() as u64);
        let formats = piece.format().into_iter().collect();
        (Census { files, bytes, entries, metas, datas, formats }, findings)
    }

    fn add(&mut self, other: Census) {
        self.files += other.files;
        self.bytes += other.bytes;
        self.entries += other.entries;
        self.metas += other.metas;
        self.datas += other.datas;
        for format in other.formats {
            if !self.formats.contains(&format) {
                self.formats.push(format);
            }
        }
    }
}
