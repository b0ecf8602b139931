//! The model volume behind the `Source` seam.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::journal::{Live, Position, Tail};
use crate::mirror::{
    Answer, Body, Content, Dirent, Hints, Inode, Kind, LogSettings, Node, Part, ReplicaSet, Source,
};
use rustix::io::Errno;
use uuid::Uuid;

use super::tree::{File, TOP};
use super::volume::{SHARDS, Volume, is_sharded, shard};
use super::world::{Sabotage, State, World};

struct Bytes {
    data: Vec<u8>,
    parts: Option<Vec<Part>>,
    gate: Arc<Mutex<()>>,
}

impl Content for Bytes {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(from..u64::MAX))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        drop(self.gate.lock());
        io::Read::read(&mut &self.data[offset as usize..], buffer)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }

    fn parts(&self) -> Option<&[Part]> {
        self.parts.as_deref()
    }
}

impl State {
    /// A live directory with no handle is found only by way of a hint, and so is all below it.
    fn reaches(&self, id: u128, hints: Hints<'_>) -> bool {
        let Some((parent, name)) = self.volume.tree.names_of(id).next() else { return id == TOP };
        let is_hinted = || {
            hints(Uuid::from_u128(id)) == Some(Dirent::new(Uuid::from_u128(*parent), name.clone()))
        };
        (!self.volume.lost_handles.contains(&id) || is_hinted()) && self.reaches(*parent, hints)
    }

    fn visible(&self, id: u128) -> Option<&File> {
        let is_down =
            self.down_set.is_some() && self.volume.homes.get(&id).copied() == self.down_set;
        self.volume.tree.files.get(&id).filter(|_| !is_down)
    }
}

impl Source for World {
    fn volume(&self) -> Uuid {
        Uuid::max()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        let mut state = self.state();
        state.announced = state.volume.replica_sets();
        let mut sets = state.announced.clone();
        if state.sabotage == Some(Sabotage::NoQuorum) {
            sets.iter_mut().for_each(|set| set.needed = 1);
        }
        sets
    }

    fn probe(&self) -> io::Result<()> {
        let state = self.state();
        let is_down =
            state.down_set.is_some() && state.sabotage != Some(Sabotage::AbsenceWithoutProof);
        let has_changed = state.announced != state.volume.replica_sets();
        if is_down || has_changed || state.is_crashed { Err(Errno::NOTCONN.into()) } else { Ok(()) }
    }

    fn revision(&self) -> Option<u64> {
        let volume = &self.state().volume;
        volume.has_revision.then_some(volume.revision)
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        let state = self.state();
        let departed = state.volume.departed.iter().find(|(it, _)| it.name() == brick);
        if departed.is_some_and(|it| !it.1) && state.sabotage != Some(Sabotage::DrainOnly) {
            return Ok(None);
        }
        let is_passive =
            state.announced.iter().any(|set| set.bricks[1..].iter().any(|it| it == brick));
        if is_passive && state.sabotage == Some(Sabotage::NoQuorum) {
            return Ok(None);
        }
        let mut all = state.volume.bricks.iter().chain(departed.map(|it| &it.0));
        let path = all.find(|it| it.name() == brick).unwrap().log.path();
        let mut tail = Tail::of_brick(path, 0, position.clone().unwrap_or_default());
        if position.is_none() {
            tail.skip_history().unwrap();
        }
        Ok(Some(Box::new(tail.reread_after_rollover())))
    }

    fn whole_of(&self, dirent: &Dirent) -> Option<Uuid> {
        Uuid::from_slice(&dirent.name).ok().filter(|_| dirent.parent.as_u128() == SHARDS)
    }

    fn log_settings(&self) -> Option<LogSettings> {
        // The clock ticks at every brick's rollover, so that one brick's are far apart.
        Some(LogSettings::rolling_every(1000))
    }

    fn now(&self) -> u64 {
        self.state().volume.clock
    }

    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer> {
        let (state, parent) = (self.ask()?, dirent.parent.as_u128());
        if state.unanswered == Some((parent, dirent.name.clone())) {
            return Err(Errno::IO.into());
        } else if !state.reaches(parent, hints) {
            return Ok(Answer::NoParent);
        }
        let id = state.volume.tree.names.get(&(parent, dirent.name.clone()));
        let node = |file: &File| Node { gfid: Uuid::from_u128(file.gfid), kind: file.kind };
        Ok(id.and_then(|&id| state.visible(id)).map(node).map_or(Answer::Absent, Answer::Present))
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        let (state, id) = (self.ask()?, gfid.as_u128());
        if id >> 64 > 0 {
            let file = Uuid::from_u128(u128::from(id as u64));
            return Ok(Some(vec![Dirent::new(Uuid::from_u128(SHARDS), file.into_bytes())]));
        }
        let Volume { tree, stale_claims, lost_handles, has_claims, .. } = &state.volume;
        let stale = stale_claims.iter().filter(|it| it.0 == id).map(|it| &it.1);
        let tells = *has_claims || tree.files.get(&id).is_some_and(|it| it.kind == Kind::Directory);
        let own = tree.names_of(id).filter(|_| tells);
        let names = own.chain(stale).collect::<BTreeSet<_>>().into_iter();
        let names = names.map(|(parent, name)| Dirent::new(Uuid::from_u128(*parent), name.clone()));
        Ok((state.visible(id).is_some() && !lost_handles.contains(&id)).then(|| names.collect()))
    }

    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        let (state, id) = (self.ask()?, directory.as_u128());
        let names = state.volume.tree.children(id).map(|(name, _)| name.1.clone());
        Ok(state.reaches(id, hints).then(|| names.collect()))
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        let (state, id) = (self.ask()?, node.gfid.as_u128());
        let file =
            state.visible(id).filter(|it| it.kind != Kind::Directory || state.reaches(id, hints));
        Ok(file.cloned().map(|File { kind, attributes, data, .. }| {
            let size = data.len() as u64;
            let ctime = |number| state.volume.ctimes.get(&shard(id, number)).copied();
            let part = |at| Some(Part { range: at as u64..at as u64 + 1, version: ctime(at)? });
            let parts = is_sharded(id).then(|| (0..data.len()).filter_map(part).collect());
            let version = match state.sabotage {
                Some(Sabotage::TrustSize) => Some(size.into()),
                _ => (0..4).map(ctime).max().flatten(),
            };
            let body = match kind {
                Kind::Directory => Body::Directory,
                Kind::Symlink => Body::Symlink(data),
                Kind::Special => Body::Special(data[0].into()),
                Kind::File => {
                    let content = Box::new(Bytes { data, parts, gate: state.gate.clone() });
                    Body::File { size, version, content }
                }
            };
            Inode::new(attributes, body)
        }))
    }
}
