//! Lists of paths to copy, for tools that know nothing of renames.

use hashbrown::HashMap;
use uuid::Uuid;

use super::difference::{TreeAtMoment, TreeDifference};
use super::{Doubts, Line, Lines, SplitPath, Tag};
use crate::atlas::{
    Atlas, AtlasError, Bricks, InodeId, InodeKind, IntervalId, PathCache, Spelling, TreeHistory,
};
use crate::format::ROOT_GFID;

/// Gives `emit`, as NEW, each path of the new tree that is new or changed, and everything below
/// a renamed directory. The top directory is left out, since `tar` would take all of it.
pub fn list_copies(
    atlas: &Atlas,
    bricks: &mut Bricks,
    is_filtered: bool,
    mut emit: impl Lines,
) -> Result<Doubts, AtlasError> {
    let TreeDifference { additions, mut modified, unnamed, mut doubts, .. } =
        TreeDifference::of(atlas, is_filtered, bricks.are_all_at_hand());
    let Atlas { intervals, sequence, .. } = atlas;
    let moved = additions
        .iter()
        .filter(|addition| addition.source.is_some())
        .map(|it| intervals[it.interval].inode);
    let moved: Vec<InodeId> =
        moved.filter(|&it| intervals.inode(it).kind != InodeKind::File).collect();
    let mut has_moved: HashMap<InodeId, bool> = moved.iter().map(|&inode| (inode, true)).collect();
    let mut is_below_moved = |id| {
        let (mut directory, mut climbed) = (atlas.parent_of(id), Vec::new());
        while !moved.is_empty() && has_moved.try_insert(directory, false).is_ok() {
            climbed.push(directory);
            directory = intervals
                .name_at(directory, sequence.end)
                .map_or(directory, |id| atlas.parent_of(id));
        }
        let answer = has_moved.get(&directory) == Some(&true);
        has_moved.extend(climbed.into_iter().map(|directory| (directory, answer)));
        answer
    };
    modified.extend(additions.iter().map(|addition| addition.interval));
    modified.retain(|&id| !is_below_moved(id));
    let mut walked = Vec::new();
    if bricks.are_all_at_hand() {
        let mut is_top =
            |id| intervals.name_at(id, sequence.end).is_some_and(|id| !is_below_moved(id));
        let directories =
            moved.iter().copied().filter(|&it| intervals.inode(it).kind == InodeKind::Directory);
        walked.extend(directories.filter(|&it| is_top(it)));
    } else {
        let mut new = TreeAtMoment::new(atlas, sequence.end);
        modified.extend(
            (0..intervals.all.len() as IntervalId).filter(|&id| new.has(id) && is_below_moved(id)),
        );
        let is_old = |&&inode: &&InodeId| !intervals.inode(inode).is_made_in_log;
        doubts.unlisted_directories = moved.iter().filter(is_old).count() as u64;
    }
    list_intervals(atlas, modified, Vec::extend_from_slice, &mut emit)?;
    let mut path_cache = PathCache::new();
    for directory in walked {
        path_cache.seek(atlas, directory, sequence.end);
        let top = (atlas.gfid(directory), path_cache.text(), path_cache.is_resolved());
        walk(bricks, top, Vec::extend_from_slice, &mut emit)?;
    }
    for gfid in unnamed.into_iter().map(|inode| atlas.gfid(inode)).filter(|&it| it != ROOT_GFID) {
        let name = crate::format::gfid::unnamed(gfid);
        emit(copy(Some(gfid), b"", &name, false))?;
    }
    Ok(doubts)
}

/// Gives `emit` every path as NEW, parents first: those that `atlas` knows of at the end of its
/// window or, without one, those on the bricks now.
pub fn list_everything(
    atlas: Option<&Atlas>,
    bricks: &mut Bricks,
    spell: Spelling,
    mut emit: impl Lines,
) -> Result<(), AtlasError> {
    let Some(atlas) = atlas else { return walk(bricks, (ROOT_GFID, b"", true), spell, &mut emit) };
    let mut new = TreeAtMoment::new(atlas, atlas.sequence.end);
    let all = (0..atlas.intervals.all.len() as IntervalId).filter(|&id| new.has(id));
    list_intervals(atlas, all.collect(), spell, &mut emit)
}

fn copy<'a>(
    gfid: Option<Uuid>,
    directory: &'a [u8],
    name: &'a [u8],
    is_resolved: bool,
) -> Line<'a> {
    Line { tag: Tag::New, gfid, path: SplitPath { directory, name }, new_path: None, is_resolved }
}

fn list_intervals(
    atlas: &Atlas,
    mut ids: Vec<IntervalId>,
    spell: Spelling,
    emit: &mut impl Lines,
) -> Result<(), AtlasError> {
    let (mut path_cache, end) = (PathCache::spelled(spell), atlas.sequence.end);
    ids.sort_by_cached_key(|&id| (atlas.parent_of(id), id));
    ids.dedup();
    let mut folders: Vec<_> =
        ids.chunk_by(|&a, &b| atlas.parent_of(a) == atlas.parent_of(b)).collect();
    folders.sort_by_cached_key(|names| {
        path_cache.seek(atlas, atlas.parent_of(names[0]), end);
        path_cache.depth()
    });
    for &id in folders.into_iter().flatten() {
        let interval = atlas.intervals[id];
        path_cache.seek(atlas, atlas.parent_of(id), end);
        let gfid = (!atlas.is_placeholder(interval.inode)).then(|| atlas.gfid(interval.inode));
        emit(copy(
            gfid,
            path_cache.text(),
            atlas.ledger.symbols.name(interval.place),
            path_cache.is_resolved(),
        ))?;
    }
    Ok(())
}

fn walk(
    bricks: &mut Bricks,
    (top, top_path, is_resolved): (Uuid, &[u8], bool),
    spell: Spelling,
    emit: &mut impl Lines,
) -> Result<(), AtlasError> {
    let mut directory = top_path.to_vec();
    bricks.walk(top, |path| {
        let (above, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |at| at + 1));
        directory.truncate(top_path.len());
        spell(&mut directory, above);
        emit(copy(None, &directory, name, is_resolved))
    })
}
