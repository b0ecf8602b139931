//! A file's content from whichever of its equal replicas can be read.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use super::set::is_disk_error;
use crate::mirror::Content;

pub(super) struct ReplicatedContent {
    /// The best first. There is at least one.
    copies: Vec<Box<dyn Content>>,
    current: Cell<usize>,
}

impl ReplicatedContent {
    pub fn of(copies: Vec<Box<dyn Content>>) -> Option<Self> {
        (!copies.is_empty()).then(|| ReplicatedContent { copies, current: 0.into() })
    }

    /// Moves on to the next copy at a disk's error. Each copy can have a bad sector somewhere, so one
    /// that has failed is tried again when the others fail further on.
    fn try_each<T>(&self, mut call: impl FnMut(&dyn Content) -> io::Result<T>) -> io::Result<T> {
        for _ in 1..self.copies.len() {
            let copy = &*self.copies[self.current.get()];
            match call(copy) {
                Err(error) if is_disk_error(&error) => {
                    // The final `confirm` goes to another copy, so check this one now: if a migration
                    // has begun to empty it, the bytes that it has given are wrong.
                    copy.confirm().or_else(|it| is_disk_error(&it).then_some(()).ok_or(it))?;
                    self.current.set((self.current.get() + 1) % self.copies.len());
                }
                result => return result,
            }
        }
        call(&*self.copies[self.current.get()])
    }
}

impl Content for ReplicatedContent {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.try_each(|copy| copy.next_data(from))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.try_each(|copy| copy.read_at(buffer, offset))
    }

    fn confirm(&self) -> io::Result<()> {
        self.try_each(|copy| copy.confirm())
    }

    fn hash(&self, hash: &crate::mirror::hash::Hash) -> io::Result<Option<[u8; 32]>> {
        self.try_each(|copy| copy.hash(hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each byte is its own offset, and one cannot be read.
    struct BadSector(u64);

    impl Content for BadSector {
        fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
            Ok(Some(from..u64::MAX))
        }

        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
            buffer[0] = offset as u8;
            if offset == self.0 { Err(rustix::io::Errno::IO.into()) } else { Ok(1) }
        }

        fn confirm(&self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_read_fails_only_where_every_replica_does() {
        let read_all = |bad: [u64; 2]| {
            let replicas =
                ReplicatedContent::of(bad.map(|it| Box::new(BadSector(it)) as _).into()).unwrap();
            (0..4).try_for_each(|offset| replicas.read_at(&mut [0], offset).map(drop))
        };
        read_all([1, 2]).unwrap();
        assert_eq!(read_all([2, 2]).unwrap_err().raw_os_error(), Some(5));
    }
}
