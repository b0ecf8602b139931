//! What a worker tells other processes, so that they need not open its database.
//!
//! Marks are published only once they are committed. A snapshot that is out of date therefore
//! understates the progress, and never overstates it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::progress::Progress;
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::journal::{Backlog, Utc};
use crate::mirror::pending::Entry;

/// How late a rollover, or the work on one, may be before that is remarked on.
pub(super) const SLACK_SECONDS: u64 = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Snapshot {
    pub paused: Option<String>,
    pub walk: Option<Walk>,
    pub rollover_seconds: Option<u64>,
    /// Items that are being retried or copied.
    pub pending: u64,
    pub parked: u64,
    pub oldest_parked: Option<Failure>,
    pub totals: Totals,
    /// For each replica set, how many of its bricks are needed, and the bricks.
    pub sets: Vec<(usize, Vec<BrickSnapshot>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BrickSnapshot {
    /// Its position is how far the work has been done, which may be ahead of the last commit.
    pub progress: Progress,
    /// How far back a restart may set it.
    pub rereads_from: Option<u64>,
    /// Why it is known to be down or out of reach, or, on another host, to be silent.
    pub outage: Option<String>,
    /// How many seconds its clock was ahead of ours when it was last within reach.
    pub clock_lead: i64,
    /// For a brick on another host.
    pub backlog: Option<Backlog>,
    pub open_bytes: u64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
    pub parked: u64,
}

/// Work on the trees themselves that is under way: listing directories, or comparing everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Walk {
    /// Whether it is the first sync.
    pub is_first: bool,
    /// Whether it compares the trees, to close a gap. If it does neither, it only lists new directories.
    pub is_sweep: bool,
    /// How many names and inodes it has looked at since the worker started.
    pub items: u64,
}

/// What a worker has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Records taken in. A mirror takes each changelog again once it is closed.
    pub records: u64,
    /// Names and inodes reconciled, or events published.
    pub operations: u64,
    /// Bytes of content read from the volume, or of events published.
    pub bytes: u64,
    /// Failed tries, of an item or of all the work.
    pub retries: u64,
    /// Gaps met in the logs.
    pub gaps: u64,
}

/// An item that is parked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// Its path from the volume's top, or from `<gfid:…>` where that is not known.
    pub path: Vec<u8>,
    /// Its inode, where that is known.
    pub gfid: Option<Uuid>,
    /// The last error's number, if it has one.
    pub errno: Option<i32>,
    /// The last error.
    pub message: String,
    /// The brick that logged it. What a walk found has none.
    pub brick: Option<OsString>,
    /// The changelog that holds its record, under the name that it had then.
    pub changelog: Option<OsString>,
    /// The change was made no earlier than this; 0 if that is not known.
    pub since: u64,
}

impl BrickSnapshot {
    pub fn interval(&self, rollover_seconds: Option<u64>) -> u64 {
        rollover_seconds.or(self.progress.cursor.interval()).unwrap_or(USUAL_ROLLOVER_SECONDS)
    }

    /// Why the brick counts as silent, if `log` is how its changelogs stood at `seen_at`.
    pub fn overdue(&self, log: Backlog, rollover: Option<u64>, seen_at: u64) -> Option<String> {
        let Some(last) = log.last_rollover else { return Some("it has no HTIME index".into()) };
        let due = last + 2 * self.interval(rollover) + SLACK_SECONDS;
        (seen_at.saturating_add_signed(self.clock_lead) > due).then(|| match log.open_bytes {
            None => "its changelog is off, or it is not mounted".into(),
            Some(_) => format!("it has not rolled over since {}; is it down?", Utc(last)),
        })
    }
}

impl Failure {
    pub(super) fn of(entry: &Entry) -> Option<Self> {
        let (trouble, cause) = (entry.trouble.clone()?, entry.whole_demand().cause);
        let (brick, changelog) = cause.logged.clone().unzip();
        Some(Failure {
            path: trouble.path,
            gfid: trouble.gfid,
            errno: trouble.errno,
            message: trouble.message,
            brick,
            changelog,
            since: cause.since,
        })
    }
}
