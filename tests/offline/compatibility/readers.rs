//! The readers that keep no mirror: a stream of events, and `changes` with its cursor.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bricklog::backends::{JsonlFile, Target};
use bricklog::events::{Event, Outlet, Receipt, Resumed};
use bricklog::worker::Worker;
use serde_json::Value;

use super::site::Site;
use super::volume::{Volume, file};
use crate::support::{append, run};

/// Fails after the first event of a batch. It keeps all that it was offered in a file of its own.
struct Breaking {
    events: JsonlFile,
    offered: PathBuf,
}

impl Outlet for Breaking {
    fn is_taken(&self) -> io::Result<bool> {
        self.events.is_taken()
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        self.events.resume(last)
    }

    fn publish(&self, events: &[Event<'_>]) -> io::Result<Receipt> {
        events.iter().for_each(|event| append(&self.offered, &[event.json, b"\n"].concat()));
        self.events.publish(&events[..1]).and(Err(io::Error::other("the disk is full")))
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }
}

fn events(site: &Site) -> JsonlFile {
    JsonlFile::new(site.top.join("events"))
}

fn publishing(site: &Site, volume: &Volume, outlet: impl Outlet + 'static) -> Worker {
    let mut settings = site.settings();
    settings.to = Target::Jsonl("/events".into());
    Worker::publishing(settings, Arc::new(volume.clone()), Arc::new(outlet)).unwrap()
}

/// Logs the making of a file, and ends the interval.
fn create(site: &Site, volume: &mut Volume, path: &str, interval: u64) {
    volume.put(path, file(path));
    site.log(1).create(volume, path);
    site.log(1).write(volume, path);
    site.log(1).roll(interval);
}

/// Two events are acknowledged. Of the next two, which are not, one has reached the file.
pub fn write_an_unsent_batch(site: &Site) {
    let mut volume = Volume::new(&site.top);
    create(site, &mut volume, "a/sent", 2);
    publishing(site, &volume, events(site)).run_once().unwrap();
    create(site, &mut volume, "b/unsent", 3);
    fs::copy(site.top.join("events"), site.top.join("offered")).unwrap();
    let outlet = Breaking { events: events(site), offered: site.top.join("offered") };
    publishing(site, &volume, outlet).step().unwrap_err();
    site.pack();
}

#[test]
fn an_unsent_batch_is_sent_once_and_the_stream_goes_on_from_it() {
    let site = Site::unpack("1-events.tar.gz");
    let text = |name| fs::read_to_string(site.top.join(name)).unwrap();
    assert_eq!([text("events").lines().count(), text("offered").lines().count()], [3, 4]);
    let mut volume = Volume::new(&site.top);
    volume.put("a/sent", file(""));
    site.log(1).write(&volume, "a/sent");
    site.log(1).roll(4);
    // The volume runs ahead, so only the state knows what path the file had when it was written.
    volume.rename("a", "ahead");

    let outcome = publishing(&site, &volume, events(&site)).run_once().unwrap();
    assert_eq!((outcome.records, outcome.totals.operations), (1, 3));
    let (all, offered) = (text("events"), text("offered"));
    let next: Value = serde_json::from_str(all.strip_prefix(&offered).expect(&all)).unwrap();
    let first: Value = serde_json::from_str(offered.lines().next().unwrap()).unwrap();
    let series = first["id"].as_str().unwrap().strip_suffix("-1").unwrap();
    assert_eq!((&next["id"], &next["path"]), (&format!("{series}-5").into(), &"/a/sent".into()));
}

fn changes(site: &Site, options: &[&str]) -> String {
    let absolute = |name| std::path::absolute(site.top.join(name)).unwrap().display().to_string();
    let (brick, cursor) = (absolute("brick-1"), absolute("cursor"));
    let ran = run(&[&["changes", &brick, "--cursor", &cursor], options].concat());
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.text().into()
}

/// A cursor names its brick by an absolute path. In the archive that is `/brick`.
fn rename_brick(site: &Site, to_real: bool) {
    let real = fs::canonicalize(site.top.join("brick-1")).unwrap().display().to_string();
    let real = real.replace('%', "%25").replace(' ', "%20");
    let (from, to) = if to_real { ("/brick", &*real) } else { (&*real, "/brick") };
    for path in ["cursor", "cursor.pre"].map(|name| site.top.join(name)) {
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
    }
}

/// One file's list is committed, a second's is proposed, and a third file is in no list yet.
pub fn write_a_cursor(site: &Site) {
    let mut volume = Volume::new(&site.top);
    create(site, &mut volume, "committed", 2);
    site.log(1).roll(3);
    changes(site, &["--commit"]);
    create(site, &mut volume, "proposed", 4);
    changes(site, &[]);
    create(site, &mut volume, "later", 5);
    rename_brick(site, false);
    site.pack();
}

#[test]
fn a_cursor_and_its_proposal_leave_out_nothing_and_repeat_nothing() {
    let site = Site::unpack("1-cursor.tar.gz");
    rename_brick(&site, true);
    for list in ["NEW proposed\n", "NEW later\n", ""] {
        assert_eq!(changes(&site, &["--commit"]), list);
    }
}
