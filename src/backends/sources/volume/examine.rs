//! Looking at each of a volume's hosts and bricks, whether or not the volume can be opened.

use std::io;
use std::path::PathBuf;

use super::open::{Connector, glusterd_for, name_of};
use crate::backends::gluster::georep::gsyncd_runs_here;
use crate::backends::gluster::glusterd::Description;
use crate::backends::{Ssh, VolumeName};

pub(crate) struct Examined {
    pub description: Description,
    /// The other hosts.
    pub hosts: Vec<(String, Result<HostFacts, String>)>,
    /// The bricks of the hosts that can be reached, and whether each is full.
    pub bricks: Vec<(PathBuf, Result<bool, String>)>,
    pub runs_gsyncd: bool,
}

#[derive(Default)]
pub(crate) struct HostFacts {
    /// Whether its bricklog speaks only an earlier protocol.
    pub is_outdated: bool,
    /// By how much its clock is ahead of this host's, at least. Negative if it is behind.
    pub clock_lead_ms: i64,
}

#[cfg(feature = "cli")]
pub(crate) fn describe(name: &VolumeName, ssh: &Ssh) -> io::Result<Description> {
    glusterd_for(name, ssh)?.describe()
}

/// gsyncd counts if it writes to `secondary`, or where that is empty, to any volume.
pub(crate) fn examine(name: &VolumeName, ssh: &Ssh, secondary: &str) -> io::Result<Examined> {
    let description = glusterd_for(name, ssh)?.describe()?;
    let (volume, shape) = (name.volume().into(), description.shape.clone());
    let connector = Connector { ssh: ssh.clone(), volume, shape };
    let links = connector.hosts(connector.shape.bricks.iter());
    let runs_gsyncd = gsyncd_runs_here(name.volume(), secondary)?
        || links.values().flatten().any(|host| host.runs_gsyncd(secondary).unwrap_or(false));
    let mut hosts = Vec::from_iter(links.iter().map(|(name, link)| {
        (name.clone(), link.as_ref().map(|_| HostFacts::default()).map_err(String::clone))
    }));
    let (mut bricks, now_ms) = (Vec::new(), || jiff::Timestamp::now().as_millisecond());
    for listed in &connector.shape.bricks {
        let host = hosts.iter_mut().find(|(name, _)| !listed.is_here && *name == listed.host);
        let facts = match host {
            Some((_, Err(_))) => continue,
            Some((_, Ok(facts))) => facts,
            None => &mut HostFacts::default(),
        };
        let is_full = connector.open(listed, &links).and_then(|brick| {
            let (asked_ms, reply) = (now_ms(), brick.probe().map_err(|it| it.to_string())?);
            facts.clock_lead_ms = reply.now_ms - reply.now_ms.min(now_ms()).max(asked_ms);
            facts.is_outdated = brick.is_outdated();
            Ok(reply.is_full)
        });
        bricks.push((name_of(listed), is_full));
    }
    Ok(Examined { description, hosts, bricks, runs_gsyncd })
}
