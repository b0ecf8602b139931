//! Removing and replacing names: the journal of removals, and keeping a file that loses its last name.

use std::io;
use std::sync::MutexGuard;

use rustix::io::Errno;
use uuid::Uuid;

use super::format::{self, Entry, Record, Removed};
use super::recorder::{Recorder, key_of, locked};
use crate::mirror::undo::{Clock, Departure, Intent, Occasion, Summary};
use crate::mirror::{Held, Kind, NewInode, Route, Stamp, fresh_holding_name};

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// A file that is about to lose its last name.
struct Last<'a> {
    held: Held,
    /// A second name, among the kept files, from a replacement that was cut off.
    kept_at: Option<Route>,
    _turn: MutexGuard<'a, ()>,
}

impl Recorder {
    /// Adds the records, which the first step that needs them flushes.
    pub fn announce(&self, intents: Vec<Intent>) -> io::Result<()> {
        self.archive().roll(false);
        for intent in intents {
            // A step whose hint has failed tries again for itself.
            match intent {
                Intent::Name(route) => drop(self.note_name(&route)),
                Intent::Inode(route, stamp) => drop(self.note_inode(&route, stamp)),
                Intent::Removal(departure) => self.announce_removal(departure)?,
                Intent::Overwrite(departure, gfid) => self.keep_copy(departure, gfid)?,
            }
        }
        Ok(())
    }

    fn announce_removal(&self, departure: Departure) -> io::Result<()> {
        let Departure { route, held, time_ms, logged, is_replaced } = departure;
        if self.keeps_all() {
            self.catch_up()?;
        }
        let mut archive = self.archive();
        let is_kept = self.keeps_all() || (logged.is_none() && !archive.keeps_nothing);
        let segment = match is_kept.then(|| archive.segment().map(|it| it.number)).transpose() {
            Err(error) if is_full(&error) && !self.keeps_all() => {
                archive.warn(format!("removed files cannot be kept: {error}"));
                None
            }
            segment => segment?,
        };
        drop(archive);
        let is_directory = held.kind == Kind::Directory;
        self.note_name(&route).ok();
        if is_directory {
            self.note_inode(&route, held.stamp).ok();
        }
        let removed = Removed {
            attributes: segment
                .filter(|_| is_directory)
                .and_then(|_| self.vault.attributes(&route).ok()),
            has_other_names: !is_directory && held.links > 1,
            stamp: held.stamp,
            kind: held.kind,
            size: held.size,
            route,
            time_ms,
            is_replaced,
            logged,
            segment,
        };
        let memory = &mut *self.memory();
        memory.departing.insert(key_of(&removed.route), (held.stamp, segment.is_some()));
        memory.unwritten.entries.push(Entry::Removed(removed));
        memory.unwritten.is_awaited = true;
        Ok(())
    }

    /// Where GFIDs are kept, a file that is rewritten must stay the inode that it is.
    fn keep_copy(&self, departure: Departure, gfid: Uuid) -> io::Result<()> {
        let (route, spare) = (departure.route.clone(), fresh_holding_name().1);
        let archive = self.archive();
        let kept =
            archive.kept_gfids.get(&Stamp::from(gfid)).map(|&it| format::kept(it, gfid.into()));
        if archive.keeps_nothing || kept.map_or(Ok(None), |kept| self.vault.look(&kept))?.is_some()
        {
            return Ok(());
        }
        drop(archive);
        let (attributes, body) =
            (self.vault.attributes(&route)?, self.vault.read_copy(&route, departure.held.stamp)?);
        let new = NewInode {
            attributes: Some(&attributes),
            ..NewInode::bare(gfid, attributes.mode, &body)
        };
        let held = Held { stamp: self.vault.make(&spare, new)?, links: 1, ..departure.held };
        let keep = || {
            self.announce_removal(Departure { held, ..departure })?;
            if !self.write_entry(&route)? {
                return Err(Errno::NOSPC.into());
            }
            let last = Last { held, kept_at: None, _turn: self.turn(held) };
            self.keep(&last, |kept| self.vault.rename(&spare, kept))
        };
        keep().inspect_err(|_| drop(self.vault.remove(&spare, Kind::File)))
    }

