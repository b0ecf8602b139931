//! The consumer that keeps a mirror.

use std::sync::Arc;
use std::time::Duration;

use super::checkpoints::{Checkpoints, volume_marks};
use super::gaps;
use super::handover::Handover;
use super::headway::Gauge;
use super::logs::{Intake, Logs};
use super::recovery_point::RecoveryPoint;
use super::redo::Redo;
use super::removals::Removals;
use super::request::Request;
use super::revision::UNSEEN;
use super::session::{Consumer, Report, Session, stored_logs};
use super::settings::Settings;
use super::v1::{MIRRORED_SCOPE, OUTLOOK, REDO, REDO_TASKS, RULES, UNINDEXED_UNTIL};
use crate::backends::Pair;
use crate::engine::{MaybeUnlogged, Mode, Planned, Touch, Touched, View};
use crate::format::Escaped;
use crate::journal::{Finding, Origin};
use crate::mirror::pending::{Cause, Demand, Entry, Group, Marks, Needs, Task};
use crate::mirror::round::{self, Work};
use crate::mirror::store::Store;
use crate::mirror::store::v1::{RESCANNED_AT, UNLOGGED_WORK_AT};
use crate::mirror::undo::{Occasion, Period};
use crate::mirror::{
    Dirent, Ends, Halt, Mirror, Properties, Rules, Scanner, Source, Walker, due, recovery,
};

/// How many times its usual slice a walk may run, after a long batch.
const MAX_WALK_SLICES: u32 = 100;

struct Mirroring {
    mirror: Mirror,
    walker: Walker,
    /// How often to look for what no log tells of.
    rescan: Option<(Duration, Scanner)>,
    is_rescanning: bool,
    redo: Option<Redo>,
    /// Up to this time, copies may have been made that the index lacks.
    unindexed_until: Option<u64>,
    handover: Option<Handover>,
    checkpoints: Checkpoints,
    recovery_point: RecoveryPoint,
    /// How many names and inodes the open walk has looked at.
    walked: u64,
    gauge: Option<Gauge>,
    has_subdir: bool,
    /// Why only part of the work can go on.
    stall: Option<String>,
}

pub(super) fn open(
    settings: &Settings,
    ends: Ends,
    (store, rules): (Store, Rules),
    pair: Option<Pair>,
) -> Result<Session, Halt> {
    let (mut stored, now) = (stored_logs(&store)?, ends.source.now());
    let (is_first, mut redo) = (stored.progress.is_none(), stored_redo(&store)?);
    // Only a clean stop removes the points to rewind to.
    let (is_rewinding, rewinds_to) = (redo.is_some(), redo.as_ref().map(|it| it.older.taken_at));
    let tasks_to_redo =
        redo.as_mut().zip(stored.progress.as_mut()).map(|(redo, it)| redo.rewind(now, it));
    // The logs' positions are taken before the first look at the volume.
    let mut logs = Logs::open(ends.source.clone(), stored, Mode::EarlyAndAgain, false)
        .map_err(Halt::Source)?;
    let rewound = redo.iter().flat_map(|it| &it.older.progress);
    let complete = logs.bricks.iter().chain(rewound).map(|it| it.marks.complete).min().flatten();
    let (mut mirror, is_other_tree) = recovery::open(ends, store, rules, complete.unwrap_or(0))?;
    if is_other_tree {
        logs.bricks.iter_mut().for_each(|brick| brick.marks = Marks::default());
    }
    if let Some(since) = rewinds_to.filter(|_| mirror.rules.destination.may_lose_names) {
        mirror.tend_undo(Some(Occasion::Doubt { since_ms: since * 1000 })).ok();
    }
    if let Some(seconds) = mirror.safeguards.keep_seconds().filter(|_| settings.keep.is_none()) {
        tracing::info!("changes are kept for {}, as before; --keep 0 ends that", Period(seconds));
    }
    let is_adopting = is_first && (settings.adopt || settings.resume_georep || settings.failback);
    let checkpoints = Checkpoints::begin(&mut mirror, &logs, is_adopting);
    tasks_to_redo.into_iter().flatten().try_for_each(|task| do_again(&mut mirror, task))?;

    let is_any_mount_new = gaps::note_mounts(&mut mirror, &logs)?;
    if is_first {
        mirror.store.set_note(&RESCANNED_AT, &now)?;
    } else if is_any_mount_new {
        gaps::doubt_ctimes(&mut mirror)?;
    }
    let has_new_rules = note_settings(&mut mirror, settings, is_first, &logs)?;
    let unindexed_until = match mirror.store.note(&UNINDEXED_UNTIL)? {
        _ if is_first => None,
        Some(until) if !is_rewinding && !has_new_rules => until,
        _ => Some(now),
    };
    mirror.may_have_unindexed = unindexed_until.is_some();
    mirror.has_been_synced = logs.bricks.iter().any(|it| it.marks.complete.is_some());
    let mark =
        pair.as_ref().filter(|_| is_first).map(Pair::mark).transpose().map_err(Halt::Source)?;
    let walker = Walker::resume(&mut mirror, mark.flatten())?;
    let Properties { keeps_gfids, may_lose_names, .. } = mirror.rules.destination;
    let redo = (may_lose_names || keeps_gfids)
        .then(|| redo.unwrap_or_else(|| Redo::new(now, &logs.bricks, &mirror.store.pending)));
    let handover = pair.map(|pair| Handover::new(pair, settings, &*mirror.ends.destination));
    let handover = handover.transpose().map_err(Halt::Destination)?;
    let mut mirroring = Mirroring {
        recovery_point: RecoveryPoint::new(settings, &mirror),
        mirror,
        walker,
        rescan: settings.rescan.map(|every| (every, Scanner::default())),
        is_rescanning: false,
        redo,
        unindexed_until,
        handover,
        checkpoints,
        walked: 0,
        gauge: None,
        has_subdir: settings.subdir.is_some(),
        stall: None,
    };
    mirroring.measure();
    Session::begin(settings, mirroring, logs)
}

