//! A round in progress, and what it does to the list of pending work.

use std::io;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::plan::directories::{Placed, Standing};
use super::work::Work;
use crate::format::ROOT_GFID;
use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::{Dirent, Kind, Node, Route, raced};
use crate::mirror::pending::{Demand, Entry, Group, Needs, Task};
use crate::mirror::source::Answer;
use crate::mirror::store::StoreError;

pub(super) struct Round<'m> {
    pub mirror: &'m mut Mirror,
    pub work: Work,
    /// The directories that have been planned for.
    pub placed: HashMap<Uuid, Placed>,
    /// Directories that this round has made, and that are therefore likely to be empty.
    pub made: HashSet<Uuid>,
    /// Directories that have been announced as about to be emptied.
    pub to_be_emptied: HashSet<Uuid>,
    /// The old names of files that were renamed and got a new copy. The old copy is still there.
    pub renamed: HashSet<Dirent>,
    /// Whether an announcement has yet to be committed.
    pub has_announced: bool,
    /// Whether an inode that the index lacks is certain to have no copy.
    pub knows_all_copies: bool,
    /// The oldest change that a listing which this round asks for may stand for.
    pub listings_since: u64,
    /// The same for the walk that is open, or has only just ended.
    walk_since: u64,
    /// Whether any file may have been written in a gap, and have escaped the scan.
    pub doubts_content: bool,
    /// The tasks that stay pending after this round.
    unfinished: HashSet<Task>,
}

/// Why a step failed.
pub(super) enum StepError {
    /// Only its own task is put off.
    Own(io::Error),
    Halt(Halt),
}

impl<'m> Round<'m> {
    pub fn new(mirror: &'m mut Mirror, work: Work) -> Self {
        let pending = &mirror.store.pending;
        let late_renames =
            pending.get(&Task::LateRenames).filter(|_| work.new_directories.is_some());
        let walk_since =
            pending.oldest(Group::Walk).into_iter().chain(late_renames.map(Entry::since)).min();
        Round {
            placed: [(ROOT_GFID, Placed::top())].into(),
            made: HashSet::new(),
            to_be_emptied: HashSet::new(),
            renamed: HashSet::new(),
            has_announced: false,
            knows_all_copies: mirror.knows_all_copies(),
            listings_since: work.oldest().since,
            walk_since: walk_since.unwrap_or(u64::MAX),
            doubts_content: false,
            unfinished: HashSet::new(),
            mirror,
            work,
        }
    }

    pub fn standing(&self, directory: Uuid) -> Option<Standing> {
        self.placed.get(&directory).map(|placed| placed.standing)
    }

    pub fn route_to(&self, name: &Dirent) -> Result<Route, StepError> {
        Ok(self.mirror.store.route_to(name)?.ok_or_else(|| raced("its directory has gone"))?)
    }

    /// The directories that the source has a name for, or has answered about a name in.
    pub fn directories_to_place(&mut self) -> Result<Vec<Uuid>, Halt> {
        let mut directories = indexmap::IndexSet::<Uuid, hashbrown::DefaultHashBuilder>::default();
        for at in 0..self.work.names.len() {
            let (parent, answer) = (self.work.name(at).parent, self.work.names[at].answer);
            if let Some(Answer::Present(Node { gfid, kind: Kind::Directory })) = answer {
                directories.insert(gfid);
                if self.work.inodes[&gfid].places[0] != at || gfid == ROOT_GFID {
                    let error = raced("the source has this directory under two names");
                    self.fail(Task::Name(self.work.name(at).clone()), &error)?;
                }
            }
            match answer {
                Some(Answer::NoParent) if self.mirror.store.record(parent)?.is_some() => {
                    // What was touched in it cannot be asked about now, so all of it will be.
                    self.list(parent, Needs::ALL_NAMES);
                }
                Some(Answer::Present(_) | Answer::Absent) => _ = directories.insert(parent),
                _ => {}
            }
        }
        Ok(directories.into_iter().filter(|&gfid| gfid != ROOT_GFID).collect())
    }

    /// Asks for a listing of a directory.
    pub fn list(&mut self, directory: Uuid, needs: Needs) {
        // Unless it is known to be new, it may have been renamed out of a directory before the walk
        // got there. It then stands for all that the walk does.
        let is_new = self.work.new_directories.as_ref().is_some_and(|it| it.contains(&directory));
        let since =
            if is_new { self.listings_since } else { self.listings_since.min(self.walk_since) };
        let demand = Demand::since(needs, since);
        self.mirror.store.pending.add(Task::Listing(directory), demand);
    }

    /// Commits, if a step is about to be taken that a restart could not otherwise make sense of.
    pub fn commit_announcements(&mut self) -> Result<(), StoreError> {
        if std::mem::take(&mut self.has_announced) { self.mirror.store.commit() } else { Ok(()) }
    }

