//! The names and inodes of one round, and what the source has said of them. No I/O.

use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashSet};
use uuid::Uuid;

use crate::format::ROOT_GFID;
use crate::mirror::model::{Dirent, Kind};
use crate::mirror::pending::{Cause, Demand, Needs, Task};
use crate::mirror::source::Answer;

/// Keeps the log's order, which makes a round repeatable and keeps neighbours together.
pub(super) type OrderedMap<K, V> = indexmap::IndexMap<K, V, DefaultHashBuilder>;

/// Names and inodes to look at, each once.
#[derive(Default)]
pub(crate) struct Work {
    pub(super) names: OrderedMap<Dirent, AskedName>,
    pub(super) inodes: OrderedMap<Uuid, AskedInode>,
    oldest: Option<Arc<Cause>>,
    /// Files whose long copy has just brought their content and metadata over.
    pub(in crate::mirror) copied: HashSet<Uuid>,
    /// For a batch from the logs: the directories whose making it has a record of.
    pub new_directories: Option<HashSet<Uuid>>,
}

#[derive(Default)]
pub(super) struct AskedName {
    /// `None` where it is looked at only for the sake of something else.
    pub cause: Option<Arc<Cause>>,
    /// For the inodes that the source and the mirror have there.
    pub needs: Needs,
    /// `None` until it is answered, and if that fails.
    pub answer: Option<Answer>,
}

/// Its names are given as indexes into [`Work::names`].
#[derive(Default)]
pub(super) struct AskedInode {
    pub cause: Option<Arc<Cause>>,
    pub needs: Needs,
    /// Whether its handle exists on the source, or may.
    pub has_handle: bool,
    /// The names that it may have: first those that it claims itself, then those of the index.
    pub candidates: Vec<usize>,
    /// How many of those it claims itself.
    pub claimed: usize,
    /// The names that it does have on the source.
    pub places: Vec<usize>,
    /// Known only if it has such a name.
    pub kind: Option<Kind>,
    /// It lives, but the mirror is to have no name for it.
    pub is_unwanted: bool,
}

fn keep_older(slot: &mut Option<Arc<Cause>>, cause: &Arc<Cause>) {
    if slot.as_ref().is_none_or(|old| cause.since < old.since) {
        *slot = Some(cause.clone());
    }
}

impl Work {
    /// No names or inodes, for work that stands for changes from `since` on.
    pub(super) fn dating_from(since: u64) -> Self {
        Work { oldest: Some(Arc::new(Cause { since, logged: None })), ..Work::default() }
    }

    /// Adds the name or the inode of a task.
    pub fn touch(&mut self, task: Task, Demand { needs, cause }: &Demand) {
        keep_older(&mut self.oldest, cause);
        match task {
            Task::Name(name) => {
                let asked = self.names.entry(name).or_default();
                asked.needs = asked.needs.max(*needs);
                keep_older(&mut asked.cause, cause);
            }
            Task::Inode(gfid) | Task::Revisit(gfid) => {
                let inode = self.inodes.entry(gfid).or_default();
                inode.needs = inode.needs.max(*needs);
                keep_older(&mut inode.cause, cause);
            }
            other => debug_assert!(false, "{other:?} is no work for a round"),
        }
    }

    pub(in crate::mirror) fn len(&self) -> usize {
        self.names.len() + self.inodes.len()
    }

    pub(super) fn oldest(&self) -> Arc<Cause> {
        self.oldest.clone().unwrap_or_default()
    }

    pub(super) fn name(&self, at: usize) -> &Dirent {
        self.names.get_index(at).map(|(name, _)| name).expect("names are never removed")
    }

    pub(super) fn is_absent(&self, name: &Dirent) -> bool {
        self.names.get(name).is_some_and(|asked| asked.answer == Some(Answer::Absent))
    }

    /// Where the source has a directory.
    pub(super) fn place_of(&self, directory: Uuid) -> Option<&Dirent> {
        Some(self.name(*self.inodes.get(&directory)?.places.first()?))
    }

    /// Whether the source has answered about every name that an inode may have.
    pub(super) fn is_answered(&self, inode: &AskedInode) -> bool {
        inode.candidates.iter().all(|&name| self.names[name].answer.is_some())
    }

    /// Whether an inode has a handle on the source, and is known to have none of the names it may have.
    pub(super) fn is_nameless(&self, at: usize) -> bool {
        let (gfid, inode) = (self.inodes.keys()[at], &self.inodes[at]);
        inode.has_handle && inode.places.is_empty() && gfid != ROOT_GFID && self.is_answered(inode)
    }

    /// Whether the mirror must keep its copy of an inode. In doubt, it must. `None` if the source
    /// has not been asked.
    pub(super) fn lives(&self, gfid: Uuid) -> Option<bool> {
        let inode = self.inodes.get(&gfid)?;
        let may_live = inode.has_handle || !inode.places.is_empty() || !self.is_answered(inode);
        Some(may_live && !inode.is_unwanted)
    }

    /// What is left pending if `task` fails, and the inode that is at its name.
    pub(super) fn demand_of(&self, task: &Task) -> (Demand, Option<Uuid>) {
        let (name, gfid) = match task {
            Task::Name(name) => (self.names.get(name), None),
            Task::Inode(gfid) => (None, Some(*gfid)),
            _ => (None, None),
        };
        let named = match name.and_then(|asked| asked.answer) {
            Some(Answer::Present(node)) => Some(node.gfid),
            _ => None,
        };
        let inode = gfid.or(named).and_then(|gfid| self.inodes.get(&gfid));
        let (needs, cause) = match (name, inode) {
            (Some(name), _) => (name.needs, name.cause.clone()),
            (None, Some(inode)) => (inode.needs, inode.cause.clone()),
            (None, None) => (Needs::Metadata, None),
        };
        let mut cause = cause.unwrap_or_else(|| self.oldest());
        // It may stand for older changes: those inside a directory, or those to a new file.
        let older = inode.and_then(|inode| match inode.kind {
            Some(Kind::Directory) => self.oldest.as_ref(),
            _ => inode.cause.as_ref(),
        });
        if let Some(older) = older.filter(|older| older.since < cause.since) {
            Arc::make_mut(&mut cause).since = older.since;
        }
        (Demand { needs, cause }, named)
    }
}
