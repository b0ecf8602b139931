//! Builds directories' paths. The last path is kept, so the next one costs only the components in
//! which it differs.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;

use hashbrown::HashMap;
use uuid::Uuid;

use super::sequence::{BEFORE_LOG, Moment, NEVER};
use crate::format::ROOT_GFID;
use crate::format::gfid::unnamed;

/// A function that appends a name to a path, with whatever escaping the output needs.
pub type Spelling = fn(&mut Vec<u8>, &[u8]);

/// An inode's parent, and its name there.
pub(crate) struct ParentLink<'a, K> {
    pub parent: K,
    pub name: Cow<'a, [u8]>,
    /// The moments for which this holds.
    pub during: Range<Moment>,
}

/// A tree that changes with time.
pub(crate) trait TreeHistory {
    type Key: Copy + Eq + Hash;

    fn gfid(&self, key: Self::Key) -> Uuid;

    /// `None` for the top, and for what has no known name.
    fn parent_link(&self, key: Self::Key, moment: Moment) -> Option<ParentLink<'_, Self::Key>>;
}

/// The path of the last directory asked for.
#[derive(Debug)]
pub(crate) struct PathCache<K> {
    text: Vec<u8>,
    levels: Vec<Level<K>>,
    depths: HashMap<K, usize>,
    is_resolved: bool,
    spell: Spelling,
}

#[derive(Debug)]
struct Level<K> {
    key: K,
    text_end: usize,
    /// The moments for which the whole path down to here holds.
    during: Range<Moment>,
}

impl<K: Copy + Eq + Hash> PathCache<K> {
    pub fn new() -> Self {
        PathCache::spelled(Vec::extend_from_slice)
    }

    pub fn spelled(spell: Spelling) -> Self {
        let depths = HashMap::new();
        PathCache { text: Vec::new(), levels: Vec::new(), depths, is_resolved: true, spell }
    }

    /// Whether it starts at the volume's top.
    pub fn is_resolved(&self) -> bool {
        self.is_resolved
    }

    pub fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    /// The directory at this depth of the cached path. Depth 0 is where the path starts.
    pub fn key(&self, depth: usize) -> Option<K> {
        self.levels.get(depth).map(|level| level.key)
    }

    /// The moments for which the whole path holds.
    pub fn during(&self) -> Range<Moment> {
        self.levels[self.depth()].during.clone()
    }

    /// Drops `key` and what is below it from the cached path. Call it when a directory moves before
    /// its [`ParentLink::during`] ends, or the old path would be used again.
    pub fn forget(&mut self, key: K) {
        if let Some(&depth) = self.depths.get(&key) {
            self.keep(depth);
        }
    }

    /// Makes the cached path that of `key` at `moment`.
    pub fn seek(&mut self, tree: &impl TreeHistory<Key = K>, mut key: K, moment: Moment) {
        let mut climbed = Vec::new();
        let mut cycle_probe = None;
        loop {
            let depth = self.depths.get(&key).copied();
            if let Some(depth) = depth.filter(|&it| self.levels[it].during.contains(&moment)) {
                self.keep(depth + 1);
                break;
            }
            // Contradictory records can put a directory inside itself. Brent's algorithm detects
            // the cycle, and the path then starts at `<gfid:…>`.
            let is_cycle = cycle_probe == Some(key);
            let Some(parent_link) = tree.parent_link(key, moment).filter(|_| !is_cycle) else {
                if is_cycle {
                    climbed.truncate(climbed.iter().position(|&(it, _)| it == key).unwrap_or(0));
                }
                let during = if is_cycle { moment..moment + 1 } else { BEFORE_LOG..NEVER };
                self.start_at(key, tree.gfid(key), during);
                break;
            };
            if (climbed.len() + 1).is_power_of_two() {
                cycle_probe = Some(key);
            }
            let parent = parent_link.parent;
            climbed.push((std::mem::replace(&mut key, parent), parent_link));
        }
        for (key, ParentLink { name, during, .. }) in climbed.into_iter().rev() {
            let above = self.during();
            let during = during.start.max(above.start)..during.end.min(above.end);
            (self.spell)(&mut self.text, &name);
            self.text.push(b'/');
            self.push(key, during);
        }
    }

    /// The whole path of a name in the directory, or of the directory itself, as people write it.
    pub fn path(&self, name: Option<&[u8]>) -> Vec<u8> {
        let slash: &[u8] = if self.is_resolved { b"/" } else { b"" };
        let mut path = [slash, &self.text, name.unwrap_or_default()].concat();
        if name.is_none() && path.len() > 1 {
            path.pop();
        }
        path
    }

    fn start_at(&mut self, key: K, gfid: Uuid, during: Range<Moment>) {
        self.keep(0);
        self.is_resolved = gfid == ROOT_GFID;
        if !self.is_resolved {
            self.text.extend(unnamed(gfid).into_iter().chain([b'/']));
        }
        self.push(key, during);
    }

    fn push(&mut self, key: K, during: Range<Moment>) {
        self.depths.insert(key, self.levels.len());
        self.levels.push(Level { key, text_end: self.text.len(), during });
    }

    fn keep(&mut self, levels: usize) {
        for level in self.levels.drain(levels..) {
            self.depths.remove(&level.key);
        }
        self.text.truncate(self.levels.last().map_or(0, |level| level.text_end));
    }
}

#[cfg(feature = "cli")]
impl<K: Copy + Eq + Hash> PathCache<K> {
    /// From the volume's top, or from `<gfid:…>`, with a slash after each name.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn passes_through(&self, key: K) -> bool {
        self.depths.contains_key(&key)
    }
}
