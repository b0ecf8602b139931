//! Opening a volume, by its name or by its bricks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::brick::Brick;
use super::client::Client;
use super::disk::Disk;
use super::given::Given;
use super::health::{Health, Registry};
use super::set::{Member, Set};
use super::{GlusterSource, Volume};
use crate::backends::VolumeName;
use crate::backends::glusterd::{Description, Listed, Shape, Store, is_this_host};

fn describe(name: &VolumeName) -> io::Result<(Store, Description)> {
    let mut store = Store::of(name.volume());
    let description = store.describe().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if !Store::names().iter().any(|it| it == name.volume()) => {
            let known = Some(Store::names().join(", ")).filter(|names| !names.is_empty());
            let known = known.map_or("it knows of none".into(), |names| format!("it has {names}"));
            io::Error::other(format!(
                "glusterd on this host has no volume {}: {known}",
                name.volume()
            ))
        }
        io::ErrorKind::PermissionDenied => io::Error::other("only root can read a volume"),
        _ => error,
    })?;
    let has_brick_on = |host| description.shape.bricks.iter().any(|brick| brick.host == host);
    match name.host() {
        Some(host) if !has_brick_on(host) && !is_this_host(host) => {
            Err(io::Error::other(format!("{host} is not one of the hosts of {}", name.volume())))
        }
        _ => Ok((store, description)),
    }
}

fn member(shape: &Shape, number: usize, listed: &Listed) -> Member {
    let open = || -> io::Result<Arc<dyn Brick>> {
        if !listed.is_here {
            return Err(io::Error::other(format!("it is on the host {}", listed.host)));
        }
        Ok(Arc::new(Disk::open_of(shape.id, listed.path.as_ref())?))
    };
    Member {
        name: listed.path.clone().into(),
        id: listed.id.clone(),
        is_arbiter: shape.has_arbiter && number + 1 == shape.set_size,
        brick: open().map_err(|error| error.to_string()),
    }
}

impl GlusterSource {
    /// Any volume that glusterd knows. It is mounted privately for as long as this exists.
    pub fn named(name: &VolumeName) -> io::Result<Self> {
        let (store, description) = describe(name)?;
        let shape = &description.shape;
        let set = |bricks: &[Listed]| Set {
            members: bricks.iter().enumerate().map(|(at, it)| member(shape, at, it)).collect(),
            needed: shape.set_size + 1 - shape.write_quorum,
            is_dispersed: shape.is_dispersed,
        };
        let mut servers = vec![name.host().unwrap_or("localhost").to_string()];
        for brick in &shape.bricks {
            if !servers.contains(&brick.host) {
                servers.push(brick.host.clone());
            }
        }
        let volume = Arc::new(Volume {
            id: shape.id,
            name: Some(name.volume().into()),
            sets: shape.bricks.chunks(shape.set_size).map(set).collect(),
            client: Some(Client::new(servers, name.volume())),
            health: Health::new(Registry::Glusterd { store, shape: shape.clone() }),
        });
        volume.probe()?;
        Volume::keep_watch(&volume)?;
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
        let health =
            Health::new(Registry::Operator { given, store: name.as_deref().map(Store::of) });
        let volume = Volume { id, name, sets, client: None, health };
        volume.probe().map(|()| GlusterSource(volume.into()))
    }
}
