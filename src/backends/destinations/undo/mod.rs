//! A destination that records how things were before it changes them, and can tell of that later.
//!
//! It runs on the host that has the mirror, so no kept byte crosses a link until it is restored.
//!
//! | writing | reading |
//! | --- | --- |
//! | [`steps`]: each change to a name, with its records | [`past`]: the records since a checkpoint |
//! | [`keeping`]: removals, and the files that outlive them | [`finder`]: where an inode is now |
//! | [`overwrite`]: the bytes that a rewrite replaces | [`restore`]: the tree at a checkpoint |
//! | [`recorder`]: what needs a record, and checkpoints | [`deleted`]: the journal of removals |
//! | [`archive`], [`expiry`]: the log's files | [`answer`]: handing all that over |

mod answer;
mod archive;
mod deleted;
mod expiry;
mod finder;
mod format;
mod keeping;
mod overwrite;
mod past;
mod recorder;
mod restore;
mod steps;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use uuid::Uuid;

use answer::Answer;
use archive::Archive;
use keeping::is_full;
use recorder::{Recorder, locked};

use crate::mirror::undo::{Call, Period, Reply, Vault};
use crate::mirror::{
    Abilities, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties,
    Route, Stamp, Tenancy, custody, raced,
};

/// With this much room beyond what a step needs, its `ENOSPC` has another cause, as for a large xattr.
const SPARE_BYTES: u64 = 16 << 20;
/// For how long a file that did not fit makes the destination count as full. Its retries renew that.
const SHORTAGE_LIFE: Duration = Duration::from_secs(10);

/// A destination whose copies can be read back.
pub(in crate::backends) trait Readable: Destination {
    fn read(&self, route: &Route, stamp: Stamp) -> io::Result<Body>;
}

pub(in crate::backends) struct Undoable {
    vault: Arc<dyn Vault>,
    /// There once the mirror has been claimed.
    recorder: RwLock<Option<Arc<Recorder>>>,
    answer: Mutex<Option<Answer>>,
    /// When a step last lacked room that kept files take up, and how much it needed.
    shortage: Mutex<Option<(Instant, u64)>>,
}

/// Lays an undo log over a destination, if that can hold one.
pub(crate) fn with_undo(destination: Arc<dyn Destination>) -> Arc<dyn Destination> {
    destination.clone().vault().map_or(destination, |vault| Arc::new(Undoable::new(vault)))
}

impl Undoable {
    pub fn new(vault: Arc<dyn Vault>) -> Self {
        let (recorder, answer, shortage) = Default::default();
        Undoable { vault, recorder, answer, shortage }
    }

    fn recorder(&self) -> io::Result<Arc<Recorder>> {
        let recorder = self.recorder.read().unwrap_or_else(PoisonError::into_inner);
        recorder.clone().ok_or(Errno::ROFS.into())
    }

    /// Runs a step that needs up to `bytes` of room. If it finds none, kept files give way if they may.
    fn step<T>(&self, bytes: u64, step: impl FnOnce(&Recorder) -> io::Result<T>) -> io::Result<T> {
        let recorder = self.recorder()?;
        let error = match step(&recorder) {
            Err(error) if is_full(&error) => error,
            result => return result,
        };
        let (free, archive) = (self.vault.free_bytes()?, &mut *recorder.archive());
        if free < bytes.saturating_add(SPARE_BYTES) || error.kind() == io::ErrorKind::QuotaExceeded
        {
            if archive.give_way()? {
                return Err(raced("room has been made for it"));
            } else if free < bytes && bytes - free <= archive.summary().kept_bytes {
                *locked(&self.shortage) = Some((Instant::now(), bytes));
            }
        }
        Err(error)
    }
}

impl Readable for Undoable {
    fn read(&self, route: &Route, stamp: Stamp) -> io::Result<Body> {
        self.vault.read_to_compare(route, stamp)
    }
}

#[deny(clippy::missing_trait_methods)]
impl Destination for Undoable {
    fn properties(&self) -> Properties {
        self.vault.properties()
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.vault.tenancy()
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.vault.claim(owner)?;
        let recorder = Recorder::new(Archive::load(self.vault.clone())?);
        *self.recorder.write().unwrap_or_else(PoisonError::into_inner) = Some(recorder.into());
        Ok(())
    }

