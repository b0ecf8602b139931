//! Opening and committing the store. Changes stay in memory until they are committed.

use std::io;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use redb::{Database, ReadableDatabase, WriteTransaction};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::error::{StoreError, guarded};
use super::table::{AnyTable, Note, Table};
use super::v1::{self, COMPARISON, LATE_RENAMES, NEXT_COMPARISON, SCAN, SCANNED_TO};
use crate::mirror::pending::{Demand, Entry, Needs, Pending, Task};
use crate::schema::Layout;

const CACHE_BYTES: usize = 96 << 20;
/// More changed rows than this are committed at the next safe point, to bound memory.
pub(super) const MAX_CHANGED_ROWS: usize = if cfg!(test) { 2_000 } else { 200_000 };

type Flush = Arc<dyn Fn() -> io::Result<()> + Send + Sync>;

pub(crate) struct Store {
    /// Every commit saves it, so it always fits the index.
    pub pending: Pending,
    /// Parent and name, to the inode.
    pub(super) names: Table<Uuid>,
    /// How many more rows it has than at the last commit.
    pub(super) new_names: i64,
    /// Inode, parent and name: the same the other way round.
    pub(super) places: Table<()>,
    /// For inodes that have lost one of several names since the last commit: a key in `places` from
    /// which on the others lay.
    pub(super) next_places: HashMap<Uuid, Vec<u8>>,
    pub(super) inodes: Table<v1::Record>,
    pub(super) stamps: Table<Uuid>,
    /// The versions of the parts that were copied, for files that have parts.
    pub(super) parts: Table<Vec<v1::Part>>,
    /// Where each directory may have been moved since the last commit.
    pub(super) moves: Table<Vec<v1::Dirent>>,
    /// The pending listings that have not failed.
    unlisted: Table<v1::ListingDepth>,
    /// The pending names and inodes, and the listings that have failed.
    waiting: Table<v1::Waiting>,
    notes: Table<ByteBuf>,
    flush: Flush,
    /// Last, so that its readers are dropped before it.
    database: Database,
}

