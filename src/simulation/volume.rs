//! A volume that changes at random, and whose bricks log as real ones do.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::{Change, Encoder, Encoding, Entry, Fop, Meta, Mode, Ownership, Place};
use crate::mirror::Kind;
use fastrand::Rng;
use uuid::Uuid;

use super::bricks::Brick;
use super::copies::Migration;
use super::tree::{File, Found, Name, TOP, Tree};

pub const START: u64 = 100;

pub struct Volume {
    pub tree: Tree,
    pub bricks: Vec<Brick>,
    pub replicas: usize,
    pub rebalances: bool,
    /// Whether a file tells its names, as with `storage.gfid2path`.
    pub has_claims: bool,
    /// Whether a rename over a file logs a nil parent, as it can on a sharded volume.
    pub omits_parents: bool,
    /// Bricks that have left, and whether they were emptied first.
    pub departed: Vec<(Brick, bool)>,
    pub revision: u64,
    /// Whether it tells that number, as it does where there is a glusterd to ask.
    pub has_revision: bool,
    /// Whether its bricks can be scanned. Otherwise a gap takes a comparison.
    pub tells_mounts: bool,
    dice: Rng,
    pub clock: u64,
    /// How many operations there have been: a clock fine enough for a ctime.
    pub ticks: u128,
    pub ctimes: BTreeMap<u128, u128>,
    /// When each inode last changed in any way, by the clock, as a scan sees it.
    pub touched_at: BTreeMap<u128, u64>,
    /// The set that has each file's and each shard's data.
    pub homes: BTreeMap<u128, usize>,
    pub migrations: BTreeMap<u128, Migration>,
    /// The files that have changed sets since the last probe, and stay where they are until the next.
    /// The volume code counts on no file moving twice within one lookup.
    pub just_moved: BTreeSet<u128>,
    pub lost_handles: BTreeSet<u128>,
    /// Names that inodes still claim after a rename took them.
    pub stale_claims: BTreeSet<(u128, Name)>,
    pub flat: BTreeMap<String, Found>,
    /// For each path that ever existed: when it last changed, and when its lineage last did.
    pub changed_at: BTreeMap<String, (u64, u64)>,
    pub story: Vec<String>,
}

/// Each byte of such a file is a shard, and the first is the file itself.
pub fn is_sharded(id: u128) -> bool {
    id.is_multiple_of(3)
}

/// A shard's GFID is its file's, with its number in the upper half.
pub fn shard(id: u128, number: usize) -> u128 {
    (number as u128) << 64 | id
}

fn place(name: &Name) -> Place<'_> {
    Place::new(Uuid::from_u128(name.0), &name.1)
}

fn pick<T>(rng: &mut Rng, items: impl Iterator<Item = T>) -> Option<T> {
    rng.choice(items.collect::<Vec<_>>())
}

impl Volume {
    pub fn new(sets: usize, replicas: usize) -> Self {
        let mut volume = Volume {
            tree: Tree::with_tops(&[TOP]),
            bricks: Vec::new(),
            replicas,
            rebalances: true,
            has_claims: true,
            omits_parents: false,
            departed: Vec::new(),
            revision: 0,
            has_revision: true,
            tells_mounts: true,
            dice: Rng::with_seed(sets as u64),
            clock: START,
            ticks: 1000,
            ctimes: BTreeMap::new(),
            touched_at: BTreeMap::new(),
            homes: BTreeMap::new(),
            migrations: BTreeMap::new(),
            just_moved: BTreeSet::new(),
            lost_handles: BTreeSet::new(),
            stale_claims: BTreeSet::new(),
            flat: BTreeMap::new(),
            changed_at: BTreeMap::new(),
            story: Vec::new(),
        };
        (0..sets).for_each(|_| _ = volume.add_set());
        volume.note_changes();
        volume
    }

    /// With the earliest ctime that the volume code allows for.
    pub fn touch(&mut self, ids: impl IntoIterator<Item = u128>) {
        self.touched_at.extend(ids.into_iter().map(|id| (id, self.clock - 5)));
    }

    /// A directory's records go to every set, and a file's to the one that has its data. Any
    /// replica may miss a change, if the other two get it.
    fn log(&mut self, id: u128, change: Change<'_>) {
        self.ctimes.insert(id, self.ticks);
        self.touch([id]);
        self.story.push(
            format!("{}: {id} {change:?}", self.clock).replace("00000000-0000-0000-0000-", ""),
        );
        let mut encoder = Encoder::new(Encoding::Ascii);
        encoder.push(Uuid::from_u128(id), &change).unwrap();
        let once = (!matches!(change, Change::Entry(_))).then_some((id, change == Change::Data));
        for set in self.bricks.chunks_mut(self.replicas) {
            let missed = set.iter().position(|brick| brick.is_down);
            let missed = missed.or((set.len() > 1).then(|| self.dice.usize(..6)));
            for (number, brick) in set.iter_mut().enumerate() {
                let is_here = self.homes.get(&id).is_none_or(|&home| home == brick.set);
                if is_here && missed != Some(number) {
                    brick.write(&encoder.bytes()[51..], once);
                }
            }
        }
    }

    pub fn note_changes(&mut self) {
        let new = self.tree.flatten();
        for path in new.keys().chain(self.flat.keys()) {
            let (before, after) = (self.flat.get(path), new.get(path));
            let times = self.changed_at.entry(path.clone()).or_default();
            if before != after {
                times.0 = self.clock;
            }
            if before.map(|it| &it.lineage) != after.map(|it| &it.lineage) {
                times.1 = self.clock;
            }
        }
        self.flat = new;
    }

