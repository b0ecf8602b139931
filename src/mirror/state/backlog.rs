//! The work that the log will not ask for again.

use std::ffi::OsString;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{State, StateError};
use crate::mirror::Dirent;

/// Something to make equal to the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Item {
    Name(Dirent),
    Inode(Uuid),
    /// The children of a directory.
    Listing(Uuid),
}

/// How far an inode's content is in doubt. Its names and metadata always are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Needs {
    #[default]
    Metadata,
    /// Its content too, unless the source's version is the one that was copied.
    Content,
    /// Its content, whatever the version.
    Reread,
}

/// Which of a directory's names a listing asks the source about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Depth {
    /// Those that the source, the state and the destination do not all have.
    Unknown,
    All,
}

/// Why something is being looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cause {
    /// The change was made no earlier than this.
    pub since: u64,
    /// The brick and the changelog that told of it. A walk has neither.
    pub logged: Option<(OsString, OsString)>,
}

/// An item that has failed, or whose long copy is running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub needs: Needs,
    pub cause: Arc<Cause>,
    /// When to try again, in milliseconds since 1970.
    pub due_ms: u64,
    pub attempts: u32,
    pub is_parked: bool,
    /// When it began to wait, on the bricks' clock.
    pub began_at: u64,
    pub trouble: Option<Trouble>,
}

/// The last failure of an item.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Trouble {
    pub path: Vec<u8>,
    pub gfid: Option<Uuid>,
    pub errno: Option<i32>,
    pub message: String,
}

impl State {
    pub fn mark_unlisted(&mut self, directory: Uuid, depth: Depth) -> Result<(), StateError> {
        if self.unlisted.get(directory.as_bytes())? < Some(depth) {
            self.unlisted.set(directory.as_bytes(), depth);
        }
        Ok(())
    }

    pub fn is_unlisted(&self, directory: Uuid) -> Result<bool, StateError> {
        Ok(self.unlisted.get(directory.as_bytes())?.is_some())
    }

    pub fn mark_listed(&mut self, directory: Uuid) {
        self.unlisted.remove(directory.as_bytes());
    }

    pub fn unlisted_after(
        &self,
        cursor: Uuid,
        limit: usize,
    ) -> Result<Vec<(Uuid, Depth)>, StateError> {
        self.unlisted.after(cursor, limit)
    }

    pub fn waiting(&self, item: &Item) -> Result<Option<Waiting>, StateError> {
        self.waiting.get(&postcard::to_stdvec(item)?)
    }

    pub fn set_waiting(&mut self, item: &Item, waiting: Option<Waiting>) -> Result<(), StateError> {
        let key = postcard::to_stdvec(item)?;
        match waiting {
            Some(waiting) => self.waiting.set(&key, waiting),
            None => self.waiting.remove(&key),
        }
        Ok(())
    }

    /// Visits the waiting items after `cursor` while `visit` returns true.
    pub fn scan_waiting(
        &self,
        cursor: Option<&Item>,
        mut visit: impl FnMut(Item, Waiting) -> bool,
    ) -> Result<(), StateError> {
        let mut start = cursor.map(postcard::to_stdvec).transpose()?.unwrap_or_default();
        start.extend(cursor.map(|_| 0));
        let mut result = Ok(());
        self.waiting.scan(&start, |key, waiting| {
            postcard::from_bytes(key).map(|item| visit(item, waiting)).unwrap_or_else(|error| {
                result = Err(error.into());
                false
            })
        })?;
        result
    }
}
