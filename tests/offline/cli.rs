//! `dump`, `check` and `replay`, run as a user runs them.

use std::fs;
use std::io::{BufRead, BufReader, Read};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{FakeBrick, changelog, command, run, run_with_input};

const BRICK: &str = "testdata/every-fop/brick-1";

#[test]
fn exit_codes_tell_whole_from_flawed_from_unreadable() {
    let restarted = FakeBrick::new(100);
    restarted.restart(110);
    for name in ["dump", "check", "replay"] {
        assert_eq!(run(&[name, BRICK]).code, 0);
        assert_eq!(run(&[name, restarted.path().to_str().unwrap()]).code, 0);
        assert_eq!(run(&[name, "testdata/crash-and-gap"]).code, 1);
        assert_eq!(run(&[name, BRICK, "--since", "2001-01-01"]).code, 1);
        for (path, cause) in [
            ("Cargo.toml", "not a GlusterFS changelog"),
            ("nowhere", "No such file"),
            ("src", "holds no changelogs"),
        ] {
            let ran = run(&[name, path]);
            assert_eq!((ran.code, ran.stderr.lines().count()), (2, 1));
            assert!(ran.stderr.contains(cause) && ran.stderr.contains(path), "{}", ran.stderr);
        }
    }
}

#[test]
fn damage_is_located_and_the_rest_is_read() {
    let mut log = changelog(1..=3);
    log[95] = b'x';
    let ran = run_with_input(&["dump", "--format", "gluster", "-"], &log);
    assert_eq!((ran.code, ran.text().lines().count()), (1, 2));
    assert!(ran.stderr.starts_with("damage: -: offset 90: expected a GFID, found \"00000x00-"));
    assert!(ran.stderr.ends_with("; skipped 38 bytes from offset 89\n"), "{}", ran.stderr);
    let report = run_with_input(&["check", "-"], &log);
    assert!(report.text().contains("incomplete: 2 records, damage in 1 place (38 bytes skipped)"));
}

#[test]
fn filters_choose_what_grep_would() {
    let all = run(&["dump", "--format", "gluster", BRICK]);
    let gfid = "fd111795-ead4-475b-a272-3212a4e3936c";
    let pasted = format!("0x{}", gfid.replace('-', "").to_uppercase());
    type Case<'a> = (&'a [&'a str], &'a dyn Fn(&str) -> bool);
    let cases: [Case<'_>; 5] = [
        (&["--type", "meta,DATA"], &|line| !line.starts_with('E')),
        (&["--fop", "rename,9"], &|line| line.contains(" RENAME ") || line.contains(" LINK ")),
        (&["--gfid", &pasted], &|line| line[2..].starts_with(gfid)),
        (&["--name", "fifo*"], &|line| line.contains("/fifo")),
        (&["--name", "fifo*", "--fop", "link"], &|line| line.contains("/fifohard")),
    ];
    for (flags, is_wanted) in cases {
        let expected: Vec<&str> = all.text().lines().filter(|line| is_wanted(line)).collect();
        let ran = run(&[&["dump", "--format", "gluster", BRICK], flags].concat());
        assert!(!expected.is_empty());
        assert_eq!(ran.text().lines().collect::<Vec<_>>(), expected, "{flags:?}");
    }
}

#[test]
fn bad_values_are_refused_by_name() {
    for flags in [
        ["--since", "teatime"],
        ["--gfid", "123"],
        ["--type", "entries"],
        ["--fop", "explode"],
        ["--name", "[a"],
        ["--jobs", "0"],
    ] {
        let ran = run(&[&["dump", BRICK], &flags[..]].concat());
        assert_eq!(ran.code, 2);
        assert!(flags.iter().all(|word| ran.stderr.contains(word)), "{}", ran.stderr);
    }
    assert_eq!(run(&["dump", BRICK, "--since", "now", "--until", "2h ago"]).code, 2);
}

#[test]
fn a_stream_is_the_same_for_any_number_of_threads() {
    let brick = FakeBrick::new(100);
    for epoch in 101..112 {
        brick.log((0..50_000).map(|number| number * u128::from(epoch) % 70_001));
        brick.roll(epoch);
    }
    let path = brick.path().to_str().unwrap();
    let [one, many] =
        ["1", "7"].map(|jobs| run(&["replay", "--format", "gluster", "-j", jobs, path]));
    assert!(one.stdout == many.stdout);
    assert!(one.stderr.starts_with("550,000 records in") && one.stderr.contains(" 6 batches"));
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let brick = FakeBrick::new(100);
    brick.log(1..50_000);
    for name in ["dump", "replay"] {
        let mut child = command(&[name, brick.path().to_str().unwrap()]).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));

        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let output = command(&[name, BRICK]).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains("No space left"));
    }
}

#[test]
fn following_goes_through_rollovers_and_restarts_until_a_signal() {
    for name in ["dump", "replay"] {
        let brick = FakeBrick::new(100);
        let arguments = [name, "--follow", "--format", "gluster", brick.path().to_str().unwrap()];
        let mut child = command(&arguments).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        for number in 2..6 {
            brick.log([number]);
            assert_eq!(lines.next().unwrap(), format!("D {}", uuid::Uuid::from_u128(number)));
            let next = if number == 3 { FakeBrick::restart } else { FakeBrick::roll };
            next(&brick, 100 + number as u64);
        }
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        assert_eq!(lines.next(), None);
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn a_bad_config_is_refused_by_line_and_key() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("sync.toml");
    for (text, complaint) in [
        ("to = 'a'\nbirck = 'b'", "line 2 (`birck =…`): unknown field `birck`"),
        ("jobs = 'many'", "line 1 (`jobs = 'many'`): invalid type"),
        ("jobs = 99999", "jobs: expected a number from 1"),
        ("to = ''", "a path is empty"),
        ("\u{FEFF}brick = 'b'\r\nto = 'm'\r\n", "--state is needed"),
        ("brick = 'b'\nto = 'ftp://host'\nstate = 's'", "expected a directory, or"),
        ("to = 'nats://me:secret@host/s' 1", "line 1 (`to = 'nats://…`)"),
        ("metrics = 'all'", "expected a port"),
        ("brick = 'b'\nto = 'm'\nstate = 's'", "/b: No such file"),
    ] {
        fs::write(&file, text).unwrap();
        let ran = run(&["sync", "--config", file.to_str().unwrap()]);
        assert_eq!((ran.code, ran.stderr.lines().count()), (2, 1));
        assert!(ran.stderr.contains(complaint), "{}", ran.stderr);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
