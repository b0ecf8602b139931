//! Catching the state up with what the destination did after the last commit.
//!
//! Only moves of directories need that. Anything else is found at a name that the log touches
//! again, and is then adopted after a comparison, or replaced.

use uuid::Uuid;

use super::round::Round;
use super::state::{Depth, HOLDING, Record};
use super::{Area, Dirent, Halt, Kind, Mirror, Route, Work};
use crate::format::ROOT_GFID;

impl Mirror {
    pub(super) fn recover(&mut self) -> Result<(), Halt> {
        let top = self.ends.destination.look(&Route::top(Area::Tree)).map_err(Halt::Destination)?;
        let top = top.ok_or_else(|| Halt::Destination(std::io::ErrorKind::NotFound.into()))?;
        // A new mirror, or one that was restored to another disk: all of it is to be compared.
        if self.state.record(ROOT_GFID)?.map(|record| record.stamp) != Some(top.stamp) {
            let record = Record { kind: Kind::Directory, stamp: top.stamp, version: None };
            self.state.set_record(ROOT_GFID, record)?;
            self.mark_unlisted(ROOT_GFID, Depth::All, 0)?;
        }
        self.resolve_moves()?;
        self.has_litter = true;
        self.tidy()
    }

    /// Clears the holding area of anything that an earlier try could not remove.
    pub fn tidy(&mut self) -> Result<(), Halt> {
        if !self.has_litter || self.long_copies() > 0 {
            return Ok(());
        }
        Round::new(self, Work::default()).clear_holding()
    }

    fn resolve_moves(&mut self) -> Result<(), Halt> {
        let mut moves = self.state.take_moves()?;
        let mut displaced = Vec::new();
        // A move can be confirmed only once its new parent's own has been.
        loop {
            let mut unconfirmed = Vec::new();
            let count = moves.len();
            for (directory, to) in moves {
                if self.is_at(directory, &to)? && self.is_intact(to.parent)? {
                    if let Some(from) = self.state.place_of(directory)? {
                        self.state.detach(&from, directory);
                    }
                    displaced.extend(self.state.displace(&to, directory)?);
                    Round::new(self, Work::default()).note_new_path(directory)?;
                } else {
                    unconfirmed.push((directory, to));
                }
            }
            moves = unconfirmed;
            if moves.len() == count {
                break;
            }
        }
        Ok(displaced.into_iter().try_for_each(|gfid| self.state.forget_if_nameless(gfid))?)
    }

    fn is_at(&self, gfid: Uuid, dirent: &Dirent) -> Result<bool, Halt> {
        let (Some(record), Some(route)) = (self.state.record(gfid)?, self.state.route_to(dirent)?)
        else {
            return Ok(false);
        };
        let held = self.ends.destination.look(&route).map_err(Halt::Destination)?;
        Ok(held.is_some_and(|held| held.stamp == record.stamp))
    }

    /// Whether a directory and all above it are where the state has them.
    fn is_intact(&self, mut directory: Uuid) -> Result<bool, Halt> {
        for dirent in self.state.ancestry(directory)?.unwrap_or_default() {
            if !self.is_at(directory, &dirent)? {
                return Ok(false);
            }
            directory = dirent.parent;
        }
        Ok(matches!(directory, ROOT_GFID | HOLDING))
    }
}
