//! An operation that can outlive its batch.

use std::sync::Arc;

use super::Operation;
use crate::atlas::Paths;
use crate::format::OwnedRecord;
use crate::journal::Origin;

/// An [`Operation`] that borrows nothing, so that it can cross a channel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct OwnedOperation {
    /// What to do.
    pub record: OwnedRecord,
    /// The file of that record.
    pub origin: Arc<Origin>,
    /// Its paths, if they were asked for.
    pub paths: Option<Paths>,
}

impl From<&Operation<'_>> for OwnedOperation {
    fn from(&Operation { record, origin, paths }: &Operation<'_>) -> Self {
        OwnedOperation { record: record.into(), origin: origin.clone(), paths: paths.cloned() }
    }
}

impl From<Operation<'_>> for OwnedOperation {
    fn from(operation: Operation<'_>) -> Self {
        (&operation).into()
    }
}

impl OwnedOperation {
    /// Borrows it, as a sink takes it.
    pub fn as_operation(&self) -> Operation<'_> {
        let OwnedOperation { record, origin, paths } = self;
        Operation { record: record.as_record(), origin, paths: paths.as_ref() }
    }
}
