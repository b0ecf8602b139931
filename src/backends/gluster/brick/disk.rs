//! A brick on this host, and its layout there: GFID xattrs, handles, link files and times.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use uuid::Uuid;

use super::mounting::mount_of;
use super::{
    Batch, Brick, Copy, DirectoryQuery, DirectoryReply, Entry, HandleInfo, Places, ProbeReply,
    Question, Reply, Spares, xattrs,
};
use crate::backends::gluster::georep;
use crate::backends::posix::{FileContent, at, kind_of, refusal};
use crate::calls::progress;
use crate::disk::brick::{HandleContents, gfid_of, is_link_file, open_handle, read_handle};
use crate::disk::{Handle, if_there, plain, stat_at};
use crate::format::ROOT_GFID;
use crate::format::brick::{
    LINK_TO_XATTR, PRIVATE_FOLDER, VOLUME_ID_XATTR, handle_path, is_migration_mode,
};
use crate::journal::{Live, Position, open_changelog};
use crate::mirror::{Content, Dirent, Kind, Node, local_tail, raced};

/// With less room than this, a brick may fail to log what it has done.
const RESERVE_BYTES: u64 = 256 << 10;
const LISTABLE: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

#[derive(Debug)]
pub(crate) struct Disk {
    pub path: PathBuf,
    pub volume: Uuid,
    pub(in crate::backends) top: Handle,
    mount: Option<u128>,
}

/// A directory, or what [`DirectoryReply::Lost`] says of it.
type Found = Result<Handle, Vec<Uuid>>;

fn if_gfid_is(handle: Handle, gfid: Uuid) -> io::Result<Option<Handle>> {
    Ok((gfid_of(&handle)? == Some(gfid)).then_some(handle))
}

fn entry(parent: &Handle, name: &[u8]) -> io::Result<DirectoryReply> {
    let opened = match plain(name).and_then(|name| Handle::open(parent, name, OFlags::PATH)) {
        Err(rustix::io::Errno::NAMETOOLONG) => None,
        opened => if_there(opened)?,
    };
    let Some(handle) = opened else { return Ok(DirectoryReply::Entry(None)) };
    let stat = handle.stat()?;
    if is_link_file(&handle, &stat)? {
        return Ok(DirectoryReply::LinkFile);
    }
    let (gfid, mode) = (gfid_of(&handle)?, stat.mode);
    let (kind, has_migration_mode) = (kind_of(mode), is_migration_mode(mode));
    Ok(DirectoryReply::Entry(Some(Entry { gfid, kind, has_migration_mode })))
}

/// The directory itself is looked at last, so that it counts as changed if a name has left meanwhile.
fn changes(directory: &Handle, since: u64) -> io::Result<DirectoryReply> {
    let is_changed = |name: &[u8]| {
        progress();
        let stat = if_there(stat_at(directory, name))?;
        io::Result::Ok(stat.is_some_and(|it| i128::from(it.ctime.0) >= since.into()))
    };
    let mut names = Vec::new();
    for name in directory.names()? {
        if is_changed(&name)? {
            names.push(name);
        }
    }
    Ok(DirectoryReply::Changed(is_changed(b"")?, names))
}

fn reply_about(found: &Found, want: &DirectoryQuery) -> io::Result<DirectoryReply> {
    match (found, want) {
        (Err(lost), _) => Ok(DirectoryReply::Lost(lost.clone())),
        (Ok(directory), DirectoryQuery::Entry(name)) => entry(directory, name),
        (Ok(directory), DirectoryQuery::Names) => directory.names().map(DirectoryReply::Names),
        (Ok(directory), DirectoryQuery::CopyMetadata) => {
            Ok(DirectoryReply::CopyMetadata(xattrs::facts(directory)?.into()))
        }
        (Ok(directory), DirectoryQuery::ChangedSince(since)) => changes(directory, *since),
    }
}

impl Disk {
    pub fn open(path: &Path) -> io::Result<Self> {
        let top = Handle::top(path).map_err(at(path))?;
        let volume = top.xattr(VOLUME_ID_XATTR).map_err(at(path))?;
        let Some(volume) = volume.and_then(|bytes| Uuid::from_slice(&bytes).ok()) else {
            let why = if !rustix::process::geteuid().is_root() {
                "only root can read a brick"
            } else if top.names()?.is_empty() {
                "it is empty, so it is not a brick (is its file system mounted?)"
            } else {
                "not a brick: it has no volume ID"
            };
            return Err(refusal(path, why));
        };
        let brick = Disk { path: path.into(), volume, mount: mount_of(&top), top };
        brick.probe().map(|_| brick)
    }

