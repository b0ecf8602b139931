//! Taking over a destination that keeps GFIDs: learning what it holds, before anything is changed.
//!
//! An inode that has since been renamed on the source is then moved, and no GFID is made twice.

use uuid::Uuid;

use super::context::Mirror;
use super::ends::Halt;
use super::model::{Dirent, Indexed, Kind, Node};
use super::pending::Task;
use super::store::v1::SURVEYED;
use crate::format::ROOT_GFID;

/// The directories of the destination whose names are still to be learnt.
pub(super) struct Survey(Vec<Uuid>);

impl Survey {
    /// A survey that was cut off begins again.
    pub fn resume(mirror: &mut Mirror) -> Result<Self, Halt> {
        if !mirror.rules.destination.keeps_gfids || mirror.store.note(&SURVEYED)?.is_some() {
            return Ok(Survey(Vec::new()));
        }
        mirror.store.pending.hold_since(Task::Survey, Some(0));
        Ok(Survey(vec![ROOT_GFID]))
    }

    /// Learns the names of one more directory, and returns how many it has.
    pub fn step(&mut self, mirror: &mut Mirror) -> Result<usize, Halt> {
        let count = self.0.pop().map_or(Ok(0), |directory| self.learn(mirror, directory))?;
        if self.0.is_empty() {
            mirror.store.set_note(&SURVEYED, &())?;
            mirror.store.pending.finish(&Task::Survey);
            if !mirror.store.children(ROOT_GFID)?.is_empty() {
                mirror.compare_trees(0);
            }
        }
        Ok(count)
    }

    fn learn(&mut self, mirror: &mut Mirror, directory: Uuid) -> Result<usize, Halt> {
        let Mirror { ends, rules, store, may_have_unindexed, .. } = mirror;
        let Some(route) = store.route_of(directory)? else { return Ok(0) };
        // What cannot be read is passed over, unless the whole destination is out of order. The
        // listing of its directory meets it again, and parks it.
        let mut pass_over = || {
            *may_have_unindexed = true;
            ends.probe()
        };
        let names = ends.destination.list(&route).or_else(|_| pass_over().map(|()| Vec::new()))?;
        let found = rules.map_wide(&names, |name| ends.destination.look(&route.join(name)));
        for (name, held) in names.iter().zip(found) {
            let Some(held) = held.or_else(|_| pass_over().map(|()| None))? else { continue };
            let (gfid, kind) = (held.stamp.gfid(), held.kind);
            let place = Dirent::new(directory, &name[..]);
            let is_second_name = store.place_of(gfid)?.is_some_and(|it| it != place);
            if rules.excludes.match_node(&route.join(name).path, Node { gfid, kind })
                || (kind == Kind::Directory && (is_second_name || gfid == ROOT_GFID))
            {
                continue;
            }
            store.set_record(gfid, Indexed { kind, stamp: held.stamp, version: None })?;
            store.add_name(&place, gfid)?;
            self.0.extend((kind == Kind::Directory).then_some(gfid));
        }
        Ok(names.len())
    }
}
