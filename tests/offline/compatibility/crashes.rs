//! What a worker writes down so that the next can make sense of a crash.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bricklog::worker::Worker;

use super::logs::rollover;
use super::site::{NONE, Site};
use super::volume::{Volume, file};

fn with_a_moved_directory(site: &Site) -> Volume {
    let mut volume = Volume::new(&site.top);
    volume.rename("a", "c/moved");
    volume
}

/// Killed after it has announced and made a directory's move, and before it has committed that.
pub fn write_a_move(site: &Site) {
    site.sync(&Volume::new(&site.top));
    let volume = with_a_moved_directory(site);
    site.log(1).rename(&volume, "a", "c/moved");
    let mut settings = site.settings();
    settings.tuning.commit_interval = Duration::MAX;
    let mut worker = site.worker(settings, &volume);
    while worker.step().unwrap() {}
    site.pack();
}

#[test]
fn a_directory_is_found_where_its_move_was_announced() {
    let site = Site::unpack("1-move.tar.gz");
    let volume = with_a_moved_directory(&site);
    site.sync(&volume);
    assert_eq!(site.differences(&volume), NONE);
    // A directory that the state did not know would have its files compared.
    assert_eq!(volume.read(), []);
}

/// Its mirror is like a Gluster secondary, which can lose its newest names in a power cut.
fn worker_that_may_lose_names(site: &Site, volume: &Volume) -> Worker {
    let mut mirror = site.mirror();
    mirror.properties.may_lose_names = true;
    Worker::between(site.settings(), Arc::new(volume.clone()), Arc::new(mirror)).unwrap()
}

fn with_a_new_file(site: &Site) -> Volume {
    let mut volume = Volume::new(&site.top);
    volume.put("a/new", file("new"));
    volume
}

/// Killed when it has committed a new file, which the mirror then loses.
pub fn write_a_redo_note(site: &Site) {
    worker_that_may_lose_names(site, &Volume::new(&site.top)).run_once().unwrap();
    let volume = with_a_new_file(site);
    let mut worker = worker_that_may_lose_names(site, &volume);
    site.log(1).create(&volume, "a/new");
    site.log(1).roll(2);
    while worker.step().unwrap() {}
    fs::remove_file(site.top.join("mirror/a/new")).unwrap();
    site.pack();
}

#[test]
fn the_last_minute_before_a_crash_is_done_again() {
    let site = Site::unpack("1-redo.tar.gz");
    let volume = with_a_new_file(&site);
    assert_eq!(site.differences(&volume), ["a/new"]);
    assert_eq!(site.complete(), [rollover(2)]);
    let outcome = worker_that_may_lose_names(&site, &volume).run_once().unwrap();
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!((outcome.records, volume.listed()), (1, vec![]));
}
