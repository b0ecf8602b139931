//! Comparing a mirror with its volume, and mending it.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};

use super::admit::{admit, require_logs, require_marks};
use super::bookmark::Bookmark;
use super::error::SyncError;
use super::folder::StateFolder;
use super::folder::VERIFY_HEADWAY;
use super::headway::{Gauge, Headway, Job, Ticker};
use super::request::Request;
use super::settings::{Settings, inner_path};
use super::status::Phase;
use super::submit::submit;
use super::succession;
use crate::format::Escaped;
use crate::mirror::{Depth, Difference, Halt, Verifier};

/// How often a name that differs is looked at again, while it keeps changing.
const LOOKS: usize = 2;
/// How long the worker gets to reach a checkpoint.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(600);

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
    /// Names that could not be judged, because they kept changing.
    pub changing: u64,
    /// Bytes of content compared.
    pub bytes: u64,
    /// If this has resumed a comparison: when that began, in seconds since 1970.
    pub resumed_from: Option<u64>,
}

/// What [`verify_with`] does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Paths from the mirror's top. With none, everything is compared.
    pub paths: Vec<PathBuf>,
    /// Whether to have the differences mended, by the worker if one is running.
    pub repairs: bool,
    /// Whether to take files of equal size for equal in content.
    pub metadata_only: bool,
    /// Where to list the SHA-256 of each of the volume's files, for `sha256sum -c`.
    pub manifest: Option<PathBuf>,
    /// Whether to begin anew, where a comparison of the same paths was interrupted.
    pub restarts: bool,
}

/// Hears how a comparison goes.
pub trait Observer {
    /// A name differs.
    fn found(&mut self, difference: &Difference);

    /// A name still differs after the repair.
    fn remains(&mut self, difference: &Difference) {
        let _ = difference;
    }

    /// A name has differed at each look, and has changed between them.
    fn keeps_changing(&mut self, difference: &Difference) {
        let _ = difference;
    }

    /// This many names have been compared.
    fn progress(&mut self, names: u64) {
        let _ = names;
    }

    /// This much content has been.
    fn progress_in_bytes(&mut self, bytes: u64) {
        let _ = bytes;
    }

    /// The same with a rate and the time left, once the comparison has run for a second.
    fn headway(&mut self, headway: &Headway) {
        let _ = headway;
    }
}

/// Like [`verify_with`], for everything.
pub fn verify(
    settings: &Settings,
    repairs: bool,
    observer: &mut dyn Observer,
) -> Result<Verified, SyncError> {
    verify_with(settings, &VerifyOptions { repairs, restarts: true, ..<_>::default() }, observer)
}

