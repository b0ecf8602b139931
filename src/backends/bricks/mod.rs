//! A volume of plain bricks as a source, read straight from their file systems.

mod brick;
mod file;
mod shape;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hashbrown::HashSet;
use uuid::Uuid;

pub(super) use brick::VOLUME_ID;
use brick::{Brick, client_mtime, entry, has_migration_mode, subdirectory};
use file::Copy;

use super::glusterd::Info;
use super::posix::{Handle, kind_of, refusal};
use crate::format::{Escaped, ROOT_GFID};
use crate::mirror::{
    Answer, Body, Dirent, Hints, Inode, Kind, LogSettings, Node, ReplicaSet, Source, raced,
};

/// A directory is made, renamed and removed on one brick after another. This outlasts a step.
const SETTLING: Duration = Duration::from_millis(20);

/// At a brick's top, these have no GFID and are no part of the volume.
const BRICKS_OWN: [&[u8]; 2] = [b".glusterfs", b"lost+found"];

/// All the bricks of a volume that is not replicated, dispersed or sharded. It needs root.
#[derive(Debug)]
pub struct Bricks {
    bricks: Vec<Brick>,
    volume: Uuid,
    info: Option<PathBuf>,
    has_client_times: AtomicBool,
}

impl Bricks {
    /// Refuses anything but the whole of one such volume.
    pub fn open(paths: &[impl AsRef<Path>]) -> io::Result<Self> {
        let mut bricks: Vec<Brick> = Vec::new();
        for path in paths {
            let brick = Brick::open(path.as_ref())?;
            if let Some(other) = bricks.iter().find(|other| other.volume != brick.volume) {
                let why =
                    format!("it belongs to another volume than {}", Escaped::path(&other.path));
                return Err(refusal(&brick.path, why));
            }
            if bricks.iter().any(|other| other.path == brick.path) {
                return Err(refusal(&brick.path, "the brick is given twice"));
            }
            bricks.push(brick);
        }
        let volume = bricks.first().map(|brick| brick.volume).unwrap_or_default();
        let bricks =
            Bricks { bricks, volume, info: Info::find(volume), has_client_times: true.into() };
        bricks.probe().map(|()| bricks)
    }

    /// Whether `path` lies on a mount of this volume, where a mirror would feed on itself.
    pub fn is_mounted_at(&self, path: &Path) -> bool {
        let existing = path.ancestors().find_map(|folder| Handle::top(folder).ok());
        let info = existing.and_then(|it| it.xattr(b"trusted.glusterfs.pathinfo").ok().flatten());
        let names = |info: &[u8], brick: &Brick| {
            let start = [b"<POSIX(", brick.path.as_os_str().as_encoded_bytes(), b"):"].concat();
            memchr::memmem::find(info, &start).is_some()
        };
        info.is_some_and(|info| self.bricks.iter().any(|brick| names(&info, brick)))
    }

    fn info(&self) -> Option<Info> {
        Info::read(self.info.as_ref()?).filter(|info| info.volume() == Some(self.volume))
    }

    fn has_client_times(&self) -> bool {
        self.has_client_times.load(Ordering::Relaxed)
    }

    /// A file that moves can be missed on both its bricks in one pass, but not in two.
    fn passes(&self) -> usize {
        self.bricks.len().min(2)
    }

    /// A directory on each brick that has it.
    fn directories(&self, gfid: Uuid, hints: Hints<'_>) -> io::Result<Vec<Handle>> {
        let open_all = || -> io::Result<Vec<Handle>> {
            let open = |brick| self.directory(brick, gfid, hints, &mut HashSet::new()).transpose();
            self.bricks.iter().filter_map(open).collect()
        };
        let found = open_all()?;
        if found.is_empty() || found.len() == self.bricks.len() {
            return Ok(found);
        }
        std::thread::sleep(SETTLING);
        open_all()
    }

    fn directory(
        &self,
        brick: &Brick,
        gfid: Uuid,
        hints: Hints<'_>,
        tried: &mut HashSet<Uuid>,
    ) -> io::Result<Option<Handle>> {
        if let Some(directory) = brick.directory_by_handle(gfid)? {
            return Ok(Some(directory));
        }
        // Stale handles and hints may go round in a circle.
        if !tried.insert(gfid) {
            return Ok(None);
        }
        let mut places = BTreeSet::from_iter(hints(gfid));
        for brick in &self.bricks {
            places.extend(brick.trace(gfid)?.into_iter().flat_map(|trace| trace.names));
        }
        let places = Vec::from_iter(places);
        for siblings in places.chunk_by(|a, b| a.parent == b.parent) {
            let Some(parent) = self.directory(brick, siblings[0].parent, hints, tried)? else {
                continue;
            };
            for place in siblings {
                if let Some(directory) = subdirectory(&parent, &place.name, gfid)? {
                    tried.remove(&gfid);
                    return Ok(Some(directory));
                }
            }
        }
        Ok(None)
    }

