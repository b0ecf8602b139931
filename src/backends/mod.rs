//! The sources and destinations that come with bricklog.

mod bricks;
mod directory;
mod glusterd;
mod posix;

pub use bricks::Bricks;
pub use directory::Directory;
