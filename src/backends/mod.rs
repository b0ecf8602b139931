//! The sources and destinations that come with bricklog.

mod address;
mod content;
mod directory;
mod georep;
mod glusterd;
mod mount;
mod posix;
mod remote;
mod secondary;
mod volume;

pub use address::{AddressError, Login, Target, VolumeName};
pub use directory::Directory;
pub use remote::{Allowed, RemoteDestination, Ssh, serve, serve_stdio};
pub use secondary::GlusterDestination;
pub use volume::GlusterSource;
pub(crate) use volume::Pair;
