//! Following a live brick.

use std::fs;

use bricklog::journal::{GapCause, Position, Tail, TailEvent};

use crate::support::{FakeBrick, append, changelog, for_seeds};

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
