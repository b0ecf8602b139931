//! What each brick has of the model volume: stale replicas, migrations, link files and shards.
//!
//! A brick's disk is not stored. It is worked out from the volume's tree, or, for a replica that has
//! fallen behind, from a snapshot that lasts until it is healed.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::brick::{SHARD_FOLDER, SHARD_GFID, parse_shard_name};
use crate::mirror::Kind;
use fastrand::Rng;
use uuid::Uuid;

use super::tree::{File, Name, TOP, Tree};
use super::volume::{Volume, is_sharded, shard};

const SHARDS: u128 = SHARD_GFID.as_u128();

/// How far a file's move has come, and the set other than its home that takes part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Migration {
    Copying {
        to: usize,
    },
    /// The new copy is the real one, and the old one has not been emptied yet.
    Switched {
        from: usize,
    },
    LeftLink {
        from: usize,
    },
}

/// What a set has of an inode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Data,
    /// The data, with a migration's mode.
    Leaving,
    /// A link file's mode and the full size, but not yet the bytes.
    Filling,
    Link,
}

#[derive(Default)]
pub struct Snapshot {
    tree: Tree,
    ctimes: BTreeMap<u128, u128>,
    touched_at: BTreeMap<u128, u64>,
    homes: BTreeMap<u128, usize>,
    migrations: BTreeMap<u128, Migration>,
    lost_handles: BTreeSet<u128>,
    stale_claims: BTreeSet<(u128, Name)>,
}

/// One brick's disk.
pub struct View<'a> {
    set: usize,
    tree: &'a Tree,
    ctimes: &'a BTreeMap<u128, u128>,
    pub touched_at: &'a BTreeMap<u128, u64>,
    homes: &'a BTreeMap<u128, usize>,
    migrations: &'a BTreeMap<u128, Migration>,
    pub lost_handles: &'a BTreeSet<u128>,
    pub stale_claims: &'a BTreeSet<(u128, Name)>,
}

impl Snapshot {
    /// A new brick's, before any heal.
    pub fn empty() -> Self {
        Snapshot { tree: Tree::with_tops(&[TOP]), ..Snapshot::default() }
    }

    pub fn view(&self, set: usize) -> View<'_> {
        let Snapshot { tree, ctimes, touched_at, homes, migrations, lost_handles, stale_claims } =
            self;
        View { set, tree, ctimes, touched_at, homes, migrations, lost_handles, stale_claims }
    }
}

/// The inverse of [`shard`].
fn split(id: u128) -> (u128, usize) {
    (u128::from(id as u64), (id >> 64) as usize)
}

fn shard_name(id: u128) -> Name {
    let (file, number) = split(id);
    (SHARDS, format!("{}.{number}", Uuid::from_u128(file)).into())
}

impl View<'_> {
    /// An inode, on whichever set. A sharded file has all of its bytes here.
    pub fn file(&self, id: u128) -> Option<File> {
        match split(id) {
            _ if id == SHARDS => Some(File::new(Kind::Directory, id)),
            (_, 0) => self.tree.files.get(&id).cloned(),
            (whole, number) => {
                let file = self.tree.files.get(&whole).filter(|_| is_sharded(whole))?;
                Some(File { data: vec![*file.data.get(number)?], ..File::new(Kind::File, id) })
            }
        }
    }

    pub fn kind(&self, id: u128) -> Option<Kind> {
        self.tree.files.get(&id).map(|file| file.kind).or_else(|| Some(self.file(id)?.kind))
    }

    pub fn ctime(&self, id: u128) -> Option<u128> {
        self.ctimes.get(&id).copied()
    }

    /// `None` if this set has nothing of the inode.
    pub fn role(&self, id: u128) -> Option<Role> {
        if self.kind(id)? == Kind::Directory {
            return Some(Role::Data);
        }
        match (self.homes[&id] == self.set, self.migrations.get(&id).copied()) {
            (true, Some(Migration::Copying { .. })) => Some(Role::Leaving),
            (true, _) => Some(Role::Data),
            (_, Some(Migration::Copying { to })) if to == self.set => Some(Role::Filling),
            (_, Some(Migration::Switched { from })) if from == self.set => Some(Role::Leaving),
            (_, Some(Migration::LeftLink { from })) if from == self.set => Some(Role::Link),
            _ => None,
        }
    }

    /// The inode at a name, on whichever set.
    pub fn named(&self, name: &Name) -> Option<u128> {
        match name {
            (TOP, name) if name == SHARD_FOLDER => Some(SHARDS),
            (SHARDS, name) => parse_shard_name(name)
                .map(|(file, number)| shard(file.as_u128(), number as usize))
                .filter(|&id| self.kind(id).is_some()),
            name => self.tree.names.get(name).copied(),
        }
    }

    pub fn names_of(&self, id: u128) -> impl Iterator<Item = Name> {
        let outside_tree = match split(id) {
            _ if id == SHARDS => Some((TOP, SHARD_FOLDER.into())),
            (_, 0) => None,
            _ => Some(shard_name(id)),
        };
        outside_tree.into_iter().chain(self.tree.names_of(id).cloned())
    }

    /// What this set has in a directory, with link files.
    pub fn children(&self, id: u128) -> Vec<(Vec<u8>, u128, Role)> {
        if id == SHARDS {
            let shards = self.homes.range(shard(0, 1)..).map(|(&id, _)| id);
            let here = shards.filter_map(|id| Some((id, self.role(id)?)));
            return here.map(|(id, role)| (shard_name(id).1, id, role)).collect();
        }
        let own = self.tree.children(id).map(|(name, &id)| (&name.1[..], id));
        let all = own.chain((id == TOP).then_some((SHARD_FOLDER, SHARDS)));
        all.filter_map(|(name, id)| Some((name.into(), id, self.role(id)?))).collect()
    }

    /// Whether the two differ in this inode, or in the names in it.
    pub fn differs(&self, other: &View<'_>, id: u128) -> bool {
        let state = |view: &View<'_>| (view.file(id), view.role(id), view.ctime(id));
        state(self) != state(other) || self.children(id) != other.children(id)
    }
}

