//! Answering for this host's bricks of one volume. Nothing but a geo-replication mark is written.

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;
use serde_bytes::ByteBuf;

use super::serve::{encoded, limit_to_version, packed};
use super::wire::messages::{BrickCall, Cause, Event, Events, Reply, Request};
use super::wire::{protocol_error, v1, v2};
use crate::backends::VolumeName;
use crate::backends::gluster::brick::{
    self, Batch, Brick, CopyMetadata, DirectoryReply, Disk, Question, Spares, marked_bad,
};
use crate::backends::gluster::georep::gsyncd_runs_here;
use crate::backends::gluster::glusterd::{Description, Store};
use crate::backends::posix::refusal;
use crate::format::brick::is_migration_mode;
use crate::journal::{GapCause, Live, OwnedPiece, TailEvent};
use crate::mirror::{Content, Node, raced};
use crate::schema::Layout;

const READ_BYTES: u64 = 1 << 20;
/// A file up to this size can come with the reply that describes it.
const SMALL_FILE_BYTES: u64 = 64 << 10;
/// What one batch may bring along in all.
const BATCH_CONTENT_BYTES: u64 = 4 << 20;
const EVENT_BYTES: usize = 2 << 20;
/// Counted for each event, so that a run of empty ones cannot make a reply of any size.
const EVENT_OVERHEAD_BYTES: usize = 128;

/// What this host has of a volume.
pub(super) trait LocalVolume: Send + Sync {
    fn describe(&self) -> io::Result<Description>;

    fn runs_gsyncd(&self, secondary: &str) -> io::Result<bool>;

    /// Fails for any path that is not one of the volume's bricks here.
    fn brick(&self, path: &OsStr) -> io::Result<Box<dyn Brick>>;
}

/// A volume in this host's glusterd.
struct GlusterdVolume {
    name: String,
    store: Mutex<Store>,
}

impl LocalVolume for GlusterdVolume {
    fn describe(&self) -> io::Result<Description> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner).describe()
    }

    fn runs_gsyncd(&self, secondary: &str) -> io::Result<bool> {
        gsyncd_runs_here(&self.name, secondary)
    }

    fn brick(&self, path: &OsStr) -> io::Result<Box<dyn Brick>> {
        let shape = self.describe()?.shape;
        if !shape.bricks.iter().any(|brick| brick.is_here && brick.path == path) {
            return Err(refusal(
                path.as_ref(),
                "it is not one of the volume's bricks on this host",
            ));
        }
        Ok(Box::new(Disk::open_of(shape.id, path.as_ref())?))
    }
}

pub(super) struct ServedBricks {
    volume: Box<dyn LocalVolume>,
    sets_marks: bool,
    bricks: Mutex<HashMap<OsString, Arc<ServedBrick>>>,
}

struct ServedBrick {
    disk: Box<dyn Brick>,
    log: Mutex<Option<Box<dyn Live>>>,
}

impl ServedBricks {
    pub fn open(volume: &str, sets_marks: bool) -> io::Result<Self> {
        let name: VolumeName = volume.parse().map_err(io::Error::other)?;
        let (name, store) = (name.volume().into(), Store::open(name.volume())?.into());
        Ok(ServedBricks::of(GlusterdVolume { name, store }, sets_marks))
    }

    pub fn of(volume: impl LocalVolume + 'static, sets_marks: bool) -> Self {
        ServedBricks { volume: Box::new(volume), sets_marks, bricks: Mutex::default() }
    }

    fn brick(&self, path: &OsStr) -> io::Result<Arc<ServedBrick>> {
        let mut bricks = self.bricks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(brick) = bricks.get(path) {
            return Ok(brick.clone());
        }
        let brick = ServedBrick { disk: self.volume.brick(path)?, log: None.into() };
        Ok(bricks.entry(path.into()).or_insert(brick.into()).clone())
    }

