//! Replays that resume from a cursor, through the library.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use bricklog::engine::{
    Cursor, ErrorClass, Operation, Ordered, OwnedOperation, ParseCursorError, Playback, Replay,
    ReplayError, Sink, SinkError,
};
use bricklog::format::Change;
use bricklog::journal::{Finding, Journal, JournalError, TimeRange};

use crate::model::{self, Tree};
use crate::support::{FakeBrick, append, changelog, for_seeds, scratch};
use crate::volume::{Cluster, Volume};

/// What a database would hold: the committed operations, and their cursor as text.
#[derive(Default)]
struct Stored {
    operations: Vec<OwnedOperation>,
    losses: Vec<String>,
    cursor: String,
}

/// A sink that can crash, and then loses the batch that it has not committed.
struct Database<'a> {
    stored: Mutex<&'a mut Stored>,
    batch: Mutex<Stored>,
    commits_left: Mutex<usize>,
}

impl Sink for Database<'_> {
    type View = Ordered;

    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        self.batch.lock().unwrap().operations.push(operation.into());
        Ok(())
    }

    fn finding(&self, finding: &Finding) -> Result<(), SinkError> {
        self.batch.lock().unwrap().losses.extend(finding.is_loss().then(|| finding.to_string()));
        Ok(())
    }

    fn commit_at(&self, cursor: &Cursor) -> Result<(), SinkError> {
        let mut left = self.commits_left.lock().unwrap();
        *left = left.checked_sub(1).ok_or(SinkError::new(ErrorClass::Item, "crash"))?;
        let (mut stored, mut batch) = (self.stored.lock().unwrap(), self.batch.lock().unwrap());
        stored.operations.append(&mut batch.operations);
        stored.losses.append(&mut batch.losses);
        stored.cursor = cursor.to_string();
        Ok(())
    }
}

impl Stored {
    fn try_run(
        &mut self,
        (paths, range): (&[&Path], TimeRange),
        commits: usize,
        adjust: impl FnOnce(Playback) -> Playback,
    ) -> Result<(), ReplayError> {
        let playback =
            Playback::of(Journal::open(paths, range)?).after(self.cursor.parse().unwrap());
        let (stored, commits_left) = (Mutex::new(self), Mutex::new(commits));
        let mut replay = Replay::default();
        replay.batch_bytes = 1;
        let sink = Database { stored, batch: Mutex::default(), commits_left };
        replay.play(adjust(playback), &sink).map(drop)
    }

    fn run(&mut self, paths: &[&Path]) -> Vec<u128> {
        let before = self.operations.len();
        self.try_run((paths, TimeRange::default()), usize::MAX, |it| it).unwrap();
        self.numbers()[before..].into()
    }

    fn numbers(&self) -> Vec<u128> {
        self.operations.iter().map(|it| it.record.gfid.as_u128()).collect()
    }
}

#[test]
fn each_record_comes_once_through_crashes_rollovers_and_restarts() {
    for_seeds(40, |rng| {
        let bricks: Vec<FakeBrick> = (0..rng.usize(1..4)).map(|_| FakeBrick::new(100)).collect();
        let paths: Vec<&Path> = bricks.iter().map(FakeBrick::path).collect();
        let (mut stored, mut next, mut now) = (Stored::default(), 2, 100);
        for _ in 0..60 {
            let brick = rng.choice(&bricks).unwrap();
            now += 1;
            match rng.u8(..10) {
                0..4 => {
                    let end = next + rng.u128(1..5);
                    brick.log(std::mem::replace(&mut next, end)..end);
                }
                4..6 => brick.roll(now),
                6 => brick.restart(now),
                // A follower that ends with its range, or else a run over the history.
                choice => {
                    let follows = choice == 7;
                    bricks.iter().filter(|_| follows).for_each(|brick| brick.roll(now));
                    let range = TimeRange { since: None, until: follows.then_some(now) };
                    let is_closed_only = rng.u8(..4) == 0;
                    let adjust = |playback: Playback| {
                        let playback = if follows { playback.following() } else { playback };
                        if is_closed_only { playback.closed_only() } else { playback }
                    };
                    let result = stored.try_run((&paths, range), rng.usize(..6), adjust);
                    assert!(matches!(result, Ok(()) | Err(ReplayError::Sink(_))), "{result:?}");
                }
            }
        }
        stored.run(&paths);
        let mut numbers = stored.numbers();
        numbers.sort_unstable();
        assert_eq!((numbers, stored.losses), ((2..next).collect(), Vec::new()));
    });
}

#[test]
fn resumed_operations_rebuild_the_tree_and_have_the_paths_of_their_time() {
    for_seeds(40, |rng| {
        let (mut cluster, mut stored) =
            (Cluster::new(Cluster::ONE_BRICK, Volume::default()), Stored::default());
        let mut tree = Tree::default();
        let run = |stored: &mut Stored, cluster: &Cluster| {
            let input = (&cluster.paths()[..], TimeRange::default());
            stored.try_run(input, usize::MAX, Playback::with_paths).unwrap();
        };
        for record in model::history(300, |below| rng.usize(..below)) {
            tree.apply(&record).unwrap();
            cluster.log(&record);
            match rng.u8(..20) {
                0 => drop(cluster.roll(|| true)),
                1 | 2 => run(&mut stored, &cluster),
                _ => {}
            }
        }
        run(&mut stored, &cluster);
        let (mut rebuilt, mut volume) = (Tree::default(), Volume::default());
        for operation in &stored.operations {
            let record = operation.record.as_record();
            if let Change::Entry(entry) = record.change {
                assert_eq!(operation.paths.as_ref().unwrap().path[1..], volume.path(entry.place()));
                rebuilt.apply(&record).unwrap();
                volume.apply(&record);
            }
        }
        assert_eq!(rebuilt, tree);
    });
}

