//! Which path an inode had at any moment of a history.
//!
//! A [`Ledger`] holds the records. An [`Atlas`] puts several bricks' records in one order, follows
//! each inode through them, and fills in older names from deleted paths and from the [`Bricks`].
//! What still has no name is spelled `<gfid:…>`.
//!
//! ```
//! use bricklog::atlas::{Atlas, Bricks, Ledger, Scrutiny, Window};
//! use bricklog::journal::{Journal, TimeRange};
//!
//! let (part, whole) = Journal::open_with_whole(&["testdata/save"], TimeRange::default())?;
//! let (window, mut bricks) = (Window::new(&part, &whole), Bricks::at_hand(&whole)?);
//! let ledger = Ledger::new(&whole).read(whole.events(), &window, |_| true, |_| {})?;
//! let atlas = Atlas::new(ledger, &mut bricks, Scrutiny::Unnamed)?;
//! let report = "e23c0382-4d63-4cb0-aaf2-5bd1360d9897".parse()?;
//! assert_eq!(atlas.last_path(report), b"/docs/report.txt");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bricks;
mod inodes;
mod intervals;
mod ledger;
mod missing_names;
mod narrator;
mod nil_parents;
mod path_cache;
mod replaced;
mod sequence;
mod subtree;
mod symbols;
mod trace;
mod window;

use std::io;
use std::path::PathBuf;

use hashbrown::HashMap;
use uuid::Uuid;

pub use bricks::Bricks;
pub(crate) use inodes::PREFETCH_COUNT;
pub(crate) use intervals::{InodeKind, IntervalId, NameIntervals};
pub use ledger::Ledger;
pub use narrator::{Narrator, Paths};
#[doc(hidden)]
pub use path_cache::Spelling;
pub(crate) use path_cache::{ParentLink, PathCache, TreeHistory};
pub(crate) use sequence::{BEFORE_LOG, Moment, NEVER, Sequence};
pub(crate) use subtree::Subtree;
pub(crate) use symbols::{InodeId, PlaceId};
pub use window::Window;
pub(crate) use window::WindowScope;
#[cfg(feature = "cli")]
pub(crate) use {
    intervals::{EndCause, NameInterval, Presence, StartCause},
    ledger::{Row, RowGroup, RowOp},
    symbols::ROOT,
};

use crate::format::Escaped;
use crate::format::gfid::unnamed;
use crate::journal::JournalError;

/// Why paths could not be worked out or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum AtlasError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("{}: cannot look up names on the brick: {error}", Escaped::path(brick))]
    Brick { brick: PathBuf, error: io::Error },
    #[error("the history has over 4 billion records or bytes of names; give fewer changelogs")]
    TooLarge,
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

/// Which inodes to look up on the bricks. Each lookup is a disk seek.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scrutiny<'a> {
    /// Those of the window that the log gives no name.
    Unnamed,
    /// Also those of the window that ever had this name, and the inode with this GFID.
    Around(Option<&'a [u8]>, Option<Uuid>),
    /// Every inode of the window. That finds hard links that the log does not mention, and names
    /// that still exist although a rebalance logged an UNLINK for them.
    Everything,
}

/// Every name that each inode had in a history, and when.
#[derive(Debug)]
pub struct Atlas {
    pub(crate) ledger: Ledger,
    pub(crate) sequence: Sequence,
    pub(crate) intervals: NameIntervals,
    /// For each shard, the file that it is a block of.
    pub(crate) sharded_files: HashMap<InodeId, InodeId>,
    /// The removals that a brick logged long after the others.
    pub(crate) repeated_removals: Vec<(Moment, PlaceId)>,
    /// The moments, in order, after which records are missing.
    gaps: Vec<Moment>,
    /// The number of the nil GFID, if the log has it. A sharded volume can log it as a rename's new
    /// parent.
    nil_parent: Option<InodeId>,
}

impl Atlas {
    /// Works out the names of `ledger`.
    pub fn new(
        ledger: Ledger,
        bricks: &mut Bricks,
        scrutiny: Scrutiny<'_>,
    ) -> Result<Self, AtlasError> {
        let sequence = Sequence::of(&ledger);
        // What is missing before the first record only makes the log start later.
        let last_rows = ledger.gaps.iter().filter_map(|rows| rows.checked_sub(1));
        let mut gaps: Vec<Moment> = last_rows.map(|row| sequence.moment(row)).collect();
        gaps.sort_unstable();
        let mut atlas = Atlas {
            nil_parent: ledger.symbols.inode(Uuid::nil()),
            ledger,
            sequence,
            gaps,
            intervals: NameIntervals::default(),
            sharded_files: HashMap::new(),
            repeated_removals: Vec::new(),
        };
        tracing::debug_span!("trace").in_scope(|| atlas.trace());
        if bricks.are_at_hand() {
            let wanted = atlas.inodes_to_look_up(scrutiny);
            tracing::debug_span!("consult").in_scope(|| atlas.look_up_on_bricks(bricks, wanted))?;
        }
        atlas.find_shards();
        atlas.read_deleted_paths();
        atlas.close_replaced_names();
        atlas.intervals.build_indexes();
        Ok(atlas)
    }

