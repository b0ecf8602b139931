//! The sources, destinations and outlets that come with bricklog.

// Each folder uses only those before it: `gluster`, `destinations`, `outlets`, `remote`, `sources`.
mod address;
mod deadline;
mod destinations;
pub(crate) mod gluster;
mod outlets;
mod posix;
mod remote;
pub(crate) mod sources;
mod target;

pub use address::{AddressError, BucketPath, Login, Subject, VolumeName};
#[cfg(test)]
pub(crate) use destinations::custody::{Fence, OwnFiles};
pub use destinations::directory::Directory;
#[cfg(feature = "s3")]
pub use destinations::s3::S3Destination;
pub use destinations::secondary::GlusterDestination;
pub(crate) use destinations::undo::with_undo;
pub use outlets::jsonl::JsonlFile;
#[cfg(feature = "nats")]
pub use outlets::nats::NatsSubject;
#[cfg(feature = "cli")]
pub(crate) use remote::serve_stdio;
pub use remote::{Allowed, RemoteDestination, Ssh, serve};
pub use sources::volume::GlusterSource;
pub(crate) use sources::volume::Pair;
pub(crate) use target::Opened;
pub use target::Target;

/// The first of these environment variables that is not empty.
#[cfg(any(feature = "nats", feature = "s3"))]
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}
