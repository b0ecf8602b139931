//! A whole history in memory, at 16 bytes for each record.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;
use uuid::Uuid;

use super::symbols::{InodeId, NameHash, PlaceId, Symbols};
use super::{AtlasError, Scope, Window};
use crate::format::{Change, Entry, Fop, Ownership, Place, Record, RecordKind};
use crate::journal::{
    Event, Finding, Journal, JournalError, Origin, Piece, map_in_order, pieces_in_flight,
};

/// The number of a record, in the order of reading.
pub(crate) type RowId = u32;

/// Records, inodes, places and bytes of names are counted in 32 bits, with room for one more piece.
const MAX_COUNT: usize = 4_000_000_000;
/// A larger log may be mostly DATA of few inodes, so its tables grow as they need to.
const MAX_RESERVED_LOG_BYTES: u64 = 2 << 30;
const NO_DETAIL: u32 = u32::MAX;

/// The records of a [`Window`], and the ENTRY records around it.
#[derive(Debug)]
pub struct Ledger {
    pub(crate) symbols: Symbols,
    pub(crate) rows: Vec<Row>,
    pub(crate) pages: Vec<Page>,
    pub(crate) bricks: Vec<Arc<Path>>,
    /// The first and last time that each brick's history knows of.
    pub(super) spans: Vec<Option<(u64, u64)>>,
    ownerships: Vec<Ownership>,
    /// The deleted paths that could name a directory: the first for each, in each page.
    pub(super) deleted_paths: Vec<(RowId, Box<[u8]>)>,
    /// For each gap or damage, in or out of the window, how many rows came before it.
    pub(super) losses: Vec<RowId>,
}

/// The rows of one piece of log.
#[derive(Debug)]
pub(crate) struct Page {
    pub origin: Arc<Origin>,
    pub scope: Scope,
    pub offset: u64,
    pub size_bytes: u64,
    pub rows: Range<RowId>,
}

/// One record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub inode: InodeId,
    /// The name that an ENTRY record makes or removes; for a rename, the old one.
    pub place: PlaceId,
    /// A rename's new place, the number of a new inode's ownership, or a META record's fop.
    detail: u32,
    /// From the start of the page.
    offset: [u8; 3],
    /// A [`Verb`], and in the top bit whether the filter chose it.
    tag: u8,
}

/// What a record does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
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
    pub fn verb(self) -> Verb {
        use Verb::*;
        [Create, Mknod, Mkdir, Symlink, Link, Rename, Unlink, Rmdir, Meta, Data]
            [usize::from(self.tag & !Row::CHOSEN)]
    }

    /// Whether it lies in the window and passed the filter.
    #[inline]
    pub fn is_chosen(self) -> bool {
        self.tag & Row::CHOSEN != 0
    }

    #[inline]
    pub fn kind(self) -> RecordKind {
        match self.verb() {
            Verb::Meta => RecordKind::Meta,
            Verb::Data => RecordKind::Data,
            _ => RecordKind::Entry,
        }
    }

    #[inline]
    pub fn is_entry(self) -> bool {
        self.kind() == RecordKind::Entry
    }

    #[inline]
    pub fn fop(self) -> Option<Fop> {
        use Fop as F;
        let of_entries =
            [F::CREATE, F::MKNOD, F::MKDIR, F::SYMLINK, F::LINK, F::RENAME, F::UNLINK, F::RMDIR];
        match self.verb() {
            Verb::Meta if self.detail != NO_DETAIL => Some(Fop(self.detail)),
            verb => of_entries.get(verb as usize).copied(),
        }
    }

    #[inline]
    pub fn new_place(self) -> Option<PlaceId> {
        (self.verb() == Verb::Rename).then_some(self.detail)
    }

    #[inline]
    fn has_ownership(self) -> bool {
        self.verb() <= Verb::Mkdir && self.detail != NO_DETAIL
    }

    fn offset(self) -> u64 {
        let [low, middle, high] = self.offset;
        u32::from_le_bytes([low, middle, high, 0]).into()
    }
}

