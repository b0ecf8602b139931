//! The index: which inode the mirror holds at which name.
//!
//! It is only a hint. Before a copy is moved, written or removed, its stamp is checked.

use uuid::Uuid;

use super::database::Store;
use super::error::StoreError;
use super::table::gfid_at;
use super::v1::FORGETTING;
use crate::format::ROOT_GFID;
use crate::mirror::model::{Area, Dirent, HOLDING, Indexed, Kind, Part, Route, Stamp};
use crate::mirror::pending::Task;

/// Deeper than this, the parents go round in a circle.
const MAX_DEPTH: usize = 1 << 20;
/// How many of a directory's names are forgotten between two chances to commit.
const FORGOTTEN_AT_ONCE: usize = 16_384;

fn name_key(dirent: &Dirent) -> Vec<u8> {
    [dirent.parent.as_bytes(), &dirent.name[..]].concat()
}

fn place_key(gfid: Uuid, dirent: &Dirent) -> Vec<u8> {
    [gfid.as_bytes(), dirent.parent.as_bytes(), &dirent.name[..]].concat()
}

impl Store {
    pub fn record(&self, gfid: Uuid) -> Result<Option<Indexed>, StoreError> {
        self.inodes.get(gfid.as_bytes())
    }

    pub fn name_count(&self) -> Result<u64, StoreError> {
        Ok(self.names.committed_rows()?.saturating_add_signed(self.new_names))
    }

    pub fn parts(&self, gfid: Uuid) -> Result<Vec<Part>, StoreError> {
        Ok(self.parts.get(gfid.as_bytes())?.unwrap_or_default())
    }

    pub fn set_parts(&mut self, gfid: Uuid, parts: &[Part]) -> Result<(), StoreError> {
        if !parts.is_empty() {
            self.parts.set(gfid.as_bytes(), parts.into());
        } else if self.parts.get(gfid.as_bytes())?.is_some() {
            self.parts.remove(gfid.as_bytes());
        }
        Ok(())
    }

    pub fn owner_of(&self, stamp: Stamp) -> Result<Option<Uuid>, StoreError> {
        self.stamps.get(&stamp.0.to_be_bytes())
    }

    pub fn child(&self, dirent: &Dirent) -> Result<Option<Uuid>, StoreError> {
        self.names.get(&name_key(dirent))
    }

    pub fn children(&self, directory: Uuid) -> Result<Vec<(Vec<u8>, Uuid)>, StoreError> {
        self.names.under(directory.as_bytes(), usize::MAX)
    }

    /// At most `limit` of an inode's names. Those in holding come first.
    pub fn names_of(&self, gfid: Uuid, limit: usize) -> Result<Vec<Dirent>, StoreError> {
        let rows = self.places.under(gfid.as_bytes(), limit)?;
        rows.iter().map(|(key, ())| Ok(Dirent::new(gfid_at(key)?, &key[16..]))).collect()
    }

    pub fn place_of(&self, gfid: Uuid) -> Result<Option<Dirent>, StoreError> {
        Ok(self.names_of(gfid, 1)?.pop())
    }

    /// The inodes after `cursor`, in the order of their GFIDs.
    pub fn inodes_after(
        &self,
        cursor: Uuid,
        limit: usize,
    ) -> Result<Vec<(Uuid, Indexed)>, StoreError> {
        self.inodes.after(cursor, limit)
    }

    /// The names that lead to an inode, from its own upwards; `None` if they reach no top.
    pub fn ancestry(&self, mut gfid: Uuid) -> Result<Option<Vec<Dirent>>, StoreError> {
        let mut chain = Vec::new();
        while gfid != ROOT_GFID && gfid != HOLDING {
            let Some(dirent) = self.place_of(gfid)? else { return Ok(None) };
            gfid = dirent.parent;
            chain.push(dirent);
            if chain.len() > MAX_DEPTH {
                return Err(StoreError::Corrupt("a directory lies inside itself".into()));
            }
        }
        Ok(Some(chain))
    }

    pub fn route_of(&self, gfid: Uuid) -> Result<Option<Route>, StoreError> {
        Ok(self.ancestry(gfid)?.map(|chain| {
            let top = chain.last().map_or(gfid, |dirent| dirent.parent);
            let names: Vec<&[u8]> = chain.iter().rev().map(|dirent| &dirent.name[..]).collect();
            let area = if top == HOLDING { Area::Holding } else { Area::Tree };
            Route { area, path: names.join(&b'/') }
        }))
    }

    pub fn route_to(&self, dirent: &Dirent) -> Result<Option<Route>, StoreError> {
        Ok(self.route_of(dirent.parent)?.map(|parent| parent.join(&dirent.name)))
    }

