//! What glusterd knows of a volume, from the store that it keeps on each of its hosts.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use uuid::Uuid;

const VOLUMES: &str = "/var/lib/glusterd/vols";

/// The `key=value` lines of one of the store's files.
pub(super) struct Info(HashMap<String, String>);

impl Info {
    pub fn read(path: &Path) -> Option<Self> {
        let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Some(Info(pairs.map(|(key, value)| (key.into(), value.into())).collect()))
    }

    /// The `info` file of the volume with this ID, if this host has one.
    pub fn find(volume: Uuid) -> Option<PathBuf> {
        let mut files =
            fs::read_dir(VOLUMES).ok()?.flatten().map(|entry| entry.path().join("info"));
        files.find(|file| Info::read(file).is_some_and(|info| info.volume() == Some(volume)))
    }

    pub fn volume(&self) -> Option<Uuid> {
        self.0.get("volume-id")?.parse().ok()
    }

    /// The paths of the volume's bricks, on whatever host. `file` is the one that this was read from.
    pub fn brick_paths(&self, file: &Path) -> Vec<PathBuf> {
        let path = |number| {
            let name = self.0.get(&format!("brick-{number}"))?;
            Some(Info::read(&file.with_file_name("bricks").join(name))?.0.get("path")?.into())
        };
        (0..self.number("count")).filter_map(path).collect()
    }

    pub fn number(&self, key: &str) -> usize {
        self.0.get(key).and_then(|value| value.parse().ok()).unwrap_or(0)
    }

    /// A switch, under any of GlusterFS's spellings.
    pub fn switch(&self, key: &str) -> Option<bool> {
        let value = self.0.get(key)?.to_ascii_lowercase();
        Some(matches!(&value[..], "on" | "yes" | "true" | "enable" | "1"))
    }
}
