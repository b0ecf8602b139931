//! What an undo log needs of a directory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::Directory;
use super::flush::uncached;
use crate::backends::posix::{close, kind_of, reopen_copy};
use crate::disk::{Handle, if_there};
use crate::mirror::undo::{Keeper, Vault};
use crate::mirror::{Attributes, Body, Content, Kind, Route, Stamp};

impl Directory {
    /// With `may_chmod`, a file that not even its owner may read is opened too.
    pub(super) fn body_of(&self, route: &Route, stamp: Stamp, may_chmod: bool) -> io::Result<Body> {
        let (handle, stat) = self.open(route, Some(stamp))?;
        if kind_of(stat.mode) != Kind::File {
            return handle.small_body(&stat);
        }
        let reopen = if may_chmod { reopen_copy } else { Handle::reopen };
        let content = Box::new(uncached(reopen(&handle, OFlags::RDONLY)?));
        Ok(Body::File { size: stat.size, version: None, content })
    }
}

impl Vault for Directory {
    fn read_copy(&self, route: &Route, stamp: Stamp) -> io::Result<Body> {
        // A restore must not change a mode, even for a moment.
        self.body_of(route, stamp, self.fence.is_open())
    }

    fn read_to_compare(&self, route: &Route, stamp: Stamp) -> io::Result<Body> {
        self.body_of(route, stamp, true)
    }

    fn write_copy(
        &self,
        copy: (&Route, Stamp),
        from: (u64, &dyn Content),
        within: &[Range<u64>],
        to: Option<&Attributes>,
        keeper: &dyn Keeper,
    ) -> io::Result<()> {
        self.update(copy, from, within, to, keeper)
    }

    fn make_folder(&self, route: &Route) -> io::Result<()> {
        let (parent, name) = self.parent(route)?;
        self.writing(|| match fs::mkdirat(parent.handle(), name, Mode::RWXU) {
            Err(Errno::EXIST) => Ok(()),
            result => Ok(result?),
        })
    }

    fn write_durably(&self, route: &Route, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (parent, name) = self.parent_for_writing(route)?;
        // The type is checked first: opening a device or a FIFO could block or have side effects.
        let file = match if_there(Handle::open(parent.handle(), name, OFlags::PATH))? {
            Some(it) if kind_of(it.stat()?.mode) == Kind::File => it.reopen(OFlags::WRONLY)?,
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                self.writing(|| Ok(Handle::open(parent.handle(), name, flags)?))?
            }
        };
        let file = File::from(file.fd);
        if !bytes.is_empty() {
            file.write_all_at(bytes, offset)?;
            file.sync_data()?;
        }
        close(file)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = fs::fstatvfs(self.top()?)?;
        // A file system that makes inodes as it needs them reports none at all.
        let lacks_inodes = space.f_files > 0 && space.f_favail == 0;
        Ok(if lacks_inodes { 0 } else { space.f_bavail.saturating_mul(space.f_frsize) })
    }
}
