//! Opening the volume and the destination that the settings name.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use super::error::SyncError;
use super::folder::{HOSTS, StateFolder};
use super::settings::{Primary, Settings, inner_path, resolve};
use super::watchdog::Watchdog;
use crate::backends::{Directory, GlusterSource, Opened, Pair, Target};
use crate::events::Outlet;
use crate::format::Escaped;
use crate::mirror::{Ends, Halt, Source, Subtree, Tenancy};

/// Both ends of the work, opened.
pub(super) enum Connection {
    /// With the stock geo-replication pair, if one is taken over.
    Mirror(Ends, Option<Pair>),
    Stream(Arc<dyn Source>, Arc<dyn Outlet>),
}

impl Connection {
    pub fn source(&self) -> &dyn Source {
        match self {
            Connection::Mirror(Ends { source, .. }, _) | Connection::Stream(source, _) => &**source,
        }
    }

    /// Another handle on the ends that an embedding program has brought. Those have no pair.
    pub fn share(&self) -> Self {
        match self {
            Connection::Mirror(ends, _) => Connection::Mirror(ends.clone(), None),
            Connection::Stream(source, outlet) => {
                Connection::Stream(source.clone(), outlet.clone())
            }
        }
    }

    /// Has each end open itself anew, if it must after an outage.
    pub fn reopen(&mut self) -> Result<(), SyncError> {
        let outage = |halt: Halt| SyncError::Outage(halt.to_string());
        let (Connection::Mirror(Ends { source, .. }, _) | Connection::Stream(source, _)) = self;
        if let Some(new) = source.reopen().map_err(Halt::Source).map_err(outage)? {
            *source = new;
        }
        if let Connection::Mirror(Ends { destination, .. }, _) = self
            && let Some(new) = destination.reopen().map_err(Halt::Destination).map_err(outage)?
        {
            *destination = new;
        }
        Ok(())
    }

    pub fn watched_by(self, watchdog: &Watchdog) -> Self {
        match self {
            Connection::Mirror(Ends { source, destination }, pair) => {
                let (source, destination) =
                    (watchdog.source(source), watchdog.destination(destination));
                Connection::Mirror(Ends { source, destination }, pair)
            }
            Connection::Stream(source, outlet) => {
                Connection::Stream(watchdog.source(source), watchdog.outlet(outlet))
            }
        }
    }
}

impl Settings {
    /// Refuses places that lie in one another.
    pub(super) fn check_places(&self, source: &GlusterSource) -> Result<(), SyncError> {
        let bricks = source.replica_sets().into_iter().flat_map(|set| set.bricks);
        let bricks = bricks.filter(|brick| brick.is_absolute()).map(|brick| resolve(&brick));
        let bricks = bricks.collect::<Result<Vec<_>, _>>()?;
        let to =
            if let Target::Directory(to) | Target::Jsonl(to) = &self.to { Some(to) } else { None };
        for (path, what) in
            to.map(|to| (to, "destination")).into_iter().chain([(&self.state, "state")])
        {
            let given = bricks.iter().find(|brick| path.starts_with(brick));
            if let Some(brick) =
                given.map(PathBuf::as_path).or_else(|| Directory::enclosing_brick(path))
            {
                let why = format!("the {what} lies inside the brick {}", Escaped::path(brick));
                return Err(SyncError::refused(path, why));
            }
            if source.is_mounted_at(path) {
                return Err(SyncError::refused(
                    path,
                    format!("the {what} lies on the volume itself"),
                ));
            }
        }
        let is_inside = |path: &&PathBuf| to.is_some_and(|to| path.starts_with(to));
        bricks.iter().chain([&self.state]).find(is_inside).map_or(Ok(()), |inner| {
            Err(SyncError::refused(inner, "it lies inside the destination, and would be deleted"))
        })
    }

    /// Refuses a setting that means nothing for this kind of destination.
    pub(super) fn check_options(&self) -> Result<(), SyncError> {
        let of_mirrors = [
            (!self.exclude.is_empty(), "--exclude"),
            (self.ignore_deletes, "--ignore-deletes"),
            (self.no_xattrs, "--no-xattrs"),
            (self.no_acls, "--no-acls"),
            (self.no_owner, "--no-owner"),
            (self.resume_georep, "--resume-georep"),
            (self.rescan.is_some(), "--rescan"),
            (self.keeps_changes(), "--keep"),
            (self.max_delete.is_some(), "--max-delete"),
            (self.subdir.is_some(), "--subdir"),
            (self.standby, "--standby"),
            (self.failback, "--failback"),
        ];
        let is_volume = self.own_ends.is_some()
            || matches!(self.to, Target::Volume(_) | Target::RemoteVolume(..));
        let why = match of_mirrors.iter().find(|(is_given, _)| *is_given) {
            Some((_, flag)) if self.takes_events() => {
                format!("{flag} is for mirrors, not for events")
            }
            _ if self.keeps_changes() && matches!(self.to, Target::S3(_)) => {
                "--keep is not for S3; turn on the bucket's versioning, which keeps old and deleted \
                 objects, and let a lifecycle rule expire them".into()
            }
            _ if self.standby && !is_volume && !matches!(self.to, Target::RemoteDirectory(..)) => {
                "--standby takes an ssh://, gluster:// or gluster+ssh:// destination, which has a lock \
                 that all hosts see".into()
            }
            _ if self.failback && !is_volume => "--failback takes a gluster:// or gluster+ssh:// destination".into(),
            _ if self.subdir.is_some() && (self.resume_georep || self.failback) => {
                "--resume-georep and --failback are for whole volumes, and not for --subdir".into()
            }
            _ if self.resume_georep && self.failback => "--failback and --resume-georep do not go together".into(),
            _ if self.resume_georep && self.own_ends.is_some() => {
                "a pair can be resumed only by `Worker::new`".into()
            }
            _ if self.from_now && !self.takes_events() => {
                "--from-now is for nats:// and jsonl:".into()
            }
            _ => return Ok(()),
        };
        Err(SyncError::refused(&self.to_shown(), why))
    }

