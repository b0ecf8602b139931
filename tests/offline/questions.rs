//! `stats`, `log`, and `--paths`, run as a user runs them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;

use bricklog::format::{Change, ROOT_GFID};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::model;
use crate::support::{Ran, command, for_seeds, run, run_with_input, scratch};
use crate::volume::{Backup, Cluster, Layout, Volume, inode, record};

fn played(layout: Layout, scripts: &[&str]) -> Cluster {
    let mut cluster = Cluster::new(layout, Volume::default());
    scripts.iter().for_each(|script| _ = cluster.play(script));
    cluster
}

fn parsed(ran: &Ran) -> Value {
    serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr))
}

fn json_lines(ran: &Ran) -> Vec<Value> {
    ran.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bytes(object: &Value, key: &str) -> Option<Vec<u8>> {
    let Some(hex) = object[format!("{key}_hex")].as_str() else {
        return object[key].as_str().map(Vec::from);
    };
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).ok()).collect()
}

/// The paths of each line, with `; ` between lines and GFIDs cut to their last digits.
fn paths(ran: &Ran) -> String {
    let path =
        |line: &Value| line["new_path"].as_str().or(line["path"].as_str()).unwrap().to_owned();
    let all: Vec<String> = json_lines(ran).iter().map(path).collect();
    all.join("; ").replace("00000000-0000-0000-0000-0000000000", "")
}

#[test]
fn each_record_gets_the_path_of_its_time() {
    for_seeds(60, |rng| {
        let (mut cluster, mut expected) = (played(Cluster::ONE_BRICK, &[]), Vec::new());
        for record in model::history(300, |below| rng.usize(..below)) {
            let entry = if let Change::Entry(entry) = record.change { Some(entry) } else { None };
            let places =
                entry.into_iter().flat_map(|it| [it.place()].into_iter().chain(it.new_place()));
            let mut paths: Vec<Vec<u8>> = places.map(|place| cluster.volume.path(place)).collect();
            if entry.is_none() {
                let names = cluster.volume.listing().into_iter().filter(|it| it.1.0 == record.gfid);
                paths.extend(names.map(|it| it.0).chain((record.gfid == ROOT_GFID).then(Vec::new)));
            }
            expected.push((entry.is_some(), paths));
            cluster.log(&record);
        }
        let lines = json_lines(&cluster.run(&["dump"], &["--paths", "--json"]));
        assert_eq!(lines.len(), expected.len());
        for (line, (is_entry, paths)) in lines.iter().zip(expected) {
            let shown = ["path", "new_path"].into_iter().filter_map(|key| bytes(line, key));
            let shown: Vec<Vec<u8>> = shown.map(|path| path[1..].to_vec()).collect();
            assert!(if is_entry { shown == paths } else { paths.contains(&shown[0]) }, "{line}");
        }
    });
}

#[test]
fn the_paths_of_a_net_change_can_be_carried_out_in_order() {
    for_seeds(100, |rng| {
        let mut cluster = played(Cluster::ONE_BRICK, &[]);
        let records = model::history(200, |below| rng.usize(..below));
        let (before, after) = records.split_at(rng.usize(..records.len()));
        before.iter().for_each(|record| cluster.log(record));
        let since = (cluster.roll(|| true) + 1).to_string();
        let mut backup = Backup { paths: cluster.volume.listing(), is_lenient: false };
        after.iter().for_each(|record| cluster.log(record));
        for line in json_lines(&cluster.run(&["replay"], &["--paths", "--json", "--since", &since]))
        {
            let [path, new_path] =
                ["path", "new_path"].map(|key| bytes(&line, key).map(|it| it[1..].to_vec()));
            let (path, gfid) = (path.unwrap(), line["gfid"].as_str().unwrap().parse().unwrap());
            let made = [(path.clone(), (gfid, 0, line["fop"] == "MKDIR"))].into();
            match line["fop"].as_str() {
                _ if line["type"] != "entry" => {}
                Some("RENAME") => backup.follow("RENAME", &path, new_path.as_deref(), &made),
                Some("UNLINK" | "RMDIR") => backup.follow("DELETE", &path, None, &made),
                _ => backup.follow("NEW", &path, None, &made),
            }
        }
        let inodes = |all: crate::volume::Listing| {
            Vec::from_iter(all.into_iter().map(|(path, it)| (path, it.0)))
        };
        assert_eq!(inodes(backup.paths), inodes(cluster.volume.listing()));
    });
}

