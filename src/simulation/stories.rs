//! What the stories that are told step by step have in common.

use std::path::Path;
use std::time::Duration;

use crate::mirror::Kind;
use fastrand::Rng;

use super::Simulation;
use super::tree::{Name, TOP};
use super::volume::Volume;
use super::world::{State, World};

/// A worker that has caught up, and meets no faults.
pub fn settled(state: &Path, rng: &mut Rng) -> Simulation {
    let mut simulation = Simulation::new(World::new(rng.fork(), None), state, rng);
    simulation.settle().unwrap();
    simulation
}

/// The same, with this many sets of one brick, and a mirror of the kind that `choose` makes it.
pub fn settled_with(state: &Path, sets: usize, choose: impl FnOnce(&mut State)) -> Simulation {
    let (rng, world) = (&mut Rng::with_seed(1), World::new(Rng::with_seed(1), None));
    {
        let state = &mut *world.state();
        (state.keeps_gfids, state.loses_names, state.copies_links, state.can_clone) =
            Default::default();
        state.volume = Volume::new(sets, 1);
        choose(state);
    }
    let mut simulation = Simulation::new(world, state, rng);
    let tuning = &mut simulation.settings.tuning;
    (tuning.long_copy_bytes, tuning.commit_interval) = (1, Duration::ZERO);
    simulation.settle().unwrap();
    simulation
}

pub fn like_a_secondary(state: &mut State) {
    (state.keeps_gfids, state.loses_names) = (true, true);
}

pub fn name(parent: u128, name: &str) -> Name {
    (parent, name.into())
}

impl Simulation {
    /// One operation on the volume.
    pub fn change(&self, operate: impl FnOnce(&mut Volume)) {
        let mut state = self.world.state();
        state.volume.ticks += 1;
        operate(&mut state.volume);
        state.note_changes();
    }

    pub fn make(&mut self, kind: Kind, name: &Name) -> u128 {
        let mut rng = self.rng.fork();
        self.change(|volume| volume.make(kind, name, &mut rng));
        self.world.state().volume.tree.names[name]
    }

    /// Makes files on a set, which then hands them to the others and leaves.
    pub fn fill_and_remove(&mut self, set: usize) {
        for number in 0..30 {
            self.make(Kind::File, &(TOP, vec![b'A' + number]));
        }
        let mut rng = self.rng.fork();
        self.change(|volume| {
            assert!(volume.homes.values().any(|&home| home == set));
            volume.remove_set(set, false, &mut rng);
        });
    }

    pub fn clock(&self) -> u64 {
        self.world.state().volume.clock
    }

    /// A file that takes a long copy.
    pub fn make_large(&mut self, name: &Name) -> u128 {
        let id = self.make(Kind::File, name);
        self.change(|volume| volume.overwrite(id, b"old".into()));
        id
    }

    pub fn paths(&self) -> Vec<String> {
        self.world.state().mirror.flatten().into_keys().skip(1).collect()
    }

    /// What has been done to the mirror while `run` ran.
    pub fn changes_during(&mut self, run: impl FnOnce(&mut Self)) -> Vec<String> {
        let start = self.world.state().volume.story.len();
        run(self);
        let story = &self.world.state().volume.story[start..];
        story.iter().filter_map(|line| Some(line.strip_prefix("    mirror: ")?.into())).collect()
    }

    pub fn data_at(&self, path: &str) -> Option<Vec<u8>> {
        self.world.state().mirror.flatten().remove(path).map(|it| it.file.data)
    }

    /// Returns the latest complete checkpoint.
    pub fn roll_and_step(&mut self) -> u64 {
        self.roll_all();
        self.step().unwrap();
        self.check_checkpoint().unwrap()
    }
}
