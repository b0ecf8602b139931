//! Opening a stage's inodes on the source, a group at a time, whichever threads work on them.

use std::io;
use std::sync::OnceLock;

use crate::mirror::model::Inode;
use crate::mirror::source::{Hints, Opener, Opening, Source};

/// Each can bring its content along, and all of a group's wait in memory until they are opened.
const GROUP_INODES: usize = 64;

pub struct Originals<'a> {
    source: &'a dyn Source,
    hints: Hints<'a>,
    /// The source is asked about a group when the first of its inodes is needed.
    groups: Vec<(&'a [Opening], OnceLock<Opener<'a>>)>,
}

impl<'a> Originals<'a> {
    pub fn new(source: &'a dyn Source, openings: &'a [Opening], hints: Hints<'a>) -> Self {
        let groups = openings.chunks(GROUP_INODES).map(|it| (it, OnceLock::new())).collect();
        Originals { source, hints, groups }
    }

    pub fn open(&self, at: usize) -> io::Result<Option<Inode>> {
        let (openings, opener) = &self.groups[at / GROUP_INODES];
        opener.get_or_init(|| self.source.open_all(openings, self.hints))(at % GROUP_INODES)
    }
}
