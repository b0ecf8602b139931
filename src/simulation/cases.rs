//! Stories that chance seldom tells, step by step.

use std::time::Duration;

use crate::mirror::Kind;
use crate::worker::StateFolder;
use fastrand::Rng;

use super::Simulation;
use super::stories::{like_a_secondary, name, settled, settled_with};
use super::tree::{File, TOP};
use super::volume::Volume;
use super::world::{State, World};
use crate::simulation::common::{for_seeds, scratch};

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

        simulation.world.state().scheduler.holds_copies = true;
        simulation.world.state().cursed = Some(id);
        let changed_at = simulation.clock();
        simulation.change(|volume| volume.chown(id, 1));
        // The first write starts the copy, and the second is logged while it runs.
        for _ in 0..2 {
            simulation.change(|volume| volume.overwrite(id, b"old".into()));
            (0..3).for_each(|_| simulation.roll_all());
            simulation.step().unwrap();
        }
        simulation.world.state().scheduler.holds_copies = false;
        let is_parked = (0..100).any(|_| {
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
fn a_comparison_ends_though_each_batch_brings_a_new_directory() {
    let folder = scratch();
    let mut simulation = settled(folder.path(), &mut Rng::with_seed(1));
    // A change of settings starts a comparison.
    (simulation.worker, simulation.settings.exclude) = (None, vec!["nothing".into()]);
    let began = simulation.clock();
    let has_ended = (0..20).any(|number| {
        // The new GFIDs lie behind the comparison, as most random ones soon do.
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

#[test]
fn a_file_that_is_always_being_written_does_not_stop_checkpoints() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    let (id, mut checkpoints) = (simulation.make_large(&name(TOP, "log")), Vec::new());
    for number in 0..60 {
        simulation.change(|volume| volume.overwrite(id, vec![number; 3]));
        checkpoints.push(simulation.roll_and_step());
    }
    assert!(checkpoints.chunks(20).all(|some| some[19] > some[0]), "{checkpoints:?}");
    simulation.settle().unwrap();
}

#[test]
fn a_secondary_that_loses_the_name_of_a_long_copy_gets_it_again() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, like_a_secondary);
    simulation.world.state().scheduler.holds_copies = true;
    simulation.make_large(&name(TOP, "large"));
    // The copy takes minutes, so that its records lie far behind any point to rewind to.
    for _ in 0..6 {
        simulation.world.state().volume.clock += 61;
        simulation.roll_and_step();
    }
    simulation.world.state().scheduler.holds_copies = false;
    simulation.settle().unwrap();

    simulation.worker = None;
    simulation.world.state().lose_names(30);
    assert_eq!(simulation.paths(), [""; 0]);
    simulation.settle().unwrap();
}

#[test]
fn a_takeover_goes_on_past_a_directory_that_cannot_be_listed() {
    let (folder, second_state) = (scratch(), scratch());
    let mut simulation = settled_with(folder.path(), 1, like_a_secondary);
    let [bad, good] = ["bad", "good"].map(|it| simulation.make(Kind::Directory, &name(TOP, it)));
    simulation.make(Kind::Symlink, &name(bad, "old"));
    simulation.settle().unwrap();

    (simulation.worker, simulation.settings.state) = (None, second_state.path().into());
    simulation.settings.adopt = true;
    simulation.world.state().unlistable = Some(bad);
    simulation.make(Kind::Symlink, &name(good, "new"));
    (0..40).for_each(|_| assert_eq!(simulation.roll_and_step(), 0));
    assert_eq!(simulation.paths(), ["/bad", "/bad/old", "/good", "/good/new"]);
    let failures = StateFolder::new(second_state.path()).failures().unwrap();
    assert_eq!(Vec::from_iter(failures.iter().map(|it| &it.path[..])), [b"bad"]);
    simulation.world.state().unlistable = None;
    simulation.settle().unwrap();
}

#[test]
fn a_brick_that_leaves_with_unread_changes_still_holds_back_checkpoints() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 2, |_| ());
    let changed_at = simulation.clock();
    // Only the first brick rolls over, so only its mark moves on.
    for _ in 0..3 {
        simulation.world.state().volume.roll(0, false, &mut simulation.rng);
        simulation.step().unwrap();
    }
    simulation.worker = None;
    simulation.fill_and_remove(1);
    drop(simulation.start_worker().unwrap());
    assert!(simulation.check_checkpoint().unwrap() <= changed_at);
    simulation.settle().unwrap();
}

