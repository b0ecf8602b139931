//! A local directory as a destination.

mod appraise;
mod claim;
mod custody;
mod flush;
mod vault;
mod write;

use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use claim::{DirectoryClaim, write_new};
use flush::uncached;

use crate::backends::destinations::abilities;
use crate::backends::destinations::content;
use crate::backends::destinations::custody::Fence;
use crate::backends::gluster::mount::gfid_of;
use crate::backends::posix::{at, kind_of, refusal, reopen_copy, with_write_permission};
use crate::disk::{Handle, Stat, if_there, plain, stat_at};
use crate::format::Escaped;
use crate::format::brick::{TRASH_GFID, VOLUME_ID_XATTR, is_heal_folder};
use crate::mirror::undo::{UNDO_FOLDER, Vault};
use crate::mirror::{
    Abilities, Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Route,
    Stamp, Tenancy, raced,
};

const OWN_FOLDER: &[u8] = crate::mirror::OWN_FOLDER.as_bytes();
const HOLDING_PATH: &str = ".bricklog/holding";
const OWNER_FILE: &[u8] = crate::mirror::OWNER_FILE.as_bytes();
const UNDO_NAME: &[u8] = b"undo";
const PROBE_BYTES: usize = 1 << 20;
const TRAVERSE_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// An ordinary tree on a local file system, with a `.bricklog` folder at its top.
///
/// ```
/// use bricklog::backends::Directory;
/// use bricklog::mirror::{Area, Body, Destination, NewInode, Owner, Route};
/// use uuid::Uuid;
///
/// let folder = tempfile::tempdir()?;
/// let mirror = Directory::new(folder.path());
/// mirror.claim(Owner { volume: Uuid::new_v4(), state: Uuid::new_v4() })?;
/// let docs = Route::top(Area::Tree).join(b"docs");
/// mirror.make(&docs, NewInode::bare(Uuid::new_v4(), 0, &Body::Directory))?;
/// assert!(folder.path().join("docs").is_dir());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    base: Base,
    top: OnceLock<Handle>,
    claimed: OnceLock<DirectoryClaim>,
    fence: Fence,
    /// Whether anything may be written and not yet durable.
    is_dirty: AtomicBool,
}

/// How the top is reached.
#[derive(Debug)]
enum Base {
    Path,
    /// From this directory, and through no link.
    Beneath(PathBuf),
    /// It is the top of a GlusterFS volume, and was open from the start.
    Mount,
}

/// The directory that holds a route's last name.
pub(in crate::backends) enum Parent<'a> {
    Top(&'a Handle),
    Below(Handle),
}

impl Parent<'_> {
    pub fn handle(&self) -> &Handle {
        match self {
            Parent::Top(handle) => handle,
            Parent::Below(handle) => handle,
        }
    }
}

/// A stamp identifies a copy by its inode number and birth time, since the number alone can be
/// reused.
fn stamp_of(stat: &Stat) -> Stamp {
    let birth = stat.birth.map_or(0, |(seconds, nanos)| (seconds as u64) << 30 | u64::from(nanos));
    Stamp(u128::from(birth) << 64 | u128::from(stat.inode))
}

/// Whether this is a folder that GlusterFS itself makes at the top of a volume.
fn is_gluster_folder(path: &[u8]) -> bool {
    path == b".trashcan" || is_heal_folder(path)
}

fn is_brick(directory: &Handle) -> bool {
    directory.xattr(VOLUME_ID_XATTR).is_ok_and(|id| id.is_some())
}

