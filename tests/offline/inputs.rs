//! Archives, pipes, bundles, and answers that are empty.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;

use bricklog::journal::{Finding, GapCause, Journal, JournalError, Note, NoteKind, TimeRange};

use crate::support::{FakeBrick, append, changelog, command, read, run, run_with_input, scratch};

const SAVE: &str = "testdata/save/brick-1";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn all(path: &Path) -> (Vec<u128>, Vec<Finding>) {
    read(&[path], TimeRange::default())
}

#[test]
fn every_packing_is_read_by_name_in_a_folder_and_from_a_pipe() {
    let log = changelog(2..5000);
    let members = [("logs/CHANGELOG.5", &log[..])];
    for (name, bytes) in [
        ("CHANGELOG.5.xz", xz(&log)),
        ("CHANGELOG.5.zst", zstd(&log)),
        ("a.zip", zip(&[("logs\\CHANGELOG.5", &log)])),
        ("a.tar.xz", xz(&tar(&members))),
        ("a.tar.zst", zstd(&tar(&members))),
        ("a.tgz", gzip(&tar(&[("b.zip", &zip(&[("CHANGELOG.5.xz", &xz(&log))]))]))),
    ] {
        let folder = scratch();
        let file = folder.path().join(name);
        fs::write(&file, &bytes).unwrap();
        for path in [&file, folder.path()] {
            assert!(all(path) == ((2..5000).collect(), vec![]), "{path:?}");
        }
        assert_eq!(run_with_input(&["dump", "-"], &bytes).text().lines().count(), 4998, "{name}");
        fs::write(&file, &bytes[..bytes.len() - 30]).unwrap();
        let is_unreadable = |it: &Finding| matches!(it, Finding::Gap(gap) if matches!(gap.cause, GapCause::Unreadable { .. }));
        assert!(all(folder.path()).1.iter().any(is_unreadable), "{name}");
    }
}

#[test]
fn what_is_skipped_is_counted() {
    let folder = scratch();
    let other = tar(&[("notes", b"text"), ("glusterd.log.gz", &gzip(b"text"))]);
    for (name, bytes) in
        [("CHANGELOG.5", &changelog([2])[..]), ("CHANGELOG.6.bz2", b"BZh9"), ("z.tar", &other)]
    {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let (numbers, findings) = all(folder.path());
    let [Finding::Note(Note { file, kind, .. })] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!((numbers, *kind), (vec![2], NoteKind::Skipped { files: 3 }));
    assert!(file.ends_with("CHANGELOG.6.bz2"));
}

#[test]
fn one_brick_can_be_chosen_from_an_archive() {
    let folder = scratch();
    let [first, second] = [[2], [3]].map(changelog);
    let members = [
        ("one/data/brick-1/.glusterfs/changelogs/CHANGELOG.5", &first[..]),
        ("two/data/brick-10/.glusterfs/changelogs/CHANGELOG.5", &second[..]),
    ];
    let bundle = folder.path().join("bundle.tar.gz");
    fs::write(&bundle, gzip(&tar(&members))).unwrap();
    assert_eq!(all(&bundle.join("two/data/brick-10")), (vec![3], vec![]));
    let dump =
        |name| run(&["dump", "--format", "gluster", bundle.to_str().unwrap(), "--brick", name]);
    for name in ["brick-1", "one", "/data/brick-1/"] {
        assert_eq!(dump(name).text(), format!("D {}\n", uuid::Uuid::from_u128(2)));
    }
    for refused in [dump("brick"), run(&["dump", bundle.join("three").to_str().unwrap()])] {
        assert!(
            refused.code == 2 && refused.stderr.contains("two/data/brick-10"),
            "{}",
            refused.stderr
        );
    }
}

#[test]
fn a_members_name_cannot_pass_the_limit_and_padding_does_not_count() {
    let (folder, member) = (scratch(), tar(&[("CHANGELOG.5", &changelog([2]))]));
    let file = folder.path().join("a.tar.zst");
    for (kind, filler) in [(tar::EntryType::GNULongName, b'a'), (tar::EntryType::XHeader, 0)] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(4 << 30);
        header.set_cksum();
        fs::write(
            &file,
            [zstd(header.as_bytes()), zstd(&vec![filler; 1 << 20]).repeat(4096)].concat(),
        )
        .unwrap();
        let result = Journal::open(&[&file], TimeRange::default());
        assert!(matches!(result, Err(JournalError::HeaderTooLarge { .. })), "{result:?}");
    }
    fs::write(&file, [zstd(&member), zstd(&vec![0; 1 << 20]).repeat(20)].concat()).unwrap();
    assert_eq!(all(&file), (vec![2], vec![]));
}

