//! A session that keeps a mirror.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::feed::{Feed, Intake, Start};
use super::handover::Handover;
use super::progress::{Marks, Progress};
use super::redo::Redo;
use super::requests::Request;
use super::revision::{REVISION, UNSEEN};
use super::session::{PROGRESS, Report, Session};
use super::{Failure, Settings, Walk};
use crate::backends::Pair;
use crate::engine::{Touch, Touched, View};
use crate::format::Escaped;
use crate::journal::{Finding, GapCause, Origin};
use crate::mirror::state::{Cause, Item, Needs, State};
use crate::mirror::{Counters, Ends, Halt, Mirror, Properties, Rules, Scope, Tuning, Work};

const RULES: &str = "rules";
/// The note that holds the [`Scope`] within which the mirror is complete, or is being made so.
const SCOPE: &str = "scope";
/// The note that holds the source's [`outlook`](crate::mirror::Source::outlook).
const OUTLOOK: &str = "outlook";
const REDO: &str = "redo";
/// The note that holds the time up to which copies may have been made and not recorded.
const STRAYS_UNTIL: &str = "strays until";
const MAX_WALK_SLICES: u32 = 100;

pub(super) struct Mirroring {
    mirror: Mirror,
    feed: Feed,
    redo: Option<Redo>,
    strays_until: Option<u64>,
    outlook: u64,
    handover: Option<Handover>,
    tuning: Tuning,
    committed_at: Instant,
    /// Whether a position has moved since the last commit.
    has_moved: bool,
    /// The bricks as they were last committed.
    durable: Vec<Progress>,
    /// How many names and inodes the open walk has looked at.
    walked: u64,
    counters: Arc<Counters>,
    /// Why only part of the work can go on.
    stall: Option<String>,
}

impl Mirroring {
    pub fn open(
        settings: &Settings,
        rules: Rules,
        ends: Ends,
        state: State,
        pair: Option<Pair>,
    ) -> Result<Self, Halt> {
        let (mut stored, now) = (state.note::<Vec<Progress>>(PROGRESS)?, ends.source.now());
        let (is_first, mut durable) = (stored.is_none(), stored.clone().unwrap_or_default());
        let mut redo = state.note::<Option<Redo>>(REDO)?.flatten();
        let mut strays_until =
            state.note(STRAYS_UNTIL)?.filter(|_| redo.is_none()).unwrap_or(Some(now));
        let is_in_doubt =
            redo.as_mut().zip(stored.as_mut()).is_some_and(|(redo, it)| redo.rewind(now, it));
        let revision = state.note(REVISION)?.flatten();
        // The logs' positions are taken before the first look at the volume.
        let feed =
            Feed::open(&*ends.source, stored, revision, Start::Mirror).map_err(Halt::Source)?;
        // A brick that has left may have set the others' marks back.
        for brick in feed.progress() {
            durable
                .iter_mut()
                .filter(|it| it.brick == brick.brick)
                .for_each(|it| it.marks = brick.marks);
        }
        let Properties { keeps_gfids, may_lose_names, layout, .. } = rules.destination;
        let redo = (may_lose_names || keeps_gfids)
            .then(|| redo.unwrap_or_else(|| Redo::new(now, feed.progress())));
        let scope = match rules.knows_security_xattrs {
            true => rules.scope,
            false => rules.scope.without_security_xattrs(),
        };
        let has_new_scope = scope.outdates(state.note::<Scope>(SCOPE)?.unwrap_or_default());
        let mut mirror = Mirror::open(ends, state, rules)?;
        let rules = (settings.exclude.clone(), settings.ignore_deletes, layout);
        if is_first {
            let mark = pair.as_ref().map(Pair::mark).transpose().map_err(Halt::Source)?;
            mirror.trust_before(mark.flatten())?;
            strays_until = None;
        } else if !feed.undrained.is_empty() || mirror.state.note(RULES)?.as_ref() != Some(&rules) {
            tracing::info!("the bricks or the settings have changed; comparing the trees");
            mirror.begin_sweep()?;
            strays_until = Some(now);
        } else if has_new_scope {
            tracing::info!("other metadata is mirrored from now on; comparing the trees");
            mirror.begin_sweep()?;
        } else if is_in_doubt {
            tracing::info!("the destination may have lost recent work; comparing the trees");
            mirror.begin_sweep()?;
        }
        mirror.state.set_note(RULES, &rules)?;
        mirror.state.set_note(SCOPE, &scope)?;
        mirror.state.set_note(PROGRESS, &feed.progress())?;
        mirror.state.set_note(REVISION, &feed.revision)?;
        mirror.state.set_note(REDO, &redo)?;
        mirror.state.set_note(STRAYS_UNTIL, &strays_until)?;
        mirror.may_have_strays = strays_until.is_some();
        let is_known = |brick: &Progress| durable.iter().any(|it| it.brick == brick.brick);
        let has_new_brick = !is_first && !feed.progress().iter().all(is_known);
        let stored_outlook = mirror.state.note(OUTLOOK)?.unwrap_or(0);
        let outlook = if is_first { mirror.ends.source.outlook() } else { stored_outlook };
        mirror.state.set_note(OUTLOOK, &outlook)?;
        let handover = pair.map(|pair| Handover::new(pair, settings, &*mirror.ends.destination));
        let mut session = Mirroring {
            mirror,
            strays_until,
            outlook,
            feed,
            redo,
            handover: handover.transpose().map_err(Halt::Destination)?,
            tuning: settings.tuning,
            committed_at: Instant::now(),
            has_moved: false,
            durable,
            walked: 0,
            counters: settings.counters.clone(),
            stall: None,
        };
        // Or a crash before the first commit would pass for a clean stop, and forget a new brick.
        if session.redo.is_some() || has_new_brick {
            session.mirror.commit()?;
        }
        Ok(session)
    }

