//! Stories that chance seldom tells, step by step.

use std::path::Path;
use std::time::Duration;

use crate::mirror::Kind;
use crate::worker::{Primary, Settings};
use fastrand::Rng;

use super::Simulation;
use super::tree::{Name, TOP};
use super::volume::Volume;
use super::world::World;
use crate::simulation::common::{for_seeds, scratch};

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
    /// One operation on the volume.
    fn change(&self, operate: impl FnOnce(&mut Volume)) {
        let mut state = self.world.state();
        state.volume.ticks += 1;
        operate(&mut state.volume);
        state.note_changes();
    }

    fn make(&mut self, kind: Kind, name: &Name) -> u128 {
        let mut rng = self.rng.fork();
        self.change(|volume| volume.make(kind, name, &mut rng));
        self.world.state().volume.tree.names[name]
    }

    /// Makes files on a set, which then hands them to the others and leaves.
    fn fill_and_remove(&mut self, set: usize) {
        for number in 0..30 {
            self.make(Kind::File, &(TOP, vec![b'A' + number]));
        }
        let mut rng = self.rng.fork();
        self.change(|volume| {
            assert!(volume.homes.values().any(|&home| home == set));
            volume.remove_set(set, false, &mut rng);
        });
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
        simulation.fill_and_remove(set);
        simulation.settle().unwrap();
    });
}

#[test]
fn a_brick_that_leaves_with_its_changelog_off_is_a_gap() {
    for_seeds(10, |rng| {
        let folder = scratch();
        let mut simulation = settled(folder.path(), rng);
        let set = simulation.world.state().volume.add_set();
        simulation.settle().unwrap();
        simulation.change(|volume| {
            volume.clock += 1;
            let bricks = volume.bricks.iter_mut().filter(|brick| brick.set == set);
            bricks.for_each(|brick| brick.switch_off(volume.clock));
        });
        simulation.fill_and_remove(set);
        simulation.settle().unwrap();
    });
}

#[test]
fn a_new_brick_is_remembered_through_a_crash() {
    for_seeds(10, |rng| {
        let folder = scratch();
        let mut simulation = settled(folder.path(), rng);
        // Or the count of changes would give the brick away.
        simulation.world.state().volume.has_revision = false;
        let set = simulation.world.state().volume.add_set();
        simulation.worker = None;
        drop(simulation.start_worker().unwrap());
        simulation.fill_and_remove(set);
        simulation.settle().unwrap();
    });
}

#[test]
fn a_long_copy_that_lacks_its_metadata_holds_back_checkpoints() {
    for_seeds(12, |rng| {
        let folder = scratch();
        let mut simulation = settled(folder.path(), rng);
        let tuning = &mut simulation.settings.tuning;
        (simulation.worker, tuning.backoff.first, tuning.backoff.longest) = Default::default();
        tuning.long_copy_bytes = 1;
        let id = simulation.make(Kind::File, &name(TOP, "large"));
        simulation.change(|volume| volume.overwrite(id, b"old".into()));
        simulation.settle().unwrap();

        let gate = simulation.world.state().gate.clone();
        let closed = gate.lock().unwrap();
        simulation.world.state().cursed = Some(id);
        let changed_at = simulation.clock();
        simulation.change(|volume| volume.chown(id, 1));
        // The first write starts the copy, and the second is logged while it runs.
        for _ in 0..2 {
            simulation.change(|volume| volume.overwrite(id, b"old".into()));
            (0..3).for_each(|_| simulation.roll_all());
            simulation.step().unwrap();
        }
        drop(closed);
        let is_parked = (0..1000).any(|round| {
            std::thread::sleep(Duration::from_micros(round * 10));
            assert!(simulation.roll_and_step() <= changed_at);
            simulation.status.as_ref().unwrap().parked > 0
        });
        assert!(is_parked);
        simulation.world.state().cursed = None;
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
        simulation.world.state().unanswered = (number % 4 == 3).then(|| name(TOP, "folder"));
        simulation.change(|volume| volume.chown(id, 1 + number));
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
        simulation.change(|volume| volume.rename(id, &name(TOP, "old"), &name(TOP, "new")));
        simulation.world.state().unanswered = Some(name(id, "hidden"));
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

#[test]
fn a_comparison_ends_however_often_gaps_come() {
    let folder = scratch();
    let mut simulation = settled(folder.path(), &mut Rng::with_seed(1));
    (0..20).for_each(|number| _ = simulation.make(Kind::Symlink, &(TOP, vec![b'a' + number])));
    simulation.settle().unwrap();
    (simulation.worker, simulation.settings.tuning.walk_items) = (None, 2);
    let began = simulation.clock();
    let has_ended = (0..100).any(|_| {
        // Two changes to the volume that the worker does not see one by one are a gap.
        simulation.world.state().volume.revision += 2;
        simulation.roll_and_step() > began
    });
    assert!(has_ended);
    simulation.settle().unwrap();
}
