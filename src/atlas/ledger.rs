//! A whole history in memory, at 16 bytes for each record.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;
use uuid::Uuid;

use super::symbols::{InodeId, NameHash, PlaceId, Symbols};
use super::{AtlasError, Window, WindowScope};
#[cfg(feature = "cli")]
use crate::format::Fop;
use crate::format::{Change, Entry, Ownership, Place, Record, RecordKind};
use crate::journal::{
    Event, Finding, Journal, JournalError, Origin, Piece, map_in_order, pieces_in_flight,
};

/// The number of a record, in the order of reading.
pub(crate) type RowId = u32;

/// Records, inodes, places and bytes of names are counted in 32 bits, with room for one more piece.
const MAX_COUNT: usize = 4_000_000_000;
/// Tables are reserved for at most this much log. A larger one may be mostly DATA records of a few
/// inodes, and reserving for all of it would waste memory.
const MAX_RESERVED_LOG_BYTES: u64 = 2 << 30;
const NO_DETAIL: u32 = u32::MAX;

/// An in-memory table of the records of a [`Window`], and of the ENTRY records before and after it.
/// It is the input of an [`Atlas`](super::Atlas).
#[derive(Debug)]
pub struct Ledger {
    pub(crate) symbols: Symbols,
    pub(crate) rows: Vec<Row>,
    pub(crate) groups: Vec<RowGroup>,
    pub(crate) bricks: Vec<Arc<Path>>,
    /// The first and last time that each brick's history knows of.
    pub(super) spans: Vec<Option<(u64, u64)>>,
    ownerships: Vec<Ownership>,
    /// Paths from UNLINK and RMDIR records, which may tell where the parent directory is. Each row
    /// group keeps only the first for each parent.
    pub(super) deleted_paths: Vec<(RowId, Box<[u8]>)>,
    /// For each gap or damage, in or out of the window, how many rows came before it.
    pub(super) gaps: Vec<RowId>,
}

/// The rows that were parsed from one [`Piece`].
#[derive(Debug)]
pub(crate) struct RowGroup {
    pub origin: Arc<Origin>,
    pub scope: WindowScope,
    pub offset: u64,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the commands read it"))]
    pub size_bytes: u64,
    pub rows: Range<RowId>,
}

/// One record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub inode: InodeId,
    /// The name that an ENTRY record makes or removes; for a rename, the old one.
    pub place: PlaceId,
    /// A rename's new place, an index into `Ledger::ownerships` for a new inode, or a META record's
    /// fop.
    detail: u32,
    /// The record's offset in bytes from the start of its piece, little-endian.
    offset: [u8; 3],
    /// A [`RowOp`], and in the top bit whether the filter chose it.
    tag: u8,
}

/// What a record does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowOp {
    Create,
    Mknod,
    Mkdir,
    Symlink,
    Link,
    Rename,
    Unlink,
    Rmdir,
    Meta,
    Data,
}

impl Row {
    const CHOSEN: u8 = 0x80;

    #[inline]
    pub fn op(self) -> RowOp {
        use RowOp::*;
        [Create, Mknod, Mkdir, Symlink, Link, Rename, Unlink, Rmdir, Meta, Data]
            [usize::from(self.tag & !Row::CHOSEN)]
    }

    #[inline]
    pub fn kind(self) -> RecordKind {
        match self.op() {
            RowOp::Meta => RecordKind::Meta,
            RowOp::Data => RecordKind::Data,
            _ => RecordKind::Entry,
        }
    }

    #[inline]
    pub fn is_entry(self) -> bool {
        self.kind() == RecordKind::Entry
    }

    #[inline]
    pub fn new_place(self) -> Option<PlaceId> {
        (self.op() == RowOp::Rename).then_some(self.detail)
    }

    #[inline]
    fn has_ownership(self) -> bool {
        self.op() <= RowOp::Mkdir && self.detail != NO_DETAIL
    }

    fn offset(self) -> u64 {
        let [low, middle, high] = self.offset;
        u32::from_le_bytes([low, middle, high, 0]).into()
    }
}

#[cfg(feature = "cli")]
impl Row {
    /// Whether it lies in the window and passed the filter.
    #[inline]
    pub fn is_chosen(self) -> bool {
        self.tag & Row::CHOSEN != 0
    }

    pub(super) fn leave_out(&mut self) {
        self.tag &= !Row::CHOSEN;
    }

    #[inline]
    pub fn fop(self) -> Option<Fop> {
        use Fop as F;
        let of_entries =
            [F::CREATE, F::MKNOD, F::MKDIR, F::SYMLINK, F::LINK, F::RENAME, F::UNLINK, F::RMDIR];
        match self.op() {
            RowOp::Meta if self.detail != NO_DETAIL => Some(Fop(self.detail)),
            op => of_entries.get(op as usize).copied(),
        }
    }
}

