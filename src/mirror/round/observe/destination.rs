//! Looking at the destination. The index says where to look, and each copy's stamp says whether
//! the index was right.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::{Dirent, HOLDING, Held, Kind, Node, Route};
use crate::mirror::pending::Task;
use crate::mirror::round::plan::Occupant;
use crate::mirror::round::plan::copies::{FileFacts, FileName};
use crate::mirror::round::plan::directories::DirectoryFacts;
use crate::mirror::round::plan::names::{NameFacts, Unnamed};
use crate::mirror::round::plan::removals::{Leaving, Spot};
use crate::mirror::round::tasks::Round;
use crate::mirror::round::work::OrderedMap;
use crate::mirror::store::{Store, StoreError};

/// The routes of directories, for as long as none moves.
#[derive(Default)]
pub struct Routes(HashMap<Uuid, Option<Route>>);

impl Routes {
    pub fn to(&mut self, store: &Store, name: &Dirent) -> Result<Option<Route>, StoreError> {
        if !self.0.contains_key(&name.parent) {
            self.0.insert(name.parent, store.route_of(name.parent)?);
        }
        Ok(self.0[&name.parent].as_ref().map(|parent| parent.join(&name.name)))
    }
}

/// The inode that the index has at a name, and whether `held` is really its copy.
fn indexed_at(
    store: &Store,
    name: &Dirent,
    held: Option<Held>,
) -> Result<Option<(Uuid, bool)>, StoreError> {
    let Some(gfid) = store.child(name)? else { return Ok(None) };
    let stamp = store.record(gfid)?.map(|record| record.stamp);
    Ok(Some((gfid, held.is_some_and(|held| Some(held.stamp) == stamp))))
}

/// What is at each spot. Where the index is wrong about one, it is corrected.
pub fn occupants(
    round: &mut Round<'_>,
    spots: &[Spot],
) -> Result<Vec<io::Result<Option<Occupant>>>, Halt> {
    let (Mirror { ends, store, rules, .. }, work) = (&*round.mirror, &round.work);
    let looks = rules.map_wide(spots, |Spot { name, route }| -> Result<_, StoreError> {
        let held = match ends.destination.look(route) {
            Ok(held) => held,
            Err(error) => return Ok((Err(error), false)),
        };
        let indexed = name.as_ref().map_or(Ok(None), |name| indexed_at(store, name, held))?;
        let gfid = indexed.and_then(|(gfid, is_right)| is_right.then_some(gfid));
        let lives = gfid.is_some_and(|gfid| work.lives(gfid) != Some(false));
        let occupant = held.map(|held| Occupant { held, gfid, lives });
        Ok((Ok(occupant), indexed.is_some() && gfid.is_none()))
    });
    let (mut occupants, mut has_corrected) = (Vec::new(), false);
    for (spot, look) in spots.iter().zip(looks) {
        let (occupant, is_index_wrong) = look?;
        if let Some(name) = spot.name.as_ref().filter(|_| is_index_wrong) {
            round.mirror.store.remove_name(name)?;
            (has_corrected, round.knows_all_copies) = (true, false);
        }
        occupants.push(occupant);
    }
    ask_whether_they_live(round, occupants.iter_mut().flatten().flatten());
    // If a directory was not where the index had it, what was seen below it belongs to another.
    for (spot, occupant) in spots.iter().zip(&mut occupants).filter(|_| has_corrected) {
        if let Some(name) = &spot.name
            && round.mirror.store.route_to(name)?.is_none()
        {
            *occupant = Ok(None);
        }
    }
    Ok(occupants)
}

/// An inode that the round has not asked about may have been moved out of a removed directory.
fn ask_whether_they_live<'a>(round: &Round<'_>, occupants: impl Iterator<Item = &'a mut Occupant>) {
    let unasked = |it: &Occupant| it.gfid.filter(|&gfid| round.work.lives(gfid).is_none());
    let occupants: Vec<_> = occupants.filter_map(|it| Some((unasked(it)?, it))).collect();
    let gfids = Vec::from_iter(BTreeSet::from_iter(occupants.iter().map(|(gfid, _)| *gfid)));
    let Mirror { ends, rules, .. } = &*round.mirror;
    let claims = rules.map_batches(&gfids, |gfids| ends.source.claims_all(gfids));
    for (gfid, occupant) in occupants {
        occupant.lives = !gfids.binary_search(&gfid).is_ok_and(|at| matches!(claims[at], Ok(None)));
    }
}

