//! Reduces a batch's ENTRY records to their net change. No I/O.
//!
//! Records are appended to an output that is at every moment a valid changelog with the same
//! result as the input so far. Three rewrites shorten it:
//!
//! 1. A name that was made and removed again, and replaced nothing on its way, is cancelled.
//! 2. A rename onto a place known to be free becomes part of the operation that brought the name.
//! 3. When a new file replaces a new file that had replaced something, the first is cancelled.
//!
//! Inodes whose records contradict one another are *tainted*: the fold is run again, and their
//! records pass through untouched.

use super::batch::{Action, Batch, InodeIndex, Op, PlaceIndex};
use super::id::Id;
use super::merge::{BrickSet, MergedOp, merge};
use crate::format::Fop;

/// A pass can expose further contradictions. After this many, nothing is folded.
const MAX_PASSES: usize = 4;

/// What a batch's ENTRY records net out to.
pub(super) struct Folded {
    pub ops: Vec<Op>,
    /// For each inode, whether it was both created and deleted in this batch.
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
enum PlaceState {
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
struct OutputOp<'a> {
    op: &'a Op,
    action: Action,
    bricks: BrickSet,
    is_cancelled: bool,
    /// The operation that gave the inode the name that this one moves or removes.
    previous: Option<Id>,
    /// The operation that first made the name, through any renames since. `None` if that is not in
    /// the batch, or if a rename up to `previous` may have replaced something.
    clean_creation: Option<Id>,
    /// Since when its target was free; `None` if it may have replaced something.
    target_free_since: Option<Id>,
}

#[derive(Clone, Copy, Default)]
struct FoldedInode {
    /// The output index of the operation that made the inode.
    creation: Option<Id>,
    /// How many names it has that the batch knows of.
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
    steps: Vec<OutputOp<'a>>,
    place_states: Vec<PlaceState>,
    inode_states: Vec<FoldedInode>,
    /// The last output index at which a directory may have changed its parent.
    last_directory_move: Id,
    /// The length of the output just after a rename last replaced something unknown.
    last_unknown_replace: Id,
}

impl<'a, 't> Pass<'a, 't> {
    fn new(batch: &'a Batch, tainted: &'t mut Vec<bool>, capacity: usize) -> Self {
        Pass {
            batch,
            tainted,
            has_new_taint: false,
            steps: Vec::with_capacity(capacity),
            place_states: vec![PlaceState::Unseen; batch.places.len()],
            inode_states: vec![FoldedInode::default(); batch.inodes.len()],
            last_directory_move: Id::FIRST,
            last_unknown_replace: Id::FIRST,
        }
    }

    fn take(&mut self, merged: MergedOp<'a>) {
        self.find_contradictions(merged);
        match merged.op.action {
            _ if self.tainted[merged.op.inode] => self.pass_through(merged),
            Action::Add { to } => self.add(merged, to),
            Action::Move { from, to } => self.rename(merged, from, to),
            Action::Remove { from } => self.remove(merged, from),
        }
    }

    fn find_contradictions(&mut self, MergedOp { op, bricks }: MergedOp<'a>) {
        let state = self.inode_states[op.inode];
        let mut is_consistent = !state.is_gone;
        for parent in op.action.places().map(|place| self.batch.parent_of(place)) {
            if self.inode_states[parent].is_gone || parent == op.inode {
                self.taint(parent);
                is_consistent = false;
            }
        }
        if let Action::Move { from, .. } | Action::Remove { from } = op.action {
            match self.place_state(from) {
                PlaceState::Held { last } if self.steps[last].op.inode == op.inode => {}
                PlaceState::Held { last } => {
                    self.taint(self.steps[last].op.inode);
                    is_consistent = false;
                }
                PlaceState::Free { .. } => is_consistent = false,
                _ => is_consistent &= state.creation.is_none(),
            }
        }
        if let Action::Add { to } | Action::Move { to, .. } = op.action
            && let PlaceState::Held { last } = self.place_state(to)
        {
            let holder = &self.steps[last];
            let is_rename = matches!(op.action, Action::Move { .. });
            // Unless one brick logged both, their order is unknown, and the inode that has the name
            // may really have got it after this rename.
            if !is_rename || holder.op.inode == op.inode || !holder.bricks.overlap(bricks) {
                self.taint(holder.op.inode);
                is_consistent = false;
            }
        }
        is_consistent &= match op.action {
            // Targets with a nil parent look alike, and may be in different directories.
            Action::Move { from, to } => {
                from != to && !self.batch.inodes[self.batch.parent_of(to)].gfid.is_nil()
            }
            // Nothing is logged about an inode before it is made.
            Action::Add { .. } if op.fop != Fop::LINK => {
                self.batch.inodes[op.inode].first == op.record_number
            }
            _ => true,
        };
        if !is_consistent {
            self.taint(op.inode);
        }
    }