    pub fn is_unfinished(&self, task: &Task) -> bool {
        self.unfinished.contains(task)
    }

    /// Leaves a task pending. Returns the inode that is at its name.
    fn put_off(&mut self, task: &Task) -> Option<Uuid> {
        let (mut demand, gfid) = self.work.demand_of(task);
        if self.doubts_content {
            let since = &mut Arc::make_mut(&mut demand.cause).since;
            *since = self.walk_since.min(*since);
        }
        self.mirror.store.pending.add(task.clone(), demand);
        self.unfinished.insert(task.clone());
        gfid
    }

    /// Leaves a file, and the names that it cannot get without a copy, to its long copy.
    pub fn await_long_copy(&mut self, gfid: Uuid, names: Vec<Dirent>) {
        let is_running = self.mirror.copies.has(gfid);
        for task in names.iter().cloned().map(Task::Name) {
            self.put_off(&task);
            self.mirror.store.pending.start(&task);
        }
        self.put_off(&Task::Inode(gfid));
        if !is_running {
            self.mirror.store.pending.start(&Task::Inode(gfid));
        }
        self.mirror.copies.reserve(gfid, names);
    }

    /// Leaves a file as it is until then.
    pub fn postpone(&mut self, gfid: Uuid, due_ms: u64) {
        self.put_off(&Task::Inode(gfid));
        self.mirror.store.pending.postpone(&Task::Inode(gfid), due_ms);
    }

    /// Leaves a task pending, to be tried again.
    pub fn fail(&mut self, task: Task, error: &io::Error) -> Result<(), Halt> {
        // It counts once in a round, but may have come to need more since its first failure.
        let has_failed_before = self.is_unfinished(&task);
        let gfid = self.put_off(&task);
        // While its copy runs, a file's next try is the one after that copy.
        if has_failed_before || self.is_being_copied(&task) {
            Ok(())
        } else {
            self.mirror.fail(&task, gfid, error)
        }
    }

    /// The result of a step, or `None` after leaving its task pending.
    pub fn or_fail<T>(
        &mut self,
        task: Task,
        result: Result<T, StepError>,
    ) -> Result<Option<T>, Halt> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(StepError::Own(error)) => self.fail(task, &error).map(|()| None),
            Err(StepError::Halt(halt)) => Err(halt),
        }
    }

    fn is_being_copied(&self, task: &Task) -> bool {
        matches!(task, Task::Inode(gfid) if self.mirror.copies.has(*gfid))
    }

    /// Ends the entries of all that this round has done.
    pub fn finish(&mut self) -> Result<(), Halt> {
        self.mirror.store.take_moves()?;
        if let Some(long_move) = &self.mirror.long_move {
            self.mirror.store.announce_move(long_move.directory, &long_move.to)?;
        }
        self.pass_on_ages();
        let Work { names, inodes, .. } = std::mem::take(&mut self.work);
        for task in names.into_keys().map(Task::Name).chain(inodes.into_keys().map(Task::Inode)) {
            if !self.is_being_copied(&task) && !self.is_unfinished(&task) {
                self.mirror.store.pending.finish(&task);
            }
        }
        Ok(())
    }

    /// An inode and its names stand for one another: a directory's metadata, say, is not set while
    /// its name is unanswered. So those that stay pending take over the `since` of those that end.
    fn pass_on_ages(&mut self) {
        let (work, pending) = (&self.work, &mut self.mirror.store.pending);
        for (&gfid, inode) in work.inodes.iter().filter(|_| !self.unfinished.is_empty()) {
            let name = |&at: &usize| (Task::Name(work.name(at).clone()), &work.names[at].cause);
            let names = inode.candidates.iter().chain(&inode.places).map(name);
            let (staying, ending): (Vec<_>, Vec<_>) = names
                .chain([(Task::Inode(gfid), &inode.cause)])
                .partition(|(task, _)| self.unfinished.contains(task));
            let ages = ending.iter().flat_map(|(task, cause)| {
                cause.iter().map(|it| it.since).chain(pending.get(task).map(Entry::since))
            });
            let since = ages.min().unwrap_or(u64::MAX);
            staying.iter().for_each(|(task, _)| pending.backdate(task, since));
        }
    }
}

impl From<io::Error> for StepError {
    fn from(error: io::Error) -> Self {
        StepError::Own(error)
    }
}

impl From<Halt> for StepError {
    fn from(halt: Halt) -> Self {
        StepError::Halt(halt)
    }
}

impl From<StoreError> for StepError {
    fn from(error: StoreError) -> Self {
        StepError::Halt(error.into())
    }
}
