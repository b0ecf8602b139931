//! Putting a batch of questions to all bricks at once, and going on when enough have replied.

use std::io;
use std::time::Duration;

use super::Volume;
use super::set::{Member, Replies, Set};
use crate::backends::gluster::brick::{Awaited, Batch, PATIENCE, Reply};

/// How long one brick is waited for before the others are looked at again.
const POLL: Duration = Duration::from_millis(10);

/// What each brick of the volume has replied to one question. `None` for one that has not.
pub(super) type Row = Vec<Option<io::Result<Reply>>>;

/// The same, by set.
pub(super) type Sets<'a, T> = Vec<Replies<'a, T>>;

/// Where one brick stands with a batch.
enum Turn {
    /// It is not asked, or is of no more use.
    Out,
    /// It answers on the caller's thread.
    Direct,
    Awaited(Box<dyn Awaited>),
    Replied(Vec<io::Result<Reply>>),
}

/// A batch that is on its way to the bricks.
pub(super) struct Asking<'a> {
    volume: &'a Volume,
    batch: &'a Batch,
    turns: Vec<(&'a Member, Turn)>,
}

/// A reply to another question than the one that was asked.
pub(super) fn misfit() -> io::Error {
    io::Error::other("a brick has answered another question")
}

/// Calls `attempt` with the items that have no result yet, until all have one. It is told which
/// pass this is, counted from 1.
pub(super) fn in_passes<I, O>(
    items: &[I],
    mut attempt: impl FnMut(usize, &[&I]) -> Vec<Option<O>>,
) -> Vec<O> {
    let mut results: Vec<Option<O>> = items.iter().map(|_| None).collect();
    for pass in 1.. {
        let open = items.iter().zip(&mut results).filter(|(_, result)| result.is_none());
        let (open, slots): (Vec<_>, Vec<_>) = open.unzip();
        if open.is_empty() {
            break;
        }
        slots.into_iter().zip(attempt(pass, &open)).for_each(|(slot, result)| *slot = result);
    }
    results.into_iter().flatten().collect()
}

/// The result of a batch of one.
pub(super) fn only<T>(results: Vec<T>) -> T {
    results.into_iter().next().expect("each question has a result")
}

impl Set {
    /// Sends a batch to the bricks on other hosts. One that was late is left out, if enough remain.
    fn send<'a>(&'a self, batch: &Batch, now_ms: i64) -> Vec<(&'a Member, Turn)> {
        let is_late: Vec<bool> = self.members.iter().map(|it| it.is_late(now_ms)).collect();
        let on_time = self.members.iter().zip(&is_late).filter(|(_, is_late)| !**is_late);
        let on_time = on_time.map(|(member, _)| member).filter(|it| it.brick().is_some());
        let can_spare = on_time.clone().count() >= self.needed;
        // Small files come with the reply of the one replica that they would be read from.
        let to_read = self.nearest_first(on_time.filter(|it| !it.is_arbiter), |it| it);
        let to_read = to_read.first().filter(|_| !self.is_dispersed).map(|it| &it.id);
        let turn = |(member, is_late): (&'a Member, bool)| {
            let brick = member.brick().filter(|_| !(is_late && can_spare));
            let sent = brick.map(|brick| brick.send(batch, to_read == Some(&member.id)));
            (member, sent.map_or(Turn::Out, |sent| sent.map_or(Turn::Direct, Turn::Awaited)))
        };
        self.members.iter().zip(is_late).map(turn).collect()
    }
}

impl Volume {
    pub(super) fn send<'a>(&'a self, batch: &'a Batch) -> Asking<'a> {
        let now_ms = self.clock.now_ms();
        let turns = self.sets.iter().flat_map(|set| set.send(batch, now_ms)).collect();
        Asking { volume: self, batch, turns }
    }

