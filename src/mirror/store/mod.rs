//! What a worker remembers, in one redb file: the index, the pending work and single notes.

#[cfg(test)]
mod cases;
mod database;
mod error;
mod index;
mod table;
pub(crate) mod v1;

pub(crate) use database::Store;
pub(crate) use error::StoreError;
pub(crate) use table::{Note, seal, unseal};
