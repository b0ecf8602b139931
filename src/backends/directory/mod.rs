//! A local directory as a destination.

mod content;

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Statx, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::posix::{FileContent, Handle, at, if_there, kind_of, plain, refusal, stat_at};
use super::volume::xattrs::VOLUME_ID;
use crate::mirror::{
    Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Route, Stamp, Tenancy,
    raced,
};

/// The one name at the top that is not the source's. A source's own is kept inside it.
const OWN_FOLDER: &[u8] = b".bricklog";
const OWNER_FILE: &[u8] = b"owner";
const OWNER_HEADING: &str = "bricklog mirror 1";
const PROBE_BYTES: usize = 1 << 20;
const THROUGH: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// An ordinary tree on a local file system, with a `.bricklog` folder at its top.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    top: OnceLock<Handle>,
    claimed: OnceLock<Claimed>,
    /// Whether anything may be written and not yet durable.
    is_dirty: AtomicBool,
}

#[derive(Debug)]
struct Claimed {
    /// Locked, so that there is one writer.
    own_folder: Handle,
    holding: Handle,
}

/// The directory that holds a route's last name.
enum Parent<'a> {
    Top(&'a Handle),
    Below(Handle),
}

impl Parent<'_> {
    fn handle(&self) -> &Handle {
        match self {
            Parent::Top(handle) => handle,
            Parent::Below(handle) => handle,
        }
    }
}

/// An inode's number can be used again, but not together with its time of birth.
fn stamp_of(stat: &Statx) -> Stamp {
    let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
    let birth = (stat.stx_btime.tv_sec as u64) << 30 | u64::from(stat.stx_btime.tv_nsec);
    Stamp(u128::from(if has_birth { birth } else { 0 }) << 64 | u128::from(stat.stx_ino))
}

fn make_folder(parent: &Handle, name: &[u8]) -> io::Result<Handle> {
    match fs::mkdirat(parent, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {
            Ok(Handle::open(parent, name, OFlags::RDONLY | OFlags::DIRECTORY)?)
        }
        Err(errno) => Err(errno.into()),
    }
}

