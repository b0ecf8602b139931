//! Comparing a mirror with its volume, and mending it.

use super::admit::{admit, require_logs, require_marks};
use super::error::SyncError;
use super::folder::StateFolder;
use super::request::Request;
use super::settings::Settings;
use super::submit::submit;
use crate::mirror::{Difference, Verifier};

/// What a comparison found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// Names compared.
    pub names: u64,
    /// Names that differed.
    pub found: u64,
    /// Names that still differ.
    pub remaining: u64,
}

/// Hears how a comparison goes.
pub trait Observer {
    /// A name differs.
    fn found(&mut self, difference: &Difference);

    /// A name still differs after the repair.
    fn remains(&mut self, difference: &Difference) {
        let _ = difference;
    }

    /// This many names have been compared.
    fn progress(&mut self, names: u64) {
        let _ = names;
    }
}

/// Compares everything, content included. With `repairs` it then has the differences mended,
/// by the worker if one is running, and compares them again. `settings` are those that
/// [`StateFolder::settings`] gives.
///
/// What clients change meanwhile shows as a difference.
pub fn verify(
    settings: &Settings,
    repairs: bool,
    observer: &mut dyn Observer,
) -> Result<Verified, SyncError> {
    let (ends, _) = settings.connect_mirror()?;
    let rules = settings.rules(&ends, StateFolder::new(&settings.state).abilities())?;
    admit(settings, &ends)?;
    let failed = |halt| SyncError::of_halt(&settings.state, halt);
    let mut verifier = Verifier::new(&ends, &rules);
    let (mut found, mut differences) = (0, Vec::new());
    let mut report = |names, chunk: Vec<Difference>| {
        chunk.iter().for_each(|difference| observer.found(difference));
        observer.progress(names);
        found += chunk.len() as u64;
        differences.extend(chunk.into_iter().filter(|_| repairs));
    };
    let names = verifier.run(None, &mut report).map_err(failed)?;
    if differences.is_empty() {
        return Ok(Verified { names, found, remaining: found });
    }
    let items = differences.iter().flat_map(Difference::tasks).collect();
    submit(&Request::Repair(items), &StateFolder::new(&settings.state), settings)?;
    let mut remaining = 0;
    let mut report = |_, chunk: Vec<Difference>| {
        chunk.iter().for_each(|difference| observer.remains(difference));
        remaining += chunk.len() as u64;
    };
    Verifier::new(&ends, &rules).run(Some(differences), &mut report).map_err(failed)?;
    Ok(Verified { names, found, remaining })
}

/// Makes the checks that a worker would, and lists what it would change. It changes nothing.
pub fn dry_run(settings: &Settings, observer: &mut dyn Observer) -> Result<Verified, SyncError> {
    let settings = settings.clone().resolved()?;
    let (ends, pair) = settings.connect_mirror()?;
    let rules = settings.rules(&ends, StateFolder::new(&settings.state).abilities())?;
    require_logs(&*ends.source)?;
    require_marks(&settings, pair.as_ref())?;
    admit(&settings, &ends)?;
    let mut verifier = Verifier::new(&ends, &rules);
    verifier.lists_all_missing = true;
    let mut found = 0;
    let names = verifier.run(None, &mut |names, chunk| {
        chunk.iter().for_each(|difference| observer.found(difference));
        observer.progress(names);
        found += chunk.len() as u64;
    });
    let names = names.map_err(|halt| SyncError::of_halt(&settings.state, halt))?;
    Ok(Verified { names, found, remaining: found })
}
