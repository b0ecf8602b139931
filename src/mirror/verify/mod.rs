//! Comparing both trees. It uses no state, and changes nothing.

mod compare;
mod difference;

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

pub use difference::{Difference, Mismatch};

use compare::Compared;

use super::{Answer, Area, Dirent, Ends, Halt, Kind, Node, Route, Rules, Stamp};
use crate::format::ROOT_GFID;

/// How many names are taken at a time.
const CHUNK_NAMES: usize = 2048;

/// A name to compare; `None` is the top.
type Visit = Option<Arc<Lineage>>;

/// A name, and the directories that lead to it.
#[derive(Debug)]
struct Lineage {
    dirent: Dirent,
    above: Visit,
}

/// How much is done at a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// It has been compared before an interruption. It is only noted as one of a file's names.
    Links,
    Itself,
    AllBelow,
}

/// What a step has found.
#[derive(Default)]
pub(crate) struct Chunk {
    pub names: u64,
    pub bytes: u64,
    pub differences: Vec<Difference>,
    /// The SHA-256 of each file that is equal, by its path.
    pub hashes: Vec<(Vec<u8>, [u8; 32])>,
}

pub(crate) struct Verifier<'a> {
    ends: &'a Ends,
    rules: &'a Rules,
    pending: Vec<(Visit, Depth)>,
    /// For files with several names: where each was first seen, by its GFID and by its copy's stamp.
    by_original: HashMap<Uuid, (Stamp, Visit)>,
    by_copy: HashMap<Stamp, (Uuid, Visit)>,
    /// The directories on the way to the paths that have been added.
    directories: HashMap<Vec<u8>, Option<Uuid>>,
    /// Whether to list what lies below a missing directory.
    pub lists_all_missing: bool,
    pub reads_content: bool,
    pub hashes: bool,
}

fn upwards(visit: &Visit) -> impl Iterator<Item = &Lineage> {
    std::iter::successors(visit.as_deref(), |step| step.above.as_deref())
}

fn route_of(visit: &Visit) -> Route {
    let mut names: Vec<&[u8]> = upwards(visit).map(|step| &step.dirent.name[..]).collect();
    names.reverse();
    Route { area: Area::Tree, path: names.join(&b'/') }
}

impl<'a> Verifier<'a> {
    pub fn new(ends: &'a Ends, rules: &'a Rules) -> Self {
        let (pending, by_original, by_copy, directories) = Default::default();
        let (lists_all_missing, reads_content, hashes) = (false, true, false);
        Verifier {
            ends,
            rules,
            pending,
            by_original,
            by_copy,
            directories,
            lists_all_missing,
            reads_content,
            hashes,
        }
    }

    /// What the source has at one name.
    fn look_up(&self, visit: &Visit) -> io::Result<Answer> {
        let hints = |gfid| {
            Some(upwards(visit).find(|it| it.dirent.parent == gfid)?.above.as_ref()?.dirent.clone())
        };
        match visit {
            Some(step) => self.ends.source.lookup(&step.dirent, &hints),
            None => Ok(Answer::Present(Node { gfid: ROOT_GFID, kind: Kind::Directory })),
        }
    }

    /// Adds a path, which is compared before those that were added earlier. If the source has no
    /// directory on the way, that one's name stands for it.
    pub fn add(&mut self, path: &[u8], depth: Depth) -> io::Result<()> {
        let mut visit = None;
        for name in (Route { area: Area::Tree, path: path.into() }).names() {
            let above = route_of(&visit).path;
            if !self.directories.contains_key(&above) {
                let gfid = match self.look_up(&visit)? {
                    Answer::Present(Node { gfid, kind: Kind::Directory }) => Some(gfid),
                    _ => None,
                };
                self.directories.insert(above.clone(), gfid);
            }
            let Some(parent) = self.directories[&above] else { break };
            visit = Some(Lineage { dirent: Dirent::new(parent, name), above: visit }.into());
        }
        self.pending.push((visit, depth));
        Ok(())
    }

    /// Whether either tree has `path`, which has just been added.
    pub fn has(&self, path: &[u8]) -> io::Result<bool> {
        let route = Route { area: Area::Tree, path: path.into() };
        let visit = self.pending.last().map(|it| &it.0).filter(|it| route_of(it) == route);
        let answer = visit.map(|it| self.look_up(it)).transpose()?;
        Ok(matches!(answer, Some(Answer::Present(_)))
            || self.ends.destination.look(&route)?.is_some())
    }

