//! One directory of a volume, shown as if it were the top.
//!
//! The rest of the volume seems to hang below that, in a directory which is always excluded. So a
//! rename across the edge is one into or out of an excluded directory, and needs no code of its own.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::{
    Answer, Changes, Condition, Dirent, Hints, Inode, Kind, LogSettings, Node, Opener, Opening,
    ReplicaSet, Source, derived_id,
};
use crate::format::{Escaped, ROOT_GFID};
use crate::journal::{Live, Position};

/// Stands for the volume's real top.
pub(super) const OUTSIDE_GFID: Uuid = Uuid::from_u128(0x5c0a_11d7_63f2_4b0e_9a41_7e6d_0b5e_c7e1);
const OUTSIDE_NAME: &str = ".outside-5c0a11d7-63f2-4b0e-9a41-7e6d0b5ec7e1";
/// How often the path is looked up again. Answers stay true meanwhile, since they go by GFID.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Subtree {
    whole: Arc<dyn Source>,
    path: Vec<u8>,
    /// The directories on the way, and their names. The last is the subtree's top.
    way: Vec<(Uuid, Dirent)>,
    top: Uuid,
    checked_at: Mutex<Instant>,
}

fn way_to(whole: &dyn Source, path: &[u8]) -> io::Result<Vec<(Uuid, Dirent)>> {
    let mut way: Vec<(Uuid, Dirent)> = Vec::new();
    for name in path.split(|&byte| byte == b'/') {
        let dirent = Dirent::new(way.last().map_or(ROOT_GFID, |it| it.0), name);
        let hints = |gfid| way.iter().find(|it| it.0 == gfid).map(|it| it.1.clone());
        let Answer::Present(Node { gfid, kind: Kind::Directory }) =
            whole.lookup(&dirent, &hints)?
        else {
            return Err(io::Error::other(format!(
                "--subdir: the volume has no directory `{}`",
                Escaped(path)
            )));
        };
        way.push((gfid, dirent));
    }
    Ok(way)
}

fn outside() -> Dirent {
    Dirent::new(ROOT_GFID, OUTSIDE_NAME)
}

impl Subtree {
    /// `path` is names joined by `/`.
    pub fn open(whole: Arc<dyn Source>, path: &[u8]) -> io::Result<Self> {
        let way = way_to(&*whole, path)?;
        let top = way.last().map_or(ROOT_GFID, |it| it.0);
        Ok(Subtree { whole, path: path.into(), way, top, checked_at: Instant::now().into() })
    }

    fn real(&self, gfid: Uuid) -> Uuid {
        match gfid {
            ROOT_GFID => self.top,
            OUTSIDE_GFID => ROOT_GFID,
            other => other,
        }
    }

    fn real_name(&self, dirent: &Dirent) -> Dirent {
        Dirent::new(self.real(dirent.parent), &dirent.name[..])
    }

    fn shown_name(&self, dirent: Dirent) -> Dirent {
        Dirent { parent: self.alias(dirent.parent), ..dirent }
    }

    fn real_hint(&self, hints: Hints<'_>, gfid: Uuid) -> Option<Dirent> {
        let on_way = self.way.iter().find(|it| it.0 == gfid).map(|it| it.1.clone());
        on_way.or_else(|| hints(gfid).map(|it| self.real_name(&it)))
    }

    fn all_real(&self, gfids: &[Uuid]) -> Vec<Uuid> {
        gfids.iter().map(|&gfid| self.real(gfid)).collect()
    }
}

fn only<T>(mut all: Vec<io::Result<T>>) -> io::Result<T> {
    all.pop().unwrap_or_else(|| Err(io::Error::other("the source gave no answer")))
}

#[deny(clippy::missing_trait_methods)]
impl Source for Subtree {
    /// Each subtree passes for a volume of its own, so that their mirrors and states cannot be mixed up.
    fn volume(&self) -> Uuid {
        derived_id(self.whole.volume(), &self.path)
    }

    fn name(&self) -> Option<String> {
        self.whole.name()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        self.whole.replica_sets()
    }