/// One piece as a worker thread parsed it. Its rows index the tables here, and are renumbered when
/// they are appended to the ledger.
#[derive(Default)]
struct ParsedPiece {
    rows: Vec<Row>,
    gfids: Vec<Uuid>,
    /// The parent, the name's hash and where the name ends in `text`.
    places: Vec<(Uuid, NameHash, u32)>,
    text: Vec<u8>,
    ownerships: Vec<Ownership>,
    deleted_paths: hashbrown::HashMap<Uuid, (RowId, Box<[u8]>)>,
}

impl ParsedPiece {
    fn for_piece(piece: &Piece) -> Self {
        let bytes = piece.size_bytes();
        ParsedPiece {
            rows: Vec::with_capacity(bytes / 56),
            gfids: Vec::with_capacity(bytes / 64),
            places: Vec::with_capacity(bytes / 100),
            text: Vec::with_capacity(bytes / 5),
            ..ParsedPiece::default()
        }
    }

    #[inline(always)]
    fn push(&mut self, record: &Record<'_>, start: u64, tag: u8, hasher: &DefaultHashBuilder) {
        if self.gfids.last() != Some(&record.gfid) {
            self.gfids.push(record.gfid);
        }
        let (op, place, detail) = match &record.change {
            Change::Data => (RowOp::Data, 0, NO_DETAIL),
            Change::Meta(meta) => (RowOp::Meta, 0, meta.fop.map_or(NO_DETAIL, |fop| fop.0)),
            Change::Entry(entry) => {
                let place = self.place(entry.place(), hasher);
                let (op, detail) = self.entry(entry, hasher);
                (op, place, detail)
            }
        };
        debug_assert!(record.offset - start < 1 << 24, "an offset in a piece fits in three bytes");
        let [low, middle, high, ..] = (record.offset - start).to_le_bytes();
        let (inode, tag) = (self.gfids.len() as InodeId - 1, tag | op as u8);
        self.rows.push(Row { inode, place, detail, offset: [low, middle, high], tag });
    }

    #[inline(always)]
    fn entry(&mut self, entry: &Entry<'_>, hasher: &DefaultHashBuilder) -> (RowOp, u32) {
        if let Some(path) = entry.deleted_path() {
            let first = || (self.rows.len() as RowId, path.bytes().into());
            self.deleted_paths.entry(entry.place().parent).or_insert_with(first);
        }
        let ownership = entry.ownership().map_or(NO_DETAIL, |ownership| {
            if self.ownerships.last() != Some(&ownership) {
                self.ownerships.push(ownership);
            }
            self.ownerships.len() as u32 - 1
        });
        match *entry {
            Entry::Create { .. } => (RowOp::Create, ownership),
            Entry::Mknod { .. } => (RowOp::Mknod, ownership),
            Entry::Mkdir { .. } => (RowOp::Mkdir, ownership),
            Entry::Symlink { .. } => (RowOp::Symlink, NO_DETAIL),
            Entry::Link { .. } => (RowOp::Link, NO_DETAIL),
            Entry::Rename { to, .. } => (RowOp::Rename, self.place(to, hasher)),
            Entry::Unlink { .. } => (RowOp::Unlink, NO_DETAIL),
            Entry::Rmdir { .. } => (RowOp::Rmdir, NO_DETAIL),
        }
    }

    #[inline(always)]
    fn place(&mut self, place: Place<'_>, hasher: &DefaultHashBuilder) -> PlaceId {
        let name = place.name.bytes();
        self.text.extend_from_slice(&name);
        self.places.push((place.parent, NameHash::of(&name, hasher), self.text.len() as u32));
        self.places.len() as PlaceId - 1
    }
}

impl Ledger {
    /// An empty ledger for the bricks of `whole`.
    pub fn new(whole: &Journal) -> Self {
        let bytes = whole.size_bytes().min(MAX_RESERVED_LOG_BYTES) as usize;
        Ledger {
            symbols: Symbols::for_log_of(bytes),
            rows: Vec::with_capacity(bytes / 56),
            groups: Vec::new(),
            bricks: whole.histories().iter().map(|it| it.brick().into()).collect(),
            spans: whole.histories().iter().map(|it| it.span()).collect(),
            ownerships: Vec::new(),
            deleted_paths: Vec::new(),
            gaps: Vec::new(),
        }
    }

