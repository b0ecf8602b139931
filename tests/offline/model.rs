//! A strict model of a POSIX tree, a generator of valid histories, and the fold's contract.
//! The fuzz target uses this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bricklog::engine::{Batch, Ordered, View};
use bricklog::format::{Change, Entry, Fop, Meta, Mode, Ownership, Place, ROOT_GFID, Record};
use bricklog::journal::Origin;
use uuid::Uuid;

const NAMES: [&[u8]; 4] = [b"a", b"b", b"c c", b"\xFF\n"];

type Key = (Uuid, Vec<u8>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    names: BTreeMap<Key, Uuid>,
    /// How each live inode but the root was made.
    inodes: BTreeMap<Uuid, (Fop, Option<Ownership>)>,
}

fn key(place: Place<'_>) -> Key {
    (place.parent, place.name.bytes().into())
}

fn require(holds: bool, errno: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(errno)
}

impl Tree {
    pub fn is_live(&self, gfid: Uuid) -> bool {
        gfid == ROOT_GFID || self.inodes.contains_key(&gfid)
    }

    fn is_directory(&self, gfid: Uuid) -> bool {
        gfid == ROOT_GFID || self.inodes.get(&gfid).is_some_and(|made| made.0 == Fop::MKDIR)
    }

    fn is_empty(&self, gfid: Uuid) -> bool {
        self.names.keys().all(|name| name.0 != gfid)
    }

    fn lies_in(&self, gfid: Uuid, ancestor: Uuid) -> bool {
        let name = self.names.iter().find(|(_, named)| **named == gfid);
        gfid == ancestor || name.is_some_and(|(name, _)| self.lies_in(name.0, ancestor))
    }

    fn forget_if_nameless(&mut self, gfid: Uuid) {
        if self.names.values().all(|&named| named != gfid) {
            self.inodes.remove(&gfid);
        }
    }

    /// Changes nothing where a kernel would refuse, or would log nothing.
    pub fn apply(&mut self, record: &Record<'_>) -> Result<(), &'static str> {
        let (gfid, Change::Entry(entry)) = (record.gfid, record.change) else { return Ok(()) };
        let name = key(entry.place());
        require(self.is_directory(name.0), "ENOTDIR")?;
        match entry {
            Entry::Unlink { .. } | Entry::Rmdir { .. } => {
                require(self.names.get(&name) == Some(&gfid), "ENOENT")?;
                require(self.is_directory(gfid) == (entry.fop() == Fop::RMDIR), "EISDIR")?;
                require(self.is_empty(gfid), "ENOTEMPTY")?;
                self.names.remove(&name);
                self.forget_if_nameless(gfid);
            }
            Entry::Rename { to, .. } => {
                require(self.names.get(&name) == Some(&gfid), "ENOENT")?;
                require(self.is_directory(to.parent), "ENOTDIR")?;
                require(!self.lies_in(to.parent, gfid), "EINVAL")?;
                if let Some(&victim) = self.names.get(&key(to)) {
                    require(victim != gfid, "the same inode")?;
                    require(self.is_directory(victim) == self.is_directory(gfid), "EISDIR")?;
                    require(self.is_empty(victim), "ENOTEMPTY")?;
                }
                self.names.remove(&name);
                if let Some(victim) = self.names.insert(key(to), gfid) {
                    self.forget_if_nameless(victim);
                }
            }
            _ => {
                require(!self.names.contains_key(&name), "EEXIST")?;
                if entry.fop() == Fop::LINK {
                    require(self.is_live(gfid) && !self.is_directory(gfid), "ENOENT")?;
                } else {
                    require(!self.is_live(gfid), "the GFID is in use")?;
                    self.inodes.insert(gfid, (entry.fop(), entry.ownership()));
                }
                self.names.insert(name, gfid);
            }
        }
        Ok(())
    }
}

/// The records of `attempts` operations over few names. `choose(n)` gives a number below `n`.
pub fn history(attempts: usize, mut choose: impl FnMut(usize) -> usize) -> Vec<Record<'static>> {
    let (mut tree, mut records) = (Tree::default(), Vec::new());
    let (name_count, directory_weight) = (2 + choose(3), choose(4));
    for attempt in 0..attempts {
        let directories = tree.inodes.keys().copied().filter(|&gfid| tree.is_directory(gfid));
        let directories: Vec<Uuid> = directories.chain([ROOT_GFID]).collect();
        let place = Place::new(directories[choose(directories.len())], NAMES[choose(name_count)]);
        let fresh = Uuid::from_u128(100 + attempt as u128);
        let (from, old) = match tree.names.iter().nth(choose(tree.names.len().max(1))) {
            Some(((parent, name), &gfid)) => {
                (Place::new(*parent, NAMES.into_iter().find(|it| it == name).unwrap()), gfid)
            }
            None => (place, ROOT_GFID),
        };
        let ownership = Some(Ownership { mode: Mode(0o644), uid: attempt as u32, gid: 0 });
        let entry = |gfid, entry| (gfid, Change::Entry(entry));
        let (gfid, change) = match choose(19 + directory_weight) {
            0..3 => entry(fresh, Entry::Create { place, ownership }),
            3 => entry(fresh, Entry::Symlink { place }),
            4..7 => entry(old, Entry::Link { place }),
            7..13 => entry(old, Entry::Rename { from, to: place }),
            13..17 if tree.is_directory(old) => {
                entry(old, Entry::Rmdir { place: from, path: None })
            }
            13..17 => entry(old, Entry::Unlink { place: from, path: None }),
            17 if !tree.is_directory(old) => (old, Change::Data),
            17 | 18 => (old, Change::Meta(Meta { fop: Some(Fop::SETATTR), stat: None })),
            _ => entry(fresh, Entry::Mkdir { place, ownership }),
        };
        let record = Record { offset: records.len() as u64, gfid, change };
        if tree.apply(&record).is_ok() {
            records.push(record);
        }
    }
    records
}

