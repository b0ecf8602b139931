//! Putting a batch of questions to all bricks at once, and going on when enough have replied.

use std::io;
use std::time::Duration;

use super::Volume;
use super::set::{Member, Replies, Set};
use crate::backends::gluster::brick::{Awaited, Batch, PATIENCE, Reply};
use crate::calls::progress;

/// How long one brick is waited for before the others are looked at again.
const POLL: Duration = Duration::from_millis(10);
/// A cold disk can need this long for each question, so that much of a wait is no sign of a hang.
const COLD_QUESTION: Duration = Duration::from_millis(200);

/// What each brick of the volume has replied to one question. `None` for one that has not.
pub(super) type Row = Vec<Option<io::Result<Reply>>>;

/// The same, by set.
pub(super) type Sets<'a, T> = Vec<Replies<'a, T>>;

/// Where one brick stands with a batch.
enum Turn {
    /// It is out of reach.
    Out,
    /// It has been late, and is asked only if the others turn out to be too few.
    Reserve,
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
    sent_ms: i64,
    /// Whether every brick is waited for, even once there are enough replies.
    pub needs_all: bool,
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

impl Turn {
    fn begin(member: &Member, batch: &Batch, with_content: bool) -> Self {
        let sent = member.brick().map(|brick| brick.send(batch, with_content));
        sent.map_or(Turn::Out, |sent| sent.map_or(Turn::Direct, Turn::Awaited))
    }

    /// Whether it counts towards the quorum of every question.
    fn has_answered(&self) -> bool {
        match self {
            Turn::Direct => true,
            Turn::Replied(replies) => replies.iter().all(Result::is_ok),
            _ => false,
        }
    }
}

impl Set {
    fn send<'a>(&'a self, batch: &Batch) -> Vec<(&'a Member, Turn)> {
        // Small files come with the reply of the one replica that they would be read from.
        let with_data = self.readable().map(|it| it.0).filter(|it| !it.is_arbiter && !it.is_late());
        let to_read = self.nearest_first(with_data, |it| it);
        let to_read = to_read.first().filter(|_| !self.is_dispersed).map(|it| &it.id);
        let turn = |member: &'a Member| match member.is_late() {
            true => (member, Turn::Reserve),
            false => (member, Turn::begin(member, batch, to_read == Some(&member.id))),
        };
        self.members.iter().map(turn).collect()
    }
}

impl Volume {
    pub(super) fn send<'a>(&'a self, batch: &'a Batch) -> Asking<'a> {
        let sent_ms = self.clock.now_ms();
        let turns = self.sets.iter().flat_map(|set| set.send(batch)).collect();
        Asking { volume: self, batch, turns, sent_ms, needs_all: false }
    }

    /// An outdated host takes a round trip for each question. In a batch, its replies would be so far
    /// apart from the other hosts' that they no longer fit together.
    pub(super) fn in_batches<I, O>(&self, items: &[I], ask: impl FnMut(&[I]) -> Vec<O>) -> Vec<O> {
        let is_outdated = self.sets.iter().flat_map(Set::readable).any(|it| it.1.is_outdated());
        items.chunks(if is_outdated { 1 } else { items.len().max(1) }).flat_map(ask).collect()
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

    /// Once each set has a quorum, the rest are waited for as long as that took, plus [`PATIENCE`].
    fn wait(&mut self, mut on_arrival: impl FnMut(&Member, &[io::Result<Reply>])) {
        let (mut waited, mut give_up_at) = (Duration::ZERO, None);
        loop {
            let has_enough = self.call_up_reserves() && !self.needs_all;
            if !self.turns.iter().any(|(_, turn)| matches!(turn, Turn::Awaited(_)))
                || (has_enough && waited >= *give_up_at.get_or_insert(2 * waited + PATIENCE))
            {
                return;
            } else if waited < COLD_QUESTION.saturating_mul(self.batch.questions.len() as u32) {
                progress();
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

    /// Asks the late bricks of each set that cannot have a quorum without them. Returns whether every
    /// set has one already.
    fn call_up_reserves(&mut self) -> bool {
        let (mut rest, mut has_enough) = (&mut self.turns[..], true);
        for set in &self.volume.sets {
            let turns = rest.split_off_mut(..set.members.len()).unwrap_or_default();
            let answered = turns.iter().filter(|(_, turn)| turn.has_answered()).count();
            let awaited = turns.iter().filter(|(_, turn)| matches!(turn, Turn::Awaited(_))).count();
            has_enough &= answered >= set.needed;
            for (member, turn) in turns.iter_mut().filter(|_| answered + awaited < set.needed) {
                if matches!(turn, Turn::Reserve) {
                    *turn = Turn::begin(member, self.batch, false);
                }
            }
        }
        has_enough
    }

    fn into_rows(self) -> Vec<Row> {
        let column = |(member, turn): (&Member, Turn)| {
            match turn {
                Turn::Replied(replies) => return replies.into_iter(),
                Turn::Awaited(awaited) => member.leave_behind(awaited, self.sent_ms),
                Turn::Out | Turn::Reserve | Turn::Direct => {}
            }
            Default::default()
        };
        let mut columns: Vec<_> = self.turns.into_iter().map(column).collect();
        let row = |_| columns.iter_mut().map(Iterator::next).collect();
        self.batch.questions.iter().map(row).collect()
    }
}
