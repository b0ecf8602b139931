//! A bounded run of records, with each GFID and each name stored once.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use uuid::Uuid;

use super::id::Id;
use crate::format::{Change, Entry, Fop, Name, Ownership, Place, Record};
use crate::journal::Origin;

/// An index into [`Batch::inodes`].
pub(super) type InodeIndex = Id;
/// An index into [`Batch::places`].
pub(super) type PlaceIndex = Id;

/// Records in the order of the log, copied out of it. Its memory use is proportional to the size of
/// the records pushed.
#[derive(Debug, Default)]
pub struct Batch {
    pub(super) inodes: Vec<BatchInode>,
    pub(super) places: Vec<StoredPlace>,
    pub(super) entries: Vec<Op>,
    pub(super) origins: Vec<Arc<Origin>>,
    text: Vec<u8>,
    inode_ids: HashTable<Id>,
    place_ids: HashTable<Id>,
    /// Randomly seeded, since a client could otherwise choose GFIDs and names that collide.
    hasher: DefaultHashBuilder,
    /// For each record, the index of its origin and its offset there.
    sources: Vec<(Id, u64)>,
    /// The last record's inode. Neighbouring records tend to share one, which saves a hash lookup.
    last_inode: InodeIndex,
}

/// A record's number in its batch, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RecordNumber(NonZeroU32);

#[derive(Debug)]
pub(super) struct BatchInode {
    pub gfid: Uuid,
    pub first: RecordNumber,
    pub data: Option<RecordNumber>,
    pub meta: Option<(RecordNumber, Option<Fop>)>,
    pub has_entry: bool,
    pub is_parent: bool,
    seen_as_directory: bool,
    seen_as_other: bool,
}

#[derive(Debug)]
pub(super) struct StoredPlace {
    parent: InodeIndex,
    name: Range<usize>,
    pub first: RecordNumber,
}

/// An ENTRY record.
#[derive(Clone, Debug)]
pub(super) struct Op {
    pub fop: Fop,
    pub inode: InodeIndex,
    pub action: Action,
    pub ownership: Option<Ownership>,
    path: Range<usize>,
    pub record_number: RecordNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    Add { to: PlaceIndex },
    Move { from: PlaceIndex, to: PlaceIndex },
    Remove { from: PlaceIndex },
}

impl Action {
    pub fn places(self) -> impl Iterator<Item = PlaceIndex> {
        let (first, second) = match self {
            Action::Add { to: only } | Action::Remove { from: only } => (only, None),
            Action::Move { from, to } => (from, Some(to)),
        };
        std::iter::once(first).chain(second)
    }
}

impl BatchInode {
    /// Also true if the type is unknown, as for an inode that has only RENAME records.
    pub fn may_be_directory(&self) -> bool {
        self.seen_as_directory || self.is_parent || !self.seen_as_other
    }
}

impl Batch {
    /// A batch that need not grow for a typical log of this size.
    pub(crate) fn for_log_of(bytes: usize) -> Self {
        let (records, inodes, names) = (bytes / 64, bytes / 96, bytes / 128);
        Batch {
            inodes: Vec::with_capacity(inodes),
            places: Vec::with_capacity(names),
            entries: Vec::with_capacity(names),
            text: Vec::with_capacity(bytes / 8),
            inode_ids: HashTable::with_capacity(inodes),
            place_ids: HashTable::with_capacity(names),
            sources: Vec::with_capacity(records),
            ..Batch::default()
        }
    }

    /// Adds the next record of the log.
    #[inline(always)]
    pub fn push(&mut self, origin: &Arc<Origin>, record: &Record<'_>) {
        if !self.origins.last().is_some_and(|last| Arc::ptr_eq(last, origin)) {
            self.origins.push(origin.clone());
        }
        let record_number = RecordNumber(NonZeroU32::MIN.saturating_add(self.sources.len() as u32));
        self.sources.push((Id::at(self.origins.len() - 1), record.offset));
        if self.inodes.get(self.last_inode.index()).is_none_or(|last| last.gfid != record.gfid) {
            self.last_inode = self.intern_inode(record.gfid, record_number);
        }
        let id = self.last_inode;
        let inode = &mut self.inodes[id];
        match &record.change {
            Change::Data => {
                inode.data.get_or_insert(record_number);
                inode.seen_as_other = true;
            }
            Change::Meta(meta) => _ = inode.meta.get_or_insert((record_number, meta.fop)),
            Change::Entry(entry) => self.push_entry(id, entry, record_number),
        }
    }