fn stored_redo(store: &Store) -> Result<Option<Redo>, Halt> {
    let Some(mut redo) = store.note(&REDO)?.flatten() else { return Ok(None) };
    (redo.older.tasks, redo.newer.tasks) = store.note(&REDO_TASKS)?.unwrap_or_default();
    Ok(Some(redo))
}

/// Asks again for a task whose result the destination may have lost.
fn do_again(mirror: &mut Mirror, task: Task) -> Result<(), Halt> {
    let undated = Demand::since(Needs::Content, mirror.unfinished_since);
    match task {
        Task::Listing(top) => {
            let since = mirror.store.pending.get(&task).map_or(undated.cause.since, Entry::since);
            return mirror.list_tree(top, since, |_| true);
        }
        Task::Comparison => compare(mirror, "the destination may have lost recent work"),
        _ => {
            // One that is still pending keeps its cause, which `bricklog failures` shows.
            let pending = &mut mirror.store.pending;
            let cause = pending.get(&task).map_or(undated.cause, |it| it.demand.cause.clone());
            pending.add(task, Demand { needs: Needs::Content, cause });
        }
    }
    Ok(())
}

/// Stores what decides how the mirror looks, and compares the trees if that has changed. Returns
/// whether the change can have left copies that the index lacks.
fn note_settings(
    mirror: &mut Mirror,
    settings: &Settings,
    is_first: bool,
    logs: &Logs,
) -> Result<bool, Halt> {
    let Rules { scope, knows_security_xattrs, destination, .. } = mirror.rules;
    let scope = if knows_security_xattrs { scope } else { scope.without_security_xattrs() };
    let rules = (settings.exclude.clone(), (settings.ignore_deletes, destination.layout));
    let has_new_rules =
        !logs.undrained.is_empty() || mirror.store.note(&RULES)?.as_ref() != Some(&rules);
    if is_first {
        mirror.store.set_note(&OUTLOOK, &logs.source.outlook())?;
    } else if has_new_rules {
        compare(mirror, "the bricks or the settings have changed");
    } else if scope.outdates(mirror.store.note(&MIRRORED_SCOPE)?.unwrap_or_default()) {
        compare(mirror, "other metadata is mirrored from now on");
    }
    mirror.store.set_note(&RULES, &rules)?;
    mirror.store.set_note(&MIRRORED_SCOPE, &scope)?;
    Ok(has_new_rules)
}

