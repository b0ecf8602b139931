//! Putting directories where the source has them.
//!
//! A directory's parent is placed before it, up to the top, so no move can make a cycle.

use uuid::Uuid;

use super::{Fault, Occupant, Round, Standing};
use crate::format::ROOT_GFID;
use crate::mirror::state::{Depth, Item, Record};
use crate::mirror::{
    Answer, Body, Dirent, Halt, Kind, Mirror, NewInode, Node, Route, Stamp, raced,
};

/// How long a chain of directories, each in the next one's way, is moved without the holding area.
const MAX_CHAIN: usize = 16;

impl Round<'_> {
    pub(super) fn place_directories(&mut self) -> Result<(), Halt> {
        self.standings.insert(ROOT_GFID, Standing::Ready);
        self.place_plain_directories()?;
        self.announce_ahead()?;
        for at in 0..self.names.len() {
            let parent = self.names.keys()[at].parent;
            match self.names[at].answer {
                Some(Answer::Present(Node { gfid, kind: Kind::Directory })) => {
                    self.place(gfid, 0)?;
                    if self.inodes[&gfid].places[0] != at || gfid == ROOT_GFID {
                        let error = raced("the source has this directory under two names");
                        self.fail(Item::Name(self.dirent(at)), &error)?;
                    }
                }
                Some(Answer::Present(_) | Answer::Absent) => self.place(parent, 0)?,
                // What was touched in it cannot be asked about now, so all of it will be.
                Some(Answer::NoParent) if self.mirror.state.record(parent)?.is_some() => {
                    self.mirror.mark_unlisted(parent, Depth::All, self.oldest.since)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Announces all that can be foreseen, so that one commit serves for it.
    fn announce_ahead(&mut self) -> Result<(), Halt> {
        for at in 0..self.inodes.len() {
            let (gfid, inode) = (self.inodes.keys()[at], &self.inodes[at]);
            if gfid == ROOT_GFID || inode.kind.is_some_and(|kind| kind != Kind::Directory) {
                continue;
            }
            let target = self.source_place(gfid);
            let state = &mut self.mirror.state;
            if state.record(gfid)?.is_none_or(|record| record.kind != Kind::Directory) {
                continue;
            }
            match target {
                Some(to)
                    if state.child(&to)? != Some(gfid) && state.record(to.parent)?.is_some() =>
                {
                    self.has_announced |= state.announce_move(gfid, &to)?;
                }
                None if !self.is_wanted(gfid) => self.doom(gfid)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn source_place(&self, directory: Uuid) -> Option<Dirent> {
        Some(self.dirent(*self.inodes.get(&directory)?.places.first()?))
    }

    /// Gives `directory` and its ancestors a standing. `depth` counts the moves that wait for this.
    fn place(&mut self, directory: Uuid, depth: usize) -> Result<(), Halt> {
        let (mut chain, mut next) = (Vec::new(), Some(directory));
        while let Some(gfid) = next.filter(|gfid| !self.standings.contains_key(gfid)) {
            self.standings.insert(gfid, Standing::Placing);
            chain.push(gfid);
            next = self.source_place(gfid).map(|dirent| dirent.parent);
        }
        // Its new place lies below a move that is waiting for it. Its turn comes later.
        if depth > 0 && next.is_some_and(|gfid| self.standings[&gfid] == Standing::Placing) {
            chain.iter().for_each(|gfid| _ = self.standings.remove(gfid));
            return Ok(());
        }
        for gfid in chain.into_iter().rev() {
            let standing = self.place_below_parent(gfid, depth)?;
            self.standings.insert(gfid, standing);
        }
        Ok(())
    }

    fn place_below_parent(&mut self, directory: Uuid, depth: usize) -> Result<Standing, Halt> {
        let otherwise = match self.source_place(directory) {
            None => Standing::Lost,
            Some(to) => match self.standings[&to.parent] {
                Standing::Ready => {
                    let result = self.put(directory, &to, depth);
                    match self.or_fail(Item::Name(to), result)? {
                        Some(standing) => return Ok(standing),
                        None => Standing::Failed,
                    }
                }
                Standing::Excluded => {
                    self.inodes[&directory].is_unwanted = true;
                    return Ok(Standing::Excluded);
                }
                Standing::Failed => Standing::Failed,
                Standing::Lost | Standing::Placing => {
                    self.fail(Item::Name(to), &raced("its directory has moved"))?;
                    Standing::Lost
                }
            },
        };
        // What is in it can still be kept up to date where it stands.
        let holder = self.holder(directory);
        let holder = self.or_fail(Item::Inode(directory), holder)?;
        if holder.is_none() {
            // The round passes over the names in it, and it will not be made anew, with a listing.
            self.relist(directory)?;
        }
        Ok(if holder.flatten().is_some() { Standing::Ready } else { otherwise })
    }

    fn put(&mut self, directory: Uuid, to: &Dirent, depth: usize) -> Result<Standing, Fault> {
        let route = self.route_to(to)?;
        if self
            .mirror
            .rules
            .excludes
            .match_node(&route.path, Node { gfid: directory, kind: Kind::Directory })
        {
            self.inodes[&directory].is_unwanted = true;
            self.leave_out(to, directory)?;
            return Ok(Standing::Excluded);
        }
        let mut occupant = self.occupant(to, &route)?;
        match occupant {
            Some(Occupant { gfid: Some(gfid), .. }) if gfid == directory => {
                return Ok(Standing::Ready);
            }
            Some(Occupant { gfid: Some(other), held })
                if held.kind == Kind::Directory
                    && depth < MAX_CHAIN
                    && self.source_place(other).is_some() =>
            {
                self.place(other, depth + 1)?;
                occupant = self.occupant(to, &self.route_to(to)?)?;
            }
            _ => {}
        }
        if let Some(occupant @ Occupant { held, gfid }) = occupant {
            let is_spare =
                gfid.is_none_or(|it| self.mirror.rules.ignores_deletes && !self.is_wanted(it));
            let fits = !self.mirror.rules.destination.keeps_gfids || held.stamp == directory.into();
            if held.kind == Kind::Directory && is_spare && fits && self.holder(directory)?.is_none()
            {
                self.mirror.ends.destination.adopt(&self.route_to(to)?, held.stamp, directory)?;
                self.mirror.state.remove_name(to)?;
                self.record_directory(directory, to, held.stamp)?;
                return Ok(Standing::Ready);
            }
            self.evict(to, occupant)?;
        }
        if self.holder(directory)?.is_some() {
            self.move_directory(directory, to)?;
            self.note_new_path(directory)?;
            return Ok(Standing::Ready);
        }
        let new = NewInode::bare(directory, 0, &Body::Directory);
        let stamp = self.mirror.ends.destination.make(&self.route_to(to)?, new)?;
        self.record_directory(directory, to, stamp)?;
        Ok(Standing::Ready)
    }

    pub(super) fn record_directory(
        &mut self,
        directory: Uuid,
        at: &Dirent,
        stamp: Stamp,
    ) -> Result<(), Halt> {
        let state = &mut self.mirror.state;
        state.set_record(directory, Record { kind: Kind::Directory, stamp, version: None })?;
        state.add_name(at, directory)?;
        Ok(self.mirror.mark_unlisted(directory, Depth::Unknown, self.oldest.since)?)
    }

    /// Where the mirror really has a directory.
    fn holder(&mut self, directory: Uuid) -> Result<Option<(Dirent, Route)>, Fault> {
        let Some(dirent) = self.mirror.state.place_of(directory)? else { return Ok(None) };
        let route = self.route_to(&dirent)?;
        let is_there = self.occupant(&dirent, &route)?.is_some_and(|it| it.gfid == Some(directory));
        Ok(is_there.then_some((dirent, route)))
    }

    /// `to` must be free.
    pub(super) fn move_directory(&mut self, directory: Uuid, to: &Dirent) -> Result<(), Fault> {
        let (from, old_route) = self.holder(directory)?.ok_or_else(|| raced("it has moved"))?;
        let new_route = self.route_to(to)?;
        let above = self.mirror.state.ancestry(to.parent)?.unwrap_or_default();
        if above.contains(&from) {
            return Err(raced("it would lie inside itself").into());
        }
        self.has_announced |= self.mirror.state.announce_move(directory, to)?;
        self.secure_announcements()?;
        self.mirror.ends.destination.rename(&old_route, &new_route)?;
        self.mirror.state.detach(&from, directory);
        Ok(self.mirror.state.add_name(to, directory)?)
    }

    /// What was excluded below a directory's old path may be wanted below its new one.
    pub(in crate::mirror) fn note_new_path(&mut self, directory: Uuid) -> Result<(), Halt> {
        let matters = self.mirror.rules.excludes.depend_on_path();
        self.relist_tree(directory, |_, _| matters)
    }

    /// Has every name in a directory looked at again.
    fn relist(&mut self, directory: Uuid) -> Result<(), Halt> {
        let listing = Item::Listing(directory);
        // A listing that has failed will be tried again in its own time. Were it asked for now, a
        // directory that cannot be read or removed would keep the walk open for ever.
        if self.mirror.waiting(&listing)?.is_some() && !self.mirror.state.is_unlisted(directory)? {
            return self.mirror.backdate(&listing, self.oldest.since);
        }
        Ok(self.mirror.mark_unlisted(directory, Depth::All, self.oldest.since)?)
    }

    /// Marks `top` as unlisted, and each directory below it, as far down as `enters` says.
    pub(super) fn relist_tree(
        &mut self,
        top: Uuid,
        mut enters: impl FnMut(&mut Self, Uuid) -> bool,
    ) -> Result<(), Halt> {
        let mut pending = vec![top];
        while let Some(gfid) = pending.pop() {
            let record = self.mirror.state.record(gfid)?;
            if record.is_some_and(|record| record.kind == Kind::Directory) && enters(self, gfid) {
                self.relist(gfid)?;
                pending
                    .extend(self.mirror.state.children(gfid)?.into_iter().map(|(_, child)| child));
            }
        }
        Ok(())
    }

    pub(super) fn finish_directories(&mut self) -> Result<(), Halt> {
        let mut jobs = Vec::new();
        for &gfid in self.inodes.keys() {
            let state = &self.mirror.state;
            if self.standings.get(&gfid) == Some(&Standing::Ready)
                && let Some((record, route)) = state.record(gfid)?.zip(state.route_of(gfid)?)
            {
                jobs.push((gfid, record.stamp, route));
            }
        }
        let Mirror { ends, state, rules, .. } = &*self.mirror;
        let hints = |gfid| state.place_of(gfid).ok().flatten();
        let results = rules.map_wide(&jobs, |(gfid, stamp, route)| {
            let inode = ends.source.open(Node { gfid: *gfid, kind: Kind::Directory }, &hints)?;
            let mut inode = inode.ok_or_else(|| raced("it has moved"))?;
            rules.limit_to_scope(Kind::Directory, &mut inode.attributes);
            rules.set_attributes(&*ends.destination, (route, *stamp), &inode.attributes)
        });
        for ((gfid, ..), result) in jobs.into_iter().zip(results) {
            self.or_fail(Item::Inode(gfid), result.map_err(Fault::Item))?;
        }
        Ok(())
    }
}