    /// The path that an inode has at the end of the history, or had last.
    pub fn last_path(&self, gfid: Uuid) -> Vec<u8> {
        match self.ledger.symbols.inode(gfid) {
            Some(inode) => self.path_of(&mut PathCache::new(), inode, self.last_moment(inode)),
            None => unnamed(gfid),
        }
    }

    /// Whether records from before the window are missing, so that an older name may be stale.
    pub fn has_earlier_gap(&self) -> bool {
        self.last_gap_by(self.sequence.start).is_some()
    }

    fn inodes_to_look_up(&mut self, scrutiny: Scrutiny<'_>) -> Vec<InodeId> {
        let named = match scrutiny {
            Scrutiny::Around(_, Some(gfid)) => Some(self.ledger.symbols.intern_inode(gfid)),
            _ => None,
        };
        let Atlas { ledger, intervals, .. } = self;
        let symbols = &ledger.symbols;
        intervals.grow_to_fit(symbols);
        let mut is_wanted = vec![false; symbols.inode_count()];
        for row in ledger.groups_within().flat_map(|group| ledger.rows_of(group)) {
            let own = intervals.name_at(row.inode, NEVER).map(|id| intervals[id].place);
            let places = row.is_entry().then_some(row.place).into_iter().chain(row.new_place());
            let mut is_asked = matches!(scrutiny, Scrutiny::Everything) || own.is_none();
            for place in places.chain(own) {
                is_wanted[symbols.parent(place) as usize] = true;
                is_asked |=
                    matches!(scrutiny, Scrutiny::Around(Some(it), _) if it == symbols.name(place));
            }
            is_wanted[row.inode as usize] |= is_asked;
        }
        (0..).zip(is_wanted).filter_map(|(inode, it)| it.then_some(inode)).chain(named).collect()
    }

    pub(crate) fn last_gap_by(&self, moment: Moment) -> Option<Moment> {
        self.gaps[..self.gaps.partition_point(|&gap| gap <= moment)].last().copied()
    }

    pub(crate) fn precedes(&self, first: Moment, second: Moment) -> bool {
        self.sequence.precedes(&self.ledger, first, second)
    }

    pub(crate) fn share_brick(&self, first: Moment, second: Moment) -> bool {
        self.sequence.share_brick(&self.ledger, first, second)
    }

    #[inline]
    pub(crate) fn parent_of(&self, id: IntervalId) -> InodeId {
        self.ledger.symbols.parent(self.intervals[id].place)
    }

    /// The last moment at which an inode has a name.
    pub(crate) fn last_moment(&self, inode: InodeId) -> Moment {
        let last = self.intervals.name_at(inode, NEVER).map(|id| self.intervals[id]);
        last.map_or(NEVER, |it| it.end.saturating_sub(1).max(it.start)).min(self.sequence.last)
    }

    pub(crate) fn path_of(
        &self,
        path_cache: &mut PathCache<InodeId>,
        inode: InodeId,
        at: Moment,
    ) -> Vec<u8> {
        path_cache.seek(self, inode, at);
        path_cache.path(None)
    }
}

#[cfg(feature = "cli")]
impl Atlas {
    /// The inode itself or, for a shard, its file.
    #[inline]
    pub(crate) fn whole_file(&self, inode: InodeId) -> InodeId {
        self.sharded_files.get(&inode).copied().unwrap_or(inode)
    }

    pub(crate) fn path_at(
        &self,
        path_cache: &mut PathCache<InodeId>,
        place: PlaceId,
        at: Moment,
    ) -> Vec<u8> {
        path_cache.seek(self, self.ledger.symbols.parent(place), at);
        path_cache.path(Some(self.ledger.symbols.name(place)))
    }
}

impl TreeHistory for Atlas {
    type Key = InodeId;

    fn gfid(&self, inode: InodeId) -> Uuid {
        self.ledger.symbols.gfid(inode)
    }

    #[inline]
    fn parent_link(&self, inode: InodeId, moment: Moment) -> Option<ParentLink<'_, InodeId>> {
        let interval = &self.intervals[self.intervals.name_at(inode, moment)?];
        let is_lasting =
            interval.covers(moment) && self.intervals.inode(inode).kind == InodeKind::Directory;
        Some(ParentLink {
            parent: self.ledger.symbols.parent(interval.place),
            name: self.ledger.symbols.name(interval.place).into(),
            during: if is_lasting { interval.start..interval.end } else { moment..moment + 1 },
        })
    }
}
