//! A table of the store, with the changes since the last commit laid over it.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Bound;

use redb::{
    ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition,
    WriteTransaction,
};
use uuid::Uuid;

use super::error::{StoreError, guarded};
use crate::schema::Layout;

type Bytes = &'static [u8];

/// The name of a single stored value, and its layout.
pub(crate) struct Note<L>(pub(super) &'static str, PhantomData<L>);

impl<L> Note<L> {
    pub const fn named(name: &'static str) -> Self {
        Note(name, PhantomData)
    }
}

/// Its rows have the layout `L`.
pub(super) struct Table<L: Layout> {
    definition: TableDefinition<'static, Bytes, Bytes>,
    stored: Option<ReadOnlyTable<Bytes, Bytes>>,
    changes: BTreeMap<Vec<u8>, Option<L::Value>>,
}

/// What the store does with every table, whatever it holds.
pub(super) trait AnyTable {
    fn changed_rows(&self) -> usize;
    fn write(&mut self, transaction: &WriteTransaction) -> Result<(), StoreError>;
    fn reload(&mut self, transaction: &ReadTransaction) -> Result<(), StoreError>;
}

impl<V: Clone, L: Layout<Value = V>> Table<L> {
    pub fn new(name: &'static str) -> Self {
        Table { definition: TableDefinition::new(name), stored: None, changes: BTreeMap::new() }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<V>, StoreError> {
        match (self.changes.get(key), &self.stored) {
            (Some(changed), _) => Ok(changed.clone()),
            (None, Some(stored)) => {
                guarded(|| stored.get(key)?.map(|row| unseal::<L>(key, row.value())).transpose())
            }
            (None, None) => Ok(None),
        }
    }

    pub fn committed_rows(&self) -> Result<u64, StoreError> {
        guarded(|| Ok(self.stored.as_ref().map_or(Ok(0), |stored| stored.len())?))
    }

    pub fn set(&mut self, key: &[u8], value: V) {
        self.changes.insert(key.into(), Some(value));
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.changes.insert(key.into(), None);
    }

    /// Visits the rows whose keys begin with `prefix`, in order, while `visit` returns true. Here and
    /// in `start`, which is the first key to visit, the prefix is left off.
    pub fn scan(
        &self,
        prefix: &[u8],
        start: &[u8],
        mut visit: impl FnMut(&[u8], V) -> bool,
    ) -> Result<(), StoreError> {
        let visit = |key: &[u8], value| visit(&key[prefix.len()..], value);
        guarded(|| self.merge_from(prefix, &[prefix, start].concat(), visit))
    }

    fn merge_from(
        &self,
        prefix: &[u8],
        start: &[u8],
        mut visit: impl FnMut(&[u8], V) -> bool,
    ) -> Result<(), StoreError> {
        let changes = self.changes.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        let mut changes = changes.take_while(|(key, _)| key.starts_with(prefix)).peekable();
        let stored = self.stored.as_ref().map(|stored| stored.range(start..)).transpose()?;
        for row in stored.into_iter().flatten() {
            let (key, value) = row?;
            let (key, mut is_changed) = (key.value(), false);
            if !key.starts_with(prefix) {
                break;
            }
            while let Some((changed, value)) = changes.next_if(|(changed, _)| &changed[..] <= key) {
                is_changed = changed == key;
                if value.clone().is_some_and(|value| !visit(changed, value)) {
                    return Ok(());
                }
            }
            if !is_changed && !visit(key, unseal::<L>(key, value.value())?) {
                return Ok(());
            }
        }
        changes.all(|(key, value)| value.clone().is_none_or(|value| visit(key, value)));
        Ok(())
    }

    /// At most `limit` rows of a table keyed by GFID, from the one after `cursor` on.
    pub fn after(&self, cursor: Uuid, limit: usize) -> Result<Vec<(Uuid, V)>, StoreError> {
        let mut rows = Vec::new();
        self.scan(b"", &[cursor.as_bytes(), &[0][..]].concat(), |key, value| {
            rows.push(gfid_at(key).map(|gfid| (gfid, value)));
            rows.len() < limit
        })?;
        rows.into_iter().collect()
    }

    /// At most `limit` rows whose keys start with `prefix`, which is cut off.
    pub fn under(&self, prefix: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, V)>, StoreError> {
        let mut rows = Vec::new();
        self.scan(prefix, b"", |key, value| {
            rows.push((key.to_vec(), value));
            rows.len() < limit
        })?;
        Ok(rows)
    }
}

impl<L: Layout> AnyTable for Table<L> {
    fn changed_rows(&self) -> usize {
        self.changes.len()
    }

    fn write(&mut self, transaction: &WriteTransaction) -> Result<(), StoreError> {
        // An open reader would keep the pages that this commit frees from being used again.
        self.stored = None;
        let mut table = transaction.open_table(self.definition)?;
        for (key, value) in std::mem::take(&mut self.changes) {
            match value {
                Some(value) => drop(table.insert(&key[..], &seal::<L>(&key, &value)?[..])?),
                None => drop(table.remove(&key[..])?),
            }
        }
        Ok(())
    }

    fn reload(&mut self, transaction: &ReadTransaction) -> Result<(), StoreError> {
        self.stored = match transaction.open_table(self.definition) {
            Err(redb::TableError::TableDoesNotExist(_)) => None,
            table => Some(table?),
        };
        Ok(())
    }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

/// A value's bytes, and a checksum of them and of its key.
pub(crate) fn seal<L: Layout>(key: &[u8], value: &L::Value) -> Result<Vec<u8>, StoreError> {
    let mut bytes = postcard::to_stdvec(&L::pack(value))?;
    bytes.extend(checksum(key, &bytes));
    Ok(bytes)
}

/// Bytes after the checksum are ignored.
pub(crate) fn unseal<L: Layout>(key: &[u8], bytes: &[u8]) -> Result<L::Value, StoreError> {
    let (value, rest) = postcard::take_from_bytes::<L>(bytes)?;
    let is_sound = rest.starts_with(&checksum(key, &bytes[..bytes.len() - rest.len()]));
    is_sound
        .then(|| value.unpack())
        .ok_or_else(|| StoreError::Corrupt("a checksum is wrong".into()))
}

pub(super) fn gfid_at(key: &[u8]) -> Result<Uuid, StoreError> {
    let bytes =
        key.first_chunk().ok_or_else(|| StoreError::Corrupt("a key is too short".into()))?;
    Ok(Uuid::from_bytes(*bytes))
}