impl Directory {
    /// The directory at `path`, which is made when it is claimed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (top, claimed, fence) = Default::default();
        Directory {
            path: path.into(),
            base: Base::Path,
            top,
            claimed,
            fence,
            is_dirty: true.into(),
        }
    }

    /// The directory at `path`, which must be `root` or lie below it.
    pub(in crate::backends) fn beneath(root: &Path, path: &Path) -> io::Result<Self> {
        let below = path.strip_prefix(root).ok();
        if !below.is_some_and(|below| below.iter().all(|name| plain(name.as_bytes()).is_ok())) {
            return Err(refusal(
                path,
                format_args!("this key may write only to {}", Escaped::path(root)),
            ));
        }
        Ok(Directory { base: Base::Beneath(root.into()), ..Directory::new(path) })
    }

    /// The top of a mounted GlusterFS volume, where an inode's stamp is its GFID. `name` serves
    /// only in messages.
    pub(in crate::backends) fn on_mount(name: PathBuf, top: Handle) -> Self {
        Directory { base: Base::Mount, top: top.into(), ..Directory::new(name) }
    }

    /// The brick that `path` lies in, if any. Writing there would corrupt its volume.
    pub(crate) fn enclosing_brick(path: &Path) -> Option<&Path> {
        path.ancestors().find(|folder| {
            Handle::top(folder).is_ok_and(|top| is_brick(&top))
                || folder.join(".glusterfs/00/00").is_dir()
        })
    }

    fn top(&self) -> rustix::io::Result<&Handle> {
        match self.top.get() {
            Some(top) => Ok(top),
            None => self.open_top(false).map(|top| self.top.get_or_init(|| top)),
        }
    }

    fn open_top(&self, makes: bool) -> rustix::io::Result<Handle> {
        let Base::Beneath(root) = &self.base else { return Handle::top(&self.path) };
        let mut top = Handle::top(root)?;
        for name in self.path.strip_prefix(root).or(Err(Errno::PERM))? {
            if makes {
                fs::mkdirat(&top, name, Mode::from_raw_mode(0o777)).ok();
            }
            top = Handle::open(top, name.as_bytes(), OFlags::RDONLY | OFlags::DIRECTORY)?;
        }
        Ok(top)
    }

    fn stamp(&self, handle: &Handle, stat: &Stat) -> io::Result<Stamp> {
        Ok(if matches!(self.base, Base::Mount) { gfid_of(handle)?.into() } else { stamp_of(stat) })
    }

    /// The names at the top, without the folders that GlusterFS itself makes on a volume.
    fn top_names(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut names = self.top()?.names()?;
        if matches!(self.base, Base::Mount) {
            names.retain(|name| !is_gluster_folder(name));
        }
        Ok(names)
    }

    pub(in crate::backends) fn parent_for_writing<'r>(
        &self,
        route: &'r Route,
    ) -> io::Result<(Parent<'_>, &'r [u8])> {
        let parent = self.claimed().and_then(|_| self.parent(route))?;
        self.pass_fence().map(|()| parent)
    }

    fn claimed(&self) -> rustix::io::Result<&DirectoryClaim> {
        self.claimed.get().ok_or(Errno::ROFS)
    }

    fn parent<'r>(&self, route: &'r Route) -> rustix::io::Result<(Parent<'_>, &'r [u8])> {
        let mut names = route.names();
        let last = names.next_back().map_or(Ok(&b"."[..]), plain)?;
        let (mut parent, own): (_, &[&[u8]]) = match route.area {
            Area::Holding => match self.claimed.get() {
                Some(claimed) => (Parent::Top(&claimed.holding), &[]),
                None => (Parent::Top(self.top()?), &[OWN_FOLDER, b"holding"]),
            },
            Area::Kept if route.names().next() == Some(UNDO_FOLDER) => match names.next() {
                Some(_) => (Parent::Top(self.top()?), &[OWN_FOLDER, UNDO_NAME]),
                None => {
                    let own = Handle::open(self.top()?, OWN_FOLDER, TRAVERSE_FLAGS)?;
                    return Ok((Parent::Below(own), UNDO_NAME));
                }
            },
            Area::Kept => (Parent::Top(self.top()?), &[OWN_FOLDER, b"kept"]),
            Area::Tree if route.names().next() == Some(OWN_FOLDER) => {
                (Parent::Top(self.top()?), &[OWN_FOLDER, b"escaped"])
            }
            Area::Tree => (Parent::Top(self.top()?), &[]),
        };
        for name in own.iter().copied().chain(names) {
            parent = Parent::Below(Handle::open(parent.handle(), plain(name)?, TRAVERSE_FLAGS)?);
        }
        Ok((parent, last))
    }

    fn open(&self, route: &Route, expected: Option<Stamp>) -> io::Result<(Handle, Stat)> {
        let (parent, name) = self.parent(route)?;
        let handle = Handle::open(parent.handle(), name, OFlags::PATH)?;
        let stat = handle.stat()?;
        if expected.is_some() && expected != Some(self.stamp(&handle, &stat)?) {
            return Err(raced("the mirror has something else there"));
        }
        Ok((handle, stat))
    }

    /// Runs `write`, and then sets `is_dirty`. If it were set first, a concurrent `sync` could
    /// clear it before the write, which would then never be flushed.
    fn writing<T>(&self, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.claimed()?;
        self.pass_fence()?;
        let result = write();
        self.is_dirty.store(true, Ordering::SeqCst);
        result
    }
}

