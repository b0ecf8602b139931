//! `--keep`, `restore`, `deleted` and the brake, between a volume in memory and a real directory.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bricklog::backends::Directory;
use bricklog::mirror::MaxDelete;
use bricklog::worker::{Outcome, Primary, Settings, StateFolder, Status, Worker};
use serde_json::Value;

use crate::compatibility::logs::Log;
use crate::compatibility::volume::{Data, Volume, file};
use crate::support::{Ran, run, scratch};

pub struct Site {
    pub folder: tempfile::TempDir,
    pub volume: Volume,
    pub log: Log,
    pub settings: Settings,
}

/// Each path's mode, mtime and content.
pub type Picture = BTreeMap<PathBuf, (u32, i64, i64, Vec<u8>)>;

pub fn picture(top: &Path) -> Picture {
    let (mut all, mut paths) = (Picture::new(), vec![top.to_path_buf()]);
    while let Some(path) = paths.pop() {
        let it = path.symlink_metadata().unwrap();
        let target =
            || fs::read_link(&path).unwrap_or_default().into_os_string().into_encoded_bytes();
        let content = if it.is_file() { fs::read(&path).unwrap() } else { target() };
        all.insert(
            path.strip_prefix(top).unwrap().into(),
            (it.mode(), it.mtime(), it.mtime_nsec(), content),
        );
        let inside = it.is_dir().then(|| path.read_dir().unwrap()).into_iter().flatten();
        paths.extend(inside.map(|it| it.unwrap().path()).filter(|it| !it.ends_with(".bricklog")));
    }
    all
}

