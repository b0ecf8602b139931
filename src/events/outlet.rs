//! The seam to whatever carries events.

use std::io;

use serde::{Deserialize, Serialize};

/// One event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event<'a> {
    /// No other event has this, and it is the same each time that this one is published.
    pub id: &'a str,
    /// A JSON object, with no line end.
    pub json: &'a [u8],
}

impl<'a> Event<'a> {
    /// An event to try an outlet with.
    pub fn new(id: &'a str, json: &'a [u8]) -> Self {
        Event { id, json }
    }
}

/// How far an outlet has got, in its own terms. It is stored with the progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Such as a file's length.
    pub position: u64,
    /// Whatever tells this file or stream from another of its name.
    pub check: u64,
}

/// What an outlet has found when it is taken up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resumed {
    /// Where it stands now.
    pub receipt: Receipt,
    /// Whether it has lost events that it had acknowledged. That is published as a gap.
    pub has_lost: bool,
}

impl Resumed {
    /// An outlet that stands at `receipt`.
    pub fn new(receipt: Receipt, has_lost: bool) -> Self {
        Resumed { receipt, has_lost }
    }
}

/// A durable, ordered carrier of events. An error pauses the worker, which then opens it again.
///
/// At the start, an error of the kind `NotConnected` pauses it too, and any other refuses it.
///
/// ```
/// use std::io::{self, Write};
/// use bricklog::events::{Event, Outlet, Receipt, Resumed};
///
/// /// Prints each event at least once.
/// struct Printer;
///
/// impl Outlet for Printer {
///     fn is_taken(&self) -> io::Result<bool> {
///         Ok(false)
///     }
///
///     fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
///         Ok(Resumed::new(last.unwrap_or_default(), false))
///     }
///
///     fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt> {
///         for event in events {
///             io::stdout().write_all(&[event.json, b"\n"].concat())?;
///         }
///         Ok(Receipt::default())
///     }
///
///     fn probe(&self) -> io::Result<()> {
///         Ok(())
///     }
/// }
///
/// let resumed = Printer.resume(None)?;
/// assert_eq!(Printer.publish(&[Event::new("1", b"{}")])?, resumed.receipt);
/// # Ok::<(), io::Error>(())
/// ```
pub trait Outlet: Send + Sync {
    /// Whether it holds something that a new stream should not be added to. It changes nothing.
    fn is_taken(&self) -> io::Result<bool>;

    /// Readies it to go on from `last`, the receipt that was stored; with none, from where it
    /// stands. What came after `last` is about to be published again.
    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed>;

    /// Returns once all of `events` are durable, in their order.
    fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt>;

    /// Publishes the first of `events`, at least one if there is any, and returns how many.
    ///
    /// This is what the worker calls, and by default it publishes all. A slow outlet returns after
    /// a while instead, so that the worker can store its progress, show its status and stop.
    fn publish_some(&self, events: &[Event<'_>]) -> io::Result<(usize, Receipt)> {
        self.publish(events).map(|receipt| (events.len(), receipt))
    }

    /// Fails while it is out of reach. It is called a few times a second.
    fn probe(&self) -> io::Result<()>;
}
