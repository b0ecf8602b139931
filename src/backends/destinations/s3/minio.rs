//! Where MinIO differs from S3. Keys that it would accept and then lose are refused here.

use std::io::{self, ErrorKind};
use std::time::Duration;

use jiff::Timestamp;
use rusty_s3::Method;

use super::client::{S3Client, S3Request};
use super::replies::header;

/// On MinIO's disk, this stands for the slash at the end of a key.
const DIRECTORY_SUFFIX: &str = "__XLDIR__";
/// S3 refuses a lock that has run out by the time that the request arrives.
const DIRECTORY_LOCK_SECONDS: i64 = 5;

impl S3Client {
    /// MinIO keeps no versions of a directory's object, and yet locks it. For the bucket's whole
    /// retention period, that directory could be neither removed nor renamed.
    fn locks_directory(&self, key: &str) -> bool {
        key.ends_with('/') && self.server.is_minio() && self.server.locks_objects()
    }

    /// The headers that ask for a short lock on such an object, in place of the bucket's default.
    pub fn short_lock(&self, key: &str) -> Vec<(&'static str, String)> {
        let until = Timestamp::from_second(self.server.now().as_second() + DIRECTORY_LOCK_SECONDS);
        let Some(until) = until.ok().filter(|_| self.locks_directory(key)) else {
            return Vec::new();
        };
        vec![
            ("x-amz-object-lock-mode", "GOVERNANCE".into()),
            ("x-amz-object-lock-retain-until-date", until.to_string()),
        ]
    }

    /// Waits until the short lock on `key` has run out, if it has one.
    pub fn wait_for_short_lock(&self, key: &str) -> io::Result<()> {
        if !self.locks_directory(key) {
            return Ok(());
        }
        let until = self.head(key)?.and_then(|object| object.locked_until);
        let left = until.map(|until| until.as_second() - self.server.now().as_second());
        // The server's time is known only to a second or so.
        if let Some(left) = left.filter(|left| (-1..=2 * DIRECTORY_LOCK_SECONDS).contains(left)) {
            std::thread::sleep(Duration::from_secs((left + 2).unsigned_abs()));
        }
        Ok(())
    }

    /// MinIO would take the key `a__XLDIR__` for `a/`, and overwrite or delete that directory's
    /// object.
    pub fn require_distinct(&self, key: &str) -> io::Result<()> {
        if self.server.is_minio() && key.split('/').any(|name| name.ends_with(DIRECTORY_SUFFIX)) {
            let why = format!("MinIO cannot store a name that ends in {DIRECTORY_SUFFIX}");
            return Err(io::Error::new(ErrorKind::InvalidFilename, why));
        }
        Ok(())
    }

    /// While `a` has any version, even a deleted one, MinIO leaves `a/b` out of its listings. A
    /// restore would miss it, and so would a move of the directory.
    pub fn require_listable(&self, directory: &str) -> io::Result<()> {
        let Some(file) = directory.strip_suffix('/').filter(|_| self.server.is_minio()) else {
            return Ok(());
        };
        let call = S3Request { accepts_404: true, ..S3Request::new(Method::Head, file) };
        let is_deleted = self.request(call, |reply| {
            Ok(header(reply.headers(), "x-amz-delete-marker") == Some("true"))
        });
        match is_deleted {
            Ok(true) => Err(io::Error::new(
                ErrorKind::InvalidFilename,
                "MinIO would hide what is in this directory, since the bucket keeps versions of a \
                 file with its name; remove those versions, or rename the directory",
            )),
            // The write that follows is refused too, and its reply has a body that says why.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            other => other.map(drop),
        }
    }
}