/// A parsed piece, whose rows still count its own inodes, places and ownerships.
#[derive(Default)]
struct Draft {
    rows: Vec<Row>,
    gfids: Vec<Uuid>,
    /// The parent, the name's hash and where the name ends in `text`.
    places: Vec<(Uuid, NameHash, u32)>,
    text: Vec<u8>,
    ownerships: Vec<Ownership>,
    deleted_paths: hashbrown::HashMap<Uuid, (RowId, Box<[u8]>)>,
}

impl Draft {
    fn for_piece(piece: &Piece) -> Self {
        let bytes = piece.size_bytes();
        Draft {
            rows: Vec::with_capacity(bytes / 56),
            gfids: Vec::with_capacity(bytes / 64),
            places: Vec::with_capacity(bytes / 100),
            text: Vec::with_capacity(bytes / 5),
            ..Draft::default()
        }
    }

    #[inline(always)]
    fn push(&mut self, record: &Record<'_>, start: u64, tag: u8, hasher: &DefaultHashBuilder) {
        if self.gfids.last() != Some(&record.gfid) {
            self.gfids.push(record.gfid);
        }
        let (verb, place, detail) = match &record.change {
            Change::Data => (Verb::Data, 0, NO_DETAIL),
            Change::Meta(meta) => (Verb::Meta, 0, meta.fop.map_or(NO_DETAIL, |fop| fop.0)),
            Change::Entry(entry) => {
                let place = self.place(entry.place(), hasher);
                let (verb, detail) = self.entry(entry, hasher);
                (verb, place, detail)
            }
        };
        let [low, middle, high, ..] = (record.offset - start).to_le_bytes();
        let (inode, tag) = (self.gfids.len() as InodeId - 1, tag | verb as u8);
        self.rows.push(Row { inode, place, detail, offset: [low, middle, high], tag });
    }

