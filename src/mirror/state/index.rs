//! Which inode the mirror holds at which name. It is a hint: the destination has the last word.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{State, StateError, gfid_at};
use crate::format::ROOT_GFID;
use crate::mirror::{Area, Dirent, Kind, Part, Route, Stamp};

/// The parent of the names in [`Area::Holding`]. No inode has this GFID.
pub(crate) const HOLDING: Uuid = Uuid::nil();
/// Deeper than this, the parents go round in a circle.
const MAX_DEPTH: usize = 1 << 20;

/// An inode that the mirror holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub kind: Kind,
    pub stamp: Stamp,
    /// The source's version of the content that was copied, where that is certain.
    pub version: Option<u128>,
}

fn name_key(dirent: &Dirent) -> Vec<u8> {
    [dirent.parent.as_bytes(), &dirent.name[..]].concat()
}

fn place_key(gfid: Uuid, dirent: &Dirent) -> Vec<u8> {
    [gfid.as_bytes(), dirent.parent.as_bytes(), &dirent.name[..]].concat()
}

impl State {
    pub fn record(&self, gfid: Uuid) -> Result<Option<Record>, StateError> {
        self.inodes.get(gfid.as_bytes())
    }

    pub fn parts(&self, gfid: Uuid) -> Result<Vec<Part>, StateError> {
        Ok(self.parts.get(gfid.as_bytes())?.unwrap_or_default())
    }

    pub fn set_parts(&mut self, gfid: Uuid, parts: &[Part]) -> Result<(), StateError> {
        if !parts.is_empty() {
            self.parts.set(gfid.as_bytes(), parts.into());
        } else if self.parts.get(gfid.as_bytes())?.is_some() {
            self.parts.remove(gfid.as_bytes());
        }
        Ok(())
    }

    pub fn owner_of(&self, stamp: Stamp) -> Result<Option<Uuid>, StateError> {
        self.stamps.get(&stamp.0.to_be_bytes())
    }

    pub fn child(&self, dirent: &Dirent) -> Result<Option<Uuid>, StateError> {
        self.names.get(&name_key(dirent))
    }

    pub fn children(&self, directory: Uuid) -> Result<Vec<(Vec<u8>, Uuid)>, StateError> {
        self.names.under(directory.as_bytes(), usize::MAX)
    }

    /// At most `limit` of an inode's names. Those in holding come first.
    pub fn names_of(&self, gfid: Uuid, limit: usize) -> Result<Vec<Dirent>, StateError> {
        let rows = self.places.under(gfid.as_bytes(), limit)?;
        rows.iter().map(|(key, ())| Ok(Dirent::new(gfid_at(key)?, &key[16..]))).collect()
    }

    pub fn place_of(&self, gfid: Uuid) -> Result<Option<Dirent>, StateError> {
        Ok(self.names_of(gfid, 1)?.pop())
    }

    /// The inodes after `cursor`, in the order of their GFIDs.
    pub fn inodes_after(
        &self,
        cursor: Uuid,
        limit: usize,
    ) -> Result<Vec<(Uuid, Record)>, StateError> {
        self.inodes.after(cursor, limit)
    }

    /// The names that lead to an inode, from its own upwards; `None` if they reach no top.
    pub fn ancestry(&self, mut gfid: Uuid) -> Result<Option<Vec<Dirent>>, StateError> {
        let mut chain = Vec::new();
        while gfid != ROOT_GFID && gfid != HOLDING {
            let Some(dirent) = self.place_of(gfid)? else { return Ok(None) };
            gfid = dirent.parent;
            chain.push(dirent);
            if chain.len() > MAX_DEPTH {
                return Err(StateError::Corrupt("a directory lies inside itself".into()));
            }
        }
        Ok(Some(chain))
    }

    pub fn route_of(&self, gfid: Uuid) -> Result<Option<Route>, StateError> {
        Ok(self.ancestry(gfid)?.map(|chain| {
            let top = chain.last().map_or(gfid, |dirent| dirent.parent);
            let names: Vec<&[u8]> = chain.iter().rev().map(|dirent| &dirent.name[..]).collect();
            let area = if top == HOLDING { Area::Holding } else { Area::Tree };
            Route { area, path: names.join(&b'/') }
        }))
    }

