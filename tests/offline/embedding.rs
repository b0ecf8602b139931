//! Owned operations, the ways to make a sink, and paths for any sink.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use bricklog::engine::{
    ErrorClass, Operation, Ordered, OwnedOperation, Playback, Replay, Sink, SinkError, Tee, Touch,
    Touched, sink_fn,
};
use bricklog::format::OwnedRecord;
use bricklog::journal::{Event, Journal, TimeRange};

use crate::support::testdata;
use crate::volume::{Cluster, Volume};

fn journal(case: &str) -> Journal {
    Journal::open(&[testdata(case)], TimeRange::default()).unwrap()
}

fn operations(case: &str, jobs: usize) -> Vec<OwnedOperation> {
    let (send, receive) = mpsc::channel();
    let sink = sink_fn(|it| send.send(it.into()).map_err(|_| unreachable!()));
    let sink = sink.concurrently(NonZeroUsize::new(jobs).unwrap());
    Replay::default().play(Playback::of(journal(case)).with_paths(), &sink).unwrap();
    receive.try_iter().collect()
}

#[test]
fn an_owned_record_gives_back_the_record() {
    let crawled = b"M 00000000-0000-0000-0000-000000000001 SETATTR 1 2 420 3.5 4.5\n";
    let crawled = bricklog::format::Records::new(crawled).next().unwrap().unwrap();
    assert_eq!(OwnedRecord::from(crawled).as_record(), crawled);
    for event in
        ["every-fop", "del-path", "odd-names"].into_iter().flat_map(|it| journal(it).events())
    {
        if let Event::Piece(piece) = event.unwrap() {
            assert_eq!(piece.parse(|it| assert_eq!(OwnedRecord::from(it).as_record(), it)), []);
        }
    }
}

#[test]
fn operations_survive_serde_with_every_byte_of_their_names() {
    let all = operations("odd-names", 1);
    assert!(all.iter().any(|it| str::from_utf8(&it.paths.as_ref().unwrap().path).is_err()));
    let (json, binary) = (serde_json::to_string(&all).unwrap(), postcard::to_stdvec(&all).unwrap());
    assert!(json.contains("\"path\":\"/"));
    assert_eq!(serde_json::from_str::<Vec<OwnedOperation>>(&json).unwrap(), all);
    assert_eq!(postcard::from_bytes::<Vec<OwnedOperation>>(&binary).unwrap(), all);
}

#[test]
fn a_concurrent_sink_gets_the_same_paths() {
    let [mut one, mut many] = [1, 4].map(|jobs| operations("random", jobs));
    assert!(one.len() > 50 && one.iter().all(|it| it.paths.as_ref().unwrap().path[0] == b'/'));
    for all in [&mut one, &mut many] {
        all.sort_by_key(|it| format!("{it:?}"));
    }
    assert_eq!(one, many);
}

#[test]
fn touched_names_get_the_paths_of_their_batchs_end() {
    struct Names(Mutex<Vec<String>>);
    impl Sink for Names {
        type View = Touched;
        fn apply(&self, touch: &Touch<'_>) -> Result<(), SinkError> {
            let (Touch::Name { path, .. } | Touch::Inode { path, .. }) = touch else { panic!() };
            self.0.lock().unwrap().push(String::from_utf8(path.unwrap().into()).unwrap());
            Ok(())
        }
    }
    let mut cluster = Cluster::new(Cluster::ONE_BRICK, Volume::default());
    cluster.play("mkdir 1 d; create 2 1/f; create 3 g; rename 1 d e");
    let (journal, names) =
        (Journal::open(&cluster.paths(), TimeRange::default()), Names(Mutex::default()));
    Replay::default().play(Playback::of(journal.unwrap()).with_paths().under("e"), &names).unwrap();
    assert_eq!(names.0.into_inner().unwrap(), ["/e/f", "/e", "/e", "/e/f"]);
}

/// Fails every `period`-th call once.
#[derive(Default)]
struct Flaky {
    period: u32,
    calls: AtomicU32,
    applied: Mutex<Vec<OwnedOperation>>,
    commits: AtomicU32,
}

impl Flaky {
    fn every(period: u32) -> Self {
        Flaky { period, ..Flaky::default() }
    }

    fn call(&self) -> Result<(), SinkError> {
        let is_due = self.calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(self.period);
        if is_due { Err(SinkError::new(ErrorClass::Passing, "busy")) } else { Ok(()) }
    }
}

impl Sink for Flaky {
    type View = Ordered;

    fn apply(&self, operation: &Operation<'_>) -> Result<(), SinkError> {
        self.call().map(|()| self.applied.lock().unwrap().push(operation.into()))
    }

    fn commit(&self) -> Result<(), SinkError> {
        self.call().map(|()| _ = self.commits.fetch_add(1, Ordering::Relaxed))
    }
}

#[test]
fn several_sinks_behind_any_pointer_each_get_every_call_once() {
    let (borrowed, shared, boxed) = (Flaky::every(2), Arc::new(Flaky::every(3)), Flaky::every(2));
    let chosen: Box<dyn Sink<View = Ordered>> = Box::new(&boxed);
    let mut replay = Replay::default();
    replay.backoff.first = std::time::Duration::ZERO;
    let sinks = Tee::new(&borrowed, Tee::new(shared.clone(), chosen));
    replay.play(Playback::of(journal("every-fop")).with_paths(), &sinks).unwrap();
    for sink in [&borrowed, &shared, &boxed] {
        assert_eq!(*sink.applied.lock().unwrap(), operations("every-fop", 1));
        assert_eq!(sink.commits.load(Ordering::Relaxed), 1);
    }
}

#[test]
fn the_manual_begins_with_the_whole_indexer() {
    let (page, example) =
        (include_str!("../../docs/embedding.md"), include_str!("../../examples/indexer.rs"));
    let code = &example[example.find("use std").unwrap()..];
    assert_eq!(page.split("```").nth(1), Some(&*format!("rust\n{code}")));
}
