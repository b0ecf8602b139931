//! Directories: finding them on every set's bricks, and their names, metadata and changes.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::Volume;
use super::asking::{Sets, in_passes, misfit, only};
use super::set::{Replies, is_disk_error};
use super::verdict::{directory, passes, presence};
use crate::backends::gluster::brick::{
    Batch, CopyMetadata, DirectoryQuery, DirectoryReply, Question, Reply,
};
use crate::format::ROOT_GFID;
use crate::format::brick::SHARD_GFID;
use crate::mirror::{Attributes, Changes, Dirent, Hints, same_error};

/// A directory is made, renamed and removed on one set after another. If only some sets have it, the
/// next pass waits this long, so that it does not meet the same operation half done.
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(20);
/// A change can be stamped a little before the rollover that its record would have followed.
const CTIME_SLACK_SECONDS: u64 = 5;

/// The replies of the bricks that have a directory.
pub(super) type Inside<'a> = Sets<'a, DirectoryReply>;

/// Whether any reply has called for another pass, and the names of all passes.
type Gathered = (bool, BTreeSet<Vec<u8>>);

/// Takes the same part out of each reply.
pub(super) fn parts<T>(
    sets: Inside<'_>,
    mut part: impl FnMut(DirectoryReply) -> Option<T>,
) -> io::Result<Sets<'_, T>> {
    sets.into_iter().map(|replies| replies.map(|it| part(it).ok_or_else(misfit))).collect()
}

impl Volume {
    /// Asks every brick about each directory. One fails unless a quorum of each set replies.
    ///
    /// A brick cannot find a directory if that, or one above it, has lost its handle. It is then told
    /// where the other bricks and `hints` say that it is, and all are asked again.
    fn ask_directories(
        &self,
        wants: &[(Uuid, DirectoryQuery)],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Inside<'_>>> {
        let (mut batch, mut traced) = (Batch::default(), HashSet::new());
        in_passes(wants, |_, wants| {
            batch.questions = wants.iter().map(|it| Question::LookIn(it.0, it.1.clone())).collect();
            let mut lost = vec![BTreeSet::new(); wants.len()];
            let replies = self.ask(&batch, |at, reply| match reply {
                Reply::LookIn(DirectoryReply::Lost(gfids)) => {
                    lost[at].extend(gfids.into_iter().filter(|it| !traced.contains(it)));
                    Ok(None)
                }
                Reply::LookIn(reply) => Ok(Some(reply)),
                _ => Err(misfit()),
            });
            let untraced = Vec::from_iter(BTreeSet::from_iter(lost.iter().flatten().copied()));
            let mut has_places = HashMap::new();
            for (&gfid, places) in untraced.iter().zip(self.places_of_all(&untraced, hints)) {
                batch.places.extend(places.iter().flatten().map(|it| (gfid, it.clone())));
                traced.extend(places.is_ok().then_some(gfid));
                has_places.insert(gfid, places.map(|places| !places.is_empty()));
            }
            let settled = replies.into_iter().zip(lost).map(|(sets, lost)| {
                let sets = sets?.into_iter().map(Replies::require_quorum);
                let (sets, mut is_worth_asking_again) = (sets.collect::<io::Result<_>>()?, false);
                for gfid in lost {
                    is_worth_asking_again |= has_places[&gfid].as_ref().map_err(same_error)?;
                }
                Ok((!is_worth_asking_again).then_some(sets))
            });
            settled.map(Result::transpose).collect()
        })
    }

