//! `replay --cursor`, `replay --exec`, `--under` and `pending`, run as a user runs them.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;

use bricklog::format::{Change, Entry, Place, ROOT_GFID, Record};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Ran, command, run, scratch};
use crate::volume::{Cluster, Volume, inode, record};

fn played(scripts: &[&str]) -> Cluster {
    let mut cluster = Cluster::new(Cluster::ONE_BRICK, Volume::default());
    scripts.iter().for_each(|script| _ = cluster.play(script));
    cluster
}

/// Each line of text output without its time, GFID and mode.
fn brief(line: &str) -> String {
    let words: Vec<&str> = line.split(" (").next().unwrap().split_whitespace().collect();
    [&words[1..2], &words[3..]].concat().join(" ")
}

fn lines(ran: &Ran) -> String {
    ran.text().lines().map(brief).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_cursor_gives_what_is_new_and_prune_keeps_the_rest() {
    let (mut cluster, folder) = (played(&["mkdir 1 d", "create 2 1/a"]), scratch());
    let file = folder.path().join("cursor");
    let flags = ["--paths", "--cursor", file.to_str().unwrap()];
    let brick = cluster.paths()[0].to_str().unwrap().to_owned();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let failed =
        command(&[&["replay", &brick], &flags[..]].concat()).stdout(full).output().unwrap();
    assert_eq!((failed.status.code(), file.exists()), (Some(2), false));

    assert_eq!(lines(&cluster.run(&["replay"], &flags)), "MKDIR /d; CREATE /d/a");
    cluster.log(&record("rename 1 d e"));
    assert_eq!(lines(&cluster.run(&["replay"], &[&flags[..], &["--closed"]].concat())), "");
    assert_eq!(lines(&cluster.run(&["replay"], &flags)), "RENAME /d -> /e");
    cluster.play("create 3 1/b");
    cluster.play("data 3");
    let pruned = cluster.run(&["prune"], &["--before", "now", "--json", flags[1], flags[2]]);
    let pruned: Value = serde_json::from_slice(&pruned.stdout).unwrap();
    assert_eq!((&pruned["free"]["files"], &pruned["held"]["files"]), (&json!(1), &json!(3)));
    assert_eq!(lines(&cluster.run(&["replay"], &flags)), "CREATE /e/b; DATA /e/b");
    let again = cluster.run(&["replay"], &flags);
    assert!(again.code == 0 && again.stdout.is_empty() && again.stderr.starts_with("0 records in"));

    let refused = cluster.run(&["replay"], &["--cursor", "Cargo.toml"]);
    assert!(refused.code == 2 && refused.stderr.contains("not a cursor"), "{}", refused.stderr);
}

#[test]
fn a_follower_holds_its_cursor_and_knows_the_paths_of_what_is_gone() {
    let mut volume = Volume::default();
    ["mkdir 1 d", "create 2 1/older"].iter().for_each(|step| volume.apply(&record(step)));
    let (mut cluster, folder) = (Cluster::new(Cluster::ONE_BRICK, volume), scratch());
    let (file, brick) = (folder.path().join("cursor"), cluster.paths()[0].to_owned());
    let flags = ["replay", "--paths", "--cursor", file.to_str().unwrap(), brick.to_str().unwrap()];
    let mut child = command(&[&flags[..], &["--follow"]].concat()).spawn().unwrap();
    let mut output =
        BufReader::new(child.stdout.take().unwrap()).lines().map(|it| brief(&it.unwrap()));
    cluster.play("create 3 newer");
    assert_eq!(output.next().unwrap(), "CREATE /newer");
    assert!(run(&flags).stderr.contains("another replay is using this cursor"));

    // One write, so that the follower finds all of these at once.
    let mut encoder = bricklog::format::Encoder::new(bricklog::format::Encoding::Ascii);
    for step in ["data 2", "data 3", "unlink 2 1/older", "unlink 3 newer", "rmdir 1 d"] {
        encoder.push(record(step).gfid, &record(step).change).unwrap();
    }
    crate::support::append(&cluster.bricks[0].file("CHANGELOG"), &encoder.bytes()[51..]);
    let expected = ["UNLINK /d/older", "UNLINK /newer", "RMDIR /d", "DATA /d/older", "DATA /newer"];
    assert_eq!(output.by_ref().take(5).collect::<Vec<_>>(), expected);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!((output.next(), child.wait().unwrap().code()), (None, Some(0)));
    assert_eq!(lines(&run(&flags)), "");
}

#[test]
fn a_command_gets_names_only_as_values() {
    let (mut cluster, folder) = (played(&["create 1 a"]), scratch());
    let name = b"$(touch x); '\"\n\xff";
    let (from, to) = (Place::new(ROOT_GFID, b"a"), Place::new(ROOT_GFID, name));
    cluster.log(&Record {
        offset: 0,
        gfid: inode("1"),
        change: Change::Entry(Entry::Rename { from, to }),
    });
    let script =
        r#"printf '%s|' "$BRICKLOG_OP" "$BRICKLOG_GFID" "$BRICKLOG_OLD_PATH" "$BRICKLOG_PATH""#;
    let mut replay = command(&["replay", "--since", "1003", "--exec", script]);
    let output = replay.arg(cluster.paths()[0]).current_dir(&folder).output().unwrap();
    let expected = [format!("RENAME|{}|/a|/", inode("1")).as_bytes(), name, b"|"].concat();
    assert_eq!(OsStr::from_bytes(&output.stdout), OsStr::from_bytes(&expected));
    assert_eq!((output.status.code(), fs::read_dir(&folder).unwrap().count()), (Some(0), 0));
}

#[test]
fn commands_that_do_not_conflict_run_at_once() {
    let (cluster, folder) = (played(&["mkdir 1 d; mkdir 2 1/a; mkdir 3 1/b"]), scratch());
    // Each of the two inner ones waits for the other.
    let script = format!(
        "cd {} && mkdir .$BRICKLOG_PATH && [ $BRICKLOG_PATH = /d ] ||
         timeout 30 sh -c 'until [ -d d/a -a -d d/b ]; do sleep 0.01; done' || echo alone",
        folder.path().display()
    );
    let ran = cluster.run(&["replay"], &["--exec", &script, "--exec-jobs", "2"]);
    assert_eq!((ran.code, ran.text()), (0, ""));
    assert!(!ran.stderr.contains("mkdir"), "{}", ran.stderr);
}

#[test]
fn a_failing_command_ends_the_replay_and_its_batch_comes_again_as_it_was() {
    let (mut cluster, folder) = (played(&[]), scratch());
    ["create 1 short", "create 2 bad", "create 3 after"]
        .iter()
        .for_each(|it| cluster.log(&record(it)));
    let file = folder.path().join("cursor");
    let exec = |cluster: &Cluster, script: &str| {
        let script = format!("{script}; echo $BRICKLOG_OP $BRICKLOG_PATH");
        cluster.run(&["replay"], &["--cursor", file.to_str().unwrap(), "--exec", &script])
    };
    let failed = exec(&cluster, "[ $BRICKLOG_PATH != /bad ] || exit 42");
    assert_eq!((failed.code, failed.text(), file.exists()), (42, "CREATE /short\n", false));
    assert!(failed.stderr.contains("CREATE /bad"), "{}", failed.stderr);
    // In one batch with its CREATE, this would fold away, and the file would never be removed.
    cluster.play("unlink 1 short");
    let all = "CREATE /short\nCREATE /bad\nCREATE /after\nUNLINK /short\n";
    assert_eq!((exec(&cluster, ":").text(), exec(&cluster, ":").text()), (all, ""));
}

#[test]
fn a_subtree_has_its_records_its_hard_links_and_the_renames_across_its_edge() {
    let cluster = played(&[
        "mkdir 1 in; mkdir 2 inner; create 3 2/a; create 4 2/b; link 4 1/b; create 5 1/c",
        "data 3; data 4; rename 5 1/c 2/c; data 5",
    ]);
    for typed in ["in", "/in/", "./inner/../in"] {
        let dumped = lines(&cluster.run(&["dump"], &["--paths", "--under", typed]));
        assert_eq!(
            dumped,
            "MKDIR /in; LINK /in/b; CREATE /in/c; DATA /in/b; RENAME /in/c -> /inner/c"
        );
    }
    let later = ["--under", "/in", "--since", "1003"];
    let replayed = cluster.run(&["replay"], &[&later[..], &["--paths"]].concat());
    assert_eq!(lines(&replayed), "RENAME /in/c -> /inner/c; DATA /in/b");
    assert!(!cluster.run(&["replay"], &later).text().contains("/in"));
    assert_eq!(cluster.run(&["changes"], &later).text(), "RENAME in/c inner/c\nMODIFY in/b\n");
    let stats = cluster.run(&["stats"], &["--json", "--under", "in"]);
    assert_eq!(serde_json::from_slice::<Value>(&stats.stdout).unwrap()["records"], 5);
    for name in ["dump", "replay", "stats", "changes"] {
        let ran = cluster.run(&[name], &["--under", "/mnt/v/in", "--since", "1003"]);
        assert!(
            ran.code == 0 && ran.stderr.contains("nothing is under /mnt/v/in"),
            "{}",
            ran.stderr
        );
    }
}

fn pending(cluster: &Cluster, flags: &[&str]) -> (i32, Value) {
    let ran = cluster.run(&["pending", "--json"], flags);
    (ran.code, serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr)))
}

