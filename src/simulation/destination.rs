//! The model mirror behind the `Destination` seam.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::io::Errno;

use super::tree::{File, Name, TOP};
use super::world::{HOLDING, KEPT, Sabotage, State, World, data_of};
use crate::mirror::undo::Vault;
use crate::mirror::{
    Abilities, Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties,
    Route, Stamp, Tenancy,
};

impl World {
    pub fn change<T>(
        &self,
        what: String,
        change: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = &mut *self.enter()?;
        let before = state.living_files();
        let value = change(state)?;
        // After a failure or a restart, a copy that the index lacks may be removed and made again.
        if state.claims == 1 && !state.has_had_errors {
            let lost = before.difference(&state.living_files()).next().copied();
            let lost =
                lost.map(|gfid| format!("{gfid} lives, and its last copy was dropped: {what}"));
            state.violation = state.violation.take().or(lost);
        }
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
    /// The files of the volume that have a copy, other than one that may be half made.
    fn living_files(&self) -> BTreeSet<u128> {
        let is_whole = |name: &Name, id: u128| {
            !name.1.starts_with(b"partial-")
                || self.scheduler.reported.contains(&self.stamp_of(id).0)
        };
        let named = self.mirror.names.iter().filter(|(name, id)| is_whole(name, **id));
        let copies = named.map(|(_, id)| &self.mirror.files[id]);
        let copies = copies.filter(|it| it.kind != Kind::Directory);
        copies.map(|it| it.gfid).filter(|gfid| self.volume.tree.files.contains_key(gfid)).collect()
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

    pub fn name_at(&self, route: &Route) -> io::Result<Name> {
        let mut names = route.names();
        let last = names.next_back().ok_or(Errno::BUSY)?;
        let step = |id, name: &[u8]| self.mirror.names.get(&(id, name.into())).copied();
        Ok((names.try_fold(top_of(route), step).ok_or(Errno::NOENT)?, last.into()))
    }

    pub fn id_at(&self, route: &Route) -> io::Result<u128> {
        let named =
            || self.mirror.names.get(&self.name_at(route)?).copied().ok_or(Errno::NOENT.into());
        if route.path.is_empty() { Ok(top_of(route)) } else { named() }
    }

    pub fn file_at(&mut self, route: &Route, stamp: Stamp) -> io::Result<&mut File> {
        let id = Some(self.id_at(route)?)
            .filter(|&id| self.stamp_of(id) == stamp)
            .ok_or(Errno::STALE)?;
        Ok(self.mirror.files.get_mut(&id).unwrap())
    }

    pub fn needs_room(&self) -> io::Result<()> {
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
    // Names in holding differ from run to run.
    let name = |it: &[u8]| if it.len() > 20 { "*".into() } else { it.escape_ascii().to_string() };
    format!("{:?}/{}", route.area, Vec::from_iter(route.names().map(name)).join("/"))
}

impl Destination for World {
    fn vault(self: Arc<Self>) -> Option<Arc<dyn Vault>> {
        let has_undo = self.state().has_undo;
        has_undo.then_some(self)
    }

    fn properties(&self) -> Properties {
        let State { keeps_gfids, copies_links, loses_names, .. } = *self.state();
        Properties {
            keeps_gfids,
            copies_links,
            may_lose_names: loses_names,
            ..Properties::default()
        }
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        Ok(self.state().owner.map_or(Tenancy::Empty, Tenancy::Mirror))
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        let state = &mut *self.state();
        (state.owner, state.claims) = (Some(owner), state.claims + 1);
        Ok(())
    }

    fn abilities(&self) -> io::Result<Abilities> {
        Ok(Abilities { quick_moves: !self.state().copies_links, ..Abilities::default() })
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
        let id = state.id_at(route)?;
        if state.unlistable == Some(state.mirror.files[&id].gfid) {
            return Err(Errno::IO.into());
        }
        Ok(state.mirror.children(id).map(|(name, _)| name.1.clone()).collect())
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        let state = self.enter()?;
        Ok(state.mirror.files[&state.id_at(route)?].attributes.clone())
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        // Before the state is locked, since the read needs it too.
        let data = data_of(body)?;
        let mut state = self.enter()?;
        let unreadable = state.unreadable;
        let copy = state.file_at(route, stamp)?;
        if unreadable == Some(copy.gfid) { Err(Errno::IO.into()) } else { Ok(copy.data == data) }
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
        // In two steps, so that a failure can leave half of it. A byte that is right stays right.
        for is_half_done in [true, false] {
            if !self.holds(route, stamp, &from.body)? {
                self.change(format!("write {} {within:?}", show(route)), |state| {
                    state.needs_room()?;
                    let data = &mut state.file_at(route, stamp)?.data;
                    data.resize(new.len(), 0);
                    for at in within.iter().cloned().flatten().map(|at| at as usize) {
                        let is_torn = is_half_done && data[at] != new[at];
                        data[at] = if is_torn { 0xEE } else { new[at] };
                    }
                    Ok(())
                })?;
            }
        }
        self.set_attributes(route, stamp, &from.attributes)
    }

    fn clone_file(&self, from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>> {
        if !self.state().can_clone {
            return Ok(None);
        }
        self.change(format!("clone {} {}", show(from), show(to)), |state| {
            let file =
                File { attributes: Attributes::default(), ..state.file_at(from, stamp)?.clone() };
            state.next_id += 1;
            state.mirror.make(state.next_id, &state.name_at(to)?, file)?;
            Ok(Some(Stamp(state.next_id)))
        })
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
                if std::mem::take(&mut state.fails_next_delete) {
                    return Err(Errno::IO.into());
                }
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
        state.synced.extend(state.loses_names.then(|| (state.volume.clock, state.mirror.clone())));
        state.volume.story.push("    mirror: sync".into());
        Ok(())
    }
}