#[test]
fn a_deleted_path_names_directories_that_are_older_than_the_log() {
    let mut volume = Volume::default();
    "mkdir 1 z; mkdir 2 1/b; mkdir 3 2/c; create 4 3/f"
        .split("; ")
        .for_each(|it| volume.apply(&record(it)));
    for (captures_deleted_paths, expected) in [
        (true, "/z/b/c/g; /y; /y/b/c/f; <gfid:6d>"),
        (false, "<gfid:67>/g; /y; <gfid:67>/f; <gfid:6d>"),
    ] {
        let mut cluster =
            Cluster::new(Layout { captures_deleted_paths, ..Cluster::ONE_BRICK }, volume.clone());
        cluster.play("create 5 3/g; rename 1 z y; unlink 4 3/f; data 9");
        let ran = cluster.run(&["dump"], &["--paths", "--json"]);
        assert_eq!((ran.code, &*paths(&ran)), (0, expected));
        let count = if captures_deleted_paths { "1 record " } else { "3 records " };
        assert!(ran.stderr.starts_with(&format!("note: {count}")), "{}", ran.stderr);
    }
}

#[test]
fn a_bricks_handles_name_them_too_and_expose_a_false_unlink() {
    let cluster = played(
        Cluster::ONE_BRICK,
        &["create 3 2/f; rename 1 old new; link 4 kept", "unlink 4 kept"],
    );
    let top = cluster.bricks[0].path();
    let handle = |number| {
        let gfid = inode(number).to_string();
        let path = top.join(format!(".glusterfs/{}/{}/{gfid}", &gfid[..2], &gfid[2..4]));
        fs::create_dir_all(path.parent().unwrap()).map(|()| path).unwrap()
    };
    fs::create_dir_all(top.join("new/sub")).unwrap();
    symlink("../../..", handle("0")).unwrap();
    symlink(format!("../../00/00/{}/new", inode("0")), handle("1")).unwrap();
    symlink(format!("../../00/00/{}/sub", inode("1")), handle("2")).unwrap();
    fs::write(top.join("kept"), "").unwrap();
    fs::hard_link(top.join("kept"), handle("4")).unwrap();
    assert_eq!(
        paths(&cluster.run(&["dump"], &["--paths", "--json"])),
        "/old/sub/f; /new; /kept; /kept"
    );
    assert_eq!(cluster.run(&["changes"], &["--since", "1003"]).text(), "");
    assert_eq!(cluster.run(&["changes"], &["--full"]).text(), "NEW kept\nNEW new\nNEW new/sub\n");
    assert_eq!(
        cluster.run(&["changes"], &["--since", "1000", "-0"]).text(),
        "new\0kept\0new/sub\0"
    );
    assert!(cluster.run(&["log", "kept"], &[]).text().contains("(logged, but the name lived on)"));
    fs::remove_file(top.join("kept")).unwrap();
    assert_eq!(cluster.run(&["changes"], &["--since", "1003"]).text(), "DELETE kept\n");
}