fn compare(mirror: &mut Mirror, why: &str) {
    tracing::info!("{why}; comparing the trees");
    mirror.compare_trees(0);
}

fn work_of(touched: &Touched, maybe_unlogged: Vec<MaybeUnlogged>, source: &dyn Source) -> Work {
    let needs = |is_data| if is_data { Needs::Content } else { Needs::Metadata };
    let mut work = Work::default();
    work.new_directories = Some(touched.new_directories().collect());
    for MaybeUnlogged { gfid, is_data, since } in maybe_unlogged {
        work.touch(Task::Inode(source.alias(gfid)), &Demand::since(needs(is_data), since));
    }
    let mut last: Option<(&Arc<Origin>, Demand)> = None;
    for touch in touched.iter() {
        let (task, is_data, origin) = match touch {
            Touch::Name { place, origin, .. } => (
                Task::Name(Dirent::new(source.alias(place.parent), place.name.bytes())),
                false,
                origin,
            ),
            Touch::Inode { gfid, data, origin, .. } => {
                (Task::Inode(source.alias(gfid)), data, origin)
            }
        };
        last.take_if(|(known, _)| !Arc::ptr_eq(known, origin));
        let (_, demand) = last.get_or_insert_with(|| {
            let logged = Some((origin.brick.as_os_str().into(), origin.file.clone().into()));
            let cause = Arc::new(Cause { since: origin.opened_at.unwrap_or(0), logged });
            (origin, Demand { cause, ..Demand::default() })
        });
        demand.needs = needs(is_data);
        work.touch(task, demand);
    }
    work
}

impl Mirroring {
    /// A first sync or a comparison goes first, since that finds the same.
    fn rescan(&mut self) -> Result<(), Halt> {
        let is_ready = self.stall.is_none() && !Walker::is_unlogged(&self.mirror);
        let Some((every, scanner)) = self.rescan.as_mut().filter(|_| is_ready) else {
            return Ok(());
        };
        let (operations, mirror) = (self.mirror.rules.counters.operations.get(), &mut self.mirror);
        mirror.is_rescanning = true;
        self.is_rescanning = scanner.rescan(mirror, *every)?.is_some();
        mirror.is_rescanning = false;
        if mirror.rules.counters.operations.get() != operations {
            self.note_unlogged_work();
        }
        Ok(())
    }

    fn measure(&mut self) {
        Gauge::follow(&mut self.gauge, &self.mirror, self.has_subdir, self.walked);
    }

    fn note_unlogged_work(&mut self) {
        self.redo.iter_mut().for_each(Redo::note_unlogged_work);
        self.checkpoints.note_unlogged_work(&self.mirror);
        // A store that cannot be read fails the next step.
        self.mirror.store.set_note(&UNLOGGED_WORK_AT, &self.mirror.ends.latest_time()).ok();
    }

    /// The walk gets as long as the log has had, or a busy log would bring new directories faster
    /// than they are listed. Returns whether the logs should be read again at once.
    fn walk(&mut self, logs_turn: Duration) -> Result<bool, Halt> {
        let Rules { runtime, tuning, .. } = &self.mirror.rules;
        let (runtime, shortest) = (runtime.clone(), tuning.walk_slice);
        let slice = logs_turn.clamp(shortest, shortest.saturating_mul(MAX_WALK_SLICES));
        let (began_ms, mut awaits_renames) = (runtime.now_ms(), false);
        loop {
            let is_unlogged = Walker::is_unlogged(&self.mirror);
            if is_unlogged {
                self.note_unlogged_work();
                awaits_renames = true;
            }
            let mirror = &mut self.mirror;
            self.walked += self.walker.step(mirror)? as u64;
            is_unlogged.then(|| self.checkpoints.note_unlogged_work(mirror));
            let is_open = self.walker.is_open(mirror);
            self.walked = if is_open { self.walked } else { 0 };
            let is_over = Duration::from_millis(runtime.now_ms() - began_ms) >= slice;
            if !is_open || is_over || mirror.copies.is_saturated() || mirror.store.is_heavy() {
                return Ok(awaits_renames);
            }
        }
    }
}

impl Consumer for Mirroring {
    fn store(&self) -> &Store {
        &self.mirror.store
    }

