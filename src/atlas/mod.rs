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
mod evidence;
mod inodes;
mod ledger;
mod narrator;
mod nil_parents;
mod rivals;
mod sequence;
mod symbols;
mod tenure;
mod trace;
mod trail;
mod window;

use std::io;
use std::path::PathBuf;

use hashbrown::HashMap;
use uuid::Uuid;

pub use bricks::Bricks;
pub(crate) use inodes::FETCHED_AT_ONCE;
pub use ledger::Ledger;
pub(crate) use ledger::{Page, Row, Verb};
pub use narrator::{Narrator, Paths};
pub(crate) use sequence::{BEFORE_LOG, Moment, NEVER, Sequence};
pub(crate) use symbols::{InodeId, PlaceId, ROOT};
pub(crate) use tenure::{Arrival, Ending, Kind, Tenure, TenureId, Tenures, Verdict};
#[doc(hidden)]
pub use trail::Spelling;
pub(crate) use trail::{Step, Trail, Tree};
pub(crate) use window::Scope;
pub use window::Window;

use crate::format::Escaped;
use crate::format::gfid::unnamed;
use crate::journal::JournalError;

/// Why a question cannot be answered.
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
    /// Those too that ever had this name, or are this inode.
    Around(Option<&'a [u8]>, Option<Uuid>),
    /// Every one of the window, for its hard links, and since an UNLINK can be false.
    Everything,
}

/// The names of a history.
#[derive(Debug)]
pub struct Atlas {
    pub(crate) ledger: Ledger,
    pub(crate) sequence: Sequence,
    pub(crate) tenures: Tenures,
    /// For each shard, the file that it is a block of.
    pub(crate) sharded_files: HashMap<InodeId, InodeId>,
    /// The removals that a brick logged long after the others.
    pub(crate) repeated_removals: Vec<(Moment, PlaceId)>,
    /// The moments, in order, after which records are missing.
    losses: Vec<Moment>,
    /// The nil GFID, if a rename was logged with that for its new parent.
    nowhere: Option<InodeId>,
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
        let last_rows = ledger.losses.iter().filter_map(|rows| rows.checked_sub(1));
        let mut losses: Vec<Moment> = last_rows.map(|row| sequence.moment(row)).collect();
        losses.sort_unstable();
        let mut atlas = Atlas {
            nowhere: ledger.symbols.inode(Uuid::nil()),
            ledger,
            sequence,
            losses,
            tenures: Tenures::default(),
            sharded_files: HashMap::new(),
            repeated_removals: Vec::new(),
        };
        tracing::debug_span!("trace").in_scope(|| atlas.trace());
        if bricks.are_at_hand() {
            let wanted = atlas.inodes_to_look_up(scrutiny);
            tracing::debug_span!("consult").in_scope(|| atlas.consult(bricks, wanted))?;
        }
        atlas.find_shards();
        atlas.read_deleted_paths();
        atlas.settle_rivals();
        atlas.tenures.build_indexes();
        Ok(atlas)
    }

    /// The path that an inode has at the end of the history, or had last.
    pub fn last_path(&self, gfid: Uuid) -> Vec<u8> {
        match self.ledger.symbols.inode(gfid) {
            Some(inode) => self.path_of(&mut Trail::new(), inode, self.last_moment(inode)),
            None => unnamed(gfid),
        }
    }

    /// Whether records from before the window are missing, so that an older name may be stale.
    pub fn has_earlier_gap(&self) -> bool {
        self.last_loss_by(self.sequence.start).is_some()
    }

    fn inodes_to_look_up(&mut self, scrutiny: Scrutiny<'_>) -> Vec<InodeId> {
        let named = match scrutiny {
            Scrutiny::Around(_, Some(gfid)) => Some(self.ledger.symbols.intern_inode(gfid)),
            _ => None,
        };
        let Atlas { ledger, tenures, .. } = self;
        let symbols = &ledger.symbols;
        tenures.keep_up_with(symbols);
        let mut is_wanted = vec![false; symbols.inode_count()];
        for row in ledger.pages_within().flat_map(|page| ledger.rows_of(page)) {
            let own = tenures.name_at(row.inode, NEVER).map(|id| tenures[id].place);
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

    pub(crate) fn last_loss_by(&self, moment: Moment) -> Option<Moment> {
        self.losses[..self.losses.partition_point(|&loss| loss <= moment)].last().copied()
    }

    pub(crate) fn precedes(&self, first: Moment, second: Moment) -> bool {
        self.sequence.precedes(&self.ledger, first, second)
    }

    pub(crate) fn share_brick(&self, first: Moment, second: Moment) -> bool {
        self.sequence.share_brick(&self.ledger, first, second)
    }

    #[inline]
    pub(crate) fn parent_of(&self, id: TenureId) -> InodeId {
        self.ledger.symbols.parent(self.tenures[id].place)
    }

    /// The inode itself or, for a shard, its file.
    #[inline]
    pub(crate) fn whole_file(&self, inode: InodeId) -> InodeId {
        self.sharded_files.get(&inode).copied().unwrap_or(inode)
    }

    /// The last moment at which an inode has a name.
    pub(crate) fn last_moment(&self, inode: InodeId) -> Moment {
        let last = self.tenures.name_at(inode, NEVER).map(|id| self.tenures[id]);
        last.map_or(NEVER, |it| it.end.saturating_sub(1).max(it.start)).min(self.sequence.last)
    }

    pub(crate) fn path_of(
        &self,
        trail: &mut Trail<InodeId>,
        inode: InodeId,
        at: Moment,
    ) -> Vec<u8> {
        trail.go(self, inode, at);
        trail.path(None)
    }

    pub(crate) fn path_at(
        &self,
        trail: &mut Trail<InodeId>,
        place: PlaceId,
        at: Moment,
    ) -> Vec<u8> {
        trail.go(self, self.ledger.symbols.parent(place), at);
        trail.path(Some(self.ledger.symbols.name(place)))
    }
}

impl Tree for Atlas {
    type Key = InodeId;

    fn gfid(&self, inode: InodeId) -> Uuid {
        self.ledger.symbols.gfid(inode)
    }

    #[inline]
    fn step(&self, inode: InodeId, moment: Moment) -> Option<Step<'_, InodeId>> {
        let tenure = &self.tenures[self.tenures.name_at(inode, moment)?];
        let is_lasting = tenure.covers(moment) && self.tenures.inode(inode).kind == Kind::Directory;
        Some(Step {
            parent: self.ledger.symbols.parent(tenure.place),
            name: self.ledger.symbols.name(tenure.place).into(),
            during: if is_lasting { tenure.start..tenure.end } else { moment..moment + 1 },
        })
    }
}
