//! Opening a volume, by its name or by its bricks.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::client::MountClient;
use super::given::GivenBricks;
use super::health::{BrickList, Health};
use super::seams::SystemClock;
use super::set::{Member, Set};
use super::{Client, Clock, GlusterSource, Glusterd, Volume};
use crate::backends::gluster::brick::{Brick, Disk};
use crate::backends::gluster::glusterd::{Description, ListedBrick, Shape, Store, is_this_host};
use crate::backends::remote::Host;
use crate::backends::{Login, Ssh, VolumeName};

/// Opens a volume's bricks, here or through ssh.
pub(super) struct Connector {
    pub ssh: Ssh,
    pub volume: String,
    pub shape: Shape,
}

/// The other hosts by name, or why they cannot be reached.
type Hosts = BTreeMap<String, Result<Host, String>>;

pub(super) fn name_of(brick: &ListedBrick) -> PathBuf {
    let mut name =
        OsString::from(if brick.is_here { "".into() } else { format!("{}:", brick.host) });
    name.push(&brick.path);
    name.into()
}

fn connect(ssh: &Ssh, host: &str, volume: &str) -> io::Result<Host> {
    Host::connect(ssh, &Login::of_host(host).map_err(io::Error::other)?, volume)
}

impl Connector {
    /// Connects to all at once, since each host that is cut off costs a whole timeout.
    pub(super) fn hosts<'a>(&self, bricks: impl Iterator<Item = &'a ListedBrick>) -> Hosts {
        let mut names: Vec<_> = bricks.filter(|it| !it.is_here).map(|it| &it.host).collect();
        names.sort();
        names.dedup();
        std::thread::scope(|scope| {
            let try_to = |host| scope.spawn(move || connect(&self.ssh, host, &self.volume));
            let tries: Vec<_> = names.iter().map(|host| try_to(host)).collect();
            let results = tries
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())));
            let results = results.map(|it| it.map_err(|error| format!("out of reach: {error}")));
            names.iter().map(|&name| name.clone()).zip(results).collect()
        })
    }

    pub(super) fn open(
        &self,
        brick: &ListedBrick,
        hosts: &Hosts,
    ) -> Result<Arc<dyn Brick>, String> {
        let opened = match hosts.get(&brick.host).filter(|_| !brick.is_here) {
            Some(host) => host.clone()?.brick(brick.path.as_ref(), &name_of(brick)),
            None => Disk::open_of(self.shape.id, brick.path.as_ref()).map(|it| Arc::new(it) as _),
        };
        opened.map_err(|error| error.to_string())
    }

    /// One of these bricks that can be opened now.
    fn any_of(&self, lost: &[&Path]) -> Option<PathBuf> {
        let mut bricks = self.shape.bricks.iter().filter(|brick| lost.contains(&&*name_of(brick)));
        let hosts = self.hosts(bricks.clone());
        bricks.find(|brick| self.open(brick, &hosts).is_ok()).map(name_of)
    }
}

/// The sets of a volume, with each brick that `open` can open.
fn sets_of(
    shape: &Shape,
    open: impl Fn(&ListedBrick) -> Result<Arc<dyn Brick>, String>,
) -> Vec<Set> {
    let Shape { set_size, has_arbiter, is_dispersed, write_quorum, .. } = *shape;
    let member = |(at, brick): (usize, &ListedBrick)| {
        let is_arbiter = has_arbiter && at + 1 == set_size;
        Member::new(name_of(brick), brick.id.clone(), is_arbiter, open(brick))
    };
    // The fewest bricks that are sure to include one of every write quorum.
    let needed = set_size.saturating_sub(write_quorum) + 1;
    let set = |bricks: &[ListedBrick]| {
        let members = bricks.iter().enumerate().map(member).collect();
        Set::new(members, needed, is_dispersed)
    };
    shape.bricks.chunks(set_size.max(1)).map(set).collect()
}

impl Glusterd for Store {
    fn describe(&mut self) -> io::Result<Description> {
        Store::describe(self)
    }
}

impl Glusterd for Host {
    fn describe(&mut self) -> io::Result<Description> {
        let mut description = Host::describe(self)?;
        description.shape.bricks.iter_mut().for_each(|brick| brick.is_here = false);
        // The protocol does not carry this option, so assume the worst. It only sends reads through
        // the mount, and only for bricks whose hosts are too old to report bitrot marks.
        description.has_bitrot = true;
        Ok(description)
    }
}

