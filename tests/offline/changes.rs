//! Applied in order to the old tree, a list of changes gives the new tree.

use std::collections::BTreeSet;
use std::fs;

use bricklog::atlas::{Atlas, Bricks, Ledger, Scrutiny, Window};
use bricklog::format::Escaped;
use bricklog::inspect::changes::{Doubts, Line, SplitPath, list_changes, list_copies};
use bricklog::journal::{Journal, TimeRange};

use crate::model;
use crate::support::{command, for_seeds, run, scratch, testdata};
use crate::volume::{Backup, Cluster, Layout, Listing, Volume, record};

type Lines = Vec<(&'static str, Vec<u8>, Option<Vec<u8>>)>;

fn atlas(cluster: &Cluster, range: TimeRange) -> Atlas {
    let (part, whole) = Journal::open_with_whole(&cluster.paths(), range).unwrap();
    let window = Window::new(&part, &whole);
    let ledger = Ledger::new(&whole).read(whole.events(), &window, |_| true, |_| {}).unwrap();
    Atlas::new(ledger, &mut Bricks::default(), Scrutiny::Everything).unwrap()
}

fn list(atlas: &Atlas, only_copies: bool) -> (Lines, Doubts) {
    let (mut lines, bricks) = (Lines::new(), &mut Bricks::default());
    let joined = |path: SplitPath<'_>| [path.directory, path.name].concat();
    let emit = |line: Line<'_>| {
        lines.push((line.tag.name(), joined(line.path), line.new_path.map(joined)));
        Ok(())
    };
    let doubts = match only_copies {
        true => list_copies(atlas, bricks, false, emit),
        false => list_changes(atlas, bricks, false, Vec::extend_from_slice, emit),
    };
    (lines, doubts.unwrap())
}

struct Trial {
    cluster: Cluster,
    range: TimeRange,
    old: Listing,
    new: Listing,
    /// Whether some file had several names when the log began.
    had_links: bool,
}

/// A history in four parts: unlogged, before the range, in it, and after it.
fn trial(rng: &mut fastrand::Rng, layout: Layout, has_prehistory: bool) -> Trial {
    let records = model::history(rng.usize(10..260), |below| rng.usize(..below));
    let mut cuts = [(); 3].map(|()| rng.usize(..=records.len()));
    cuts.sort_unstable();
    let unlogged = if has_prehistory { cuts[0] } else { 0 };
    let mut volume = Volume::default();
    records[..unlogged].iter().for_each(|record| volume.apply(record));
    let first = volume.listing();
    let had_links = first.values().collect::<BTreeSet<_>>().len() < first.len();
    let (mut cluster, mut trees) = (Cluster::new(layout, volume), Vec::new());
    for part in [&records[unlogged..cuts[1]], &records[cuts[1]..cuts[2]], &records[cuts[2]..]] {
        for record in part {
            cluster.log(record);
            if rng.usize(..12) == 0 {
                cluster.roll(|| rng.bool());
            }
        }
        trees.push((cluster.roll(|| true), cluster.volume.listing()));
        cluster.roll(|| true);
    }
    let range = TimeRange { since: Some(trees[0].0 + 1), until: Some(trees[1].0) };
    if std::env::var("BRICKLOG_SEEDS").is_ok() {
        println!("{range:?}\n{}", cluster.run(&["dump"], &[]).text());
    }
    Trial { cluster, range, had_links, new: trees.swap_remove(1).1, old: trees.swap_remove(0).1 }
}

fn follow(Trial { old, new, .. }: &Trial, lines: &Lines, is_lenient: bool) -> Listing {
    let mut backup = Backup { paths: old.clone(), is_lenient };
    println!("{:?}", old.keys().map(|path| Escaped(path).to_string()).collect::<Vec<_>>());
    for (tag, path, to) in lines {
        println!("{tag} {} {}", Escaped(path), Escaped(to.as_deref().unwrap_or_default()));
        backup.follow(tag, path, to.as_deref(), new);
    }
    backup.paths
}

#[test]
fn a_list_takes_the_old_tree_to_the_new_one() {
    for_seeds(1500, |rng| {
        let layout = Layout { replicas: rng.usize(1..=3), ..Cluster::ONE_BRICK };
        let trial = trial(rng, layout, false);
        let (lines, doubts) = list(&atlas(&trial.cluster, trial.range), false);
        assert_eq!((follow(&trial, &lines, false), doubts), (trial.new.clone(), Doubts::default()));
        for (tag, path, _) in &lines {
            assert!(!path.starts_with(b"<gfid:"));
            let is_needless = *tag == "DELETE" && trial.new.contains_key(path);
            let was_unknown = !trial.old.contains_key(path) && !path.contains(&b'/');
            assert!(!is_needless || was_unknown, "{}", Escaped(path));
        }
    });
}

