//! A model volume whose bricks log a history, and a backup that follows lists of changes.

use std::collections::BTreeMap;
use std::path::Path;

use bricklog::format::{Change, Encoder, Encoding, Entry, Name, Place, ROOT_GFID, Record};
use uuid::Uuid;

use crate::support::{FakeBrick, Ran, append, run};

/// What is at a path: the inode that its content came from, how often that had changed, and
/// whether it is a directory.
pub type Listing = BTreeMap<Vec<u8>, (Uuid, u32, bool)>;

#[derive(Clone, Debug, Default)]
pub struct Volume {
    names: BTreeMap<(Uuid, Vec<u8>), Uuid>,
    inodes: BTreeMap<Uuid, (u32, bool)>,
}

fn key(place: Place<'_>) -> (Uuid, Vec<u8>) {
    (place.parent, place.name.bytes().into())
}

impl Volume {
    pub fn apply(&mut self, record: &Record<'_>) {
        let (version, is_directory) = self.inodes.entry(record.gfid).or_default();
        let Change::Entry(entry) = record.change else { return *version += 1 };
        *is_directory |= matches!(entry, Entry::Mkdir { .. });
        match entry {
            Entry::Unlink { place, .. } | Entry::Rmdir { place, .. } => {
                self.names.remove(&key(place))
            }
            Entry::Rename { from, to } => {
                self.names.remove(&key(from));
                self.names.insert(key(to), record.gfid)
            }
            _ => self.names.insert(key(entry.place()), record.gfid),
        };
    }

    pub fn is_directory(&self, gfid: Uuid) -> bool {
        gfid == ROOT_GFID || self.inodes.get(&gfid).is_some_and(|inode| inode.1)
    }

    /// With no leading slash.
    pub fn path(&self, place: Place<'_>) -> Vec<u8> {
        let name = place.name.bytes();
        match self.names.iter().find(|(_, gfid)| **gfid == place.parent) {
            Some(((parent, above), _)) => {
                [&self.path(Place::new(*parent, above)), &name[..]].join(&b'/')
            }
            None => name.into(),
        }
    }

    pub fn listing(&self) -> Listing {
        let entry = |((parent, name), gfid): (&(Uuid, Vec<u8>), &Uuid)| {
            let (version, is_directory) = self.inodes[gfid];
            (self.path(Place::new(*parent, name)), (*gfid, version, is_directory))
        };
        self.names.iter().map(entry).collect()
    }
}

/// A copy that knows only paths. It refuses what POSIX would.
#[derive(Debug)]
pub struct Backup {
    pub paths: Listing,
    /// Whether a line may ask for a copy of what is not there, which is then removed.
    pub is_lenient: bool,
}

impl Backup {
    /// Only the test can turn `<gfid:…>` into a path.
    fn resolve(&self, path: &[u8]) -> Vec<Vec<u8>> {
        let Some(rest) = path.strip_prefix(b"<gfid:") else { return vec![path.into()] };
        let gfid = Uuid::try_parse_ascii(&rest[..36]).unwrap();
        let names = self.paths.iter().filter(|(_, node)| node.0 == gfid);
        names.map(|(path, _)| [path, &rest[37..]].concat()).collect()
    }

    fn below(&self, path: &[u8]) -> Vec<Vec<u8>> {
        let prefix = [path, b"/"].concat();
        self.paths.keys().filter(|it| it.starts_with(&prefix)).cloned().collect()
    }

    fn make_room(&self, path: &[u8], is_directory: bool) {
        let parent = path.iter().rposition(|&byte| byte == b'/').map(|at| &path[..at]);
        assert!(parent.is_none_or(|it| self.paths.get(it).is_some_and(|it| it.2)), "ENOENT");
        assert!(self.paths.get(path).is_none_or(|old| old.2 == is_directory), "EISDIR");
        assert!(self.below(path).is_empty(), "ENOTEMPTY");
    }

    pub fn follow(&mut self, tag: &str, path: &[u8], new_path: Option<&[u8]>, source: &Listing) {
        for path in self.resolve(path).into_iter().filter(|path| path != b".") {
            match tag {
                "NEW" | "MODIFY" if !source.contains_key(&path) => {
                    assert!(self.is_lenient);
                    self.paths.remove(&path);
                }
                "NEW" => {
                    self.make_room(&path, source[&path].2);
                    self.paths.insert(path.clone(), source[&path]);
                }
                "MODIFY" => *self.paths.get_mut(&path).unwrap() = source[&path],
                "RENAME" => {
                    let to = self.resolve(new_path.unwrap()).pop().unwrap();
                    assert!(!to.starts_with(&[&path[..], b"/"].concat()), "EINVAL");
                    self.make_room(&to, self.paths[&path].2);
                    for old in self.below(&path).into_iter().chain([path.clone()]) {
                        let node = self.paths.remove(&old).unwrap();
                        self.paths.insert([&to, &old[path.len()..]].concat(), node);
                    }
                }
                _ => {
                    assert!(self.below(&path).is_empty(), "ENOTEMPTY");
                    self.paths.remove(&path);
                }
            }
        }
    }
}

