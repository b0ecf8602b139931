//! Names that are known to be free, which saves three requests for each new file. No I/O.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;

use crate::mirror::{Area, Route};

/// What has been seen of the tree since this was last cleared.
#[derive(Default)]
pub(super) struct FreeNames(Mutex<KnownNames>);

#[derive(Default)]
struct KnownNames {
    /// For each path, whether it is free.
    names: HashMap<Vec<u8>, bool>,
    /// The directories in which every other name is free.
    listed: hashbrown::HashSet<Vec<u8>>,
}

impl FreeNames {
    fn known(&self) -> MutexGuard<'_, KnownNames> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear(&self) {
        *self.known() = KnownNames::default();
    }

    pub fn has(&self, route: &Route) -> bool {
        let parent = &route.path[..memchr::memrchr(b'/', &route.path).unwrap_or(0)];
        let known = self.known();
        let is_free = known.names.get(&route.path).copied();
        route.area == Area::Tree && is_free.unwrap_or_else(|| known.listed.contains(parent))
    }

    /// A name must be noted as taken before anything is written to it. A write that reports an
    /// error may still have been stored, and the name would go on counting as free.
    pub fn note(&self, route: &Route, is_free: bool) {
        if route.area == Area::Tree {
            self.known().names.insert(route.path.clone(), is_free);
        }
    }

    pub fn note_listing(&self, directory: &Route, names: &[Vec<u8>]) {
        if directory.area == Area::Tree {
            let mut known = self.known();
            known.names.extend(names.iter().map(|name| (directory.join(name).path, false)));
            known.listed.insert(directory.path.clone());
        }
    }
}
