//! The sources, destinations and outlets that come with bricklog.

mod abilities;
mod address;
mod brick;
mod content;
mod directory;
mod georep;
mod glusterd;
mod jsonl;
mod mount;
#[cfg(feature = "nats")]
mod nats;
mod options;
mod posix;
mod remote;
#[cfg(feature = "s3")]
mod s3;
mod secondary;
mod target;
mod volume;

pub use address::{AddressError, BucketPath, Login, Subject, VolumeName};
pub use directory::Directory;
pub use jsonl::JsonlFile;
#[cfg(feature = "nats")]
pub use nats::NatsSubject;
pub(crate) use remote::serve_stdio;
pub use remote::{Allowed, RemoteDestination, Ssh, serve};
#[cfg(feature = "s3")]
pub use s3::S3Destination;
pub use secondary::GlusterDestination;
pub(crate) use target::Opened;
pub use target::Target;
pub use volume::GlusterSource;
pub(crate) use volume::Pair;

/// The first of these environment variables that is not empty.
#[cfg(any(feature = "nats", feature = "s3"))]
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}
