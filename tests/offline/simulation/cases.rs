//! Stories that chance seldom tells, step by step.

use std::path::Path;
use std::time::Duration;

use bricklog::mirror::Kind;
use bricklog::worker::{Primary, Settings};
use fastrand::Rng;

use super::Simulation;
use super::tree::{Name, TOP};
use super::world::World;
use crate::support::{for_seeds, scratch};

/// A worker that has caught up, and meets no faults.
fn settled(state: &Path, rng: &mut Rng) -> Simulation {
    let world = World::new(rng.fork(), None);
    let mut settings = Settings::new(Primary::Bricks(Vec::new()), "mirror", state);
    settings.tuning.walk_slice = Duration::ZERO;
    let mut simulation =
        Simulation { world, settings, worker: None, rng: rng.fork(), status: None };
    simulation.settle().unwrap();
    simulation
}

fn name(parent: u128, name: &str) -> Name {
    (parent, name.into())
}

impl Simulation {
    fn make(&mut self, kind: Kind, name: &Name) -> u128 {
        let mut state = self.world.state();
        state.volume.ticks += 1;
        state.volume.make(kind, name, &mut self.rng);
        state.note_changes();
        state.volume.tree.names[name]
    }

    fn clock(&self) -> u64 {
        self.world.state().volume.clock
    }

    /// Returns the latest complete checkpoint.
    fn roll_and_step(&mut self) -> u64 {
        self.roll_all();
        self.step().unwrap();
        self.check_checkpoint().unwrap()
    }
}

#[test]
fn a_brick_that_comes_and_goes_unseen_is_a_gap() {
    for_seeds(10, |rng| {
        let folder = scratch();
        let mut simulation = settled(folder.path(), rng);
        simulation.worker.take_if(|_| rng.bool());
        let set = simulation.world.state().volume.add_set();
        for number in 0..30 {
            simulation.make(Kind::File, &(TOP, vec![b'A' + number]));
        }
        let mut state = simulation.world.state();
        assert!(state.volume.homes.values().any(|&home| home == set));
        state.volume.remove_set(set, false, rng);
        state.note_changes();
        drop(state);
        simulation.settle().unwrap();
    });
}

#[test]
fn a_failure_keeps_its_age_as_it_passes_between_a_directory_and_its_name() {
    let folder = scratch();
    let mut simulation = settled(folder.path(), &mut Rng::with_seed(1));
    let id = simulation.make(Kind::Directory, &name(TOP, "folder"));
    simulation.settle().unwrap();
    simulation.world.state().cursed = Some(id);
    let changed_at = simulation.clock();
    for number in 0..8 {
        let mut state = simulation.world.state();
        state.unanswered = (number % 4 == 3).then(|| name(TOP, "folder"));
        state.volume.chown(id, 1 + number);
        state.note_changes();
        drop(state);
        assert!(simulation.roll_and_step() <= changed_at);
    }
    simulation.world.state().unanswered = None;
    simulation.settle().unwrap();
}

#[test]
fn changes_in_a_directory_whose_copy_cannot_be_looked_at_wait_for_it() {
    let folder = scratch();
    let mut simulation = settled(folder.path(), &mut Rng::with_seed(1));
    let backoff = &mut simulation.settings.tuning.backoff;
    (simulation.worker, backoff.first, backoff.longest) = Default::default();
    let id = simulation.make(Kind::Directory, &name(TOP, "folder"));
    simulation.settle().unwrap();
    simulation.world.state().unseen = Some(id);
    let changed_at = simulation.clock();
    simulation.make(Kind::Symlink, &name(id, "new"));
    for _ in 0..30 {
        assert!(simulation.roll_and_step() <= changed_at);
    }
    // It is parked, and holds up nothing else.
    let status = simulation.status.as_ref().unwrap();
    assert!(status.bricks.iter().all(|brick| brick.mark > Some(changed_at + 1)), "{status:?}");
    simulation.world.state().unseen = None;
    simulation.settle().unwrap();
}

#[test]
fn what_a_move_takes_out_of_an_excluded_path_is_copied_after_a_crash() {
    for_seeds(8, |rng| {
        let folder = scratch();
        let mut simulation = settled(folder.path(), rng);
        (simulation.worker, simulation.settings.exclude) = (None, vec!["old/hidden".into()]);
        simulation.settings.tuning.commit_interval = Duration::MAX;
        let id = simulation.make(Kind::Directory, &name(TOP, "old"));
        simulation.settle().unwrap();
        simulation.make(Kind::Symlink, &name(id, "hidden"));
        // The simulation's own step would miss what is excluded.
        for _ in 0..3 {
            simulation.roll_all();
            simulation.worker.as_mut().unwrap().step().unwrap();
        }
        let mut state = simulation.world.state();
        state.volume.rename(id, &name(TOP, "old"), &name(TOP, "new"));
        state.note_changes();
        state.unanswered = Some(name(id, "hidden"));
        drop(state);
        simulation.worker.take().unwrap().step().unwrap();
        assert!(simulation.world.state().mirror.flatten().into_keys().eq(["", "/new"]));
        simulation.world.state().unanswered = None;
        simulation.settle().unwrap();
    });
}

#[test]
fn a_sweep_ends_though_each_batch_brings_a_new_directory() {
    let folder = scratch();
    let mut simulation = settled(folder.path(), &mut Rng::with_seed(1));
    // A change of settings starts a sweep.
    (simulation.worker, simulation.settings.exclude) = (None, vec!["nothing".into()]);
    let began = simulation.clock();
    let has_ended = (0..20).any(|number| {
        // The new GFIDs lie behind the sweep, as most random ones soon do.
        simulation.world.state().volume.ticks -= 2;
        simulation.make(Kind::Directory, &(TOP, vec![b'a' + number]));
        simulation.roll_and_step() > began
    });
    assert!(has_ended);
}
