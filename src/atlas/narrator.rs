//! Paths for a stream of records.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use super::bricks::InodeLookup;
use super::{
    Atlas, AtlasError, BEFORE_LOG, Bricks, InodeKind, Moment, NEVER, ParentLink, PathCache,
    TreeHistory,
};
use crate::format::{Change, Entry, Place, ROOT_GFID, Record};
use crate::journal::Origin;

/// Beyond this many remembered names, those of files are dropped if there are bricks on which to
/// look them up again.
const MAX_LATEST_NAMES: usize = 1 << 20;

/// A record's paths. Each starts with `/`, the volume's top, or else with `<gfid:…>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paths {
    /// The name that was made or removed; for a rename, the old one; for DATA and META, any.
    pub path: Vec<u8>,
    /// The new name of a rename.
    pub new_path: Option<Vec<u8>>,
}

/// Gives each record of a stream the paths that it had at the time.
#[derive(Debug)]
pub struct Narrator {
    tree: StreamTree,
    bricks: Bricks,
    path_cache: PathCache<Uuid>,
    /// The indexes of each changelog's row groups. `current` caches them for the last one used.
    groups: HashMap<PathBuf, Vec<usize>>,
    current: Option<(Arc<Origin>, Vec<usize>)>,
    unresolved: u64,
}

/// The tree according to the atlas, overridden by the names that were seen in the stream or looked
/// up on the bricks since.
#[derive(Debug)]
struct StreamTree {
    atlas: Atlas,
    latest: HashMap<Uuid, LatestName>,
    /// Whether the stream is a net change. That can rename a directory at another point than the
    /// log did, so directories start where they were when the window opened, and only the stream
    /// moves them.
    is_net_change: bool,
}

#[derive(Debug)]
struct LatestName {
    /// The parent and the name. `None` if a lookup on the bricks found no name.
    place: Option<(Uuid, Vec<u8>)>,
    is_file: bool,
}

impl Narrator {
    /// For the records of the atlas's window as they were logged, and for any that follow it.
    pub fn of_records(atlas: Atlas, bricks: Bricks) -> Self {
        let mut groups: HashMap<PathBuf, Vec<usize>> = HashMap::new();
        for (number, group) in atlas.ledger.groups.iter().enumerate() {
            groups.entry(group.origin.file.clone()).or_default().push(number);
        }
        let tree = StreamTree { atlas, latest: HashMap::new(), is_net_change: false };
        Narrator {
            tree,
            bricks,
            path_cache: PathCache::new(),
            groups,
            current: None,
            unresolved: 0,
        }
    }

    /// For their net change: each path holds once the operations before it are applied.
    pub fn of_net_change(atlas: Atlas, bricks: Bricks) -> Self {
        let mut narrator = Narrator::of_records(atlas, bricks);
        narrator.tree.is_net_change = true;
        narrator
    }

    /// How many records so far had a path that starts with `<gfid:…>`.
    pub fn unresolved(&self) -> u64 {
        self.unresolved
    }

    /// The paths of the next record.
    pub fn paths(
        &mut self,
        origin: &Arc<Origin>,
        record: &Record<'_>,
    ) -> Result<Paths, AtlasError> {
        let logged = self.moment_of(origin, record);
        let moment = logged.unwrap_or(self.tree.atlas.sequence.last);
        let mut path_in = |directory, name: Option<&[u8]>| {
            self.path_cache.seek(&self.tree, directory, moment);
            while logged.is_none() && !self.path_cache.is_resolved() && self.look_up_path_start()? {
                self.path_cache.seek(&self.tree, directory, moment);
            }
            Ok::<_, AtlasError>(self.path_cache.path(name))
        };
        let paths = match &record.change {
            Change::Entry(entry) => {
                let mut path = |it: Place<'_>| path_in(it.parent, Some(&it.name.bytes()));
                let (path, new) = (path(entry.place())?, entry.new_place().map(path).transpose()?);
                Paths { path, new_path: new }
            }
            _ => Paths { path: path_in(record.gfid, None)?, new_path: None },
        };
        self.skip(origin, record);
        let is_resolved = |path: &Vec<u8>| path.starts_with(b"/");
        self.unresolved += u64::from(!paths.new_path.iter().chain([&paths.path]).all(is_resolved));
        Ok(paths)
    }

