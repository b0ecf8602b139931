//! Work that the log will not ask for again: parked items, requests and a long copy.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bricklog::worker::Failure;

use super::logs::rollover;
use super::site::{NONE, Site};
use super::volume::{Data, Volume, file};

const LARGE_BYTES: u64 = 5 << 20;
const HALF_WRITTEN_BYTES: u64 = 1 << 20;

/// A new file, a changed file and a new directory: a name, an inode and a listing will wait.
fn with_three_changes(site: &Site, forbidden: &[&'static str]) -> Volume {
    let mut volume = Volume::new(&site.top);
    volume.put("a/new", file("new"));
    volume.put("b/file", file("changed"));
    volume.put("c/directory", Data::Directory);
    volume.put("c/directory/file", file("inside"));
    volume.forbidden = forbidden.into();
    volume
}

const PARKED: [&str; 3] = ["a/new", "b/file", "c/directory"];

pub fn write_parked_items(site: &Site) {
    site.sync(&Volume::new(&site.top));
    let (volume, log) = (with_three_changes(site, &PARKED), site.log(1));
    log.create(&volume, "a/new");
    log.write(&volume, "b/file");
    log.rename(&volume, "elsewhere", "c/directory");
    // After the second rollover, no restart looks at these again for the log's sake.
    log.roll(2);
    log.roll(3);
    assert_eq!(site.sync(&volume).parked, 3);
    site.pack();
}

fn failures(site: &Site) -> Vec<Failure> {
    let mut failures = site.state().failures().unwrap();
    failures.sort_by(|a, b| a.path.cmp(&b.path));
    failures
}

#[test]
fn parked_items_keep_their_causes_and_hold_back_the_checkpoint() {
    let site = Site::unpack("1-parked.tar.gz");
    let (volume, stored) = (with_three_changes(&site, &PARKED), failures(&site));
    let paths: Vec<_> = stored.iter().map(|it| str::from_utf8(&it.path).unwrap()).collect();
    assert_eq!(paths, PARKED);
    let Failure { gfid, errno, brick, changelog, since, .. } = stored[1].clone();
    assert_eq!((gfid, errno, since), (Some(volume.gfid("b/file")), Some(1), rollover(1)));
    assert_eq!(brick.unwrap(), "brick-1");
    assert!(changelog.unwrap().to_str().unwrap().ends_with(&format!("CHANGELOG.{}", rollover(2))));
    let status = site.state().status().unwrap();
    assert_eq!((status.parked, status.bricks[0].mark), (3, Some(rollover(3))));

    // The worker then has to make the list anew, from its database.
    fs::remove_file(site.top.join("state/failures")).unwrap();
    let outcome = site.sync(&volume);
    assert_eq!((outcome.records, outcome.parked), (0, 3));
    assert_eq!(failures(&site), stored);
    assert_eq!(site.complete(), [rollover(1)]);
}

#[test]
fn parked_items_are_finished_once_they_can_be() {
    let site = Site::unpack("1-parked.tar.gz");
    let volume = with_three_changes(&site, &[]);
    assert_eq!(site.differences(&volume), ["a/new", "b/file", "c/directory/file"]);
    let outcome = site.sync(&volume);
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!((outcome.records, outcome.parked), (0, 0));
    assert_eq!(volume.opened_files(), ["a/new", "b/file", "c/directory/file"]);
    assert_eq!(site.complete(), [rollover(3)]);
}

fn requests(site: &Site) -> usize {
    fs::read_dir(site.top.join("state/requests")).unwrap().count()
}

/// A damaged mirror, and a request to repair it that no worker has taken.
///
/// `verify --repair` needs real bricks, so this spells out the request that it would leave.
pub fn write_requests(site: &Site) {
    const HEADING: &[u8] = b"bricklog state 1\n";
    const REPAIR: u8 = 1;
    const NAME: u8 = 0;
    const INODE: u8 = 1;
    let volume = Volume::new(&site.top);
    site.sync(&volume);
    fs::remove_file(site.top.join("mirror/a/file")).unwrap();
    fs::write(site.top.join("mirror/b/file"), "rotten").unwrap();
    let (name, inode) = ((NAME, volume.dirent("a/file")), (INODE, volume.gfid("b/file")));
    let request = postcard::to_stdvec(&(REPAIR, 2u8, name, inode)).unwrap();
    let mut bytes = [HEADING, &request].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    fs::write(site.top.join(format!("state/requests/{}", uuid::Uuid::new_v4())), bytes).unwrap();
    site.pack();
}

#[test]
fn a_pending_repair_is_carried_out() {
    let site = Site::unpack("1-requests.tar.gz");
    let volume = Volume::new(&site.top);
    assert_eq!(site.differences(&volume), ["a/file", "b/file"]);
    site.sync(&volume);
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!(volume.opened_files(), ["a/file", "b/file"]);
    assert_eq!(requests(&site), 0);
}

fn with_a_large_file(site: &Site) -> Volume {
    let mut volume = Volume::new(&site.top);
    volume.put("a/large", Data::File((0..LARGE_BYTES).map(|at| (at % 251) as u8).collect()));
    volume
}

/// Killed in mid-copy, when the positions that it had committed were already past the file's records.
pub fn write_a_long_copy(site: &Site) {
    site.sync(&Volume::new(&site.top));
    let (mut volume, log) = (with_a_large_file(site), site.log(1));
    log.create(&volume, "a/large");
    log.write(&volume, "a/large");
    log.roll(2);
    log.roll(3);
    let gate = Arc::new(Mutex::new(()));
    volume.gate = Some((HALF_WRITTEN_BYTES, gate.clone()));
    let mut settings = site.settings();
    settings.tuning.commit_interval = Duration::ZERO;
    let mut worker = site.worker(settings, &volume);
    let _closed = gate.lock();
    while worker.step().unwrap() || site.holding() != [HALF_WRITTEN_BYTES] {
        std::thread::sleep(Duration::from_millis(10));
    }
    site.pack();
}

#[test]
fn a_long_copy_is_made_again_and_its_half_written_file_is_removed() {
    let site = Site::unpack("1-long-copy.tar.gz");
    let volume = with_a_large_file(&site);
    assert_eq!((site.holding(), site.complete()), (vec![HALF_WRITTEN_BYTES], vec![rollover(1)]));
    assert_eq!(site.state().status().unwrap().pending, 2);

    let outcome = site.sync(&volume);
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!((outcome.records, volume.opened_files()), (0, vec!["a/large".into()]));
    assert_eq!((site.holding(), site.complete()), (vec![], vec![rollover(3)]));
}
