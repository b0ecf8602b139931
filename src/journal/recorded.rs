//! A history that is read once, in the guise of a live log, so that one cursor serves for both.

use std::path::Path;

use super::history::{History, HistoryItem};
use super::reader::Reader;
use super::{Backlog, Event, Finding, JournalError, Live, Piece, Position, TailEvent};

pub(super) struct RecordedLog {
    reader: Reader,
    position: Position,
}

impl RecordedLog {
    /// `history` must have been built from `position` on.
    pub fn new(history: History, position: Position) -> Self {
        RecordedLog { reader: Reader::new(history.items.into()), position }
    }
}

impl Live for RecordedLog {
    fn refresh(&mut self) -> Result<(), JournalError> {
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.reader.origin().is_none() && self.reader.items.is_empty()
    }

    /// The open changelog comes after all others, and what is no file is due at once.
    fn next_epoch(&self) -> Option<u64> {
        let origin = match (self.reader.origin(), self.reader.items.front()) {
            (Some(origin), _) | (None, Some(HistoryItem::File { origin, .. })) => origin,
            (None, next) => return next.map(|_| 0),
        };
        Some(origin.rolled_at.unwrap_or(u64::MAX))
    }

    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        loop {
            let event = match self.reader.next_of_file() {
                Some(event) => event,
                None => match self.reader.items.pop_front() {
                    None => return Ok(None),
                    Some(HistoryItem::Rolled(position)) => {
                        self.position = *position;
                        return Ok(Some(TailEvent::Rolled));
                    }
                    Some(item) => match self.reader.begin(item)? {
                        Some(event) => event,
                        None => continue,
                    },
                },
            };
            match event {
                Event::Piece(piece) => return Ok(Some(TailEvent::Piece(piece))),
                Event::Finding(Finding::Gap(gap)) => return Ok(Some(TailEvent::Gap(gap))),
                // These come only from files with no time and from pipes, which are refused.
                Event::Finding(Finding::Note(_)) | Event::CaughtUp => {}
            }
        }
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError> {
        Ok(None)
    }

    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    fn folder(&self) -> Option<&Path> {
        None
    }
}
