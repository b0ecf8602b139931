//! Stories about large files, and large directories in an object store.

use std::time::Duration;

use crate::mirror::Kind;

use super::Simulation;
use super::stories::{like_a_secondary, name, settled_with};
use super::tree::TOP;
use super::world::{HOLDING, State};
use crate::simulation::common::scratch;

impl Simulation {
    fn step_until(&mut self, holds: impl Fn(&Self) -> bool) {
        let is_reached = (0..50).any(|_| self.step().map(|()| holds(self)).unwrap());
        assert!(is_reached, "{}", self.world.state().volume.story.join("\n"));
    }

    fn in_holding(&self) -> usize {
        self.world.state().mirror.children(HOLDING).count()
    }
}

#[test]
fn a_long_copy_goes_on_with_its_file_after_a_restart_unless_the_original_has_gone() {
    for (is_secondary, is_removed) in [(false, false), (true, false), (false, true)] {
        let folder = scratch();
        let choose: fn(&mut State) = if is_secondary { like_a_secondary } else { |_| {} };
        let mut simulation = settled_with(folder.path(), 1, choose);
        simulation.world.state().scheduler.holds_copies = true;
        simulation.make_large(&name(TOP, "large"));
        simulation.step_until(|it| it.in_holding() == 1);
        (simulation.worker, simulation.world.state().scheduler.holds_copies) = (None, false);
        if is_removed {
            simulation.change(|volume| volume.tree.remove(&name(TOP, "large")).unwrap());
        }
        let changes = simulation.changes_during(|it| it.settle().unwrap());
        assert!(!changes.iter().any(|it| it.starts_with("make")), "{changes:?}");
    }
}

#[test]
fn a_large_file_that_never_rests_is_read_once_a_rollover() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| {});
    (simulation.worker, simulation.settings.tuning.backoff.longest) = (None, Duration::MAX);
    let id = simulation.make_large(&name(TOP, "log"));
    simulation.step_until(|it| it.data_at("/log").is_some());
    for turn in 1..4 {
        let before = simulation.data_at("/log");
        for write in 0..10 {
            simulation.change(|volume| volume.overwrite(id, vec![turn, write, 0]));
            simulation.roll_and_step();
        }
        assert_eq!(simulation.data_at("/log"), before);
        simulation.world.state().scheduler.now_ms += 1_000_000;
        simulation.step_until(|it| it.data_at("/log") == Some(vec![turn, 9, 0]));
    }
}

#[test]
fn a_large_file_changes_in_a_clone_where_there_can_be_one_and_otherwise_in_place() {
    for can_clone in [false, true] {
        let folder = scratch();
        let mut simulation = settled_with(folder.path(), 1, |state| state.can_clone = can_clone);
        (simulation.worker, simulation.settings.tuning.in_place_bytes) = (None, 1);
        let id = simulation.make_large(&name(TOP, "image"));
        assert!(!super::volume::is_sharded(id));
        simulation.settle().unwrap();
        simulation.change(|volume| volume.overwrite(id, b"new".into()));
        let changes = simulation.changes_during(|it| it.settle().unwrap());
        assert!(!changes.iter().any(|it| it.starts_with("make")), "{changes:?}");
        let is_seen = changes.iter().any(|it| it.starts_with("write Tree/image"));
        assert_eq!(is_seen, !can_clone, "{changes:?}");
    }
}

#[test]
fn other_work_passes_the_move_of_a_large_directory_and_checkpoints_wait_for_it() {
    for restarts in [false, true] {
        let folder = scratch();
        let mut simulation = settled_with(folder.path(), 1, |state| state.copies_links = true);
        let tuning = &mut simulation.settings.tuning;
        (simulation.worker, tuning.long_move_names, tuning.long_copy_bytes) = (None, 1, u64::MAX);
        let large = simulation.make(Kind::Directory, &name(TOP, "old"));
        let inside = ["a", "b"].map(|it| simulation.make_large(&name(large, it)));
        let second = simulation.make(Kind::Directory, &name(TOP, "second"));
        let [moved, ..] = ["a", "b", "c"].map(|it| simulation.make_large(&name(second, it)));
        simulation.settle().unwrap();

        simulation.world.state().scheduler.holds_copies = true;
        simulation.change(|volume| volume.rename(large, &name(TOP, "old"), &name(TOP, "new")));
        let renamed_at = simulation.clock();
        simulation.step_until(|it| it.data_at("/new/a").is_some());
        simulation.change(|volume| volume.overwrite(inside[0], b"new".into()));
        simulation.make_large(&name(TOP, "other"));
        simulation.change(|volume| volume.rename(moved, &name(second, "a"), &name(large, "c")));
        simulation.change(|volume| volume.rename(second, &name(TOP, "second"), &name(TOP, "next")));
        for _ in 0..20 {
            assert!(simulation.roll_and_step() <= renamed_at);
        }
        assert_eq!(simulation.data_at("/other").unwrap(), b"old");
        assert_eq!(simulation.data_at("/new/a").unwrap(), b"old");
        assert!(simulation.data_at("/second/b").is_some(), "it waits for its turn where it is");
        assert_eq!(simulation.status.as_ref().unwrap().parked, 0);

        simulation.worker.take_if(|_| restarts);
        simulation.world.state().scheduler.holds_copies = false;
        let changes = simulation.changes_during(|it| it.settle().unwrap());
        let is_copied_again = |it: &String| it.ends_with(&format!(" as {}", inside[1]));
        assert!(!changes.iter().any(is_copied_again), "{changes:?}");
    }
}

#[test]
fn a_directory_with_no_handle_is_not_lost_when_it_leaves_one_that_is_being_moved() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |state| state.copies_links = true);
    let tuning = &mut simulation.settings.tuning;
    (simulation.worker, tuning.long_move_names, tuning.long_copy_bytes) = (None, 1, u64::MAX);
    let [large, target] =
        ["old", "target"].map(|it| simulation.make(Kind::Directory, &name(TOP, it)));
    let inner = simulation.make(Kind::Directory, &name(large, "inner"));
    simulation.make_large(&name(large, "a"));
    simulation.make_large(&name(inner, "kept"));
    simulation.settle().unwrap();

    simulation.world.state().scheduler.holds_copies = true;
    simulation.change(|volume| volume.rename(large, &name(TOP, "old"), &name(TOP, "new")));
    simulation.step_until(|it| it.data_at("/new/a").is_some());
    simulation.change(|volume| {
        volume.rename(inner, &name(large, "inner"), &name(target, "out"));
        volume.lost_handles.insert(inner);
    });
    (0..20).for_each(|_| _ = simulation.roll_and_step());
    simulation.world.state().scheduler.holds_copies = false;
    simulation.settle().unwrap();
    assert_eq!(simulation.data_at("/target/out/kept").unwrap(), b"old");
}
