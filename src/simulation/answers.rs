//! The volume code's answers on their own, against the model's tree.
//!
//! The mirror recovers from many a wrong answer at the next record, so convergence would hide them.

use std::io;

use crate::backends::GlusterSource;
use crate::mirror::{Answer, Dirent, Kind, Node, Source};
use fastrand::Rng;
use uuid::Uuid;

use super::tree::Tree;
use super::world::{Odds, World, data_of};
use crate::simulation::common::for_seeds;

/// A volume whose replicas have fallen behind at different times.
fn aged_world(rng: &mut Rng) -> World {
    let world = World::new(rng.fork(), None);
    let mut state = world.state();
    state.volume.has_claims = rng.u8(..4) > 0;
    for _ in 0..rng.usize(20..120) {
        state.volume.operate(rng);
        match rng.u8(..40) {
            0 => state.volume.lose_replica(rng.bool(), rng),
            1..8 => {
                let number = rng.usize(..state.volume.bricks.len());
                state.volume.roll(number, false, rng);
            }
            _ => {}
        }
    }
    drop(state);
    world
}

/// Asks about every name and inode of `tree`, and says of each answer whether it fits the tree.
fn ask_all(source: &GlusterSource, tree: &Tree) -> Vec<(String, io::Result<bool>)> {
    let node = |id: u128| Node { gfid: Uuid::from_u128(id), kind: tree.files[&id].kind };
    let hints = |gfid: Uuid| {
        let (parent, name) = tree.names_of(gfid.as_u128()).next()?;
        Some(Dirent::new(Uuid::from_u128(*parent), name.clone()))
    };
    let mut answers = Vec::new();
    for (&id, file) in &tree.files {
        let gfid = Uuid::from_u128(id);
        // One that cannot be opened is tried again, so `None` does no harm.
        let is_same = source.open(node(id), &hints).and_then(|inode| {
            let Some(inode) = inode else { return Ok(true) };
            Ok(inode.attributes == file.attributes && data_of(&inode.body)? == file.data)
        });
        answers.push((format!("open {id}"), is_same));
        if file.kind != Kind::Directory {
            answers.push((format!("claims {id}"), source.claims(gfid).map(|it| it.is_some())));
            continue;
        }
        let has_all = |names: Vec<_>| tree.children(id).all(|(name, _)| names.contains(&name.1));
        let listed = source.list(gfid, &hints).map(|names| names.is_some_and(has_all));
        answers.push((format!("list {id}"), listed));
        for name in ["a", "b", "c"] {
            let expected = tree.names.get(&(id, name.into())).map(|&id| node(id));
            let answer = source.lookup(&Dirent::new(gfid, name), &hints);
            let is_right = answer.map(|it| it == expected.map_or(Answer::Absent, Answer::Present));
            answers.push((format!("lookup {id}/{name}"), is_right));
        }
    }
    answers
}

#[test]
fn with_stale_replicas_and_failing_disks_an_answer_is_right_or_an_error() {
    for_seeds(100, |rng| {
        let world = aged_world(rng);
        let (source, tree) = (world.open_volume(), world.state().volume.tree.clone());
        for errno in [0, 1000, 3000] {
            world.state().odds = Odds { errno, ..Odds::default() };
            for (question, is_right) in ask_all(&source, &tree) {
                // While no disk fails, only a file that a stale replica still has can be in doubt.
                let may_fail = errno > 0 || question.starts_with("open");
                let story = || world.state().volume.story.join("\n");
                assert!(is_right.unwrap_or(may_fail), "{}\n{question} at odds {errno}", story());
            }
        }
    });
}

#[test]
fn the_same_seed_gives_the_same_answers() {
    for_seeds(10, |rng| {
        let run = |mut rng: Rng| {
            let world = aged_world(&mut rng);
            let (source, tree) = (world.open_volume(), world.state().volume.tree.clone());
            world.state().odds = Odds { operation: 200, errno: 200, ..Odds::default() };
            let answers = format!("{:?}", ask_all(&source, &tree));
            (answers, world.state().volume.story.clone())
        };
        assert_eq!(run(rng.clone()), run(rng.clone()));
    });
}
