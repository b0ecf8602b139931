//! The steps that take no decision, many at once, so that none costs a round trip of its own.
//!
//! Each only does early what the careful step after it would do. Whatever is unusual, or fails
//! here, is left to that one.

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::{Round, Standing};
use crate::format::ROOT_GFID;
use crate::mirror::state::{HOLDING, StateError};
use crate::mirror::{Answer, Body, Dirent, Halt, Kind, Mirror, NewInode, Node, Route};

/// A file that is to get more names.
pub(super) struct Unnamed<'a> {
    pub gfid: Uuid,
    pub wanted: &'a [(Dirent, Route)],
    /// Which of those names are taken, and by what.
    pub taken: Vec<(Dirent, Kind)>,
    /// Whether it has a new copy that is not yet durable.
    pub is_staged: bool,
}

struct Naming<'a> {
    from: Route,
    /// The name that `from` is, if it is renamed and not linked.
    spare: Option<Dirent>,
    to: &'a (Dirent, Route),
}

impl Round<'_> {
    /// Confirms the directories that have not moved, and makes the new ones, a level at a time.
    pub(super) fn place_plain_directories(&mut self) -> Result<(), Halt> {
        let mut children: HashMap<Uuid, Vec<(Uuid, Dirent)>> = HashMap::new();
        for (&gfid, inode) in &self.inodes {
            if let (Some(Kind::Directory), &[name], false) =
                (inode.kind, &inode.places[..], gfid == ROOT_GFID)
            {
                let place = self.dirent(name);
                children.entry(place.parent).or_default().push((gfid, place));
            }
        }
        let mut level = children.remove(&ROOT_GFID).unwrap_or_default();
        while !level.is_empty() {
            let Mirror { ends, state, rules, .. } = &*self.mirror;
            let mut steps = Vec::new();
            for (gfid, place) in std::mem::take(&mut level) {
                let Some(route) = state.route_to(&place)? else { continue };
                let known = state.record(gfid)?.map(|record| record.stamp);
                if state.child(&place)? == known.map(|_| gfid)
                    && !rules.excludes.match_node(&route.path, Node { gfid, kind: Kind::Directory })
                {
                    steps.push((gfid, place, route, known));
                }
            }
            let stamps = rules.map_wide(&steps, |&(gfid, _, ref route, known)| match known {
                Some(stamp) => known.filter(|_| {
                    matches!(ends.destination.look(route), Ok(Some(held)) if held.stamp == stamp)
                }),
                None => ends.destination.make(route, NewInode::bare(gfid, 0, &Body::Directory)).ok(),
            });
            for ((gfid, place, _, known), stamp) in steps.into_iter().zip(stamps) {
                let Some(stamp) = stamp else { continue };
                if known.is_none() {
                    self.record_directory(gfid, &place, stamp)?;
                    self.fresh.insert(gfid);
                }
                self.standings.insert(gfid, Standing::Ready);
                level.extend(children.remove(&gfid).into_iter().flatten());
            }
        }
        Ok(())
    }

    /// Gives files the names that are free, or that hold a file which is to go.
    pub(super) fn name_plain_files(&mut self, files: &[Unnamed<'_>]) -> Result<(), Halt> {
        let (mut plans, mut must_sync) = (Vec::new(), false);
        for file in files {
            let (namings, replaces) = self.plan_namings(file)?;
            must_sync |= replaces && file.is_staged;
            plans.extend((!namings.is_empty()).then_some((file.gfid, namings)));
        }
        let Mirror { ends, state, rules, .. } = &mut *self.mirror;
        // Else a power cut could leave an empty file where the old version was.
        if must_sync {
            ends.destination.sync().map_err(Halt::Destination)?;
        }
        let carry_out = |Naming { from, spare, to: (_, to) }: &Naming<'_>| match spare {
            Some(_) => ends.destination.rename(from, to),
            None => ends.destination.link(from, to),
        };
        let counts = rules.map_wide(&plans, |(_, namings)| {
            namings.iter().take_while(|naming| carry_out(naming).is_ok()).count()
        });
        for ((gfid, namings), count) in plans.iter().zip(counts) {
            for Naming { spare, to: (to, _), .. } in &namings[..count] {
                state.add_name(to, *gfid)?;
                spare.iter().try_for_each(|spare| state.remove_name(spare))?;
            }
        }
        Ok(())
    }

    /// Also returns whether any of them replaces a file.
    fn plan_namings<'a>(&self, file: &Unnamed<'a>) -> Result<(Vec<Naming<'a>>, bool), StateError> {
        let (state, mut namings, mut replaces) = (&self.mirror.state, Vec::new(), false);
        let mut lacking = Vec::new();
        for to in file.wanted {
            let holder = state.child(&to.0)?;
            lacking.extend((holder != Some(file.gfid)).then_some((to, holder)));
        }
        if lacking.is_empty() {
            return Ok((namings, replaces));
        }
        let (mut spares, staying): (Vec<_>, Vec<_>) =
            state.names_of(file.gfid, usize::MAX)?.into_iter().partition(|name| {
                let answer = self.names.get(name).and_then(|asked| asked.answer);
                name.parent == HOLDING || answer == Some(Answer::Absent)
            });
        let mut anchor = staying.first().map_or(Ok(None), |name| state.route_to(name))?;
        for (to, holder) in lacking {
            let taken = file.taken.iter().find(|(name, _)| *name == to.0).map(|(_, kind)| *kind);
            if taken == Some(Kind::Directory) || holder.is_some_and(|it| self.is_wanted(it)) {
                break;
            }
            let spare = spares.pop();
            let from = match &spare {
                Some(spare) => state.route_to(spare)?,
                None => anchor.filter(|_| taken.is_none()),
            };
            let Some(from) = from else { break };
            (anchor, replaces) = (Some(to.1.clone()), replaces || taken.is_some());
            namings.push(Naming { from, spare, to });
        }
        Ok((namings, replaces))
    }

    /// Frees the names that hold nothing, or a file that can do without them. Returns those.
    pub(super) fn free_plain_names(&mut self, names: Vec<Dirent>) -> Result<HashSet<Dirent>, Halt> {
        let (mut steps, mut freed) = (Vec::new(), HashSet::new());
        for name in names {
            let state = &self.mirror.state;
            let Some(route) = state.route_to(&name)? else { continue };
            match state.child(&name)? {
                // Anything that the state does not know there is found by the listing.
                None if self.fresh.contains(&name.parent) => _ = freed.insert(name),
                None => steps.push((name, route, None)),
                Some(gfid) => {
                    let record = state.record(gfid)?.filter(|it| it.kind != Kind::Directory);
                    if record.is_some()
                        && !self.mirror.rules.ignores_deletes
                        && self.has_spare(gfid)?
                    {
                        steps.push((name, route, record));
                    }
                }
            }
        }
        let Mirror { ends, state, rules, .. } = &mut *self.mirror;
        let results = rules.map_wide(&steps, |(_, route, record)| {
            match (ends.destination.look(route), record) {
                _ if rules.stop.is_requested() => false,
                (Ok(Some(held)), Some(record)) if held.stamp == record.stamp => {
                    ends.destination.remove(route, held.kind).is_ok()
                }
                (held, _) => matches!(held, Ok(None)),
            }
        });
        for ((name, ..), _) in steps.into_iter().zip(results).filter(|(_, is_free)| *is_free) {
            state.remove_name(&name)?;
            freed.insert(name);
        }
        if rules.stop.is_requested() { Err(Halt::Stopped) } else { Ok(freed) }
    }

    /// Whether a file can lose a name that is to go: it is dead, or has one that stays.
    fn has_spare(&self, gfid: Uuid) -> Result<bool, StateError> {
        for &place in self.inodes.get(&gfid).map_or(&[][..], |inode| &inode.places) {
            let name = &self.names.keys()[place];
            let is_ready = self.standings.get(&name.parent) == Some(&Standing::Ready);
            if is_ready && self.mirror.state.child(name)? == Some(gfid) {
                return Ok(true);
            }
        }
        Ok(!self.is_wanted(gfid))
    }
}