    pub fn route_to(&self, dirent: &Dirent) -> Result<Option<Route>, StateError> {
        Ok(self.route_of(dirent.parent)?.map(|parent| parent.join(&dirent.name)))
    }

    /// Records an inode, which must then be given a name. If its stamp is new, its old names go.
    pub fn set_record(&mut self, gfid: Uuid, record: Record) -> Result<(), StateError> {
        let old = self.record(gfid)?;
        if old.map(|old| old.stamp) != Some(record.stamp) {
            for stale in old.map(|_| gfid).into_iter().chain(self.owner_of(record.stamp)?) {
                self.forget(stale)?;
            }
            self.stamps.set(&record.stamp.0.to_be_bytes(), gfid);
        }
        if old != Some(record) {
            self.inodes.set(gfid.as_bytes(), record);
        }
        Ok(())
    }

    /// Gives `dirent` to `gfid`. An inode that thereby loses its last name is forgotten.
    pub fn add_name(&mut self, dirent: &Dirent, gfid: Uuid) -> Result<(), StateError> {
        let old = self.displace(dirent, gfid)?;
        old.map_or(Ok(()), |old| self.forget_if_nameless(old))
    }

    /// Gives `dirent` to `gfid`, and returns its last holder, which may now have no name.
    pub fn displace(&mut self, dirent: &Dirent, gfid: Uuid) -> Result<Option<Uuid>, StateError> {
        let old = self.child(dirent)?;
        if old != Some(gfid) {
            old.into_iter().for_each(|old| self.places.remove(&place_key(old, dirent)));
            self.names.set(&name_key(dirent), gfid);
            self.places.set(&place_key(gfid, dirent), ());
        }
        Ok(old.filter(|&old| old != gfid))
    }

    /// Removes a name. An inode that thereby loses its last name is forgotten.
    pub fn remove_name(&mut self, dirent: &Dirent) -> Result<(), StateError> {
        let Some(gfid) = self.child(dirent)? else { return Ok(()) };
        self.detach(dirent, gfid);
        self.forget_if_nameless(gfid)
    }

    pub fn detach(&mut self, dirent: &Dirent, gfid: Uuid) {
        self.names.remove(&name_key(dirent));
        self.places.remove(&place_key(gfid, dirent));
    }

    pub fn forget_if_nameless(&mut self, gfid: Uuid) -> Result<(), StateError> {
        if self.place_of(gfid)?.is_none() { self.forget(gfid) } else { Ok(()) }
    }

    /// Forgets an inode, its names, and whatever has no name outside it.
    pub fn forget(&mut self, gfid: Uuid) -> Result<(), StateError> {
        let mut pending = vec![gfid];
        while let Some(gfid) = pending.pop() {
            self.names_of(gfid, usize::MAX)?.iter().for_each(|dirent| self.detach(dirent, gfid));
            let Some(record) = self.record(gfid)? else { continue };
            self.inodes.remove(gfid.as_bytes());
            self.set_parts(gfid, &[])?;
            self.stamps.remove(&record.stamp.0.to_be_bytes());
            if record.kind == Kind::Directory {
                self.unlisted.remove(gfid.as_bytes());
                for (name, child) in self.children(gfid)? {
                    self.detach(&Dirent::new(gfid, name), child);
                    pending.extend(self.place_of(child)?.is_none().then_some(child));
                }
            }
        }
        Ok(())
    }

    /// Notes that a directory may be moved to `to`. Returns whether that is news.
    pub fn announce_move(&mut self, directory: Uuid, to: &Dirent) -> Result<bool, StateError> {
        let mut targets = self.moves.get(directory.as_bytes())?.unwrap_or_default();
        let is_news = !targets.contains(to);
        if is_news {
            targets.push(to.clone());
            self.moves.set(directory.as_bytes(), targets);
        }
        Ok(is_news)
    }

    /// The announced moves, which are then no longer announced.
    pub fn take_moves(&mut self) -> Result<Vec<(Uuid, Dirent)>, StateError> {
        let mut moves = Vec::new();
        for (key, targets) in self.moves.under(b"", usize::MAX)? {
            self.moves.remove(&key);
            let directory = gfid_at(&key)?;
            moves.extend(targets.into_iter().map(|to| (directory, to)));
        }
        Ok(moves)
    }
}
