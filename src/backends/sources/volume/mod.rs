//! A GlusterFS volume as a source.
//!
//! Each [`Brick`] of each replica [`set`] is [asked](asking) what is on its disk, and [`verdict`]
//! decides what the replies prove. What they cannot prove is asked of the mount.

mod asking;
mod client;
mod directories;
pub(crate) mod examine;
mod file;
mod given;
mod health;
mod member;
mod names;
mod open;
mod pair;
mod replicas;
mod seams;
mod set;
mod shards;
mod verdict;

use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use asking::only;
use health::Health;
pub(crate) use pair::Pair;
pub(crate) use seams::{Client, Clock, Glusterd};
use set::{Member, Set};

use crate::backends::gluster::brick::{Brick, CopyMetadata, Disk, Spares};
use crate::backends::remote::Host;
use crate::backends::{Ssh, VolumeName};
use crate::disk::Handle;
use crate::format::brick::{SHARD_GFID, sharded_file};
use crate::journal::{Live, Position};
use crate::mirror::{
    Answer, Body, Changes, Condition, Dirent, Hints, Inode, Kind, LogSettings, Node, Opener,
    Opening, ReplicaSet, Source, same_error,
};

/// A volume with the bricks that it had when it was opened. It needs root.
///
/// Once its bricks change, one comes back into reach, or a set has too few within reach, it must be
/// [opened again](Source::reopen).
pub struct GlusterSource(Arc<Volume>);

struct Volume {
    id: Uuid,
    name: Option<String>,
    /// How it was opened, unless that was by its bricks' paths.
    address: Option<(VolumeName, Ssh)>,
    sets: Vec<Set>,
    /// The other hosts that could be reached.
    hosts: Vec<Host>,
    /// `None` where the operator has listed the bricks.
    client: Option<Box<dyn Client>>,
    clock: Box<dyn Clock>,
    health: Health,
}

/// Whether the bricks' hash ranges leave no gap, so that every name has a brick to go to.
fn covers_all(layouts: &[Option<RangeInclusive<u32>>]) -> bool {
    let mut ranges: Vec<_> = layouts.iter().flatten().map(|it| (*it.start(), *it.end())).collect();
    ranges.sort_unstable();
    let extend = |next: u64, &(start, end): &(u32, u32)| {
        (u64::from(start) <= next).then_some(next.max(u64::from(end) + 1))
    };
    ranges.iter().try_fold(0, extend) == Some(1 << 32)
}

impl Volume {
    fn members(&self) -> impl Iterator<Item = &Member> {
        self.sets.iter().flat_map(|set| &set.members)
    }

    fn client(&self) -> io::Result<&dyn Client> {
        self.client.as_deref().ok_or_else(|| io::Error::other("it takes the mount; use --volume"))
    }

    /// Whether the mount may be asked although a replica gives an error for this inode. If that
    /// replica has a change that another has missed, the mount cannot read its blame either, and
    /// would serve the stale copy.
    fn can_spare_a_replica(&self, gfid: Uuid) -> bool {
        let replicated = self.sets.iter().filter(|set| set.members.len() > 1 && !set.is_dispersed);
        let blames_none = |(member, brick): (&Member, &dyn Brick)| {
            !member.is_late() && matches!(brick.may_blame(gfid), Ok(false))
        };
        self.client.is_some() && replicated.flat_map(Set::readable).all(blames_none)
    }

    /// With `features.ctime`, clients see the mtime in an xattr, and not that of the brick's file.
    fn use_client_time(&self, facts: &mut CopyMetadata) {
        if let Some(mtime) = facts.client_mtime.filter(|_| self.health.has_client_times()) {
            facts.attributes.mtime = mtime;
        }
    }
}

impl GlusterSource {
    /// The bricks whose hosts run a bricklog too old to report `security.*` xattrs and bitrot marks.
    pub(crate) fn outdated_bricks(&self) -> impl Iterator<Item = &Path> {
        let bricks = self.0.sets.iter().flat_map(Set::readable);
        bricks.filter(|(_, brick)| brick.is_outdated()).map(|(member, _)| &*member.name)
    }

    /// Whether `path` lies on a mount of this volume, where a mirror would copy its own copies.
    pub(crate) fn is_mounted_at(&self, path: &Path) -> bool {
        let existing = path.ancestors().find_map(|folder| Handle::top(folder).ok());
        let info = existing.and_then(|it| it.xattr(b"trusted.glusterfs.pathinfo").ok().flatten());
        let names = |info: &[u8], member: &Member| {
            // Compare the host too: on another host, the same path can be another volume's brick.
            let name = member.name.as_os_str().as_encoded_bytes();
            let colon = memchr::memmem::find(name, b":/").filter(|_| !member.name.is_absolute());
            let (host, path) = colon.map_or((&[][..], name), |at| (&name[..at], &name[at + 1..]));
            memchr::memmem::find(info, &[b"<POSIX(", path, b"):", host].concat()).is_some()
        };
        info.is_some_and(|info| self.0.members().any(|member| names(&info, member)))
    }
}

