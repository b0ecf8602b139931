//! A checkpoint, and what the records since then say of how things were.
//!
//! A worker may be changing the mirror. So a reader first looks at the mirror, and then
//! [refreshes](Past::refresh): whatever had changed by the time of the look has a record by then.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use hashbrown::{HashMap, HashSet};

use super::format::{self, Checkpoint, Contents, Frames, Record};
use crate::mirror::undo::{Shape, UtcMs, Vault, Version};
use crate::mirror::{Area, Kind, Route, Stamp};

/// How far ahead of the asker's clock a time may be, and still count as now.
const CLOCK_SLACK_MS: u64 = 2000;

/// A stretch of a file, the segment whose blocks have it, and their offset and checksum.
pub(super) type Saved = (Range<u64>, u64, Option<(u64, u32)>);
pub(super) type Names = BTreeMap<Vec<u8>, Option<(Stamp, Kind)>>;

pub(super) struct Past<'a> {
    vault: &'a dyn Vault,
    pub checkpoint: Checkpoint,
    /// The segment that is being read, and how far.
    pub segment: u64,
    offset: u64,
    pub names: HashMap<Stamp, Names>,
    pub inodes: HashMap<Stamp, Version>,
    /// Oldest first.
    pub bytes: HashMap<Stamp, Vec<Saved>>,
    pub emptied: HashSet<Stamp>,
    pub moved: HashMap<Stamp, Route>,
    /// The inodes that may have lost a name.
    pub displaced: HashSet<Stamp>,
    /// Counts the records.
    pub revision: u64,
    /// The revision at which each file may last have moved, and at which any directory may have.
    moved_at: (HashMap<Stamp, u64>, u64),
    pub is_doubted: bool,
}

fn damaged(segment: u64, offset: u64) -> String {
    format!("{} is damaged or cut short at byte {offset}", format::shown(&format::journal(segment)))
}

/// Whether a record came before a change to something that was there. A directory's own record
/// does not count, since a new name in it needs one too.
fn tells_of_loss(record: &Record) -> bool {
    match record {
        Record::Checkpoint(_) | Record::Doubt { .. } => false,
        Record::Name { held, .. } => held.is_some(),
        Record::Inode(_, version) => !matches!(version.shape, Shape::Directory),
        Record::Bytes(..) | Record::Emptied(_) | Record::Moved(..) => true,
    }
}

/// The search for a checkpoint, from the newest back.
#[derive(Default)]
struct Search {
    /// The earliest and the latest time that can be restored, as far as it has got.
    span: Option<(u64, u64)>,
    damage: Option<String>,
}

impl Search {
    /// The last checkpoint with no change from after `time_ms`, and where its frame ends.
    ///
    /// A time in whole seconds, as `date +%s` gives it, may have been read at any moment of that
    /// second. So a checkpoint from within it will do too, if all that it has changed is new.
    fn run(
        &mut self,
        vault: &dyn Vault,
        time_ms: Option<u64>,
    ) -> io::Result<Option<(Checkpoint, u64, u64)>> {
        let Contents { segments, ledger, .. } = Contents::of(vault)?;
        let known = ledger.filter(|it| it.keep_seconds.is_some()).unwrap_or_default().segments;
        let durable =
            |number| known.iter().find(|it| it.number == number).map_or(0, |it| it.journal_bytes);
        let written = known.iter().filter(|it| it.journal_bytes > 0).map(|it| it.number);
        let newest = segments.iter().copied().chain(written).max().unwrap_or(0);
        let whole_second = time_ms.filter(|it| it % 1000 == 0).map(|it| it / 1000);
        let mut within_second = None;
        for number in (1..=newest).rev() {
            let Some(frames) = Frames::read(vault, &format::journal(number), 0, durable(number))?
            else {
                if number == newest && durable(number) == 0 {
                    continue;
                }
                // The oldest journal goes first when it expires.
                for &older in segments.iter().filter(|&&it| it < number) {
                    if vault.look(&format::journal(older))?.is_some() {
                        self.damage = Some(damaged(number, 0));
                    }
                }
                break;
            };
            let sound = frames.values.iter().filter(|(_, end)| Some(*end) > frames.damage);
            for (records, end) in sound.rev() {
                if let Some(&Record::Checkpoint(it)) = records.last() {
                    if time_ms.is_some_and(|time_ms| it.from_ms <= time_ms) {
                        return Ok(within_second.or(Some((it, number, *end))));
                    } else if whole_second == Some(it.from_ms / 1000) {
                        within_second.get_or_insert((it, number, *end));
                    }
                    let (first, last) = self.span.unwrap_or((u64::MAX, 0));
                    self.span = Some((first.min(it.from_ms), last.max(it.recorded_ms)));
                }
                within_second.take_if(|_| records.iter().any(tells_of_loss));
            }
            if let Some(offset) = frames.damage {
                self.damage = Some(damaged(number, offset));
                break;
            }
        }
        Ok(within_second.filter(|_| self.damage.is_none()))
    }

