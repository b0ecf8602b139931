//! The worker's clock and threads. The simulation has its own, so that a seed always runs alike.

use std::fmt::Debug;
use std::io;
use std::num::NonZeroUsize;
use std::panic::RefUnwindSafe;
use std::sync::LazyLock;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use uuid::Uuid;

use super::model::Transferred;
use super::undo::Clock;
use crate::engine::Pool;

/// A long copy that has ended, and its inode.
pub(crate) type CopyResult = (Uuid, io::Result<Transferred>);
pub(crate) type CopyJob = Box<dyn FnOnce() -> CopyResult + Send>;

pub(crate) trait Runtime: Debug + Send + Sync + RefUnwindSafe {
    /// Milliseconds from any start. They never go back.
    fn now_ms(&self) -> u64;

    /// The clocks by which an undo log dates and ages what it keeps.
    fn clock(&self) -> Clock;

    fn sleep(&self, time: Duration);

    /// Calls `work` with each of `numbers`, on up to `threads` at once. They may end in any order.
    fn run_all(&self, threads: usize, numbers: Vec<usize>, work: &(dyn Fn(usize) + Sync));

    fn background(&self, threads: usize) -> Box<dyn Background>;
}

/// Runs copies beside the worker. Once it has been dropped, none is running.
pub(crate) trait Background: Send + Sync {
    fn start(&mut self, job: CopyJob);

    /// The copies that have ended. If there is none, it waits up to `patience` for one.
    fn ended(&mut self, patience: Duration) -> Vec<CopyResult>;
}

/// The operating system's clock and threads.
#[derive(Debug)]
pub(crate) struct System;

impl Runtime for System {
    fn now_ms(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        1 + START.elapsed().as_millis() as u64
    }

    fn clock(&self) -> Clock {
        // Where the kernel does not tell, each process passes for a boot of its own.
        static BOOT: LazyLock<Uuid> = LazyLock::new(|| {
            let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
            text.ok().and_then(|it| it.trim().parse().ok()).unwrap_or_else(Uuid::new_v4)
        });
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        Clock {
            wall_ms: jiff::Timestamp::now().as_millisecond().unsigned_abs(),
            boot: BOOT.as_u128(),
            uptime_ms: uptime.tv_sec as u64 * 1000 + uptime.tv_nsec as u64 / 1_000_000,
        }
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }

    fn run_all(&self, threads: usize, numbers: Vec<usize>, work: &(dyn Fn(usize) + Sync)) {
        match NonZeroUsize::new(threads).filter(|threads| threads.get() > 1) {
            Some(threads) => Pool::scope(threads, work, |pool| pool.run(numbers, drop)),
            None => numbers.into_iter().for_each(work),
        }
    }

    fn background(&self, threads: usize) -> Box<dyn Background> {
        // The worker takes no new batch while too many copies are unfinished, which bounds both.
        let ((queue, jobs), (results, ended)) = (unbounded::<CopyJob>(), unbounded());
        let spawn = |_| {
            let (jobs, results) = (jobs.clone(), results.clone());
            std::thread::spawn(move || jobs.iter().for_each(|job| drop(results.send(job()))))
        };
        Box::new(Threads { queue: Some(queue), ended, threads: (0..threads).map(spawn).collect() })
    }
}

struct Threads {
    queue: Option<Sender<CopyJob>>,
    ended: Receiver<CopyResult>,
    threads: Vec<JoinHandle<()>>,
}

impl Background for Threads {
    fn start(&mut self, job: CopyJob) {
        self.queue.as_ref().map(|queue| queue.send(job));
    }

    fn ended(&mut self, patience: Duration) -> Vec<CopyResult> {
        self.ended.recv_timeout(patience).into_iter().chain(self.ended.try_iter()).collect()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.queue = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
