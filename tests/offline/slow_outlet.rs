//! A worker whose outlet takes only a part of a batch at a time.

use std::io;
use std::sync::{Arc, Mutex};

use bricklog::backends::Target;
use bricklog::events::{Event, Outlet, Receipt, Resumed};
use bricklog::mirror::{Answer, Dirent, Hints, Inode, Node, ReplicaSet, Source};
use bricklog::worker::{Primary, Settings, StateFolder, Worker};
use uuid::Uuid;

use crate::support::{FakeBrick, scratch};

const START: u64 = 1_700_000_000;

/// A volume of one brick, whose files are all gone.
struct OnlyLogs(FakeBrick);

impl Source for OnlyLogs {
    fn volume(&self) -> Uuid {
        Uuid::max()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        vec![ReplicaSet::new(vec![self.0.path().into()], 1)]
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }

    fn now(&self) -> u64 {
        START + 16
    }

    fn lookup(&self, _: &Dirent, _: Hints<'_>) -> io::Result<Answer> {
        Ok(Answer::Absent)
    }

    fn claims(&self, _: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        Ok(None)
    }

    fn list(&self, _: Uuid, _: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        Ok(None)
    }

    fn open(&self, _: Node, _: Hints<'_>) -> io::Result<Option<Inode>> {
        Ok(None)
    }
}

/// Takes two events at a time, and keeps their IDs.
#[derive(Default)]
struct TwoAtATime(Mutex<Vec<String>>);

impl Outlet for TwoAtATime {
    fn is_taken(&self) -> io::Result<bool> {
        Ok(false)
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        let last = last.unwrap_or_default();
        assert_eq!(last.position, self.0.lock().unwrap().len() as u64);
        Ok(Resumed::new(last, false))
    }

    fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt> {
        let mut ids = self.0.lock().unwrap();
        ids.extend(events.iter().map(|event| event.id.to_owned()));
        Ok(Receipt { position: ids.len() as u64, check: 0 })
    }

    fn publish_some(&self, events: &[Event<'_>]) -> io::Result<(usize, Receipt)> {
        let count = events.len().min(2);
        Ok((count, self.publish(&events[..count])?))
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn each_part_is_stored_and_the_checkpoint_waits_for_the_last() {
    let (state, brick) = (scratch(), FakeBrick::new(START));
    brick.log(101..=105);
    brick.roll(START + 15);
    let to = Target::Jsonl("/unused".into());
    let settings = Settings::new(Primary::Bricks(Vec::new()), to, state.path().join("state"));
    let folder = StateFolder::new(&settings.state);
    let (source, outlet) = (Arc::new(OnlyLogs(brick)), Arc::new(TwoAtATime::default()));
    for published in [2, 4, 5] {
        // Each worker is dropped with no last commit, as if it were killed.
        let worker = Worker::publishing(settings.clone(), source.clone(), outlet.clone());
        let has_more = worker.unwrap().step().unwrap();
        let is_complete = folder.status().unwrap().obstacles(START + 10).is_empty();
        assert_eq!(outlet.0.lock().unwrap().len(), published);
        assert_eq!(is_complete, published == 5);
        assert!(has_more || is_complete);
    }
    let ids = outlet.0.lock().unwrap();
    assert!((1..).zip(&*ids).all(|(number, id)| id.ends_with(&format!("-{number}"))), "{ids:?}");
}