    /// Asks every brick. `unpack` gets a question's index and a reply to it, and returns `None` for
    /// a brick that lacks the inode.
    pub(super) fn ask<T>(
        &self,
        batch: &Batch,
        mut unpack: impl FnMut(usize, Reply) -> io::Result<Option<T>>,
    ) -> Vec<io::Result<Sets<'_, T>>> {
        if batch.questions.is_empty() {
            return Vec::new();
        }
        let rows = self.send(batch).rows(|_, _| {}).into_iter().enumerate();
        rows.map(|(at, row)| self.by_set(row, |_, reply| unpack(at, reply))).collect()
    }

    pub(super) fn by_set<T>(
        &self,
        row: Row,
        mut unpack: impl FnMut(&Member, Reply) -> io::Result<Option<T>>,
    ) -> io::Result<Sets<'_, T>> {
        let mut row = row.into_iter();
        let mut next = |member: &Member| Some(row.next()??.and_then(|it| unpack(member, it)));
        self.sets.iter().map(|set| set.gather(&mut next)).collect()
    }
}

impl Asking<'_> {
    /// The replies, by question. `on_arrival` sees each brick's as soon as they are there.
    pub fn rows(mut self, mut on_arrival: impl FnMut(&Member, &[io::Result<Reply>])) -> Vec<Row> {
        for (member, turn) in &mut self.turns {
            if let (Turn::Direct, Some(brick)) = (&turn, member.brick()) {
                let replies = brick.answer(self.batch);
                on_arrival(member, &replies);
                *turn = Turn::Replied(replies);
            }
        }
        self.wait(on_arrival);
        self.into_rows()
    }

    /// The replies of the other hosts alone, and the indexes of the bricks that are left to the
    /// caller. A reply of this host can hold a descriptor, so it is better fetched when it is needed.
    pub fn remote_rows(mut self) -> (Vec<Row>, Vec<usize>) {
        self.wait(|_, _| {});
        let is_direct = |&at: &usize| matches!(self.turns[at].1, Turn::Direct);
        let direct = (0..self.turns.len()).filter(is_direct).collect();
        (self.into_rows(), direct)
    }

    /// Once each set has a quorum, the others get as long again as that took, and [`PATIENCE`].
    fn wait(&mut self, mut on_arrival: impl FnMut(&Member, &[io::Result<Reply>])) {
        let (mut waited, mut give_up_at) = (Duration::ZERO, None);
        while self.turns.iter().any(|(_, turn)| matches!(turn, Turn::Awaited(_))) {
            if self.has_enough() && waited >= *give_up_at.get_or_insert(2 * waited + PATIENCE) {
                return;
            }
            let mut patience = POLL;
            for (member, turn) in &mut self.turns {
                let Turn::Awaited(awaited) = turn else { continue };
                match awaited.wait(patience) {
                    None => waited += std::mem::take(&mut patience),
                    Some(Ok(replies)) => {
                        on_arrival(member, &replies);
                        *turn = Turn::Replied(replies);
                    }
                    Some(Err(error)) => {
                        member.lose(&error);
                        *turn = Turn::Out;
                    }
                }
            }
        }
    }

    fn has_enough(&self) -> bool {
        let mut turns = self.turns.iter().map(|(_, turn)| turn);
        self.volume.sets.iter().all(|set| {
            let turns = turns.by_ref().take(set.members.len());
            turns.filter(|turn| matches!(turn, Turn::Direct | Turn::Replied(_))).count()
                >= set.needed
        })
    }

    fn into_rows(self) -> Vec<Row> {
        let column = |(member, turn): (&Member, Turn)| {
            match turn {
                Turn::Replied(replies) => return replies.into_iter(),
                Turn::Awaited(awaited) => member.leave_behind(awaited, self.volume.clock.now_ms()),
                Turn::Out | Turn::Direct => {}
            }
            Default::default()
        };
        let mut columns: Vec<_> = self.turns.into_iter().map(column).collect();
        let row = |_| columns.iter_mut().map(Iterator::next).collect();
        self.batch.questions.iter().map(row).collect()
    }
}
