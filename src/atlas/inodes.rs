//! The table from GFID to number.
//!
//! The table is far larger than the CPU cache and GFIDs are random, so nearly every lookup misses
//! the cache. This table can prefetch the slots for many GFIDs at once, which a general hash table
//! cannot.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use uuid::Uuid;

/// The number of an inode, in the order of first mention.
pub(crate) type InodeId = u32;

/// How many entries to prefetch at once. With many more, the first would be evicted before use.
pub(crate) const PREFETCH_COUNT: usize = 256;
const EMPTY: HashSlot = HashSlot { hash: 0, id: InodeId::MAX };

#[derive(Debug)]
pub(super) struct Inodes {
    pub gfids: Vec<Uuid>,
    /// Linear probing, at most three quarters full.
    slots: Vec<HashSlot>,
    /// Randomly seeded, since a client could otherwise choose GFIDs that collide.
    hasher: DefaultHashBuilder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct HashSlot {
    hash: u32,
    id: InodeId,
}

impl Inodes {
    pub fn with_capacity(count: usize) -> Self {
        let slots = vec![EMPTY; count * 4 / 3 + 4];
        Inodes { gfids: Vec::with_capacity(count), slots, hasher: DefaultHashBuilder::default() }
    }

    pub fn find(&self, gfid: Uuid) -> Option<InodeId> {
        Some(self.slots[self.probe(gfid, self.hash(gfid))])
            .filter(|&it| it != EMPTY)
            .map(|it| it.id)
    }

    pub fn intern(&mut self, gfid: Uuid) -> InodeId {
        self.make_room(1);
        self.insert(gfid, self.hash(gfid))
    }

    pub fn intern_all(&mut self, gfids: &[Uuid]) -> Vec<InodeId> {
        self.make_room(gfids.len());
        let hashes: Vec<u32> = gfids.iter().map(|&gfid| self.hash(gfid)).collect();
        let mut ids = Vec::with_capacity(gfids.len());
        for (gfids, hashes) in gfids.chunks(PREFETCH_COUNT).zip(hashes.chunks(PREFETCH_COUNT)) {
            // Prefetch the slots, then the GFIDs that they point to. These loops do not branch on
            // what they load, so their cache misses overlap.
            let homes = || hashes.iter().map(|&hash| (hash, self.slots[self.home(hash)]));
            std::hint::black_box(homes().fold(0, |all, (_, slot)| all ^ slot.id));
            let likely = homes().map(|(hash, slot)| slot.id * u32::from(slot.hash == hash));
            let likely = likely.filter_map(|id| self.gfids.get(id as usize));
            std::hint::black_box(likely.fold(0, |all, gfid| all ^ gfid.as_bytes()[0]));
            ids.extend(gfids.iter().zip(hashes).map(|(&gfid, &hash)| self.insert(gfid, hash)));
        }
        ids
    }

    #[inline]
    fn hash(&self, gfid: Uuid) -> u32 {
        (self.hasher.hash_one(gfid.as_u128()) >> 32) as u32
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 32) as usize
    }

    /// The slot that holds `gfid`, or the empty one that would.
    #[inline]
    fn probe(&self, gfid: Uuid, hash: u32) -> usize {
        debug_assert!(self.gfids.len() < self.slots.len(), "only an empty slot ends a miss");
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot == EMPTY || (slot.hash == hash && self.gfids[slot.id as usize] == gfid) {
                return at;
            }
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
    }

    #[inline]
    fn insert(&mut self, gfid: Uuid, hash: u32) -> InodeId {
        let at = self.probe(gfid, hash);
        if self.slots[at] == EMPTY {
            self.slots[at] = HashSlot { hash, id: self.gfids.len() as InodeId };
            self.gfids.push(gfid);
        }
        self.slots[at].id
    }

    fn make_room(&mut self, more: usize) {
        let needed = self.gfids.len() + more;
        if needed * 4 >= self.slots.len() * 3 {
            let old = std::mem::replace(&mut self.slots, vec![EMPTY; needed * 8 / 3 + 4]);
            for slot in old.into_iter().filter(|&slot| slot != EMPTY) {
                let at = self.probe(self.gfids[slot.id as usize], slot.hash);
                self.slots[at] = slot;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_last_while_the_table_grows() {
        let (mut inodes, gfid) = (Inodes::with_capacity(0), |it: u32| Uuid::from_u128(it.into()));
        for count in [1, 2, 700, 100_000] {
            let all: Vec<Uuid> = (0..count).chain(0..count).map(gfid).collect();
            assert!(inodes.intern_all(&all).into_iter().eq((0..count).chain(0..count)));
            assert_eq!(inodes.find(gfid(count)), None);
            assert_eq!(
                (inodes.intern(gfid(count)), inodes.find(gfid(count))),
                (count, Some(count))
            );
        }
    }
}