/// Compares the mirror with the volume. `settings` are those that [`StateFolder::settings`] gives.
///
/// While a worker runs, a name that differs is looked at again after a checkpoint, so that what was
/// merely changing is not reported. After an error or a stop, the same call goes on where this one was.
pub fn verify_with(
    settings: &Settings,
    options: &VerifyOptions,
    observer: &mut dyn Observer,
) -> Result<Verified, SyncError> {
    let (folder, (ends, _)) = (StateFolder::new(&settings.state), settings.connect_mirror()?);
    let rules = settings.rules(&ends, folder.abilities())?;
    let identity = admit(settings, &ends)?;
    let paths = top_paths(settings, options)?;
    let mut verifier = Verifier::new(&ends, &rules);
    (verifier.reads_content, verifier.hashes) =
        (!options.metadata_only, options.manifest.is_some());
    verifier.lists_all_missing = verifier.hashes;
    let (bookmark, resumed) = Bookmark::open(&folder, identity.as_ref(), &paths, options)?;
    let resumed_from = resumed.as_ref().map(|_| bookmark.began_at);
    let is_whole = settings.subdir.is_none() && paths == [b""];
    let (before, whole) = ((bookmark.names, bookmark.bytes), is_whole.then_some(&*ends.source));
    let mut gauge = Gauge::new(Job::Verify, before, whole, !options.metadata_only);
    let ticker = Ticker::start(folder.path.join(VERIFY_HEADWAY.0), gauge.clone(), false);
    let measure = move |(names, bytes)| {
        gauge.advance_to(names, bytes);
        ticker.show(gauge.clone());
        gauge.read()
    };
    let mut run = Run { settings, verifier, bookmark, observer };
    for (path, depth) in resumed
        .clone()
        .unwrap_or_else(|| paths.into_iter().map(|it| (it, Depth::AllBelow)).collect())
    {
        run.verifier.add(&path, depth).map_err(unreadable)?;
        if resumed.is_none() && !run.verifier.has(&path).map_err(unreadable)? {
            return Err(SyncError::Refused(format!(
                "neither the volume nor the mirror has `{}`",
                Escaped(&path)
            )));
        }
    }
    let suspects = run.walk(measure)?;
    let (differences, changing) = run.confirm(suspects)?;
    differences.iter().for_each(|it| run.observer.found(it));
    changing.iter().for_each(|it| run.observer.keeps_changing(it));
    run.bookmark.list(differences.iter().filter_map(|it| Some((&it.path, it.sha256?))))?;
    let (names, bytes) = run.bookmark.finish()?;
    let (found, changing) = (differences.len() as u64, changing.len() as u64);
    let mut remaining = found;
    if options.repairs && found > 0 {
        submit(
            &Request::Repair(differences.iter().flat_map(Difference::tasks).collect()),
            &folder,
            settings,
        )?;
        let left = run.look_again(&differences)?;
        left.iter().for_each(|it| run.observer.remains(it));
        remaining = left.len() as u64;
    }
    Ok(Verified { names, found, remaining, changing, bytes, resumed_from })
}

fn unreadable(error: io::Error) -> SyncError {
    SyncError::Outage(error.to_string())
}

/// The paths that lie below no other, last first.
fn top_paths(settings: &Settings, options: &VerifyOptions) -> Result<Vec<Vec<u8>>, SyncError> {
    let all = options.paths.iter().map(|path| inner_path(path, Some(&settings.to)));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    all.extend(all.is_empty().then(Vec::new));
    all.sort_by(|a, b| b.cmp(a));
    all.dedup();
    let is_below = |path: &[u8], top: &Vec<u8>| {
        path != top && (top.is_empty() || path.starts_with(&[top, &b"/"[..]].concat()))
    };
    Ok(all.iter().filter(|path| !all.iter().any(|top| is_below(path, top))).cloned().collect())
}

struct Run<'a> {
    settings: &'a Settings,
    verifier: Verifier<'a>,
    bookmark: Bookmark,
    observer: &'a mut dyn Observer,
}

