//! The writer's side of an undo log: its segments, its journals and its ledger.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::de::DeserializeOwned;

use super::format::{self, Contents, Entry, Frames, Ledger, Record, Segment};
use crate::backends::destinations::draft_of;
use crate::mirror::undo::{Clock, DEFAULT_KEEP_SECONDS, Summary, Vault};
use crate::mirror::{Route, Stamp};

/// A segment takes changes for this part of the time that they are kept, and expires as a whole.
const SEGMENTS_IN_SPAN: u64 = 32;
/// These bound a segment's folder, which is listed at once, and its journal, which is read at once.
const MAX_SEGMENT_FILES: u64 = 50_000;
const MAX_JOURNAL_BYTES: u64 = 32 << 20;
const MAX_REMOVALS_BYTES: u64 = 16 << 20;
/// How much an archive that is merely getting older can lose of its age in a reboot.
const CLOCK_SAVED_EVERY_MS: u64 = 600_000;

/// What has yet to be handed to the files.
#[derive(Default)]
pub(super) struct Unwritten {
    pub records: Vec<Record>,
    /// A stretch of a file, and its bytes unless they are zeros.
    pub bytes: Vec<(Stamp, Range<u64>, Option<Vec<u8>>)>,
    pub entries: Vec<Entry>,
    /// Whether a step waits for any of it.
    pub is_awaited: bool,
}

/// The end of a file. After a failure the same bytes are written to the same place again.
#[derive(Default)]
struct Tail {
    /// Where `bytes` go, once the file has been looked at.
    offset: Option<u64>,
    bytes: Vec<u8>,
}

impl Tail {
    fn flush(&mut self, vault: &dyn Vault, route: &Route) -> io::Result<()> {
        if let Some(offset) = self.offset.as_mut().filter(|_| !self.bytes.is_empty()) {
            vault.write_durably(route, *offset, &self.bytes)?;
            *offset += std::mem::take(&mut self.bytes).len() as u64;
        }
        Ok(())
    }

    /// For a file of frames, whose first `durable` bytes need not be looked at. It is made if need be.
    fn flush_frames<T: DeserializeOwned>(
        &mut self,
        vault: &dyn Vault,
        route: &Route,
        durable: &mut u64,
    ) -> io::Result<()> {
        if self.offset.is_none() && !self.bytes.is_empty() {
            let frames = Frames::<T>::read(vault, route, *durable, 0)?;
            if frames.is_none() {
                vault.make_folder(&format::top())?;
                vault.write_durably(route, 0, &[]).and_then(|()| vault.sync())?;
            }
            self.offset = Some(frames.map_or(*durable, |it| it.end));
        }
        self.flush(vault, route).map(|()| *durable = self.offset.unwrap_or(*durable))
    }
}

pub(super) struct Archive {
    pub vault: Arc<dyn Vault>,
    pub ledger: Ledger,
    saved: Ledger,
    /// Set by `--keep 0`, for this run alone.
    pub keeps_nothing: bool,
    /// Whether any record can matter.
    pub has_checkpoint: bool,
    /// Where each inode is kept, in a destination that must not have a GFID twice.
    pub kept_gfids: HashMap<Stamp, u64>,
    pub oldest_removals: u64,
    /// When it last took anything in, or was loaded, as `ledger.steady_ms`.
    pub written_ms: u64,
    /// The files that are left in the segment that is expiring.
    pub expiring: Option<(u64, Vec<Vec<u8>>)>,
    pub warnings: Vec<String>,
    /// Whether this process has made sure of the last segment's files.
    is_segment_ready: bool,
    last_number: u64,
    blocks: Tail,
    journal: Tail,
    removals: Tail,
}

