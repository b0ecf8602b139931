//! Copying large files in the background, so that they do not hold up later batches.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use uuid::Uuid;

use super::ends::Ends;
use super::model::Dirent;
use super::rules::Rules;
use super::runtime::{Background, CopyResult};
use super::transfer::{Transfer, open};
use crate::engine::Stop;

/// With this many long copies unfinished, no new work is taken on.
const MAX_LONG_COPIES: usize = 4096;
const MAX_THREADS: usize = 16;

pub(crate) struct LongCopies {
    /// For each file that is being copied, the names that it cannot get until then.
    running: HashMap<Uuid, BTreeSet<Dirent>>,
    ended: Vec<CopyResult>,
    background: Box<dyn Background>,
    shared: Arc<(Ends, Rules, Stop)>,
}

impl LongCopies {
    pub(super) fn new(ends: &Ends, rules: &Rules) -> Self {
        LongCopies {
            running: HashMap::new(),
            ended: Vec::new(),
            background: rules.runtime.background(rules.jobs.get().min(MAX_THREADS)),
            shared: Arc::new((ends.clone(), rules.clone(), Stop::default())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn is_saturated(&self) -> bool {
        self.running.len() >= MAX_LONG_COPIES
    }

    /// Sleeps until a copy ends, or for `time`.
    pub fn wait(&mut self, time: Duration) {
        self.ended.extend(self.background.ended(time));
    }

    pub(super) fn has(&self, gfid: Uuid) -> bool {
        self.running.contains_key(&gfid)
    }

    /// Notes that a file is being copied, or is about to be, and that `names` wait for it.
    pub(super) fn reserve(&mut self, gfid: Uuid, names: impl IntoIterator<Item = Dirent>) {
        self.running.entry(gfid).or_default().extend(names);
    }

    pub(super) fn start(&mut self, transfer: Transfer) {
        debug_assert!(self.has(transfer.node.gfid), "a long copy starts unreserved");
        let shared = self.shared.clone();
        self.background.start(Box::new(move || {
            let (ends, rules, cancel) = &*shared;
            let run = || {
                let mut inode = open(ends, rules, transfer.node, cancel)?;
                transfer.run(&*ends.destination, &mut inode, rules)
            };
            // Without a result the file would be waited for for ever.
            let result = catch_unwind(AssertUnwindSafe(run))
                .unwrap_or_else(|_| Err(io::Error::other("the copy panicked")));
            (transfer.node.gfid, result)
        }));
    }

    /// The copies that have ended, each with the names that wait for it.
    pub(super) fn take_ended(&mut self) -> Vec<(CopyResult, BTreeSet<Dirent>)> {
        if !self.is_empty() {
            self.wait(Duration::ZERO);
        }
        let with_names = |result: CopyResult| {
            let names = self.running.remove(&result.0).unwrap_or_default();
            (result, names)
        };
        self.ended.drain(..).map(with_names).collect()
    }
}

impl Drop for LongCopies {
    fn drop(&mut self) {
        let (.., cancel) = &*self.shared;
        cancel.request();
    }
}
