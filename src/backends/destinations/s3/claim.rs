//! Which worker owns a prefix. S3 has no lock, so a worker reads the owner object every few
//! seconds, and stops if another has overwritten it.

use std::io;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::client::S3Client;
use super::metadata::Metadata;
use super::{S3Destination, TOP};
use crate::backends::destinations::custody::OwnFiles;
use crate::mirror::custody::{Call, Reply};
use crate::mirror::{Area, Destination, OWN_FOLDER, Owner, Route, Stamp, Tenancy};

/// Each recovery point leaves a version in a bucket that keeps them, so that gets one only this often.
const VERSIONED_INTERVAL: Duration = Duration::from_secs(55);

impl OwnFiles for S3Client {
    /// Requests cost money, so an idle worker makes one only this often.
    const LEASE: Duration = Duration::from_secs(5);

    fn read_own(&self, name: &str) -> io::Result<String> {
        Ok(self.get_text(&format!("{}{OWN_FOLDER}/{name}", self.prefix))?.unwrap_or_default())
    }

    fn write_own(&self, name: &str, text: &str) -> io::Result<()> {
        self.put(&format!("{}{OWN_FOLDER}/{name}", self.prefix), None, text.as_bytes())
    }

    fn is_locked(&self) -> io::Result<Option<bool>> {
        Ok(None)
    }
}

impl S3Destination {
    pub(super) fn named<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.name)))
    }

    pub(super) fn read_tenancy(&self) -> io::Result<Tenancy> {
        self.client.take_failure();
        Ok(match self.client.title()? {
            Some(title) => Tenancy::Mirror(title.owner()),
            None if self.list(&Route::top(Area::Tree))?.is_empty() => Tenancy::Empty,
            None => Tenancy::Foreign,
        })
    }

    pub(super) fn try_claim(&self, owner: Owner) -> io::Result<()> {
        self.client.fence.open(&self.client, owner)?;
        if self.client.head(&self.own_key(TOP))?.is_none() {
            let top = Metadata { stamp: Some(Stamp(Uuid::new_v4().as_u128())), ..<_>::default() };
            self.client.put(&self.own_key(TOP), Some(&top), &[])?;
        }
        self.finish_moves()?;
        self.free_names.clear();
        self.is_claimed.store(true, Ordering::SeqCst);
        self.is_writable.store(true, Ordering::SeqCst);
        Ok(())
    }

    pub(super) fn check_claim(&self) -> io::Result<()> {
        let has_failed = self.client.take_failure();
        if !self.is_claimed.load(Ordering::SeqCst) {
            return if has_failed { self.client.title().map(drop) } else { Ok(()) };
        }
        self.client.fence.pass(&self.client, has_failed)?;
        self.require_writable().or(Err(io::Error::other("a directory's move has broken off")))
    }

    pub(super) fn answer(&self, call: Call) -> io::Result<Reply> {
        match call {
            Call::Look => _ = self.client.take_failure(),
            Call::Promote => self.client.promote()?,
            Call::Demote => self.client.demote()?,
            Call::Record(recovery) => {
                self.require_writable()?;
                let mut recorded_at =
                    self.recorded_at.lock().unwrap_or_else(PoisonError::into_inner);
                let is_recent = recorded_at.is_some_and(|at| at.elapsed() < VERSIONED_INTERVAL);
                if !(is_recent && recovery.is_running && self.client.server.keeps_versions()) {
                    *recorded_at = recovery.point.map(|_| Instant::now());
                    self.client.record(recovery)?;
                }
                return Ok(Reply::Done);
            }
            Call::ChangedAt(_) | Call::Hash(..) | Call::Appraise => {
                return Err(io::ErrorKind::Unsupported.into());
            }
        }
        Ok(Reply::Standing(self.client.standing()?.into()))
    }
}
