//! Any valid history folds to one with the same result, and any other folds without a panic.
#![no_main]

#[path = "../../tests/offline/model.rs"]
mod model;

use bricklog::engine::{Ordered, View};
use bricklog_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[start, length], choices)) = data.split_first_chunk() else { return };
    let mut bytes = choices.iter().map(|&byte| usize::from(byte));
    let mut records = model::history(choices.len() / 4, |below| bytes.next().unwrap_or(0) % below);
    let (before, after) = records.split_at(usize::from(start).min(records.len()));
    let mut tree = model::Tree::default();
    for window in [before].into_iter().chain(after.chunks(1 + usize::from(length))) {
        model::check_window(&mut tree, window);
    }

    for (at, &other) in choices.iter().enumerate().take(records.len()).step_by(3) {
        let other = usize::from(other) % records.len();
        records[at] = records[other];
    }
    let plan = Ordered::new(model::batch(&records));
    assert!(plan.len() <= records.len() && plan.waves().concat().len() == plan.len());
});
