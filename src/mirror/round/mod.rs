//! One round: making a set of names and inodes equal to the source.
//!
//! 1. [`ask`] the source about them, their other names and their ancestors, in parallel.
//! 2. Place the [`directories`], from the top down.
//! 3. Copy the [`files`] in parallel, and give them their names.
//! 4. Carry out the [`removals`].
//! 5. Set the directories' metadata, which every step before may have disturbed.
//!
//! One thread decides every change of shape, and keeps the state in step with each. The [`plain`]
//! ones are carried out many at once.

mod ask;
mod directories;
mod files;
mod job;
mod plain;
mod removals;

use std::io;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet};
use uuid::Uuid;

use super::state::{Cause, Item, Needs, StateError};
use super::{Answer, Dirent, Halt, Held, Kind, Mirror, Route, raced};

/// Keeps the log's order, which makes a round repeatable and keeps neighbours together.
type OrderedMap<K, V> = indexmap::IndexMap<K, V, DefaultHashBuilder>;

/// Names and inodes to look at, each once.
#[derive(Default)]
pub(crate) struct Work {
    names: OrderedMap<Dirent, AskedName>,
    inodes: OrderedMap<Uuid, AskedInode>,
    oldest: Option<Arc<Cause>>,
    /// Files whose long copy has just brought their content and metadata over.
    pub(super) copied: HashSet<Uuid>,
}

#[derive(Default)]
struct AskedName {
    /// `None` where it is looked at only for the sake of something else.
    cause: Option<Arc<Cause>>,
    /// `None` until it is answered, and if that fails.
    answer: Option<Answer>,
}

#[derive(Default)]
struct AskedInode {
    cause: Option<Arc<Cause>>,
    needs: Needs,
    /// Whether its handle exists, or may.
    has_handle: bool,
    /// The indexes of the names that it may have.
    candidates: Vec<usize>,
    /// How many of those, from the first, it claims itself.
    claimed: usize,
    /// The indexes of the names that it does have, and so its type.
    places: Vec<usize>,
    kind: Option<Kind>,
    /// It lives, but the mirror is to have no name for it.
    is_unwanted: bool,
}

/// Whether names can be placed in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Placing,
    Ready,
    Excluded,
    /// It could not be made. It waits, and stands for all that is in it.
    Failed,
    /// It moved or went while the source was being asked.
    Lost,
}

/// Why a step failed.
enum Fault {
    Item(io::Error),
    Halt(Halt),
}

/// What the destination has at a name, and which of the source's inodes that is.
#[derive(Clone, Copy)]
struct Occupant {
    held: Held,
    gfid: Option<Uuid>,
}

pub(super) struct Round<'m> {
    mirror: &'m mut Mirror,
    names: OrderedMap<Dirent, AskedName>,
    inodes: OrderedMap<Uuid, AskedInode>,
    oldest: Arc<Cause>,
    copied: HashSet<Uuid>,
    standings: HashMap<Uuid, Standing>,
    /// Directories that this round has made, and that are therefore likely to be empty.
    fresh: HashSet<Uuid>,
    /// Items that go on waiting after this round.
    unfinished: HashSet<Item>,
    /// Directories that have been announced as about to be emptied.
    doomed: HashSet<Uuid>,
    /// The old names of files that were renamed and got a new copy, which no longer has them.
    renamed: HashSet<Dirent>,
    /// Whether an announcement has yet to be committed.
    has_announced: bool,
}

