//! What the headers of its replies have shown about the server. No I/O.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use ureq::http::HeaderMap;

use super::replies::header;

const REQUEST_ID: &str = "x-amz-request-id";
/// S3 refuses a signature whose time is 15 minutes off, and other servers do so sooner.
const MAX_CLOCK_ERROR_SECONDS: f64 = 60.0;

#[derive(Default)]
pub(super) struct ServerFacts {
    is_minio: AtomicBool,
    gives_request_ids: AtomicBool,
    keeps_versions: AtomicBool,
    locks_objects: AtomicBool,
    /// How far its clock was ahead of this host's at its last reply.
    clock_offset_seconds: AtomicI64,
    signing_offset_seconds: AtomicI64,
}

impl ServerFacts {
    pub fn learn_from(&self, headers: &HeaderMap) {
        // A proxy may replace the `Server` header.
        if header(headers, "server").is_some_and(|name| name.starts_with("MinIO"))
            || headers.contains_key("x-minio-error-code")
        {
            self.is_minio.store(true, Ordering::Relaxed);
        }
        self.gives_request_ids.fetch_or(headers.contains_key(REQUEST_ID), Ordering::Relaxed);
        if header(headers, "x-amz-version-id").is_some_and(|version| version != "null") {
            self.keeps_versions.store(true, Ordering::Relaxed);
        }
        if headers.contains_key("x-amz-object-lock-mode") {
            self.locks_objects.store(true, Ordering::Relaxed);
        }
        let parse = |date| DateTimeParser::new().parse_timestamp(date).ok();
        if let Some(date) = header(headers, "date").and_then(parse) {
            let offset = date.as_second() - Timestamp::now().as_second();
            self.clock_offset_seconds.store(offset, Ordering::Relaxed);
        }
    }

    /// Whether a reply is known to come from something in front of the server.
    pub fn is_from_proxy(&self, headers: &HeaderMap) -> bool {
        self.gives_request_ids.load(Ordering::Relaxed) && !headers.contains_key(REQUEST_ID)
    }

    pub fn is_minio(&self) -> bool {
        self.is_minio.load(Ordering::Relaxed)
    }

    /// Whether the bucket is versioned, as every bucket with Object Lock is.
    pub fn keeps_versions(&self) -> bool {
        self.keeps_versions.load(Ordering::Relaxed)
    }

    pub fn locks_objects(&self) -> bool {
        self.locks_objects.load(Ordering::Relaxed)
    }

    /// The time by its clock.
    pub fn now(&self) -> Timestamp {
        shifted_now(&self.clock_offset_seconds)
    }

    /// The time to sign with. It is this host's until a request is refused for clock skew, because
    /// a `Date` header may come from a proxy with a wrong clock.
    pub fn signing_time(&self) -> Timestamp {
        shifted_now(&self.signing_offset_seconds)
    }

    /// Returns whether a refused request was signed with the wrong time, which S3 reports as a
    /// plain `AccessDenied`. Later ones are then signed by its clock. `signed_at` is what
    /// [`signing_time`](Self::signing_time) gave, `age` ago.
    pub fn correct_clock(&self, signed_at: Timestamp, age: Duration) -> bool {
        let error = self.now().duration_since(signed_at).as_secs_f64() - age.as_secs_f64();
        let is_wrong = error.abs() > MAX_CLOCK_ERROR_SECONDS;
        if is_wrong {
            let offset = self.clock_offset_seconds.load(Ordering::Relaxed);
            self.signing_offset_seconds.store(offset, Ordering::Relaxed);
        }
        is_wrong
    }
}

fn shifted_now(offset_seconds: &AtomicI64) -> Timestamp {
    let offset = SignedDuration::from_secs(offset_seconds.load(Ordering::Relaxed));
    Timestamp::now().checked_add(offset).unwrap_or_else(|_| Timestamp::now())
}
