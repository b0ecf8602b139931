//! Deciding whether a worker may have a destination that another has had, and what it can trust there.

use std::io;

use super::admit::admit;
use super::error::SyncError;
use super::folder::FAILED_BACK;
use super::identity::Identity;
use super::settings::Settings;
use crate::mirror::custody::{Call, Recovery, Standing};
use crate::mirror::{Destination, Ends, Takeover};

/// How the reason begins for which a standby waits.
pub(super) const STANDBY: &str = "standby: a worker on";

pub(super) struct Succession {
    /// `None` where a new state must be made.
    pub identity: Option<Identity>,
    /// For such a state.
    pub takeover: Option<Takeover>,
    /// Whether a failback turns the mirroring round, so that the destination's promotion ends.
    pub demotes: bool,
    pub hosts: Vec<String>,
}

/// `None` if the destination cannot tell.
pub(super) fn standing_of(destination: &dyn Destination) -> Result<Option<Standing>, SyncError> {
    match destination.custody(Call::Look).and_then(|reply| reply.standing()) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(None),
        standing => standing.map(Some).map_err(SyncError::of_destination),
    }
}

/// Fails while a standby has to wait.
pub(super) fn require_free(standing: &Standing) -> Result<(), SyncError> {
    match standing.is_held {
        true => {
            Err(SyncError::Outage(format!("{STANDBY} {} holds the destination", standing.worker())))
        }
        false => Ok(()),
    }
}

/// It changes nothing.
pub(super) fn plan(settings: &Settings, ends: &Ends) -> Result<Succession, SyncError> {
    let refused = |why: &dyn std::fmt::Display| SyncError::refused(&settings.to_shown(), why);
    let standing = match standing_of(&*ends.destination)? {
        None if settings.standby || settings.failback => {
            return Err(refused(&"--standby and --failback need this release of bricklog there"));
        }
        standing => standing.unwrap_or_default(),
    };
    let source = settings.failback.then(|| promoted_source(settings, ends)).transpose()?;
    let source_promoted_at = source.as_ref().and_then(Standing::promoted_at);
    // A worker that is left over from an earlier failback must not end the promotion that followed it.
    let demotes = standing.promoted_at().is_some() && source_promoted_at > standing.promoted_at();
    if demotes && !settings.adopt && settings.state.join(FAILED_BACK.0).exists() {
        return Err(refused(
            &"it is promoted, and this state is from an earlier failback; to fail back again, \
              give a new state or --adopt",
        ));
    }
    if let Some(title) = standing.title.filter(|_| !demotes) {
        title.require_unpromoted().map_err(|why| refused(&why))?;
    }
    if settings.standby {
        require_free(&standing)?;
    }
    let identity = admit(settings, ends)?.filter(|_| !demotes);
    let Recovery { point, advanced_at, is_disturbed, .. } = standing.recovery;
    let takeover = match source {
        // The roles have changed: the old mirror has the originals, and the old primary the copies.
        Some(Standing { recovery, .. }) if demotes || is_disturbed || point.is_none() => {
            Some(Takeover {
                originals_before: recovery.point.map_or(0, |_| recovery.advanced_at + 1),
                copies_before: Some(recovery.point.unwrap_or(0)),
                is_disturbed: true,
            })
        }
        _ => (point.is_some() || is_disturbed).then(|| Takeover {
            originals_before: point.unwrap_or(0).saturating_sub(ends.greatest_lag()),
            copies_before: Some(point.map_or(0, |_| advanced_at + 1)),
            is_disturbed,
        }),
    };
    Ok(Succession { identity, takeover, demotes, hosts: standing.hosts })
}

/// The standing of a failback's source, which must have been the destination's mirror.
fn promoted_source(settings: &Settings, ends: &Ends) -> Result<Standing, SyncError> {
    let standing = Standing::of_source(&*ends.source).map_err(SyncError::unfit)?;
    let why = match (standing.title, ends.destination.properties().volume) {
        (None, _) => "the volume has never been a mirror; --volume is the promoted secondary, and --to the old primary".into(),
        (Some(title), _) if title.promoted_at.is_none() => "the volume is still a mirror; run `bricklog promote` on it first".into(),
        (_, None) => "the destination's glusterd does not tell its ID".into(),
        (Some(title), Some(id)) if title.volume != id => format!(
            "the volume was the mirror of {}, and the destination is {id}; to fill another volume, leave out --failback",
            title.volume
        ),
        _ => return Ok(standing),
    };
    Err(SyncError::refused(&settings.to_shown(), format_args!("--failback: {why}")))
}
