//! Faults, the model mirror behind the `Destination` seam, and the invariants on it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::mirror::{
    Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties, Route,
    Stamp, Tenancy,
};
use fastrand::Rng;
use rustix::io::Errno;

use super::tree::{File, Name, TOP, Tree};
use super::volume::Volume;

pub const HOLDING: u128 = 2;
const KEPT: u128 = 3;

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
    /// Whether it is like an object store, where each call is durable and a link is a copy.
    pub copies_links: bool,
    /// The stamps of such copies.
    stamps: BTreeMap<u128, u128>,
    pub is_crashed: bool,
    pub is_full: bool,
    /// An inode whose metadata, and removal, the mirror keeps refusing.
    pub cursed: Option<u128>,
    /// A name that the volume fails to look up.
    pub unanswered: Option<Name>,
    /// An inode whose copy the mirror fails to look at.
    pub unseen: Option<u128>,
    /// Whoever holds it holds up every read of a file's content.
    pub gate: Arc<Mutex<()>>,
    /// Paths that are right in the mirror and have stayed put on the volume, with their lineage.
    pub protected: BTreeMap<String, Vec<u128>>,
    pub violation: Option<String>,
    has_failed: bool,
    owner: Option<Owner>,
    next_id: u128,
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
            copies_links: kind == 1,
            stamps: BTreeMap::new(),
            volume: Volume::new(rng.usize(1..4), replicas),
            rng,
            odds: Odds::default(),
            sabotage,
            down_set: None,
            scripted: None,
            history: vec![mirror.clone()],
            mirror,
            is_crashed: false,
            is_full: false,
            cursed: None,
            unanswered: None,
            unseen: None,
            gate: Arc::default(),
            protected: BTreeMap::new(),
            violation: None,
            has_failed: false,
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
            let errnos =
                [Errno::INVAL, Errno::STALE, Errno::BUSY, Errno::IO, Errno::PERM, Errno::NOSPC];
            return Err(state.rng.choice(errnos).unwrap().into());
        }
        Ok(state)
    }

    /// Waits while a test holds the gate.
    pub fn pass_gate(&self) {
        let gate = self.state().gate.clone();
        drop(gate.lock());
    }

    fn change<T>(
        &self,
        what: String,
        change: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = &mut *self.enter()?;
        let value = change(state)?;
        if state.copies_links {
            state.history.clear();
        }
        state.history.push(state.mirror.clone());
        let flat = state.mirror.flatten();
        if let Some(path) = state.protected.keys().find(|path| !flat.contains_key(*path)) {
            state.violation.get_or_insert(format!("{path} stayed put and left the mirror: {what}"));
        }
        state.volume.story.push(format!("    mirror: {what}"));
        Ok(value)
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
            if self.rng.bool() {
                file.data =
                    self.history[0].files.get(id).map(|it| it.data.clone()).unwrap_or_default();
            }
        }
        self.history = vec![self.mirror.clone()];
        self.volume.story.push("    the power is cut".into());
    }

    pub fn stamp_of(&self, id: u128) -> Stamp {
        Stamp(self.stamps.get(&id).copied().unwrap_or(id))
    }

    /// Replaces any file at `to`.
    fn copy(&mut self, from: &Route, to: &Route) -> io::Result<()> {
        let (id, name) = (self.id_at(from)?, self.name_at(to)?);
        let file = self.mirror.files[&id].clone();
        if self.mirror.names.get(&name).is_some_and(|&old| !self.mirror.is_directory(old)) {
            self.mirror.remove(&name)?;
        }
        self.next_id += 1;
        self.stamps.insert(self.next_id, self.stamp_of(id).0);
        self.mirror.make(self.next_id, &name, file)
    }

    fn name_at(&self, route: &Route) -> io::Result<Name> {
        let mut names = route.names();
        let last = names.next_back().ok_or(Errno::BUSY)?;
        let step = |id, name: &[u8]| self.mirror.names.get(&(id, name.into())).copied();
        Ok((names.try_fold(top_of(route), step).ok_or(Errno::NOENT)?, last.into()))
    }

    fn id_at(&self, route: &Route) -> io::Result<u128> {
        let named =
            || self.mirror.names.get(&self.name_at(route)?).copied().ok_or(Errno::NOENT.into());
        if route.path.is_empty() { Ok(top_of(route)) } else { named() }
    }

    fn file_at(&mut self, route: &Route, stamp: Stamp) -> io::Result<&mut File> {
        let id = Some(self.id_at(route)?)
            .filter(|&id| self.stamp_of(id) == stamp)
            .ok_or(Errno::STALE)?;
        Ok(self.mirror.files.get_mut(&id).unwrap())
    }

    fn needs_room(&self) -> io::Result<()> {
        if self.is_full { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn allows(&self, gfid: u128) -> io::Result<()> {
        if self.cursed == Some(gfid) { Err(Errno::INVAL.into()) } else { Ok(()) }
    }
}

fn top_of(route: &Route) -> u128 {
    match route.area {
        Area::Tree => TOP,
        Area::Holding => HOLDING,
        Area::Kept => KEPT,
    }
}

fn show(route: &Route) -> String {
    format!("{:?}/{}", route.area, route.path.escape_ascii())
}

impl Destination for World {
    fn properties(&self) -> Properties {
        let State { keeps_gfids, copies_links, .. } = *self.state();
        Properties { keeps_gfids, copies_links, ..Properties::default() }
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        Ok(self.state().owner.map_or(Tenancy::Empty, Tenancy::Mirror))
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.state().owner = Some(owner);
        Ok(())
    }

    fn probe(&self) -> io::Result<()> {
        if self.state().is_crashed { Err(Errno::IO.into()) } else { Ok(()) }
    }

    fn probe_space(&self) -> io::Result<()> {
        self.state().needs_room()
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        let state = self.enter()?;
        let id = state.id_at(route).ok();
        if id.is_some_and(|id| state.unseen == Some(state.mirror.files[&id].gfid)) {
            return Err(Errno::IO.into());
        }
        Ok(id.map(|id| {
            let File { kind, data, .. } = &state.mirror.files[&id];
            let mut held = Held::new(*kind, state.stamp_of(id));
            held.links = state.mirror.names_of(id).count() as u64;
            held.size = if *kind == Kind::File { data.len() as u64 } else { 0 };
            held
        }))
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        let state = self.enter()?;
        Ok(state.mirror.children(state.id_at(route)?).map(|(name, _)| name.1.clone()).collect())
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        let state = self.enter()?;
        Ok(state.mirror.files[&state.id_at(route)?].attributes.clone())
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        // Before the state is locked, since it may wait at the gate.
        let data = data_of(body)?;
        Ok(self.enter()?.file_at(route, stamp)?.data == data)
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let kind = match new.body {
            Body::Directory => Kind::Directory,
            Body::File { .. } => Kind::File,
            Body::Symlink(_) => Kind::Symlink,
            Body::Special(_) => Kind::Special,
        };
        let (gfid, data) = (new.gfid.as_u128(), data_of(new.body)?);
        self.change(format!("make {} as {gfid}", show(route)), |state| {
            state.needs_room()?;
            new.attributes.map_or(Ok(()), |_| state.allows(gfid))?;
            state.next_id += 1;
            let file =
                File { kind, gfid, attributes: new.attributes.cloned().unwrap_or_default(), data };
            let (id, name) =
                (if state.keeps_gfids { gfid } else { state.next_id }, state.name_at(route)?);
            let old_name = state.mirror.names_of(id).next().cloned();
            let occupant = state.id_at(route).ok().map(|id| (route.clone(), state.stamp_of(id)));
            if state.copies_links && occupant.is_some() && occupant.as_ref() == new.basis {
                state.mirror.remove(&name)?;
            }
            if new.is_unheld && old_name.is_some() {
                state.violation.get_or_insert(format!("the GFID {gfid} is made twice"));
            }
            match old_name {
                _ if state.mirror.names.contains_key(&name) => return Err(Errno::EXIST.into()),
                Some(old) if kind == Kind::Directory => state.mirror.rename(&old, &name)?,
                _ => state.mirror.make(id, &name, file)?,
            }
            Ok(Stamp(id))
        })
    }

    fn adopt(&self, route: &Route, stamp: Stamp, gfid: uuid::Uuid) -> io::Result<()> {
        self.state().file_at(route, stamp).map(|file| file.gfid = gfid.as_u128())
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        assert!(!self.state().copies_links);
        let new = data_of(&from.body)?;
        // In two steps, so that a failure can leave half of it.
        for is_half_done in [true, false] {
            if !self.holds(route, stamp, &from.body)? {
                self.change(format!("write {} {within:?}", show(route)), |state| {
                    state.needs_room()?;
                    let data = &mut state.file_at(route, stamp)?.data;
                    data.resize(new.len(), 0);
                    for at in within.iter().cloned().flatten().map(|at| at as usize) {
                        data[at] = if is_half_done { 0xEE } else { new[at] };
                    }
                    Ok(())
                })?;
            }
        }
        self.set_attributes(route, stamp, &from.attributes)
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        if self.enter()?.file_at(route, stamp)?.attributes == *to {
            return Ok(());
        }
        self.change(format!("set {}", show(route)), |state| {
            let gfid = state.file_at(route, stamp)?.gfid;
            state.allows(gfid)?;
            state.file_at(route, stamp).map(|file| file.attributes = to.clone())
        })
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        let is_copied = |state: &State| {
            state.copies_links && state.id_at(from).is_ok_and(|id| !state.mirror.is_directory(id))
        };
        if is_copied(&self.state()) {
            self.change(format!("copy {} {}", show(from), show(to)), |state| state.copy(from, to))?;
            return self.change(format!("delete {}", show(from)), |state| {
                state.mirror.remove(&state.name_at(from)?)
            });
        }
        self.change(format!("rename {} {}", show(from), show(to)), |state| {
            state.mirror.rename(&state.name_at(from)?, &state.name_at(to)?)
        })
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.change(format!("link {} {}", show(from), show(to)), |state| {
            assert!(!state.mirror.is_directory(state.id_at(from)?));
            if state.copies_links && state.id_at(to).is_err() {
                return state.copy(from, to);
            }
            state.mirror.link(state.id_at(from)?, &state.name_at(to)?)
        })
    }

    fn remove(&self, route: &Route, _: Kind) -> io::Result<()> {
        self.change(format!("remove {}", show(route)), |state| {
            state.allows(state.mirror.files[&state.id_at(route)?].gfid)?;
            state.mirror.remove(&state.name_at(route)?)
        })
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.enter()?;
        if state.sabotage != Some(Sabotage::NoSync) {
            state.history = vec![state.mirror.clone()];
        }
        state.volume.story.push("    mirror: sync".into());
        Ok(())
    }
}