impl Archive {
    /// It writes nothing, since a claim must work on a full disk.
    pub fn load(vault: Arc<dyn Vault>) -> io::Result<Self> {
        let contents = Contents::of(&*vault)?;
        let saved = contents.ledger.unwrap_or_default();
        let mut ledger = Ledger { segments: Vec::new(), ..saved.clone() };
        let (mut kept_gfids, mut has_checkpoint, mut warnings) =
            (HashMap::new(), false, Vec::new());
        if contents.is_ledger_damaged {
            let file = format::shown(&format::ledger());
            warnings.push(format!("{file} is damaged, so what is kept is aged from now on"));
        }
        for &number in &contents.segments {
            let journal = vault.look(&format::journal(number))?;
            let known = saved.segments.iter().find(|it| it.number == number);
            let segment = known.cloned().unwrap_or(Segment {
                number,
                // The folder is made last. Without it, the journal may be yet to come.
                yields: journal.is_none() && vault.look(&format::kept_folder(number))?.is_some(),
                opened_ms: ledger.steady_ms,
                ..Segment::default()
            });
            // While a checkpoint can be restored, no change may go unrecorded.
            if journal.is_some_and(|it| it.size > 0) {
                (has_checkpoint, ledger.keep_seconds) =
                    (true, ledger.keep_seconds.or(Some(DEFAULT_KEEP_SECONDS)));
            }
            if vault.properties().keeps_gfids {
                let names = format::names_in(&*vault, &format::kept_folder(number))?;
                kept_gfids
                    .extend(names.iter().filter_map(|it| Some((format::stamp_in(it)?, number))));
            }
            ledger.segments.push(segment);
        }
        match contents.removals.last() {
            Some(&newest) if newest == ledger.removals.0 => {}
            newest => ledger.removals = (newest.copied().unwrap_or(0), 0),
        }
        // A number is not used again, unless that would leave a gap between two journals.
        let lost = saved.segments.iter().filter(|it| !has_checkpoint || it.journal_bytes > 0);
        let numbers = lost.chain(&ledger.segments).map(|it| it.number);
        Ok(Archive {
            vault,
            keeps_nothing: false,
            has_checkpoint,
            kept_gfids,
            oldest_removals: contents.removals.first().copied().unwrap_or(0),
            written_ms: ledger.steady_ms,
            expiring: None,
            warnings,
            is_segment_ready: false,
            last_number: numbers.max().unwrap_or(0),
            blocks: Tail::default(),
            journal: Tail::default(),
            removals: Tail::default(),
            ledger,
            saved,
        })
    }

    pub fn keeps_all(&self) -> bool {
        self.ledger.keep_seconds.is_some()
    }

    pub fn set_keep(&mut self, seconds: u64) -> io::Result<()> {
        if seconds == 0 && self.keeps_all() {
            // Oldest first, and before anything changes: a checkpoint is true only with all that follows.
            for number in Vec::from_iter(self.ledger.segments.iter().map(|it| it.number)) {
                self.remove_file(&format::journal(number))?;
            }
            self.vault.sync()?;
            (self.has_checkpoint, self.journal, self.blocks) = Default::default();
        }
        (self.ledger.keep_seconds, self.keeps_nothing) =
            (Some(seconds).filter(|&it| it > 0), seconds == 0);
        Ok(())
    }

    /// Within a boot, the uptime tells how much time has passed. Across one, either clock may say too
    /// much, so the lesser counts.
    pub fn set_clock(&mut self, now: Clock) {
        let before = std::mem::replace(&mut self.ledger.clock, now);
        let passed_ms = match now.boot == before.boot {
            true => now.uptime_ms.saturating_sub(before.uptime_ms),
            false if before == Clock::default() => 0,
            false => now.uptime_ms.min(now.wall_ms.saturating_sub(before.wall_ms)),
        };
        self.ledger.steady_ms = self.ledger.steady_ms.saturating_add(passed_ms);
    }

    /// The segment that takes what is kept now. It is made if need be.
    pub fn segment(&mut self) -> io::Result<&mut Segment> {
        let yields = !self.keeps_all();
        if self.ledger.segments.last().is_none_or(|it| it.ended_ms.is_some() || it.yields != yields)
        {
            self.add_segment();
        }
        let at = self.ledger.segments.len() - 1;
        let number = self.ledger.segments[at].number;
        if !self.is_segment_ready {
            let is_new = self.vault.look(&format::kept_folder(number))?.is_none();
            for folder in [format::top(), format::segment(number)] {
                self.vault.make_folder(&folder)?;
            }
            if !yields {
                let blocks = self.vault.look(&format::blocks(number))?;
                self.blocks.offset = Some(blocks.map_or(0, |it| it.size));
                self.vault.write_durably(&format::blocks(number), 0, &[])?;
                self.vault.write_durably(&format::journal(number), 0, &[])?;
            }
            if is_new {
                self.vault.make_folder(&format::kept_folder(number))?;
            }
            self.vault.sync()?;
            self.is_segment_ready = true;
        }
        Ok(&mut self.ledger.segments[at])
    }

    fn add_segment(&mut self) {
        self.last_number += 1;
        let segment = Segment {
            number: self.last_number,
            yields: !self.keeps_all(),
            opened_ms: self.ledger.steady_ms,
            first_removals: self.ledger.removals.0,
            ..Segment::default()
        };
        self.ledger.segments.push(segment);
        (self.is_segment_ready, self.journal, self.blocks) = Default::default();
    }

    /// Whether the last segment has taken changes for long enough.
    pub fn is_segment_old(&self) -> bool {
        let keep_ms = self.ledger.keep_seconds.unwrap_or(DEFAULT_KEEP_SECONDS).saturating_mul(1000);
        let age_ms = |it: &Segment| self.ledger.steady_ms.saturating_sub(it.opened_ms);
        self.ledger.segments.last().is_some_and(|it| age_ms(it) >= keep_ms / SEGMENTS_IN_SPAN)
    }