    /// Compares the trees, which makes good whatever the logs lack so far. Apart from their holes,
    /// they lack nothing from before `since`.
    fn sweep(&mut self, since: u64) -> Result<(), Halt> {
        let holes = self.feed.bricks.iter().filter_map(|it| it.progress.holes.open_since());
        let since = holes.fold(since, u64::min);
        self.feed.close_holes();
        self.mirror.sweep_for_gap(since)
    }

    /// Returns whether the logs hold more.
    fn apply_batch(&mut self) -> Result<bool, Halt> {
        let source = self.mirror.ends.source.clone();
        let (mut intake, read_before) = (Intake::default(), self.feed.read_by_all());
        self.feed.read(&*source, self.tuning.batch_bytes, &mut intake).map_err(Halt::Source)?;
        if self.feed.confirm(&*source, &mut intake).map_err(Halt::Source)? {
            tracing::warn!("{UNSEEN}");
            self.counters.gaps.add(1);
            intake.has_gap = true;
        }
        let (batch, findings) = intake.draft.parse();
        self.counters.records.add(batch.records());
        self.counters
            .gaps
            .add(findings.iter().filter(|it| matches!(it, Finding::Gap(_))).count() as u64);
        add_touches(&mut intake.work, &Touched::new(batch));
        if intake.has_gap {
            tracing::warn!("changes may be missing from the logs; comparing the trees");
            // Once a clock has gone back, no time says what the comparison stands for.
            let is_timeless = findings
                .iter()
                .any(|it| matches!(it, Finding::Gap(gap) if gap.cause == GapCause::ClockWentBack));
            self.sweep(if is_timeless { 0 } else { read_before })?;
        }
        if std::mem::replace(&mut self.outlook, source.outlook()) != self.outlook {
            tracing::info!("the volume shows its files differently now; comparing the trees");
            self.mirror.state.set_note(OUTLOOK, &self.outlook)?;
            self.mirror.begin_sweep()?;
        }
        if intake.has_drained {
            // A directory's mtime is the newest that any brick has, and goes back when that one leaves.
            self.mirror.begin_directory_sweep()?;
        }
        self.mirror.is_caught_up = intake.reached_end;
        self.mirror.reconcile(intake.work)?;
        self.mirror.read_through = self.feed.read_through();
        self.has_moved |= intake.has_moved;
        Ok(!intake.reached_end)
    }

