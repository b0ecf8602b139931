//! The `.bricklog` folder, which says whose mirror a directory is and keeps other writers out.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::flush::Unflushed;
use super::{Base, Directory, OWN_FOLDER, TRAVERSE_FLAGS};
use crate::backends::destinations::custody::OwnFiles;
use crate::backends::posix::kind_of;
use crate::disk::{Handle, if_there};
use crate::mirror::custody::Title;
use crate::mirror::{Area, Destination, Kind, Owner, Route, Tenancy};

#[derive(Debug)]
pub(super) struct DirectoryClaim {
    pub own_folder: Handle,
    pub holding: Handle,
    /// Holds the `flock` that keeps other workers out.
    lock: Handle,
    /// Whether each file needs its own `fsync`, because `syncfs` does nothing on FUSE.
    pub flushes_each_file: bool,
    /// Whether a file is quick to make with no name, and to link afterwards.
    pub links_unnamed_files: bool,
    pub unflushed: Unflushed,
}

impl DirectoryClaim {
    fn unlock(&self) {
        // If this fails, the file system has gone, and the lock with it.
        fs::flock(&self.lock, fs::FlockOperation::Unlock).ok();
    }
}

impl Drop for DirectoryClaim {
    /// Closing is not enough: a process that another thread is just starting has the descriptor too.
    fn drop(&mut self) {
        self.unlock();
    }
}

/// ext4, XFS, Btrfs and tmpfs. ZFS can link an unnamed file too, but flushes its whole pool for each.
const QUICK_TO_LINK: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];

pub(super) fn make_folder(parent: &Handle, name: &[u8]) -> io::Result<Handle> {
    match fs::mkdirat(parent, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {
            Ok(Handle::open(parent, name, OFlags::RDONLY | OFlags::DIRECTORY)?)
        }
        Err(errno) => Err(errno.into()),
    }
}

/// Writes a new file, whatever had its name.
pub(super) fn write_new(folder: &Handle, name: &[u8], bytes: &[u8]) -> io::Result<File> {
    if_there(fs::unlinkat(folder, name, AtFlags::empty()))?;
    let mut file =
        File::from(Handle::open(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.fd);
    file.write_all(bytes).map(|()| file)
}

impl Directory {
    pub(super) fn read_tenancy(&self) -> io::Result<Tenancy> {
        let top = match self.top() {
            Err(Errno::NOENT) => return Ok(Tenancy::Empty),
            top => top?,
        };
        if let Some(title) = self.title()? {
            return Ok(Tenancy::Mirror(title.owner()));
        }
        let is_nothing = |name: &Vec<u8>| {
            let names = || Handle::open(top, name, TRAVERSE_FLAGS).ok()?.names().ok();
            match &name[..] {
                b"lost+found" => names().is_some_and(|names| names.is_empty()),
                OWN_FOLDER => names().is_some(),
                // A volume's trash, under whatever name.
                name => matches!(self.look(&Route::top(Area::Tree).join(name)), Ok(None)),
            }
        };
        Ok(if self.top_names()?.iter().all(is_nothing) { Tenancy::Empty } else { Tenancy::Foreign })
    }

    /// Lets another claim it, though this is not yet dropped.
    pub(in crate::backends) fn unlock(&self) {
        self.claimed.get().map(DirectoryClaim::unlock);
    }

    pub(super) fn try_claim(&self, owner: Owner) -> io::Result<()> {
        self.title()?.map_or(Ok(()), Title::require_unpromoted)?;
        match self.base {
            Base::Path => std::fs::create_dir_all(&self.path)?,
            Base::Beneath(_) => drop(self.open_top(true)?),
            Base::Mount => {}
        }
        let own_folder = make_folder(self.top()?, OWN_FOLDER)?;
        // A regular file is locked, since a lock on a directory does not reach other clients of a
        // network file system.
        let lock = Handle::open(&own_folder, b"lock", OFlags::PATH);
        let lock = match if_there(lock)? {
            Some(lock) if kind_of(lock.stat()?.mode) == Kind::File => lock.reopen(OFlags::RDWR)?,
            _ => Handle::open(&own_folder, b"lock", OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?,
        };
        // A second claim goes through the first one's descriptor, or it would lock itself out.
        let own_lock = self.claimed.get().map_or(&lock, |claim| &claim.lock);
        // Another process holds it for an instant to see whether anyone does.
        let attempt = |number| {
            std::thread::sleep(Duration::from_millis(10) * number);
            fs::flock(own_lock, fs::FlockOperation::NonBlockingLockExclusive)
        };
        match (0..6)
            .map(attempt)
            .find(|it| *it != Err(Errno::WOULDBLOCK))
            .unwrap_or(Err(Errno::WOULDBLOCK))
        {
            Err(Errno::WOULDBLOCK) => {
                return Err(io::Error::other("another worker is writing to it"));
            }
            result => result?,
        }
        let holding = make_folder(&own_folder, b"holding")?;
        make_folder(&own_folder, b"kept")?;
        make_folder(&own_folder, b"escaped")?;
        if self.title()?.is_none() {
            fs::syncfs(&own_folder)?;
        }
        self.fence.open(self, owner)?;
        let flushes_each_file = own_folder.is_on_fuse();
        let links_unnamed_files =
            QUICK_TO_LINK.contains(&(fs::fstatfs(&own_folder)?.f_type as u32));
        let unflushed = Unflushed::load(&own_folder)?;
        self.claimed.get_or_init(|| DirectoryClaim {
            unflushed,
            own_folder,
            holding,
            lock,
            flushes_each_file,
            links_unnamed_files,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_dropped_claim_is_free_though_a_child_has_its_descriptor() {
        let folder = tempfile::tempdir().unwrap();
        let (first, second) = (Directory::new(folder.path()), Directory::new(folder.path()));
        first.claim(Owner { volume: Uuid::new_v4(), state: Uuid::new_v4() }).unwrap();
        let _inherited = first.claimed().unwrap().lock.fd.try_clone().unwrap();
        assert_eq!(second.is_locked().unwrap(), Some(true));
        drop(first);
        assert_eq!(second.is_locked().unwrap(), Some(false));
    }
}
