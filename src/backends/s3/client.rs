//! Signed requests to one bucket, retried as S3 asks. A signed URL is a secret, and is never shown.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use rusty_s3::{Bucket, Credentials, Method, UrlStyle};
use ureq::http::{HeaderMap, Request, Response};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::backends::variable;
use crate::format::Escaped;

const ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// S3 sends blanks while a long copy runs, so only a dead link is silent for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const SIGNATURE_SECONDS: u64 = 900;
const IDLE_CONNECTIONS: usize = 256;

pub(super) struct Client {
    agent: Agent,
    pub bucket: Bucket,
    credentials: Credentials,
    has_failed: AtomicBool,
    /// Why the server was found away. The rest of a round then fails at once, and not one by one.
    absence: Mutex<Option<String>>,
}

/// One request. An empty key addresses the bucket.
pub(super) struct Call<'a> {
    pub method: Method,
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    /// With names in lower case.
    pub headers: Vec<(&'static str, String)>,
    pub body: &'a [u8],
}

impl<'a> Call<'a> {
    pub fn new(method: Method, key: &'a str) -> Self {
        Call { method, key, query: Vec::new(), headers: Vec::new(), body: &[] }
    }
}

fn trusted_certificates() -> io::Result<Vec<Certificate<'static>>> {
    let Some(path) = variable(&["AWS_CA_BUNDLE"]) else {
        let found = rustls_native_certs::load_native_certs().certs;
        return Ok(found.iter().map(|der| Certificate::from_der(der).to_owned()).collect());
    };
    let unreadable = |error| io::Error::other(format!("AWS_CA_BUNDLE: {error}"));
    let pem = std::fs::read(path).map_err(unreadable)?;
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    Ok(ureq::tls::parse_pem(&pem).filter_map(certificate).collect())
}

/// The text of the first element with this name, in a document as flat as S3's errors are.
pub(super) fn element<'x>(xml: &'x str, name: &str) -> Option<&'x str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}

/// What is worth another try is `NotConnected`.
fn refusal(status: u16, headers: &HeaderMap, xml: &str) -> io::Error {
    let code = element(xml, "Code").unwrap_or_default();
    let region = headers.get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
    let (kind, advice) = match (code, status) {
        ("NoSuchBucket", _) => return io::Error::other("the bucket does not exist"),
        ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken", _) => {
            return io::Error::other(format!(
                "the server refuses the credentials ({code}); check AWS_ACCESS_KEY_ID, \
                 AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
            ));
        }
        ("PermanentRedirect" | "AuthorizationQueryParametersError", _) | (_, 301 | 307) => {
            (ErrorKind::Other, format!("; set AWS_REGION to {}", region.unwrap_or("the bucket's")))
        }
        ("KeyTooLongError" | "XMinioInvalidObjectName", _) => {
            (ErrorKind::InvalidFilename, String::new())
        }
        ("InvalidObjectState", _) => (ErrorKind::Unsupported, String::new()),
        ("EntityTooLarge", _) => (ErrorKind::FileTooLarge, String::new()),
        ("QuotaExceeded", _) | (_, 507) => (ErrorKind::StorageFull, String::new()),
        ("RequestTimeout" | "BadDigest", _) | (_, 200 | 408 | 429 | 500 | 502..=504) => {
            (ErrorKind::NotConnected, String::new())
        }
        (_, 400) => (ErrorKind::InvalidInput, String::new()),
        (_, 403) => (ErrorKind::PermissionDenied, String::new()),
        (_, 404) => (ErrorKind::NotFound, String::new()),
        _ => (ErrorKind::Other, String::new()),
    };
    let said = format!("{status} {code} {}", element(xml, "Message").unwrap_or_default());
    let said: String = said.trim_end().chars().take(200).collect();
    io::Error::new(kind, format!("the server says {}{advice}", Escaped(said.as_bytes())))
}

