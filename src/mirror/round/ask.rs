//! Asking the source, until every name and inode that bears on the work has been asked about.
//!
//! A name brings in its directory, the inode that the source has there and the one that the mirror
//! has. An inode brings in the names that it claims and those that the mirror has for it. So the
//! answers reach up to the top, and cover both ends of every move. A shard brings in its file.

use std::io;

use uuid::Uuid;

use super::{AskedInode, Round};
use crate::format::ROOT_GFID;
use crate::mirror::state::{HOLDING, Item, Needs, StateError};
use crate::mirror::{Answer, Dirent, Halt, Kind, Mirror};

struct InodeFacts {
    claims: io::Result<Option<Vec<Dirent>>>,
    known: Vec<Dirent>,
}

impl Round<'_> {
    pub(super) fn ask(&mut self) -> Result<(), Halt> {
        let (mut names, mut inodes) = (0, 0);
        while names < self.names.len() || inodes < self.inodes.len() {
            inodes = self.ask_inodes(inodes)?;
            names = self.ask_names(names)?;
        }
        if let Some(top) = self.inodes.get_mut(&ROOT_GFID) {
            top.kind = Some(Kind::Directory);
        }
        if self.may_miss_a_name() {
            tracing::warn!("a rename was logged without its directory; comparing the trees");
            self.mirror.begin_sweep()?;
        }
        if self.mirror.ends.source.has_trash() {
            self.give_up_trashed_files()?;
        }
        // Only answers from a source that was sound before and after them may delete anything.
        self.mirror.ends.source.probe().map_err(Halt::Source)
    }

    /// Whether an inode claims the names that it did when this round began. If not, it has moved again.
    fn has_same_claims(&self, gfid: Uuid, inode: &AskedInode) -> io::Result<bool> {
        let before = inode.candidates.iter().take(inode.claimed).map(|&at| self.dirent(at));
        Ok(self.mirror.ends.source.claims(gfid)?.is_some_and(|now| now.into_iter().eq(before)))
    }

    /// A file in the trash keeps its handle. It is known by having none of the names that it claims.
    fn give_up_trashed_files(&mut self) -> Result<(), Halt> {
        for at in 0..self.inodes.len() {
            let (gfid, inode) = (self.inodes.keys()[at], &self.inodes[at]);
            let is_trashed = inode.claimed > 0
                && inode.places.is_empty()
                && inode.candidates.iter().all(|&name| self.names[name].answer.is_some())
                && self.mirror.state.record(gfid)?.is_none_or(|it| it.kind != Kind::Directory)
                && self.has_same_claims(gfid, inode).unwrap_or(false);
            self.inodes[at].has_handle &= !is_trashed;
        }
        Ok(())
    }

    /// A sharded volume logs some renames with a nil GFID for the new parent. Only the file itself
    /// can then tell its name, and without `storage.gfid2path` it does not.
    fn may_miss_a_name(&self) -> bool {
        let is_mute = |(&gfid, inode): (&Uuid, &AskedInode)| {
            let claimed = &inode.candidates[..inode.claimed.min(inode.candidates.len())];
            inode.has_handle
                && inode.cause.is_some()
                && inode.kind != Some(Kind::Directory)
                && !inode.places.iter().any(|place| claimed.contains(place))
                && self.has_same_claims(gfid, inode).unwrap_or(true)
        };
        self.names.keys().any(|name| name.parent.is_nil()) && self.inodes.iter().any(is_mute)
    }

    /// Asks about the inodes from index `first` on, and returns the next index.
    fn ask_inodes(&mut self, first: usize) -> Result<usize, Halt> {
        let gfids: Vec<Uuid> = self.inodes.keys().skip(first).copied().collect();
        let Mirror { ends, state, rules, .. } = &*self.mirror;
        let facts = rules.map(&gfids, |&gfid| -> Result<_, StateError> {
            let claims = if gfid == ROOT_GFID { Ok(None) } else { ends.source.claims(gfid) };
            Ok(InodeFacts { claims, known: state.names_of(gfid, usize::MAX)? })
        });
        for (at, (&gfid, facts)) in (first..).zip(gfids.iter().zip(facts)) {
            let InodeFacts { claims, known } = facts?;
            if let Some(waiting) = self.mirror.waiting(&Item::Inode(gfid))?
                && !self.mirror.copies.has(gfid)
            {
                self.inodes[at].needs = waiting.needs.max(self.inodes[at].needs);
            }
            let claims = match claims {
                Ok(claims) => claims,
                Err(error) => self.fail(Item::Inode(gfid), &error).map(|()| Some(Vec::new()))?,
            };
            let is_part = |name| self.mirror.ends.source.whole_of(name).is_some();
            self.inodes[at].has_handle = claims.as_ref().is_some_and(|it| !it.iter().any(is_part));
            self.inodes[at].claimed = claims.as_ref().map_or(0, Vec::len);
            for dirent in claims.into_iter().flatten().chain(known) {
                if dirent.parent != HOLDING {
                    let entry = self.names.entry(dirent);
                    self.inodes[at].candidates.push(entry.index());
                    entry.or_default();
                }
            }
        }
        Ok(first + gfids.len())
    }

    fn ask_names(&mut self, first: usize) -> Result<usize, Halt> {
        let dirents: Vec<&Dirent> = self.names.keys().skip(first).collect();
        let Mirror { ends, state, rules, .. } = &*self.mirror;
        let hints = |gfid| match self.inodes.get(&gfid).and_then(|inode| inode.places.first()) {
            Some(&name) => Some(self.dirent(name)),
            None => state.place_of(gfid).ok().flatten(),
        };
        let facts = rules.map(&dirents, |&dirent| -> Result<_, StateError> {
            if dirent.parent == HOLDING || ends.source.whole_of(dirent).is_some() {
                return Ok((Ok(Answer::NoParent), None));
            }
            Ok((ends.source.lookup(dirent, &hints), state.child(dirent)?))
        });
        let next = first + facts.len();
        for (at, facts) in (first..).zip(facts) {
            let (answer, known) = facts?;
            if let Some(whole) = self.mirror.ends.source.whole_of(&self.names.keys()[at]) {
                let inode = self.inodes.entry(whole).or_default();
                inode.needs = inode.needs.max(Needs::Content);
                // The record may be of the part's inode, and older than any of the file's own.
                inode.cause = Some(self.oldest.clone());
            }
            let parent = Some(self.names.keys()[at].parent).filter(|&parent| parent != HOLDING);
            for gfid in parent.into_iter().chain(known) {
                self.inodes.entry(gfid).or_default();
            }
            match answer {
                Ok(answer) => self.names[at].answer = Some(answer),
                Err(error) => self.fail(Item::Name(self.dirent(at)), &error)?,
            }
            if let Some(Answer::Present(node)) = self.names[at].answer {
                let inode = self.inodes.entry(node.gfid).or_default();
                inode.kind = Some(node.kind);
                inode.places.push(at);
            }
        }
        Ok(next)
    }

    /// Whether the mirror must keep its copy of an inode. In doubt, it must.
    pub(super) fn is_wanted(&self, gfid: Uuid) -> bool {
        match self.inodes.get(&gfid) {
            Some(inode) => {
                let is_in_doubt =
                    inode.candidates.iter().any(|&at| self.names[at].answer.is_none());
                !inode.is_unwanted && (inode.has_handle || !inode.places.is_empty() || is_in_doubt)
            }
            None => !matches!(self.mirror.ends.source.claims(gfid), Ok(None)),
        }
    }
}
