use std::sync::Arc;

use bricklog::engine::{Batch, Ordered, Touch, Touched, View};
use bricklog::format::{Change, Entry, Fop, Meta, Place, ROOT_GFID, Record};
use bricklog::journal::Origin;
use uuid::Uuid;

use crate::model::{self, Tree};
use crate::support::for_seeds;

#[test]
fn a_plan_takes_a_tree_where_the_records_do() {
    for_seeds(3000, |rng| {
        let records = model::history(rng.usize(10..300), |below| rng.usize(..below));
        let (mut tree, mut rest, longest) = (Tree::default(), &records[..], rng.usize(1..120));
        while let Some(window) = rest.split_off(..rng.usize(1..=longest).min(rest.len()).max(1)) {
            assert!(model::check_window(&mut tree, window) <= window.len());
        }
    });
}

#[test]
fn a_shuffled_history_loses_no_inode_that_it_never_removes() {
    for_seeds(2000, |rng| {
        let mut records = model::history(80, |below| rng.usize(..below));
        let is_kept = |record: &Record<'_>| {
            !matches!(record.change.fop(), Some(Fop::UNLINK | Fop::RMDIR | Fop::RENAME))
        };
        rng.shuffle(&mut records);
        let all = Ordered::new(model::batch(&records));
        assert_eq!(all.waves().concat().len(), all.len());
        records.retain(is_kept);
        let entries = records.iter().filter(|it| matches!(it.change, Change::Entry(_)));
        let plan = Ordered::new(model::batch(&records));
        let planned = plan.iter().map(|operation| operation.record);
        assert!(planned.filter(|it| matches!(it.change, Change::Entry(_))).eq(entries.copied()));
    });
}

/// Steps such as `create 1 a; rename 1 a 2/b`: an inode's number, and names in the root or in the
/// directory of that number. `@1` before a step makes it brick 1's.
fn batch_of(script: &str) -> Batch {
    let mut batch = Batch::default();
    let inode = |number: &str| Uuid::from_u128(100 + number.parse::<u128>().unwrap());
    for step in script.split("; ") {
        let mut words: Vec<&str> = step.split(' ').collect();
        let brick = if step.starts_with('@') { words.remove(0)[1..].parse().unwrap() } else { 0 };
        let place = |at: usize| match words[at].split_once('/') {
            Some((parent, name)) => Place::new(inode(parent), name.as_bytes()),
            None => Place::new(ROOT_GFID, words[at].as_bytes()),
        };
        let change = match words[0] {
            "data" => Change::Data,
            "meta" => Change::Meta(Meta { fop: None, stat: None }),
            "create" => Change::Entry(Entry::Create { place: place(2), ownership: None }),
            "mknod" => Change::Entry(Entry::Mknod { place: place(2), ownership: None }),
            "mkdir" => Change::Entry(Entry::Mkdir { place: place(2), ownership: None }),
            "link" => Change::Entry(Entry::Link { place: place(2) }),
            "unlink" => Change::Entry(Entry::Unlink { place: place(2), path: None }),
            "rmdir" => Change::Entry(Entry::Rmdir { place: place(2), path: None }),
            _ => Change::Entry(Entry::Rename { from: place(2), to: place(3) }),
        };
        let record = Record { offset: 0, gfid: inode(words[1]), change };
        batch.push(&Arc::new(Origin::new(brick, "script")), &record);
    }
    batch
}

fn net(script: &str) -> String {
    let number = |gfid: Uuid| gfid.as_u128() - 100;
    let plan = Ordered::new(batch_of(script));
    let steps = plan.iter().map(|operation| {
        let Record { gfid, change, .. } = operation.record;
        let Change::Entry(entry) = change else {
            return format!("{} {}", change.kind().name(), number(gfid));
        };
        let places =
            [entry.place()].into_iter().chain(entry.new_place()).map(|it| match it.parent {
                ROOT_GFID => format!(" {}", it.name),
                parent => format!(" {}/{}", number(parent), it.name),
            });
        let fop = entry.fop().to_string().to_lowercase();
        format!("{fop} {}{}", number(gfid), places.collect::<String>())
    });
    steps.collect::<Vec<_>>().join("; ")
}

#[test]
fn work_follows_the_net_change() {
    for (script, expected) in [
        ("create 1 a; data 1; meta 1; unlink 1 a", ""),
        ("mkdir 1 d; create 2 1/f; data 2; rename 2 1/f 1/g; unlink 2 1/g; rmdir 1 d", ""),
        ("link 1 b; unlink 1 b", ""),
        ("data 1; meta 1; data 1; meta 1; link 1 b", "link 1 b; data 1; meta 1"),
        ("data 1; unlink 1 a", "unlink 1 a; data 1"),
        ("create 1 a; link 1 b; data 1; unlink 1 a", "create 1 b; data 1"),
        ("mkdir 1 d; create 2 1/t; rename 2 1/t 1/a", "mkdir 1 d; create 2 1/a"),
        (
            "create 1 t; data 1; rename 1 t a; create 2 u; data 2; rename 2 u a",
            "create 2 u; rename 2 u a; data 2",
        ),
        ("create 1 t; data 1; rename 1 t a; unlink 1 a", "create 1 t; rename 1 t a; unlink 1 a"),
    ] {
        assert_eq!(net(script), expected, "{script}");
    }
}

#[test]
fn contradictions_pass_through_in_order() {
    for script in [
        // A failed rmdir, a healed hard link, a healed removal, a false and a repeated UNLINK.
        "rmdir 1 d; mkdir 1 d",
        "create 1 a; mknod 1 b; unlink 1 a; data 1",
        "mkdir 1 d; create 2 1/f; rmdir 1 d",
        "create 1 a; unlink 1 a; rename 1 a b; data 1",
        "create 1 a; unlink 1 a; unlink 1 a; data 1",
        "create 1 a; create 2 a; unlink 2 a; data 1; data 2",
        "create 1 a; unlink 1 b; unlink 1 a; data 1",
    ] {
        assert_eq!(net(script), script);
    }
    assert_eq!(net("rmdir 1 d; mkdir 1 d; create 2 t; unlink 2 t"), "rmdir 1 d; mkdir 1 d");
}

#[test]
fn what_bricks_logged_alike_comes_once() {
    let twice = "@0 rename 1 a b; @0 rename 1 b a; @0 rename 1 a b; @0 data 1; \
                 @1 rename 1 a b; @1 rename 1 b a; @1 rename 1 a b; @1 data 1; @1 link 1 c";
    assert_eq!(net(twice), "rename 1 a b; rename 1 b a; rename 1 a b; link 1 c; data 1");
}

#[test]
fn one_brick_cannot_prove_that_another_bricks_file_was_replaced() {
    let script = "@1 create 1 a; @1 data 1; @0 create 2 t; @0 rename 2 t a";
    assert_eq!(net(script), "create 1 a; create 2 t; rename 2 t a; data 1");
}

#[test]
fn touched_keeps_what_folds_away() {
    let touched = Touched::new(batch_of("create 1 a; data 1; unlink 1 a; create 2 a; meta 3"));
    let items = touched.iter().map(|touch| match touch {
        Touch::Name { place, .. } => place.name.to_string(),
        Touch::Inode { gfid, names, data, meta, .. } => {
            format!("{} {names} {data} {meta}", gfid.as_u128())
        }
        _ => unreachable!(),
    });
    let expected = [
        "a",
        "101 true true false",
        "1 false false true",
        "102 true false false",
        "103 false false true",
    ];
    assert_eq!(items.collect::<Vec<_>>(), expected);
}