/// Writes a new file, whatever had its name.
fn write_new(folder: &Handle, name: &[u8], bytes: &[u8]) -> io::Result<File> {
    if_there(fs::unlinkat(folder, name, AtFlags::empty()))?;
    let mut file =
        File::from(Handle::open(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.fd);
    file.write_all(bytes).map(|()| file)
}

impl Directory {
    /// The directory at `path`, which is made when it is claimed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (top, claimed) = Default::default();
        Directory { path: path.into(), top, claimed, is_dirty: AtomicBool::new(true) }
    }

    /// The brick that `path` lies in, if any. Writing there would corrupt its volume.
    pub fn enclosing_brick(path: &Path) -> Option<&Path> {
        let is_brick = |folder: &&Path| {
            let id = Handle::top(folder).ok().and_then(|top| top.xattr(VOLUME_ID).ok());
            id.flatten().is_some() || folder.join(".glusterfs/00/00").is_dir()
        };
        path.ancestors().find(is_brick)
    }

    fn top(&self) -> rustix::io::Result<&Handle> {
        match self.top.get() {
            Some(top) => Ok(top),
            None => Handle::top(&self.path).map(|top| self.top.get_or_init(|| top)),
        }
    }

    fn claimed(&self) -> rustix::io::Result<&Claimed> {
        self.claimed.get().ok_or(Errno::ROFS)
    }

    fn parent<'r>(&self, route: &'r Route) -> rustix::io::Result<(Parent<'_>, &'r [u8])> {
        let mut names = route.names();
        let last = names.next_back().map_or(Ok(&b"."[..]), plain)?;
        let (mut parent, own): (_, &[&[u8]]) = match route.area {
            Area::Holding => (Parent::Top(&self.claimed()?.holding), &[]),
            Area::Kept => (Parent::Top(self.top()?), &[OWN_FOLDER, b"kept"]),
            Area::Tree if route.names().next() == Some(OWN_FOLDER) => {
                (Parent::Top(self.top()?), &[OWN_FOLDER, b"escaped"])
            }
            Area::Tree => (Parent::Top(self.top()?), &[]),
        };
        for name in own.iter().copied().chain(names) {
            parent = Parent::Below(Handle::open(parent.handle(), plain(name)?, THROUGH)?);
        }
        Ok((parent, last))
    }

    fn open(&self, route: &Route, expected: Option<Stamp>) -> io::Result<(Handle, Statx)> {
        let (parent, name) = self.parent(route)?;
        let handle = Handle::open(parent.handle(), name, OFlags::PATH)?;
        let stat = handle.stat()?;
        if expected.is_some_and(|stamp| stamp != stamp_of(&stat)) {
            return Err(raced("the mirror has something else there"));
        }
        Ok((handle, stat))
    }

    /// The flag is set afterwards, so that a sync that runs meanwhile cannot clear it.
    fn writing<T>(&self, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.claimed()?;
        let result = write();
        self.is_dirty.store(true, Ordering::SeqCst);
        result
    }

    fn read_owner(&self) -> io::Result<Option<Owner>> {
        let folder = Handle::open(self.top()?, OWN_FOLDER, THROUGH);
        let file =
            folder.and_then(|it| Handle::open(it, OWNER_FILE, OFlags::RDONLY | OFlags::NONBLOCK));
        let Some(file) = if_there(file)? else { return Ok(None) };
        let mut text = String::new();
        File::from(file.fd).take(4096).read_to_string(&mut text).ok();
        let field = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
        match text.lines().next() {
            Some(OWNER_HEADING) => Ok(field("volume ")
                .zip(field("state "))
                .map(|(volume, state)| Owner { volume, state })),
            Some(other) if other.starts_with("bricklog mirror ") => {
                Err(io::Error::other("it was written by a later version of bricklog"))
            }
            _ => Ok(None),
        }
    }

    fn try_claim(&self, owner: Owner) -> io::Result<()> {
        std::fs::create_dir_all(&self.path)?;
        let own_folder = make_folder(self.top()?, OWN_FOLDER)?;
        match fs::flock(&own_folder, fs::FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => {
                return Err(io::Error::other("another worker is writing to it"));
            }
            result => result?,
        }
        let holding = make_folder(&own_folder, b"holding")?;
        make_folder(&own_folder, b"kept")?;
        make_folder(&own_folder, b"escaped")?;
        if self.read_owner()? != Some(owner) {
            let text = format!("{OWNER_HEADING}\nvolume {}\nstate {}\n", owner.volume, owner.state);
            write_new(&own_folder, b"owner.new", text.as_bytes())?.sync_all()?;
            fs::renameat(&own_folder, "owner.new", &own_folder, OWNER_FILE)?;
            fs::syncfs(&own_folder)?;
        }
        self.claimed.get_or_init(|| Claimed { own_folder, holding });
        Ok(())
    }
}

fn make_at(
    parent: &Handle,
    name: &[u8],
    new: NewInode<'_>,
    is_made: &mut bool,
) -> io::Result<Stamp> {
    let mut flags = OFlags::PATH;
    match new.body {
        Body::Directory => fs::mkdirat(parent, name, Mode::RWXU)?,
        Body::Symlink(target) => fs::symlinkat(&target[..], parent, name)?,
        Body::Special(device) => {
            fs::mknodat(parent, name, FileType::from_raw_mode(new.mode), Mode::empty(), *device)?;
        }
        Body::File { .. } => flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
    }
    let mut handle = Handle::open(parent, name, flags)?;
    *is_made = true;
    if let Body::File { size, content, .. } = new.body {
        let file = File::from(handle.fd);
        content::fill(&file, *size, &**content)?;
        handle = Handle::opened(file.into());
    }
    let stat = handle.stat()?;
    new.attributes.map_or(Ok(()), |attributes| handle.set_attributes(&stat, attributes))?;
    Ok(stamp_of(&stat))
}

impl Destination for Directory {
    fn tenancy(&self) -> io::Result<Tenancy> {
        let look = || -> io::Result<Tenancy> {
            let top = match self.top() {
                Err(Errno::NOENT) => return Ok(Tenancy::Empty),
                top => top?,
            };
            if let Some(owner) = self.read_owner()? {
                return Ok(Tenancy::Mirror(owner));
            }
            let is_nothing = |name: &Vec<u8>| {
                let names = || Handle::open(top, name, THROUGH).ok()?.names().ok();
                match &name[..] {
                    b"lost+found" => names().is_some_and(|names| names.is_empty()),
                    OWN_FOLDER => names().is_some(),
                    _ => false,
                }
            };
            Ok(if top.names()?.iter().all(is_nothing) { Tenancy::Empty } else { Tenancy::Foreign })
        };
        look().map_err(at(&self.path))
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.try_claim(owner).map_err(at(&self.path))
    }

