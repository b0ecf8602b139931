//! Helpers shared by the tests.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bricklog::journal::{Event, Finding, Journal, TimeRange};

pub use crate::common::*;

pub fn testdata(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(case)
}

/// The numbers of the GFIDs read, and the findings.
pub fn read(paths: &[&Path], range: TimeRange) -> (Vec<u128>, Vec<Finding>) {
    let (mut numbers, mut findings) = (Vec::new(), Vec::new());
    for event in Journal::open(paths, range).unwrap().events() {
        match event.unwrap() {
            Event::Piece(piece) => {
                findings.extend(piece.parse(|it| numbers.push(it.gfid.as_u128())))
            }
            Event::Finding(finding) => findings.push(finding),
            other => panic!("{other:?} in a history"),
        }
    }
    (numbers, findings)
}

pub struct Ran {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bricklog"));
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).env("TZ", "UTC");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(arguments: &[&str]) -> Ran {
    run_with_input(arguments, b"")
}

pub fn run_with_input(arguments: &[&str], input: &[u8]) -> Ran {
    let mut child = command(arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: output.stdout, stderr }
}
