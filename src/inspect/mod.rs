//! Looking at changelogs without changing anything.

mod check;
mod dump;
mod filter;
mod time;

use std::num::NonZeroUsize;

pub use check::{Census, Report, check};
pub use dump::{DumpError, dump};
pub use filter::{Filter, GlobError, NameGlob};
pub use time::{TimeError, parse_time};

/// Enough pieces to keep every thread busy while one result is being delivered.
fn pieces_in_flight() -> NonZeroUsize {
    NonZeroUsize::MIN.saturating_add((rayon::current_num_threads() * 4).min(32))
}
