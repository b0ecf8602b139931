//! Following a live brick.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use bricklog::journal::{Finding, GapCause, Position, Tail, TailEvent, TimeRange};

use crate::support::{FakeBrick, append, changelog, for_seeds, read};

struct Reader {
    tail: Tail,
    numbers: Vec<u128>,
    causes: Vec<GapCause>,
}

impl Reader {
    fn new(brick: &FakeBrick, position: Position) -> Self {
        let tail = Tail::of_brick(brick.path(), 0, position);
        Reader { tail, numbers: Vec::new(), causes: Vec::new() }
    }

    fn step(&mut self) -> bool {
        self.tail.refresh().unwrap();
        match self.tail.next_event().unwrap() {
            Some(TailEvent::Piece(piece)) => {
                assert_eq!(piece.parse(|it| self.numbers.push(it.gfid.as_u128())), []);
            }
            Some(TailEvent::Gap(gap)) => self.causes.push(gap.cause),
            Some(_) => {}
            None => return false,
        }
        true
    }

    fn catch_up(&mut self) {
        while self.step() || self.step() {}
    }
}

#[test]
fn each_record_comes_once_however_writes_rollovers_and_restarts_are_split() {
    for_seeds(300, |rng| {
        let brick = FakeBrick::new(100);
        let mut reader = Reader::new(&brick, Position::default());
        let (mut written, mut restarts, eagerness) = (0, 0, rng.usize(1..6));
        let mut timing = rng.fork();
        let mut look = || (0..timing.usize(..eagerness)).for_each(|_| _ = reader.step());
        for epoch in 101..115 {
            let count = rng.u128(..4);
            let bytes = changelog(written + 1..=written + count);
            written += count;
            for part in bytes[51..].chunks(rng.usize(1..90)) {
                append(&brick.file("CHANGELOG"), part);
                look();
            }
            if rng.u8(..5) == 0 {
                brick.restart(epoch);
                restarts += 1;
                continue;
            }
            let has_file = brick.close(epoch);
            look();
            brick.list(epoch, has_file);
            look();
            for part in changelog([]).chunks(rng.usize(20..60)) {
                append(&brick.file("CHANGELOG"), part);
                look();
            }
        }
        reader.catch_up();
        assert_eq!(reader.numbers, (1..=written).collect::<Vec<_>>());
        assert_eq!(reader.causes, vec![GapCause::BrickRestart; restarts]);
    });
}

#[test]
fn a_position_resumes_after_unlisted_files_and_empty_intervals() {
    let brick = FakeBrick::new(100);
    brick.log([1]);
    brick.restart(110);
    brick.roll(120);
    brick.log([2]);
    let mut first = Reader::new(&brick, Position::default());
    first.catch_up();
    assert_eq!(first.tail.position().epoch(), Some(120));

    brick.log([3]);
    brick.roll(130);
    let mut second = Reader::new(&brick, first.tail.position().clone());
    second.catch_up();
    assert_eq!((second.numbers, second.causes), (vec![2, 3], vec![]));
}

#[test]
fn a_follower_keeps_what_an_overwritten_file_held() {
    let brick = FakeBrick::new(100);
    let mut reader = Reader::new(&brick, Position::default());
    reader.catch_up();
    for number in [1, 2] {
        brick.log([number]);
        brick.roll(110);
    }
    reader.catch_up();
    assert_eq!(reader.numbers, [1, 2]);
    assert_eq!(reader.causes, [GapCause::Overwritten { epoch: 110, times: 1 }]);
}

#[test]
fn a_replaced_index_is_a_gap() {
    let mut brick = FakeBrick::new(100);
    brick.log([1]);
    brick.roll(110);
    let mut reader = Reader::new(&brick, Position::default());
    reader.catch_up();
    fs::remove_dir_all(brick.file("")).unwrap();
    brick.switch_on(200);
    brick.log([2]);
    reader.catch_up();
    assert_eq!((reader.numbers, reader.causes), (vec![1, 2], vec![GapCause::IndexReplaced]));
}

