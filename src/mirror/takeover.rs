//! Taking over copies that another worker has made, without reading what has not changed.
//!
//! A copy is trusted if its size and mtime are right, and neither it nor its original has changed
//! since a mark. A takeover lasts until its first walk has ended.

use std::io;

use uuid::Uuid;

use super::context::Mirror;
use super::custody::{Call, Reply};
use super::ends::Halt;
use super::model::{Held, Indexed, Inode, Kind, Route};
use super::pending::Group;
use super::store::v1::{COPIES_TRUSTED_BEFORE, TRUSTED_BEFORE};
use super::store::{Store, StoreError};
use super::undo::{self, Departure, Intent};
use crate::format::ROOT_GFID;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Takeover {
    /// An original with an earlier ctime has been copied.
    pub originals_before: u64,
    /// A copy with an earlier ctime is as it was then. `None` for the copies of gsyncd.
    pub copies_before: Option<u64>,
    /// Whether clients may have written to the destination. What they wrote is then kept.
    pub is_disturbed: bool,
}

impl Takeover {
    pub fn load(store: &Store) -> Result<Option<Self>, StoreError> {
        let (copies_before, is_disturbed) = store.note(&COPIES_TRUSTED_BEFORE)?.unwrap_or_default();
        let takeover =
            |originals_before| Takeover { originals_before, copies_before, is_disturbed };
        Ok(store.note(&TRUSTED_BEFORE)?.flatten().map(takeover))
    }

    pub fn store(self, store: &mut Store) -> Result<(), StoreError> {
        store.set_note(&TRUSTED_BEFORE, &Some(self.originals_before))?;
        store.set_note(&COPIES_TRUSTED_BEFORE, &(self.copies_before, self.is_disturbed))
    }
}

impl Mirror {
    /// Whether the destination may hold writes of its own clients, which have yet to be kept.
    pub fn is_disturbed(&self) -> bool {
        self.takeover.is_some_and(|it| it.is_disturbed)
    }

    fn may_copy_have_changed(&self, route: &Route) -> io::Result<bool> {
        let Some(mark) = self.takeover.and_then(|it| it.copies_before) else { return Ok(false) };
        match self.ends.destination.custody(Call::ChangedAt(route.clone())) {
            Ok(Reply::ChangedAt(time, is_certain)) => {
                Ok(time >= mark || (!is_certain && self.is_disturbed()))
            }
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok(self.is_disturbed()),
        }
    }

    fn has_been_copied(&self, original: &Inode) -> bool {
        let changed_at = original.body.version().and_then(|it| self.ends.source.changed_at(it));
        changed_at.zip(self.takeover).is_some_and(|(at, it)| at < it.originals_before)
    }

    /// Whether the copy at `route`, which has the right size, is taken to have the right content.
    pub(super) fn trusts(&self, route: &Route, original: &Inode) -> io::Result<bool> {
        // Without GFIDs, nothing shows that clients have put one directory in another's place.
        Ok((self.rules.destination.keeps_gfids || !self.is_disturbed())
            && self.has_been_copied(original)
            && self.ends.destination.attributes(route)?.mtime == original.attributes.mtime
            && !self.may_copy_have_changed(route)?)
    }

    /// Has a copy kept that a client has written to, before it is rewritten. Returns whether it was.
    pub(super) fn keep_clients_writes(
        &self,
        route: &Route,
        held: Held,
        original: &Inode,
    ) -> io::Result<bool> {
        let destination = &self.ends.destination;
        let can_keep = self.rules.destination.keeps_gfids && self.safeguards.summary.is_some();
        let may_be_written = can_keep
            && self.is_disturbed()
            && held.kind == Kind::File
            // A client whose clock is behind leaves an early ctime.
            && (self.has_been_copied(original) || self.may_copy_have_changed(route)?);
        if !may_be_written || destination.holds(route, held.stamp, &original.body)? {
            return Ok(false);
        }
        // The same at each try, so that a file which is half rewritten is not kept as well.
        let gfid = super::derived_id(
            held.stamp.gfid(),
            format!("{:?}", self.takeover.map(|it| it.copies_before)).as_bytes(),
        );
        let (route, time_ms) = (route.clone(), self.rules.runtime.clock().wall_ms);
        let departure = Departure { route, held, time_ms, logged: None, is_replaced: true };
        destination
            .undo(undo::Call::Announce(vec![Intent::Overwrite(departure, gfid)]))
            .map(|_| true)
    }

    /// For when no walk is open.
    pub(super) fn end_takeover(&mut self) -> Result<(), Halt> {
        let is_retrying =
            [Group::Item, Group::Parked].iter().any(|&it| self.store.pending.oldest(it) == Some(0));
        let Some(takeover) = self.takeover.take_if(|it| !(it.is_disturbed && is_retrying)) else {
            return Ok(());
        };
        if !self.rules.destination.keeps_gfids {
            self.distrust_moved_trees(takeover.originals_before)?;
        }
        Ok(self.store.set_note(&TRUSTED_BEFORE, &None)?)
    }

    /// Without GFIDs, a copy is known only by its path. Where a directory has taken another's place,
    /// its files have old ctimes, and may have the sizes and mtimes of that one's.
    fn distrust_moved_trees(&mut self, since: u64) -> Result<(), Halt> {
        let renamed = self.ends.source.renamed_since(since).unwrap_or_else(|error| {
            tracing::warn!(
                "the logs do not tell what was renamed, so all content is compared: {error}"
            );
            vec![ROOT_GFID]
        });
        let mut directories = Vec::new();
        for gfid in renamed {
            directories.extend(
                self.store.record(gfid)?.filter(|it| it.kind == Kind::Directory).map(|_| gfid),
            );
        }
        if !directories.is_empty() {
            self.compare_trees(0);
        }
        let mut seen = hashbrown::HashSet::<Uuid>::new();
        while let Some(directory) = directories.pop() {
            let children =
                if seen.insert(directory) { self.store.children(directory)? } else { Vec::new() };
            for (_, gfid) in children {
                match self.store.record(gfid)? {
                    Some(Indexed { kind: Kind::Directory, .. }) => directories.push(gfid),
                    Some(record) => {
                        self.store.set_record(gfid, Indexed { version: None, ..record })?
                    }
                    None => {}
                }
            }
            self.commit_if_heavy()?;
        }
        Ok(())
    }
}
