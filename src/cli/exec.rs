//! The sink of `replay --exec`: a shell command for each operation.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::ensure;

use super::terminal::operation_name;
use crate::engine::{Backoff, ErrorClass, Operation, Ordered, Sink, SinkError};
use crate::format::Escaped;

/// With the engine's back-off, the last of these begins about a second after the first.
const TRIES: u32 = 7;

pub struct Exec {
    command: OsString,
    jobs: NonZeroUsize,
    /// Once it is set, no further command is started.
    failure: OnceLock<Failure>,
}

/// The first command that kept failing.
pub struct Failure {
    /// The exit code, as a shell would give it.
    pub code: u8,
    operation: String,
    why: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the command failed {TRIES} times for {}: {}", self.operation, self.why)
    }
}

impl Exec {
    pub fn new(command: OsString, jobs: Option<NonZeroUsize>) -> anyhow::Result<Self> {
        // An unset variable in a script would otherwise move the cursor with nothing done.
        ensure!(!command.as_bytes().trim_ascii().is_empty(), "--exec has no command");
        Ok(Exec { command, jobs: jobs.unwrap_or(NonZeroUsize::MIN), failure: OnceLock::new() })
    }

    pub fn into_failure(self) -> Option<Failure> {
        self.failure.into_inner()
    }

    /// Names go only into the environment, so the shell never reads one as code.
    fn run(&self, Operation { record, paths, .. }: &Operation<'_>) -> Result<(), Failure> {
        let (path, old_path): (&[u8], &[u8]) = match paths {
            Some(paths) => {
                paths.new_path.as_ref().map_or((&paths.path, b""), |new| (new, &paths.path))
            }
            None => (b"", b""),
        };
        let name = operation_name(record.change.kind(), record.change.fop());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "--"]).arg(&self.command).stdin(Stdio::null());
        command.env("BRICKLOG_OP", &name).env("BRICKLOG_GFID", record.gfid.to_string());
        command.env("BRICKLOG_PATH", OsStr::from_bytes(path));
        command.env("BRICKLOG_OLD_PATH", OsStr::from_bytes(old_path));
        let (code, why) = match command.status() {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => (
                status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(2),
                status.to_string(),
            ),
            Err(error) => (2, format!("it cannot be started: {error}")),
        };
        Err(Failure { code: code as u8, operation: format!("{name} {}", Escaped(path)), why })
    }
}

impl Sink for Exec {
    type View = Ordered;

    /// It retries by itself. The engine would first run all the other operations that may run at
    /// once, and so a command that never works would be run many thousand times.
    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        for tries in 1..=TRIES {
            if self.failure.get().is_some() {
                break;
            }
            match self.run(operation) {
                Ok(()) => return Ok(()),
                Err(failure) if tries == TRIES => drop(self.failure.set(failure)),
                Err(_) => std::thread::sleep(Backoff::default().wait(tries - 1)),
            }
        }
        Err(SinkError::new(ErrorClass::Item, "a command has failed"))
    }

    fn concurrency(&self) -> NonZeroUsize {
        self.jobs
    }
}
