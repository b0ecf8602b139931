//! Removing what has been kept for long enough, a slice at a time, or has to give way.

use std::io;
use std::time::{Duration, Instant};

use super::archive::Archive;
use super::format::{self, Segment};
use crate::mirror::undo::DEFAULT_KEEP_SECONDS;
use crate::mirror::{Kind, Route};

/// How long the mirror's own work waits for expiry at a time.
const SLICE: Duration = Duration::from_millis(100);
/// This many journals of removals stay even when none of their files is kept any more.
const REMOVALS_KEPT: u64 = 4;

impl Archive {
    /// Returns whether more is ready to expire.
    pub fn expire(&mut self) -> io::Result<bool> {
        let now_ms = self.ledger.steady_ms;
        let keep_seconds = |it: &Segment| {
            self.ledger.keep_seconds.filter(|_| !it.yields).unwrap_or(DEFAULT_KEEP_SECONDS)
        };
        let is_due = |it: &&Segment| {
            let age_ms = it.ended_ms.map(|ended_ms| now_ms.saturating_sub(ended_ms));
            // Segments that were kept in full are of no use once their journals have gone.
            let is_given_up = self.keeps_nothing || (!it.yields && !self.keeps_all());
            is_given_up || age_ms.is_some_and(|age_ms| age_ms / 1000 >= keep_seconds(it))
        };
        if let Some(number) = self.ledger.segments.iter().find(is_due).map(|it| it.number) {
            return self.remove_segment(number, SLICE).map(|()| true);
        }
        let needed = self.ledger.segments.iter().map(|it| it.first_removals);
        let oldest_needed =
            needed.fold((self.ledger.removals.0 + 1).saturating_sub(REMOVALS_KEPT), u64::min);
        let is_due = self.oldest_removals < oldest_needed;
        if is_due {
            self.remove_file(&format::removals(self.oldest_removals))?;
            self.oldest_removals += 1;
        }
        Ok(is_due)
    }

    /// For how long every change is kept, if all that is here is older than that.
    pub fn outlived_keep(&self) -> Option<u64> {
        let age_seconds = self.ledger.steady_ms.saturating_sub(self.written_ms) / 1000;
        let has_any = self.ledger.segments.iter().any(|it| it.kept_bytes > 0);
        self.ledger.keep_seconds.filter(|&seconds| has_any && age_seconds > seconds)
    }

    /// Gives up the oldest segment that yields. Returns whether there was one.
    pub fn give_way(&mut self) -> io::Result<bool> {
        let Some(segment) = self.ledger.segments.iter().find(|it| it.yields).cloned() else {
            return Ok(false);
        };
        self.warn(format!(
            "the destination is full, so removed files that were kept have been given up: {} of them, {} bytes",
            segment.kept_files, segment.kept_bytes
        ));
        self.remove_segment(segment.number, Duration::MAX).map(|()| true)
    }

    /// Stops after about `patience`, and goes on at the next call.
    fn remove_segment(&mut self, number: u64, patience: Duration) -> io::Result<()> {
        let (began, folder, now_ms) =
            (Instant::now(), format::kept_folder(number), self.ledger.steady_ms);
        let mut names = match self.expiring.take() {
            Some((expiring, names)) if expiring == number => names,
            _ => {
                let segment = self.ledger.segments.iter_mut().find(|it| it.number == number);
                segment.map(|it| it.ended_ms.get_or_insert(now_ms));
                // The journal goes first, so that no restore begins which would then lack files.
                self.remove_file(&format::journal(number))?;
                format::names_in(&*self.vault, &folder)?
            }
        };
        while let Some(name) = names.pop() {
            self.remove_file(&folder.join(&name))?;
            if let Some(stamp) =
                format::stamp_in(&name).filter(|it| self.kept_gfids.get(it) == Some(&number))
            {
                self.kept_gfids.remove(&stamp);
            }
            if began.elapsed() >= patience {
                self.expiring = Some((number, names));
                return Ok(());
            }
        }
        self.remove_file(&format::blocks(number))?;
        for folder in [folder, format::segment(number)] {
            unless_gone(self.vault.remove(&folder, Kind::Directory))?;
        }
        self.ledger.segments.retain(|it| it.number != number);
        Ok(())
    }

    pub fn remove_file(&self, route: &Route) -> io::Result<()> {
        crate::calls::progress();
        unless_gone(self.vault.remove(route, Kind::File))
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
