//! Watching a secondary's `features.read-only`. Once that is off, clients may be writing to it.
//!
//! Only the bricks act on the option, so a mount cannot tell, and glusterd is asked.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::backends::gluster::glusterd::{self, Store};

const ASK_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Guard {
    volume: String,
    /// Empty if this host's own glusterd has the volume.
    hosts: Vec<String>,
    asked: Arc<Mutex<Asked>>,
    /// Whether the option has ever been seen on since the mirror was claimed or demoted.
    pub has_been_on: AtomicBool,
}

#[derive(Debug)]
struct Asked {
    is_on: Option<bool>,
    /// `None` while a question is under way.
    at: Option<Instant>,
    /// Each failure leads to the next host.
    failures: usize,
}

fn locked(asked: &Mutex<Asked>) -> MutexGuard<'_, Asked> {
    asked.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Guard {
    pub fn new(volume: &str, hosts: Vec<String>, is_on: Option<bool>) -> Self {
        let asked = Arc::new(Asked { is_on, at: Some(Instant::now()), failures: 0 }.into());
        Guard { volume: volume.into(), hosts, asked, has_been_on: false.into() }
    }

    /// Another host is asked in the background, since it may be down. So that answer is seconds old.
    pub fn is_on(&self) -> Option<bool> {
        if self.hosts.is_empty() {
            return Store::of(&self.volume).is_read_only();
        }
        let mut asked = locked(&self.asked);
        if asked.at.take_if(|at| at.elapsed() >= ASK_INTERVAL).is_some() {
            let (host, volume) =
                (self.hosts[asked.failures % self.hosts.len()].clone(), self.volume.clone());
            let shared = self.asked.clone();
            let ask = move || {
                let is_on = glusterd::ask(&host, &volume).map(|it| it.is_read_only);
                let asked = &mut *locked(&shared);
                (asked.is_on, asked.at) = (is_on.or(asked.is_on), Some(Instant::now()));
                asked.failures += usize::from(is_on.is_none());
            };
            asked.at = std::thread::Builder::new().spawn(ask).err().map(|_| Instant::now());
        }
        asked.is_on
    }

    /// Fails if the option has been switched off.
    pub fn check(&self) -> io::Result<()> {
        let is_on = self.is_on();
        if self.has_been_on.fetch_or(is_on == Some(true), Ordering::Relaxed) && is_on == Some(false)
        {
            return Err(io::Error::other(
                "its features.read-only has been switched off, so clients may be writing to it; run \
                 `bricklog promote` to end the mirroring, or switch that on again",
            ));
        }
        Ok(())
    }
}
