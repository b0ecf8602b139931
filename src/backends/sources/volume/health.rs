//! Whether a volume is still what it was when it was opened, and how its bricks are.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::given::Given;
use super::open::Reach;
use super::set::Set;
use super::{Volume, covers_all};
use crate::backends::gluster::glusterd::{Description, Shape, Store};
use crate::backends::remote::Host;
use crate::format::Escaped;
use crate::format::brick::TRASH_GFID;
use crate::mirror::{Condition, LogSettings};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// Who says which bricks there are.
pub(super) enum Registry {
    Operator { given: Given, store: Option<Store> },
    Glusterd { glusterd: Glusterd, shape: Shape },
}

pub(super) enum Glusterd {
    Here(Store),
    There(Host),
}

impl Glusterd {
    pub fn describe(&mut self) -> io::Result<Description> {
        match self {
            Glusterd::Here(store) => store.describe(),
            Glusterd::There(host) => host.describe().map(|mut description| {
                description.shape.bricks.iter_mut().for_each(|brick| brick.is_here = false);
                // That host does not tell. It matters only for bricks that do not tell of bad copies.
                description.has_bitrot = true;
                description
            }),
        }
    }
}

pub(super) struct Health {
    registry: Mutex<Registry>,
    has_client_times: AtomicBool,
    has_bitrot: AtomicBool,
    is_sharded: AtomicBool,
    /// Whether `features.trash` has ever been on.
    has_trash: AtomicBool,
    seen: Mutex<Seen>,
}

/// What the last probe and the watch have found.
#[derive(Default)]
struct Seen {
    log: Option<LogSettings>,
    revision: Option<u64>,
    /// Whether each brick that was opened is full, and how far its clock is ahead.
    bricks: Vec<(PathBuf, bool, i64)>,
    /// The bricks that the mount is not connected to, or why it cannot tell.
    down: Option<Result<Vec<PathBuf>, String>>,
    /// A brick that could not be opened, and now can.
    returned: Option<PathBuf>,
    has_stranger: bool,
}

impl Health {
    pub fn new(registry: Registry) -> Self {
        let (has_bitrot, is_sharded, has_trash, seen) = Default::default();
        let (registry, has_client_times) = (registry.into(), true.into());
        Health { registry, has_client_times, has_bitrot, is_sharded, has_trash, seen }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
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
        self.seen().log
    }

    pub fn revision(&self) -> Option<u64> {
        self.seen().revision
    }
}

impl Volume {
    pub(super) fn probe(&self) -> io::Result<()> {
        self.client.iter().try_for_each(|client| client.probe())?;
        let (mut bricks, mut layouts) = (Vec::new(), Vec::new());
        let now_ms = || jiff::Timestamp::now().as_millisecond();
        for (member, brick) in self.sets.iter().flat_map(Set::readable) {
            let (asked, vitals) = (now_ms(), brick.probe()?);
            let is_in_step = (asked..=now_ms()).contains(&vitals.now_ms);
            let lead = if is_in_step {
                0
            } else {
                vitals.now_ms.saturating_sub(asked).div_euclid(1000) + 1
            };
            bricks.push((member.name.clone(), vitals.is_full, lead));
            layouts.extend(vitals.layout);
        }
        let description = self.check_registry()?.map(Description::if_supported).transpose()?;
        if let Some(description) = &description {
            self.health.has_client_times.store(description.has_client_times, Ordering::Relaxed);
            self.health.has_bitrot.store(description.has_bitrot, Ordering::Relaxed);
            self.health.is_sharded.store(description.is_sharded, Ordering::Relaxed);
        }
        // Every brick makes the folder, so one is enough to ask, and one on this host is cheapest.
        let readable = self.sets.iter().flat_map(Set::readable);
        if !self.health.has_trash()
            && let Some((_, brick)) = readable.min_by_key(|(member, _)| !member.name.is_absolute())
            && brick.trace(TRASH_GFID).is_ok_and(|trace| trace.is_some())
        {
            self.health.has_trash.store(true, Ordering::Relaxed);
        }
        let mut seen = self.health.seen();
        seen.revision = description.as_ref().map(|it| it.revision);
        (seen.log, seen.bricks) = (description.map(|it| it.log), bricks);
        if let Some(brick) = &seen.returned {
            return Err(io::Error::other(format!("{} is back", Escaped::path(brick))));
        }
        drop(seen);
        for set in self.sets.iter().filter(|set| set.readable().count() < set.needed) {
            let mut reasons = set.members.iter().filter_map(|it| it.brick.clone().err());
            reasons.next().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
        }
        if self.client.is_none() {
            return Ok(());
        }
        // The watch is too slow where some names have no brick, which a new one may have taken.
        if self.health.seen().has_stranger
            || (!layouts.is_empty() && !covers_all(&layouts) && self.has_stranger()?)
        {
            return Err(io::Error::other("it has a brick that this host's glusterd does not know"));
        }
        self.check_fragments()
    }

