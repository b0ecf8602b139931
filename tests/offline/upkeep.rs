//! `scrub` and `prune`, run as a user runs them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{FakeBrick, Ran, append, changelog, run, run_with_input, scratch, testdata};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn a_scrubbed_copy_is_the_same_history_under_other_names() {
    for case in
        ["odd-names", "del-path", "every-fop-binary", "shard", "replica-heal", "crash-and-gap"]
    {
        let bricks =
            (1..).map(|it| testdata(case).join(format!("brick-{it}"))).take_while(|it| it.is_dir());
        let (bricks, out) = (bricks.collect::<Vec<_>>(), scratch());
        let bricks: Vec<&str> = bricks.iter().map(|brick| text(brick)).collect();
        let scrubbed = run(&[&["scrub", "--out", text(out.path())], &bricks[..]].concat());
        let [old, new] =
            [&bricks[..], &[text(out.path())]].map(|it| run(&[&["dump", "--json"], it].concat()));
        assert_eq!([scrubbed.code, new.code], [old.code; 2], "{case}");
        assert_eq!(new.stderr.lines().count(), old.stderr.lines().count());
        assert_eq!(new.text().lines().count(), old.text().lines().count());

        let (mut forth, mut back) = (BTreeMap::new(), BTreeMap::new());
        for (old, new) in old.text().lines().zip(new.text().lines()) {
            let [old, new] = [old, new].map(|line| serde_json::from_str::<Value>(line).unwrap());
            for key in
                ["type", "fop", "gfid", "parent", "new_parent", "stored_mode", "uid", "rolled_at"]
            {
                assert_eq!(old[key], new[key]);
            }
            for key in ["name", "new_name", "deleted_path"] {
                let [old, new] = [&old, &new].map(|it| {
                    Vec::from_iter(it[key].as_str().into_iter().flat_map(|it| it.split('/')))
                });
                assert_eq!(old.len(), new.len());
                for (old, new) in
                    old.into_iter().zip(new).filter(|(old, _)| !old.contains('\u{fffd}'))
                {
                    assert_eq!(*forth.entry(old.to_owned()).or_insert(new.to_owned()), new);
                    assert_eq!(*back.entry(new.to_owned()).or_insert(old.to_owned()), old);
                }
            }
        }
        for (old, new) in forth {
            let is_internal =
                [".shard", ".remove_me", ".glusterfs-anon"].iter().any(|it| old.starts_with(it));
            let is_token = new.len() == 24 && new.bytes().all(|byte| byte.is_ascii_hexdigit());
            assert!(is_token || (old == new && (is_internal || case == "shard")), "{old} {new}");
        }
    }
}

#[test]
fn nothing_but_records_gets_into_a_scrubbed_copy() {
    let (folder, out, again) = (scratch(), scratch(), scratch());
    let gfid = uuid::Uuid::from_u128(5);
    let mut damaged = changelog([1]);
    damaged.extend(
        format!("secret\0E{gfid}\x007\0{gfid}/secret\0E{gfid}\x007\0{gfid}/secret").bytes(),
    );
    append(&folder.path().join("secret/CHANGELOG.100"), &damaged);
    append(&folder.path().join("secret/htime/HTIME.90"), b"/secret/CHANGELOG.100\0secret\0");
    let old = format!(
        "GlusterFS Changelog | version: v1.0 | encoding : 2\nE{gfid}\x004\0{gfid}/secret\0M{gfid}\0"
    );
    append(&folder.path().join("old/secret-CHANGELOG.7.log"), old.as_bytes());
    let scrub = |out: &Path| {
        let line = format!("E {gfid} UNLINK {gfid}/secret secret/secret\n");
        run_with_input(&["scrub", text(folder.path()), "-", "--out", text(out)], line.as_bytes())
    };
    assert_eq!([scrub(out.path()).code, scrub(again.path()).code], [1, 1]);
    for (path, bytes) in files(out.path()) {
        assert!(!format!("{path:?}{}", String::from_utf8_lossy(&bytes)).contains("secret"));
    }
    let [first, second] = [&out, &again].map(|copy| {
        let [a, b, c] = [1, 2, 3].map(|number| copy.path().join(format!("brick-{number}")));
        run(&["dump", "--format", "gluster", text(&a), text(&b), text(&c)])
    });
    assert_eq!((first.code, first.text().lines().count()), (0, 5));
    assert_ne!(first.stdout, second.stdout);

    let (before, refused) = (files(out.path()), scrub(out.path()));
    assert!(
        refused.code == 2 && refused.stderr.contains("not empty") && files(out.path()) == before
    );
}

