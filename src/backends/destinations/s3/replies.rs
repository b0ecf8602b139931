//! What a reply from S3 means, and whether another try can help. No I/O.

use std::io::{self, ErrorKind};
use std::time::Duration;

use serde::Deserialize;
use ureq::http::HeaderMap;

use crate::format::Escaped;

const MAX_QUOTED_CHARS: usize = 300;

/// Why one attempt at a request failed.
pub(super) struct AttemptError {
    pub error: io::Error,
    pub remedy: Remedy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    /// The same request would be refused again.
    None,
    /// Send it again, but no sooner than this.
    Retry(Duration),
    /// Send it again. If there is still no connection, other requests need not try.
    Reconnect,
    /// Other requests would fail too, perhaps after as long a wait.
    StopAll,
    /// Send it again with new credentials, if there are any.
    RenewCredentials,
}

impl AttemptError {
    pub fn permanent(kind: ErrorKind, why: impl Into<String>) -> Self {
        AttemptError { error: io::Error::new(kind, why.into()), remedy: Remedy::None }
    }

    pub fn temporary(why: impl Into<String>) -> Self {
        let remedy = Remedy::Retry(Duration::ZERO);
        AttemptError { remedy, ..AttemptError::permanent(ErrorKind::NotConnected, why) }
    }

    /// S3 sends the 200 of a copy before it has copied, so the status alone proves nothing.
    pub fn no_result() -> Self {
        AttemptError::temporary("the server's reply is cut short, or lacks the result")
    }
}

/// The parts of S3's results and errors that are used.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Document {
    code: Option<String>,
    message: Option<String>,
    #[serde(rename = "ETag")]
    pub etag: Option<String>,
    pub upload_id: Option<String>,
}

impl Document {
    /// Every field is `None` if the XML is malformed or cut short.
    pub fn parse(xml: &str) -> Self {
        let parsed: Document = quick_xml::de::from_str(xml).unwrap_or_default();
        let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
        Document { etag: filled(parsed.etag), upload_id: filled(parsed.upload_id), ..parsed }
    }
}

pub(super) fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

/// Another program's text, made fit for one line of a log.
pub(super) fn quoted(text: &str) -> String {
    let text: String = text.trim().chars().take(MAX_QUOTED_CHARS).collect();
    Escaped(text.as_bytes()).to_string()
}

/// The meaning of a reply that is not the success that was asked for. `body` is `None` for HEAD.
pub(super) fn refusal(status: u16, headers: &HeaderMap, body: Option<&str>) -> AttemptError {
    let Document { code, message, .. } = Document::parse(body.unwrap_or_default());
    let (code, message) = (code.unwrap_or_default(), message.unwrap_or_default());
    let said = format!("the server says {}", quoted(&format!("{status} {code} {message}")));
    let kind = match (code.as_str(), status) {
        ("", 200..=299) => return AttemptError::no_result(),
        ("NoSuchBucket", _) => {
            return AttemptError::permanent(ErrorKind::Other, "the bucket does not exist");
        }
        (
            "ExpiredToken"
            | "InvalidAccessKeyId"
            | "InvalidToken"
            | "InvalidTokenId"
            | "SignatureDoesNotMatch"
            | "TokenRefreshRequired",
            _,
        ) => {
            let error = io::Error::other(format!("the server refuses the credentials ({code})"));
            return AttemptError { error, remedy: Remedy::RenewCredentials };
        }
        ("PermanentRedirect" | "AuthorizationQueryParametersError", _) | (_, 301 | 307) => {
            let region = header(headers, "x-amz-bucket-region").unwrap_or("the bucket's");
            let why = format!("{said}; set AWS_REGION to {}", quoted(region));
            return AttemptError::permanent(ErrorKind::Other, why);
        }
        (
            "InvalidObjectName"
            | "InvalidURI"
            | "KeyTooLongError"
            | "XMinioInvalidObjectName"
            | "XMinioInvalidResourceName",
            _,
        )
        | (_, 414) => {
            let why = format!("its key is refused: {said}");
            return AttemptError::permanent(ErrorKind::InvalidFilename, why);
        }
        ("AccessDenied", _) => ErrorKind::PermissionDenied,
        ("InvalidObjectState", _) => ErrorKind::Unsupported,
        ("EntityTooLarge", _) => ErrorKind::FileTooLarge,
        ("NoSuchKey" | "NoSuchUpload", _) => ErrorKind::NotFound,
        ("QuotaExceeded" | "XMinioAdminBucketQuotaExceeded", _) | (_, 507) => {
            ErrorKind::StorageFull
        }
        // A load balancer with no server behind it also says 404. Without an S3 error code, that
        // does not prove that the key is absent.
        ("", 404) if body.is_some() => return AttemptError::temporary(said),
        _ if is_temporary(&code, status) => {
            let seconds = header(headers, "retry-after").and_then(|it| it.parse().ok());
            let remedy = Remedy::Retry(Duration::from_secs(seconds.unwrap_or(0)));
            return AttemptError { remedy, ..AttemptError::temporary(said) };
        }
        (_, 400) => ErrorKind::InvalidInput,
        (_, 403) => ErrorKind::PermissionDenied,
        (_, 404) => ErrorKind::NotFound,
        _ => ErrorKind::Other,
    };
    AttemptError::permanent(kind, said)
}

fn is_temporary(code: &str, status: u16) -> bool {
    // Most of these come with a status that otherwise means a permanent refusal.
    const CODES: [&str; 10] = [
        "BadDigest",
        "ConditionalRequestConflict",
        "IncompleteBody",
        "OperationAborted",
        "PriorRequestNotComplete",
        "RequestLimitExceeded",
        "RequestTimeTooSkewed",
        "RequestTimeout",
        "RequestTimeoutException",
        "SlowDown",
    ];
    // Throttling has many names, such as `KMS.ThrottlingException` and `RequestThrottled`.
    CODES.contains(&code)
        || code.contains("Throttl")
        || matches!(status, 200..=299 | 408 | 429 | 500 | 502..=599)
}