    fn store_mut(&mut self) -> &mut Store {
        &mut self.mirror.store
    }

    fn prepare(&mut self) -> Result<bool, Halt> {
        self.mirror.ends.destination.probe().map_err(Halt::Destination)?;
        self.handover.iter_mut().try_for_each(Handover::require_stopped).map_err(Halt::Source)?;
        due::finish_long_copies(&mut self.mirror)?;
        Ok(!self.mirror.store.pending.has(&Task::Survey) && !self.mirror.copies.is_saturated())
    }

    fn consume(&mut self, intake: Intake, logs: &mut Logs) -> Result<(), Halt> {
        let Planned { view, findings, records } = intake.draft.plan::<Touched>();
        let gaps = findings.iter().filter(|it| matches!(it, Finding::Gap(_))).count() as u64;
        self.mirror.rules.counters.records.add(records);
        self.mirror.rules.counters.gaps.add(gaps + u64::from(intake.may_lack_a_log));
        if intake.may_lack_a_log {
            tracing::warn!("{UNSEEN}");
        }
        if intake.may_have_gone_back {
            gaps::doubt_ctimes(&mut self.mirror)?;
        }
        if let Some(since) = intake.missing_since {
            let remedy = gaps::close(&mut self.mirror, logs, since)?;
            tracing::warn!("changes may be missing from the logs; {remedy}");
        }
        let (mirror, outlook) = (&mut self.mirror, logs.source.outlook());
        if mirror.store.note(&OUTLOOK)?.unwrap_or(0) != outlook {
            mirror.store.set_note(&OUTLOOK, &outlook)?;
            compare(mirror, "the volume shows its files differently now");
        }
        if intake.has_drained {
            // A directory's mtime is the newest that any brick has, and goes back when that one leaves.
            mirror.store.pending.add(Task::Comparison, Demand::since(Needs::DIRECTORIES, 0));
        }
        mirror.is_caught_up = logs.is_caught_up;
        if !intake.maybe_unlogged.is_empty() || intake.has_gap {
            self.checkpoints.note_unlogged_work(mirror);
        }
        self.checkpoints.note_batch(mirror, logs, &view);
        let is_past_walk = self.walker.is_read_past(mirror, logs.read_through());
        round::run(mirror, work_of(&view, intake.maybe_unlogged, &*logs.source))?;
        mirror.read_through = logs.read_through();
        if is_past_walk {
            mirror.store.pending.finish(&Task::LateRenames);
        }
        Ok(())
    }

    fn work(
        &mut self,
        logs: &mut Logs,
        logs_turn: Duration,
        has_backlog: bool,
    ) -> Result<bool, Halt> {
        self.measure();
        if self.mirror.store.pending.has(&Task::Survey) {
            return self.walk(Duration::ZERO).map(|_| true);
        } else if self.mirror.copies.is_saturated() {
            return Ok(false);
        }
        self.mirror.is_caught_up = !has_backlog;
        let mut bricks = logs.sets.iter().flat_map(|set| &set.bricks);
        let full_brick = bricks.find(|brick| logs.source.condition(brick).is_full);
        self.stall = full_brick
            .map(|it| format!("{} is full, so its log may have holes", Escaped::path(it)));
        if self.stall.is_some() {
            gaps::close(&mut self.mirror, logs, 0)?;
        } else {
            self.stall = self.mirror.fullness()?.map(|why| format!("the destination: {why}"));
        }
        let awaits_renames = self.stall.is_none() && self.walk(logs_turn)?;
        // After the walk, since a race does not count against a task while a listing may explain it.
        due::retry(&mut self.mirror)?;
        if !has_backlog {
            due::revisit(&mut self.mirror)?;
        }
        self.rescan()?;
        // Last, since any task that has ended may have been all that a partial copy was kept for.
        round::clear_leftovers(&mut self.mirror)?;
        let is_walking = self.is_rescanning || self.walker.is_open(&self.mirror);
        self.mirror
            .safeguards
            .allowed_at
            .take_if(|_| self.mirror.store.pending.has_served_requests());
        let is_expiring = self.checkpoints.tend(&mut self.mirror);
        Ok(awaits_renames || is_expiring || (self.stall.is_none() && is_walking))
    }

