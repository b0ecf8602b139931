//! Signed requests to one bucket, retried as S3 asks. A signed URL is a secret, and is never shown.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use rusty_s3::{Bucket, Method, UrlStyle};
use ureq::http::{HeaderMap, Request, Response};
use ureq::{Agent, Body};

use super::credentials::{Credential, Credentials};
use super::replies::{AttemptError, Remedy, refusal};
use super::server::ServerFacts;
use super::transport;
use crate::backends::destinations::custody::Fence;
use crate::backends::variable;
use crate::engine::Backoff;

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), longest: LONGEST_WAIT, retries: 4 };
/// A stop waits for the requests in flight, so a longer `Retry-After` is cut to this.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const SIGNATURE_SECONDS: u64 = 900;

pub(super) struct S3Client {
    agent: Agent,
    pub bucket: Bucket,
    /// That of the mirror's keys.
    pub prefix: String,
    pub fence: Fence,
    pub server: ServerFacts,
    credentials: Credentials,
    has_failed: AtomicBool,
    /// Set while no request can succeed, with the reason. Requests then fail at once, so that each
    /// does not wait for its own timeout.
    outage: Mutex<Option<String>>,
}

/// One request. An empty key addresses the bucket.
pub(super) struct S3Request<'a> {
    pub method: Method,
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    /// With names in lower case.
    pub headers: Vec<(&'static str, String)>,
    pub body: &'a [u8],
    /// Whether a 404 is read like a success, for the sake of its headers.
    pub accepts_404: bool,
}

impl<'a> S3Request<'a> {
    pub fn new(method: Method, key: &'a str) -> Self {
        S3Request {
            method,
            key,
            query: Vec::new(),
            headers: Vec::new(),
            body: &[],
            accepts_404: false,
        }
    }
}

