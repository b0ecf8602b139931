//! A bucket in memory, with as much of S3 as the destination uses.

use std::collections::BTreeMap;

use super::server::{Reply, Request, decoded};

/// Small, so that most listings have several pages.
const PAGE_KEYS: usize = 2;

#[derive(Clone, Default)]
pub struct Object {
    pub bytes: Vec<u8>,
    /// HEAD counts this many more, so that a copy goes in parts with no large object in memory.
    pub pretended_bytes: usize,
    metadata: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Object>,
    /// Each with its parts, by their numbers.
    pub uploads: BTreeMap<String, (Object, BTreeMap<u32, Vec<u8>>)>,
    upload_count: u32,
}

fn result(name: &str, fields: &str) -> Reply {
    let space = "http://s3.amazonaws.com/doc/2006-03-01/";
    Reply::new(
        200,
        format!("<?xml version=\"1.0\"?>\n <{name} xmlns=\"{space}\">{fields}</{name}>"),
    )
}

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

impl Bucket {
    pub fn answer(&mut self, request: &Request) -> Reply {
        let code =
            if request.query.contains_key("uploadId") { "NoSuchUpload" } else { "NoSuchKey" };
        self.try_answer(request).unwrap_or_else(|| Reply::error(404, code))
    }

    fn try_answer(&mut self, request: &Request) -> Option<Reply> {
        const ETAG: &str = "<ETag>&quot;tag&quot;</ETag>";
        let Request { key, query, headers, body, .. } = request;
        let mut new = Object { bytes: body.clone(), metadata: headers.clone(), ..<_>::default() };
        new.metadata.retain(|name, _| name.starts_with("x-amz-meta-"));
        if let Some(source) = headers.get("x-amz-copy-source") {
            let bytes = &self.objects.get(decoded(source).strip_prefix("/bucket/")?)?.bytes;
            let range = headers.get("x-amz-copy-source-range");
            if range.is_none_or(|range| range.starts_with("bytes=0-")) {
                new.bytes = bytes.clone();
            }
        }
        let stored = |name| match headers.contains_key("x-amz-copy-source") {
            true => result(name, ETAG),
            false => Reply::new(200, "").with("etag", "\"tag\""),
        };
        Some(match request.action() {
            "ListObjects" => self.list(query),
            action @ ("GetObject" | "HeadObject") => {
                let Object { bytes, pretended_bytes, metadata } = self.objects.get(key)?.clone();
                let size = bytes.len() + if action == "HeadObject" { pretended_bytes } else { 0 };
                let reply = Reply { status: 200, headers: metadata, body: bytes };
                reply.with("etag", "\"tag\"").with("content-length", size)
            }
            "PutObject" | "CopyObject" => {
                self.objects.insert(key.clone(), new);
                stored("CopyObjectResult")
            }
            "CreateMultipartUpload" => {
                self.upload_count += 1;
                self.uploads.insert(format!("id&{}", self.upload_count), (new, BTreeMap::new()));
                let id =
                    format!("<Key>&#x1;</Key><UploadId>id&amp;{}</UploadId>", self.upload_count);
                result("InitiateMultipartUploadResult", &id)
            }
            "UploadPart" | "UploadPartCopy" => {
                let (_, parts) = self.uploads.get_mut(&query["uploadId"])?;
                parts.insert(query["partNumber"].parse().unwrap(), new.bytes);
                stored("CopyPartResult")
            }
            "CompleteMultipartUpload" => {
                let (mut object, parts) = self.uploads.remove(&query["uploadId"])?;
                object.bytes = Vec::from_iter(parts.into_values()).concat();
                self.objects.insert(key.clone(), object);
                result("CompleteMultipartUploadResult", &format!("<Key>&#x1;</Key>{ETAG}"))
            }
            "AbortMultipartUpload" => {
                self.uploads.remove(&query["uploadId"]).map(|_| Reply::new(204, ""))?
            }
            _ => {
                self.objects.remove(key);
                Reply::new(204, "")
            }
        })
    }

    fn list(&self, query: &BTreeMap<String, String>) -> Reply {
        let (prefix, after) = (&query["prefix"], query.get("continuation-token"));
        let mut entries = BTreeMap::new();
        for (key, rest) in self.objects.keys().filter_map(|it| Some((it, it.strip_prefix(prefix)?)))
        {
            let (name, xml) = match rest.find('/').filter(|_| query.contains_key("delimiter")) {
                Some(at) => {
                    let name = encoded(&key[..=prefix.len() + at]);
                    (
                        name.clone(),
                        format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"),
                    )
                }
                None => (encoded(key), format!("<Contents><Key>{}</Key></Contents>", encoded(key))),
            };
            entries.extend(after.is_none_or(|after| name > *after).then_some((name, xml)));
        }
        let mut fields: String = entries.values().take(PAGE_KEYS).cloned().collect();
        let last = entries.keys().nth(PAGE_KEYS - 1).filter(|_| entries.len() > PAGE_KEYS);
        fields += &format!("<IsTruncated>{}</IsTruncated>", last.is_some());
        fields
            .extend(last.map(|it| format!("<NextContinuationToken>{it}</NextContinuationToken>")));
        result("ListBucketResult", &(fields + "<EncodingType>url</EncodingType>"))
    }
}
