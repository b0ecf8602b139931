//! Stories about the volume code alone, with a change between any two of its calls to the bricks.

use std::io;

use crate::backends::GlusterSource;
use crate::format::ROOT_GFID;
use crate::mirror::{Answer, Dirent, Kind, Node, Source};
use fastrand::Rng;
use uuid::Uuid;

use super::copies::Migration;
use super::tree::TOP;
use super::volume::{Volume, is_sharded, shard};
use super::world::{State, World, data_of};

const DATA: &[u8] = b"old";

/// A volume with one file, `/a`, on its last set.
struct OneFile {
    world: World,
    source: GlusterSource,
    id: u128,
}

impl OneFile {
    fn new(sets: usize, replicas: usize, has_shards: bool) -> Self {
        let (world, mut volume) =
            (World::new(Rng::with_seed(1), None), Volume::new(sets, replicas));
        let id = if has_shards { 1005 } else { 1003 };
        assert_eq!(is_sharded(id), has_shards);
        volume.ticks = id;
        volume.make(Kind::File, &(TOP, "a".into()), &mut Rng::with_seed(1));
        volume.overwrite(id, DATA.into());
        let last = volume.bricks.last().unwrap().set;
        volume.homes.values_mut().for_each(|home| *home = last);
        world.state().volume = volume;
        OneFile { source: world.open_volume(), world, id }
    }

    fn node(&self) -> Node {
        Node { gfid: Uuid::from_u128(self.id), kind: Kind::File }
    }

    fn lookup(&self) -> io::Result<Answer> {
        self.source.lookup(&Dirent::new(ROOT_GFID, "a"), &|_| None)
    }

    /// The mode and the bytes, read as a destination reads them.
    fn read(&self) -> io::Result<(u32, Vec<u8>)> {
        let inode = self.source.open(self.node(), &|_| None)?.expect("it is taken for gone");
        Ok((inode.attributes.mode, data_of(&inode.body)?))
    }

    fn change(&self, change: impl FnOnce(&mut Volume)) {
        let volume = &mut self.world.state().volume;
        volume.ticks += 1;
        change(volume);
    }
}

/// Runs `check` once for each of its calls to a brick, with `event` just before that call.
fn before_each_call(
    start: impl Fn() -> OneFile,
    event: impl Fn(&mut State, u128) + Clone + Send + 'static,
    mut check: impl FnMut(&OneFile),
) {
    for calls in 0.. {
        let (file, event) = (start(), event.clone());
        let id = file.id;
        file.world.state().scripted = Some((calls, Box::new(move |state| event(state, id))));
        check(&file);
        if file.world.state().scripted.is_some() {
            return assert!(calls > 1);
        }
    }
}

#[test]
fn a_file_that_moves_to_a_set_that_was_already_asked_is_not_taken_for_gone() {
    for replicas in [1, 3] {
        let start = || OneFile::new(2, replicas, false);
        let moves = |state: &mut State, id| state.volume.set_migration(id, 0, None);
        before_each_call(start, moves, |file| {
            assert_eq!(file.lookup().unwrap(), Answer::Present(file.node()));
            assert!(file.source.claims(file.node().gfid).unwrap().is_some());
            let names = file.source.list(ROOT_GFID, &|_| None).unwrap().unwrap();
            assert!(names.contains(&"a".into()));
        });
    }
}

#[test]
fn a_set_that_goes_down_proves_no_absence() {
    let goes_down = |state: &mut State, id| state.down_set = Some(state.volume.homes[&id]);
    before_each_call(
        || OneFile::new(2, 3, false),
        goes_down,
        |file| {
            assert!(!matches!(file.lookup(), Ok(Answer::Absent | Answer::NoParent)));
            assert!(!matches!(file.source.claims(file.node().gfid), Ok(None)));
        },
    );
}

#[test]
fn the_mounts_denial_proves_no_absence() {
    for replicas in [1, 3] {
        let file = OneFile::new(2, replicas, false);
        // The bricks give EIO for this name, and the mount ENOENT.
        file.world.state().unanswered = Some((TOP, "a".into()));
        assert_eq!(file.lookup().unwrap_err().raw_os_error(), Some(5));
    }
}

#[test]
fn a_name_that_moves_to_a_new_set_is_absent_only_until_the_probe_that_must_follow() {
    let file = OneFile::new(1, 1, false);
    file.change(|volume| {
        let set = volume.add_set();
        volume.set_migration(file.id, set, None);
    });
    assert_eq!(file.lookup().unwrap(), Answer::Absent);
    assert_eq!(file.source.probe().unwrap_err().to_string(), "the volume's bricks have changed");
}

#[test]
fn a_replica_that_has_missed_changes_is_not_believed() {
    for stale in 0..3 {
        let file = OneFile::new(1, 3, false);
        file.change(|volume| volume.fall_behind(stale));
        // The size and the mtime stay the same, so only the blame tells the copies apart.
        file.change(|volume| volume.overwrite(file.id, b"new".into()));
        assert_eq!(file.read().unwrap().1, b"new");
        file.change(|volume| volume.tree.remove(&(TOP, "a".into())).unwrap());
        assert_eq!(file.lookup().unwrap(), Answer::Absent);
        assert_eq!(file.source.claims(file.node().gfid).unwrap(), None);
    }
}

