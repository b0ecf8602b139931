//! Finding where an inode is now: among the kept files, or anywhere in the mirror.

use std::io;

use hashbrown::{HashMap, HashSet};

use super::format::{self, Contents};
use crate::mirror::undo::Vault;
use crate::mirror::{Area, Held, Kind, Route, Stamp};

pub(super) struct Finder<'a> {
    vault: &'a dyn Vault,
    /// The segment of each kept file, once those have been listed.
    kept: Option<HashMap<Stamp, u64>>,
    /// What the last search has found.
    pub found: HashMap<Stamp, Route>,
}

impl<'a> Finder<'a> {
    pub fn new(vault: &'a dyn Vault) -> Self {
        Finder { vault, kept: None, found: HashMap::new() }
    }

    /// The inode `stamp`, if it is at `route`.
    pub fn at(&self, route: Option<Route>, stamp: Stamp) -> io::Result<Option<(Route, Held)>> {
        let Some(route) = route else { return Ok(None) };
        Ok(self.vault.look(&route)?.filter(|it| it.stamp == stamp).map(|held| (route, held)))
    }

    /// The segment that keeps an inode.
    pub fn segment_of(&mut self, stamp: Stamp) -> io::Result<Option<u64>> {
        if self.kept.is_none() {
            let mut kept = HashMap::new();
            for number in Contents::of(self.vault)?.segments {
                let names = format::names_in(self.vault, &format::kept_folder(number))?;
                kept.extend(names.iter().filter_map(|it| Some((format::stamp_in(it)?, number))));
            }
            self.kept = Some(kept);
        }
        Ok(self.kept.as_ref().and_then(|kept| kept.get(&stamp).copied()))
    }

    /// Goes through the whole mirror for these inodes. What cannot be read is passed over, and an
    /// inode that is then not found is reported by whoever needs it.
    pub fn search(&mut self, wanted: &HashSet<Stamp>) {
        (self.kept, self.found) = Default::default();
        let mut directories = Vec::from([Area::Tree, Area::Holding, Area::Kept].map(Route::top));
        while let Some(directory) = directories.pop() {
            for name in self.vault.list(&directory).unwrap_or_default() {
                let route = directory.join(&name);
                let held = if route == format::top() { None } else { self.vault.look(&route).ok() };
                let Some(held) = held.flatten() else { continue };
                if wanted.contains(&held.stamp) {
                    self.found.insert(held.stamp, route.clone());
                }
                directories.extend((held.kind == Kind::Directory).then_some(route));
            }
        }
    }
}
