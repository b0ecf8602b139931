//! Making a copy of changelogs that can be shared, and deleting those that nobody needs.

mod consumers;
mod marks;
mod prune;
mod scrub;

pub use consumers::{GLUSTERFIND_SESSIONS, Hold, gluster_holds};
pub use marks::{Mark, marks};
pub use prune::{Amount, PruneError, Pruning};
pub use scrub::scrub;
