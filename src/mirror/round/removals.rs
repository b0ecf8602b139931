//! Taking names away, without ever dropping the last copy of an inode that lives.

use uuid::Uuid;

use super::{Fault, Occupant, Round, Standing};
use crate::format::ROOT_GFID;
use crate::mirror::state::{HOLDING, Item, Needs};
use crate::mirror::transfer::fresh_holding_name;
use crate::mirror::{Answer, Area, Dirent, Halt, Kind, Route, raced};

/// A directory that is being emptied.
struct Emptying {
    /// `None` where the state knows nothing of it.
    known: Option<(Dirent, Uuid)>,
    route: Route,
    names: Vec<Vec<u8>>,
}

impl Round<'_> {
    pub(super) fn remove_absent(&mut self) -> Result<(), Halt> {
        let absent = self.names.iter().filter(|(name, asked)| {
            asked.answer == Some(Answer::Absent)
                && self.standings.get(&name.parent) == Some(&Standing::Ready)
        });
        let absent: Vec<Dirent> = absent.map(|(name, _)| name.clone()).collect();
        let freed = self.free_plain_names(absent.clone())?;
        for dirent in absent.into_iter().filter(|name| !freed.contains(name)) {
            let result = self.vacate(&dirent);
            self.or_fail(Item::Name(dirent), result)?;
        }
        for at in 0..self.inodes.len() {
            self.settle_nameless(at)?;
        }
        for (name, gfid) in self.mirror.state.children(HOLDING)? {
            let result = self.settle_held(&Dirent::new(HOLDING, name), gfid);
            self.or_fail(Item::Inode(gfid), result)?;
        }
        Ok(())
    }

    fn vacate(&mut self, dirent: &Dirent) -> Result<(), Fault> {
        let Some(route) = self.mirror.state.route_to(dirent)? else { return Ok(()) };
        let Some(occupant) = self.occupant(dirent, &route)? else { return Ok(()) };
        let (rules, is_directory) = (&self.mirror.rules, occupant.held.kind == Kind::Directory);
        if occupant.gfid.is_none() && rules.excludes.match_path(&route.path, is_directory) {
            return Ok(());
        }
        if rules.ignores_deletes && self.renamed.contains(dirent) && !is_directory {
            return self.take_away(Some(dirent), route, occupant).map(drop);
        } else if rules.ignores_deletes {
            // One that lives may be in mid-rename, or in mid-removal. It stays where it is, and the
            // state keeps the name, until its inode's next turn shows which.
            let is_moving = match occupant.gfid {
                Some(gfid) => {
                    self.is_wanted(gfid) && self.mirror.state.names_of(gfid, 2)?.len() == 1
                }
                None => false,
            };
            if !is_moving {
                self.mirror.state.remove_name(dirent)?;
            }
            return Ok(());
        }
        self.evict(dirent, occupant)
    }

    /// The source has `gfid` at a name that is excluded. A copy that is already there is left as
    /// it is, and no longer kept up to date.
    pub(super) fn leave_out(&mut self, dirent: &Dirent, gfid: Uuid) -> Result<(), Fault> {
        match self.mirror.state.child(dirent)? {
            Some(known) if known == gfid => Ok(self.mirror.state.remove_name(dirent)?),
            Some(_) => self.vacate(dirent),
            None => Ok(()),
        }
    }

    /// An inode that lives and has no name that can be found is in mid-move, so it waits.
    fn settle_nameless(&mut self, at: usize) -> Result<(), Halt> {
        let (gfid, inode) = (self.inodes.keys()[at], &self.inodes[at]);
        let is_answered = inode.candidates.iter().all(|&name| self.names[name].answer.is_some());
        let item = Item::Inode(gfid);
        let is_nameless = inode.has_handle && inode.places.is_empty() && gfid != ROOT_GFID;
        if !is_nameless || !is_answered || self.unfinished.contains(&item) {
            return Ok(());
        }
        // By now the log would have told of any name. It is a stray handle.
        let waiting = self.mirror.waiting(&item)?.filter(|it| it.trouble.is_some());
        if waiting.is_some_and(|it| it.began_at + 1 < self.mirror.read_through && it.attempts > 2)
            && !self.mirror.is_walking()?
        {
            self.inodes[at].is_unwanted = true;
            if self.mirror.rules.ignores_deletes {
                self.mirror.state.forget(gfid)?;
            }
            return Ok(());
        }
        self.fail(item, &raced("it exists, but under no name that can be found"))
    }

    /// Whatever is in holding must be waiting, for no record need mention it again.
    fn keep_in_mind(&mut self, gfid: Uuid) -> Result<(), Halt> {
        let item = Item::Inode(gfid);
        match self.mirror.waiting(&item)? {
            Some(_) => Ok(()),
            None => self.mirror.enqueue(&item, Needs::Metadata, &self.oldest),
        }
    }

    fn settle_held(&mut self, dirent: &Dirent, gfid: Uuid) -> Result<(), Fault> {
        if !self.inodes.contains_key(&gfid) {
            return Ok(self.keep_in_mind(gfid)?);
        }
        if self.is_wanted(gfid) && self.mirror.state.names_of(gfid, 2)?.len() < 2 {
            return Err(raced("it has not reached its new name").into());
        }
        let route = self.route_to(dirent)?;
        match self.occupant(dirent, &route)? {
            Some(occupant) if occupant.held.kind == Kind::Directory => self.evict(dirent, occupant),
            Some(occupant) => {
                self.mirror.ends.destination.remove(&route, occupant.held.kind)?;
                Ok(self.mirror.state.remove_name(dirent)?)
            }
            None => Ok(()),
        }
    }

    /// Removes what was being written, and takes up what was between two names. No long copy may
    /// be running.
    pub(in crate::mirror) fn clear_holding(mut self) -> Result<(), Halt> {
        let top = Route::top(Area::Holding);
        self.mirror.has_litter = false;
        for name in self.mirror.ends.destination.list(&top).map_err(Halt::Destination)? {
            let (route, dirent) = (top.join(&name), Dirent::new(HOLDING, name));
            let result = self.occupant(&dirent, &route).and_then(|occupant| match occupant {
                Some(Occupant { gfid: None, held }) if held.kind != Kind::Directory => {
                    Ok(self.mirror.ends.destination.remove(&route, held.kind)?)
                }
                Some(stray @ Occupant { gfid: None, .. }) => self.evict(&dirent, stray),
                _ => Ok(()),
            });
            match result {
                Err(Fault::Halt(halt)) => return Err(halt),
                Err(Fault::Item(error)) => {
                    tracing::debug!(%error, "a leftover cannot be removed yet");
                    self.mirror.has_litter = true;
                }
                Ok(()) => {}
            }
        }
        for (_, gfid) in self.mirror.state.children(HOLDING)? {
            self.keep_in_mind(gfid)?;
        }
        Ok(())
    }

    /// Frees a name.
    pub(super) fn evict(&mut self, dirent: &Dirent, occupant: Occupant) -> Result<(), Fault> {
        let route = self.route_to(dirent)?;
        if self.mirror.rules.ignores_deletes && !occupant.gfid.is_some_and(|it| self.is_wanted(it))
        {
            let last = route.names().next_back().unwrap_or_default();
            let unique = fresh_holding_name().0.name;
            let name = [&unique, &b"-"[..], &last[..last.len().min(200)]].concat();
            self.mirror.ends.destination.rename(&route, &Route::top(Area::Kept).join(&name))?;
            return Ok(self.mirror.state.remove_name(dirent)?);
        }
        let mut stack = Vec::from_iter(self.take_away(Some(dirent), route, occupant)?);
        // One name that cannot be removed does not keep its neighbours.
        let mut first_error = None;
        while let Some(directory) = stack.last_mut() {
            let result = match directory.names.pop() {
                Some(name) => {
                    let route = directory.route.join(&name);
                    let dirent = directory.known.as_ref().map(|(_, gfid)| Dirent::new(*gfid, name));
                    self.take_child(dirent, route).map(|below| stack.extend(below))
                }
                None => stack.pop().map_or(Ok(()), |emptied| self.remove_emptied(emptied)),
            };
            match result {
                Err(Fault::Item(error)) => _ = first_error.get_or_insert(error),
                other => other?,
            }
            if self.mirror.is_heavy() {
                self.mirror.commit()?;
            }
            if self.mirror.rules.stop.is_requested() {
                return Err(Halt::Stopped.into());
            }
        }
        first_error.map_or(Ok(()), |error| Err(error.into()))
    }

    fn take_child(
        &mut self,
        dirent: Option<Dirent>,
        route: Route,
    ) -> Result<Option<Emptying>, Fault> {
        let occupant = match &dirent {
            Some(dirent) => self.occupant(dirent, &route)?,
            None => {
                self.mirror.ends.destination.look(&route)?.map(|held| Occupant { held, gfid: None })
            }
        };
        occupant.map_or(Ok(None), |occupant| self.take_away(dirent.as_ref(), route, occupant))
    }

    /// Removes a file, moves a live directory to holding, or begins to empty a dead one.
    fn take_away(
        &mut self,
        dirent: Option<&Dirent>,
        route: Route,
        occupant: Occupant,
    ) -> Result<Option<Emptying>, Fault> {
        let known = dirent.cloned().zip(occupant.gfid);
        if occupant.held.kind != Kind::Directory {
            known.iter().try_for_each(|(dirent, _)| self.rescue(dirent, occupant))?;
            self.mirror.ends.destination.remove(&route, occupant.held.kind)?;
            known.iter().try_for_each(|(dirent, _)| self.mirror.state.remove_name(dirent))?;
            return Ok(None);
        }
        if let Some(gfid) = occupant.gfid.filter(|&gfid| self.is_wanted(gfid)) {
            self.move_directory(gfid, &fresh_holding_name().0)?;
            return Ok(None);
        }
        let mut names = self.mirror.ends.destination.list(&route)?;
        if let Some(gfid) = occupant.gfid.filter(|_| !names.is_empty()) {
            self.doom(gfid)?;
            self.secure_announcements()?;
            let inside = |name: &Vec<u8>| Dirent::new(gfid, &name[..]);
            let freed = self.free_plain_names(names.iter().map(inside).collect())?;
            names.retain(|name| !freed.contains(&inside(name)));
        }
        Ok(Some(Emptying { known, route, names }))
    }

    fn remove_emptied(&mut self, Emptying { known, route, .. }: Emptying) -> Result<(), Fault> {
        self.mirror.ends.destination.remove(&route, Kind::Directory)?;
        Ok(known.map_or(Ok(()), |(dirent, _)| self.mirror.state.remove_name(&dirent))?)
    }

    /// Announces that a tree will be emptied. A directory that only lost its handle may turn up
    /// alive after a crash, and the state must not then take its half-emptied copy for whole.
    pub(super) fn doom(&mut self, top: Uuid) -> Result<(), Halt> {
        self.relist_tree(top, |round, gfid| {
            let is_moving_out =
                gfid != top && round.inodes.contains_key(&gfid) && round.is_wanted(gfid);
            let is_news = !is_moving_out && round.doomed.insert(gfid);
            round.has_announced |= is_news;
            is_news
        })
    }

    /// Before a file loses its last name, gives it one in holding if it lives.
    pub(super) fn rescue(&mut self, dirent: &Dirent, occupant: Occupant) -> Result<(), Fault> {
        let Some(gfid) = occupant.gfid else { return Ok(()) };
        if self.is_wanted(gfid) && self.mirror.state.names_of(gfid, 2)?.len() < 2 {
            let (held, held_route) = fresh_holding_name();
            self.mirror.ends.destination.link(&self.route_to(dirent)?, &held_route)?;
            self.mirror.state.add_name(&held, gfid)?;
        }
        Ok(())
    }
}
