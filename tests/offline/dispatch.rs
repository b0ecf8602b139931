use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::Duration;

use bricklog::engine::{
    ErrorClass, Operation, Ordered, Replay, ReplayError, Sink, SinkError, Summary, Touch, Touched,
};
use bricklog::format::{Change, Encoder, Encoding, Record};
use bricklog::journal::{Journal, TimeRange};
use tempfile::TempDir;
use uuid::Uuid;

use crate::model::{self, Tree};
use crate::support::{changelog, for_seeds};

fn quick() -> Replay {
    let mut replay = Replay::default();
    (replay.backoff.first, replay.backoff.longest) = (Duration::ZERO, Duration::ZERO);
    replay
}

fn run(replay: &Replay, files: &[Vec<u8>], sink: &impl Sink) -> Result<Summary, ReplayError> {
    let folder = TempDir::new().unwrap();
    for (at, bytes) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("CHANGELOG.{}", 1000 + at)), bytes).unwrap();
    }
    replay.run(Journal::open(&[folder.path()], TimeRange::default())?.events(), sink)
}

type Names = Vec<(Uuid, Vec<u8>)>;

/// Applies operations to the strict model after a random delay, and fails some of them once.
struct Racing {
    tree: Mutex<Tree>,
    running: Mutex<Vec<(u64, Uuid, Names)>>,
    most_at_once: Mutex<usize>,
}

impl Sink for Racing {
    type View = Ordered;

    fn concurrency(&self) -> NonZeroUsize {
        NonZeroUsize::new(4).unwrap()
    }

    fn apply(&self, Operation { record, .. }: &Operation<'_>) -> Result<(), SinkError> {
        let mut rng = fastrand::Rng::new();
        if rng.u8(..50) == 0 {
            return Err(SinkError::new(ErrorClass::Passing, "busy"));
        }
        let places = match record.change {
            Change::Entry(entry) => [entry.place()].into_iter().chain(entry.new_place()).collect(),
            _ => Vec::new(),
        };
        let names: Vec<_> = places.iter().map(|it| (it.parent, it.name.bytes().to_vec())).collect();
        let ticket = rng.u64(..);
        {
            let mut running = self.running.lock().unwrap();
            for (_, gfid, others) in running.iter() {
                assert_ne!(*gfid, record.gfid, "one inode twice");
                assert!(names.iter().all(|it| !others.contains(it) && it.0 != *gfid));
                assert!(others.iter().all(|it| it.0 != record.gfid), "a parent and its child");
            }
            running.push((ticket, record.gfid, names));
            let mut most = self.most_at_once.lock().unwrap();
            *most = running.len().max(*most);
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..100)));
        self.tree.lock().unwrap().apply(record).unwrap();
        self.running.lock().unwrap().retain(|it| it.0 != ticket);
        Ok(())
    }
}

#[test]
fn concurrent_dispatch_never_breaks_a_dependency() {
    let most_at_once = Mutex::new(0);
    for_seeds(60, |rng| {
        let records = model::history(400, |below| rng.usize(..below));
        let encode = |records: &[Record<'_>]| {
            let mut encoder = Encoder::new(Encoding::Ascii);
            records.iter().for_each(|it| encoder.push(it.gfid, &it.change).unwrap());
            encoder.bytes().to_vec()
        };
        let files: Vec<_> = records.chunks(rng.usize(5..60)).map(encode).collect();
        let mut replay = quick();
        replay.batch_bytes = rng.usize(..10_000);
        let (tree, running, most) = Default::default();
        let sink = Racing { tree, running, most_at_once: most };
        assert_eq!(run(&replay, &files, &sink).unwrap().records, records.len() as u64);

        let mut expected = Tree::default();
        records.iter().for_each(|record| expected.apply(record).unwrap());
        assert_eq!(sink.tree.into_inner().unwrap(), expected);
        let mut most = most_at_once.lock().unwrap();
        *most = sink.most_at_once.into_inner().unwrap().max(*most);
    });
    assert!(most_at_once.into_inner().unwrap() > 1, "nothing ran concurrently");
}

