//! Finding changelogs and their gaps.

use std::fs;
use std::io::Write;
use std::path::Path;

use bricklog::journal::{Finding, GapCause, NoteKind, TimeRange};
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::support::{FakeBrick, append, changelog, read};

/// Inodes 1, 2 and 3 in files 110, 130 and 140; an empty interval; 4 in the open file.
fn brick() -> FakeBrick {
    let brick = FakeBrick::new(100);
    for (epoch, numbers) in [(110, 1..2), (120, 0..0), (130, 2..3), (140, 3..4)] {
        brick.log(numbers);
        brick.roll(epoch);
    }
    brick.log([4]);
    brick
}

fn outcome(path: &Path, range: TimeRange) -> (Vec<u128>, Vec<GapCause>) {
    let (numbers, findings) = read(&[path], range);
    let cause = |finding| if let Finding::Gap(gap) = finding { Some(gap.cause) } else { None };
    (numbers, findings.into_iter().filter_map(cause).collect())
}

fn all(path: &Path) -> (Vec<u128>, Vec<GapCause>) {
    outcome(path, TimeRange::default())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(brick: &FakeBrick) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_dir_all("bundle/brick", brick.path()).unwrap();
    builder.into_inner().unwrap()
}

#[test]
fn every_kind_of_path_gives_the_same_records() {
    let brick = brick();
    fs::rename(brick.rolled(110), brick.file("CHANGELOG.110")).unwrap();
    fs::write(brick.file("CHANGELOG.130.gz"), gzip(&fs::read(brick.rolled(130)).unwrap())).unwrap();
    let packed = TempDir::new().unwrap();
    let [plain, compressed] = ["a.tar", "b.tar.gz"].map(|name| packed.path().join(name));
    fs::write(&plain, tar(&brick)).unwrap();
    fs::write(&compressed, gzip(&tar(&brick))).unwrap();
    append(&brick.path().join("a-users-file/CHANGELOG.105"), &changelog([99]));
    for path in [brick.path(), &brick.file(""), &plain, &compressed] {
        assert_eq!(all(path), (vec![1, 2, 3, 4], vec![]), "{path:?}");
    }
    let overlapping = [&brick.rolled(140), brick.path(), brick.path()];
    assert_eq!(read(&overlapping, TimeRange::default()).0, [1, 2, 3, 4]);
}

#[test]
fn a_cut_archive_gives_what_it_holds_and_says_so() {
    let folder = TempDir::new().unwrap();
    let (path, whole) = (folder.path().join("CHANGELOG.5.gz"), gzip(&changelog(1..50_000)));
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let (numbers, causes) = all(&path);
    assert!(numbers.len() > 10_000 && numbers.iter().copied().eq(1..=numbers.len() as u128));
    assert!(causes.iter().any(|cause| matches!(cause, GapCause::Unreadable { .. })));
}

#[test]
fn a_large_file_is_read_whole_across_its_pieces() {
    let brick = FakeBrick::new(100);
    brick.log(1..200_000);
    brick.roll(110);
    brick.log(200_000..300_000);
    assert!(all(brick.path()) == ((1..300_000).collect(), vec![]));
}

#[test]
fn each_kind_of_gap_is_typed() {
    type Case = (fn(&mut FakeBrick), &'static [u128], GapCause);
    let cases: [Case; 5] = [
        (
            |brick| fs::remove_file(brick.rolled(130)).unwrap(),
            &[1, 3, 4],
            GapCause::Missing { first_epoch: 130, count: 1 },
        ),
        (|brick| brick.roll(140), &[1, 2, 4], GapCause::Overwritten { epoch: 140, times: 1 }),
        (|brick| brick.restart(150), &[1, 2, 3, 4], GapCause::BrickRestart),
        (|brick| brick.roll(105), &[1, 2, 3, 4], GapCause::ClockWentBack),
        (
            |brick| {
                brick.list(150, brick.close(150));
                brick.switch_on(200);
            },
            &[1, 2, 3, 4],
            GapCause::ChangelogOff,
        ),
    ];
    for (event, numbers, cause) in cases {
        let mut brick = brick();
        event(&mut brick);
        assert_eq!(all(brick.path()), (numbers.to_vec(), vec![cause]));
    }
}

#[test]
fn an_unfinished_record_is_damage_only_in_a_closed_file() {
    let brick = brick();
    append(&brick.file("CHANGELOG"), b"D0000");
    let findings = read(&[brick.path()], TimeRange::default()).1;
    let unfinished = NoteKind::Unfinished { offset: 89 };
    assert!(matches!(&findings[..], [Finding::Note(note)] if note.kind == unfinished));
    brick.roll(150);
    let (numbers, causes) = all(brick.path());
    assert_eq!(numbers, [1, 2, 3, 4]);
    assert!(matches!(causes[..], [GapCause::Damaged { damage, .. }] if damage.offset == 89));
}

#[test]
fn a_damaged_index_hides_no_file() {
    let brick = brick();
    let index = brick.file("htime/HTIME.100");
    let text = fs::read_to_string(&index).unwrap();
    fs::write(&index, text.replace("CHANGELOG.130", "CHANGE???.130")).unwrap();
    let (numbers, causes) = all(brick.path());
    assert_eq!(numbers, [1, 2, 3, 4]);
    assert!(matches!(causes[0], GapCause::Damaged { .. }));
}

#[test]
fn a_range_takes_every_file_that_overlaps_it() {
    let brick = brick();
    let within = |since, until| outcome(brick.path(), TimeRange { since, until });
    assert_eq!(within(Some(125), Some(135)), (vec![2, 3], vec![]));
    assert_eq!(within(Some(111), Some(119)), (vec![], vec![]));
    assert_eq!(within(Some(141), None), (vec![4], vec![]));
    assert_eq!(within(None, Some(110)), (vec![1], vec![]));
    assert_eq!(within(Some(50), Some(105)), (vec![1], vec![GapCause::BeforeHistory]));
}

#[test]
fn bricks_are_merged_by_rollover_time() {
    let (first, second) = (brick(), FakeBrick::new(100));
    second.log([7]);
    second.roll(135);
    assert_eq!(read(&[first.path(), second.path()], TimeRange::default()).0, [1, 2, 7, 3, 4]);
}
