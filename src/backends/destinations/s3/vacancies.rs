//! Names that are known to be free, which saves three requests for each new file. No I/O.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;

use crate::mirror::{Area, Route};

/// What has been seen of the tree since this was last cleared.
#[derive(Default)]
pub(super) struct Vacancies(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// For each path, whether it is free.
    names: HashMap<Vec<u8>, bool>,
    /// The directories in which every other name is free.
    listed: hashbrown::HashSet<Vec<u8>>,
}

impl Vacancies {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear(&self) {
        *self.seen() = Seen::default();
    }

    pub fn has(&self, route: &Route) -> bool {
        let parent = &route.path[..memchr::memrchr(b'/', &route.path).unwrap_or(0)];
        let seen = self.seen();
        let is_free = seen.names.get(&route.path).copied();
        route.area == Area::Tree && is_free.unwrap_or_else(|| seen.listed.contains(parent))
    }

    /// A name must be noted as taken before anything is written to it.
    pub fn note(&self, route: &Route, is_free: bool) {
        if route.area == Area::Tree {
            self.seen().names.insert(route.path.clone(), is_free);
        }
    }

    pub fn note_listing(&self, directory: &Route, names: &[Vec<u8>]) {
        if directory.area == Area::Tree {
            let mut seen = self.seen();
            seen.names.extend(names.iter().map(|name| (directory.join(name).path, false)));
            seen.listed.insert(directory.path.clone());
        }
    }
}