/// Fails inode N with a class, a number of times.
#[derive(Default)]
struct Script {
    failures: Mutex<HashMap<u128, (ErrorClass, u32)>>,
    calls: Mutex<Vec<String>>,
}

impl Script {
    fn failing(failures: &[(u128, ErrorClass, u32)]) -> Self {
        let failures = failures.iter().map(|&(number, class, times)| (number, (class, times)));
        Script { failures: Mutex::new(failures.collect()), ..Script::default() }
    }

    fn attempt(&self, gfid: Uuid) -> Result<(), SinkError> {
        match self.failures.lock().unwrap().get_mut(&gfid.as_u128()) {
            Some((class, times @ 1..)) => {
                *times -= 1;
                Err(SinkError::new(*class, "scripted"))
            }
            _ => self.note(gfid.as_u128().to_string()),
        }
    }

    fn note(&self, call: String) -> Result<(), SinkError> {
        self.calls.lock().unwrap().push(call);
        Ok(())
    }

    fn calls(&self) -> String {
        self.calls.lock().unwrap().join(" ")
    }
}

struct Stream(Script);

impl Sink for Stream {
    type View = Ordered;

    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        self.0.attempt(operation.record.gfid)
    }

    fn commit(&self) -> Result<(), SinkError> {
        self.0.note("commit".into())
    }
}

struct Mirror(Script);

impl Sink for Mirror {
    type View = Touched;

    fn apply(&self, touch: &Touch<'_>) -> Result<(), SinkError> {
        let Touch::Inode { gfid, .. } = touch else { unreachable!() };
        self.0.attempt(*gfid)
    }

    fn park(&self, touch: &Touch<'_>, _: SinkError) -> Result<(), SinkError> {
        let Touch::Inode { gfid, .. } = touch else { unreachable!() };
        self.0.note(format!("park{}", gfid.as_u128()))
    }
}

#[test]
fn a_stream_waits_for_a_failing_operation_and_keeps_its_order() {
    let failures =
        [(2, ErrorClass::Passing, 3), (3, ErrorClass::Superseded, 1), (4, ErrorClass::Whole, 100)];
    let sink = Stream(Script::failing(&failures));
    let summary = run(&quick(), &[changelog(2..=5)], &sink).unwrap();
    assert_eq!(sink.0.calls(), "2 4 5 commit");
    assert_eq!((summary.superseded, summary.retries), (1, 103));
}

#[test]
fn a_stream_ends_uncommitted_at_a_lasting_failure() {
    for class in [ErrorClass::Item, ErrorClass::Passing] {
        let sink = Stream(Script::failing(&[(3, class, u32::MAX)]));
        let result = run(&quick(), &[changelog(2..=4)], &sink);
        assert!(matches!(result, Err(ReplayError::Sink(error)) if error.class == ErrorClass::Item));
        assert_eq!(sink.0.calls(), "2");
    }
}

#[test]
fn a_mirror_parks_a_lasting_failure_and_goes_on() {
    let failures =
        [(2, ErrorClass::Passing, u32::MAX), (3, ErrorClass::Passing, 2), (4, ErrorClass::Item, 1)];
    let sink = Mirror(Script::failing(&failures));
    assert_eq!(run(&quick(), &[changelog(2..=5)], &sink).unwrap().parked, 2);
    assert_eq!(sink.0.calls(), "5 3 park4 park2");
}

#[test]
fn a_stop_ends_a_pause() {
    let sink = Mirror(Script::failing(&[(2, ErrorClass::Whole, u32::MAX)]));
    let replay = quick();
    let result = std::thread::scope(|scope| {
        let running = scope.spawn(|| run(&replay, &[changelog(2..=3)], &sink));
        while sink.0.calls().is_empty() {
            std::thread::yield_now();
        }
        replay.stop.request();
        running.join().unwrap()
    });
    assert!(matches!(result, Err(ReplayError::Sink(error)) if error.class == ErrorClass::Whole));
    assert_eq!(sink.0.calls(), "3");
}