#[test]
fn running_out_of_memory_is_reported_as_that() {
    let folder = scratch();
    let file = folder.path().join("CHANGELOG.5.zst");
    let records = zstd(&changelog(std::iter::repeat_n(2, 100_000))[51..]);
    fs::write(&file, [zstd(&changelog([])), records.repeat(200)].concat()).unwrap();
    let output = Command::new("sh")
        .args([
            "-c",
            "ulimit -v 500000 && exec \"$@\"",
            "-",
            env!("CARGO_BIN_EXE_bricklog"),
            "check",
            "-j1",
        ])
        .arg(&file)
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && said.contains("out of memory"), "{said}");
}

#[test]
fn a_pipe_is_read_while_it_is_open() {
    let line = |number| format!("D {}", uuid::Uuid::from_u128(number));
    let text = (2..5).map(|number| line(number) + "\n").collect::<String>().into_bytes();
    for (name, log) in [("dump", changelog(2..5)), ("replay", changelog(2..5)), ("dump", text)] {
        let mut child = command(&[name, "--format", "gluster", "-"]).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (mut pipe, (early, late)) = (child.stdin.take().unwrap(), log.split_at(log.len() - 10));
        pipe.write_all(early).unwrap();
        assert_eq!(lines.by_ref().take(2).collect::<Vec<_>>(), [line(2), line(3)]);
        pipe.write_all(late).unwrap();
        assert_eq!(lines.next(), Some(line(4)));
        drop(pipe);
        assert_eq!((lines.next(), child.wait().unwrap().code()), (None, Some(0)));
    }
}

#[test]
fn a_long_pipe_loses_nothing_and_can_be_read_twice_for_paths() {
    let log = changelog(2..200_000);
    assert!(run_with_input(&["check", "-"], &log).text().contains("ok: 199,998 records"));
    assert_eq!(
        run_with_input(&["dump", "--paths", "-"], &changelog(2..9)).text().lines().count(),
        7
    );
}

#[test]
fn gsyncds_working_folder_repeats_no_brick_and_is_read_by_itself() {
    let brick = FakeBrick::new(100);
    brick.log([2]);
    brick.roll(110);
    let (bundle, text) = (scratch(), format!("D {}\n", uuid::Uuid::from_u128(2)));
    std::os::unix::fs::symlink(brick.path(), bundle.path().join("brick")).unwrap();
    let work = bundle.path().join("gsyncd/bricks-1");
    append(
        &work.join(".processed/archive_197001.tar"),
        &tar(&[("CHANGELOG.110", text.as_bytes())]),
    );
    append(&work.join(".history/.processing/CHANGELOG.110"), text.as_bytes());
    let (numbers, findings) = all(bundle.path());
    assert!(matches!(&findings[..], [Finding::Note(note)] if note.file == work), "{findings:?}");
    assert_eq!((numbers, all(&work)), (vec![2], (vec![2], vec![])));
}

#[test]
fn an_empty_answer_says_why() {
    for (flags, why) in [
        (&["--name", "docs/**"][..], "for a subtree, give --under"),
        (&["--fop", "fallocate"], "bricks do not log FALLOCATE"),
        (&["--type", "data", "--name", "*"], "no record passes"),
        (&["--since", "9000-01-01"], "the history is 2026-12-25T08:06:5"),
        (&["--until", "2020-01-01"], "the history is 2026-12-25T08:06:5"),
    ] {
        let ran = run(&[&["dump", SAVE], flags].concat());
        assert!(
            ran.code == 0 && ran.stdout.is_empty() && ran.stderr.contains(why),
            "{}",
            ran.stderr
        );
    }
    let [writes, data] =
        [["--fop", "write"], ["--type", "data"]].map(|it| run(&["dump", SAVE, it[0], it[1]]));
    assert!(!data.stdout.is_empty() && writes.stdout == data.stdout && writes.stderr.is_empty());
    let pasted = run(&["dump", SAVE, "--gfid", "{gfid=e23c0382-4d63-4cb0-aaf2-5bd1360d9897},"]);
    assert!(!pasted.stdout.is_empty() && pasted.stderr.is_empty());
}