#[test]
fn paths_go_on_while_a_brick_is_followed() {
    for name in ["dump", "replay"] {
        let mut cluster = played(Cluster::ONE_BRICK, &["mkdir 1 d"]);
        let brick = cluster.paths()[0].to_str().unwrap().to_owned();
        let mut child = command(&[name, "--follow", "--paths", &brick]).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().unwrap().contains(" /d "));
        for (step, end) in [
            ("create 2 1/a", " /d/a (000644 7:8)"),
            ("rename 1 d e", " /d -> /e"),
            ("data 2", " /e/a"),
        ] {
            cluster.play(step);
            assert!(lines.next().unwrap().ends_with(end), "{name}: {step}");
        }
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn a_log_follows_each_holder_of_a_name_across_bricks_and_renames() {
    let cluster = played(
        Layout { subvolumes: 2, ..Cluster::ONE_BRICK },
        &[
            "mkdir 1 d; create 2 1/a; data 2; create 9 other",
            "rename 1 d e; link 2 h",
            "create 3 1/t; rename 3 1/t 1/a",
            "unlink 3 1/a; rmdir 1 e",
        ],
    );
    let told = |target: &str, flags: &[&str]| {
        let life = parsed(&cluster.run(&["log", target], &[&["--json"], flags].concat()));
        let event = |it: &Value| {
            let path = it["new_path"].as_str().or(it["path"].as_str()).unwrap();
            format!(
                "{} {} {path}",
                &it["gfid"].as_str().unwrap()[34..],
                it["event"].as_str().unwrap()
            )
        };
        life["events"].as_array().unwrap().iter().map(event).collect::<Vec<_>>().join("; ")
    };
    let first = "66 CREATE /d/a; 66 DATA /d/a; 66 MOVED /e/a; 66 LINK /h";
    let both = format!("{first}; 67 CREATE /e/t; 66 REPLACED /e/a; 67 RENAME /e/a; 67 UNLINK /e/a");
    assert_eq!(told("/e/a", &[]), both);
    assert_eq!(told(&format!(".gfid/{}/a", inode("1")), &[]), both);
    for target in ["d/a", "h", &inode("2").to_string()] {
        assert_eq!(told(target, &[]), format!("{first}; 66 REPLACED /e/a"));
    }
    assert_eq!(told("d", &[]), "65 MKDIR /d; 65 RENAME /e; 65 RMDIR /e");
    assert_eq!(told("e/a", &["--since", "1007"]), "67 UNLINK /e/a");
    assert_eq!(told("e/a", &["--type", "data"]), "66 DATA /d/a");
    assert_eq!(told("d/t", &[]), "");

    let made = &parsed(&cluster.run(&["log", "d"], &["--json"]))["events"][0]["records"];
    for (source, brick) in made.as_array().unwrap().iter().zip(&cluster.bricks) {
        let expected = json!({"brick": brick.path(), "file": brick.rolled(1002), "offset": 51, "opened_at": 1000, "rolled_at": 1002});
        assert_eq!(*source, expected);
    }
    let ran = cluster.run(&["log", "e/a"], &[]);
    for words in [
        "2 inodes, 8 events",
        "file, now at /h",
        "file, gone",
        "CHANGELOG.1008 offset 51",
        "who deleted",
    ] {
        assert!(ran.text().contains(words), "{}", ran.text());
    }
}

#[test]
fn stats_count_what_dump_prints() {
    for case in ["every-fop/brick-1", "distribute3", "shard", "replica-heal"] {
        let path = format!("testdata/{case}");
        for filter in [&[][..], &["--type", "entry"]] {
            let mut counts: BTreeMap<String, u64> = BTreeMap::new();
            for line in json_lines(&run(&[&["dump", "--json", &path], filter].concat())) {
                *counts.entry(line["fop"].as_str().unwrap_or("DATA").into()).or_default() += 1;
            }
            let stats =
                parsed(&run(&[&["stats", "--json", "--depth", "0", &path], filter].concat()));
            let sum = |key: &str| {
                stats[key]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["records"].as_u64().unwrap())
                    .sum::<u64>()
            };
            assert_eq!(stats["fops"], json!(counts), "{case}");
            let all: u64 = counts.values().sum();
            assert_eq!(
                [sum("activity"), sum("bricks"), stats["records"].as_u64().unwrap()],
                [all; 3]
            );
            assert!(
                (sum("directories")..=sum("directories") + stats["unresolved"].as_u64().unwrap())
                    .contains(&all)
            );
        }
    }
    let saves = parsed(&run(&["stats", "--json", "testdata/save/brick-1"]));
    assert_eq!((&saves["net_operations"], &saves["short_lived"]), (&json!(6), &json!(3)));
}

