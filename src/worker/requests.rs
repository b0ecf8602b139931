//! Asking the state's one writer to do something. A request is a file, removed once it is done.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::folder::REQUESTS;
use super::session::Session;
use super::{Settings, StateFolder, SyncError, Worker};
use crate::mirror::Halt;
use crate::mirror::state::Item;

const POLL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Retry,
    Repair(Vec<Item>),
}

impl StateFolder {
    /// Tries the parked items again, through the worker if one is running, and waits for that.
    pub fn retry(&self) -> Result<(), SyncError> {
        let settings = self.settings()?;
        if settings.takes_events() { Ok(()) } else { self.submit(&Request::Retry, &settings) }
    }

    pub(super) fn submit(&self, request: &Request, settings: &Settings) -> Result<(), SyncError> {
        let name = Path::new(REQUESTS).join(Uuid::new_v4().to_string());
        fs::create_dir_all(self.path.join(REQUESTS)).map_err(|error| self.error(error))?;
        self.write(&name, request)?;
        let wait = || {
            while self.path.join(&name).exists() {
                if !self.is_in_use() {
                    match Worker::new(settings.clone())
                        .and_then(|mut worker| worker.serve_requests())
                    {
                        Err(SyncError::Busy { .. }) => {}
                        result => return result,
                    }
                } else if let Some(why) = self.snapshot()?.paused {
                    return Err(SyncError::Outage(format!("the worker is paused: {why}")));
                }
                settings.stop.sleep(POLL);
                if settings.stop.is_requested() {
                    return Err(SyncError::Stopped);
                }
            }
            Ok(())
        };
        wait().inspect_err(|_| drop(self.remove(&name)))
    }

    /// Takes up the requests that are not yet in `taken`.
    pub(super) fn take_requests(
        &self,
        session: &mut dyn Session,
        taken: &mut Vec<PathBuf>,
    ) -> Result<(), Halt> {
        for entry in fs::read_dir(self.path.join(REQUESTS)).into_iter().flatten().flatten() {
            let name = Path::new(REQUESTS).join(entry.file_name());
            if Uuid::try_parse_ascii(entry.file_name().as_encoded_bytes()).is_err()
                || taken.contains(&name)
            {
                continue;
            }
            match self.read(&name) {
                Ok(Some(request)) => session.take(request)?,
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "a request is dropped"),
            }
            taken.push(name);
        }
        Ok(())
    }
}
