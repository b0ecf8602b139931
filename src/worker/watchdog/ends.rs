//! Sources, destinations and outlets that pass each call on, and tell the watchdog about it.

// A method that is not passed on would silently get the trait's default.
#![deny(clippy::missing_trait_methods)]

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

use super::{Call, End, QUICK_SECONDS, SLOW_SECONDS};
use crate::calls::Calls;
use crate::events::{Event, Outlet, Receipt, Resumed};
use crate::journal::{Backlog, JournalError, Live, Piece, Position, TailEvent};
use crate::mirror::{
    Abilities, Answer, Attributes, Body, Changes, Condition, Content, Destination, Dirent, Held,
    Hints, Inode, Kind, LogSettings, NewInode, Node, Opener, Opening, Owner, Part, Properties,
    ReplicaSet, Route, Source, Stamp, Tenancy, custody, hash, undo,
};

pub(super) struct Watched<T> {
    inner: T,
    end: End,
    calls: Arc<Calls<Call>>,
}

impl<T> Watched<T> {
    pub fn new(inner: T, end: End, calls: &Arc<Calls<Call>>) -> Self {
        Watched { inner, end, calls: calls.clone() }
    }

    /// The same inode, with the reading of its content watched.
    fn with_content(&self, mut inode: Inode) -> Inode {
        if let Body::File { size, version, content } = inode.body {
            let content = Box::new(Watched::new(content, self.end, &self.calls));
            inode.body = Body::File { size, version, content };
        }
        inode
    }
}

/// Passes methods on. `quick` and `slow` ones are watched. `direct` ones answer from memory.
macro_rules! pass_on {
    ($($how:ident fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $result {
            pass_on!($how, self, $name($($argument),*))
        }
    )*};
    (direct, $self:ident, $name:ident $arguments:tt) => { $self.inner.$name $arguments };
    (quick, $($call:tt)*) => { pass_on!(@ QUICK_SECONDS, $($call)*) };
    (slow, $($call:tt)*) => { pass_on!(@ SLOW_SECONDS, $($call)*) };
    (@ $limit:ident, $self:ident, $name:ident $arguments:tt) => {{
        let call = Call { end: $self.end, name: stringify!($name), limit_seconds: $limit };
        $self.calls.during(call, || $self.inner.$name $arguments)
    }};
}

impl Source for Watched<Arc<dyn Source>> {
    pass_on! {
        direct fn volume() -> Uuid;
        direct fn name() -> Option<String>;
        direct fn replica_sets() -> Vec<ReplicaSet>;
        direct fn revision() -> Option<u64>;
        direct fn condition(brick: &Path) -> Condition;
        direct fn log_settings() -> Option<LogSettings>;
        direct fn has_trash() -> bool;
        direct fn tells_security_xattrs() -> bool;
        direct fn outlook() -> u64;
        direct fn now() -> u64;
        direct fn changed_at(version: u128) -> Option<u64>;
        direct fn alias(gfid: Uuid) -> Uuid;
        slow fn renamed_since(time: u64) -> io::Result<Vec<Uuid>>;
        direct fn whole_of(dirent: &Dirent) -> Option<Uuid>;
        quick fn probe() -> io::Result<()>;
        slow fn reopen() -> io::Result<Option<Arc<dyn Source>>>;
        quick fn lookup(dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer>;
        quick fn claims(gfid: Uuid) -> io::Result<Option<Vec<Dirent>>>;
        slow fn list(directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>>;
        quick fn lookup_all(dirents: &[&Dirent], hints: Hints<'_>) -> Vec<io::Result<Answer>>;
        quick fn claims_all(gfids: &[Uuid]) -> Vec<io::Result<Option<Vec<Dirent>>>>;
        slow fn list_all(
            directories: &[Uuid], hints: Hints<'_>
        ) -> Vec<io::Result<Option<Vec<Vec<u8>>>>>;
        slow fn changes(
            directories: &[Uuid], since: u64, hints: Hints<'_>
        ) -> Vec<io::Result<Option<Changes>>>;
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        let log = pass_on!(slow, self, log(brick, position))?;
        Ok(log.map(|log| Box::new(Watched::new(log, self.end, &self.calls)) as _))
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        Ok(pass_on!(quick, self, open(node, hints))?.map(|inode| self.with_content(inode)))
    }

    fn open_all<'a>(&'a self, openings: &'a [Opening], hints: Hints<'a>) -> Opener<'a> {
        let open = pass_on!(quick, self, open_all(openings, hints));
        let call = Call { end: self.end, name: "open", limit_seconds: QUICK_SECONDS };
        Box::new(move |at| {
            Ok(self.calls.during(call, || open(at))?.map(|it| self.with_content(it)))
        })
    }
}

impl Content for Watched<Box<dyn Content>> {
    pass_on! {
        direct fn parts() -> Option<&[Part]>;
        quick fn next_data(from: u64) -> io::Result<Option<Range<u64>>>;
        quick fn read_at(buffer: &mut [u8], offset: u64) -> io::Result<usize>;
        slow fn hash(hash: &hash::Hash) -> io::Result<Option<[u8; 32]>>;
        quick fn confirm() -> io::Result<()>;
    }
}

impl Live for Watched<Box<dyn Live>> {
    pass_on! {
        direct fn is_current() -> bool;
        direct fn is_finished() -> bool;
        direct fn next_epoch() -> Option<u64>;
        direct fn position() -> &Position;
        direct fn backlog() -> Backlog;
        direct fn folder() -> Option<&Path>;
    }

