//! Looking up names in the tree that the bricks hold now, and walking it.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use uuid::Uuid;

use super::Bricks;
use super::disk::{BrickDirent, list_real, open_in};
use crate::atlas::AtlasError;
use crate::disk::Handle;
use crate::format::ROOT_GFID;
use crate::format::brick::is_internal;

impl Bricks {
    /// Whether some brick has something at a name.
    pub(crate) fn has(&mut self, parent: Uuid, name: &[u8]) -> Result<bool, AtlasError> {
        for disk in &mut self.disks {
            if disk.inode_number(parent, name).map_err(|error| disk.error(error))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The inode that is at a path below `base` now.
    pub(crate) fn gfid_at(
        &mut self,
        base: Uuid,
        names: &[Vec<u8>],
    ) -> Result<Option<Uuid>, AtlasError> {
        for disk in self.disks.iter_mut().filter(|_| !names.is_empty()) {
            if let Some(gfid) = disk.gfid_at(base, names).map_err(|error| disk.error(error))? {
                return Ok(Some(gfid));
            }
        }
        Ok(None)
    }

    /// Calls `visit` with the path of everything below a directory, once, parents first.
    pub(crate) fn walk(
        &mut self,
        top: Uuid,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), AtlasError> {
        type Copies = Rc<Vec<(usize, Handle)>>;
        let mut copies = Vec::new();
        for (number, disk) in self.disks.iter_mut().enumerate() {
            let found = disk.directory(top).map_err(|error| disk.error(error))?;
            copies.extend(found.map(|(directory, _)| (number, directory)));
        }
        // Each entry has the parent's open directory on each brick, the length of the parent's
        // path, the name, and whether it is a directory.
        let mut pending: Vec<(Copies, usize, Vec<u8>, bool)> = Vec::new();
        let (mut entered, mut path) = (Some(Rc::new(copies)), Vec::new());
        loop {
            if let Some(copies) = entered.take() {
                let mut names = BTreeMap::new();
                for (number, directory) in copies.iter() {
                    let listed =
                        list_real(directory).map_err(|it| self.disks[*number].error(it))?;
                    for BrickDirent { name, is_directory, .. } in listed {
                        *names.entry(name).or_default() |= is_directory;
                    }
                }
                names.retain(|name, _| !(top == ROOT_GFID && path.is_empty() && is_internal(name)));
                let names = names.into_iter().rev();
                pending.extend(names.map(|(name, it)| (copies.clone(), path.len(), name, it)));
            }
            let Some((parents, length, name, is_directory)) = pending.pop() else { return Ok(()) };
            path.truncate(length);
            path.extend_from_slice(&name);
            visit(&path)?;
            if is_directory {
                let mut copies = Vec::new();
                for &(number, ref parent) in parents.iter() {
                    let copy = open_in(parent, &name).map_err(|it| self.disks[number].error(it))?;
                    copies.extend(copy.map(|directory| (number, directory)));
                }
                entered = Some(Rc::new(copies));
                path.push(b'/');
            }
        }
    }
}
