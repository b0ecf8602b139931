//! Answering a query on a thread of its own, so that the asker can fetch the items a few at a time.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{deleted, restore};
use crate::backends::destinations::content::{Extent, visit_extents};
use crate::mirror::undo::{Item, Query, Vault};
use crate::mirror::{Content, is_raced};

/// An item holds at most 256 KiB of content, so these bound the memory and a reply's size.
const QUEUED_ITEMS: usize = 128;
/// How often something is looked for, while a worker keeps moving it.
pub(super) const TRIES: usize = 8;
/// It grows with each try, to about three seconds in all.
const STALE_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Answer(Receiver<io::Result<Option<Item>>>);

/// Where the items go.
pub(super) struct Out(Sender<io::Result<Option<Item>>>);

impl Answer {
    pub fn begin(vault: Arc<dyn Vault>, query: Query) -> io::Result<Self> {
        let (sender, items) = bounded(QUEUED_ITEMS);
        std::thread::Builder::new().spawn(move || {
            let (vault, out) = (&*vault, Out(sender));
            let result = match query {
                Query::At { time_ms, now_ms, paths, with_content } => {
                    restore::at(vault, (time_ms, now_ms), &paths, with_content, &out)
                }
                Query::Deleted { since_ms, paths, with_content } => {
                    deleted::restore(vault, since_ms, &paths, with_content, &out)
                }
                Query::Removals { since_ms, path } => deleted::list(vault, since_ms, path, &out),
            };
            // A volume that has lost a brick shows too few names, and gives no error.
            let end = result.and_then(|()| vault.probe());
            // The first may go out with the last items, and the second then tells of the end.
            let again = end.as_ref().map(|()| None).map_err(crate::mirror::same_error);
            out.0.send(again).and_then(|()| out.0.send(end.map(|()| None))).ok();
        })?;
        Ok(Answer(items))
    }

    /// Waits for at least one item, or for the end.
    pub fn more(&self) -> io::Result<Vec<Item>> {
        let first = self.0.recv().map_err(|_| io::Error::other("the answer has broken off"))??;
        let Some(first) = first else { return Ok(Vec::new()) };
        let rest = self.0.try_iter().take(QUEUED_ITEMS).map_while(|item| item.ok()?);
        Ok([first].into_iter().chain(rest).collect())
    }
}

impl Out {
    pub fn send(&self, item: Item) -> io::Result<()> {
        self.0.send(Ok(Some(item))).map_err(|_| io::Error::other("nobody is listening"))
    }

    /// Sends the data of a file's first `size` bytes.
    pub fn content(&self, content: &dyn Content, size: u64) -> io::Result<()> {
        let visit = |extent: Extent<'_>| {
            if let Extent::Data(offset, bytes) = extent {
                self.send(Item::Data(offset, bytes.to_vec().into()))?;
            }
            Ok(ControlFlow::Continue(()))
        };
        visit_extents(content, 0..size, visit).map(drop)
    }

    /// Passes on the value, or says why `path` cannot be restored.
    pub fn or_problem<T>(&self, path: &[u8], result: io::Result<T>) -> io::Result<Option<T>> {
        result
            .map(Some)
            .or_else(|it| self.send(Item::Problem(path.into(), it.to_string())).and(Ok(None)))
    }
}

/// Whether `path` is `top`, or lies below it.
pub(super) fn is_within(path: &[u8], top: &[u8]) -> bool {
    top.is_empty() || path.strip_prefix(top).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Reads again if a worker has moved or replaced something from under `read`, which is told whether
/// that has happened.
pub(super) fn steadily<T>(mut read: impl FnMut(bool) -> io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    for attempt in 1..TRIES as u32 {
        match read(attempt > 1) {
            // A volume's bricks rename or remove a directory one after another.
            Err(error) if error.kind() == StaleNetworkFileHandle => sleep(STALE_PAUSE * attempt),
            Err(error) if is_raced(&error) || matches!(error.kind(), NotFound | NotADirectory) => {}
            result => return result,
        }
    }
    read(true)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::mirror::raced;

    #[test]
    fn only_what_a_workers_move_causes_is_read_again_and_not_for_ever() {
        let run = |mut errors: Vec<io::Error>| {
            let mut told = Vec::new();
            let result = steadily(|is_again| {
                told.push(is_again);
                errors.pop().map_or(Ok(()), Err)
            });
            (result.is_ok(), told)
        };
        let passing = vec![Errno::STALE.into(), Errno::NOENT.into(), raced("it has moved")];
        assert_eq!(run(passing), (true, vec![false, true, true, true]));
        assert_eq!(run(vec![Errno::IO.into()]), (false, vec![false]));
        let (is_ok, told) = run(Vec::from_iter((0..99).map(|_| Errno::NOENT.into())));
        assert_eq!((is_ok, told.len()), (false, TRIES));
    }
}
