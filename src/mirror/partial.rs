//! A large file that is being filled in holding. Its name is its GFID, so that a copy which has
//! broken off finds it again, compares it, and writes only what it lacks.

use std::io;

use uuid::Uuid;

use super::destination::{Destination, NewInode};
use super::model::{Area, Body, Dirent, Empty, HOLDING, Kind, Route, Stamp};

const PREFIX: &str = "partial-";

pub(super) struct Partial<'a> {
    pub to: &'a dyn Destination,
    gfid: Uuid,
    pub name: Dirent,
    pub route: Route,
}

/// The inode for which a name in holding was a partial copy.
pub(super) fn gfid_in(name: &[u8]) -> Option<Uuid> {
    Uuid::try_parse_ascii(name.strip_prefix(PREFIX.as_bytes())?).ok()
}

impl<'a> Partial<'a> {
    pub fn of(to: &'a dyn Destination, gfid: Uuid) -> Self {
        let name = Dirent::new(HOLDING, format!("{PREFIX}{gfid}"));
        Partial { to, gfid, route: Route::top(Area::Holding).join(&name.name), name }
    }

    /// What an earlier copy has left. If there is nothing to go on with, the name is then free.
    pub fn find(&self) -> io::Result<Option<Stamp>> {
        match self.to.look(&self.route)? {
            Some(held) if held.kind == Kind::File && held.links == 1 => Ok(Some(held.stamp)),
            // A second link is a name in the tree, made just before a crash. Readers could see writes.
            Some(held) => self.to.remove(&self.route, held.kind).map(|()| None),
            None => Ok(None),
        }
    }

    pub fn make_empty(&self, mode: u32, is_unheld: bool) -> io::Result<Stamp> {
        let body = Body::File { size: 0, version: None, content: Box::new(Empty) };
        self.to.make(&self.route, NewInode { is_unheld, ..NewInode::bare(self.gfid, mode, &body) })
    }

    pub fn discard(&self) -> io::Result<()> {
        self.find()?.map_or(Ok(()), |_| self.to.remove(&self.route, Kind::File))
    }
}
