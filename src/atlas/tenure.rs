//! Which inode held which name, from when until when.

use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::sequence::{BEFORE_LOG, Moment, NEVER};
use super::symbols::{InodeId, PlaceId, Symbols};

pub(crate) type TenureId = u32;

const NONE: TenureId = TenureId::MAX;
/// An inode with more tenures than this gets an index, so that no question about it is slow.
const MAX_SCANNED: usize = 16;

/// The time for which one inode held one name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenure {
    pub inode: InodeId,
    pub place: PlaceId,
    pub start: Moment,
    pub end: Moment,
    pub arrival: Arrival,
    pub ending: Ending,
    pub verdict: Verdict,
    /// Bricks logged rival claims to the name, in no known order.
    pub is_contested: bool,
    older_of_inode: TenureId,
    older_at_place: TenureId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arrival {
    /// Before the log, or in a gap.
    Unlogged,
    /// By an operation that needs the name to be free.
    Made,
    /// By a rename, which replaces whatever is there.
    Moved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Open,
    Removed,
    Moved,
    /// Another inode took the name.
    Replaced,
    /// The name was lost in a gap.
    Unlogged,
}

/// Whether the bricks show the inode under the name now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Denied,
    Unasked,
    Confirmed,
}

/// What is known of an inode's type. A RENAME or META alone does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Unknown,
    File,
    Directory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Inode {
    newest: TenureId,
    /// The first event that mentions it.
    pub first_seen: Moment,
    pub kind: Kind,
    /// Whether the log holds its making.
    pub is_born: bool,
    /// Whether the bricks have it now.
    pub verdict: Verdict,
}

/// The tenures, listed by inode and by place, newest first.
#[derive(Debug, Default)]
pub(crate) struct Tenures {
    pub all: Vec<Tenure>,
    pub inodes: Vec<Inode>,
    newest_at_place: Vec<TenureId>,
    /// For each start, in order, the tenure that lasts longest of those begun by then.
    indexes: HashMap<InodeId, Vec<(Moment, TenureId)>>,
}

impl Tenure {
    #[inline]
    pub fn covers(&self, moment: Moment) -> bool {
        (self.start..self.end).contains(&moment)
    }

    pub(super) fn close(&mut self, moment: Moment, ending: Ending) {
        (self.end, self.ending) = (moment.max(self.start), ending);
    }

    pub(super) fn reopen(&mut self) {
        (self.end, self.ending) = (NEVER, Ending::Open);
    }
}

impl Tenures {
    /// Makes room for the inodes and places that have been added to `symbols`.
    pub(super) fn keep_up_with(&mut self, symbols: &Symbols) {
        let unknown = Inode {
            newest: NONE,
            first_seen: NEVER,
            kind: Kind::Unknown,
            is_born: false,
            verdict: Verdict::Unasked,
        };
        self.inodes.resize(symbols.inode_count(), unknown);
        self.newest_at_place.resize(symbols.place_count(), NONE);
    }

    #[inline]
    pub fn inode(&self, inode: InodeId) -> &Inode {
        &self.inodes[inode as usize]
    }

    #[inline]
    pub(super) fn inode_mut(&mut self, inode: InodeId) -> &mut Inode {
        &mut self.inodes[inode as usize]
    }

    #[inline]
    pub(super) fn begin(
        &mut self,
        inode: InodeId,
        place: PlaceId,
        start: Moment,
        arrival: Arrival,
    ) -> TenureId {
        let id = self.all.len() as TenureId;
        let older_of_inode = std::mem::replace(&mut self.inode_mut(inode).newest, id);
        self.all.push(Tenure {
            inode,
            place,
            start,
            end: NEVER,
            arrival,
            ending: Ending::Open,
            verdict: Verdict::Unasked,
            is_contested: false,
            older_of_inode,
            older_at_place: std::mem::replace(&mut self.newest_at_place[place as usize], id),
        });
        id
    }

    #[inline]
    pub fn is_named(&self, inode: InodeId) -> bool {
        self.inode(inode).newest != NONE
    }

    #[inline]
    pub fn of_inode(&self, inode: InodeId) -> impl Iterator<Item = TenureId> {
        self.list(self.inode(inode).newest, |tenure| tenure.older_of_inode)
    }

    #[inline]
    pub fn at_place(&self, place: PlaceId) -> impl Iterator<Item = TenureId> {
        self.list(self.newest_at_place[place as usize], |tenure| tenure.older_at_place)
    }

