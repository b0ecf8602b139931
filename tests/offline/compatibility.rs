//! What each released format version wrote, which every later version must take up whole.
//!
//! An archive in `tests/formats` is never changed. `1.tar.gz` was made by `write_the_fixture` from
//! the volume of `testdata/save`, with one item parked and one batch of events not yet acknowledged.
//!
//! Each of the others holds one kind of unfinished work. The function that wrote it stands beside
//! the test that takes it up, and `write_the_missing_archives` calls them all.

mod crashes;
mod gaps;
pub mod logs;
mod readers;
mod restamped;
pub mod site;
mod stops;
pub mod volume;
mod waiting;

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use bricklog::backends::{Directory, JsonlFile, Target};
use bricklog::events::{Event, Outlet, Receipt, Resumed};
use bricklog::format::ROOT_GFID;
use bricklog::journal::{Live, Position, Tail};
use bricklog::mirror::{
    Answer, Body, Content, Dirent, Hints, Inode, Kind, Node, ReplicaSet, Source,
};
use bricklog::worker::{Primary, Settings, SyncError, Worker};
use serde_json::Value;
use uuid::{Uuid, uuid};

use crate::conformance::attributes;
use crate::support::{run, scratch};

const BRICK: &str = "testdata/save/brick-1";
const DOCS: Uuid = uuid!("de4aadbe-32ff-496a-b2fc-cbf1eba36af5");
const REPORT: Uuid = uuid!("e23c0382-4d63-4cb0-aaf2-5bd1360d9897");
const LOCKED: Uuid = Uuid::from_u128(0xabc);
const NAMES: [(Uuid, &str, Uuid); 4] = [
    (ROOT_GFID, "docs", DOCS),
    (DOCS, "report.txt", REPORT),
    (ROOT_GFID, "latest", REPORT),
    (DOCS, "locked", LOCKED),
];

struct Volume {
    is_locked: bool,
}

struct Text;

impl Content for Text {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(from..4))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut &b"text"[offset as usize..], buffer)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Source for Volume {
    fn volume(&self) -> Uuid {
        Uuid::max()
    }

    fn replica_sets(&self) -> Vec<ReplicaSet> {
        vec![ReplicaSet::new(vec!["host:/brick".into()], 1)]
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }

    fn log(&self, _: &Path, position: Option<Position>) -> io::Result<Option<Box<dyn Live>>> {
        let tail = Tail::of_brick(BRICK.as_ref(), 0, position.unwrap_or_default());
        Ok(Some(Box::new(tail.reread_after_rollover())))
    }

    fn lookup(&self, dirent: &Dirent, _: Hints<'_>) -> io::Result<Answer> {
        let found = NAMES.iter().find(|it| Dirent::new(it.0, it.1) == *dirent);
        let kind = |gfid| if gfid == DOCS { Kind::Directory } else { Kind::File };
        Ok(found
            .map_or(Answer::Absent, |it| Answer::Present(Node { gfid: it.2, kind: kind(it.2) })))
    }

    fn claims(&self, gfid: Uuid) -> io::Result<Option<Vec<Dirent>>> {
        let names = NAMES.iter().filter(|it| it.2 == gfid).map(|it| Dirent::new(it.0, it.1));
        Ok(Some(names.collect::<Vec<_>>()).filter(|names| !names.is_empty()))
    }

    fn list(&self, directory: Uuid, _: Hints<'_>) -> io::Result<Option<Vec<Vec<u8>>>> {
        Ok(Some(NAMES.iter().filter(|it| it.0 == directory).map(|it| it.1.into()).collect()))
    }

    fn open(&self, node: Node, _: Hints<'_>) -> io::Result<Option<Inode>> {
        let (mode, body) = match node.kind {
            _ if node.gfid == LOCKED && self.is_locked => {
                return Err(rustix::io::Errno::PERM.into());
            }
            Kind::Directory => (0o40755, Body::Directory),
            _ => (0o100644, Body::File { size: 4, version: Some(1), content: Box::new(Text) }),
        };
        Ok(Some(Inode::new(attributes(mode), body)))
    }
}

/// Writes the events, and never says so.
struct Mute(JsonlFile);

impl Outlet for Mute {
    fn is_taken(&self) -> io::Result<bool> {
        self.0.is_taken()
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        self.0.resume(last)
    }

    fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt> {
        self.0.publish(events).and(Err(io::Error::other("no answer")))
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }
}

fn mirroring(top: &Path, is_locked: bool) -> Worker {
    let settings = Settings::new(Primary::Bricks(Vec::new()), "/mirror", top.join("state"));
    let mirror = Directory::new(top.join("mirror"));
    Worker::between(settings, Arc::new(Volume { is_locked }), Arc::new(mirror)).unwrap()
}

fn publishing(top: &Path, outlet: impl Outlet + 'static) -> Worker {
    let to = Target::Jsonl("/events".into());
    let settings = Settings::new(Primary::Bricks(Vec::new()), to, top.join("events-state"));
    Worker::publishing(settings, Arc::new(Volume { is_locked: false }), Arc::new(outlet)).unwrap()
}

