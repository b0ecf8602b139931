//! Gives each record of one brick once, however often the reading stops and resumes. No I/O.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use super::cursor::{BrickCursor, Point};
use crate::journal::{Event, Finding, Gap, GapCause, Piece, Position, TailEvent};

/// The events that are ready to be batched.
#[derive(Debug, Default)]
pub(super) struct Ready {
    pub now: VecDeque<Event>,
    /// Those past the end of a batch that is being made again.
    pub later: VecDeque<Event>,
}

/// A log yields the file after a position from its start. This drops what has come of it before.
#[derive(Debug)]
pub(super) struct Once {
    brick: Arc<Path>,
    position: Position,
    /// The records that have been read since the position.
    bytes: u64,
    hasher: blake3::Hasher,
    /// Where an earlier reader stopped, until its records have been found again.
    resumes_at: Option<Point>,
    /// The pieces before that point. They are new after all if the hash turns out to differ.
    held: Vec<Piece>,
    batch: Repeat,
}

/// The first batch ends where the cursor says, if it says so.
#[derive(Debug)]
enum Repeat {
    No,
    Until(Point),
    EndedAt(Point),
}

fn short_hash(hasher: &blake3::Hasher) -> u64 {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

impl Once {
    pub fn new(brick: Arc<Path>, BrickCursor { at, batch_end }: BrickCursor) -> Self {
        let mut once = Once {
            brick,
            position: at.position.clone(),
            bytes: 0,
            hasher: blake3::Hasher::new(),
            resumes_at: Some(at).filter(|at| at.bytes > 0),
            held: Vec::new(),
            batch: batch_end.map_or(Repeat::No, Repeat::Until),
        };
        once.check_batch_end();
        once
    }

    /// The place after all that has been made ready for the current batch.
    pub fn point(&self) -> Point {
        match (&self.batch, &self.resumes_at) {
            (Repeat::EndedAt(point), _) | (_, Some(point)) => point.clone(),
            _ => {
                let hash = if self.bytes == 0 { 0 } else { short_hash(&self.hasher) };
                Point { position: self.position.clone(), bytes: self.bytes, hash }
            }
        }
    }

    pub fn is_repeating(&self) -> bool {
        !matches!(self.batch, Repeat::No)
    }

    pub fn is_before_batch_end(&self) -> bool {
        matches!(self.batch, Repeat::Until(_))
    }

    pub fn end_batch(&mut self) {
        self.batch = Repeat::No;
    }

    /// `position` is the log's, just after it has yielded `event`.
    pub fn take(&mut self, event: TailEvent, position: &Position, ready: &mut Ready) {
        // A log passes a file that it cannot read with a gap, and with no `Rolled`.
        if matches!(event, TailEvent::Rolled) || position.epoch() != self.position.epoch() {
            self.stop_resuming(position.epoch(), ready);
            (self.bytes, self.hasher) = (0, blake3::Hasher::new());
        }
        self.position.clone_from(position);
        match event {
            TailEvent::Piece(piece) => self.take_piece(piece, ready),
            TailEvent::Gap(gap) => self.emit(Event::Finding(Finding::Gap(gap)), ready),
            TailEvent::Rolled => {}
        }
        self.check_batch_end();
    }

    fn take_piece(&mut self, mut piece: Piece, ready: &mut Ready) {
        if let Some(point) = &self.resumes_at {
            if self.bytes + (piece.body().len() as u64) < point.bytes {
                self.count(&piece);
                return self.held.push(piece);
            } else if self.is_in(&piece, point) {
                let rest = piece.split_off(point.bytes - self.bytes);
                self.count(&piece);
                (self.resumes_at, self.held) = (None, Vec::new());
                return rest.into_iter().for_each(|rest| self.take_piece(rest, ready));
            }
            self.stop_resuming(piece.origin().rolled_at, ready);
        }
        let rest = match &self.batch {
            Repeat::Until(end) if self.is_in(&piece, end) => {
                piece.split_off(end.bytes - self.bytes)
            }
            _ => None,
        };
        self.count(&piece);
        self.emit(Event::Piece(piece), ready);
        self.check_batch_end();
        rest.into_iter().for_each(|rest| self.take_piece(rest, ready));
    }

    /// Whether `point` lies in the next piece, after the very bytes that it was made for.
    fn is_in(&self, piece: &Piece, point: &Point) -> bool {
        let before =
            point.bytes.checked_sub(self.bytes).and_then(|it| piece.body().get(..it as usize));
        point.position.epoch() == self.position.epoch()
            && before.is_some_and(|it| short_hash(self.hasher.clone().update(it)) == point.hash)
    }

    fn count(&mut self, piece: &Piece) {
        let body = piece.body();
        self.bytes += body.len() as u64;
        self.hasher.update(body);
    }

    /// The records that were read before have not been found, so all that is there counts as new.
    fn stop_resuming(&mut self, to: Option<u64>, ready: &mut Ready) {
        let Some(point) = self.resumes_at.take() else { return };
        let what = "records that were read from its open changelog are gone, as after a power cut";
        let (brick, cause) = (self.brick.clone(), GapCause::Reported { what: what.into() });
        let gap = Gap { brick, from: point.position.epoch(), to, cause };
        self.emit(Event::Finding(Finding::Gap(gap)), ready);
        for piece in std::mem::take(&mut self.held) {
            self.emit(Event::Piece(piece), ready);
        }
    }

    fn check_batch_end(&mut self) {
        if let Repeat::Until(end) = &self.batch {
            let here = self.point();
            if (here.position.rank(), here.bytes) >= (end.position.rank(), end.bytes) {
                self.batch = Repeat::EndedAt(here);
            }
        }
    }

    fn emit(&self, event: Event, ready: &mut Ready) {
        let is_later = matches!(self.batch, Repeat::EndedAt(_));
        (if is_later { &mut ready.later } else { &mut ready.now }).push_back(event);
    }
}
