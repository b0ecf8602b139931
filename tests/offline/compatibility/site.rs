//! What one archive holds: a state, its mirror or its events, and the bricks' changelogs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use bricklog::backends::Directory;
use bricklog::mirror::{Properties, Stamp};
use bricklog::worker::{Outcome, Primary, Settings, StateFolder, Worker};
use tempfile::TempDir;

use super::logs::Log;
use super::restamped::{Restamped, Stamps, stamps_in};
use super::volume::{Data, Volume};
use crate::support::scratch;

/// The file that lists the mirror's stamps. bricklog itself knows nothing of it.
const STAMPS: &str = "stamps";

pub struct Site {
    pub top: PathBuf,
    archive: PathBuf,
    stamps: Stamps,
    _folder: TempDir,
}

impl Site {
    /// An empty site. It becomes the working directory, so that no absolute path gets into a state.
    pub fn to_be_packed_as(archive: PathBuf) -> Self {
        let folder = scratch();
        std::env::set_current_dir(&folder).unwrap();
        let site = Site { top: PathBuf::new(), archive, stamps: Vec::new(), _folder: folder };
        site.log(1).begin();
        site
    }

    /// While a worker is open, this packs what a kill would leave.
    pub fn pack(&self) {
        let stamps = stamps_in(&self.top.join("mirror")).into_iter();
        let lines: String = stamps.map(|(path, stamp)| format!("{} {path}\n", stamp.0)).collect();
        fs::write(self.top.join(STAMPS), lines).unwrap();
        let mut tar = Command::new("tar");
        tar.args(["--numeric-owner", "--sort=name", "-czf"]).arg(&self.archive).arg(".");
        assert!(tar.status().unwrap().success());
    }

    pub fn unpack(name: &str) -> Self {
        let (folder, archive) = (scratch(), Path::new("tests/formats").join(name));
        let packed = flate2::read::GzDecoder::new(File::open(&archive).unwrap());
        tar::Archive::new(packed).unpack(&folder).unwrap();
        let top = folder.path().to_owned();
        let now = stamps_in(&top.join("mirror"));
        let lines = fs::read_to_string(top.join(STAMPS)).unwrap();
        let lines = lines.lines().map(|line| line.split_once(' ').unwrap());
        let stamps = lines.map(|(old, path)| (now[path], Stamp(old.parse().unwrap()))).collect();
        Site { top, archive, stamps, _folder: folder }
    }

    pub fn log(&self, brick: usize) -> Log {
        Log::of(&self.top.join(format!("brick-{brick}")))
    }

    pub fn state(&self) -> StateFolder {
        StateFolder::new(self.top.join("state"))
    }

    pub fn settings(&self) -> Settings {
        Settings::new(Primary::Bricks(Vec::new()), "/mirror", self.top.join("state"))
    }

    pub fn mirror(&self) -> Restamped {
        let directory = Directory::new(self.top.join("mirror"));
        Restamped { directory, stamps: self.stamps.clone(), properties: Properties::default() }
    }

    pub fn worker(&self, settings: Settings, volume: &Volume) -> Worker {
        Worker::between(settings, Arc::new(volume.clone()), Arc::new(self.mirror())).unwrap()
    }

    /// Runs a worker with the default settings until it has caught up.
    pub fn sync(&self, volume: &Volume) -> Outcome {
        self.worker(self.settings(), volume).run_once().unwrap()
    }

    /// The time up to which each brick's changes are known to be in the mirror.
    pub fn complete(&self) -> Vec<u64> {
        self.state().status().unwrap().bricks.iter().map(|it| it.complete.unwrap_or(0)).collect()
    }

    /// The sizes of the files in the holding area.
    pub fn holding(&self) -> Vec<u64> {
        let entries = fs::read_dir(self.top.join("mirror/.bricklog/holding")).unwrap();
        entries.map(|entry| entry.unwrap().metadata().unwrap().len()).collect()
    }

    /// The paths at which the mirror is not equal to `volume`.
    pub fn differences(&self, volume: &Volume) -> Vec<String> {
        let mirror = self.top.join("mirror");
        let read = |path: PathBuf| match fs::read_link(&path) {
            Ok(target) => Data::Symlink(target.into_os_string().into_vec()),
            Err(_) if path.is_dir() => Data::Directory,
            Err(_) => Data::File(fs::read(path).unwrap()),
        };
        let mut copies: BTreeMap<_, _> = (stamps_in(&mirror).into_keys())
            .map(|path| (path.clone(), read(mirror.join(path))))
            .collect();
        let mut paths = Vec::new();
        for (path, (_, data)) in &volume.inodes {
            paths.extend((copies.remove(path).as_ref() != Some(data)).then(|| path.clone()));
        }
        paths.extend(copies.into_keys());
        paths
    }
}

/// For comparing with a list of paths.
pub const NONE: [&str; 0] = [];
