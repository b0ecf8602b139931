//! Promotion, standbys, takeovers and subtrees, between a volume in memory and a real directory.

use std::fs;

use bricklog::worker::SyncError;
use serde_json::Value;

use crate::compatibility::logs::rollover;
use crate::compatibility::volume::{Data, file};
use crate::support::run;
use crate::undo::{Site, picture};

fn standing(site: &Site) -> Value {
    serde_json::from_slice(
        &run(&["status", "--json", "--to", site.path("mirror").to_str().unwrap()]).stdout,
    )
    .unwrap()
}

fn names(site: &Site) -> Vec<String> {
    picture(&site.path("mirror")).keys().skip(1).map(|it| it.to_str().unwrap().into()).collect()
}

#[test]
fn a_promoted_mirror_takes_no_write_until_it_is_demoted() {
    let mut site = Site::new(None);
    assert_eq!(site.on_mirror("promote", &[]).code, 2);
    let mut worker = site.try_worker().unwrap();
    assert_eq!(standing(&site)["recovery_point"], Value::Null);
    worker.run_once().unwrap();
    let it = standing(&site);
    assert_eq!(
        (&it["recovery_point"], &it["held"], &it["promoted"]),
        (&rollover(10).into(), &true.into(), &false.into())
    );

    let promoted = site.on_mirror("promote", &[]);
    assert!(
        promoted.code == 0 && promoted.text().contains("recovery point 2023-11-14T22:15:50Z"),
        "{}",
        promoted.text()
    );
    fs::write(site.path("mirror/first"), "a client's").unwrap();
    fs::write(site.path("mirror/own"), "a client's").unwrap();
    let before = [picture(&site.path("mirror")), picture(&site.path("mirror/.bricklog"))];
    site.put("first", file("late"));
    site.remove("a");
    for _ in 0..2 {
        assert!(worker.step().unwrap_err().to_string().contains("promoted"));
    }
    assert!(site.status().paused.unwrap().contains("bricklog demote"));
    drop(worker);
    site.settings.adopt = true;
    assert!(matches!(site.try_worker(), Err(SyncError::Refused(why)) if why.contains("promoted")));
    assert_eq!(site.on_mirror("promote", &[]).code, 0);
    assert!(before == [picture(&site.path("mirror")), picture(&site.path("mirror/.bricklog"))]);
    // The first release refuses any other heading.
    assert!(
        fs::read_to_string(site.path("mirror/.bricklog/owner"))
            .unwrap()
            .starts_with("bricklog mirror 2\n")
    );

    assert_eq!(site.on_mirror("demote", &[]).code, 0);
    site.settings.adopt = false;
    assert_eq!(site.once().parked, 0);
    assert_eq!(fs::read_to_string(site.path("mirror/first")).unwrap(), "late");
    let (_, kept) = site.restore(&["--deleted", "first", "own"]);
    assert!(["first", "own"].iter().all(|it| kept[std::path::Path::new(it)].3 == b"a client's"));
    assert_eq!(
        (standing(&site)["promoted"].clone(), standing(&site)["epoch"].clone()),
        (false.into(), 4.into())
    );
}

#[test]
fn a_promotion_outlasts_a_claim_that_was_held_up() {
    let site = Site::new(None);
    site.once();
    let (owner, is_promoted) =
        (site.path("mirror/.bricklog/owner"), || standing(&site)["promoted"] == true);
    let late_write = fs::read(&owner).unwrap();
    assert_eq!(site.on_mirror("promote", &[]).code, 0);
    fs::write(owner, late_write).unwrap();
    assert!(matches!(site.try_worker(), Err(SyncError::Refused(why)) if why.contains("promoted")));
    assert!(is_promoted());
}

#[test]
fn a_standby_waits_and_takes_over_and_the_first_worker_then_needs_leave() {
    let mut site = Site::new(None);
    let mut active = site.try_worker().unwrap();
    active.run_once().unwrap();
    let first = site.settings.clone();
    (site.settings.state, site.settings.standby) = (site.path("second-state"), true);
    let mut standby = site.try_worker().unwrap();
    assert!(standby.step().unwrap_err().to_string().starts_with("standby: a worker on"));
    drop(active);
    assert_eq!(standby.run_once().unwrap().parked, 0);
    drop(standby);
    site.settings = first;
    assert!(
        matches!(site.try_worker(), Err(SyncError::Refused(why)) if why.contains("a standby has taken over"))
    );
}

#[test]
fn a_subtree_is_mirrored_with_renames_across_its_edge() {
    let mut site = Site::new(None);
    site.put("a/inner", Data::Directory);
    site.put("a/inner/deep", file("deep"));
    site.settings.subdir = Some("/a/".into());
    site.once();
    assert_eq!(names(&site), ["file", "inner", "inner/deep"]);
    for (from, to) in
        [("a/inner", "c/inner"), ("b", "a/b"), ("first", "a/b/first"), ("a/file", "file")]
    {
        site.volume.rename(from, to);
        site.log.rename(&site.volume, from, to);
    }
    site.put("c/inner/deep", file("outside"));
    assert_eq!(site.once().parked, 0);
    assert_eq!(names(&site), ["b", "b/file", "b/first"]);
    assert_eq!(site.volume.opened_files(), ["a/b/file", "a/b/first", "a/file", "a/inner/deep"]);
    for (subdir, cause) in [
        (Some("c"), "another --subdir"),
        (None, "another --subdir"),
        (Some("file"), "no directory"),
    ] {
        site.settings.subdir = subdir.map(Into::into);
        assert!(matches!(site.try_worker(), Err(SyncError::Refused(why)) if why.contains(cause)));
    }
}

#[test]
fn flags_that_do_not_fit_the_destination_are_refused() {
    for (to, flag) in [
        ("/m", "--standby"),
        ("s3://b/p", "--standby"),
        ("ssh://h/m", "--failback"),
        ("jsonl:/e", "--subdir=a"),
    ] {
        let ran = run(&["sync", "--brick", "/b", "--to", to, "--state", "/s", flag]);
        assert!(ran.code == 2 && ran.stderr.contains(&flag[..8]), "{}", ran.stderr);
    }
}
