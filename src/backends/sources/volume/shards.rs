//! A sharded file as one content. Shard N, from 1, is the file `.shard/<GFID>.<N>` on any set.
//!
//! The mount cannot be left to join them: it reads a shard on a brick that is down as zeros.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::Volume;
use super::asking::only;
use super::file::{Ahead, joint_version};
use crate::format::brick::{SHARD_GFID, parse_shard_name};
use crate::mirror::{Answer, Body, Content, Dirent, Inode, Node, Opening, Part, raced};

/// For a file of more shards, listing those that exist is quicker than asking for each.
const MAX_ASKED_SHARDS: u64 = 1 << 14;
const SHARDS_AT_ONCE: usize = 128;

struct Sharded {
    volume: Arc<Volume>,
    shard_bytes: u64,
    base: Box<dyn Content>,
    /// The shards that exist, by number. One that is missing is a hole.
    shards: BTreeMap<u64, Node>,
    parts: Vec<Part>,
    /// Only the shard that was read last is open: a file can have more than a process has descriptors.
    open: RefCell<Option<(u64, Box<dyn Content>)>>,
}

fn open_shard(
    volume: &Volume,
    node: Node,
    ahead: &Ahead,
) -> io::Result<(Option<u128>, Box<dyn Content>)> {
    match volume.open_unsharded(node, ahead)? {
        Some((Inode { body: Body::File { version, content, .. }, .. }, _)) => {
            Ok((version, content))
        }
        _ => Err(raced("one of its shards has gone")),
    }
}

/// Turns the first shard into the whole file.
pub(super) fn assemble(
    volume: &Arc<Volume>,
    gfid: Uuid,
    Inode { attributes, body }: Inode,
    shard_bytes: u64,
) -> io::Result<Inode> {
    let (size, version, base) = match body {
        Body::File { size, version, content } if size > shard_bytes => (size, version, content),
        body => return Ok(Inode { attributes, body }),
    };
    let count = size.div_ceil(shard_bytes);
    let numbers: Vec<u64> = if count <= MAX_ASKED_SHARDS {
        (1..count).collect()
    } else {
        let names = volume.shard_names()?;
        let own =
            names.iter().filter_map(|name| parse_shard_name(name)).filter(|(of, _)| *of == gfid);
        own.map(|(_, number)| number).filter(|number| (1..count).contains(number)).collect()
    };
    let (mut shards, mut versions) = (BTreeMap::new(), BTreeMap::from([(0, version)]));
    for some in numbers.chunks(SHARDS_AT_ONCE) {
        let names = some.iter().map(|number| format!("{gfid}.{number}").into());
        let nodes = some.iter().zip(volume.shards_at(names)?);
        let nodes: Vec<_> = nodes.filter_map(|(&number, node)| Some((number, node?))).collect();
        let ahead = volume.ask_ahead(&Vec::from_iter(nodes.iter().map(|it| Opening::of(it.1))));
        for (number, node) in nodes {
            versions.insert(number, open_shard(volume, node, &ahead)?.0);
            shards.insert(number, node);
        }
    }
    let part = |(&number, version): (&u64, &Option<u128>)| {
        let start = number * shard_bytes;
        Some(Part {
            range: start..start.saturating_add(shard_bytes).min(size),
            version: (*version)?,
        })
    };
    let parts = versions.iter().filter_map(part).collect();
    let (volume, open) = (volume.clone(), RefCell::default());
    let content = Box::new(Sharded { volume, shard_bytes, base, shards, parts, open });
    let version = joint_version(versions.into_values());
    Ok(Inode { attributes, body: Body::File { size, version, content } })
}

impl Volume {
    fn shard_names(&self) -> io::Result<Vec<Vec<u8>>> {
        Ok(only(self.list(&[SHARD_GFID], &|_| None))?.unwrap_or_default())
    }

    fn shards_at(&self, names: impl Iterator<Item = Vec<u8>>) -> io::Result<Vec<Option<Node>>> {
        let names: Vec<_> = names.map(|name| Dirent::new(SHARD_GFID, name)).collect();
        let lookup = |some: &[&Dirent]| self.lookup(some, &|_| None, &[]);
        let answers = self.in_batches(&Vec::from_iter(&names), lookup).into_iter();
        let node = |answer| if let Answer::Present(node) = answer { Some(node) } else { None };
        answers.map(|answer| answer.map(node)).collect()
    }

    /// The name of the shard that has this GFID, if one does. Without `storage.gfid2path` a shard does
    /// not know its name, and only that tells which file it is a part of.
    pub(super) fn shard_with(&self, gfid: Uuid) -> io::Result<Option<Dirent>> {
        for names in self.shard_names()?.chunks(SHARDS_AT_ONCE) {
            let nodes = self.shards_at(names.iter().cloned())?;
            if let Some(at) = nodes.iter().position(|it| it.is_some_and(|it| it.gfid == gfid)) {
                return Ok(Some(Dirent::new(SHARD_GFID, &names[at][..])));
            }
        }
        Ok(None)
    }
}

impl Sharded {
    /// `None` for a hole.
    fn with_shard<T>(
        &self,
        number: u64,
        visit: impl FnOnce(&dyn Content) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some(&node) = self.shards.get(&number) else {
            return (number == 0).then(|| visit(&*self.base)).transpose();
        };
        let mut open = self.open.borrow_mut();
        if let Some((_, last)) = open.take_if(|(open, _)| *open != number) {
            last.confirm()?;
        }
        let (_, content) = match &mut *open {
            Some(open) => open,
            none => none.insert((number, open_shard(&self.volume, node, &Ahead::default())?.1)),
        };
        visit(&**content).map(Some)
    }
}

impl Content for Sharded {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        let (number, within) = (from / self.shard_bytes, from % self.shard_bytes);
        let data = self.with_shard(number, |shard| shard.next_data(within))?.flatten();
        let whole = |at: u64| (from - within).saturating_add(at.min(self.shard_bytes));
        Ok(match data.filter(|data| data.start < self.shard_bytes) {
            Some(data) => Some(whole(data.start)..whole(data.end)),
            None => self.shards.range(number + 1..).next().map(|(&next, _)| {
                let start = next * self.shard_bytes;
                start..start
            }),
        })
    }

    /// A shard can be shorter than the shard size. The rest of it is a hole, not the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let (number, within) = (offset / self.shard_bytes, offset % self.shard_bytes);
        let length = (self.shard_bytes - within).min(buffer.len() as u64) as usize;
        match self.with_shard(number, |shard| shard.read_at(&mut buffer[..length], within))? {
            None | Some(0) => {
                buffer[..length].fill(0);
                Ok(length)
            }
            Some(length) => Ok(length),
        }
    }

    fn confirm(&self) -> io::Result<()> {
        self.open.borrow().iter().try_for_each(|(_, shard)| shard.confirm())?;
        self.base.confirm()
    }

    fn parts(&self) -> Option<&[Part]> {
        Some(&self.parts)
    }
}
