//! A volume as the primary of a stock geo-replication pair.

use std::io;
use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

use super::{GlusterSource, Volume};
use crate::backends::gluster::georep::gsyncd_runs_here;
use crate::format::brick::SHARD_GFID;

pub(crate) struct Pair {
    primary: Arc<Volume>,
    secondary: Uuid,
    secondary_name: String,
}

impl Pair {
    pub fn new(primary: &GlusterSource, secondary: Uuid, secondary_name: &str) -> Self {
        Pair { primary: primary.0.clone(), secondary, secondary_name: secondary_name.into() }
    }

    /// Fails while gsyncd runs on any host: it and this worker would undo each other's work.
    pub fn require_stopped(&self) -> io::Result<()> {
        let (name, secondary) = (self.primary.name.as_deref().unwrap_or(""), &self.secondary_name);
        let mut is_running = gsyncd_runs_here(name, secondary)?;
        for host in &self.primary.hosts {
            is_running |= host.runs_gsyncd(secondary)?;
        }
        if is_running {
            return Err(io::Error::other(format!(
                "gsyncd is running; stop it with `gluster volume geo-replication {name} \
                 HOST::{secondary} stop`"
            )));
        }
        Ok(())
    }

    /// The time up to which gsyncd has synced every set. Only a set's active brick need have a mark.
    pub fn mark(&self) -> io::Result<Option<u64>> {
        let mut of_sets = Vec::new();
        for set in &self.primary.sets {
            let marks = set.readable().map(|(_, brick)| brick.georep_mark(self.secondary));
            of_sets.push(marks.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().min());
        }
        Ok(of_sets.into_iter().min().flatten())
    }

    /// Whether any file may be in shards. They stay so after `features.shard` is switched off.
    pub fn has_sharded_primary(&self) -> io::Result<bool> {
        let has_shards = || Ok(!self.primary.places_of(SHARD_GFID, &|_| None)?.is_empty());
        if self.primary.health.is_sharded() { Ok(true) } else { has_shards() }
    }

    /// gsyncd's mark is one second before the last changelog that it has finished.
    pub fn set_mark(&self, brick: &Path, rollover: u64) -> io::Result<()> {
        let mut bricks = self.primary.sets.iter().flat_map(|set| set.readable());
        let Some((_, brick)) = bricks.find(|(member, _)| member.name == brick) else {
            return Ok(());
        };
        brick.set_georep_mark(self.secondary, rollover.saturating_sub(1))
    }
}
