//! Everything that is not a directory: its content and metadata in parallel, and then its names.

use std::io;

use hashbrown::HashMap;
use uuid::Uuid;

use super::{Fault, Round, Standing};
use crate::mirror::state::{HOLDING, Item, Needs, Record, StateError};
use crate::mirror::transfer::{self, Transfer, Transferred, fresh_holding_name};
use crate::mirror::{Answer, Area, Dirent, Halt, Held, Kind, Mirror, Node, Route, raced};

/// One inode's part of the parallel step. No directory moves meanwhile.
struct Job {
    node: Node,
    needs: Needs,
    record: Option<Record>,
    /// Its names according to the state.
    known: Vec<(Dirent, Route)>,
    /// Its names according to the source.
    wanted: Vec<(Dirent, Route)>,
}

#[derive(Default)]
struct Outcome {
    /// The copy that was found, and the names at which it was.
    found: Option<(Record, Vec<Dirent>)>,
    /// Whether `found` can be relied on: without it, nothing is known.
    has_looked: bool,
    /// Its content is in doubt beyond what the job's own needs say.
    is_adopted: bool,
    transferred: Option<Transferred>,
    is_long: bool,
    error: Option<io::Error>,
}

impl Job {
    fn run(&self, mirror: &Mirror) -> Result<Outcome, StateError> {
        let mut outcome = Outcome::default();
        match self.try_run(mirror, &mut outcome) {
            Err(Fault::Halt(Halt::State(error))) => return Err(error),
            Err(Fault::Halt(halt)) => outcome.error = Some(io::Error::other(halt)),
            Err(Fault::Item(error)) => outcome.error = Some(error),
            Ok(()) => {}
        }
        Ok(outcome)
    }

    fn try_run(&self, mirror: &Mirror, outcome: &mut Outcome) -> Result<(), Fault> {
        let Mirror { ends, rules, .. } = mirror;
        let destination = &*ends.destination;
        let mut seen: Vec<(&Dirent, &Route, Held)> = Vec::new();
        let mut names: Vec<_> = self.known.iter().chain(&self.wanted).collect();
        names.sort_by_key(|(dirent, _)| dirent);
        names.dedup_by_key(|(dirent, _)| dirent);
        for (dirent, route) in names {
            seen.extend(destination.look(route)?.map(|held| (dirent, route, held)));
        }
        let is_vacant = seen.is_empty();
        let own = self.record.filter(|it| seen.iter().any(|(.., held)| held.stamp == it.stamp));
        let record = if own.is_some() { own } else { self.adoptable(mirror, &seen)? };
        seen.retain(|(.., held)| record.is_some_and(|record| record.stamp == held.stamp));
        outcome.found =
            record.map(|it| (it, seen.iter().map(|(name, ..)| (*name).clone()).collect()));
        (outcome.has_looked, outcome.is_adopted) = (true, own.is_none() && record.is_some());
        if mirror.copies.has(self.node.gfid) || (record.is_none() && self.wanted.is_empty()) {
            return Ok(());
        }

        let inode = transfer::open(ends, self.node, &rules.stop)?;
        if let Some((record, (_, route, held))) = own.zip(seen.first()) {
            let is_current = record.version.is_some() && record.version == inode.body.version();
            let is_whole =
                self.needs == Needs::Metadata || (self.needs == Needs::Content && is_current);
            // A sharded file's new size is logged as a change of its metadata.
            if is_whole && held.size == inode.body.size() {
                return Ok(destination.set_attributes(route, record.stamp, &inode.attributes)?);
            }
        }
        outcome.is_long = inode.body.size() > rules.tuning.long_copy_bytes;
        if outcome.is_long {
            return Ok(());
        }
        let holder = seen.first().map(|(_, route, held)| ((*route).clone(), held.stamp));
        let transfer = Transfer { holder, ..self.transfer(mirror, own.is_some())? };
        let done = outcome.transferred.insert(transfer.run(destination, &inode, rules)?);
        // The common case, a new file at a free name, needs nothing decided.
        if let (Some(staged), [(dirent, route)], true) = (&done.staged, &self.wanted[..], is_vacant)
            && destination.rename(&Route::top(Area::Holding).join(&staged.name), route).is_ok()
        {
            done.staged = Some(dirent.clone());
        }
        done.attributes_error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    fn transfer(&self, mirror: &Mirror, is_known: bool) -> Result<Transfer, StateError> {
        let is_trusted = is_known && self.needs != Needs::Reread;
        let parts = if is_trusted { mirror.state.parts(self.node.gfid)? } else { Vec::new() };
        Ok(Transfer {
            node: self.node,
            holder: None,
            has_several_names: self.wanted.len() > 1,
            parts,
        })
    }

    /// A file that the state does not know, as after a crash or with `--adopt`, is compared and
    /// not copied again. It must have no name but those wanted, since it may be written to.
    fn adoptable(
        &self,
        mirror: &Mirror,
        seen: &[(&Dirent, &Route, Held)],
    ) -> Result<Option<Record>, StateError> {
        let is_wanted = |dirent| self.wanted.iter().any(|(wanted, _)| wanted == dirent);
        let Some(&(.., held)) = seen.iter().find(|(dirent, ..)| is_wanted(*dirent)) else {
            return Ok(None);
        };
        let names = seen.iter().filter(|(.., other)| other.stamp == held.stamp).count() as u64;
        let fits = held.kind == self.node.kind
            && held.links == names
            && mirror.state.owner_of(held.stamp)?.is_none();
        Ok(fits.then_some(Record { kind: held.kind, stamp: held.stamp, version: None }))
    }
}

impl Round<'_> {
    /// Returns the inodes that are too large to copy within the round.
    pub(super) fn place_files(&mut self) -> Result<Vec<Transfer>, Halt> {
        let jobs = self.plan_jobs()?;
        let mirror = &*self.mirror;
        let outcomes = mirror.rules.map(&jobs, |job| job.run(mirror));
        let (mut long, mut unnamed) = (Vec::new(), Vec::new());
        // Every new copy is recorded before any name changes hands.
        for (job, outcome) in jobs.iter().zip(outcomes) {
            let mut outcome = outcome?;
            let is_staged = self.record_outcome(job, &mut outcome)?;
            if outcome.is_long {
                long.push(job.transfer(self.mirror, !outcome.is_adopted)?);
            }
            if outcome.has_looked {
                unnamed.push((job, is_staged));
            }
        }
        let mut is_synced = false;
        for (job, is_staged) in unnamed {
            for (dirent, _) in &job.wanted {
                let result = self.name_file(job.node.gfid, dirent, is_staged, &mut is_synced);
                self.or_fail(Item::Name(dirent.clone()), result)?;
            }
        }
        Ok(long)
    }