pub fn batch(records: &[Record<'_>]) -> Batch {
    let (mut batch, origin) = (Batch::default(), Arc::new(Origin::new(0, "model")));
    records.iter().for_each(|record| batch.push(&origin, record));
    batch
}

/// Asserts that the plan of `window` takes `tree` where the records do, and takes it there.
pub fn check_window(tree: &mut Tree, window: &[Record<'_>]) -> usize {
    let before = tree.clone();
    window.iter().for_each(|record| tree.apply(record).unwrap());
    let plan = Ordered::new(batch(window));
    let operations: Vec<Record<'_>> = plan.iter().map(|operation| operation.record).collect();
    let in_order: Vec<usize> = (0..plan.len()).collect();
    // Reversing each wave swaps every pair that may run at once.
    let in_waves = plan.waves().into_iter().flat_map(|wave| wave.into_iter().rev()).collect();
    for order in [in_order, in_waves] {
        assert_eq!(order.iter().collect::<BTreeSet<_>>().len(), plan.len());
        let (mut planned, mut synced) = (before.clone(), BTreeSet::new());
        for record in order.into_iter().map(|index| &operations[index]) {
            if let Err(errno) = planned.apply(record) {
                panic!("{errno}: {record:?}\nplan: {operations:#?}\nof: {window:#?}");
            }
            let is_data = record.change == Change::Data;
            if let Change::Entry(_) = record.change {
                assert!(synced.iter().all(|&(gfid, _)| gfid != record.gfid), "a name came late");
            } else {
                assert!(synced.insert((record.gfid, is_data)), "{record:?} came twice");
            }
        }
        assert_eq!(planned, *tree, "plan: {operations:#?}\nof: {window:#?}");
        let is_kept = |gfid| before.is_live(gfid) || tree.is_live(gfid);
        let logged = window.iter().filter(|record| !matches!(record.change, Change::Entry(_)));
        let logged = logged.map(|record| (record.gfid, record.change == Change::Data));
        assert_eq!(synced, logged.filter(|&(gfid, _)| is_kept(gfid)).collect());
    }
    plan.len()
}
