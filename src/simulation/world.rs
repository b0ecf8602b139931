//! All that one simulation holds, and the faults that can strike any call.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::mirror::{Body, Kind, Owner};
use fastrand::Rng;
use rustix::io::Errno;

use super::scheduler::Scheduler;
use super::tree::{Name, TOP, Tree};
use super::volume::Volume;

pub const HOLDING: u128 = 2;
pub const KEPT: u128 = 3;
/// How old a name can be that a secondary loses in a power cut.
const LOSABLE_SECONDS: u64 = 30;

/// A rule of the design to break, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// The mark moves before the work is durable.
    NoSync,
    /// A brick that is down is taken to hold nothing.
    AbsenceWithoutProof,
    /// Equal size is taken for equal content.
    TrustSize,
    /// One replica's log is taken to hold every change.
    NoQuorum,
    /// A brick that left with its files is only drained.
    DrainOnly,
}

/// Chances, in a thousand, for each call through a seam.
#[derive(Clone, Copy, Default)]
pub struct Odds {
    pub operation: u32,
    pub errno: u32,
    /// Of an errno right after one, where that is higher.
    pub errno_again: u32,
    pub crash: u32,
    /// Of a batch taking so long that the other replicas go on without its brick.
    pub lateness: u32,
}

type Event = Box<dyn FnOnce(&mut State) + Send>;

pub struct State {
    pub rng: Rng,
    pub odds: Odds,
    pub sabotage: Option<Sabotage>,
    pub volume: Volume,
    pub down_set: Option<usize>,
    /// Something that happens after this many more calls to the bricks or the mount.
    pub scripted: Option<(usize, Event)>,
    pub mirror: Tree,
    /// The mirror as it was at the last sync, and after each change since.
    pub history: Vec<Tree>,
    /// Whether the mirror is like a Gluster volume, where an inode's number is its GFID.
    pub keeps_gfids: bool,
    /// Whether a power cut can take even its synced names, and the mirror at each sync, by time.
    pub loses_names: bool,
    pub synced: Vec<(u64, Tree)>,
    /// When that last happened. Earlier checkpoints are then untrue until the work is redone.
    pub names_lost_at: u64,
    /// Whether it is like an object store, where each call is durable and a link is a copy.
    pub copies_links: bool,
    pub can_clone: bool,
    /// The stamps of such copies.
    pub stamps: BTreeMap<u128, u128>,
    /// Whether an undo log is laid over it, and the content of that log's files, which is durable.
    pub has_undo: bool,
    pub log_files: BTreeMap<u128, Vec<u8>>,
    pub is_crashed: bool,
    pub is_full: bool,
    /// An inode whose metadata, and removal, the mirror keeps refusing.
    pub cursed: Option<u128>,
    /// A name that the volume fails to look up.
    pub unanswered: Option<Name>,
    /// An inode whose copy the mirror fails to look at.
    pub unseen: Option<u128>,
    /// An inode whose copy the mirror fails to read.
    pub unreadable: Option<u128>,
    /// A directory whose copy the mirror fails to list, and that the bricks fail to scan.
    pub unlistable: Option<u128>,
    /// Whether an object's next rename fails after its copy.
    pub fails_next_delete: bool,
    pub scheduler: Scheduler,
    /// Paths that are right in the mirror and have stayed put on the volume, with their lineage.
    pub protected: BTreeMap<String, Vec<u128>>,
    pub violation: Option<String>,
    has_failed: bool,
    /// Whether any call has failed by chance, and how many sessions there have been.
    pub has_had_errors: bool,
    pub claims: u32,
    pub owner: Option<Owner>,
    pub next_id: u128,
}

#[derive(Clone)]
pub struct World(Arc<Mutex<State>>);

pub fn data_of(body: &Body) -> io::Result<Vec<u8>> {
    Ok(match body {
        Body::Directory => Vec::new(),
        Body::Symlink(target) => target.clone(),
        Body::Special(device) => vec![*device as u8],
        Body::File { size, content, .. } => {
            let (mut data, mut at) = (vec![0; *size as usize], 0);
            while at < data.len() {
                at += content.read_at(&mut data[at..], at as u64)?.max(1);
            }
            content.confirm()?;
            data
        }
    })
}

