//! Bricks that the operator lists: they must be the whole of a volume that needs no mount.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crate::backends::gluster::brick::Disk;
use crate::backends::gluster::brick::xattrs::{PENDING_PREFIX, layout};
use crate::backends::gluster::glusterd::Description;
use crate::backends::posix::refusal;
use crate::disk::brick::open_handle;
use crate::format::Escaped;
use crate::format::brick::SHARD_GFID;

pub(super) struct GivenBricks {
    pub disks: Vec<Arc<Disk>>,
}

impl GivenBricks {
    pub fn open(paths: &[impl AsRef<Path>]) -> io::Result<Self> {
        let mut disks: Vec<Arc<Disk>> = Vec::new();
        for path in paths {
            let disk = Disk::open(path.as_ref())?;
            if let Some(other) = disks.iter().find(|other| other.volume != disk.volume) {
                let why =
                    format!("it belongs to another volume than {}", Escaped::path(&other.path));
                return Err(refusal(&disk.path, why));
            }
            if disks.iter().any(|other| other.path == disk.path) {
                return Err(refusal(&disk.path, "the brick is given twice"));
            }
            disks.push(disk.into());
        }
        if disks.is_empty() {
            return Err(io::Error::other("no brick was given"));
        }
        Ok(GivenBricks { disks })
    }

    /// Fails unless these bricks are still the whole volume. `known` is glusterd's description of it,
    /// if this host has one.
    pub fn check(&self, name: Option<&str>, known: Option<&Description>) -> io::Result<()> {
        let first = &self.disks[0].path;
        if let Some(kind) = self.kind_that_needs_mount(known)? {
            let name = name.unwrap_or("NAME");
            return Err(refusal(
                first,
                format_args!(
                    "the volume is {kind}, so its bricks alone cannot be trusted to hold its \
                     files; use --volume {name} in place of --brick"
                ),
            ));
        }
        let Some(known) = known else { return self.check_layouts() };
        let (count, given) = (known.shape.bricks.len(), self.disks.len());
        if count != given {
            let why = format!("give the whole volume: it has {count} bricks, not {given}");
            return Err(refusal(first, why));
        }
        // A brick that has been removed from the volume keeps the volume's ID. If it were given in
        // place of a current one, that one's files would seem to have been deleted.
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let listed: Vec<_> =
            known.shape.bricks.iter().filter_map(|it| identity(it.path.as_ref())).collect();
        let is_listed = |path| identity(path).is_some_and(|it| listed.contains(&it));
        match self.disks.iter().find(|disk| !is_listed(&disk.path)) {
            None => Ok(()),
            // The bricks are seen under other paths here, as in a container.
            Some(_) if listed.is_empty() => self.check_layouts(),
            Some(other) => Err(refusal(&other.path, "the brick is no longer part of the volume")),
        }
    }

    fn kind_that_needs_mount(&self, known: Option<&Description>) -> io::Result<Option<&str>> {
        let mut kinds = Vec::new();
        if let Some(Description { shape, is_sharded, .. }) = known {
            kinds.push((shape.is_dispersed, "dispersed"));
            kinds.extend([(shape.set_size > 1, "replicated"), (*is_sharded, "sharded")]);
        }
        for disk in &self.disks {
            // Files stay in shards after the option is switched off.
            kinds.push((open_handle(&disk.top, SHARD_GFID)?.is_some(), "sharded"));
            if known.is_none() {
                let names = disk.top.xattr_names()?;
                let has = |prefix: &str| names.iter().any(|it| it.starts_with(prefix.as_bytes()));
                kinds.push((has("trusted.ec."), "dispersed"));
                kinds.push((has(PENDING_PREFIX), "replicated"));
                let is_bare = self.disks.len() > 1 && self.layouts()?.is_empty();
                kinds.push((is_bare, "replicated, or has never been mounted"));
            }
        }
        Ok(kinds.into_iter().find(|&(applies, _)| applies).map(|(_, kind)| kind))
    }

    fn layouts(&self) -> io::Result<Vec<Option<std::ops::RangeInclusive<u32>>>> {
        self.disks.iter().filter_map(|disk| layout(&disk.top).transpose()).collect()
    }

    /// Each brick takes a range of the names' hashes, so a gap means that one was not given. A volume
    /// of a single brick has no layout.
    fn check_layouts(&self) -> io::Result<()> {
        let layouts = self.layouts()?;
        let hashes =
            layouts.iter().flatten().map(|it| u64::from(it.end().wrapping_sub(*it.start())) + 1);
        if layouts.is_empty() || (hashes.sum::<u64>() == 1 << 32 && super::covers_all(&layouts)) {
            return Ok(());
        }
        let why = "the bricks given are not the whole volume: their hash ranges do not add up";
        Err(refusal(&self.disks[0].path, why))
    }
}
