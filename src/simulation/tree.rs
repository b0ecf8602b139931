//! An in-memory POSIX tree, for both the volume and the mirror.

use std::collections::BTreeMap;
use std::io;

use crate::mirror::{Attributes, Kind};
use rustix::io::Errno;

pub const TOP: u128 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub kind: Kind,
    /// The source's inode that it is, or was made or adopted as a copy of.
    pub gfid: u128,
    pub attributes: Attributes,
    pub data: Vec<u8>,
}

pub type Name = (u128, Vec<u8>);

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub files: BTreeMap<u128, File>,
    pub names: BTreeMap<Name, u128>,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub id: u128,
    /// The GFIDs on the way, its own last.
    pub lineage: Vec<u128>,
    pub file: File,
}

impl File {
    pub fn new(kind: Kind, gfid: u128) -> Self {
        File { kind, gfid, attributes: Attributes::default(), data: Vec::new() }
    }
}

fn require(holds: bool, errno: Errno) -> io::Result<()> {
    holds.then_some(()).ok_or(errno.into())
}

impl Tree {
    pub fn with_tops(tops: &[u128]) -> Self {
        let files = tops.iter().map(|&id| (id, File::new(Kind::Directory, id))).collect();
        Tree { files, names: BTreeMap::new() }
    }

    pub fn is_directory(&self, id: u128) -> bool {
        self.files.get(&id).is_some_and(|file| file.kind == Kind::Directory)
    }

    pub fn children(&self, id: u128) -> impl Iterator<Item = (&Name, &u128)> {
        self.names.range((id, Vec::new())..(id + 1, Vec::new()))
    }

    pub fn names_of(&self, id: u128) -> impl Iterator<Item = &Name> {
        self.names.iter().filter(move |(_, named)| **named == id).map(|(name, _)| name)
    }

    fn lies_in(&self, id: u128, ancestor: u128) -> bool {
        id == ancestor
            || self.names_of(id).next().is_some_and(|name| self.lies_in(name.0, ancestor))
    }

    /// As a kernel does, so that a mirror that sets a directory's mtime too early is caught.
    fn disturb(&mut self, directory: u128) {
        self.files.get_mut(&directory).unwrap().attributes.mtime.1 += 1;
    }

    pub fn link(&mut self, id: u128, name: &Name) -> io::Result<()> {
        require(self.is_directory(name.0), Errno::NOTDIR)?;
        require(!self.names.contains_key(name), Errno::EXIST)?;
        self.names.insert(name.clone(), id);
        self.disturb(name.0);
        Ok(())
    }

    pub fn make(&mut self, id: u128, name: &Name, file: File) -> io::Result<()> {
        self.link(id, name)?;
        self.files.insert(id, file);
        Ok(())
    }

    pub fn remove(&mut self, name: &Name) -> io::Result<()> {
        let id = *self.names.get(name).ok_or(Errno::NOENT)?;
        require(self.children(id).next().is_none(), Errno::NOTEMPTY)?;
        self.names.remove(name);
        if self.names_of(id).next().is_none() {
            self.files.remove(&id);
        }
        self.disturb(name.0);
        Ok(())
    }

    pub fn rename(&mut self, from: &Name, to: &Name) -> io::Result<()> {
        let id = *self.names.get(from).ok_or(Errno::NOENT)?;
        require(self.is_directory(to.0) && !self.lies_in(to.0, id), Errno::INVAL)?;
        if let Some(&victim) = self.names.get(to) {
            require(victim != id, Errno::ALREADY)?;
            require(self.is_directory(victim) == self.is_directory(id), Errno::ISDIR)?;
            self.remove(to)?;
        }
        self.link(id, to)?;
        self.names.remove(from);
        self.disturb(from.0);
        Ok(())
    }

    /// Everything below the top, and the top itself as the empty path.
    pub fn flatten(&self) -> BTreeMap<String, Found> {
        let (mut all, mut pending) = (BTreeMap::new(), vec![(String::new(), TOP, Vec::new())]);
        while let Some((path, id, mut lineage)) = pending.pop() {
            let file = self.files[&id].clone();
            lineage.push(file.gfid);
            for ((_, name), &child) in self.children(id) {
                pending.push((format!("{path}/{}", name.escape_ascii()), child, lineage.clone()));
            }
            all.insert(path, Found { id, lineage, file });
        }
        all
    }
}
