//! Carrying out the planner's steps, many at once, and keeping the index in step with each.

pub(super) mod copies;
pub(super) mod departures;
pub(super) mod directories;
mod moves;
mod nameless;
pub(super) mod names;
pub(super) mod removals;
