//! What another process can ask of a state's one writer. A request is a file, removed once it is done.

use crate::mirror::pending::Task;

pub(crate) enum Request {
    /// Try the parked items again.
    Retry,
    /// Read these names and inodes again, whatever the index says of them.
    Repair(Vec<Task>),
    /// Release the brake, and let the removals that wait for it go.
    Allow,
}