    fn abilities(&self) -> io::Result<Abilities> {
        self.vault.abilities()
    }

    fn probe(&self) -> io::Result<()> {
        self.vault.probe()
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        Ok(self.vault.reopen()?.map(with_undo))
    }

    fn probe_space(&self) -> io::Result<()> {
        let recorder = self.recorder()?;
        let mut probed = self.vault.probe_space();
        while probed.as_ref().is_err_and(is_full) && recorder.archive().give_way()? {
            probed = self.vault.probe_space();
        }
        let shortage = locked(&self.shortage).filter(|(at, _)| at.elapsed() < SHORTAGE_LIFE);
        if let (Ok(()), Some((_, bytes))) = (&probed, shortage)
            && self.vault.free_bytes()? < bytes
        {
            probed = Err(Errno::NOSPC.into());
        }
        if probed.as_ref().is_err_and(is_full) && recorder.empty_if_outlived()? {
            probed = self.vault.probe_space();
        }
        let kept = recorder.archive().summary();
        probed.map_err(|error| match kept.keep_seconds.filter(|_| is_full(&error)) {
            Some(seconds) => io::Error::new(
                error.kind(),
                format!(
                    "{error}; --keep {} holds {} bytes there, in old blocks and {} files, and none \
                     of that expires early; make room, or give a shorter --keep",
                    Period(seconds),
                    kept.kept_bytes,
                    kept.kept_files
                ),
            ),
            None => error,
        })
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        self.vault.look(route)
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        self.vault.list(route)
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        self.vault.attributes(route)
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        self.vault.holds(route, stamp, body)
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        self.step(new.body.size(), |recorder| recorder.make(route, new))
    }

    fn adopt(&self, route: &Route, stamp: Stamp, gfid: Uuid) -> io::Result<()> {
        self.vault.adopt(route, stamp, gfid)
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        Inode { attributes, body }: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        let Body::File { size, content, .. } = body else { return Err(Errno::INVAL.into()) };
        let from = (*size, &**content);
        self.step(*size, |it| it.overwrite((route, stamp), from, within, Some(attributes)))
    }

    fn clone_file(&self, from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>> {
        self.step(0, |recorder| {
            Ok(self.vault.clone_file(from, stamp, to)?.inspect(|&it| recorder.note_made(to, it)))
        })
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        self.step(0, |recorder| recorder.set_attributes(route, stamp, to))
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.step(0, |recorder| recorder.rename(from, to))
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.step(0, |recorder| recorder.link(from, to))
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        self.step(0, |recorder| recorder.remove(route, kind))
    }

    fn sync(&self) -> io::Result<()> {
        if let Ok(recorder) = self.recorder() {
            // No step that has been taken needed these records, so they must not hold up a commit.
            recorder.write(&mut recorder.archive()).ok();
        }
        self.vault.sync()
    }

    fn undo(&self, call: Call) -> io::Result<Reply> {
        match call {
            Call::Begin { keep_seconds, clock } => {
                let recorder = self.recorder()?;
                keep_seconds.map_or(Ok(()), |seconds| recorder.set_keep(seconds))?;
                recorder.tend(clock, None).map(Reply::Summary)
            }
            Call::Announce(intents) if intents.is_empty() => Ok(Reply::Done),
            Call::Announce(intents) => self.step(0, |it| it.announce(intents)).and(Ok(Reply::Done)),
            Call::Tend(clock, occasion) => {
                self.recorder()?.tend(clock, occasion).map(Reply::Summary)
            }
            Call::Ask(query) => {
                *locked(&self.answer) = Some(Answer::begin(self.vault.clone(), query)?);
                Ok(Reply::Done)
            }
            Call::More => {
                locked(&self.answer).as_ref().ok_or(Errno::INVAL)?.more().map(Reply::Items)
            }
        }
    }

    fn limit_rate(&self, bytes_per_second: Option<std::num::NonZeroU64>) {
        self.vault.limit_rate(bytes_per_second);
    }

    fn custody(&self, call: custody::Call) -> io::Result<custody::Reply> {
        self.vault.custody(call)
    }

    fn vault(self: Arc<Self>) -> Option<Arc<dyn Vault>> {
        None
    }
}
