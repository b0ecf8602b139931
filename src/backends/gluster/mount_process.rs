//! The process behind a private mount, and killing it when it hangs.
//!
//! A call to a FUSE mount cannot be interrupted, but it fails once the mount's process has ended.

use std::process::Child;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;
use std::{fmt, io};

use crate::backends::deadline::Deadline;
use crate::calls::Calls;

/// For a ping, which the process answers without asking a brick. It can still wait for a change of
/// the volume's options, and that for GlusterFS's own ping timeout of 42 s.
pub(super) static PING: Deadline = Deadline::new(60);
/// For a call that needs the bricks. It can wait for a flush, a heal or another client's lock.
pub(super) static CALL: Deadline = Deadline::new(600);

pub(super) struct MountProcess {
    volume: String,
    child: Mutex<Child>,
    calls: Calls<&'static Deadline>,
    /// When it was killed, and after how many seconds without a reply.
    killed: OnceLock<(Instant, u64)>,
}

impl MountProcess {
    pub fn new(volume: &str, child: Child) -> Self {
        let (volume, child) = (volume.into(), child.into());
        MountProcess { volume, child, calls: Calls::new(), killed: OnceLock::new() }
    }

    pub fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If `call` fails after the process was killed, the error tells of the hang.
    pub fn within<T>(
        &self,
        deadline: &'static Deadline,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let result = self.calls.during(deadline, call);
        result.map_err(|error| self.hang().map_or(error, |(_, hang)| hang))
    }

    /// When and why it was killed, if it has hung.
    pub fn hang(&self) -> Option<(Instant, io::Error)> {
        let (volume, &(at, seconds)) = (&self.volume, self.killed.get()?);
        let why = format!("the mount of {volume} did not answer for {seconds} s, and was ended");
        Some((at, io::Error::new(io::ErrorKind::NotConnected, why)))
    }

    /// To be called once a second.
    pub fn kill_if_hung(&self) {
        for (deadline, seconds) in self.calls.tick() {
            if seconds >= deadline.seconds() && self.killed.set((Instant::now(), seconds)).is_ok() {
                deadline.missed(seconds);
                self.child().kill().ok();
                tracing::warn!("the mount of {} hangs; ending its process", self.volume);
            }
        }
    }
}

impl fmt::Debug for MountProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MountProcess").field("child", &self.child).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_slow_call_is_spared_and_a_hung_one_ends_the_process() {
        static DEADLINE: Deadline = Deadline::new(3);
        let process = MountProcess::new("v", Command::new("sleep").arg("600").spawn().unwrap());
        let wait = |seconds| (0..=seconds).for_each(|_| process.kill_if_hung());
        let result = process.within(&DEADLINE, || {
            for _ in 0..10 {
                wait(2);
                crate::calls::progress();
            }
            assert!(process.hang().is_none());
            wait(3);
            Err::<(), _>(io::ErrorKind::ConnectionAborted.into())
        });
        let why = "the mount of v did not answer for 3 s, and was ended";
        assert_eq!(result.unwrap_err().to_string(), why);
        assert_eq!(process.child().wait().unwrap().signal(), Some(9));
        assert_eq!(DEADLINE.seconds(), 6);
    }
}
