//! Mirrors that were stopped in good order, with nothing left to do.

use std::num::NonZeroU64;

use bricklog::backends::Target;
use bricklog::worker::{Primary, Settings};

use super::logs::rollover;
use super::site::{NONE, Site};
use super::volume::{Data, Volume, file};

const SHARD_BYTES: usize = 4096;

/// Every setting that a state keeps, and none at its default.
fn settings(site: &Site) -> Settings {
    let mut settings = site.settings();
    settings.primary = Primary::Volume("data".parse().unwrap());
    settings.to = Target::parse("ssh://backup@far.invalid:2222/mirror".as_ref()).unwrap();
    settings.exclude = vec!["*.tmp".into(), "/scratch/".into()];
    settings.ignore_deletes = true;
    settings.ssh.program = "/opt/ssh".into();
    settings.ssh.options = vec!["Compression=no".into(), "-i /etc/bricklog/key".into()];
    settings.ssh.remote_command = "/opt/bricklog".into();
    settings.ssh.bytes_per_second = NonZeroU64::new(1_000_000);
    settings
}

/// The last closed changelog ends with a write to `first`.
pub fn write_a_clean_stop(site: &Site) {
    let volume = Volume::new(&site.top);
    site.log(1).write(&volume, "b/file");
    site.log(1).roll(2);
    site.log(1).write(&volume, "first");
    site.log(1).roll(3);
    site.worker(settings(site), &volume).run_once().unwrap();
    site.pack();
}

#[test]
fn the_settings_and_the_marks_are_read_back() {
    let site = Site::unpack("1-stopped.tar.gz");
    let kept = |it: Settings| (it.primary, it.to, it.exclude, it.ignore_deletes, it.ssh);
    assert_eq!(kept(site.state().settings().unwrap()), kept(settings(&site)));
    assert_eq!(site.complete(), [rollover(3)]);
}

#[test]
fn a_stopped_mirror_goes_on_with_no_comparison_and_no_copying() {
    let site = Site::unpack("1-stopped.tar.gz");
    let mut volume = Volume::new(&site.top);
    volume.rename("a", "c/moved");
    site.log(1).rename(&volume, "a", "c/moved");
    // The state has this file's version, which shows that the copy is still right.
    site.log(1).write(&volume, "c/file");
    site.log(1).roll(4);

    let outcome = site.worker(settings(&site), &volume).run_once().unwrap();
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!((outcome.records, volume.read()), (2, vec![]));
    assert!(!volume.listed().contains(&"b".into()));
    assert_eq!(site.complete(), [rollover(4)]);
}

/// An inode that is logged at the end of one interval can stay silent through the next.
#[test]
fn the_last_inodes_of_the_last_changelog_are_looked_at_again() {
    let site = Site::unpack("1-stopped.tar.gz");
    let mut volume = Volume::new(&site.top);
    volume.put("first", file("written with no record"));
    site.worker(settings(&site), &volume).run_once().unwrap();
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!(volume.opened_files(), ["first"]);
}

#[test]
fn a_brick_that_may_have_come_and_gone_since_the_stop_is_noticed() {
    let site = Site::unpack("1-stopped.tar.gz");
    let mut volume = Volume::new(&site.top);
    volume.revision += 2;
    volume.put("b/new", file("logged only by that brick"));
    site.worker(settings(&site), &volume).run_once().unwrap();
    assert_eq!(site.differences(&volume), NONE);
}

/// Each byte of `shards` fills one shard of the file `image`.
fn sharded(site: &Site, shards: &[u8]) -> Volume {
    let mut volume = Volume::new(&site.top);
    volume.shard_bytes = Some(SHARD_BYTES);
    volume.put("image", Data::File(shards.iter().flat_map(|&it| [it; SHARD_BYTES]).collect()));
    volume
}

pub fn write_a_sharded_file(site: &Site) {
    site.sync(&sharded(site, b"abc"));
    site.pack();
}

#[test]
fn only_the_shard_that_has_changed_is_read() {
    let site = Site::unpack("1-shards.tar.gz");
    let volume = sharded(&site, b"aXc");
    site.log(1).write(&volume, "image");
    site.sync(&volume);
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!(volume.read(), [("image".into(), SHARD_BYTES as u64..2 * SHARD_BYTES as u64)]);
}
