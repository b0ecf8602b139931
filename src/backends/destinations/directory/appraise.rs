//! What can be told of a directory's file system without a change to it.

use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Access, AtFlags, Gid, OFlags, Uid, XattrFlags};

use super::{Base, Directory};
use crate::backends::destinations::abilities::{TEST_ID, acl};
use crate::backends::posix::at;
use crate::disk::{Handle, stat_at};
use crate::mirror::custody::Appraisal;
use crate::mirror::xattr::ACLS;

/// Whether one of the folder's names is also found in another case, under which it is not listed.
fn folds_case(folder: &Handle) -> bool {
    let names = folder.names().unwrap_or_default();
    let other_case = |name: &Vec<u8>| {
        [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|it| it != name)
    };
    let other = names.iter().find_map(other_case);
    other.is_some_and(|other| !names.contains(&other) && stat_at(folder, &other).is_ok())
}

impl Directory {
    /// For one that is yet to be made, it looks at the nearest folder above.
    pub(super) fn appraise(&self) -> io::Result<Appraisal> {
        let above;
        let folder = match (self.top(), &self.base) {
            (Ok(top), _) => top,
            (Err(errno), Base::Mount) => return Err(errno.into()),
            (Err(_), _) => {
                let there = self.path.ancestors().find(|it| it.symlink_metadata().is_ok());
                let there = there.unwrap_or(std::ffi::OsStr::from_bytes(b".").as_ref());
                above = Handle::top(there).map_err(|errno| at(there)(io::Error::from(errno)))?;
                &above
            }
        };
        if !matches!(self.base, Base::Mount) {
            fs::accessat(folder, c".", Access::WRITE_OK, AtFlags::empty())?;
        }
        let space = fs::fstatvfs(folder)?;
        // A file with no name, which nothing else can see.
        let file = Handle::open(folder, b".", OFlags::WRONLY | OFlags::TMPFILE).ok();
        let takes = |name: &[u8], value: &[u8]| {
            Some(fs::fsetxattr(file.as_ref()?, name, value, XattrFlags::empty()).is_ok())
        };
        let (uid, gid) = (Some(Uid::from_raw(TEST_ID)), Some(Gid::from_raw(TEST_ID)));
        let reads_xattrs = fs::fgetxattr(folder, c"user.bricklog", &mut [0; 1])
            != Err(rustix::io::Errno::OPNOTSUPP);
        Ok(Appraisal {
            free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
            folds_case: folds_case(folder),
            user_xattrs: takes(b"user.bricklog", &[1]).or((!reads_xattrs).then_some(false)),
            acls: takes(ACLS[0], &acl()),
            owners: file.as_ref().map(|file| fs::fchown(file, uid, gid).is_ok()),
        })
    }
}