    /// Returns whether the walk goes on. It gets as long as the log has had, or a busy log would
    /// bring new directories faster than they are listed.
    fn walk(&mut self, logs_turn: Duration) -> Result<bool, Halt> {
        let (began, shortest) = (Instant::now(), self.tuning.walk_slice);
        let slice = logs_turn.clamp(shortest, shortest.saturating_mul(MAX_WALK_SLICES));
        while self.mirror.is_walking()? {
            let is_unlogged = self.mirror.walk_since == 0 || self.mirror.is_sweeping()?;
            self.redo.iter_mut().filter(|_| is_unlogged).for_each(Redo::note_walk);
            self.walked += self.mirror.walk()? as u64;
            let must_yield = self.mirror.is_saturated() || self.mirror.is_heavy();
            if (must_yield || began.elapsed() >= slice) && self.mirror.is_walking()? {
                return Ok(true);
            }
        }
        self.walked = 0;
        Ok(false)
    }

    /// The marks that a commit would store.
    fn marks(&mut self) -> Result<Vec<Marks>, Halt> {
        let tally = self.mirror.tally()?;
        let walk_since = self.mirror.is_walking()?.then_some(self.mirror.walk_since);
        let held = [tally.active_since, walk_since, self.feed.draining_since()];
        let parked = tally.oldest_parked.map_or(u64::MAX, |oldest| oldest.cause.since);
        let marks = |Progress { position, marks, holes, .. }: &Progress| {
            let active =
                held.into_iter().flatten().chain(holes.open_since()).min().unwrap_or(u64::MAX);
            let up_to = |limit| position.epoch().min(Some(limit)).filter(|&time| time > 0);
            let complete = marks.complete.max(up_to(active.min(parked)));
            Marks { passed: marks.passed.max(up_to(active)), complete }
        };
        Ok(self.feed.bricks.iter().map(|brick| marks(&brick.progress)).collect())
    }

    fn commit_if_due(&mut self) -> Result<(), Halt> {
        let moves_mark = !self.marks()?.iter().eq(self.durable.iter().map(|brick| &brick.marks));
        let has_changes = self.has_moved || moves_mark || self.mirror.state.changed_rows() > 0;
        if (moves_mark && self.mirror.is_caught_up)
            || (has_changes && self.committed_at.elapsed() >= self.tuning.commit_interval)
            || self.mirror.is_heavy()
        {
            self.commit()?;
        }
        Ok(())
    }
}

impl Session for Mirroring {
    fn step(&mut self, reads_logs: bool) -> Result<bool, Halt> {
        self.mirror.ends.probe()?;
        self.handover.iter_mut().try_for_each(Handover::require_stopped).map_err(Halt::Source)?;
        if self.mirror.is_surveying() {
            self.walk(Duration::ZERO)?;
            return self.commit_if_due().map(|()| true);
        }
        self.mirror.finish_copies()?;
        if self.mirror.is_saturated() {
            return self.commit_if_due().map(|()| false);
        }
        self.mirror.is_caught_up |= !reads_logs;
        let began = Instant::now();
        let has_backlog = reads_logs && self.apply_batch()?;
        let mut bricks = self.feed.sets.iter().flat_map(|set| &set.bricks);
        let full_brick = bricks.find(|it| self.mirror.ends.source.condition(it).is_full);
        self.stall = match full_brick {
            Some(brick) => {
                Some(format!("{} is full, so its log may have holes", Escaped::path(brick)))
            }
            None => self.mirror.fullness()?.map(|why| format!("the destination: {why}")),
        };
        if full_brick.is_some() {
            self.sweep(0)?;
        }
        self.mirror.tidy()?;
        self.mirror.retry_due()?;
        let is_walking = self.stall.is_none() && self.walk(began.elapsed())?;
        if self.mirror.has_warm_files() && !has_backlog {
            self.mirror.revisit_warm()?;
        }
        self.commit_if_due()?;
        Ok(has_backlog || is_walking)
    }

    fn has_read(&mut self, time: u64) -> Result<bool, Halt> {
        Ok(self.mirror.is_caught_up || self.mirror.read_through > time)
    }

    fn has_settled(&mut self, time: u64, hurries: bool) -> Result<bool, Halt> {
        // Rather than wait for the other replicas' logs to cover a hole.
        if hurries && self.feed.close_holes() {
            self.mirror.begin_sweep()?;
        }
        let tally = self.mirror.tally()?;
        let is_active = tally.active_since.is_some_and(|since| since <= time) || tally.retrying > 0;
        Ok(!is_active && !self.mirror.is_walking()?)
    }

