//! Calls that never return.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bricklog::backends::Directory;
use bricklog::worker::{Primary, Settings, StateFolder, Worker};

use crate::compatibility::logs::Log;
use crate::compatibility::volume::Volume;
use crate::support::scratch;

fn eventually<T>(look: impl Fn() -> Option<T>) -> T {
    let after_a_moment = |_| {
        std::thread::sleep(Duration::from_millis(100));
        look()
    };
    (0..1200).find_map(after_a_moment).expect("it never came about")
}

/// The read hangs inside the destination's `make`, which must not get the blame.
#[test]
fn a_read_that_hangs_shows_in_the_status_until_it_returns() {
    let (folder, gate) = (scratch(), Arc::new(Mutex::new(())));
    let (top, mut volume) = (folder.path(), Volume::new(folder.path()));
    Log::of(&top.join("brick-1")).begin();
    volume.gate = Some((0, gate.clone()));
    let settings = Settings::new(Primary::Bricks(Vec::new()), "/mirror", top.join("state"));
    let (state, mirror) = (StateFolder::new(&settings.state), Directory::new(top.join("mirror")));
    let mut worker = Worker::between(settings, Arc::new(volume), Arc::new(mirror)).unwrap();
    std::thread::scope(|scope| {
        let closed = gate.lock().unwrap();
        let run = scope.spawn(|| worker.run_once());
        let why = eventually(|| state.status().unwrap().paused);
        assert!(why.starts_with("the source has not answered `read_at` for "), "{why}");
        drop(closed);
        assert_eq!(run.join().unwrap().unwrap().parked, 0);
    });
    eventually(|| state.status().unwrap().paused.is_none().then_some(()));
    assert_eq!(std::fs::read(top.join("mirror/first")).unwrap(), b"first");
}
