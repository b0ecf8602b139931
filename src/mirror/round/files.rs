//! Everything that is not a directory: its content and metadata in parallel, and then its names.

use hashbrown::HashMap;
use uuid::Uuid;

use super::job::{Job, Outcome};
use super::plain::Unnamed;
use super::{Fault, Round, Standing};
use crate::mirror::state::{HOLDING, Item, Needs, StateError};
use crate::mirror::transfer::{Transfer, fresh_holding_name};
use crate::mirror::{Answer, Dirent, Halt, Kind, Mirror, Node, Route, raced};

impl Round<'_> {
    /// Returns the inodes that are too large to copy within the round.
    pub(super) fn place_files(&mut self) -> Result<Vec<Transfer>, Halt> {
        let jobs = self.plan_jobs()?;
        let mirror = &*self.mirror;
        let outcomes = mirror.rules.map_wide(&jobs, |job| job.run(mirror));
        let (mut long, mut unnamed, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        // Every new copy is recorded before any name changes hands.
        for (job, outcome) in jobs.iter().zip(outcomes) {
            let mut outcome = outcome?;
            let is_staged = self.record_outcome(job, &mut outcome)?;
            let has_copy = outcome.found.is_some() || outcome.transferred.is_some();
            if let Some(error) = outcome.error.take() {
                // By then the name may be another inode's.
                for (dirent, _) in job.wanted.iter().filter(|_| !has_copy) {
                    self.fail(Item::Name(dirent.clone()), &error)?;
                }
                failed.extend((has_copy || job.record.is_some()).then_some((job.node.gfid, error)));
            }
            if outcome.is_long {
                long.push(job.transfer(self.mirror, !outcome.is_adopted)?);
            }
            if outcome.has_looked {
                let (gfid, wanted) = (job.node.gfid, &job.wanted[..]);
                unnamed.push(Unnamed { gfid, wanted, taken: outcome.taken, is_staged });
            }
        }
        self.name_plain_files(&unnamed)?;
        let mut is_synced = false;
        for Unnamed { gfid, wanted, is_staged, .. } in unnamed {
            for (dirent, _) in wanted {
                let result = self.name_file(gfid, dirent, is_staged, &mut is_synced);
                self.or_fail(Item::Name(dirent.clone()), result)?;
            }
        }
        // Only now does a copy that was in holding have a path to be reported by.
        failed.into_iter().try_for_each(|(gfid, error)| self.fail(Item::Inode(gfid), &error))?;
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
                let is_fresh = wanted.iter().all(|(name, _)| self.fresh.contains(&name.parent));
                jobs.push(Job {
                    node,
                    needs: self.inodes[at].needs,
                    record,
                    known,
                    wanted,
                    is_fresh,
                    is_copied: self.copied.contains(&gfid),
                });
            }
        }
        Ok(jobs)
    }

    /// Returns whether the inode has a new copy that is not yet durable.
    fn record_outcome(&mut self, job: &Job, outcome: &mut Outcome) -> Result<bool, Halt> {
        let gfid = job.node.gfid;
        let state = &mut self.mirror.state;
        if let Some((record, _)) = outcome.found
            && state.owner_of(record.stamp)?.is_some_and(|owner| owner != gfid)
        {
            outcome.give_up_copy();
        }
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
