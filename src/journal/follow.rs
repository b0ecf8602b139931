//! Following several live bricks at once, woken by inotify.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Backlog, Event, Finding, JournalError, Piece, Position, Tail, TailEvent, layout};

/// Each wait ends after this at the latest, so a lost or unavailable notification only costs time.
pub(crate) const IDLE_TICK: Duration = Duration::from_millis(250);

/// One brick's live log: a [`Tail`], or a proxy for one that runs elsewhere.
pub trait Live: Send {
    /// Called on every log before any is refreshed, so that proxies can ask their hosts at the same
    /// time. It must not wait.
    fn begin_refresh(&mut self) {}

    /// As [`Tail::refresh`].
    fn refresh(&mut self) -> Result<(), JournalError>;

    /// False if the last refresh has not waited for a slow host. The log may then have more events
    /// than it gives.
    fn is_current(&self) -> bool {
        true
    }

    /// Whether it will never yield another event, as at the end of a time range.
    fn is_finished(&self) -> bool {
        false
    }

    /// As [`Tail::next_epoch`].
    fn next_epoch(&self) -> Option<u64>;

    /// As [`Tail::next_event`].
    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError>;

    /// As [`Tail::position`].
    fn position(&self) -> &Position;

    /// The last piece of the file that was rolled over at the position, or `None` if there is no
    /// such file or it cannot be read.
    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError>;

    /// As [`Tail::backlog`].
    fn backlog(&self) -> Backlog;

    /// The changelogs folder, if it is on this host.
    fn folder(&self) -> Option<&Path>;
}

/// The events of live bricks, merged by rollover time. As an iterator it blocks while all are idle.
#[derive(Debug)]
pub struct Follower<L: ?Sized = Tail> {
    tails: Vec<Box<L>>,
    inotify: Option<OwnedFd>,
    /// The tail whose open changelog is read first. It rotates, so that a busy brick cannot starve
    /// the others.
    turn: usize,
    is_caught_up: bool,
}

impl<L: Live + ?Sized> Follower<L> {
    /// Follows these tails.
    pub(crate) fn new(tails: Vec<impl Into<Box<L>>>) -> Self {
        let tails: Vec<Box<L>> = tails.into_iter().map(Into::into).collect();
        let watch = || {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let changes = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::MOVE;
            for folder in tails.iter().filter_map(|tail| tail.folder()) {
                inotify::add_watch(&inotify, folder, changes)?;
                // The last rollover before the changelog is turned off creates no new open file, so
                // the index is watched too.
                inotify::add_watch(&inotify, folder.join(layout::INDEX_FOLDER), changes).ok();
            }
            rustix::io::Result::Ok(inotify)
        };
        let inotify = watch()
            .inspect_err(|error| tracing::warn!(%error, "no inotify; polling the changelogs"))
            .ok();
        Follower { tails, inotify, turn: 0, is_caught_up: false }
    }

    /// The tails, in the order given.
    pub(crate) fn tails(&self) -> &[Box<L>] {
        &self.tails
    }

    /// The next event and the index of its tail, without waiting for one.
    pub(crate) fn poll(&mut self) -> Result<Option<(usize, TailEvent)>, JournalError> {
        self.tails.iter_mut().for_each(|tail| tail.begin_refresh());
        for tail in &mut self.tails {
            tail.refresh()?;
        }
        let count = self.tails.len();
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|&at| match self.tails[at].next_epoch() {
            Some(epoch) => (epoch, at),
            None => (u64::MAX, (at + count - self.turn) % count),
        });
        for at in order {
            if let Some(event) = self.tails[at].next_event()? {
                self.turn = (at + 1) % count;
                return Ok(Some((at, event)));
            }
        }
        Ok(None)
    }

    /// Sleeps until a changelog is written, or for a quarter of a second.
    pub(crate) fn wait(&self) {
        let Some(inotify) = &self.inotify else { return std::thread::sleep(IDLE_TICK) };
        let timeout = Timespec { tv_sec: 0, tv_nsec: IDLE_TICK.subsec_nanos().into() };
        // A signal ends the wait early, which is harmless.
        poll(&mut [PollFd::new(inotify, PollFlags::IN)], Some(&timeout)).ok();
        // The notifications are discarded, and an overflow is harmless: every brick is polled next.
        while rustix::io::read(inotify, &mut [0; 4096]).is_ok() {}
    }
}

impl Iterator for Follower {
    type Item = Result<Event, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        if std::mem::take(&mut self.is_caught_up) {
            self.wait();
        }
        while !self.tails.iter().all(|tail| tail.is_past_range()) {
            return Some(Ok(match self.poll() {
                Ok(Some((_, TailEvent::Piece(piece)))) => Event::Piece(piece),
                Ok(Some((_, TailEvent::Gap(gap)))) => Event::Finding(Finding::Gap(gap)),
                Ok(Some((_, TailEvent::Rolled))) => continue,
                Ok(None) => {
                    self.is_caught_up = true;
                    Event::CaughtUp
                }
                Err(error) => return Some(Err(error)),
            }));
        }
        None
    }
}
