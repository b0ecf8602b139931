//! The log of a brick on another host.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Link;
use super::host::RemoteBrick;
use super::link::{Call, sanitized};
use super::wire::messages::{BrickCall, Cause, Event, Events};
use super::wire::v1;
use crate::backends::gluster::brick::{PATIENCE, Spare, Spares};
use crate::journal::{
    Backlog, Gap, GapCause, JournalError, Live, OwnedPiece, Piece, Position, TailEvent,
};
use crate::schema::Layout;

/// A log that had nothing new is not asked again before this.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct RemoteLog {
    brick: RemoteBrick,
    position: Position,
    events: VecDeque<(Event, Position)>,
    backlog: Backlog,
    /// When it last had nothing new.
    found_empty_at: Option<Instant>,
    /// The call for more events, and when it began.
    asked: Option<(Instant, Call<Arc<Link>>)>,
    spares: Spares,
    /// Held while its host is slow or out of reach. It is then not waited for.
    spare: Option<Spare>,
}

impl RemoteLog {
    pub fn open(brick: RemoteBrick, from: Option<Position>, spares: Spares) -> io::Result<Self> {
        let position = brick.call::<v1::Position>(BrickCall::Follow(Layout::pack(&from)))?.unpack();
        let (events, backlog, found_empty_at, asked, spare) = Default::default();
        Ok(RemoteLog { brick, position, events, backlog, found_empty_at, asked, spares, spare })
    }

    fn ask(&mut self) -> io::Result<()> {
        let has_rested = self.found_empty_at.is_none_or(|at| at.elapsed() >= IDLE_POLL_INTERVAL);
        if self.events.is_empty() && self.asked.is_none() && has_rested {
            self.asked = Some((Instant::now(), self.brick.begin(BrickCall::Events)?));
        }
        Ok(())
    }

    /// Whether the set's other logs are enough. If so, they are relied on from now on.
    fn step_aside(&mut self) -> bool {
        self.spare = self.spare.take().or_else(|| self.spares.take());
        self.spare.is_some()
    }

    fn fetch(&mut self) -> io::Result<()> {
        self.ask()?;
        while let Some((began, call)) = &mut self.asked {
            let patience = PATIENCE.checked_sub(began.elapsed());
            let patience = if self.spare.is_some() {
                Duration::ZERO
            } else {
                patience.unwrap_or(IDLE_POLL_INTERVAL)
            };
            let Some(reply) = call.poll(patience) else {
                if self.step_aside() {
                    break;
                }
                continue;
            };
            let (was_prompt, _) = (call.took < PATIENCE, self.asked.take());
            let Events { events, backlog } = reply?;
            self.spare.take_if(|_| was_prompt);
            self.found_empty_at = events.is_empty().then(Instant::now);
            self.events =
                events.into_iter().map(|(event, after)| (event, after.unpack())).collect();
            self.backlog = backlog.unpack();
        }
        Ok(())
    }
}

impl Live for RemoteLog {
    fn begin_refresh(&mut self) {
        // `refresh` meets the error again.
        self.ask().ok();
    }

    fn refresh(&mut self) -> Result<(), JournalError> {
        match self.fetch() {
            // The volume's next probe reports the broken link.
            Err(_) if self.brick.link.is_broken() && self.step_aside() => Ok(()),
            result => result.map_err(JournalError::at(&self.brick.name)),
        }
    }

    fn is_current(&self) -> bool {
        self.asked.is_none() && !self.brick.link.is_broken()
    }

    fn next_epoch(&self) -> Option<u64> {
        let rolled = self.events.iter().find(|(event, _)| matches!(event, Event::Rolled));
        rolled.and_then(|(_, position)| position.epoch())
    }

    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        let Some((event, position)) = self.events.pop_front() else { return Ok(None) };
        let brick = self.brick.name.clone();
        self.position = position;
        Ok(Some(match event {
            Event::Piece(piece) => TailEvent::Piece(OwnedPiece::from(piece).into_piece(brick)),
            Event::Rolled => TailEvent::Rolled,
            Event::Gap { from, to, cause } => {
                let cause = match cause {
                    Cause::ClockWentBack => GapCause::ClockWentBack,
                    Cause::IndexReplaced => GapCause::IndexReplaced,
                    Cause::Other(what) => GapCause::Reported { what: sanitized(&what) },
                };
                TailEvent::Gap(Gap { brick, from, to, cause })
            }
        }))
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError> {
        let piece = self.brick.call::<Option<v1::Piece>>(BrickCall::LastClosed);
        let piece = piece.map_err(JournalError::at(&self.brick.name))?;
        Ok(piece.map(|piece| OwnedPiece::from(piece).into_piece(self.brick.name.clone())))
    }

    fn backlog(&self) -> Backlog {
        self.backlog
    }

    fn folder(&self) -> Option<&Path> {
        None
    }
}
