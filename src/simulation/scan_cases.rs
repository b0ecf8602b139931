//! Stories about closing a gap by the bricks' ctimes, and about writes that are never logged.

use std::time::Duration;

use crate::mirror::Kind;
use crate::worker::StateFolder;

use super::Simulation;
use super::stories::{name, settled_with};
use super::tree::TOP;
use super::volume::is_sharded;
use crate::format::brick::SHARD_GFID;
use crate::simulation::common::scratch;

impl Simulation {
    /// Returns the files, which are in five directories and have not changed for a while.
    fn with_old_files(&mut self) -> Vec<u128> {
        let mut files = Vec::new();
        for folder in ["a", "b", "c", "d", "e"] {
            let folder = self.make(Kind::Directory, &name(TOP, folder));
            for number in 0..20 {
                files.push(self.make_large(&name(folder, &number.to_string())));
            }
        }
        (0..3).for_each(|_| self.settle().unwrap());
        (0..10).for_each(|_| _ = self.roll_and_step());
        files
    }

    /// No record tells of what `change` does.
    fn in_a_gap(&mut self, change: impl FnOnce(&mut Self)) {
        self.change(|volume| {
            volume.clock += 1;
            volume.bricks[0].switch_off(volume.clock);
        });
        change(self);
        self.roll_all();
    }

    fn operations(&self) -> u64 {
        StateFolder::new(&self.settings.state).status().unwrap().totals.operations
    }
}

#[test]
fn a_gap_costs_what_has_changed_in_it() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| {});
    let (files, before) = (simulation.with_old_files(), simulation.operations());
    simulation.in_a_gap(|it| {
        it.change(|volume| volume.overwrite(files[7], b"new".into()));
        it.make(Kind::File, &name(TOP, "new"));
    });
    simulation.settle().unwrap();
    let looked_at = simulation.operations() - before;
    assert!(looked_at < 20, "{looked_at}");
}

#[test]
fn after_a_remount_a_file_that_has_gone_back_with_its_ctime_is_found() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| {});
    let id = simulation.with_old_files()[7];
    let old_time = simulation.world.state().volume.touched_at[&id];
    simulation.worker = None;
    simulation.in_a_gap(|it| {
        it.change(|volume| {
            volume.chown(id, 77);
            volume.touched_at.insert(id, old_time);
            volume.bricks[0].remounts += 1;
        });
    });
    simulation.settle().unwrap();
}

#[test]
fn a_file_that_was_written_in_a_gap_cannot_escape_the_scan_by_a_rename_or_a_crash() {
    for steps in 0..30 {
        let folder = scratch();
        let mut simulation = settled_with(folder.path(), 1, |_| {});
        let first = simulation.make(Kind::Directory, &name(TOP, "first"));
        (0..5).for_each(|it| _ = simulation.make(Kind::File, &name(first, &it.to_string())));
        let last = simulation.make(Kind::Directory, &name(TOP, "last"));
        let id = simulation.make_large(&name(last, "file"));
        (0..3).for_each(|_| simulation.settle().unwrap());
        (0..10).for_each(|_| _ = simulation.roll_and_step());
        (simulation.worker, simulation.settings.tuning.walk_items) = (None, 1);
        simulation.in_a_gap(|it| it.change(|volume| volume.overwrite(id, b"new".into())));
        let written_at = simulation.clock() - 1;
        (0..steps / 2).for_each(|_| simulation.step().unwrap());
        simulation.worker.take_if(|_| steps % 2 == 1);
        // The record of the rename is then younger than the gap, and the copy outlasts the scan.
        simulation.world.state().scheduler.holds_copies = true;
        (0..2).for_each(|_| simulation.roll_all());
        simulation.change(|volume| volume.rename(id, &name(last, "file"), &name(first, "file")));
        let checkpoint = (0..40).map(|_| simulation.roll_and_step()).max().unwrap();
        assert!(checkpoint <= written_at || simulation.data_at("/first/file").unwrap() == b"new");
        simulation.world.state().scheduler.holds_copies = false;
        simulation.settle().unwrap();
    }
}

#[test]
fn a_shard_that_was_written_in_a_gap_is_found_though_its_folder_cannot_be_scanned() {
    for is_scannable in [true, false] {
        let folder = scratch();
        let mut simulation = settled_with(folder.path(), 1, |_| {});
        let id = simulation.with_old_files().into_iter().find(|&id| is_sharded(id)).unwrap();
        simulation.world.state().unlistable = (!is_scannable).then_some(SHARD_GFID.as_u128());
        simulation.in_a_gap(|it| it.change(|volume| volume.write_shard(id, 1, b'x')));
        simulation.settle().unwrap();
    }
}

#[test]
fn only_a_rescan_brings_over_a_write_that_is_never_logged() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| {});
    let id = simulation.with_old_files()[0];
    {
        // Behind the back of the check on checkpoints, which do not cover such a write.
        let volume = &mut simulation.world.state().volume;
        (volume.ticks, volume.bricks[0].is_logging) = (volume.ticks + 1, false);
        volume.overwrite(id, b"new".into());
        volume.bricks[0].is_logging = true;
        volume.changed_at.remove("/a/0");
    }
    (0..20).for_each(|_| _ = simulation.roll_and_step());
    assert_eq!(simulation.data_at("/a/0").unwrap(), b"old");

    (simulation.worker, simulation.settings.rescan) = (None, Some(Duration::from_secs(10)));
    (0..8).for_each(|_| _ = simulation.roll_and_step());
    assert_eq!(simulation.data_at("/a/0").unwrap(), b"new");
    // The later ones find nothing new.
    let before = simulation.operations();
    (0..30).for_each(|_| _ = simulation.roll_and_step());
    assert_eq!(simulation.operations(), before);
}