impl Source for GlusterSource {
    fn volume(&self) -> Uuid {
        self.0.id
    }

    fn name(&self) -> Option<String> {
        self.0.name.clone()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        let names = |set: &Set| set.members.iter().map(|member| member.name.clone()).collect();
        self.0
            .sets
            .iter()
            .map(|set| ReplicaSet { bricks: names(set), needed: set.needed })
            .collect()
    }

    fn probe(&self) -> io::Result<()> {
        self.0.probe()
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(match &self.0.address {
            Some((name, ssh)) => GlusterSource::named(name, ssh)?,
            None => GlusterSource::of_bricks(&Vec::from_iter(self.0.members().map(|it| &it.name)))?,
        })))
    }

    fn revision(&self) -> Option<u64> {
        self.0.health.revision()
    }

    fn condition(&self, brick: &Path) -> Condition {
        self.0.condition(brick)
    }

    fn log_settings(&self) -> Option<LogSettings> {
        self.0.health.log_settings()
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        let place_in = |set: &Set| set.members.iter().position(|it| it.name == brick);
        match self.0.sets.iter().find_map(|set| Some((place_in(set)?, set))) {
            Some((at, Set { members, spare_logs, .. })) => {
                members[at].brick().map(|it| it.log(position, spare_logs.clone())).transpose()
            }
            None => {
                // It has left the volume. If files left with it, its log does not tell of their loss.
                let disk = Disk::open_of(self.0.id, brick).ok().filter(|_| brick.is_absolute());
                let emptied = disk.filter(|disk| matches!(disk.holds_files(), Ok(false)));
                Ok(emptied.and_then(|disk| disk.log(position, Spares::default()).ok()))
            }
        }
    }

    fn has_trash(&self) -> bool {
        self.0.health.has_trash()
    }

    fn tells_security_xattrs(&self) -> bool {
        self.outdated_bricks().next().is_none()
    }

    /// `features.ctime` decides which of each inode's two mtimes clients see.
    fn outlook(&self) -> u64 {
        (!self.0.health.has_client_times()).into()
    }

    fn changed_at(&self, version: u128) -> Option<u64> {
        Some(version as u64 / 1_000_000_000)
    }

    fn renamed_since(&self, time: u64) -> io::Result<Vec<Uuid>> {
        let mut renamed = Vec::new();
        for set in &self.0.sets {
            let mut failure = None;
            let replies = set.readable().map(|(_, brick)| brick.renamed_since(time));
            let whole = replies.filter_map(|it| it.map_err(|error| failure = Some(error)).ok());
            let whole = Vec::from_iter(whole.take(set.needed));
            if whole.len() < set.needed {
                return Err(failure.unwrap_or_else(|| set.outage()));
            }
            renamed.extend(whole.into_iter().flatten());
        }
        Ok(renamed)
    }

    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer> {
        only(self.lookup_all(&[dirent], hints))
    }

    fn whole_of(&self, dirent: &Dirent) -> Option<Uuid> {
        let name = Some(&dirent.name).filter(|_| dirent.parent == SHARD_GFID)?;
        sharded_file(name)
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        only(self.claims_all(&[gfid]))
    }

    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        only(self.list_all(&[directory], hints))
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        self.open_all(&[Opening::of(node)], hints)(0)
    }

    fn lookup_all(&self, dirents: &[&Dirent], hints: Hints<'_>) -> Vec<io::Result<Answer>> {
        self.0.in_batches(dirents, |some| self.0.lookup(some, hints, &[]))
    }

    fn claims_all(&self, gfids: &[Uuid]) -> Vec<io::Result<Option<Vec<Dirent>>>> {
        self.0.in_batches(gfids, |some| self.0.claims(some))
    }

    fn list_all(
        &self,
        directories: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Vec<Vec<u8>>>>> {
        self.0.in_batches(directories, |some| self.0.list(some, hints))
    }

    fn open_all<'a>(&'a self, openings: &'a [Opening], hints: Hints<'a>) -> Opener<'a> {
        let (directories, files): (Vec<Opening>, Vec<_>) =
            openings.iter().partition(|it| it.node.kind == Kind::Directory);
        let directories: Vec<Uuid> = directories.iter().map(|it| it.node.gfid).collect();
        let all = self.0.in_batches(&directories, |some| self.0.directory_attributes(some, hints));
        let attributes: HashMap<Uuid, _> = directories.into_iter().zip(all).collect();
        let ahead = self.0.ask_ahead(&files);
        Box::new(move |at| {
            let node = openings[at].node;
            if node.kind != Kind::Directory {
                return self.0.open_file(node, &ahead);
            }
            let found = attributes[&node.gfid].as_ref().map_err(same_error)?;
            Ok(found.clone().map(|attributes| Inode { attributes, body: Body::Directory }))
        })
    }

    fn changes(
        &self,
        directories: &[Uuid],
        since: u64,
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Changes>>> {
        self.0.changes(directories, since, hints)
    }
}