    fn begin_refresh(&mut self) {
        pass_on!(quick, self, begin_refresh())
    }

    fn refresh(&mut self) -> Result<(), JournalError> {
        pass_on!(quick, self, refresh())
    }

    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        pass_on!(quick, self, next_event())
    }

    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError> {
        pass_on!(quick, self, last_closed_piece())
    }
}

impl Destination for Watched<Arc<dyn Destination>> {
    pass_on! {
        direct fn properties() -> Properties;
        direct fn limit_rate(bytes_per_second: Option<std::num::NonZeroU64>) -> ();
        quick fn tenancy() -> io::Result<Tenancy>;
        quick fn probe() -> io::Result<()>;
        quick fn look(route: &Route) -> io::Result<Option<Held>>;
        quick fn attributes(route: &Route) -> io::Result<Attributes>;
        slow fn reopen() -> io::Result<Option<Arc<dyn Destination>>>;
        slow fn claim(owner: Owner) -> io::Result<()>;
        slow fn abilities() -> io::Result<Abilities>;
        slow fn probe_space() -> io::Result<()>;
        slow fn list(route: &Route) -> io::Result<Vec<Vec<u8>>>;
        slow fn holds(route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool>;
        slow fn make(route: &Route, new: NewInode<'_>) -> io::Result<Stamp>;
        slow fn adopt(route: &Route, stamp: Stamp, gfid: Uuid) -> io::Result<()>;
        slow fn rewrite(
            route: &Route, stamp: Stamp, from: &Inode, within: &[Range<u64>]
        ) -> io::Result<()>;
        slow fn set_attributes(route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()>;
        slow fn rename(from: &Route, to: &Route) -> io::Result<()>;
        slow fn clone_file(from: &Route, stamp: Stamp, to: &Route) -> io::Result<Option<Stamp>>;
        slow fn link(from: &Route, to: &Route) -> io::Result<()>;
        slow fn remove(route: &Route, kind: Kind) -> io::Result<()>;
        slow fn sync() -> io::Result<()>;
        slow fn custody(call: custody::Call) -> io::Result<custody::Reply>;
        slow fn undo(call: undo::Call) -> io::Result<undo::Reply>;
    }

    fn vault(self: Arc<Self>) -> Option<Arc<dyn undo::Vault>> {
        None
    }
}

impl Outlet for Watched<Arc<dyn Outlet>> {
    pass_on! {
        quick fn probe() -> io::Result<()>;
        slow fn is_taken() -> io::Result<bool>;
        slow fn resume(last: Option<Receipt>) -> io::Result<Resumed>;
        slow fn publish(events: &[Event<'_>]) -> io::Result<Receipt>;
        slow fn publish_some(events: &[Event<'_>]) -> io::Result<(usize, Receipt)>;
    }
}