    /// How many records were pushed.
    pub fn records(&self) -> u64 {
        self.sources.len() as u64
    }

    #[inline(always)]
    fn push_entry(&mut self, id: InodeIndex, entry: &Entry<'_>, record_number: RecordNumber) {
        let inode = &mut self.inodes[id];
        inode.has_entry = true;
        match entry {
            Entry::Mkdir { .. } | Entry::Rmdir { .. } => inode.seen_as_directory = true,
            Entry::Rename { .. } => {}
            _ => inode.seen_as_other = true,
        }
        let place = self.intern_place(entry.place(), record_number);
        let action = match *entry {
            Entry::Rename { to, .. } => {
                Action::Move { from: place, to: self.intern_place(to, record_number) }
            }
            Entry::Unlink { .. } | Entry::Rmdir { .. } => Action::Remove { from: place },
            _ => Action::Add { to: place },
        };
        let path = entry.deleted_path().map_or(0..0, |path| store(&mut self.text, &path.bytes()));
        let (fop, ownership) = (entry.fop(), entry.ownership());
        self.entries.push(Op { fop, inode: id, action, ownership, path, record_number });
    }

    #[inline(always)]
    fn intern_inode(&mut self, gfid: Uuid, first: RecordNumber) -> InodeIndex {
        let Batch { inodes, inode_ids, hasher, .. } = self;
        let hash = |gfid: Uuid| hasher.hash_one(gfid.as_u128());
        let (own_hash, id) = (hash(gfid), Id::at(inodes.len()));
        // `find` and `insert_unique` are inlined, and `HashTable::entry` is not.
        if let Some(&known) = inode_ids.find(own_hash, |&id| inodes[id].gfid == gfid) {
            return known;
        }
        inode_ids.insert_unique(own_hash, id, |&id| hash(inodes[id].gfid));
        inodes.push(BatchInode {
            gfid,
            first,
            data: None,
            meta: None,
            has_entry: false,
            is_parent: false,
            seen_as_directory: false,
            seen_as_other: false,
        });
        id
    }

    #[inline(always)]
    fn intern_place(&mut self, place: Place<'_>, first: RecordNumber) -> PlaceIndex {
        let parent = self.intern_inode(place.parent, first);
        self.inodes[parent].is_parent = true;
        let Batch { places, place_ids, hasher, text, .. } = self;
        let name = place.name.bytes();
        let key_of = |&id: &Id| (places[id].parent, &text[places[id].name.clone()]);
        let (hash, id) = (hasher.hash_one((parent, &*name)), Id::at(places.len()));
        if let Some(&known) = place_ids.find(hash, |id| key_of(id) == (parent, &*name)) {
            return known;
        }
        place_ids.insert_unique(hash, id, |id| hasher.hash_one(key_of(id)));
        places.push(StoredPlace { parent, name: store(text, &name), first });
        id
    }

    pub(super) fn parent_of(&self, place: PlaceIndex) -> InodeIndex {
        self.places[place].parent
    }

    pub(super) fn origin(&self, record_number: RecordNumber) -> &Arc<Origin> {
        &self.origins[self.source(record_number).0]
    }

    pub(super) fn offset(&self, record_number: RecordNumber) -> u64 {
        self.source(record_number).1
    }

    fn source(&self, record_number: RecordNumber) -> (Id, u64) {
        self.sources[record_number.0.get() as usize - 1]
    }

    #[inline(always)]
    pub(super) fn place(&self, place: PlaceIndex) -> Place<'_> {
        let parent = self.inodes[self.parent_of(place)].gfid;
        Place::new(parent, &self.text[self.places[place].name.clone()])
    }

    #[inline(always)]
    pub(super) fn entry(&self, op: &Op) -> Entry<'_> {
        match op.action {
            Action::Add { to } => match op.fop {
                Fop::LINK => Entry::Link { place: self.place(to) },
                Fop::SYMLINK => Entry::Symlink { place: self.place(to) },
                fop => Entry::made(fop, self.place(to), op.ownership),
            },
            Action::Move { from, to } => {
                Entry::Rename { from: self.place(from), to: self.place(to) }
            }
            Action::Remove { from } => {
                let path = Some(&self.text[op.path.clone()]).filter(|path| !path.is_empty());
                Entry::removed(op.fop, self.place(from), path.map(Name::new))
            }
        }
    }
}

fn store(text: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    text.extend_from_slice(bytes);
    text.len() - bytes.len()..text.len()
}
