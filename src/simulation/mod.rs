//! The real worker, journal, engine, mirror, state and volume, between model bricks and a model disk.
//!
//! The volume runs ahead of the log, even between two calls. Batches are cut anywhere, calls fail,
//! disks fill, bricks go down, come and leave, logs get gaps, and crashes drop what was not yet durable.
//! The seed decides all of that, and the order in which concurrent steps end.
//!
//! `BRICKLOG_SEEDS=0..100000 cargo test --lib -- converges in_bursts` runs more seeds. Any change to
//! the product or the model gives a seed another story, so one that fails becomes a test in [`cases`].

mod answers;
mod bricks;
mod cases;
mod cluster;
#[path = "../../tests/common/mod.rs"]
#[allow(dead_code, reason = "the offline tests use the rest")]
mod common;
mod copies;
mod copy_cases;
mod destination;
mod disk;
mod events;
mod fence;
mod large_cases;
mod scan_cases;
mod scheduler;
mod source;
mod stories;
mod tree;
mod undo;
mod vault;
mod volume;
mod volume_cases;
mod world;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::mirror::Kind;
use crate::worker::{Primary, Settings, StateFolder, Status, SyncError, Worker};
use fastrand::Rng;
use tree::{File, Tree};
use world::{HOLDING, Odds, Sabotage, World};

use crate::simulation::common::{for_seeds, scratch};

/// As in the command. The simulation allocates much.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Simulation {
    world: World,
    settings: Settings,
    worker: Option<Worker>,
    rng: Rng,
    status: Option<Status>,
    /// Where several workers share the mirror.
    folder: Option<Arc<fence::Folder>>,
}

fn same(copy: &File, original: &File) -> bool {
    (copy.kind, &copy.data, &copy.attributes)
        == (original.kind, &original.data, &original.attributes)
}

impl Simulation {
    fn new(world: World, state: &Path, rng: &mut Rng) -> Self {
        let mut settings = Settings::new(Primary::Bricks(Vec::new()), "mirror", state);
        (settings.runtime, settings.tuning.walk_slice) = (Arc::new(world.clone()), Duration::ZERO);
        // It decides how work is cut up, and would otherwise depend on the machine.
        settings.jobs = 2.try_into().unwrap();
        // It also limits a large file's wait for its turn, which by the model's rollover would be 1000 s.
        settings.tuning.backoff.longest = Duration::from_secs(1);
        Simulation { world, settings, worker: None, rng: rng.fork(), status: None, folder: None }
    }

    fn start_worker(&self) -> Result<Worker, SyncError> {
        let mirror: Arc<dyn crate::mirror::Destination> = match &self.folder {
            Some(folder) => Arc::new(fence::Seat::new(&self.world, folder)),
            None => Arc::new(self.world.clone()),
        };
        Worker::between(self.settings.clone(), self.world.source(), mirror)
    }

    fn step(&mut self) -> Result<(), String> {
        self.world.state().protect();
        self.world.state().scheduler.now_ms += self.rng.u64(..400);
        let started = match self.worker.take() {
            Some(worker) => Ok(worker),
            // It would be refused, after a wait for the rollover that this could be.
            None if self.world.state().volume.bricks.iter().any(|it| !it.is_logging) => {
                return Ok(());
            }
            None => self.start_worker(),
        };
        let result = started.and_then(|worker| self.worker.insert(worker).step());
        if let Err(error @ (SyncError::Corrupt { .. } | SyncError::Busy { .. })) = result {
            return Err(error.to_string());
        }
        if self.world.state().is_crashed {
            self.worker = None;
            let mut state = self.world.state();
            state.is_crashed = false;
            state.volume.story.push("    the worker is killed".into());
            if self.rng.bool() {
                state.cut_power();
            }
        }
        let violation = self.world.state().violation.clone();
        violation.map_or_else(|| self.check_checkpoint().map(drop), Err)
    }