    /// The tenures of the same place, those just before it first, and perhaps some twice.
    pub fn others_at_place(&self, tenure: &Tenure) -> impl Iterator<Item = &Tenure> {
        let older = self.list(tenure.older_at_place, |tenure| tenure.older_at_place);
        older.chain(self.at_place(tenure.place)).map(|id| &self[id])
    }

    #[inline]
    fn list(
        &self,
        mut next: TenureId,
        older: impl Fn(&Tenure) -> TenureId,
    ) -> impl Iterator<Item = TenureId> {
        std::iter::from_fn(move || {
            let tenure = self.all.get(next as usize)?;
            Some(std::mem::replace(&mut next, older(tenure)))
        })
    }

    /// Brings the newest tenures of some inodes into the cache. In a loop that decides nothing,
    /// the processor waits for many misses at a time.
    #[inline]
    pub fn fetch(&self, inodes: impl Iterator<Item = InodeId> + Clone) {
        let newest = inodes.map(|inode| self.inode(inode).newest);
        std::hint::black_box(newest.clone().fold(0, |all, id| all ^ id));
        let last = self.all.len().saturating_sub(1);
        let tenures = newest.filter_map(|id| self.all.get(last.min(id as usize)));
        std::hint::black_box(tenures.fold(0, |all, tenure| all ^ tenure.place));
    }

    /// The places that have had several tenures.
    pub(super) fn reused_places(&self) -> Vec<PlaceId> {
        let seconds = self.all.iter().filter(|tenure| tenure.older_at_place != NONE);
        let seconds = seconds.filter(|tenure| self[tenure.older_at_place].older_at_place == NONE);
        seconds.map(|tenure| tenure.place).collect()
    }

    /// The inode's latest tenure of the place. It is in both lists, so the shorter one decides.
    #[inline]
    pub fn latest(&self, inode: InodeId, place: PlaceId) -> Option<TenureId> {
        let pairs = self.at_place(place).zip(self.of_inode(inode));
        let mut both = pairs.flat_map(|(first, second)| [first, second]);
        both.find(|&id| self[id].inode == inode && self[id].place == place)
    }

    /// Where bricks were cut at different points, several may claim a name. The last has it.
    pub fn holder(&self, place: PlaceId, moment: Moment) -> Option<TenureId> {
        let covering = self.at_place(place).filter(|&id| self[id].covers(moment));
        covering.max_by_key(|&id| self[id].start)
    }

    /// The best name for an inode: of those that it has at `moment`, the one that it keeps
    /// longest; failing that its last one, or its first.
    #[inline]
    pub fn name_at(&self, inode: InodeId, moment: Moment) -> Option<TenureId> {
        let newest = self.inode(inode).newest;
        if self.all.get(newest as usize)?.older_of_inode == NONE {
            return Some(newest);
        }
        let rank = |id: TenureId| match self[id] {
            Tenure { start, end, .. } if start <= moment => (true, end, NEVER - id),
            Tenure { start, .. } => (false, NEVER - start, NEVER - id),
        };
        let mut all = self.of_inode(inode);
        let best = all.by_ref().take(MAX_SCANNED).max_by_key(|&id| rank(id));
        let Some(next) = all.next() else { return best };
        match self.indexes.get(&inode) {
            Some(index) => {
                let begun = index.partition_point(|&(start, _)| start <= moment);
                Some(index[begun.saturating_sub(1)].1)
            }
            None => all.chain(best).chain([next]).max_by_key(|&id| rank(id)),
        }
    }

    /// To be called once no tenure will change again.
    pub(super) fn build_indexes(&mut self) {
        let mut counts = vec![0u8; self.inodes.len()];
        for tenure in &self.all {
            let count = &mut counts[tenure.inode as usize];
            *count = count.saturating_add(1);
        }
        for (inode, _) in (0..).zip(counts).filter(|&(_, count)| usize::from(count) > MAX_SCANNED) {
            let mut index: Vec<_> = self.of_inode(inode).map(|id| (self[id].start, id)).collect();
            index.sort_unstable();
            let mut longest = (BEFORE_LOG, index[0].1);
            for (_, id) in &mut index {
                if self[*id].end > longest.0 {
                    longest = (self[*id].end, *id);
                }
                *id = longest.1;
            }
            self.indexes.insert(inode, index);
        }
    }
}

impl Index<TenureId> for Tenures {
    type Output = Tenure;

    #[inline]
    fn index(&self, id: TenureId) -> &Tenure {
        &self.all[id as usize]
    }
}

impl IndexMut<TenureId> for Tenures {
    #[inline]
    fn index_mut(&mut self, id: TenureId) -> &mut Tenure {
        &mut self.all[id as usize]
    }
}
