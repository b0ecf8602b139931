//! Recording how a name or an inode is, before the first change to it after a checkpoint.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use hashbrown::{HashMap, HashSet};

use super::archive::{Archive, Unwritten};
use super::format::{Checkpoint, Record};
use crate::mirror::undo::{Occasion, Shape, Vault, Version};
use crate::mirror::{Area, Body, Held, Kind, Route, Stamp, raced};

/// Beyond this many, what has been recorded is forgotten. That only costs needless records.
const MAX_REMEMBERED: usize = 250_000;

/// What needs no further record before the next checkpoint.
#[derive(Default)]
pub(super) struct Memory {
    names: HashSet<(Stamp, Vec<u8>)>,
    inodes: HashSet<Stamp>,
    /// Inodes that no checkpoint has, because they are newer.
    pub fresh: HashSet<Stamp>,
    /// Inodes that have only ever been in holding. These outlast a checkpoint.
    pub unseen: HashSet<Stamp>,
    /// The stamps of directories, by their routes.
    pub directories: HashMap<(u8, Vec<u8>), Stamp>,
    /// The names that are about to go, and whether each one's file is to be kept.
    pub departing: HashMap<(u8, Vec<u8>), (Stamp, bool)>,
    pub unwritten: Unwritten,
}

/// Of its locks, `archive` is taken before `memory`.
pub(super) struct Recorder {
    pub vault: Arc<dyn Vault>,
    archive: Mutex<Archive>,
    memory: Mutex<Memory>,
    /// Whether every removed file is kept.
    keeps_all: AtomicBool,
    /// Whether changes are recorded too, which is of no use before the first checkpoint.
    is_recording: AtomicBool,
    is_behind: AtomicBool,
    /// Whether the mirror has changed since the worker last told the time.
    has_changed: AtomicBool,
    /// When it last had, and the last checkpoint unless it has changed since.
    times: Mutex<(u64, Option<Checkpoint>)>,
    /// Held for reading while a file shrinks, during which no checkpoint can be recorded.
    pub shrinking: RwLock<()>,
    /// An inode's names go one at a time, so that it is known which is the last.
    pub last_names: [Mutex<()>; 64],
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn key_of(route: &Route) -> (u8, Vec<u8>) {
    (route.area as u8, route.path.clone())
}

/// The directory and the name. `None` for a name at the top of an area that no checkpoint has.
pub(super) fn split(route: &Route) -> Option<(Route, &[u8])> {
    let slash = memchr::memrchr(b'/', &route.path);
    let directory = Route { area: route.area, path: route.path[..slash.unwrap_or(0)].into() };
    let name = &route.path[slash.map_or(0, |at| at + 1)..];
    (slash.is_some() || route.area == Area::Tree).then_some((directory, name))
}

/// How the inode `held` is now.
pub(super) fn version_of(vault: &dyn Vault, route: &Route, held: Held) -> io::Result<Version> {
    let shape = match held.kind {
        Kind::Directory => Shape::Directory,
        Kind::File => Shape::File { size: held.size },
        _ => match vault.read_copy(route, held.stamp)? {
            Body::Symlink(target) => Shape::Symlink(target),
            Body::Special(device) => Shape::Special(device),
            _ => return Err(raced("the mirror has something else there")),
        },
    };
    Ok(Version { attributes: vault.attributes(route)?, shape })
}

impl Memory {
    pub fn is_new(&self, stamp: Stamp) -> bool {
        self.fresh.contains(&stamp) || self.unseen.contains(&stamp)
    }

    fn add(&mut self, record: Record) {
        self.unwritten.records.push(record);
        self.unwritten.is_awaited = true;
    }