    fn plan_jobs(&mut self) -> Result<Vec<Job>, Halt> {
        let mut jobs = Vec::new();
        let mut folders: HashMap<Uuid, Option<Route>> = HashMap::new();
        let mut route_to = |mirror: &Mirror, dirent: &Dirent| -> Result<_, StateError> {
            if !folders.contains_key(&dirent.parent) {
                folders.insert(dirent.parent, mirror.state.route_of(dirent.parent)?);
            }
            Ok(folders[&dirent.parent].as_ref().map(|folder| folder.join(&dirent.name)))
        };
        for at in 0..self.inodes.len() {
            let gfid = self.inodes.keys()[at];
            let record = self.mirror.state.record(gfid)?;
            let kind = self.inodes[at].kind.or(record.map(|record| record.kind));
            let Some(kind) = kind.filter(|&kind| kind != Kind::Directory) else { continue };
            let (node, places) = (Node { gfid, kind }, self.inodes[at].places.clone());
            let (mut wanted, mut excluded) = (Vec::new(), 0);
            for dirent in places.iter().map(|&name| self.dirent(name)).collect::<Vec<_>>() {
                match (self.standings.get(&dirent.parent), route_to(self.mirror, &dirent)?) {
                    (Some(Standing::Ready), Some(route)) => {
                        if !self.mirror.rules.excludes.match_node(&route.path, node) {
                            wanted.push((dirent, route));
                            continue;
                        }
                        excluded += 1;
                        let result = self.leave_out(&dirent, gfid);
                        self.or_fail(Item::Name(dirent), result)?;
                    }
                    (Some(Standing::Excluded), _) => excluded += 1,
                    (Some(Standing::Failed), _) => {}
                    _ => self.fail(Item::Name(dirent), &raced("its directory has moved"))?,
                }
            }
            self.inodes[at].is_unwanted = excluded > 0 && excluded == places.len();
            if self.is_wanted(gfid) {
                let mut known = Vec::new();
                for dirent in record
                    .map_or(Ok(Vec::new()), |_| self.mirror.state.names_of(gfid, usize::MAX))?
                {
                    known.extend(route_to(self.mirror, &dirent)?.map(|route| (dirent, route)));
                }
                jobs.push(Job { node, needs: self.inodes[at].needs, record, known, wanted });
            }
        }
        Ok(jobs)
    }