    pub fn answer(&self, request: Request, version: u32) -> Reply {
        let (brick, call) = match request {
            Request::Describe if version < 2 => {
                return packed::<v1::Description>(self.volume.describe());
            }
            Request::Describe => {
                return packed::<v1::Description>(self.volume.describe()?.if_supported());
            }
            Request::FindGsyncd(to) => return encoded(self.volume.runs_gsyncd(&to)),
            Request::Brick(path, call) => (self.brick(&path)?, call),
            _ => return Err(protocol_error("the call does not fit what is open").into()),
        };
        let (disk, log) =
            (&*brick.disk, || brick.log.lock().unwrap_or_else(PoisonError::into_inner));
        let unopened = || protocol_error("the log is not open");
        match call {
            BrickCall::Probe => packed::<v1::ProbeReply>(disk.probe()),
            BrickCall::LookIn(gfid, places, want) => {
                let mut inside = disk.look_in(gfid, &places.unpack(), &want.unpack())?;
                match &mut inside {
                    DirectoryReply::CopyMetadata(facts) => {
                        limit_to_version(&mut facts.attributes, version);
                    }
                    DirectoryReply::LinkFile if version < 2 => inside = DirectoryReply::Entry(None),
                    _ => {}
                }
                packed::<v1::DirectoryReply>(Ok(inside))
            }
            BrickCall::HandleInfo(gfid) => packed::<Option<v1::HandleInfo>>(disk.trace(gfid)),
            BrickCall::Open(node) => {
                reply_to_open(disk.open(node.unpack())?.map(|copy| copy.facts), version)
            }
            BrickCall::Read { node, from, had_migration_mode } => {
                encoded(first_data(&*content_of(disk, node.unpack(), had_migration_mode)?, from))
            }
            BrickCall::Hash { node, hash, had_migration_mode } => {
                encoded(hash.of(&*content_of(disk, node.unpack(), had_migration_mode)?))
            }
            BrickCall::RenamedSince(time) => encoded(disk.renamed_since(time)),
            BrickCall::Follow(position) => encoded(Ok(v1::Position::pack(
                log().insert(disk.log(position.unpack(), Spares::default())?).position(),
            ))),
            BrickCall::LastClosed => {
                let piece = log().as_mut().ok_or_else(unopened)?.last_closed_piece();
                let piece = piece.map_err(io::Error::other)?.as_ref().map(OwnedPiece::of);
                encoded(Ok(piece.transpose()?.map(v1::Piece::from)))
            }
            BrickCall::Events => encoded(events(&mut **log().as_mut().ok_or_else(unopened)?)),
            BrickCall::MayBlame(gfid) => encoded(disk.may_blame(gfid)),
            BrickCall::Batch { batch, with_content } => {
                encoded(answer_batch(disk, &batch.unpack(), with_content))
            }
            BrickCall::Mount => encoded(Ok(disk.mount())),
            BrickCall::GeorepMark(secondary) => encoded(disk.georep_mark(secondary)),
            BrickCall::SetGeorepMark(secondary, time) if self.sets_marks => {
                encoded(disk.set_georep_mark(secondary, time))
            }
            BrickCall::SetGeorepMark(..) => {
                Err(io::Error::other("this key may not move marks; see `serve --georep-marks`")
                    .into())
            }
        }
    }
}

