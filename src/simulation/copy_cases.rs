//! Stories in which the mirror could give up a good copy.

use crate::mirror::Kind;

use super::common::scratch;
use super::stories::{name, settled_with};
use super::tree::TOP;
use super::world::{HOLDING, State};

#[test]
fn a_copy_that_cannot_be_read_is_not_replaced_by_one_that_lacks_its_metadata() {
    let folder = scratch();
    let mut simulation = settled_with(folder.path(), 1, |_| ());
    (simulation.worker, simulation.settings.tuning.long_copy_bytes) = (None, u64::MAX);
    let id = simulation.make_large(&name(TOP, "file"));
    simulation.change(|volume| volume.chown(id, 7));
    simulation.settle().unwrap();
    let copy = |state: &State| state.mirror.flatten().remove("/file").unwrap();
    let before = copy(&simulation.world.state());

    simulation.world.state().unreadable = Some(id);
    simulation.world.state().cursed = Some(id);
    simulation.change(|volume| volume.overwrite(id, b"old".into()));
    for _ in 0..10 {
        simulation.roll_and_step();
        assert_eq!(copy(&simulation.world.state()).file.attributes.uid, 7);
    }
    simulation.settle().unwrap();
    assert_ne!(copy(&simulation.world.state()).id, before.id, "it is replaced once it can be");
}

#[test]
fn a_file_that_tells_no_names_keeps_its_copy_while_its_new_name_fails() {
    for is_answered in [true, false] {
        let folder = scratch();
        let mut simulation = settled_with(folder.path(), 1, |it| it.volume.has_claims = false);
        let (old, new) = (name(TOP, "old"), name(TOP, "new"));
        let id = simulation.make(Kind::Symlink, &old);
        let directory = simulation.make(Kind::Directory, &new);
        simulation.settle().unwrap();

        match is_answered {
            true => simulation.world.state().cursed = Some(directory),
            false => simulation.world.state().unanswered = Some(new.clone()),
        }
        simulation.change(|volume| volume.remove(&new, false));
        simulation.change(|volume| volume.rename(id, &old, &new));
        for _ in 0..60 {
            simulation.roll_and_step();
        }
        assert_eq!(simulation.world.state().mirror.children(HOLDING).count(), 1);
        simulation.world.state().unanswered = None;
        let changes = simulation.changes_during(|it| it.settle().unwrap());
        assert!(changes.contains(&"rename Holding/* Tree/new".into()), "{changes:?}");
    }
}
