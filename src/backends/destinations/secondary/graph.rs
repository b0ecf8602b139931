//! What a mount knows of its volume: the translators in its volfile, and their connections.

use std::io;

use crate::backends::gluster::glusterd::Shape;
use crate::backends::gluster::mount::Mount;

/// A mount's view of its volume at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Graph {
    bricks: Vec<Connection>,
    /// For each replica or disperse set, the IDs of its bricks and its write quorum.
    sets: Vec<(Vec<String>, usize)>,
    pub is_sharded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Connection {
    id: String,
    /// `HOST:PATH`.
    brick: String,
    is_up: bool,
    /// Changes with each reconnection, so it reveals a brick that went down and came back.
    serial: String,
}

/// The lines from `volume NAME` to `end-volume`.
struct Translator<'a>(&'a str);

impl<'a> Translator<'a> {
    fn value(&self, key: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix(' '))
    }

    fn number(&self, key: &str) -> usize {
        self.value(key).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    fn write_quorum(&self, bricks: usize) -> Option<usize> {
        Some(match (self.value("type")?, self.value("option quorum-type")) {
            ("cluster/disperse", _) => bricks.saturating_sub(self.number("option redundancy")),
            ("cluster/replicate", Some("fixed")) => self.number("option quorum-count"),
            ("cluster/replicate", Some("none")) => 1,
            ("cluster/replicate", _) => bricks.div_ceil(2),
            _ => return None,
        })
    }
}

impl Graph {
    pub fn of(mount: &Mount) -> io::Result<Self> {
        let text = mount.graph_file("volfile")?.unwrap_or_default();
        let (mut bricks, mut sets) = (Vec::new(), Vec::new());
        for translator in text.split("\nend-volume").map(Translator) {
            let text = |key| translator.value(key).unwrap_or_default();
            if text("type") == "protocol/client" {
                bricks.push(Connection {
                    id: text("volume").into(),
                    brick: [text("option remote-host"), text("option remote-subvolume")].join(":"),
                    is_up: mount.reaches(text("volume"))? == Some(true),
                    serial: text("option process-uuid").into(),
                });
            }
            let members: Vec<String> = text("subvolumes").split(' ').map(Into::into).collect();
            sets.extend(translator.write_quorum(members.len()).map(|quorum| (members, quorum)));
        }
        if sets.is_empty() {
            sets.extend(bricks.iter().map(|brick| (vec![brick.id.clone()], 1)));
        }
        // The serial of a brick that is down changes with each attempt to reconnect, which would
        // look like a change to the volume.
        bricks.iter_mut().filter(|brick| !brick.is_up).for_each(|brick| brick.serial.clear());
        if bricks.is_empty() {
            return Err(io::Error::other("its mount names no bricks"));
        }
        Ok(Graph { bricks, sets, is_sharded: text.contains("type features/shard") })
    }

    /// The hosts of its bricks, each once.
    pub fn hosts(&self) -> Vec<String> {
        let hosts = self.bricks.iter().filter_map(|it| it.brick.split_once(":/"));
        std::collections::BTreeSet::from_iter(hosts.map(|(host, _)| host.to_string()))
            .into_iter()
            .collect()
    }

    pub fn set_count(&self) -> usize {
        self.sets.len()
    }

    pub fn is_of(&self, shape: &Shape) -> bool {
        let mut listed = shape.bricks.iter().map(|it| format!("{}:{}", it.host, it.path.display()));
        listed.any(|listed| self.bricks.iter().any(|brick| brick.brick == listed))
    }

    /// Fails if a set lacks its write quorum. The files on such a set can look deleted, and would
    /// be created a second time.
    pub fn require_quorum(&self) -> io::Result<()> {
        for (members, quorum) in &self.sets {
            let own = self.bricks.iter().filter(|brick| members.contains(&brick.id));
            let down: Vec<_> = own.filter(|it| !it.is_up).map(|it| &it.brick[..]).collect();
            if members.len() - down.len() < (*quorum).max(1) {
                let verb = if down.len() == 1 { "is" } else { "are" };
                return Err(io::Error::other(format!("{} {verb} down", down.join(" and "))));
            }
        }
        Ok(())
    }

    pub fn layout(&self) -> u128 {
        let mut hasher = blake3::Hasher::new();
        self.bricks.iter().for_each(|it| _ = hasher.update(it.brick.as_bytes()).update(b"\0"));
        hasher.finalize().as_bytes().first_chunk().copied().map_or(0, u128::from_le_bytes)
    }
}
