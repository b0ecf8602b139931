//! Moving a large directory beside later rounds, in a destination that copies each object to do so.
//!
//! Meanwhile the directory is half in one place and half in the other. So the rounds see the
//! destination through a fence, which fails their calls in either place, and those tasks wait.

// A method that is not passed on would silently get the trait's default.
#![deny(clippy::missing_trait_methods)]

use std::io;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::context::Mirror;
use super::destination::{Destination, NewInode, Owner, Properties, Tenancy};
use super::ends::Halt;
use super::model::{
    Attributes, Body, Dirent, Held, Indexed, Inode, Kind, Route, Stamp, Transferred, raced,
};
use super::scope::Abilities;
use super::{custody, undo};

/// The move that is under way. There is at most one.
pub(super) struct LongMove {
    pub directory: Uuid,
    pub to: Dirent,
    /// The destination without the fence.
    inner: Arc<dyn Destination>,
    routes: [Route; 2],
}

pub(super) fn fenced() -> io::Error {
    raced("it waits for the move of a large directory")
}

/// Whether `inner` is `outer`, or lies below it.
fn is_within(inner: &Route, outer: &Route) -> bool {
    let mut names = inner.names();
    inner.area == outer.area && outer.names().all(|name| names.next() == Some(name))
}

impl Mirror {
    /// Whether the move of this directory would hold up other work for long.
    pub(super) fn is_long_move(&self, directory: Uuid) -> Result<bool, Halt> {
        if self.rules.abilities.quick_moves {
            return Ok(false);
        }
        let (mut inodes, mut count) = (vec![directory], 0);
        while let Some(gfid) = inodes.pop().filter(|_| count <= self.rules.tuning.long_move_names) {
            let children = self.store.children(gfid)?;
            count += children.len();
            inodes.extend(children.into_iter().map(|(_, child)| child));
        }
        Ok(count > self.rules.tuning.long_move_names)
    }

    /// The move must have been announced, and the directory reserved among the long copies.
    pub(super) fn start_long_move(
        &mut self,
        (directory, record): (Uuid, Indexed),
        to: &Dirent,
        routes: [Route; 2],
    ) {
        let inner = self.ends.destination.clone();
        let long_move = Arc::new(LongMove { directory, to: to.clone(), inner, routes });
        (self.ends.destination, self.long_move) = (long_move.clone(), Some(long_move.clone()));
        self.copies.start_job(directory, move || {
            let LongMove { inner, routes: [old, new], to, .. } = &*long_move;
            inner.rename(old, new).map(|()| Transferred::at(record, to.clone()))
        });
    }

    /// Takes the fence away if the job that has ended for `gfid` was the move, and returns whether it
    /// was. If it has succeeded, the directory is renamed in the index too.
    pub(super) fn end_long_move(&mut self, gfid: Uuid, has_moved: bool) -> Result<bool, Halt> {
        let Some(ended) = self.long_move.take_if(|it| it.directory == gfid) else {
            return Ok(false);
        };
        self.ends.destination = ended.inner.clone();
        // Either place may have been dropped from the index meanwhile, as by an exclude.
        let routes = [self.store.route_of(gfid)?, self.store.route_to(&ended.to)?];
        if let Some(from) = self.store.place_of(gfid)?
            && has_moved
            && routes == ended.routes.clone().map(Some)
        {
            self.store.detach(&from, gfid);
            self.store.add_name(&ended.to, gfid)?;
        }
        Ok(true)
    }
}

impl LongMove {
    /// The destination, for a call that reads or writes at `route`.
    fn at(&self, route: &Route) -> io::Result<&dyn Destination> {
        let is_inside = self.routes.iter().any(|moving| is_within(route, moving));
        if is_inside { Err(fenced()) } else { Ok(&*self.inner) }
    }

    /// The same for a call that takes the name away, with all that is below it.
    fn taking(&self, route: &Route) -> io::Result<&dyn Destination> {
        let is_above = self.routes.iter().any(|moving| is_within(moving, route));
        if is_above { Err(fenced()) } else { self.at(route) }
    }
}

impl Destination for LongMove {
    fn properties(&self) -> Properties {
        self.inner.properties()
    }

    fn undo(&self, call: undo::Call) -> io::Result<undo::Reply> {
        self.inner.undo(call)
    }

    fn limit_rate(&self, bytes_per_second: Option<std::num::NonZeroU64>) {
        self.inner.limit_rate(bytes_per_second);
    }

    fn custody(&self, call: custody::Call) -> io::Result<custody::Reply> {
        self.inner.custody(call)
    }

    fn vault(self: Arc<Self>) -> Option<Arc<dyn undo::Vault>> {
        None
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.inner.tenancy()
    }

    fn claim(&self, _: Owner) -> io::Result<()> {
        Err(fenced())
    }

    fn abilities(&self) -> io::Result<Abilities> {
        self.inner.abilities()
    }

    fn probe(&self) -> io::Result<()> {
        self.inner.probe()
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        Err(fenced())
    }

    fn probe_space(&self) -> io::Result<()> {
        self.inner.probe_space()
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        self.at(route)?.look(route)
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        self.at(route)?.list(route)
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        self.at(route)?.attributes(route)
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        self.at(route)?.holds(route, stamp, body)
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        self.at(route)?.make(route, new)
    }

    fn adopt(&self, route: &Route, stamp: Stamp, gfid: Uuid) -> io::Result<()> {
        self.at(route)?.adopt(route, stamp, gfid)
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        self.at(route)?.rewrite(route, stamp, from, within)
    }

    fn clone_file(&self, from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>> {
        self.at(to).and(self.at(from))?.clone_file(from, stamp, to)
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        self.at(route)?.set_attributes(route, stamp, to)
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.taking(to).and(self.taking(from))?.rename(from, to)
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.at(to).and(self.at(from))?.link(from, to)
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        self.taking(route)?.remove(route, kind)
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }
}
