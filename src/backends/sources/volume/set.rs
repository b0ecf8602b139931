//! A replica or disperse set, and asking all of its bricks the same question.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::backends::gluster::brick::Brick;

pub(super) struct Set {
    pub members: Vec<Member>,
    /// The read quorum: any this many bricks include one that has the latest change.
    pub needed: usize,
    pub is_dispersed: bool,
}

pub(super) struct Member {
    pub name: PathBuf,
    /// What the other replicas and the mount call it, such as `volume-client-0`.
    pub id: String,
    pub is_arbiter: bool,
    /// The brick, or why it could not be opened.
    pub brick: Result<Arc<dyn Brick>, String>,
}

/// What the bricks of one set replied to one question.
pub(super) struct Replies<'a, T> {
    pub set: &'a Set,
    /// A brick that failed, or that lacks the inode in question, is left out.
    pub bricks: Vec<(&'a Member, T)>,
    /// Whether no brick of the set failed or is out of reach.
    pub is_complete: bool,
    /// A disk's error, if so many bricks failed that the rest are no quorum.
    pub failure: Option<io::Error>,
}

impl Set {
    /// The bricks that could be opened.
    pub fn readable(&self) -> impl Iterator<Item = (&Member, &dyn Brick)> {
        self.members.iter().filter_map(|member| Some((member, &**member.brick.as_ref().ok()?)))
    }

    /// Asks each brick. `question` returns `None` for one that lacks the inode, which still counts
    /// towards the quorum. One whose disk gives an error does not, as if it were down.
    pub fn ask<T>(
        &self,
        mut question: impl FnMut(&dyn Brick) -> io::Result<Option<T>>,
    ) -> io::Result<Replies<'_, T>> {
        let (mut bricks, mut answered, mut failure) = (Vec::new(), 0, None);
        for (member, brick) in self.readable() {
            match question(brick) {
                Ok(reply) => {
                    answered += 1;
                    bricks.extend(reply.map(|reply| (member, reply)));
                }
                Err(error) if is_disk_error(&error) => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        // Otherwise a set that is out of reach would pass for one that has nothing.
        debug_assert!(answered >= self.needed || failure.is_some(), "opened without a quorum");
        let failure = failure.filter(|_| answered < self.needed);
        Ok(Replies { set: self, bricks, is_complete: answered == self.members.len(), failure })
    }
}

impl<T> Replies<'_, T> {
    pub fn has_quorum(&self) -> bool {
        self.failure.is_none()
    }

    pub fn require_quorum(mut self) -> io::Result<Self> {
        self.failure.take().map_or(Ok(self), Err)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.bricks.iter().map(|(_, reply)| reply)
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.bricks.into_iter().map(|(_, reply)| reply)
    }
}

/// Such as EIO for one inode. A broken link to a host has no errno, and concerns all of its bricks.
pub(super) fn is_disk_error(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
}
