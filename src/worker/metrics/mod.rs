//! A worker's status over HTTP: Prometheus metrics at `/metrics`, and its health at `/health`.

mod exposition;
mod http;

use std::io;
use std::net::SocketAddr;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Response, StatusCode};
use prometheus::TEXT_FORMAT;

use self::exposition::exposition;
use self::http::Server;
use super::StateFolder;

const PLAIN: &str = "text/plain; charset=utf-8";

/// Answers on a thread of its own, from the state's folder, until it is dropped.
pub struct MetricsServer(Server);

impl MetricsServer {
    /// Listens on `address`. Anyone who can reach that sees the bricks' paths.
    pub fn start(address: SocketAddr, folder: StateFolder) -> io::Result<Self> {
        Server::start(address, move |method, path| answer(method, path, &folder)).map(MetricsServer)
    }

    /// Where it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        Some(self.0.address)
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn answer(method: &Method, path: &str, folder: &StateFolder) -> Response<String> {
    if !matches!(path, "/metrics" | "/health" | "/healthz") {
        return response(StatusCode::NOT_FOUND, PLAIN, "see /metrics or /health\n");
    } else if !matches!(*method, Method::GET | Method::HEAD) {
        return response(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "only GET is answered\n");
    }
    match folder.status() {
        Err(error) => response(StatusCode::SERVICE_UNAVAILABLE, PLAIN, format!("{error}\n")),
        Ok(status) if path == "/metrics" => match exposition(&status) {
            Ok(text) => response(StatusCode::OK, TEXT_FORMAT, text),
            Err(error) => response(StatusCode::INTERNAL_SERVER_ERROR, PLAIN, format!("{error}\n")),
        },
        Ok(status) if status.is_healthy() => response(StatusCode::OK, PLAIN, "healthy\n"),
        Ok(status) => {
            let text = format!("{}, {} parked\n", status.phase().name(), status.parked);
            response(StatusCode::SERVICE_UNAVAILABLE, PLAIN, text)
        }
    }
}

fn response(code: StatusCode, kind: &'static str, text: impl Into<String>) -> Response<String> {
    let mut response = Response::new(text.into());
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