    fn probe(&self) -> io::Result<()> {
        let Claimed { own_folder, holding } = self.claimed()?;
        let by_path = fs::stat(self.path.join(".bricklog/holding")).map_err(at(&self.path))?;
        let by_handle = fs::fstat(holding).map_err(at(&self.path))?;
        stat_at(own_folder, OWNER_FILE).map_err(at(&self.path))?;
        if (by_path.st_dev, by_path.st_ino) != (by_handle.st_dev, by_handle.st_ino) {
            return Err(refusal(&self.path, "it has been replaced or unmounted"));
        }
        Ok(())
    }

    fn probe_space(&self) -> io::Result<()> {
        let holding = &self.claimed()?.holding;
        let written = write_new(holding, b"probe", &vec![1; PROBE_BYTES]);
        let removed = fs::unlinkat(holding, "probe", AtFlags::empty());
        written.and_then(|_| Ok(removed?)).map_err(at(&self.path))
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        let stat = self.parent(route).and_then(|(parent, name)| stat_at(parent.handle(), name));
        let Some(stat) = if_there(stat)? else { return Ok(None) };
        if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && !route.path.is_empty() {
            return Err(Errno::XDEV.into());
        }
        let (kind, links) = (kind_of(stat.stx_mode.into()), stat.stx_nlink.into());
        let size = if kind == Kind::File { stat.stx_size } else { 0 };
        Ok(Some(Held { kind, stamp: stamp_of(&stat), links, size }))
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        let mut names = self.open(route, None)?.0.names()?;
        if *route == Route::top(Area::Tree) && self.look(&route.join(OWN_FOLDER))?.is_none() {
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
        if let (Body::File { size, content, .. }, Kind::File) =
            (body, kind_of(stat.stx_mode.into()))
        {
            let copy = FileContent { file: handle.reopen(OFlags::RDONLY)?.fd.into() };
            return content::is_equal(&copy, *size, &**content);
        }
        Ok(match (body, handle.small_body(&stat)?) {
            (Body::Symlink(target), Body::Symlink(copy)) => *target == copy,
            (Body::Special(device), Body::Special(copy)) => *device == copy,
            _ => false,
        })
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let (parent, name) = self.parent(route)?;
        let mut is_made = false;
        let result = self.writing(|| make_at(parent.handle(), name, new, &mut is_made));
        if result.is_err() && is_made {
            let kind =
                if matches!(new.body, Body::Directory) { Kind::Directory } else { Kind::File };
            self.remove(route, kind).ok();
        }
        result
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        let (handle, stat) = self.open(route, Some(stamp))?;
        let (Body::File { size, content, .. }, Kind::File) =
            (&from.body, kind_of(stat.stx_mode.into()))
        else {
            return Err(Errno::INVAL.into());
        };
        self.writing(|| {
            let copy = FileContent { file: handle.reopen(OFlags::RDWR)?.fd.into() };
            content::update(&copy, *size, &**content, within)?;
            handle.set_attributes(&handle.stat()?, &from.attributes)
        })
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        let (handle, stat) = self.open(route, Some(stamp))?;
        if handle.attributes(&stat, &handle.xattr_names()?)? == *to {
            return Ok(());
        }
        self.writing(|| handle.set_attributes(&stat, to))
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        let ((old, old_name), (new, new_name)) = (self.parent(from)?, self.parent(to)?);
        self.writing(|| Ok(fs::renameat(old.handle(), old_name, new.handle(), new_name)?))
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        let ((old, old_name), (new, new_name)) = (self.parent(from)?, self.parent(to)?);
        self.writing(|| {
            Ok(fs::linkat(old.handle(), old_name, new.handle(), new_name, AtFlags::empty())?)
        })
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        let (parent, name) = self.parent(route)?;
        let flags = if kind == Kind::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.writing(|| Ok(fs::unlinkat(parent.handle(), name, flags)?))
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