#[test]
fn pending_tells_what_lies_behind_a_mark_and_when_only_idleness_does() {
    let mut cluster = played(&["mkdir 1 d", "create 2 1/a; data 2", "", "rename 1 d e", ""]);
    // gsyncd's mark is the second before the last changelog that it has synced.
    let (code, report) = pending(&cluster, &["--stime", "(1001, 0)", "--top", "2"]);
    let pair = &report["bricks"][0]["pairs"][0];
    assert_eq!(
        (code, &pair["behind_stime"]),
        (1, &json!({"changelogs": 2, "records": 3, "open_records": 0}))
    );
    let first =
        pair["operations"].as_array().unwrap().iter().map(|it| [&it["operation"], &it["path"]]);
    assert_eq!(json!(first.collect::<Vec<_>>()), json!([["CREATE", "/d/a"], ["DATA", "/d/a"]]));

    let idle = cluster.run(&["pending"], &["--stime", "0x000003ef00000000"]);
    assert!(idle.code == 0 && idle.text().contains("the brick is idle"), "{}", idle.text());
    cluster.log(&record("data 2"));
    let open = cluster.run(&["pending"], &["--stime", "1007"]);
    assert!(open.code == 1 && open.text().contains("only the open changelog"), "{}", open.text());

    cluster.roll(|| true);
    fs::remove_file(cluster.bricks[0].rolled(cluster.now)).unwrap();
    let (code, report) = pending(&cluster, &["--stime", "1007"]);
    assert_eq!((code, &report["bricks"][0]["pairs"][0]["findings"][0]["kind"]), (1, &json!("gap")));
    let unmarked = cluster.run(&["pending"], &[]);
    assert!(unmarked.code == 2 && unmarked.stderr.contains("--stime"));
}

