//! Making, moving and linking inodes, and setting their metadata, each after its records.

use std::io;

use rustix::io::Errno;

use super::format::{self, Entry, Record};
use super::recorder::{Recorder, key_of, split};
use crate::backends::posix::has_attributes;
use crate::mirror::{Area, Attributes, Body, Kind, NewInode, Route, Stamp, fresh_holding_name};

fn kind_of(body: &Body) -> Kind {
    match body {
        Body::Directory => Kind::Directory,
        Body::File { .. } => Kind::File,
        Body::Symlink(_) => Kind::Symlink,
        Body::Special(_) => Kind::Special,
    }
}

impl Recorder {
    /// Runs a change, once its records are durable if it `must_wait`.
    pub fn change<T>(
        &self,
        must_wait: bool,
        change: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if must_wait {
            self.flush()?;
        }
        let result = change();
        self.note_change();
        result
    }

    pub fn note_made(&self, route: &Route, stamp: Stamp) {
        if self.keeps_all() {
            let memory = &mut *self.memory();
            if split(route).is_some() { &mut memory.fresh } else { &mut memory.unseen }
                .insert(stamp);
        }
    }

    /// An inode that gets a name in the tree is in the next checkpoint.
    fn note_seen(&self, stamp: Stamp, at: &Route) {
        let memory = &mut *self.memory();
        if split(at).is_some() && memory.unseen.remove(&stamp) {
            memory.fresh.insert(stamp);
        }
    }

    pub fn make(&self, route: &Route, mut new: NewInode<'_>) -> io::Result<Stamp> {
        let must_wait = self.note_name(route)?;
        if self.vault.properties().keeps_gfids {
            let kept_in = self.archive().kept_gfids.get(&Stamp::from(new.gfid)).copied();
            if let Some(found) = self.find_gfid(&new, kept_in)? {
                let result = self.make_from(&found, route, new);
                match (kept_in, &result) {
                    (Some(_), Ok(_)) => {
                        _ = self.archive().kept_gfids.remove(&Stamp::from(new.gfid))
                    }
                    (None, Err(_)) if !matches!(new.body, Body::Directory) => {
                        self.vault.remove(&found, Kind::File).ok();
                    }
                    _ => {}
                }
                return result;
            }
            new.is_unheld |= self.keeps_all();
        }
        let stamp = self.change(must_wait, || self.vault.make(route, new))?;
        self.note_made(route, stamp);
        Ok(stamp)
    }

    /// A GFID cannot be there twice. The vault would reuse the inode that has it, with no record.
    fn find_gfid(&self, new: &NewInode<'_>, kept_in: Option<u64>) -> io::Result<Option<Route>> {
        if let Some(kept) = kept_in.map(|number| format::kept(number, new.gfid.into())) {
            if self.vault.look(&kept)?.is_some() {
                return Ok(Some(kept));
            }
            self.archive().kept_gfids.remove(&Stamp::from(new.gfid));
        }
        if new.is_unheld || !self.keeps_all() {
            return Ok(None);
        }
        self.vault.find_gfid(new.gfid, kind_of(new.body), &fresh_holding_name().1)
    }

    /// Makes an inode out of the one with its GFID, which is at `found`.
    fn make_from(&self, found: &Route, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let stamp = new.gfid.into();
        if self.vault.look(route)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        match new.body {
            Body::Directory => self.rename(found, route)?,
            Body::File { size, content, .. } => {
                let whole = 0..*size;
                let within = std::slice::from_ref(&whole);
                self.overwrite((found, stamp), (*size, &**content), within, new.attributes)?;
                self.note_seen(stamp, route);
                if self.is_recording() {
                    self.note(Record::Moved(stamp, Kind::File, route.clone()), false);
                }
                self.change(self.note_name(route)?, || self.vault.rename(found, route))?;
            }
            // The record holds all that there is of it.
            _ => {
                let must_wait = self.note_inode(found, stamp)? | self.note_name(route)?;
                self.change(must_wait, || {
                    self.vault.remove(found, kind_of(new.body))?;
                    self.vault.make(route, NewInode { is_unheld: false, ..new })
                })?;
            }
        }
        Ok(stamp)
    }

    pub fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        let set = || self.vault.set_attributes(route, stamp, to);
        if !self.keeps_all() || has_attributes(&self.vault.attributes(route)?, to) {
            return set();
        }
        self.change(self.note_inode(route, stamp)?, set)
    }

    pub fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        if self.keeps_all() && from.area == Area::Holding {
            self.vault.look(from)?.into_iter().for_each(|held| self.note_seen(held.stamp, to));
        }
        self.change(self.note_name(to)?, || self.vault.link(from, to))
    }

    pub fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        let mut must_wait = self.note_name(from)? | self.note_name(to)?;
        if to.area == Area::Holding && split(to).is_none() {
            let held = Entry::Held { name: to.path.clone(), from: from.clone() };
            self.memory().unwritten.entries.push(held);
        }
        let moved = if self.keeps_all() { self.vault.look(from)? } else { None };
        if let Some(moved) = moved {
            self.note_seen(moved.stamp, to);
            let is_directory = moved.kind == Kind::Directory;
            if is_directory {
                self.memory().directories.clear();
                // Its mode may be changed to allow the move.
                must_wait |= self.note_inode(from, moved.stamp)?;
            }
            if self.is_recording() && !self.memory().is_new(moved.stamp) {
                self.note(Record::Moved(moved.stamp, moved.kind, to.clone()), is_directory);
            }
        }
        let is_departing = self.memory().departing.contains_key(&key_of(to));
        self.change(must_wait, || match self.keeps_all() || is_departing {
            true => self.replace(from, to),
            false => self.vault.rename(from, to),
        })
    }
}
