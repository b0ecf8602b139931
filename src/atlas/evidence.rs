//! Names that the records alone do not give: from the bricks, and from deleted paths.

use hashbrown::HashSet;
use uuid::Uuid;

use super::bricks::{Question, Sighting};
use super::sequence::{BEFORE_LOG, Moment};
use super::symbols::{InodeId, PlaceId, ROOT};
use super::tenure::{Arrival, Ending, Kind, TenureId, Verdict};
use super::{Atlas, AtlasError, Bricks};
use crate::format::ROOT_GFID;
use crate::format::brick::{SHARD_FOLDER, SHARD_GFID, sharded_file};

/// The first half of a GFID that stands for a directory of which only the name is known.
const STAND_IN: u64 = u64::MAX;

impl Atlas {
    /// Asks the bricks about `wanted`, and about the directories and sharded files that they are in.
    pub(super) fn consult(
        &mut self,
        bricks: &mut Bricks,
        mut wanted: Vec<InodeId>,
    ) -> Result<(), AtlasError> {
        let mut met: HashSet<InodeId> = HashSet::from([ROOT]);
        while !wanted.is_empty() {
            wanted.retain(|&inode| met.insert(inode));
            let asked: Vec<InodeId> =
                wanted.iter().copied().filter(|&it| self.is_unsure(it)).collect();
            let questions: Vec<Question> = asked.iter().map(|&it| self.question(it)).collect();
            for (inode, sighting) in asked.into_iter().zip(bricks.find(&questions)?) {
                self.take_in(inode, sighting);
                if bricks.are_all_at_hand() {
                    self.drop_parentless(inode);
                }
            }
            let tenures = wanted.iter().flat_map(|&inode| self.tenures.of_inode(inode));
            let places: Vec<PlaceId> = tenures.map(|id| self.tenures[id].place).collect();
            wanted = places.iter().map(|&place| self.ledger.symbols.parent(place)).collect();
            wanted.extend(places.into_iter().filter_map(|place| self.intern_sharded_file(place)));
        }
        Ok(())
    }

    /// Every brick logs a directory's moves, so only a gap can make the log wrong about one.
    fn is_unsure(&self, inode: InodeId) -> bool {
        let newest = self.tenures.of_inode(inode).next();
        self.tenures.inode(inode).kind != Kind::Directory
            || newest.is_none_or(|id| {
                self.is_open(id) && self.gap_since(self.tenures[id].start).is_some()
            })
    }

    fn question(&self, inode: InodeId) -> Question {
        let kind = self.tenures.inode(inode).kind;
        let may_be_directory =
            kind == Kind::Directory || (kind == Kind::Unknown && !self.tenures.is_named(inode));
        Question { gfid: self.ledger.symbols.gfid(inode), may_be_directory }
    }

    fn take_in(&mut self, inode: InodeId, sighting: Option<Sighting>) {
        let known: Vec<TenureId> = self.tenures.of_inode(inode).collect();
        known.iter().for_each(|&id| self.tenures[id].verdict = Verdict::Denied);
        let state = self.tenures.inode_mut(inode);
        state.verdict = Verdict::Denied;
        let Some(Sighting { is_directory, names }) = sighting else { return };
        state.verdict = Verdict::Confirmed;
        state.kind = state.kind.max(if is_directory { Kind::Directory } else { Kind::File });
        for (parent, name) in names {
            let place = self.intern_place(parent, &name);
            self.learn_parent(inode, place);
            if let Some(id) = self.tenure_of_present_name(inode, place) {
                self.tenures[id].verdict = Verdict::Confirmed;
            }
        }
        for id in known {
            let tenure = self.tenures[id];
            let is_lost = tenure.ending == Ending::Open && tenure.verdict == Verdict::Denied;
            if let Some(gap) = self.gap_since(tenure.start).filter(|_| is_lost) {
                self.tenures[id].close(gap, Ending::Unlogged);
            }
        }
    }

    /// `None` if the name must be newer than what was read of the log.
    fn tenure_of_present_name(&mut self, inode: InodeId, place: PlaceId) -> Option<TenureId> {
        if let Some(id) = self.tenures.latest(inode, place) {
            // That was the UNLINK of a link file, which a rebalance logs under the live name.
            if self.tenures[id].ending == Ending::Removed {
                self.tenures[id].reopen();
            }
            if self.is_open(id) {
                return Some(id);
            }
        }
        let state = *self.tenures.inode(inode);
        let is_accounted_for = state.is_born || state.kind == Kind::Directory;
        let own = self.tenures.of_inode(inode).filter(|_| is_accounted_for);
        let starts = own.chain(self.tenures.at_place(place)).map(|id| self.tenures[id].start);
        let start = starts.max().map_or(Some(BEFORE_LOG), |latest| self.gap_since(latest))?;
        Some(self.take_name(inode, place, start, Arrival::Unlogged))
    }

