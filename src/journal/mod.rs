//! Finding changelogs, putting them in time order, and reading them, finished or live.
//!
//! A [`Journal`] is a stream of [`Event`]s: [`Piece`]s of log that parse independently of one
//! another, and [`Finding`]s about what is missing or wrong.
//!
//! ```
//! use bricklog::journal::{Event, Journal, TimeRange};
//!
//! let (mut records, mut findings) = (0, Vec::new());
//! for event in Journal::open(&["testdata/save/brick-1"], TimeRange::default())?.events() {
//!     match event? {
//!         Event::Piece(piece) => findings.extend(piece.parse(|_| records += 1)),
//!         Event::Finding(finding) => findings.push(finding),
//!         _ => {}
//!     }
//! }
//! assert_eq!((records, findings.len()), (16, 0));
//! # Ok::<(), bricklog::journal::JournalError>(())
//! ```

mod archive;
mod choice;
mod clock;
mod content;
mod discover;
mod error;
#[cfg(feature = "sync")]
mod failed_writes;
mod finding;
mod follow;
mod history;
mod index;
mod layout;
mod overwrite;
#[cfg(feature = "sync")]
mod owned_piece;
mod packing;
mod parallel;
mod piece;
mod pipe;
mod range;
mod reader;
mod recorded;
mod tail;
mod timeline;

pub use clock::Utc;
#[cfg(feature = "sync")]
pub(crate) use clock::now;
pub use error::JournalError;
pub use finding::{Finding, Gap, GapCause, Note, NoteKind};
#[cfg(feature = "sync")]
pub(crate) use follow::IDLE_TICK;
pub use follow::{Follower, Live};
pub use history::History;
#[cfg(feature = "sync")]
pub(crate) use layout::open_changelog;
#[cfg(feature = "sync")]
pub(crate) use owned_piece::OwnedPiece;
pub use packing::MAX_UNPACKED_BYTES;
#[cfg(feature = "cli")]
pub(crate) use packing::decompressed;
pub(crate) use parallel::{map_in_order, pieces_in_flight};
pub use piece::{Origin, Piece};
pub use range::TimeRange;
pub use reader::Journal;
pub use tail::{Backlog, Tail, TailEvent};
pub use timeline::Position;

pub(crate) type EventStream = Box<dyn Iterator<Item = Result<Event, JournalError>> + Send>;

/// One step through a journal.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Some records.
    Piece(Piece),
    /// Something that the reader should know.
    Finding(Finding),
    /// A live journal or a pipe has nothing more for now. This repeats a few times a second while it
    /// is idle.
    CaughtUp,
}
