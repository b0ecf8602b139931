//! Local files, for the layers that look at bricks or keep something.

pub mod brick;
mod durable;
mod handle;

pub use durable::{rename_durably, replace_durably};
pub use handle::{Handle, if_there, plain, stat_at};