impl Run<'_> {
    fn failed(&self, halt: Halt) -> SyncError {
        SyncError::of_halt(&self.settings.state, halt)
    }

    /// Compares each name once, and returns those that differ.
    fn walk(
        &mut self,
        mut measure: impl FnMut((u64, u64)) -> Option<Headway>,
    ) -> Result<Vec<Difference>, SyncError> {
        let mut suspects = Vec::new();
        loop {
            let step = self.verifier.step();
            let goes_on = matches!(step, Ok(Some(_)));
            let result = step.map_err(|halt| self.failed(halt)).and_then(|chunk| {
                let chunk = chunk.unwrap_or_default();
                (self.bookmark.names, self.bookmark.bytes) =
                    (self.bookmark.names + chunk.names, self.bookmark.bytes + chunk.bytes);
                suspects.extend(chunk.differences);
                self.bookmark.list(chunk.hashes.iter().map(|(path, hash)| (path, *hash)))
            });
            self.observer.progress_in_bytes(self.bookmark.bytes);
            self.observer.progress(self.bookmark.names);
            measure((self.bookmark.names, self.bookmark.bytes))
                .inspect(|it| self.observer.headway(it));
            if result.is_err() || (!goes_on && !suspects.is_empty()) || self.bookmark.is_due() {
                self.bookmark.save(&suspects, self.verifier.remaining());
            }
            if result.is_err() || !goes_on {
                return result.map(|()| suspects);
            }
        }
    }

    fn look_again(&mut self, differences: &[Difference]) -> Result<Vec<Difference>, SyncError> {
        self.verifier.add_again(differences).map_err(unreadable)?;
        let mut left = Vec::new();
        while let Some(chunk) = self.verifier.step().map_err(|halt| self.failed(halt))? {
            self.bookmark.list(chunk.hashes.iter().map(|(path, hash)| (path, *hash)))?;
            left.extend(chunk.differences);
        }
        Ok(left)
    }

    /// Returns the true differences, and the names that keep changing. A difference is true if
    /// neither side has changed from before a checkpoint until after it.
    fn confirm(
        &mut self,
        mut suspects: Vec<Difference>,
    ) -> Result<(Vec<Difference>, Vec<Difference>), SyncError> {
        let mut confirmed = Vec::new();
        for _ in 0..LOOKS {
            if suspects.is_empty() || !self.await_checkpoint(suspects.len())? {
                confirmed.append(&mut suspects);
                break;
            }
            let left = self.look_again(&suspects)?;
            let before: HashMap<_, _> = suspects.drain(..).map(|it| (it.path, it.sign)).collect();
            for it in left {
                let is_same = it.sign.is_some() && before.get(&it.path) == Some(&it.sign);
                if is_same { &mut confirmed } else { &mut suspects }.push(it);
            }
        }
        // A file that never rests must not hide that its copy is stuck.
        let failures = StateFolder::new(&self.settings.state).failures();
        let parked = HashSet::<_>::from_iter(failures.into_iter().flatten().map(|it| it.path));
        confirmed.extend(suspects.extract_if(.., |it| parked.contains(&it.path)));
        Ok((confirmed, suspects))
    }

    /// Returns whether a worker has done, or parked, every change from before now.
    fn await_checkpoint(&self, count: usize) -> Result<bool, SyncError> {
        let (folder, time, began) =
            (StateFolder::new(&self.settings.state), crate::journal::now() + 1, Instant::now());
        if !folder.is_in_use() {
            return Ok(false);
        }
        tracing::info!("names that differ: {count}; they are looked at again after a checkpoint");
        loop {
            let status = folder.status()?;
            if status.has_passed(time) {
                return Ok(true);
            } else if status.phase() >= Phase::Paused || began.elapsed() > CHECKPOINT_PATIENCE {
                tracing::warn!(
                    "no checkpoint has come, so what was changing is reported too; see `bricklog status`"
                );
                return Ok(false);
            }
            self.settings.stop.sleep(Duration::from_millis(200));
            if self.settings.stop.is_requested() {
                return Err(SyncError::Stopped);
            }
        }
    }
}

/// Makes the checks that a worker would, and lists what it would change. It changes nothing.
pub fn dry_run(settings: &Settings, observer: &mut dyn Observer) -> Result<Verified, SyncError> {
    let settings = settings.clone().resolved()?;
    let (ends, pair) = settings.connect_mirror()?;
    let rules = settings.rules(&ends, StateFolder::new(&settings.state).abilities())?;
    require_logs(&*ends.source)?;
    require_marks(&settings, pair.as_ref())?;
    succession::plan(&settings, &ends)?;
    let (mut verifier, mut all) = (Verifier::new(&ends, &rules), Verified::default());
    verifier.lists_all_missing = true;
    let mut gauge =
        Gauge::new(Job::Verify, (0, 0), settings.subdir.is_none().then_some(&*ends.source), false);
    verifier.add(b"", Depth::AllBelow).map_err(unreadable)?;
    while let Some(chunk) =
        verifier.step().map_err(|halt| SyncError::of_halt(&settings.state, halt))?
    {
        chunk.differences.iter().for_each(|difference| observer.found(difference));
        (all.names, all.bytes) = (all.names + chunk.names, all.bytes + chunk.bytes);
        all.found += chunk.differences.len() as u64;
        observer.progress_in_bytes(all.bytes);
        observer.progress(all.names);
        gauge.advance_to(all.names, all.bytes);
        gauge.read().inspect(|it| observer.headway(it));
    }
    Ok(Verified { remaining: all.found, ..all })
}
