//! One brick of a set, and whether it is worth asking.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crate::backends::gluster::brick::{Awaited, Brick};
use crate::format::Escaped;

/// A brick that was late is left out for at least this long. Otherwise one that is always slow
/// would hold up every other batch.
const REST_MS: u64 = 10_000;

pub(super) struct Member {
    pub name: PathBuf,
    /// What the other replicas and the mount call it, such as `volume-client-0`.
    pub id: String,
    pub is_arbiter: bool,
    /// The brick, or why it could not be opened.
    opened: Result<Arc<dyn Brick>, String>,
    /// Why it has been of no use since.
    lost: OnceLock<String>,
    late: Mutex<Option<Late>>,
}

struct Late {
    since_ms: i64,
    /// The batch that it was late with, until it has answered that.
    awaited: Option<Box<dyn Awaited>>,
}

impl Member {
    pub fn new(
        name: PathBuf,
        id: String,
        is_arbiter: bool,
        opened: Result<Arc<dyn Brick>, String>,
    ) -> Self {
        Member { name, id, is_arbiter, opened, lost: OnceLock::new(), late: None.into() }
    }

    /// `None` if it has an [`outage`](Self::outage).
    pub fn brick(&self) -> Option<&dyn Brick> {
        self.opened.as_deref().ok().filter(|_| self.lost.get().is_none())
    }

    /// Why it cannot be asked. That lasts until the volume is opened again.
    pub fn outage(&self) -> Option<&String> {
        self.opened.as_ref().err().or(self.lost.get())
    }

    pub fn lose(&self, error: &io::Error) {
        if self.lost.set(format!("out of reach: {error}")).is_ok() {
            tracing::warn!("{} is out of reach: {error}", Escaped::path(&self.name));
        }
    }

    /// Notes that the work has gone on without its reply.
    pub fn leave_behind(&self, awaited: Box<dyn Awaited>, now_ms: i64) {
        let late = Late { since_ms: now_ms, awaited: Some(awaited) };
        if self.late.lock().unwrap_or_else(PoisonError::into_inner).replace(late).is_none() {
            let name = Escaped::path(&self.name);
            tracing::info!("{name} is slow to answer; going on with the other bricks of its set");
        }
    }

    pub fn is_late(&self, now_ms: i64) -> bool {
        let mut late = self.late.lock().unwrap_or_else(PoisonError::into_inner);
        late.take_if(|Late { since_ms, awaited }| {
            if let Some(result) = awaited.as_mut().and_then(|it| it.wait(Duration::ZERO)) {
                *awaited = None;
                result.err().inspect(|error| self.lose(error));
            }
            awaited.is_none() && now_ms.abs_diff(*since_ms) >= REST_MS
        });
        late.is_some()
    }
}
