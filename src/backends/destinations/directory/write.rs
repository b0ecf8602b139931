//! Making inodes, and changing their content.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::flush::uncached;
use super::{Directory, stamp_of};
use crate::backends::destinations::content;
use crate::backends::posix::{
    UNKNOWN_TIME, close, has_attributes, kind_of, reopen_copy, with_write_permission,
};
use crate::disk::{Handle, stat_at};
use crate::mirror::undo::Keeper;
use crate::mirror::{
    Area, Attributes, Body, Content, Destination, Kind, NewInode, Route, Stamp, fresh_holding_name,
};

impl Directory {
    /// Makes an inode. Unless it is a directory, it is made with no name or in the holding area, and
    /// then put into the tree, so that no reader sees it half made.
    pub(super) fn make_whole(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let (parent, name) = self.parent(route)?;
        if route.area != Area::Tree || matches!(new.body, Body::Directory) {
            return self.make_in(parent.handle(), name, new);
        }
        if matches!(new.body, Body::File { .. })
            && self.claimed()?.links_unnamed_files
            && let Some(stamp) =
                self.writing(|| make_unnamed(parent.handle(), name, new, &self.fenced(&())))?
        {
            return Ok(stamp);
        }
        let (holding, hidden) = (&self.claimed()?.holding, fresh_holding_name().0.name);
        let stamp = self.make_in(holding, &hidden, new)?;
        let rename = || Ok(rename_to_free(holding, &hidden, parent.handle(), name)?);
        let renamed = self.writing(|| with_write_permission(&[parent.handle()], rename));
        renamed
            .map(|()| stamp)
            .inspect_err(|_| _ = fs::unlinkat(holding, &hidden, AtFlags::empty()))
    }

    /// Makes an inode that is there already hold `body`.
    pub(in crate::backends) fn mend(
        &self,
        route: &Route,
        stamp: Stamp,
        body: &Body,
        to: Option<&Attributes>,
    ) -> io::Result<()> {
        match body {
            Body::File { size, content, .. } => {
                let whole = 0..*size;
                self.update(
                    (route, stamp),
                    (*size, &**content),
                    std::slice::from_ref(&whole),
                    to,
                    &(),
                )
            }
            _ if !self.holds(route, stamp, body)? => {
                Err(io::Error::other("the mirror has this GFID with other content"))
            }
            _ => to.map_or(Ok(()), |to| self.set_attributes(route, stamp, to)),
        }
    }

    /// Changes the metadata that differs. If the caller `doubts_mtime`, that is set in any case.
    pub(in crate::backends) fn change_attributes(
        &self,
        route: &Route,
        stamp: Stamp,
        to: &Attributes,
        doubts_mtime: bool,
    ) -> io::Result<()> {
        let (handle, stat) = self.open(route, Some(stamp))?;
        let mut from = handle.attributes(&stat, &handle.xattr_names()?)?;
        if doubts_mtime {
            from.mtime = UNKNOWN_TIME;
        }
        if has_attributes(&from, to) {
            return Ok(());
        }
        self.writing(|| handle.change_attributes(&from, to))
    }

    pub(super) fn update(
        &self,
        (route, stamp): (&Route, Stamp),
        (size, content): (u64, &dyn Content),
        within: &[Range<u64>],
        to: Option<&Attributes>,
        keeper: &dyn Keeper,
    ) -> io::Result<()> {
        let (handle, stat) = self.open(route, Some(stamp))?;
        if kind_of(stat.mode) != Kind::File {
            return Err(Errno::INVAL.into());
        }
        let (claimed, is_trusted) = (self.claimed()?, !self.has_failed_to_flush(stamp));
        self.writing(|| {
            let copy = uncached(reopen_copy(&handle, OFlags::RDWR)?);
            let updated =
                content::update(&copy, size, content, within, is_trusted, &self.fenced(keeper));
            // Flush even if the update failed: a retry would find the blocks written so far equal,
            // and would not write them again.
            let synced = if claimed.flushes_each_file { copy.file.sync_all() } else { Ok(()) };
            let flushed = synced.and(close(copy.file));
            // On a network file system, a write's error may be that of an earlier write, whose data
            // is still cached.
            let has_errno = updated.as_ref().is_err_and(|error| error.raw_os_error().is_some());
            if flushed.is_err() || (has_errno && claimed.flushes_each_file) {
                claimed.unflushed.add(stamp);
            }
            updated.and(flushed)?;
            claimed.unflushed.remove(stamp)?;
            to.map_or(Ok(()), |to| handle.set_attributes(&handle.stat()?, to))
        })
    }

