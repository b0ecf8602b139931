//! Asking the bricks that are on this host what an inode is called now. Nothing here writes.

mod disk;
#[cfg(feature = "cli")]
mod tree;

use std::io;

use rayon::prelude::*;
use uuid::Uuid;

use self::disk::{HandleInfo, LocalBrick};
use super::AtlasError;
use crate::journal::Journal;

/// The bricks on this host on which names can be looked up. A history that is only a copy of
/// changelogs has no such brick.
#[derive(Debug, Default)]
pub struct Bricks {
    disks: Vec<LocalBrick>,
    has_copies: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct InodeLookup {
    pub gfid: Uuid,
    /// Whether to search the tree if it has no handle, which only a directory can lose.
    pub may_be_directory: bool,
}

#[derive(Clone, Debug)]
pub(super) struct InodeOnBrick {
    pub is_directory: bool,
    pub names: Vec<(Uuid, Vec<u8>)>,
}

impl Bricks {
    /// Opens those bricks of `journal` whose files are on this host.
    pub fn at_hand(journal: &Journal) -> Result<Self, AtlasError> {
        let mut disks = Vec::new();
        for brick in journal.histories().iter().filter_map(|history| history.top()) {
            disks.extend(
                LocalBrick::open(&brick).map_err(|error| AtlasError::Brick { brick, error })?,
            );
        }
        Ok(Bricks { has_copies: disks.len() < journal.histories().len(), disks })
    }

    /// Whether there are any.
    pub fn are_at_hand(&self) -> bool {
        !self.disks.is_empty()
    }

    /// Whether every history has its brick.
    pub fn are_all_at_hand(&self) -> bool {
        self.are_at_hand() && !self.has_copies
    }

    pub(super) fn find(
        &mut self,
        asked: &[InodeLookup],
    ) -> Result<Vec<Option<InodeOnBrick>>, AtlasError> {
        let mut answers = vec![None; asked.len()];
        // Two passes, because a rebalance can move a file from a brick that has not been asked yet
        // to one that has.
        for _ in 0..self.disks.len().min(2) {
            for disk in &mut self.disks {
                find_by_handle(disk, asked, &mut answers).map_err(|error| disk.error(error))?;
            }
        }
        for disk in &mut self.disks {
            for (lookup, answer) in asked.iter().zip(&mut answers) {
                if answer.is_none() && lookup.may_be_directory {
                    let found = disk.directory(lookup.gfid).map_err(|error| disk.error(error))?;
                    *answer = found.map(|(_, names)| InodeOnBrick { is_directory: true, names });
                }
            }
        }
        Ok(answers)
    }
}

/// Fills in those missing `answers` for which this brick has a handle.
fn find_by_handle(
    disk: &mut LocalBrick,
    asked: &[InodeLookup],
    answers: &mut [Option<InodeOnBrick>],
) -> io::Result<()> {
    let open = (0..asked.len()).into_par_iter().filter(|&at| answers[at].is_none());
    let read = |at: usize| disk.handle(asked[at].gfid).transpose().map(|it| Ok((at, it?)));
    let handles: Vec<(usize, HandleInfo)> = open.filter_map(read).collect::<io::Result<_>>()?;
    let mut unnamed = hashbrown::HashMap::new();
    for (at, handle) in handles {
        let HandleInfo::File { number, name_count, mut names } = handle else {
            let found = disk.directory(asked[at].gfid)?;
            answers[at] = found.map(|(_, names)| InodeOnBrick { is_directory: true, names });
            continue;
        };
        // The xattrs can be stale: a file that a rename replaced keeps the xattr of the name that
        // it lost. So if the count is wrong, each name is checked.
        if names.len() != name_count {
            for (parent, name) in std::mem::take(&mut names) {
                if disk.inode_number(parent, &name)? == Some(number) {
                    names.push((parent, name));
                }
            }
        }
        if names.len() < name_count {
            names.clear();
            unnamed.insert(number, at);
        }
        answers[at] = Some(InodeOnBrick { is_directory: false, names });
    }
    // Files from before gfid2path, or with it off, can only be searched for.
    if !unnamed.is_empty() {
        disk.search(|parent, listed| {
            if let Some(reply) = unnamed.get(&listed.number).and_then(|&at| answers[at].as_mut()) {
                reply.names.push((parent, listed.name.clone()));
            }
        })?;
    }
    Ok(())
}
