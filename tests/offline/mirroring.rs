//! The worker between a volume in memory and a real directory.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};

use bricklog::backends::Directory;
use bricklog::journal::{Live, Position};
use bricklog::mirror::{Answer, Dirent, Hints, Inode, Node, ReplicaSet, Source};
use bricklog::worker::{Primary, Settings, StateFolder, Worker};
use uuid::Uuid;

use crate::compatibility::logs::{Log, rollover};
use crate::compatibility::volume::{Volume, file};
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

#[test]
fn a_second_run_sees_a_write_that_was_not_logged_again() {
    let folder = scratch();
    let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
    let volume = Changing::new(top);
    log.begin();
    let mirror = Arc::new(Directory::new(top.join("mirror")));
    let mut worker = Worker::between(settings(top), Arc::new(volume.clone()), mirror).unwrap();
    // A brick logs only a file's first write in an interval.
    log.write(&volume.now(), "first");
    for text in ["one", "two"] {
        volume.now().put("first", file(text));
        worker.run_once().unwrap();
        assert_eq!(fs::read_to_string(top.join("mirror/first")).unwrap(), text);
    }
}

#[test]
fn an_embedded_worker_goes_on_after_an_outage_of_either_end() {
    let folder = scratch();
    let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
    let (volume, mirror) = (Changing::new(top), Arc::new(Directory::new(top.join("mirror"))));
    log.begin();
    let mut worker =
        Worker::between(settings(top), Arc::new(volume.clone()), mirror.clone()).unwrap();
    worker.run_once().unwrap();
    let recovers = |worker: &mut Worker, name: &str| {
        volume.now().put(name, file("new"));
        log.create(&volume.now(), name);
        while worker.step().unwrap() {}
        assert!(top.join("mirror").join(name).exists());
    };

    volume.current.fetch_add(1, Ordering::SeqCst);
    assert_eq!(worker.step().unwrap_err().to_string(), "the source: its bricks have changed");
    recovers(&mut worker, "after the source's outage");

    // Its disk is mounted again, so every descriptor is stale.
    fs::rename(top.join("mirror"), top.join("unmounted")).unwrap();
    assert!(worker.step().is_err());
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-a")
            .args([top.join("unmounted"), top.join("mirror")])
            .status()
            .unwrap()
            .success()
    );
    recovers(&mut worker, "after the destination's outage");
}

#[test]
fn what_a_brick_loses_with_its_open_changelog_leaves_the_mirror() {
    for (has_rolled, logs_more) in [(false, false), (true, false), (false, true), (true, true)] {
        let folder = scratch();
        let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
        let (before, mut settings) = (Volume::new(top), settings(top));
        log.begin();
        worker(top, &settings, &before).run_once().unwrap();
        let open = top.join("brick-1/.glusterfs/changelogs/CHANGELOG");
        let (header, mut volume) = (fs::read(&open).unwrap(), before.clone());
        volume.put("a/lost", file("lost"));
        log.create(&volume, "a/lost");
        // The same power cut kills the worker, before it would have committed.
        settings.tuning.commit_interval = Duration::MAX;
        worker(top, &settings, &volume).step().unwrap();
        assert!(top.join("mirror/a/lost").exists());

        fs::write(&open, header).unwrap();
        (0..3).filter(|_| logs_more).for_each(|_| log.write(&before, "first"));
        has_rolled.then(|| log.roll(2));
        assert_eq!(worker(top, &settings, &before).run_once().unwrap().totals.gaps, 1);
        assert!(!top.join("mirror/a/lost").exists());
    }
}

#[test]
fn an_open_changelog_that_has_only_grown_or_been_closed_is_no_gap() {
    let folder = scratch();
    let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
    let (volume, settings) = (Volume::new(top), settings(top));
    log.begin();
    for number in 2..5 {
        for path in ["first", "a/file"] {
            log.write(&volume, path);
            assert_eq!(worker(top, &settings, &volume).run_once().unwrap().totals.gaps, 0);
        }
        log.roll(number);
    }
}

#[test]
fn a_mirror_that_is_replaced_has_no_checkpoint_until_it_has_been_compared() {
    for is_adopted in [false, true] {
        let folder = scratch();
        let (top, mut settings) = (folder.path(), settings(folder.path()));
        Log::of(&top.join("brick-1")).begin();
        worker(top, &settings, &Volume::new(top)).run_once().unwrap();
        let is_complete = || {
            StateFolder::new(top.join("state")).status().unwrap().obstacles(rollover(1)).is_empty()
        };
        assert!(is_complete());

        // It is a new disk, or an old copy that has been restored.
        fs::rename(top.join("mirror"), top.join("old")).unwrap();
        fs::create_dir(top.join("mirror")).unwrap();
        let volume = Changing::new(top);
        if is_adopted {
            settings.adopt = true;
            // The first session then fails, just after the state has been made anew.
            volume.current.fetch_add(1, Ordering::SeqCst);
        } else {
            fs::rename(top.join("old/.bricklog"), top.join("mirror/.bricklog")).unwrap();
        }
        let mirror = Arc::new(Directory::new(top.join("mirror")));
        let _worker = Worker::between(settings, Arc::new(volume), mirror).unwrap();
        assert!(!is_complete());
    }
}

#[test]
fn a_directory_with_two_names_stays_where_it_is_and_the_other_name_is_parked() {
    let folder = scratch();
    let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
    let (mut volume, mut settings) = (Volume::new(top), settings(top));
    log.begin();
    worker(top, &settings, &volume).run_once().unwrap();
    volume.inodes.insert("twin".into(), volume.inodes["a"].clone());
    log.rename(&volume, "elsewhere", "twin");
    settings.tuning.backoff.longest = Duration::ZERO;
    let mut worker = worker(top, &settings, &volume);
    (0..20).for_each(|_| _ = worker.step().unwrap());
    assert_eq!(StateFolder::new(top.join("state")).failures().unwrap()[0].path, b"twin");
    assert_eq!(["a", "twin"].map(|it| top.join("mirror").join(it).exists()), [true, false]);
}

/// A volume that changes under one worker. Like a real one, it must be opened again after an outage.
#[derive(Clone)]
struct Changing {
    volume: Arc<Mutex<Volume>>,
    /// Each outage adds one.
    current: Arc<AtomicU32>,
    opened_as: u32,
}

impl Changing {
    fn new(top: &Path) -> Self {
        Changing {
            volume: Arc::new(Volume::new(top).into()),
            current: Arc::default(),
            opened_as: 0,
        }
    }

    fn now(&self) -> MutexGuard<'_, Volume> {
        self.volume.lock().unwrap()
    }
}

impl Source for Changing {
    fn probe(&self) -> io::Result<()> {
        let is_current = self.opened_as == self.current.load(Ordering::SeqCst);
        is_current.then_some(()).ok_or(io::Error::other("its bricks have changed"))
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(Changing {
            opened_as: self.current.load(Ordering::SeqCst),
            ..self.clone()
        })))
    }

    fn volume(&self) -> Uuid {
        self.now().volume()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        self.now().replica_sets()
    }

    fn log(&self, brick: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        self.probe().and_then(|()| self.now().log(brick, position))
    }

    fn lookup(&self, dirent: &Dirent, hints: Hints<'_>) -> io::Result<Answer> {
        self.now().lookup(dirent, hints)
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        self.now().claims(gfid)
    }

    fn list(&self, directory: Uuid, hints: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        self.now().list(directory, hints)
    }

    fn open(&self, node: Node, hints: Hints<'_>) -> io::Result<Option<Inode>> {
        self.now().open(node, hints)
    }
}
