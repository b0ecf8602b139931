//! What every `Destination` must do. `open` gives the same, at first empty, destination each time.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bricklog::mirror::{
    Area, Attributes, Body, Content, Destination, Inode, Kind, NewInode, Owner, Route, Stamp,
    Tenancy,
};
use uuid::Uuid;

/// Bytes at offsets, with holes between them.
#[derive(Clone)]
pub struct Sparse {
    pub size: u64,
    pub extents: Vec<(u64, Vec<u8>)>,
    pub is_true: bool,
}

impl Content for Sparse {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        let mut ranges =
            self.extents.iter().map(|(at, bytes)| from.max(*at)..at + bytes.len() as u64);
        Ok(ranges.find(|range| !range.is_empty()))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = (self.size - offset).min(buffer.len() as u64);
        buffer.fill(0);
        for (at, bytes) in &self.extents {
            for at_byte in offset.max(*at)..(offset + length).min(at + bytes.len() as u64) {
                buffer[(at_byte - offset) as usize] = bytes[(at_byte - at) as usize];
            }
        }
        Ok(length as usize)
    }

    fn confirm(&self) -> io::Result<()> {
        self.is_true.then_some(()).ok_or(io::Error::other("it has moved"))
    }
}

impl Sparse {
    pub fn random(size: u64, ranges: &[(u64, usize)]) -> Self {
        let bytes = |length| std::iter::repeat_with(|| fastrand::u8(1..)).take(length).collect();
        let extents = ranges.iter().map(|&(at, length)| (at, bytes(length))).collect();
        Sparse { size, extents, is_true: true }
    }

    pub fn body(&self) -> Body {
        Body::File { size: self.size, version: None, content: Box::new(self.clone()) }
    }
}

pub fn at(path: &[u8]) -> Route {
    Route { area: Area::Tree, path: path.into() }
}

pub fn attributes(mode: u32) -> Attributes {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let mut it = Attributes::default();
    (it.mode, it.uid, it.gid, it.mtime) = (mode, uid, gid, (1_000_000_000, 123_456_789));
    it
}

pub fn make(to: &dyn Destination, path: &[u8], mode: u32, body: &Body) -> io::Result<Stamp> {
    let (gfid, attributes) = (Uuid::from_u128(fastrand::u128(..)), attributes(mode));
    let mut new = NewInode::bare(gfid, mode, body);
    new.attributes = Some(&attributes);
    let stamp = to.make(&at(path), new)?;
    assert_eq!(stamp == gfid.into(), to.properties().keeps_gfids);
    assert_eq!(to.look(&at(path))?.map(|held| held.stamp), Some(stamp));
    assert_eq!(to.attributes(&at(path))?, attributes);
    Ok(stamp)
}

fn names(to: &dyn Destination, path: &[u8]) -> Vec<Vec<u8>> {
    let mut names = to.list(&at(path)).unwrap();
    names.sort();
    names
}

pub fn check(open: impl Fn() -> Box<dyn Destination>) {
    let (to, owner) = (open(), Owner { volume: Uuid::from_u128(7), state: Uuid::from_u128(8) });
    assert_eq!(to.tenancy().unwrap(), Tenancy::Empty);
    assert!(make(&*to, b"unclaimed", 0o40755, &Body::Directory).is_err());
    to.claim(owner).unwrap();
    // An object store has no locks.
    if !to.properties().copies_links {
        assert!(open().claim(owner).unwrap_err().to_string().contains("another worker"));
    }
    assert_eq!(to.tenancy().unwrap(), Tenancy::Mirror(owner));
    to.probe().and(to.probe_space()).unwrap();
    let can = to.abilities().unwrap();
    assert!(can.distinct_names && can.hard_links, "{can:?}");
    assert_eq!(to.list(&Route::top(Area::Holding)).unwrap(), [b""; 0]);
    assert!(names(&*to, b"").is_empty());

    check_names(&*to);
    check_links_are_not_followed(&*to);
    if to.properties().copies_links {
        check_replacing(&*to)
    } else {
        check_content(&*to);
        check_a_replaced_name_is_forgotten(&*to);
    }
    let dated = date_directories_after_changes(&*to);
    if to.properties().keeps_gfids {
        check_no_gfid_is_made_twice(&*to);
    }
    to.sync().unwrap();
    let (listed, held) = (names(&*to, b""), to.look(&at(b"d")).unwrap());
    drop(to);
    let to = open();
    assert_eq!((names(&*to, b""), to.look(&at(b"d")).unwrap()), (listed, held));
    for route in dated {
        assert_eq!(to.attributes(&route).unwrap(), attributes(0o40755), "{route:?}");
    }
}

