//! Names that the records alone do not give: from the bricks, and from deleted paths.

use hashbrown::HashSet;
use uuid::Uuid;

use super::bricks::{InodeLookup, InodeOnBrick};
use super::intervals::{EndCause, InodeKind, IntervalId, Presence, StartCause};
use super::sequence::{BEFORE_LOG, Moment};
use super::symbols::{InodeId, PlaceId, ROOT};
use super::{Atlas, AtlasError, Bricks};
use crate::format::ROOT_GFID;
use crate::format::brick::{SHARD_FOLDER, SHARD_GFID, sharded_file};

/// The high half of a made-up GFID, for a directory that is known only from a deleted path.
const PLACEHOLDER: u64 = u64::MAX;

impl Atlas {
    /// Asks the bricks about `wanted`, and about the directories and sharded files that they are
    /// in.
    pub(super) fn look_up_on_bricks(
        &mut self,
        bricks: &mut Bricks,
        mut wanted: Vec<InodeId>,
    ) -> Result<(), AtlasError> {
        let mut visited: HashSet<InodeId> = HashSet::from([ROOT]);
        while !wanted.is_empty() {
            wanted.retain(|&inode| visited.insert(inode));
            let asked: Vec<InodeId> =
                wanted.iter().copied().filter(|&it| self.needs_lookup(it)).collect();
            let lookups: Vec<InodeLookup> = asked.iter().map(|&it| self.lookup(it)).collect();
            for (inode, reply) in asked.into_iter().zip(bricks.find(&lookups)?) {
                self.apply_reply(inode, reply);
                if bricks.are_all_at_hand() {
                    self.drop_parentless(inode);
                }
            }
            let intervals = wanted.iter().flat_map(|&inode| self.intervals.of_inode(inode));
            let places: Vec<PlaceId> = intervals.map(|id| self.intervals[id].place).collect();
            wanted = places.iter().map(|&place| self.ledger.symbols.parent(place)).collect();
            wanted.extend(places.into_iter().filter_map(|place| self.intern_sharded_file(place)));
        }
        Ok(())
    }

    /// Whether the bricks may know more than the log. Every brick logs a directory's renames, so a
    /// directory needs a lookup only if it has no name, or a gap follows its current one.
    fn needs_lookup(&self, inode: InodeId) -> bool {
        let newest = self.intervals.of_inode(inode).next();
        self.intervals.inode(inode).kind != InodeKind::Directory
            || newest.is_none_or(|id| {
                self.is_open(id) && self.gap_since(self.intervals[id].start).is_some()
            })
    }

    fn lookup(&self, inode: InodeId) -> InodeLookup {
        let kind = self.intervals.inode(inode).kind;
        let may_be_directory = kind == InodeKind::Directory
            || (kind == InodeKind::Unknown && !self.intervals.is_named(inode));
        InodeLookup { gfid: self.ledger.symbols.gfid(inode), may_be_directory }
    }

    fn apply_reply(&mut self, inode: InodeId, reply: Option<InodeOnBrick>) {
        let known: Vec<IntervalId> = self.intervals.of_inode(inode).collect();
        known.iter().for_each(|&id| self.intervals[id].presence = Presence::Absent);
        let state = self.intervals.inode_mut(inode);
        state.presence = Presence::Absent;
        let Some(InodeOnBrick { is_directory, names }) = reply else { return };
        state.presence = Presence::Present;
        state.kind =
            state.kind.max(if is_directory { InodeKind::Directory } else { InodeKind::File });
        for (parent, name) in names {
            let place = self.intern_place(parent, &name);
            self.learn_parent(inode, place);
            if let Some(id) = self.interval_of_current_name(inode, place) {
                self.intervals[id].presence = Presence::Present;
            }
        }
        for id in known {
            let interval = self.intervals[id];
            let is_lost =
                interval.end_cause == EndCause::Open && interval.presence == Presence::Absent;
            if let Some(gap) = self.gap_since(interval.start).filter(|_| is_lost) {
                self.intervals[id].close(gap, EndCause::Unlogged);
            }
        }
    }

    /// Finds or adds the interval for a name that the bricks have now. `None` if the name must be
    /// newer than the records that were read.
    fn interval_of_current_name(&mut self, inode: InodeId, place: PlaceId) -> Option<IntervalId> {
        if let Some(id) = self.intervals.latest(inode, place) {
            // The name still exists, so its UNLINK was that of a DHT link file, which a rebalance
            // logs under the file's own name.
            if self.intervals[id].end_cause == EndCause::Removed {
                self.intervals[id].reopen();
            }
            if self.is_open(id) {
                return Some(id);
            }
        }
        let state = *self.intervals.inode(inode);
        let is_accounted_for = state.is_made_in_log || state.kind == InodeKind::Directory;
        let own = self.intervals.of_inode(inode).filter(|_| is_accounted_for);
        let starts = own.chain(self.intervals.at_place(place)).map(|id| self.intervals[id].start);
        let start = starts.max().map_or(Some(BEFORE_LOG), |latest| self.gap_since(latest))?;
        Some(self.take_name(inode, place, start, StartCause::Unlogged))
    }

