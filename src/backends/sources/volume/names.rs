//! Names and directories, from the bricks of every set.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use hashbrown::HashSet;
use uuid::Uuid;

use super::Volume;
use super::set::{Word, is_disk_error, is_same};
use crate::backends::gluster::brick::{Entry, Facts, Inside, Want};
use crate::format::ROOT_GFID;
use crate::format::brick::{PRIVATE_FOLDER, is_heal_folder};
use crate::mirror::{Answer, Attributes, Dirent, Hints, Kind, Node, raced};

/// A directory is made, renamed and removed on one brick after another. This outlasts a step.
const SETTLING: Duration = Duration::from_millis(20);

/// At a brick's top, these have no GFID and are no part of the volume.
const BRICKS_OWN: [&[u8]; 2] = [PRIVATE_FOLDER, b"lost+found"];

/// For each set, the word of those of its bricks that have a directory.
type Survey<'a> = Vec<Vec<Word<'a, Inside>>>;

fn facts_in<'a>(words: &'a [Word<'_, Inside>]) -> Vec<Word<'a, &'a Facts>> {
    let facts = |(member, inside): &'a Word<'_, Inside>| match inside {
        Inside::Facts(facts) => Some((*member, &**facts)),
        _ => None,
    };
    words.iter().filter_map(facts).collect()
}