#[test]
fn own_ends_get_the_same_guards() {
    let top = scratch();
    let (state, volume) = (top.path().join("state"), Arc::new(Volume { is_locked: false }));
    let mut settings = Settings::new(Primary::Bricks(Vec::new()), "/mirror", &state);
    let refusal = |result: Result<Worker, _>| match result.map(drop) {
        Err(SyncError::Refused(why)) => why,
        other => panic!("{other:?}"),
    };
    fs::write(top.path().join("precious"), "").unwrap();
    settings.resume_georep = true;
    let foreign = Arc::new(Directory::new(top.path()));
    assert!(refusal(Worker::between(settings.clone(), volume.clone(), foreign)).contains("pair"));

    settings.resume_georep = false;
    drop(mirroring(top.path(), false));
    let outlet = Arc::new(JsonlFile::new(top.path().join("events")));
    assert!(refusal(Worker::publishing(settings, volume, outlet)).contains("is the state of"));
    for command in ["verify", "retry"] {
        let ran = run(&[command, "--state", state.to_str().unwrap()]);
        assert!(ran.code == 2 && ran.stderr.contains("embeds bricklog"), "{}", ran.stderr);
    }
}

#[test]
fn a_checkpoint_waits_for_a_worker_that_is_starting() {
    let top = scratch();
    let state = top.path().join("state");
    let checkpoint = |wait| {
        run(&[
            "checkpoint",
            "--at",
            "1700000000",
            "--wait",
            wait,
            "--state",
            state.to_str().unwrap(),
        ])
    };
    assert!(checkpoint("0.2").stderr.contains("no state is there"));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| checkpoint("60"));
        std::thread::sleep(std::time::Duration::from_millis(500));
        mirroring(top.path(), false).run_once().unwrap();
        assert_eq!(waiting.join().unwrap().code, 0);
    });
}

fn changes(top: &Path) -> String {
    let ran =
        run(&["changes", BRICK, "--commit", "--cursor", top.join("cursor").to_str().unwrap()]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.text().into()
}

/// A cursor names its brick by an absolute path, which differs from one checkout to the next.
fn rename_brick(top: &Path, to_real: bool) {
    let real =
        fs::canonicalize(BRICK).unwrap().to_str().unwrap().replace('%', "%25").replace(' ', "%20");
    let (from, to) = if to_real { ("/brick", &*real) } else { (&*real, "/brick") };
    let text = fs::read_to_string(top.join("cursor")).unwrap();
    fs::write(top.join("cursor"), text.replace(from, to)).unwrap();
}

#[test]
#[ignore = "writes the archive that FIXTURE names, once for each new format version"]
fn write_the_fixture() {
    let top = scratch();
    assert_eq!(mirroring(top.path(), true).run_once().unwrap().parked, 1);
    publishing(top.path(), Mute(JsonlFile::new(top.path().join("events")))).step().unwrap_err();
    assert!(!changes(top.path()).is_empty());
    rename_brick(top.path(), false);
    let file = std::env::var("FIXTURE").unwrap();
    let mut tar = std::process::Command::new("tar");
    assert!(tar.args(["-czf", &file, "-C"]).arg(top.path()).arg(".").status().unwrap().success());
}

#[test]
fn version_1_is_taken_up_whole() {
    let folder = scratch();
    let (top, archive) = (folder.path(), File::open("tests/formats/1.tar.gz").unwrap());
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(top).unwrap();
    let json = |command| -> Value {
        let ran = run(&[command, "--json", "--state", top.join("state").to_str().unwrap()]);
        serde_json::from_str(ran.text()).expect(&ran.stderr)
    };
    assert_eq!(json("status")["bricks"][0]["brick"], "host:/brick");
    assert_eq!(json("failures")[0]["path"], "docs/locked");

    let inode = |path| top.join("mirror").join(path).metadata().unwrap().ino();
    let before = inode("latest");
    let outcome = mirroring(top, false).run_once().unwrap();
    assert_eq!((outcome.records, outcome.parked), (0, 0));
    assert_eq!([inode("latest"), inode("docs/report.txt")], [before; 2]);
    assert_eq!(fs::read(top.join("mirror/docs/locked")).unwrap(), b"text");

    let events = fs::read(top.join("events")).unwrap();
    let outcome = publishing(top, JsonlFile::new(top.join("events"))).run_once().unwrap();
    assert_eq!((outcome.records, outcome.totals.operations), (0, 6));
    assert_eq!(fs::read(top.join("events")).unwrap(), events);

    rename_brick(top, true);
    assert_eq!(changes(top), "");
}

#[test]
#[ignore = "fills the folder that ARCHIVES names; run it alone, and only on released code"]
fn write_the_missing_archives() {
    let folder = fs::canonicalize(std::env::var("ARCHIVES").unwrap()).unwrap();
    let write = |name: &str, story: fn(&site::Site)| {
        let archive = folder.join(format!("1-{name}.tar.gz"));
        if !archive.exists() {
            story(&site::Site::to_be_packed_as(archive));
        }
    };
    write("stopped", stops::write_a_clean_stop);
    write("shards", stops::write_a_sharded_file);
    write("parked", waiting::write_parked_items);
    write("requests", waiting::write_requests);
    write("long-copy", waiting::write_a_long_copy);
    write("sweep", gaps::write_a_sweep);
    write("hole", gaps::write_a_hole);
    write("move", crashes::write_a_move);
    write("redo", crashes::write_a_redo_note);
    write("events", readers::write_an_unsent_batch);
    write("cursor", readers::write_a_cursor);
}
