//! Netting out a batch's ENTRY records. No I/O.
//!
//! Records are appended to an output that is at every moment a valid changelog with the same
//! result as the input so far. Three rewrites shorten it:
//!
//! 1. A name that was made and removed again, and replaced nothing on its way, is struck out.
//! 2. A rename onto a place known to be free becomes part of the operation that brought the name.
//! 3. When a new file replaces a new file that had replaced something, the first is struck out.
//!
//! Inodes whose records contradict one another are *tainted*: the fold is run again, and their
//! records pass through untouched.

use super::batch::{Action, Batch, InodeId, Op, PlaceId};
use super::id::Id;
use super::merge::{Merged, Witnesses, merge};
use crate::format::Fop;

/// A pass can expose further contradictions. After this many, nothing is folded.
const MAX_PASSES: usize = 4;

/// What a batch's ENTRY records net out to.
pub(super) struct Folded {
    pub ops: Vec<Op>,
    /// For each inode, whether it was born and died here.
    pub is_gone: Vec<bool>,
}

pub(super) fn fold(batch: &Batch) -> Folded {
    let input = merge(batch);
    let mut tainted = vec![false; batch.inodes.len()];
    for _ in 0..MAX_PASSES {
        let mut pass = Pass::new(batch, &mut tainted, input.len());
        input.iter().for_each(|&merged| pass.take(merged));
        if !pass.has_new_taint {
            return pass.finish();
        }
    }
    let ops = input.iter().map(|merged| merged.op.clone()).collect();
    Folded { ops, is_gone: vec![false; batch.inodes.len()] }
}

/// What the output leaves at a place. `since` is the first output index for which that holds.
#[derive(Clone, Copy)]
enum Slot {
    Unseen,
    Unknown {
        since: Id,
    },
    Free {
        since: Id,
    },
    /// `last` is the output index of the operation that brought the name here.
    Held {
        last: Id,
    },
}

/// An operation of the output.
struct Step<'a> {
    op: &'a Op,
    action: Action,
    witnesses: Witnesses,
    is_struck: bool,
    /// The operation before it in the life of the same name.
    previous: Option<Id>,
    /// The operation that made the name, if nothing up to `previous` replaced anything.
    clean_birth: Option<Id>,
    /// Since when its target was free; `None` if it may have replaced something.
    target_free_since: Option<Id>,
}

#[derive(Clone, Copy, Default)]
struct Life {
    /// The output index of the operation that made the inode.
    birth: Option<Id>,
    /// Its names that the batch knows of.
    names: u32,
    adds: u32,
    last_add: Id,
    /// The length of the output just after it last lost a name there.
    last_loss: Id,
    /// How many places in it the output mentions.
    mentions: u32,
    is_gone: bool,
}

struct Pass<'a, 't> {
    batch: &'a Batch,
    tainted: &'t mut Vec<bool>,
    has_new_taint: bool,
    steps: Vec<Step<'a>>,
    slots: Vec<Slot>,
    lives: Vec<Life>,
    /// The last output index at which a directory may have changed its parent.
    last_directory_move: Id,
    /// The length of the output just after a rename last replaced something unknown.
    last_blind_replace: Id,
}

impl<'a, 't> Pass<'a, 't> {
    fn new(batch: &'a Batch, tainted: &'t mut Vec<bool>, capacity: usize) -> Self {
        Pass {
            batch,
            tainted,
            has_new_taint: false,
            steps: Vec::with_capacity(capacity),
            slots: vec![Slot::Unseen; batch.places.len()],
            lives: vec![Life::default(); batch.inodes.len()],
            last_directory_move: Id::FIRST,
            last_blind_replace: Id::FIRST,
        }
    }

    fn take(&mut self, merged: Merged<'a>) {
        self.find_contradictions(merged);
        match merged.op.action {
            _ if self.tainted[merged.op.inode] => self.pass_through(merged),
            Action::Add { to } => self.add(merged, to),
            Action::Move { from, to } => self.rename(merged, from, to),
            Action::Remove { from } => self.remove(merged, from),
        }
    }

