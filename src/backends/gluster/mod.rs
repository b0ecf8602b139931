//! What GlusterFS keeps on this host: bricks, glusterd's store, mounts and gsyncd's marks.

pub(crate) mod brick;
pub(crate) mod census;
mod dead_man;
pub(super) mod georep;
pub(crate) mod glusterd;
pub(super) mod mount;
mod mount_process;
pub(super) mod options;
mod subprocess;