    /// Returns whether the inode has a new copy that is not yet durable.
    fn record_outcome(&mut self, job: &Job, outcome: &mut Outcome) -> Result<bool, Halt> {
        let gfid = job.node.gfid;
        let state = &mut self.mirror.state;
        let found_at = outcome.found.as_ref().map_or(&[][..], |(_, names)| names);
        if let Some((record, _)) = outcome.found {
            state.set_record(gfid, record)?;
            found_at.iter().try_for_each(|dirent| state.add_name(dirent, gfid))?;
        }
        for (dirent, _) in job.known.iter().filter(|_| outcome.has_looked) {
            if found_at.binary_search(dirent).is_err() && state.child(dirent)? == Some(gfid) {
                state.remove_name(dirent)?;
            }
        }
        if outcome.is_adopted && outcome.transferred.is_none() {
            self.inodes[&gfid].needs = Needs::Reread;
        }
        if let Some(done) = &outcome.transferred {
            if done.staged.is_some()
                && job.wanted.iter().any(|(dirent, _)| !found_at.contains(dirent))
            {
                self.renamed.extend(found_at.first().cloned());
            }
            self.mirror.record_transfer(gfid, done)?;
            if job.node.kind == Kind::File && done.record.version.is_none() {
                self.mirror.note_warm(gfid);
            }
        }
        if outcome.is_long || self.mirror.copies.has(gfid) {
            let unnamed = job.wanted.iter().filter(|_| outcome.found.is_none());
            let names = unnamed.map(|(dirent, _)| Item::Name(dirent.clone()));
            for item in names.chain([Item::Inode(gfid)]) {
                let (needs, cause, _) = self.needs_and_cause(&item);
                self.mirror.await_copy(gfid, &item, needs, &cause)?;
                self.unfinished.insert(item);
            }
        }
        if let Some(error) = &outcome.error {
            let has_copy = outcome.found.is_some() || outcome.transferred.is_some();
            if has_copy || job.record.is_some() {
                self.fail(Item::Inode(gfid), error)?;
            }
            // By then the name may be another inode's.
            for (dirent, _) in job.wanted.iter().filter(|_| !has_copy) {
                self.fail(Item::Name(dirent.clone()), error)?;
            }
        }
        let is_held = |(dirent, _): &(Dirent, Route)| dirent.parent == HOLDING;
        let is_new = outcome.transferred.as_ref().is_some_and(|done| done.staged.is_some());
        Ok(is_new || job.known.iter().any(is_held))
    }

    /// Gives an inode that the mirror holds one more name. What had that name keeps it until then.
    fn name_file(
        &mut self,
        gfid: Uuid,
        to: &Dirent,
        is_staged: bool,
        is_synced: &mut bool,
    ) -> Result<(), Fault> {
        if self.mirror.state.child(to)? == Some(gfid) || self.mirror.state.record(gfid)?.is_none() {
            return Ok(());
        }
        let route = self.route_to(to)?;
        let mut occupant = self.occupant(to, &route)?;
        if let Some(directory) = occupant.take_if(|it| it.held.kind == Kind::Directory) {
            self.evict(to, directory)?;
        }
        if let Some(occupant) = occupant {
            self.rescue(to, occupant)?;
            // Else a power cut could leave an empty file where the old version was.
            if is_staged && !std::mem::replace(is_synced, true) {
                self.mirror.ends.destination.sync().map_err(Halt::Destination)?;
            }
        }
        let (mut from, is_spare) = self.donor(gfid)?;
        let (destination, mut from_route) =
            (self.mirror.ends.destination.clone(), self.route_to(&from)?);
        if !is_spare && occupant.is_none() {
            destination.link(&from_route, &route)?;
            return Ok(self.mirror.state.add_name(to, gfid)?);
        }
        if !is_spare {
            let (held, held_route) = fresh_holding_name();
            destination.link(&from_route, &held_route)?;
            self.mirror.state.add_name(&held, gfid)?;
            (from, from_route) = (held, held_route);
        }
        destination.rename(&from_route, &route)?;
        self.mirror.state.add_name(to, gfid)?;
        Ok(self.mirror.state.remove_name(&from)?)
    }

    /// One of an inode's names, and whether it is to go anyway.
    fn donor(&self, gfid: Uuid) -> Result<(Dirent, bool), Fault> {
        let state = &self.mirror.state;
        let first = state.place_of(gfid)?.ok_or_else(|| raced("its copy has gone"))?;
        if first.parent == HOLDING {
            return Ok((first, true));
        }
        for &name in &self.inodes[&gfid].candidates {
            if self.names[name].answer == Some(Answer::Absent)
                && state.child(&self.names.keys()[name])? == Some(gfid)
            {
                return Ok((self.dirent(name), true));
            }
        }
        Ok((first, false))
    }

    /// Starts them last, when their routes are final.
    pub(super) fn start_long_copies(&mut self, long: Vec<Transfer>) -> Result<(), Halt> {
        for mut transfer in long {
            let (state, gfid) = (&self.mirror.state, transfer.node.gfid);
            transfer.holder = state.route_of(gfid)?.zip(state.record(gfid)?.map(|it| it.stamp));
            self.mirror.start_copy(transfer);
        }
        Ok(())
    }
}
