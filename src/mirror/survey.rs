//! Taking over a destination that keeps GFIDs: learning what it holds, before anything is changed.
//!
//! An inode that has since been renamed on the source is then moved, and no GFID is made twice.

use super::state::{Depth, Record};
use super::{Dirent, Halt, Kind, Mirror, Node};
use crate::format::ROOT_GFID;

/// The note that says that the destination has been surveyed.
const SURVEYED: &str = "surveyed";
const TRUSTED_BEFORE: &str = "trusted before";

impl Mirror {
    pub(super) fn resume_survey(&mut self) -> Result<(), Halt> {
        if self.rules.destination.keeps_gfids && self.state.note::<()>(SURVEYED)?.is_none() {
            self.unsurveyed.push(ROOT_GFID);
        }
        self.trusted_before = self.state.note::<Option<u64>>(TRUSTED_BEFORE)?.flatten();
        Ok(())
    }

    /// Until the first walk has ended, a copy is not read if its size and mtime are right and its
    /// original has not changed since `time`.
    pub fn trust_before(&mut self, time: Option<u64>) -> Result<(), Halt> {
        if std::mem::replace(&mut self.trusted_before, time) != time {
            self.state.set_note(TRUSTED_BEFORE, &time)?;
        }
        Ok(())
    }

    /// No other work may be done while this holds.
    pub fn is_surveying(&self) -> bool {
        !self.unsurveyed.is_empty()
    }

    /// Learns the names of one more directory, and returns how many it has.
    pub fn survey(&mut self) -> Result<usize, Halt> {
        let Some(directory) = self.unsurveyed.pop() else { return Ok(0) };
        let Some(route) = self.state.route_of(directory)? else { return Ok(0) };
        let names = self.ends.destination.list(&route).map_err(Halt::Destination)?;
        let Mirror { ends, rules, .. } = &*self;
        let found = rules.map_wide(&names, |name| ends.destination.look(&route.join(name)));
        for (name, held) in names.iter().zip(found) {
            let held = match held {
                Ok(held) => held,
                // The walk meets it again, and parks it.
                Err(_) => self.ends.probe().map(|()| None)?,
            };
            let Some(held) = held else { continue };
            let (node, path) =
                (Node { gfid: held.stamp.gfid(), kind: held.kind }, route.join(name));
            let place = Dirent::new(directory, &name[..]);
            let is_second_name = self.state.place_of(node.gfid)?.is_some_and(|it| it != place);
            if self.rules.excludes.match_node(&path.path, node)
                || (node.kind == Kind::Directory && (is_second_name || node.gfid == ROOT_GFID))
            {
                continue;
            }
            self.learn(node, &place)?;
        }
        if self.unsurveyed.is_empty() {
            self.state.set_note(SURVEYED, &())?;
            if !self.state.children(ROOT_GFID)?.is_empty() {
                self.begin_sweep()?;
            }
        }
        Ok(names.len())
    }

    fn learn(&mut self, Node { gfid, kind }: Node, place: &Dirent) -> Result<(), Halt> {
        self.state.set_record(gfid, Record { kind, stamp: gfid.into(), version: None })?;
        self.state.add_name(place, gfid)?;
        if kind == Kind::Directory {
            self.unsurveyed.push(gfid);
            self.mark_unlisted(gfid, Depth::Unknown, 0)?;
        }
        Ok(())
    }
}
