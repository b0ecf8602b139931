//! Restoring each checkpoint of a quiet volume, after all that has happened since.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::common::{for_seeds, scratch};
use super::tree::Found;
use super::world::World;
use super::{Errors, Simulation, random_simulation};
use crate::backends::with_undo;
use crate::mirror::undo::{Call, Item, Query, Shape};
use crate::mirror::{Attributes, Kind};

/// For each path: its kind, its content, its metadata, and the first path of its inode.
type Picture = BTreeMap<String, (Kind, Vec<u8>, Attributes, String)>;

fn picture(flat: &BTreeMap<String, Found>) -> Picture {
    let describe = |(path, Found { id, file, .. }): (&String, &Found)| {
        let first = flat.iter().find(|(_, it)| it.id == *id).unwrap().0.clone();
        (path.clone(), (file.kind, file.data.clone(), file.attributes.clone(), first))
    };
    flat.iter().map(describe).collect()
}

fn restore(world: &World, time: u64) -> Result<Picture, String> {
    let (mirror, mut items) = (with_undo(Arc::new(world.clone())), Vec::new());
    let query =
        Query::At { time_ms: time * 1000 + 1, now_ms: u64::MAX, paths: vec![], with_content: true };
    mirror.undo(Call::Ask(query)).unwrap();
    while let more @ [_, ..] =
        &mut *mirror.undo(Call::More).and_then(|it| it.items()).map_err(|it| it.to_string())?
    {
        items.extend(more.iter_mut().map(|it| std::mem::replace(it, Item::Note(String::new()))));
    }
    let shown = |path: &[u8]| format!("/{}", path.escape_ascii()).trim_end_matches('/').to_string();
    let (mut all, mut data) = (Picture::new(), Vec::new());
    let write = |data: &mut Vec<u8>, at: u64, bytes: &[u8]| {
        data.resize(data.len().max(at as usize + bytes.len()), 0);
        data[at as usize..][..bytes.len()].copy_from_slice(bytes);
    };
    for item in items {
        match item {
            Item::Directory(path, it) => {
                all.insert(shown(&path), (Kind::Directory, Vec::new(), it.unwrap(), shown(&path)));
            }
            Item::File(_) => data.clear(),
            Item::Data(at, bytes) => write(&mut data, at, &bytes),
            Item::Zeros(range) => write(&mut data, range.start, &vec![0; range.count()]),
            Item::Done(path, version) => {
                let (kind, data) = match version.shape {
                    Shape::File { size } => {
                        data.resize(size as usize, 0);
                        (Kind::File, data.clone())
                    }
                    Shape::Symlink(target) => (Kind::Symlink, target),
                    Shape::Special(device) => (Kind::Special, vec![device as u8]),
                    Shape::Directory => unreachable!(),
                };
                all.insert(shown(&path), (kind, data, version.attributes, shown(&path)));
            }
            Item::Link { path, first } => _ = all.insert(shown(&path), all[&shown(&first)].clone()),
            Item::Problem(path, why) => return Err(format!("{}: {why}", shown(&path))),
            _ => {}
        }
    }
    let first = |inode: &String| all.iter().find(|(_, it)| it.3 == *inode).unwrap().0.clone();
    Ok(all
        .iter()
        .map(|(path, it)| (path.clone(), (it.0, it.1.clone(), it.2.clone(), first(&it.3))))
        .collect())
}

fn check(world: &World, past: &[(u64, Picture)]) -> Result<(), String> {
    let odds = std::mem::take(&mut world.state().odds);
    for (time, then) in past {
        let restored = restore(world, *time).map_err(|why| format!("restoring {time}: {why}"))?;
        if let Some(path) =
            then.keys().chain(restored.keys()).find(|it| then.get(*it) != restored.get(*it))
        {
            return Err(format!(
                "at {time}, {path} was {:?}, not {:?}",
                then.get(path),
                restored.get(path)
            ));
        }
    }
    world.state().odds = odds;
    Ok(())
}

fn run(simulation: &mut Simulation, keep_seconds: u64, rng: &mut Rng) -> Result<(), String> {
    let (world, mut past) = (simulation.world.clone(), Vec::<(u64, Picture)>::new());
    let odds = world.state().odds;
    for _ in 0..4 {
        world.state().odds = odds;
        for _ in 0..rng.usize(3..25) {
            (0..rng.usize(..4)).for_each(|_| simulation.disturb());
            simulation.step()?;
        }
        // Also while the mirror is in no good order.
        for is_settled in [false, true] {
            is_settled.then(|| simulation.settle()).transpose()?;
            let now = world.state().volume.clock;
            past.retain(|(time, _)| time + keep_seconds > now);
            let was_crashed = std::mem::take(&mut world.state().is_crashed);
            check(&world, &past)?;
            world.state().is_crashed = was_crashed;
        }
        let state = &mut *world.state();
        past.push((state.volume.clock, picture(&state.volume.flat)));
        state.volume.story.push(format!("the checkpoint {} is remembered", state.volume.clock));
        state.volume.clock += 2;
    }
    check(&world, &past[past.len() - 1..])
}

#[test]
fn each_checkpoint_of_a_quiet_volume_is_restored_as_it_was() {
    for_seeds(40, |rng| {
        let folder = scratch();
        let errors = if rng.u8(..5) == 0 { Errors::InBursts } else { Errors::Scattered };
        let mut simulation = random_simulation(rng, folder.path(), errors, None);
        let keep_seconds = rng.choice([100, 1_000_000]).unwrap();
        simulation.settings.keep = Some(Duration::from_secs(keep_seconds));
        let mut state = simulation.world.state();
        (state.has_undo, state.copies_links, state.loses_names) = (true, false, false);
        drop(state);
        if let Err(why) = run(&mut simulation, keep_seconds, rng) {
            panic!("{}\n{why}", simulation.world.state().volume.story.join("\n"));
        }
    });
}

#[test]
fn the_mirror_converges_while_it_keeps_only_unaccounted_removals() {
    for_seeds(16, |rng| {
        let folder = scratch();
        let mut simulation = random_simulation(rng, folder.path(), Errors::Scattered, None);
        let mut state = simulation.world.state();
        (state.has_undo, state.copies_links) = (true, false);
        drop(state);
        let result = (0..60).try_for_each(|_| {
            (0..rng.usize(..4)).for_each(|_| simulation.disturb());
            simulation.step()
        });
        if let Err(why) = result.and_then(|()| simulation.settle()) {
            panic!("{}\n{why}", simulation.world.state().volume.story.join("\n"));
        }
    });
}