#[test]
fn a_directory_moves_over_one_that_a_crash_has_left_and_is_not_copied_again() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    let id = simulation.make(Kind::Directory, &name(TOP, "old"));
    simulation.make(Kind::Symlink, &name(id, "link"));
    simulation.settle().unwrap();
    let copy_at = |it: &Simulation, path: &str| it.world.state().mirror.flatten()[path].id;
    let (copy, leftover) = (copy_at(&simulation, "/old/link"), File::new(Kind::Directory, 0));
    simulation.world.state().mirror.make(9, &name(TOP, "new"), leftover).unwrap();
    simulation.change(|volume| volume.rename(id, &name(TOP, "old"), &name(TOP, "new")));
    simulation.settle().unwrap();
    assert_eq!(copy_at(&simulation, "/new/link"), copy);
}

#[test]
fn a_listing_that_only_the_next_comparison_can_end_does_not_hold_that_up() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    let id = simulation.make(Kind::Directory, &name(TOP, "folder"));
    simulation.world.state().unlistable = Some(id);
    simulation.step().unwrap();
    // It goes with no record, and so its listing can never succeed.
    simulation.change(|volume| {
        volume.tree.remove(&name(TOP, "folder")).unwrap();
        volume.revision += 2;
    });
    simulation.world.state().unlistable = None;
    simulation.settle().unwrap();
}

#[test]
fn the_clock_lead_of_a_host_that_has_gone_away_still_counts() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |state| state.volume = Volume::new(1, 3));
    simulation.world.state().volume.bricks[0].clock_lead_seconds = 30;
    let lead = |simulation: &mut Simulation| {
        (0..3).for_each(|_| simulation.step().unwrap());
        let brick = &simulation.status.as_ref().unwrap().bricks[0];
        brick.mark.unwrap() - brick.complete.unwrap()
    };
    assert_eq!(lead(&mut simulation), 31);
    simulation.world.state().volume.bricks[0].is_cut_off = true;
    assert_eq!(lead(&mut simulation), 31);
    simulation.worker = None;
    assert_eq!(lead(&mut simulation), 31);
}

#[test]
fn a_long_list_of_failures_is_not_written_anew_for_each_item() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    let backoff = &mut simulation.settings.tuning.backoff;
    (backoff.first, backoff.longest) = (Duration::from_secs(300), Duration::from_secs(300));
    (simulation.worker, backoff.retries) = (None, 0);
    let (mut worker, mut lengths) = (simulation.start_worker().unwrap(), Vec::new());
    let failures = || StateFolder::new(folder.path()).failures().unwrap().len();
    for number in 0..130 {
        let id = simulation.make(Kind::Directory, &name(TOP, &format!("{number}")));
        simulation.world.state().unlistable = Some(id);
        worker.step().unwrap();
        lengths.push(failures());
    }
    lengths.dedup();
    assert!((64..70).contains(&lengths.len()), "{lengths:?}");
    simulation.world.state().scheduler.now_ms += 1000;
    worker.step().unwrap();
    assert_eq!(failures(), 130);
}

#[test]
fn an_old_directory_that_a_rename_takes_past_the_first_sync_holds_back_its_checkpoint() {
    for calls in 0.. {
        let (folder, rng) = (scratch(), &mut Rng::with_seed(1));
        let mut simulation = Simulation::new(World::new(rng.fork(), None), folder.path(), rng);
        simulation.settings.tuning.walk_items = 1;
        let outer = simulation.make(Kind::Directory, &name(TOP, "outer"));
        let old = simulation.make(Kind::Directory, &name(outer, "old"));
        simulation.make(Kind::Symlink, &name(old, "link"));
        simulation.roll_all();
        let rename = move |state: &mut State| {
            state.volume.rename(old, &name(outer, "old"), &name(TOP, "old"));
            state.note_changes();
        };
        simulation.world.state().scripted = Some((calls * 5, Box::new(rename)));
        while simulation.roll_and_step() == 0 {}
        let paths = simulation.paths();
        assert!(paths.iter().any(|path| path.ends_with("/old/link")), "{calls}: {paths:?}");
        if simulation.world.state().scripted.is_some() {
            return assert!(calls > 1);
        }
    }
}