/// A brick that has rolled over `interval_seconds` after its start, and then logged once more, in a
/// file that was born in the second of that rollover. Also returns that second.
fn just_rolled_over(interval_seconds: u64) -> (FakeBrick, u64) {
    let mut brick = FakeBrick::new(0);
    brick.log([2]);
    let born = brick.file("CHANGELOG").metadata().unwrap().created().expect("birth times");
    let epoch = born.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let spare = brick.path().join("spare");
    fs::rename(brick.file("CHANGELOG"), &spare).unwrap();
    fs::remove_dir_all(brick.file("")).unwrap();
    brick.switch_on(epoch - interval_seconds);
    brick.log([1]);
    let closed = fs::File::open(brick.file("CHANGELOG")).unwrap();
    // Its birth cannot be moved back, but with an older mtime it counts as a copy.
    closed.set_modified(born - Duration::from_secs(1)).unwrap();
    brick.roll(epoch);
    fs::rename(spare, brick.file("CHANGELOG")).unwrap();
    (brick, epoch)
}

fn causes_in_history(brick: &FakeBrick) -> Vec<GapCause> {
    let findings = read(&[brick.path()], TimeRange::default()).1;
    assert!(findings.iter().all(Finding::is_loss));
    let cause = |finding| if let Finding::Gap(gap) = finding { Some(gap.cause) } else { None };
    findings.into_iter().filter_map(cause).collect()
}

#[test]
fn a_restart_in_the_second_of_a_rollover_is_a_gap_for_every_reader() {
    let (brick, epoch) = just_rolled_over(2);
    let mut early = Reader::new(&brick, Position::default());
    early.catch_up();
    assert_eq!((early.numbers, early.causes), (vec![1, 2], vec![]));
    assert_eq!(causes_in_history(&brick), []);

    brick.log([3]);
    brick.restart(epoch);
    let expected = [GapCause::OverwrittenAtRestart { epoch }];
    assert_eq!(causes_in_history(&brick), expected);
    for (position, numbers) in [(&Position::default(), &[2, 3][..]), (early.tail.position(), &[])] {
        let mut reader = Reader::new(&brick, position.clone());
        reader.catch_up();
        assert_eq!((&reader.numbers[..], &reader.causes[..]), (numbers, &expected[..]));
    }
}

#[test]
fn a_file_that_was_open_for_a_moment_has_overwritten_none() {
    let (brick, epoch) = just_rolled_over(1);
    fs::remove_file(brick.rolled(epoch)).unwrap();
    brick.close(epoch);
    brick.open();
    assert_eq!(causes_in_history(&brick), []);
}

#[test]
fn an_index_that_is_renamed_under_a_running_brick_is_followed() {
    let brick = FakeBrick::new(100);
    let (usual, renamed) = (brick.file("htime/HTIME.100"), brick.file("htime/HTIME.100.bak"));
    brick.log([1]);
    brick.roll(110);
    let mut reader = Reader::new(&brick, Position::default());
    reader.catch_up();
    // The copy has other paths, and so other offsets.
    let copy = fs::read_to_string(&usual).unwrap().replace("elsewhere", "new");
    brick.log([2]);
    brick.roll(120);
    brick.roll(130);
    fs::rename(&usual, &renamed).and_then(|()| fs::write(&usual, copy)).unwrap();
    reader.catch_up();
    assert_eq!(reader.tail.position().epoch(), Some(130));
    assert_eq!((&reader.numbers[..], &reader.causes[..]), (&[1, 2][..], &[][..]));
    assert_eq!(read(&[brick.path()], TimeRange::default()), (vec![1, 2], vec![]));

    // After a restart the brick writes to the copy.
    brick.restart(140);
    brick.roll(150);
    reader.catch_up();
    assert_eq!(reader.tail.position().epoch(), Some(150));
    assert_eq!(reader.causes, [GapCause::IndexReplaced]);
}
