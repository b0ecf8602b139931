//! x
pub mod format;
pub mod journal;
