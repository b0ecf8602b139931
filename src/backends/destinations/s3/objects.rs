//! Reading, writing, copying and listing objects of any size, within S3's limits.

use std::io::{self, ErrorKind, Read};
use std::ops::{ControlFlow, Range};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use rusty_s3::Method;
use rusty_s3::actions::{CompleteMultipartUpload, ListObjectsV2, ListObjectsV2Response};
use ureq::http::HeaderMap;

use super::client::{S3Client, S3Request};
use super::keys::{MAX_KEY_BYTES, require_short};
use super::metadata::Metadata;
use super::replies::{AttemptError, Document, header};
use crate::backends::destinations::content::{Extent, visit_extents};
use crate::mirror::Content;

const MAX_OBJECT_BYTES: u64 = 5 << 40;
const MAX_PARTS: u64 = 10_000;
/// A part is held in memory. All but the last must have at least 5 MiB.
const UPLOAD_PART_BYTES: u64 = 8 << 20;
/// S3 can copy up to 5 GiB in one request, but retrying one that large would take long.
const COPY_PART_BYTES: u64 = 128 << 20;
const COMPARED_BYTES: u64 = 1 << 20;

/// Only one part that is larger than usual is in memory at a time.
static LARGE_PART: Mutex<()> = Mutex::new(());

#[derive(Default)]
pub(super) struct Object {
    pub key: String,
    pub size: u64,
    pub etag: String,
    pub metadata: Metadata,
    /// Whether Intelligent-Tiering has archived it, so that it cannot be read or copied.
    pub is_archived: bool,
    pub locked_until: Option<Timestamp>,
}

fn parts(size: u64, usual_bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let bytes = usual_bytes.max(size.div_ceil(MAX_PARTS));
    (0..size.div_ceil(bytes)).map(move |part| part * bytes..size.min((part + 1) * bytes))
}