    fn turn(&self, held: Held) -> MutexGuard<'_, ()> {
        locked(&self.last_names[(held.stamp.0 % self.last_names.len() as u128) as usize])
    }

    /// Makes a removal's entry durable, and returns whether its file is to be kept. Unless every
    /// change is kept, a full disk must not hold up what would make room on it.
    fn write_entry(&self, route: &Route) -> io::Result<bool> {
        if self.memory().departing.contains_key(&key_of(route))
            && let Err(error) = self.flush()
        {
            let (archive, memory) = (&mut *self.archive(), &mut *self.memory());
            let keeps_any = || memory.departing.values().any(|&(_, is_kept)| is_kept);
            if self.keeps_all() || (!is_full(&error) && keeps_any()) {
                return Err(error);
            }
            archive.warn(format!("some removals are neither listed nor kept: {error}"));
            archive.drop_entries();
            (memory.departing, memory.unwritten) = Default::default();
        }
        let departing = self.memory().departing.remove(&key_of(route));
        Ok(self.keeps_all() || departing.is_some_and(|(_, is_kept)| is_kept))
    }

    /// Runs `free`, which takes the name `route` away. It is told if a file is to be kept instead.
    fn freeing(
        &self,
        route: &Route,
        free: impl FnOnce(Option<Last<'_>>) -> io::Result<()>,
    ) -> io::Result<()> {
        let held = if self.write_entry(route)? { self.vault.look(route)? } else { None };
        let Some(mut held) = held.filter(|it| it.kind != Kind::Directory) else {
            return free(None);
        };
        let _turn = self.turn(held);
        if held.links > 1 {
            held = self.vault.look(route)?.ok_or(Errno::NOENT)?;
        }
        let kept_at = if held.links == 2 { self.kept_name(held)? } else { None };
        let is_last = held.links <= 1 || kept_at.is_some();
        if !is_last || self.memory().unseen.remove(&held.stamp) {
            return free(None);
        }
        free(Some(Last { held, kept_at, _turn }))
    }

    fn kept_name(&self, held: Held) -> io::Result<Option<Route>> {
        // Where GFIDs are kept, a file's copy is never replaced by another of the same file.
        let segments = if self.vault.properties().keeps_gfids { 2 } else { usize::MAX };
        let archive = self.archive();
        for segment in archive.ledger.segments.iter().rev().take(segments) {
            let route = format::kept(segment.number, held.stamp);
            if self.vault.look(&route)?.is_some() {
                return Ok(Some(route));
            }
        }
        Ok(None)
    }

    /// Has `put` give the file a name among the kept ones, and counts it.
    fn keep(&self, last: &Last<'_>, put: impl FnOnce(&Route) -> io::Result<()>) -> io::Result<()> {
        if let Some(stale) = &last.kept_at {
            self.vault.remove(stale, last.held.kind)?;
        }
        let number = self.archive().segment()?.number;
        let result = put(&format::kept(number, last.held.stamp));
        let archive = &mut *self.archive();
        // Even after a failure, since the call may have taken effect.
        if self.vault.properties().keeps_gfids {
            archive.kept_gfids.insert(last.held.stamp, number);
        }
        if let Some(segment) = archive.ledger.segments.last_mut().filter(|_| result.is_ok()) {
            segment.kept_files += 1;
            segment.kept_bytes = segment.kept_bytes.saturating_add(last.held.size);
        }
        result
    }

    /// Keeps the file, or where it may yield and there is no room for that, just runs `free`.
    fn keep_or(
        &self,
        last: Option<Last<'_>>,
        put: impl FnOnce(&Route) -> io::Result<()>,
        free: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        match last.as_ref().map(|last| self.keep(last, put)) {
            Some(Err(error)) if is_full(&error) && !self.keeps_all() => {
                self.archive().warn(format!("removed files cannot be kept: {error}"));
                free()
            }
            kept => kept.unwrap_or_else(free),
        }
    }

    pub fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        let mut must_wait = self.note_name(route)?;
        let remove = || self.vault.remove(route, kind);
        if kind == Kind::Directory {
            must_wait |= self.note_emptied(route)?;
            return self.change(must_wait, || self.write_entry(route).and_then(|_| remove()));
        }
        let put = |kept: &Route| self.vault.rename(route, kept);
        self.change(must_wait, || self.freeing(route, |last| self.keep_or(last, put, remove)))
    }

    fn note_emptied(&self, route: &Route) -> io::Result<bool> {
        let held = if self.is_recording() { self.vault.look(route)? } else { None };
        let Some(Held { stamp, .. }) = held else { return Ok(false) };
        self.memory().directories.remove(&key_of(route));
        if !self.note_inode(route, stamp)? {
            return Ok(false);
        } else if !self.vault.list(route)?.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        // Without the record, a restore only has to search. But it must not then find another
        // directory with this stamp, as it can where that is a GFID or lacks a birth time.
        let may_come_again = self.vault.properties().keeps_gfids || stamp.0 >> 64 == 0;
        self.note(Record::Emptied(stamp), may_come_again);
        Ok(true)
    }

    /// Renames a file onto another, which keeps a name all the while if links can be made.
    pub fn replace(&self, from: &Route, to: &Route) -> io::Result<()> {
        let rename = || self.vault.rename(from, to);
        let put = |kept: &Route| match self.vault.link(to, kept) {
            Ok(()) => rename().inspect_err(|_| {
                let has_failed =
                    self.vault.look(kept).is_ok_and(|it| it.is_some_and(|it| it.links > 1));
                has_failed.then(|| self.vault.remove(kept, Kind::File));
            }),
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS)
                ) && !self.vault.abilities()?.hard_links =>
            {
                self.vault.rename(to, kept).and_then(|()| rename())
            }
            Err(error) => Err(error),
        };
        self.freeing(to, |last| self.keep_or(last, put, rename))
    }

    /// Only a failure to record the occasion is an error.
    pub fn tend(&self, clock: Clock, occasion: Option<Occasion>) -> io::Result<Summary> {
        let archive = &mut *self.archive();
        archive.set_clock(clock);
        self.memory().departing.clear();
        if !archive.keeps_all() {
            archive.roll(archive.is_segment_old());
        }
        // First, since it may make the room that the rest needs.
        let has_work = archive.expire().unwrap_or_else(|error| {
            archive.warn(format!("what has been kept for long enough cannot be removed: {error}"));
            false
        });
        self.observe(archive, occasion)?;
        if let Err(error) = archive.save_ledger(occasion.is_some()) {
            archive.warn(format!("{}: {error}", format::shown(&format::ledger())));
        }
        Ok(Summary {
            has_work,
            warnings: std::mem::take(&mut archive.warnings),
            ..archive.summary()
        })
    }
}
