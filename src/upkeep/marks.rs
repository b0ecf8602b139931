//! The marks that stock geo-replication keeps in the xattrs of a brick's top directory.

use std::io;
use std::path::Path;

use rustix::io::Errno;

use crate::format::brick::{VOLUME_ID_XATTR, handle_path};
use crate::format::{ROOT_GFID, Stime};

/// One xattr.
pub struct Mark {
    /// `<primary volume's ID>.<secondary's>.stime`, or the same with `entry_stime`.
    pub name: Vec<u8>,
    /// `None` if its value has another form.
    pub stime: Option<Stime>,
}

/// A brick's marks, by name. `None` if they are hidden: to anyone but root, they look absent.
pub fn marks(brick: &Path) -> io::Result<Option<Vec<Mark>>> {
    let mut names = vec![0; 64 << 10];
    let length = match rustix::fs::listxattr(brick, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        length => length?,
    };
    let mut names: Vec<&[u8]> = names[..length].split(|&byte| byte == 0).collect();
    names.sort_unstable();
    let mut marks = Vec::new();
    for &name in &names {
        let Some(mark) = name.strip_prefix(b"trusted.glusterfs.") else { continue };
        if mark.ends_with(b".stime") || mark.ends_with(b".entry_stime") {
            let mut value = [0; 256];
            let length = rustix::fs::getxattr(brick, name, &mut value)?;
            marks.push(Mark { name: mark.into(), stime: Stime::from_xattr(&value[..length]) });
        }
    }
    let is_real = brick.join(handle_path(ROOT_GFID)).is_symlink();
    let is_hidden = is_real && marks.is_empty() && !names.contains(&VOLUME_ID_XATTR);
    Ok((!is_hidden).then_some(marks))
}
