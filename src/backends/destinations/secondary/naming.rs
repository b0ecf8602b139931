//! Linking and renaming on a volume, which forgets to update a file when a rename replaces one of
//! its names. The client goes on reporting the old count of links, and the brick keeps its note of
//! the name.

use std::io;

use rustix::fs::{self, AtFlags, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use crate::backends::destinations::directory::Directory;
use crate::backends::posix::kind_of;
use crate::disk::{Handle, if_there};
use crate::mirror::undo::Vault;
use crate::mirror::{Destination, Kind, Route, fresh_holding_name};

/// With this many stand-ins for each set of bricks, all miss a given set less than once in a million.
const STAND_INS_PER_SET: usize = 16;

fn is_taken(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::EXIST)
}

/// `sets` is the number of replica or disperse sets, or of bricks if the volume has neither.
pub(super) fn link(tree: &Directory, from: &Route, to: &Route, sets: usize) -> io::Result<()> {
    match tree.link(from, to) {
        // The file has had this name before, and the brick refuses to note it twice.
        Err(error) if is_taken(&error) && tree.look(to)?.is_none() => {
            let spare = fresh_holding_name().1;
            tree.link(from, &spare)?;
            rename(tree, &spare, to, sets).inspect_err(|_| drop(tree.remove(&spare, Kind::File)))
        }
        result => result,
    }
}

pub(super) fn rename(tree: &Directory, from: &Route, to: &Route, sets: usize) -> io::Result<()> {
    let is_file = || io::Result::Ok(tree.look(from)?.is_some_and(|it| it.kind != Kind::Directory));
    match replace(tree, from, to) {
        Err(error) if is_taken(&error) && is_file()? => replace_stand_in(tree, from, to, sets),
        result => result,
    }
}

/// Renames, and has the client learn how many names the replaced file has left. If it told of one
/// too many, the file's last name would not be known as such, and the file would not be kept.
fn replace(tree: &Directory, from: &Route, to: &Route) -> io::Result<()> {
    let (parent, name) = tree.parent_for_writing(to)?;
    let old = if_there(Handle::open(parent.handle(), name, OFlags::PATH))?;
    let stat = old.as_ref().map(Handle::stat).transpose()?;
    let has_other_names =
        stat.is_some_and(|it| kind_of(it.mode) != Kind::Directory && it.links > 1);
    let result = tree.rename(from, to);
    if let Some(old) = old.filter(|_| has_other_names) {
        // The access time is not mirrored. The reply replaces what is cached, and an error drops it.
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
            last_modification: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        };
        fs::utimensat(fs::CWD, old.proc_path(), &times, AtFlags::empty()).ok();
    }
    result
}

/// Gives a file a name that it has had before. A volume renames across sets by linking, which is
/// then refused. It does not link to replace a file of the same set, so empty files are put at `to`
/// until one happens to be in that set.
fn replace_stand_in(tree: &Directory, from: &Route, to: &Route, sets: usize) -> io::Result<()> {
    let mut result = Err(Errno::EXIST.into());
    for _ in 0..STAND_INS_PER_SET * sets {
        let stand_in = fresh_holding_name().1;
        let placed =
            tree.write_durably(&stand_in, 0, &[]).and_then(|()| replace(tree, &stand_in, to));
        placed.inspect_err(|_| drop(tree.remove(&stand_in, Kind::File)))?;
        result = tree.rename(from, to);
        if !result.as_ref().is_err_and(is_taken) {
            break;
        }
    }
    result
}
