//! A small volume in memory, which notes what it is asked.
//!
//! The archives hold its GFIDs and the versions of its files, so neither may change.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bricklog::format::ROOT_GFID;
use bricklog::journal::{Live, Position, Tail};
use bricklog::mirror::{
    Answer, Body, Content, Dirent, Hints, Inode, Kind, LogSettings, Node, Part, ReplicaSet, Source,
};
use uuid::Uuid;

use super::logs::{INTERVAL_SECONDS, rollover};
use crate::conformance::attributes;

#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Directory,
    File(Vec<u8>),
    Symlink(Vec<u8>),
}

pub fn file(text: &str) -> Data {
    Data::File(text.into())
}

/// What workers have asked, by path.
#[derive(Default)]
pub struct Asked {
    pub opened_files: BTreeSet<String>,
    pub listed: BTreeSet<String>,
    pub read: Vec<(String, Range<u64>)>,
}

#[derive(Clone)]
pub struct Volume {
    /// Where the bricks' folders are.
    top: PathBuf,
    /// By path, which is empty for the top.
    pub inodes: BTreeMap<String, (Uuid, Data)>,
    pub replicas: usize,
    pub revision: u64,
    /// Files that cannot be opened, and directories that cannot be listed.
    pub forbidden: Vec<&'static str>,
    /// Inodes that have no name, but whose handles still claim one.
    pub lingering: Vec<(Uuid, Dirent)>,
    pub shard_bytes: Option<usize>,
    /// A read from this offset on waits for the lock.
    pub gate: Option<(u64, Arc<Mutex<()>>)>,
    pub asked: Arc<Mutex<Asked>>,
}

impl Volume {
    /// A sweep meets the inodes in the order in which they are made here.
    pub fn new(top: &Path) -> Self {
        let mut volume = Volume {
            top: top.into(),
            inodes: [(String::new(), (ROOT_GFID, Data::Directory))].into(),
            replicas: 1,
            revision: 7,
            forbidden: Vec::new(),
            lingering: Vec::new(),
            shard_bytes: None,
            gate: None,
            asked: Arc::default(),
        };
        volume.put("first", file("first"));
        for directory in ["a", "b", "c"] {
            volume.put(directory, Data::Directory);
        }
        for path in ["a/file", "b/file", "c/file"] {
            volume.put(path, file(path));
        }
        volume.put("link", Data::Symlink(b"a/file".into()));
        volume
    }

    /// Changes the inode at `path`, or makes one with the next GFID.
    pub fn put(&mut self, path: &str, data: Data) {
        let highest = self.inodes.values().map(|(gfid, _)| gfid.as_u128()).max();
        // GlusterFS keeps the lowest GFIDs for itself.
        let next = Uuid::from_u128(highest.max(Some(0x100)).unwrap() + 1);
        let gfid = self.inodes.get(path).map_or(next, |(gfid, _)| *gfid);
        self.inodes.insert(path.into(), (gfid, data));
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        let renamed = |path: String| match path.strip_prefix(from) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{to}{rest}"),
            _ => path,
        };
        let inodes = std::mem::take(&mut self.inodes).into_iter();
        self.inodes = inodes.map(|(path, inode)| (renamed(path), inode)).collect();
    }

    pub fn gfid(&self, path: &str) -> Uuid {
        self.inodes[path].0
    }

    pub fn dirent(&self, path: &str) -> Dirent {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        Dirent::new(self.gfid(parent), name)
    }

    pub fn opened_files(&self) -> Vec<String> {
        self.asked.lock().unwrap().opened_files.iter().cloned().collect()
    }

    pub fn listed(&self) -> Vec<String> {
        self.asked.lock().unwrap().listed.iter().cloned().collect()
    }

    pub fn read(&self) -> Vec<(String, Range<u64>)> {
        self.asked.lock().unwrap().read.clone()
    }

    fn find(&self, gfid: Uuid) -> Option<(&str, &Data)> {
        self.inodes.iter().find(|(_, it)| it.0 == gfid).map(|(path, (_, data))| (&**path, data))
    }

    fn names(&self) -> impl Iterator<Item = (Dirent, Node)> {
        self.inodes.iter().filter(|(path, _)| !path.is_empty()).map(|(path, (gfid, data))| {
            let kind = match data {
                Data::Directory => Kind::Directory,
                Data::File(_) => Kind::File,
                Data::Symlink(_) => Kind::Symlink,
            };
            (self.dirent(path), Node { gfid: *gfid, kind })
        })
    }

    fn allow(&self, path: &str) -> io::Result<()> {
        if self.forbidden.contains(&path) { Err(rustix::io::Errno::PERM.into()) } else { Ok(()) }
    }

    fn open_file(&self, path: &str, bytes: &[u8]) -> io::Result<Body> {
        self.allow(path)?;
        self.asked.lock().unwrap().opened_files.insert(path.into());
        let shards = |size: usize| {
            let part = |(start, shard): (u64, &[u8])| Part {
                range: start..start + shard.len() as u64,
                version: version_of(shard),
            };
            (0..).step_by(size).zip(bytes.chunks(size)).map(part).collect()
        };
        let parts = self.shard_bytes.map(shards);
        let content =
            Opened { volume: self.clone(), path: path.into(), bytes: bytes.into(), parts };
        let (size, version) = (bytes.len() as u64, Some(version_of(bytes)));
        Ok(Body::File { size, version, content: Box::new(content) })
    }
}