impl Site {
    pub fn new(keep: Option<Duration>) -> Self {
        let folder = scratch();
        let (top, log) = (folder.path(), Log::of(&folder.path().join("brick-1")));
        let mut settings = Settings::new(Primary::Bricks(Vec::new()), "/mirror", top.join("state"));
        (settings.keep, settings.tuning.in_place_bytes) = (keep, 10_000);
        log.begin();
        Site { volume: Volume::new(top), log, settings, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn try_worker(&self) -> Result<Worker, bricklog::worker::SyncError> {
        let mirror = Arc::new(Directory::new(self.path("mirror")));
        Worker::between(self.settings.clone(), Arc::new(self.volume.clone()), mirror)
    }

    pub fn once(&self) -> Outcome {
        self.try_worker().unwrap().run_once().unwrap()
    }

    /// Syncs, and returns the time and the mirror.
    fn checkpoint(&self) -> (String, Picture) {
        assert_eq!(self.once().parked, 0);
        let time = jiff::Timestamp::now().to_string();
        std::thread::sleep(Duration::from_millis(3));
        (time, picture(&self.path("mirror")))
    }

    pub fn put(&mut self, path: &str, data: Data) {
        self.volume.put(path, data);
        self.log.create(&self.volume, path);
        self.log.write(&self.volume, path);
    }

    pub fn remove(&mut self, path: &str) {
        self.log.remove(&mut self.volume, path);
    }

    pub fn on_mirror(&self, command: &str, arguments: &[&str]) -> Ran {
        run(&[&[command, self.path("mirror").to_str().unwrap()], arguments].concat())
    }

    pub fn restore(&self, arguments: &[&str]) -> (Ran, Picture) {
        let parent = scratch();
        let into = parent.path().join("restored");
        let ran =
            self.on_mirror("restore", &[arguments, &["--into", into.to_str().unwrap()]].concat());
        (ran, if into.exists() { picture(&into) } else { Picture::new() })
    }

    /// Each removal's path, whether a changelog accounts for it, and whether it can be restored.
    pub fn deleted(&self) -> Vec<(String, bool, bool)> {
        let all: Vec<Value> =
            serde_json::from_slice(&self.on_mirror("deleted", &["--json"]).stdout).unwrap();
        let row = |it: &Value| {
            (
                it["path"].as_str().unwrap().into(),
                !it["changelog"].is_null(),
                it["restorable"] == true,
            )
        };
        let mut rows = Vec::from_iter(all.iter().map(row));
        rows.sort();
        rows
    }

    pub fn status(&self) -> Status {
        StateFolder::new(self.path("state")).status().unwrap()
    }

    fn fill_with_strangers(&mut self, count: usize) {
        fs::create_dir_all(self.path("mirror/papers")).unwrap();
        fs::write(self.path("mirror/first"), "not the volume's").unwrap();
        (0..count).for_each(|it| {
            fs::write(self.path(&format!("mirror/papers/{it}")), it.to_string()).unwrap()
        });
        self.settings.adopt = true;
    }
}

const DAY: Option<Duration> = Some(Duration::from_secs(86_400));

fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn removals_renames_and_overwrites_are_undone_and_the_mirror_is_not_touched() {
    let mut site = Site::new(DAY);
    let mut large = noise(1 << 20, 1);
    site.put("large", Data::File(large.clone()));
    let mut past = vec![site.checkpoint()];

    large[500_000] ^= 1;
    site.put("large", Data::File(large.clone()));
    past.push(site.checkpoint());
    assert_eq!(site.status().removals.kept_bytes, 4096);

    site.remove("a");
    site.volume.rename("b", "c/b");
    site.log.rename(&site.volume, "b", "c/b");
    site.put("first", file("locked"));
    site.put("large", Data::File(noise(300_000, 2)));
    past.push(site.checkpoint());
    site.put("large", Data::File(noise(700_000, 3)));
    site.remove("c");
    site.remove("link");
    past.push(site.checkpoint());

    let log = picture(&site.path("mirror/.bricklog"));
    for (time, then) in &past {
        let (ran, restored) = site.restore(&["--at", time]);
        assert!(
            ran.code == 0 && ran.stderr.contains("restored the checkpoint of 20"),
            "{}",
            ran.stderr
        );
        assert!(restored == *then, "{time}: {:?}", restored.keys());
    }
    let (_, some) = site.restore(&["/b/", "./a/file", "--at", &past[0].0]);
    assert_eq!(
        Vec::from_iter(some.keys().map(|it| it.to_str().unwrap())),
        ["", "a", "a/file", "b", "b/file"]
    );
    let (dry, nothing) = site.restore(&["a", "--dry-run", "--at", &past[0].0]);
    assert_eq!((dry.text(), nothing.len()), ("a/\na/file\n", 0));
    assert!(
        log == picture(&site.path("mirror/.bricklog"))
            && past[3].1 == picture(&site.path("mirror"))
    );
}

#[test]
fn what_cannot_be_restored_is_refused_with_the_cause() {
    let site = Site::new(DAY);
    let refused = |arguments: &[&str], cause: &str| {
        let (ran, restored) = site.restore(arguments);
        assert!(
            ran.code == 2 && ran.stderr.contains(cause) && restored.is_empty(),
            "{}",
            ran.stderr
        );
    };
    refused(&["--at", "now"], "no mirror is there");
    site.once();
    refused(&["--at", "2001-01-01"], "outside what can be restored, which is from 20");
    refused(&["--at", "2999-01-01"], "outside what can be restored");
    refused(&["nothing", "--at", "now"], "has no `nothing`");
    refused(&["first/x", "--at", "now"], "has no `first/x`");
    refused(&["../x", "--at", "now"], "must not have `..`");
    refused(&["--deleted"], "nothing that was removed is kept");
    for (into, cause) in [("state", "not empty"), ("mirror/a/new", "lies in the mirror")] {
        let ran = site
            .on_mirror("restore", &["--at", "now", "--into", site.path(into).to_str().unwrap()]);
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{}", ran.stderr);
    }
    let ran = run(&["sync", "--brick", "/b", "--to", "s3://b/p", "--state", "/s", "--keep", "1d"]);
    assert!(ran.code == 2 && ran.stderr.contains("versioning"), "{}", ran.stderr);
}

#[test]
fn damage_stops_only_the_restores_that_need_it() {
    let mut site = Site::new(DAY);
    site.put("large", Data::File(noise(50_000, 1)));
    let first = site.checkpoint();
    let journal = site.path("mirror/.bricklog/undo/1/journal");
    let offset = journal.metadata().unwrap().len() + 20;
    site.put("large", Data::File(noise(50_000, 2)));
    let second = site.checkpoint();
    let flip = |path: &Path, offset| {
        let byte = !fs::read(path).unwrap()[offset as usize];
        fs::File::options().write(true).open(path).unwrap().write_all_at(&[byte], offset).unwrap();
    };
    flip(&journal.with_file_name("blocks"), 9);
    let (ran, restored) = site.restore(&["--at", &first.0]);
    assert!(
        ran.code == 1 && ran.stderr.contains("large: .bricklog/undo/1/blocks is damaged"),
        "{}",
        ran.stderr
    );
    assert_eq!((restored.len() + 1, restored.get(Path::new("large"))), (first.1.len(), None));

    flip(&journal, offset);
    let (ran, _) = site.restore(&["--at", &first.0]);
    assert!(ran.code == 2 && ran.stderr.contains("1/journal is damaged"), "{}", ran.stderr);
    site.remove("a");
    site.once();
    assert!(site.restore(&["--at", &second.0]).1 == second.1);
}

/// Takes two checkpoints within one second, with `change` between them, and returns that second.
fn within_one_second(change: impl Fn(&mut Site)) -> (Site, i64, Picture, Picture) {
    for _ in 0..100 {
        let mut site = Site::new(DAY);
        let second = jiff::Timestamp::now().as_second();
        let before = site.checkpoint().1;
        change(&mut site);
        let after = site.checkpoint().1;
        if jiff::Timestamp::now().as_second() == second {
            return (site, second, before, after);
        }
    }
    panic!("two runs never fit into one second");
}

#[test]
fn a_whole_second_takes_what_was_added_within_it_but_no_loss() {
    let (site, second, _, after) = within_one_second(|it| it.put("new", Data::File(vec![1])));
    assert!(site.restore(&["--at", &second.to_string()]).1 == after);
    let exact = jiff::Timestamp::new(second, 400_000).unwrap().to_string();
    assert!(site.restore(&["--at", &exact]).1 != after);

    let (site, second, before, after) = within_one_second(|it| it.remove("a"));
    assert!(before != after && site.restore(&["--at", &second.to_string()]).1 == before);
}

#[test]
fn keeping_begins_on_an_existing_mirror_lasts_unasked_and_ends_with_zero() {
    let mut site = Site::new(None);
    let (_, whole) = site.checkpoint();
    assert!(!site.path("mirror/.bricklog/undo").exists());
    site.remove("a");
    site.settings.keep = DAY;
    let mut worker = site.try_worker().unwrap();
    let time = jiff::Timestamp::now().to_string();
    std::thread::sleep(Duration::from_millis(3));
    worker.run_once().unwrap();
    drop(worker);
    site.settings.keep = None;
    site.remove("b");
    site.once();
    assert!(site.restore(&["--at", &time]).1 == whole);
    site.settings.keep = Some(Duration::ZERO);
    site.once();
    assert_eq!(site.restore(&["--at", &time]).0.code, 2);
    assert_eq!(site.status().removals.kept_files, 0);
    assert!(
        site.deleted().iter().all(|&(_, is_logged, is_restorable)| is_logged && !is_restorable)
    );
}

#[test]
fn what_is_old_enough_expires() {
    let mut site = Site::new(Some(Duration::from_secs(1)));
    site.once();
    site.remove("a");
    site.once();
    assert_eq!(site.deleted(), [("a".into(), true, true), ("a/file".into(), true, true)]);
    for _ in 0..2 {
        std::thread::sleep(Duration::from_millis(1050));
        site.once();
    }
    assert_eq!(site.deleted(), [("a".into(), true, false), ("a/file".into(), true, false)]);
    assert!(site.restore(&["--at", "now"]).1 == picture(&site.path("mirror")));
}

#[test]
fn a_wrong_adoption_is_kept_unasked_and_a_logged_removal_is_only_listed() {
    let mut site = Site::new(None);
    site.fill_with_strangers(2);
    let mut before = picture(&site.path("mirror"));
    site.once();
    site.remove("a/file");
    site.once();
    let kept = ["first", "papers", "papers/0", "papers/1"].map(|it| (it.to_string(), false, true));
    assert_eq!(site.deleted(), [&[("a/file".into(), true, false)], &kept[..]].concat());
    assert_eq!(site.status().removals.unaccounted, 4);
    let (ran, mut restored) = site.restore(&["--deleted"]);
    assert!(ran.code == 0 && ran.stderr.contains("1 of the removed names"), "{}", ran.stderr);
    assert!(before.remove(Path::new("")).and(restored.remove(Path::new(""))).is_some());
    assert_eq!(restored, before);
}

#[test]
fn a_file_that_an_adoption_replaces_is_kept_even_if_the_volumes_has_several_names() {
    let mut site = Site::new(None);
    site.fill_with_strangers(0);
    fs::write(site.path("mirror/twin"), "the operator's").unwrap();
    site.put("twin", file("the volume's"));
    let inode = site.volume.inodes["twin"].clone();
    site.volume.inodes.insert("other twin".into(), inode);
    assert_eq!(site.once().parked, 0);
    let inode = |name| site.path("mirror").join(name).metadata().unwrap().ino();
    assert_eq!(inode("twin"), inode("other twin"));
    let (ran, restored) = site.restore(&["--deleted", "twin"]);
    assert_eq!(ran.code, 0, "{} {:?}", ran.stderr, site.deleted());
    assert_eq!(restored[Path::new("twin")].3, b"the operator's");
}

#[test]
fn the_brake_holds_through_a_restart_and_lets_all_else_go_on() {
    let mut site = Site::new(None);
    site.settings.max_delete = Some(MaxDelete::Names(3));
    site.once();
    site.remove("first");
    assert_eq!(site.once().parked, 0);
    ["a", "b"].into_iter().for_each(|it| site.remove(it));
    site.put("new", file("new"));
    for limit in [site.settings.max_delete, None] {
        site.settings.max_delete = limit;
        assert!(site.once().parked > 0);
        assert!(["a/file", "b/file", "new"].iter().all(|it| site.path("mirror").join(it).exists()));
        for command in ["status", "checkpoint"] {
            let ran = run(&[command, "--state", site.path("state").to_str().unwrap()]);
            assert!(ran.code == 1 && ran.text().contains("--max-delete 3"), "{}", ran.text());
        }
    }
    site.settings.max_delete = Some(MaxDelete::Names(3));
    let (mut worker, folder) = (site.try_worker().unwrap(), StateFolder::new(site.path("state")));
    let allowing = std::thread::spawn(move || folder.allow());
    while !allowing.is_finished() {
        worker.step().unwrap();
    }
    assert!(allowing.join().unwrap().unwrap());
    assert_eq!((site.status().parked, site.status().removals.brake), (0, None));
    assert!(!site.path("mirror/a").exists() && !site.path("mirror/b").exists());
}

#[test]
fn a_share_is_of_the_whole_mirror_even_in_an_adoption() {
    for (strangers, is_braked) in [(3, false), (30, true)] {
        let mut site = Site::new(None);
        site.fill_with_strangers(strangers);
        site.settings.max_delete = Some(MaxDelete::Percent(40.0));
        site.once();
        assert_eq!(site.status().removals.brake.is_some(), is_braked);
        assert_eq!(site.path("mirror/papers/0").exists(), is_braked);
    }
}
