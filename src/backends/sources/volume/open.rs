//! Opening a volume, by its name or by its bricks.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::client::Client;
use super::given::Given;
use super::health::{Glusterd, Health, Registry};
use super::set::{Member, Set};
use super::{GlusterSource, Volume};
use crate::backends::gluster::brick::{Brick, Disk};
use crate::backends::gluster::glusterd::{Listed, Shape, Store, is_this_host};
use crate::backends::remote::Host;
use crate::backends::{Login, Ssh, VolumeName};

/// The way to a volume's bricks.
#[derive(Clone)]
pub(super) struct Reach {
    ssh: Ssh,
    volume: String,
    shape: Shape,
}

/// The other hosts by name, or why they cannot be reached.
type Hosts = BTreeMap<String, Result<Host, String>>;

fn name_of(brick: &Listed) -> PathBuf {
    let mut name =
        OsString::from(if brick.is_here { "".into() } else { format!("{}:", brick.host) });
    name.push(&brick.path);
    name.into()
}

fn connect(ssh: &Ssh, host: &str, volume: &str) -> io::Result<Host> {
    Host::connect(ssh, &Login::of_host(host).map_err(io::Error::other)?, volume)
}

impl Reach {
    /// All at once, since each that is cut off takes long to tell.
    fn hosts<'a>(&self, bricks: impl Iterator<Item = &'a Listed>) -> Hosts {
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

    fn open(&self, brick: &Listed, hosts: &Hosts) -> Result<Arc<dyn Brick>, String> {
        let opened = match hosts.get(&brick.host).filter(|_| !brick.is_here) {
            Some(host) => host.clone()?.brick(brick.path.as_ref(), &name_of(brick)),
            None => Disk::open_of(self.shape.id, brick.path.as_ref()).map(|it| Arc::new(it) as _),
        };
        opened.map_err(|error| error.to_string())
    }

    /// One of these bricks that can be opened now.
    pub fn any_of(&self, lost: &[&Path]) -> Option<PathBuf> {
        let mut bricks = self.shape.bricks.iter().filter(|brick| lost.contains(&&*name_of(brick)));
        let hosts = self.hosts(bricks.clone());
        bricks.find(|brick| self.open(brick, &hosts).is_ok()).map(name_of)
    }

    fn set(&self, bricks: &[Listed], hosts: &Hosts) -> Set {
        let Shape { set_size, has_arbiter, is_dispersed, write_quorum, .. } = self.shape;
        let member = |(at, brick): (usize, &Listed)| Member {
            name: name_of(brick),
            id: brick.id.clone(),
            is_arbiter: has_arbiter && at + 1 == set_size,
            brick: self.open(brick, hosts),
        };
        let needed = set_size.saturating_sub(write_quorum) + 1;
        Set { members: bricks.iter().enumerate().map(member).collect(), needed, is_dispersed }
    }
}

/// A host that is one of the volume's own has the same store as any other, and needs no ssh.
fn glusterd_for(name: &VolumeName, ssh: &Ssh) -> io::Result<Glusterd> {
    let has_brick_on = |host| {
        let known = Store::of(name.volume()).describe();
        known.is_ok_and(|known| known.shape.bricks.iter().any(|brick| brick.host == host))
    };
    match name.host().filter(|&host| !has_brick_on(host) && !is_this_host(host)) {
        Some(host) => connect(ssh, host, name.volume()).map(Glusterd::There),
        None => Store::open(name.volume()).map(Glusterd::Here),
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
        let reach = Reach { ssh: ssh.clone(), volume: name.volume().into(), shape: shape.clone() };
        let hosts = reach.hosts(shape.bricks.iter());
        let volume = Arc::new(Volume {
            id: shape.id,
            name: Some(name.volume().into()),
            sets: shape
                .bricks
                .chunks(shape.set_size.max(1))
                .map(|it| reach.set(it, &hosts))
                .collect(),
            hosts: hosts.into_values().flatten().collect(),
            client: Some(Client::new(servers, name.volume())),
            health: Health::new(Registry::Glusterd { glusterd, shape }),
        });
        volume.probe()?;
        Volume::keep_watch(&volume, reach)?;
        Ok(GlusterSource(volume))
    }

    /// A volume that is not replicated, dispersed or sharded, with no mount and no need of
    /// glusterd. Anything but the whole of one is refused.
    pub fn of_bricks(paths: &[impl AsRef<Path>]) -> io::Result<Self> {
        let given = Given::open(paths)?;
        let set = |disk: &Arc<Disk>| {
            let (name, brick) = (disk.path.clone(), Ok(disk.clone() as _));
            let members = vec![Member { name, id: String::new(), is_arbiter: false, brick }];
            Set { members, needed: 1, is_dispersed: false }
        };
        let (id, sets) = (given.disks[0].volume, given.disks.iter().map(set).collect());
        let name = Store::name_of(id);
        let store = name.as_deref().map(Store::of);
        let health = Health::new(Registry::Operator { given, store });
        let volume = Volume { id, name, sets, hosts: Vec::new(), client: None, health };
        volume.probe().map(|()| GlusterSource(volume.into()))
    }
}