/// A look that failed. It matters only if its directory is not excluded, which the plan will show.
pub struct FailedLook {
    pub directory: Uuid,
    pub task: Task,
    pub error: Arc<io::Error>,
}

/// Looks at where each directory's copy should be, and at the name that it is to have.
pub fn directories(
    round: &mut Round<'_>,
    directories: &[Uuid],
) -> Result<(OrderedMap<Uuid, DirectoryFacts>, Vec<FailedLook>), Halt> {
    let (mut routes, mut spots) = (Routes::default(), OrderedMap::default());
    let mut names = Vec::new();
    for &gfid in directories {
        let store = &round.mirror.store;
        let both = [round.work.place_of(gfid).cloned(), store.place_of(gfid)?];
        for name in both.iter().flatten() {
            let route = routes.to(store, name)?;
            spots.extend(
                route.map(|route| (name.clone(), Spot { name: Some(name.clone()), route })),
            );
        }
        names.push((gfid, both));
    }
    let looks = occupants(round, &spots.values().cloned().collect::<Vec<_>>())?;
    let looks: Vec<_> = looks.into_iter().map(|look| look.map_err(Arc::new)).collect();
    let (mut facts, mut failed) = (OrderedMap::default(), Vec::new());
    for (directory, [wanted_at, indexed_at]) in names {
        let mut is_in_doubt = false;
        let mut look = |name: &Dirent, task| {
            let (at, _, spot) = spots.get_full(name)?;
            let look = looks[at]
                .clone()
                .map_err(|error| failed.push(FailedLook { directory, task, error }));
            is_in_doubt |= look.is_err();
            Some((look.ok()??, &spot.route))
        };
        let occupant =
            wanted_at.as_ref().and_then(|name| Some(look(name, Task::Name(name.clone()))?.0));
        let indexed = indexed_at.and_then(|name| look(&name, Task::Inode(directory)));
        let copy = indexed
            .filter(|(it, _)| it.gfid == Some(directory))
            .map(|(_, route)| route.path.clone());
        facts.insert(directory, DirectoryFacts { wanted_at, occupant, copy, is_in_doubt });
    }
    Ok((facts, failed))
}

/// A file, and the names that it is to have.
pub type WantedFile = (Node, Vec<(Dirent, Route)>);

/// Looks at every name that each file has in the index, or is to have.
pub fn files(round: &mut Round<'_>, wanted: Vec<WantedFile>) -> Result<Vec<FileFacts>, Halt> {
    let (mut routes, mut files, store) = (Routes::default(), Vec::new(), &round.mirror.store);
    for (node, wanted) in wanted {
        let record = store.record(node.gfid)?;
        let mut names = BTreeMap::new();
        for name in record.map_or(Ok(Vec::new()), |_| store.names_of(node.gfid, usize::MAX))? {
            names.extend(routes.to(store, &name)?.map(|route| (name, (route, false))));
        }
        names.extend(wanted.into_iter().map(|(name, route)| (name, (route, true))));
        let names = names.into_iter().map(|(name, (route, is_wanted))| FileName {
            name,
            route,
            is_wanted,
            held: None,
            indexed_as: None,
        });
        files.push(FileFacts {
            node,
            needs: round.work.inodes[&node.gfid].needs,
            record,
            names: names.collect(),
            is_being_copied: round.mirror.copies.has(node.gfid),
            is_just_copied: round.work.copied.contains(&node.gfid),
        });
    }

    let (Mirror { ends, rules, .. }, made) = (&*round.mirror, &round.made);
    let looks = rules.map_wide(&files, |file| {
        let mut seen = Vec::new();
        // A new file in a new directory is made without a look. That fails if the name is taken.
        if file.record.is_some() || file.names.iter().any(|it| !made.contains(&it.name.parent)) {
            for FileName { route, .. } in &file.names {
                seen.push(ends.destination.look(route)?);
            }
        }
        io::Result::Ok(seen)
    });
    let mut seen_files = Vec::new();
    for (mut file, seen) in files.into_iter().zip(looks) {
        match seen {
            Ok(seen) => {
                for (name, held) in file.names.iter_mut().zip(seen) {
                    let stamp = held.map(|held| held.stamp);
                    let other = stamp.filter(|&it| file.record.is_none_or(|own| own.stamp != it));
                    name.indexed_as =
                        other.map_or(Ok(None), |it| round.mirror.store.owner_of(it))?;
                    name.held = held;
                }
                seen_files.push(file);
            }
            Err(error) => {
                let wanted = file.names.into_iter().filter(|it| it.is_wanted);
                let has_copy = file.record.is_some() || file.is_being_copied;
                let inode = has_copy.then_some(Task::Inode(file.node.gfid));
                let mut tasks = wanted.map(|it| Task::Name(it.name)).chain(inode);
                tasks.try_for_each(|task| round.fail(task, &error))?;
            }
        }
    }
    Ok(seen_files)
}

