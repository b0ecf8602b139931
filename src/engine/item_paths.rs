//! The paths of a view's items.

use std::ops::Range;

use crate::atlas::{AtlasError, Paths};

/// Those of a run of items. Paths can be long, so a sink that takes one item at a time gets them a
/// few at a time.
#[derive(Debug, Default)]
pub(super) struct ItemPaths {
    first: usize,
    /// `None` for an item outside the subtree that was asked for.
    paths: Vec<Option<Paths>>,
    /// False where they serve only to choose the items.
    are_shown: bool,
}

impl ItemPaths {
    pub fn new(
        items: Range<usize>,
        are_shown: bool,
        resolve: impl FnMut(usize) -> Result<Option<Paths>, AtlasError>,
    ) -> Result<Self, AtlasError> {
        Ok(ItemPaths {
            first: items.start,
            paths: items.map(resolve).collect::<Result<_, _>>()?,
            are_shown,
        })
    }

    /// `None` if the item is left out, and otherwise the paths that it is to show.
    #[inline(always)]
    pub fn of(&self, item: usize) -> Option<Option<&Paths>> {
        match self.paths.get(item.wrapping_sub(self.first)) {
            Some(paths) => paths.as_ref().map(|paths| self.are_shown.then_some(paths)),
            None => Some(None),
        }
    }

    pub fn left_out(&self) -> u64 {
        self.paths.iter().filter(|paths| paths.is_none()).count() as u64
    }
}