    /// Has these compared again, with what has since appeared below them.
    pub fn add_again(&mut self, differences: &[Difference]) -> io::Result<()> {
        self.directories.clear();
        differences.iter().rev().try_for_each(|it| self.add(&it.path, it.depth()))
    }

    /// What a later run has to [`add`](Self::add), in this order, to go on from here.
    pub fn remaining(&self) -> impl Iterator<Item = (Vec<u8>, Depth)> {
        let pending = self.pending.iter().map(|(visit, depth)| (visit, *depth));
        let firsts =
            self.by_original.values().map(|it| &it.1).chain(self.by_copy.values().map(|it| &it.1));
        pending
            .chain(firsts.map(|it| (it, Depth::Links)))
            .map(|(visit, depth)| (route_of(visit).path, depth))
    }

    /// Compares some more names. `None` at the end.
    pub fn step(&mut self) -> Result<Option<Chunk>, Halt> {
        if self.pending.is_empty() {
            return Ok(None);
        } else if self.rules.stop.is_requested() {
            return Err(Halt::Stopped);
        }
        let first = self.pending.len().saturating_sub(CHUNK_NAMES);
        let jobs = Vec::from_iter(self.pending[first..].iter().rev().cloned());
        let outcomes = self.compare_all(&jobs);
        self.ends.probe()?;
        self.pending.truncate(first);
        let mut chunk = Chunk::default();
        for ((visit, depth), outcome) in jobs.into_iter().zip(outcomes) {
            let Some(mut outcome) = outcome else {
                self.pending.push((visit, depth));
                continue;
            };
            self.compare_links(&visit, &mut outcome);
            let Compared { mismatches, gfid, children, sha256, sign, bytes, .. } = outcome;
            let below = |name| Lineage {
                dirent: Dirent::new(gfid.unwrap_or_default(), name),
                above: visit.clone(),
            };
            self.pending.extend(
                children.into_iter().map(|name| (Some(below(name).into()), Depth::AllBelow)),
            );
            if depth == Depth::Links {
                continue;
            }
            (chunk.names, chunk.bytes) = (chunk.names + 1, chunk.bytes.saturating_add(bytes));
            if mismatches.is_empty() {
                chunk.hashes.extend(sha256.map(|hash| (route_of(&visit).path, hash)));
            } else {
                let (path, is_listed) = (route_of(&visit).path, self.lists_all_missing);
                chunk.differences.push(Difference {
                    path,
                    mismatches,
                    visit,
                    gfid,
                    sha256,
                    sign,
                    is_listed,
                });
            }
        }
        self.pending[first..].reverse();
        Ok(Some(chunk))
    }

    fn compare_links(&mut self, visit: &Visit, outcome: &mut Compared) {
        let Some((gfid, held)) = outcome.gfid.zip(outcome.file) else { return };
        let mut others = Vec::new();
        if outcome.has_several_names {
            let (stamp, first) =
                self.by_original.entry(gfid).or_insert((held.stamp, visit.clone()));
            others.push((gfid, *stamp, first.clone()));
        }
        if held.links > 1 {
            let (original, first) = self.by_copy.entry(held.stamp).or_insert((gfid, visit.clone()));
            others.push((*original, held.stamp, first.clone()));
        }
        for (original, stamp, first) in
            others.into_iter().filter(|it| (it.0, it.1) != (gfid, held.stamp))
        {
            // The first name may have changed hands since it was seen.
            let copy =
                self.ends.destination.look(&route_of(&first)).map(|it| it.map(|it| it.stamp));
            let has_changed = copy.is_ok_and(|it| it != Some(stamp))
                || self
                    .look_up(&first)
                    .is_ok_and(|it| !matches!(it, Answer::Present(it) if it.gfid == original));
            if !has_changed {
                return outcome.mismatches.push(Mismatch::HardLinks);
            } else if original == gfid {
                self.by_original.insert(gfid, (held.stamp, visit.clone()));
            } else {
                self.by_copy.insert(held.stamp, (gfid, visit.clone()));
            }
        }
    }
}