impl Volume {
    /// The disk of any brick of `set` that has missed nothing.
    pub fn view(&self, set: usize) -> View<'_> {
        let Volume {
            tree, ctimes, touched_at, homes, migrations, lost_handles, stale_claims, ..
        } = self;
        View { set, tree, ctimes, touched_at, homes, migrations, lost_handles, stale_claims }
    }

    /// From now until it is healed, a replica misses every change. A write needs two of three, so any
    /// other stale replica of its set is healed first.
    pub fn fall_behind(&mut self, number: usize) {
        let set = self.bricks[number].set;
        let snapshot = self.bricks[number].stale.take().unwrap_or_else(|| Snapshot {
            tree: self.tree.clone(),
            ctimes: self.ctimes.clone(),
            touched_at: self.touched_at.clone(),
            homes: self.homes.clone(),
            migrations: self.migrations.clone(),
            lost_handles: self.lost_handles.clone(),
            stale_claims: self.stale_claims.clone(),
        });
        self.bricks.iter_mut().filter(|it| it.set == set).for_each(|it| it.stale = None);
        self.bricks[number].stale = Some(snapshot);
        self.story.push(format!("brick {number} falls behind"));
    }

    /// Lets a replica fall behind, unless one of its set already has.
    pub fn disconnect_a_replica(&mut self, rng: &mut Rng) {
        let number = rng.usize(..self.bricks.len());
        let mut set = self.bricks.iter().filter(|it| it.set == self.bricks[number].set);
        if self.replicas > 1 && set.all(|it| it.stale.is_none()) {
            self.fall_behind(number);
        }
    }

    /// Begins, goes on with or finishes a file's move to another set. None of that is logged.
    pub fn migrate(&mut self, id: u128, rng: &mut Rng) {
        let Some(&from) = self.homes.get(&id) else { return };
        let to = match self.migrations.remove(&id) {
            Some(Migration::Copying { to }) => to,
            _ => self.some_set(rng),
        };
        let is_file = self.view(from).kind(id) == Some(Kind::File);
        let stage = match rng.u8(..4) {
            _ if to == from => return,
            0 if is_file => Some(Migration::Copying { to }),
            _ if !self.just_moved.insert(id) => return,
            1 if is_file => Some(Migration::Switched { from }),
            2 => Some(Migration::LeftLink { from }),
            _ => None,
        };
        self.set_migration(id, to, stage);
    }

    /// Brings a move to the set `to` to this stage, or to its end.
    pub fn set_migration(&mut self, id: u128, to: usize, stage: Option<Migration>) {
        if !matches!(stage, Some(Migration::Copying { .. })) {
            self.homes.insert(id, to);
        }
        let parents = Vec::from_iter(self.view(to).names_of(id).map(|name| name.0));
        self.touch(parents.into_iter().chain([id]));
        self.migrations.remove(&id);
        self.migrations.extend(stage.map(|stage| (id, stage)));
        self.story.push(format!("{id} moves to set {to} ({stage:?})"));
    }
}
