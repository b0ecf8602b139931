//! The worker's clock and threads. Everything runs on the test's one thread, in an order that the
//! seed decides, so a seed always tells the same story.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::world::World;
use crate::mirror::runtime::{Background, CopyJob, CopyResult, Runtime};
use crate::mirror::undo::Clock;

#[derive(Default)]
pub struct Scheduler {
    pub now_ms: u64,
    /// While this holds, long copies may begin, and none ends.
    pub holds_copies: bool,
    waiting: Vec<CopyJob>,
    /// Copies that have been made, and that the worker has not yet heard of.
    made: Vec<CopyResult>,
    /// The stamps of those that it has heard of. They are whole, whatever their names say.
    pub reported: BTreeSet<u128>,
}

impl Scheduler {
    pub fn has_waiting_jobs(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl World {
    /// Makes some of the long copies that are waiting, in any order.
    fn run_copies(&self, one_in: u8) {
        loop {
            let mut state = self.state();
            let count = state.scheduler.waiting.len();
            if count == 0 || state.rng.u8(..one_in) > 0 {
                return;
            }
            let chosen = state.rng.usize(..count);
            let job = state.scheduler.waiting.swap_remove(chosen);
            drop(state);
            let result = job();
            self.state().scheduler.made.push(result);
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("World")
    }
}

impl Runtime for World {
    fn now_ms(&self) -> u64 {
        let scheduler = &mut self.state().scheduler;
        scheduler.now_ms += 1;
        scheduler.now_ms
    }

    fn clock(&self) -> Clock {
        let wall_ms = self.state().volume.clock * 1000;
        Clock { wall_ms, boot: 1, uptime_ms: wall_ms }
    }

    fn sleep(&self, time: Duration) {
        self.state().scheduler.now_ms += time.as_millis() as u64;
    }

    fn run_all(&self, _: usize, mut numbers: Vec<usize>, work: &(dyn Fn(usize) + Sync)) {
        self.state().rng.shuffle(&mut numbers);
        for number in numbers {
            self.run_copies(10);
            work(number);
        }
    }

    fn background(&self, _: usize) -> Box<dyn Background> {
        Box::new(Copier(self.clone()))
    }
}

struct Copier(World);

impl Background for Copier {
    fn start(&mut self, job: CopyJob) {
        self.0.state().scheduler.waiting.push(job);
    }

    fn ended(&mut self, _: Duration) -> Vec<CopyResult> {
        self.0.run_copies(2);
        let state = &mut *self.0.state();
        let is_held = state.scheduler.holds_copies;
        let ended = state.scheduler.made.extract_if(.., |_| !is_held && state.rng.u8(..3) > 0);
        let ended = Vec::from_iter(ended);
        let copies = ended.iter().filter_map(|(_, result)| result.as_ref().ok());
        state.scheduler.reported.extend(copies.map(|it| it.record.stamp.0));
        ended
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        let scheduler = &mut self.0.state().scheduler;
        scheduler.waiting.clear();
        scheduler.made.clear();
    }
}
