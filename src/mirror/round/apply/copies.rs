//! Bringing files' content and metadata up to date, many at once. No name changes hands meanwhile.

use std::io;

use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::{Dirent, HOLDING, Held, Inode, Kind, Route, Transferred};
use crate::mirror::original;
use crate::mirror::pending::{Needs, Task};
use crate::mirror::round::observe::originals::Originals;
use crate::mirror::round::plan::copies::{self, ContentStep, CopyPlan, FileFacts, FileName};
use crate::mirror::round::plan::names::Unnamed;
use crate::mirror::round::tasks::{Round, StepError};
use crate::mirror::source::Opening;
use crate::mirror::store::StoreError;
use crate::mirror::transfer::Transfer;
use crate::mirror::undo::Intent;

/// What is left to do after the copies.
#[derive(Default)]
pub struct Copied {
    pub unnamed: Vec<Unnamed>,
    /// Files that are too large to copy within the round.
    pub long_copies: Vec<Transfer>,
    pub failed: Vec<(Task, io::Error)>,
    /// What is in the way of new files, and is unknown to the index.
    pub strangers: Vec<(Dirent, Route, Held)>,
}

/// The work on one file.
struct Update<'a> {
    file: &'a FileFacts,
    /// Changed where the work shows it to be wrong.
    plan: CopyPlan,
    /// The indexes of the names from which a wrong copy has been removed.
    emptied: Vec<usize>,
    transferred: Option<Transferred>,
    long_copy: Option<Transfer>,
    /// Whether what a client had written to its copy has been kept.
    is_kept: bool,
}

pub fn apply(
    round: &mut Round<'_>,
    files: Vec<FileFacts>,
    plans: Vec<CopyPlan>,
) -> Result<Copied, Halt> {
    let (due, idle): (Vec<_>, Vec<_>) = files.iter().zip(plans).partition(|it| it.1.is_updated);
    let mut updates = run_all(round, &due);
    updates.extend(idle.into_iter().map(|(file, plan)| (Update::new(file, plan), Ok(()))));
    let (mut copied, mut recorded) = (Copied::default(), Vec::new());
    for (mut update, result) in updates {
        let gfid = update.file.node.gfid;
        // Once it is in the index, it would pass for an outdated copy, and be replaced unannounced.
        if result.is_err() && update.transferred.is_none() && update.may_be_stranger(round.mirror) {
            (update.plan.copy, update.plan.is_adopted) = (None, false);
            update.plan.found_at.clear();
        }
        update_index(round, &update)?;
        round.mirror.count_unaccounted(update.is_kept.into())?;
        match result {
            Ok(()) => {}
            Err(StepError::Halt(halt)) => return Err(halt),
            Err(StepError::Own(error)) => {
                let has_copy = update.plan.copy.is_some() || update.transferred.is_some();
                for it in update.wanted().filter(|_| !has_copy) {
                    round.fail(Task::Name(it.name.clone()), &error)?;
                }
                let is_indexed = has_copy || update.file.record.is_some();
                copied.failed.extend(is_indexed.then_some((Task::Inode(gfid), error)));
            }
        }
        if let Some(due_ms) = update.next_turn_ms(round.mirror) {
            update.long_copy = None;
            round.postpone(gfid, due_ms);
        }
        if update.long_copy.is_some() || update.file.is_being_copied {
            let names = update.wanted().filter(|_| update.plan.copy.is_none());
            round.await_long_copy(gfid, names.map(|it| it.name.clone()).collect());
        }
        copied.long_copies.extend(update.long_copy.take());
        recorded.push(update);
    }
    for update in recorded {
        let Some(unnamed) = unnamed(round, &update)? else { continue };
        for it in update.wanted() {
            let Some(held) = it.held.filter(|held| held.kind != Kind::Directory) else { continue };
            let is_stranger = match round.mirror.store.child(&it.name)? {
                None => it.indexed_as.is_none(),
                // A survey has put the files of the destination's own clients into the index.
                Some(holder) => {
                    round.mirror.is_disturbed() && round.work.lives(holder) == Some(false)
                }
            };
            copied.strangers.extend(is_stranger.then(|| (it.name.clone(), it.route.clone(), held)));
        }
        copied.unnamed.push(unnamed);
    }
    Ok(copied)
}