/// There are several of each name, so that on a volume they come to lie on different bricks.
fn check_a_replaced_name_is_forgotten(to: &dyn Destination) {
    let body = Sparse::random(3, &[(0, 3)]).body();
    for number in 0..8 {
        let [name, other, new] =
            ["name", "other", "new"].map(|it| at(format!("{it}{number}").as_bytes()));
        let links = || to.look(&other).unwrap().unwrap().links;
        let replace = || {
            assert_eq!(links(), 2);
            make(to, &new.path, 0o100644, &body).unwrap();
            to.rename(&new, &name).unwrap();
            assert_eq!(links(), 1);
        };
        let file = make(to, &name.path, 0o100644, &body).unwrap();
        to.link(&name, &other).unwrap();
        replace();
        to.remove(&name, Kind::File).unwrap();
        to.link(&other, &name).unwrap();
        replace();
        to.rename(&other, &name).unwrap();
        assert!(to.holds(&name, file, &body).unwrap());
        assert_eq!(to.look(&name).unwrap().unwrap().links, 1);
    }
    assert!(to.list(&Route::top(Area::Holding)).unwrap().is_empty());
}

/// Gives directories the mtime that they had before a link or a removal, and returns them.
fn date_directories_after_changes(to: &dyn Destination) -> [Route; 2] {
    [&b"linked in"[..], b"removed from"].map(|path| {
        let (route, stamp) = (at(path), make(to, path, 0o40755, &Body::Directory).unwrap());
        let (file, date) =
            (route.join(b"file"), || to.set_attributes(&route, stamp, &attributes(0o40755)));
        make(to, &file.path, 0o100644, &Sparse::random(0, &[]).body()).unwrap();
        date().unwrap();
        match path {
            b"linked in" => to.link(&file, &route.join(b"link")).unwrap(),
            _ => to.remove(&file, Kind::File).unwrap(),
        }
        date().map(|()| route.clone()).unwrap()
    })
}