    /// Also returns the stock pair, if one is to be resumed.
    pub(super) fn connect_mirror(&self) -> Result<(Ends, Option<Pair>), SyncError> {
        match self.connect()? {
            Connection::Mirror(ends, pair) => Ok((ends, pair)),
            Connection::Stream(..) => Err(SyncError::refused(
                &self.to_shown(),
                "it takes events, so there is no tree to compare",
            )),
        }
    }

    pub(super) fn connect(&self) -> Result<Connection, SyncError> {
        if self.own_ends.is_some() {
            let why =
                "it belongs to a program that embeds bricklog, and only that can open its ends";
            return Err(SyncError::refused(&self.state, why));
        }
        self.check_options()?;
        let source = self.open_source()?;
        self.check_places(&source)?;
        self.join(source, self.open_destination()?)
    }

    pub(super) fn open_source(&self) -> Result<GlusterSource, SyncError> {
        let source = match &self.primary {
            Primary::Volume(name) => GlusterSource::named(name, &self.ssh),
            Primary::Bricks(bricks) => GlusterSource::of_bricks(bricks),
        };
        source.map_err(SyncError::unfit)
    }

    pub(super) fn join(&self, source: GlusterSource, to: Opened) -> Result<Connection, SyncError> {
        let destination = match to {
            Opened::Destination(destination) => destination,
            Opened::Outlet(outlet) => return Ok(Connection::Stream(Arc::new(source), outlet)),
        };
        for brick in source.outdated_bricks() {
            self.warnings.once(&format!(
                "{}: its host has an earlier bricklog, which tells of no security.* xattrs and no \
                 bitrot marks; upgrade it",
                Escaped::path(brick)
            ));
        }
        let secondary = destination.properties().volume;
        if secondary == Some(source.volume()) {
            return Err(SyncError::refused(&self.to_shown(), "it is the volume itself"));
        }
        let pair = match (&self.to, secondary) {
            _ if !self.resume_georep => None,
            (Target::Volume(name) | Target::RemoteVolume(_, name), secondary) => {
                let unknown =
                    || SyncError::refused(&self.to_shown(), "its glusterd does not tell its ID");
                Some(Pair::new(&source, secondary.ok_or_else(unknown)?, name.volume()))
            }
            _ => {
                let why = "--resume-georep takes a gluster:// or gluster+ssh:// destination";
                return Err(SyncError::refused(&self.to_shown(), why));
            }
        };
        pair.iter().try_for_each(Pair::require_stopped).map_err(SyncError::unfit)?;
        Ok(Connection::Mirror(Ends { source: self.narrowed(Arc::new(source))?, destination }, pair))
    }

    /// The part of the volume that is mirrored.
    pub(super) fn narrowed(&self, whole: Arc<dyn Source>) -> Result<Arc<dyn Source>, SyncError> {
        let path = self.subdir.as_deref().map(|path| inner_path(path, None)).transpose()?;
        let Some(path) = path.filter(|path| !path.is_empty()) else { return Ok(whole) };
        Ok(Arc::new(Subtree::open(whole, &path).map_err(SyncError::unfit)?))
    }

    /// A volume is also tried at its other hosts, where it must turn out to be this state's mirror.
    pub(super) fn open_destination(&self) -> Result<Opened, SyncError> {
        let folder = StateFolder::new(&self.state);
        let identity = folder.identity().ok().filter(|it| it.to == self.to.to_os_string());
        let hosts =
            identity.as_ref().and_then(|_| folder.read(HOSTS).ok().flatten()).unwrap_or_default();
        let mut ways = Vec::from_iter(
            hosts.iter().filter_map(|host| Some((self.to.by_host(host)?, Some(host)))),
        );
        ways.retain(|(way, _)| *way != self.to);
        // Each try at a host that is down takes many seconds, so the last good one goes first.
        let last_good = self.last_good_host.lock().unwrap_or_else(PoisonError::into_inner).clone();
        ways.insert(0, (self.to.clone(), None));
        ways.sort_by_key(|(_, host)| *host != last_good.as_ref());
        let mut failure = None;
        for (way, host) in ways.into_iter().take_while(|_| !self.stop.is_requested()) {
            let is_ours = |opened: &Opened| {
                let Opened::Destination(it) = opened else { return false };
                matches!(it.tenancy(), Ok(Tenancy::Mirror(owner)) if Some(owner.volume) == identity.as_ref().map(|it| it.volume))
            };
            match way.open(&self.ssh) {
                Ok(opened) if host.is_none() || is_ours(&opened) => {
                    if let Some(host) = host.filter(|&host| Some(host) != last_good.as_ref()) {
                        tracing::warn!(
                            "the destination is reached by way of {host}, since its own host is not"
                        );
                    }
                    *self.last_good_host.lock().unwrap_or_else(PoisonError::into_inner) =
                        host.cloned();
                    return Ok(opened);
                }
                Err(error) if host.is_none() => failure = Some(error),
                _ => {}
            }
        }
        Err(failure.map_or(SyncError::Stopped, SyncError::unfit))
    }
}
