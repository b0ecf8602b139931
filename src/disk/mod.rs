//! Local files, for the layers that look at bricks or keep something.

pub mod brick;
#[cfg(feature = "sync")]
mod durable;
mod handle;
mod stat;

#[cfg(feature = "cli")]
pub use durable::rename_durably;
#[cfg(feature = "sync")]
pub use durable::replace_durably;
#[cfg(feature = "sync")]
pub use handle::plain;
pub use handle::{Handle, if_there};
pub use stat::{Stat, stat_at};