#[test]
fn stats_tell_where_the_load_is() {
    let cluster = played(
        Cluster::ONE_BRICK,
        &[
            "mkdir 1 a; mkdir 2 1/b; mkdir 3 c; create 4 2/f; create 5 3/g",
            "data 4; meta 4; meta 1",
            "data 4; data 9",
        ],
    );
    let ranked = |key: &str, flags: &[&str]| {
        let stats = parsed(&cluster.run(&["stats", "--json"], flags));
        assert_eq!(stats["unresolved"], 1);
        let row = |it: &Value| format!("{} {}", it["records"], it["path"].as_str().unwrap());
        stats[key].as_array().unwrap().iter().map(row).collect::<Vec<_>>().join("; ")
    };
    assert_eq!(ranked("directories", &[]), "4 /a/b; 2 /; 2 /a; 1 /c");
    assert_eq!(ranked("directories", &["--depth", "1"]), "6 /a; 2 /; 1 /c");
    assert_eq!(ranked("files", &["--top", "2"]), "4 /a/b/f; 1 /c/g");
    let text = cluster.run(&["stats"], &[]);
    assert!(
        text.text().contains(&format!("1970-01-01T00:16:46Z  2 {}\n", "█".repeat(16))),
        "{}",
        text.text()
    );
}

#[test]
fn stats_count_a_path_once_however_often_it_was_made() {
    let script = "mkdir 1 d; create 2 1/f; unlink 2 1/f; rmdir 1 d; mkdir 3 d; create 4 3/f";
    let stats = parsed(&played(Cluster::ONE_BRICK, &[script]).run(&["stats"], &["--json"]));
    let row =
        |path, number, records| json!({"path": path, "gfid": inode(number), "records": records});
    assert_eq!(stats["directories"], json!([row("/", "0", 3), row("/d", "3", 3)]));
    assert_eq!(stats["files"], json!([row("/d/f", "4", 3)]));
}

#[test]
fn names_stay_text_in_a_terminal_and_on_the_page() {
    let name = "<script>alert('&\")\u{1b}[2J\u{9b}";
    let cluster = played(Cluster::ONE_BRICK, &[&format!("mkdir 1 {name}; create 2 1/{name}")]);
    let folder = scratch();
    let file = folder.path().join("page.html");
    for command in
        [&["stats", "--html", file.to_str().unwrap()][..], &["log", name], &["dump", "--paths"]]
    {
        for flags in [&[][..], &["--json"]] {
            let ran = cluster.run(command, flags);
            assert!(
                ran.text().contains("[2J") && !ran.text().contains(['\u{1b}', '\u{9b}']),
                "{command:?}"
            );
        }
    }
    let page = fs::read_to_string(&file).unwrap();
    assert!(page.contains(r"<th>/&lt;script&gt;alert(&#39;&amp;&quot;)\x1b[2J\xc2\x9b</th>"));
    assert!(["<script", "src=", "href=", "url(", "http:"].iter().all(|it| !page.contains(it)));
}

#[test]
fn only_a_gap_in_the_range_is_a_flaw() {
    let cluster =
        played(Cluster::ONE_BRICK, &["mkdir 1 d", "create 2 1/a", "data 2", "create 3 1/b"]);
    fs::remove_file(cluster.bricks[0].rolled(1004)).unwrap();
    crate::support::append(&cluster.bricks[0].rolled(1006), b"junk");
    for command in
        [&["stats"][..], &["log", "d"], &["changes"], &["dump", "--paths"], &["replay", "--paths"]]
    {
        for (range, code, said) in [
            (["1000", "1003"], 1, "CHANGELOG.1004 is listed in HTIME but missing"),
            (["1005", "1005"], 1, "damage: "),
            (["1007", "1008"], 0, "note: the history has a gap before this range"),
            (["1000", "1001"], 0, ""),
            (["900", "1001"], 1, "the range starts before the history does"),
        ] {
            let ran = cluster.run(command, &["--since", range[0], "--until", range[1]]);
            assert_eq!(ran.code, code, "{command:?} {range:?}");
            assert!(said.is_empty() || ran.stderr.matches(said).count() == 1, "{}", ran.stderr);
        }
    }
}

#[test]
fn standard_input_is_read_once_and_an_empty_history_is_no_error() {
    let text = fs::read("testdata/save/brick-1.txt").unwrap();
    for command in
        [&["stats"][..], &["log", "latest"], &["changes", "--full"], &["dump", "--paths"]]
    {
        let ran = run_with_input(&[command, &["-"]].concat(), &text);
        assert!(ran.code == 0 && ran.text().contains("docs/report.txt"), "{command:?}");
        let empty = played(Cluster::ONE_BRICK, &[]).run(command, &[]);
        assert_eq!(empty.code, 0, "{}", empty.stderr);
    }
}