    fn gap_since(&self, moment: Moment) -> Option<Moment> {
        self.losses.last().copied().filter(|&gap| gap >= moment)
    }

    /// Notes which file each shard is a block of.
    pub(super) fn find_shards(&mut self) {
        let Some(folder) = self.ledger.symbols.inode(SHARD_GFID) else { return };
        if !self.tenures.is_named(folder) {
            let place = self.intern_place(ROOT_GFID, SHARD_FOLDER);
            self.tenures.begin(folder, place, BEFORE_LOG, Arrival::Unlogged);
        }
        for place in self.ledger.symbols.places_in(SHARD_GFID).collect::<Vec<_>>() {
            let Some(file) = self.intern_sharded_file(place) else { continue };
            let shards = self.tenures.at_place(place).map(|id| (self.tenures[id].inode, file));
            self.sharded_files.extend(shards);
        }
    }

    fn intern_sharded_file(&mut self, place: PlaceId) -> Option<InodeId> {
        let symbols = &mut self.ledger.symbols;
        let is_shard = symbols.gfid(symbols.parent(place)) == SHARD_GFID;
        let file = symbols.intern_inode(sharded_file(symbols.name(place)).filter(|_| is_shard)?);
        self.tenures.keep_up_with(symbols);
        let kind = &mut self.tenures.inode_mut(file).kind;
        *kind = Kind::File.max(*kind);
        Some(file)
    }

    /// Names the directories that are older than the log by the paths of what was deleted in them.
    pub(super) fn read_deleted_paths(&mut self) {
        let mut paths = std::mem::take(&mut self.ledger.deleted_paths);
        paths.sort_unstable();
        let mut clues = Vec::new();
        for (row, path) in &paths {
            let moment = self.sequence.moment(*row);
            let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
            let mut names: Vec<&[u8]> = names.collect();
            let mut place = self.ledger.row(*row).place;
            while names.pop().is_some_and(|name| name == self.ledger.symbols.name(place)) {
                let directory = self.ledger.symbols.parent(place);
                let Some(id) = self.tenures.name_at(directory, moment) else {
                    clues.push((directory, moment, names));
                    break;
                };
                place = self.tenures[id].place;
            }
        }
        // From the top down, so that a directory's own GFID is used where there is one.
        clues.sort_by_key(|(_, _, names)| names.len());
        for (directory, moment, names) in clues {
            let Some((last, above)) = names.split_last() else { continue };
            if directory != ROOT && !self.tenures.is_named(directory) {
                let parent = above.iter().fold(ROOT_GFID, |at, name| self.enter(at, name, moment));
                let place = self.intern_place(parent, last);
                self.tenures.begin(directory, place, BEFORE_LOG, Arrival::Unlogged);
            }
        }
    }

    /// The directory at a name, or a stand-in if no record mentions one.
    fn enter(&mut self, parent: Uuid, name: &[u8], moment: Moment) -> Uuid {
        let place = self.intern_place(parent, name);
        if let Some(id) = self.tenures.holder(place, moment) {
            return self.ledger.symbols.gfid(self.tenures[id].inode);
        }
        let stand_in = Uuid::from_u64_pair(STAND_IN, self.ledger.symbols.inode_count() as u64);
        let inode = self.ledger.symbols.intern_inode(stand_in);
        self.tenures.keep_up_with(&self.ledger.symbols);
        self.tenures.begin(inode, place, BEFORE_LOG, Arrival::Unlogged);
        stand_in
    }

    pub(crate) fn is_stand_in(&self, inode: InodeId) -> bool {
        self.ledger.symbols.gfid(inode).as_u64_pair().0 == STAND_IN
    }

    fn intern_place(&mut self, parent: Uuid, name: &[u8]) -> PlaceId {
        let place = self.ledger.symbols.intern_place(parent, name);
        self.tenures.keep_up_with(&self.ledger.symbols);
        self.tenures.inode_mut(self.ledger.symbols.parent(place)).kind = Kind::Directory;
        place
    }
}
