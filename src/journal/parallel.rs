//! Working in parallel and delivering in order.

use std::num::NonZeroUsize;

use crossbeam_channel::bounded;

/// Runs `work` on each of `inputs` on rayon's threads, and hands the results to `deliver` in order
/// on the calling thread. About `in_flight` results exist at a time. The first error ends it.
///
/// `inputs` is read on a thread of its own, so results are delivered even while it blocks. Do not
/// call this from one of rayon's threads: it would wait for work that may need that thread.
pub fn map_in_order<I: Send, O: Send, E>(
    mut inputs: impl Iterator<Item = I> + Send,
    in_flight: NonZeroUsize,
    work: impl Fn(I) -> O + Sync,
    mut deliver: impl FnMut(O) -> Result<(), E>,
) -> Result<(), E> {
    let (order, ordered) = bounded(in_flight.get() - 1);
    let (work, unread) = (&work, &mut inputs);
    let read = move || {
        rayon::in_place_scope_fifo(|pool| {
            for input in unread {
                let (result, slot) = bounded(1);
                if order.send(slot).is_err() {
                    break;
                }
                pool.spawn_fifo(move |_| drop(result.send(work(input))));
            }
        });
    };
    let delivered = std::thread::scope(|threads| {
        std::thread::Builder::new().spawn_scoped(threads, read).ok()?;
        // A slot stays empty only if its work panicked, and the scope then passes that on.
        Some(ordered.into_iter().map_while(|slot| slot.recv().ok()).try_for_each(&mut deliver))
    });
    // There was no memory for another thread.
    delivered.unwrap_or_else(|| inputs.map(work).try_for_each(deliver))
}

/// Enough pieces to keep every thread busy while one result is being delivered.
pub(crate) fn pieces_in_flight() -> NonZeroUsize {
    NonZeroUsize::MIN.saturating_add((rayon::current_num_threads() * 4).min(32))
}
