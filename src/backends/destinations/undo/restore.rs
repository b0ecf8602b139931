//! Walking the tree as it was at a checkpoint: what the mirror has now, with the records laid over it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use hashbrown::HashMap;

use super::answer::{Out, TRIES, is_within, steadily};
use super::finder::Finder;
use super::format;
use super::past::{Past, Saved};
use super::recorder::version_of;
use crate::format::Escaped;
use crate::mirror::hash::read_fully;
use crate::mirror::undo::{Item, Shape, UtcMs, Vault, Version};
use crate::mirror::{Area, Body, Content, Held, Kind, Route, Stamp, raced};

/// No record is longer than a block of a copy, which is far less.
const MAX_SAVED_BYTES: u64 = 16 << 20;

/// An inode on the way from the top, under the name that it had.
struct Step {
    name: Vec<u8>,
    stamp: Stamp,
    kind: Kind,
    /// Where it was last found.
    route: Option<Route>,
}

struct Walk<'a> {
    vault: &'a dyn Vault,
    past: Past<'a>,
    finder: Finder<'a>,
    /// The revisions at which the last two searches of the whole mirror began, the earlier first.
    searched_at: [Option<u64>; 2],
    /// Ends in the inode that is being restored.
    way: Vec<Step>,
    /// The path under which an inode that may have more names has been sent.
    sent: HashMap<Stamp, Vec<u8>>,
    with_content: bool,
    out: &'a Out,
}

pub(super) fn at(
    vault: &dyn Vault,
    (time_ms, now_ms): (u64, u64),
    paths: &[Vec<u8>],
    with_content: bool,
    out: &Out,
) -> io::Result<()> {
    let past = steadily(|_| Past::at(vault, time_ms, now_ms))?;
    let format::Checkpoint { from_ms, complete_ms, top, .. } = past.checkpoint;
    let time_ms = from_ms.max(complete_ms.min(time_ms));
    let route = Some(Route::top(Area::Tree));
    let way = vec![Step { name: Vec::new(), stamp: top, kind: Kind::Directory, route }];
    let (finder, sent) = (Finder::new(vault), HashMap::new());
    let mut walk =
        Walk { vault, past, finder, searched_at: [None; 2], way, sent, with_content, out };
    for path in paths {
        if !walk.has(path)? {
            let (path, time) = (Escaped(path), UtcMs(time_ms));
            return Err(io::Error::other(format!("the checkpoint of {time} has no `{path}`")));
        }
    }
    out.send(Item::Checkpoint { time_ms, complete_ms })?;
    if walk.past.is_doubted {
        let note = "the worker was cut off soon after this checkpoint. If a brick of the secondary \
                    lost power then, names from the minute before may be missing";
        out.send(Item::Note(note.into()))?;
    }
    walk.send_all(paths)
}

fn lost() -> io::Error {
    io::Error::other("it is neither in the mirror nor kept")
}

