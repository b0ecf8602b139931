//! Records which worker owns a prefix. S3 has no lock, so a worker checks the owner object
//! regularly, and stops if another has overwritten it.

use std::io;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::metadata::Metadata;
use super::{S3Destination, TOP};
use crate::mirror::{Area, Destination, OWNER_FILE, Owner, Route, Stamp, Tenancy};

/// Requests cost money, so an idle worker makes one only this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct BucketClaim {
    owner: Owner,
    checked_at: Instant,
}

impl S3Destination {
    pub(super) fn named<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.name)))
    }

    fn read_owner(&self) -> io::Result<Option<Owner>> {
        Owner::parse(&self.client.get_text(&self.own_key(OWNER_FILE))?.unwrap_or_default())
    }

    pub(super) fn read_tenancy(&self) -> io::Result<Tenancy> {
        self.client.take_failure();
        Ok(match self.read_owner()? {
            Some(owner) => Tenancy::Mirror(owner),
            None if self.list(&Route::top(Area::Tree))?.is_empty() => Tenancy::Empty,
            None => Tenancy::Foreign,
        })
    }

    pub(super) fn try_claim(&self, owner: Owner) -> io::Result<()> {
        if self.read_owner()? != Some(owner) {
            self.client.put(&self.own_key(OWNER_FILE), None, owner.text().as_bytes())?;
        }
        if self.client.head(&self.own_key(TOP))?.is_none() {
            let top = Metadata { stamp: Some(Stamp(Uuid::new_v4().as_u128())), ..<_>::default() };
            self.client.put(&self.own_key(TOP), Some(&top), &[])?;
        }
        self.finish_moves()?;
        self.free_names.clear();
        *self.claimed.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(BucketClaim { owner, checked_at: Instant::now() });
        self.is_writable.store(true, Ordering::SeqCst);
        Ok(())
    }

    pub(super) fn check_claim(&self) -> io::Result<()> {
        let mut claimed = self.claimed.lock().unwrap_or_else(PoisonError::into_inner);
        let has_failed = self.client.take_failure();
        let Some(BucketClaim { owner, checked_at }) = &mut *claimed else {
            return if has_failed { self.read_owner().map(drop) } else { Ok(()) };
        };
        if has_failed || checked_at.elapsed() >= CHECK_INTERVAL {
            if self.read_owner()? != Some(*owner) {
                return Err(io::Error::other("it has been emptied, or taken by another worker"));
            }
            *checked_at = Instant::now();
        }
        self.require_writable().or(Err(io::Error::other("a directory's move has broken off")))
    }
}
