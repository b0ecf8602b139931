//! Small numbers for the GFIDs and names of a whole history.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use uuid::Uuid;

pub(crate) use super::inodes::InodeId;
use super::inodes::Inodes;
use crate::format::ROOT_GFID;

/// The number of a name in a directory.
pub(crate) type PlaceId = u32;

pub(crate) const ROOT: InodeId = 0;

#[derive(Debug)]
pub(crate) struct Symbols {
    pub(super) inodes: Inodes,
    /// For each place, its directory and where its name ends in `text`.
    places: Vec<(InodeId, u32)>,
    text: Vec<u8>,
    /// Each directory has its own table of names, so that the few directories that are busy at one
    /// time stay in the CPU cache.
    directories: HashMap<u128, DirectoryNames>,
    /// Randomly seeded, since a client could otherwise choose names that collide.
    pub(super) hasher: DefaultHashBuilder,
}

#[derive(Debug)]
struct DirectoryNames {
    inode: InodeId,
    names: HashTable<(NameHash, PlaceId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NameHash(u32);

impl NameHash {
    #[inline]
    pub fn of(name: &[u8], hasher: &DefaultHashBuilder) -> Self {
        NameHash(hasher.hash_one(name) as u32)
    }

    /// hashbrown uses both the low and the high bits of a 64-bit hash, so both halves must vary.
    fn widened(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

impl Symbols {
    /// Tables that need not grow for a typical log of this size.
    pub(super) fn for_log_of(bytes: usize) -> Self {
        let mut symbols = Symbols {
            inodes: Inodes::with_capacity(bytes / 200),
            places: Vec::with_capacity(bytes / 128),
            text: Vec::with_capacity(bytes / 8),
            directories: HashMap::new(),
            hasher: DefaultHashBuilder::default(),
        };
        symbols.intern_inode(ROOT_GFID);
        symbols
    }

    pub fn inode_count(&self) -> usize {
        self.inodes.gfids.len()
    }

    pub fn place_count(&self) -> usize {
        self.places.len()
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.text.len()
    }

    /// The inodes that are the parent of some name.
    pub(super) fn parents(&self) -> impl Iterator<Item = InodeId> {
        self.directories.values().map(|directory| directory.inode)
    }

    #[inline]
    pub fn gfid(&self, inode: InodeId) -> Uuid {
        self.inodes.gfids[inode as usize]
    }

    #[inline]
    pub fn parent(&self, place: PlaceId) -> InodeId {
        self.places[place as usize].0
    }

    #[inline]
    pub fn name(&self, place: PlaceId) -> &[u8] {
        name_in(&self.places, &self.text, place)
    }

    pub fn inode(&self, gfid: Uuid) -> Option<InodeId> {
        self.inodes.find(gfid)
    }

    /// The places that were ever in a directory.
    pub fn places_in(&self, directory: Uuid) -> impl Iterator<Item = PlaceId> {
        let names = self.directories.get(&directory.as_u128()).map(|it| it.names.iter());
        names.into_iter().flatten().map(|&(_, place)| place)
    }

    #[inline]
    pub(super) fn intern_inode(&mut self, gfid: Uuid) -> InodeId {
        self.inodes.intern(gfid)
    }

    pub(super) fn intern_place(&mut self, parent: Uuid, name: &[u8]) -> PlaceId {
        self.intern_hashed(parent, name, NameHash::of(name, &self.hasher))
    }

    #[inline]
    pub(super) fn intern_hashed(&mut self, parent: Uuid, name: &[u8], hash: NameHash) -> PlaceId {
        let DirectoryNames { inode, names } = match self.directories.get_mut(&parent.as_u128()) {
            Some(directory) => directory,
            None => {
                let new =
                    DirectoryNames { inode: self.intern_inode(parent), names: HashTable::new() };
                self.directories.entry(parent.as_u128()).or_insert(new)
            }
        };
        let is_it = |&(other, place): &(NameHash, PlaceId)| {
            other == hash && name_in(&self.places, &self.text, place) == name
        };
        let slot = names.entry(hash.widened(), is_it, |(hash, _)| hash.widened());
        let (_, id) = *slot.or_insert((hash, self.places.len() as PlaceId)).get();
        if id as usize == self.places.len() {
            self.text.extend_from_slice(name);
            self.places.push((*inode, self.text.len() as u32));
        }
        id
    }
}

#[inline]
fn name_in<'a>(places: &[(InodeId, u32)], text: &'a [u8], place: PlaceId) -> &'a [u8] {
    let start = place.checked_sub(1).map_or(0, |before| places[before as usize].1);
    &text[start as usize..places[place as usize].1 as usize]
}