    fn taint(&mut self, inode: InodeIndex) {
        self.has_new_taint |= !std::mem::replace(&mut self.tainted[inode], true);
    }

    fn place_state(&self, place: PlaceIndex) -> PlaceState {
        match (self.place_states[place], self.inode_states[self.batch.parent_of(place)].creation) {
            (PlaceState::Unseen, Some(creation)) => PlaceState::Free { since: creation.next() },
            (PlaceState::Unseen, None) => PlaceState::Unknown { since: Id::FIRST },
            (place_state, _) => place_state,
        }
    }

    fn pass_through(&mut self, merged: MergedOp<'a>) {
        let at = self.append(merged, None, None);
        for place in merged.op.action.places() {
            if let PlaceState::Held { last } = self.place_state(place) {
                self.lose_name(self.steps[last].op.inode, Some(at.next()));
            }
            self.place_states[place] = PlaceState::Unknown { since: at.next() };
        }
        if let Action::Move { .. } = merged.op.action {
            (self.last_directory_move, self.last_unknown_replace) = (at, at.next());
        }
    }

    fn add(&mut self, merged: MergedOp<'a>, to: PlaceIndex) {
        // That the name could be made proves that its place was free.
        let (PlaceState::Free { since } | PlaceState::Unknown { since }) = self.place_state(to)
        else {
            return;
        };
        let at = self.append(merged, None, Some(since));
        self.steps[at].clean_creation = Some(at);
        self.place_states[to] = PlaceState::Held { last: at };
        let state = &mut self.inode_states[merged.op.inode];
        state.creation = state.creation.or((merged.op.fop != Fop::LINK).then_some(at));
        (state.names, state.adds, state.last_add) = (state.names + 1, state.adds + 1, at);
    }

    fn remove(&mut self, merged: MergedOp<'a>, from: PlaceIndex) {
        let inode = merged.op.inode;
        let last = self.held_by(from);
        match last.and_then(|last| self.steps[last].target_free_since.map(|since| (last, since))) {
            Some((last, since)) if self.may_cancel(last) => {
                self.cancel(last);
                self.place_states[from] = PlaceState::Free { since };
                self.lose_name(inode, None);
            }
            _ => {
                let at = self.append(merged, last, None);
                self.place_states[from] = PlaceState::Free { since: at.next() };
                self.lose_name(inode, Some(at.next()));
            }
        }
        self.inode_states[inode].is_gone |= merged.op.fop == Fop::RMDIR;
    }

    fn rename(&mut self, merged: MergedOp<'a>, from: PlaceIndex, to: PlaceIndex) {
        let inode = merged.op.inode;
        let free_since = self.clear_target(inode, to);
        let previous = self.held_by(from);
        let moves_directory = self.batch.inodes[inode].may_be_directory()
            && self.batch.parent_of(from) != self.batch.parent_of(to);
        // The rename can be merged into the operation that brought the old name, if its target was
        // already free then. A directory must not move ahead of another directory's move: before
        // that, its new parent may have been inside it.
        let may_merge = |&last: &Id| {
            free_since.is_some_and(|since| since <= last)
                && !(moves_directory && self.last_directory_move > last)
                && !self.tainted[self.batch.parent_of(to)]
        };
        let merge_into = previous.filter(may_merge);
        let (at, source_free_since) =
            match merge_into.map(|at| (at, self.steps[at].target_free_since)) {
                Some((at, Some(since))) => {
                    self.retarget(at, to, free_since);
                    (at, since)
                }
                _ => {
                    let at = self.append(merged, previous, free_since);
                    (at, at.next())
                }
            };
        self.place_states[from] = PlaceState::Free { since: source_free_since };
        self.place_states[to] = PlaceState::Held { last: at };
        if moves_directory {
            self.last_directory_move = self.last_directory_move.max(at);
        }
    }

