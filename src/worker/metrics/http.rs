//! An HTTP server on one thread, whose descriptors and memory are bounded whatever its clients do.

use std::cell::Cell;
use std::cmp::Reverse;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, timeout_at};

/// The descriptors are shared with the worker, which must never run out of them.
const MAX_CONNECTIONS: usize = 64;
/// Of a request's line and headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// A connection is closed this long after its last whole request, however many bytes trickle in.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// `accept` fails at once for as long as the process has no descriptor to spare.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Makes the response to a method and a path. A request's body is never waited for.
type Handler = dyn Fn(&Method, &str) -> Response<String>;

/// Serves until it is stopped.
pub struct Server {
    pub address: SocketAddr,
    stop: Arc<Notify>,
}

struct Connection {
    peer: IpAddr,
    /// When it was accepted, or last sent a whole request.
    used_at: Rc<Cell<Instant>>,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start(
        address: SocketAddr,
        handler: impl Fn(&Method, &str) -> Response<String> + Send + 'static,
    ) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let stop = Arc::new(Notify::new());
        let stopped = stop.clone();
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            let tasks = LocalSet::new();
            tasks.spawn_local(accept_all(listener, Rc::new(handler)));
            tasks.block_on(&runtime, stopped.notified());
        })?;
        Ok(Server { address, stop })
    }

    /// Its thread then closes every socket, and ends.
    pub fn stop(&self) {
        self.stop.notify_one();
    }
}

async fn accept_all(listener: TcpListener, handler: Rc<Handler>) {
    let mut connections: Vec<Connection> = Vec::new();
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        connections.retain(|it| !it.task.is_finished());
        // To turn the newcomer away would let idle connections lock out a scrape.
        if connections.len() >= MAX_CONNECTIONS {
            close_one(&mut connections).await;
        }
        let used_at = Rc::new(Cell::new(Instant::now()));
        let task = spawn_local(serve(socket, handler.clone(), used_at.clone()));
        connections.push(Connection { peer: peer.ip(), used_at, task });
        // Otherwise a flood of connections could push this one out before its request is read.
        tokio::task::yield_now().await;
    }
}

/// Closes the longest unused connection of the host that has the most.
async fn close_one(connections: &mut Vec<Connection>) {
    let count_from = |peer| connections.iter().filter(|it| it.peer == peer).count();
    let chosen = (connections.iter().enumerate())
        .max_by_key(|(_, it)| (count_from(it.peer), Reverse(it.used_at.get())));
    if let Some((at, _)) = chosen {
        let task = connections.swap_remove(at).task;
        task.abort();
        task.await.ok();
    }
}

async fn serve(socket: TcpStream, handler: Rc<Handler>, used_at: Rc<Cell<Instant>>) {
    let service = service_fn(|request| {
        used_at.set(Instant::now());
        std::future::ready(Ok::<_, Infallible>(handler(request.method(), request.uri().path())))
    });
    let connection = http1::Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        // A client such as `nc` closes its sending side, and then waits for the response.
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(socket), service);
    // Unlike hyper's timeout for headers, this also ends a client that does not read.
    let (mut connection, deadline) = (pin!(connection), || used_at.get() + IDLE_LIMIT);
    while timeout_at(deadline(), &mut connection).await.is_err() && Instant::now() < deadline() {}
}
