//! The mirror's parts, and what makes its progress durable.

use std::io;
use std::sync::Arc;

use hashbrown::HashSet;
use uuid::Uuid;

use super::long_copies::LongCopies;
use super::retry::Retries;
use super::state::{Depth, State, StateError};
use super::walk::Listing;
use super::warm::WarmFiles;
use super::{Destination, Rules, Source};

/// More changed rows than this are committed at the next safe point, to bound memory.
const MAX_CHANGED_ROWS: usize = 200_000;

/// What is mirrored to where.
#[derive(Clone)]
pub(crate) struct Ends {
    pub source: Arc<dyn Source>,
    pub destination: Arc<dyn Destination>,
}

/// Why no work can go on. What was not committed is then dropped, as in a crash.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("the state: {0}")]
    State(#[from] StateError),
    #[error("the source: {0}")]
    Source(io::Error),
    #[error("the destination: {0}")]
    Destination(io::Error),
    #[error("stopped")]
    Stopped,
}

pub(crate) struct Mirror {
    /// First, so that its threads end before anything else does.
    pub(super) copies: LongCopies,
    pub ends: Ends,
    pub state: State,
    pub(super) rules: Rules,
    pub(super) retries: Retries,
    pub(super) warm: WarmFiles,
    pub(super) listing: Listing,
    /// The directories found to need a listing since the present one began.
    pub(super) relisted: HashSet<Uuid>,
    /// The directories of the destination whose names are still to be learnt.
    pub(super) unsurveyed: Vec<Uuid>,
    /// During a takeover: what has not changed since this time is taken to have been copied.
    pub(super) trusted_before: Option<u64>,
    /// The open walk may find changes from this time on.
    pub walk_since: u64,
    /// Whether the holding area may have something that the state does not know.
    pub(super) has_litter: bool,
    /// Whether an earlier session may have made copies that it never recorded.
    pub may_have_strays: bool,
    /// Every change before this time has been read from the logs.
    pub read_through: u64,
    /// Whether the logs have been read to their ends.
    pub is_caught_up: bool,
}

impl Ends {
    pub fn probe(&self) -> Result<(), Halt> {
        self.source.probe().map_err(Halt::Source)?;
        self.destination.probe().map_err(Halt::Destination)
    }
}

impl Mirror {
    /// Takes up a mirror where the last commit left it.
    pub fn open(ends: Ends, state: State, rules: Rules) -> Result<Self, Halt> {
        let mut mirror = Mirror {
            copies: LongCopies::new(&ends, &rules),
            ends,
            state,
            rules,
            retries: Retries::default(),
            warm: WarmFiles::new(),
            listing: Listing::default(),
            relisted: HashSet::new(),
            unsurveyed: Vec::new(),
            trusted_before: None,
            walk_since: 0,
            has_litter: false,
            may_have_strays: true,
            read_through: 0,
            is_caught_up: false,
        };
        mirror.retry_all()?;
        mirror.recover()?;
        mirror.resume_survey()?;
        mirror.note_if_walked()?;
        Ok(mirror)
    }

    /// The destination first: the state may lag behind it, and must never be ahead.
    pub fn commit(&mut self) -> Result<(), Halt> {
        let _span = tracing::debug_span!("commit", rows = self.state.changed_rows()).entered();
        self.ends.destination.sync().map_err(Halt::Destination)?;
        Ok(self.state.commit()?)
    }

    /// A failure can leave a copy behind, and so can a name that is excluded or kept.
    pub(super) fn knows_all_copies(&self) -> bool {
        let leaves_copies = self.rules.ignores_deletes || !self.rules.excludes.is_empty();
        !self.may_have_strays && !self.has_litter && !self.has_failures() && !leaves_copies
    }

    pub fn is_heavy(&mut self) -> bool {
        self.state.changed_rows() > MAX_CHANGED_ROWS
    }

    pub(super) fn mark_unlisted(
        &mut self,
        directory: Uuid,
        depth: Depth,
        since: u64,
    ) -> Result<(), StateError> {
        self.walk_since = self.walk_since.min(since);
        if self.listing.is_open() {
            self.relisted.insert(directory);
        }
        self.state.mark_unlisted(directory, depth)
    }
}