impl Destination for Directory {
    fn vault(self: Arc<Self>) -> Option<Arc<dyn Vault>> {
        Some(self)
    }

    fn custody(
        &self,
        call: crate::mirror::custody::Call,
    ) -> io::Result<crate::mirror::custody::Reply> {
        self.answer(call)
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.read_tenancy().map_err(at(&self.path))
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.try_claim(owner).map_err(at(&self.path))
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        self.unlock();
        Ok(matches!(self.base, Base::Path).then(|| Arc::new(Directory::new(&self.path)) as _))
    }

    fn abilities(&self) -> io::Result<Abilities> {
        abilities::test_abilities(self)
    }

    fn probe(&self) -> io::Result<()> {
        let Some(DirectoryClaim { own_folder, holding, .. }) = self.claimed.get() else {
            return Ok(());
        };
        let by_path = match self.base {
            Base::Mount => fs::statat(self.top()?, HOLDING_PATH, AtFlags::SYMLINK_NOFOLLOW),
            _ => fs::stat(self.path.join(HOLDING_PATH)),
        };
        let by_path = by_path.map_err(at(&self.path))?;
        let by_handle = fs::fstat(holding).map_err(at(&self.path))?;
        stat_at(own_folder, OWNER_FILE).map_err(at(&self.path))?;
        if (by_path.st_dev, by_path.st_ino) != (by_handle.st_dev, by_handle.st_ino) {
            return Err(refusal(&self.path, "it has been replaced or unmounted"));
        }
        self.pass_fence().map_err(at(&self.path))
    }

