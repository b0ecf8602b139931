//! Paths for a stream of records.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use super::bricks::InodeLookup;
use super::{
    Atlas, AtlasError, BEFORE_LOG, Bricks, InodeKind, Ledger, Moment, NEVER, ParentLink, PathCache,
    Scrutiny, Subtree, TreeHistory, Window,
};
use crate::format::brick::sharded_file;
use crate::format::{Change, Entry, Place, ROOT_GFID, Record};
use crate::journal::{EventStream, Journal, Origin};

/// Beyond this many remembered names, those of files are dropped if there are bricks on which to
/// look them up again.
const MAX_LATEST_NAMES: usize = 1 << 20;

/// How many removed names are remembered. A net change has an inode's DATA after its UNLINK, and
/// this is more than a batch can put between the two.
const MAX_REMOVED_NAMES: usize = 1 << 18;

/// A record's paths. Each starts with `/`, the volume's top, or else with `<gfid:…>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Paths {
    /// The name that was made or removed; for a rename, the old one; for DATA and META, any.
    #[cfg_attr(feature = "serde", serde(with = "crate::format::serde_name"))]
    pub path: Vec<u8>,
    /// The new name of a rename.
    #[cfg_attr(feature = "serde", serde(with = "crate::format::serde_name::optional"))]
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
    /// The inodes whose latest name has been removed, oldest first.
    removed: VecDeque<Uuid>,
    subtree: Option<Subtree>,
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
    /// The inode has lost this name. It stands until another is found.
    is_removed: bool,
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
            removed: VecDeque::new(),
            subtree: None,
            unresolved: 0,
        }
    }

    /// For their net change: each path holds once the operations before it are applied.
    pub fn of_net_change(atlas: Atlas, bricks: Bricks) -> Self {
        Narrator::of_records(atlas, bricks).for_net_change()
    }

    /// Reads all of `whole`, through `observe`, for the records of `window`. It reports no gaps,
    /// since those records are about to be read again.
    pub(crate) fn of_window(
        whole: Journal,
        window: Window,
        observe: impl FnOnce(EventStream) -> EventStream,
    ) -> Result<Self, AtlasError> {
        let (mut bricks, ledger) = (Bricks::at_hand(&whole)?, Ledger::new(&whole));
        let ledger = ledger.read(observe(Box::new(whole.events())), &window, |_| true, |_| {})?;
        Ok(Narrator::of_records(Atlas::new(ledger, &mut bricks, Scrutiny::Unnamed)?, bricks))
    }

    pub(crate) fn for_net_change(mut self) -> Self {
        self.tree.is_net_change = true;
        self
    }

    /// Makes [`paths_if_chosen`](Self::paths_if_chosen) choose only the records of `subtree`.
    pub(crate) fn under(self, subtree: Option<Subtree>) -> Self {
        Narrator { subtree, ..self }
    }

    /// Whether a gap before the window may have left a name out of date.
    pub(crate) fn may_be_stale(&self) -> bool {
        self.tree.atlas.has_earlier_gap() && !self.bricks.are_all_at_hand()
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
        let paths = match &record.change {
            Change::Entry(entry) => {
                let mut path =
                    |it: Place<'_>| self.path_in(it.parent, Some(&it.name.bytes()), logged);
                let (path, new) = (path(entry.place())?, entry.new_place().map(path).transpose()?);
                Paths { path, new_path: new }
            }
            _ => {
                self.replace_removed_name(record.gfid)?;
                Paths { path: self.path_in(record.gfid, None, logged)?, new_path: None }
            }
        };
        self.skip(origin, record);
        let is_resolved = |path: &Vec<u8>| path.starts_with(b"/");
        self.unresolved += u64::from(!paths.new_path.iter().chain([&paths.path]).all(is_resolved));
        Ok(paths)
    }

    /// Like [`paths`](Self::paths), but `None` for a record outside the subtree. A shard is where
    /// its file is, and a file with several names gets one that is inside.
    pub(crate) fn paths_if_chosen(
        &mut self,
        origin: &Arc<Origin>,
        record: &Record<'_>,
    ) -> Result<Option<Paths>, AtlasError> {
        let paths = self.paths(origin, record)?;
        if self
            .subtree
            .as_ref()
            .is_none_or(|it| it.is_changed(&paths.path, paths.new_path.as_deref()))
        {
            return Ok(Some(paths));
        }
        let logged = self.moment_of(origin, record);
        if let Some(file) = paths.path.strip_prefix(b"/.shard/").and_then(sharded_file) {
            let path = self.path_in(file, None, None)?;
            return Ok(self.if_chosen(path).map(|_| paths));
        }
        let is_entry = matches!(record.change, Change::Entry(_));
        for (parent, name) in self.tree.names(record.gfid, logged).into_iter().filter(|_| !is_entry)
        {
            let path = self.path_in(parent, Some(&name), logged)?;
            if let Some(paths) = self.if_chosen(path) {
                return Ok(Some(paths));
            }
        }
        Ok(None)
    }

    /// The path of a name after the records so far, unless that is outside the subtree.
    pub(crate) fn path_of_name(&mut self, place: Place<'_>) -> Result<Option<Paths>, AtlasError> {
        let path = self.path_in(place.parent, Some(&place.name.bytes()), None)?;
        self.unresolved += u64::from(!path.starts_with(b"/"));
        Ok(self.if_chosen(path))
    }

    /// The path that a name in an inode, or the inode itself, has now or had last.
    #[cfg(feature = "cli")]
    pub(crate) fn last_path(
        &mut self,
        inode: Uuid,
        name: Option<&[u8]>,
    ) -> Result<Vec<u8>, AtlasError> {
        self.path_in(inode, name, None)
    }

    fn if_chosen(&self, path: Vec<u8>) -> Option<Paths> {
        self.subtree
            .as_ref()
            .is_none_or(|it| it.holds(&path))
            .then_some(Paths { path, new_path: None })
    }

    /// The path of a name in an inode, or of the inode itself. For a record that was not `logged`
    /// in the atlas, what has no known name is looked up on the bricks.
    fn path_in(
        &mut self,
        inode: Uuid,
        name: Option<&[u8]>,
        logged: Option<Moment>,
    ) -> Result<Vec<u8>, AtlasError> {
        let moment = logged.unwrap_or(self.tree.atlas.sequence.last);
        self.path_cache.seek(&self.tree, inode, moment);
        while logged.is_none() && !self.path_cache.is_resolved() && self.look_up_path_start()? {
            self.path_cache.seek(&self.tree, inode, moment);
        }
        Ok(self.path_cache.path(name))
    }

    /// Takes note of a record that is yet to come. An inode has a name until it loses it, and by
    /// the time that a follower asks the bricks, they no longer know that name.
    pub(crate) fn look_ahead(&mut self, record: &Record<'_>) {
        let Change::Entry(
            entry @ (Entry::Rename { .. } | Entry::Unlink { .. } | Entry::Rmdir { .. }),
        ) = record.change
        else {
            return;
        };
        if record.gfid != ROOT_GFID && self.tree.parent_link(record.gfid, NEVER - 1).is_none() {
            let place = Some((entry.place().parent, entry.place().name.bytes().into_owned()));
            let is_file = matches!(entry, Entry::Unlink { .. });
            self.set_latest(record.gfid, LatestName { place, is_file, is_removed: false });
        }
    }

    /// Takes note of a record whose paths are not wanted.
    pub fn skip(&mut self, origin: &Arc<Origin>, record: &Record<'_>) {
        let Change::Entry(entry) = &record.change else { return };
        let is_logged = self.moment_of(origin, record).is_some();
        if self.tree.is_net_change || !is_logged {
            self.note_entry(record.gfid, entry, is_logged);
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

    fn note_entry(&mut self, gfid: Uuid, entry: &Entry<'_>, is_logged: bool) {
        let place = entry.new_place().unwrap_or(entry.place());
        let place = Some((place.parent, place.name.bytes().into_owned()));
        let latest = self.tree.latest.get(&gfid).filter(|it| it.place.is_some() && !it.is_removed);
        let is_removed = matches!(entry, Entry::Unlink { .. } | Entry::Rmdir { .. });
        let is_file = match entry {
            _ if is_removed && latest.is_some_and(|latest| latest.place != place) => return,
            // The atlas knows the names that it has left.
            _ if is_removed && is_logged => {
                self.tree.latest.remove(&gfid);
                return self.path_cache.forget(gfid);
            }
            Entry::Link { .. } if latest.is_some() => return,
            Entry::Mkdir { .. } | Entry::Rmdir { .. } => false,
            Entry::Rename { .. } => latest.is_some_and(|latest| latest.is_file),
            _ => true,
        };
        self.set_latest(gfid, LatestName { place, is_file, is_removed });
        self.removed.extend(is_removed.then_some(gfid));
        if self.removed.len() > MAX_REMOVED_NAMES
            && let Some(oldest) = self.removed.pop_front()
            && self.tree.latest.get(&oldest).is_some_and(|latest| latest.is_removed)
        {
            self.tree.latest.remove(&oldest);
            self.path_cache.forget(oldest);
        }
    }

    fn set_latest(&mut self, gfid: Uuid, name: LatestName) {
        let latest = &mut self.tree.latest;
        if latest.len() >= MAX_LATEST_NAMES
            && latest.len() == latest.capacity()
            && self.bricks.are_at_hand()
        {
            latest.retain(|_, latest| !latest.is_file || latest.is_removed);
        }
        latest.insert(gfid, name);
        self.path_cache.forget(gfid);
    }

    /// A file that has lost its latest name may have another hard link. The bricks know that, and
    /// without them the atlas may.
    fn replace_removed_name(&mut self, gfid: Uuid) -> Result<(), AtlasError> {
        let Some(lost) = self.tree.latest.get(&gfid).filter(|it| it.is_removed && it.is_file)
        else {
            return Ok(());
        };
        let names = match self.bricks.are_at_hand() {
            true => self
                .bricks
                .find(&[InodeLookup { gfid, may_be_directory: false }])?
                .pop()
                .flatten()
                .map(|it| it.names),
            false => Some(self.tree.names(gfid, None)).filter(|names| names.len() > 1),
        };
        if let Some(other) = names.into_iter().flatten().find(|it| Some(it) != lost.place.as_ref())
        {
            self.set_latest(
                gfid,
                LatestName { place: Some(other), is_file: true, is_removed: false },
            );
        }
        Ok(())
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
        self.set_latest(gfid, LatestName { place, is_file, is_removed: false });
        Ok(true)
    }
}

impl StreamTree {
    /// All the names that the atlas gives an inode at a moment, or else at its end.
    fn names(&self, gfid: Uuid, moment: Option<Moment>) -> Vec<(Uuid, Vec<u8>)> {
        let Atlas { ledger, intervals, sequence, .. } = &self.atlas;
        let all = ledger.symbols.inode(gfid).into_iter().flat_map(|it| intervals.of_inode(it));
        let held =
            all.map(|id| intervals[id]).filter(|it| it.covers(moment.unwrap_or(sequence.last)));
        let symbols = &ledger.symbols;
        held.map(|it| (symbols.gfid(symbols.parent(it.place)), symbols.name(it.place).into()))
            .collect()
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
