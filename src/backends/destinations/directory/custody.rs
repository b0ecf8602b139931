//! A directory's own files, its fence, and the calls that need no claim.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

use rustix::fs::{self, FlockOperation, OFlags};
use rustix::io::Errno;

use super::claim::write_new;
use super::{Directory, OWN_FOLDER, TRAVERSE_FLAGS};
use crate::backends::destinations::custody::OwnFiles;
use crate::backends::destinations::draft_of;
use crate::backends::posix::kind_of;
use crate::disk::{Handle, if_there};
use crate::mirror::custody::{Call, MAX_FILE_BYTES, RECOVERY_FILE, Reply};
use crate::mirror::undo::Keeper;
use crate::mirror::{Body, Kind};

impl Directory {
    /// Opens a regular file in `.bricklog`. The type is checked first: opening a device or a FIFO
    /// could block or have side effects.
    fn open_own(&self, name: &str) -> io::Result<Option<Handle>> {
        let folder = self.top().and_then(|top| Handle::open(top, OWN_FOLDER, TRAVERSE_FLAGS));
        let Some(file) =
            if_there(folder.and_then(|it| Handle::open(it, name.as_bytes(), OFlags::PATH)))?
        else {
            return Ok(None);
        };
        (kind_of(file.stat()?.mode) == Kind::File).then(|| file.reopen(OFlags::RDONLY)).transpose()
    }

    pub(in crate::backends) fn pass_fence(&self) -> io::Result<()> {
        self.fence.pass(self, false)
    }

    /// A keeper that passes the fence after `inner`, just before each change.
    pub(in crate::backends) fn fenced<'a>(&'a self, inner: &'a dyn Keeper) -> impl Keeper {
        Fenced(self, inner)
    }

    pub(super) fn answer(&self, call: Call) -> io::Result<Reply> {
        match call {
            Call::Look => {}
            Call::Appraise => return self.appraise().map(Reply::Appraisal),
            Call::Promote => self.promote()?,
            Call::Demote => self.demote()?,
            Call::Record(recovery) => {
                self.claimed()?;
                return self
                    .pass_fence()
                    .and_then(|()| self.record(recovery))
                    .map(|()| Reply::Done);
            }
            Call::ChangedAt(route) => {
                let seconds = self.open(&route, None)?.1.ctime.0;
                return Ok(Reply::ChangedAt(seconds.try_into().unwrap_or(u64::MAX), true));
            }
            Call::Hash(route, stamp, hash) => {
                let Body::File { content, .. } = self.body_of(&route, stamp, true)? else {
                    return Err(Errno::INVAL.into());
                };
                return hash.of(&*content).map(Reply::Hash);
            }
        }
        Ok(Reply::Standing(self.standing()?.into()))
    }
}

impl OwnFiles for Directory {
    const LEASE: Duration = Duration::from_secs(1);

    fn read_own(&self, name: &str) -> io::Result<String> {
        let read = || {
            let mut bytes = Vec::new();
            if let Some(file) = self.open_own(name)? {
                File::from(file.fd).take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
            }
            io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        // On a network file system, a file that another client replaces is gone at once.
        read().or_else(|_| read()).or_else(|_| read())
    }

    fn write_own(&self, name: &str, text: &str) -> io::Result<()> {
        let folder = Handle::open(self.top()?, OWN_FOLDER, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let temporary = draft_of(name);
        let file = write_new(&folder, temporary.as_bytes(), text.as_bytes())?;
        file.sync_all()?;
        fs::renameat(&folder, temporary, &folder, name)?;
        // An earlier recovery point is true too, so a new one need not outlast a power cut.
        if name != RECOVERY_FILE {
            // GlusterFS ignores a directory's flush, but a brick's journal takes the rename along
            // with that of the file.
            file.sync_all()?;
            fs::fsync(&folder)?;
        }
        Ok(())
    }

    fn is_locked(&self) -> io::Result<Option<bool>> {
        let Some(lock) = self.open_own("lock")? else { return Ok(Some(false)) };
        match fs::flock(&lock, FlockOperation::NonBlockingLockShared) {
            Err(Errno::WOULDBLOCK) => Ok(Some(true)),
            // GlusterFS would release it only some time after the file is closed.
            taken => Ok(taken
                .and_then(|()| fs::flock(&lock, FlockOperation::Unlock))
                .map(|()| Some(false))?),
        }
    }
}

struct Fenced<'a>(&'a Directory, &'a dyn Keeper);

impl Keeper for Fenced<'_> {
    fn before_write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.1.before_write(offset, bytes).and_then(|()| self.0.pass_fence())
    }

    fn before_hole(&self, hole: Range<u64>) -> io::Result<()> {
        self.1.before_hole(hole).and_then(|()| self.0.pass_fence())
    }

    fn before_end(&self) -> io::Result<()> {
        self.1.before_end().and_then(|()| self.0.pass_fence())
    }
}
