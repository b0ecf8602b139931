//! What stands between a removal and the mirror: the brake, and the destination's undo log.

use std::io;

use super::brake::{Brake, Braked, MaxDelete};
use super::context::Mirror;
use super::ends::Halt;
use super::pending::Group;
use super::store::v1::{BRAKE, UNACCOUNTED};
use super::undo::{Call, DEFAULT_KEEP_SECONDS, Intent, Occasion, Period, Summary};

/// The most that one call announces, in bytes of paths. A request's size is limited.
const ANNOUNCED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Safeguards {
    pub brake: Brake,
    /// When an operator has allowed the removals that were waiting, until those are done.
    pub allowed_at: Option<u64>,
    /// How many names have gone with no changelog to account for it, and when the last did. The
    /// count begins anew after a week with none.
    pub unaccounted: (u64, u64),
    /// How many of those the log has yet to be told of.
    untold: u64,
    /// What the undo log last said; `None` if the destination has none.
    pub summary: Option<Summary>,
}

impl Safeguards {
    /// For how long every change is kept, if it is.
    pub fn keep_seconds(&self) -> Option<u64> {
        self.summary.as_ref()?.keep_seconds
    }
}

impl Mirror {
    /// Must come before the first change to the destination.
    pub(super) fn begin_safeguards(&mut self) -> Result<(), Halt> {
        self.safeguards.brake = self.store.note(&BRAKE)?.unwrap_or_default();
        self.safeguards.unaccounted = self.store.note(&UNACCOUNTED)?.unwrap_or_default();
        let rounded_up =
            |it: std::time::Duration| it.as_secs().saturating_add((it.subsec_nanos() > 0).into());
        let (keep_seconds, clock) = (self.rules.keep.map(rounded_up), self.rules.runtime.clock());
        match self.call_undo(Call::Begin { keep_seconds, clock }) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(()),
            result => result.map_err(Halt::Destination),
        }
    }

    /// Tells the undo log the time, and what the work has come to.
    pub fn tend_undo(&mut self, occasion: Option<Occasion>) -> io::Result<()> {
        let call = || Call::Tend(self.rules.runtime.clock(), occasion);
        self.safeguards.summary.is_some().then(call).map_or(Ok(()), |call| self.call_undo(call))
    }

    fn call_undo(&mut self, call: Call) -> io::Result<()> {
        let mut summary = self.ends.destination.undo(call)?.summary()?;
        for warning in summary.warnings.drain(..) {
            self.rules.warnings.once(&crate::format::Escaped(warning.as_bytes()).to_string());
        }
        self.safeguards.summary = Some(summary);
        Ok(())
    }

    /// Tells the undo log of steps that are to come. Returns a result for each.
    pub(super) fn announce(&self, intents: &[Intent]) -> Vec<io::Result<()>> {
        let bytes = |intent: &Intent| match intent {
            Intent::Name(route) | Intent::Inode(route, _) => route.path.len(),
            Intent::Removal(departure) | Intent::Overwrite(departure, _) => {
                departure.route.path.len()
            }
        };
        let send = |some: &[Intent]| {
            let result = self.ends.destination.undo(Call::Announce(some.into()));
            let each = |_| result.as_ref().map(drop).map_err(super::same_error);
            Vec::from_iter(some.iter().map(each))
        };
        self.rules.map_batches(intents, |batch| {
            let at_once = ANNOUNCED_BYTES / batch.iter().map(bytes).fold(1, usize::max);
            batch.chunks(at_once.max(1)).flat_map(send).collect()
        })
    }

    /// Like `announce`, for hints. They only save flushes, and only while every change is kept.
    pub(super) fn hint(&self, intents: impl Iterator<Item = Intent>) {
        if self.safeguards.summary.as_ref().is_some_and(|it| it.has_checkpoint) {
            self.announce(&Vec::from_iter(intents));
        }
    }

    /// Counts `names` against the brake, or says why they must wait. `unindexed` of them are not in
    /// the index. They go or wait together, so a disaster that comes at once takes nothing.
    pub(super) fn pass_brake(
        &mut self,
        names: u64,
        unindexed: u64,
    ) -> Result<Option<Braked>, Halt> {
        let (Safeguards { brake, allowed_at, .. }, now) =
            (&mut self.safeguards, self.ends.source.now());
        if brake.engaged.is_some() {
            return Ok(Some(Braked::Engaged));
        }
        let Some(limit) = self.rules.max_delete else { return Ok(None) };
        let is_first_sync = self.store.pending.oldest(Group::Walk) == Some(0);
        if brake.admits(limit, names, self.store.name_count()? + unindexed, now) {
            brake.count(names, now);
        } else if is_first_sync && matches!(limit, MaxDelete::Percent(_)) {
            return Ok(Some(Braked::Undecided));
        } else {
            let why = format!(
                "--max-delete {limit} has stopped removals: {} had gone within an hour, and \
                 {names} more were to go; `bricklog allow` lets them",
                brake.gone(now)
            );
            tracing::warn!("{why}");
            // What an operator has allowed was not this.
            (brake.engaged, *allowed_at) = (Some(why), None);
        }
        self.store.set_note(&BRAKE, brake)?;
        Ok(brake.engaged.is_some().then_some(Braked::Engaged))
    }

    /// Lets the waiting removals go, and those that an open walk has yet to find.
    pub fn allow_removals(&mut self) {
        if self.safeguards.brake.engaged.is_some() {
            tracing::info!("the waiting removals have been allowed");
            self.safeguards.brake = Brake::default();
            self.safeguards.allowed_at = Some(self.ends.latest_time());
        }
    }

    pub(super) fn count_unaccounted(&mut self, names: u64) -> Result<(), Halt> {
        if names > 0 {
            let (now, (count, last_at)) = (self.ends.source.now(), self.safeguards.unaccounted);
            let earlier = if now.abs_diff(last_at) < DEFAULT_KEEP_SECONDS { count } else { 0 };
            self.safeguards.unaccounted = (earlier + names, now);
            self.safeguards.untold += names;
            self.store.set_note(&UNACCOUNTED, &self.safeguards.unaccounted)?;
        }
        Ok(())
    }

    /// Before a commit: stores the brake, and sums up what has gone unaccounted if it `may_tell`.
    pub fn settle_safeguards(&mut self, may_tell: bool) -> Result<(), Halt> {
        let Safeguards { brake, untold, summary, .. } = &mut self.safeguards;
        if may_tell && *untold > 0 {
            let seconds =
                summary.as_ref().map(|it| it.keep_seconds.unwrap_or(DEFAULT_KEEP_SECONDS));
            let fate = match seconds {
                None => "this destination keeps none of them".into(),
                Some(_) if self.rules.keep.is_some_and(|it| it.is_zero()) => {
                    "see `bricklog deleted`".into()
                }
                Some(seconds) => format!(
                    "they are kept for {}: see `bricklog deleted` and `bricklog restore --deleted`",
                    Period(seconds)
                ),
            };
            let count = std::mem::take(untold);
            tracing::warn!("names removed that no changelog accounts for: {count}; {fate}");
        }
        Ok(self.store.set_note(&BRAKE, brake)?)
    }
}
