//! Putting a difference into an order in which each line can be carried out.

use std::borrow::Cow;
use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::difference::{Difference, Gain, is_directory};
use super::{Doubts, Line, Lines, SplitPath, Tag};
use crate::atlas::{
    Atlas, AtlasError, BEFORE_LOG, Bricks, Ending, InodeId, Kind, Moment, NEVER, PlaceId, ROOT,
    Spelling, Step, TenureId, Trail, Tree,
};

/// Gives `emit` the list for the window of `atlas`. With `is_filtered`, only the inodes of chosen
/// records are in it. The atlas must have looked up [`Everything`](crate::atlas::Scrutiny).
pub fn list_changes(
    atlas: &Atlas,
    bricks: &mut Bricks,
    is_filtered: bool,
    spell: Spelling,
    emit: impl Lines,
) -> Result<Doubts, AtlasError> {
    let Difference { gains, losses, victims, mut modified, unnamed, doubts } =
        Difference::of(atlas, is_filtered, bricks.are_all_at_hand());
    let inodes = atlas.ledger.symbols.inode_count();
    let (directories, mut files): (Vec<Gain>, Vec<Gain>) =
        gains.iter().partition(|gain| is_directory(atlas, gain.tenure));
    let mut lister = Lister {
        tree: Changing { atlas, has_arrived: vec![false; inodes], set_aside: HashMap::new() },
        occupants: losses.iter().map(|&id| (atlas.tenures[id].place, id)).collect(),
        destinations: gains.iter().filter_map(|it| Some((it.source?, it.tenure))).collect(),
        directories: directories.iter().map(|it| (atlas.tenures[it.tenure].inode, *it)).collect(),
        is_settled: vec![false; inodes],
        gone: HashSet::new(),
        victims,
        trails: [Trail::spelled(spell), Trail::spelled(spell)],
        emit,
    };
    for gain in directories {
        lister.settle(atlas.tenures[gain.tenure].inode)?;
    }
    // By directory, so that each path is little more than the one before it.
    files.sort_by_cached_key(|gain| (atlas.parent_of(gain.tenure), gain.tenure));
    for gain in files {
        lister.bring(gain)?;
    }
    modified.sort_by_cached_key(|&id| (atlas.parent_of(id), id));
    for id in modified {
        lister.tell(Tag::Modify, id)?;
    }
    for inode in unnamed {
        let gfid = atlas.gfid(inode);
        let name = if inode == ROOT { ".".into() } else { crate::format::gfid::unnamed(gfid) };
        let path = SplitPath { directory: b"", name: &name };
        let (gfid, is_resolved) = (Some(gfid), inode == ROOT);
        (lister.emit)(Line { tag: Tag::Modify, gfid, path, new_path: None, is_resolved })?;
    }
    lister.delete(losses, bricks)?;
    Ok(doubts)
}

/// The tree as the lines so far have left it.
struct Changing<'a> {
    atlas: &'a Atlas,
    /// For each directory, whether it has come to its new name.
    has_arrived: Vec<bool>,
    /// The names under which names of the old tree wait, out of the way.
    set_aside: HashMap<TenureId, Vec<u8>>,
}

struct Lister<'a, E> {
    tree: Changing<'a>,
    /// The names of the old tree that have yet to give way.
    occupants: HashMap<PlaceId, TenureId>,
    /// Where each of those that move is going.
    destinations: HashMap<TenureId, TenureId>,
    directories: HashMap<InodeId, Gain>,
    /// For each directory, whether its whole path is that of the new tree.
    is_settled: Vec<bool>,
    /// The names of the old tree that have been moved on or overwritten.
    gone: HashSet<TenureId>,
    victims: HashMap<PlaceId, Option<InodeId>>,
    trails: [Trail<InodeId>; 2],
    emit: E,
}

impl Changing<'_> {
    fn name(&self, id: TenureId) -> &[u8] {
        let own = || self.atlas.ledger.symbols.name(self.atlas.tenures[id].place);
        self.set_aside.get(&id).map_or_else(own, Vec::as_slice)
    }
}

