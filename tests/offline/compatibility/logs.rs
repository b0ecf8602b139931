//! A brick's changelogs, which are packed with the state that has read them.

use std::fs;
use std::path::{Path, PathBuf};

use bricklog::format::{Change, Encoder, Encoding, Entry, Mode, Name, Ownership, Place};
use bricklog::mirror::Dirent;
use uuid::Uuid;

use super::volume::{Data, Volume};
use crate::support::append;

pub const INTERVAL_SECONDS: u64 = 15;
/// The folder of the day on which all of the rollovers fall.
const DAY: &str = "2023/11/14";

/// When the interval with this number ends. The changelog was switched on at number 0.
pub fn rollover(number: u64) -> u64 {
    1_700_000_000 + number * INTERVAL_SECONDS
}

pub struct Log {
    folder: PathBuf,
}

fn place(dirent: &Dirent) -> Place<'_> {
    Place { parent: dirent.parent, name: Name::new(&dirent.name) }
}

fn header() -> Vec<u8> {
    Encoder::new(Encoding::Ascii).bytes().into()
}

impl Log {
    pub fn of(brick: &Path) -> Self {
        Log { folder: brick.join(".glusterfs/changelogs") }
    }

    /// Switches it on, and lets one empty interval pass.
    pub fn begin(&self) {
        append(&self.folder.join("CHANGELOG"), &header());
        self.roll(1);
    }

    pub fn create(&self, volume: &Volume, path: &str) {
        let ownership = Some(Ownership { mode: Mode(0o100644), uid: 0, gid: 0 });
        let dirent = volume.dirent(path);
        let entry = Entry::Create { place: place(&dirent), ownership };
        self.push(volume.gfid(path), Change::Entry(entry));
    }

    /// Takes `path` out of `volume`, with all that is below it.
    pub fn remove(&self, volume: &mut Volume, path: &str) {
        let is_below = |it: &&String| *it == path || it.starts_with(&format!("{path}/"));
        for path in Vec::from_iter(volume.inodes.keys().rev().filter(is_below).cloned()) {
            let dirent = volume.dirent(&path);
            let place = place(&dirent);
            let entry = match volume.inodes[&path].1 {
                Data::Directory => Entry::Rmdir { place, path: None },
                _ => Entry::Unlink { place, path: None },
            };
            self.push(volume.gfid(&path), Change::Entry(entry));
            volume.inodes.remove(&path);
        }
    }

    pub fn write(&self, volume: &Volume, path: &str) {
        self.push(volume.gfid(path), Change::Data);
    }

    /// `volume` has the new name already.
    pub fn rename(&self, volume: &Volume, from: &str, to: &str) {
        let (old, new) = (volume.dirent(from), volume.dirent(to));
        let entry = Entry::Rename { from: place(&old), to: place(&new) };
        self.push(volume.gfid(to), Change::Entry(entry));
    }

    fn push(&self, gfid: Uuid, change: Change<'_>) {
        let mut encoder = Encoder::new(Encoding::Ascii);
        encoder.push(gfid, &change).unwrap();
        append(&self.folder.join("CHANGELOG"), &encoder.bytes()[header().len()..]);
    }

    /// Ends the interval with this number. A brick lists an empty one in lower case, with no file.
    pub fn roll(&self, number: u64) {
        let open = self.folder.join("CHANGELOG");
        let is_empty = fs::read(&open).unwrap() == header();
        let stem = if is_empty { "changelog" } else { "CHANGELOG" };
        let closed = format!("{DAY}/{stem}.{}", rollover(number));
        if !is_empty {
            fs::create_dir_all(self.folder.join(DAY)).unwrap();
            fs::rename(&open, self.folder.join(&closed)).unwrap();
            append(&open, &header());
        }
        let index = self.folder.join(format!("htime/HTIME.{}", rollover(0)));
        append(&index, format!("/brick/.glusterfs/changelogs/{closed}\0").as_bytes());
    }
}
