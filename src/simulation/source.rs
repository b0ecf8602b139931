//! The real `GlusterSource`, over the model's bricks.
//!
//! This adds only calls that fail as a whole, bricks that have left, and the sabotages of a source.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::backends::GlusterSource;
use crate::backends::gluster::glusterd::ListedBrick;
use crate::journal::{Live, Position};
use crate::mirror::{
    Answer, Body, Changes, Condition, Dirent, Hints, Inode, LogSettings, Node, Opener, Opening,
    ReplicaSet, Source,
};
use rustix::io::Errno;
use uuid::Uuid;

use super::disk::ModelDisk;
use super::world::{Sabotage, World};

pub struct ModelSource {
    world: World,
    real: GlusterSource,
}

impl World {
    pub fn source(&self) -> Arc<ModelSource> {
        Arc::new(ModelSource { world: self.clone(), real: self.open_volume() })
    }

    pub fn open_volume(&self) -> GlusterSource {
        let open = |listed: &ListedBrick| {
            let state = self.state();
            let brick = state.volume.bricks.iter().find(|it| it.id() == listed.id).unwrap();
            let disk = ModelDisk { world: self.clone(), serial: brick.serial };
            if brick.is_cut_off { Err("out of reach".into()) } else { Ok(Arc::new(disk) as _) }
        };
        // A set that is down goes down just after the opening, which so cannot fail.
        let down_set = self.state().down_set.take();
        let source = GlusterSource::over(Box::new(self.clone()), open, self.clone(), self.clone());
        self.state().down_set = down_set;
        source.unwrap()
    }

    /// One of these bricks whose host can be reached.
    fn any_in_reach(&self, names: &[&Path]) -> Option<PathBuf> {
        let state = self.state();
        let in_reach = state.volume.bricks.iter().filter(|it| !it.is_cut_off);
        in_reach.map(|it| it.name()).find(|name| names.contains(&&**name))
    }
}

impl ModelSource {
    /// Replicas hide most errors of single bricks, so a call can also fail as a whole.
    fn enter(&self) -> io::Result<&GlusterSource> {
        drop(self.world.enter()?);
        Ok(&self.real)
    }

    /// The same for a batch, of which any result can fail.
    fn each<T>(&self, results: Vec<io::Result<T>>) -> Vec<io::Result<T>> {
        results.into_iter().map(|result| self.enter().and(result)).collect()
    }

    fn has(&self, sabotage: Sabotage) -> bool {
        self.world.state().sabotage == Some(sabotage)
    }
}

impl Source for ModelSource {
    fn volume(&self) -> Uuid {
        self.real.volume()
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Source>>> {
        Ok(Some(self.world.source()))
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        let mut sets = self.real.replica_sets();
        if self.has(Sabotage::NoQuorum) {
            sets.iter_mut().for_each(|set| set.needed = 1);
        }
        sets
    }

    fn probe(&self) -> io::Result<()> {
        self.world.state().volume.just_moved.clear();
        if self.world.state().is_crashed {
            return Err(Errno::NOTCONN.into());
        }
        let source = &self.real;
        source.watch(|unopened| self.world.any_in_reach(unopened));
        source.probe()
    }

    fn revision(&self) -> Option<u64> {
        self.real.revision().filter(|_| self.world.state().volume.has_revision)
    }

    fn condition(&self, brick: &Path) -> Condition {
        self.real.condition(brick)
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        let (source, drains_all) = (&self.real, self.has(Sabotage::DrainOnly));
        // The real source looks for a brick that has left on this host's own disks.
        if let Some((departed, is_emptied)) =
            self.world.state().volume.departed.iter().find(|(it, _)| it.name() == brick)
        {
            return Ok((*is_emptied || drains_all).then(|| departed.tail(position)));
        }
        if self.has(Sabotage::NoQuorum)
            && source.replica_sets().iter().all(|set| set.bricks[0] != brick)
        {
            return Ok(None);
        }
        source.log(brick, position)
    }

    fn log_settings(&self) -> Option<LogSettings> {
        self.real.log_settings()
    }

    fn has_trash(&self) -> bool {
        self.real.has_trash()
    }

    fn tells_security_xattrs(&self) -> bool {
        self.real.tells_security_xattrs()
    }

    fn outlook(&self) -> u64 {
        self.real.outlook()
    }

    fn now(&self) -> u64 {
        self.world.state().volume.clock
    }

    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer> {
        self.enter()?.lookup(dirent, hints)
    }

    fn whole_of(&self, dirent: &Dirent) -> Option<Uuid> {
        self.real.whole_of(dirent)
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        self.enter()?.claims(gfid)
    }

    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        self.enter()?.list(directory, hints)
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        self.open_all(&[Opening::of(node)], hints)(0)
    }

    fn lookup_all(&self, dirents: &[&Dirent], hints: Hints<'_>) -> Vec<io::Result<Answer>> {
        self.each(self.real.lookup_all(dirents, hints))
    }

    fn claims_all(&self, gfids: &[Uuid]) -> Vec<io::Result<Option<Vec<Dirent>>>> {
        self.each(self.real.claims_all(gfids))
    }

    fn list_all(
        &self,
        directories: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Vec<Vec<u8>>>>> {
        self.each(self.real.list_all(directories, hints))
    }

    fn open_all<'a>(&'a self, openings: &'a [Opening], hints: Hints<'a>) -> Opener<'a> {
        let open = self.real.open_all(openings, hints);
        Box::new(move |at| {
            let mut inode = self.enter().and_then(|_| open(at))?;
            if let Some(Inode { body: Body::File { size, version, .. }, .. }) = &mut inode
                && self.has(Sabotage::TrustSize)
            {
                *version = Some((*size).into());
            }
            Ok(inode)
        })
    }

    fn changes(
        &self,
        directories: &[Uuid],
        since: u64,
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Changes>>> {
        self.each(self.real.changes(directories, since, hints))
    }
}
