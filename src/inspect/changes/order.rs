//! Putting a difference into an order in which each line can be carried out.

use std::borrow::Cow;
use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::difference::{AddedName, TreeDifference, is_directory};
use super::{Doubts, Line, Lines, SplitPath, Tag};
use crate::atlas::{
    Atlas, AtlasError, BEFORE_LOG, Bricks, EndCause, InodeId, InodeKind, IntervalId, Moment, NEVER,
    ParentLink, PathCache, PlaceId, ROOT, Spelling, TreeHistory,
};

/// Gives `emit` the list of changes for the window of `atlas`. With `is_filtered`, it covers only
/// the inodes of records that passed the filter. The atlas must have been built with
/// [`Scrutiny::Everything`](crate::atlas::Scrutiny).
pub fn list_changes(
    atlas: &Atlas,
    bricks: &mut Bricks,
    is_filtered: bool,
    spell: Spelling,
    emit: impl Lines,
) -> Result<Doubts, AtlasError> {
    let TreeDifference { additions, removals, overwritten, mut modified, unnamed, doubts } =
        TreeDifference::of(atlas, is_filtered, bricks.are_all_at_hand());
    let inodes = atlas.ledger.symbols.inode_count();
    let (directories, mut files): (Vec<AddedName>, Vec<AddedName>) =
        additions.iter().partition(|addition| is_directory(atlas, addition.interval));
    let mut lister = ChangeLister {
        tree: PartlyChangedTree {
            atlas,
            has_arrived: vec![false; inodes],
            set_aside: HashMap::new(),
        },
        occupants: removals.iter().map(|&id| (atlas.intervals[id].place, id)).collect(),
        destinations: additions.iter().filter_map(|it| Some((it.source?, it.interval))).collect(),
        directories: directories
            .iter()
            .map(|it| (atlas.intervals[it.interval].inode, *it))
            .collect(),
        has_final_path: vec![false; inodes],
        gone: HashSet::new(),
        overwritten,
        path_caches: [PathCache::spelled(spell), PathCache::spelled(spell)],
        emit,
    };
    for addition in directories {
        lister.place_directory(atlas.intervals[addition.interval].inode)?;
    }
    // Sorted by directory, so that the cached path can mostly be reused.
    files.sort_by_cached_key(|addition| (atlas.parent_of(addition.interval), addition.interval));
    for addition in files {
        lister.add_name(addition)?;
    }
    modified.sort_by_cached_key(|&id| (atlas.parent_of(id), id));
    for id in modified {
        lister.emit_name(Tag::Modify, id)?;
    }
    for inode in unnamed {
        let gfid = atlas.gfid(inode);
        let name = if inode == ROOT { ".".into() } else { crate::format::gfid::unnamed(gfid) };
        let path = SplitPath { directory: b"", name: &name };
        let (gfid, is_resolved) = (Some(gfid), inode == ROOT);
        (lister.emit)(Line { tag: Tag::Modify, gfid, path, new_path: None, is_resolved })?;
    }
    lister.delete(removals, bricks)?;
    Ok(doubts)
}

/// The tree as the lines so far have left it.
struct PartlyChangedTree<'a> {
    atlas: &'a Atlas,
    /// For each directory, whether it has come to its new name.
    has_arrived: Vec<bool>,
    /// The temporary `.bricklog-…` names of old entries that were renamed out of the way.
    set_aside: HashMap<IntervalId, Vec<u8>>,
}

struct ChangeLister<'a, E> {
    tree: PartlyChangedTree<'a>,
    /// The old tree's entries that must be moved or removed before their name can be reused.
    occupants: HashMap<PlaceId, IntervalId>,
    /// For each old name that is renamed, its new name.
    destinations: HashMap<IntervalId, IntervalId>,
    directories: HashMap<InodeId, AddedName>,
    /// For each directory, whether its whole path is that of the new tree.
    has_final_path: Vec<bool>,
    /// The names of the old tree that have been moved on or overwritten.
    gone: HashSet<IntervalId>,
    overwritten: HashMap<PlaceId, Option<InodeId>>,
    path_caches: [PathCache<InodeId>; 2],
    emit: E,
}

impl PartlyChangedTree<'_> {
    fn name(&self, id: IntervalId) -> &[u8] {
        let own = || self.atlas.ledger.symbols.name(self.atlas.intervals[id].place);
        self.set_aside.get(&id).map_or_else(own, Vec::as_slice)
    }
}

