//! The two views of what a batch nets out to. No I/O.

use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::batch::{Batch, InodeIndex, Op};
use super::fold::fold;
use super::id::Id;
use super::item_paths::ItemPaths;
use super::order::Scheduler;
use crate::atlas::{AtlasError, Narrator, Paths};
use crate::format::{Change, Meta, Place, Record};
use crate::journal::Origin;

pub(super) mod sealed {
    use super::{AtlasError, Narrator, Range};

    pub trait Sealed {
        /// Works out the paths of `items`, and returns how many of them are left out. Each item
        /// must be resolved once, in order.
        fn resolve(
            &mut self,
            items: Range<usize>,
            narrator: &mut Narrator,
            shows_paths: bool,
        ) -> Result<u64, AtlasError>;
    }
}

/// What a batch nets out to, as a [`Sink`](super::Sink) wants it: [`Ordered`] or [`Touched`].
pub trait View: sealed::Sealed + Send + Sync + Sized {
    /// One unit of work.
    type Item<'a>
    where
        Self: 'a;

    /// Whether an item that cannot be applied holds back those after it.
    const KEEPS_ORDER: bool;

    /// Computes the view.
    fn new(batch: Batch) -> Self;

    /// How many items there are.
    fn len(&self) -> usize;

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The item with this index.
    fn get(&self, index: usize) -> Option<Self::Item<'_>>;

    /// The items in order, as a sink without concurrency gets them.
    fn iter(&self) -> impl Iterator<Item = Self::Item<'_>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// The items' indexes in waves. A wave's items may run at once, after the wave before it.
    fn waves(&self) -> Vec<Vec<usize>>;

    /// Text that no other item of the same view has.
    #[doc(hidden)]
    fn describe(item: &Self::Item<'_>) -> String;
}

/// The net change as operations, for event sinks.
///
/// For one plain brick they are a valid changelog: applied with POSIX semantics to the tree as it
/// was, they give the tree as it became. Names come first, then DATA and META once for each inode.
/// They report the log, so an UNLINK that a rebalance logged for a live name is among them.
#[derive(Debug)]
pub struct Ordered {
    batch: Batch,
    entries: Vec<Op>,
    /// Each DATA or META operation's inode, and whether it is DATA.
    contents: Vec<(InodeIndex, bool)>,
    paths: ItemPaths,
}

/// One operation of the net change.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation<'a> {
    /// What to do. Its offset is that of the first record that it stands for.
    pub record: Record<'a>,
    /// The file of that record.
    pub origin: &'a Arc<Origin>,
    /// Its paths once the operations before it are applied, in a playback
    /// [with paths](super::Playback::with_paths).
    pub paths: Option<&'a Paths>,
}

impl sealed::Sealed for Ordered {
    fn resolve(
        &mut self,
        items: Range<usize>,
        narrator: &mut Narrator,
        shows_paths: bool,
    ) -> Result<u64, AtlasError> {
        if items.start == 0 {
            let entries = self.iter().take(self.entries.len());
            entries.for_each(|operation| narrator.look_ahead(&operation.record));
        }
        self.paths = ItemPaths::new(items, shows_paths, |index| match self.get(index) {
            Some(operation) => narrator.paths_if_chosen(operation.origin, &operation.record),
            None => Ok(None),
        })?;
        Ok(self.paths.left_out())
    }
}

impl View for Ordered {
    type Item<'a> = Operation<'a>;
    const KEEPS_ORDER: bool = true;

    fn new(batch: Batch) -> Self {
        let folded = fold(&batch);
        let mut contents = Vec::with_capacity(batch.inodes.len() * 2);
        for (id, inode) in batch.inodes.iter().enumerate().filter(|&(id, _)| !folded.is_gone[id]) {
            contents.extend(inode.data.map(|_| (Id::at(id), true)));
            contents.extend(inode.meta.map(|_| (Id::at(id), false)));
        }
        Ordered { batch, entries: folded.ops, contents, paths: ItemPaths::default() }
    }

    fn len(&self) -> usize {
        self.entries.len() + self.contents.len()
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<Operation<'_>> {
        let (inode, record_number, change) = match self.entries.get(index) {
            Some(op) => (op.inode, op.record_number, Change::Entry(self.batch.entry(op))),
            None => {
                let &(id, is_data) = self.contents.get(index - self.entries.len())?;
                let inode = &self.batch.inodes[id];
                match inode.meta.filter(|_| !is_data) {
                    Some((record_number, fop)) => {
                        (id, record_number, Change::Meta(Meta { fop, stat: None }))
                    }
                    None => (id, inode.data?, Change::Data),
                }
            }
        };
        let record = Record {
            offset: self.batch.offset(record_number),
            gfid: self.batch.inodes[inode].gfid,
            change,
        };
        Some(Operation {
            record,
            origin: self.batch.origin(record_number),
            paths: self.paths.of(index)?,
        })
    }