    /// Takes note of a record whose paths are not wanted.
    pub fn skip(&mut self, origin: &Arc<Origin>, record: &Record<'_>) {
        if let Change::Entry(entry) = &record.change
            && (self.tree.is_net_change || self.moment_of(origin, record).is_none())
        {
            self.note_entry(record.gfid, entry);
        }
    }

    /// `None` for a record that was logged after the atlas was read.
    fn moment_of(&mut self, origin: &Arc<Origin>, record: &Record<'_>) -> Option<Moment> {
        self.current.take_if(|(last, _)| !Arc::ptr_eq(last, origin));
        let groups =
            || (origin.clone(), self.groups.get(&origin.file).cloned().unwrap_or_default());
        let (_, groups) = self.current.get_or_insert_with(groups);
        let Atlas { ledger, sequence, .. } = &self.tree.atlas;
        let begun = groups.partition_point(|&group| ledger.groups[group].offset <= record.offset);
        let group = &ledger.groups[*groups[..begun].last()?];
        // The open changelog is always called `CHANGELOG`, so after a rollover the same path and
        // offset can hold another record.
        let row = ledger.row_at(group, record.offset).filter(|&row| {
            group.origin.opened_at == origin.opened_at
                && ledger.symbols.gfid(ledger.row(row).inode) == record.gfid
        })?;
        Some(sequence.moment(row))
    }

    fn note_entry(&mut self, gfid: Uuid, entry: &Entry<'_>) {
        let place = entry.new_place().unwrap_or(entry.place());
        let place = Some((place.parent, place.name.bytes().into_owned()));
        let latest = &mut self.tree.latest;
        let is_file = match entry {
            Entry::Unlink { .. } | Entry::Rmdir { .. } => {
                if latest.get(&gfid).is_some_and(|latest| latest.place == place) {
                    latest.remove(&gfid);
                }
                return self.path_cache.forget(gfid);
            }
            Entry::Link { .. } if latest.contains_key(&gfid) => return,
            Entry::Mkdir { .. } => false,
            Entry::Rename { .. } => latest.get(&gfid).is_some_and(|latest| latest.is_file),
            _ => true,
        };
        if latest.len() >= MAX_LATEST_NAMES
            && latest.len() == latest.capacity()
            && self.bricks.are_at_hand()
        {
            latest.retain(|_, latest| !latest.is_file);
        }
        latest.insert(gfid, LatestName { place, is_file });
        self.path_cache.forget(gfid);
    }

    /// Looks up on the bricks the inode at which the cached path starts, whose name is unknown.
    /// Returns false if that has been tried before.
    fn look_up_path_start(&mut self) -> Result<bool, AtlasError> {
        let top = self.path_cache.key(0).filter(|gfid| !self.tree.latest.contains_key(gfid));
        let Some(gfid) = top else { return Ok(false) };
        let found =
            self.bricks.find(&[InodeLookup { gfid, may_be_directory: true }])?.pop().flatten();
        let is_file = found.as_ref().is_none_or(|found| !found.is_directory);
        let place = found.and_then(|found| found.names.into_iter().next());
        self.tree.latest.insert(gfid, LatestName { place, is_file });
        self.path_cache.forget(gfid);
        Ok(true)
    }
}

impl TreeHistory for StreamTree {
    type Key = Uuid;

    fn gfid(&self, gfid: Uuid) -> Uuid {
        gfid
    }

    fn parent_link(&self, gfid: Uuid, moment: Moment) -> Option<ParentLink<'_, Uuid>> {
        if let Some(latest) = self.latest.get(&gfid).filter(|_| gfid != ROOT_GFID) {
            let (parent, name) = latest.place.as_ref()?;
            return Some(ParentLink {
                parent: *parent,
                name: name.into(),
                during: BEFORE_LOG..NEVER,
            });
        }
        let inode = self.atlas.ledger.symbols.inode(gfid)?;
        let is_fixed =
            self.is_net_change && self.atlas.intervals.inode(inode).kind == InodeKind::Directory;
        let parent_link = self
            .atlas
            .parent_link(inode, if is_fixed { self.atlas.sequence.start } else { moment })?;
        let during = if is_fixed { BEFORE_LOG..NEVER } else { parent_link.during };
        Some(ParentLink {
            parent: self.atlas.gfid(parent_link.parent),
            name: parent_link.name,
            during,
        })
    }
}
