//! The S3 destination, against a server on the loopback that fails as Amazon documents.

/// Runs the rest of the test in a process that has only these variables and [`isolated`]'s own.
macro_rules! server_or_return {
    ($($name:literal = $value:expr),* $(,)?) => {{
        fn here() {}
        match super::isolated(std::any::type_name_of_val(&here), &[$(($name, $value)),*]) {
            Some(server) => server,
            None => return,
        }
    }};
}

mod bucket;
mod credentials;
mod refusals;
mod results;
mod retries;
mod server;

use std::ffi::OsStr;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use bricklog::backends::{S3Destination, Target};
use bricklog::mirror::{Body, Destination, Owner, Stamp};
use uuid::Uuid;

use crate::conformance::{self, Sparse};
use server::Server;

const OWNER: Owner = Owner { volume: Uuid::from_u128(1), state: Uuid::from_u128(2) };

/// The destination reads the environment, which a test cannot change safely. So the test that has
/// `function` in it runs again in a child, and only there is this `Some`. In a value, `@` stands for
/// the server's URL and `{port}` for its port. Every service of AWS is that server, and the child's
/// folder is its home.
fn isolated(function: &str, variables: &[(&str, &str)]) -> Option<Server> {
    if std::env::var_os("BRICKLOG_TEST_CHILD").is_some() {
        return Some(Server::start(io::stdin().as_fd().try_clone_to_owned().unwrap().into()));
    }
    let test = function.split_once("::").unwrap().1.strip_suffix("::here").unwrap();
    let (listener, home) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let port = listener.local_addr().unwrap().port().to_string();
    let fill = |value: &str| value.replace('@', "http://127.0.0.1:{port}").replace("{port}", &port);
    let usual = [
        ("BRICKLOG_TEST_CHILD", "1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "@"),
        ("AWS_ENDPOINT_URL", "@"),
        ("AWS_ACCESS_KEY_ID", "from-environment"),
        ("AWS_SECRET_ACCESS_KEY", "hush"),
    ];
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", test])
        .env_clear()
        .envs(usual.iter().chain(variables).map(|(name, value)| (name, fill(value))))
        .env("HOME", home.path())
        .env("NOT_UTF8", OsStr::from_bytes(b"\xff"))
        .current_dir(&home)
        .stdin(OwnedFd::from(listener))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
    None
}

fn open() -> io::Result<S3Destination> {
    let Ok(Target::S3(path)) = Target::parse("s3://bucket".as_ref()) else { unreachable!() };
    S3Destination::open(&path)
}

fn claimed() -> S3Destination {
    let to = open().unwrap();
    to.claim(OWNER).unwrap();
    to
}

fn text(bytes: &[u8]) -> Body {
    Sparse { size: bytes.len() as u64, extents: vec![(0, bytes.into())], is_true: true }.body()
}

/// Makes a directory if `path` ends with a slash, and else a file that holds its own path.
fn make(to: &S3Destination, path: &str) -> io::Result<Stamp> {
    match path.strip_suffix('/') {
        Some(path) => conformance::make(to, path.as_bytes(), 0o40755, &Body::Directory),
        None => conformance::make(to, path.as_bytes(), 0o100644, &text(path.as_bytes())),
    }
}

fn filled(paths: &[&str]) -> S3Destination {
    let to = claimed();
    paths.iter().for_each(|path| _ = make(&to, path).unwrap());
    to
}

fn rename(to: &S3Destination, old: &str, new: &str) -> io::Result<()> {
    to.rename(&conformance::at(old.as_bytes()), &conformance::at(new.as_bytes()))
}
