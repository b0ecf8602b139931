//! Reading, writing, copying and listing objects of any size, within S3's limits.

use std::io::{self, ErrorKind, Read};
use std::ops::{ControlFlow, Range};
use std::sync::{Mutex, PoisonError};

use rusty_s3::Method;
use rusty_s3::actions::{CompleteMultipartUpload, ListObjectsV2, ListObjectsV2Response};

use super::client::{Call, Client, element};
use super::keys::{MAX_KEY_BYTES, require_short};
use super::metadata::Metadata;
use crate::backends::content::{Stretch, stretches};
use crate::mirror::Content;

const MAX_OBJECT_BYTES: u64 = 5 << 40;
const MAX_PARTS: u64 = 10_000;
/// A part is held in memory. All but the last must have at least 5 MiB.
const UPLOAD_PART_BYTES: u64 = 8 << 20;
/// One request may copy up to 5 GiB, and would then take long to repeat.
const COPY_PART_BYTES: u64 = 128 << 20;
const COMPARED_BYTES: u64 = 1 << 20;

/// Only one part that is larger than usual is in memory at a time.
static LARGE_PART: Mutex<()> = Mutex::new(());

pub(super) struct Object {
    pub key: String,
    pub size: u64,
    pub etag: String,
    pub metadata: Metadata,
}

fn parts(size: u64, usual_bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let bytes = usual_bytes.max(size.div_ceil(MAX_PARTS));
    (0..size.div_ceil(bytes)).map(move |part| part * bytes..size.min((part + 1) * bytes))
}

/// Holes are read as zeros.
fn read(content: &dyn Content, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let _ = stretches(content, range.clone(), |stretch| {
        if let Stretch::Data(at, data) = stretch {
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

fn not_understood() -> io::Error {
    io::Error::other("the server's answer is not S3's")
}

impl Client {
    pub fn head(&self, key: &str) -> io::Result<Option<Object>> {
        if key.len() > MAX_KEY_BYTES {
            return Ok(None);
        }
        let response = match self.stream(Call::new(Method::Head, key)) {
            // Only an answer with a body says whether it is the key that is refused.
            Err(it)
                if matches!(it.kind(), ErrorKind::InvalidInput | ErrorKind::PermissionDenied) =>
            {
                self.stream(Call::new(Method::Get, key))
            }
            response => response,
        };
        let Some(response) = if_found(response)? else { return Ok(None) };
        let text = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
        let size = text("content-length").and_then(|it| it.parse().ok()).unwrap_or(0);
        let (etag, metadata) = (text("etag").unwrap_or_default(), Metadata::of(response.headers()));
        Ok(Some(Object { key: key.into(), size, etag: etag.into(), metadata }))
    }

    /// One of bricklog's own small objects.
    pub fn get_text(&self, key: &str) -> io::Result<Option<String>> {
        Ok(if_found(self.text(Call::new(Method::Get, key)))?.map(|(_, text)| text))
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
        let mut body = self.stream(Call::new(Method::Get, &object.key))?.into_body().into_reader();
        for start in (0..object.size).step_by(COMPARED_BYTES as usize) {
            let expected = expected(start..object.size.min(start + COMPARED_BYTES))?;
            let mut stored = vec![0; expected.len()];
            body.read_exact(&mut stored)?;
            if stored != expected {
                return Ok(false);
            }
        }
        // To its end, or the connection is not used again.
        Ok(body.read(&mut [0])? == 0)
    }

    pub fn has_content(&self, object: &Object, content: &dyn Content) -> io::Result<bool> {
        let is_equal = self.has_bytes(object, |range| read(content, range))?;
        content.confirm().map(|()| is_equal)
    }

    pub fn put(&self, key: &str, metadata: Option<&Metadata>, body: &[u8]) -> io::Result<()> {
        require_short(key)?;
        let headers = metadata.map(Metadata::headers).unwrap_or_default();
        self.text(Call { headers, body, ..Call::new(Method::Put, key) }).map(drop)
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
        self.in_parts(key, metadata, parts(size, UPLOAD_PART_BYTES), |call, range| {
            let _turn = (range.end - range.start > UPLOAD_PART_BYTES)
                .then(|| LARGE_PART.lock().unwrap_or_else(PoisonError::into_inner));
            let (headers, _) = self.text(Call { body: &confirmed(range)?, ..call })?;
            Ok(headers.get("etag").and_then(|it| it.to_str().ok()).map(Into::into))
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
            return self.text(Call { headers, ..Call::new(Method::Put, to) }).map(drop);
        }
        self.in_parts(to, metadata, parts(from.size, COPY_PART_BYTES), |call, range| {
            let range = format!("bytes={}-{}", range.start, range.end - 1);
            let headers = vec![source.clone(), ("x-amz-copy-source-range", range)];
            let (_, xml) = self.text(Call { headers, ..call })?;
            Ok(element(&xml, "ETag").map(|it| it.replace("&quot;", "\"").replace("&#34;", "\"")))
        })
    }

    /// `send` returns a part's ETag.
    fn in_parts(
        &self,
        key: &str,
        metadata: &Metadata,
        ranges: impl Iterator<Item = Range<u64>>,
        send: impl Fn(Call<'_>, Range<u64>) -> io::Result<Option<String>>,
    ) -> io::Result<()> {
        require_short(key)?;
        let (query, headers) = (vec![("uploads", "")], metadata.headers());
        let (_, xml) = self.text(Call { query, headers, ..Call::new(Method::Post, key) })?;
        let id = element(&xml, "UploadId").ok_or_else(not_understood)?;
        let call = |method| Call { query: vec![("uploadId", id)], ..Call::new(method, key) };
        let finish = || {
            let mut etags = Vec::new();
            for (number, range) in (1..).zip(ranges) {
                let number = format!("{number}");
                let query = vec![("partNumber", &*number), ("uploadId", id)];
                let etag = send(Call { query, ..Call::new(Method::Put, key) }, range)?;
                etags.push(etag.ok_or_else(not_understood)?);
            }
            let etags = etags.iter().map(String::as_str);
            let list = CompleteMultipartUpload::new(&self.bucket, None, key, id, etags).body();
            self.text(Call { body: list.as_bytes(), ..call(Method::Post) }).map(drop)
        };
        finish().inspect_err(|_| drop(self.text(call(Method::Delete))))
    }

    pub fn delete(&self, key: &str) -> io::Result<()> {
        if_found(self.text(Call::new(Method::Delete, key))).map(drop)
    }

    /// Visits the keys under `prefix`, a page at a time, until `visit` breaks off.
    pub fn list(
        &self,
        prefix: &str,
        options: &[(&str, &str)],
        mut visit: impl FnMut(ListObjectsV2Response) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        let mut token: Option<String> = None;
        while prefix.len() <= MAX_KEY_BYTES {
            let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix)];
            query.extend(options);
            query.extend(token.as_deref().map(|token| ("continuation-token", token)));
            let xml = match self.text(Call { query, ..Call::new(Method::Get, "") }) {
                Err(error) if error.kind() == ErrorKind::InvalidFilename => break,
                answer => answer?.1,
            };
            let mut page = ListObjectsV2::parse_response(&xml).map_err(|_| not_understood())?;
            token = page.next_continuation_token.take();
            if visit(page)?.is_break() || token.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Whether any key begins with `prefix` and goes on. No delimiter is given, because a MinIO
    /// that was killed can list a common prefix that has no keys.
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
