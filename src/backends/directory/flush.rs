//! Keeping a retry from turning a failed flush into a success.
//!
//! After a failed flush, a cache can go on showing bytes that never reached the disk, and the next
//! flush has nothing to do. A comparison would then find the copy right, and nothing would be written.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashSet;
use rustix::fs::{self, Advice, AtFlags};

use super::Directory;
use super::claim::write_new;
use crate::backends::posix::FileContent;
use crate::disk::{Handle, if_there};
use crate::mirror::Stamp;

/// A copy to compare with, less what this host has cached of it. `syncfs` does not tell which files
/// it has failed on, and it may have done so in an earlier process.
pub(super) fn uncached(copy: Handle) -> FileContent {
    // What is still waiting to be written stays, and is the next flush's to answer for.
    fs::fadvise(&copy, 0, None, Advice::DontNeed).ok();
    FileContent { file: copy.fd.into() }
}

/// The copies whose own flush has failed. A server's cache is out of reach, so each is written again
/// in full. A folder has an empty file for each, so that a restart does not forget them.
#[derive(Debug)]
pub(super) struct Unflushed {
    folder: Handle,
    names: Mutex<HashSet<Vec<u8>>>,
}

fn name_of(Stamp(stamp): Stamp) -> Vec<u8> {
    format!("{stamp:032x}").into()
}

impl Unflushed {
    pub fn load(folder: Handle) -> io::Result<Self> {
        Ok(Unflushed { names: Mutex::new(folder.names()?.into_iter().collect()), folder })
    }

    fn names(&self) -> MutexGuard<'_, HashSet<Vec<u8>>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, stamp: Stamp) {
        if self.names().insert(name_of(stamp)) {
            // The disk may be refusing this too. It is then remembered only while this is open.
            write_new(&self.folder, &name_of(stamp), b"").ok();
        }
    }

    pub fn remove(&self, stamp: Stamp) -> io::Result<()> {
        if self.names().remove(&name_of(stamp)) {
            if_there(fs::unlinkat(&self.folder, name_of(stamp), AtFlags::empty()))?;
        }
        Ok(())
    }
}

impl Directory {
    pub(super) fn has_failed_to_flush(&self, stamp: Stamp) -> bool {
        self.claimed.get().is_some_and(|it| it.unflushed.names().contains(&name_of(stamp)))
    }

    /// Notes that the copy `stamp` cannot be trusted to hold what it shows.
    pub(in crate::backends) fn distrust(&self, stamp: Stamp) {
        self.claimed.get().into_iter().for_each(|claimed| claimed.unflushed.add(stamp));
    }
}
