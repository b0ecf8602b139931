//! Making a request, and waiting until it is done. With no worker running, one is started for it.

use std::time::Duration;

use super::error::SyncError;
use super::folder::StateFolder;
use super::request::Request;
use super::run::Worker;
use super::settings::Settings;

const POLL: Duration = Duration::from_millis(50);

impl StateFolder {
    /// Tries the parked items again, through the worker if one is running, and waits for that.
    pub fn retry(&self) -> Result<(), SyncError> {
        let settings = self.settings()?;
        if settings.takes_events() { Ok(()) } else { submit(&Request::Retry, self, &settings) }
    }

    /// Lets the removals go that wait for [`Settings::max_delete`], through the worker if one is
    /// running, and waits for that. Returns whether the brake was on.
    pub fn allow(&self) -> Result<bool, SyncError> {
        let is_braked = self.status()?.removals.brake.is_some();
        is_braked
            .then(|| submit(&Request::Allow, self, &self.settings()?))
            .transpose()
            .map(|_| is_braked)
    }
}

pub(super) fn submit(
    request: &Request,
    folder: &StateFolder,
    settings: &Settings,
) -> Result<(), SyncError> {
    let name = folder.add_request(request)?;
    let wait = || {
        while folder.path.join(&name).exists() {
            if !folder.is_in_use() {
                match Worker::new(settings.clone()).and_then(|mut it| it.serve_requests()) {
                    Err(SyncError::Busy { .. }) => {}
                    result => return result,
                }
            } else if let Some(why) = folder.snapshot()?.paused {
                return Err(SyncError::Outage(format!("the worker is paused: {why}")));
            }
            settings.stop.sleep(POLL);
            if settings.stop.is_requested() {
                return Err(SyncError::Stopped);
            }
        }
        Ok(())
    };
    wait().inspect_err(|_| drop(folder.remove(&name)))
}