#[test]
fn a_new_file_that_one_replica_lacks_while_another_is_silent_is_not_taken_for_gone() {
    let mut file = OneFile::new(1, 3, false);
    let (folder, id) = (file.id + 2, file.id + 3);
    file.change(|volume| volume.fall_behind(0));
    file.change(|volume| volume.make(Kind::Directory, &(TOP, "b".into()), &mut Rng::with_seed(1)));
    file.change(|volume| volume.make(Kind::File, &(folder, "c".into()), &mut Rng::with_seed(1)));
    // Its name cannot be looked up without a hint, so that does not settle it either.
    file.change(|volume| _ = volume.lost_handles.insert(folder));
    file.change(|volume| volume.bricks[1].is_cut_off = true);
    file.source = file.world.open_volume();
    let claims = file.source.claims(Uuid::from_u128(id)).unwrap();
    assert_eq!(claims, Some(vec![Dirent::new(Uuid::from_u128(folder), "c")]));
}

#[test]
fn a_copy_that_a_migration_touches_before_or_during_the_read_does_not_count() {
    for (replicas, number) in [(1, None), (3, None), (1, Some(0)), (1, Some(1)), (3, Some(2))] {
        let from = replicas;
        let stages = [
            Some(Migration::Copying { to: 0 }),
            Some(Migration::Switched { from }),
            Some(Migration::LeftLink { from }),
            None,
        ];
        for stage in stages {
            let migrates = move |state: &mut State, id| {
                state.volume.set_migration(shard(id, number.unwrap_or(0)), 0, stage)
            };
            let mut refusals = 0;
            let start = || OneFile::new(2, replicas, number.is_some());
            before_each_call(start, migrates, |file| {
                let read = file.read().inspect_err(|_| refusals += 1).or_else(|_| file.read());
                assert_eq!(read.unwrap(), (0, DATA.into()), "{stage:?} of shard {number:?}");
            });
            assert!(refusals > 0, "{stage:?} of shard {number:?}");
        }
    }
}

/// A volume of three replicas, of which the first has a clock that is 30 s ahead.
fn with_a_fast_clock() -> (OneFile, std::path::PathBuf) {
    let file = OneFile::new(1, 3, false);
    file.change(|volume| volume.bricks[0].clock_lead_seconds = 30);
    file.source.probe().unwrap();
    let brick = file.world.state().volume.bricks[0].name();
    assert_eq!(file.source.condition(&brick).clock_lead, 31);
    (file, brick)
}

#[test]
fn a_host_that_goes_away_keeps_its_clock_lead_and_has_an_outage() {
    let (file, brick) = with_a_fast_clock();
    file.change(|volume| volume.bricks[0].is_cut_off = true);
    // The other two replicas are enough.
    file.source.probe().unwrap();
    assert_eq!(file.read().unwrap().1, DATA);
    let condition = file.source.condition(&brick);
    assert_eq!((condition.clock_lead, condition.outage.is_some()), (31, true));
    // A source that is opened now cannot know the lead. The outage says that its 0 means nothing.
    assert!(file.world.open_volume().condition(&brick).outage.is_some());

    file.source.watch(|lost| Some(lost.first()?.into()));
    assert_eq!(file.source.probe().unwrap_err().to_string(), "host0:/ is back");
}

#[test]
fn a_second_host_that_goes_away_fails_the_probe_and_proves_no_absence() {
    let file = OneFile::new(1, 3, false);
    file.change(|volume| volume.fall_behind(2));
    file.change(|volume| volume.make(Kind::File, &(TOP, "b".into()), &mut Rng::with_seed(1)));
    file.change(|volume| volume.bricks[..2].iter_mut().for_each(|it| it.is_cut_off = true));
    assert!(file.source.lookup(&Dirent::new(ROOT_GFID, "b"), &|_| None).is_err());
    assert!(file.source.probe().unwrap_err().to_string().contains("out of reach"));
}

#[test]
fn a_replica_that_is_always_late_has_its_clock_checked_and_is_asked_when_it_is_needed() {
    let file = OneFile::new(1, 3, false);
    let brick = file.world.state().volume.bricks[0].name();
    file.change(|volume| volume.bricks[0].is_slow = true);
    file.source.probe().unwrap();
    file.change(|volume| volume.bricks[0].clock_lead_seconds = 30);
    (0..60).for_each(|_| file.source.probe().unwrap());
    assert_eq!(file.source.condition(&brick).clock_lead, 31);

    file.change(|volume| volume.bricks[1].is_cut_off = true);
    assert_eq!(file.lookup().unwrap(), Answer::Present(file.node()));
    assert_eq!(file.read().unwrap().1, DATA);
}

#[test]
fn a_reply_that_takes_longer_than_the_clock_lead_does_not_erase_it() {
    let (file, brick) = with_a_fast_clock();
    file.change(|volume| volume.bricks[0].probe_delay_seconds = 40);
    file.source.probe().unwrap();
    assert_eq!(file.source.condition(&brick).clock_lead, 31);

    file.change(|volume| volume.bricks[0].probe_delay_seconds = 0);
    file.change(|volume| volume.bricks[0].clock_lead_seconds = 0);
    file.source.probe().unwrap();
    assert_eq!(file.source.condition(&brick).clock_lead, 0);
}