/// An emptied brick says that everything is absent, and the worker may go on without the reply to its
/// next probe. So the brick is probed here, after it has answered.
fn answer_batch(disk: &dyn Brick, batch: &Batch, with_content: bool) -> io::Result<v2::Replies> {
    let mut room_bytes = if with_content { BATCH_CONTENT_BYTES } else { 0 };
    let mut pack = |question: &Question, reply: io::Result<brick::Reply>| {
        Ok(match reply? {
            brick::Reply::Probe(vitals) => v2::Reply::Probe(Layout::pack(&vitals)),
            brick::Reply::LookIn(inside) => v2::Reply::LookIn(Layout::pack(&inside)),
            brick::Reply::Trace(trace) => v2::Reply::Trace(Layout::pack(&trace)),
            brick::Reply::Open(None) => v2::Reply::Open(None, None),
            brick::Reply::Open(Some(copy)) => {
                let CopyMetadata { size, version, is_bad, .. } = copy.facts;
                let is_wanted = matches!(question, Question::Open(it)
                    if it.needs_content && (version.is_none() || version != it.copied));
                let fits = (1..=SMALL_FILE_BYTES.min(room_bytes)).contains(&size);
                // If this fails, so will the worker's own read, which can then try another replica.
                let content = copy.content.filter(|_| is_wanted && fits && !is_bad);
                let data = content.and_then(|content| first_data(&*content, 0).ok()?);
                room_bytes -= data.as_ref().map_or(0, |_| size);
                v2::Reply::Open(Some(v2::CopyMetadata::pack(&copy.facts).into()), data)
            }
        })
    };
    // An opened copy holds a descriptor, so a batch of those is answered one at a time.
    let replies = if batch.questions.iter().any(|it| matches!(it, Question::Open(_))) {
        batch.questions.iter().map(|it| pack(it, batch.put(it, disk))).collect()
    } else {
        batch.questions.iter().zip(disk.answer(batch)).map(|(it, reply)| pack(it, reply)).collect()
    };
    disk.probe().map(|_| replies)
}

fn reply_to_open(facts: Option<CopyMetadata>, version: u32) -> Reply {
    if version >= 2 {
        return packed::<Option<v2::CopyMetadata>>(Ok(facts));
    }
    packed::<Option<v1::CopyMetadata>>(Ok(facts.map(|mut facts| {
        limit_to_version(&mut facts.attributes, version);
        // Version 1 cannot say that a copy is marked bad. Its worker does not read a dirty copy
        // either, and asks the mount instead, so the copy is reported as dirty.
        CopyMetadata { is_dirty: facts.is_dirty || facts.is_bad, ..facts }
    })))
}

fn content_of(
    disk: &dyn Brick,
    node: Node,
    had_migration_mode: bool,
) -> io::Result<Box<dyn Content>> {
    let copy = disk.open(node)?;
    if copy.as_ref().is_some_and(|copy| copy.facts.is_bad) {
        return Err(marked_bad());
    }
    let copy = copy.filter(|it| had_migration_mode || !is_migration_mode(it.facts.attributes.mode));
    copy.and_then(|copy| copy.content).ok_or_else(|| raced("it has left its brick"))
}

/// The offset and the bytes of the first data at or after `from`, once the copy has been confirmed.
fn first_data(content: &dyn Content, from: u64) -> io::Result<Option<(u64, ByteBuf)>> {
    let mut found = None;
    if let Some(data) = content.next_data(from)? {
        let mut bytes = vec![0; data.end.saturating_sub(data.start).clamp(1, READ_BYTES) as usize];
        let length = content.read_at(&mut bytes, data.start)?;
        bytes.truncate(length);
        found = (length > 0).then(|| (data.start, bytes.into()));
    }
    content.confirm().map(|()| found)
}

fn events(log: &mut dyn Live) -> io::Result<Events> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    while bytes < EVENT_BYTES {
        let next = log.refresh().and_then(|()| log.next_event()).map_err(io::Error::other)?;
        let event = match next {
            None => break,
            Some(TailEvent::Rolled) => Event::Rolled,
            Some(TailEvent::Piece(piece)) => {
                bytes += piece.size_bytes();
                OwnedPiece::of(&piece).map(|owned| Event::Piece(owned.into())).unwrap_or_else(
                    |error| {
                        let (from, to) = (piece.origin().opened_at, piece.origin().rolled_at);
                        Event::Gap { from, to, cause: Cause::Other(error.to_string()) }
                    },
                )
            }
            Some(TailEvent::Gap(gap)) => {
                let cause = match gap.cause {
                    GapCause::ClockWentBack => Cause::ClockWentBack,
                    GapCause::IndexReplaced => Cause::IndexReplaced,
                    other => Cause::Other(other.to_string()),
                };
                Event::Gap { from: gap.from, to: gap.to, cause }
            }
        };
        bytes += EVENT_OVERHEAD_BYTES;
        events.push((event, Layout::pack(log.position())));
    }
    Ok(Events { events, backlog: Layout::pack(&log.backlog()) })
}
