//! A directory and all that is below it.

use std::fmt;

use crate::format::Escaped;

/// Its path is spelled as in [`Paths`](super::Paths), but the top is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subtree(Vec<u8>);

fn is_at_or_below(path: &[u8], directory: &[u8]) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

impl Subtree {
    /// `typed` starts at the volume's top, with or without a slash, or at `<gfid:…>`.
    pub fn new(typed: &[u8]) -> Self {
        let mut names = Vec::new();
        for name in typed.split(|&byte| byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => drop(names.pop()),
                _ => names.push([b"/", name].concat()),
            }
        }
        let mut path = names.concat();
        path.drain(..usize::from(typed.starts_with(b"<gfid:") && !path.is_empty()));
        Subtree(path)
    }

    pub fn holds(&self, path: &[u8]) -> bool {
        self.0.is_empty() || is_at_or_below(path, &self.0)
    }

    /// Whether a change at `path` is one of the subtree's. A rename also is if it moves a directory
    /// above it.
    pub fn is_changed(&self, path: &[u8], new_path: Option<&[u8]>) -> bool {
        let is_moved = |path| self.holds(path) || is_at_or_below(&self.0, path);
        new_path.map_or_else(|| self.holds(path), |new_path| is_moved(path) || is_moved(new_path))
    }

    /// The same, for paths whose names are escaped by `spell`.
    #[cfg(feature = "cli")]
    pub fn spelled(&self, spell: super::Spelling) -> Self {
        let mut path = Vec::new();
        spell(&mut path, &self.0);
        Subtree(path)
    }
}

impl fmt::Display for Subtree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(if self.0.is_empty() { b"/" } else { &self.0 }).fmt(f)
    }
}

#[cfg(feature = "cli")]
impl super::Atlas {
    /// Leaves chosen only the records of `subtree`. Returns how many others have no known path, and
    /// so may be in it too.
    pub(crate) fn keep_under(&mut self, subtree: &Subtree) -> u64 {
        let (mut cache, mut unresolved) = (super::PathCache::new(), 0);
        for id in 0..self.ledger.rows.len() {
            let (row, moment) = (self.ledger.rows[id], self.sequence.moment(id as u32));
            if !row.is_chosen() {
                continue;
            }
            let file = self.whole_file(row.inode);
            let (path, is_under) = if row.is_entry() && file == row.inode {
                let path = self.path_at(&mut cache, row.place, moment - 1);
                let new_path = row.new_place().map(|place| self.path_at(&mut cache, place, moment));
                let is_under = subtree.is_changed(&path, new_path.as_deref());
                (path, is_under)
            } else {
                let path = self.path_of(&mut cache, file, moment);
                let mut links = self.intervals.of_inode(file).map(|id| self.intervals[id]);
                let is_under = subtree.holds(&path)
                    || links.any(|it| {
                        it.covers(moment)
                            && subtree.holds(&self.path_at(&mut cache, it.place, moment))
                    });
                (path, is_under)
            };
            if !is_under {
                self.ledger.rows[id].leave_out();
                unresolved += u64::from(!path.starts_with(b"/"));
            }
        }
        unresolved
    }
}