    /// Records an inode, which must then be given a name. If its stamp is new, its old names go.
    pub fn set_record(&mut self, gfid: Uuid, record: Indexed) -> Result<(), StoreError> {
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
    pub fn add_name(&mut self, dirent: &Dirent, gfid: Uuid) -> Result<(), StoreError> {
        let old = self.displace(dirent, gfid)?;
        old.map_or(Ok(()), |old| self.forget_if_nameless(old))
    }

    /// Gives `dirent` to `gfid`, and returns its last holder, which may now have no name.
    pub fn displace(&mut self, dirent: &Dirent, gfid: Uuid) -> Result<Option<Uuid>, StoreError> {
        let old = self.child(dirent)?;
        if old != Some(gfid) {
            old.into_iter().for_each(|old| self.places.remove(&place_key(old, dirent)));
            self.names.set(&name_key(dirent), gfid);
            self.new_names += i64::from(old.is_none());
            self.places.set(&place_key(gfid, dirent), ());
        }
        Ok(old.filter(|&old| old != gfid))
    }

    /// Removes a name. An inode that thereby loses its last name is forgotten.
    pub fn remove_name(&mut self, dirent: &Dirent) -> Result<(), StoreError> {
        let Some(gfid) = self.child(dirent)? else { return Ok(()) };
        self.detach(dirent, gfid);
        self.forget_if_nameless(gfid)
    }

    pub fn detach(&mut self, dirent: &Dirent, gfid: Uuid) {
        self.names.remove(&name_key(dirent));
        self.new_names -= 1;
        self.places.remove(&place_key(gfid, dirent));
    }

    /// A search passes over each name that was removed since the last commit. So it begins where the
    /// last one ended, or removing a file's many links would take the square of their number.
    fn has_name(&mut self, gfid: Uuid) -> Result<bool, StoreError> {
        let mut found = None;
        for start in self.next_places.get(&gfid).map(Vec::as_slice).into_iter().chain([&[][..]]) {
            if found.is_none() {
                self.places.scan(gfid.as_bytes(), start, |key, ()| {
                    found = Some(key.to_vec());
                    false
                })?;
            }
        }
        Ok(found.map(|key| self.next_places.insert(gfid, key)).is_some())
    }

    pub fn forget_if_nameless(&mut self, gfid: Uuid) -> Result<(), StoreError> {
        if self.has_name(gfid)? { Ok(()) } else { self.forget(gfid) }
    }

    /// Forgets an inode, its names, and whatever has no name outside it. A tree can have more rows
    /// than fit in memory, so this may commit on the way.
    pub fn forget(&mut self, gfid: Uuid) -> Result<(), StoreError> {
        if self.forget_inode(gfid)? { self.forget_children(vec![gfid]) } else { Ok(()) }
    }

    /// Goes on with a tree that was half forgotten at the last commit.
    pub fn finish_forgetting(&mut self) -> Result<(), StoreError> {
        self.note(&FORGETTING)?.map_or(Ok(()), |directories| self.forget_children(directories))
    }

    /// Returns whether it was a directory.
    fn forget_inode(&mut self, gfid: Uuid) -> Result<bool, StoreError> {
        self.names_of(gfid, usize::MAX)?.iter().for_each(|dirent| self.detach(dirent, gfid));
        let Some(record) = self.record(gfid)? else { return Ok(false) };
        self.inodes.remove(gfid.as_bytes());
        self.set_parts(gfid, &[])?;
        self.stamps.remove(&record.stamp.0.to_be_bytes());
        self.pending.remove(&Task::Listing(gfid));
        Ok(record.kind == Kind::Directory)
    }

    fn forget_children(&mut self, mut directories: Vec<Uuid>) -> Result<(), StoreError> {
        while let Some(directory) = directories.pop() {
            let children = self.names.under(directory.as_bytes(), FORGOTTEN_AT_ONCE)?;
            directories.extend((children.len() == FORGOTTEN_AT_ONCE).then_some(directory));
            for (name, child) in children {
                self.detach(&Dirent::new(directory, name), child);
                if !self.has_name(child)? && self.forget_inode(child)? {
                    directories.push(child);
                }
            }
            if self.is_heavy() && !directories.is_empty() {
                self.set_note(&FORGETTING, &directories)?;
                self.commit()?;
            }
        }
        self.remove_note(&FORGETTING)
    }

    /// Notes that a directory may be moved to `to`, so that a restart can find it there. Returns
    /// whether that is news, which must be committed before the move.
    pub fn announce_move(&mut self, directory: Uuid, to: &Dirent) -> Result<bool, StoreError> {
        let mut targets = self.moves.get(directory.as_bytes())?.unwrap_or_default();
        let is_news = !targets.contains(to);
        if is_news {
            targets.push(to.clone());
            self.moves.set(directory.as_bytes(), targets);
        }
        Ok(is_news)
    }

    /// The announced moves, which are then no longer announced.
    pub fn take_moves(&mut self) -> Result<Vec<(Uuid, Dirent)>, StoreError> {
        let mut moves = Vec::new();
        for (key, targets) in self.moves.under(b"", usize::MAX)? {
            self.moves.remove(&key);
            let directory = gfid_at(&key)?;
            moves.extend(targets.into_iter().map(|to| (directory, to)));
        }
        Ok(moves)
    }
}
