//! Keeping track of blocking calls, so that another thread can tell when one of them hangs.
//!
//! A call reads no clock. The observer calls [`Calls::tick`] once a second, and counts the ticks in
//! which the call's thread has made no [`progress`]. So a long copy is not taken for a hang, and
//! neither is the time for which this whole process was suspended.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_secs(1);
/// Hundreds of threads make calls at once, and would queue for a single lock.
const SHARDS: usize = 32;

struct Caller {
    shard: usize,
    steps: AtomicU64,
}

thread_local! {
    static CALLER: Arc<Caller> = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        let shard = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS;
        Arc::new(Caller { shard, steps: 0.into() })
    };
}

/// Says that the calls that this thread is in are getting somewhere. Call it in a loop that can
/// rightly take minutes. The end of a nested call counts too.
pub(crate) fn progress() {
    CALLER.try_with(|caller| caller.steps.fetch_add(1, Ordering::Relaxed)).ok();
}

/// The calls that are under way, each with a label of the observer's choice.
pub(crate) struct Calls<L>([Mutex<Vec<Running<L>>>; SHARDS]);

struct Running<L> {
    label: L,
    caller: Arc<Caller>,
    /// The caller's steps at the last tick, if the call had begun by then.
    seen_steps: Option<u64>,
    idle_seconds: u64,
}

/// Ends a call, also if it panics.
struct Ending<'a, L>(&'a Calls<L>, &'a Arc<Caller>);

impl<L> Drop for Ending<'_, L> {
    fn drop(&mut self) {
        let Ending(calls, caller) = *self;
        caller.steps.fetch_add(1, Ordering::Relaxed);
        let mut shard = calls.shard(caller.shard);
        if let Some(innermost) = shard.iter().rposition(|it| Arc::ptr_eq(&it.caller, caller)) {
            shard.remove(innermost);
        }
    }
}

impl<L> Calls<L> {
    pub fn new() -> Self {
        Calls([const { Mutex::new(Vec::new()) }; SHARDS])
    }

    fn shard(&self, number: usize) -> MutexGuard<'_, Vec<Running<L>>> {
        self.0[number].lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn during<T>(&self, label: L, call: impl FnOnce() -> T) -> T {
        // A destructor can make a call while its thread ends.
        let Ok(caller) = CALLER.try_with(Arc::clone) else { return call() };
        let running = Running { label, caller: caller.clone(), seen_steps: None, idle_seconds: 0 };
        self.shard(caller.shard).push(running);
        let _ending = Ending(self, &caller);
        call()
    }
}

impl<L: Copy> Calls<L> {
    /// Each thread's innermost call, and for how many seconds it has made no progress. The outer
    /// ones only wait for it: a write that waits for its source is not the destination's fault.
    pub fn tick(&self) -> Vec<(L, u64)> {
        let mut waits = Vec::new();
        for number in 0..SHARDS {
            let mut shard = self.shard(number);
            let mut rest = &mut shard[..];
            while let [call, later @ ..] = rest {
                let steps = Some(call.caller.steps.load(Ordering::Relaxed));
                call.idle_seconds =
                    if steps == call.seen_steps { call.idle_seconds + 1 } else { 0 };
                call.seen_steps = steps;
                if !later.iter().any(|inner| Arc::ptr_eq(&inner.caller, &call.caller)) {
                    waits.push((call.label, call.idle_seconds));
                }
                rest = later;
            }
        }
        waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_innermost_call_waits_and_progress_starts_its_count_again() {
        let calls = Calls::new();
        calls.during("write", || {
            assert_eq!([calls.tick(), calls.tick()], [[("write", 0)], [("write", 1)]]);
            calls.during("read", || {
                assert_eq!([calls.tick(), calls.tick()], [[("read", 0)], [("read", 1)]]);
            });
            assert_eq!([calls.tick(), calls.tick()], [[("write", 0)], [("write", 1)]]);
            progress();
            assert_eq!(calls.tick(), [("write", 0)]);
        });
        assert_eq!(calls.tick(), []);
    }

    #[test]
    fn one_threads_progress_does_not_hide_anothers_hang() {
        let calls = Calls::new();
        calls.during("hung", || {
            for seconds in 0..3 {
                std::thread::scope(|scope| drop(scope.spawn(|| calls.during("busy", progress))));
                assert_eq!(calls.tick(), [("hung", seconds)]);
            }
        });
    }

    #[test]
    fn a_call_that_panics_has_ended() {
        let calls = Calls::new();
        std::panic::catch_unwind(|| calls.during((), || panic!("on purpose"))).unwrap_err();
        assert_eq!(calls.tick(), []);
    }
}
