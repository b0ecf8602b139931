//! Spelling out directories' paths, at a cost that follows the way from one to the next.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;

use hashbrown::HashMap;
use uuid::Uuid;

use super::sequence::{BEFORE_LOG, Moment, NEVER};
use crate::format::ROOT_GFID;
use crate::format::gfid::unnamed;

/// How a name is appended to a path.
pub type Spelling = fn(&mut Vec<u8>, &[u8]);

/// Where a directory is.
pub(crate) struct Step<'a, K> {
    pub parent: K,
    pub name: Cow<'a, [u8]>,
    /// The moments for which this holds.
    pub during: Range<Moment>,
}

/// A tree that changes with time.
pub(crate) trait Tree {
    type Key: Copy + Eq + Hash;

    fn gfid(&self, key: Self::Key) -> Uuid;

    /// `None` for the top, and for what has no known name.
    fn step(&self, key: Self::Key, moment: Moment) -> Option<Step<'_, Self::Key>>;
}

/// The path of the last directory asked for.
#[derive(Debug)]
pub(crate) struct Trail<K> {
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

impl<K: Copy + Eq + Hash> Trail<K> {
    pub fn new() -> Self {
        Trail::spelled(Vec::extend_from_slice)
    }

    pub fn spelled(spell: Spelling) -> Self {
        let depths = HashMap::new();
        Trail { text: Vec::new(), levels: Vec::new(), depths, is_resolved: true, spell }
    }

    /// From the volume's top, or from `<gfid:…>`, with a slash after each name.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Whether it starts at the volume's top.
    pub fn is_resolved(&self) -> bool {
        self.is_resolved
    }

    pub fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    /// The directory on the way that lies this deep.
    pub fn key(&self, depth: usize) -> Option<K> {
        self.levels.get(depth).map(|level| level.key)
    }

    pub fn passes_through(&self, key: K) -> bool {
        self.depths.contains_key(&key)
    }

    /// The moments for which the whole path holds.
    pub fn during(&self) -> Range<Moment> {
        self.levels[self.depth()].during.clone()
    }

    /// To be called when a directory has moved in a way that no [`Step::during`] foretold.
    pub fn forget(&mut self, key: K) {
        if let Some(&depth) = self.depths.get(&key) {
            self.keep(depth);
        }
    }

    pub fn go(&mut self, tree: &impl Tree<Key = K>, mut key: K, moment: Moment) {
        let mut climbed = Vec::new();
        let mut landmark = None;
        loop {
            let depth = self.depths.get(&key).copied();
            if let Some(depth) = depth.filter(|&it| self.levels[it].during.contains(&moment)) {
                self.keep(depth + 1);
                break;
            }
            // Records that contradict one another can put a directory inside itself.
            let is_cycle = landmark == Some(key);
            let Some(step) = tree.step(key, moment).filter(|_| !is_cycle) else {
                if is_cycle {
                    climbed.truncate(climbed.iter().position(|&(it, _)| it == key).unwrap_or(0));
                }
                let during = if is_cycle { moment..moment + 1 } else { BEFORE_LOG..NEVER };
                self.start_at(key, tree.gfid(key), during);
                break;
            };
            if (climbed.len() + 1).is_power_of_two() {
                landmark = Some(key);
            }
            let parent = step.parent;
            climbed.push((std::mem::replace(&mut key, parent), step));
        }
        for (key, Step { name, during, .. }) in climbed.into_iter().rev() {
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
