//! The sync worker: it reads the bricks' logs, drives the [`mirror`](crate::mirror) or a stream of
//! [`events`](crate::events), and stores its progress.
//! Other processes see it through its [`StateFolder`].
//!
//! ```no_run
//! use bricklog::worker::{Primary, Settings, Worker};
//!
//! let volume = Primary::Volume("data".parse().unwrap());
//! let settings = Settings::new(volume, "/backup/data", "/var/lib/bricklog/data");
//! let stop = settings.stop.clone();
//! let worker = std::thread::spawn(move || Worker::new(settings)?.run());
//! stop.request();
//! worker.join().unwrap()?;
//! # Ok::<(), bricklog::worker::SyncError>(())
//! ```

mod admit;
mod bookmark;
mod checkpoints;
mod connect;
mod controls;
mod coverage;
mod doctor;
mod error;
mod establish;
mod folder;
mod gaps;
mod handover;
mod headway;
mod identity;
mod logs;
#[cfg(feature = "metrics")]
mod metrics;
mod mirroring;
mod progress;
mod recovery_point;
mod redo;
mod removals;
mod reporter;
mod request;
mod revision;
mod run;
mod session;
mod settings;
mod snapshot;
mod status;
mod streaming;
mod submit;
mod succession;
mod v1;
mod verify;
mod watchdog;

pub use controls::Controls;
pub use doctor::{Check, Verdict, doctor};
pub use error::SyncError;
pub use folder::StateFolder;
pub use headway::{Headway, Job};
#[cfg(feature = "metrics")]
pub use metrics::MetricsServer;
pub use removals::Removals;
pub use run::{Outcome, Worker};
pub use settings::{Primary, Settings};
#[cfg(feature = "cli")]
pub(crate) use settings::{inner_path, resolve};
pub use snapshot::{Failure, Totals, Walk};
pub use status::{BrickStatus, Obstacle, Phase, Status};
pub use verify::{Observer, Verified, VerifyOptions, dry_run, verify, verify_with};
