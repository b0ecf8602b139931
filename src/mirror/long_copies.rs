//! Copying large files in the background, so that they do not hold up later batches.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use uuid::Uuid;

use super::ends::Ends;
use super::model::{Dirent, Transferred};
use super::original::open;
use super::rules::Rules;
use super::runtime::{Background, CopyResult};
use super::transfer::Transfer;
use crate::engine::Stop;
use crate::format::htime::USUAL_ROLLOVER_SECONDS;

/// With this many long copies unfinished, no new work is taken on.
const MAX_LONG_COPIES: usize = 4096;
const MAX_THREADS: usize = 16;
/// After this long without a write, a file has a version.
const SETTLING: Duration = Duration::from_millis(120);

pub(crate) struct LongCopies {
    /// For each file that is being copied, the names that it cannot get until then.
    running: HashMap<Uuid, BTreeSet<Dirent>>,
    ended: Vec<CopyResult>,
    /// When each file may be copied again. A copy that fails does not count.
    next_turns_ms: HashMap<Uuid, u64>,
    /// Whether files wait for their turns. A single run has no use for that.
    pub is_paced: bool,
    background: Box<dyn Background>,
    shared: Arc<(Ends, Rules, Stop)>,
}

impl LongCopies {
    pub(super) fn new(ends: &Ends, rules: &Rules) -> Self {
        LongCopies {
            running: HashMap::new(),
            ended: Vec::new(),
            next_turns_ms: HashMap::new(),
            is_paced: true,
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

    /// When a file's next copy may begin, if not now: a rollover after its last one did.
    pub(super) fn next_turn_ms(&self, gfid: Uuid) -> Option<u64> {
        let (_, rules, _) = &*self.shared;
        let turn_ms = self.next_turns_ms.get(&gfid).copied();
        turn_ms.filter(|&turn_ms| self.is_paced && turn_ms > rules.runtime.now_ms())
    }

    pub(super) fn start(&mut self, transfer: Transfer) {
        let (shared, node) = (self.shared.clone(), transfer.node);
        let (ends, rules, _) = &*shared;
        let rollover =
            ends.source.log_settings().map_or(USUAL_ROLLOVER_SECONDS, |it| it.rollover_seconds);
        let pause = Duration::from_secs(rollover).min(rules.tuning.backoff.longest);
        self.next_turns_ms
            .insert(node.gfid, rules.runtime.now_ms().saturating_add(pause.as_millis() as u64));
        self.start_job(node.gfid, move || {
            let (ends, rules, cancel) = &*shared;
            let open = || open(rules, node.kind, cancel, || ends.source.open(node, &|_| None));
            let mut inode = open()?;
            // What is copied without a version has to be read again after the rollover.
            if inode.body.version().is_none() {
                rules.runtime.sleep(SETTLING);
                inode = open()?;
            }
            transfer.run(&*ends.destination, &mut inode, rules)
        });
    }

    pub(super) fn start_job(
        &mut self,
        gfid: Uuid,
        job: impl FnOnce() -> io::Result<Transferred> + Send + 'static,
    ) {
        debug_assert!(self.has(gfid), "a long copy starts unreserved");
        self.background.start(Box::new(move || {
            // Without a result the file would be waited for for ever.
            let result = catch_unwind(AssertUnwindSafe(job));
            (gfid, result.unwrap_or_else(|_| Err(io::Error::other("the copy panicked"))))
        }));
    }

    /// The copies that have ended, each with the names that wait for it.
    pub(super) fn take_ended(&mut self) -> Vec<(CopyResult, BTreeSet<Dirent>)> {
        if !self.is_empty() {
            self.wait(Duration::ZERO);
        }
        if !self.ended.is_empty() {
            let now_ms = self.shared.1.runtime.now_ms();
            self.next_turns_ms.retain(|_, turn_ms| *turn_ms > now_ms);
        }
        let with_names = |result: CopyResult| {
            if result.1.is_err() {
                self.next_turns_ms.remove(&result.0);
            }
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
