//! Keeping a stock geo-replication pair ready to take the work back.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::progress::Progress;
use super::settings::Settings;
use crate::backends::Pair;
use crate::format::brick::SHARD_FOLDER;
use crate::mirror::{Area, Destination, Route, Warnings};

const GSYNCD_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const SHARDS: &str = "gsyncd writes to shards by the primary's GFIDs, which the secondary's lack";

pub(super) struct Handover {
    pair: Pair,
    /// When gsyncd was last seen to be stopped.
    checked_at: Instant,
    /// Why gsyncd would lose writes if it went on from our marks.
    hazard: Option<&'static str>,
    warnings: Arc<Warnings>,
    /// The marks that have been set.
    marks: Vec<(OsString, u64)>,
}

/// A sharded volume denies its clients this name, where any other has it or lacks it.
fn is_sharded(secondary: &dyn Destination) -> io::Result<bool> {
    match secondary.look(&Route::top(Area::Tree).join(SHARD_FOLDER)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(true),
        result => result.map(|_| false),
    }
}

impl Handover {
    pub fn new(pair: Pair, settings: &Settings, secondary: &dyn Destination) -> io::Result<Self> {
        let Settings { exclude, no_xattrs, no_acls, no_owner, .. } = settings;
        let hazard = if !exclude.is_empty() || *no_xattrs || *no_acls || *no_owner {
            Some("gsyncd would never copy what --exclude or a --no-* flag leaves out")
        } else {
            is_sharded(secondary)?.then_some(SHARDS)
        };
        let warnings = settings.warnings.clone();
        let handover =
            Handover { pair, checked_at: Instant::now(), hazard, warnings, marks: Vec::new() };
        handover.may_move_marks().map(|_| handover)
    }

    /// Fails if gsyncd has been started. It looks only every few seconds.
    pub fn require_stopped(&mut self) -> io::Result<()> {
        if self.checked_at.elapsed() >= GSYNCD_CHECK_INTERVAL {
            self.pair.require_stopped()?;
            self.checked_at = Instant::now();
        }
        Ok(())
    }

    /// The primary is asked each time, since it can be sharded at any moment.
    fn may_move_marks(&self) -> io::Result<bool> {
        let hazard = self.hazard.or(self.pair.has_sharded_primary()?.then_some(SHARDS));
        if let Some(why) = hazard {
            self.warnings.once(&format!(
                "gsyncd's marks stay where they are: {why}; see docs/gsyncd.md before going back"
            ));
        }
        Ok(hazard.is_none())
    }

    /// Moves gsyncd's marks up to these bricks' complete checkpoints, unless that would lose writes.
    pub fn move_marks(&mut self, bricks: &[Progress]) -> io::Result<()> {
        let marks = bricks.iter().filter_map(|it| Some((it.brick.clone(), it.marks.complete?)));
        let before = std::mem::replace(&mut self.marks, marks.collect());
        let moved: Vec<_> = self.marks.iter().filter(|mark| !before.contains(mark)).collect();
        if moved.is_empty() || !self.may_move_marks()? {
            return Ok(());
        }
        moved.into_iter().try_for_each(|(brick, time)| self.pair.set_mark(brick.as_ref(), *time))
    }
}
