//! What the bricks of one replica or disperse set prove between them. No I/O.
//!
//! Any `needed` of them include one that has the latest change. A stale copy carries no mark: it
//! is the others that blame it.

use std::path::PathBuf;
use std::sync::Arc;

use crate::backends::brick::{Brick, Entry, Facts};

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

    /// Which of the copies of an inode other than a directory is provably its latest.
    pub fn latest(&self, copies: &[Word<'_, &Facts>]) -> Option<usize> {
        let is_sound = |member| !is_blamed(member, copies);
        let sound = || copies.iter().enumerate().filter(|(_, (member, _))| is_sound(member));
        // One that lacks it may have seen it deleted, or moved to another set.
        let witnesses = self.readable().filter(|(member, _)| is_sound(member)).count();
        let whole = sound().filter(|(_, (member, _))| !member.is_arbiter);
        // One on this host, if there is one.
        let (at, (_, first)) = whole.min_by_key(|(_, (member, _))| !member.name.is_absolute())?;
        let agrees = |(_, (member, other)): (_, &Word<'_, &Facts>)| {
            (&first.attributes, first.shards) == (&other.attributes, other.shards)
                && (member.is_arbiter || first.size == other.size)
                && !other.is_dirty
        };
        (sound().count() >= self.needed.min(witnesses) && sound().all(agrees)).then_some(at)
    }
}

pub(super) fn is_blamed(member: &Member, copies: &[Word<'_, &Facts>]) -> bool {
    copies.iter().any(|(_, facts)| facts.blames.contains(&member.id))
}

/// A mode does not tell one inode from another.
pub(super) fn is_same(one: Option<Entry>, other: Option<Entry>) -> bool {
    one.map(|it| (it.gfid, it.kind)) == other.map(|it| (it.gfid, it.kind))
}
