//! Whether a volume is still what it was when it was opened, and how its bricks are.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::asking::misfit;
use super::given::GivenBricks;
use super::set::Member;
use super::{Glusterd, Volume, covers_all};
use crate::backends::gluster::brick::{Batch, Brick, Question, Reply};
use crate::backends::gluster::glusterd::{Description, Shape, Store};
use crate::format::Escaped;
use crate::format::brick::TRASH_GFID;
use crate::mirror::{Condition, LogSettings};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// Where the list of bricks came from. Each probe checks that it still holds.
pub(super) enum BrickList {
    Operator { given: GivenBricks, store: Option<Store> },
    Glusterd { glusterd: Box<dyn Glusterd>, shape: Shape },
}

pub(super) struct Health {
    brick_list: Mutex<BrickList>,
    has_client_times: AtomicBool,
    has_bitrot: AtomicBool,
    is_sharded: AtomicBool,
    /// Whether `features.trash` has ever been on.
    has_trash: AtomicBool,
    observed: Mutex<Observed>,
}

/// What the last probe and the last [`Volume::watch`] have found.
#[derive(Default)]
struct Observed {
    log: Option<LogSettings>,
    revision: Option<u64>,
    /// Each brick that was opened. One whose probe fails keeps what it last reported.
    bricks: BTreeMap<PathBuf, Condition>,
    /// The bricks that the mount is not connected to, or why it cannot tell.
    down: Option<Result<Vec<PathBuf>, String>>,
    /// A brick that was out of reach, and can now be opened.
    returned: Option<PathBuf>,
    has_unknown_brick: bool,
}

impl Health {
    pub fn new(brick_list: BrickList) -> Self {
        let (has_bitrot, is_sharded, has_trash, observed) = Default::default();
        let (brick_list, has_client_times) = (brick_list.into(), true.into());
        Health { brick_list, has_client_times, has_bitrot, is_sharded, has_trash, observed }
    }

    fn observed(&self) -> MutexGuard<'_, Observed> {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_client_times(&self) -> bool {
        self.has_client_times.load(Ordering::Relaxed)
    }

    pub fn has_bitrot(&self) -> bool {
        self.has_bitrot.load(Ordering::Relaxed)
    }

    pub fn is_sharded(&self) -> bool {
        self.is_sharded.load(Ordering::Relaxed)
    }

    pub fn has_trash(&self) -> bool {
        self.has_trash.load(Ordering::Relaxed)
    }

    pub fn log_settings(&self) -> Option<LogSettings> {
        self.observed().log
    }

    pub fn revision(&self) -> Option<u64> {
        self.observed().revision
    }
}

/// How many seconds a brick's clock is ahead of this host's, at most. It said `brick_ms` at some time
/// between `asked_ms` and `answered_ms`.
///
/// A time between those two needs no lead to explain it. But it does not rule out a lead that is
/// shorter than the wait, as when a host stalls before it goes away, so the `known` one then stays.
fn clock_lead(asked_ms: i64, answered_ms: i64, brick_ms: i64, known: i64) -> i64 {
    let at_most = brick_ms.saturating_sub(asked_ms).div_euclid(1000) + 1;
    match (asked_ms..=answered_ms).contains(&brick_ms) {
        true if at_most == 1 => 0,
        true => known.min(at_most).max(0),
        false => at_most,
    }
}

impl Volume {
    fn note_probe(&self, member: &Member, reply: Option<&io::Result<Reply>>, asked_ms: i64) {
        let (answered_ms, mut observed) = (self.clock.now_ms(), self.health.observed());
        let known = observed.bricks.entry(member.name.clone()).or_default();
        known.outage = reply.and_then(|it| it.as_ref().err()).map(io::Error::to_string);
        if let Some(Ok(Reply::Probe(vitals))) = reply {
            known.is_full = vitals.is_full;
            known.clock_lead = clock_lead(asked_ms, answered_ms, vitals.now_ms, known.clock_lead);
        }
    }

