//! Work that comes from the trees and not from the log: the survey, listings, the scan and the comparison.
//!
//! A directory that is new to the mirror gets a listing, so the first sync is no more than a listing
//! of the top. A gap starts a [scan](super::scan), or else a comparison, which goes through every inode
//! in the index. It goes by GFID, so that no rename can carry anything past it. All go on after a restart.

use std::collections::BTreeSet;
use std::io;

use uuid::Uuid;

use super::brake::Braked;
use super::context::Mirror;
use super::ends::Halt;
use super::model::{Dirent, Kind, raced, same_error};
use super::pending::{Demand, Entry, Group, Needs, Queue, Task};
use super::round::{self, Work};
use super::scan::Scanner;
use super::survey::Survey;
use super::takeover::Takeover;

/// How many directories are listed at once: few at first, since each may be huge, and then twice as
/// many each time, since each turn costs round trips.
const FIRST_LISTED_AT_ONCE: usize = 16;
const MAX_LISTED_AT_ONCE: usize = 512;

pub(crate) struct Walker {
    survey: Survey,
    scanner: Scanner,
    /// The listings that are running, and those of their names that are still to be looked at.
    listings: Vec<Task>,
    names: Vec<Dirent>,
    /// When it last did work that [`Task::LateRenames`] has to be read past, by the bricks' clock.
    walked_at: u64,
}

impl Walker {
    /// With `gsyncds_mark`, this is a takeover from a stock pair.
    pub fn resume(mirror: &mut Mirror, gsyncds_mark: Option<u64>) -> Result<Self, Halt> {
        if let (Some(originals_before), None) = (gsyncds_mark, Takeover::load(&mirror.store)?) {
            Takeover { originals_before, copies_before: None, is_disturbed: false }
                .store(&mut mirror.store)?;
        }
        mirror.takeover = Takeover::load(&mirror.store)?;
        let (survey, walked_at) = (Survey::resume(mirror)?, mirror.ends.source.now());
        let (scanner, listings, names) = Default::default();
        let walker = Walker { survey, scanner, listings, names, walked_at };
        walker.end_takeover_if_done(mirror).map(|()| walker)
    }

    /// Whether more is ready at once.
    pub fn is_open(&self, mirror: &Mirror) -> bool {
        !self.listings.is_empty() || mirror.store.pending.count(Group::Walk) > 0
    }

    /// Whether the open walk finds what no log tells of, as a first sync or a comparison does.
    pub fn is_unlogged(mirror: &Mirror) -> bool {
        let pending = &mirror.store.pending;
        let unlogged_up_to = pending.get(&Task::LateRenames).map_or(0, Entry::since);
        pending.has(&Task::Comparison)
            || pending.has(&Task::Scan)
            || pending.oldest(Group::Walk).is_some_and(|it| it <= unlogged_up_to)
    }

    /// Whether the batch that has just been read holds the last renames that can have escaped a walk.
    pub fn is_read_past(&self, mirror: &Mirror, read_through: u64) -> bool {
        let pending = &mirror.store.pending;
        let since = pending.get(&Task::LateRenames).map(Entry::since);
        pending.oldest(Group::Walk).is_none_or(|open| Some(open) > since)
            && (mirror.is_caught_up || read_through > self.walked_at)
    }

    /// Does a bounded part of the walk. Returns how many names and inodes it looked at.
    pub fn step(&mut self, mirror: &mut Mirror) -> Result<usize, Halt> {
        if !Walker::is_unlogged(mirror) {
            return self.list_and_compare(mirror);
        }
        let since = mirror.store.pending.oldest(Group::Walk).unwrap_or(0);
        mirror.store.pending.add(Task::LateRenames, Demand::since(Needs::default(), since));
        let count = match mirror.store.pending.has(&Task::Survey) {
            true => self.survey.step(mirror)?,
            false => self.list_and_compare(mirror)?,
        };
        self.walked_at = mirror.ends.source.now();
        Ok(count)
    }

    fn list_and_compare(&mut self, mirror: &mut Mirror) -> Result<usize, Halt> {
        let (limit, mut work, mut count) =
            (mirror.rules.tuning.walk_items.max(1), Work::default(), 0);
        // In turns: a busy volume always has another new directory to list.
        if self.listings.is_empty() {
            count = compare_some(mirror, limit)? + self.scanner.close_gap(mirror)?;
            self.begin_listings(mirror, limit, &mut work)?;
        }
        let entries = self.listings.iter().filter_map(|task| mirror.store.pending.get(task));
        let since = entries.map(|entry| entry.demand.cause.since).min().unwrap_or(0);
        let demand = Demand::since(Needs::Metadata, since);
        for name in self.names.drain(self.names.len().saturating_sub(limit)..).rev() {
            work.touch(Task::Name(name), &demand);
        }
        count += work.len();
        round::run(mirror, work)?;
        if self.names.is_empty() {
            let pending = &mut mirror.store.pending;
            for task in self.listings.drain(..) {
                // Otherwise its directory has been forgotten, and any entry is for a new copy.
                if pending.is_running(&task) {
                    pending.finish(&task);
                }
            }
        }
        self.end_takeover_if_done(mirror).map(|()| count)
    }

    fn end_takeover_if_done(&self, mirror: &mut Mirror) -> Result<(), Halt> {
        if self.is_open(mirror) { Ok(()) } else { mirror.end_takeover() }
    }