    /// One pass over the sets. A directory that does not exist gives `None`: replicas that have
    /// missed its removal still have it, with all of its old names.
    ///
    /// `must_pause` is carried from one pass to the next. `checking` is as for [`Self::exists`].
    pub(super) fn look_inside(
        &self,
        wants: impl Iterator<Item = (Uuid, DirectoryQuery)>,
        hints: Hints<'_>,
        checking: &[Uuid],
        must_pause: &mut HashSet<Uuid>,
    ) -> Vec<io::Result<Option<Inside<'_>>>> {
        let (wants, mut known) = (Vec::from_iter(wants), HashMap::new());
        if wants.iter().any(|(gfid, _)| must_pause.contains(gfid)) {
            self.clock.sleep(PAUSE_BETWEEN_PASSES);
        }
        must_pause.clear();
        let replies = self.ask_directories(&wants, hints).into_iter().zip(&wants);
        let if_exists = replies.map(|(sets, &(gfid, _))| {
            let sets = sets?;
            must_pause.extend(sets.iter().any(|it| it.bricks.is_empty()).then_some(gfid));
            let presence = presence(&sets, |_| true);
            let exists = known.entry((gfid, presence));
            let exists = exists.or_insert_with(|| self.exists(gfid, presence, hints, checking));
            Ok(exists.as_ref().map_err(same_error)?.then_some(sets))
        });
        if_exists.collect()
    }

    fn metadata_in<'a>(&self, sets: Inside<'a>) -> io::Result<Sets<'a, CopyMetadata>> {
        parts(sets, |reply| {
            let DirectoryReply::CopyMetadata(mut facts) = reply else { return None };
            self.use_client_time(&mut facts);
            Some(*facts)
        })
    }

    pub(super) fn directory_copies(
        &self,
        directory: Uuid,
        hints: Hints<'_>,
    ) -> io::Result<Sets<'_, CopyMetadata>> {
        let want = (directory, DirectoryQuery::CopyMetadata);
        self.metadata_in(only(self.ask_directories(&[want], hints))?)
    }

    pub(super) fn directory_attributes(
        &self,
        gfids: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Attributes>>> {
        let wants = gfids.iter().map(|&gfid| (gfid, DirectoryQuery::CopyMetadata));
        let replies = self.look_inside(wants, hints, &[], &mut HashSet::new());
        let attributes = replies.into_iter().zip(gfids).map(|(sets, &gfid)| {
            let ask_mount = || self.client()?.directory_attributes(gfid);
            match sets {
                Ok(Some(sets)) => directory::attributes(&self.metadata_in(sets)?)
                    .map_or_else(ask_mount, |it| Ok(Some(it))),
                Ok(None) => Ok(None),
                Err(error) if is_disk_error(&error) && self.can_spare_a_replica(gfid) => {
                    ask_mount()?.map(Some).ok_or(error)
                }
                Err(error) => Err(error),
            }
        });
        attributes.collect()
    }

    /// Gathers the names that `unpack` finds in the replies about each directory. It also says
    /// whether a reply calls for another pass.
    fn names_in_passes(
        &self,
        directories: &[Uuid],
        want: &DirectoryQuery,
        hints: Hints<'_>,
        unpack: impl Fn(DirectoryReply) -> Option<(bool, Vec<Vec<u8>>)>,
    ) -> Vec<io::Result<Option<Gathered>>> {
        let (mut earlier, mut must_pause) = (HashMap::new(), HashSet::new());
        in_passes(&Vec::from_iter(directories.iter().copied().enumerate()), |pass, open| {
            let wants = open.iter().map(|&&(_, gfid)| (gfid, want.clone()));
            let replies = self.look_inside(wants, hints, &[], &mut must_pause);
            let settled = replies.into_iter().zip(open).map(|(sets, &&(at, gfid))| {
                let Some(sets) = sets? else { return Ok(Some(None)) };
                let (mut is_in_flux, mut names): Gathered = earlier.remove(&at).unwrap_or_default();
                let sets = parts(sets, |reply| {
                    unpack(reply).inspect(|it| is_in_flux |= it.0).map(|(_, names)| names)
                })?;
                names.extend(directory::names(gfid, sets));
                if is_in_flux && pass < passes(self.sets.len()) {
                    earlier.insert(at, (is_in_flux, names));
                    return Ok(None);
                }
                Ok(Some(Some((is_in_flux, names))))
            });
            settled.map(Result::transpose).collect()
        })
    }

    /// The names in each directory, or `None` if it cannot be found.
    pub(super) fn list(
        &self,
        directories: &[Uuid],
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Vec<Vec<u8>>>>> {
        let unpack = |reply| {
            if let DirectoryReply::Names(names) = reply { Some((true, names)) } else { None }
        };
        let listed = self.names_in_passes(directories, &DirectoryQuery::Names, hints, unpack);
        listed.into_iter().map(|it| Ok(it?.map(|(_, names)| names.into_iter().collect()))).collect()
    }

    /// A file that moves to another set meanwhile can be missed on both, but it leaves its directory
    /// changed. So only such a directory takes a second pass.
    pub(super) fn changes(
        &self,
        directories: &[Uuid],
        since: u64,
        hints: Hints<'_>,
    ) -> Vec<io::Result<Option<Changes>>> {
        let slack = CTIME_SLACK_SECONDS + self.clock_spread();
        let want = DirectoryQuery::ChangedSince(since.saturating_sub(slack));
        let unpack = |reply| match reply {
            DirectoryReply::Changed(is_changed, names) => Some((is_changed, names)),
            _ => None,
        };
        let scanned = self.names_in_passes(directories, &want, hints, unpack);
        let changes = scanned.into_iter().zip(directories).map(|(scanned, &gfid)| {
            let Some((is_changed, names)) = scanned? else { return Ok(None) };
            let mut names = Vec::from_iter(names.into_iter().map(|name| Dirent::new(gfid, name)));
            if gfid == ROOT_GFID {
                let shards = only(self.changes(&[SHARD_GFID], since, &|_| None))?;
                names.extend(shards.unwrap_or_default().names);
            }
            Ok(Some(Changes { is_changed, names }))
        });
        changes.collect()
    }
}
