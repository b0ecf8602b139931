//! Names and directories: gathering the replies of every set's bricks, for [`verdict`] to judge.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use hashbrown::HashSet;
use uuid::Uuid;

use super::Volume;
use super::set::{Replies, is_disk_error};
use super::verdict::name::NameVerdict;
use super::verdict::{self, Presence, directory, name, presence};
use crate::backends::gluster::brick::{Brick, CopyMetadata, DirectoryQuery, DirectoryReply};
use crate::format::ROOT_GFID;
use crate::format::brick::is_heal_folder;
use crate::mirror::{Answer, Attributes, Dirent, Hints, raced};

/// A directory is made, renamed and removed on one set after another. If only some sets have it, the
/// second pass waits this long, so that it does not meet the same operation half done.
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(20);

impl Volume {
    /// Asks every brick about a directory, and fails unless a quorum of each set replies. `unpack`
    /// takes what was wanted out of a reply.
    ///
    /// A brick cannot find a directory if that, or one above it, has lost its handle. It is then told
    /// where the other bricks and `hints` say that it is, and all are asked again.
    fn ask_directory<T>(
        &self,
        directory: Uuid,
        hints: Hints<'_>,
        want: &DirectoryQuery,
        unpack: impl Fn(DirectoryReply) -> Option<T>,
    ) -> io::Result<Vec<Replies<'_, T>>> {
        let (mut places, mut traced) = (Vec::new(), HashSet::new());
        loop {
            let mut lost = Vec::new();
            let mut ask = |brick: &dyn Brick| match brick.look_in(directory, &places, want)? {
                DirectoryReply::Lost(gfids) => {
                    lost.extend(gfids);
                    Ok(None)
                }
                reply => unpack(reply)
                    .map(Some)
                    .ok_or_else(|| io::Error::other("a brick has answered another question")),
            };
            let sets = self.sets.iter().map(|set| set.ask(&mut ask)?.require_quorum());
            let sets = sets.collect::<io::Result<_>>()?;
            let count = places.len();
            for gfid in lost.into_iter().filter(|&gfid| traced.insert(gfid)) {
                places.extend(self.places_of(gfid, hints)?.into_iter().map(|it| (gfid, it)));
            }
            if places.len() == count {
                return Ok(sets);
            }
        }
    }

    fn directory_copies(
        &self,
        directory: Uuid,
        hints: Hints<'_>,
    ) -> io::Result<Vec<Replies<'_, CopyMetadata>>> {
        self.ask_directory(directory, hints, &DirectoryQuery::CopyMetadata, |reply| {
            let DirectoryReply::CopyMetadata(mut facts) = reply else { return None };
            self.use_client_time(&mut facts);
            Some(*facts)
        })
    }

    /// Every name that a brick or a hint gives an inode. Any of them may be stale.
    pub(super) fn places_of(&self, gfid: Uuid, hints: Hints<'_>) -> io::Result<BTreeSet<Dirent>> {
        let mut places = BTreeSet::from_iter(hints(gfid));
        for set in &self.sets {
            let traces = set.ask(|brick| brick.trace(gfid))?.require_quorum()?;
            places.extend(traces.into_values().flat_map(|trace| trace.names));
        }
        Ok(places)
    }

    /// Whether an inode exists. Where too few bricks have it to tell, it does if one of its names
    /// leads to it.
    ///
    /// `checking` has the directories for which this is already being asked further up the stack.
    /// Stale replicas can put two directories inside each other, and it would never end.
    fn exists(
        &self,
        gfid: Uuid,
        presence: Presence,
        hints: Hints<'_>,
        checking: &[Uuid],
    ) -> io::Result<bool> {
        match presence {
            Presence::Proven => return Ok(true),
            Presence::Missing => return Ok(false),
            _ if gfid == ROOT_GFID => return Ok(true),
            _ if checking.contains(&gfid) => return Ok(false),
            Presence::Disputed | Presence::Undecided => {}
        }
        let checking = [checking, &[gfid]].concat();
        for place in self.places_of(gfid, hints)? {
            let answer = self.lookup(&place, hints, &checking)?;
            if matches!(answer, Answer::Present(node) if node.gfid == gfid) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if the directory that `sets` replied about does not exist. Replicas that have missed
    /// its removal still have it, with all of its old names.
    fn if_exists<'a, T>(
        &self,
        directory: Uuid,
        sets: Vec<Replies<'a, T>>,
        hints: Hints<'_>,
        checking: &[Uuid],
    ) -> io::Result<Option<Vec<Replies<'a, T>>>> {
        Ok(self.exists(directory, presence(&sets, |_| true), hints, checking)?.then_some(sets))
    }

    /// Whether this is the folder where self-heal puts inodes aside, or a name in it. Each replica
    /// has its own, and clients do not see it.
    fn belongs_to_self_heal(&self, dirent: &Dirent) -> bool {
        let mut folder = *self.id.as_bytes();
        folder[0] ^= 1;
        dirent.parent == Uuid::from_bytes(folder)
            || (dirent.parent == ROOT_GFID && is_heal_folder(&dirent.name))
    }

    /// What is at a name. `checking` is empty unless [`Self::exists`] asks.
    pub(super) fn lookup(
        &self,
        dirent: &Dirent,
        hints: Hints<'_>,
        checking: &[Uuid],
    ) -> io::Result<Answer> {
        let parent = dirent.parent;
        if self.belongs_to_self_heal(dirent) {
            return Ok(if parent == ROOT_GFID { Answer::Absent } else { Answer::NoParent });
        }
        let (want, mut pass) = (DirectoryQuery::Entry(dirent.name.clone()), 1);
        let unpack =
            |reply| if let DirectoryReply::Entry(entry) = reply { Some(entry) } else { None };
        let doubt = loop {
            let sets = self.ask_directory(parent, hints, &want, unpack);
            let sets = match sets.and_then(|sets| self.if_exists(parent, sets, hints, checking)) {
                Ok(Some(sets)) => sets,
                Ok(None) => return Ok(Answer::NoParent),
                Err(error) if is_disk_error(&error) && self.can_spare_a_replica(parent) => {
                    break error;
                }
                Err(error) => return Err(error),
            };
            let mut verdict = name::judge(dirent, pass, &sets, &[]);
            if verdict == NameVerdict::ReplicasDiffer {
                verdict = name::judge(dirent, pass, &sets, &self.directory_copies(parent, hints)?);
            }
            match verdict {
                NameVerdict::Present(node) => return Ok(Answer::Present(node)),
                NameVerdict::Absent => return Ok(Answer::Absent),
                NameVerdict::AskAgain => pass += 1,
                NameVerdict::ReplicasDiffer => {
                    break raced("its replicas differ, and no heal has settled it");
                }
                NameVerdict::SetsDiffer => {
                    break raced("the bricks have different files under this name");
                }
                NameVerdict::NoGfid => {
                    return Err(raced("it has no GFID yet; `stat` it through a mount"));
                }
            }
            if is_on_some_sets_only(&sets) {
                self.clock.sleep(PAUSE_BETWEEN_PASSES);
            }
        };
        // The mount can show that a name is there, but not that it is gone: it also says ENOENT for
        // the names on a brick that is down.
        let node = self.client.as_ref().map_or(Ok(None), |client| client.lookup(dirent))?;
        node.map(Answer::Present).ok_or(doubt)
    }

    /// The names that an inode claims, or `None` if it is gone.
    pub(super) fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        for _ in 0..verdict::passes(self.sets.len()) {
            let sets = self.sets.iter().map(|set| set.ask(|brick| brick.trace(gfid)));
            let mut sets = sets.collect::<io::Result<Vec<_>>>()?;
            let presence = presence(&sets, |trace| trace.is_alive);
            let is_found = presence != Presence::Missing;
            let failure = sets.iter_mut().find_map(|traces| traces.failure.take());
            let traces = sets.into_iter().flat_map(Replies::into_values);
            let mut names: BTreeSet<_> = traces.flat_map(|trace| trace.names).collect();
            // Without a quorum, nothing proves that it is gone. Names that were found can be passed
            // on all the same, since the caller looks each of them up.
            if let Some(failure) = failure {
                return is_found.then(|| Some(names.into_iter().collect())).ok_or(failure);
            }
            if !names.is_empty() && names.iter().all(|name| self.belongs_to_self_heal(name)) {
                return Ok(None);
            }
            if is_found && names.is_empty() {
                names.extend(self.shard_with(gfid)?);
            }
            // A file that lives can claim no name, or only stale ones, or one in a directory that has
            // lost its handle. To say that it is gone would let the mirror drop its last copy.
            let must_keep = presence == Presence::Undecided || (is_found && names.is_empty());
            if must_keep || self.exists(gfid, presence, &|_| None, &[])? {
                return Ok(Some(names.into_iter().collect()));
            }
        }
        Ok(None)
    }

    /// The names in a directory, or `None` if it cannot be found.
    pub(super) fn list(&self, gfid: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        let (mut names, mut must_pause) = (BTreeSet::new(), false);
        let unpack =
            |reply| if let DirectoryReply::Names(names) = reply { Some(names) } else { None };
        for _ in 0..verdict::passes(self.sets.len()) {
            if must_pause {
                self.clock.sleep(PAUSE_BETWEEN_PASSES);
            }
            let sets = self.ask_directory(gfid, hints, &DirectoryQuery::Names, unpack)?;
            let Some(sets) = self.if_exists(gfid, sets, hints, &[])? else { return Ok(None) };
            must_pause = is_on_some_sets_only(&sets);
            names.extend(directory::names(gfid, sets));
        }
        Ok(Some(names.into_iter().collect()))
    }

    pub(super) fn directory_attributes(
        &self,
        gfid: Uuid,
        hints: Hints<'_>,
    ) -> io::Result<Option<Attributes>> {
        let ask_mount = || self.client()?.directory_attributes(gfid);
        let sets = self.directory_copies(gfid, hints);
        match sets.and_then(|sets| self.if_exists(gfid, sets, hints, &[])) {
            Ok(Some(sets)) => {
                directory::attributes(&sets).map_or_else(ask_mount, |it| Ok(Some(it)))
            }
            Ok(None) => Ok(None),
            Err(error) if is_disk_error(&error) && self.can_spare_a_replica(gfid) => {
                ask_mount()?.map(Some).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }
}

fn is_on_some_sets_only<T>(directory: &[Replies<'_, T>]) -> bool {
    directory.iter().any(|replies| replies.bricks.is_empty())
}