    fn probe(&self) -> io::Result<()> {
        self.whole.probe()?;
        let mut checked_at = self.checked_at.lock().unwrap_or_else(PoisonError::into_inner);
        if checked_at.elapsed() >= CHECK_INTERVAL {
            if way_to(&*self.whole, &self.path)? != self.way {
                return Err(io::Error::other("--subdir: another directory has that path now"));
            }
            *checked_at = Instant::now();
        }
        Ok(())
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Source>>> {
        let whole = self.whole.reopen()?.unwrap_or_else(|| self.whole.clone());
        Ok(Some(Arc::new(Subtree::open(whole, &self.path)?)))
    }

    fn revision(&self) -> Option<u64> {
        self.whole.revision()
    }

    fn condition(&self, brick: &Path) -> Condition {
        self.whole.condition(brick)
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        self.whole.log(brick, position)
    }

    fn log_settings(&self) -> Option<LogSettings> {
        self.whole.log_settings()
    }

    fn has_trash(&self) -> bool {
        self.whole.has_trash()
    }

    fn tells_security_xattrs(&self) -> bool {
        self.whole.tells_security_xattrs()
    }

    /// With another directory at the path, the trees have to be compared.
    fn outlook(&self) -> u64 {
        self.whole.outlook() ^ self.top.as_u64_pair().1
    }

    fn now(&self) -> u64 {
        self.whole.now()
    }

    fn changed_at(&self, version: u128) -> Option<u64> {
        self.whole.changed_at(version)
    }

    fn alias(&self, gfid: Uuid) -> Uuid {
        match gfid {
            ROOT_GFID => OUTSIDE_GFID,
            _ if gfid == self.top => ROOT_GFID,
            other => other,
        }
    }

    fn renamed_since(&self, time: u64) -> io::Result<Vec<Uuid>> {
        let renamed = self.whole.renamed_since(time)?.into_iter();
        Ok(renamed
            .map(|gfid| if self.way.iter().any(|it| it.0 == gfid) { ROOT_GFID } else { gfid })
            .collect())
    }

    fn whole_of(&self, dirent: &Dirent) -> Option<Uuid> {
        self.whole.whole_of(dirent)
    }

    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer> {
        only(self.lookup_all(&[dirent], hints))
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        only(self.claims_all(&[gfid]))
    }

    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        only(self.list_all(&[directory], hints))
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        self.whole
            .open(Node { gfid: self.real(node.gfid), ..node }, &|it| self.real_hint(hints, it))
    }

    fn lookup_all(&self, dirents: &[&Dirent], hints: Hints<'_>) -> Vec<io::Result<Answer>> {
        let real = Vec::from_iter(dirents.iter().map(|it| self.real_name(it)));
        let answers =
            self.whole.lookup_all(&Vec::from_iter(&real), &|it| self.real_hint(hints, it));
        let outside = outside();
        let shown = |(dirent, answer): (&&Dirent, io::Result<Answer>)| match answer {
            _ if **dirent == outside => {
                Ok(Answer::Present(Node { gfid: OUTSIDE_GFID, kind: Kind::Directory }))
            }
            Ok(Answer::Present(node)) if node.gfid == self.top => Ok(Answer::Absent),
            answer => answer,
        };
        dirents.iter().zip(answers).map(shown).collect()
    }

    fn claims_all(&self, gfids: &[Uuid]) -> Vec<io::Result<Option<Vec<Dirent>>>> {
        let shown = |(&gfid, claims): (&Uuid, io::Result<Option<Vec<Dirent>>>)| match gfid {
            OUTSIDE_GFID => Ok(Some(vec![outside()])),
            _ => Ok(claims?.map(|names| names.into_iter().map(|it| self.shown_name(it)).collect())),
        };
        gfids.iter().zip(self.whole.claims_all(gfids)).map(shown).collect()
    }

    fn list_all(
        &self,
        directories: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Vec<Vec<u8>>>>> {
        self.whole.list_all(&self.all_real(directories), &|it| self.real_hint(hints, it))
    }

    /// Directories are opened one by one, since only they need their GFIDs and hints translated.
    fn open_all<'a>(&'a self, openings: &'a [Opening], hints: Hints<'a>) -> Opener<'a> {
        match openings.iter().all(|it| it.node.kind != Kind::Directory) {
            true => self.whole.open_all(openings, &|_| None),
            false => Box::new(move |at| self.open(openings[at].node, hints)),
        }
    }

    fn changes(
        &self,
        directories: &[Uuid],
        since: u64,
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Changes>>> {
        let hints = |gfid| self.real_hint(hints, gfid);
        let shown = |(&directory, changes): (&Uuid, io::Result<Option<Changes>>)| {
            let Some(Changes { is_changed, names }) = changes? else { return Ok(None) };
            let mut names = Vec::from_iter(names.into_iter().map(|it| self.shown_name(it)));
            // Only the real top tells of shards.
            if directory == ROOT_GFID {
                let of_top =
                    only(self.whole.changes(&[ROOT_GFID], since, &hints))?.unwrap_or_default();
                names.extend(of_top.names.into_iter().filter(|it| self.whole_of(it).is_some()));
            }
            Ok(Some(Changes { is_changed, names }))
        };
        directories
            .iter()
            .zip(self.whole.changes(&self.all_real(directories), since, &hints))
            .map(shown)
            .collect()
    }
}