    /// Accounts for what a rename replaces, and returns since when its target is free, if it is.
    fn clear_target(&mut self, mover: InodeIndex, to: PlaceIndex) -> Option<Id> {
        let after_rename = Id::at(self.steps.len() + 1);
        let last = match self.place_state(to) {
            PlaceState::Free { since } => return Some(since),
            PlaceState::Held { last } => last,
            _ => {
                self.last_unknown_replace = after_rename;
                return None;
            }
        };
        let OutputOp { op, target_free_since, .. } = self.steps[last];
        // If the replaced name is cancelled, this rename replaces whatever that name had replaced.
        // That must not be a hard link of the inode being renamed, because renaming a file onto
        // itself does nothing.
        let mover = self.inode_states[mover];
        let may_inherit = mover.creation.is_some() && mover.adds == 1;
        if self.may_cancel(last) && (target_free_since.is_some() || may_inherit) {
            self.cancel(last);
            self.lose_name(op.inode, None);
            return target_free_since;
        }
        self.lose_name(op.inode, Some(after_rename));
        None
    }

    fn held_by(&self, place: PlaceIndex) -> Option<Id> {
        if let PlaceState::Held { last } = self.place_states[place] { Some(last) } else { None }
    }

    /// Whether nothing in the output needs the name that `last` brought.
    fn may_cancel(&self, last: Id) -> bool {
        let Some(creation) = self.steps[last].clean_creation else { return false };
        let state = &self.inode_states[self.steps[last].op.inode];
        // A later LINK needs the inode to have a name, and this may have been its only one.
        let had_another = state.last_loss <= creation
            && (state.creation.is_some() || self.last_unknown_replace <= creation);
        state.mentions == 0 && (state.last_add == creation || had_another)
    }

    fn cancel(&mut self, last: Id) {
        let mut next = Some(last);
        while let Some(step) = next.map(|at| &mut self.steps[at]) {
            step.is_cancelled = true;
            next = step.previous;
            for place in step.action.places() {
                self.inode_states[self.batch.parent_of(place)].mentions -= 1;
            }
        }
    }

    /// Notes that `inode` has lost a name. `kept_at` is the length of the output including the
    /// operation that took it, or `None` if the name was cancelled.
    fn lose_name(&mut self, inode: InodeIndex, kept_at: Option<Id>) {
        let state = &mut self.inode_states[inode];
        state.last_loss = kept_at.unwrap_or(state.last_loss);
        state.names = state.names.saturating_sub(1);
        state.is_gone |= state.creation.is_some() && state.names == 0;
    }

    fn append(&mut self, merged: MergedOp<'a>, previous: Option<Id>, free: Option<Id>) -> Id {
        let MergedOp { op, bricks } = merged;
        for place in op.action.places() {
            self.inode_states[self.batch.parent_of(place)].mentions += 1;
        }
        let clean = previous.map(|at| &self.steps[at]).filter(|it| it.target_free_since.is_some());
        self.steps.push(OutputOp {
            op,
            action: op.action,
            bricks,
            is_cancelled: false,
            previous,
            clean_creation: clean.and_then(|step| step.clean_creation),
            target_free_since: free,
        });
        Id::at(self.steps.len() - 1)
    }

    fn retarget(&mut self, at: Id, target: PlaceIndex, free_since: Option<Id>) {
        let step = &mut self.steps[at];
        if let Action::Add { to } | Action::Move { to, .. } = &mut step.action {
            self.inode_states[self.batch.parent_of(*to)].mentions -= 1;
            self.inode_states[self.batch.parent_of(target)].mentions += 1;
            (*to, step.target_free_since) = (target, free_since);
        }
    }

    fn finish(mut self) -> Folded {
        let is_gone = self
            .inode_states
            .iter()
            .map(|state| state.is_gone && state.creation.is_some())
            .collect();
        let mut ops = Vec::with_capacity(self.steps.len());
        let kept = self.steps.iter().filter(|step| !step.is_cancelled).map(|step| {
            let mut op = step.op.clone();
            op.action = step.action;
            // If the inode's first name was cancelled, its next LINK becomes the operation that
            // creates it.
            if let Some(creation) = self.inode_states[op.inode].creation.take() {
                (op.fop, op.ownership) =
                    (self.steps[creation].op.fop, self.steps[creation].op.ownership);
            }
            op
        });
        ops.extend(kept);
        Folded { ops, is_gone }
    }
}