impl Volume {
    /// Asks every brick. One that cannot find the directory is told where the others have it.
    fn survey(&self, directory: Uuid, hints: Hints<'_>, want: &Want) -> io::Result<Survey<'_>> {
        let (mut places, mut traced) = (Vec::new(), HashSet::new());
        loop {
            let (mut survey, mut lost) = (Vec::new(), Vec::new());
            for set in &self.sets {
                let (replies, failure) = set.ask(|it| it.look_in(directory, &places, want))?;
                failure.map_or(Ok(()), Err)?;
                let mut words = Vec::new();
                for (member, inside) in replies {
                    match inside {
                        Inside::Lost(gfids) => lost.extend(gfids),
                        mut inside => {
                            if let Inside::Facts(facts) = &mut inside {
                                self.use_client_time(facts);
                            }
                            words.push((member, inside));
                        }
                    }
                }
                survey.push(words);
            }
            let count = places.len();
            for gfid in lost.into_iter().filter(|&gfid| traced.insert(gfid)) {
                places.extend(self.places_of(gfid, hints)?.into_iter().map(|it| (gfid, it)));
            }
            if places.len() == count {
                return Ok(survey);
            }
        }
    }

    pub(super) fn places_of(&self, gfid: Uuid, hints: Hints<'_>) -> io::Result<BTreeSet<Dirent>> {
        let mut places = BTreeSet::from_iter(hints(gfid));
        for set in &self.sets {
            let (traces, failure) = set.ask(|brick| brick.trace(gfid))?;
            failure.map_or(Ok(()), Err)?;
            places.extend(traces.into_iter().filter_map(|it| it.1).flat_map(|trace| trace.names));
        }
        Ok(places)
    }

    /// Whether one of an inode's places is truly its own. `below` waits for this answer.
    fn is_placed(&self, gfid: Uuid, hints: Hints<'_>, below: &[Uuid]) -> io::Result<bool> {
        if gfid == ROOT_GFID || below.contains(&gfid) {
            return Ok(gfid == ROOT_GFID);
        }
        let below = [below, &[gfid]].concat();
        for place in self.places_of(gfid, hints)? {
            let answer = self.answer(&place, hints, &below)?;
            if matches!(answer, Answer::Present(node) if node.gfid == gfid) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Like `survey`, but empty where only replicas that missed its removal have the directory.
    fn survey_living(
        &self,
        directory: Uuid,
        hints: Hints<'_>,
        want: &Want,
        below: &[Uuid],
    ) -> io::Result<Option<Survey<'_>>> {
        let survey = self.survey(directory, hints, want)?;
        let is_sure = self.sets.iter().zip(&survey).any(|(set, words)| words.len() >= set.needed);
        let is_found = survey.iter().any(|words| !words.is_empty());
        Ok((is_sure || (is_found && self.is_placed(directory, hints, below)?)).then_some(survey))
    }

    /// Where a heal keeps things for a while. Each replica has its own.
    fn is_heals_own(&self, dirent: &Dirent) -> bool {
        let mut folder = *self.id.as_bytes();
        folder[0] ^= 1;
        dirent.parent == Uuid::from_bytes(folder)
            || (dirent.parent == ROOT_GFID && is_heal_folder(&dirent.name))
    }

    pub(super) fn answer(
        &self,
        dirent: &Dirent,
        hints: Hints<'_>,
        below: &[Uuid],
    ) -> io::Result<Answer> {
        if self.is_heals_own(dirent) {
            return Ok(if dirent.parent == ROOT_GFID { Answer::Absent } else { Answer::NoParent });
        }
        let (want, mut is_partial) = (Want::Entry(dirent.name.clone()), false);
        for _ in 0..self.passes() {
            if is_partial {
                std::thread::sleep(SETTLING);
            }
            let survey = match self.survey_living(dirent.parent, hints, &want, below) {
                Ok(Some(survey)) => survey,
                Ok(None) => return Ok(Answer::NoParent),
                Err(error) if is_disk_error(&error) && self.can_spare_a_replica(dirent.parent) => {
                    return self.ask_mount(dirent, error);
                }
                Err(error) => return Err(error),
            };
            is_partial = survey.iter().any(Vec::is_empty);
            let Some(mut entries) = self.entries(&survey, dirent.parent, hints)? else {
                let doubt = raced("its replicas differ, and no heal has settled it");
                return self.ask_mount(dirent, doubt);
            };
            // A link file is made first, and marked as one a moment later.
            // Whatever its mode, it is a regular file also where the inode is not.
            entries.sort_by_key(|entry| (entry.kind == Kind::File, entry.has_migration_mode));
            let mut nodes =
                entries.iter().filter_map(|it| Some(Node { gfid: it.gfid?, kind: it.kind }));
            let is_bricks_own =
                dirent.parent == ROOT_GFID && BRICKS_OWN.contains(&&dirent.name[..]);
            match nodes.next() {
                Some(node) if nodes.all(|other| other.gfid == node.gfid) => {
                    return Ok(Answer::Present(node));
                }
                Some(_) => {
                    let doubt = raced("the bricks have different files under this name");
                    return self.ask_mount(dirent, doubt);
                }
                None if entries.is_empty() || is_bricks_own => {}
                None => return Err(raced("it has no GFID yet; `stat` it through a mount")),
            }
        }
        Ok(Answer::Absent)
    }

    /// What each set has, or `None` if the bricks of one cannot settle that.
    fn entries(
        &self,
        survey: &Survey<'_>,
        parent: Uuid,
        hints: Hints<'_>,
    ) -> io::Result<Option<Vec<Entry>>> {
        let mut all = Vec::new();
        for (at, words) in survey.iter().enumerate() {
            let entries = words.iter().filter_map(|(member, inside)| match inside {
                Inside::Entry(entry) => Some((*member, *entry)),
                _ => None,
            });
            let entries: Vec<_> = entries.collect();
            let Some(&(_, first)) = entries.first() else { continue };
            if entries.iter().all(|&(_, other)| is_same(first, other)) {
                all.extend(first);
                continue;
            }
            let directory = self.survey(parent, hints, &Want::Facts)?;
            match self.sets[at].vote(&entries, &facts_in(&directory[at]), is_same) {
                Some(entry) => all.extend(entry),
                None => return Ok(None),
            }
        }
        Ok(Some(all))
    }

    /// The mount can show that a name is there, but it also denies those on a brick that is down.
    fn ask_mount(&self, dirent: &Dirent, doubt: io::Error) -> io::Result<Answer> {
        let node = self.client.as_ref().map_or(Ok(None), |client| client.lookup(dirent))?;
        node.map(Answer::Present).ok_or(doubt)
    }

    pub(super) fn names_of(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        for _ in 0..self.passes() {
            let (mut names, mut is_found, mut is_sure) = (BTreeSet::new(), false, false);
            let mut failure = None;
            for set in &self.sets {
                let ((traces, of_set), mut alive) = (set.ask(|brick| brick.trace(gfid))?, 0);
                failure = failure.or(of_set);
                for trace in traces.into_iter().filter_map(|(_, trace)| trace) {
                    alive += usize::from(trace.is_alive);
                    names.extend(trace.names);
                }
                (is_found, is_sure) = (is_found || alive > 0, is_sure || alive >= set.needed);
            }
            // Too few replies prove no death. The names are only claims, and are checked later.
            if let Some(failure) = failure {
                return is_found.then(|| Some(names.into_iter().collect())).ok_or(failure);
            }
            if !names.is_empty() && names.iter().all(|name| self.is_heals_own(name)) {
                return Ok(None);
            }
            if is_found && names.is_empty() {
                names.extend(self.shard_with(gfid)?);
            }
            // With no name to check, it is kept.
            if is_sure
                || (is_found && (names.is_empty() || self.is_placed(gfid, &|_| None, &[])?))
            {
                return Ok(Some(names.into_iter().collect()));
            }
        }
        Ok(None)
    }

    pub(super) fn names_in(
        &self,
        directory: Uuid,
        hints: Hints<'_>,
    ) -> io::Result<Option<Vec<Vec<u8>>>> {
        let (mut names, mut is_partial) = (BTreeSet::new(), false);
        for _ in 0..self.passes() {
            if is_partial {
                std::thread::sleep(SETTLING);
            }
            let Some(survey) = self.survey_living(directory, hints, &Want::Names, &[])? else {
                return Ok(None);
            };
            is_partial = survey.iter().any(Vec::is_empty);
            for (_, inside) in survey.into_iter().flatten() {
                if let Inside::Names(more) = inside {
                    names.extend(more);
                }
            }
        }
        names.retain(|name| directory != ROOT_GFID || name != PRIVATE_FOLDER);
        Ok(Some(names.into_iter().collect()))
    }

    pub(super) fn directory_attributes(
        &self,
        gfid: Uuid,
        hints: Hints<'_>,
    ) -> io::Result<Option<Attributes>> {
        let survey = match (self.survey_living(gfid, hints, &Want::Facts, &[]), &self.client) {
            (Err(error), Some(client))
                if is_disk_error(&error) && self.can_spare_a_replica(gfid) =>
            {
                return client.directory_attributes(gfid)?.map(Some).ok_or(error);
            }
            (survey, _) => survey?,
        };
        let Some(survey) = survey else { return Ok(None) };
        let mut of_sets = Vec::new();
        for (set, words) in self.sets.iter().zip(&survey).filter(|(_, words)| !words.is_empty()) {
            let copies = facts_in(words);
            // A heal can leave an old mtime with no blame, and the mount reads any one replica.
            match set.vote(&copies, &copies, |one, other| one.attributes == other.attributes) {
                Some(facts) => of_sets.push(facts),
                None => return self.client()?.directory_attributes(gfid),
            }
        }
        // One set is the authority on a directory's metadata, and any can be the newest.
        // A client that merges the times of several sets starts from 1970, and shows none before.
        let earliest = (self.sets.len() > 1).then_some((0, 0));
        let newest = of_sets.iter().map(|facts| facts.attributes.mtime).chain(earliest).max();
        let chosen = of_sets.iter().find(|facts| facts.is_authority).or(of_sets.first());
        Ok(chosen.zip(newest).map(|(it, mtime)| Attributes { mtime, ..it.attributes.clone() }))
    }
}