/// All of a cluster's hosts have the same store. So if this host is in the named host's cluster, its
/// own store is read, with no ssh.
pub(super) fn glusterd_for(name: &VolumeName, ssh: &Ssh) -> io::Result<Box<dyn Glusterd>> {
    let has_brick_on = |host| {
        let known = Store::of(name.volume()).describe();
        known.is_ok_and(|known| known.shape.bricks.iter().any(|brick| brick.host == host))
    };
    Ok(match name.host().filter(|&host| !has_brick_on(host) && !is_this_host(host)) {
        Some(host) => Box::new(connect(ssh, host, name.volume())?),
        None => Box::new(Store::open(name.volume())?),
    })
}

impl Volume {
    fn new(
        shape: Shape,
        sets: Vec<Set>,
        glusterd: Box<dyn Glusterd>,
        client: impl Client + 'static,
        clock: impl Clock + 'static,
    ) -> Self {
        Volume {
            id: shape.id,
            name: None,
            address: None,
            sets,
            hosts: Vec::new(),
            client: Some(Box::new(client)),
            clock: Box::new(clock),
            health: Health::new(BrickList::Glusterd { glusterd, shape }),
        }
    }
}

impl GlusterSource {
    /// Any volume that glusterd knows. It is mounted privately for as long as this exists, and its
    /// other hosts are reached through `ssh`.
    pub fn named(name: &VolumeName, ssh: &Ssh) -> io::Result<Self> {
        let mut glusterd = glusterd_for(name, ssh)?;
        let shape = glusterd.describe()?.if_supported()?.shape;
        let mut servers = vec![name.host().unwrap_or("localhost").to_string()];
        for brick in &shape.bricks {
            if !servers.contains(&brick.host) {
                servers.push(brick.host.clone());
            }
        }
        let connector =
            Connector { ssh: ssh.clone(), volume: name.volume().into(), shape: shape.clone() };
        let hosts = connector.hosts(shape.bricks.iter());
        let sets = sets_of(&shape, |brick| connector.open(brick, &hosts));
        let client = MountClient::new(servers, name.volume());
        let volume = Arc::new(Volume {
            name: Some(name.volume().into()),
            address: Some((name.clone(), ssh.clone())),
            hosts: hosts.into_values().flatten().collect(),
            ..Volume::new(shape, sets, glusterd, client, SystemClock)
        });
        volume.probe()?;
        volume.watch_in_background(move |lost| connector.any_of(lost))?;
        Ok(GlusterSource(volume))
    }

    /// Like [`named`](Self::named), over other bricks than real ones. It starts no thread, so the
    /// caller must call [`watch`](Self::watch).
    #[cfg(test)]
    pub(crate) fn over(
        mut glusterd: Box<dyn Glusterd>,
        open: impl Fn(&ListedBrick) -> Result<Arc<dyn Brick>, String>,
        client: impl Client + 'static,
        clock: impl Clock + 'static,
    ) -> io::Result<Self> {
        let shape = glusterd.describe()?.if_supported()?.shape;
        let sets = sets_of(&shape, open);
        let volume = Volume::new(shape, sets, glusterd, client, clock);
        volume.probe().map(|()| GlusterSource(volume.into()))
    }

    #[cfg(test)]
    pub(crate) fn watch(&self, any_of: impl Fn(&[&Path]) -> Option<PathBuf>) {
        self.0.watch(any_of);
    }

    /// A volume that is not replicated, dispersed or sharded, with no mount and no need of
    /// glusterd. Anything but the whole of one is refused.
    pub fn of_bricks(paths: &[impl AsRef<Path>]) -> io::Result<Self> {
        let given = GivenBricks::open(paths)?;
        let set = |disk: &Arc<Disk>| {
            let member = Member::new(disk.path.clone(), String::new(), false, Ok(disk.clone()));
            Set::new(vec![member], 1, false)
        };
        let (id, sets) = (given.disks[0].volume, given.disks.iter().map(set).collect());
        let name = Store::name_of(id);
        let store = name.as_deref().map(Store::of);
        let health = Health::new(BrickList::Operator { given, store });
        let (hosts, clock) = (Vec::new(), Box::new(SystemClock));
        let volume = Volume { id, name, address: None, sets, hosts, client: None, clock, health };
        volume.probe().map(|()| GlusterSource(volume.into()))
    }
}
