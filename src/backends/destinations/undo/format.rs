//! The files of an undo log, and their layout. A test pins their bytes; add variants only at the end.
//!
//! ```text
//! ledger           the settings, the clock, and what each segment holds
//! removals-N       the journal of removals
//! N/journal        a segment's records, while every change is kept
//! N/blocks         the bytes that were overwritten
//! N/kept/STAMP     the inodes that have lost their last name
//! ```

use std::io;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::mirror::hash::read_fully;
use crate::mirror::undo::{Clock, Logged, UNDO_FOLDER, Vault, Version};
use crate::mirror::{Area, Attributes, Body, Kind, Route, Stamp};

/// Begins each frame, so that a reader finds the next one after damage. It ends in the version.
const MAGIC: &[u8; 4] = b"\xB1UL1";
const HEADER_BYTES: usize = 12;

/// How something was before a step changed it. It stays true if that step never happens. So for a
/// checkpoint, the first later record of a name, an inode or a byte tells how that was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Record {
    Checkpoint(Checkpoint),
    /// The checkpoints that were recorded from this time on may lack some names.
    Doubt {
        since_ms: u64,
    },
    Name {
        directory: Stamp,
        name: Vec<u8>,
        held: Option<(Stamp, Kind)>,
    },
    Inode(Stamp, Version),
    /// A file's bytes: their offset in `blocks` and their checksum, or `None` for zeros.
    Bytes(Stamp, Range<u64>, Option<(u64, u32)>),
    /// This directory has no names left, so the records before this one tell of all that it had.
    Emptied(Stamp),
    /// Where an inode may be found from now on. This only saves a search.
    Moved(Stamp, Kind, Route),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// The mirror holds no change that was made after this time.
    pub from_ms: u64,
    /// It holds every change that was made before this time.
    pub complete_ms: u64,
    pub recorded_ms: u64,
    /// Stamps mean nothing in a copy of the mirror, and this one shows that.
    pub top: Stamp,
}

/// An entry in the journal of removals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Entry {
    /// Written before the removal, which may then have failed.
    Removed(Removed),
    /// Where a name in holding came from.
    Held { name: Vec<u8>, from: Route },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Removed {
    pub route: Route,
    pub time_ms: u64,
    pub stamp: Stamp,
    pub kind: Kind,
    pub size: u64,
    pub has_other_names: bool,
    pub is_replaced: bool,
    pub logged: Option<Logged>,
    /// If it is kept: in this segment, or in a later one.
    pub segment: Option<u64>,
    /// Those of a directory that is kept, since that is removed all the same.
    pub attributes: Option<Attributes>,
}

