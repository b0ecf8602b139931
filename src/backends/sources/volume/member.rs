//! One brick of a set, and whether it is worth asking.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::backends::gluster::brick::{Awaited, Brick, Reply};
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
    /// When it was sent the batch that it was late with.
    sent_ms: i64,
    /// That batch, until it has answered.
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

    fn late(&self) -> MutexGuard<'_, Option<Late>> {
        self.late.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_late(&self) -> bool {
        self.late().is_some()
    }

    /// Notes that the work has gone on without its reply.
    pub fn leave_behind(&self, awaited: Box<dyn Awaited>, sent_ms: i64) {
        self.late().get_or_insert_with(|| {
            let name = Escaped::path(&self.name);
            tracing::info!("{name} is slow to answer; going on with the other bricks of its set");
            Late { sent_ms, awaited: Some(awaited) }
        });
    }

    /// Takes a late brick back once it has answered and rested. Returns the answer if that has just
    /// come, and when it was asked for.
    pub fn check_on(&self, now_ms: i64) -> Option<(Vec<io::Result<Reply>>, i64)> {
        let mut late = self.late();
        late.take_if(|it| it.awaited.is_none() && now_ms.abs_diff(it.sent_ms) >= REST_MS);
        let Late { sent_ms, awaited } = late.as_mut()?;
        let result = awaited.as_mut()?.wait(Duration::ZERO)?;
        *awaited = None;
        Some((result.inspect_err(|error| self.lose(error)).ok()?, *sent_ms))
    }
}
