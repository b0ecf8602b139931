//! What an undo log needs of a volume.

use std::io;
use std::ops::Range;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;
use uuid::Uuid;

use super::{GlusterDestination, create};
use crate::mirror::undo::{Keeper, Vault};
use crate::mirror::{Area, Attributes, Body, Content, Destination, Kind, OWN_FOLDER, Route, Stamp};

/// The route to a path of the volume.
fn route_to(names: &[Vec<u8>]) -> Route {
    let (area, names) = match names {
        [own, folder, rest @ ..] if own == OWN_FOLDER.as_bytes() => match &folder[..] {
            b"holding" => (Area::Holding, rest),
            b"kept" => (Area::Kept, rest),
            _ => (Area::Tree, rest),
        },
        _ => (Area::Tree, names),
    };
    Route { area, path: names.join(&b'/') }
}

impl Vault for GlusterDestination {
    fn read_copy(&self, route: &Route, stamp: Stamp) -> io::Result<Body> {
        self.using(|tree| tree.read_copy(route, stamp))
    }

    fn write_copy(
        &self,
        copy: (&Route, Stamp),
        from: (u64, &dyn Content),
        within: &[Range<u64>],
        to: Option<&Attributes>,
        keeper: &dyn Keeper,
    ) -> io::Result<()> {
        self.using(|tree| tree.write_copy(copy, from, within, to, keeper))
    }

    fn make_folder(&self, route: &Route) -> io::Result<()> {
        self.using(|tree| tree.make_folder(route))
    }

    fn write_durably(&self, route: &Route, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.using(|tree| tree.write_durably(route, offset, bytes))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.using(Vault::free_bytes)
    }

    fn find_gfid(&self, gfid: Uuid, kind: Kind, spare: &Route) -> io::Result<Option<Route>> {
        self.using(|tree| {
            let top = self.mount.top()?;
            let Some(existing) = create::open_gfid(top, gfid)? else { return Ok(None) };
            if kind != Kind::Directory {
                let (parent, name) = tree.parent_for_writing(spare)?;
                fs::linkat(top, create::by_gfid(gfid), parent.handle(), name, AtFlags::empty())?;
                return Ok(Some(spare.clone()));
            }
            let route = route_to(&create::names_on_way_to(&existing)?);
            let is_there = tree.look(&route)?.is_some_and(|it| it.stamp == gfid.into());
            if is_there { Ok(Some(route)) } else { Err(Errno::STALE.into()) }
        })
    }
}
