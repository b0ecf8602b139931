//! What glusterd knows of a volume, from the store that it keeps on each of its hosts.
//!
//! The store can be read at every step, and also while glusterd itself is down.

use std::ffi::OsString;
use std::net::{ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};
use std::{fs, io};

use std::process::{Command, Stdio};
use std::time::Duration;

use uuid::Uuid;

use crate::backends::gluster::options::StoreFile;
use crate::backends::posix::{at, refusal};
use crate::format::htime::USUAL_ROLLOVER_SECONDS;
use crate::mirror::LogSettings;

const STORE: &str = "/var/lib/glusterd";

/// A volume, as its host's glusterd has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Description {
    pub shape: Shape,
    /// It rises with each change to the bricks or the options.
    pub revision: u64,
    pub log: LogSettings,
    pub is_sharded: bool,
    /// Whether `features.ctime` is on, so that clients see the mtime in an xattr.
    pub has_client_times: bool,
    /// Whether bitrot detection is on. The protocol does not carry this from another host.
    pub has_bitrot: bool,
    /// Why it cannot be mirrored. Another host sends this as an error, in place of the description.
    pub obstacle: Option<String>,
}

/// Which bricks there are, and how they share the work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub id: Uuid,
    /// One set after another, with any arbiter last in its set.
    pub bricks: Vec<ListedBrick>,
    pub set_size: usize,
    pub has_arbiter: bool,
    pub is_dispersed: bool,
    /// The fewest bricks of a set that a change can have reached.
    pub write_quorum: usize,
}

/// A brick, as glusterd lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListedBrick {
    pub host: String,
    pub path: OsString,
    pub id: String,
    /// Whether it is on the host whose store this is from.
    pub is_here: bool,
}

impl Description {
    /// Fails for a volume whose bricks or changelogs would be misread.
    pub fn if_supported(self) -> io::Result<Self> {
        match &self.obstacle {
            Some(why) => Err(io::Error::other(why.clone())),
            None => Ok(self),
        }
    }
}

/// One volume's folder in the store.
#[derive(Debug)]
pub(crate) struct Store {
    folder: PathBuf,
    /// The text of `info` when it was last read, and the description that was made from it.
    last: Option<(Vec<u8>, Description)>,
}

impl Store {
    pub fn of(name: &str) -> Self {
        Store { folder: Path::new(STORE).join("vols").join(name), last: None }
    }

    /// Refuses a volume that this host does not know.
    pub fn open(name: &str) -> io::Result<Self> {
        let (mut store, names) = (Store::of(name), Store::names());
        if !rustix::process::geteuid().is_root() {
            return Err(io::Error::other("only root can read a volume"));
        } else if !names.iter().any(|known| known == name) {
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(io::Error::other(format!("glusterd has no volume {name}: it has {known}")));
        }
        store.describe().map(|_| store)
    }

    fn names() -> Vec<String> {
        let entries = fs::read_dir(Path::new(STORE).join("vols")).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The name of the volume with this ID, if this host knows it.
    pub fn name_of(id: Uuid) -> Option<String> {
        let has_id = |name: &String| Store::of(name).describe().is_ok_and(|it| it.shape.id == id);
        Store::names().into_iter().find(has_id)
    }

    pub fn is_read_only(&self) -> Option<bool> {
        Some(is_read_only(&StoreFile::read(&self.folder.join("info")).ok()?))
    }

    pub fn describe(&mut self) -> io::Result<Description> {
        let path = self.folder.join("info");
        let text = fs::read(&path).map_err(at(&path))?;
        if let Some((_, description)) = self.last.as_ref().filter(|(last, _)| *last == text) {
            return Ok(description.clone());
        }
        let info = StoreFile::parse(&text);
        let rollover_seconds =
            info.seconds("changelog.rollover-time").unwrap_or(USUAL_ROLLOVER_SECONDS);
        let is_on = info.switch("changelog.changelog") == Some(true);
        let shape = self.shape(&info)?.ok_or_else(|| refusal(&path, "it describes no volume"))?;
        let name = self.folder.file_name().unwrap_or_default().to_string_lossy();
        let description = Description {
            obstacle: info.obstacle(&name, shape.bricks.iter().map(|it| it.path.as_ref())),
            shape,
            revision: info.number("version") as u64,
            log: LogSettings { is_on, rollover_seconds },
            is_sharded: info.switch("features.shard") == Some(true),
            has_client_times: info.switch("features.ctime") != Some(false),
            has_bitrot: info.switch("features.bitrot") == Some(true),
        };
        Ok(self.last.insert((text, description)).1.clone())
    }

    fn shape(&self, info: &StoreFile) -> io::Result<Option<Shape>> {
        let own = StoreFile::read(&Path::new(STORE).join("glusterd.info"))?;
        let mut bricks = Vec::new();
        for number in 0..info.number("count") {
            let file = self.folder.join("bricks").join(info.path(&format!("brick-{number}")));
            let brick = StoreFile::read(&file)?;
            let host = brick.text("hostname").unwrap_or_default();
            let owner = brick.text("uuid").filter(|&uuid| uuid != Uuid::nil().to_string());
            bricks.push(ListedBrick {
                host: host.into(),
                path: brick.path("path"),
                id: brick.text("brick-id").unwrap_or_default().into(),
                is_here: owner
                    .map_or_else(|| is_this_host(host), |it| Some(it) == own.text("UUID")),
            });
        }
        let (fragments, replicas) = (info.number("disperse_count"), info.number("replica_count"));
        let set_size = fragments.max(replicas).max(1);
        let write_quorum = match fragments {
            0 => info.write_quorum(set_size),
            _ => fragments.saturating_sub(info.number("redundancy_count")).max(1),
        };
        let id = info.text("volume-id").and_then(|id| id.parse().ok());
        let id = id.filter(|_| !bricks.is_empty() && bricks.len().is_multiple_of(set_size));
        let (has_arbiter, is_dispersed) = (info.number("arbiter_count") > 0, fragments > 0);
        Ok(id.map(|id| Shape { id, bricks, set_size, has_arbiter, is_dispersed, write_quorum }))
    }
}

/// What is known of another cluster's volume.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub id: Uuid,
    pub is_read_only: bool,
}

/// `None` unless the `gluster` command is installed and that host replies.
pub(crate) fn ask(host: &str, volume: &str) -> Option<Asked> {
    let mut command = Command::new("gluster");
    command.args(["--mode=script", "--timeout=10", &format!("--remote-host={host}")]);
    command.args(["volume", "info", volume]).stdin(Stdio::null());
    let output = super::subprocess::stdout_within(&mut command, Duration::from_secs(60)).ok()?;
    let text = String::from_utf8_lossy(&output);
    let info = StoreFile::parse(text.replace(": ", "=").as_bytes());
    Some(Asked { id: info.text("Volume ID")?.parse().ok()?, is_read_only: is_read_only(&info) })
}

fn is_read_only(info: &StoreFile) -> bool {
    info.switch("features.read-only") == Some(true)
}

/// Tells by binding a socket, which works only for one of this host's addresses. Nothing is sent.
pub(crate) fn is_this_host(host: &str) -> bool {
    let mut addresses = (host, 0).to_socket_addrs().into_iter().flatten();
    addresses.any(|address| UdpSocket::bind(address).is_ok())
}
