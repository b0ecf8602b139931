//! Saving the bytes that a rewrite is about to replace.

use std::cell::{Cell, OnceCell};
use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::{PoisonError, RwLockReadGuard};

use super::recorder::Recorder;
use crate::backends::destinations::content::{Extent, visit_extents};
use crate::backends::posix::has_attributes;
use crate::mirror::hash::read_fully;
use crate::mirror::undo::Keeper;
use crate::mirror::{Attributes, Body, Content, Route, Stamp};

/// Bytes are compared and saved in units of this.
const PAGE_BYTES: usize = 4096;
/// How much of a long stretch is held in memory before it is flushed.
const FLUSH_BYTES: usize = 8 << 20;

/// A file that is being rewritten.
struct OldFile<'a> {
    recorder: &'a Recorder,
    route: &'a Route,
    stamp: Stamp,
    size: u64,
    content: Box<dyn Content>,
    new_size: u64,
    /// Whether anything of it is to differ, as far as is known yet.
    is_changed: Cell<bool>,
    shrinking: OnceCell<RwLockReadGuard<'a, ()>>,
}

impl OldFile<'_> {
    /// Asked anew each time, since a checkpoint can come during a long copy.
    fn is_needed(&self) -> io::Result<bool> {
        self.recorder.note_inode(self.route, self.stamp)
    }

    fn save(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let kept = bytes.iter().any(|&byte| byte != 0).then(|| bytes.to_vec());
        self.recorder.note_bytes(self.stamp, offset..offset + bytes.len() as u64, kept)
    }

    /// Saves the pages in which `new` differs.
    fn save_changed(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        if offset >= self.size || !self.is_needed()? {
            return Ok(());
        }
        let mut old = vec![0; new.len()];
        let length = read_fully(&*self.content, &mut old, offset)?;
        let pages = old[..length].chunks(PAGE_BYTES).zip(new[..length].chunks(PAGE_BYTES));
        let (differs, mut at) = (Vec::from_iter(pages.map(|(old, new)| old != new)), 0);
        for run in differs.chunk_by(bool::eq) {
            let end = length.min(at + run.len() * PAGE_BYTES);
            if run[0] {
                self.save(offset + at as u64, &old[at..end])?;
            }
            at = end;
        }
        Ok(())
    }

    /// Saves the data in a stretch that is to be a hole, or with `holes_too`, to be cut off.
    fn save_all(&self, range: Range<u64>, holes_too: bool) -> io::Result<()> {
        let (range, mut unflushed) = (range.start..range.end.min(self.size), 0);
        if range.is_empty() || !self.is_needed()? {
            return Ok(());
        }
        let visit = |extent: Extent<'_>| {
            match extent {
                Extent::Data(offset, bytes) => {
                    self.save(offset, bytes)?;
                    unflushed += bytes.len();
                }
                Extent::Hole(hole) if holes_too => {
                    self.recorder.note_bytes(self.stamp, hole, None)?
                }
                Extent::Hole(_) => {}
            }
            if unflushed >= FLUSH_BYTES {
                self.recorder.flush().map(|()| unflushed = 0)?;
            }
            Ok(ControlFlow::Continue(()))
        };
        visit_extents(&*self.content, range, visit).map(drop)
    }

    fn flush(&self) -> io::Result<()> {
        let must_wait = self.is_needed()?;
        self.recorder.change(must_wait, || Ok(()))
    }
}

impl Keeper for OldFile<'_> {
    fn before_write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.is_changed.set(true);
        self.save_changed(offset, bytes).and_then(|()| self.flush())
    }

    fn before_hole(&self, hole: Range<u64>) -> io::Result<()> {
        self.is_changed.set(true);
        self.save_all(hole, false).and_then(|()| self.flush())
    }

    fn before_end(&self) -> io::Result<()> {
        if !self.is_changed.get() {
            return Ok(());
        }
        // No checkpoint may come between the saving of the end and its loss.
        let shrinking = &self.recorder.shrinking;
        self.shrinking.get_or_init(|| shrinking.read().unwrap_or_else(PoisonError::into_inner));
        self.save_all(self.new_size..self.size, true).and_then(|()| self.flush())
    }
}

impl Recorder {
    /// Rewrites a file, and saves what that replaces.
    pub fn overwrite(
        &self,
        (route, stamp): (&Route, Stamp),
        from @ (new_size, _): (u64, &dyn Content),
        within: &[Range<u64>],
        to: Option<&Attributes>,
    ) -> io::Result<()> {
        if !self.keeps_all() || self.memory().unseen.contains(&stamp) {
            return self.vault.write_copy((route, stamp), from, within, to, &());
        }
        let Body::File { size, content, .. } = self.vault.read_copy(route, stamp)? else {
            return Err(rustix::io::Errno::INVAL.into());
        };
        let attributes = self.vault.attributes(route)?;
        let is_changed = size != new_size || to.is_some_and(|to| !has_attributes(&attributes, to));
        let (is_changed, shrinking) = (Cell::new(is_changed), OnceCell::new());
        let old = OldFile {
            recorder: self,
            route,
            stamp,
            size,
            new_size,
            content,
            is_changed,
            shrinking,
        };
        let result = self.vault.write_copy((route, stamp), from, within, to, &old);
        old.is_changed.get().then(|| self.note_change());
        result
    }
}
