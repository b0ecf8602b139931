//! Cutting a journal into batches.

use std::time::{Duration, Instant};

use super::Batch;
use crate::journal::{Event, Finding, JournalError, Piece};

/// How long a live batch gathers records, so that short-lived files can still fold away.
const LINGER: Duration = Duration::from_millis(200);
/// What a piece or finding costs besides its bytes, so that tiny files fill a batch too.
const OVERHEAD_BYTES: usize = 512;

/// The unparsed input of one batch.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    pieces: Vec<Piece>,
    findings: Vec<Finding>,
    weight_bytes: usize,
}

impl Draft {
    pub fn add_piece(&mut self, piece: Piece) {
        self.weight_bytes += piece.size_bytes() + OVERHEAD_BYTES;
        self.pieces.push(piece);
    }

    pub fn add_finding(&mut self, finding: Finding) {
        self.weight_bytes += OVERHEAD_BYTES;
        self.findings.push(finding);
    }

    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    pub fn parse(self) -> (Batch, Vec<Finding>) {
        let (mut batch, mut findings) = (Batch::for_log_of(self.weight_bytes), self.findings);
        for piece in self.pieces {
            findings.extend(piece.parse(
                #[inline(always)]
                |record| batch.push(piece.origin(), &record),
            ));
        }
        (batch, findings)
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
        while failure.is_none() && draft.weight_bytes() < limit_bytes.max(1) {
            match events.next() {
                Some(Ok(Event::Piece(piece))) => draft.add_piece(piece),
                Some(Ok(Event::Finding(finding))) => draft.add_finding(finding),
                Some(Ok(Event::CaughtUp)) if started.elapsed() >= LINGER => return Some(Ok(draft)),
                Some(Ok(Event::CaughtUp)) => {}
                Some(Err(error)) => failure = Some(error),
                None => break,
            }
        }
        if draft.weight_bytes() > 0 { Some(Ok(draft)) } else { failure.take().map(Err) }
    })
}
