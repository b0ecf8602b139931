//! Making an inode with a chosen GFID on a GlusterFS mount.

use std::io;

use rustix::fs::{self, AtFlags, FileType, OFlags, XattrFlags};
use rustix::io::Errno;
use uuid::Uuid;

use crate::disk::{Handle, if_there};
use crate::mirror::{Attributes, Body, NewInode};

/// Setting this virtual xattr on a directory creates, in it, the inode that the value describes.
const NEW_FILE: &str = "glusterfs.gfid.newfile";

/// The value for [`NEW_FILE`]. Numbers are big-endian, and strings end in NUL.
fn request(name: &[u8], new: &NewInode<'_>) -> io::Result<Vec<u8>> {
    let owned = new.attributes.filter(|it| it.uid != Attributes::ANY_OWNER);
    let (uid, gid) = owned.map_or((0, 0), |it| (it.uid, it.gid));
    let (kind, private) = match new.body {
        Body::Directory => (FileType::Directory, 0o700),
        Body::File { .. } => (FileType::RegularFile, 0o600),
        Body::Symlink(_) => (FileType::Symlink, 0o777),
        Body::Special(_) => (FileType::from_raw_mode(new.mode), 0),
    };
    // Only the permission bits are set here. DHT could take a file whose mode is just the sticky
    // bit for one of its link files.
    let mode = kind.as_raw_mode() | new.attributes.map_or(private, |it| it.mode & 0o777);
    let numbers = |numbers: &[u32]| numbers.iter().flat_map(|it| it.to_be_bytes()).collect();
    let string = |text: &[u8]| match text.contains(&0) {
        true => Err(Errno::INVAL),
        false => Ok([text, b"\0"].concat()),
    };
    let rest: Vec<u8> = match new.body {
        Body::Directory => numbers(&[mode, 0]),
        Body::File { .. } => numbers(&[mode, 0, 0]),
        Body::Symlink(target) => string(target)?,
        Body::Special(device) => numbers(&[mode, u32::try_from(*device).or(Err(Errno::INVAL))?, 0]),
    };
    let gfid = string(new.gfid.to_string().as_bytes())?;
    Ok([numbers(&[uid, gid]), gfid, numbers(&[mode]), string(name)?, rest].concat())
}

/// An inode's path from the top of the mount.
pub(super) fn by_gfid(gfid: Uuid) -> String {
    format!(".gfid/{gfid}")
}

pub(super) fn open_gfid(top: &Handle, gfid: Uuid) -> io::Result<Option<Handle>> {
    match Handle::open(top, by_gfid(gfid).as_bytes(), OFlags::PATH) {
        Err(Errno::STALE) => Ok(None),
        opened => if_there(opened),
    }
}

/// A directory's path on the volume. It can be out of date.
pub(super) fn names_on_way_to(directory: &Handle) -> io::Result<Vec<Vec<u8>>> {
    let path = directory.xattr(b"glusterfs.ancestry.path")?.unwrap_or_default();
    let names = path.split(|&byte| matches!(byte, b'/' | 0)).filter(|name| !name.is_empty());
    Ok(names.map(Vec::from).collect())
}

/// Creates the inode `new.gfid` as `name`, and returns whether the volume already had that GFID, as
/// it can after a crash. The existing inode is then linked or moved to `name`, since a second inode
/// with the same GFID would corrupt the volume.
pub(super) fn place(
    top: &Handle,
    parent: &Handle,
    name: &[u8],
    new: &NewInode<'_>,
) -> io::Result<bool> {
    let existing = if new.is_unheld { None } else { open_gfid(top, new.gfid)? };
    let Some(existing) = existing else {
        fs::setxattr(parent.proc_path(), NEW_FILE, &request(name, new)?, XattrFlags::empty())?;
        return Ok(false);
    };
    if !matches!(new.body, Body::Directory) {
        fs::linkat(top, by_gfid(new.gfid), parent, name, AtFlags::empty())?;
        return Ok(true);
    }
    if if_there(Handle::open(parent, name, OFlags::PATH))?.is_some() {
        return Err(Errno::EXIST.into());
    }
    let mut names = names_on_way_to(&existing)?;
    let old_name = &names.pop().ok_or(Errno::EXIST)?[..];
    let mut old_parent = Handle::open(top, b".", OFlags::PATH)?;
    for step in names {
        old_parent = Handle::open(old_parent, &step, OFlags::PATH | OFlags::DIRECTORY)?;
    }
    // The path comes from handles in `.glusterfs`, which can be stale. Without this check, another
    // directory that now has that path would be moved.
    let old = Handle::open(&old_parent, old_name, OFlags::PATH)?;
    if crate::backends::gluster::mount::gfid_of(&old)? != new.gfid {
        return Err(Errno::STALE.into());
    }
    fs::renameat(old_parent, old_name, parent, name)?;
    Ok(true)
}
