//! Checking that a volume, a destination and a state belong together, before anything is changed.

use std::time::Duration;

use uuid::Uuid;

use super::error::SyncError;
use super::folder::{
    DATABASE, FAILURES, HEADWAY, IDENTITY, REMOVALS, SCOPE, SNAPSHOT, SUBDIR, StateFolder,
};
use super::identity::Identity;
use super::settings::Settings;
use crate::backends::Pair;
use crate::events::Outlet;
use crate::format::Escaped;
use crate::journal::open_changelog;
use crate::mirror::undo::Call;
use crate::mirror::{Ends, Source, Tenancy};

/// Each subtree passes for a volume of its own.
fn or_subdir(settings: &Settings) -> &'static str {
    let had_one =
        StateFolder::new(&settings.state).read(SUBDIR).is_ok_and(|it| it.flatten().is_some());
    if had_one || settings.subdir.is_some() { ", or of another --subdir" } else { "" }
}

/// What the folder says that it is, if that fits the volume.
pub(super) fn stored_identity(
    settings: &Settings,
    volume: Uuid,
) -> Result<Option<Identity>, SyncError> {
    let identity: Option<Identity> = match StateFolder::new(&settings.state).read(IDENTITY) {
        Err(SyncError::Corrupt { .. }) if settings.adopt => None,
        identity => identity?,
    };
    if let Some(other) = identity.as_ref().filter(|it| it.is_established && it.volume != volume) {
        let why = format!(
            "the state is of another volume{} ({}); these bricks are of {volume}",
            or_subdir(settings),
            other.volume
        );
        return Err(SyncError::refused(&settings.state, why));
    }
    if identity.is_none() && !settings.adopt {
        let mut ours =
            [SNAPSHOT.0, FAILURES.0, DATABASE, SCOPE.0, REMOVALS.0, HEADWAY.0].into_iter();
        if let Some(name) = ours.find(|name| settings.state.join(name).symlink_metadata().is_ok()) {
            let why = format!(
                "it is no state, or a corrupt one, and its `{name}` would be overwritten; give another folder, or --adopt"
            );
            return Err(SyncError::refused(&settings.state, why));
        }
    }
    let established = identity.as_ref().filter(|it| it.is_established);
    if let Some(other) = established.filter(|it| it.takes_events != settings.takes_events()) {
        let why = format!(
            "it is the state of {}; give another folder",
            Escaped(other.to.as_encoded_bytes())
        );
        return Err(SyncError::refused(&settings.state, why));
    }
    Ok(identity)
}

/// Like [`admit`], for a stream of events.
pub(super) fn admit_stream(
    settings: &Settings,
    source: &dyn Source,
    outlet: &dyn Outlet,
) -> Result<Option<Identity>, SyncError> {
    let identity = stored_identity(settings, source.volume())?.filter(|it| it.is_established);
    let is_taken = outlet.is_taken().map_err(SyncError::of_destination)?;
    let why = match &identity {
        _ if settings.adopt => return Ok(identity),
        Some(identity) if identity.to != settings.to.to_os_string() => format!(
            "the state's events have so far gone to {}; give --adopt to send the rest here",
            Escaped(identity.to.as_encoded_bytes())
        ),
        None if is_taken => "it is not empty; give --adopt to add to it".into(),
        _ => return Ok(identity),
    };
    Err(SyncError::refused(&settings.to_shown(), why))
}

/// The identity to go on with, or `None` where a new state must be made. It changes nothing.
pub(super) fn admit(settings: &Settings, ends: &Ends) -> Result<Option<Identity>, SyncError> {
    let volume = ends.source.volume();
    let identity = stored_identity(settings, volume)?;
    let is_established = identity.as_ref().is_some_and(|identity| identity.is_established);
    let why = match ends.destination.tenancy().map_err(SyncError::of_destination)? {
        Tenancy::Mirror(owner) if owner.volume != volume => {
            let why = format!(
                "it is the mirror of another volume{} ({}); these bricks are of {volume}",
                or_subdir(settings),
                owner.volume
            );
            return Err(SyncError::refused(&settings.to_shown(), why));
        }
        Tenancy::Mirror(owner) if identity.as_ref().is_some_and(|it| it.state == owner.state) => {
            return Ok(identity);
        }
        // After a demotion, no state describes it.
        Tenancy::Mirror(owner) if settings.standby || owner.state.is_nil() => return Ok(None),
        _ if settings.failback => return Ok(None),
        Tenancy::Empty if !is_established => return Ok(None),
        _ if settings.adopt || (settings.resume_georep && !is_established) => return Ok(None),
        Tenancy::Empty => {
            "it is empty, but the state describes a mirror (is its file system mounted?); \
             give --adopt to fill it afresh"
        }
        Tenancy::Foreign => {
            "it is not empty, and is not a mirror; give --adopt to make it one, which keeps what \
             is already right and deletes what the volume lacks"
        }
        Tenancy::Mirror(_) => {
            "it is a mirror of this volume, but its state is lost or is in another folder, or a standby has taken over; give \
             --adopt to rebuild the state, which copies only what differs"
        }
    };
    Err(SyncError::refused(&settings.to_shown(), why))
}

/// Refuses to take over from a pair that was never there, which would delete what the volume lacks.
pub(super) fn require_marks(settings: &Settings, pair: Option<&Pair>) -> Result<(), SyncError> {
    let is_new = || !StateFolder::new(&settings.state).identity().is_ok_and(|it| it.is_established);
    match pair.filter(|_| !settings.adopt && is_new()).map(Pair::mark) {
        Some(Ok(None)) => Err(SyncError::refused(
            &settings.to_shown(),
            "the bricks have no marks of geo-replication to this volume, or its first sync never \
             ended; give --adopt too, which compares all of the content",
        )),
        marks => marks.transpose().map(drop).map_err(SyncError::unfit),
    }
}

/// Refuses a volume of which some part logs nothing.
pub(super) fn require_logs(source: &dyn Source) -> Result<(), SyncError> {
    // Switched off while the volume was stopped, it leaves its open file behind.
    let is_on = source.log_settings().is_none_or(|settings| settings.is_on);
    for set in source.replica_sets() {
        let is_logging = |brick: &&std::path::PathBuf| {
            // For an instant at each rollover there is no open file.
            is_on
                && (0..25).any(|attempt| {
                    std::thread::sleep(Duration::from_millis(attempt.min(1) * 20));
                    !brick.is_absolute() || open_changelog(brick).exists()
                })
        };
        let (logging, silent): (Vec<_>, Vec<_>) = set.bricks.iter().partition(is_logging);
        if let Some(brick) = silent.first().filter(|_| logging.len() < set.needed) {
            let name = source.name().unwrap_or("VOLUME".into());
            let why = format!(
                "the changelog is off; turn it on with `gluster volume set {name} changelog.changelog on`"
            );
            return Err(SyncError::refused(brick, why));
        }
    }
    Ok(())
}

/// Refuses to promise an undo that the destination cannot give.
pub(super) fn require_undo(settings: &Settings, ends: &Ends) -> Result<(), SyncError> {
    match settings.keeps_changes().then(|| ends.destination.undo(Call::Announce(Vec::new()))) {
        Some(Err(error)) if error.kind() == std::io::ErrorKind::Unsupported => {
            Err(SyncError::refused(&settings.to_shown(), format_args!("--keep: {error}")))
        }
        _ => Ok(()),
    }
}
