//! Sinks that are made of a closure, of a pointer to a sink, or of two sinks.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;

use super::{Cursor, ErrorClass, Operation, Ordered, Sink, SinkError, View};
use crate::journal::Finding;

type Item<'a, S> = <<S as Sink>::View as View>::Item<'a>;

macro_rules! sink_for_pointers {
    ($($pointer:ty: $bound:path),*) => {$(
        impl<S: Sink + $bound + ?Sized> Sink for $pointer {
            type View = S::View;

            fn apply(&self, item: &Item<'_, S>) -> Result<(), SinkError> {
                (**self).apply(item)
            }

            fn concurrency(&self) -> NonZeroUsize {
                (**self).concurrency()
            }

            fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
                (**self).finding(finding)
            }

            fn park(&self, item: &Item<'_, S>, why: SinkError) -> Result<(), SinkError> {
                (**self).park(item, why)
            }

            fn begin_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
                (**self).begin_at(cursor)
            }

            fn commit(&self) -> Result<(), SinkError> {
                (**self).commit()
            }

            fn commit_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
                (**self).commit_at(cursor)
            }
        }
    )*};
}

sink_for_pointers!(&S: Sync, Box<S>: Sync, Arc<S>: Send);

/// The sink that [`sink_fn`] makes.
#[derive(Clone, Copy, Debug)]
pub struct SinkFn<F> {
    apply: F,
    concurrency: NonZeroUsize,
}

/// A sink that calls `apply` with each operation, and logs findings as warnings.
///
/// A closure cannot be a sink by itself: Rust would take `&closure` for two of them.
pub fn sink_fn<F: Fn(&Operation<'_>) -> Result<(), SinkError> + Sync>(apply: F) -> SinkFn<F> {
    SinkFn { apply, concurrency: NonZeroUsize::MIN }
}

impl<F> SinkFn<F> {
    /// Lets this many operations that do not conflict be applied at once.
    pub fn concurrently(self, concurrency: NonZeroUsize) -> Self {
        SinkFn { concurrency, ..self }
    }
}

impl<F: Fn(&Operation<'_>) -> Result<(), SinkError> + Sync> Sink for SinkFn<F> {
    type View = Ordered;

    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        (self.apply)(operation)
    }

    fn concurrency(&self) -> NonZeroUsize {
        self.concurrency
    }
}

/// Gives one replay to two sinks of the same view. For more, put a `Tee` in a `Tee`.
///
/// A call that one of them fails is repeated only for that one. The second commits only after the
/// first, so after a crash resume from the second's cursor. The first may then see a batch again.
#[derive(Debug)]
pub struct Tee<A, B> {
    first: A,
    second: B,
    /// The calls that are to be repeated, and which of the two sinks still lack each.
    failed: Mutex<HashMap<String, [bool; 2]>>,
}

impl<A: Sink, B: Sink<View = A::View>> Tee<A, B> {
    /// A sink that passes each call to `first`, and then to `second`.
    pub fn new(first: A, second: B) -> Self {
        Tee { first, second, failed: Mutex::default() }
    }

    /// Gives the sinks back.
    pub fn into_inner(self) -> (A, B) {
        (self.first, self.second)
    }

    /// Which of the sinks are to get a call. `name` is worked out only after a failure.
    fn lacking(&self, name: impl Fn() -> String) -> [bool; 2] {
        let mut failed = self.failed.lock().unwrap_or_else(PoisonError::into_inner);
        if failed.is_empty() { [true; 2] } else { failed.remove(&name()).unwrap_or([true; 2]) }
    }

    fn note_lacking(&self, name: String, lacking: [bool; 2]) {
        self.failed.lock().unwrap_or_else(PoisonError::into_inner).insert(name, lacking);
    }

    /// Makes a call that the second sink must not get before the first has taken it.
    fn in_turn(
        &self,
        name: impl Fn() -> String,
        first: impl FnOnce(&A) -> Result<(), SinkError>,
        second: impl FnOnce(&B) -> Result<(), SinkError>,
    ) -> Result<(), SinkError> {
        if self.lacking(&name)[0] {
            first(&self.first).or_else(unless_superseded)?;
        }
        let result = second(&self.second).or_else(unless_superseded);
        result.inspect_err(|_| self.note_lacking(name(), [false, true]))
    }
}

fn unless_superseded(error: SinkError) -> Result<(), SinkError> {
    if error.class == ErrorClass::Superseded { Ok(()) } else { Err(error) }
}

impl<A: Sink, B: Sink<View = A::View>> Sink for Tee<A, B> {
    type View = A::View;

    fn apply(&self, item: &Item<'_, A>) -> Result<(), SinkError> {
        let name = || A::View::describe(item);
        let [to_first, to_second] = self.lacking(name);
        let first =
            if to_first { self.first.apply(item).or_else(unless_superseded) } else { Ok(()) };
        let second =
            if to_second { self.second.apply(item).or_else(unless_superseded) } else { Ok(()) };
        let lacking = [first.is_err(), second.is_err()];
        // While either may yet succeed, the item must be tried again, and not be parked for both.
        let errors = first.err().into_iter().chain(second.err());
        let Some(error) =
            errors.min_by_key(|it| (it.class == ErrorClass::Item, it.class != ErrorClass::Whole))
        else {
            return Ok(());
        };
        self.note_lacking(name(), lacking);
        Err(error)
    }

    fn concurrency(&self) -> NonZeroUsize {
        self.first.concurrency().min(self.second.concurrency())
    }

    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        self.in_turn(|| finding.to_string(), |it| it.finding(finding), |it| it.finding(finding))
    }

    fn park(&self, item: &Item<'_, A>, why: SinkError) -> Result<(), SinkError> {
        match self.lacking(|| A::View::describe(item)) {
            [true, true] => {
                let same = SinkError::new(why.class, why.to_string());
                self.first.park(item, why).and_then(|()| self.second.park(item, same))
            }
            [true, false] => self.first.park(item, why),
            [false, _] => self.second.park(item, why),
        }
    }

    fn begin_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        self.in_turn(|| "begin".into(), |it| it.begin_at(cursor), |it| it.begin_at(cursor))
    }

    fn commit(&self) -> Result<(), SinkError> {
        self.in_turn(|| "commit".into(), A::commit, B::commit)
    }

    fn commit_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        self.in_turn(|| "commit".into(), |it| it.commit_at(cursor), |it| it.commit_at(cursor))
    }
}