#[test]
fn an_unfinished_record_waits_and_a_large_file_resumes_in_its_middle() {
    let (brick, mut stored) = (FakeBrick::new(100), Stored::default());
    let log = changelog(2..150_000);
    let cut = 51 + 38 * 100_000 + 20;
    append(&brick.file("CHANGELOG"), &log[51..cut]);
    assert!(stored.run(&[brick.path()]).into_iter().eq(2..100_002));
    append(&brick.file("CHANGELOG"), &log[cut..]);
    brick.roll(110);
    assert!(stored.run(&[brick.path()]).into_iter().eq(100_002..150_000));
    assert_eq!((stored.run(&[brick.path()]), stored.losses), (Vec::new(), Vec::new()));
}

#[test]
fn records_that_a_power_cut_has_replaced_are_a_gap_and_the_new_ones_all_come() {
    for (new, rolls) in [(7..12, false), (7..8, true), (7..7, true)] {
        let (brick, mut stored) = (FakeBrick::new(100), Stored::default());
        brick.log(2..5);
        stored.run(&[brick.path()]);
        fs::write(brick.file("CHANGELOG"), changelog(new.clone())).unwrap();
        if rolls {
            brick.roll(110);
        }
        assert_eq!(stored.run(&[brick.path()]), Vec::from_iter(new));
        assert_eq!(stored.run(&[brick.path()]), []);
        assert!(matches!(&stored.losses[..], [gap] if gap.contains("power cut")));
    }
}

#[test]
fn a_gap_is_reported_once_and_what_was_pruned_behind_the_cursor_is_none() {
    let (mut brick, mut stored) = (FakeBrick::new(100), Stored::default());
    brick.log([2]);
    brick.roll(110);
    stored.run(&[brick.path()]);
    fs::remove_file(brick.rolled(110)).unwrap();
    brick.list(120, brick.close(120));
    brick.switch_on(130);
    brick.log([3]);
    assert_eq!((stored.run(&[brick.path()]), stored.run(&[brick.path()])), (vec![3], vec![]));
    assert!(matches!(&stored.losses[..], [gap] if gap.contains("was off")), "{:?}", stored.losses);
}

#[test]
fn a_folder_of_copies_may_get_its_index_late_and_its_files_later_still() {
    let (brick, copy, mut stored) = (FakeBrick::new(100), scratch(), Stored::default());
    for number in 2..5 {
        brick.log([number]);
        brick.roll(100 + number as u64);
    }
    let fetch =
        |epoch| fs::copy(brick.rolled(epoch), copy.path().join(format!("CHANGELOG.{epoch}")));
    fetch(102).unwrap();
    assert_eq!(stored.run(&[copy.path()]), [2]);
    append(&copy.path().join("htime/HTIME.100"), &fs::read(brick.file("htime/HTIME.100")).unwrap());
    fetch(103).unwrap();
    assert_eq!((stored.run(&[copy.path()]), stored.losses.len()), (vec![3], 1));
    fetch(104).unwrap();
    assert_eq!((stored.run(&[copy.path()]), stored.losses.len()), (vec![4], 1));
}

#[test]
fn the_start_of_a_range_counts_only_at_first_and_its_end_skips_nothing() {
    let (brick, mut stored) = (FakeBrick::new(100), Stored::default());
    for number in 2..6 {
        brick.log([number]);
        brick.roll(100 + 10 * number as u64);
    }
    for (since, until, numbers) in [(125, Some(130), &[3][..]), (150, None, &[3, 4, 5])] {
        let range = TimeRange { since: Some(since), until };
        stored.try_run((&[brick.path()], range), usize::MAX, |it| it).unwrap();
        assert_eq!(stored.numbers(), numbers);
    }
}

#[test]
fn a_brick_may_join_but_not_be_left_out() {
    let (old, new, mut stored) = (FakeBrick::new(100), FakeBrick::new(100), Stored::default());
    old.log([2]);
    new.log([3]);
    assert_eq!(stored.run(&[old.path()]), [2]);
    assert_eq!(stored.run(&[new.path(), &old.file("")]), [3]);
    let result = stored.try_run((&[new.path()], TimeRange::default()), 9, |it| it);
    assert!(matches!(result, Err(ReplayError::Journal(JournalError::CursorBrickMissing { .. }))));
}

/// Cursors are stored, so this text must be read by every release.
#[test]
fn the_text_of_a_cursor_is_pinned() {
    let brick = FakeBrick::new(100);
    brick.log([2]);
    brick.roll(110);
    brick.restart(115);
    brick.log([3, 4]);
    let mut stored = Stored::default();
    stored.run(&[brick.path()]);
    let path = brick.path().canonicalize().unwrap();
    let text = format!(
        "bricklog replay cursor 1\n115,115,115,100,110,58,76,11344307166806378095,115 {}\nend\n",
        path.display()
    );
    assert_eq!(stored.cursor, text);
    let saved = format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n"));
    assert_eq!(saved.parse::<Cursor>().unwrap().to_string(), text);
    for (bad, error) in [
        (text.replace("end\n", ""), ParseCursorError::Damaged(3)),
        (text.replacen(',', ";", 1), ParseCursorError::Damaged(2)),
        ("bricklog cursor 1\nend\n".into(), ParseCursorError::OtherText),
    ] {
        assert_eq!(bad.parse::<Cursor>(), Err(error));
    }
}
