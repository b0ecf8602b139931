//! Gathering the facts for the planner, many calls at once. Nothing here changes the destination.

pub(super) mod destination;
pub(super) mod originals;
pub(super) mod source;
