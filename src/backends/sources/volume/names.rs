//! What is at a name, and which names an inode has: gathering the replies for [`verdict`] to judge.

use std::collections::BTreeSet;
use std::io;

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::Volume;
use super::asking::{Sets, in_passes, misfit, only};
use super::directories::{Inside, parts};
use super::set::{Replies, is_disk_error};
use super::verdict::name::{self, NameVerdict, Pass};
use super::verdict::{self, Presence, presence};
use crate::backends::gluster::brick::{
    Batch, CopyMetadata, DirectoryQuery, DirectoryReply, HandleInfo, Question, Reply,
};
use crate::format::ROOT_GFID;
use crate::format::brick::is_heal_folder;
use crate::mirror::{Answer, Dirent, Hints, raced, same_error};

/// Directories' copies, which tell who is blamed. Each is fetched once a pass, if replicas differ.
type Blame<'a> = HashMap<Uuid, io::Result<Sets<'a, CopyMetadata>>>;

impl Volume {
    fn traces(&self, gfids: impl Iterator<Item = Uuid>) -> Vec<io::Result<Sets<'_, HandleInfo>>> {
        let unpack = |_, reply| if let Reply::Trace(it) = reply { Ok(it) } else { Err(misfit()) };
        self.ask(&Batch::of(gfids.map(Question::Trace)), unpack)
    }

    /// Every name that a brick or a hint gives each inode. Any of them may be stale.
    pub(super) fn places_of_all(
        &self,
        gfids: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<BTreeSet<Dirent>>> {
        let traces = self.traces(gfids.iter().copied()).into_iter().zip(gfids);
        let places = traces.map(|(sets, &gfid)| {
            let mut places = BTreeSet::from_iter(hints(gfid));
            for traces in sets? {
                places.extend(traces.require_quorum()?.into_values().flat_map(|it| it.names));
            }
            Ok(places)
        });
        places.collect()
    }

    pub(super) fn places_of(&self, gfid: Uuid, hints: Hints<'_>) -> io::Result<BTreeSet<Dirent>> {
        only(self.places_of_all(&[gfid], hints))
    }

    /// Whether an inode exists. Where too few bricks have it to tell, it does if one of its names
    /// leads to it.
    ///
    /// `checking` has the directories for which this is already being asked further up the stack.
    /// Stale replicas can put two directories inside each other, and it would never end.
    pub(super) fn exists(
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
            let answer = only(self.lookup(&[&place], hints, &checking))?;
            if matches!(answer, Answer::Present(node) if node.gfid == gfid) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether this is the folder where self-heal puts inodes aside, or a name in it. Each replica
    /// has its own, and clients do not see it.
    fn belongs_to_self_heal(&self, dirent: &Dirent) -> bool {
        let mut folder = *self.id.as_bytes();
        folder[0] ^= 1;
        dirent.parent == Uuid::from_bytes(folder)
            || (dirent.parent == ROOT_GFID && is_heal_folder(&dirent.name))
    }

    /// What is at each name. `checking` is empty unless [`Self::exists`] asks.
    pub(super) fn lookup(
        &self,
        dirents: &[&Dirent],
        hints: Hints<'_>,
        checking: &[Uuid],
    ) -> Vec<io::Result<Answer>> {
        let mut must_pause = HashSet::new();
        in_passes(dirents, |pass, dirents| {
            let wants =
                dirents.iter().map(|it| (it.parent, DirectoryQuery::Entry(it.name.clone())));
            let replies = self.look_inside(wants, hints, checking, &mut must_pause);
            let mut blame = Blame::new();
            let answers = replies.into_iter().zip(dirents).map(|(sets, dirent)| match sets {
                _ if self.belongs_to_self_heal(dirent) && dirent.parent == ROOT_GFID => {
                    Ok(Some(Answer::Absent))
                }
                _ if self.belongs_to_self_heal(dirent) => Ok(Some(Answer::NoParent)),
                Ok(None) => Ok(Some(Answer::NoParent)),
                Ok(Some(sets)) => self.judge_name(dirent, pass, sets, hints, &mut blame),
                Err(error) if is_disk_error(&error) && self.can_spare_a_replica(dirent.parent) => {
                    self.lookup_through_mount(dirent, error).map(Some)
                }
                Err(error) => Err(error),
            });
            answers.map(Result::transpose).collect()
        })
    }

    /// `None` if it takes another pass.
    fn judge_name<'a>(
        &'a self,
        dirent: &Dirent,
        pass: usize,
        sets: Inside<'a>,
        hints: Hints<'_>,
        blame: &mut Blame<'a>,
    ) -> io::Result<Option<Answer>> {
        let mut pass = Pass { number: pass, sees_link_file: false };
        let sets = parts(sets, |reply| match reply {
            DirectoryReply::Entry(entry) => Some(entry),
            DirectoryReply::LinkFile => {
                pass.sees_link_file = true;
                Some(None)
            }
            _ => None,
        })?;
        let mut verdict = name::judge(dirent, pass, &sets, &[]);
        if verdict == NameVerdict::ReplicasDiffer {
            let fetch = || self.directory_copies(dirent.parent, hints);
            let copies = blame.entry(dirent.parent).or_insert_with(fetch);
            verdict = name::judge(dirent, pass, &sets, copies.as_ref().map_err(same_error)?);
        }
        let doubt = match verdict {
            NameVerdict::Present(node) => return Ok(Some(Answer::Present(node))),
            NameVerdict::Absent => return Ok(Some(Answer::Absent)),
            NameVerdict::AskAgain => return Ok(None),
            NameVerdict::ReplicasDiffer => "its replicas differ, and no heal has settled it",
            NameVerdict::SetsDiffer => "the bricks have different files under this name",
            NameVerdict::NoGfid => {
                return Err(raced("it has no GFID yet; `stat` it through a mount"));
            }
        };
        self.lookup_through_mount(dirent, raced(doubt)).map(Some)
    }

    /// The mount can show that a name is there, but not that it is gone: it also says ENOENT for
    /// the names on a brick that is down. The result is then `doubt`.
    fn lookup_through_mount(&self, dirent: &Dirent, doubt: io::Error) -> io::Result<Answer> {
        let node = self.client.as_ref().map_or(Ok(None), |client| client.lookup(dirent))?;
        node.map(Answer::Present).ok_or(doubt)
    }

    /// The names that each inode claims, or `None` if it is gone.
    pub(super) fn claims(&self, gfids: &[Uuid]) -> Vec<io::Result<Option<Vec<Dirent>>>> {
        in_passes(gfids, |pass, gfids| {
            let traces = self.traces(gfids.iter().map(|&&gfid| gfid)).into_iter().zip(gfids);
            let claims = traces.map(|(sets, &&gfid)| self.claims_in(gfid, sets?));
            let is_last = pass >= verdict::passes(self.sets.len());
            claims
                .map(|claims| Some(claims).filter(|it| is_last || !matches!(it, Ok(None))))
                .collect()
        })
    }

    fn claims_in(
        &self,
        gfid: Uuid,
        mut sets: Sets<'_, HandleInfo>,
    ) -> io::Result<Option<Vec<Dirent>>> {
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
        let lives = must_keep || self.exists(gfid, presence, &|_| None, &[])?;
        Ok(lives.then(|| names.into_iter().collect()))
    }
}
