//! An unpacked mirror that answers with the stamps that it had when it was packed.
//!
//! A stamp is an inode's number and birth time, and an archive keeps neither. A worker would notice
//! that and compare everything anew, which would hide whatever it failed to read from its state.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bricklog::backends::Directory;
use bricklog::mirror::{
    Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties, Route,
    Stamp, Tenancy,
};
use uuid::Uuid;

use crate::support::scratch;

/// An inode's stamp now, and the one that it had.
pub type Stamps = Vec<(Stamp, Stamp)>;

pub struct Restamped {
    pub directory: Directory,
    pub stamps: Stamps,
    pub properties: Properties,
}

/// The stamp of each inode of a mirror, by path.
pub fn stamps_in(mirror: &Path) -> BTreeMap<String, Stamp> {
    let (directory, mut stamps) = (Directory::new(mirror), BTreeMap::new());
    let mut routes = vec![Route::top(Area::Tree)];
    while let Some(route) = routes.pop() {
        let Some(held) = directory.look(&route).unwrap() else { continue };
        if held.kind == Kind::Directory {
            routes.extend(directory.list(&route).unwrap().iter().map(|name| route.join(name)));
        }
        stamps.insert(String::from_utf8(route.path).unwrap(), held.stamp);
    }
    stamps
}

impl Restamped {
    fn packed(&self, stamp: Stamp) -> Stamp {
        self.stamps.iter().find(|(now, _)| *now == stamp).map_or(stamp, |(_, packed)| *packed)
    }

    fn real(&self, stamp: Stamp) -> Stamp {
        self.stamps.iter().find(|(_, packed)| *packed == stamp).map_or(stamp, |(now, _)| *now)
    }
}

impl Destination for Restamped {
    fn properties(&self) -> Properties {
        self.properties
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.directory.tenancy()
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.directory.claim(owner)
    }

    fn probe(&self) -> io::Result<()> {
        self.directory.probe()
    }

    fn probe_space(&self) -> io::Result<()> {
        self.directory.probe_space()
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        let mut held = self.directory.look(route)?;
        held.iter_mut().for_each(|held| held.stamp = self.packed(held.stamp));
        Ok(held)
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        self.directory.list(route)
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        self.directory.attributes(route)
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        self.directory.holds(route, self.real(stamp), body)
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let basis = new.basis.map(|(route, stamp)| (route.clone(), self.real(*stamp)));
        let mut new = new;
        new.basis = basis.as_ref();
        self.directory.make(route, new)
    }

    fn adopt(&self, route: &Route, stamp: Stamp, gfid: Uuid) -> io::Result<()> {
        self.directory.adopt(route, self.real(stamp), gfid)
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        self.directory.rewrite(route, self.real(stamp), from, within)
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        self.directory.set_attributes(route, self.real(stamp), to)
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.directory.rename(from, to)
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.directory.link(from, to)
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        self.directory.remove(route, kind)
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync()
    }
}

/// Restamping would hide a new way to make stamps, with which no real mirror would fit its state.
#[test]
fn a_stamp_is_still_made_of_the_birth_time_and_the_inode_number() {
    let folder = scratch();
    let metadata = folder.path().metadata().unwrap();
    let birth = metadata.created().map(|it| it.duration_since(std::time::UNIX_EPOCH).unwrap());
    let birth = birth.map_or(0, |it| it.as_secs() << 30 | u64::from(it.subsec_nanos()));
    let expected = Stamp(u128::from(birth) << 64 | u128::from(metadata.ino()));
    assert_eq!(stamps_in(folder.path())[""], expected);
}
