//! The real stream of events, from the model volume into a real file, through crashes.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use crate::backends::{JsonlFile, Target};
use crate::events::{Event, Outlet, Receipt, Resumed};
use crate::mirror::Kind;
use crate::worker::{Primary, Settings, StateFolder, Worker};
use serde_json::Value;

use super::tree::TOP;
use super::volume::Volume;
use super::world::{Odds, World};
use crate::simulation::common::{append, for_seeds, scratch};

/// Fails before, in the middle of or after a batch, and remembers what it was offered.
struct Shaky {
    file: JsonlFile,
    world: World,
    offered: std::sync::Mutex<BTreeSet<Vec<u8>>>,
}

impl Outlet for Shaky {
    fn is_taken(&self) -> io::Result<bool> {
        self.file.is_taken()
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        self.file.resume(last)
    }

    fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt> {
        self.offered.lock().unwrap().extend(events.iter().map(|event| event.json.to_vec()));
        let (count, fails) = {
            let state = &mut *self.world.state();
            (state.rng.usize(..=events.len()), state.odds.operation > 0 && state.rng.bool())
        };
        if fails {
            return self.file.publish(&events[..count]).and(Err(io::Error::other("it broke off")));
        }
        self.file.publish(events)
    }

    fn probe(&self) -> io::Result<()> {
        self.file.probe()
    }
}

fn apply(tree: &mut BTreeSet<String>, event: &Value) {
    let path = event["path"].as_str().unwrap();
    let has_parent =
        |tree: &BTreeSet<String>, path: &str| tree.contains(&path[..path.rfind('/').unwrap()]);
    match (event["type"].as_str().unwrap(), event["fop"].as_str()) {
        ("entry", Some("UNLINK" | "RMDIR")) => assert!(tree.remove(path), "{event}"),
        ("entry", Some("RENAME")) => {
            let new = event["new_path"].as_str().unwrap();
            assert!(tree.contains(path) && has_parent(tree, new), "{event}");
            let is_moved = |it: &String| it == path || it.starts_with(&format!("{path}/"));
            let moved: BTreeSet<_>;
            (moved, *tree) = std::mem::take(tree).into_iter().partition(is_moved);
            tree.extend(moved.iter().map(|it| it.replacen(path, new, 1)));
        }
        ("entry", _) => assert!(has_parent(tree, path) && tree.insert(path.into()), "{event}"),
        _ => assert!(path == "/" || path.starts_with('<') || tree.contains(path), "{event}"),
    }
}

#[test]
fn a_brick_that_may_have_come_and_gone_is_one_gap() {
    let (folder, world) = (scratch(), World::new(fastrand::Rng::with_seed(1), None));
    let path = folder.path().join("events");
    let (to, state) = (Target::Jsonl(path.clone()), folder.path().join("state"));
    let settings = Settings::new(Primary::Bricks(Vec::new()), to, state);
    for (changes, gaps) in [(5, 0), (1, 0), (1, 0), (2, 1), (0, 1)] {
        world.state().volume.revision += changes;
        let (source, outlet) = (world.source(), Arc::new(JsonlFile::new(&path)));
        let mut worker = Worker::publishing(settings.clone(), source, outlet).unwrap();
        while worker.step().unwrap() {}
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        assert_eq!(text.matches("may have come and gone").count(), gaps, "{text}");
    }
}

#[test]
fn events_come_once_with_fixed_ids_and_their_paths_rebuild_the_tree() {
    for_seeds(60, |rng| {
        let (folder, world) = (scratch(), World::new(rng.fork(), None));
        world.state().volume = Volume::new(1, 1);
        world.state().volume.rebalances = false;
        world.state().odds = Odds { operation: 200, ..Odds::default() };
        let path = folder.path().join("events");
        let (to, state) = (Target::Jsonl(path.clone()), folder.path().join("state"));
        let mut settings = Settings::new(Primary::Bricks(Vec::new()), to, &state);
        settings.tuning.batch_bytes = rng.usize(..3000);
        let file = JsonlFile::new(&path);
        let outlet = Arc::new(Shaky { file, world: world.clone(), offered: Default::default() });
        let start = || Worker::publishing(settings.clone(), world.source(), outlet.clone());
        for _ in 0..12 {
            for _ in 0..rng.u8(..4) {
                (0..rng.u8(..20)).for_each(|_| world.state().operate());
                world.state().volume.roll(0, false, rng);
            }
            let mut worker = start().unwrap();
            (0..rng.u8(..3)).for_each(|_| drop(worker.step()));
            append(&path, &b"{\"torn"[..rng.usize(..3) * 3]);
        }
        world.state().odds = Odds::default();
        world.state().volume.roll(0, false, rng);
        let (mut worker, time) = (start().unwrap(), world.state().volume.clock);
        while worker.step().unwrap() {}
        assert!(StateFolder::new(state).status().unwrap().obstacles(time).is_empty());

        let (text, mut tree) =
            (std::fs::read_to_string(path).unwrap(), BTreeSet::from([String::new()]));
        for (number, line) in (1..).zip(text.lines()) {
            let event: Value = serde_json::from_str(line).unwrap();
            assert!(event["id"].as_str().unwrap().ends_with(&format!("-{number}")), "{line}");
            apply(&mut tree, &event);
        }
        assert_eq!(*outlet.offered.lock().unwrap(), text.lines().map(Into::into).collect());
        assert_eq!(tree, world.state().volume.tree.flatten().into_keys().collect());
    });
}

#[test]
fn a_stream_from_now_takes_no_history_from_a_replica_that_was_out_of_reach_at_its_start() {
    let (folder, rng) = (scratch(), &mut fastrand::Rng::with_seed(1));
    let (world, path) = (World::new(rng.fork(), None), folder.path().join("events"));
    world.state().volume = Volume::new(1, 3);
    let (to, state) = (Target::Jsonl(path.clone()), folder.path().join("state"));
    let mut settings = Settings::new(Primary::Bricks(Vec::new()), to, state);
    (settings.from_now, settings.runtime) = (true, Arc::new(world.clone()));
    let mut make = |name: &str| {
        let volume = &mut world.state().volume;
        volume.ticks += 1;
        volume.make(Kind::Directory, &(TOP, name.into()), rng);
        (0..3).for_each(|brick| volume.roll(brick, false, rng));
    };
    let publish = || {
        let outlet = Arc::new(JsonlFile::new(&path));
        let mut worker = Worker::publishing(settings.clone(), world.source(), outlet).unwrap();
        while worker.step().unwrap() {}
        std::fs::read_to_string(&path).unwrap()
    };
    ["old-1", "old-2", "old-3"].into_iter().for_each(&mut make);
    world.state().volume.bricks[2].is_cut_off = true;
    assert_eq!(publish(), "");

    world.state().volume.bricks[2].is_cut_off = false;
    make("new");
    let text = publish();
    assert!(text.contains("/new") && !text.contains("/old"), "{text}");
}