/// It may lag behind the other files. Without it, everything is merely kept for longer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub keep_seconds: Option<u64>,
    pub clock: Clock,
    /// A time that never jumps, and never runs fast. Segments are aged by it.
    pub steady_ms: u64,
    pub segments: Vec<Segment>,
    /// The number of the newest journal of removals, and how much of it is known to be durable.
    pub removals: (u64, u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Segment {
    pub number: u64,
    /// Whether it holds only removals that no changelog accounts for, which give way on a full disk.
    pub yields: bool,
    pub opened_ms: u64,
    /// From when on its age counts.
    pub ended_ms: Option<u64>,
    /// How much of its journal is known to be durable.
    pub journal_bytes: u64,
    pub kept_files: u64,
    pub kept_bytes: u64,
    /// The oldest journal of removals that may tell of its files.
    pub first_removals: u64,
}

pub(super) fn top() -> Route {
    Route::top(Area::Kept).join(UNDO_FOLDER)
}

pub(super) fn ledger() -> Route {
    top().join(b"ledger")
}

pub(super) fn removals(number: u64) -> Route {
    top().join(format!("removals-{number}").as_bytes())
}

pub(super) fn segment(number: u64) -> Route {
    top().join(number.to_string().as_bytes())
}

pub(super) fn journal(number: u64) -> Route {
    segment(number).join(b"journal")
}

pub(super) fn blocks(number: u64) -> Route {
    segment(number).join(b"blocks")
}

pub(super) fn kept_folder(number: u64) -> Route {
    segment(number).join(b"kept")
}

pub(super) fn kept(number: u64, Stamp(stamp): Stamp) -> Route {
    kept_folder(number).join(format!("{stamp:032x}").as_bytes())
}

pub(super) fn stamp_in(kept_name: &[u8]) -> Option<Stamp> {
    u128::from_str_radix(str::from_utf8(kept_name).ok()?, 16).ok().map(Stamp)
}

/// A file of the log, as an operator finds it.
pub(super) fn shown(route: &Route) -> String {
    format!(".bricklog/{}", route.path[1..].escape_ascii())
}

/// The names in a folder; none if it is not there.
pub(super) fn names_in(vault: &dyn Vault, route: &Route) -> io::Result<Vec<Vec<u8>>> {
    if vault.look(route)?.is_some() { vault.list(route) } else { Ok(Vec::new()) }
}

/// What the log's folder holds, by number and in order.
#[derive(Default)]
pub(super) struct Contents {
    pub segments: Vec<u64>,
    pub removals: Vec<u64>,
    pub ledger: Option<Ledger>,
    pub is_ledger_damaged: bool,
}

impl Contents {
    pub fn of(vault: &dyn Vault) -> io::Result<Self> {
        let names = names_in(vault, &top())?;
        let numbers = |prefix: &str| {
            let number = |name: &Vec<u8>| {
                let number: u32 = str::from_utf8(name).ok()?.strip_prefix(prefix)?.parse().ok()?;
                Some(u64::from(number))
            };
            let mut numbers = Vec::from_iter(names.iter().filter_map(number));
            numbers.sort_unstable();
            numbers
        };
        let has_ledger = names.iter().any(|name| name == b"ledger");
        let bytes = if has_ledger { read_from(vault, &ledger(), 0)? } else { None };
        let ledger = bytes.and_then(|bytes| frame_at(&bytes)).map(|(ledger, _)| ledger);
        let is_ledger_damaged = has_ledger && ledger.is_none();
        Ok(Contents {
            segments: numbers(""),
            removals: numbers("removals-"),
            ledger,
            is_ledger_damaged,
        })
    }
}

/// The rest of a file; `None` if it is not there.
fn read_from(vault: &dyn Vault, route: &Route, offset: u64) -> io::Result<Option<Vec<u8>>> {
    let Some(held) = vault.look(route)? else { return Ok(None) };
    let mut bytes = Vec::new();
    if held.size > offset
        && let Body::File { size, content, .. } = vault.read_copy(route, held.stamp)?
    {
        let length = size.saturating_sub(offset) as usize;
        bytes.try_reserve_exact(length)?;
        bytes.resize(length, 0);
        let length = read_fully(&*content, &mut bytes, offset)?;
        bytes.truncate(length);
    }
    Ok(Some(bytes))
}

/// The magic, the length and the checksum of the payload, and the payload.
pub(super) fn frame(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let payload = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?.to_le_bytes();
    Ok([MAGIC, &length, &crc32fast::hash(&payload).to_le_bytes(), &payload[..]].concat())
}

/// The value of the frame that `bytes` begin with, and that frame's length.
fn frame_at<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, usize)> {
    let (length, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_sound = crc32fast::hash(payload).to_le_bytes() == *checksum;
    let value = is_sound.then(|| postcard::from_bytes(payload).ok())??;
    Some((value, HEADER_BYTES + payload.len()))
}

/// A journal's frames from some offset on.
pub(super) struct Frames<T> {
    /// Each with the offset of its end.
    pub values: Vec<(Vec<T>, u64)>,
    /// Where the last sound frame ends.
    pub end: u64,
    /// Where the last stretch of damage begins.
    pub damage: Option<u64>,
}

impl<T: DeserializeOwned> Frames<T> {
    /// Each frame is flushed before the next is written. So bad bytes after the last frame are a
    /// write that was cut off, and no damage, unless they lie within the `durable` bytes.
    pub fn parse(bytes: &[u8], offset: u64, durable: u64) -> Self {
        let (mut frames, mut at) = (Frames { values: Vec::new(), end: offset, damage: None }, 0);
        while let Some(skipped) = memchr::memmem::find(&bytes[at..], MAGIC) {
            at += skipped;
            let Some((values, length)) = frame_at(&bytes[at..]) else {
                at += 1;
                continue;
            };
            if offset + at as u64 > frames.end {
                frames.damage = Some(frames.end);
            }
            at += length;
            frames.end = offset + at as u64;
            frames.values.push((values, frames.end));
        }
        if frames.end < durable {
            frames.damage = Some(frames.end);
        }
        frames
    }

    /// `None` if the file is not there.
    pub fn read(
        vault: &dyn Vault,
        route: &Route,
        offset: u64,
        durable: u64,
    ) -> io::Result<Option<Self>> {
        Ok(read_from(vault, route, offset)?.map(|bytes| Frames::parse(&bytes, offset, durable)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::undo::Shape;

    #[test]
    fn a_torn_end_is_no_damage_and_anything_else_is() {
        let frames: Vec<u8> = (0..3u32).flat_map(|it| frame(&vec![it; 4]).unwrap()).collect();
        let third = frames.len() / 3;
        for at in 0..frames.len() {
            let start = (at - at % third) as u64;
            let cut = Frames::<u32>::parse(&frames[..at], 0, 0);
            assert_eq!((cut.values.len(), cut.end, cut.damage), (at / third, start, None));
            assert_eq!(Frames::<u32>::parse(&frames[..at], 0, at as u64 + 1).damage, Some(start));
            let mut flipped = frames.clone();
            flipped[at] ^= 0x40;
            let flipped = Frames::<u32>::parse(&flipped, 0, frames.len() as u64);
            assert_eq!((flipped.values.len(), flipped.damage), (2, Some(start)), "{at}");
        }
    }

    #[test]
    fn the_layout_stays_as_it_was_written() {
        let (stamp, route) = (Stamp(1 << 64 | 2), Route::top(Area::Holding).join(b"a"));
        let xattrs = [(b"user.a".to_vec(), vec![9])].into();
        let attributes = Attributes { mode: 0o644, uid: 3, gid: 4, mtime: (-5, 6), xattrs };
        let shapes =
            [Shape::Directory, Shape::File { size: 7 }, Shape::Symlink(vec![8]), Shape::Special(9)];
        let mut records = vec![
            Record::Checkpoint(Checkpoint {
                from_ms: 1,
                complete_ms: 2,
                recorded_ms: 3,
                top: stamp,
            }),
            Record::Doubt { since_ms: 4 },
            Record::Name { directory: stamp, name: b"b".into(), held: Some((stamp, Kind::File)) },
            Record::Bytes(stamp, 5..6, Some((7, 8))),
            Record::Emptied(stamp),
            Record::Moved(stamp, Kind::Symlink, route.clone()),
        ];
        records.extend(
            shapes.map(|shape| {
                Record::Inode(stamp, Version { attributes: attributes.clone(), shape })
            }),
        );
        let logged =
            Some(Logged { brick: Some(b"/b".into()), changelog: b"C".into(), opened_at: 1 });
        let removed = Removed {
            route: route.clone(),
            time_ms: 2,
            stamp,
            kind: Kind::Directory,
            size: 3,
            has_other_names: true,
            is_replaced: false,
            logged,
            segment: Some(4),
            attributes: Some(attributes),
        };
        let entries = vec![Entry::Removed(removed), Entry::Held { name: b"c".into(), from: route }];
        let segment = Segment {
            number: 1,
            yields: true,
            opened_ms: 2,
            ended_ms: Some(3),
            journal_bytes: 4,
            kept_files: 5,
            kept_bytes: 6,
            first_removals: 7,
        };
        let clock = Clock { wall_ms: 8, boot: 9, uptime_ms: 10 };
        let ledger = Ledger {
            keep_seconds: Some(11),
            clock,
            steady_ms: 12,
            segments: vec![segment],
            removals: (13, 14),
        };
        let hex = |bytes: io::Result<Vec<u8>>| {
            String::from_iter(bytes.unwrap().iter().map(|it| format!("{it:02x}")))
        };
        let written = [frame(&records), frame(&entries), frame(&ledger)].map(hex).join("\n") + "\n";
        assert_eq!(written, include_str!("../../../../tests/formats/undo-1.txt"));
    }
}
