//! Looking at changelogs without changing anything.
//!
//! ```
//! use bricklog::format::RecordKind;
//! use bricklog::inspect::{Filter, dump};
//! use bricklog::journal::{Journal, TimeRange};
//! use bricklog::sinks::LineFormat;
//!
//! let events = Journal::open(&["testdata/save"], TimeRange::default())?.events();
//! let (mut filter, mut text) = (Filter::default(), Vec::new());
//! filter.kinds.push(RecordKind::Data);
//! dump(events, &filter, &LineFormat::Gluster.writer(), &mut text, |it| eprintln!("{it}"))?;
//! assert!(text.starts_with(b"D "));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Public only for the project's own tests.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod changes;
mod check;
mod dump;
#[cfg(feature = "cli")]
pub(crate) mod file_history;
mod filter;
#[cfg(feature = "cli")]
pub(crate) mod stats;
#[cfg(feature = "cli")]
pub(crate) mod unsynced;

pub use check::{Census, Report, check};
#[cfg(feature = "cli")]
pub(crate) use dump::dump_chosen;
pub use dump::{DumpError, dump, dump_with_paths};
pub use filter::Filter;
