//! What a commit holds, and when one is made.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use uuid::Uuid;

use super::database::MAX_CHANGED_ROWS;
use super::{Store, StoreError};
use crate::format::ROOT_GFID;
use crate::mirror::model::{Dirent, Indexed, Kind};
use crate::mirror::pending::{Demand, Needs, Task};

const TREE: Uuid = Uuid::from_u128(100);

fn open(folder: &Path) -> Store {
    Store::open(&folder.join("index"), false).unwrap()
}

fn put(store: &mut Store, parent: Uuid, gfid: Uuid, kind: Kind) {
    store.set_record(gfid, Indexed { kind, stamp: gfid.into(), version: None }).unwrap();
    store.add_name(&Dirent::new(parent, gfid.to_string()), gfid).unwrap();
}

/// It has many times the rows that may be changed between two commits.
fn with_a_large_tree(folder: &Path) -> Store {
    let mut store = open(folder);
    put(&mut store, ROOT_GFID, TREE, Kind::Directory);
    for directory in (1..=40).map(|number| number * 1000) {
        put(&mut store, TREE, Uuid::from_u128(directory), Kind::Directory);
        for file in (1..=50).map(|number| Uuid::from_u128(directory + number)) {
            put(&mut store, Uuid::from_u128(directory), file, Kind::File);
        }
    }
    store.commit().unwrap();
    store
}

fn inodes(store: &Store) -> usize {
    store.inodes_after(Uuid::nil(), usize::MAX).unwrap().len()
}

#[test]
fn a_large_tree_is_forgotten_in_bounded_commits() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = with_a_large_tree(folder.path());
    store.forget(TREE).unwrap();
    assert!(store.changed_rows() < 2 * MAX_CHANGED_ROWS, "{}", store.changed_rows());
    assert_eq!(inodes(&store), 0);
}

#[test]
fn a_tree_that_was_half_forgotten_at_a_crash_is_then_forgotten_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = with_a_large_tree(folder.path());
    let (all, flushes) = (inodes(&store), Arc::new(AtomicUsize::new(0)));
    store.flush_before_commits(Arc::new(move || match flushes.fetch_add(1, Ordering::Relaxed) {
        0 => Ok(()),
        _ => Err(io::Error::other("the power is cut")),
    }));
    assert!(matches!(store.forget(TREE), Err(StoreError::Flush(_))));
    drop(store);

    let mut store = open(folder.path());
    assert!((1..all).contains(&inodes(&store)));
    store.finish_forgetting().unwrap();
    assert_eq!(inodes(&store), 0);
}

#[test]
fn nothing_is_committed_after_a_failed_flush() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path());
    store.flush_before_commits(Arc::new(|| Err(io::Error::other("the disk has failed"))));
    put(&mut store, ROOT_GFID, TREE, Kind::Directory);
    assert!(matches!(store.commit(), Err(StoreError::Flush(_))));
    drop(store);
    assert_eq!(inodes(&open(folder.path())), 0);
}

#[test]
fn what_was_asked_of_a_running_task_survives_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path());
    for task in [Task::Inode(TREE), Task::Listing(TREE), Task::Comparison] {
        store.pending.add(task.clone(), Demand::since(Needs::Metadata, 10));
        store.pending.start(&task);
        store.pending.add(task, Demand::since(Needs::Content, 20));
    }
    store.pending.compare_from(TREE);
    store.commit().unwrap();
    drop(store);

    let pending = open(folder.path()).pending;
    let entry = |task| pending.get(&task).unwrap();
    assert_eq!(entry(Task::Inode(TREE)).demand, Demand::since(Needs::Content, 10));
    assert_eq!(entry(Task::Listing(TREE)).demand, Demand::since(Needs::ALL_NAMES, 0));
    assert_eq!(entry(Task::Comparison).next, Some(Demand::since(Needs::EVERYTHING, 20)));
    assert_eq!(pending.compared_to(), TREE);
}