fn check_names(to: &dyn Destination) {
    let (small, odd) = (Sparse::random(10, &[(0, 10)]).body(), b"d/a\xf2 '$(b)\n");
    make(to, b"d", 0o42750, &Body::Directory).unwrap();
    let file = make(to, odd, 0o104640, &small).unwrap();
    make(to, b"d/fifo", 0o10600, &Body::Special(0)).unwrap();
    // The source may have a name that is also the mirror's own.
    make(to, b".bricklog", 0o100600, &small).unwrap();
    assert_eq!(names(to, b""), [&b".bricklog"[..], b"d"]);
    for body in [&small, &Body::Directory] {
        assert_eq!(make(to, odd, 0o100600, body).unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
    assert_eq!(to.link(&at(odd), &at(b"d/fifo")).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert!(to.remove(&at(b"d"), Kind::Directory).is_err());

    let held = Route::top(Area::Holding).join(b"held");
    to.link(&at(odd), &held).unwrap();
    let links = if to.properties().copies_links { 1 } else { 2 };
    assert_eq!(to.look(&at(odd)).unwrap().unwrap().links, links);
    to.rename(&held, &at(b"d/fifo")).unwrap();
    to.remove(&at(odd), Kind::File).unwrap();
    assert_eq!(names(to, b"d"), [b"fifo"]);
    assert!(to.holds(&at(b"d/fifo"), file, &small).unwrap());
    assert_eq!(to.look(&at(b"d/fifo/below")).unwrap(), None);

    let mut changed = attributes(0o100400);
    assert!(to.set_attributes(&at(b"d/fifo"), Stamp(!file.0), &changed).is_err());
    changed.mode = 0o100644;
    for value in [Some(b"\0\xff".to_vec()), None] {
        changed.xattrs = value.map(|value| (b"user.a".to_vec(), value)).into_iter().collect();
        to.set_attributes(&at(b"d/fifo"), file, &changed).unwrap();
        assert_eq!(to.attributes(&at(b"d/fifo")).unwrap(), changed);
    }
    changed.xattrs.insert(b"trusted.gfid".into(), vec![0; 16]);
    assert!(to.set_attributes(&at(b"d/fifo"), file, &changed).is_err());
}

fn check_links_are_not_followed(to: &dyn Destination) {
    let link = make(to, b"link", 0o120777, &Body::Symlink(b"d".into())).unwrap();
    assert!(to.holds(&at(b"link"), link, &Body::Symlink(b"d".into())).unwrap());
    assert!(!to.holds(&at(b"link"), link, &Body::Symlink(b"e".into())).unwrap());
    assert_eq!(to.look(&at(b"link/fifo")).unwrap(), None);
    assert!(to.list(&at(b"link")).is_err());
    for path in [&b"link/new"[..], b"../new", b"d/../new", b"/new", b"d/.", b"d/a\0b"] {
        assert!(make(to, path, 0o40755, &Body::Directory).is_err());
        assert!(to.rename(&at(b"d/fifo"), &at(path)).is_err());
    }
    assert_eq!(names(to, b"d"), [b"fifo"]);
}

fn versions() -> [Sparse; 6] {
    [
        Sparse::random(700_001, &[(0, 700_001)]),
        Sparse::random(3_000_000, &[(4096, 70_000), (1_000_000, 5), (2_000_000, 300_000)]),
        Sparse::random(0, &[]),
        Sparse::random(65_536, &[(65_535, 1)]),
        Sparse::random(65_537, &[]),
        Sparse::random(131_072, &[(0, 131_072)]),
    ]
}

fn check_replacing(to: &dyn Destination) {
    let mut basis = (at(b"file"), make(to, b"file", 0o100644, &versions()[5].body()).unwrap());
    let replace = |basis: &(Route, Stamp), content: &Sparse| {
        let body = content.body();
        let mut new = NewInode::bare(Uuid::from_u128(9), 0o100600, &body);
        new.basis = Some(basis);
        to.make(&basis.0, new)
    };
    let in_parts = Sparse::random(20_000_000, &[(8_388_000, 1000), (19_999_999, 1)]);
    for version in versions().into_iter().chain([in_parts]) {
        assert!(!to.holds(&basis.0, basis.1, &version.body()).unwrap());
        let old = basis.clone();
        basis.1 = replace(&old, &version).unwrap();
        assert_eq!(replace(&old, &version).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert!(replace(&basis, &Sparse { is_true: false, ..version.clone() }).is_err());
        assert!(to.holds(&basis.0, basis.1, &version.body()).unwrap());
    }
}

fn check_content(to: &dyn Destination) {
    let (route, versions) = (at(b"file"), versions());
    let stamp = make(to, b"file", 0o100644, &versions[5].body()).unwrap();
    let rewrite = |content: &Sparse, within: Range<u64>| {
        let from = Inode::new(attributes(0o100600), content.body());
        to.rewrite(&route, stamp, &from, &[within])
    };
    let holds = |content: &Sparse| to.holds(&route, stamp, &content.body()).unwrap();
    for (number, version) in versions.iter().enumerate() {
        assert!(!holds(version));
        rewrite(version, 0..version.size).unwrap();
        assert!(holds(version));
        assert_eq!(to.attributes(&route).unwrap(), attributes(0o100600));

        let (path, basis, body) = (format!("copy{number}"), (route.clone(), stamp), version.body());
        let mut new = NewInode::bare(Uuid::from_u128(fastrand::u128(..)), 0o100600, &body);
        new.basis = Some(&basis);
        let copy = to.make(&at(path.as_bytes()), new).unwrap();
        assert!(to.holds(&at(path.as_bytes()), copy, &body).unwrap());
    }

    // What lies outside the ranges is left alone.
    let (mut mixed, other) = (versions[5].clone(), Sparse::random(131_072, &[(0, 131_072)]));
    mixed.extents[0].1[65_536..].copy_from_slice(&other.extents[0].1[65_536..]);
    rewrite(&other, 65_536..131_072).unwrap();
    assert!(holds(&mixed));

    // Content that its source disowns is neither kept nor written over the old.
    for size in [10, 131_072] {
        let untrue = Sparse { is_true: false, ..Sparse::random(size, &[(0, size as usize)]) };
        assert!(make(to, b"untrue", 0o100600, &untrue.body()).is_err());
        assert_eq!(to.look(&at(b"untrue")).unwrap(), None);
        assert!(rewrite(&untrue, 0..size).is_err());
        assert!(holds(&mixed));
    }
    assert!(to.list(&Route::top(Area::Holding)).unwrap().is_empty());
}

fn check_no_gfid_is_made_twice(to: &dyn Destination) {
    let (old, new) = (Sparse::random(9, &[(0, 9)]).body(), Sparse::random(5, &[(0, 5)]).body());
    let directory = make(to, b"d/left:", 0o40755, &Body::Directory).unwrap();
    let file = make(to, b"d/left:/over", 0o100644, &old).unwrap();
    to.make(&at(b"moved"), NewInode::bare(directory.gfid(), 0, &Body::Directory)).unwrap();
    to.make(&at(b"linked"), NewInode::bare(file.gfid(), 0, &new)).unwrap();
    assert_eq!(to.look(&at(b"d/left:")).unwrap(), None);
    assert!(to.holds(&at(b"moved/over"), file, &new).unwrap());
    assert_eq!(to.look(&at(b"linked")).unwrap().unwrap().links, 2);
}