#[test]
fn so_it_does_where_the_tree_is_older_than_the_log() {
    let mut judged = std::sync::atomic::AtomicU32::new(0);
    for_seeds(1500, |rng| {
        let layout = Layout { captures_deleted_paths: rng.bool(), ..Cluster::ONE_BRICK };
        let trial = trial(rng, layout, true);
        let (lines, _) = list(&atlas(&trial.cluster, trial.range), false);
        // Where a directory lies is not known, neither is what must happen to it first.
        let is_adrift = |path: &Vec<u8>| path.starts_with(b"<gfid:") && path.contains(&b'/');
        // Nor does any record tell that an old file has a second name.
        if !trial.had_links
            && !lines.iter().any(|(_, path, to)| to.iter().chain([path]).any(is_adrift))
        {
            assert_eq!(follow(&trial, &lines, false), trial.new);
            judged.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
    });
    assert!(*judged.get_mut() > 400 || std::env::var("BRICKLOG_SEEDS").is_ok());
}

#[test]
fn so_it_does_over_several_bricks() {
    for_seeds(1500, |rng| {
        let layout = Layout {
            subvolumes: rng.usize(2..=3),
            replicas: rng.usize(1..=2),
            ..Cluster::ONE_BRICK
        };
        let trial = trial(rng, layout, false);
        let (lines, doubts) = list(&atlas(&trial.cluster, trial.range), false);
        let copy = follow(&trial, &lines, doubts.contested > 0);
        assert_eq!(copy, trial.new);
    });
}

#[test]
fn the_paths_to_copy_are_all_that_differ() {
    for_seeds(800, |rng| {
        let trial = trial(rng, Cluster::ONE_BRICK, false);
        let mut copied = trial.old.clone();
        for (_, path, _) in list(&atlas(&trial.cluster, trial.range), true).0 {
            copied.insert(path.clone(), trial.new[&path]);
        }
        copied.retain(|path, _| trial.new.contains_key(path));
        assert_eq!(copied, trial.new);
    });
}

#[test]
fn records_in_any_order_on_any_brick_give_some_list() {
    for_seeds(600, |rng| {
        let mut records = model::history(120, |below| rng.usize(..below));
        records.extend(records.clone());
        rng.shuffle(&mut records);
        let mut cluster = Cluster::new(
            Layout { subvolumes: rng.usize(1..=3), ..Cluster::ONE_BRICK },
            Volume::default(),
        );
        for record in &records {
            cluster.log(record);
            if rng.usize(..20) == 0 {
                cluster.roll(|| rng.bool());
            }
        }
        let atlas = atlas(
            &cluster,
            TimeRange { since: Some(rng.u64(Cluster::START..=cluster.now)), until: None },
        );
        for (tag, path, to) in [false, true].into_iter().flat_map(|it| list(&atlas, it).0) {
            assert!(
                !path.is_empty() && !path.starts_with(b"/") && to.is_some() == (tag == "RENAME")
            );
        }
    });
}

/// The list for `after`, on a brick that has logged `before`, with `; ` between its lines.
fn listed(before: &str, after: &str, flags: &[&str]) -> String {
    let mut cluster = Cluster::new(Cluster::ONE_BRICK, Volume::default());
    let since = (cluster.play(before) + 1).to_string();
    cluster.play(after);
    let ran = cluster.run(&["changes"], &[&["--since-time", &since], flags].concat());
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
    ran.text()
        .strip_suffix('\n')
        .unwrap_or(ran.text())
        .replace('\n', "; ")
        .replace("00000000-0000-0000-0000-0000000000", "")
}

#[test]
fn what_glusterfind_gets_wrong_is_right() {
    let before = "mkdir 1 d; create 2 1/a; create 3 1/b; create 4 1/x,y";
    for (after, expected) in [
        (
            "rename 2 1/a 1/t; rename 3 1/b 1/a; rename 2 1/t 1/b",
            "RENAME d/b d/.bricklog-67-0; RENAME d/a d/b; RENAME d/.bricklog-67-0 d/a",
        ),
        ("data 2; rename 1 d e", "RENAME d e; MODIFY e/a"),
        ("rename 2 1/a 1/b; rename 2 1/b 1/c", "RENAME d/a d/c; DELETE d/b"),
        ("rename 2 1/a 1/b; unlink 2 1/b", "DELETE d/a; DELETE d/b"),
        ("rename 2 1/a 1/c; rename 1 d e", "RENAME d e; RENAME e/a e/c"),
        ("meta 1", "MODIFY d"),
        ("link 2 1/h", "NEW d/h"),
        ("link 2 1/h; data 2; data 4", "NEW d/h; MODIFY d/a; MODIFY d/x,y"),
        ("rename 2 1/a 1/t; rename 2 1/t 1/c; data 2", "RENAME d/a d/c; MODIFY d/c"),
        (
            "rename 3 1/b 1/c; rename 2 1/a 1/b; create 5 1/a",
            "RENAME d/b d/c; RENAME d/a d/b; NEW d/a",
        ),
        ("create 5 1/t; data 5; rename 5 1/t 1/a; create 6 1/u; unlink 6 1/u", "NEW d/a"),
        ("rmdir 1 d; mkdir 1 d", ""),
        ("meta 0", "MODIFY ."),
    ] {
        assert_eq!(listed(before, after, &[]), expected, "{after}");
    }
}

#[test]
fn a_rename_with_a_nil_parent_replaces_nothing_and_is_placed_by_later_records() {
    let before = "mkdir 1 d; mkdir 2 e; create 3 1/old; create 5 2/a";
    let after =
        "rename 3 1/old nil/a; create 4 t; rename 4 t nil/a; rename 3 2/a 2/b; rename 4 1/a c";
    assert_eq!(listed(before, after, &[]), "NEW c; RENAME d/old e/b; DELETE e/a");

    let mut cluster = Cluster::new(Cluster::ONE_BRICK, Volume::default());
    cluster.play("create 1 t; rename 1 t nil/a; create 2 u; rename 2 u nil/a");
    assert_eq!(cluster.run(&["replay"], &[]).text().matches("CREATE").count(), 2);
}

#[test]
fn the_flags_shape_the_lines_as_glusterfinds_do() {
    let (before, after) =
        ("mkdir 1 d%; create 2 1/a; create 3 b", "rename 2 1/a 1/c\n; data 3; create 4 n");
    for (flags, expected) in [
        (&[][..], "RENAME d%25/a d%25/c%0A; NEW n; MODIFY b"),
        (&["-N", "--no-encode"], "RENAME d%/a d%/c; ; NEW n"),
        (&["--output-prefix", "/m n/", "--name", "b"], "MODIFY /m%20n/b"),
        (&["--field-separator", "|", "--fop", "rename"], "RENAME|d%25/a|d%25/c%0A"),
        (&["-0"], "b\0n\0d%/c; \0"),
        (&["--json", "--type", "data"], r#"{"change":"MODIFY","path":"b","gfid":"67"}"#),
    ] {
        let sorted = |text: &str| {
            let mut lines: Vec<String> = text.split("; ").map(String::from).collect();
            lines.sort();
            lines
        };
        assert_eq!(sorted(&listed(before, after, flags)), sorted(expected), "{flags:?}");
    }
}

#[test]
fn what_has_no_name_is_listed_and_counted() {
    let mut cluster = Cluster::new(Cluster::ONE_BRICK, Volume::default());
    cluster.play("data 1; create 3 2/a");
    let ran = cluster.run(&["changes"], &["--since", "1000"]);
    let expected = "NEW <gfid:66>/a\nMODIFY <gfid:65>\n";
    assert_eq!(ran.text().replace("00000000-0000-0000-0000-0000000000", ""), expected);
    assert!(ran.stderr.starts_with("note: 2 lines with a path that cannot be resolved"));
}

#[test]
fn every_capture_lists_its_final_tree() {
    for case in fs::read_dir(testdata("")).unwrap().map(|entry| entry.unwrap().path()) {
        // These have lost records, or false ones that only the bricks can expose.
        let name = case.file_name().unwrap().to_str().unwrap();
        let misleading =
            ["crash-and-gap", "same-second-rollover", "rebalance", "remove-brick-false-unlinks"];
        if !case.is_dir() || misleading.contains(&name) {
            continue;
        }
        let mut arguments = vec!["changes".to_owned(), "--full".into(), "-0".into()];
        let bricks =
            (1..).map(|number| case.join(format!("brick-{number}"))).take_while(|it| it.is_dir());
        arguments.extend(bricks.map(|brick| brick.to_str().unwrap().to_owned()));
        let ran = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
        // A name in `tree.txt` can hold a newline.
        let mut listed: Vec<&[u8]> = ran.stdout.split(|&byte| byte == 0 || byte == b'\n').collect();
        let tree = fs::read(case.join("tree.txt")).unwrap();
        let lines = tree.split(|&byte| byte == b'\n');
        let mut expected: Vec<&[u8]> = lines
            .map(|it| if matches!(it, [b'a'..=b'z', b' ', ..]) { &it[2..] } else { it })
            .collect();
        listed.sort();
        expected.sort();
        assert_eq!(listed, expected, "{name}");
    }
}

#[test]
fn unlinks_that_may_be_a_rebalances_are_warned_of() {
    for (case, is_warned) in
        [("remove-brick-false-unlinks", true), ("rebalance", true), ("distribute3", false)]
    {
        let ran = run(&["changes", &format!("testdata/{case}"), "--since", "0"]);
        assert_eq!(ran.stderr.contains("removed only on a brick"), is_warned, "{}", ran.stderr);
    }
}

#[test]
fn a_shards_change_is_its_files() {
    let ran = run(&["changes", "testdata/shard", "--since", "1798172677", "--until", "1798172678"]);
    assert_eq!((ran.code, ran.text()), (0, "MODIFY big\n"));
}

#[test]
fn a_cursor_gives_each_change_once_and_only_a_commit_moves_it() {
    let folder = scratch();
    let cursor = folder.path().join("cursor");
    let cursor = cursor.to_str().unwrap();
    let mut cluster =
        Cluster::new(Layout { subvolumes: 2, ..Cluster::ONE_BRICK }, Volume::default());
    let next = |cluster: &Cluster, flags: &[&str]| {
        let ran = cluster.run(&["changes"], &[&["--cursor", cursor], flags].concat());
        (ran.code, ran.text().replace('\n', "; "))
    };
    let commit = || run(&["changes", "--cursor", cursor, "--commit"]).code;
    cluster.play("mkdir 1 d");
    assert_eq!(commit(), 2);
    assert_eq!(next(&cluster, &[]), (0, "NEW d; ".into()));
    cluster.play("create 2 1/a");
    assert_eq!(next(&cluster, &[]), (0, "NEW d; NEW d/a; ".into()));
    cluster.play("create 3 1/b");
    assert_eq!((commit(), commit()), (0, 2));
    assert_eq!(next(&cluster, &[]), (0, "NEW d/b; ".into()));

    // One brick has closed the changelog with the rename, and the other has not.
    cluster.log(&record("rename 1 d e"));
    let mut is_first = true;
    cluster.roll(|| std::mem::take(&mut is_first));
    cluster.log(&record("data 2"));
    assert_eq!(next(&cluster, &["--commit"]), (0, "NEW d/b; ".into()));
    assert_eq!(next(&cluster, &["--commit"]), (0, "RENAME d e; ".into()));
    assert_eq!(next(&cluster, &["--commit"]), (0, "".into()));
    cluster.roll(|| true);
    assert_eq!(next(&cluster, &["--commit"]), (0, "MODIFY e/a; ".into()));

    let one = run(&["changes", cluster.paths()[0].to_str().unwrap(), "--cursor", cursor]);
    assert!(one.code == 2 && one.stderr.contains("not among the paths"), "{}", one.stderr);
    let lost = cluster.play("data 2");
    fs::remove_file(cluster.bricks[0].rolled(lost)).unwrap();
    assert_eq!([(); 2].map(|()| next(&cluster, &["--commit"]).0), [1, 1]);
    assert_eq!((commit(), next(&cluster, &[])), (0, (0, "".into())));

    let whole = fs::read(cursor).unwrap();
    for length in [0, whole.len() - 4, whole.len() - 9] {
        fs::write(cursor, &whole[..length]).unwrap();
        assert_eq!((next(&cluster, &[]).0, commit()), (2, 2));
    }
}

#[test]
fn a_list_that_was_not_delivered_moves_no_cursor() {
    let folder = scratch();
    let cursor = folder.path().join("cursor");
    let arguments =
        ["changes", "testdata/random/brick-1", "--commit", "--cursor", cursor.to_str().unwrap()];
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    for out in [std::process::Stdio::from(closed), full.into()] {
        assert_eq!(command(&arguments).stdout(out).output().unwrap().status.code(), Some(2));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