    /// This host's glusterd can have been down when a brick was added.
    fn has_stranger(&self) -> io::Result<bool> {
        let ids = self.client()?.mount()?.brick_ids()?;
        Ok(ids.iter().any(|id| self.members().all(|member| member.id != *id)))
    }

    fn check_registry(&self) -> io::Result<Option<Description>> {
        match &mut *self.health.registry.lock().unwrap_or_else(PoisonError::into_inner) {
            Registry::Operator { given, store } => {
                let known = store.as_mut().and_then(|store| store.describe().ok());
                let known = known.filter(|known| known.shape.id == self.id);
                given.check(self.name.as_deref(), known.as_ref()).map(|()| known)
            }
            Registry::Glusterd { glusterd, shape } => match glusterd.describe()? {
                now if now.shape == *shape => Ok(Some(now)),
                _ => Err(io::Error::other("the volume's bricks have changed")),
            },
        }
    }

    /// Only the mount can put a dispersed file together, and only from enough running bricks.
    fn check_fragments(&self) -> io::Result<()> {
        let client = self.client()?;
        for set in self.sets.iter().filter(|set| set.is_dispersed) {
            if client.has_failed.swap(false, Ordering::Relaxed) {
                self.look_at_mount();
            }
            let down = self.health.seen().down.clone().transpose().map_err(io::Error::other)?;
            let mut down = down.unwrap_or_default();
            down.retain(|name| set.members.iter().any(|member| member.name == *name));
            if down.len() >= set.needed {
                let names: Vec<_> = down.iter().map(|it| Escaped::path(it).to_string()).collect();
                return Err(io::Error::other(format!("{} are down", names.join(" and "))));
            }
        }
        Ok(())
    }

    fn look_at_mount(&self) {
        let look = || -> io::Result<Vec<PathBuf>> {
            let (mount, mut down) = (self.client()?.mount()?, Vec::new());
            for member in self.members() {
                if mount.reaches(&member.id)? == Some(false) {
                    down.push(member.name.clone());
                }
            }
            Ok(down)
        };
        // The second try is with a new mount, if the first found that its process had ended.
        let down = look().or_else(|_| look()).map_err(|error| error.to_string());
        self.health.seen().down = Some(down);
    }

    /// On a thread, since a mount or a host that does not answer can take long to say so.
    pub(super) fn keep_watch(volume: &Arc<Volume>, reach: Reach) -> io::Result<()> {
        let volume = Arc::downgrade(volume);
        let look = move || {
            let volume = volume.upgrade()?;
            volume.look_at_mount();
            let has_stranger = volume.has_stranger().unwrap_or(false);
            volume.health.seen().has_stranger = has_stranger;
            let lost = volume.members().filter(|member| member.brick.is_err());
            let returned = reach.any_of(&lost.map(|member| &*member.name).collect::<Vec<_>>());
            volume.health.seen().returned = returned;
            Some(())
        };
        let watch = move || {
            while look().is_some() {
                std::thread::sleep(WATCH_INTERVAL);
            }
        };
        std::thread::Builder::new().spawn(watch).map(drop)
    }

    pub(super) fn condition(&self, brick: &Path) -> Condition {
        let member = self.members().find(|member| member.name == brick);
        let seen = self.health.seen();
        let is_down = seen.down.iter().flatten().flatten().any(|name| name == brick);
        let unreadable = member.and_then(|member| member.brick.clone().err());
        let vitals = seen.bricks.iter().find(|(name, ..)| name == brick);
        Condition {
            outage: unreadable.or_else(|| is_down.then(|| "it is down".into())),
            is_full: vitals.is_some_and(|it| it.1),
            clock_lead: vitals.map_or(0, |it| it.2),
        }
    }
}