/// The names of the files that are to get more, and of the living files that hold those now.
pub fn names(round: &Round<'_>, unnamed: &[Unnamed]) -> Result<OrderedMap<Uuid, NameFacts>, Halt> {
    let store = &round.mirror.store;
    let of_index = |gfid| -> Result<_, StoreError> {
        let is_leaving = |name: &Dirent| name.parent == HOLDING || round.work.is_absent(name);
        let (leaving, staying) =
            store.names_of(gfid, usize::MAX)?.into_iter().partition(is_leaving);
        Ok(NameFacts { leaving, staying, ..NameFacts::default() })
    };
    let (mut files, mut replaced) = (OrderedMap::default(), Vec::new());
    for Unnamed { gfid, lacking, is_unflushed } in unnamed {
        let mut file = NameFacts { is_unflushed: *is_unflushed, ..of_index(*gfid)? };
        for (name, held) in lacking {
            if round.is_unfinished(&Task::Name(name.clone())) {
                continue;
            }
            // A directory that was there has been removed by now.
            let held = held.filter(|held| held.kind != Kind::Directory);
            let holder =
                indexed_at(store, name, held)?.and_then(|(it, is_right)| is_right.then_some(it));
            let living = holder.filter(|&holder| round.work.lives(holder) != Some(false));
            replaced.extend(living.map(|holder| (holder, name.clone())));
            file.lacking.push((name.clone(), held.is_some()));
        }
        files.insert(*gfid, file);
    }
    for (holder, name) in replaced {
        if !files.contains_key(&holder) {
            files.insert(holder, of_index(holder)?);
        }
        files[&holder].contested.push(name);
    }
    Ok(files)
}

type LeavingLook = io::Result<Option<Leaving>>;

/// What is at names that are to be freed.
pub fn leaving(round: &mut Round<'_>, spots: Vec<Spot>) -> Result<Vec<(Spot, LeavingLook)>, Halt> {
    let occupants = occupants(round, &spots)?;
    let (Mirror { store, rules, .. }, mut all) = (&*round.mirror, Vec::new());
    let mut name_counts = HashMap::new();
    for (spot, occupant) in spots.into_iter().zip(occupants) {
        let Ok(Some(occupant)) = occupant else {
            all.push((spot, occupant.map(|_| None)));
            continue;
        };
        let mut names = 0;
        if let Some(gfid) = occupant.gfid.filter(|_| occupant.lives) {
            if !name_counts.contains_key(&gfid) {
                name_counts.insert(gfid, store.names_of(gfid, usize::MAX)?.len());
            }
            names = name_counts[&gfid];
        }
        let is_directory = occupant.held.kind == Kind::Directory;
        let leaving = Leaving {
            occupant,
            names,
            is_excluded: rules.excludes.match_path(&spot.route.path, is_directory),
            is_outdated: spot.name.as_ref().is_some_and(|name| round.renamed.contains(name)),
        };
        all.push((spot, Ok(Some(leaving))));
    }
    Ok(all)
}
