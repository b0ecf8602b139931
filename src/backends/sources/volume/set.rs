//! What the bricks of one replica or disperse set prove between them. No I/O.
//!
//! Any `needed` of them include one that has the latest change. A stale copy carries no mark: it
//! is the others that blame it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::backends::gluster::brick::{Brick, Entry, Facts};

pub(super) struct Set {
    pub members: Vec<Member>,
    pub needed: usize,
    pub is_dispersed: bool,
}

pub(super) struct Member {
    pub name: PathBuf,
    /// What the other replicas and the mount call it.
    pub id: String,
    pub is_arbiter: bool,
    /// Or why it could not be opened.
    pub brick: Result<Arc<dyn Brick>, String>,
}

/// What one brick has said.
pub(super) type Word<'a, T> = (&'a Member, T);

impl Set {
    pub fn readable(&self) -> impl Iterator<Item = Word<'_, &dyn Brick>> {
        self.members.iter().filter_map(|member| Some((member, &**member.brick.as_ref().ok()?)))
    }

    /// Asks each brick. One whose disk gives an error for this question is left out, as if it were
    /// down. The error is returned beside the replies if too few of those are left to prove anything.
    pub fn ask<T>(
        &self,
        mut question: impl FnMut(&dyn Brick) -> io::Result<T>,
    ) -> io::Result<(Vec<Word<'_, T>>, Option<io::Error>)> {
        let (mut replies, mut failure) = (Vec::new(), None);
        for (member, brick) in self.readable() {
            match question(brick) {
                Ok(reply) => replies.push((member, reply)),
                Err(error) if is_disk_error(&error) => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        let failure = failure.filter(|_| replies.len() < self.needed);
        Ok((replies, failure))
    }

    /// The word on a directory that the bricks which nobody blames agree on, or enough of them do.
    pub fn vote<T: Copy>(
        &self,
        words: &[Word<'_, T>],
        directory: &[Word<'_, &Facts>],
        is_same: impl Fn(T, T) -> bool,
    ) -> Option<T> {
        let sound = words.iter().filter(|(member, _)| !is_blamed(member, directory));
        let votes = |word| sound.clone().filter(|(_, other)| is_same(*other, word)).count();
        let enough = self.needed.min(sound.clone().count());
        let mut winners = sound.clone().map(|(_, word)| *word).filter(|&it| votes(it) >= enough);
        winners.next().filter(|&first| winners.all(|other| is_same(first, other)))
    }

    /// Which of the copies of an inode other than a directory are provably its latest, the nearest
    /// first. The list is empty if all of those are marked bad.
    pub fn latest(&self, copies: &[Word<'_, &Facts>]) -> Option<Vec<usize>> {
        let is_sound = |member| !is_blamed(member, copies);
        let sound = || copies.iter().enumerate().filter(|(_, (member, _))| is_sound(member));
        // One that lacks it may have seen it deleted, or moved to another set.
        let witnesses = self.readable().filter(|(member, _)| is_sound(member)).count();
        let mut whole: Vec<_> = sound().filter(|(_, (member, _))| !member.is_arbiter).collect();
        whole.sort_by_key(|(_, (member, facts))| (facts.is_bad, !member.name.is_absolute()));
        let (_, (_, first)) = whole.first()?;
        // A bad copy still counts as a witness: its xattrs would blame a stale replica.
        let agrees = |(_, (member, other)): (_, &Word<'_, &Facts>)| {
            let is_alike = (&first.attributes, first.shards) == (&other.attributes, other.shards)
                && (member.is_arbiter || first.size == other.size);
            (is_alike || other.is_bad || first.is_bad) && !other.is_dirty
        };
        let usable = whole.iter().filter(|(_, (_, facts))| !facts.is_bad).map(|(at, _)| *at);
        (sound().count() >= self.needed.min(witnesses) && sound().all(agrees))
            .then(|| usable.collect())
    }
}

/// Such as EIO for one inode. A broken link to a host has no errno, and concerns all of its bricks.
pub(super) fn is_disk_error(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
}

pub(super) fn is_blamed(member: &Member, copies: &[Word<'_, &Facts>]) -> bool {
    copies.iter().any(|(_, facts)| facts.blames.contains(&member.id))
}

/// A mode does not tell one inode from another.
pub(super) fn is_same(one: Option<Entry>, other: Option<Entry>) -> bool {
    one.map(|it| (it.gfid, it.kind)) == other.map(|it| (it.gfid, it.kind))
}