    fn open_directory(&self, gfid: Uuid, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        let (mut chosen, mut newest) = (None, None);
        for directory in self.directories(gfid, hints)? {
            let xattrs = directory.xattr_names()?;
            let attributes = directory.attributes(&directory.stat()?, &xattrs)?;
            let mtime = if self.has_client_times() { client_mtime(&directory)? } else { None };
            newest = newest.max(Some(mtime.unwrap_or(attributes.mtime)));
            // One brick is the authority on a directory's metadata, and any can be the newest.
            if chosen.is_none() || xattrs.iter().any(|name| name == b"trusted.glusterfs.dht.mds") {
                chosen = Some(attributes);
            }
        }
        Ok(chosen.zip(newest).map(|(mut attributes, mtime)| {
            attributes.mtime = mtime;
            Inode { attributes, body: Body::Directory }
        }))
    }
}

impl Source for Bricks {
    fn volume(&self) -> Uuid {
        self.volume
    }

    fn name(&self) -> Option<String> {
        Some(Escaped::path(self.info.as_ref()?.parent()?.file_name()?.as_ref()).to_string())
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        self.bricks
            .iter()
            .map(|it| ReplicaSet { bricks: vec![it.path.clone()], needed: 1 })
            .collect()
    }

    fn probe(&self) -> io::Result<()> {
        self.bricks.iter().try_for_each(Brick::probe)?;
        let info = self.info();
        if let Some(info) = &info {
            self.has_client_times
                .store(info.switch("features.ctime") != Some(false), Ordering::Relaxed);
        }
        shape::check(&self.bricks, info.as_ref().zip(self.info.as_deref()))
    }

    fn log_settings(&self) -> Option<LogSettings> {
        let info = self.info()?;
        let rollover_seconds = match info.number("changelog.rollover-time") {
            0 => LogSettings::USUAL_ROLLOVER_SECONDS,
            seconds => seconds as u64,
        };
        Some(LogSettings {
            is_on: info.switch("changelog.changelog") == Some(true),
            rollover_seconds,
        })
    }

    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer> {
        let parents = self.directories(dirent.parent, hints)?;
        if parents.is_empty() {
            return Ok(Answer::NoParent);
        }
        for _ in 0..self.passes() {
            let entries =
                parents.iter().filter_map(|parent| entry(parent, &dirent.name).transpose());
            let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
            // A link file is made first, and marked as one a moment later.
            entries.sort_by_key(|(_, stat)| has_migration_mode(stat));
            let mut nodes = entries.iter().filter_map(|&(gfid, stat)| {
                Some(Node { gfid: gfid?, kind: kind_of(stat.stx_mode.into()) })
            });
            let is_bricks_own =
                dirent.parent == ROOT_GFID && BRICKS_OWN.contains(&&dirent.name[..]);
            match nodes.next() {
                Some(node) if nodes.all(|other| other.gfid == node.gfid) => {
                    return Ok(Answer::Present(node));
                }
                Some(_) => return Err(raced("the bricks have different files under this name")),
                None if entries.is_empty() || is_bricks_own => {}
                None => return Err(raced("it has no GFID yet; `stat` it through a mount")),
            }
        }
        Ok(Answer::Absent)
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        for _ in 0..self.passes() {
            let (mut names, mut is_alive) = (BTreeSet::new(), false);
            for trace in self.bricks.iter().filter_map(|brick| brick.trace(gfid).transpose()) {
                let trace = trace?;
                is_alive |= trace.is_alive;
                names.extend(trace.names);
            }
            if is_alive {
                return Ok(Some(names.into_iter().collect()));
            }
        }
        Ok(None)
    }

    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        let directories = self.directories(directory, hints)?;
        let mut names = BTreeSet::new();
        for handle in directories.iter().cycle().take(directories.len() * self.passes()) {
            names.extend(handle.names()?);
        }
        names.retain(|name| directory != ROOT_GFID || name != b".glusterfs");
        Ok((!directories.is_empty()).then(|| names.into_iter().collect()))
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        if node.kind == Kind::Directory {
            return self.open_directory(node.gfid, hints);
        }
        for _ in 0..self.passes() {
            let mut doubtful = Vec::new();
            for copy in self.bricks.iter().filter_map(|brick| Copy::open(brick, node).transpose()) {
                let copy = copy?;
                // A link to another brick proves nothing alone: a file with several names can keep one for good.
                if !has_migration_mode(&copy.stat) {
                    return copy.into_inode(node.kind, self.has_client_times()).map(Some);
                }
                doubtful.extend((!copy.is_link_file()).then_some(copy));
            }
            // With no other copy on its way, the mode is the user's own.
            match doubtful.pop() {
                Some(only) if doubtful.is_empty() && !only.points_elsewhere() => {
                    return only.into_inode(node.kind, self.has_client_times()).map(Some);
                }
                Some(_) => return Err(raced("it is moving to another brick")),
                None => {}
            }
        }
        Ok(None)
    }
}