    fn must_commit(&mut self) -> bool {
        self.mirror.store.is_heavy()
    }

    fn commit(&mut self, logs: &Logs, is_last: bool) -> Result<(), Halt> {
        self.checkpoints.before_commit(&mut self.mirror, logs, is_last);
        let is_walking = self.is_rescanning || Walker::is_unlogged(&self.mirror);
        self.mirror.settle_safeguards(is_last || !is_walking)?;
        let bricks = &logs.bricks[..];
        let (Mirror { store, may_have_unindexed, ends, copies, .. }, until) =
            (&mut self.mirror, &mut self.unindexed_until);
        // A crash can leave copies that the index never recorded. Once the marks pass the crash,
        // their records have been replayed, and each copy has been adopted or removed.
        let now = ends.source.now();
        copies.is_paced |= is_last;
        *until = until.or(may_have_unindexed.then_some(now));
        until.take_if(|time| bricks.iter().all(|brick| brick.marks.complete > Some(*time + 1)));
        *may_have_unindexed = until.is_some();
        store.set_note(&UNINDEXED_UNTIL, until)?;

        self.redo.iter_mut().for_each(|redo| redo.note_commit(now, bricks, &store.pending));
        let redo = self.redo.clone().filter(|_| !is_last);
        store.set_note(&REDO, &redo)?;
        let tasks = redo.map(|redo| (redo.older.tasks, redo.newer.tasks));
        store.set_note(&REDO_TASKS, &tasks.unwrap_or_default())?;
        store.commit()?;
        self.recovery_point.reach(volume_marks(logs).complete);
        self.recovery_point.tell(&self.mirror, is_last);
        self.handover.iter_mut().try_for_each(|it| it.move_marks(bricks)).map_err(Halt::Source)
    }

    fn finish_reading(&mut self, time: u64, logs: &mut Logs) -> Result<bool, Halt> {
        self.mirror.copies.is_paced = false;
        let has_read = logs.is_caught_up || logs.read_through() > time;
        // A single run does not wait for the other replicas' logs to cover a hole.
        if let Some(since) = logs.holes_since().filter(|_| has_read) {
            gaps::close(&mut self.mirror, logs, since)?;
        }
        let awaits_rescan =
            self.is_rescanning || (self.rescan.is_some() && Walker::is_unlogged(&self.mirror));
        Ok(has_read && !awaits_rescan)
    }

    fn conclude(&mut self, time: u64) -> bool {
        let complete = time.min(self.mirror.store.pending.oldest(Group::Parked).unwrap_or(time));
        self.recovery_point.reach(Some(complete));
        self.checkpoints.conclude(&mut self.mirror, complete)
    }

    fn take(&mut self, request: Request) {
        if matches!(request, Request::Allow) {
            self.mirror.allow_removals();
        }
        let Request::Repair(tasks) = request else { return self.mirror.store.pending.hurry_all() };
        self.note_unlogged_work();
        let pending = &mut self.mirror.store.pending;
        for task in tasks {
            pending.add(task.clone(), Demand::since(Needs::Reread, 0));
            pending.hurry(&task);
        }
    }

    fn adjust(&mut self, settings: &Settings) {
        let Mirror { rules, ends, .. } = &mut self.mirror;
        (rules.jobs, rules.max_delete) = (settings.jobs, settings.max_delete);
        ends.destination.limit_rate(settings.ssh.bytes_per_second);
        let scanner = self.rescan.take().map(|(_, scanner)| scanner).unwrap_or_default();
        self.rescan = settings.rescan.map(|every| (every, scanner));
        self.is_rescanning &= self.rescan.is_some();
    }

    fn wait_for_background(&mut self, time: Duration) -> bool {
        if self.mirror.copies.is_empty() {
            return false;
        }
        self.mirror.copies.wait(time);
        true
    }

    fn report(&self) -> Report<'_> {
        let rewinds_to = self.redo.as_ref().map_or(&[][..], |redo| &redo.older.progress);
        Report {
            stall: self.stall.as_deref(),
            rewinds_to,
            walked: self.walked,
            removals: Removals::of(&self.mirror),
            gauge: self.gauge.as_ref(),
        }
    }
}
