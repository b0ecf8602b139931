//! Putting directories where the source has them.
//!
//! A directory's steps come after those of all its new ancestors, so no move can make a cycle.

use hashbrown::HashMap;
use uuid::Uuid;

use super::Occupant;
use crate::mirror::model::{Dirent, Kind, Node, Stamp};
use crate::mirror::round::work::OrderedMap;
use crate::mirror::rules::Policy;

/// How long a chain of directories, each in the next one's way, is moved without the holding area.
const MAX_CHAIN: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct DirectoryFacts {
    /// Where the source has it.
    pub wanted_at: Option<Dirent>,
    /// What the destination has there.
    pub occupant: Option<Occupant>,
    /// The path at which its copy was seen.
    pub copy: Option<Vec<u8>>,
    /// Whether one of those two looks failed.
    pub is_in_doubt: bool,
}

/// Whether names can be placed in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has a copy, even if that could not be moved to the right place.
    Ready,
    Excluded,
    /// It has no copy. Its own pending task, or one above it, stands for all that is in it.
    Failed,
    /// It has no copy, and it moved or went while the source was being asked.
    Lost,
}

/// How a directory will stand if its steps succeed.
#[derive(Clone, Debug)]
pub struct Placed {
    pub standing: Standing,
    path: Vec<u8>,
    /// The first wave in which it is in place.
    wave: usize,
    /// Whether it is made or adopted in this plan, so that no look can have gone inside it.
    is_new: bool,
    is_adopted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Free the name of whatever still has it.
    Clear,
    Make,
    /// Take the directory that is there as the copy.
    Adopt(Stamp),
    Move,
    /// The name is excluded.
    LeaveOut,
    /// The source's answers do not fit together, so it has to be asked again.
    AskAgain,
}

/// The steps of one wave need nothing of one another, but that a `Clear` comes first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectoryStep {
    pub wave: usize,
    pub directory: Uuid,
    pub to: Dirent,
    pub action: Action,
}

impl Placed {
    pub fn top() -> Self {
        Placed {
            standing: Standing::Ready,
            path: Vec::new(),
            wave: 0,
            is_new: false,
            is_adopted: false,
        }
    }
}

/// Returns the steps by wave, and adds each directory to `placed`. Those inside a directory that is
/// to be adopted are left out, to be observed once it has been.
pub fn plan(
    facts: &OrderedMap<Uuid, DirectoryFacts>,
    policy: &Policy<'_>,
    placed: &mut HashMap<Uuid, Placed>,
) -> Vec<DirectoryStep> {
    placed.values_mut().for_each(|it| (it.wave, it.is_new, it.is_adopted) = (0, false, false));
    let mut planner = Planner { facts, policy, placed, visits: HashMap::new(), steps: Vec::new() };
    facts.keys().for_each(|&directory| planner.place(directory, 0));
    planner.steps.sort_by_key(|step| step.wave);
    planner.steps
}

/// Why a directory that has been met is not in `placed`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    UnderWay,
    LeftForLater,
}

struct Planner<'a> {
    facts: &'a OrderedMap<Uuid, DirectoryFacts>,
    policy: &'a Policy<'a>,
    placed: &'a mut HashMap<Uuid, Placed>,
    visits: HashMap<Uuid, Visit>,
    steps: Vec<DirectoryStep>,
}

