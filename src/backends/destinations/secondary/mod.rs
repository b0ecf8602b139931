//! A GlusterFS volume as a destination: a [`Directory`] on a private mount, with the source's GFIDs.
//!
//! On a GlusterFS mount, `syncfs` and a directory's `fsync` do nothing, so each file is flushed as
//! it is written.

mod create;
mod graph;
mod guard;
mod naming;
mod vault;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;
use uuid::Uuid;

use graph::Graph;
use guard::Guard;

use crate::backends::VolumeName;
use crate::backends::destinations::abilities;
use crate::backends::destinations::content;
use crate::backends::destinations::directory::Directory;
use crate::backends::gluster::glusterd::{self, Store};
use crate::backends::gluster::mount::{Access, Mount};
use crate::backends::posix::{UNKNOWN_TIME, close, kind_of};
use crate::disk::Handle;
use crate::mirror::custody::{Call, Reply, Standing};
use crate::mirror::undo::{Keeper, Vault};
use crate::mirror::xattr::{ACLS, CAPABILITY};
use crate::mirror::{
    Abilities, Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties,
    Route, Stamp, Tenancy,
};

/// How long a successful probe is reused, provided that no other call is made on the volume.
const PROBE_LIFE: Duration = Duration::from_secs(3);
/// Each call mostly waits for a round trip through FUSE to the bricks, so each job keeps this many
/// more in flight.
const EXTRA_CALLS: usize = 3;
/// After a link or a removal, the client can go on reporting the directory's old mtime. It caches that
/// for a second, and the kernel for another.
const OLD_MTIME_LIFE: Duration = Duration::from_secs(3);
const SMALLEST_SHARD_BYTES: u64 = 4 << 20;

/// A volume that is written through a private mount, which `features.read-only` does not stop.
///
/// Once one of its bricks connects, disconnects or restarts, probes fail until it is
/// [opened again](Destination::reopen).
#[derive(Debug)]
pub struct GlusterDestination {
    name: VolumeName,
    tree: Directory,
    graph: Graph,
    id: Option<Uuid>,
    guard: Guard,
    is_claimed: AtomicBool,
    /// When the last probe succeeded, or `None` if a call has been made since.
    probed_at: Mutex<Option<Instant>>,
    /// When a name was last made, moved or removed.
    named_at: Mutex<Option<Instant>>,
    /// Whether the volume must be mounted again. If a directory needs healing, as after a brick's
    /// crash, and is first reached by its GFID, it is healed, but this mount can never list it.
    is_spoiled: AtomicBool,
    mount: Mount,
}

fn named(name: &VolumeName) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("the volume {name}: {error}"))
}

impl GlusterDestination {
    /// Mounts the volume, for as long as this exists.
    pub fn open(name: &VolumeName) -> io::Result<Self> {
        GlusterDestination::mounted(name, Access::Write)
    }

    /// Mounts it read-only, and with no cache.
    pub(in crate::backends) fn open_to_read(name: &VolumeName) -> io::Result<Self> {
        GlusterDestination::mounted(name, Access::Read)
    }

    fn mounted(name: &VolumeName, access: Access) -> io::Result<Self> {
        let server = name.host().unwrap_or("localhost");
        let mount = Mount::start(&[server.into()], name.volume(), access)?;
        let top = mount.call(|| mount.top()?.reopen(OFlags::RDONLY | OFlags::DIRECTORY))?;
        let graph = Graph::of(&mount).map_err(named(name))?;
        graph.require_quorum().map_err(named(name))?;
        // A mount does not expose its volume's ID, so that comes from glusterd. This host's store
        // may describe another cluster's volume of the same name, so its bricks must match.
        let known = Store::of(name.volume()).describe().ok().filter(|it| graph.is_of(&it.shape));
        let asked = known.is_none().then(|| glusterd::ask(server, name.volume())).flatten();
        let hosts = known.is_none().then(|| [vec![server.into()], graph.hosts()].concat());
        let guard =
            Guard::new(name.volume(), hosts.unwrap_or_default(), asked.map(|it| it.is_read_only));
        let id = known.map(|it| it.shape.id).or(asked.map(|it| it.id));
        let tree = Directory::on_mount(name.to_string().into(), top);
        Ok(GlusterDestination {
            name: name.clone(),
            tree,
            graph,
            id,
            guard,
            is_claimed: false.into(),
            probed_at: None.into(),
            named_at: None.into(),
            is_spoiled: false.into(),
            mount,
        })
    }