    /// The latest complete checkpoint, after checking that it is true of what is durable.
    fn check_checkpoint(&mut self) -> Result<u64, String> {
        self.status = StateFolder::new(&self.settings.state).status().ok();
        let Some(status) = &self.status else { return Ok(0) };
        let state = self.world.state();
        let is_complete = |&time: &u64| status.obstacles(time).is_empty();
        let Some(time) = (volume::START..=state.volume.clock + 1).rev().find(is_complete) else {
            return Ok(0);
        };
        if time <= state.names_lost_at {
            return Ok(time);
        }
        let (originals, changed_at) = (&state.volume.flat, &state.volume.changed_at);
        for copies in [&state.history[0], &state.mirror].map(Tree::flatten) {
            for (path, _) in changed_at.iter().filter(|(_, times)| times.0 < time) {
                let parent = &path[..path.rfind('/').unwrap_or(0)];
                let is_right = match (originals.get(path), copies.get(path)) {
                    (Some(original), Some(copy)) if copy.file.kind == Kind::Directory => {
                        // Later work on the names in it may be under way.
                        let [original, copy] =
                            [original, copy].map(|it| (it.file.kind, it.file.attributes.uid));
                        original == copy
                    }
                    (Some(original), Some(copy)) => same(&copy.file, &original.file),
                    (None, Some(_)) => {
                        changed_at[parent].1 >= time || !originals.contains_key(parent)
                    }
                    (original, None) => original.is_none(),
                };
                if !is_right {
                    let (original, copy) = (originals.get(path), copies.get(path));
                    return Err(format!(
                        "checkpoint {time} is early: {path}: {original:?} is {copy:?}"
                    ));
                }
            }
        }
        Ok(time)
    }

    fn disturb(&mut self) {
        let (state, rng) = (&mut *self.world.state(), &mut self.rng);
        let bricks = state.volume.bricks.len();
        // A comparison of the trees would hide what a sabotage does.
        let has_gaps = state.sabotage.is_none();
        match rng.u8(..104) {
            0..8 if state.sabotage == Some(Sabotage::DrainOnly) => {
                let set = state.volume.some_set(rng);
                state.volume.remove_set(set, true, rng)
            }
            // So that work grows too old to be done again after an outage.
            0..12 if state.loses_names => state.volume.clock += rng.u64(..40),
            0..45 => (0..rng.usize(..12)).for_each(|_| state.operate()),
            45..85 => (0..state.volume.replicas)
                .for_each(|_| state.volume.roll(rng.usize(..bricks), has_gaps, rng)),
            85..87 => state.down_set = Some(state.volume.some_set(rng)),
            87 => state.is_full = true,
            88..90 => state.cursed = rng.choice(state.volume.tree.files.keys().copied()),
            90 => state.is_crashed = true,
            91 if has_gaps => _ = state.volume.add_set(),
            92 => {
                let (is_forced, set) = (rng.bool(), state.volume.some_set(rng));
                state.volume.remove_set(set, is_forced, rng)
            }
            93..95 => state.volume.lose_replica(rng.u8(..3) == 0, rng),
            _ => (state.down_set, state.is_full, state.cursed) = (None, false, None),
        }
        state.note_changes();
    }

    fn roll_all(&mut self) {
        let volume = &mut self.world.state().volume;
        (0..volume.bricks.len()).for_each(|it| volume.roll(it, false, &mut self.rng));
    }

    fn settle(&mut self) -> Result<(), String> {
        let mut state = self.world.state();
        (state.odds, state.down_set, state.is_full, state.cursed) = Default::default();
        let time = state.volume.clock + 1;
        // A sabotaged worker may well never settle, and that is not the symptom that is looked for.
        let rounds = if state.sabotage.is_some() { 60 } else { 500 };
        drop(state);
        for round in 0..rounds {
            // The smallest batch takes a step for each brick's new file.
            if round % (10 + 2 * self.world.state().volume.bricks.len() as u64) == 0 {
                self.roll_all();
            }
            self.step()?;
            if self.status.as_ref().is_some_and(|it| it.parked + it.pending == 0)
                && self.check_checkpoint()? >= time
            {
                return self.check_equal();
            }
        }
        let folder = StateFolder::new(&self.settings.state);
        Err(format!("it never settles: {:?} {:?}", folder.status(), folder.failures()))
    }

    fn check_equal(&self) -> Result<(), String> {
        let state = self.world.state();
        let (originals, copies) = (&state.volume.flat, state.mirror.flatten());
        let (mut copy_of, mut original_of) = (BTreeMap::new(), BTreeMap::new());
        for path in originals.keys().chain(copies.keys()) {
            let is_right =
                originals.get(path).zip(copies.get(path)).is_some_and(|(original, copy)| {
                    let stamp = state.stamp_of(copy.id);
                    same(&copy.file, &original.file)
                        && *copy_of.entry(original.id).or_insert(stamp) == stamp
                        && *original_of.entry(stamp.0).or_insert(original.id) == original.id
                });
            if !is_right {
                let (original, copy) = (originals.get(path), copies.get(path));
                return Err(format!("it does not converge: {path}: {original:?} is {copy:?}"));
            }
        }
        state
            .mirror
            .children(HOLDING)
            .next()
            .map_or(Ok(()), |it| Err(format!("{it:?} is left in holding")))
    }
}

