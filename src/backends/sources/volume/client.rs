//! Asking the volume through a read-only mount, for what its bricks cannot prove.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::seams::Client;
use crate::backends::gluster::mount::{Access, Mount, gfid_of};
use crate::backends::posix::kind_of;
use crate::disk::{Handle, plain};
use crate::mirror::{Body, Content, Dirent, Inode, Kind, Node};

const BLOCK_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;

pub(super) struct MountClient {
    servers: Vec<String>,
    volume: String,
    mount: Mutex<Option<Arc<Mount>>>,
    /// It starts as true, so that the first probe asks which bricks are down.
    has_failed: AtomicBool,
}

fn path_of(dirent: &Dirent) -> io::Result<Vec<u8>> {
    Ok([format!(".gfid/{}/", dirent.parent).as_bytes(), plain(&dirent.name)?].concat())
}

fn inode_of(
    mount: &Arc<Mount>,
    handle: Handle,
    kind: Kind,
    version: Option<u128>,
) -> io::Result<Inode> {
    let stat = handle.stat()?;
    let attributes = handle.attributes(&stat, &handle.xattr_names()?)?;
    if kind != Kind::File {
        return Ok(Inode { attributes, body: handle.small_body(&stat)? });
    }
    let (file, size) = (handle.fd.into(), stat.size);
    let content =
        Box::new(MountedFile { mount: mount.clone(), file, size, block: RefCell::default() });
    Ok(Inode { attributes, body: Body::File { size, version, content } })
}

impl MountClient {
    pub fn new(servers: Vec<String>, volume: &str) -> Self {
        MountClient { servers, volume: volume.into(), mount: None.into(), has_failed: true.into() }
    }

    /// Mounts the volume, or mounts it again if its process has ended.
    fn mount(&self) -> io::Result<Arc<Mount>> {
        let mut slot = self.mount.lock().unwrap_or_else(PoisonError::into_inner);
        slot.iter().try_for_each(|mount| mount.require_no_recent_hang())?;
        match slot.take().filter(|mount| mount.is_running()) {
            Some(mount) => Ok(slot.insert(mount).clone()),
            None => {
                let mount = Mount::start(&self.servers, &self.volume, Access::Read)?;
                Ok(slot.insert(mount.into()).clone())
            }
        }
    }

    fn ask<T>(
        &self,
        path: &[u8],
        flags: OFlags,
        read: impl FnOnce(&Arc<Mount>, Handle) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let result = self.mount().and_then(|mount| {
            mount.call(|| read(&mount, Handle::open(mount.top()?, path, flags)?))
        });
        self.has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
        match result.as_ref().err().and_then(Errno::from_io_error) {
            Some(Errno::NOENT | Errno::STALE) => Ok(None),
            _ => result.map(Some),
        }
    }
}

impl Client for MountClient {
    fn probe(&self) -> io::Result<()> {
        let slot = self.mount.lock().unwrap_or_else(PoisonError::into_inner);
        slot.iter().try_for_each(|mount| mount.require_no_recent_hang())
    }

    fn lookup(&self, dirent: &Dirent) -> io::Result<Option<Node>> {
        self.ask(&path_of(dirent)?, OFlags::PATH, |_, handle| {
            Ok(Node { gfid: gfid_of(&handle)?, kind: kind_of(handle.stat()?.mode) })
        })
    }

    fn open(&self, node: Node, version: Option<u128>) -> io::Result<Option<Inode>> {
        let flags = if node.kind == Kind::File { OFlags::RDONLY } else { OFlags::PATH };
        let path = format!(".gfid/{}", node.gfid);
        self.ask(path.as_bytes(), flags, |mount, handle| {
            inode_of(mount, handle, node.kind, version)
        })
    }

    fn open_named(
        &self,
        dirent: &Dirent,
        node: Node,
        version: Option<u128>,
    ) -> io::Result<Option<Inode>> {
        let opened = self.ask(&path_of(dirent)?, OFlags::PATH, |mount, mut handle| {
            if gfid_of(&handle)? != node.gfid {
                return Ok(None);
            } else if node.kind == Kind::File {
                handle = handle.reopen(OFlags::RDONLY)?;
            }
            inode_of(mount, handle, node.kind, version).map(Some)
        });
        Ok(opened?.flatten())
    }

    fn brick_ids(&self) -> io::Result<Vec<String>> {
        self.mount()?.brick_ids()
    }

    fn reaches(&self, brick_id: &str) -> io::Result<Option<bool>> {
        self.mount()?.reaches(brick_id)
    }

    fn take_failure(&self) -> bool {
        self.has_failed.swap(false, Ordering::Relaxed)
    }
}

/// Not every kind of volume supports `SEEK_HOLE`, so a page of zeros is reported as a hole.
struct MountedFile {
    mount: Arc<Mount>,
    file: File,
    size: u64,
    /// The bytes that were read last, and their offset.
    block: RefCell<(u64, Vec<u8>)>,
}

impl MountedFile {
    /// Visits some of the bytes from `offset` on; none at the end of the file.
    fn with_bytes<T>(&self, offset: u64, visit: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let (start, bytes) = &mut *self.block.borrow_mut();
        if !(*start..*start + bytes.len() as u64).contains(&offset) {
            let mut fresh = std::mem::take(bytes);
            fresh.resize(self.size.saturating_sub(offset).min(BLOCK_BYTES as u64) as usize, 0);
            let length = self.mount.call(|| self.file.read_at(&mut fresh, offset))?;
            fresh.truncate(length);
            (*start, *bytes) = (offset, fresh);
        }
        Ok(visit(&bytes[(offset - *start) as usize..]))
    }
}

impl Content for MountedFile {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.with_bytes(from, |bytes| {
            let is_zero = |page: &&[u8]| **page == [0; PAGE_BYTES][..page.len()];
            let zeros: usize = bytes.chunks(PAGE_BYTES).take_while(is_zero).map(<[u8]>::len).sum();
            let data = bytes[zeros..].chunks(PAGE_BYTES).take_while(|page| !is_zero(page));
            let (start, length) = (from + zeros as u64, data.map(<[u8]>::len).sum::<usize>());
            (!bytes.is_empty()).then_some(start..start + length as u64)
        })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.with_bytes(offset, |mut bytes| io::Read::read(&mut bytes, buffer))?
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}