    fn find_contradictions(&mut self, Merged { op, witnesses }: Merged<'a>) {
        let life = self.lives[op.inode];
        let mut is_sound = !life.is_gone;
        for parent in op.action.places().map(|place| self.batch.parent_of(place)) {
            if self.lives[parent].is_gone || parent == op.inode {
                self.taint(parent);
                is_sound = false;
            }
        }
        if let Action::Move { from, .. } | Action::Remove { from } = op.action {
            match self.slot(from) {
                Slot::Held { last } if self.steps[last].op.inode == op.inode => {}
                Slot::Held { last } => {
                    self.taint(self.steps[last].op.inode);
                    is_sound = false;
                }
                Slot::Free { .. } => is_sound = false,
                _ => is_sound &= life.birth.is_none(),
            }
        }
        if let Action::Add { to } | Action::Move { to, .. } = op.action
            && let Slot::Held { last } = self.slot(to)
        {
            let holder = &self.steps[last];
            let is_rename = matches!(op.action, Action::Move { .. });
            // Between bricks there is no order: the holder may really have come later.
            if !is_rename || holder.op.inode == op.inode || !holder.witnesses.overlap(witnesses) {
                self.taint(holder.op.inode);
                is_sound = false;
            }
        }
        is_sound &= match op.action {
            // Targets with a nil parent look alike, and may be in different directories.
            Action::Move { from, to } => {
                from != to && !self.batch.inodes[self.batch.parent_of(to)].gfid.is_nil()
            }
            // Nothing is logged about an inode before it is made.
            Action::Add { .. } if op.fop != Fop::LINK => {
                self.batch.inodes[op.inode].first == op.logged
            }
            _ => true,
        };
        if !is_sound {
            self.taint(op.inode);
        }
    }

    fn taint(&mut self, inode: InodeId) {
        self.has_new_taint |= !std::mem::replace(&mut self.tainted[inode], true);
    }

    fn slot(&self, place: PlaceId) -> Slot {
        match (self.slots[place], self.lives[self.batch.parent_of(place)].birth) {
            (Slot::Unseen, Some(birth)) => Slot::Free { since: birth.next() },
            (Slot::Unseen, None) => Slot::Unknown { since: Id::FIRST },
            (slot, _) => slot,
        }
    }

    fn pass_through(&mut self, merged: Merged<'a>) {
        let at = self.append(merged, None, None);
        for place in merged.op.action.places() {
            if let Slot::Held { last } = self.slot(place) {
                self.lose_name(self.steps[last].op.inode, Some(at.next()));
            }
            self.slots[place] = Slot::Unknown { since: at.next() };
        }
        if let Action::Move { .. } = merged.op.action {
            (self.last_directory_move, self.last_blind_replace) = (at, at.next());
        }
    }

    fn add(&mut self, merged: Merged<'a>, to: PlaceId) {
        // That the name could be made proves that its place was free.
        let (Slot::Free { since } | Slot::Unknown { since }) = self.slot(to) else { return };
        let at = self.append(merged, None, Some(since));
        self.steps[at].clean_birth = Some(at);
        self.slots[to] = Slot::Held { last: at };
        let life = &mut self.lives[merged.op.inode];
        life.birth = life.birth.or((merged.op.fop != Fop::LINK).then_some(at));
        (life.names, life.adds, life.last_add) = (life.names + 1, life.adds + 1, at);
    }

    fn remove(&mut self, merged: Merged<'a>, from: PlaceId) {
        let inode = merged.op.inode;
        let last = self.held_by(from);
        match last.and_then(|last| self.steps[last].target_free_since.map(|since| (last, since))) {
            Some((last, since)) if self.may_strike(last) => {
                self.strike(last);
                self.slots[from] = Slot::Free { since };
                self.lose_name(inode, None);
            }
            _ => {
                let at = self.append(merged, last, None);
                self.slots[from] = Slot::Free { since: at.next() };
                self.lose_name(inode, Some(at.next()));
            }
        }
        self.lives[inode].is_gone |= merged.op.fop == Fop::RMDIR;
    }

    fn rename(&mut self, merged: Merged<'a>, from: PlaceId, to: PlaceId) {
        let inode = merged.op.inode;
        let free_since = self.clear_target(inode, to);
        let previous = self.held_by(from);
        let moves_directory = self.batch.inodes[inode].may_be_directory()
            && self.batch.parent_of(from) != self.batch.parent_of(to);
        // Earlier, the new parent may have lain inside the directory that moves.
        let may_slide = |&last: &Id| {
            free_since.is_some_and(|since| since <= last)
                && !(moves_directory && self.last_directory_move > last)
                && !self.tainted[self.batch.parent_of(to)]
        };
        let slide = previous.filter(may_slide);
        let (at, vacant_since) = match slide.map(|at| (at, self.steps[at].target_free_since)) {
            Some((at, Some(since))) => {
                self.retarget(at, to, free_since);
                (at, since)
            }
            _ => {
                let at = self.append(merged, previous, free_since);
                (at, at.next())
            }
        };
        self.slots[from] = Slot::Free { since: vacant_since };
        self.slots[to] = Slot::Held { last: at };
        if moves_directory {
            self.last_directory_move = self.last_directory_move.max(at);
        }
    }

