//! Running work on threads.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crossbeam_channel::{Receiver, Sender, bounded, select};

/// Threads that all run one function, with bounded channels for its inputs and outputs.
pub(crate) struct Pool<I, O> {
    inputs: Sender<I>,
    outputs: Receiver<std::thread::Result<O>>,
}

impl<I: Send, O: Send> Pool<I, O> {
    /// Calls `body` with a pool that runs `work`. The threads end when `body` returns.
    pub fn scope<R>(
        threads: NonZeroUsize,
        work: impl Fn(I) -> O + Sync,
        body: impl FnOnce(&Self) -> R,
    ) -> R {
        let (inputs, queue) = bounded::<I>(threads.get() * 4);
        let (done, outputs) = bounded(threads.get() * 4);
        let span = tracing::Span::current();
        std::thread::scope(|scope| {
            for _ in 0..threads.get() {
                let (queue, done, work, span) = (queue.clone(), done.clone(), &work, &span);
                scope.spawn(move || {
                    let _entered = span.enter();
                    // A panic is handed to the caller, who would otherwise wait for ever.
                    let run = |input| catch_unwind(AssertUnwindSafe(|| work(input)));
                    queue.iter().try_for_each(|input| done.send(run(input))).ok();
                });
            }
            body(&Pool { inputs, outputs })
        })
    }

    /// Runs all of `inputs`, and passes each result to `collect` as soon as it is ready.
    pub fn run(&self, inputs: impl IntoIterator<Item = I>, mut collect: impl FnMut(O)) {
        let mut collect = |result: std::thread::Result<O>| {
            collect(result.unwrap_or_else(|panic| resume_unwind(panic)));
        };
        let mut running = 0usize;
        for input in inputs {
            running += 1;
            let mut input = Some(input);
            while let Some(unsent) = input.take() {
                select! {
                    send(self.inputs, unsent) -> _ => {}
                    recv(self.outputs) -> result => {
                        input = Some(unsent);
                        running -= 1;
                        result.into_iter().for_each(&mut collect);
                    }
                }
            }
        }
        self.outputs.iter().take(running).for_each(collect);
    }
}