impl Client {
    /// Takes the rest from the `AWS_*` variables, and looks nowhere else for credentials.
    pub fn from_environment(bucket: &str) -> io::Result<Self> {
        let keys = variable(&["AWS_ACCESS_KEY_ID"]).zip(variable(&["AWS_SECRET_ACCESS_KEY"]));
        let missing = || io::Error::other("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
        let (key, secret) = keys.ok_or_else(missing)?;
        let credentials = match variable(&["AWS_SESSION_TOKEN"]) {
            Some(token) => Credentials::new_with_token(key, secret, token),
            None => Credentials::new(key, secret),
        };
        let region = variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1".into());
        let endpoint = variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        // Amazon's certificate does not cover a bucket with a dot as a host's name.
        let is_in_path = endpoint.is_some() || bucket.contains('.');
        let style = if is_in_path { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let bucket = (endpoint.parse().ok())
            .and_then(|url| Bucket::new(url, style, bucket.to_owned(), region).ok())
            .ok_or_else(|| io::Error::other("AWS_ENDPOINT_URL is no http:// or https:// URL"))?;
        let is_secure = bucket.base_url().scheme() == "https";
        let roots = if is_secure { trusted_certificates()? } else { Vec::new() };
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("bricklog/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(IDLE_CONNECTIONS)
            .max_idle_connections_per_host(IDLE_CONNECTIONS)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT));
        let agent = config.build().into();
        Ok(Client { agent, bucket, credentials, has_failed: false.into(), absence: None.into() })
    }

    fn absence(&self) -> MutexGuard<'_, Option<String>> {
        self.absence.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a request has failed since this was last asked. The server is then tried again.
    pub fn take_failure(&self) -> bool {
        self.absence().take().is_some() | self.has_failed.swap(false, Ordering::Relaxed)
    }

    /// The answer, with its body still to be read.
    pub fn stream(&self, call: Call<'_>) -> io::Result<Response<Body>> {
        self.insist(call, Ok)
    }

    /// The answer's headers and body.
    pub fn text(&self, call: Call<'_>) -> io::Result<(HeaderMap, String)> {
        let is_write = matches!(call.method, Method::Put | Method::Post);
        self.insist(call, |response| {
            let (head, mut body) = response.into_parts();
            let text = body.read_to_string().map_err(|error| self.unreachable(error))?;
            // A copy can fail after its 200 has been sent.
            if is_write && text.contains("<Error>") {
                return Err(refusal(200, &head.headers, &text));
            }
            Ok((head.headers, text))
        })
    }

    fn insist<T>(
        &self,
        mut call: Call<'_>,
        read: impl Fn(Response<Body>) -> io::Result<T>,
    ) -> io::Result<T> {
        if call.method == Method::Put && !call.body.is_empty() {
            call.headers.push(("content-md5", BASE64_STANDARD.encode(Md5::digest(call.body))));
        }
        call.headers.sort();
        call.query.sort();
        let mut attempt = 0;
        loop {
            attempt += 1;
            if let Some(why) = self.absence().clone() {
                return Err(io::Error::new(ErrorKind::NotConnected, why));
            }
            let error = match self.attempt(&call).and_then(&read) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let is_away = error.kind() == ErrorKind::HostUnreachable;
            if error.kind() == ErrorKind::TimedOut || (is_away && attempt == ATTEMPTS) {
                *self.absence() = Some(error.to_string());
                return Err(io::Error::new(ErrorKind::NotConnected, error));
            } else if !is_away && (error.kind() != ErrorKind::NotConnected || attempt == ATTEMPTS) {
                self.has_failed.fetch_or(error.kind() != ErrorKind::NotFound, Ordering::Relaxed);
                return Err(error);
            }
            tracing::debug!(%error, attempt, "S3 is asked again");
            // At random, so that the threads that were throttled together do not return together.
            let share = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 255.0;
            std::thread::sleep((FIRST_WAIT * (1 << attempt)).mul_f64(0.5 + share / 2.0));
        }
    }

    fn attempt(&self, call: &Call<'_>) -> io::Result<Response<Body>> {
        let headers = call.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let url = rusty_s3::signing::sign(
            &jiff::Timestamp::now(),
            call.method,
            self.bucket.object_url(call.key),
            self.credentials.key(),
            self.credentials.secret(),
            self.credentials.token(),
            self.bucket.region(),
            SIGNATURE_SECONDS,
            call.query.iter().copied(),
            headers.clone(),
        );
        let request = Request::builder().method(call.method.to_str()).uri(url.as_str());
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let response = match call.method {
            Method::Put | Method::Post => request.body(call.body).map(|it| self.agent.run(it)),
            _ => request.body(()).map(|it| self.agent.run(it)),
        };
        let mut response =
            response.map_err(io::Error::other)?.map_err(|it| self.unreachable(it))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let xml = response.body_mut().read_to_string().unwrap_or_default();
        Err(refusal(response.status().as_u16(), response.headers(), &xml))
    }

    /// A connection that breaks may be one request's fault. One that cannot be made is not.
    fn unreachable(&self, error: ureq::Error) -> io::Error {
        const BROKEN: [ErrorKind; 3] =
            [ErrorKind::ConnectionReset, ErrorKind::BrokenPipe, ErrorKind::UnexpectedEof];
        let server = self.bucket.base_url().origin().ascii_serialization();
        let (kind, why) = match error {
            ureq::Error::BadUri(_) => (ErrorKind::Other, "its address is not valid".into()),
            // A certificate that is not trusted.
            ureq::Error::Io(it) if it.kind() == ErrorKind::InvalidData => {
                (ErrorKind::Other, it.to_string())
            }
            ureq::Error::Io(it) if BROKEN.contains(&it.kind()) => {
                (ErrorKind::NotConnected, it.to_string())
            }
            ureq::Error::Io(it) => (ErrorKind::HostUnreachable, it.to_string()),
            ureq::Error::Timeout(_) => (ErrorKind::TimedOut, "it does not answer".into()),
            ureq::Error::Protocol(it) => (ErrorKind::NotConnected, it.to_string()),
            other => (ErrorKind::HostUnreachable, other.to_string()),
        };
        io::Error::new(kind, format!("{server} cannot be reached: {why}"))
    }
}
