//! A tree and a volume with fixed answers. Neighbouring fields differ, so that a swap shows.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use uuid::Uuid;

use crate::backends::destinations::content::{Extent, visit_extents};
use crate::backends::destinations::undo::Readable;
use crate::backends::gluster::brick::{
    Brick, Copy, CopyMetadata, DirectoryQuery, DirectoryReply, Entry, HandleInfo, Places,
    ProbeReply, Sharding, Spares,
};
use crate::backends::gluster::glusterd::{Description, ListedBrick, Shape};
use crate::backends::remote::serve_bricks::LocalVolume;
use crate::backends::remote::wire::VERSION;
use crate::journal::{
    Backlog, Gap, GapCause, JournalError, Live, Piece, Position, Tail, TailEvent,
};
use crate::mirror::xattr::CAPABILITY;
use crate::mirror::{
    Area, Attributes, Body, Content, Destination, Dirent, Held, Inode, Kind, LogSettings, NewInode,
    Node, Owner, Properties, Route, Stamp, Tenancy, raced,
};
use crate::mirror::{custody, undo};

pub const OWNER: Owner = Owner { volume: gfid(7), state: gfid(8) };
/// The number of the inode whose copy is marked bad.
pub const BAD: u128 = 13;
const BLOCK_BYTES: u64 = 64 << 10;

pub const fn gfid(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

pub fn attributes() -> Attributes {
    let xattrs = [(b"user.tag".into(), b"blue".into())].into();
    Attributes { mode: 0o100640, uid: 1000, gid: 2000, mtime: (-5, 6), xattrs }
}

/// Version 1 leaves the capability out.
pub fn attributes_in(version: u32) -> Attributes {
    let mut attributes = attributes();
    attributes.xattrs.extend((version >= 2).then(|| (CAPABILITY.into(), vec![1, 2])));
    attributes
}

pub fn description() -> Description {
    let (host, path, id) = ("far".into(), "/brick".into(), "data-client-0".into());
    let bricks = vec![ListedBrick { host, path, id, is_here: true }];
    let (has_arbiter, is_dispersed) = (true, false);
    Description {
        shape: Shape {
            id: gfid(7),
            bricks,
            set_size: 3,
            has_arbiter,
            is_dispersed,
            write_quorum: 2,
        },
        revision: 12,
        log: LogSettings::rolling_every(15),
        is_sharded: false,
        has_client_times: true,
        has_bitrot: false,
        obstacle: None,
    }
}

/// A file that is a hole but for a few bytes at the start of each block.
pub struct Bytes {
    pub blocks: Vec<Vec<u8>>,
    pub is_sound: bool,
}

impl Bytes {
    pub fn small() -> Self {
        Bytes { blocks: vec![b"text".into()], is_sound: true }
    }

    pub fn large(last_byte: u8) -> Self {
        Bytes { blocks: vec![b"first".into(), vec![last_byte]], is_sound: true }
    }

    pub fn body(self) -> Body {
        let size = self.extents().last().map_or(0, |(range, _)| range.end);
        Body::File { size, version: None, content: Box::new(self) }
    }

    fn extents(&self) -> impl Iterator<Item = (Range<u64>, &Vec<u8>)> {
        let starts = (0..).step_by(BLOCK_BYTES as usize);
        starts.zip(&self.blocks).map(|(start, bytes)| (start..start + bytes.len() as u64, bytes))
    }
}

impl Content for Bytes {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(self.extents().map(|(range, _)| range).find(|range| range.end > from))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let (range, bytes) = self.extents().find(|(range, _)| range.contains(&offset)).unwrap();
        io::Read::read(&mut &bytes[(offset - range.start) as usize..], buffer)
    }

    fn confirm(&self) -> io::Result<()> {
        if self.is_sound { Ok(()) } else { Err(raced("it has moved")) }
    }
}

