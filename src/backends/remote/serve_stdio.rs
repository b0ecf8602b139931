//! Serving on standard input and output, in a process that must not outlive its connection.

use std::io::{self, Read};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::wire::frames::SilenceTimeout;
use super::{Allowed, serve};

/// How long the calls that are under way may go on once the worker has disconnected.
const EXIT_GRACE: Duration = Duration::from_secs(20);

/// A call that hangs would keep this process, and its lock on the mirror, after the worker has gone.
/// The thread that reads requests cannot tell, since it may itself be waiting behind that call.
fn exit_after_hangup() {
    let stdin = io::stdin();
    let hangup = || poll(&mut [PollFd::new(&stdin, PollFlags::RDHUP)], None);
    if rustix::io::retry_on_intr(hangup).is_ok() {
        std::thread::sleep(EXIT_GRACE);
        std::process::exit(1);
    }
}

/// Serves standard input and output, and ends the process if the other end falls silent. Its
/// output may then be blocked for good, and the mirror must be free for the next connection.
pub fn serve_stdio(allowed: &Allowed) -> io::Result<()> {
    struct ExitOnTimeout<R>(R);

    impl<R: Read> Read for ExitOnTimeout<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => std::process::exit(1),
                result => result,
            }
        }
    }

    std::thread::Builder::new().spawn(exit_after_hangup)?;
    let output = std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
    serve(ExitOnTimeout(SilenceTimeout(io::stdin())), output, allowed)
}
