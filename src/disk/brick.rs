//! Reading what a brick keeps about an inode.

use std::io;

use rustix::fs::{FileType, OFlags};
use uuid::Uuid;

use super::{Handle, if_there};
use crate::disk::Stat;
use crate::format::Place;
use crate::format::brick::{
    GFID_XATTR, GFID2PATH_PREFIX, LINK_TO_XATTR, handle_path, is_link_mode, parse_directory_handle,
    parse_gfid2path,
};

/// A directory, and a name in it.
pub type BrickName = (Uuid, Vec<u8>);

/// What an inode's GFID handle in `.glusterfs` says about it.
pub struct HandleContents {
    /// From the gfid2path xattrs, or from a directory's symbolic link. They may be stale.
    pub names: Vec<BrickName>,
    pub is_directory: bool,
    /// False for a DHT link file, and for a handle whose inode has no name left.
    pub is_alive: bool,
    /// Of the handle. That is the inode itself, except for a directory, whose handle is a symbolic
    /// link.
    pub stat: Stat,
}

pub fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.mode)
}

pub fn gfid_of(handle: &Handle) -> io::Result<Option<Uuid>> {
    Ok(handle.xattr(GFID_XATTR)?.and_then(|bytes| Uuid::from_slice(&bytes).ok()))
}

pub fn may_be_link_file(stat: &Stat) -> bool {
    file_type(stat) == FileType::RegularFile && is_link_mode(stat.mode)
}

pub fn is_link_file(handle: &Handle, stat: &Stat) -> io::Result<bool> {
    Ok(may_be_link_file(stat) && handle.xattr(LINK_TO_XATTR)?.is_some())
}

/// Opens the handle itself: for a directory, a symbolic link.
pub fn open_handle(top: &Handle, gfid: Uuid) -> io::Result<Option<Handle>> {
    if_there(Handle::open(top, handle_path(gfid).as_bytes(), OFlags::PATH))
}

pub fn read_handle(top: &Handle, gfid: Uuid) -> io::Result<Option<HandleContents>> {
    let Some(handle) = open_handle(top, gfid)? else { return Ok(None) };
    let (stat, mut names) = (handle.stat()?, Vec::new());
    let owned = |place: Place<'_>| (place.parent, place.name.bytes().into());
    // A directory's handle is a symbolic link, but so is the handle of a user's symbolic link. The
    // latter has a GFID xattr and a second hard link. Only root sees the xattr, so both are
    // checked.
    let is_directory =
        file_type(&stat) == FileType::Symlink && stat.links <= 1 && gfid_of(&handle)?.is_none();
    if is_directory {
        names.extend(parse_directory_handle(&handle.link_target()?).map(owned));
        return Ok(Some(HandleContents { is_alive: !names.is_empty(), names, is_directory, stat }));
    }
    for xattr in handle.xattr_names()?.iter().filter(|it| it.starts_with(GFID2PATH_PREFIX)) {
        names.extend(handle.xattr(xattr)?.as_deref().and_then(parse_gfid2path).map(owned));
    }
    let is_alive = stat.links > 1 && !is_link_file(&handle, &stat)?;
    Ok(Some(HandleContents { names, is_directory, is_alive, stat }))
}