impl Planner<'_> {
    /// Plans for `directory` and its ancestors. `chain` counts the moves that wait for its name.
    fn place(&mut self, directory: Uuid, chain: usize) {
        let (mut upwards, mut next) = (Vec::new(), Some(directory));
        while let Some((&gfid, facts)) = next.and_then(|gfid| self.facts.get_key_value(&gfid))
            && !self.placed.contains_key(&gfid)
            && !self.visits.contains_key(&gfid)
        {
            self.visits.insert(gfid, Visit::UnderWay);
            upwards.push((gfid, facts));
            next = facts.wanted_at.as_ref().map(|name| name.parent);
        }
        // Its new place lies below a move that is waiting for it. It goes by way of holding.
        if chain > 0 && next.and_then(|gfid| self.visits.get(&gfid)) == Some(&Visit::UnderWay) {
            return upwards.iter().for_each(|(gfid, _)| _ = self.visits.remove(gfid));
        }
        for (gfid, facts) in upwards.into_iter().rev() {
            match self.place_below_parent(gfid, facts, chain) {
                Some(placed) => {
                    self.visits.remove(&gfid);
                    self.placed.insert(gfid, placed);
                }
                None => _ = self.visits.insert(gfid, Visit::LeftForLater),
            }
        }
    }

    fn place_below_parent(
        &mut self,
        directory: Uuid,
        facts: &DirectoryFacts,
        chain: usize,
    ) -> Option<Placed> {
        // What is in a copy can be kept up to date even where that cannot be moved.
        let where_it_is = |otherwise| match &facts.copy {
            Some(path) => Placed { path: path.clone(), ..Placed::top() },
            None => Placed { standing: otherwise, ..Placed::top() },
        };
        let Some(to) = &facts.wanted_at else { return Some(where_it_is(Standing::Lost)) };
        let parent = match self.placed.get(&to.parent) {
            Some(parent) if parent.is_adopted => return None,
            None if self.visits.get(&to.parent) == Some(&Visit::LeftForLater) => return None,
            Some(parent) => parent.clone(),
            // The parents go round in a circle.
            None => Placed { standing: Standing::Lost, ..Placed::top() },
        };
        let step = |wave, action| DirectoryStep { wave, directory, to: to.clone(), action };
        let slash: &[u8] = if parent.path.is_empty() { b"" } else { b"/" };
        let path = [&parent.path, slash, &to.name].concat();
        match parent.standing {
            Standing::Ready => {}
            Standing::Excluded => return Some(parent),
            Standing::Failed => return Some(where_it_is(Standing::Failed)),
            Standing::Lost => {
                self.steps.push(step(0, Action::AskAgain));
                return Some(where_it_is(Standing::Lost));
            }
        }
        let mut own = Placed { path, is_new: false, ..parent };
        if self
            .policy
            .excludes
            .match_node(&own.path, Node { gfid: directory, kind: Kind::Directory })
        {
            self.steps.push(step(own.wave, Action::LeaveOut));
            return Some(Placed { standing: Standing::Excluded, ..own });
        } else if facts.is_in_doubt {
            return Some(where_it_is(Standing::Failed));
        }

        let mut action = if facts.copy.is_some() { Action::Move } else { Action::Make };
        match facts.occupant.filter(|_| !parent.is_new) {
            None => {}
            Some(occupant) if occupant.gfid == Some(directory) => return Some(own),
            Some(occupant) if facts.copy.is_none() && self.can_adopt(occupant, directory) => {
                (action, own.is_adopted) = (Action::Adopt(occupant.held.stamp), true);
            }
            Some(Occupant { gfid: other, .. }) => {
                // If that is a directory on its way elsewhere, it goes there first.
                if let Some(other) = other.filter(|_| chain < MAX_CHAIN) {
                    self.place(other, chain + 1);
                    own.wave = own.wave.max(self.placed.get(&other).map_or(0, |it| it.wave));
                }
                self.steps.push(step(own.wave, Action::Clear));
            }
        }
        own.is_new = action != Action::Move;
        self.steps.push(step(own.wave, action));
        Some(Placed { wave: own.wave + 1, ..own })
    }

    /// A directory that no living inode needs is taken over, as after a crash, so that its content
    /// is compared and not copied again.
    fn can_adopt(&self, Occupant { held, gfid, lives }: Occupant, directory: Uuid) -> bool {
        let is_spare = gfid.is_none() || (self.policy.ignores_deletes && !lives);
        let has_right_gfid = !self.policy.keeps_gfids || held.stamp == directory.into();
        held.kind == Kind::Directory && is_spare && has_right_gfid
    }
}
