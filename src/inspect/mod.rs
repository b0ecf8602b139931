//! Looking at changelogs without changing anything.

pub mod changes;
mod check;
mod dump;
mod filter;
pub(crate) mod life;
pub(crate) mod stats;
mod time;

pub use check::{Census, Report, check};
pub use dump::{DumpError, dump, dump_with_paths};
pub use filter::{Filter, GlobError, NameGlob};
pub use time::{TimeError, parse_time};