fn version_of(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().unwrap())
}

impl Source for Volume {
    fn volume(&self) -> Uuid {
        Uuid::max()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        let bricks = (1..=self.replicas).map(|number| format!("host:/brick-{number}").into());
        vec![ReplicaSet::new(bricks.collect(), 1)]
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }

    fn revision(&self) -> Option<u64> {
        Some(self.revision)
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        let folder = self.top.join(brick.file_name().unwrap());
        let tail = Tail::of_brick(&folder, 0, position.unwrap_or_default());
        Ok(Some(Box::new(tail.reread_after_rollover())))
    }

    fn log_settings(&self) -> Option<LogSettings> {
        Some(LogSettings::rolling_every(INTERVAL_SECONDS))
    }

    /// It stands still, so the age of an archive makes no difference.
    fn now(&self) -> u64 {
        rollover(10)
    }

    fn lookup(&self, dirent: &Dirent, _: Hints<'_>) -> io::Result<Answer> {
        let found = self.names().find(|(name, _)| name == dirent);
        Ok(found.map_or(Answer::Absent, |(_, node)| Answer::Present(node)))
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        let names = self.names().map(|(name, node)| (node.gfid, name));
        Ok(names.chain(self.lingering.clone()).find(|it| it.0 == gfid).map(|it| vec![it.1]))
    }

    fn list(&self, directory: Uuid, _: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        let Some((path, _)) = self.find(directory) else { return Ok(None) };
        self.allow(path)?;
        self.asked.lock().unwrap().listed.insert(path.into());
        let inside = self.names().filter(|(name, _)| name.parent == directory);
        Ok(Some(inside.map(|(name, _)| name.name).collect()))
    }

    fn open(&self, node: Node, _: Hints<'_>) -> io::Result<Option<Inode>> {
        let (mode, body) = match self.find(node.gfid) {
            None => return Ok(None),
            Some((_, Data::Directory)) => (0o40755, Body::Directory),
            Some((_, Data::Symlink(target))) => (0o120777, Body::Symlink(target.clone())),
            Some((path, Data::File(bytes))) => (0o100644, self.open_file(path, bytes)?),
        };
        let mut attributes = attributes(mode);
        // An archive keeps only whole seconds.
        attributes.mtime.1 = 0;
        Ok(Some(Inode::new(attributes, body)))
    }
}

struct Opened {
    volume: Volume,
    path: String,
    bytes: Vec<u8>,
    parts: Option<Vec<Part>>,
}

impl Content for Opened {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(from..self.bytes.len() as u64))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = io::Read::read(&mut &self.bytes[offset as usize..], buffer)?;
        let range = offset..offset + length as u64;
        self.volume.asked.lock().unwrap().read.push((self.path.clone(), range));
        if let Some((_, gate)) = self.volume.gate.as_ref().filter(|(from, _)| offset >= *from) {
            drop(gate.lock());
        }
        Ok(length)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }

    fn parts(&self) -> Option<&[Part]> {
        self.parts.as_deref()
    }
}
