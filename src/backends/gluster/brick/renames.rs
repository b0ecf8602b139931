//! What a brick's history says has been renamed.

use std::io;
use std::path::Path;

use hashbrown::HashSet;
use uuid::Uuid;

use crate::format::{Change, Entry};
use crate::journal::{Event, Finding, Journal, TimeRange};

/// With more, a reply would be too large, and comparing everything costs little more.
const MAX_RENAMED: usize = 4_000_000;

/// Fails unless the history is whole from `time` on.
pub(super) fn renamed_since(brick: &Path, time: u64) -> io::Result<Vec<Uuid>> {
    let journal = Journal::open(&[brick], TimeRange { since: Some(time), until: None })
        .map_err(io::Error::other)?;
    if !journal
        .histories()
        .iter()
        .any(|it| it.has_index() && it.span().is_some_and(|(first, _)| first <= time))
    {
        return Err(io::Error::other("a brick's history does not go back that far"));
    }
    let mut renamed = HashSet::new();
    for event in journal.events() {
        crate::calls::progress();
        let findings = match event.map_err(io::Error::other)? {
            Event::Piece(piece) => piece.parse(|record| {
                if matches!(record.change, Change::Entry(Entry::Rename { .. })) {
                    renamed.insert(record.gfid);
                }
            }),
            Event::Finding(finding) => vec![finding],
            _ => Vec::new(),
        };
        if let Some(gap) = findings.iter().find(|it| matches!(it, Finding::Gap(_))) {
            return Err(io::Error::other(gap.to_string()));
        } else if renamed.len() > MAX_RENAMED {
            return Err(io::Error::other("there are too many renames"));
        }
    }
    Ok(renamed.into_iter().collect())
}
