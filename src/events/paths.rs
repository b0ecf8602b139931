//! The paths of a stream's events, from the names that the stream itself has given.
//!
//! Those are kept in the state, so a path holds at its event however far the volume has run ahead.
//! Only about what is older than the log is the volume asked.

use hashbrown::HashMap;
use uuid::Uuid;

use crate::atlas::Paths;
use crate::engine::{Ordered, View};
use crate::format::gfid::unnamed;
use crate::format::{Change, Entry, Place, ROOT_GFID, Record};
use crate::mirror::store::Store;
use crate::mirror::{Dirent, Halt, Source};

pub(super) struct PathFinder<'a> {
    store: &'a mut Store,
    source: &'a dyn Source,
    /// The first name that each inode loses in this batch, and therefore has until then.
    ahead: HashMap<Uuid, Place<'a>>,
    /// Directories' paths, and those of all above them.
    known: HashMap<Uuid, Vec<u8>>,
}

impl<'a> PathFinder<'a> {
    pub fn new(changes: &'a Ordered, store: &'a mut Store, source: &'a dyn Source) -> Self {
        let mut ahead = HashMap::new();
        for Record { gfid, change, .. } in changes.iter().map(|it| it.record) {
            if let Change::Entry(
                entry @ (Entry::Rename { .. } | Entry::Unlink { .. } | Entry::Rmdir { .. }),
            ) = change
            {
                ahead.entry(gfid).or_insert(entry.place());
            }
        }
        PathFinder { store, source, ahead, known: HashMap::new() }
    }

    /// The paths of the next record.
    pub fn paths(&mut self, record: &Record<'_>) -> Result<Paths, Halt> {
        let Change::Entry(entry) = &record.change else {
            return Ok(Paths { path: self.path_of(record.gfid)?, new_path: None });
        };
        let place = Dirent::from(entry.place());
        let new_place =
            entry.new_place().map(|it| self.target(record.gfid, it.into())).transpose()?;
        let new_path = new_place.as_ref().map(|it| self.path_to(it)).transpose()?;
        let paths = Paths { path: self.path_to(&place)?, new_path };
        self.update_names(record.gfid, entry, place, new_place)?;
        Ok(paths)
    }

    fn update_names(
        &mut self,
        gfid: Uuid,
        entry: &Entry<'_>,
        place: Dirent,
        new_place: Option<Dirent>,
    ) -> Result<(), Halt> {
        if self.known.contains_key(&gfid) {
            self.known.clear();
        }
        let is_there = self.store.child(&place)? == Some(gfid);
        // Each brick tells of a directory's life, and one may be a batch behind another.
        let starts_anew = matches!(entry, Entry::Mkdir { .. } | Entry::Rename { .. }) && !is_there;
        if starts_anew || matches!(entry, Entry::Rmdir { .. }) {
            self.store.forget(gfid)?;
        }
        let is_removal = matches!(entry, Entry::Unlink { .. } | Entry::Rmdir { .. });
        if is_there && (is_removal || new_place.is_some()) {
            self.store.detach(&place, gfid);
        }
        let place = new_place.unwrap_or(place);
        if !is_removal && !place.parent.is_nil() {
            self.store.displace(&place, gfid)?;
        }
        Ok(())
    }

    /// A sharded volume logs some renames with a nil GFID for the new parent.
    fn target(&self, gfid: Uuid, logged: Dirent) -> Result<Dirent, Halt> {
        if !logged.parent.is_nil() {
            return Ok(logged);
        }
        let has_name = |it: &Dirent| it.name == logged.name;
        for claim in self.claims(gfid)?.into_iter().filter(has_name) {
            if self.store.child(&claim)? != Some(gfid) {
                return Ok(claim);
            }
        }
        Ok(logged)
    }

    fn path_of(&mut self, gfid: Uuid) -> Result<Vec<u8>, Halt> {
        if gfid == ROOT_GFID {
            return Ok(b"/".into());
        }
        let place = match self.store.place_of(gfid)? {
            None => self.ask(gfid)?,
            told => told,
        };
        place.map_or(Ok(unnamed(gfid)), |place| self.path_to(&place))
    }

    fn path_to(&mut self, place: &Dirent) -> Result<Vec<u8>, Halt> {
        let (mut chain, mut top) = (Vec::<(Uuid, Vec<u8>)>::new(), place.parent);
        let mut path = loop {
            if top == ROOT_GFID {
                break Vec::new();
            } else if let Some(path) = self.known.get(&top) {
                break path.clone();
            }
            // This also ends a circle, which records that contradict one another can make.
            self.known.insert(top, unnamed(top));
            if let Some(Dirent { parent, name }) = self.directory_place(top)? {
                chain.push((std::mem::replace(&mut top, parent), name));
            }
        };
        for (gfid, name) in chain.into_iter().rev() {
            path.push(b'/');
            path.extend(name);
            self.known.insert(gfid, path.clone());
        }
        path.push(b'/');
        path.extend(&place.name);
        Ok(path)
    }

    fn directory_place(&mut self, gfid: Uuid) -> Result<Option<Dirent>, Halt> {
        let told =
            self.store.place_of(gfid)?.or_else(|| self.ahead.get(&gfid).copied().map(Dirent::from));
        if told.is_some() {
            return Ok(told);
        }
        let Some(place) = self.ask(gfid)? else { return Ok(None) };
        if self.store.child(&place)?.is_none() {
            self.store.displace(&place, gfid)?;
        }
        Ok(Some(place))
    }

    fn ask(&self, gfid: Uuid) -> Result<Option<Dirent>, Halt> {
        Ok(self.claims(gfid)?.into_iter().next())
    }

    /// One inode that cannot be read does not stop the stream.
    fn claims(&self, gfid: Uuid) -> Result<Vec<Dirent>, Halt> {
        let claims = self.source.claims(gfid).or_else(|_| self.source.probe().map(|()| None));
        Ok(claims.map_err(Halt::Source)?.unwrap_or_default())
    }
}
