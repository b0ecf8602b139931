//! One file's part of the parallel step: finding its copy, and bringing that up to date.

use std::io;

use super::Fault;
use crate::mirror::state::{Needs, Record, StateError};
use crate::mirror::transfer::{self, Transfer, Transferred};
use crate::mirror::{Dirent, Halt, Held, Inode, Kind, Mirror, Node, Route, raced};

/// No directory moves while jobs run.
pub(super) struct Job {
    pub node: Node,
    pub needs: Needs,
    pub record: Option<Record>,
    /// Its names according to the state.
    pub known: Vec<(Dirent, Route)>,
    /// Its names according to the source.
    pub wanted: Vec<(Dirent, Route)>,
    /// Whether all of those are in directories that have only just been made.
    pub is_fresh: bool,
    /// Whether its copy has only to be named, if that is where the state has it.
    pub is_copied: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// The copy that was found, and the names at which it was.
    pub found: Option<(Record, Vec<Dirent>)>,
    /// Its names that held anything at all.
    pub taken: Vec<(Dirent, Kind)>,
    /// Whether `found` can be relied on: without it, nothing is known.
    pub has_looked: bool,
    /// Its content is in doubt beyond what the job's own needs say.
    pub is_adopted: bool,
    pub transferred: Option<Transferred>,
    pub is_long: bool,
    pub error: Option<io::Error>,
}

impl Outcome {
    /// Where links are copies, two jobs can adopt one stamp at different names. Only one may keep it.
    pub fn give_up_copy(&mut self) {
        (self.found, self.is_adopted, self.is_long) = (None, false, false);
        self.transferred.take_if(|done| done.staged.is_none());
        if self.transferred.is_none() {
            self.error = Some(raced("another file has taken its copy"));
        }
    }
}

/// What the destination has at one of a job's names.
type Seen<'a> = (&'a Dirent, &'a Route, Held);

