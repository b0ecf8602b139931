//! Noticing a brick that has come and gone between two looks at the volume, with its log.

use crate::mirror::Source;

pub(super) const UNSEEN: &str =
    "the volume was changed more than once unwatched, so a brick may have come and gone";

/// The volume's definition at one look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Revision {
    pub number: u64,
    pub bricks: usize,
}

impl Revision {
    pub fn of(source: &dyn Source, bricks: usize) -> Option<Self> {
        source.revision().map(|number| Revision { number, bricks })
    }

    /// It takes one change to add a brick, one to remove it, and one for what can be seen.
    pub fn may_hide_a_brick(self, last: Revision) -> bool {
        self.number.saturating_sub(last.number) >= 2 + u64::from(self.bricks != last.bricks)
    }
}
