//! Keeping a retry from turning a failed flush into a success.
//!
//! After a failed flush, a cache can go on showing bytes that never reached the disk, and the next
//! flush has nothing to do. A comparison would then find the copy right, and nothing would be
//! written.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashSet;
use rustix::fs::{self, Advice, AtFlags};

use super::claim::{make_folder, write_new};
use super::{Directory, TRAVERSE_FLAGS};
use crate::backends::posix::FileContent;
use crate::disk::{Handle, if_there};
use crate::mirror::Stamp;

const FOLDER: &[u8] = b"unflushed";

/// Drops a copy from the page cache, so that a comparison reads what is on disk. This is done for
/// every copy: `syncfs` does not tell which files it failed on, and it may have failed in an
/// earlier process.
pub(super) fn uncached(copy: Handle) -> FileContent {
    // Dirty pages stay in the cache. If writing them fails, the next flush reports it.
    fs::fadvise(&copy, 0, None, Advice::DontNeed).ok();
    FileContent { file: copy.fd.into() }
}

/// The copies for which `fsync` or `close` has failed. A file server's cache cannot be dropped from
/// here, so each is written again in full. `.bricklog/unflushed` has an empty file for each, so
/// that a restart does not forget them.
#[derive(Debug)]
pub(super) struct Unflushed {
    own_folder: Handle,
    names: Mutex<HashSet<Vec<u8>>>,
}

fn name_of(Stamp(stamp): Stamp) -> Vec<u8> {
    format!("{stamp:032x}").into()
}

impl Unflushed {
    /// Does not create the folder, since claiming a mirror must work even when its disk is full.
    pub fn load(own_folder: &Handle) -> io::Result<Self> {
        let folder = if_there(Handle::open(own_folder, FOLDER, TRAVERSE_FLAGS))?;
        let names = folder.map_or(Ok(Vec::new()), |folder| folder.names())?;
        let own_folder = Handle::open(own_folder, b".", TRAVERSE_FLAGS)?;
        Ok(Unflushed { names: Mutex::new(names.into_iter().collect()), own_folder })
    }

    fn names(&self) -> MutexGuard<'_, HashSet<Vec<u8>>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, stamp: Stamp) {
        if self.names().insert(name_of(stamp)) {
            // The disk may refuse this write too. The copy is then remembered only in memory.
            let folder = make_folder(&self.own_folder, FOLDER);
            folder.and_then(|folder| write_new(&folder, &name_of(stamp), b"")).ok();
        }
    }

    pub fn remove(&self, stamp: Stamp) -> io::Result<()> {
        if self.names().remove(&name_of(stamp)) {
            let folder = Handle::open(&self.own_folder, FOLDER, TRAVERSE_FLAGS);
            if_there(folder.and_then(|it| fs::unlinkat(it, name_of(stamp), AtFlags::empty())))?;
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
