//! The sources and destinations that come with bricklog.

mod address;
mod directory;
mod glusterd;
mod mount;
mod posix;
mod volume;

pub use address::{AddressError, VolumeName};
pub use directory::Directory;
pub use volume::GlusterSource;
