//! Noticing a call that hangs, while the worker's own thread waits in it and can say nothing.
//!
//! A call to a hung disk, or to an embedder's back end, cannot be interrupted. The watchdog only
//! reports it. Mounts, links and clients have deadlines of their own, which are longer.

mod ends;

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use crate::calls::{Calls, TICK};
use crate::events::Outlet;
use crate::mirror::{Destination, Source};

/// How long a call may make no progress before it is reported.
const QUICK_SECONDS: u64 = 7;
/// The same for a call that writes, lists or connects, and so can be slow with nothing wrong.
const SLOW_SECONDS: u64 = 60;
/// A smaller fall in what is still to be written can be the work of any idle process.
const FLUSH_STEP_KIB: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Source,
    Destination,
    Outlet,
    /// Whichever of them is being opened.
    Any,
}

#[derive(Clone, Copy)]
struct Call {
    end: End,
    name: &'static str,
    limit_seconds: u64,
}

impl Call {
    fn describe(self, seconds: u64) -> String {
        let end = match self.end {
            End::Source => "the source",
            End::Destination => "the destination",
            End::Outlet => "the outlet",
            End::Any => "the source or the destination",
        };
        format!("{end} has not answered `{}` for {seconds} s", self.name)
    }
}

/// Watches the calls to the ends that it has wrapped, on a thread that ends with it.
pub(super) struct Watchdog {
    calls: Arc<Calls<Call>>,
    /// Dropping the sender ends the thread.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Watchdog {
    /// While a call hangs, `report` is given a description once a second, and then `None` once.
    pub fn start(mut report: impl FnMut(Option<String>) + Send + 'static) -> io::Result<Self> {
        let (calls, (alive, dropped)) = (Arc::new(Calls::new()), bounded(0));
        let (watched, mut judge) = (calls.clone(), Judge::default());
        let watch = move || {
            while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let was_hung = judge.is_hung;
                match judge.hang(&watched.tick(), unwritten_kib) {
                    Some(hang) => {
                        report(Some(hang.clone()));
                        if !was_hung {
                            tracing::warn!("paused: {hang}");
                        }
                    }
                    None if was_hung => {
                        report(None);
                        tracing::info!("the call that hung has returned");
                    }
                    None => {}
                }
            }
            if judge.is_hung {
                report(None);
            }
        };
        let thread = std::thread::Builder::new().name("watchdog".into()).spawn(watch)?;
        Ok(Watchdog { calls, thread: Some((alive, thread)) })
    }

    /// The same source, with its calls watched, and those to its files and logs.
    pub fn source(&self, source: Arc<dyn Source>) -> Arc<dyn Source> {
        Arc::new(ends::Watched::new(source, End::Source, &self.calls))
    }

    pub fn destination(&self, destination: Arc<dyn Destination>) -> Arc<dyn Destination> {
        Arc::new(ends::Watched::new(destination, End::Destination, &self.calls))
    }

    pub fn outlet(&self, outlet: Arc<dyn Outlet>) -> Arc<dyn Outlet> {
        Arc::new(ends::Watched::new(outlet, End::Outlet, &self.calls))
    }

    /// Watches `connect`, which opens the ends before there is anything to wrap.
    pub fn connecting<T>(&self, connect: impl FnOnce() -> T) -> T {
        let call = Call { end: End::Any, name: "connect", limit_seconds: SLOW_SECONDS };
        self.calls.during(call, connect)
    }
}

impl Drop for Watchdog {
    /// Waits, so that no report can overwrite the status of the state's next worker.
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.thread.take() {
            drop(alive);
            thread.join().ok();
        }
    }
}

/// Decides, once a second, whether a wait is a hang.
///
/// A flush is one system call that can take minutes, and holds up other calls to its disk. Its only
/// sign of progress is that this host has less and less to write. Only a new low counts, so that
/// other writers cannot hide a hang for ever.
#[derive(Default)]
struct Judge {
    is_hung: bool,
    /// The least that was unwritten while the destination was awaited, and the seconds since.
    lowest: Option<(u64, u64)>,
}

impl Judge {
    fn hang(
        &mut self,
        waits: &[(Call, u64)],
        unwritten_kib: impl FnOnce() -> Option<u64>,
    ) -> Option<String> {
        let is_awaited = waits.iter().any(|&(call, idle)| call.end == End::Destination && idle > 0);
        self.lowest = match (is_awaited.then(unwritten_kib).flatten(), self.lowest) {
            (Some(now), Some((low, age))) if now + FLUSH_STEP_KIB > low || self.is_hung => {
                Some((low, age + 1))
            }
            (Some(now), Some(_)) => Some((now, 0)),
            (now, _) => now.map(|now| (now, 1)),
        };
        let is_overdue = |&&(call, idle): &&(Call, u64)| {
            let flush = self.lowest.filter(|_| call.end == End::Destination);
            flush.map_or(idle, |(_, age)| age.min(idle)) >= call.limit_seconds
        };
        let longest = waits.iter().filter(is_overdue).max_by_key(|(_, idle)| idle);
        self.is_hung = longest.is_some();
        longest.map(|&(call, idle)| call.describe(idle))
    }
}

/// How much of this host's page cache has yet to reach its disks.
fn unwritten_kib() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let field = |name| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        value.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    Some(field("Dirty:")? + field("Writeback:")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLUSH: Call = Call { end: End::Destination, name: "sync", limit_seconds: SLOW_SECONDS };
    const LOOKUP: Call = Call { end: End::Source, name: "lookup", limit_seconds: QUICK_SECONDS };

    /// The seconds, out of 300, in which a call that never returns is reported.
    fn reported(call: Call, unwritten_mib: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
        let (mut judge, kib) = (Judge::default(), |at| unwritten_mib(at).map(|mib| mib << 10));
        (0..300).filter(|&at| judge.hang(&[(call, at)], || kib(at)).is_some()).collect()
    }

    #[test]
    fn a_long_flush_is_no_hang_while_the_disk_takes_data() {
        assert_eq!(reported(FLUSH, |at| Some(1000 - at)), [0; 0]);
        assert_eq!(reported(FLUSH, |at| Some(1000 - at.min(100))), Vec::from_iter(160..300));
        assert_eq!(reported(FLUSH, |_| None), Vec::from_iter(60..300));
    }

    #[test]
    fn other_writers_neither_hide_a_hang_nor_clear_it() {
        assert_eq!(reported(FLUSH, |at| Some(500 + (at + 1) % 2 * 50)), Vec::from_iter(60..300));
        assert_eq!(reported(FLUSH, |at| Some(500 - at / 100)), Vec::from_iter(60..300));
        assert_eq!(reported(LOOKUP, |at| Some(1000 - at)), Vec::from_iter(7..300));
    }

    #[test]
    fn the_longest_overdue_wait_is_described() {
        let hang = Judge::default().hang(&[(LOOKUP, 11), (FLUSH, 30), (LOOKUP, 12)], || None);
        assert_eq!(hang.unwrap(), "the source has not answered `lookup` for 12 s");
    }

    #[test]
    fn this_host_tells_how_much_is_unwritten() {
        assert!(unwritten_kib().is_some());
    }
}
