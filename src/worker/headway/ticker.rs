//! Publishing a job's headway from a thread, since one step on a slow link can take minutes.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Gauge;
use crate::worker::folder::encode;
use crate::worker::v1;

const INTERVAL: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// Keeps a file up to date, until it is dropped. The file is not flushed: it means nothing later.
pub(in crate::worker) struct Ticker {
    path: PathBuf,
    /// `None` ends the thread.
    gauge: Arc<Mutex<Option<Gauge>>>,
}

fn locked(gauge: &Mutex<Option<Gauge>>) -> MutexGuard<'_, Option<Gauge>> {
    gauge.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ticker {
    pub fn start(path: PathBuf, gauge: Gauge, logs: bool) -> Self {
        let ticker = Ticker { path: path.clone(), gauge: Arc::new(Some(gauge).into()) };
        let (shared, new, mut logged) =
            (ticker.gauge.clone(), path.with_extension("new"), Instant::now());
        let tick = move || {
            loop {
                std::thread::sleep(INTERVAL);
                let Some(gauge) = locked(&shared).clone() else { return };
                // This may look at the bricks, so it is done without the lock.
                let Some(headway) = gauge.read() else { continue };
                if logs && logged.elapsed() >= LOG_INTERVAL {
                    logged = Instant::now();
                    tracing::info!("{headway}");
                }
                let (current, bytes) = (locked(&shared), encode::<v1::Headway>(&headway));
                if current.is_some() && bytes.is_ok_and(|it| fs::write(&new, it).is_ok()) {
                    fs::rename(&new, &path).ok();
                }
            }
        };
        // The job goes on without it.
        std::thread::Builder::new().name("headway".into()).spawn(tick).ok();
        ticker
    }

    pub fn show(&self, gauge: Gauge) {
        *locked(&self.gauge) = Some(gauge);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        locked(&self.gauge).take();
        fs::remove_file(&self.path).ok();
    }
}