    /// Goes on in new files where the present ones are large, or the segment `is_old`.
    pub fn roll(&mut self, is_old: bool) {
        let is_large = |it: &Segment| {
            it.kept_files >= MAX_SEGMENT_FILES || it.journal_bytes >= MAX_JOURNAL_BYTES
        };
        if self.is_behind() {
            return;
        }
        let (is_due, now_ms) =
            (is_old || self.ledger.segments.last().is_some_and(is_large), self.ledger.steady_ms);
        match self.ledger.segments.last_mut().filter(|it| is_due && it.ended_ms.is_none()) {
            Some(last) if last.yields => last.ended_ms = Some(now_ms),
            // The journals' numbers must have no gap, so the last one is made before it is left.
            Some(_) => _ = self.segment().map(drop).map(|()| self.add_segment()),
            None => {}
        }
        if self.ledger.removals.1 >= MAX_REMOVALS_BYTES {
            (self.ledger.removals, self.removals) =
                ((self.ledger.removals.0 + 1, 0), Tail::default());
        }
    }

    /// No restore within the span needs the earlier segments once a checkpoint is that old.
    pub fn end_earlier_segments(&mut self) {
        let now_ms = self.ledger.steady_ms;
        self.ledger
            .segments
            .iter_mut()
            .rev()
            .skip(1)
            .for_each(|it| _ = it.ended_ms.get_or_insert(now_ms));
    }

    /// Whether a write has failed, and has not been made good.
    pub fn is_behind(&self) -> bool {
        [&self.blocks, &self.journal, &self.removals].iter().any(|it| !it.bytes.is_empty())
    }

    /// Makes it all durable, with whatever an earlier call failed to. What cannot even be taken on
    /// is left in `unwritten`.
    pub fn write(&mut self, unwritten: &mut Unwritten) -> io::Result<()> {
        if !unwritten.records.is_empty() || !unwritten.bytes.is_empty() {
            self.written_ms = self.ledger.steady_ms;
            let stored = unwritten.bytes.iter().flat_map(|it| &it.2).map(|it| it.len() as u64);
            self.segment()?.kept_bytes += stored.sum::<u64>();
            for (stamp, range, bytes) in unwritten.bytes.drain(..) {
                let at = self.blocks.offset.unwrap_or(0) + self.blocks.bytes.len() as u64;
                let place = bytes.as_ref().map(|bytes| (at, crc32fast::hash(bytes)));
                self.blocks.bytes.extend(bytes.unwrap_or_default());
                unwritten.records.push(Record::Bytes(stamp, range, place));
            }
            // A reader looks for checkpoints only at the ends of frames.
            let records = std::mem::take(&mut unwritten.records);
            for some in records.split_inclusive(|it| matches!(it, Record::Checkpoint(_))) {
                self.journal.bytes.extend(format::frame(&some)?);
            }
        }
        if !unwritten.entries.is_empty() {
            self.removals.bytes.extend(format::frame(&std::mem::take(&mut unwritten.entries))?);
        }
        let (vault, Ledger { segments, removals: (number, durable), .. }) =
            (&*self.vault, &mut self.ledger);
        if let Some(last) = segments.last_mut() {
            self.blocks.flush(vault, &format::blocks(last.number))?;
            self.journal.flush_frames::<Record>(
                vault,
                &format::journal(last.number),
                &mut last.journal_bytes,
            )?;
        }
        self.removals.flush_frames::<Entry>(vault, &format::removals(*number), durable)
    }

    /// Gives up on the entries that could not be written.
    pub fn drop_entries(&mut self) {
        self.removals.bytes.clear();
    }

    /// `is_needed` says that the journals' lengths and the totals are worth a write.
    pub fn save_ledger(&mut self, is_needed: bool) -> io::Result<()> {
        let (new, old) = (&self.ledger, &self.saved);
        let outline = |it: &Ledger| {
            (it.keep_seconds, Vec::from_iter(it.segments.iter().map(|it| (it.number, it.ended_ms))))
        };
        let has_aged = !new.segments.is_empty()
            && new.steady_ms >= old.steady_ms.saturating_add(CLOCK_SAVED_EVERY_MS);
        let has_grown = (&new.segments, new.removals) != (&old.segments, old.removals);
        if outline(new) != outline(old) || has_aged || (is_needed && has_grown) {
            let temporary = format::top().join(draft_of("ledger").as_bytes());
            self.vault.make_folder(&format::top())?;
            self.vault.write_durably(&temporary, 0, &format::frame(new)?)?;
            self.vault.rename(&temporary, &format::ledger())?;
            self.saved = new.clone();
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn summary(&self) -> Summary {
        let sum = |of: fn(&Segment) -> u64| {
            self.ledger.segments.iter().map(of).fold(0, u64::saturating_add)
        };
        Summary {
            keep_seconds: self.ledger.keep_seconds,
            has_checkpoint: self.has_checkpoint,
            kept_files: sum(|it| it.kept_files),
            kept_bytes: sum(|it| it.kept_bytes),
            ..Summary::default()
        }
    }
}