    fn probe_space(&self) -> io::Result<()> {
        let holding = &self.claimed()?.holding;
        self.pass_fence()?;
        let written = write_new(holding, b"probe", &vec![1; PROBE_BYTES]);
        let removed = fs::unlinkat(holding, "probe", AtFlags::empty());
        written.and_then(|_| Ok(removed?)).map_err(at(&self.path))
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        let Some((parent, name)) = if_there(self.parent(route))? else { return Ok(None) };
        let (stat, stamp) = if matches!(self.base, Base::Mount) {
            if route.area == Area::Tree && is_gluster_folder(&route.path) {
                return Ok(None);
            }
            let handle = Handle::open(parent.handle(), name, OFlags::PATH);
            let Some(handle) = if_there(handle)? else { return Ok(None) };
            match gfid_of(&handle)? {
                // The trash folder is recognized by its GFID, since `features.trash-dir` can give
                // it any name.
                TRASH_GFID => return Ok(None),
                gfid => (handle.stat()?, gfid.into()),
            }
        } else {
            let Some(stat) = if_there(stat_at(parent.handle(), name))? else { return Ok(None) };
            (stat, stamp_of(&stat))
        };
        // Kernels before 5.8 do not flag a mount point, so there its device is compared with its
        // parent's.
        let is_mount_point = match stat.is_mount_point {
            Some(is_flagged) => is_flagged,
            None => {
                kind_of(stat.mode) == Kind::Directory
                    && stat.device != parent.handle().stat()?.device
            }
        };
        if is_mount_point && !route.path.is_empty() {
            return Err(Errno::XDEV.into());
        }
        let (kind, links) = (kind_of(stat.mode), stat.links);
        let size = if kind == Kind::File { stat.size } else { 0 };
        Ok(Some(Held { kind, stamp, links, size }))
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        if *route != Route::top(Area::Tree) {
            let (directory, _) = self.open(route, None)?;
            // A brick inside the mirror must never be emptied. Failing to list it ensures that
            // nothing is removed from it.
            if !matches!(self.base, Base::Mount) && is_brick(&directory) {
                return Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    "it is a GlusterFS brick",
                ));
            }
            return directory.names();
        }
        let mut names = self.top_names()?;
        if self.look(&route.join(OWN_FOLDER))?.is_none() {
            names.retain(|name| name != OWN_FOLDER);
        }
        Ok(names)
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        let (handle, stat) = self.open(route, None)?;
        handle.attributes(&stat, &handle.xattr_names()?)
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        let (handle, stat) = self.open(route, Some(stamp))?;
        if let (Body::File { size, content, .. }, Kind::File) = (body, kind_of(stat.mode)) {
            if stat.size != *size || self.has_failed_to_flush(stamp) {
                return content.confirm().map(|()| false);
            }
            return content::is_equal(
                &uncached(reopen_copy(&handle, OFlags::RDONLY)?),
                *size,
                &**content,
            );
        }
        Ok(match (body, handle.small_body(&stat)?) {
            (Body::Symlink(target), Body::Symlink(copy)) => *target == copy,
            (Body::Special(device), Body::Special(copy)) => *device == copy,
            _ => false,
        })
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        self.make_whole(route, new)
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        let Body::File { size, content, .. } = &from.body else { return Err(Errno::INVAL.into()) };
        self.update((route, stamp), (*size, &**content), within, Some(&from.attributes), &())
    }

    fn clone_file(&self, from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>> {
        self.share_blocks(from, stamp, to)
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        self.change_attributes(route, stamp, to, false)
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        let ((old, old_name), (new, new_name)) = (self.parent(from)?, self.parent(to)?);
        let rename = || Ok(fs::renameat(old.handle(), old_name, new.handle(), new_name)?);
        self.writing(|| {
            with_write_permission(&[old.handle(), new.handle()], rename).or_else(|error| {
                if Errno::from_io_error(&error) != Some(Errno::ACCESS) {
                    return Err(error);
                }
                // Moving a directory to another parent changes its `..`, which needs write
                // permission on the directory itself.
                let moved =
                    Handle::open(old.handle(), old_name, TRAVERSE_FLAGS).map_err(|_| error)?;
                with_write_permission(&[&moved], rename)
            })
        })
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        let ((old, old_name), (new, new_name)) = (self.parent(from)?, self.parent(to)?);
        let link =
            || Ok(fs::linkat(old.handle(), old_name, new.handle(), new_name, AtFlags::empty())?);
        self.writing(|| with_write_permission(&[new.handle()], link))
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        let (parent, name) = self.parent(route)?;
        let flags = if kind == Kind::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let remove = || Ok(fs::unlinkat(parent.handle(), name, flags)?);
        self.writing(|| with_write_permission(&[parent.handle()], remove))
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_dirty.swap(false, Ordering::SeqCst) {
            let synced = fs::syncfs(&self.claimed()?.own_folder);
            synced
                .inspect_err(|_| self.is_dirty.store(true, Ordering::SeqCst))
                .map_err(at(&self.path))?;
        }
        Ok(())
    }
}