impl TreeHistory for PartlyChangedTree<'_> {
    type Key = InodeId;

    fn gfid(&self, inode: InodeId) -> Uuid {
        self.atlas.gfid(inode)
    }

    #[inline]
    fn parent_link(&self, inode: InodeId, _: Moment) -> Option<ParentLink<'_, InodeId>> {
        let Atlas { sequence, intervals, .. } = self.atlas;
        let moment = if self.has_arrived[inode as usize] { sequence.end } else { sequence.start };
        let id = intervals.name_at(inode, moment)?;
        let name = Cow::Borrowed(self.name(id));
        Some(ParentLink { parent: self.atlas.parent_of(id), name, during: BEFORE_LOG..NEVER })
    }
}

impl<E: Lines> ChangeLister<'_, E> {
    /// Emits the lines that give a directory and its ancestors their new names, from the top down,
    /// so that no directory is moved into itself.
    fn place_directory(&mut self, mut directory: InodeId) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        let (mut way, mut visited) = (Vec::new(), HashSet::new());
        while !self.has_final_path[directory as usize] && visited.insert(directory) {
            way.push(directory);
            let name = atlas.intervals.name_at(directory, atlas.sequence.end);
            directory = name.map_or(directory, |id| atlas.parent_of(id));
        }
        for directory in way.into_iter().rev() {
            if let Some(&addition) = self.directories.get(&directory) {
                self.add_name(addition)?;
            }
            self.has_final_path[directory as usize] = true;
        }
        Ok(())
    }

    /// Emits the line for a new name. Whatever has that name now is first renamed or deleted,
    /// unless it can be overwritten, and that may need another name to be freed in turn.
    #[inline]
    fn add_name(&mut self, addition: AddedName) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        if addition.source.is_some_and(|source| self.gone.contains(&source)) {
            return Ok(());
        }
        let (mut waiting, mut next) = (Vec::new(), addition);
        while let Some(occupant) = self.occupants.remove(&atlas.intervals[next.interval].place) {
            match self.destinations.get(&occupant) {
                Some(&interval)
                    if Some(occupant) != addition.source
                        && self.is_ready_for(interval, addition) =>
                {
                    let onward = AddedName { interval, source: Some(occupant) };
                    waiting.push(std::mem::replace(&mut next, onward));
                }
                None if self.may_overwrite(occupant, next.interval) => {
                    _ = self.gone.insert(occupant)
                }
                // The occupant may be gone already. A RENAME would then fail, but a DELETE would
                // not.
                None if is_uncertain(atlas, occupant) => {
                    self.emit_name(Tag::Delete, occupant)?;
                    self.gone.insert(occupant);
                }
                _ => self.set_aside(occupant)?,
            }
        }
        [next]
            .into_iter()
            .chain(waiting.into_iter().rev())
            .try_for_each(|it| self.emit_addition(it))
    }

    /// Whether the parent of `interval` has its final path. Files are moved after all directories,
    /// so for them it always has.
    fn is_ready_for(&self, interval: IntervalId, current: AddedName) -> bool {
        let atlas = self.tree.atlas;
        let parent = atlas.parent_of(interval);
        !is_directory(atlas, current.interval) || self.has_final_path[parent as usize]
    }

    fn may_overwrite(&self, occupant: IntervalId, newcomer: IntervalId) -> bool {
        let intervals = &self.tree.atlas.intervals;
        let (old, new) = (intervals[occupant], intervals[newcomer]);
        let kinds = [old, new].map(|it| intervals.inode(it.inode).kind);
        let did_replace = old.end_cause == EndCause::Replaced && old.end == new.start;
        kinds == [InodeKind::File; 2] || (did_replace && !kinds.contains(&InodeKind::Directory))
    }

    fn set_aside(&mut self, id: IntervalId) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        let inode = atlas.intervals[id].inode;
        let name = format!(".bricklog-{}-{}", atlas.gfid(inode), self.tree.set_aside.len());
        self.rename(id, atlas.parent_of(id), name.as_bytes())?;
        self.tree.set_aside.insert(id, name.into_bytes());
        Ok(())
    }

    #[inline]
    fn emit_addition(
        &mut self,
        AddedName { interval, source }: AddedName,
    ) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        let (inode, place) = (atlas.intervals[interval].inode, atlas.intervals[interval].place);
        // The rename may have replaced an unknown inode of the same type as the one renamed. If the
        // name ends up with another type, that unknown inode must be deleted first.
        if let Some(Some(renamed)) = self.overwritten.remove(&place).filter(|it| *it != Some(inode))
        {
            let [first, second] = [renamed, inode].map(|it| atlas.intervals.inode(it).kind);
            let is_known = first.min(second) != InodeKind::Unknown;
            if (is_known && first != second) || (!is_known && source.is_some()) {
                self.emit_place(Tag::Delete, place)?;
            }
        }
        if let Some(source) = source {
            self.rename(source, atlas.parent_of(interval), atlas.ledger.symbols.name(place))?;
            self.gone.insert(source);
            let old_place = atlas.intervals[source].place;
            self.occupants.remove(&old_place);
        } else {
            self.emit_name(Tag::New, interval)?;
        }
        if is_directory(atlas, interval) {
            self.tree.has_arrived[inode as usize] = true;
            self.path_caches.iter_mut().for_each(|path_cache| path_cache.forget(inode));
        }
        Ok(())
    }

    fn delete(
        &mut self,
        mut removals: Vec<IntervalId>,
        bricks: &mut Bricks,
    ) -> Result<(), AtlasError> {
        let atlas = self.tree.atlas;
        removals.retain(|id| !self.gone.contains(id));
        let known = removals.into_iter().map(|id| (atlas.intervals[id].place, Some(id)));
        let mut to_delete: Vec<_> =
            known.chain(self.overwritten.keys().map(|&it| (it, None))).collect();
        to_delete
            .sort_unstable_by_key(|&(place, id)| (atlas.ledger.symbols.parent(place), place, id));
        to_delete.sort_by_cached_key(|&(place, _)| {
            self.path_caches[0].seek(&self.tree, atlas.ledger.symbols.parent(place), BEFORE_LOG);
            Reverse(self.path_caches[0].depth())
        });
        for (place, id) in to_delete {
            let is_in_place = id.is_none_or(|id| !self.tree.set_aside.contains_key(&id));
            match id {
                _ if is_in_place && is_back_unlogged(atlas, bricks, place)? => {
                    self.emit_place(Tag::New, place)?;
                }
                Some(id) => self.emit_name(Tag::Delete, id)?,
                None => self.emit_place(Tag::Delete, place)?,
            }
        }
        Ok(())
    }

    #[inline]
    fn emit_name(&mut self, tag: Tag, id: IntervalId) -> Result<(), AtlasError> {
        let (atlas, path_cache) = (self.tree.atlas, &mut self.path_caches[0]);
        path_cache.seek(&self.tree, atlas.parent_of(id), BEFORE_LOG);
        let path = SplitPath { directory: path_cache.text(), name: self.tree.name(id) };
        let gfid = Some(atlas.gfid(atlas.intervals[id].inode));
        Ok((self.emit)(Line {
            tag,
            gfid,
            path,
            new_path: None,
            is_resolved: path_cache.is_resolved(),
        })?)
    }

    fn emit_place(&mut self, tag: Tag, place: PlaceId) -> Result<(), AtlasError> {
        let (symbols, path_cache) = (&self.tree.atlas.ledger.symbols, &mut self.path_caches[0]);
        path_cache.seek(&self.tree, symbols.parent(place), BEFORE_LOG);
        let path = SplitPath { directory: path_cache.text(), name: symbols.name(place) };
        let is_resolved = path_cache.is_resolved();
        Ok((self.emit)(Line { tag, gfid: None, path, new_path: None, is_resolved })?)
    }

    fn rename(&mut self, id: IntervalId, parent: InodeId, name: &[u8]) -> Result<(), AtlasError> {
        let (atlas, [to, from]) = (self.tree.atlas, &mut self.path_caches);
        let inode = atlas.intervals[id].inode;
        from.seek(&self.tree, atlas.parent_of(id), BEFORE_LOG);
        to.seek(&self.tree, parent, BEFORE_LOG);
        (self.emit)(Line {
            tag: Tag::Rename,
            gfid: Some(atlas.gfid(inode)),
            path: SplitPath { directory: from.text(), name: self.tree.name(id) },
            new_path: Some(SplitPath { directory: to.text(), name }),
            is_resolved: from.is_resolved() && to.is_resolved(),
        })?;
        self.path_caches.iter_mut().for_each(|path_cache| path_cache.forget(inode));
        Ok(())
    }
}

fn is_uncertain(atlas: &Atlas, id: IntervalId) -> bool {
    atlas.intervals[id].is_contested && !is_directory(atlas, id)
}

/// Whether a name was made again in a gap, so that only the bricks know of it.
fn is_back_unlogged(
    atlas: &Atlas,
    bricks: &mut Bricks,
    place: PlaceId,
) -> Result<bool, AtlasError> {
    let Atlas { ledger, intervals, sequence, .. } = atlas;
    let last_use =
        intervals.at_place(place).map(|id| intervals[id].end).max().unwrap_or(BEFORE_LOG);
    let is_possible = last_use <= sequence.end && atlas.last_gap_by(NEVER) >= Some(last_use);
    Ok(is_possible
        && bricks.has(atlas.gfid(ledger.symbols.parent(place)), ledger.symbols.name(place))?)
}