    /// One client operation, which may well fail.
    pub fn operate(&mut self, rng: &mut Rng) {
        self.ticks += 1;
        if rng.u8(..8) == 0 {
            self.disconnect_a_replica(rng);
        }
        let directories = self.tree.files.keys().copied().filter(|&id| self.tree.is_directory(id));
        let to = (pick(rng, directories).unwrap(), vec![b'a' + rng.u8(..3)]);
        let old = pick(rng, self.tree.names.iter()).map(|(name, &id)| (name.clone(), id));
        match (rng.u8(..28), old) {
            (0..4, _) | (_, None) => self.make(Kind::File, &to, rng),
            (4..7, _) => self.make(Kind::Directory, &to, rng),
            (7, _) => self.make([Kind::Symlink, Kind::Special][rng.usize(..2)], &to, rng),
            (8..10, Some((_, id)))
                if !self.tree.is_directory(id) && !self.tree.names.contains_key(&to) =>
            {
                self.tree.link(id, &to).unwrap();
                self.touch([to.0]);
                self.log(id, Change::Entry(Entry::Link { place: place(&to) }));
            }
            (8..16, Some((from, id))) => self.rename(id, &from, &to),
            (16..19, Some((name, _))) => self.remove(&name, rng.u8(..3) == 0),
            (19..23, Some((_, id))) => self.write(id, rng),
            (23..26, Some((name, id))) => {
                self.chown(if rng.u8(..4) == 0 { name.0 } else { id }, rng.u32(..1000));
            }
            // A rebalance moves a file with no record, and logs UNLINK for a name that stays.
            (_, Some((name, id))) if self.rebalances && !self.tree.is_directory(id) => {
                self.migrate(id, rng);
                if rng.bool() {
                    self.log(id, Change::Entry(Entry::Unlink { place: place(&name), path: None }));
                }
            }
            _ => {}
        }
    }

    pub fn make(&mut self, kind: Kind, name: &Name, rng: &mut Rng) {
        let (id, ownership) = (self.ticks, Some(Ownership { mode: Mode(0), uid: 0, gid: 0 }));
        let mut file = File::new(kind, id);
        file.attributes.gid = rng.u32(..2);
        file.data.extend(matches!(kind, Kind::Symlink | Kind::Special).then(|| rng.u8(..3)));
        if self.tree.make(id, name, file).is_err() {
            return;
        }
        self.touch([name.0]);
        if kind == Kind::Directory {
            return self.log(id, Change::Entry(Entry::Mkdir { place: place(name), ownership }));
        }
        self.homes.insert(id, self.some_set(rng));
        self.log(id, Change::Entry(Entry::Mknod { place: place(name), ownership }));
        if rng.bool() {
            self.write(id, rng);
        }
    }

    pub fn chown(&mut self, id: u128, uid: u32) {
        self.tree.files.get_mut(&id).unwrap().attributes.uid = uid;
        self.log(id, Change::Meta(Meta { fop: Some(Fop::SETATTR), stat: None }));
    }

    /// Often with the same size and mtime.
    fn write(&mut self, id: u128, rng: &mut Rng) {
        if let Some(file) = self.tree.files.get_mut(&id).filter(|file| file.kind == Kind::File) {
            if is_sharded(id) && file.data.len() > 1 && rng.u8(..4) > 0 {
                let number = rng.usize(1..file.data.len());
                return self.write_shard(id, number, rng.u8(..));
            }
            self.overwrite(id, (0..rng.usize(..4)).map(|_| rng.u8(..)).collect());
        }
    }

    pub fn write_shard(&mut self, id: u128, number: usize, byte: u8) {
        self.tree.files.get_mut(&id).unwrap().data[number] = byte;
        self.log(shard(id, number), Change::Data);
    }

    pub fn overwrite(&mut self, id: u128, data: Vec<u8>) {
        self.tree.files.get_mut(&id).unwrap().data = data;
        for shard in (1..4).map(|number| shard(id, number)).filter(|_| is_sharded(id)) {
            let set = self.bricks[self.dice.usize(..self.bricks.len())].set;
            self.homes.entry(shard).or_insert(set);
            self.ctimes.insert(shard, self.ticks);
            self.touch([shard]);
        }
        self.log(id, Change::Data);
    }

    pub fn rename(&mut self, id: u128, from: &Name, to: &Name) {
        let victim = self.tree.names.get(to).copied();
        match self.tree.rename(from, to) {
            Ok(()) => {
                self.touch([from.0, to.0]);
                self.lost_handles.remove(&id);
                self.stale_claims.extend(victim.map(|victim| (victim, to.clone())));
                let omits = self.omits_parents && victim.is_some() && !self.tree.is_directory(id);
                let to = (if omits { 0 } else { to.0 }, to.1.clone());
                self.log(id, Change::Entry(Entry::Rename { from: place(from), to: place(&to) }));
            }
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => {
                self.story.push(format!("{id} loses its handle"));
                self.lost_handles.insert(id);
            }
            Err(_) => {}
        }
    }

    pub fn remove(&mut self, name: &Name, is_recursive: bool) {
        let id = self.tree.names[name];
        let children = self.tree.children(id).map(|(child, _)| child.clone());
        for child in children.filter(|_| is_recursive).collect::<Vec<_>>() {
            self.remove(&child, true);
        }
        let (place, path) = (place(name), None);
        let is_directory = self.tree.is_directory(id);
        if self.tree.remove(name).is_ok() {
            self.touch([name.0]);
            self.lost_handles.remove(&id);
            let entry = if is_directory {
                Entry::Rmdir { place, path }
            } else {
                Entry::Unlink { place, path }
            };
            self.log(id, Change::Entry(entry));
        }
    }
}
