//! Cutting a journal into batches.

use std::time::{Duration, Instant};

use tracing::debug_span;

use super::{Batch, View};
use crate::journal::{Event, Finding, JournalError, Piece};

/// How long a live batch gathers records, so that short-lived files can still fold away.
pub(super) const LINGER: Duration = Duration::from_millis(200);
/// What a piece or finding costs besides its bytes, so that tiny files fill a batch too.
const OVERHEAD_BYTES: usize = 512;

/// The unparsed input of one batch.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    pieces: Vec<Piece>,
    findings: Vec<Finding>,
    weight_bytes: usize,
}

/// What a batch nets out to, and what was found on the way.
pub(crate) struct Planned<V> {
    pub view: V,
    pub findings: Vec<Finding>,
    pub records: u64,
}

/// Why a draft takes no more for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    Full,
    CaughtUp,
    End,
}

impl Draft {
    pub(super) fn fill(
        &mut self,
        events: &mut impl Iterator<Item = Result<Event, JournalError>>,
        limit_bytes: usize,
    ) -> Result<Cut, JournalError> {
        while self.weight_bytes < limit_bytes.max(1) {
            match events.next().transpose()? {
                Some(Event::Piece(piece)) => {
                    self.weight_bytes += piece.size_bytes() + OVERHEAD_BYTES;
                    self.pieces.push(piece);
                }
                Some(Event::Finding(finding)) => self.add_finding(finding),
                Some(Event::CaughtUp) => return Ok(Cut::CaughtUp),
                None => return Ok(Cut::End),
            }
        }
        Ok(Cut::Full)
    }

    pub fn add_finding(&mut self, finding: Finding) {
        self.weight_bytes += OVERHEAD_BYTES;
        self.findings.push(finding);
    }

    /// How many bytes of log it holds.
    pub(super) fn log_bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.size_bytes() as u64).sum()
    }

    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    pub fn plan<V: View>(self) -> Planned<V> {
        let (mut batch, mut findings) = (Batch::for_log_of(self.weight_bytes), self.findings);
        let parsing = debug_span!("parse").entered();
        for piece in self.pieces {
            findings.extend(piece.parse(
                #[inline(always)]
                |record| batch.push(piece.origin(), &record),
            ));
        }
        drop(parsing);
        let records = batch.records();
        Planned { view: debug_span!("plan", records).in_scope(|| V::new(batch)), findings, records }
    }
}

/// Drafts of about `limit_bytes`. Where a history is cut depends on nothing but its bytes.
/// An idle live journal yields empty drafts, and what was read before an error comes before it.
pub(super) fn drafts(
    events: impl Iterator<Item = Result<Event, JournalError>>,
    limit_bytes: usize,
) -> impl Iterator<Item = Result<Draft, JournalError>> {
    let mut events = events.fuse();
    let mut failure = None;
    std::iter::from_fn(move || {
        let (mut draft, started) = (Draft::default(), Instant::now());
        while failure.is_none() {
            match draft.fill(&mut events, limit_bytes) {
                Ok(Cut::CaughtUp) if started.elapsed() >= LINGER => return Some(Ok(draft)),
                Ok(Cut::CaughtUp) => {}
                Ok(Cut::Full | Cut::End) => break,
                Err(error) => failure = Some(error),
            }
        }
        if draft.weight_bytes() > 0 { Some(Ok(draft)) } else { failure.take().map(Err) }
    })
}