/// How calls fail.
#[derive(Clone, Copy)]
enum Errors {
    Scattered,
    /// What handles one failure often meets the next.
    InBursts,
}

/// A simulation with all of its settings and odds left to the seed.
fn random_simulation(
    rng: &mut Rng,
    state: &Path,
    errors: Errors,
    sabotage: Option<Sabotage>,
) -> Simulation {
    let seed = rng.get_seed();
    let world = World::new(rng.fork(), sabotage);
    world.state().volume.has_claims = !seed.is_multiple_of(4);
    world.state().volume.omits_parents = seed.is_multiple_of(3);
    world.state().volume.tells_mounts = !seed.is_multiple_of(5);
    let mut simulation = Simulation::new(world.clone(), state, rng);
    let tuning = &mut simulation.settings.tuning;
    (tuning.batch_bytes, tuning.walk_items) = (rng.usize(..3000), rng.usize(1..20));
    tuning.backoff.longest = Duration::from_millis(rng.choice([0, 0, 1000]).unwrap());
    let intervals = [Duration::ZERO, Duration::from_secs(1), Duration::MAX];
    tuning.commit_interval = rng.choice(intervals).unwrap();
    tuning.in_place_bytes = rng.u64(..5);
    tuning.long_move_names = rng.usize(..4);
    tuning.long_copy_bytes = if rng.u8(..3) == 0 { 1 } else { u64::MAX };
    // It would hide what a sabotage does.
    simulation.settings.rescan =
        (rng.u8(..5) == 0 && sabotage.is_none()).then_some(Duration::from_secs(7));

    (0..rng.usize(..60)).for_each(|_| world.state().operate());
    let mut odds = |choices: [u32; 3]| rng.choice(choices).unwrap();
    let (errnos, errno_again) = match errors {
        Errors::Scattered => ([0, 0, 15], 0),
        Errors::InBursts => ([15, 30, 60], 600),
    };
    world.state().odds = Odds {
        operation: odds([0, 10, 60]),
        errno: odds(errnos),
        errno_again,
        crash: odds([0, 2, 10]),
        lateness: odds([0, 0, 10]),
    };
    simulation
}

/// Returns what happened. An error ends with what is wrong.
fn simulate(rng: &mut Rng, errors: Errors, sabotage: Option<Sabotage>) -> Result<String, String> {
    let folder = scratch();
    let mut simulation = random_simulation(rng, folder.path(), errors, sabotage);
    let world = simulation.world.clone();
    let mut run = || {
        for _ in 0..rng.usize(10..80) {
            (0..rng.usize(..4)).for_each(|_| simulation.disturb());
            simulation.step()?;
        }
        simulation.settle()
    };
    let (result, story) = (run(), world.state().volume.story.join("\n"));
    result.map_err(|why| format!("{story}\n{why}")).map(|()| story)
}

#[test]
fn the_mirror_converges_keeps_what_stays_and_completes_no_checkpoint_early() {
    for_seeds(300, |rng| {
        simulate(rng, Errors::Scattered, None).unwrap_or_else(|story| panic!("{story}"));
    });
}

#[test]
fn all_that_holds_when_errors_come_in_bursts() {
    for_seeds(60, |rng| {
        simulate(rng, Errors::InBursts, None).unwrap_or_else(|story| panic!("{story}"));
    });
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for_seeds(24, |rng| {
        let [first, second] =
            [rng.clone(), rng.clone()].map(|mut it| simulate(&mut it, Errors::Scattered, None));
        assert_eq!(first, second);
    });
}

#[test]
fn breaking_a_rule_of_the_design_is_noticed() {
    let sabotages = [
        (Sabotage::NoSync, "is early"),
        (Sabotage::AbsenceWithoutProof, "left the mirror"),
        (Sabotage::TrustSize, "is early"),
        (Sabotage::NoQuorum, "is early"),
        (Sabotage::DrainOnly, "is early"),
    ];
    let notice = |(sabotage, symptom): (Sabotage, &str)| {
        let mut failures = (0..1000).filter_map(|seed| {
            simulate(&mut Rng::with_seed(seed), Errors::Scattered, Some(sabotage)).err()
        });
        assert!(
            failures.any(|story| story.lines().last().unwrap().contains(symptom)),
            "{sabotage:?}"
        );
    };
    std::thread::scope(|scope| {
        sabotages.into_iter().for_each(|it| _ = scope.spawn(move || notice(it)))
    });
}