impl World {
    pub fn new(mut rng: Rng, sabotage: Option<Sabotage>) -> Self {
        let mirror = Tree::with_tops(&[TOP, HOLDING, KEPT]);
        let kind = rng.u8(..4);
        let replicas =
            if sabotage == Some(Sabotage::NoQuorum) { 3 } else { [1, 1, 3][rng.usize(..3)] };
        World(Arc::new(Mutex::new(State {
            keeps_gfids: kind == 0,
            loses_names: kind == 0 && rng.bool(),
            synced: vec![(0, mirror.clone())],
            names_lost_at: 0,
            copies_links: kind == 1,
            can_clone: kind == 2,
            stamps: BTreeMap::new(),
            volume: Volume::new(rng.usize(1..4), replicas),
            rng,
            odds: Odds::default(),
            sabotage,
            down_set: None,
            scripted: None,
            history: vec![mirror.clone()],
            mirror,
            has_undo: false,
            log_files: BTreeMap::new(),
            is_crashed: false,
            is_full: false,
            cursed: None,
            unanswered: None,
            unseen: None,
            unreadable: None,
            unlistable: None,
            fails_next_delete: false,
            scheduler: Scheduler::default(),
            protected: BTreeMap::new(),
            violation: None,
            has_failed: false,
            has_had_errors: false,
            claims: 0,
            owner: None,
            next_id: 10,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Before any call the volume may run further ahead, and the call or the machine may fail.
    pub fn enter(&self) -> io::Result<MutexGuard<'_, State>> {
        self.enter_with_rarity(1)
    }

    /// For a call to a brick or the mount. One call to the source makes several to each brick, and
    /// they share its odds, or the volume would change faster than it could be asked.
    pub fn enter_below_source(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        match state.scripted.take() {
            Some((0, event)) => event(&mut state),
            later => state.scripted = later.map(|(calls, event)| (calls - 1, event)),
        }
        let rarity = 3 * state.volume.bricks.len() as u32;
        drop(state);
        self.enter_with_rarity(rarity)
    }

    fn enter_with_rarity(&self, rarity: u32) -> io::Result<MutexGuard<'_, State>> {
        let (mut state, range) = (self.state(), ..1000 * rarity);
        while state.rng.u32(range) < state.odds.operation {
            state.operate();
        }
        state.is_crashed |= state.rng.u32(range) < state.odds.crash;
        let Odds { errno, errno_again, .. } = state.odds;
        let odds = if state.has_failed { errno.max(errno_again * rarity) } else { errno };
        state.has_failed = state.is_crashed || state.rng.u32(range) < odds;
        if state.has_failed {
            state.has_had_errors = true;
            let errnos =
                [Errno::INVAL, Errno::STALE, Errno::BUSY, Errno::IO, Errno::PERM, Errno::NOSPC];
            return Err(state.rng.choice(errnos).unwrap().into());
        }
        Ok(state)
    }
}

impl State {
    pub fn operate(&mut self) {
        self.volume.operate(&mut self.rng);
        self.note_changes();
    }

    pub fn note_changes(&mut self) {
        self.volume.note_changes();
        let flat = &self.volume.flat;
        self.protected
            .retain(|path, lineage| flat.get(path).is_some_and(|it| it.lineage == *lineage));
    }

    pub fn protect(&mut self) {
        // A long move that is waiting may be for a rename which the volume has undone since.
        if self.copies_links && self.scheduler.has_waiting_jobs() {
            return;
        }
        let copies = self.mirror.flatten().into_iter().map(|(path, copy)| (path, copy.lineage));
        // A directory that went away and came back has not stayed put. After a crash the mirror may
        // have one copy of it from before that and one from in between.
        let is_single = |gfid: &u128| {
            let files = self.mirror.files.values();
            files.filter(|it| it.gfid == *gfid && it.kind == Kind::Directory).count() <= 1
        };
        let copies = copies.filter(|(_, lineage)| lineage.iter().all(is_single));
        let flat = &self.volume.flat;
        self.protected = copies
            .filter(|(path, it)| flat.get(path).is_some_and(|found| found.lineage == *it))
            .collect();
    }

    /// Names are lost from some point on, and any content that was not synced may be.
    pub fn cut_power(&mut self) {
        self.mirror = self.history[self.rng.usize(..self.history.len())].clone();
        for (id, file) in self.mirror.files.iter_mut().filter(|(_, it)| it.kind == Kind::File) {
            if let Some(durable) = self.log_files.get(id) {
                file.data = durable.clone();
            } else if self.rng.bool() {
                file.data =
                    self.history[0].files.get(id).map(|it| it.data.clone()).unwrap_or_default();
            }
        }
        self.history = vec![self.mirror.clone()];
        self.volume.story.push("    the power is cut".into());
        if self.loses_names && self.rng.bool() {
            let seconds = self.rng.u64(..=LOSABLE_SECONDS);
            self.lose_names(seconds);
        }
    }

    /// Names and metadata go back by that long, though they were synced. Content stays.
    pub fn lose_names(&mut self, seconds: u64) {
        self.names_lost_at = self.volume.clock;
        self.synced.retain(|(at, _)| at + seconds < self.names_lost_at || *at == 0);
        let mut older = self.synced.last().unwrap().1.clone();
        for (id, file) in &mut older.files {
            file.data = self.mirror.files.get(id).unwrap_or(file).data.clone();
        }
        (self.history, self.mirror) = (vec![older.clone()], older);
        self.volume.story.push(format!("    the last {seconds} s of names are lost"));
    }
}