    /// Probes the bricks, notes their conditions, and returns their layouts.
    fn probe_bricks(&self) -> io::Result<Vec<Option<RangeInclusive<u32>>>> {
        // So the first batch after a rest is a probe, and even a brick that is always late has its
        // clock checked.
        for member in self.members() {
            if let Some((replies, asked_ms)) = member.check_on(self.clock.now_ms())
                && let probe @ Some(Ok(Reply::Probe(_))) = replies.first()
            {
                self.note_probe(member, probe, asked_ms);
            }
        }
        let trash = (!self.health.has_trash()).then_some(Question::Trace(TRASH_GFID));
        let batch = Batch::of([Question::Probe].into_iter().chain(trash));
        let (asked_ms, mut layouts) = (self.clock.now_ms(), Vec::new());
        let note =
            |member: &Member, replies: &[_]| self.note_probe(member, replies.first(), asked_ms);
        let mut asking = self.send(&batch);
        // A brick's marks mean nothing until its clock is known.
        asking.needs_all = self.health.observed().bricks.is_empty();
        let mut rows = asking.rows(note).into_iter();
        for reply in rows.next().into_iter().flatten().flatten() {
            let Reply::Probe(vitals) = reply? else { return Err(misfit()) };
            layouts.extend(vitals.layout);
        }
        if rows.flatten().any(|reply| matches!(reply, Some(Ok(Reply::Trace(Some(_)))))) {
            self.health.has_trash.store(true, Ordering::Relaxed);
        }
        Ok(layouts)
    }

    /// How many seconds one brick's clock can be behind another's.
    pub(super) fn clock_spread(&self) -> u64 {
        let observed = self.health.observed();
        let leads = observed.bricks.values().map(|brick| brick.clock_lead).chain([0]);
        leads.clone().max().unwrap_or(0).abs_diff(leads.min().unwrap_or(0))
    }

    pub(super) fn probe(&self) -> io::Result<()> {
        self.client.iter().try_for_each(|client| client.probe())?;
        let layouts = self.probe_bricks()?;
        let description = self.check_brick_list()?.map(Description::if_supported).transpose()?;
        if let Some(description) = &description {
            self.health.has_client_times.store(description.has_client_times, Ordering::Relaxed);
            self.health.has_bitrot.store(description.has_bitrot, Ordering::Relaxed);
            self.health.is_sharded.store(description.is_sharded, Ordering::Relaxed);
        }
        let mut observed = self.health.observed();
        observed.revision = description.as_ref().map(|it| it.revision);
        observed.log = description.map(|it| it.log);
        if let Some(brick) = &observed.returned {
            return Err(io::Error::other(format!("{} is back", Escaped::path(brick))));
        }
        drop(observed);
        if let Some(set) = self.sets.iter().find(|set| set.readable().count() < set.needed) {
            return Err(set.outage());
        }
        if self.client.is_none() {
            return Ok(());
        }
        // A gap in the hash ranges may belong to a brick that has just been added. Its files would
        // seem to have been deleted, so the mount is asked now and not at the next watch.
        if self.health.observed().has_unknown_brick
            || (!layouts.is_empty() && !covers_all(&layouts) && self.has_unknown_brick()?)
        {
            return Err(io::Error::other("it has a brick that this host's glusterd does not know"));
        }
        self.check_fragments()
    }

    /// Whether the mount knows a brick that this host's glusterd does not, because that was down when
    /// the brick was added.
    fn has_unknown_brick(&self) -> io::Result<bool> {
        let ids = self.client()?.brick_ids()?;
        Ok(ids.iter().any(|id| self.members().all(|member| member.id != *id)))
    }

    fn check_brick_list(&self) -> io::Result<Option<Description>> {
        match &mut *self.health.brick_list.lock().unwrap_or_else(PoisonError::into_inner) {
            BrickList::Operator { given, store } => {
                let known = store.as_mut().and_then(|store| store.describe().ok());
                let known = known.filter(|known| known.shape.id == self.id);
                given.check(self.name.as_deref(), known.as_ref()).map(|()| known)
            }
            BrickList::Glusterd { glusterd, shape } => match glusterd.describe()? {
                now if now.shape == *shape => Ok(Some(now)),
                _ => Err(io::Error::other("the volume's bricks have changed")),
            },
        }
    }