impl Store {
    /// `checks_all` reads the whole file first. Each row is checked as it is read in any case.
    pub fn open(path: &Path, checks_all: bool) -> Result<Self, StoreError> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(checks_all);
        let mut store = Store {
            pending: Pending::default(),
            names: Table::new("names"),
            new_names: 0,
            places: Table::new("places"),
            next_places: HashMap::new(),
            inodes: Table::new("inodes"),
            stamps: Table::new("stamps"),
            parts: Table::new("parts"),
            moves: Table::new("moves"),
            unlisted: Table::new("unlisted"),
            waiting: Table::new("waiting"),
            notes: Table::new("notes"),
            flush: Arc::new(|| Ok(())),
            database: guarded(|| Ok(builder.create(path)?))?,
        };
        guarded(|| store.reload())?;
        store.load_pending().map(|()| store)
    }

    /// Makes every commit wait for `flush` to succeed. The store may lag behind the destination, but if it
    /// were ahead, a power cut would lose work that is recorded as done.
    pub fn flush_before_commits(&mut self, flush: Flush) {
        self.flush = flush;
    }

    fn tables(&mut self) -> [&mut dyn AnyTable; 9] {
        let Store { names, places, inodes, stamps, parts, moves, unlisted, waiting, notes, .. } =
            self;
        [names, places, inodes, stamps, parts, moves, unlisted, waiting, notes]
    }

    pub fn changed_rows(&mut self) -> usize {
        let pending = self.pending.changed_count();
        pending + self.tables().iter().map(|table| table.changed_rows()).sum::<usize>()
    }

    pub fn is_heavy(&mut self) -> bool {
        self.changed_rows() > MAX_CHANGED_ROWS
    }

    /// Durable once it returns. After an error the store must be opened again.
    pub fn commit(&mut self) -> Result<(), StoreError> {
        let _span = tracing::debug_span!("commit", rows = self.changed_rows()).entered();
        self.save_pending()?;
        self.next_places.clear();
        let flush = self.flush.clone();
        if self.changed_rows() == 0 {
            return flush().map_err(StoreError::Flush);
        }
        // The flush mostly waits for the disk, so the transaction is filled meanwhile.
        let (flushed, transaction) = std::thread::scope(|scope| {
            let filling = scope.spawn(|| guarded(|| self.fill_transaction()));
            (flush(), filling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        flushed.map_err(StoreError::Flush)?;
        guarded(|| {
            transaction?.commit()?;
            self.reload()
        })
    }

    fn fill_transaction(&mut self) -> Result<WriteTransaction, StoreError> {
        let transaction = self.database.begin_write()?;
        self.tables().into_iter().try_for_each(|table| table.write(&transaction))?;
        Ok(transaction)
    }

    fn reload(&mut self) -> Result<(), StoreError> {
        let transaction = self.database.begin_read()?;
        self.new_names = 0;
        self.tables().into_iter().try_for_each(|table| table.reload(&transaction))
    }

    pub fn note<L: Layout>(&self, note: &Note<L>) -> Result<Option<L::Value>, StoreError> {
        let bytes = self.notes.get(note.0.as_bytes())?;
        bytes.map(|bytes| Ok(postcard::from_bytes::<L>(&bytes)?.unpack())).transpose()
    }

    pub fn set_note<L: Layout>(
        &mut self,
        note: &Note<L>,
        value: &L::Value,
    ) -> Result<(), StoreError> {
        let bytes = ByteBuf::from(postcard::to_stdvec(&L::pack(value))?);
        if self.notes.get(note.0.as_bytes())?.as_ref() != Some(&bytes) {
            self.notes.set(note.0.as_bytes(), bytes);
        }
        Ok(())
    }

    pub fn remove_note<L>(&mut self, note: &Note<L>) -> Result<(), StoreError> {
        if self.notes.get(note.0.as_bytes())?.is_some() {
            self.notes.remove(note.0.as_bytes());
        }
        Ok(())
    }

    /// The ages of listings and of the comparison are not stored. They come back as 0, which keeps
    /// the marks where they were until that work is done.
    fn load_pending(&mut self) -> Result<(), StoreError> {
        for (key, mut entry) in self.waiting.under(b"", usize::MAX)? {
            let task = postcard::from_bytes::<v1::Item>(&key)?.into_task();
            if matches!(task, Task::Listing(_)) {
                entry.demand.needs = Needs::ALL_NAMES;
            }
            self.pending.restore(task, entry);
        }
        let cause = Default::default();
        for (directory, needs) in self.unlisted.after(Uuid::nil(), usize::MAX)? {
            self.pending.add(Task::Listing(directory), Demand::new(needs, &cause));
        }
        if let Some((compared_to, needs)) = self.note(&COMPARISON)?.flatten() {
            self.pending.restore(Task::Comparison, Entry::new(Demand::new(needs, &cause)));
            if !compared_to.is_nil() {
                self.pending.start(&Task::Comparison);
                self.pending.compare_from(compared_to);
            }
        }
        if let Some(since) = self.note(&NEXT_COMPARISON)?.flatten() {
            self.pending.add(Task::Comparison, Demand::since(Needs::EVERYTHING, since));
        }
        if let Some((since, next)) = self.note(&SCAN)?.flatten() {
            self.pending.add(Task::Scan, Demand::since(Needs::Content, since));
            if self.note(&SCANNED_TO)?.is_some() {
                self.pending.start(&Task::Scan);
            }
            if let Some(next) = next {
                self.pending.add(Task::Scan, Demand::since(Needs::Content, next));
            }
        }
        self.pending.hold_since(Task::LateRenames, self.note(&LATE_RENAMES)?.flatten());
        self.pending.take_changed();
        Ok(())
    }

    fn save_pending(&mut self) -> Result<(), StoreError> {
        for task in self.pending.take_changed() {
            let mut entry = self.pending.get(&task).cloned();
            if task == Task::Comparison {
                let open = entry.as_ref().map(|it| (self.pending.compared_to(), it.demand.needs));
                let next = entry.as_ref().and_then(|it| Some(it.next.as_ref()?.cause.since));
                self.set_note(&COMPARISON, &open)?;
                self.set_note(&NEXT_COMPARISON, &next)?;
            } else if task == Task::Scan {
                let next = |it: &Entry| it.next.as_ref().map(|next| next.cause.since);
                self.set_note(&SCAN, &entry.as_ref().map(|it| (it.demand.cause.since, next(it))))?;
            } else if task == Task::LateRenames {
                self.set_note(&LATE_RENAMES, &entry.as_ref().map(Entry::since))?;
            }
            let Some(item) = v1::Item::of(&task) else { continue };
            if let Task::Listing(directory) = task {
                match entry.take_if(|entry| entry.trouble.is_none()) {
                    Some(new) => self.unlisted.set(directory.as_bytes(), new.whole_demand().needs),
                    None => self.unlisted.remove(directory.as_bytes()),
                }
            }
            let key = postcard::to_stdvec(&item)?;
            match entry {
                Some(entry) => self.waiting.set(&key, entry),
                None => self.waiting.remove(&key),
            }
        }
        Ok(())
    }
}