    pub(super) fn share_blocks(
        &self,
        from: &Route,
        stamp: Stamp,
        to: &Route,
    ) -> io::Result<Option<Stamp>> {
        let ((old, stat), (parent, name)) = (self.open(from, Some(stamp))?, self.parent(to)?);
        if kind_of(stat.mode) != Kind::File || self.has_failed_to_flush(stamp) {
            return Ok(None);
        }
        let old = reopen_copy(&old, OFlags::RDONLY)?;
        self.writing(|| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let new = Handle::open(parent.handle(), name, flags)?;
            // File systems that cannot do this give many different errors.
            if fs::ioctl_ficlone(&new, &old).is_err() {
                return Ok(fs::unlinkat(parent.handle(), name, AtFlags::empty()).map(|()| None)?);
            }
            Ok(Some(stamp_of(&new.stat()?)))
        })
    }

    /// Makes an inode, or leaves nothing.
    fn make_in(&self, parent: &Handle, name: &[u8], new: NewInode<'_>) -> io::Result<Stamp> {
        let (mut is_made, flushes) = (false, self.claimed()?.flushes_each_file);
        let result =
            self.writing(|| make_at(parent, name, new, (flushes, &self.fenced(&())), &mut is_made));
        if result.is_err() && is_made {
            let is_directory = matches!(new.body, Body::Directory);
            let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            fs::unlinkat(parent, name, flags).ok();
        }
        result
    }
}

fn make_at(
    parent: &Handle,
    name: &[u8],
    new: NewInode<'_>,
    (flushes, fence): (bool, &dyn Keeper),
    is_made: &mut bool,
) -> io::Result<Stamp> {
    let mut flags = OFlags::PATH;
    match new.body {
        Body::Directory => {
            with_write_permission(&[parent], || Ok(fs::mkdirat(parent, name, Mode::RWXU)?))?
        }
        Body::Symlink(target) => fs::symlinkat(&target[..], parent, name)?,
        Body::Special(device) => {
            fs::mknodat(parent, name, FileType::from_raw_mode(new.mode), Mode::empty(), *device)?;
        }
        Body::File { .. } => flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
    }
    let handle = Handle::open(parent, name, flags)?;
    *is_made = true;
    let (handle, stamp) = complete(handle, new, flushes, fence)?;
    close(handle.fd).map(|()| stamp)
}

/// Makes a file with no name, and then links it. Unlike a rename out of holding, that takes no lock
/// which all threads share. `None` if the kernel cannot do it.
fn make_unnamed(
    parent: &Handle,
    name: &[u8],
    new: NewInode<'_>,
    fence: &dyn Keeper,
) -> io::Result<Option<Stamp>> {
    let open = || match Handle::open(parent, b".", OFlags::WRONLY | OFlags::TMPFILE) {
        Err(Errno::OPNOTSUPP | Errno::ISDIR | Errno::INVAL) => Ok(None),
        opened => Ok(Some(opened?)),
    };
    let Some(handle) = with_write_permission(&[parent], open)? else { return Ok(None) };
    let (handle, stamp) = complete(handle, new, false, fence)?;
    fence.before_end()?;
    fs::linkat(fs::CWD, handle.proc_path(), parent, name, AtFlags::SYMLINK_FOLLOW)?;
    let closed = close(handle.fd).inspect_err(|_| _ = fs::unlinkat(parent, name, AtFlags::empty()));
    closed.map(|()| Some(stamp))
}

/// Gives an inode that has just been made its content and its metadata.
fn complete(
    mut handle: Handle,
    new: NewInode<'_>,
    flushes: bool,
    fence: &dyn Keeper,
) -> io::Result<(Handle, Stamp)> {
    if let Body::File { size, content, .. } = new.body {
        let file = File::from(handle.fd);
        content::fill(&file, *size, &**content, fence)?;
        if flushes {
            file.sync_all()?;
        }
        handle = Handle::opened(file.into());
    }
    let stat = handle.stat()?;
    new.attributes.map_or(Ok(()), |attributes| handle.set_attributes(&stat, attributes))?;
    Ok((handle, stamp_of(&stat)))
}

fn rename_to_free(old: &Handle, from: &[u8], new: &Handle, to: &[u8]) -> rustix::io::Result<()> {
    match fs::renameat_with(old, from, new, to, RenameFlags::NOREPLACE) {
        // Not every file system supports `RENAME_NOREPLACE`. Checking first is safe, since the
        // mirror has no other writer.
        Err(Errno::INVAL | Errno::NOSYS) => match stat_at(new, to) {
            Err(Errno::NOENT) => fs::renameat(old, from, new, to),
            taken => taken.and(Err(Errno::EXIST)),
        },
        result => result,
    }
}
