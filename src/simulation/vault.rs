//! What an undo log needs of the model mirror.

use std::io;
use std::ops::Range;

use rustix::io::Errno;
use uuid::Uuid;

use super::tree::{File, TOP};
use super::world::{HOLDING, World};
use crate::mirror::undo::{Keeper, Vault};
use crate::mirror::{Area, Attributes, Body, Content, Destination, Inode, Kind, Route, Stamp};

struct Bytes(Vec<u8>);

impl Content for Bytes {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(from..u64::MAX))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.0.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}

fn file_body(data: Vec<u8>) -> Body {
    Body::File { size: data.len() as u64, version: None, content: Box::new(Bytes(data)) }
}

impl World {
    /// Makes an inode of the log, unless it is there.
    fn ensure(&self, route: &Route, kind: Kind) -> io::Result<u128> {
        if let Ok(id) = self.enter()?.id_at(route) {
            return Ok(id);
        }
        self.change(format!("make {}", route.path.escape_ascii()), |state| {
            state.needs_room()?;
            state.next_id += 1;
            // Clear of the volume's GFIDs.
            let id = state.next_id | 1 << 100;
            state.mirror.make(id, &state.name_at(route)?, File::new(kind, id)).map(|()| id)
        })
    }
}

impl Vault for World {
    fn read_copy(&self, route: &Route, stamp: Stamp) -> io::Result<Body> {
        let File { kind, data, .. } = self.enter()?.file_at(route, stamp)?.clone();
        Ok(match kind {
            Kind::Directory => Body::Directory,
            Kind::File => file_body(data),
            Kind::Symlink => Body::Symlink(data),
            Kind::Special => Body::Special(data[0].into()),
        })
    }

    fn write_copy(
        &self,
        (route, stamp): (&Route, Stamp),
        (size, content): (u64, &dyn Content),
        within: &[Range<u64>],
        to: Option<&Attributes>,
        keeper: &dyn Keeper,
    ) -> io::Result<()> {
        let old = self.enter()?.file_at(route, stamp)?.data.clone();
        let mut data = old.clone();
        data.resize(size as usize, 0);
        for at in within.iter().cloned().flatten().filter(|&at| at < size) {
            let byte = &mut data[at as usize..][..1];
            byte[0] = 0;
            content.read_at(byte, at)?;
        }
        content.confirm()?;
        for (at, byte) in data.iter().enumerate().filter(|&(at, byte)| old.get(at) != Some(byte)) {
            keeper.before_write(at as u64, &[*byte])?;
        }
        keeper.before_end()?;
        let attributes = to.cloned().map_or_else(|| self.attributes(route), Ok)?;
        self.rewrite(route, stamp, &Inode::new(attributes, file_body(data)), within)
    }

    fn make_folder(&self, route: &Route) -> io::Result<()> {
        self.ensure(route, Kind::Directory).map(drop)
    }

    fn write_durably(&self, route: &Route, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let id = self.ensure(route, Kind::File)?;
        let result = self.enter().and_then(|state| state.needs_room());
        let state = &mut *self.state();
        // A write that fails may have written any part.
        let bytes = if result.is_ok() { bytes } else { &bytes[..state.rng.usize(..=bytes.len())] };
        let data = &mut state.mirror.files.get_mut(&id).unwrap().data;
        let range = offset as usize..offset as usize + bytes.len();
        data.resize(range.end.max(data.len()), 0);
        data[range].copy_from_slice(bytes);
        state.log_files.insert(id, data.clone());
        result
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(if self.state().is_full { 0 } else { u64::MAX })
    }

    fn find_gfid(&self, gfid: Uuid, kind: Kind, spare: &Route) -> io::Result<Option<Route>> {
        let (mut id, mut names) = (gfid.as_u128(), Vec::new());
        if !self.enter()?.mirror.files.contains_key(&id) {
            return Ok(None);
        } else if kind != Kind::Directory {
            self.change(format!("link {id}"), |state| {
                state.mirror.link(id, &state.name_at(spare)?)
            })?;
            return Ok(Some(spare.clone()));
        }
        while let Some((parent, name)) = self.state().mirror.names_of(id).next().cloned() {
            names.insert(0, name);
            id = parent;
        }
        let area = [(TOP, Area::Tree), (HOLDING, Area::Holding)].into_iter().find(|it| it.0 == id);
        Ok(Some(Route { area: area.ok_or(Errno::STALE)?.1, path: names.join(&b'/') }))
    }
}
