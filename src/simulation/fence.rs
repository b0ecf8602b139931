//! Two standbys and an operator who promotes and demotes. A worker can lose its lock and not notice,
//! as one does that is frozen or cut off.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uuid::Uuid;

use super::common::{for_seeds, scratch};
use super::world::World;
use super::{Errors, Simulation, random_simulation};
use crate::backends::{Fence, OwnFiles};
use crate::mirror::custody::{Call, Reply};
use crate::mirror::{
    Abilities, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties,
    Route, Stamp, Tenancy,
};

/// What all connections to the mirror share.
#[derive(Default)]
pub struct Folder {
    files: Mutex<BTreeMap<String, String>>,
    /// The connection that has the lock.
    holder: Mutex<Option<usize>>,
    connections: Mutex<usize>,
}

/// One worker's connection.
pub struct Seat {
    world: World,
    folder: Arc<Folder>,
    number: usize,
    fence: Fence,
}

impl OwnFiles for Folder {
    const LEASE: Duration = Duration::ZERO;

    fn read_own(&self, name: &str) -> io::Result<String> {
        Ok(self.files.lock().unwrap().get(name).cloned().unwrap_or_default())
    }

    fn write_own(&self, name: &str, text: &str) -> io::Result<()> {
        self.files.lock().unwrap().insert(name.into(), text.into());
        Ok(())
    }

    fn is_locked(&self) -> io::Result<Option<bool>> {
        Ok(Some(self.holder.lock().unwrap().is_some()))
    }
}

impl Seat {
    pub fn new(world: &World, folder: &Arc<Folder>) -> Self {
        let connections = &mut *folder.connections.lock().unwrap();
        *connections += 1;
        Seat {
            world: world.clone(),
            folder: folder.clone(),
            number: *connections,
            fence: Fence::default(),
        }
    }

    fn fenced(&self) -> io::Result<&World> {
        self.fence.pass(&*self.folder, false).map(|()| &self.world)
    }

    fn unlock(&self) {
        self.folder.holder.lock().unwrap().take_if(|it| *it == self.number);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.unlock();
    }
}

macro_rules! pass_on {
    ($($to:ident: $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> io::Result<$result> {
            pass_on!(@ $to, self).$name($($argument),*)
        }
    )*};
    (@ reading, $self:ident) => { $self.world };
    (@ fenced, $self:ident) => { $self.fenced()? };
}

impl Destination for Seat {
    pass_on! {
        reading: abilities() -> Abilities;
        reading: look(route: &Route) -> Option<Held>;
        reading: list(route: &Route) -> Vec<Vec<u8>>;
        reading: attributes(route: &Route) -> Attributes;
        reading: holds(route: &Route, stamp: Stamp, body: &Body) -> bool;
        reading: sync() -> ();
        fenced: probe() -> ();
        fenced: probe_space() -> ();
        fenced: make(route: &Route, new: NewInode<'_>) -> Stamp;
        fenced: adopt(route: &Route, stamp: Stamp, gfid: Uuid) -> ();
        fenced: rewrite(route: &Route, stamp: Stamp, from: &Inode, within: &[Range<u64>]) -> ();
        fenced: set_attributes(route: &Route, stamp: Stamp, to: &Attributes) -> ();
        fenced: rename(from: &Route, to: &Route) -> ();
        fenced: link(from: &Route, to: &Route) -> ();
        fenced: remove(route: &Route, kind: Kind) -> ();
    }

    fn properties(&self) -> Properties {
        self.world.properties()
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        self.unlock();
        Ok(Some(Arc::new(Seat::new(&self.world, &self.folder))))
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        Ok(self.folder.title()?.map_or(Tenancy::Empty, |it| Tenancy::Mirror(it.owner())))
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        if *self.folder.holder.lock().unwrap().get_or_insert(self.number) != self.number {
            return Err(io::Error::other("another worker is writing to it"));
        }
        self.fence.open(&*self.folder, owner).and_then(|()| self.world.claim(owner))
    }

    fn custody(&self, call: Call) -> io::Result<Reply> {
        match call {
            Call::Record(it) => {
                self.fenced().and_then(|_| self.folder.record(it)).map(|()| Reply::Done)
            }
            // The model's ctimes are no times, so no copy is trusted.
            Call::ChangedAt(_) => Ok(Reply::ChangedAt(u64::MAX, true)),
            _ => Ok(Reply::Standing(self.folder.standing()?.into())),
        }
    }
}

fn writes(world: &World) -> usize {
    let is_write = |line: &&String| line.starts_with("    mirror: ") && *line != "    mirror: sync";
    world.state().volume.story.iter().filter(is_write).count()
}

/// Steps a worker, and fails if it has changed a mirror whose title is not its own.
fn step(worker: &mut Simulation, folder: &Folder) -> Result<(), String> {
    let (before, old) = (writes(&worker.world), folder.title().unwrap());
    worker.step()?;
    let new = folder.title().unwrap();
    let identity = std::fs::read(worker.settings.state.join("identity")).unwrap_or_default();
    let is_own = |state: Uuid| memchr::memmem::find(&identity, state.as_bytes()).is_some();
    let may_write = new.is_some_and(|it| it.promoted_at.is_none() && is_own(it.state));
    if writes(&worker.world) > before && !may_write {
        return Err(format!("a worker has written to a mirror with the title {new:?}"));
    }
    assert!(new.map(|it| it.epoch) >= old.map(|it| it.epoch));
    Ok(())
}

#[test]
fn only_the_worker_with_the_title_writes_and_the_mirror_converges() {
    for_seeds(24, |rng| {
        let (states, folder) = ([scratch(), scratch()], Arc::<Folder>::default());
        let first = random_simulation(rng, states[0].path(), Errors::Scattered, None);
        let world = first.world.clone();
        let mut workers = [first, Simulation::new(world.clone(), states[1].path(), rng)];
        for worker in &mut workers {
            // A long copy would run within the other worker's step.
            (worker.settings.standby, worker.settings.tuning.long_copy_bytes) = (true, u64::MAX);
            worker.folder = Some(folder.clone());
        }
        let mut state = world.state();
        (state.copies_links, state.loses_names) = (false, false);
        drop(state);
        let mut run = || {
            for _ in 0..60 {
                (0..rng.usize(..3)).for_each(|_| workers[0].disturb());
                let event = rng.u8(..30);
                folder.holder.lock().unwrap().take_if(|_| event < 4);
                match event {
                    0 => drop(folder.promote()),
                    4..10 => folder.demote().unwrap(),
                    _ => {}
                }
                step(&mut workers[rng.usize(..2)], &folder)?;
                // A power cut at the destination ends every connection to it.
                if world.state().volume.story.last().is_some_and(|it| it.contains("power is cut")) {
                    workers.iter_mut().for_each(|it| it.worker = None);
                }
            }
            folder.demote().unwrap();
            workers.swap(0, rng.usize(..2));
            workers[1].worker = None;
            workers[0].settle()
        };
        if let Err(why) = run() {
            panic!("{}\n{why}", world.state().volume.story.join("\n"));
        }
    });
}