    /// Accounts for what a rename replaces, and returns since when its target is free, if it is.
    fn clear_target(&mut self, mover: InodeId, to: PlaceId) -> Option<Id> {
        let after_rename = Id::at(self.steps.len() + 1);
        let last = match self.slot(to) {
            Slot::Free { since } => return Some(since),
            Slot::Held { last } => last,
            _ => {
                self.last_blind_replace = after_rename;
                return None;
            }
        };
        let Step { op, target_free_since, .. } = self.steps[last];
        // With the victim struck out, the mover replaces what the victim did. That must not be
        // another name of the mover, for such a rename does nothing.
        let mover = self.lives[mover];
        let may_inherit = mover.birth.is_some() && mover.adds == 1;
        if self.may_strike(last) && (target_free_since.is_some() || may_inherit) {
            self.strike(last);
            self.lose_name(op.inode, None);
            return target_free_since;
        }
        self.lose_name(op.inode, Some(after_rename));
        None
    }

    fn held_by(&self, place: PlaceId) -> Option<Id> {
        if let Slot::Held { last } = self.slots[place] { Some(last) } else { None }
    }

    /// Whether nothing in the output needs the name that `last` brought.
    fn may_strike(&self, last: Id) -> bool {
        let Some(birth) = self.steps[last].clean_birth else { return false };
        let life = &self.lives[self.steps[last].op.inode];
        // A later LINK needs the inode to have a name, and this may have been its only one.
        let had_another =
            life.last_loss <= birth && (life.birth.is_some() || self.last_blind_replace <= birth);
        life.mentions == 0 && (life.last_add == birth || had_another)
    }

    fn strike(&mut self, last: Id) {
        let mut next = Some(last);
        while let Some(step) = next.map(|at| &mut self.steps[at]) {
            step.is_struck = true;
            next = step.previous;
            for place in step.action.places() {
                self.lives[self.batch.parent_of(place)].mentions -= 1;
            }
        }
    }

    /// `kept_at` is the length of the output with the loss in it, unless the name was struck out.
    fn lose_name(&mut self, inode: InodeId, kept_at: Option<Id>) {
        let life = &mut self.lives[inode];
        life.last_loss = kept_at.unwrap_or(life.last_loss);
        life.names = life.names.saturating_sub(1);
        life.is_gone |= life.birth.is_some() && life.names == 0;
    }

    fn append(&mut self, merged: Merged<'a>, previous: Option<Id>, free: Option<Id>) -> Id {
        let Merged { op, witnesses } = merged;
        for place in op.action.places() {
            self.lives[self.batch.parent_of(place)].mentions += 1;
        }
        let clean = previous.map(|at| &self.steps[at]).filter(|it| it.target_free_since.is_some());
        self.steps.push(Step {
            op,
            action: op.action,
            witnesses,
            is_struck: false,
            previous,
            clean_birth: clean.and_then(|step| step.clean_birth),
            target_free_since: free,
        });
        Id::at(self.steps.len() - 1)
    }

    fn retarget(&mut self, at: Id, target: PlaceId, free_since: Option<Id>) {
        let step = &mut self.steps[at];
        if let Action::Add { to } | Action::Move { to, .. } = &mut step.action {
            self.lives[self.batch.parent_of(*to)].mentions -= 1;
            self.lives[self.batch.parent_of(target)].mentions += 1;
            (*to, step.target_free_since) = (target, free_since);
        }
    }

    fn finish(mut self) -> Folded {
        let is_gone = self.lives.iter().map(|life| life.is_gone && life.birth.is_some()).collect();
        let mut ops = Vec::with_capacity(self.steps.len());
        let kept = self.steps.iter().filter(|step| !step.is_struck).map(|step| {
            let mut op = step.op.clone();
            op.action = step.action;
            // Where the name that an inode was born with is struck out, its next one makes it.
            if let Some(birth) = self.lives[op.inode].birth.take() {
                (op.fop, op.ownership) = (self.steps[birth].op.fop, self.steps[birth].op.ownership);
            }
            op
        });
        ops.extend(kept);
        Folded { ops, is_gone }
    }
}
