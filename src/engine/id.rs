//! A 32-bit index. Cache misses dominate the time spent on a batch, so its rows are kept small.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(u32);

impl Id {
    pub const FIRST: Id = Id(0);

    /// No batch that fits in memory has more rows than this can count.
    pub fn at(index: usize) -> Self {
        Id(index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn next(self) -> Self {
        Id(self.0 + 1)
    }
}

impl<T> Index<Id> for Vec<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self[id.index()]
    }
}

impl<T> IndexMut<Id> for Vec<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self[id.index()]
    }
}
