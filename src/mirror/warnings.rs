//! Warnings that would otherwise come for every file, or after every outage.

use std::sync::{Mutex, PoisonError};

use hashbrown::HashSet;

#[derive(Debug, Default)]
pub(crate) struct Warnings(Mutex<HashSet<String>>);

impl Warnings {
    pub fn once(&self, text: &str) {
        let mut given = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !given.contains(text) {
            tracing::warn!("{text}");
            given.insert(text.into());
        }
    }
}
