//! HTTP connections: whom they trust, how long they wait, and what their errors mean.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use super::replies::{AttemptError, Remedy};
use crate::backends::variable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// S3 sends blanks while a long copy runs, so only a dead link is silent for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_CONNECTIONS: usize = 256;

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

/// The settings of a client for URLs with this scheme.
pub(super) fn config(scheme: &str) -> io::Result<ConfigBuilder<AgentScope>> {
    let roots = if scheme == "https" { trusted_certificates()? } else { Vec::new() };
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let cryptography = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(cryptography);
    Ok(Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("bricklog/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_per_write(Some(SILENCE_TIMEOUT)))
}

/// Classifies a transport error. A connection that breaks may affect one request only, but if none
/// can be made, other requests will fail too.
pub(super) fn unreachable(server: &str, error: ureq::Error) -> AttemptError {
    const BROKEN: [ErrorKind; 3] =
        [ErrorKind::ConnectionReset, ErrorKind::BrokenPipe, ErrorKind::UnexpectedEof];
    let retry = Remedy::Retry(Duration::ZERO);
    let (remedy, why) = match error {
        // Its text would show the signed URL.
        ureq::Error::BadUri(_) => (Remedy::None, "its address is not valid".into()),
        // A certificate that is not trusted.
        ureq::Error::Io(it) if it.kind() == ErrorKind::InvalidData => {
            (Remedy::None, it.to_string())
        }
        ureq::Error::Io(it) if BROKEN.contains(&it.kind()) => (retry, it.to_string()),
        ureq::Error::Io(it) => (Remedy::Reconnect, it.to_string()),
        ureq::Error::Timeout(_) => (Remedy::StopAll, "it does not answer".into()),
        ureq::Error::Protocol(it) => (retry, it.to_string()),
        other => (Remedy::Reconnect, other.to_string()),
    };
    let kind = if remedy == Remedy::None { ErrorKind::Other } else { ErrorKind::NotConnected };
    AttemptError {
        error: io::Error::new(kind, format!("{server} cannot be reached: {why}")),
        remedy,
    }
}