    fn take(&mut self, request: Request) -> Result<(), Halt> {
        let Request::Repair(items) = request else { return self.mirror.retry_all() };
        let cause = Arc::default();
        items.iter().try_for_each(|item| self.mirror.enqueue(item, Needs::Reread, &cause))
    }

    fn commit(&mut self) -> Result<(), Halt> {
        for (marks, brick) in self.marks()?.into_iter().zip(&mut self.feed.bricks) {
            brick.progress.marks = marks;
        }
        let progress = self.feed.progress();
        self.mirror.state.set_note(PROGRESS, &progress)?;
        self.mirror.state.set_note(REVISION, &self.feed.revision)?;
        // Each stray was made for a change from before that time, and is met again with it.
        let is_past =
            |time: &mut u64| progress.iter().all(|it| it.marks.complete > Some(*time + 1));
        if self.strays_until.take_if(is_past).is_some() {
            self.mirror.state.set_note(STRAYS_UNTIL, &self.strays_until)?;
            self.mirror.may_have_strays = false;
        }
        if let Some(redo) = &mut self.redo {
            redo.note_commit(self.mirror.ends.source.now(), &progress);
            self.mirror.state.set_note(REDO, &self.redo)?;
        }
        self.mirror.commit()?;
        if let Some(handover) = &self.handover {
            let moved = progress.iter().filter(|it| !self.durable.contains(it));
            handover.move_marks(moved).map_err(Halt::Source)?;
        }
        (self.durable, self.committed_at, self.has_moved) = (progress, Instant::now(), false);
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.commit()?;
        self.mirror.state.set_note(REDO, &None::<Redo>)?;
        Ok(self.mirror.state.commit()?)
    }

    fn wait(&mut self) -> Result<(), Halt> {
        // Records come in bursts, and a round costs less for each when it has many.
        const LINGER: Duration = Duration::from_millis(25);
        const SOON: Duration = Duration::from_millis(250);
        if self.mirror.long_copies() > 0 {
            self.mirror.wait_for_copy(LINGER);
            return Ok(());
        }
        let is_retry_near = self.mirror.time_to_next_retry()?.is_some_and(|time| time < SOON);
        if !is_retry_near && !self.mirror.has_warm_files() {
            self.feed.wait();
        }
        std::thread::sleep(LINGER);
        Ok(())
    }

    fn report(&mut self) -> Result<Report<'_>, Halt> {
        let is_first = self.durable.iter().all(|brick| brick.marks.passed.is_none());
        let walk = Walk { is_first, is_sweep: self.mirror.is_sweeping()?, items: self.walked };
        Ok(Report {
            tally: self.mirror.tally()?,
            walk: self.mirror.is_walking()?.then_some(walk),
            source: &*self.mirror.ends.source,
            feed: &self.feed,
            durable: &self.durable,
            rewound: self.redo.as_ref().map_or(&[], Redo::oldest),
            stall: self.stall.clone(),
        })
    }

    fn failures(&self) -> Result<Vec<Failure>, Halt> {
        let mut failures = Vec::new();
        self.mirror.state.scan_waiting(None, |_, waiting| {
            failures.extend(Failure::of(waiting));
            true
        })?;
        Ok(failures)
    }
}

fn add_touches(work: &mut Work, touched: &Touched) {
    let mut last: Option<(&Arc<Origin>, Arc<Cause>)> = None;
    for touch in touched.iter() {
        let (item, needs, origin) = match touch {
            Touch::Name { place, origin } => (Item::Name(place.into()), Needs::Metadata, origin),
            Touch::Inode { gfid, data, origin, .. } => {
                (Item::Inode(gfid), if data { Needs::Content } else { Needs::Metadata }, origin)
            }
        };
        last.take_if(|(known, _)| !Arc::ptr_eq(known, origin));
        let (_, cause) = last.get_or_insert_with(|| {
            let logged = Some((origin.brick.as_os_str().into(), origin.file.clone().into()));
            (origin, Arc::new(Cause { since: origin.opened_at.unwrap_or(0), logged }))
        });
        work.touch(item, needs, cause);
    }
}