    /// Only the mount can put a dispersed file together, and only from enough running bricks.
    fn check_fragments(&self) -> io::Result<()> {
        let client = self.client()?;
        for set in self.sets.iter().filter(|set| set.is_dispersed) {
            if client.take_failure() {
                self.find_down_bricks();
            }
            let down = self.health.observed().down.clone().transpose().map_err(io::Error::other)?;
            let mut down = down.unwrap_or_default();
            down.retain(|name| set.members.iter().any(|member| member.name == *name));
            if down.len() >= set.needed {
                let names: Vec<_> = down.iter().map(|it| Escaped::path(it).to_string()).collect();
                return Err(io::Error::other(format!("{} are down", names.join(" and "))));
            }
        }
        Ok(())
    }

    fn find_down_bricks(&self) {
        let look = || -> io::Result<Vec<PathBuf>> {
            let (client, mut down) = (self.client()?, Vec::new());
            for member in self.members() {
                if client.reaches(&member.id)? == Some(false) {
                    down.push(member.name.clone());
                }
            }
            Ok(down)
        };
        // The second try is with a new mount, if the first found that its process had ended.
        let down = look().or_else(|_| look()).map_err(|error| error.to_string());
        self.health.observed().down = Some(down);
    }

    /// Makes the checks that are too slow for a probe, which then reports what they found. `any_of`
    /// returns one of the given bricks that can be opened now.
    pub(super) fn watch(&self, any_of: impl Fn(&[&Path]) -> Option<PathBuf>) {
        self.find_down_bricks();
        let has_unknown_brick = self.has_unknown_brick().unwrap_or(false);
        self.health.observed().has_unknown_brick = has_unknown_brick;
        let lost = self.members().filter(|member| member.outage().is_some());
        let returned = any_of(&lost.map(|member| &*member.name).collect::<Vec<_>>());
        self.health.observed().returned = returned;
    }

    /// On a thread, since a mount or a host that does not answer can take long to say so.
    pub(super) fn watch_in_background(
        self: &Arc<Self>,
        any_of: impl Fn(&[&Path]) -> Option<PathBuf> + Send + 'static,
    ) -> io::Result<()> {
        let volume = Arc::downgrade(self);
        let watch = move || {
            while volume.upgrade().map(|volume| volume.watch(&any_of)).is_some() {
                std::thread::sleep(WATCH_INTERVAL);
            }
        };
        std::thread::Builder::new().spawn(watch).map(drop)
    }

    /// A brick that could not be opened has an outage, and its clock lead is not known.
    pub(super) fn condition(&self, brick: &Path) -> Condition {
        let member = self.members().find(|member| member.name == brick);
        let observed = self.health.observed();
        let is_down = observed.down.iter().flatten().flatten().any(|name| name == brick);
        let unreadable = member.and_then(Member::outage).cloned();
        let known = observed.bricks.get(brick).cloned().unwrap_or_default();
        let outage = unreadable.or(known.outage).or_else(|| is_down.then(|| "it is down".into()));
        Condition { outage, mount: member.and_then(Member::brick).and_then(Brick::mount), ..known }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_lead_ends_only_when_a_reply_rules_it_out() {
        for (answered_ms, brick_ms, known, expected) in [
            (10, 5, 0, 0),
            (10, 5, 31, 0),
            (10, 30_000, 0, 31),
            (10, -30_000, 31, -29),
            // Slow replies.
            (40_000, 30_000, 0, 0),
            (40_000, 30_000, -29, 0),
            (40_000, 35_000, 31, 31),
            (40_000, 5_000, 31, 6),
            (40_000, 5, 31, 0),
        ] {
            let lead = clock_lead(0, answered_ms, brick_ms, known);
            assert_eq!(lead, expected, "{brick_ms} after {answered_ms}, from {known}");
        }
    }
}
