//! The worker between a volume in memory and a real directory.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use bricklog::backends::Directory;
use bricklog::worker::{Primary, Settings, StateFolder, Worker};

use crate::compatibility::logs::Log;
use crate::compatibility::volume::Volume;
use crate::support::scratch;

fn settings(top: &Path) -> Settings {
    Settings::new(Primary::Bricks(Vec::new()), "/mirror", top.join("state"))
}

fn worker(top: &Path, settings: &Settings, volume: &Volume) -> Worker {
    let mirror = Arc::new(Directory::new(top.join("mirror")));
    Worker::between(settings.clone(), Arc::new(volume.clone()), mirror).unwrap()
}

#[test]
fn a_delete_that_is_caught_halfway_is_ignored_like_any_other() {
    let folder = scratch();
    let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
    let (mut volume, mut settings) = (Volume::new(top), settings(top));
    settings.ignore_deletes = true;
    log.begin();
    worker(top, &settings, &volume).run_once().unwrap();

    // The names have gone, and the handles have not.
    for path in ["a/file", "a", "first"] {
        log.write(&volume, path);
        volume.lingering.push((volume.gfid(path), volume.dirent(path)));
        volume.inodes.remove(path);
    }
    let is_in_place = || ["a/file", "first"].map(|it| top.join("mirror").join(it).exists());
    worker(top, &settings, &volume).step().unwrap();
    assert_eq!(is_in_place(), [true; 2]);

    volume.lingering.clear();
    assert_eq!(worker(top, &settings, &volume).run_once().unwrap().parked, 0);
    assert_eq!(is_in_place(), [true; 2]);
    assert_eq!(top.join("mirror/.bricklog/kept").read_dir().unwrap().count(), 0);
}

#[test]
fn leaving_metadata_out_is_remembered_and_starts_one_comparison() {
    let folder = scratch();
    let (top, mut settings) = (folder.path(), settings(folder.path()));
    Log::of(&top.join("brick-1")).begin();
    let opened_by_a_run = |settings: &Settings| {
        let volume = Volume::new(top);
        assert_eq!(worker(top, settings, &volume).run_once().unwrap().parked, 0);
        volume.opened_files().len()
    };
    assert_eq!(opened_by_a_run(&settings), 4);
    let owner = || top.join("mirror/first").metadata().unwrap().uid();
    let before = owner();
    (settings.no_owner, settings.no_acls) = (true, true);
    assert_eq!([opened_by_a_run(&settings), opened_by_a_run(&settings)], [4, 0]);
    assert_eq!(owner(), before);
    let stored = StateFolder::new(top.join("state")).settings().unwrap();
    assert_eq!((stored.no_owner, stored.no_acls, stored.no_xattrs), (true, true, false));
}
