//! Reading a file from a brick, where a migration may be filling or emptying it.

use std::io;
use std::ops::Range;

use rustix::fs::{OFlags, Statx};

use super::brick::{Brick, LINK_TO, client_mtime, has_migration_mode};
use crate::backends::posix::{FileContent, Handle};
use crate::mirror::{Body, Content, Inode, Kind, Node, raced};

/// A write that is this recent may be followed by another with the same ctime.
const TICK_NANOSECONDS: i128 = 100_000_000;

/// One brick's copy of an inode other than a directory.
pub(super) struct Copy {
    pub handle: Handle,
    pub stat: Statx,
    pub xattrs: Vec<Vec<u8>>,
}

impl Copy {
    pub fn open(brick: &Brick, node: Node) -> io::Result<Option<Self>> {
        let readable = OFlags::RDONLY | OFlags::NOATIME | OFlags::NONBLOCK | OFlags::NOCTTY;
        // A symbolic link's link file is a regular file, but never the other way round.
        let flags = if node.kind == Kind::File { readable } else { OFlags::PATH };
        let Some(handle) = brick.handle(node.gfid, flags)? else { return Ok(None) };
        Ok(Some(Copy { stat: handle.stat()?, xattrs: handle.xattr_names()?, handle }))
    }

    pub fn points_elsewhere(&self) -> bool {
        self.xattrs.iter().any(|name| name == LINK_TO)
    }

    pub fn is_link_file(&self) -> bool {
        self.points_elsewhere() && self.stat.stx_mode & 0o7777 == 0o1000
    }

    /// The ctime, unless it is too fresh to tell this content from the next.
    pub fn version(&self) -> Option<u128> {
        let Statx { stx_ctime: ctime, stx_ino: inode, .. } = self.stat;
        let changed = i128::from(ctime.tv_sec) * 1_000_000_000 + i128::from(ctime.tv_nsec);
        // Some file systems count whole seconds.
        let tick = TICK_NANOSECONDS * if ctime.tv_nsec == 0 { 20 } else { 1 };
        let is_settled = (jiff::Timestamp::now().as_nanosecond() - changed).abs() > tick;
        is_settled.then_some(u128::from(inode) << 64 | u128::from(changed as u64))
    }

    pub fn into_inode(self, kind: Kind, has_client_times: bool) -> io::Result<Inode> {
        let (version, Copy { handle, stat, xattrs }) = (self.version(), self);
        let mut attributes = handle.attributes(&stat, &xattrs)?;
        if has_client_times {
            attributes.mtime = client_mtime(&handle)?.unwrap_or(attributes.mtime);
        }
        if kind != Kind::File {
            return Ok(Inode { attributes, body: handle.small_body(&stat)? });
        }
        let file = FileContent { file: handle.fd.into() };
        let content = BrickFile { file, had_migration_mode: has_migration_mode(&stat) };
        // Where only its metadata is used, nothing else confirms it.
        content.confirm()?;
        Ok(Inode {
            attributes,
            body: Body::File { size: stat.stx_size, version, content: Box::new(content) },
        })
    }
}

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
        let stat = crate::backends::posix::stat_at(file, b"")?;
        let points_elsewhere = || rustix::fs::fgetxattr(file, LINK_TO, &mut [0u8; 0][..]).is_ok();
        if has_migration_mode(&stat) && (!self.had_migration_mode || points_elsewhere()) {
            return Err(raced("it is moving to another brick"));
        }
        Ok(())
    }
}
