//! Logging in to a server, and finding the stream that stores a subject.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{Context, ErrorCode};
use async_nats::{Client, ConnectErrorKind, ConnectOptions};
use serde::{Deserialize, Serialize};

use super::{TIMEOUT, unreachable};
use crate::backends::Subject;

const NEVER: Duration = Duration::from_secs(1 << 30);

/// rustls reports a certificate that it does not trust as invalid data.
fn is_untrusted(error: &dyn std::error::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorKind::InvalidData)
}

fn options(subject: &Subject) -> ConnectOptions {
    let variable = |name| crate::backends::variable(&[name]);
    // The client must not reconnect by itself. The server may have lost events meanwhile, and only
    // `resume` checks for that.
    let has_tried = AtomicBool::new(false);
    let delay =
        move |_| if has_tried.swap(true, Ordering::Relaxed) { NEVER } else { Duration::ZERO };
    let mut options = (ConnectOptions::new().name("bricklog"))
        .connection_timeout(TIMEOUT)
        .reconnect_delay_callback(delay);
    let (user, password) = match subject.credentials() {
        Some((user, password)) => (Some(user), password),
        None => (variable("NATS_USER").or(variable("NATS_TOKEN")), variable("NATS_PASSWORD")),
    };
    options = match (user, password) {
        (Some(user), Some(password)) => options.user_and_password(user, password),
        (Some(token), None) => options.token(token),
        (None, _) => options,
    };
    if let Some(file) = variable("NATS_CA") {
        options = options.add_root_certificates(file.into()).require_tls(true);
    }
    match variable("NATS_CERT").zip(variable("NATS_KEY")) {
        Some((certificate, key)) => options.add_client_certificate(certificate.into(), key.into()),
        None => options,
    }
}

pub async fn connect(subject: &Subject) -> io::Result<Client> {
    let connect = tokio::time::timeout(TIMEOUT * 2, options(subject).connect(subject.server()));
    connect.await.map_err(unreachable)?.map_err(|error| match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            io::Error::other(
                "the server refuses the credentials; check NATS_USER and NATS_PASSWORD, or \
                     NATS_TOKEN",
            )
        }
        ConnectErrorKind::Io if is_untrusted(&error) => io::Error::other(error),
        ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::TimedOut => {
            unreachable(error)
        }
        _ => io::Error::other(error),
    })
}

#[derive(Serialize)]
struct NamesRequest<'a> {
    subject: &'a str,
}

#[derive(Deserialize)]
struct Names {
    streams: Option<Vec<String>>,
}

/// The name of the stream that stores `subject`. `Context::stream_by_subject` would hide the
/// server's error code, which tells a leader election, worth waiting for, from a server without
/// JetStream.
pub async fn find_stream(client: &Client, context: &Context, subject: &str) -> io::Result<String> {
    let disabled = |why: &dyn Display| {
        io::Error::other(format!("JetStream does not answer; is it enabled? ({why})"))
    };
    let server = client.server_info();
    match context.request("STREAM.NAMES", &NamesRequest { subject }).await {
        Ok(Response::Ok(Names { streams })) => streams.into_iter().flatten().next().ok_or_else(|| {
            io::Error::other(format!(
                "no stream stores this subject; make one, as with `nats stream add NAME --subjects {subject}`"
            ))
        }),
        // A cluster that is electing a leader says so, or says nothing.
        Ok(Response::Err { error }) if error.error_code() == ErrorCode::CLUSTER_NOT_AVAILABLE => {
            Err(unreachable(error))
        }
        Ok(Response::Err { error }) => Err(disabled(&error)),
        Err(error) if client.connection_state() != State::Connected => Err(unreachable(error)),
        Err(error) if server.jetstream && server.cluster.is_some() => {
            Err(unreachable(format_args!("its cluster does not list the streams, or this user may not publish to $JS.API.STREAM.NAMES ({error})")))
        }
        Err(error) => Err(disabled(&error)),
    }
}