    fn describe(operation: &Operation<'_>) -> String {
        format!("{operation:?}")
    }

    fn waves(&self) -> Vec<Vec<usize>> {
        let mut scheduler = Scheduler::new(&self.batch);
        let mut numbers: Vec<u32> = self.entries.iter().map(|op| scheduler.entry(op)).collect();
        numbers.extend(self.contents.iter().map(|&(inode, ..)| scheduler.inode(inode, 0)));
        let mut waves = vec![Vec::new(); numbers.iter().max().map_or(0, |&last| last as usize + 1)];
        for (index, number) in numbers.into_iter().enumerate() {
            waves[number as usize].push(index);
        }
        waves
    }
}

/// Every name and inode that a batch mentions, once, for mirrors: first the names, then the inodes.
///
/// It includes what [`Ordered`] folds away. A mirror asks the source about each, and the source is
/// ahead of the log, so the mirror may well hold a name that lived only for a moment.
#[derive(Debug)]
pub struct Touched(Batch, ItemPaths);

/// A name or inode to make equal to the source.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Touch<'a> {
    /// A name was made, removed or replaced.
    #[non_exhaustive]
    Name {
        /// The name.
        place: Place<'a>,
        /// The first file that mentions it.
        origin: &'a Arc<Origin>,
        /// Its path at the end of the batch, in a playback [with paths](super::Playback::with_paths).
        path: Option<&'a [u8]>,
    },
    /// An inode changed, or a name in it did.
    #[non_exhaustive]
    Inode {
        /// The inode.
        gfid: Uuid,
        /// Whether it gained, lost or changed a name.
        names: bool,
        /// Whether its content changed.
        data: bool,
        /// Whether its metadata changed, as a directory's does with any name in it.
        meta: bool,
        /// The first file that mentions it.
        origin: &'a Arc<Origin>,
        /// Its path at the end of the batch, in a playback [with paths](super::Playback::with_paths).
        path: Option<&'a [u8]>,
    },
}

#[cfg(feature = "sync")]
impl Touched {
    /// The directories that the batch has seen being made.
    pub(crate) fn new_directories(&self) -> impl Iterator<Item = Uuid> {
        let made = self.0.entries.iter().filter(|op| op.fop == crate::format::Fop::MKDIR);
        made.map(|op| self.0.inodes[op.inode].gfid)
    }
}

impl sealed::Sealed for Touched {
    fn resolve(
        &mut self,
        items: Range<usize>,
        narrator: &mut Narrator,
        shows_paths: bool,
    ) -> Result<u64, AtlasError> {
        let batch = &self.0;
        for op in batch.entries.iter().filter(|_| items.start == 0) {
            let (gfid, change) = (batch.inodes[op.inode].gfid, Change::Entry(batch.entry(op)));
            let record = Record { offset: batch.offset(op.record_number), gfid, change };
            narrator.skip(batch.origin(op.record_number), &record);
        }
        self.1 = ItemPaths::new(items, shows_paths, |index| {
            let Some(inode) = index.checked_sub(batch.places.len()).map(|it| &batch.inodes[it])
            else {
                return narrator.path_of_name(batch.place(Id::at(index)));
            };
            let (offset, origin) = (batch.offset(inode.first), batch.origin(inode.first));
            narrator
                .paths_if_chosen(origin, &Record { offset, gfid: inode.gfid, change: Change::Data })
        })?;
        Ok(self.1.left_out())
    }
}

impl View for Touched {
    type Item<'a> = Touch<'a>;
    const KEEPS_ORDER: bool = false;

    fn new(batch: Batch) -> Self {
        Touched(batch, ItemPaths::default())
    }

    fn len(&self) -> usize {
        self.0.places.len() + self.0.inodes.len()
    }

    fn get(&self, index: usize) -> Option<Touch<'_>> {
        let Touched(batch, paths) = self;
        let path = paths.of(index)?.map(|paths| &paths.path[..]);
        if let Some(place) = batch.places.get(index) {
            let origin = batch.origin(place.first);
            return Some(Touch::Name { place: batch.place(Id::at(index)), origin, path });
        }
        batch.inodes.get(index - batch.places.len()).map(|inode| Touch::Inode {
            gfid: inode.gfid,
            names: inode.has_entry,
            data: inode.data.is_some(),
            meta: inode.meta.is_some() || inode.is_parent,
            origin: batch.origin(inode.first),
            path,
        })
    }

    fn describe(touch: &Touch<'_>) -> String {
        format!("{touch:?}")
    }

    fn waves(&self) -> Vec<Vec<usize>> {
        let names = self.0.places.len();
        vec![(0..names).collect(), (names..self.len()).collect()]
    }
}