    #[inline(always)]
    fn entry(&mut self, entry: &Entry<'_>, hasher: &DefaultHashBuilder) -> (Verb, u32) {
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
            Entry::Create { .. } => (Verb::Create, ownership),
            Entry::Mknod { .. } => (Verb::Mknod, ownership),
            Entry::Mkdir { .. } => (Verb::Mkdir, ownership),
            Entry::Symlink { .. } => (Verb::Symlink, NO_DETAIL),
            Entry::Link { .. } => (Verb::Link, NO_DETAIL),
            Entry::Rename { to, .. } => (Verb::Rename, self.place(to, hasher)),
            Entry::Unlink { .. } => (Verb::Unlink, NO_DETAIL),
            Entry::Rmdir { .. } => (Verb::Rmdir, NO_DETAIL),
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
            pages: Vec::new(),
            bricks: whole.histories().iter().map(|it| it.brick().into()).collect(),
            spans: whole.histories().iter().map(|it| it.span()).collect(),
            ownerships: Vec::new(),
            deleted_paths: Vec::new(),
            losses: Vec::new(),
        }
    }

    /// Reads the `events` of that journal. The findings that concern `window` go to `report`.
    pub fn read(
        mut self,
        events: impl Iterator<Item = Result<Event, JournalError>> + Send,
        window: &Window,
        is_chosen: impl Fn(&Record<'_>) -> bool + Sync,
        mut report: impl FnMut(&Finding),
    ) -> Result<Self, AtlasError> {
        window.findings.iter().flatten().for_each(&mut report);
        let hasher = self.symbols.hasher.clone();
        let parse = |event: Result<Event, JournalError>| {
            let piece = match event? {
                Event::Piece(piece) => piece,
                Event::Finding(finding) => return Ok((None, vec![finding])),
                Event::CaughtUp => return Ok((None, Vec::new())),
            };
            let (origin, offset) = (piece.origin().clone(), piece.offset());
            let (mut draft, scope) = (Draft::for_piece(&piece), window.scope(&origin));
            let findings = piece.parse(
                #[inline(always)]
                |record| {
                    if scope == Scope::Within || record.change.kind() == RecordKind::Entry {
                        let is_chosen = scope == Scope::Within && is_chosen(&record);
                        draft.push(&record, offset, u8::from(is_chosen) * Row::CHOSEN, &hasher);
                    }
                },
            );
            let size_bytes = piece.size_bytes() as u64;
            let page = Page { origin, scope, offset, size_bytes, rows: 0..0 };
            Ok::<_, JournalError>((Some((page, draft)), findings))
        };
        map_in_order(events, pieces_in_flight(), parse, |parsed| {
            let (page, findings) = parsed?;
            if let Some((page, draft)) = page {
                self.append(page, draft)?;
            }
            if findings.iter().any(Finding::is_loss) {
                self.losses.push(self.rows.len() as RowId);
            }
            findings.iter().filter(|finding| window.is_news(finding)).for_each(&mut report);
            Ok::<_, AtlasError>(())
        })?;
        Ok(self)
    }

    fn append(&mut self, mut page: Page, draft: Draft) -> Result<(), AtlasError> {
        let Ledger { symbols, rows, .. } = self;
        if rows.len().max(symbols.inode_count()).max(symbols.text_bytes()) > MAX_COUNT {
            return Err(AtlasError::TooLarge);
        }
        let inodes = symbols.inodes.intern_all(&draft.gfids);
        let mut start = 0;
        let intern = |&(parent, hash, end): &(Uuid, NameHash, u32)| {
            let name = &draft.text[std::mem::replace(&mut start, end as usize)..end as usize];
            symbols.intern_hashed(parent, name, hash)
        };
        let places: Vec<PlaceId> = draft.places.iter().map(intern).collect();
        let (first, first_ownership) = (rows.len() as RowId, self.ownerships.len() as u32);
        rows.extend(draft.rows.iter().map(|&row| Row {
            inode: inodes[row.inode as usize],
            place: if row.is_entry() { places[row.place as usize] } else { 0 },
            detail: match row.new_place() {
                Some(place) => places[place as usize],
                None if row.has_ownership() => first_ownership + row.detail,
                None => row.detail,
            },
            ..row
        }));
        page.rows = first..rows.len() as RowId;
        self.pages.push(page);
        self.ownerships.extend(draft.ownerships);
        let paths = draft.deleted_paths.into_values();
        self.deleted_paths.extend(paths.map(|(row, path)| (first + row, path)));
        Ok(())
    }

    #[inline]
    pub(crate) fn row(&self, row: RowId) -> Row {
        self.rows[row as usize]
    }

    pub(crate) fn rows_of(&self, page: &Page) -> &[Row] {
        &self.rows[page.rows.start as usize..page.rows.end as usize]
    }

    pub(crate) fn pages_within(&self) -> impl Iterator<Item = &Page> {
        self.pages.iter().filter(|page| page.scope == Scope::Within)
    }

    pub(crate) fn page(&self, row: RowId) -> &Page {
        &self.pages[self.pages.partition_point(|page| page.rows.end <= row)]
    }

    pub(crate) fn origin(&self, row: RowId) -> &Arc<Origin> {
        &self.page(row).origin
    }

    pub(crate) fn offset(&self, row: RowId) -> u64 {
        self.page(row).offset + self.row(row).offset()
    }

    /// The row of the record at `offset` of the file that `page` is part of.
    pub(super) fn row_at(&self, page: &Page, offset: u64) -> Option<RowId> {
        let (rows, offset) = (self.rows_of(page), offset.checked_sub(page.offset)?);
        let index = rows.binary_search_by_key(&offset, |row| row.offset()).ok()?;
        Some(page.rows.start + index as RowId)
    }

    pub(crate) fn ownership(&self, row: Row) -> Option<Ownership> {
        row.has_ownership().then(|| self.ownerships[row.detail as usize])
    }
}