    /// Opens a brick that must be of `volume`.
    pub fn open_of(volume: Uuid, path: &Path) -> io::Result<Self> {
        let disk = Some(Disk::open(path)?).filter(|disk| disk.volume == volume);
        disk.ok_or_else(|| refusal(path, "it holds a brick of another volume"))
    }

    /// Whether anything but directories and link files is left on it.
    pub fn holds_files(&self) -> io::Result<bool> {
        let mut names = self.top.names()?;
        names.retain(|name| name != PRIVATE_FOLDER);
        let mut stack = vec![(Handle::open(&self.top, b".", LISTABLE)?, names)];
        while let Some((parent, names)) = stack.last_mut() {
            let Some(name) = names.pop() else {
                stack.pop();
                continue;
            };
            match entry(parent, &name)? {
                DirectoryReply::Entry(Some(it)) if it.kind != Kind::Directory => return Ok(true),
                DirectoryReply::Entry(Some(_)) => {
                    let directory = Handle::open(&*parent, &name, LISTABLE)?;
                    let names = directory.names()?;
                    stack.push((directory, names));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    /// Whether a write to the changelog may fail for lack of room.
    ///
    /// `statvfs` cannot tell on ext4: its free blocks include some that not even root can use, and its
    /// available ones run out while root still has plenty. Between the two, the changelog's size
    /// decides: one that could not grow has stopped at the end of a block.
    fn is_full(&self) -> bool {
        let Ok(disk) = fs::fstatvfs(&self.top) else { return false };
        let is_little = |blocks: u64| blocks.saturating_mul(disk.f_frsize) < RESERVE_BYTES;
        let has_no_inodes = disk.f_files > 0 && disk.f_ffree == 0;
        let log_bytes = || open_changelog(&self.path).metadata().map(|log| log.len());
        is_little(disk.f_bfree)
            || (is_little(disk.f_bavail)
                && log_bytes().is_ok_and(|bytes| bytes.is_multiple_of(disk.f_frsize)))
            || (has_no_inodes && log_bytes().is_err())
    }

    /// Lets the kernel follow the chain of handles. That fails for a lost handle, a deep tree or an
    /// old kernel, and a stale handle can lead elsewhere, so `None` proves nothing.
    fn directory_by_handle(&self, gfid: Uuid) -> io::Result<Option<Handle>> {
        if gfid == ROOT_GFID {
            return Ok(Some(Handle::open(&self.top, b".", LISTABLE)?));
        }
        let (path, flags) = (handle_path(gfid), LISTABLE | OFlags::CLOEXEC);
        let opened = fs::openat2(&self.top, path, flags, Mode::empty(), ResolveFlags::BENEATH);
        opened.ok().map_or(Ok(None), |fd| if_gfid_is(Handle::opened(fd), gfid))
    }

    fn find(&self, directory: Uuid, places: &Places) -> io::Result<Found> {
        let mut tried = HashSet::new();
        let found = self.directory(directory, places, &mut tried)?;
        Ok(found.ok_or_else(|| tried.into_iter().collect()))
    }

    /// Finds a directory by its handle, or else by a name in a parent that is found in the same way.
    /// `tried` is left with the directories that could not be found.
    fn directory(
        &self,
        gfid: Uuid,
        places: &Places,
        tried: &mut HashSet<Uuid>,
    ) -> io::Result<Option<Handle>> {
        if let Some(directory) = self.directory_by_handle(gfid)? {
            return Ok(Some(directory));
        }
        // Stale handles and names can put two directories inside each other, and this would not end.
        if !tried.insert(gfid) {
            return Ok(None);
        }
        let given = places.iter().filter(|(of, _)| *of == gfid).map(|(_, place)| place.clone());
        let own = self.trace(gfid)?.into_iter().flat_map(|trace| trace.names);
        let candidates = Vec::from_iter(BTreeSet::from_iter(given.chain(own)));
        for siblings in candidates.chunk_by(|a, b| a.parent == b.parent) {
            let Some(parent) = self.directory(siblings[0].parent, places, tried)? else { continue };
            for place in siblings {
                let opened = plain(&place.name).and_then(|it| Handle::open(&parent, it, LISTABLE));
                if let Some(found) =
                    if_there(opened)?.map_or(Ok(None), |it| if_gfid_is(it, gfid))?
                {
                    tried.remove(&gfid);
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }
}

impl Brick for Disk {
    fn renamed_since(&self, time: u64) -> io::Result<Vec<Uuid>> {
        super::renames::renamed_since(&self.path, time)
    }

    fn mount(&self) -> Option<u128> {
        self.mount
    }

    /// Neighbouring questions tend to be about one directory, which is then found only once.
    fn answer(&self, batch: &Batch) -> Vec<io::Result<Reply>> {
        let mut last: Option<(Uuid, Found)> = None;
        let mut answer = |question: &Question| {
            let Question::LookIn(gfid, want) = question else { return batch.put(question, self) };
            progress();
            let found = match last.take().filter(|(last, _)| last == gfid) {
                Some((_, found)) => found,
                None => self.find(*gfid, &batch.places)?,
            };
            reply_about(&last.insert((*gfid, found)).1, want).map(Reply::LookIn)
        };
        batch.questions.iter().map(&mut answer).collect()
    }

    /// An emptied or unmounted brick would say that everything has been deleted.
    fn probe(&self) -> io::Result<ProbeReply> {
        let now = fs::stat(&self.path).map_err(at(&self.path))?;
        let held = fs::fstat(&self.top).map_err(at(&self.path))?;
        let volume = self.top.xattr(VOLUME_ID_XATTR).map_err(at(&self.path))?;
        if (now.st_dev, now.st_ino) != (held.st_dev, held.st_ino)
            || volume.as_deref() != Some(self.volume.as_bytes())
        {
            return Err(refusal(&self.path, "the brick has been unmounted or replaced"));
        }
        if open_handle(&self.top, ROOT_GFID).map_err(at(&self.path))?.is_none() {
            return Err(refusal(&self.path, "the brick is empty, or was never started"));
        }
        Ok(ProbeReply {
            is_full: self.is_full(),
            now_ms: jiff::Timestamp::now().as_millisecond(),
            layout: xattrs::layout(&self.top).map_err(at(&self.path))?,
        })
    }

    fn look_in(
        &self,
        directory: Uuid,
        places: &Places,
        want: &DirectoryQuery,
    ) -> io::Result<DirectoryReply> {
        reply_about(&self.find(directory, places)?, want)
    }

    fn trace(&self, gfid: Uuid) -> io::Result<Option<HandleInfo>> {
        Ok(read_handle(&self.top, gfid)?.map(|HandleContents { names, is_alive, .. }| {
            let names = names.into_iter().map(|(parent, name)| Dirent::new(parent, name));
            HandleInfo { names: names.collect(), is_alive }
        }))
    }

    fn open(&self, node: Node) -> io::Result<Option<Copy>> {
        // With `O_PATH` first: opening a FIFO would block, and opening a device can act on it.
        let Some(mut handle) = open_handle(&self.top, node.gfid)? else { return Ok(None) };
        // `node.kind` does not tell: even a symbolic link's link file is a regular file.
        let is_file = kind_of(handle.stat()?.mode) == Kind::File;
        if is_file {
            handle = handle.reopen(OFlags::RDONLY | OFlags::NOATIME)?;
        }
        let facts = xattrs::facts(&handle)?;
        let had_migration_mode = is_migration_mode(facts.attributes.mode);
        let file = BrickFile { file: FileContent { file: handle.fd.into() }, had_migration_mode };
        Ok(Some(Copy { facts, content: is_file.then(|| Box::new(file) as _) }))
    }

    fn may_blame(&self, gfid: Uuid) -> io::Result<bool> {
        let in_heal_index = format!(".glusterfs/indices/xattrop/{gfid}");
        Ok(if_there(stat_at(&self.top, in_heal_index.as_bytes()))?.is_some())
    }

    fn log(&self, position: Option<Position>, _: Spares) -> io::Result<Box<dyn Live>> {
        Ok(Box::new(local_tail(&self.path, position)?.watch_for_failed_writes()))
    }

    fn georep_mark(&self, secondary: Uuid) -> io::Result<Option<u64>> {
        georep::mark(&self.top, self.volume, secondary)
    }

    fn set_georep_mark(&self, secondary: Uuid, time: u64) -> io::Result<()> {
        georep::set_mark(&self.top, self.volume, secondary, time)
    }
}

/// A file that a migration may begin to empty while it is read.
struct BrickFile {
    file: FileContent,
    had_migration_mode: bool,
}

impl Content for BrickFile {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.file.next_data(from)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn confirm(&self) -> io::Result<()> {
        let file = &self.file.file;
        let mode = stat_at(file, b"")?.mode;
        let has_linkto = || fs::fgetxattr(file, LINK_TO_XATTR, &mut [0u8; 0][..]).is_ok();
        if is_migration_mode(mode) && (!self.had_migration_mode || has_linkto()) {
            return Err(raced("it is moving to another brick"));
        }
        Ok(())
    }
}