impl Walk<'_> {
    fn path(&self) -> Vec<u8> {
        Vec::from_iter(self.way[1..].iter().map(|step| &step.name[..])).join(&b'/')
    }

    fn has(&mut self, path: &[u8]) -> io::Result<bool> {
        let mut is_there = true;
        for name in path.split(|&byte| byte == b'/').filter(|_| !path.is_empty()) {
            let is_directory = self.way.last().is_some_and(|it| it.kind == Kind::Directory);
            if is_there && is_directory {
                let child = self.steadily(|walk| walk.directory(Some(&[name])))?.1.pop();
                is_there = child.is_some();
                self.way.extend(child);
            } else {
                is_there = false;
            }
        }
        self.way.truncate(1);
        Ok(is_there)
    }

    fn send_all(&mut self, paths: &[Vec<u8>]) -> io::Result<()> {
        // For each directory on the way, its names that are still to come.
        let mut left: Vec<Vec<Step>> = Vec::new();
        loop {
            let path = self.path();
            if self.way.last().is_some_and(|it| it.kind == Kind::Directory) {
                let is_whole = paths.is_empty() || paths.iter().any(|it| is_within(&path, it));
                let below = paths.iter().filter(|it| is_within(it, &path));
                let next =
                    below.filter_map(|it| it.split(|&byte| byte == b'/').nth(self.way.len() - 1));
                let only = (!is_whole).then(|| Vec::from_iter(next));
                let read = self.steadily(|walk| walk.directory(only.as_deref()));
                let (version, children) = self.or_problem(&path, read)?.unzip();
                if let Some(Version { attributes, .. }) = version {
                    self.out.send(Item::Directory(path, Some(attributes)))?;
                }
                left.push(children.unwrap_or_default());
            } else {
                let sent = self.steadily(|walk| walk.send_inode(&path));
                self.or_problem(&path, sent)?;
                self.way.pop();
            }
            loop {
                match left.last_mut().map(Vec::pop) {
                    Some(Some(step)) => break self.way.push(step),
                    Some(None) => drop((left.pop(), self.way.pop())),
                    None => return Ok(()),
                }
            }
        }
    }

    /// An error is the path's own, unless the log or the whole mirror cannot be read.
    fn or_problem<T>(&mut self, path: &[u8], result: io::Result<T>) -> io::Result<Option<T>> {
        if result.is_err() {
            self.vault.probe().and_then(|()| self.past.refresh())?;
        }
        self.out.or_problem(path, result)
    }

    /// Reads again if the inode has been moved from under `read`.
    fn steadily<T>(&mut self, mut read: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<T> {
        steadily(|is_again| {
            if is_again {
                self.past.refresh()?;
            }
            read(self)
        })
    }

    /// Looks for a step's inode in the likely places.
    fn look_for(&mut self, at: usize) -> io::Result<Option<(Route, Held)>> {
        let Step { ref name, stamp, kind, .. } = self.way[at];
        let by_name = match at.checked_sub(1) {
            Some(parent) => self.way[parent].route.as_ref().map(|it| it.join(name)),
            None => Some(Route::top(Area::Tree)),
        };
        let mut found = self.finder.at(by_name, stamp)?;
        for place in 0..4 {
            let route = match place {
                _ if found.is_some() => break,
                0 => self.past.moved.get(&stamp).cloned(),
                1 => self.finder.found.get(&stamp).cloned(),
                _ if kind == Kind::Directory => None,
                2 => self.finder.segment_of(stamp)?.map(|it| format::kept(it, stamp)),
                _ => Some(format::kept(self.past.segment, stamp)),
            };
            found = self.finder.at(route, stamp)?;
        }
        let found =
            found.filter(|_| !self.past.emptied.contains(&stamp) || kind != Kind::Directory);
        self.way[at].route = found.as_ref().map(|(route, _)| route.clone());
        Ok(found)
    }

    /// Where the inode that is being restored is now, unless it has gone.
    fn locate(&mut self) -> io::Result<Option<(Route, Held)>> {
        let last = self.way.len() - 1;
        let mut found = self.look_for(last)?;
        for attempt in 0..TRIES {
            if found.is_some() {
                return Ok(found);
            }
            self.past.refresh()?;
            let Step { stamp, kind, .. } = self.way[last];
            // A file's move need not be in the journal yet. So it can escape one search, and can have
            // left the place where the last one saw it.
            let is_searched = attempt > 0
                && self.searched_at[0] >= Some(self.past.settled_at(stamp))
                && !self.finder.found.contains_key(&stamp);
            if is_searched || (kind == Kind::Directory && self.past.emptied.contains(&stamp)) {
                return Ok(None);
            } else if attempt > 0 {
                self.searched_at = [self.searched_at[1], Some(self.past.revision)];
                self.finder.search(&self.past.displaced);
            }
            for at in 0..=last {
                found = self.look_for(at)?;
            }
        }
        found.map(Some).ok_or_else(|| io::Error::other("the worker keeps moving it"))
    }

    fn require_at(&self, route: &Route, stamp: Stamp) -> io::Result<()> {
        self.finder.at(Some(route.clone()), stamp)?.map(drop).ok_or_else(|| raced("it has moved"))
    }

    /// The last step's metadata and names, or `only` those of its names. The first comes last.
    fn directory(&mut self, only: Option<&[&[u8]]>) -> io::Result<(Version, Vec<Step>)> {
        let (stamp, mut names, mut now) =
            (self.way[self.way.len() - 1].stamp, BTreeMap::new(), None);
        if let Some((route, held)) = self.locate()? {
            let listed = match only {
                Some(only) => only.iter().map(|name| name.to_vec()).collect(),
                None => self.vault.list(&route)?,
            };
            for name in listed {
                let held = self.vault.look(&route.join(&name))?;
                names.insert(name, held.map(|it| (it.stamp, it.kind)));
            }
            now = Some(version_of(self.vault, &route, held)?);
            self.require_at(&route, stamp)?;
            self.past.refresh()?;
        }
        if self.past.emptied.contains(&stamp) {
            names.clear();
        }
        // A directory that the worker has removed has a record, as has each of its names.
        let version = self.past.inodes.get(&stamp).cloned().or(now).ok_or_else(lost)?;
        names.extend(self.past.names.get(&stamp).cloned().unwrap_or_default());
        names.retain(|name, _| only.is_none_or(|only| only.contains(&&name[..])));
        let step = |(name, held): (_, Option<_>)| {
            held.map(|(stamp, kind)| Step { name, stamp, kind, route: None })
        };
        Ok((version, names.into_iter().rev().filter_map(step).collect()))
    }

    /// For anything but a directory.
    fn send_inode(&mut self, path: &[u8]) -> io::Result<()> {
        let stamp = self.way[self.way.len() - 1].stamp;
        if let Some(first) = self.sent.get(&stamp) {
            return self.out.send(Item::Link { path: path.into(), first: first.clone() });
        }
        let (version, may_have_links) = match self.past.inodes.get(&stamp) {
            Some(it) if !matches!(it.shape, Shape::File { .. }) => (it.clone(), true),
            _ => {
                let (route, held) = self.locate()?.ok_or_else(lost)?;
                let body = self.vault.read_copy(&route, stamp)?;
                let now = version_of(self.vault, &route, held)?;
                self.require_at(&route, stamp)?;
                self.past.refresh()?;
                let version = self.past.inodes.get(&stamp).cloned().unwrap_or(now);
                if let (Body::File { content, .. }, &Shape::File { size }) = (body, &version.shape)
                {
                    self.out.send(Item::File(path.into()))?;
                    self.send_content(stamp, &*content, if self.with_content { size } else { 0 })?;
                }
                (version, held.links > 1 || self.past.displaced.contains(&stamp))
            }
        };
        self.sent.extend(may_have_links.then(|| (stamp, path.to_vec())));
        self.out.send(Item::Done(path.into(), version))
    }

    /// Sends what the file holds now, and then what has been overwritten since the checkpoint.
    fn send_content(&mut self, stamp: Stamp, content: &dyn Content, size: u64) -> io::Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.out.content(content, size)?;
        self.past.refresh()?;
        let mut covered = Covered::default();
        for saved @ (range, ..) in self.past.bytes.get(&stamp).into_iter().flatten() {
            let parts = covered.add(range.start..range.end.min(size));
            let bytes = if parts.is_empty() { None } else { self.read_saved(saved)? };
            for part in parts {
                let within = (part.start - range.start) as usize..(part.end - range.start) as usize;
                self.out.send(match &bytes {
                    Some(bytes) => Item::Data(part.start, bytes[within].to_vec().into()),
                    None => Item::Zeros(part),
                })?;
            }
        }
        Ok(())
    }

    /// `None` for zeros.
    fn read_saved(&self, (range, segment, place): &Saved) -> io::Result<Option<Vec<u8>>> {
        let Some((offset, checksum)) = *place else { return Ok(None) };
        let (route, length) = (format::blocks(*segment), range.end - range.start);
        let mut bytes = vec![0; length.min(MAX_SAVED_BYTES) as usize];
        if let Some(held) = self.vault.look(&route)?
            && let Body::File { content, .. } = self.vault.read_copy(&route, held.stamp)?
            && read_fully(&*content, &mut bytes, offset)? as u64 == length
            && crc32fast::hash(&bytes) == checksum
        {
            return Ok(Some(bytes));
        }
        Err(io::Error::other(format!("{} is damaged at byte {offset}", format::shown(&route))))
    }
}

/// Stretches that do not overlap: each one's end, by its start.
#[derive(Default)]
struct Covered(BTreeMap<u64, u64>);

impl Covered {
    /// Returns the parts of `range` that are new.
    fn add(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        let before = self.0.range(..=range.start).next_back();
        let (mut parts, mut from) = (Vec::new(), before.map_or(0, |it| *it.1).max(range.start));
        for (&start, &end) in self.0.range(from..).take_while(|(start, _)| **start < range.end) {
            parts.push(from..start);
            from = end;
        }
        parts.push(from..range.end);
        parts.retain(|part| !part.is_empty());
        self.0.extend(parts.iter().map(|part| (part.start, part.end)));
        parts
    }
}