/// How records are spread over bricks.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub subvolumes: usize,
    pub replicas: usize,
    pub captures_deleted_paths: bool,
}

pub struct Cluster {
    pub volume: Volume,
    pub bricks: Vec<FakeBrick>,
    pub now: u64,
    layout: Layout,
}

impl Cluster {
    pub const START: u64 = 1000;
    pub const ONE_BRICK: Layout =
        Layout { subvolumes: 1, replicas: 1, captures_deleted_paths: false };

    pub fn new(layout: Layout, volume: Volume) -> Self {
        let bricks =
            (0..layout.subvolumes * layout.replicas).map(|_| FakeBrick::new(Cluster::START));
        Cluster { volume, bricks: bricks.collect(), now: Cluster::START, layout }
    }

    pub fn paths(&self) -> Vec<&Path> {
        self.bricks.iter().map(FakeBrick::path).collect()
    }

    /// Runs a command on all of the bricks.
    pub fn run(&self, command: &[&str], flags: &[&str]) -> Ran {
        let paths: Vec<&str> = self.paths().into_iter().map(|it| it.to_str().unwrap()).collect();
        run(&[command, &paths, flags].concat())
    }

    /// A file's records go to its own subvolume, and a directory's to all.
    pub fn log(&mut self, record: &Record<'_>) {
        let mut change = record.change;
        let path;
        if let Change::Entry(
            Entry::Unlink { place, path: logged } | Entry::Rmdir { place, path: logged },
        ) = &mut change
            && self.layout.captures_deleted_paths
        {
            path = self.volume.path(*place);
            *logged = Some(Name::new(&path));
        }
        let mut encoder = Encoder::new(Encoding::Ascii);
        encoder.push(record.gfid, &change).unwrap();
        self.volume.apply(record);
        let Layout { subvolumes, replicas, .. } = self.layout;
        let home = record.gfid.as_u128() as usize % subvolumes;
        // A name that hashes elsewhere has a link file there, whose removal is logged too.
        let link = match change {
            Change::Entry(Entry::Unlink { place, .. }) => {
                usize::from(place.name.bytes()[0]) % subvolumes
            }
            _ => home,
        };
        for (number, brick) in self.bricks.iter().enumerate() {
            if self.volume.is_directory(record.gfid) || [home, link].contains(&(number / replicas))
            {
                append(&brick.file("CHANGELOG"), &encoder.bytes()[51..]);
            }
        }
    }

    /// Rolls over the bricks that `is_due`, and returns the time.
    pub fn roll(&mut self, mut is_due: impl FnMut() -> bool) -> u64 {
        self.now += 2;
        self.bricks.iter().filter(|_| is_due()).for_each(|brick| brick.roll(self.now));
        self.now
    }

    /// Logs steps such as `create 1 a; rename 1 a 2/b`, and rolls over: an inode's number, and
    /// names in the top or in the directory of that number. Inode 0 is the top.
    pub fn play(&mut self, script: &str) -> u64 {
        script.split("; ").filter(|step| !step.is_empty()).for_each(|step| self.log(&record(step)));
        self.roll(|| true)
    }
}

pub fn inode(number: &str) -> Uuid {
    Uuid::from_u128(number.parse::<u128>().map(|it| if it == 0 { 1 } else { 100 + it }).unwrap())
}

pub fn record(step: &str) -> Record<'_> {
    use bricklog::format::{Fop, Meta, Mode, Ownership};
    let words: Vec<&str> = step.split(' ').collect();
    let place = |at: usize| {
        let (parent, name) = words[at].split_once('/').unwrap_or(("0", words[at]));
        Place::new(if parent == "nil" { Uuid::nil() } else { inode(parent) }, name.as_bytes())
    };
    let ownership = Some(Ownership { mode: Mode(0o644), uid: 7, gid: 8 });
    let change = match words[0] {
        "data" => Change::Data,
        "meta" => Change::Meta(Meta { fop: Some(Fop::SETATTR), stat: None }),
        "create" => Change::Entry(Entry::Create { place: place(2), ownership }),
        "mkdir" => Change::Entry(Entry::Mkdir { place: place(2), ownership }),
        "link" => Change::Entry(Entry::Link { place: place(2) }),
        "unlink" => Change::Entry(Entry::Unlink { place: place(2), path: None }),
        "rmdir" => Change::Entry(Entry::Rmdir { place: place(2), path: None }),
        _ => Change::Entry(Entry::Rename { from: place(2), to: place(3) }),
    };
    Record { offset: 0, gfid: inode(words[1]), change }
}
