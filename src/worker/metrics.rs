//! A worker's status over HTTP: Prometheus metrics at `/metrics`, and its health at `/health`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use prometheus::{GaugeVec, IntCounter, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tiny_http::{Header, Method, Request, Response, Server};

use super::{BrickStatus, Phase, StateFolder, Status};
use crate::format::Escaped;

const PLAIN: &str = "text/plain; charset=utf-8";

/// Answers on a thread of its own, from the state's folder, until it is dropped.
pub struct MetricsServer(Arc<Server>);

impl MetricsServer {
    /// Listens on `address`. Anyone who can reach that sees the bricks' paths.
    pub fn start(address: SocketAddr, folder: StateFolder) -> io::Result<Self> {
        let server = Arc::new(Server::http(address).map_err(io::Error::other)?);
        let requests = server.clone();
        std::thread::Builder::new().spawn(move || {
            for request in requests.incoming_requests() {
                let (code, kind, text) = answer(&request, &folder);
                let mut response = Response::from_string(text).with_status_code(code);
                Header::from_bytes("Content-Type", kind)
                    .into_iter()
                    .for_each(|it| response.add_header(it));
                request.respond(response).ok();
            }
        })?;
        Ok(MetricsServer(server))
    }

    /// Where it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.server_addr().to_ip()
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

fn answer(request: &Request, folder: &StateFolder) -> (u16, &'static str, String) {
    let route = request.url().split('?').next().unwrap_or_default();
    if !matches!(route, "/metrics" | "/health" | "/healthz") {
        return (404, PLAIN, "see /metrics or /health\n".into());
    } else if !matches!(request.method(), Method::Get | Method::Head) {
        return (405, PLAIN, "only GET is answered\n".into());
    }
    match folder.status() {
        Err(error) => (503, PLAIN, format!("{error}\n")),
        Ok(status) if route == "/metrics" => match exposition(&status) {
            Ok(text) => (200, TEXT_FORMAT, text),
            Err(error) => (500, PLAIN, format!("{error}\n")),
        },
        Ok(status) if status.is_healthy() => (200, PLAIN, "healthy\n".into()),
        Ok(status) => {
            (503, PLAIN, format!("{}, {} parked\n", status.phase().name(), status.parked))
        }
    }
}

type Measure = fn(&BrickStatus) -> Option<u64>;

fn exposition(status: &Status) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("bricklog".into()), None)?;
    let gauge = |name, help, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let totals = status.totals;
    for (name, help, value) in [
        ("records_total", "Changelog records read.", totals.records),
        (
            "operations_total",
            "Names and inodes reconciled, or events published.",
            totals.operations,
        ),
        ("bytes_total", "Bytes of content read, or of events published.", totals.bytes),
        ("retries_total", "Failed tries, of an item or of all the work.", totals.retries),
        ("gaps_total", "Gaps that were met in the logs.", totals.gaps),
    ] {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(value);
        registry.register(Box::new(counter))?;
    }
    for (name, help, value) in [
        (
            "healthy",
            "1 while it keeps up with every brick, with nothing parked.",
            status.is_healthy().into(),
        ),
        ("parked_items", "Items that are parked.", status.parked),
        ("pending_items", "Items that are being retried, and long copies.", status.pending),
    ] {
        gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value as f64);
    }
    let phase = gauge("phase", "1 for the gravest of the bricks' phases.", &["phase"])?;
    let brick_phase = gauge("brick_phase", "1 for the brick's phase.", &["brick", "phase"])?;
    let label = |brick: &BrickStatus| Escaped::path(&brick.brick).to_string();
    for each in Phase::ALL {
        phase.with_label_values(&[each.name()]).set((status.phase() == each).into());
        for brick in &status.bricks {
            let gauge = brick_phase.with_label_values(&[&label(brick), each.name()]);
            gauge.set((brick.phase == each).into());
        }
    }
    let of_bricks: [(_, _, Measure); 4] = [
        ("lag_seconds", "The age of the brick's last complete checkpoint.", |it| {
            Some(crate::journal::now().saturating_sub(it.complete?))
        }),
        ("mark_timestamp_seconds", "The newest rollover that is durable or parked.", |it| it.mark),
        ("backlog_bytes", "Changelog that is yet to be applied.", |it| Some(it.backlog_bytes)),
        ("backlog_files", "Closed changelogs that are yet to be applied.", |it| {
            Some(it.backlog_files)
        }),
    ];
    for (name, help, measure) in of_bricks {
        let gauge = gauge(name, help, &["brick"])?;
        for (brick, value) in status.bricks.iter().filter_map(|it| Some((it, measure(it)?))) {
            gauge.with_label_values(&[label(brick)]).set(value as f64);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