/// Reads a file to its end, as a real tree would, and checks that the right bytes have come.
fn take(body: &Body) -> io::Result<()> {
    let Body::File { size, content, .. } = body else { return Ok(()) };
    let mut all = Vec::new();
    let _ = visit_extents(&**content, 0..*size, |extent| {
        if let Extent::Data(_, bytes) = extent {
            all.extend_from_slice(bytes);
        }
        Ok(std::ops::ControlFlow::Continue(()))
    })?;
    content.next_data(*size)?;
    let is_right = matches!(&all[..], b"text" | b"first\x02");
    if is_right { Ok(()) } else { Err(io::Error::other("the wrong bytes came")) }
}

pub struct FakeTree;

impl Readable for FakeTree {
    fn read(&self, _: &Route, _: Stamp) -> io::Result<Body> {
        Ok(Bytes::large(1).body())
    }
}

impl Destination for FakeTree {
    fn properties(&self) -> Properties {
        let (keeps_gfids, copies_links, may_lose_names) = (true, false, true);
        let (extra_calls, volume, layout) = (3, Some(gfid(9)), 77);
        Properties { keeps_gfids, copies_links, may_lose_names, extra_calls, volume, layout }
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        Ok(Tenancy::Mirror(OWNER))
    }

    fn claim(&self, _: Owner) -> io::Result<()> {
        Ok(())
    }

    fn probe(&self) -> io::Result<()> {
        Ok(())
    }

    fn probe_space(&self) -> io::Result<()> {
        Err(rustix::io::Errno::NOSPC.into())
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        let held = Held { kind: Kind::File, stamp: Stamp(5), links: 2, size: 300 };
        Ok((route.area == Area::Tree).then_some(held))
    }

    fn list(&self, _: &Route) -> io::Result<Vec<Vec<u8>>> {
        Ok(vec![b"a".into(), b"\xff".into()])
    }

    fn attributes(&self, _: &Route) -> io::Result<Attributes> {
        Ok(attributes_in(VERSION))
    }

    fn holds(&self, _: &Route, _: Stamp, _: &Body) -> io::Result<bool> {
        Err(io::Error::other("the near end compares digests"))
    }

    fn make(&self, _: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        take(new.body).map(|()| Stamp(6))
    }

    fn rewrite(&self, _: &Route, _: Stamp, from: &Inode, _: &[Range<u64>]) -> io::Result<()> {
        take(&from.body)
    }

    fn clone_file(&self, _: &Route, _: Stamp, _: &Route) -> io::Result<Option<Stamp>> {
        Ok(Some(Stamp(7)))
    }

    fn custody(&self, call: custody::Call) -> io::Result<custody::Reply> {
        Ok(super::custody_calls::reply_to(&call))
    }

    fn undo(&self, call: undo::Call) -> io::Result<undo::Reply> {
        Ok(super::undo_calls::reply_to(&call))
    }

    fn set_attributes(&self, _: &Route, _: Stamp, _: &Attributes) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, _: &Route, _: &Route) -> io::Result<()> {
        Err(raced("it has moved"))
    }

    fn link(&self, _: &Route, _: &Route) -> io::Result<()> {
        Err(io::Error::other("no links"))
    }

    fn remove(&self, _: &Route, _: Kind) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

pub struct FakeVolume;

impl LocalVolume for FakeVolume {
    fn describe(&self) -> io::Result<Description> {
        Ok(description())
    }

    fn runs_gsyncd(&self, _: &str) -> io::Result<bool> {
        Ok(true)
    }

    fn brick(&self, _: &OsStr) -> io::Result<Box<dyn Brick>> {
        Ok(Box::new(FakeBrick::default()))
    }
}

#[derive(Default)]
pub struct FakeBrick {
    pub round_trip_ms: Option<u64>,
}

fn facts() -> CopyMetadata {
    CopyMetadata {
        attributes: attributes_in(VERSION),
        client_mtime: Some((7, 8)),
        size: 4,
        target: b"target".into(),
        device: 259,
        version: Some(1 << 64 | 9),
        has_linkto: false,
        is_authority: true,
        is_dirty: false,
        is_bad: false,
        blames: vec!["data-client-1".into()],
        shards: Some(Sharding { shard_bytes: 4 << 20, size: 10 }),
    }
}

