//! Running one of GlusterFS's commands, with a deadline.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

/// What `command` prints. It is killed if it has not finished printing within `limit`.
pub(super) fn stdout_within(command: &mut Command, limit: Duration) -> io::Result<Vec<u8>> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (stdout, (done, printed)) = (child.stdout.take(), crossbeam_channel::bounded(1));
    let read = move || {
        let mut bytes = Vec::new();
        let result = stdout.map_or(Ok(0), |mut stdout| stdout.read_to_end(&mut bytes));
        done.send(result.map(|_| bytes)).ok();
    };
    let result = std::thread::Builder::new()
        .spawn(read)
        .and_then(|_| printed.recv_timeout(limit).unwrap_or(Err(io::ErrorKind::TimedOut.into())));
    child.kill().and_then(|()| child.wait()).ok();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_heard_out_unless_it_hangs() {
        let printed = stdout_within(Command::new("echo").arg("id"), Duration::from_secs(600));
        assert_eq!(printed.unwrap(), b"id\n");
        let hung = stdout_within(Command::new("sleep").arg("600"), Duration::from_millis(10));
        assert_eq!(hung.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