impl Work {
    pub fn touch(&mut self, item: Item, needs: Needs, cause: &Arc<Cause>) {
        let keep_older = |slot: &mut Option<Arc<Cause>>| {
            if slot.as_ref().is_none_or(|old| cause.since < old.since) {
                *slot = Some(cause.clone());
            }
        };
        keep_older(&mut self.oldest);
        match item {
            Item::Name(dirent) => keep_older(&mut self.names.entry(dirent).or_default().cause),
            Item::Inode(gfid) | Item::Listing(gfid) => {
                let inode = self.inodes.entry(gfid).or_default();
                inode.needs = inode.needs.max(needs);
                keep_older(&mut inode.cause);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.names.len() + self.inodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Mirror {
    /// Afterwards each item of `work` is done, though not yet durable, or is waiting in the state.
    pub fn reconcile(&mut self, work: Work) -> Result<(), Halt> {
        if work.is_empty() {
            return Ok(());
        }
        let _span = tracing::debug_span!("round", items = work.len()).entered();
        self.rules.counters.operations.add(work.len() as u64);
        let mut round = Round::new(self, work);
        tracing::debug_span!("ask").in_scope(|| round.ask())?;
        tracing::debug_span!("directories").in_scope(|| round.place_directories())?;
        let long = tracing::debug_span!("files").in_scope(|| round.place_files())?;
        tracing::debug_span!("removals").in_scope(|| round.remove_absent())?;
        tracing::debug_span!("metadata").in_scope(|| round.finish_directories())?;
        round.start_long_copies(long)?;
        round.finish()
    }
}

impl<'m> Round<'m> {
    pub fn new(mirror: &'m mut Mirror, Work { names, inodes, oldest, copied }: Work) -> Self {
        Round {
            mirror,
            names,
            inodes,
            copied,
            oldest: oldest.unwrap_or_default(),
            standings: HashMap::new(),
            fresh: HashSet::new(),
            unfinished: HashSet::new(),
            doomed: HashSet::new(),
            renamed: HashSet::new(),
            has_announced: false,
        }
    }

    /// An inode and its names stand for one another: a directory's metadata, say, is not set while
    /// its name is unanswered. So those that go on waiting take over the age of those that end.
    fn bequeath_ages(&mut self) -> Result<(), Halt> {
        if self.unfinished.is_empty() {
            return Ok(());
        }
        for (&gfid, inode) in &self.inodes {
            let name =
                |&at: &usize| (Item::Name(self.names.keys()[at].clone()), &self.names[at].cause);
            let names = inode.candidates.iter().chain(&inode.places).map(name);
            let (heirs, ending): (Vec<_>, Vec<_>) = names
                .chain([(Item::Inode(gfid), &inode.cause)])
                .partition(|(item, _)| self.unfinished.contains(item));
            let mut since = u64::MAX;
            for (item, asked) in ending.iter().filter(|_| !heirs.is_empty()) {
                let waited = self.mirror.waiting(item)?.map(|waiting| waiting.cause);
                since = asked.iter().chain(&waited).map(|cause| cause.since).fold(since, u64::min);
            }
            heirs.iter().try_for_each(|(item, _)| self.mirror.backdate(item, since))?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(), Halt> {
        self.mirror.state.take_moves()?;
        self.bequeath_ages()?;
        // A directory that has gone needs no listing, however often that has failed.
        for &gfid in self.doomed.iter().chain(self.inodes.keys()) {
            let listing = Item::Listing(gfid);
            if self.mirror.waiting(&listing)?.is_some() && self.mirror.state.record(gfid)?.is_none()
            {
                self.mirror.resolve(&listing)?;
            }
        }
        let names = self.names.into_keys().map(Item::Name);
        for item in names.chain(self.inodes.into_keys().map(Item::Inode)) {
            let is_copying = matches!(item, Item::Inode(gfid) if self.mirror.copies.has(gfid));
            if !is_copying && !self.unfinished.contains(&item) {
                self.mirror.resolve(&item)?;
            }
        }
        Ok(())
    }

    fn dirent(&self, name: usize) -> Dirent {
        self.names.keys()[name].clone()
    }

    fn route_to(&self, dirent: &Dirent) -> Result<Route, Fault> {
        Ok(self.mirror.state.route_to(dirent)?.ok_or_else(|| raced("its directory has gone"))?)
    }

    /// Looks at a name in the destination, and corrects the state where it is wrong about it.
    fn occupant(&mut self, dirent: &Dirent, route: &Route) -> Result<Option<Occupant>, Fault> {
        let held = self.mirror.ends.destination.look(route)?;
        let state = &mut self.mirror.state;
        let mut gfid = state.child(dirent)?;
        if let Some(hinted) = gfid {
            let stamp = state.record(hinted)?.map(|record| record.stamp);
            if held.is_none_or(|held| Some(held.stamp) != stamp) {
                state.remove_name(dirent)?;
                gfid = None;
            }
        }
        Ok(held.map(|held| Occupant { held, gfid }))
    }

    /// Commits, if a step is about to be taken that a restart could not otherwise make sense of.
    fn secure_announcements(&mut self) -> Result<(), Halt> {
        if std::mem::take(&mut self.has_announced) { self.mirror.commit() } else { Ok(()) }
    }

    fn needs_and_cause(&self, item: &Item) -> (Needs, Arc<Cause>, Option<Uuid>) {
        let (needs, cause, kind, gfid) = match item {
            Item::Name(dirent) => {
                let asked = self.names.get(dirent);
                let node = match asked.and_then(|it| it.answer) {
                    Some(Answer::Present(node)) => Some(node),
                    _ => None,
                };
                let cause = asked.and_then(|it| it.cause.as_ref());
                (Needs::Metadata, cause, node.map(|it| it.kind), node.map(|it| it.gfid))
            }
            Item::Inode(gfid) | Item::Listing(gfid) => match self.inodes.get(gfid) {
                Some(asked) => (asked.needs, asked.cause.as_ref(), asked.kind, None),
                None => (Needs::Metadata, None, None, None),
            },
        };
        let mut cause = cause.unwrap_or(&self.oldest).clone();
        // It may stand for older changes: those inside a directory, or those to a new file.
        let inode = gfid.and_then(|gfid| self.inodes.get(&gfid)?.cause.as_ref());
        let older = if kind == Some(Kind::Directory) { Some(&self.oldest) } else { inode };
        if let Some(older) = older.filter(|older| older.since < cause.since) {
            Arc::make_mut(&mut cause).since = older.since;
        }
        (needs, cause, gfid)
    }

    fn fail(&mut self, item: Item, error: &io::Error) -> Result<(), Halt> {
        let (needs, cause, gfid) = self.needs_and_cause(&item);
        if !self.unfinished.contains(&item) {
            self.mirror.fail(&item, needs, &cause, gfid, error)?;
            self.unfinished.insert(item);
        }
        Ok(())
    }

    /// The result of a step, or `None` after making `item` wait.
    fn or_fail<T>(&mut self, item: Item, result: Result<T, Fault>) -> Result<Option<T>, Halt> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Fault::Item(error)) => self.fail(item, &error).map(|()| None),
            Err(Fault::Halt(halt)) => Err(halt),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Fault::Item(error)
    }
}

impl From<Halt> for Fault {
    fn from(halt: Halt) -> Self {
        Fault::Halt(halt)
    }
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Self {
        Fault::Halt(error.into())
    }
}