#[test]
fn a_large_changelog_and_a_range_are_scrubbed_whole() {
    let (brick, out) = (brick_with(&[110, 120, 130]), scratch());
    brick.log(1..=150_000);
    brick.roll(140);
    assert_eq!(
        run(&["scrub", text(brick.path()), "--since", "125", "--out", text(out.path())]).code,
        0
    );
    assert!(run(&["check", text(out.path())]).text().contains("ok: 150,001 records"));
    assert!(
        fs::read(out.path().join("brick-1/CHANGELOG.140")).unwrap()
            == fs::read(brick.rolled(140)).unwrap()
    );
}

fn brick_with(epochs: &[u64]) -> FakeBrick {
    let brick = FakeBrick::new(100);
    for &epoch in epochs {
        brick.log([epoch.into()]);
        brick.roll(epoch);
    }
    brick
}

fn prune(brick: &FakeBrick, sessions: &Path, flags: &[&str]) -> Ran {
    run(&[&["prune", text(brick.path()), "--glusterfind", text(sessions)], flags].concat())
}

fn left(brick: &FakeBrick) -> Vec<u64> {
    (100..300).filter(|&epoch| brick.rolled(epoch).exists()).collect()
}

#[test]
fn pruning_deletes_only_old_closed_changelogs_and_only_when_told() {
    let (brick, sessions) = (brick_with(&[110, 120, 130]), scratch());
    append(&brick.path().join("CHANGELOG.105"), b"a user's file");
    append(&brick.file("node-CHANGELOG.105.saved"), &changelog([1]));
    let mut all = files(brick.path());
    let shown = prune(&brick, sessions.path(), &["--before", "130"]);
    assert!(shown.text().contains("could go   2 changelogs (178 B)"), "{}", shown.text());
    assert_eq!((shown.code, files(brick.path())), (0, all.clone()));
    assert_eq!(prune(&brick, sessions.path(), &["--before", "130", "--yes"]).code, 0);
    all.retain(|path, _| ![brick.rolled(110), brick.rolled(120)].contains(path));
    assert_eq!(files(brick.path()), all);
    assert_eq!(run(&["dump", text(brick.path()), "--since", "121"]).code, 0);
}

#[test]
fn what_a_consumer_needs_is_kept() {
    let (brick, sessions, folder) = (brick_with(&[110, 120, 130, 140]), scratch(), scratch());
    let status = |brick: &Path| {
        sessions.path().join(format!("nightly/v/{}.status", text(brick).replace('/', "%2F")))
    };
    let cursor = folder.path().join("cursor");
    let cursor = text(&cursor);
    let delete = |flags: &[&str]| {
        prune(&brick, sessions.path(), &[&["--before", "now", "--yes"], flags].concat())
    };
    append(&status(folder.path()), b"1");
    append(&status(brick.path()), b"");
    assert!(
        delete(&[]).text().contains("glusterfind session nightly holds 4 changelogs: its status")
    );
    append(&status(brick.path()), b"130");
    for flags in [["--state", text(folder.path())], ["--cursor", cursor]] {
        assert_eq!((delete(&flags).code, left(&brick).len()), (2, 4));
    }
    run(&["changes", text(brick.path()), "--until", "115", "--cursor", cursor, "--commit"]);
    let report: Value =
        serde_json::from_slice(&delete(&["--cursor", cursor, "--json"]).stdout).unwrap();
    let held = |at: usize| report["consumers"][at]["holds"]["files"].as_u64().unwrap();
    assert_eq!((held(0), held(1), left(&brick)), (2, 3, vec![120, 130, 140]));
    assert_eq!(run(&["changes", text(brick.path()), "--cursor", cursor]).code, 0);
    delete(&[]);
    assert_eq!(left(&brick), [130, 140]);
}

#[test]
fn a_mark_is_not_trusted_where_the_clock_went_back() {
    let (brick, sessions) = (brick_with(&[110, 120]), scratch());
    [200, 130].into_iter().for_each(|epoch| brick.roll(epoch));
    brick.log([1]);
    brick.roll(140);
    append(
        &sessions.path().join(format!("s/v/{}.status", text(brick.path()).replace('/', "%2F"))),
        b"200",
    );
    prune(&brick, sessions.path(), &["--before", "now", "--yes"]);
    assert_eq!(left(&brick), [140]);
}

#[test]
fn what_is_not_one_brick_is_refused() {
    for path in ["testdata/replica", "testdata/save/brick-1.txt", "-", "src"] {
        assert_eq!(run(&["prune", path, "--before", "now"]).code, 2, "{path}");
    }
}
