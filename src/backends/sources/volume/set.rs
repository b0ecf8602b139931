//! A replica or disperse set, and what its bricks have replied to one question.

use std::io;
use std::time::Duration;

pub(super) use super::member::Member;
use crate::backends::gluster::brick::{Brick, Spares};

/// Hosts count as equally near if their round trips differ by no more than a factor of two and this.
const JITTER: Duration = Duration::from_millis(2);

pub(super) struct Set {
    pub members: Vec<Member>,
    /// The read quorum: any this many bricks include one that has the latest change.
    pub needed: usize,
    pub is_dispersed: bool,
    pub spare_logs: Spares,
}

/// What the bricks of one set replied to one question.
pub(super) struct Replies<'a, T> {
    pub set: &'a Set,
    /// A brick that failed, or that lacks the inode in question, is left out.
    pub bricks: Vec<(&'a Member, T)>,
    /// Whether no brick of the set failed, was late or is out of reach.
    pub is_complete: bool,
    /// A disk's error, if so many bricks failed that the rest are no quorum.
    pub failure: Option<io::Error>,
}

impl Set {
    pub fn new(members: Vec<Member>, needed: usize, is_dispersed: bool) -> Self {
        let opened = members.iter().filter_map(Member::brick).count();
        let spare_logs = Spares::new(opened.saturating_sub(needed));
        Set { members, needed, is_dispersed, spare_logs }
    }

    /// The bricks that are within reach.
    pub fn readable(&self) -> impl Iterator<Item = (&Member, &dyn Brick)> {
        self.members.iter().filter_map(|member| Some((member, member.brick()?)))
    }

    /// Why too few of its bricks can be asked.
    pub fn outage(&self) -> io::Error {
        let why = self.members.iter().find_map(Member::outage);
        io::Error::other(why.map_or("too few of a set's bricks have answered", |why| why))
    }

    /// Orders things by their bricks: those on this host, those on the nearest others, and the rest.
    ///
    /// Each replica has its own version of a file, so a file is read again when another replica
    /// comes first. That is why small differences between round trips do not count.
    pub fn nearest_first<'a, T>(
        &self,
        items: impl Iterator<Item = T>,
        member_of: impl Fn(&T) -> &&'a Member,
    ) -> Vec<T> {
        let nearest = self.readable().filter_map(|(_, brick)| brick.round_trip()).min();
        let is_far = |time| time > 2 * nearest.unwrap_or_default() + JITTER;
        let mut items: Vec<T> = items.collect();
        items.sort_by_key(|it| member_of(it).brick().and_then(Brick::round_trip).map(is_far));
        items
    }

    /// Takes each brick's reply from `reply_of`, which gives `None` if there is none. A brick that
    /// lacks the inode has the reply `Ok(None)`, and still counts towards the quorum. One whose disk
    /// gives an error does not, as if it were down.
    pub fn gather<T>(
        &self,
        mut reply_of: impl FnMut(&Member) -> Option<io::Result<Option<T>>>,
    ) -> io::Result<Replies<'_, T>> {
        let (mut bricks, mut answered, mut failure) = (Vec::new(), 0, None);
        for member in &self.members {
            match reply_of(member) {
                None => {}
                Some(Ok(reply)) => {
                    answered += 1;
                    bricks.extend(reply.map(|reply| (member, reply)));
                }
                Some(Err(error)) if is_disk_error(&error) => failure = Some(error),
                Some(Err(error)) => return Err(error),
            }
        }
        // Otherwise a set that is out of reach would pass for one that has nothing.
        if answered < self.needed && failure.is_none() {
            return Err(self.outage());
        }
        let failure = failure.filter(|_| answered < self.needed);
        Ok(Replies { set: self, bricks, is_complete: answered == self.members.len(), failure })
    }
}

impl<'a, T> Replies<'a, T> {
    pub fn has_quorum(&self) -> bool {
        self.failure.is_none()
    }

    pub fn require_quorum(mut self) -> io::Result<Self> {
        self.failure.take().map_or(Ok(self), Err)
    }

    /// The same bricks, each with a part of its reply.
    pub fn map<U>(self, mut part: impl FnMut(T) -> io::Result<U>) -> io::Result<Replies<'a, U>> {
        let Replies { set, bricks, is_complete, failure } = self;
        let bricks = bricks.into_iter().map(|(member, reply)| Ok((member, part(reply)?)));
        Ok(Replies { set, bricks: bricks.collect::<io::Result<_>>()?, is_complete, failure })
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