    /// Makes a call on the volume, and forces the next probe to check the bricks. A brick may have
    /// gone down during the call, so a reply such as "no such file" cannot be trusted until then.
    fn using<T>(&self, call: impl FnOnce(&Directory) -> io::Result<T>) -> io::Result<T> {
        let result = self.mount.call(|| call(&self.tree));
        *self.probed_at.lock().unwrap_or_else(PoisonError::into_inner) = None;
        result
    }

    /// Like [`using`](Self::using), for a call that changes a directory's names.
    fn naming<T>(&self, call: impl FnOnce(&Directory) -> io::Result<T>) -> io::Result<T> {
        let result = self.using(call);
        *self.named_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        result
    }

    fn check_bricks(&self) -> io::Result<()> {
        self.is_claimed.load(Ordering::Relaxed).then(|| self.guard.check()).transpose()?;
        let mut probed_at = self.probed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if probed_at.is_some_and(|at| at.elapsed() < PROBE_LIFE) {
            return Ok(());
        }
        if self.is_spoiled.load(Ordering::Relaxed) {
            return Err(io::Error::other("a directory was healed, and needs a new mount"));
        }
        let graph = Graph::of(&self.mount)?;
        graph.require_quorum()?;
        if graph != self.graph {
            return Err(io::Error::other("its bricks or its options have changed"));
        }
        self.tree.probe()?;
        *probed_at = Some(Instant::now());
        Ok(())
    }
}

/// Writes the content and attributes of an inode that has just been created.
fn fill(parent: &Handle, name: &[u8], new: &NewInode<'_>, fence: &dyn Keeper) -> io::Result<()> {
    let has_bytes = new.body.size() > 0;
    if !has_bytes && new.attributes.is_none() {
        return Ok(());
    }
    let mut handle =
        Handle::open(parent, name, if has_bytes { OFlags::WRONLY } else { OFlags::PATH })?;
    // A new inode can have inherited only ACLs, so its xattrs need not be listed. They are read
    // before the first write, while the client can still answer from what the lookup cached.
    let inherited = ACLS.map(Vec::from);
    let inherited = if matches!(new.body, Body::Symlink(_)) { &[][..] } else { &inherited };
    let mut before = handle.attributes(&handle.stat()?, inherited)?;
    if let Body::File { size: size @ 1.., content, .. } = new.body {
        let file = File::from(handle.fd);
        content::fill(&file, *size, &**content, fence)?;
        // A write clears `security.capability`. One that the client still buffers would reach the
        // brick after that xattr is set, so it is flushed first.
        if new.attributes.is_some_and(|it| it.xattrs.contains_key(CAPABILITY)) {
            file.sync_all()?;
        }
        (handle, before.mtime) = (Handle::opened(file.into()), UNKNOWN_TIME);
    }
    new.attributes.map_or(Ok(()), |attributes| handle.change_attributes(&before, attributes))?;
    if has_bytes {
        rustix::fs::fsync(&handle)?;
    }
    close(handle.fd)
}

impl Destination for GlusterDestination {
    fn properties(&self) -> Properties {
        Properties {
            keeps_gfids: true,
            copies_links: false,
            may_lose_names: true,
            extra_calls: EXTRA_CALLS,
            volume: self.id,
            layout: self.graph.layout(),
        }
    }

    fn reopen(&self) -> io::Result<Option<Arc<dyn Destination>>> {
        self.tree.unlock();
        Ok(Some(Arc::new(GlusterDestination::open(&self.name)?)))
    }

