//! Opening a state or making one, and claiming its destination.

use uuid::Uuid;

use super::admit::{admit_stream, require_undo, stored_identity};
use super::error::SyncError;
use super::folder::{
    DATABASE, FAILED_BACK, FAILURES, HOSTS, IDENTITY, REMOVALS, SCOPE, SNAPSHOT, SUBDIR,
    StateFolder,
};
use super::identity::Identity;
use super::settings::Settings;
use super::succession::{self, Succession};
use super::v1::STATE_ID;
use crate::events::Outlet;
use crate::mirror::custody::Call;
use crate::mirror::store::{Store, StoreError};
use crate::mirror::{Abilities, Ends, Halt, Owner, Rules, Source, Takeover};

/// A database up to this size is checked whole at every start.
const QUICKLY_CHECKED_BYTES: u64 = 16 << 20;

/// Opens the state, or makes one, and claims the destination. The folder must be locked.
pub(super) fn establish(settings: &Settings, ends: &Ends) -> Result<(Store, Rules), SyncError> {
    // The far end may have been replaced by an earlier release.
    require_undo(settings, ends)?;
    let (Succession { identity, takeover, demotes, hosts }, mut abilities) =
        (succession::plan(settings, ends)?, None);
    let is_established = identity.as_ref().is_some_and(|identity| identity.is_established);
    let store = open_or_create(settings, ends.source.volume(), (identity, takeover), |owner| {
        let claim = || {
            demotes.then(|| ends.destination.custody(Call::Demote)).transpose()?;
            ends.destination.claim(owner)
        };
        // Another standby may have been quicker.
        claim().map_err(|error| match settings.standby {
            true => SyncError::Outage(format!("standby: the takeover has failed: {error}")),
            false => SyncError::of_destination(error),
        })?;
        abilities = find_abilities(settings, ends, is_established)?;
        Ok(())
    })?;
    let folder = StateFolder::new(&settings.state);
    remember_hosts(&folder, hosts)?;
    if settings.failback && !settings.state.join(FAILED_BACK.0).exists() {
        folder.write(FAILED_BACK, &true)?;
    }
    let rules = settings.rules(ends, abilities.unwrap_or_else(|| folder.abilities()))?;
    rules.warn_of_shortcomings();
    if folder.read(SCOPE).ok().map(Option::unwrap_or_default) != Some(rules.scope) {
        folder.write(SCOPE, &rules.scope)?;
    }
    Ok((store, rules))
}

pub(super) fn remember_hosts(folder: &StateFolder, hosts: Vec<String>) -> Result<(), SyncError> {
    let is_known = folder.read(HOSTS).is_ok_and(|old| old.unwrap_or_default() == hosts);
    if is_known { Ok(()) } else { folder.write(HOSTS, &hosts) }
}

/// `None` if an existing mirror cannot be tried now. When it is full, removals must still go on.
fn find_abilities(
    settings: &Settings,
    ends: &Ends,
    is_established: bool,
) -> Result<Option<Abilities>, SyncError> {
    match ends.destination.abilities() {
        Ok(abilities) if !abilities.distinct_names => Err(SyncError::refused(
            &settings.to_shown(),
            "its file system ignores case, or how a letter is composed, so two of the volume's \
             names can be one file there; use a case-sensitive one",
        )),
        Err(error) if !is_established => {
            Err(SyncError::Outage(Halt::Destination(error).to_string()))
        }
        abilities => Ok(abilities.ok()),
    }
}

/// Like [`establish`], for a stream of events.
pub(super) fn establish_stream(
    settings: &Settings,
    source: &dyn Source,
    outlet: &dyn Outlet,
) -> Result<Store, SyncError> {
    open_or_create(
        settings,
        source.volume(),
        (admit_stream(settings, source, outlet)?, None),
        |_| Ok(()),
    )
}

/// Gives a new folder an identity, so that it can tell why no work has begun. It must be locked.
pub(super) fn reserve(settings: &Settings, volume: Uuid) -> Result<(), SyncError> {
    match stored_identity(settings, volume)? {
        Some(_) => Ok(()),
        None => StateFolder::new(&settings.state).write(IDENTITY, &Identity::of(settings, volume)),
    }
}

fn open_or_create(
    settings: &Settings,
    volume: Uuid,
    (stored, takeover): (Option<Identity>, Option<Takeover>),
    claim: impl FnOnce(Owner) -> Result<(), SyncError>,
) -> Result<Store, SyncError> {
    let folder = StateFolder::new(&settings.state);
    let opened = match &stored {
        Some(identity) if identity.is_established => {
            match open(&folder, identity, settings.adopt) {
                Err(StoreError::Corrupt(_)) if settings.adopt => None,
                store => Some(store.map_err(|error| folder.error(error))?),
            }
        }
        _ => None,
    };
    let mut identity =
        Identity { is_established: opened.is_some(), ..Identity::of(settings, volume) };
    identity.state = stored.as_ref().map_or(identity.state, |stored| stored.state);
    if opened.is_none() {
        [SNAPSHOT.0, FAILURES.0, REMOVALS.0]
            .into_iter()
            .try_for_each(|name| folder.remove(name))?;
        if folder.read(SUBDIR).ok().map(Option::flatten).as_ref() != Some(&settings.subdir) {
            folder.write(SUBDIR, &settings.subdir)?;
        }
        folder.write(IDENTITY, &identity)?;
    }
    claim(Owner { volume, state: identity.state })?;
    let store = opened.map_or_else(|| create(&folder, &identity, takeover), Ok)?;
    let is_new = !std::mem::replace(&mut identity.is_established, true);
    if is_new || stored.as_ref() != Some(&identity) {
        folder.write(IDENTITY, &identity)?;
    }
    Ok(store)
}

fn open(folder: &StateFolder, identity: &Identity, checks_all: bool) -> Result<Store, StoreError> {
    let path = folder.path.join(DATABASE);
    let size = match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => 0,
        metadata => metadata?.len(),
    };
    if size == 0 {
        return Err(StoreError::Corrupt(format!("`{DATABASE}` is lost or empty")));
    }
    let store = Store::open(&path, checks_all || size <= QUICKLY_CHECKED_BYTES)?;
    if store.note(&STATE_ID)? != Some(identity.state) {
        return Err(StoreError::Corrupt(format!("`{DATABASE}` is from another state")));
    }
    Ok(store)
}

fn create(
    folder: &StateFolder,
    identity: &Identity,
    takeover: Option<Takeover>,
) -> Result<Store, SyncError> {
    folder.remove(DATABASE)?;
    let create = || {
        let mut store = Store::open(&folder.path.join(DATABASE), false)?;
        store.set_note(&STATE_ID, &identity.state)?;
        takeover.map_or(Ok(()), |it| it.store(&mut store))?;
        store.commit().map(|()| store)
    };
    create().map_err(|error| folder.error(error))
}
