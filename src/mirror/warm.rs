//! Second looks at files that were caught in mid-write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::state::{Cause, Item, Needs};
use super::{Halt, Mirror, Work};

/// Only a file's first write in an interval is logged. One that was caught in mid-write is looked
/// at again after this, then after twice as long, and so on; in any case after the rollover.
const FIRST_SECOND_LOOK: Duration = Duration::from_millis(250);
const MAX_SECOND_LOOKS: u32 = 5;
const MAX_WARM_FILES: usize = 50_000;

/// For each: when to look again, and how often that was done.
pub(super) type WarmFiles = BTreeMap<Uuid, (Option<Instant>, u32)>;

impl Mirror {
    pub(super) fn note_warm(&mut self, gfid: Uuid) {
        if self.warm.len() < MAX_WARM_FILES {
            let (due, looks) = self.warm.entry(gfid).or_default();
            if due.is_none() && *looks < MAX_SECOND_LOOKS {
                *due = Some(Instant::now() + FIRST_SECOND_LOOK * (1 << *looks));
                *looks += 1;
            }
        }
    }

    pub fn has_warm_files(&self) -> bool {
        !self.warm.is_empty()
    }

    /// Takes a second look at the files that were caught in mid-write. This only shortens the lag.
    pub fn revisit_warm(&mut self) -> Result<(), Halt> {
        let cause = Arc::new(Cause { since: self.read_through, logged: None });
        let (now, mut work) = (Instant::now(), Work::default());
        for (&gfid, (due, _)) in &mut self.warm {
            if due.take_if(|due| *due <= now).is_some() {
                work.touch(Item::Inode(gfid), Needs::Content, &cause);
            }
        }
        self.reconcile(work)?;
        self.warm.retain(|_, (due, _)| due.is_some());
        Ok(())
    }
}