fn set_attributes(mirror: &Mirror, own: &[Seen<'_>], from: &Inode) -> io::Result<()> {
    let names = if mirror.rules.destination.copies_links { own.len() } else { 1 };
    own.iter().take(names).try_for_each(|(_, route, held)| {
        mirror.rules.set_attributes(
            &*mirror.ends.destination,
            (route, held.stamp),
            &from.attributes,
        )
    })
}

/// Where links are copies, one can go wrong alone. It is then replaced like any stranger.
fn drop_wrong_copies(
    mirror: &Mirror,
    own: &mut Vec<Seen<'_>>,
    inode: &Inode,
    outcome: &mut Outcome,
) -> io::Result<()> {
    for at in (1..own.len()).rev() {
        let (name, route, held) = own[at];
        if !mirror.ends.destination.holds(route, held.stamp, &inode.body)? {
            outcome.found.iter_mut().for_each(|(_, names)| names.retain(|it| it != name));
            own.remove(at);
        }
    }
    Ok(())
}

impl Job {
    pub fn run(&self, mirror: &Mirror) -> Result<Outcome, StateError> {
        let attempt = |looks| {
            let mut outcome = Outcome::default();
            match self.try_run(mirror, looks, &mut outcome) {
                Err(Fault::Halt(Halt::State(error))) => return Err(error),
                Err(Fault::Halt(halt)) => outcome.error = Some(io::Error::other(halt)),
                Err(Fault::Item(error)) => outcome.error = Some(error),
                Ok(()) => {}
            }
            Ok(outcome)
        };
        let is_likely_new = self.is_fresh && self.record.is_none();
        let outcome = attempt(!is_likely_new)?;
        let is_taken =
            outcome.error.as_ref().map(io::Error::kind) == Some(io::ErrorKind::AlreadyExists);
        if is_likely_new && is_taken { attempt(true) } else { Ok(outcome) }
    }

    fn look(&self, mirror: &Mirror) -> io::Result<Vec<Seen<'_>>> {
        let mut names: Vec<_> = self.known.iter().chain(&self.wanted).collect();
        names.sort_by_key(|(dirent, _)| dirent);
        names.dedup_by_key(|(dirent, _)| dirent);
        let mut seen = Vec::new();
        for (dirent, route) in names {
            seen.extend(mirror.ends.destination.look(route)?.map(|held| (dirent, route, held)));
        }
        Ok(seen)
    }

    fn try_run(&self, mirror: &Mirror, looks: bool, outcome: &mut Outcome) -> Result<(), Fault> {
        let Mirror { ends, rules, .. } = mirror;
        let destination = &*ends.destination;
        let mut seen = if looks { self.look(mirror)? } else { Vec::new() };
        outcome.taken = seen.iter().map(|(name, _, held)| ((*name).clone(), held.kind)).collect();
        let own = self.record.filter(|it| seen.iter().any(|(.., held)| held.stamp == it.stamp));
        let record = if own.is_some() { own } else { self.adoptable(mirror, &seen)? };
        seen.retain(|(.., held)| record.is_some_and(|record| record.stamp == held.stamp));
        outcome.found =
            record.map(|it| (it, seen.iter().map(|(name, ..)| (*name).clone()).collect()));
        (outcome.has_looked, outcome.is_adopted) = (true, own.is_none() && record.is_some());
        if mirror.copies.has(self.node.gfid)
            || (self.is_copied && own.is_some())
            || (record.is_none() && self.wanted.is_empty())
        {
            return Ok(());
        }

        let mut inode = transfer::open(ends, rules, self.node, &rules.stop)?;
        let copies_links = rules.destination.copies_links;
        if copies_links && self.needs == Needs::Reread {
            drop_wrong_copies(mirror, &mut seen, &inode, outcome)?;
        }
        for (_, route, held) in seen.iter().filter(|_| outcome.is_adopted) {
            destination.adopt(route, held.stamp, self.node.gfid)?;
        }
        if let Some((record, (_, route, held))) = own.zip(seen.first())
            // A sharded file's new size is logged as a change of its metadata.
            && held.size == inode.body.size()
        {
            let version = inode.body.version();
            let is_current = record.version.is_some() && record.version == version;
            // Once it has been given the right mtime, a wrong copy would look taken over.
            let is_unchecked = record.version.is_none() && mirror.trusted_before.is_some();
            if (self.needs == Needs::Metadata && !is_unchecked)
                || (self.needs == Needs::Content && is_current)
            {
                return Ok(set_attributes(mirror, &seen, &inode)?);
            }
            if is_unchecked && self.is_taken_over(mirror, route, &inode)? {
                outcome.found.iter_mut().for_each(|(record, _)| record.version = version);
                return Ok(set_attributes(mirror, &seen, &inode)?);
            }
        }
        outcome.is_long = inode.body.size() > rules.tuning.long_copy_bytes;
        if outcome.is_long {
            return Ok(());
        }
        if self.must_be_remade(mirror, &seen, &inode)? {
            (outcome.found, outcome.is_adopted) = (None, false);
            outcome.taken.retain(|(name, _)| seen.iter().all(|(own, ..)| *own != name));
            seen.drain(..).try_for_each(|(_, route, held)| destination.remove(route, held.kind))?;
        }
        let holder = seen.first().map(|(_, route, held)| ((*route).clone(), held.stamp));
        let is_free = |(name, _): &&(Dirent, Route)| outcome.taken.iter().all(|(it, _)| it != name);
        let free = match &seen[..] {
            [] => self.wanted.iter().find(is_free).cloned(),
            [(only, ..)] if copies_links => self.wanted.iter().find(|it| it.0 == **only).cloned(),
            _ => None,
        };
        let transfer = Transfer { holder, free, ..self.transfer(mirror, own.is_some())? };
        let done = outcome.transferred.insert(transfer.run(destination, &mut inode, rules)?);
        done.attributes_error.take().map_or(Ok(()), Err)?;
        if copies_links && done.staged.is_none() {
            set_attributes(mirror, &seen, &inode)?;
        }
        Ok(())
    }

    /// Whether an earlier tool has copied this very content, by all that can be told unread.
    fn is_taken_over(&self, mirror: &Mirror, route: &Route, inode: &Inode) -> io::Result<bool> {
        let changed_at = inode.body.version().and_then(|it| mirror.ends.source.changed_at(it));
        let is_old = changed_at.zip(mirror.trusted_before).is_some_and(|(at, mark)| at < mark);
        Ok(is_old
            && self.needs != Needs::Reread
            && mirror.ends.destination.attributes(route)?.mtime == inode.attributes.mtime)
    }

    /// A link or a device that is wrong cannot be mended, and its GFID cannot be there twice.
    fn must_be_remade(&self, mirror: &Mirror, own: &[Seen<'_>], inode: &Inode) -> io::Result<bool> {
        let is_fixed = mirror.rules.destination.keeps_gfids && self.node.kind != Kind::File;
        let Some((_, route, held)) = own.first().filter(|_| is_fixed) else { return Ok(false) };
        Ok(!mirror.ends.destination.holds(route, held.stamp, &inode.body)?)
    }

    pub fn transfer(&self, mirror: &Mirror, is_known: bool) -> Result<Transfer, StateError> {
        let is_trusted = is_known && self.needs != Needs::Reread;
        let parts = if is_trusted { mirror.state.parts(self.node.gfid)? } else { Vec::new() };
        let has_several_names = self.wanted.len() > 1;
        let is_unheld = self.record.is_none() && mirror.knows_all_copies();
        Ok(Transfer {
            node: self.node,
            holder: None,
            free: None,
            has_several_names,
            is_unheld,
            parts,
        })
    }

    /// A file that the state does not know, as after a crash or with `--adopt`, is compared and
    /// not copied again. It must have no name but those wanted, since it may be written to.
    fn adoptable(&self, mirror: &Mirror, seen: &[Seen<'_>]) -> Result<Option<Record>, StateError> {
        let record = |held: Held| Record { kind: held.kind, stamp: held.stamp, version: None };
        if mirror.rules.destination.keeps_gfids {
            let mut all = seen.iter().map(|&(.., held)| held);
            return Ok(all.find(|held| held.stamp == self.node.gfid.into()).map(record));
        }
        let is_wanted = |dirent| self.wanted.iter().any(|(wanted, _)| wanted == dirent);
        let Some(&(.., held)) = seen.iter().find(|(dirent, ..)| is_wanted(*dirent)) else {
            return Ok(None);
        };
        let names = seen.iter().filter(|(.., other)| other.stamp == held.stamp).count() as u64;
        let fits = held.kind == self.node.kind
            && (held.links == names || mirror.rules.destination.copies_links)
            && mirror.state.owner_of(held.stamp)?.is_none();
        Ok(fits.then(|| record(held)))
    }
}
