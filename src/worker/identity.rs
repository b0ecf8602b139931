//! What a state folder says that it is.

use std::ffi::OsString;

use uuid::Uuid;

use super::settings::{Primary, Settings};
use crate::backends::Ssh;

/// What a state belongs to, and the settings of its last worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub state: Uuid,
    pub volume: Uuid,
    /// Whether the database and the destination have been set up for it.
    pub is_established: bool,
    /// Its name, unless its bricks were listed.
    pub name: Option<String>,
    pub bricks: Vec<OsString>,
    pub to: OsString,
    pub takes_events: bool,
    pub has_own_ends: bool,
    pub ssh: Ssh,
    pub exclude: Vec<String>,
    pub ignore_deletes: bool,
}

impl Identity {
    /// A new one, not yet established.
    pub fn of(settings: &Settings, volume: Uuid) -> Self {
        let (name, bricks) = match &settings.primary {
            Primary::Volume(name) => (Some(name.to_string()), Vec::new()),
            Primary::Bricks(bricks) => (None, bricks.iter().map(Into::into).collect()),
        };
        Identity {
            state: Uuid::new_v4(),
            volume,
            is_established: false,
            name,
            bricks,
            to: settings.to.to_os_string(),
            takes_events: settings.takes_events(),
            has_own_ends: settings.own_ends.is_some(),
            ssh: settings.ssh.clone(),
            exclude: settings.exclude.clone(),
            ignore_deletes: settings.ignore_deletes,
        }
    }
}