    fn vault(self: Arc<Self>) -> Option<Arc<dyn Vault>> {
        Some(self)
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.using(Directory::tenancy)
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        let standing = self.custody(Call::Look)?.standing()?;
        self.guard.has_been_on.store(standing.recovery.is_guarded, Ordering::Relaxed);
        self.guard.check().map_err(named(&self.name))?;
        self.using(|tree| tree.claim(owner))
            .map(|()| self.is_claimed.store(true, Ordering::Relaxed))
    }

    fn custody(&self, mut call: Call) -> io::Result<Reply> {
        let mut is_sharded = false;
        match &mut call {
            Call::Record(recovery) => {
                recovery.is_guarded = self.guard.has_been_on.load(Ordering::Relaxed)
            }
            // A write beyond a file's first shard moves none of its times.
            Call::ChangedAt(route) if self.graph.is_sharded => {
                is_sharded = self.look(route)?.is_some_and(|it| it.size > SMALLEST_SHARD_BYTES);
            }
            _ => {}
        }
        Ok(match self.using(|tree| tree.custody(call))? {
            Reply::Standing(standing) => {
                let (hosts, is_read_only) = (self.graph.hosts(), self.guard.is_on());
                Reply::Standing(Standing { hosts, is_read_only, ..*standing }.into())
            }
            Reply::ChangedAt(time, _) => Reply::ChangedAt(time, !is_sharded),
            other => other,
        })
    }

    fn abilities(&self) -> io::Result<Abilities> {
        abilities::test_abilities(self)
    }

    fn probe(&self) -> io::Result<()> {
        self.mount.call(|| self.check_bricks()).map_err(named(&self.name))
    }

    fn probe_space(&self) -> io::Result<()> {
        self.using(Directory::probe_space)
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        self.using(|tree| tree.look(route))
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        let note = |error: &io::Error| {
            let is_spoiled = Errno::from_io_error(error) == Some(Errno::OPNOTSUPP);
            self.is_spoiled.fetch_or(is_spoiled, Ordering::Relaxed);
        };
        self.using(|tree| tree.list(route).inspect_err(note))
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        self.using(|tree| tree.attributes(route))
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        self.using(|tree| tree.holds(route, stamp, body))
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let stamp = new.gfid.into();
        self.naming(|tree| {
            let (parent, name) = tree.parent_for_writing(route)?;
            // On a mount with `aux-gfid-mount`, `/.gfid` is virtual, and would hide a real one.
            if route.area == Area::Tree && route.path == b".gfid" {
                return Err(Errno::PERM.into());
            }
            let was_there = create::place(self.mount.top()?, parent.handle(), name, &new)?;
            let result = match new.body {
                Body::Directory if was_there => return Ok(stamp),
                _ if was_there => tree.mend(route, stamp, new.body, new.attributes),
                _ => fill(parent.handle(), name, &new, &tree.fenced(&())),
            };
            let is_directory = matches!(new.body, Body::Directory);
            let kind = if is_directory { Kind::Directory } else { Kind::File };
            result.map(|()| stamp).inspect_err(|_| {
                if tree.remove(route, kind).is_err() && new.body.size() > 0 {
                    tree.distrust(stamp);
                }
            })
        })
    }

    fn rewrite(
        &self,
        route: &Route,
        stamp: Stamp,
        from: &Inode,
        within: &[Range<u64>],
    ) -> io::Result<()> {
        self.using(|tree| tree.rewrite(route, stamp, from, within))
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        let named_at = *self.named_at.lock().unwrap_or_else(PoisonError::into_inner);
        let doubts_mtime = kind_of(to.mode) == Kind::Directory
            && named_at.is_some_and(|at| at.elapsed() < OLD_MTIME_LIFE);
        self.using(|tree| tree.change_attributes(route, stamp, to, doubts_mtime))
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.naming(|tree| naming::rename(tree, from, to, self.graph.set_count()))
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        self.naming(|tree| naming::link(tree, from, to, self.graph.set_count()))
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        self.naming(|tree| tree.remove(route, kind))
    }

    fn sync(&self) -> io::Result<()> {
        self.probe()
    }
}