    /// Lists directories until about `limit` of their names have to be looked at.
    fn begin_listings(
        &mut self,
        mirror: &mut Mirror,
        limit: usize,
        work: &mut Work,
    ) -> Result<(), Halt> {
        let (pending, most) = (&mirror.store.pending, limit.div_ceil(4));
        let directory = |task: &Task| if let Task::Listing(it) = task { Some(*it) } else { None };
        let failed = pending.due(Queue::FailedListings, mirror.rules.runtime.now_ms());
        // The oldest first, so that the marks move even if newer ones never stop coming.
        let new = pending.of(Group::Walk).filter_map(|(task, _)| directory(task)).take(most);
        let directories: Vec<Uuid> = failed.filter_map(directory).take(most).chain(new).collect();
        let (mut rest, mut at_once) =
            (&directories[..], FIRST_LISTED_AT_ONCE.max(mirror.rules.width() / 2));
        while !rest.is_empty() && self.names.len() < limit {
            let some;
            (some, rest) = rest.split_at(at_once.min(rest.len()));
            at_once = (2 * at_once).min(MAX_LISTED_AT_ONCE);
            let start = |&gfid: &Uuid| (gfid, mirror.store.pending.start(&Task::Listing(gfid)));
            let started: Vec<(Uuid, Demand)> = some.iter().map(start).collect();
            let listed = list(mirror, &started);
            for ((gfid, demand), names) in started.into_iter().zip(listed) {
                work.touch(Task::Inode(gfid), &Demand::since(Needs::Metadata, demand.cause.since));
                match names? {
                    Ok(names) => {
                        self.listings.push(Task::Listing(gfid));
                        self.names.extend(names.into_iter().map(|name| Dirent::new(gfid, name)));
                    }
                    Err(error) => mirror.fail(&Task::Listing(gfid), None, &error)?,
                }
            }
        }
        self.names.reverse();
        Ok(())
    }
}

/// Those of a directory's names that a round has to look at.
type Listed = Result<io::Result<BTreeSet<Vec<u8>>>, Halt>;

fn list(
    mirror @ Mirror { store, ends, rules, .. }: &Mirror,
    all: &[(Uuid, Demand)],
) -> Vec<Listed> {
    let hints = |gfid| store.place_of(gfid).ok().flatten();
    let gfids: Vec<Uuid> = all.iter().map(|(gfid, _)| *gfid).collect();
    let originals = rules.map_batches(&gfids, |gfids| ends.source.list_all(gfids, &hints));
    rules.map_wide(&Vec::from_iter(all.iter().zip(&originals)), |((gfid, demand), originals)| {
        names_to_ask(mirror, *gfid, demand.needs, originals)
    })
}

fn names_to_ask(
    Mirror { store, ends, safeguards, .. }: &Mirror,
    directory: Uuid,
    needs: Needs,
    originals: &io::Result<Option<Vec<Vec<u8>>>>,
) -> Listed {
    let (Some(record), Some(route)) = (store.record(directory)?, store.route_of(directory)?) else {
        // The mirror has no copy of it, and a new one gets a listing of its own.
        return Ok(Ok(BTreeSet::new()));
    };
    let (mut indexed, mut pending) = (Vec::new(), BTreeSet::new());
    for (name, child) in store.children(directory)? {
        // This listing may stand for an older change to the child than the child's own entry does.
        pending.extend(store.pending.has(&Task::Inode(child)).then(|| name.clone()));
        indexed.push(name);
    }
    let compare = || {
        let lost = || raced("the directory is not where it was");
        ends.destination.look(&route)?.filter(|it| it.stamp == record.stamp).ok_or_else(lost)?;
        let removed = || {
            safeguards
                .brake
                .engaged
                .as_ref()
                .map_or_else(lost, |_| io::Error::other(Braked::Engaged))
        };
        let originals = originals.as_ref().map_err(same_error)?.as_ref().ok_or_else(removed)?;
        let copies = ends.destination.list(&route)?;
        let sides = [originals, &copies, &indexed].map(BTreeSet::from_iter);
        let is_settled = |name| sides.iter().all(|it| it.contains(name)) && !pending.contains(name);
        let names = sides.iter().flatten().copied();
        Ok(names.filter(|name| needs >= Needs::ALL_NAMES || !is_settled(*name)).cloned().collect())
    };
    Ok(compare())
}

/// Takes the comparison, if there is one, through its next `limit` inodes. Returns how many.
fn compare_some(mirror: &mut Mirror, limit: usize) -> Result<usize, Halt> {
    let pending = &mut mirror.store.pending;
    let Demand { needs, cause } = match pending.get(&Task::Comparison) {
        None => return Ok(0),
        Some(entry) if pending.is_running(&Task::Comparison) => entry.demand.clone(),
        Some(_) => pending.start(&Task::Comparison),
    };
    let inodes = mirror.store.inodes_after(mirror.store.pending.compared_to(), limit)?;
    let mut work = Work::default();
    for &(gfid, record) in &inodes {
        let is_directory = record.kind == Kind::Directory;
        if needs >= Needs::EVERYTHING || is_directory {
            work.touch(Task::Inode(gfid), &Demand::new(Needs::Content, &cause));
        }
        // The names that the index has are asked about through their inodes.
        if needs >= Needs::EVERYTHING && is_directory {
            let demand = Demand::new(Needs::DIFFERING_NAMES, &cause);
            mirror.store.pending.add(Task::Listing(gfid), demand);
        }
    }
    round::run(mirror, work)?;
    match inodes.last() {
        Some(&(gfid, _)) => mirror.store.pending.compare_from(gfid),
        None => mirror.store.pending.finish(&Task::Comparison),
    }
    Ok(inodes.len())
}