    /// Reads the `events` of the journal that was given to [`new`](Self::new). The findings that
    /// concern `window` go to `report`.
    pub fn read(
        mut self,
        events: impl Iterator<Item = Result<Event, JournalError>> + Send,
        window: &Window,
        is_chosen: impl Fn(&Record<'_>) -> bool + Sync,
        mut report: impl FnMut(&Finding),
    ) -> Result<Self, AtlasError> {
        window.findings.iter().flatten().for_each(&mut report);
        let hasher = self.symbols.hasher.clone();
        let parse = |(event, scope): (Result<Event, JournalError>, WindowScope)| {
            let piece = match event? {
                Event::Piece(piece) => piece,
                Event::Finding(finding) => return Ok((None, vec![finding])),
                Event::CaughtUp => return Ok((None, Vec::new())),
            };
            let (origin, offset) = (piece.origin().clone(), piece.offset());
            let mut parsed = ParsedPiece::for_piece(&piece);
            let findings = piece.parse(
                #[inline(always)]
                |record| {
                    if scope == WindowScope::Within || record.change.kind() == RecordKind::Entry {
                        let is_chosen = scope == WindowScope::Within && is_chosen(&record);
                        parsed.push(&record, offset, u8::from(is_chosen) * Row::CHOSEN, &hasher);
                    }
                },
            );
            let size_bytes = piece.size_bytes() as u64;
            let group = RowGroup { origin, scope, offset, size_bytes, rows: 0..0 };
            Ok::<_, JournalError>((Some((group, parsed)), findings))
        };
        map_in_order(window.scoped(events), pieces_in_flight(), parse, |parsed| {
            let (group, findings) = parsed?;
            if let Some((group, parsed)) = group {
                self.append(group, parsed)?;
            }
            if findings.iter().any(Finding::is_loss) {
                self.gaps.push(self.rows.len() as RowId);
            }
            findings.iter().filter(|finding| window.should_report(finding)).for_each(&mut report);
            Ok::<_, AtlasError>(())
        })?;
        Ok(self)
    }

    fn append(&mut self, mut group: RowGroup, parsed: ParsedPiece) -> Result<(), AtlasError> {
        let Ledger { symbols, rows, .. } = self;
        if rows.len().max(symbols.inode_count()).max(symbols.text_bytes()) > MAX_COUNT {
            return Err(AtlasError::TooLarge);
        }
        let inodes = symbols.inodes.intern_all(&parsed.gfids);
        let mut start = 0;
        let intern = |&(parent, hash, end): &(Uuid, NameHash, u32)| {
            let name = &parsed.text[std::mem::replace(&mut start, end as usize)..end as usize];
            symbols.intern_hashed(parent, name, hash)
        };
        let places: Vec<PlaceId> = parsed.places.iter().map(intern).collect();
        let (first, first_ownership) = (rows.len() as RowId, self.ownerships.len() as u32);
        rows.extend(parsed.rows.iter().map(|&row| Row {
            inode: inodes[row.inode as usize],
            place: if row.is_entry() { places[row.place as usize] } else { 0 },
            detail: match row.new_place() {
                Some(place) => places[place as usize],
                None if row.has_ownership() => first_ownership + row.detail,
                None => row.detail,
            },
            ..row
        }));
        group.rows = first..rows.len() as RowId;
        self.groups.push(group);
        self.ownerships.extend(parsed.ownerships);
        let paths = parsed.deleted_paths.into_values();
        self.deleted_paths.extend(paths.map(|(row, path)| (first + row, path)));
        Ok(())
    }

    #[inline]
    pub(crate) fn row(&self, row: RowId) -> Row {
        self.rows[row as usize]
    }

    pub(crate) fn rows_of(&self, group: &RowGroup) -> &[Row] {
        &self.rows[group.rows.start as usize..group.rows.end as usize]
    }

    pub(crate) fn groups_within(&self) -> impl Iterator<Item = &RowGroup> {
        self.groups.iter().filter(|group| group.scope == WindowScope::Within)
    }

    pub(crate) fn group(&self, row: RowId) -> &RowGroup {
        &self.groups[self.groups.partition_point(|group| group.rows.end <= row)]
    }

    pub(crate) fn origin(&self, row: RowId) -> &Arc<Origin> {
        &self.group(row).origin
    }

    /// The row of the record at `offset` of the file that `group` is part of.
    pub(super) fn row_at(&self, group: &RowGroup, offset: u64) -> Option<RowId> {
        let (rows, offset) = (self.rows_of(group), offset.checked_sub(group.offset)?);
        let index = rows.binary_search_by_key(&offset, |row| row.offset()).ok()?;
        Some(group.rows.start + index as RowId)
    }
}

#[cfg(feature = "cli")]
impl Ledger {
    pub(crate) fn offset(&self, row: RowId) -> u64 {
        self.group(row).offset + self.row(row).offset()
    }

    pub(crate) fn ownership(&self, row: Row) -> Option<Ownership> {
        row.has_ownership().then(|| self.ownerships[row.detail as usize])
    }
}
