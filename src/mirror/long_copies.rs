//! Copying large files on threads of their own, beside later batches.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use hashbrown::HashMap;
use uuid::Uuid;

use super::retry::NEVER;
use super::state::{Cause, HOLDING, Item, Needs, Waiting};
use super::transfer::{Transfer, Transferred, open};
use super::{Dirent, Ends, Halt, Mirror, Rules, Work};
use crate::engine::Stop;

/// With this many long copies unfinished, no new work is taken on.
const MAX_LONG_COPIES: usize = 4096;

type Finished = (Uuid, io::Result<Transferred>);

#[derive(Default)]
struct Running {
    is_started: bool,
    /// The most that has been asked of it since it began, and the oldest cause of that.
    again: Option<(Needs, Arc<Cause>)>,
    /// The names that wait for it.
    names: BTreeSet<Dirent>,
}

/// The threads that copy large files.
pub(super) struct LongCopies {
    running: HashMap<Uuid, Running>,
    unsent: Vec<Transfer>,
    queue: Option<Sender<Transfer>>,
    finished: Receiver<Finished>,
    received: Vec<Finished>,
    threads: Vec<JoinHandle<()>>,
    cancel: Stop,
}

impl LongCopies {
    pub fn new(ends: &Ends, rules: &Rules) -> Self {
        let (queue, transfers) = bounded::<Transfer>(MAX_LONG_COPIES);
        let (done, finished) = bounded(MAX_LONG_COPIES);
        let cancel = Stop::default();
        let spawn = |_| {
            let (ends, rules, cancel) = (ends.clone(), rules.clone(), cancel.clone());
            let (transfers, done) = (transfers.clone(), done.clone());
            std::thread::spawn(move || {
                for transfer in transfers {
                    let run = || {
                        transfer.run(
                            &*ends.destination,
                            &mut open(&ends, &rules, transfer.node, &cancel)?,
                            &rules,
                        )
                    };
                    // Without an answer the file would be waited for for ever.
                    let result = catch_unwind(AssertUnwindSafe(run))
                        .unwrap_or_else(|_| Err(io::Error::other("the copy panicked")));
                    done.send((transfer.node.gfid, result)).ok();
                }
            })
        };
        let threads = (0..rules.jobs.get().min(16)).map(spawn).collect();
        let (running, unsent, received) = Default::default();
        LongCopies { running, unsent, queue: Some(queue), finished, received, threads, cancel }
    }

    pub fn has(&self, gfid: Uuid) -> bool {
        self.running.contains_key(&gfid)
    }

    fn feed(&mut self) {
        while let Some((queue, transfer)) = self.queue.as_ref().zip(self.unsent.pop()) {
            if let Err(refused) = queue.try_send(transfer) {
                return self.unsent.push(refused.into_inner());
            }
        }
    }
}

impl Drop for LongCopies {
    fn drop(&mut self) {
        self.cancel.request();
        (self.queue, self.finished) = (None, crossbeam_channel::never());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Mirror {
    /// Notes that an item waits for a long copy, which holds back the marks and nothing else.
    pub(super) fn await_copy(
        &mut self,
        gfid: Uuid,
        item: &Item,
        needs: Needs,
        cause: &Arc<Cause>,
    ) -> Result<(), Halt> {
        let running = self.copies.running.entry(gfid).or_default();
        if let Item::Name(dirent) = item {
            running.names.insert(dirent.clone());
        } else if running.is_started {
            let (most, oldest) = running.again.get_or_insert((needs, cause.clone()));
            *most = needs.max(*most);
            if cause.since < oldest.since {
                *oldest = cause.clone();
            }
        }
        self.hold(item, needs, cause, |waiting| waiting.due_ms = NEVER)
    }

    pub(super) fn start_copy(&mut self, transfer: Transfer) {
        self.copies.running.entry(transfer.node.gfid).or_default().is_started = true;
        self.copies.unsent.push(transfer);
        self.copies.feed();
    }

    pub fn long_copies(&self) -> usize {
        self.copies.running.len()
    }

    pub fn is_saturated(&self) -> bool {
        self.long_copies() >= MAX_LONG_COPIES
    }

    /// Sleeps until a long copy ends, or for `time`.
    pub fn wait_for_copy(&mut self, time: Duration) {
        self.copies.received.extend(self.copies.finished.recv_timeout(time).ok());
    }

    /// Puts finished long copies in their places.
    pub fn finish_copies(&mut self) -> Result<(), Halt> {
        let mut finished = std::mem::take(&mut self.copies.received);
        finished.extend(self.copies.finished.try_iter());
        self.copies.feed();
        let (mut work, mut later) = (Work::default(), Vec::new());
        for (gfid, result) in finished {
            let item = Item::Inode(gfid);
            let Running { again, names, .. } =
                self.copies.running.remove(&gfid).unwrap_or_default();

            for name in names.into_iter().map(Item::Name) {
                match (self.waiting(&name)?, &result) {
                    (Some(Waiting { needs, cause, .. }), Ok(_)) => work.touch(name, needs, &cause),
                    (Some(Waiting { needs, cause, .. }), Err(error)) => {
                        self.fail(&name, needs, &cause, Some(gfid), error)?;
                    }
                    (None, _) => {}
                }
            }
            let waiting = self.waiting(&item)?.unwrap_or_default();
            let has_metadata = match result {
                Ok(transferred) => {
                    // The state forgets an old copy's names, and the source may not tell them.
                    for name in self.state.names_of(gfid, usize::MAX)? {
                        if transferred.staged.is_some() && name.parent != HOLDING {
                            let name = Item::Name(name);
                            self.enqueue(&name, Needs::Metadata, &waiting.cause)?;
                            work.touch(name, Needs::Metadata, &waiting.cause);
                        }
                    }
                    self.record_transfer(gfid, &transferred)?;
                    let is_left_to_round =
                        self.rules.destination.copies_links && transferred.staged.is_none();
                    transferred.attributes_error.is_none() && !is_left_to_round
                }
                Err(error) => {
                    self.fail(&item, waiting.needs, &waiting.cause, None, &error)?;
                    continue;
                }
            };
            let (needs, cause) = match again {
                // The copy holds every change from before it began, and has only to be named. A
                // later change gets a turn of its own, so a file that never rests holds back the
                // marks by one copy, and not for ever.
                _ if has_metadata => {
                    work.copied.insert(gfid);
                    later.extend(again.map(|again| (item.clone(), again)));
                    (waiting.needs, waiting.cause)
                }
                _ => (again.map_or(Needs::Metadata, |(needs, _)| needs), waiting.cause),
            };
            self.hold(&item, needs, &cause, |waiting| {
                (waiting.needs, waiting.due_ms) = (needs, 0)
            })?;
            work.touch(item, needs, &cause);
        }
        self.reconcile(work)?;
        later.iter().try_for_each(|(item, (needs, cause))| self.enqueue(item, *needs, cause))
    }
}
