//! Changes that no log has: a comparison in mid-course, and a hole that may yet call for one.

use std::time::Duration;

use super::logs::rollover;
use super::site::{NONE, Site};
use super::volume::{Volume, file};

fn changed_unseen(site: &Site) -> Volume {
    let mut volume = Volume::new(&site.top);
    // Two changes to its definition, so a brick may have come and gone with its log.
    volume.revision += 2;
    for path in ["first", "a/file", "c/file", "a/new", "b/new", "c/new"] {
        volume.put(path, file("changed with no record"));
    }
    volume.inodes.remove("b/file");
    volume
}

/// Killed after one turn. That has swept the top, `first`, `a` and `b`, and listed only the top.
pub fn write_a_sweep(site: &Site) {
    site.sync(&Volume::new(&site.top));
    site.log(1).roll(2);
    let mut settings = site.settings();
    let tuning = &mut settings.tuning;
    (tuning.walk_items, tuning.walk_slice) = (4, Duration::ZERO);
    tuning.commit_interval = Duration::ZERO;
    let mut worker = site.worker(settings, &changed_unseen(site));
    assert!(worker.step().unwrap());
    site.pack();
}

#[test]
fn a_sweep_goes_on_from_where_it_was() {
    let site = Site::unpack("1-sweep.tar.gz");
    let volume = changed_unseen(&site);
    let left = ["a/file", "a/new", "b/new", "c/file", "c/new", "b/file"];
    assert_eq!(site.differences(&volume), left);
    assert!(site.state().status().unwrap().walk.is_some_and(|it| it.is_sweep && !it.is_first));
    assert_eq!(site.complete(), [rollover(1)]);

    site.sync(&volume);
    // Only the rows of unlisted directories lead to `a/new` and `b/new`.
    assert_eq!(site.differences(&volume), NONE);
    assert_eq!(volume.listed(), ["a", "b", "c"]);
    assert!(!volume.opened_files().contains(&"first".into()));
    assert_eq!(site.complete(), [rollover(2)]);
}

fn replicated(site: &Site) -> Volume {
    let mut volume = Volume::new(&site.top);
    volume.replicas = 2;
    volume
}

/// The second replica was down for five intervals. The first has not yet been read that far, so it
/// is still open whether its log covers the hole.
pub fn write_a_hole(site: &Site) {
    site.log(2).begin();
    site.sync(&replicated(site));
    site.log(2).roll(6);
    let mut settings = site.settings();
    settings.tuning.commit_interval = Duration::ZERO;
    let mut worker = site.worker(settings, &replicated(site));
    while worker.step().unwrap() {}
    site.pack();
}

#[test]
fn a_hole_that_no_replica_covers_leads_to_a_comparison() {
    let site = Site::unpack("1-hole.tar.gz");
    let mut volume = replicated(&site);
    volume.put("b/new", file("made during the hole"));
    assert_eq!(site.complete(), [rollover(1); 2]);
    let outcome = site.sync(&volume);
    assert_eq!(site.differences(&volume), NONE);
    // The gap itself lies behind the stored position, and is not met again.
    assert_eq!((outcome.totals.gaps, site.complete()), (0, vec![rollover(1), rollover(6)]));
}

#[test]
fn a_hole_that_the_other_replica_covers_needs_no_comparison() {
    let site = Site::unpack("1-hole.tar.gz");
    let volume = replicated(&site);
    (2..=7).for_each(|number| site.log(1).roll(number));
    site.sync(&volume);
    assert_eq!(volume.listed(), NONE);
    assert_eq!(site.complete(), [rollover(7), rollover(6)]);
}