fn run_all<'a>(
    round: &Round<'_>,
    files: &[(&'a FileFacts, CopyPlan)],
) -> Vec<(Update<'a>, Result<(), StepError>)> {
    let opening = |(file, plan): &(&FileFacts, CopyPlan)| {
        let known = plan.copy.filter(|_| !plan.is_adopted && file.needs != Needs::Reread);
        let may_be_trusted = round.mirror.takeover.is_some() && plan.copy.is_some();
        let needs_content = !may_be_trusted && (known.is_none() || file.needs >= Needs::Content);
        Opening { node: file.node, needs_content, copied: known.and_then(|it| it.version) }
    };
    let (mirror, knows_all_copies) = (&*round.mirror, round.knows_all_copies);
    // A comparison finds most copies right, and those need no record.
    let is_logged = round.work.new_directories.is_some();
    let names = files.iter().flat_map(|(file, _)| &file.names);
    mirror.hint(names.filter(|it| !round.made.contains(&it.name.parent)).filter_map(|it| {
        match it.held {
            None => it.is_wanted.then(|| Intent::Name(it.route.clone())),
            Some(held) => is_logged.then(|| Intent::Inode(it.route.clone(), held.stamp)),
        }
    }));
    let openings = Vec::from_iter(files.iter().map(opening));
    let originals = Originals::new(&*mirror.ends.source, &openings, &|_| None);
    mirror.rules.map_wide(&Vec::from_iter(files.iter().enumerate()), |&(at, (file, plan))| {
        let mut update = Update::new(file, plan.clone());
        let inode = original::open(&mirror.rules, file.node.kind, &mirror.rules.stop, || {
            originals.open(at)
        });
        let result =
            inode.map_err(Into::into).and_then(|it| update.run(mirror, it, knows_all_copies));
        (update, result)
    })
}

/// Brings the index up to what was found and done.
fn update_index(round: &mut Round<'_>, update: &Update<'_>) -> Result<(), Halt> {
    let (Update { file, plan, .. }, gfid) = (update, update.file.node.gfid);
    let store = &mut round.mirror.store;
    if let Some(copy) = plan.copy {
        store.set_record(gfid, copy)?;
        plan.found_at.iter().try_for_each(|&at| store.add_name(&file.names[at].name, gfid))?;
    }
    for (at, FileName { name, .. }) in
        file.names.iter().enumerate().filter(|_| file.record.is_some())
    {
        if plan.found_at.binary_search(&at).is_err() && store.child(name)? == Some(gfid) {
            store.remove_name(name)?;
        }
    }
    let Some(done) = &update.transferred else {
        // If this is left pending, the next try must not take the adopted content for known.
        if plan.is_adopted {
            round.work.inodes[&gfid].needs = Needs::Reread;
        }
        return Ok(());
    };
    let is_found =
        |(at, it): (usize, &FileName)| !it.is_wanted || plan.found_at.binary_search(&at).is_ok();
    let is_outdated = done.new_name.is_some() && !update.may_be_stranger(round.mirror);
    if is_outdated && !file.names.iter().enumerate().all(is_found) {
        round.renamed.extend(plan.found_at.first().map(|&at| file.names[at].name.clone()));
    }
    round.mirror.record_transfer(gfid, done)?;
    if file.node.kind == Kind::File && done.record.version.is_none() {
        round.mirror.store.pending.revisit(gfid, round.mirror.rules.runtime.now_ms());
    }
    Ok(())
}

/// The names that a file still lacks, if it has a copy to give them to.
fn unnamed(round: &Round<'_>, update: &Update<'_>) -> Result<Option<Unnamed>, StoreError> {
    let (store, gfid, mut lacking) = (&round.mirror.store, update.file.node.gfid, Vec::new());
    for (at, it) in update.file.names.iter().enumerate().filter(|(_, it)| it.is_wanted) {
        if store.child(&it.name)? != Some(gfid) {
            lacking.push((it.name.clone(), it.held.filter(|_| !update.emptied.contains(&at))));
        }
    }
    let is_new = update.transferred.as_ref().is_some_and(|done| done.new_name.is_some());
    let is_unflushed = is_new || update.file.names.iter().any(|it| it.name.parent == HOLDING);
    let is_needed = !lacking.is_empty() && store.record(gfid)?.is_some();
    Ok(is_needed.then_some(Unnamed { gfid, lacking, is_unflushed }))
}

pub fn start_long_copies(round: &mut Round<'_>, transfers: Vec<Transfer>) -> Result<(), Halt> {
    for mut transfer in transfers {
        let (store, gfid) = (&round.mirror.store, transfer.node.gfid);
        transfer.copy = store.route_of(gfid)?.zip(store.record(gfid)?.map(|it| it.stamp));
        round.mirror.copies.start(transfer);
    }
    Ok(())
}

impl<'a> Update<'a> {
    fn new(file: &'a FileFacts, plan: CopyPlan) -> Self {
        Update {
            file,
            plan,
            emptied: Vec::new(),
            transferred: None,
            long_copy: None,
            is_kept: false,
        }
    }

    /// When its long copy may begin, if not now. The log names no range, so each copy reads all of
    /// the file, and one that never rests would be read without a pause.
    fn next_turn_ms(&self, mirror: &Mirror) -> Option<u64> {
        let has_copy = self.plan.copy.is_some() && !self.plan.is_adopted;
        let can_wait = self.long_copy.is_some() && has_copy && self.file.needs != Needs::Reread;
        can_wait.then(|| mirror.copies.next_turn_ms(self.file.node.gfid)).flatten()
    }

    /// Whether the copy is known only by its path, and so may be a file of the destination's own.
    fn may_be_stranger(&self, mirror: &Mirror) -> bool {
        self.plan.is_adopted && self.file.record.is_none() && !mirror.rules.destination.keeps_gfids
    }

    fn wanted(&self) -> impl Iterator<Item = &'a FileName> + use<'a> {
        self.file.names.iter().filter(|it| it.is_wanted)
    }

    /// The copy, at each of its names.
    fn found(&self) -> impl Iterator<Item = (&'a Route, Held)> {
        let names = self.plan.found_at.iter().map(|&at| &self.file.names[at]);
        names.filter_map(|it| Some((&it.route, it.held?)))
    }

    fn run(
        &mut self,
        mirror: &Mirror,
        mut inode: Inode,
        knows_all_copies: bool,
    ) -> Result<(), StepError> {
        let (Mirror { ends, rules, store, .. }, &FileFacts { node, needs, .. }) =
            (mirror, self.file);
        let (destination, copies_links) = (&*ends.destination, rules.destination.copies_links);
        if copies_links && needs == Needs::Reread {
            self.disown_wrong_copies(mirror, &inode)?;
        }
        for (route, held) in self.found().filter(|_| self.plan.is_adopted) {
            destination.adopt(route, held.stamp, node.gfid)?;
        }
        let is_known = self.plan.copy.is_some() && !self.plan.is_adopted;
        if (is_known || mirror.takeover.is_some()) && self.has_right_content(mirror, &inode)? {
            return Ok(self.set_attributes(mirror, &inode)?);
        }
        let uncopied =
            self.found().next().filter(|_| self.plan.copy.is_some_and(|it| it.version.is_none()));
        if let Some((route, held)) = uncopied {
            self.is_kept = mirror.keep_clients_writes(route, held, &inode)?;
        }
        let mut transfer = Transfer {
            node,
            copy: None,
            free: None,
            has_several_names: self.wanted().count() > 1 && !self.may_be_stranger(mirror),
            is_unheld: self.file.record.is_none() && knows_all_copies,
            parts: if is_known && needs != Needs::Reread {
                store.parts(node.gfid)?
            } else {
                Vec::new()
            },
        };
        if inode.body.size() > rules.tuning.long_copy_bytes {
            self.long_copy = Some(transfer);
            return Ok(());
        }
        self.remove_unmendable_copy(mirror, &inode)?;
        transfer.copy = self.found().next().map(|(route, held)| (route.clone(), held.stamp));
        transfer.free = self.free_name(copies_links).map(|it| (it.name.clone(), it.route.clone()));
        let done = self.transferred.insert(transfer.run(destination, &mut inode, rules)?);
        done.attributes_error.take().map_or(Ok(()), Err)?;
        if copies_links && done.new_name.is_none() {
            self.set_attributes(mirror, &inode)?;
        }
        Ok(())
    }

    fn has_right_content(&mut self, mirror: &Mirror, inode: &Inode) -> io::Result<bool> {
        let Some((copy, (route, held))) = self.plan.copy.zip(self.found().next()) else {
            return Ok(false);
        };
        let (size, version) = (inode.body.size(), inode.body.version());
        match copies::content(
            self.file.needs,
            (held.size, copy.version),
            (size, version),
            mirror.takeover.is_some(),
        ) {
            ContentStep::Keep => Ok(true),
            ContentStep::Transfer => Ok(false),
            ContentStep::KeepIfTakenOver => {
                let is_taken_over = mirror.trusts(route, inode)?;
                if is_taken_over {
                    self.plan.copy.iter_mut().for_each(|copy| copy.version = version);
                }
                Ok(is_taken_over)
            }
        }
    }

    /// A name at which a new copy can be made at once. In an object store that can be the old one's.
    fn free_name(&self, copies_links: bool) -> Option<&'a FileName> {
        let mut names = self.file.names.iter().enumerate().filter(|(_, it)| it.is_wanted);
        let found = match self.plan.found_at[..] {
            [] => names.find(|(at, it)| it.held.is_none() || self.emptied.contains(at)),
            [only] if copies_links => names.find(|(at, _)| *at == only),
            _ => None,
        };
        found.map(|(_, name)| name)
    }

    fn set_attributes(&self, Mirror { ends, rules, .. }: &Mirror, from: &Inode) -> io::Result<()> {
        let names = if rules.destination.copies_links { usize::MAX } else { 1 };
        self.found().take(names).try_for_each(|(route, held)| {
            rules.set_attributes(&*ends.destination, (route, held.stamp), &from.attributes)
        })
    }

    /// Where links are copies, one can go wrong alone. It is then replaced like any other file.
    fn disown_wrong_copies(&mut self, mirror: &Mirror, inode: &Inode) -> io::Result<()> {
        let others: Vec<_> = self.found().enumerate().skip(1).collect();
        for (number, (route, held)) in others.into_iter().rev() {
            if !mirror.ends.destination.holds(route, held.stamp, &inode.body)? {
                self.plan.found_at.remove(number);
            }
        }
        Ok(())
    }

    /// A symlink or a device that is wrong cannot be mended, and its GFID cannot be there twice.
    fn remove_unmendable_copy(&mut self, mirror: &Mirror, inode: &Inode) -> io::Result<()> {
        let (destination, found) = (&mirror.ends.destination, Vec::from_iter(self.found()));
        if mirror.rules.destination.keeps_gfids
            && self.file.node.kind != Kind::File
            && let Some((route, held)) = found.first()
            && !destination.holds(route, held.stamp, &inode.body)?
        {
            (self.plan.copy, self.plan.is_adopted) = (None, false);
            self.emptied = std::mem::take(&mut self.plan.found_at);
            found.iter().try_for_each(|(route, held)| destination.remove(route, held.kind))?;
        }
        Ok(())
    }
}