impl S3Client {
    /// Takes the rest from the `AWS_*` variables, and from what they lead to.
    pub fn from_environment(bucket: &str, prefix: String) -> io::Result<Self> {
        let credentials = Credentials::from_environment()?;
        let region = variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])
            .or_else(|| credentials.profile_setting("region"))
            .unwrap_or("us-east-1".into());
        let endpoint = variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        // That section may name another server, and Amazon's would be used in its place.
        if endpoint.is_none() && credentials.profile_setting("services").is_some() {
            let why = "the profile's `services` section is not read; set AWS_ENDPOINT_URL_S3";
            return Err(io::Error::other(why));
        }
        let endpoint = endpoint.or_else(|| credentials.profile_setting("endpoint_url"));
        // Amazon's certificate does not cover a bucket with a dot as a host's name.
        let is_in_path = endpoint.is_some() || bucket.contains('.');
        let style = if is_in_path { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let bucket = (endpoint.parse().ok())
            .and_then(|url| Bucket::new(url, style, bucket.to_owned(), region).ok())
            .ok_or_else(|| io::Error::other("AWS_ENDPOINT_URL is no http:// or https:// URL"))?;
        Ok(S3Client {
            agent: transport::config(bucket.base_url().scheme())?.build().into(),
            bucket,
            prefix,
            fence: Fence::default(),
            server: ServerFacts::default(),
            credentials,
            has_failed: false.into(),
            outage: None.into(),
        })
    }

    fn outage(&self) -> MutexGuard<'_, Option<String>> {
        self.outage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a request has failed since the last call. It also clears `outage`, so that requests
    /// reach the server again.
    pub fn take_failure(&self) -> bool {
        self.outage().take().is_some() | self.has_failed.swap(false, Ordering::Relaxed)
    }

    /// Sends `call`, with retries, until `result` finds in a reply's headers and body that it
    /// succeeded.
    pub fn result<T>(
        &self,
        call: S3Request<'_>,
        result: impl Fn(&HeaderMap, &str) -> Option<T>,
    ) -> io::Result<T> {
        self.request(call, |mut reply| {
            let text = self.text(&mut reply)?;
            let refused = || refusal(reply.status().as_u16(), reply.headers(), Some(&text));
            result(reply.headers(), &text).ok_or_else(refused)
        })
    }

    /// Sends `call` until `read` takes a reply, or until no further try can help.
    pub fn request<T>(
        &self,
        mut call: S3Request<'_>,
        read: impl Fn(Response<Body>) -> Result<T, AttemptError>,
    ) -> io::Result<T> {
        self.require_distinct(call.key)?;
        // With Object Lock, S3 refuses an upload that has no checksum, even an empty one.
        let is_copy = call.headers.iter().any(|(name, _)| *name == "x-amz-copy-source");
        if call.method == Method::Put && !is_copy {
            call.headers.push(("content-md5", BASE64_STANDARD.encode(Md5::digest(call.body))));
        }
        call.headers.sort();
        call.query.sort();
        let mut attempt = 0;
        loop {
            attempt += 1;
            crate::calls::progress();
            if let Some(why) = self.outage().clone() {
                return Err(io::Error::new(ErrorKind::NotConnected, why));
            }
            if !matches!(call.method, Method::Get | Method::Head) {
                self.fence.pass(self, false)?;
            }
            let credential = self.credentials.current(self.server.signing_time());
            let credential = credential.map_err(|error| self.give_up(error, Remedy::StopAll))?;
            let AttemptError { error, remedy } =
                match self.attempt(&call, &credential).and_then(&read) {
                    Ok(value) => return Ok(value),
                    Err(failure) => failure,
                };
            let least_wait = match remedy {
                Remedy::RenewCredentials => {
                    let renewed = self.credentials.replace(&credential, &error);
                    // A proxy can break the signature for one key only, so other requests go on.
                    // The next probe shows whether all are refused.
                    renewed.map_err(|error| self.give_up(error, Remedy::None))?;
                    Some(Duration::ZERO)
                }
                Remedy::Retry(wait) => Some(wait.min(LONGEST_WAIT)),
                Remedy::Reconnect => Some(Duration::ZERO),
                Remedy::None | Remedy::StopAll => None,
            };
            let Some(least_wait) = least_wait.filter(|_| attempt <= BACKOFF.retries) else {
                return Err(self.give_up(error, remedy));
            };
            tracing::debug!(%error, attempt, "S3 is asked again");
            // At random, so that the threads that were throttled together do not return together.
            let share = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 255.0;
            let wait = BACKOFF.wait(attempt - 1).mul_f64(0.5 + share / 2.0);
            std::thread::sleep(least_wait + wait);
        }
    }

    /// Notes a request's last error, so that the next probe asks the server.
    fn give_up(&self, error: io::Error, remedy: Remedy) -> io::Error {
        if matches!(remedy, Remedy::Reconnect | Remedy::StopAll) {
            *self.outage() = Some(error.to_string());
        }
        self.has_failed.fetch_or(error.kind() != ErrorKind::NotFound, Ordering::Relaxed);
        error
    }

    fn attempt(
        &self,
        call: &S3Request<'_>,
        credential: &Credential,
    ) -> Result<Response<Body>, AttemptError> {
        let headers = call.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let (signed_at, began) = (self.server.signing_time(), Instant::now());
        let url = rusty_s3::signing::sign(
            &signed_at,
            call.method,
            self.bucket.object_url(call.key),
            &credential.access_key_id,
            &credential.secret_access_key,
            credential.session_token.as_deref(),
            self.bucket.region(),
            SIGNATURE_SECONDS,
            call.query.iter().copied(),
            headers.clone(),
        );
        let request = Request::builder().method(call.method.to_str()).uri(url.as_str());
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let sent = match call.method {
            Method::Put | Method::Post => request.body(call.body).map(|it| self.agent.run(it)),
            _ => request.body(()).map(|it| self.agent.run(it)),
        };
        let sent =
            sent.map_err(|error| AttemptError::permanent(ErrorKind::Other, error.to_string()))?;
        let mut reply = sent.map_err(|error| self.unreachable(error))?;
        self.server.learn_from(reply.headers());
        let status = reply.status().as_u16();
        // A 404 from a load balancer does not prove that the key is absent. A reply to HEAD has no
        // body, so only the headers show where it came from.
        if status == 404
            && call.method == Method::Head
            && self.server.is_from_proxy(reply.headers())
        {
            return Err(AttemptError::temporary("something in front of the server says 404"));
        }
        if reply.status().is_success() || (status == 404 && call.accepts_404) {
            return Ok(reply);
        }
        let body = (call.method != Method::Head).then(|| self.text(&mut reply)).transpose()?;
        let failure = refusal(status, reply.headers(), body.as_deref());
        if matches!(status, 400 | 403) && self.server.correct_clock(signed_at, began.elapsed()) {
            return Err(AttemptError::temporary(format!("{}; the clocks differ", failure.error)));
        }
        Err(failure)
    }

    fn text(&self, reply: &mut Response<Body>) -> Result<String, AttemptError> {
        let bytes = reply.body_mut().read_to_vec().map_err(|error| self.unreachable(error))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn unreachable(&self, error: ureq::Error) -> AttemptError {
        transport::unreachable(&self.bucket.base_url().origin().ascii_serialization(), error)
    }
}