    fn gap_since(&self, moment: Moment) -> Option<Moment> {
        self.gaps.last().copied().filter(|&gap| gap >= moment)
    }

    /// Notes which file each shard is a block of.
    pub(super) fn find_shards(&mut self) {
        let Some(folder) = self.ledger.symbols.inode(SHARD_GFID) else { return };
        if !self.intervals.is_named(folder) {
            let place = self.intern_place(ROOT_GFID, SHARD_FOLDER);
            self.intervals.begin(folder, place, BEFORE_LOG, StartCause::Unlogged);
        }
        for place in self.ledger.symbols.places_in(SHARD_GFID).collect::<Vec<_>>() {
            let Some(file) = self.intern_sharded_file(place) else { continue };
            let shards = self.intervals.at_place(place).map(|id| (self.intervals[id].inode, file));
            self.sharded_files.extend(shards);
        }
    }

    fn intern_sharded_file(&mut self, place: PlaceId) -> Option<InodeId> {
        let symbols = &mut self.ledger.symbols;
        let is_shard = symbols.gfid(symbols.parent(place)) == SHARD_GFID;
        let file = symbols.intern_inode(sharded_file(symbols.name(place)).filter(|_| is_shard)?);
        self.intervals.grow_to_fit(symbols);
        let kind = &mut self.intervals.inode_mut(file).kind;
        *kind = InodeKind::File.max(*kind);
        Some(file)
    }

    /// Names the directories that are older than the log by the paths of what was deleted in them.
    pub(super) fn read_deleted_paths(&mut self) {
        let mut paths = std::mem::take(&mut self.ledger.deleted_paths);
        paths.sort_unstable();
        let mut unnamed_parents = Vec::new();
        for (row, path) in &paths {
            let moment = self.sequence.moment(*row);
            let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
            let mut names: Vec<&[u8]> = names.collect();
            let mut place = self.ledger.row(*row).place;
            while names.pop().is_some_and(|name| name == self.ledger.symbols.name(place)) {
                let directory = self.ledger.symbols.parent(place);
                let Some(id) = self.intervals.name_at(directory, moment) else {
                    unnamed_parents.push((directory, moment, names));
                    break;
                };
                place = self.intervals[id].place;
            }
        }
        // From the top down, so that a parent whose real GFID is known gets its name before a
        // placeholder would be made for it.
        unnamed_parents.sort_by_key(|(_, _, names)| names.len());
        for (directory, moment, names) in unnamed_parents {
            let Some((last, above)) = names.split_last() else { continue };
            if directory != ROOT && !self.intervals.is_named(directory) {
                let parent = above.iter().fold(ROOT_GFID, |at, name| self.enter(at, name, moment));
                let place = self.intern_place(parent, last);
                self.intervals.begin(directory, place, BEFORE_LOG, StartCause::Unlogged);
            }
        }
    }

    /// The GFID of the directory at a name, or a placeholder if no record mentions one.
    fn enter(&mut self, parent: Uuid, name: &[u8], moment: Moment) -> Uuid {
        let place = self.intern_place(parent, name);
        if let Some(id) = self.intervals.holder(place, moment) {
            return self.ledger.symbols.gfid(self.intervals[id].inode);
        }
        let placeholder =
            Uuid::from_u64_pair(PLACEHOLDER, self.ledger.symbols.inode_count() as u64);
        let inode = self.ledger.symbols.intern_inode(placeholder);
        self.intervals.grow_to_fit(&self.ledger.symbols);
        self.intervals.begin(inode, place, BEFORE_LOG, StartCause::Unlogged);
        placeholder
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_placeholder(&self, inode: InodeId) -> bool {
        self.ledger.symbols.gfid(inode).as_u64_pair().0 == PLACEHOLDER
    }

    fn intern_place(&mut self, parent: Uuid, name: &[u8]) -> PlaceId {
        let place = self.ledger.symbols.intern_place(parent, name);
        self.intervals.grow_to_fit(&self.ledger.symbols);
        self.intervals.inode_mut(self.ledger.symbols.parent(place)).kind = InodeKind::Directory;
        place
    }
}