    fn forget(&mut self) {
        (self.names, self.inodes, self.fresh, self.directories) = Default::default();
    }
}

impl Recorder {
    pub fn new(archive: Archive) -> Self {
        Recorder {
            vault: archive.vault.clone(),
            keeps_all: archive.keeps_all().into(),
            is_recording: archive.has_checkpoint.into(),
            archive: archive.into(),
            memory: Mutex::default(),
            is_behind: false.into(),
            has_changed: true.into(),
            times: Mutex::default(),
            shrinking: RwLock::default(),
            last_names: [const { Mutex::new(()) }; _],
        }
    }

    pub fn archive(&self) -> MutexGuard<'_, Archive> {
        locked(&self.archive)
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        let mut memory = locked(&self.memory);
        if memory.names.len() + memory.inodes.len() + memory.fresh.len() > MAX_REMEMBERED {
            memory.forget();
        }
        memory
    }

    pub fn keeps_all(&self) -> bool {
        self.keeps_all.load(Ordering::SeqCst)
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Ordering::SeqCst)
    }

    pub fn set_keep(&self, seconds: u64) -> io::Result<()> {
        let mut archive = self.archive();
        archive.set_keep(seconds)?;
        self.keeps_all.store(archive.keeps_all(), Ordering::SeqCst);
        self.is_recording.store(archive.has_checkpoint, Ordering::SeqCst);
        if !archive.keeps_all() {
            *self.memory() = Memory::default();
        }
        Ok(())
    }

    /// A segment begins to age at the next checkpoint, and a full disk allows none. This empties the
    /// log if all of it is old enough, and returns whether it has.
    pub fn empty_if_outlived(&self) -> io::Result<bool> {
        let Some(seconds) = self.archive().outlived_keep() else { return Ok(false) };
        let emptied = self.set_keep(0).and_then(|()| {
            while self.archive().expire()? {}
            Ok(true)
        });
        self.set_keep(seconds).and(emptied)
    }

    pub fn note_change(&self) {
        self.has_changed.store(true, Ordering::SeqCst);
    }

    /// Records what is at `route`, and its directory's metadata. Returns whether a step there must
    /// wait for [`flush`](Self::flush), which may be for the sake of another thread's record.
    pub fn note_name(&self, route: &Route) -> io::Result<bool> {
        let Some((parent, name)) = split(route).filter(|_| self.is_recording()) else {
            return Ok(false);
        };
        let known = self.memory().directories.get(&key_of(&parent)).copied();
        let directory = match known {
            Some(stamp) => stamp,
            None => {
                // With no directory there, the step is about to fail.
                let Some(held) = self.vault.look(&parent)? else { return Ok(false) };
                self.memory().directories.insert(key_of(&parent), held.stamp);
                held.stamp
            }
        };
        if !self.note_inode(&parent, directory)? {
            return Ok(false);
        }
        let key = (directory, name.to_vec());
        if !self.memory().names.contains(&key) {
            let held = self.vault.look(route)?.map(|it| (it.stamp, it.kind));
            let mut memory = self.memory();
            if memory.names.insert(key) {
                memory.add(Record::Name { directory, name: name.into(), held });
            }
        }
        Ok(true)
    }

    /// Records the inode `stamp`. Returns what [`note_name`](Self::note_name) does.
    pub fn note_inode(&self, route: &Route, stamp: Stamp) -> io::Result<bool> {
        if !self.is_recording() {
            return Ok(false);
        }
        let memory = self.memory();
        if memory.is_new(stamp) || memory.inodes.contains(&stamp) {
            return Ok(!memory.is_new(stamp));
        }
        drop(memory);
        self.catch_up()?;
        let look = || {
            let held = self.vault.look(route)?.filter(|it| it.stamp == stamp);
            held.ok_or_else(|| raced("the mirror has something else there"))
        };
        let version = version_of(&*self.vault, route, look()?)?;
        // A long copy runs while directories move.
        look()?;
        let mut memory = self.memory();
        if memory.inodes.insert(stamp) {
            memory.add(Record::Inode(stamp, version));
        }
        Ok(true)
    }

    /// Records a stretch of a file. `None` stands for zeros.
    pub fn note_bytes(
        &self,
        stamp: Stamp,
        range: Range<u64>,
        bytes: Option<Vec<u8>>,
    ) -> io::Result<()> {
        self.catch_up()?;
        let unwritten = &mut self.memory().unwritten;
        unwritten.bytes.push((stamp, range, bytes));
        unwritten.is_awaited = true;
        Ok(())
    }

    /// Adds a record that no step waits for, unless it `is_awaited`.
    pub fn note(&self, record: Record, is_awaited: bool) {
        let unwritten = &mut self.memory().unwritten;
        unwritten.records.push(record);
        unwritten.is_awaited |= is_awaited;
    }

    /// While nothing can be written, nothing more is taken on, or retries would fill the memory.
    pub fn catch_up(&self) -> io::Result<()> {
        if self.is_behind.load(Ordering::SeqCst) { self.flush() } else { Ok(()) }
    }

    /// Makes durable all that a step waits for. Threads that come during a flush share the next.
    pub fn flush(&self) -> io::Result<()> {
        let mut archive = self.archive();
        if self.memory().unwritten.is_awaited || archive.is_behind() {
            self.write(&mut archive)
        } else {
            Ok(())
        }
    }

    /// Writes all that there is.
    pub fn write(&self, archive: &mut Archive) -> io::Result<()> {
        let mut taken = std::mem::take(&mut self.memory().unwritten);
        let result = archive.write(&mut taken);
        self.is_behind.store(result.is_err(), Ordering::SeqCst);
        if result.is_err() {
            let unwritten = &mut self.memory().unwritten;
            unwritten.records.splice(..0, taken.records);
            unwritten.bytes.splice(..0, taken.bytes);
            unwritten.entries.splice(..0, taken.entries);
            unwritten.is_awaited = true;
        }
        result
    }

    /// Hears the time, which the archive has just been told, and what the worker has come to.
    pub fn observe(&self, archive: &mut Archive, occasion: Option<Occasion>) -> io::Result<()> {
        let (now_ms, (changed_ms, unchanged)) =
            (archive.ledger.clock.wall_ms, &mut *locked(&self.times));
        if self.has_changed.swap(false, Ordering::SeqCst) {
            (*changed_ms, *unchanged) = (now_ms, None);
        }
        let checkpoint = match (occasion.filter(|_| archive.keeps_all()), *unchanged) {
            (Some(Occasion::Checkpoint { complete_ms }), _) => {
                let top =
                    self.vault.look(&Route::top(Area::Tree))?.ok_or(io::ErrorKind::NotFound)?;
                Checkpoint {
                    from_ms: *changed_ms,
                    complete_ms,
                    recorded_ms: now_ms,
                    top: top.stamp,
                }
            }
            (Some(Occasion::Quiet { since_ms }), Some(last)) if since_ms < last.from_ms => {
                *changed_ms = since_ms;
                Checkpoint { from_ms: since_ms, ..last }
            }
            (Some(Occasion::Doubt { since_ms }), _) if archive.has_checkpoint => {
                self.note(Record::Doubt { since_ms }, true);
                return self.write(archive);
            }
            _ => return Ok(()),
        };
        let Ok(_no_file_shrinks) = self.shrinking.try_write() else {
            return Err(raced("a file is being cut short"));
        };
        self.write(archive).and_then(|()| self.vault.sync())?;
        archive.roll(archive.is_segment_old());
        // From here on the checkpoint may reach the journal, even if this write fails.
        archive.has_checkpoint = true;
        self.is_recording.store(true, Ordering::SeqCst);
        let mut memory = self.memory();
        memory.forget();
        memory.add(Record::Checkpoint(checkpoint));
        drop(memory);
        *unchanged = Some(checkpoint);
        self.write(archive).map(|()| archive.end_earlier_segments())
    }
}