/// Holes are read as zeros.
fn read(content: &dyn Content, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let _ = visit_extents(content, range.clone(), |extent| {
        if let Extent::Data(at, data) = extent {
            bytes[(at - range.start) as usize..][..data.len()].copy_from_slice(data);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(bytes)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// The ETag that confirms that an object or a part was stored.
fn stored_etag(headers: &HeaderMap, body: &str) -> Option<String> {
    header(headers, "etag").filter(|_| !body.contains("<Error")).map(Into::into)
}

/// The ETag that confirms a copy or a completed multipart upload. It is in the body, since S3 sends
/// the status before the work is done.
fn result_etag(_: &HeaderMap, body: &str) -> Option<String> {
    Document::parse(body).etag
}

fn no_error(_: &HeaderMap, body: &str) -> Option<()> {
    (!body.contains("<Error")).then_some(())
}

impl S3Client {
    pub fn head(&self, key: &str) -> io::Result<Option<Object>> {
        match self.describe(Method::Head, key) {
            // A reply to HEAD has no error body. Ask again with GET, to learn whether it is the key
            // that is refused.
            Err(it)
                if matches!(it.kind(), ErrorKind::InvalidInput | ErrorKind::PermissionDenied) =>
            {
                self.describe(Method::Get, key)
            }
            object => object,
        }
    }

    /// Like `head`, for an object that should exist. A 404 is checked with a GET, since only its
    /// body shows that it comes from S3 and not from a proxy.
    pub fn head_expected(&self, key: &str) -> io::Result<Option<Object>> {
        self.head(key)?.map_or_else(|| self.describe(Method::Get, key), |it| Ok(Some(it)))
    }

    fn describe(&self, method: Method, key: &str) -> io::Result<Option<Object>> {
        if key.len() > MAX_KEY_BYTES {
            return Ok(None);
        }
        if_found(self.request(S3Request::new(method, key), |reply| {
            // A 200 without these headers must not be taken for an empty object, or a rename would
            // replace the real content with nothing. A directory's object is empty anyway, and some
            // servers leave out its headers.
            let field = |name, of_directory| {
                let value = header(reply.headers(), name);
                value
                    .or(key.ends_with('/').then_some(of_directory))
                    .ok_or_else(AttemptError::no_result)
            };
            Ok(Object {
                key: key.into(),
                size: field("content-length", "0")?
                    .parse()
                    .map_err(|_| AttemptError::no_result())?,
                etag: field("etag", "")?.into(),
                metadata: Metadata::of(reply.headers()),
                is_archived: reply.headers().contains_key("x-amz-archive-status"),
                locked_until: header(reply.headers(), "x-amz-object-lock-retain-until-date")
                    .and_then(|date| date.parse().ok()),
            })
        }))
    }

    /// Whether `key` is the copy that `metadata` describes. One stamp always means one content.
    pub fn has(&self, key: &str, size: u64, metadata: &Metadata) -> io::Result<bool> {
        Ok(self.head(key)?.is_some_and(|it| it.size == size && it.stamped() == *metadata))
    }

    /// One of bricklog's own small objects.
    pub fn get_text(&self, key: &str) -> io::Result<Option<String>> {
        if_found(self.result(S3Request::new(Method::Get, key), |headers, body| {
            let has = |name| headers.contains_key(name);
            // With neither of these, a broken connection looks like the end of the text.
            let has_length = has("content-length") || has("transfer-encoding");
            (has("etag") && has_length).then(|| body.into())
        }))
    }

    /// Whether `object` has exactly the bytes that `expected` gives for each range.
    pub fn has_bytes(
        &self,
        object: &Object,
        expected: impl Fn(Range<u64>) -> io::Result<Vec<u8>>,
    ) -> io::Result<bool> {
        if object.size == 0 {
            return Ok(true);
        }
        // The inner result carries the source's errors, which are no reason to ask S3 again.
        self.request(S3Request::new(Method::Get, &object.key), |reply| {
            header(reply.headers(), "etag").ok_or_else(AttemptError::no_result)?;
            let mut body = reply.into_body().into_reader();
            let broken = |error: io::Error| self.unreachable(error.into());
            for start in (0..object.size).step_by(COMPARED_BYTES as usize) {
                let expected = match expected(start..object.size.min(start + COMPARED_BYTES)) {
                    Ok(bytes) => bytes,
                    Err(error) => return Ok(Err(error)),
                };
                let mut stored = vec![0; expected.len()];
                body.read_exact(&mut stored).map_err(broken)?;
                if stored != expected {
                    return Ok(Ok(false));
                }
            }
            // Read to the end, or the connection cannot be reused.
            Ok(Ok(body.read(&mut [0]).map_err(broken)? == 0))
        })?
    }

    pub fn has_content(&self, object: &Object, content: &dyn Content) -> io::Result<bool> {
        let is_equal = self.has_bytes(object, |range| read(content, range))?;
        content.confirm().map(|()| is_equal)
    }

    pub fn put(&self, key: &str, metadata: Option<&Metadata>, body: &[u8]) -> io::Result<()> {
        require_short(key)?;
        let mut headers = metadata.map(Metadata::headers).unwrap_or_default();
        headers.extend(self.short_lock(key));
        self.result(S3Request { headers, body, ..S3Request::new(Method::Put, key) }, stored_etag)
            .map(drop)
    }

    /// Nothing is stored unless `content` is confirmed after its last read.
    pub fn upload(
        &self,
        key: &str,
        metadata: &Metadata,
        size: u64,
        content: &dyn Content,
    ) -> io::Result<()> {
        let confirmed = |range| read(content, range).and_then(|it| content.confirm().map(|()| it));
        if size > MAX_OBJECT_BYTES {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                "an object can have 5 TiB at most",
            ));
        } else if size <= UPLOAD_PART_BYTES {
            return self.put(key, Some(metadata), &confirmed(0..size)?);
        }
        self.in_parts(key, metadata, size, UPLOAD_PART_BYTES, |call, range| {
            let _turn = (range.end - range.start > UPLOAD_PART_BYTES)
                .then(|| LARGE_PART.lock().unwrap_or_else(PoisonError::into_inner));
            self.result(S3Request { body: &confirmed(range)?, ..call }, stored_etag)
        })
    }

    /// On the server. `to` may be the object's own key, to change its metadata.
    pub fn copy(&self, from: &Object, to: &str, metadata: &Metadata) -> io::Result<()> {
        if from.size == 0 {
            return self.put(to, Some(metadata), &[]);
        }
        let url = self.bucket.object_url(&from.key);
        let key = url.path().strip_prefix(self.bucket.base_url().path()).unwrap_or_default();
        let source = ("x-amz-copy-source", format!("/{}/{key}", self.bucket.name()));
        if from.size <= COPY_PART_BYTES {
            require_short(to)?;
            let mut headers = metadata.headers();
            headers.extend([source, ("x-amz-metadata-directive", "REPLACE".into())]);
            let call = S3Request { headers, ..S3Request::new(Method::Put, to) };
            return self.result(call, result_etag).map(drop);
        }
        self.in_parts(to, metadata, from.size, COPY_PART_BYTES, |call, range| {
            let range = format!("bytes={}-{}", range.start, range.end - 1);
            let headers = vec![source.clone(), ("x-amz-copy-source-range", range)];
            self.result(S3Request { headers, ..call }, result_etag)
        })
    }

    /// `send` returns a part's ETag.
    fn in_parts(
        &self,
        key: &str,
        metadata: &Metadata,
        size: u64,
        part_bytes: u64,
        send: impl Fn(S3Request<'_>, Range<u64>) -> io::Result<String>,
    ) -> io::Result<()> {
        let id = self.begin_upload(key, metadata)?;
        let finish = || {
            let mut etags = Vec::new();
            for (number, range) in (1..).zip(parts(size, part_bytes)) {
                let number = format!("{number}");
                let query = vec![("partNumber", &*number), ("uploadId", &id)];
                etags.push(send(S3Request { query, ..S3Request::new(Method::Put, key) }, range)?);
            }
            let etags = etags.iter().map(String::as_str);
            let list = CompleteMultipartUpload::new(&self.bucket, None, key, &id, etags).body();
            let (query, body) = (vec![("uploadId", &*id)], list.as_bytes());
            match self
                .result(S3Request { query, body, ..S3Request::new(Method::Post, key) }, result_etag)
            {
                // An attempt whose reply was lost may have joined the parts, which ends the upload.
                Err(it) if it.kind() == ErrorKind::NotFound && self.has(key, size, metadata)? => {
                    Ok(())
                }
                joined => joined.map(drop),
            }
        };
        finish().inspect_err(|_| drop(self.abort_upload(key, &id)))
    }

    /// Returns the upload's ID.
    fn begin_upload(&self, key: &str, metadata: &Metadata) -> io::Result<String> {
        require_short(key)?;
        let (query, headers) = (vec![("uploads", "")], metadata.headers());
        let call = S3Request { query, headers, ..S3Request::new(Method::Post, key) };
        self.result(call, |_, body| Document::parse(body).upload_id)
    }

    fn abort_upload(&self, key: &str, id: &str) -> io::Result<()> {
        let call =
            S3Request { query: vec![("uploadId", id)], ..S3Request::new(Method::Delete, key) };
        if_found(self.result(call, no_error)).map(drop)
    }

    /// Fails if nothing can be written. It leaves nothing at `key`.
    pub fn try_writing(&self, key: &str) -> io::Result<()> {
        let body = b"probe";
        if !self.server.keeps_versions() {
            return self.put(key, None, body).and_then(|()| self.delete(key));
        }
        // This runs at each retry of anything that is parked. An object would leave a version
        // each time, which Object Lock would keep. An upload that is never completed leaves none.
        let id = self.begin_upload(key, &Metadata::default())?;
        let query = vec![("partNumber", "1"), ("uploadId", &id)];
        let sent =
            self.result(S3Request { query, body, ..S3Request::new(Method::Put, key) }, stored_etag);
        self.abort_upload(key, &id).ok();
        sent.map(drop)
    }

    /// Deletes without a version ID. A versioned bucket then only adds a delete marker, which
    /// Object Lock allows.
    pub fn delete(&self, key: &str) -> io::Result<()> {
        self.wait_for_short_lock(key)?;
        if_found(self.result(S3Request::new(Method::Delete, key), no_error)).map(drop)
    }

    /// Visits the keys under `prefix`, a page at a time, until `visit` breaks off.
    pub fn list(
        &self,
        prefix: &str,
        options: &[(&str, &str)],
        mut visit: impl FnMut(ListObjectsV2Response) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        let mut token: Option<String> = None;
        while prefix.len() <= MAX_KEY_BYTES && self.require_distinct(prefix).is_ok() {
            // With URL encoding, a key may have characters that XML cannot carry.
            let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix)];
            query.extend(options);
            query.extend(token.as_deref().map(|token| ("continuation-token", token)));
            let page =
                self.result(S3Request { query, ..S3Request::new(Method::Get, "") }, |_, xml| {
                    let is_whole = xml.trim_end().ends_with("</ListBucketResult>");
                    let page = ListObjectsV2::parse_response(xml).ok().filter(|_| is_whole)?;
                    // The same token again would make this loop for ever.
                    (token.is_none() || page.next_continuation_token != token).then_some(page)
                });
            let mut page = match page {
                // No key can begin with a prefix that the server refuses.
                Err(it) if it.kind() == ErrorKind::InvalidFilename && token.is_none() => break,
                page => page?,
            };
            token = page.next_continuation_token.take();
            if visit(page)?.is_break() || token.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Whether any longer key begins with `prefix`. No delimiter is given, because a MinIO that was
    /// killed can list a common prefix that has no keys.
    pub fn has_keys_under(&self, prefix: &str) -> io::Result<bool> {
        let mut is_found = false;
        self.list(prefix, &[("max-keys", "2")], |page| {
            is_found = page.contents.iter().any(|it| it.key != prefix);
            Ok(if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(is_found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_any_size_within_the_limits() {
        for usual in [UPLOAD_PART_BYTES, COPY_PART_BYTES] {
            for size in [usual + 1, usual * 3, usual * MAX_PARTS + 1, MAX_OBJECT_BYTES] {
                let all: Vec<_> = parts(size, usual).collect();
                let (last, rest) = all.split_last().unwrap();
                assert!(all.len() as u64 <= MAX_PARTS && all[0].start == 0 && last.end == size);
                assert!(all.windows(2).all(|pair| pair[0].end == pair[1].start));
                assert!(rest.iter().all(|it| (5 << 20..=5 << 30).contains(&(it.end - it.start))));
                assert!(!last.is_empty());
            }
        }
    }
}