impl Brick for FakeBrick {
    fn renamed_since(&self, _: u64) -> io::Result<Vec<Uuid>> {
        Ok(vec![gfid(2)])
    }

    fn round_trip(&self) -> Option<Duration> {
        self.round_trip_ms.map(Duration::from_millis)
    }

    fn mount(&self) -> Option<u128> {
        Some(14)
    }

    fn probe(&self) -> io::Result<ProbeReply> {
        Ok(ProbeReply { is_full: true, now_ms: 1_700_000_000_123, layout: Some(Some(16..=32)) })
    }

    fn look_in(
        &self,
        directory: Uuid,
        _: &Places,
        want: &DirectoryQuery,
    ) -> io::Result<DirectoryReply> {
        let entry = Entry { gfid: Some(gfid(3)), kind: Kind::Symlink, has_migration_mode: true };
        Ok(match want {
            _ if directory.is_nil() => DirectoryReply::Lost(vec![gfid(4)]),
            DirectoryQuery::Entry(name) if name == b"link" => DirectoryReply::LinkFile,
            DirectoryQuery::ChangedSince(_) => DirectoryReply::Changed(true, vec![b"a".into()]),
            DirectoryQuery::Entry(_) => DirectoryReply::Entry(Some(entry)),
            DirectoryQuery::Names => DirectoryReply::Names(vec![b"a".into(), b"\xff".into()]),
            DirectoryQuery::CopyMetadata => DirectoryReply::CopyMetadata(facts().into()),
        })
    }

    fn trace(&self, _: Uuid) -> io::Result<Option<HandleInfo>> {
        Ok(Some(HandleInfo { names: vec![Dirent::new(gfid(2), "a")], is_alive: true }))
    }

    fn open(&self, node: Node) -> io::Result<Option<Copy>> {
        let facts = CopyMetadata { is_bad: node.gfid == gfid(BAD), ..facts() };
        let copy = Copy { facts, content: Some(Box::new(Bytes::small())) };
        Ok((!node.gfid.is_nil()).then_some(copy))
    }

    fn may_blame(&self, _: Uuid) -> io::Result<bool> {
        Ok(false)
    }

    fn log(&self, position: Option<Position>, _: Spares) -> io::Result<Box<dyn Live>> {
        let brick = Path::new("testdata/save/brick-1");
        let tail = Tail::of_brick(brick, 0, position.unwrap_or_default());
        let why = GapCause::Reported { what: "why".into() };
        let gap = |cause| Gap { brick: brick.into(), from: Some(10), to: Some(20), cause };
        let gaps = [why, GapCause::IndexReplaced, GapCause::ClockWentBack].map(gap).into();
        Ok(Box::new(FakeLog { tail, gaps }))
    }

    fn georep_mark(&self, _: Uuid) -> io::Result<Option<u64>> {
        Ok(Some(1_700_000_000))
    }

    fn set_georep_mark(&self, _: Uuid, _: u64) -> io::Result<()> {
        Ok(())
    }
}

/// A real brick's log, and then a gap of each kind.
struct FakeLog {
    tail: Tail,
    gaps: Vec<Gap>,
}

impl Live for FakeLog {
    fn refresh(&mut self) -> Result<(), JournalError> {
        self.tail.refresh()
    }

    fn next_epoch(&self) -> Option<u64> {
        self.tail.next_epoch()
    }

    fn next_event(&mut self) -> Result<Option<TailEvent>, JournalError> {
        Ok(self.tail.next_event()?.or_else(|| self.gaps.pop().map(TailEvent::Gap)))
    }

    fn position(&self) -> &Position {
        self.tail.position()
    }

    fn last_closed_piece(&mut self) -> Result<Option<Piece>, JournalError> {
        self.tail.last_closed_piece()
    }

    fn backlog(&self) -> Backlog {
        Backlog { files: 1, bytes: 2, last_rollover: Some(3), open_bytes: Some(4) }
    }

    fn folder(&self) -> Option<&Path> {
        None
    }
}
