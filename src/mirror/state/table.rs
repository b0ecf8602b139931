//! A table of the store, with the changes since the last commit laid over it.

use std::collections::BTreeMap;
use std::ops::Bound;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use uuid::Uuid;

use super::{StateError, gfid_at, guarded, seal, unseal};

type Bytes = &'static [u8];

pub(crate) struct Table<V> {
    definition: TableDefinition<'static, Bytes, Bytes>,
    stored: Option<ReadOnlyTable<Bytes, Bytes>>,
    changes: BTreeMap<Vec<u8>, Option<V>>,
}

/// What the store does with every table, whatever it holds.
pub(super) trait AnyTable {
    fn changed_rows(&self) -> usize;
    fn write(&mut self, transaction: &WriteTransaction) -> Result<(), StateError>;
    fn reload(&mut self, transaction: &ReadTransaction) -> Result<(), StateError>;
}

impl<V: Clone + Serialize + DeserializeOwned> Table<V> {
    pub(super) fn new(name: &'static str) -> Self {
        Table { definition: TableDefinition::new(name), stored: None, changes: BTreeMap::new() }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<V>, StateError> {
        match (self.changes.get(key), &self.stored) {
            (Some(changed), _) => Ok(changed.clone()),
            (None, Some(stored)) => {
                guarded(|| stored.get(key)?.map(|row| unseal(key, row.value())).transpose())
            }
            (None, None) => Ok(None),
        }
    }

    pub fn set(&mut self, key: &[u8], value: V) {
        self.changes.insert(key.into(), Some(value));
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.changes.insert(key.into(), None);
    }

    /// Visits the rows from `start` on, in order, while `visit` returns true.
    pub fn scan(
        &self,
        start: &[u8],
        visit: impl FnMut(&[u8], V) -> bool,
    ) -> Result<(), StateError> {
        guarded(|| self.merge_from(start, visit))
    }

    fn merge_from(
        &self,
        start: &[u8],
        mut visit: impl FnMut(&[u8], V) -> bool,
    ) -> Result<(), StateError> {
        let range = (Bound::Included(start), Bound::Unbounded);
        let mut changes = self.changes.range::<[u8], _>(range).peekable();
        let stored = self.stored.as_ref().map(|stored| stored.range(start..)).transpose()?;
        for row in stored.into_iter().flatten() {
            let (key, value) = row?;
            let (key, mut is_changed) = (key.value(), false);
            while let Some((changed, value)) = changes.next_if(|(changed, _)| &changed[..] <= key) {
                is_changed = changed == key;
                if value.clone().is_some_and(|value| !visit(changed, value)) {
                    return Ok(());
                }
            }
            if !is_changed && !visit(key, unseal(key, value.value())?) {
                return Ok(());
            }
        }
        changes.all(|(key, value)| value.clone().is_none_or(|value| visit(key, value)));
        Ok(())
    }

    /// At most `limit` rows of a table keyed by GFID, from the one after `cursor` on.
    pub fn after(&self, cursor: Uuid, limit: usize) -> Result<Vec<(Uuid, V)>, StateError> {
        let mut rows = Vec::new();
        self.scan(&[cursor.as_bytes(), &[0][..]].concat(), |key, value| {
            rows.push(gfid_at(key).map(|gfid| (gfid, value)));
            rows.len() < limit
        })?;
        rows.into_iter().collect()
    }

    /// At most `limit` rows whose keys start with `prefix`, which is cut off.
    pub fn under(&self, prefix: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, V)>, StateError> {
        let mut rows = Vec::new();
        self.scan(prefix, |key, value| {
            let rest = key.strip_prefix(prefix);
            rows.extend(rest.map(|rest| (rest.to_vec(), value)));
            rest.is_some() && rows.len() < limit
        })?;
        Ok(rows)
    }
}

impl<V: Serialize> AnyTable for Table<V> {
    fn changed_rows(&self) -> usize {
        self.changes.len()
    }

    fn write(&mut self, transaction: &WriteTransaction) -> Result<(), StateError> {
        // An open reader would keep the pages that this commit frees from being used again.
        self.stored = None;
        let mut table = transaction.open_table(self.definition)?;
        for (key, value) in std::mem::take(&mut self.changes) {
            match value {
                Some(value) => drop(table.insert(&key[..], &seal(&key, &value)?[..])?),
                None => drop(table.remove(&key[..])?),
            }
        }
        Ok(())
    }

    fn reload(&mut self, transaction: &ReadTransaction) -> Result<(), StateError> {
        self.stored = match transaction.open_table(self.definition) {
            Err(redb::TableError::TableDoesNotExist(_)) => None,
            table => Some(table?),
        };
        Ok(())
    }
}