impl Tree for Changing<'_> {
    type Key = InodeId;

    fn gfid(&self, inode: InodeId) -> Uuid {
        self.atlas.gfid(inode)
    }

    #[inline]
    fn step(&self, inode: InodeId, _: Moment) -> Option<Step<'_, InodeId>> {
        let Atlas { sequence, tenures, .. } = self.atlas;
        let moment = if self.has_arrived[inode as usize] { sequence.end } else { sequence.start };
        let id = tenures.name_at(inode, moment)?;
        let name = Cow::Borrowed(self.name(id));
        Some(Step { parent: self.atlas.parent_of(id), name, during: BEFORE_LOG..NEVER })
    }
}

impl<E: Lines> Lister<'_, E> {
    /// Brings a directory and those above it to their new names. Nothing can then enter itself.
    fn settle(&mut self, mut directory: InodeId) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        let (mut way, mut met) = (Vec::new(), HashSet::new());
        while !self.is_settled[directory as usize] && met.insert(directory) {
            way.push(directory);
            let name = atlas.tenures.name_at(directory, atlas.sequence.end);
            directory = name.map_or(directory, |id| atlas.parent_of(id));
        }
        for directory in way.into_iter().rev() {
            if let Some(&gain) = self.directories.get(&directory) {
                self.bring(gain)?;
            }
            self.is_settled[directory as usize] = true;
        }
        Ok(())
    }

    /// Fills a name, after those that must be filled first for it to be free.
    #[inline]
    fn bring(&mut self, gain: Gain) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        if gain.source.is_some_and(|source| self.gone.contains(&source)) {
            return Ok(());
        }
        let (mut waiting, mut next) = (Vec::new(), gain);
        while let Some(occupant) = self.occupants.remove(&atlas.tenures[next.tenure].place) {
            match self.destinations.get(&occupant) {
                Some(&tenure)
                    if Some(occupant) != gain.source && self.is_ready_for(tenure, gain) =>
                {
                    let onward = Gain { tenure, source: Some(occupant) };
                    waiting.push(std::mem::replace(&mut next, onward));
                }
                None if self.may_overwrite(occupant, next.tenure) => _ = self.gone.insert(occupant),
                // It may be gone already, which a RENAME would not forgive.
                None if is_uncertain(atlas, occupant) => {
                    self.tell(Tag::Delete, occupant)?;
                    self.gone.insert(occupant);
                }
                _ => self.set_aside(occupant)?,
            }
        }
        [next].into_iter().chain(waiting.into_iter().rev()).try_for_each(|it| self.arrive(it))
    }

    /// Whether the directory that `tenure` is in has its final path, as all have once files move.
    fn is_ready_for(&self, tenure: TenureId, current: Gain) -> bool {
        let atlas = self.tree.atlas;
        let parent = atlas.parent_of(tenure);
        !is_directory(atlas, current.tenure) || self.is_settled[parent as usize]
    }

    fn may_overwrite(&self, occupant: TenureId, newcomer: TenureId) -> bool {
        let tenures = &self.tree.atlas.tenures;
        let (old, new) = (tenures[occupant], tenures[newcomer]);
        let kinds = [old, new].map(|it| tenures.inode(it.inode).kind);
        let did_replace = old.ending == Ending::Replaced && old.end == new.start;
        kinds == [Kind::File; 2] || (did_replace && !kinds.contains(&Kind::Directory))
    }

    fn set_aside(&mut self, id: TenureId) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        let inode = atlas.tenures[id].inode;
        let name = format!(".bricklog-{}-{}", atlas.gfid(inode), self.tree.set_aside.len());
        self.rename(id, atlas.parent_of(id), name.as_bytes())?;
        self.tree.set_aside.insert(id, name.into_bytes());
        Ok(())
    }

    #[inline]
    fn arrive(&mut self, Gain { tenure, source }: Gain) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        let (inode, place) = (atlas.tenures[tenure].inode, atlas.tenures[tenure].place);
        // What a rename replaced was of its own type, which may not be that of this inode.
        if let Some(Some(renamed)) = self.victims.remove(&place).filter(|it| *it != Some(inode)) {
            let [first, second] = [renamed, inode].map(|it| atlas.tenures.inode(it).kind);
            let is_known = first.min(second) != Kind::Unknown;
            if (is_known && first != second) || (!is_known && source.is_some()) {
                self.tell_of_place(Tag::Delete, place)?;
            }
        }
        if let Some(source) = source {
            self.rename(source, atlas.parent_of(tenure), atlas.ledger.symbols.name(place))?;
            self.gone.insert(source);
            let old_place = atlas.tenures[source].place;
            self.occupants.remove(&old_place);
        } else {
            self.tell(Tag::New, tenure)?;
        }
        if is_directory(atlas, tenure) {
            self.tree.has_arrived[inode as usize] = true;
            self.trails.iter_mut().for_each(|trail| trail.forget(inode));
        }
        Ok(())
    }

    fn delete(&mut self, mut losses: Vec<TenureId>, bricks: &mut Bricks) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        losses.retain(|id| !self.gone.contains(id));
        let known = losses.into_iter().map(|id| (atlas.tenures[id].place, Some(id)));
        let mut doomed: Vec<_> = known.chain(self.victims.keys().map(|&it| (it, None))).collect();
        doomed.sort_unstable_by_key(|&(place, id)| (atlas.ledger.symbols.parent(place), place, id));
        doomed.sort_by_cached_key(|&(place, _)| {
            self.trails[0].go(&self.tree, atlas.ledger.symbols.parent(place), BEFORE_LOG);
            Reverse(self.trails[0].depth())
        });
        for (place, id) in doomed {
            let is_in_place = id.is_none_or(|id| !self.tree.set_aside.contains_key(&id));
            match id {
                _ if is_in_place && is_back_unlogged(atlas, bricks, place)? => {
                    self.tell_of_place(Tag::New, place)?;
                }
                Some(id) => self.tell(Tag::Delete, id)?,
                None => self.tell_of_place(Tag::Delete, place)?,
            }
        }
        Ok(())
    }

    #[inline]
    fn tell(&mut self, tag: Tag, id: TenureId) -> Result<(), AtlasError> {
        let (atlas, trail) = (self.tree.atlas, &mut self.trails[0]);
        trail.go(&self.tree, atlas.parent_of(id), BEFORE_LOG);
        let path = SplitPath { directory: trail.text(), name: self.tree.name(id) };
        let gfid = Some(atlas.gfid(atlas.tenures[id].inode));
        Ok((self.emit)(Line { tag, gfid, path, new_path: None, is_resolved: trail.is_resolved() })?)
    }

    fn tell_of_place(&mut self, tag: Tag, place: PlaceId) -> Result<(), AtlasError> {
        let (symbols, trail) = (&self.tree.atlas.ledger.symbols, &mut self.trails[0]);
        trail.go(&self.tree, symbols.parent(place), BEFORE_LOG);
        let path = SplitPath { directory: trail.text(), name: symbols.name(place) };
        let is_resolved = trail.is_resolved();
        Ok((self.emit)(Line { tag, gfid: None, path, new_path: None, is_resolved })?)
    }

    fn rename(&mut self, id: TenureId, parent: InodeId, name: &[u8]) -> Result<(), AtlasError> {
        let (atlas, [to, from]) = (self.tree.atlas, &mut self.trails);
        let inode = atlas.tenures[id].inode;
        from.go(&self.tree, atlas.parent_of(id), BEFORE_LOG);
        to.go(&self.tree, parent, BEFORE_LOG);
        (self.emit)(Line {
            tag: Tag::Rename,
            gfid: Some(atlas.gfid(inode)),
            path: SplitPath { directory: from.text(), name: self.tree.name(id) },
            new_path: Some(SplitPath { directory: to.text(), name }),
            is_resolved: from.is_resolved() && to.is_resolved(),
        })?;
        self.trails.iter_mut().for_each(|trail| trail.forget(inode));
        Ok(())
    }
}

fn is_uncertain(atlas: &Atlas, id: TenureId) -> bool {
    atlas.tenures[id].is_contested && !is_directory(atlas, id)
}

/// Whether a name was made again in a gap, so that only the bricks know of it.
fn is_back_unlogged(
    atlas: &Atlas,
    bricks: &mut Bricks,
    place: PlaceId,
) -> Result<bool, AtlasError> {
    let Atlas { ledger, tenures, sequence, .. } = atlas;
    let last_use = tenures.at_place(place).map(|id| tenures[id].end).max().unwrap_or(BEFORE_LOG);
    let is_possible = last_use <= sequence.end && atlas.last_loss_by(NEVER) >= Some(last_use);
    Ok(is_possible
        && bricks.has(atlas.gfid(ledger.symbols.parent(place)), ledger.symbols.name(place))?)
}