#[test]
fn checkpoints_go_on_while_new_directories_come_faster_than_they_are_listed() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    (simulation.worker, simulation.settings.tuning.walk_items) = (None, 1);
    let checkpoints = Vec::from_iter((0..30).map(|number| {
        for half in ["a", "b"] {
            simulation.make(Kind::Directory, &name(TOP, &format!("{number}{half}")));
        }
        simulation.roll_and_step()
    }));
    assert!(checkpoints.chunks(10).all(|some| some[9] > some[0]), "{checkpoints:?}");
}

#[test]
fn a_write_during_a_first_long_copy_is_not_forgotten_when_a_look_fails() {
    let (folder, rng) = (scratch(), &mut Rng::with_seed(1));
    let mut simulation = Simulation::new(World::new(rng.fork(), None), folder.path(), rng);
    simulation.settings.tuning.long_copy_bytes = 1;
    // The first sync finds it, so no record asks for a second copy.
    let id = simulation.make_large(&name(TOP, "large"));
    (0..2).for_each(|_| simulation.roll_all());
    simulation.world.state().scheduler.holds_copies = true;
    (0..10).for_each(|_| _ = simulation.roll_and_step());
    // Something that cannot be looked at is at its name, for the one batch that has the write.
    simulation
        .world
        .state()
        .mirror
        .make(9, &name(TOP, "large"), File::new(Kind::Symlink, 9))
        .unwrap();
    simulation.world.state().unseen = Some(9);
    simulation.change(|volume| volume.overwrite(id, b"new".into()));
    (0..3).for_each(|_| simulation.roll_all());
    simulation.step().unwrap();
    simulation.world.state().unseen = None;
    simulation.world.state().scheduler.holds_copies = false;
    simulation.settle().unwrap();
}

#[test]
fn an_excluded_directory_is_not_parked_for_what_the_mirror_has_at_its_name() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    let id = simulation.make(Kind::Directory, &name(TOP, "mounted"));
    simulation.settle().unwrap();
    (simulation.worker, simulation.settings.exclude) = (None, vec!["/mounted".into()]);
    simulation.world.state().unseen = Some(id);
    let changed_at = simulation.clock();
    assert!((0..20).any(|_| simulation.roll_and_step() > changed_at));
}

#[test]
fn a_parked_item_keeps_its_changelog_through_a_secondarys_outage() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, like_a_secondary);
    let id = simulation.make(Kind::Symlink, &name(TOP, "link"));
    simulation.settle().unwrap();
    simulation.world.state().cursed = Some(id);
    simulation.change(|volume| volume.chown(id, 1));
    for _ in 0..20 {
        simulation.world.state().volume.clock += 61;
        simulation.roll_and_step();
    }
    let before = StateFolder::new(folder.path()).failures().unwrap();
    assert!(before[0].changelog.is_some());
    simulation.worker = None;
    simulation.roll_and_step();
    assert_eq!(StateFolder::new(folder.path()).failures().unwrap(), before);
}

#[test]
fn an_objects_move_into_holding_that_fails_halfway_leaves_nothing_there() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |state| state.copies_links = true);
    let id = simulation.make(Kind::Symlink, &name(TOP, "old"));
    simulation.settle().unwrap();
    simulation.change(|volume| volume.rename(id, &name(TOP, "old"), &name(TOP, "new")));
    simulation.world.state().unanswered = Some(name(TOP, "new"));
    simulation.world.state().fails_next_delete = true;
    simulation.step().unwrap();
    assert!(!simulation.world.state().fails_next_delete);
    simulation.world.state().unanswered = None;
    simulation.settle().unwrap();
}