#[test]
fn pending_explains_what_a_workers_log_complains_of() {
    let (cluster, folder) =
        (played(&["mkdir 1 d; mkdir 2 1/sub; create 3 2/f", "data 3; rename 1 d e"]), scratch());
    let log = folder.path().join("gsyncd.log");
    let text = format!(
        "[2026-12-25 08:06:58.1] I [primary:1] Synced [{{gfid={}}}]\r\n\
         [2026-12-25 08:06:59.1] E [resource:1] SYNC Error [{{error=\"/m/.gfid/{}\" failed}}]\r\n\
         OSError: [Errno 39] Directory not empty: '.gfid/{}/sub'\r\n",
        inode("9"),
        inode("3"),
        inode("1"),
    );
    fs::write(&log, text).unwrap();
    let (code, report) = pending(&cluster, &["--gsyncd-log", log.to_str().unwrap()]);
    let found =
        |it: &Value| json!([it["gfid"], it["path"], it["records"].as_array().unwrap().len()]);
    let failing: Value = report["failing"].as_array().unwrap().iter().map(found).collect();
    assert_eq!(
        (code, failing),
        (1, json!([[inode("3"), "/e/sub/f", 2], [inode("2"), "/e/sub", 1]]))
    );
}

#[test]
fn reports_fit_a_terminal() {
    for case in ["testdata/every-fop/brick-1", "testdata/shard", "testdata/distribute3"] {
        let log = ["log", "00000000-0000-0000-0000-000000000001"];
        for words in [&["stats"][..], &log, &["pending", "--stime", "1798172209"], &["check"]] {
            let ran = run(&[words, &[case]].concat());
            let is_too_long =
                |line: &&str| line.chars().count() > 80 && !line.starts_with("note: ");
            assert!(ran.code < 2 && !ran.stdout.is_empty());
            assert_eq!(ran.text().lines().find(is_too_long), None);
        }
    }
}

#[test]
fn gaps_and_damage_are_in_the_json_of_check_and_on_the_page_of_stats() {
    let (cluster, folder) = (played(&["create 1 a", "create 2 b", "create 3 c"]), scratch());
    fs::remove_file(cluster.bricks[0].rolled(1004)).unwrap();
    crate::support::append(&cluster.bricks[0].rolled(1006), b"<script>");
    let ran = cluster.run(&["check"], &["--json"]);
    let report: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let counts =
        ["complete", "records", "gaps", "damaged", "skipped_bytes"].map(|key| &report[key]);
    assert_eq!((ran.code, json!(counts)), (1, json!([false, 2, 1, 1, 8])));
    let [gap, damage] = [0, 1].map(|at| &report["findings"][at]);
    assert_eq!(
        json!([gap["kind"], gap["from"], gap["to"], damage["kind"]]),
        json!(["gap", 1002, 1004, "damage"])
    );

    let file = folder.path().join("page.html");
    cluster.run(&["stats"], &["--html", file.to_str().unwrap()]);
    let page = fs::read_to_string(file).unwrap();
    for part in
        ["CHANGELOG.1004 is listed in HTIME but missing", "&lt;script&gt;", "<rect class=\"gap\""]
    {
        assert!(page.contains(part) && !page.contains("<script"), "{part}");
    }
}
