//! The metrics server on loopback, with clients that misbehave.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use bricklog::worker::{MetricsServer, StateFolder};

/// Only a server that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(40);

/// Its state does not exist, so each known route answers 503.
fn start() -> (MetricsServer, SocketAddr) {
    let folder = StateFolder::new("/nonexistent/state");
    let server = MetricsServer::start(([127, 0, 0, 1], 0).into(), folder).unwrap();
    let address = server.address().unwrap();
    (server, address)
}

fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // The server may close the connection before it has been sent all.
    socket.write_all(bytes).ok();
    socket
}

/// All that comes until the server closes the connection.
fn response(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stays open");
    }
    String::from_utf8(bytes).unwrap()
}

fn ask(address: SocketAddr, method_and_path: &str) -> String {
    let request = format!("{method_and_path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n");
    response(send(address, request.as_bytes()))
}

#[track_caller]
fn assert_answers(address: SocketAddr) {
    let response = ask(address, "GET /health");
    assert!(response.starts_with("HTTP/1.1 503 "), "{response}");
}

fn is_open(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn each_route_and_method_has_its_status() {
    let (_server, address) = start();
    for (request, code, ending) in [
        ("GET /", 404, "\r\n\r\nsee /metrics or /health\n"),
        ("POST /other", 404, "\r\n\r\nsee /metrics or /health\n"),
        ("POST /metrics", 405, "\r\n\r\nonly GET is answered\n"),
        ("GET /metrics", 503, "\n"),
        ("GET /healthz?verbose", 503, "\n"),
        ("HEAD /health", 503, "\r\n\r\n"),
    ] {
        let response = ask(address, request);
        assert!(response.starts_with(&format!("HTTP/1.1 {code} ")), "{request}: {response}");
        assert!(response.contains("\r\nContent-Type: text/plain; charset=utf-8\r\n"), "{response}");
        assert!(response.ends_with(ending), "{request}: {response}");
    }
}

#[test]
fn one_connection_carries_many_requests_and_may_be_half_closed() {
    let (_server, address) = start();
    let socket = send(address, &b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n".repeat(3));
    socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(response(socket).matches("HTTP/1.1 503 ").count(), 3);
}

#[test]
fn a_body_that_never_comes_holds_up_nobody() {
    let (_server, address) = start();
    for header in
        ["Content-Length: 100000", "Content-Length: 1000000000000000", "Transfer-Encoding: chunked"]
    {
        let request = format!("POST /metrics HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n");
        let (mut socket, mut start) = (send(address, request.as_bytes()), [0; 12]);
        socket.read_exact(&mut start).unwrap();
        assert_eq!(&start, b"HTTP/1.1 405");
        assert_answers(address);
    }
}

#[test]
fn a_malformed_or_huge_request_is_refused() {
    let (_server, address) = start();
    let with_headers =
        |headers: &str| format!("GET /health HTTP/1.1\r\n{headers}\r\n").into_bytes();
    for (request, code) in [
        (b"\x16\x03\x01\xff\0\r\n\r\n".to_vec(), 400),
        (with_headers("Content-Length: -1\r\n"), 400),
        (with_headers(&"A: b\r\n".repeat(1000)), 431),
        (with_headers(&format!("A: {}\r\n", "b".repeat(100_000))), 431),
    ] {
        let response = response(send(address, &request));
        assert!(response.starts_with(&format!("HTTP/1.1 {code} ")), "{response}");
        assert_answers(address);
    }
}

#[test]
fn idle_connections_are_few_and_lock_nobody_out() {
    let (_server, address) = start();
    let idle: Vec<_> = (0..200).map(|number| send(address, &b"GET /he"[..number % 8])).collect();
    assert_answers(address);
    // Another test's child can hold copies of the closed sockets until it has started. The wait
    // stays below the time after which idle connections are closed anyway.
    let open = || idle.iter().filter(|socket| is_open(socket)).count();
    let are_few = (0..50).any(|attempt| {
        std::thread::sleep(Duration::from_millis(attempt.min(1) * 100));
        open() <= 64
    });
    assert!(are_few, "{} connections are open", open());
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody() {
    let (_server, address) = start();
    let (mut deaf, requests) = (send(address, b""), b"GET / HTTP/1.1\r\n\r\n".repeat(1000));
    deaf.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    // The server must stop reading once it cannot write, or it would queue requests without end.
    assert!((0..2000).any(|_| deaf.write_all(&requests).is_err()), "36 MB were taken in");
    assert_answers(address);
}

#[test]
fn a_request_that_trickles_in_is_cut_off() {
    let (_server, address) = start();
    let mut socket = send(address, b"GET /health HTTP/1.1\r\nA: ");
    let is_cut_off = (0..PATIENCE.as_secs() * 5).any(|_| {
        std::thread::sleep(Duration::from_millis(200));
        socket.write_all(b"b").is_err()
    });
    assert!(is_cut_off);
}

#[test]
fn dropping_the_server_closes_its_sockets() {
    let (server, address) = start();
    let idle = send(address, b"");
    assert_answers(address);
    drop(server);
    assert_eq!(response(idle), "");
    let is_free = (0..PATIENCE.as_secs() * 20).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        TcpListener::bind(address).is_ok()
    });
    assert!(is_free);
}