    fn refusal(self, time_ms: u64) -> io::Error {
        let why = match self.span {
            Some((first, last)) => format!(
                "{} is outside what can be restored, which is from {} to {}",
                UtcMs(time_ms),
                UtcMs(first),
                UtcMs(last.max(first))
            ),
            None if self.damage.is_some() => "no checkpoint can be restored".into(),
            None => "no checkpoint is kept; that takes `sync --keep`, but see --deleted".into(),
        };
        let damage = self.damage.map(|it| format!("; {it}, and what is earlier needs it"));
        io::Error::other(why + &damage.unwrap_or_default())
    }
}

impl<'a> Past<'a> {
    pub fn at(vault: &'a dyn Vault, time_ms: u64, now_ms: u64) -> io::Result<Self> {
        let is_past = time_ms <= now_ms.saturating_add(CLOCK_SLACK_MS);
        let mut search = Search::default();
        let Some((checkpoint, segment, offset)) = search.run(vault, is_past.then_some(time_ms))?
        else {
            return Err(search.refusal(time_ms));
        };
        if vault.look(&Route::top(Area::Tree))?.is_none_or(|top| top.stamp != checkpoint.top) {
            let why = "the mirror has been copied since that checkpoint, and its undo log tells only \
                       of the original's inodes";
            return Err(io::Error::other(why));
        }
        let (names, inodes, bytes, emptied, moved, displaced) = Default::default();
        let mut past = Past {
            vault,
            checkpoint,
            segment,
            offset,
            names,
            inodes,
            bytes,
            emptied,
            moved,
            displaced,
            revision: 0,
            moved_at: Default::default(),
            is_doubted: false,
        };
        past.refresh().map(|()| past)
    }

    /// Reads the records that have come since the last call.
    pub fn refresh(&mut self) -> io::Result<()> {
        loop {
            // First, since a journal is complete once the next one is there.
            let has_next = self.vault.look(&format::journal(self.segment + 1))?.is_some();
            let frames = Frames::read(self.vault, &format::journal(self.segment), self.offset, 0)?;
            let Some(Frames { values, end, damage }) = frames else {
                return Err(io::Error::other("the checkpoint has expired meanwhile"));
            };
            if let Some(offset) = damage {
                return Err(io::Error::other(damaged(self.segment, offset)));
            }
            values.into_iter().flat_map(|(records, _)| records).for_each(|it| self.take(it));
            if !has_next {
                self.offset = end;
                return Ok(());
            }
            (self.segment, self.offset) = (self.segment + 1, 0);
        }
    }

    /// The revision since which an inode has had its path.
    pub fn settled_at(&self, stamp: Stamp) -> u64 {
        self.moved_at.0.get(&stamp).copied().unwrap_or(0).max(self.moved_at.1)
    }

    fn take(&mut self, record: Record) {
        self.revision += 1;
        if let Record::Name { held: Some((stamp, kind)), .. } | Record::Moved(stamp, kind, _) =
            record
        {
            match kind {
                Kind::Directory => self.moved_at.1 = self.revision,
                _ => _ = self.moved_at.0.insert(stamp, self.revision),
            }
        }
        match record {
            Record::Checkpoint(_) => {}
            Record::Doubt { since_ms } => {
                self.is_doubted |= self.checkpoint.recorded_ms >= since_ms
            }
            Record::Name { directory, name, held } => {
                if !self.emptied.contains(&directory) {
                    let held =
                        *self.names.entry(directory).or_default().entry(name).or_insert(held);
                    self.displaced.extend(held.map(|(stamp, _)| stamp));
                }
            }
            Record::Inode(stamp, version) => _ = self.inodes.entry(stamp).or_insert(version),
            Record::Bytes(stamp, range, place) => {
                self.bytes.entry(stamp).or_default().push((range, self.segment, place));
            }
            Record::Emptied(stamp) => _ = self.emptied.insert(stamp),
            Record::Moved(stamp, _, route) => _ = self.moved.insert(stamp, route),
        }
    }
}
