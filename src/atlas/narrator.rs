//! Paths for a stream of records.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use super::bricks::Question;
use super::{Atlas, AtlasError, BEFORE_LOG, Bricks, Kind, Moment, NEVER, Step, Trail, Tree};
use crate::format::{Change, Entry, Place, ROOT_GFID, Record};
use crate::journal::Origin;

/// Beyond this many names, those of files that the bricks can tell again are forgotten.
const MAX_TOLD: usize = 1 << 20;

/// A record's paths. Each starts with `/`, the volume's top, or else with `<gfid:…>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paths {
    /// The name that was made or removed; for a rename, the old one; for DATA and META, any.
    pub path: Vec<u8>,
    /// The new name of a rename.
    pub new_path: Option<Vec<u8>>,
}

/// Gives each record of a stream the paths that it had at the time.
#[derive(Debug)]
pub struct Narrator {
    story: Story,
    bricks: Bricks,
    trail: Trail<Uuid>,
    /// The pages of each file, and of the last one asked about.
    pages: HashMap<PathBuf, Vec<usize>>,
    current: Option<(Arc<Origin>, Vec<usize>)>,
    unresolved: u64,
}

/// The atlas, and over it what the stream itself has said.
#[derive(Debug)]
struct Story {
    atlas: Atlas,
    told: HashMap<Uuid, Told>,
    /// A net change moves a directory at another point than the log did, so only its word counts.
    is_net_change: bool,
}

#[derive(Debug)]
struct Told {
    /// `None` if the bricks were asked in vain.
    place: Option<(Uuid, Vec<u8>)>,
    is_file: bool,
}

impl Narrator {
    /// For the records of the atlas's window as they were logged, and for any that follow it.
    pub fn of_records(atlas: Atlas, bricks: Bricks) -> Self {
        let mut pages: HashMap<PathBuf, Vec<usize>> = HashMap::new();
        for (number, page) in atlas.ledger.pages.iter().enumerate() {
            pages.entry(page.origin.file.clone()).or_default().push(number);
        }
        let story = Story { atlas, told: HashMap::new(), is_net_change: false };
        Narrator { story, bricks, trail: Trail::new(), pages, current: None, unresolved: 0 }
    }

    /// For their net change: each path holds once the operations before it are applied.
    pub fn of_net_change(atlas: Atlas, bricks: Bricks) -> Self {
        let mut narrator = Narrator::of_records(atlas, bricks);
        narrator.story.is_net_change = true;
        narrator
    }

    /// How many records so far had a path that starts with `<gfid:…>`.
    pub fn unresolved(&self) -> u64 {
        self.unresolved
    }

    /// The paths of the next record.
    pub fn paths(
        &mut self,
        origin: &Arc<Origin>,
        record: &Record<'_>,
    ) -> Result<Paths, AtlasError> {
        let logged = self.moment_of(origin, record);
        let moment = logged.unwrap_or(self.story.atlas.sequence.last);
        let mut path_in = |directory, name: Option<&[u8]>| {
            self.trail.go(&self.story, directory, moment);
            while logged.is_none() && !self.trail.is_resolved() && self.ask_for_top()? {
                self.trail.go(&self.story, directory, moment);
            }
            Ok::<_, AtlasError>(self.trail.path(name))
        };
        let paths = match &record.change {
            Change::Entry(entry) => {
                let mut path = |it: Place<'_>| path_in(it.parent, Some(&it.name.bytes()));
                let (path, new) = (path(entry.place())?, entry.new_place().map(path).transpose()?);
                Paths { path, new_path: new }
            }
            _ => Paths { path: path_in(record.gfid, None)?, new_path: None },
        };
        self.skip(origin, record);
        let is_resolved = |path: &Vec<u8>| path.starts_with(b"/");
        self.unresolved += u64::from(!paths.new_path.iter().chain([&paths.path]).all(is_resolved));
        Ok(paths)
    }

    /// Takes note of a record whose paths are not wanted.
    pub fn skip(&mut self, origin: &Arc<Origin>, record: &Record<'_>) {
        if let Change::Entry(entry) = &record.change
            && (self.story.is_net_change || self.moment_of(origin, record).is_none())
        {
            self.hear(record.gfid, entry);
        }
    }

    /// `None` for a record that was logged after the atlas was read.
    fn moment_of(&mut self, origin: &Arc<Origin>, record: &Record<'_>) -> Option<Moment> {
        self.current.take_if(|(last, _)| !Arc::ptr_eq(last, origin));
        let pages = || (origin.clone(), self.pages.get(&origin.file).cloned().unwrap_or_default());
        let (_, pages) = self.current.get_or_insert_with(pages);
        let Atlas { ledger, sequence, .. } = &self.story.atlas;
        let begun = pages.partition_point(|&page| ledger.pages[page].offset <= record.offset);
        let page = &ledger.pages[*pages[..begun].last()?];
        // Each open changelog has the same name.
        let row = ledger.row_at(page, record.offset).filter(|&row| {
            page.origin.opened_at == origin.opened_at
                && ledger.symbols.gfid(ledger.row(row).inode) == record.gfid
        })?;
        Some(sequence.moment(row))
    }

    fn hear(&mut self, gfid: Uuid, entry: &Entry<'_>) {
        let place = entry.new_place().unwrap_or(entry.place());
        let place = Some((place.parent, place.name.bytes().into_owned()));
        let told = &mut self.story.told;
        let is_file = match entry {
            Entry::Unlink { .. } | Entry::Rmdir { .. } => {
                if told.get(&gfid).is_some_and(|told| told.place == place) {
                    told.remove(&gfid);
                }
                return self.trail.forget(gfid);
            }
            Entry::Link { .. } if told.contains_key(&gfid) => return,
            Entry::Mkdir { .. } => false,
            Entry::Rename { .. } => told.get(&gfid).is_some_and(|told| told.is_file),
            _ => true,
        };
        if told.len() >= MAX_TOLD && told.len() == told.capacity() && self.bricks.are_at_hand() {
            told.retain(|_, told| !told.is_file);
        }
        told.insert(gfid, Told { place, is_file });
        self.trail.forget(gfid);
    }

    /// Asks the bricks about the inode at which the trail ends, unless they have been.
    fn ask_for_top(&mut self) -> Result<bool, AtlasError> {
        let top = self.trail.key(0).filter(|gfid| !self.story.told.contains_key(gfid));
        let Some(gfid) = top else { return Ok(false) };
        let found = self.bricks.find(&[Question { gfid, may_be_directory: true }])?.pop().flatten();
        let is_file = found.as_ref().is_none_or(|found| !found.is_directory);
        let place = found.and_then(|found| found.names.into_iter().next());
        self.story.told.insert(gfid, Told { place, is_file });
        self.trail.forget(gfid);
        Ok(true)
    }
}

impl Tree for Story {
    type Key = Uuid;

    fn gfid(&self, gfid: Uuid) -> Uuid {
        gfid
    }

    fn step(&self, gfid: Uuid, moment: Moment) -> Option<Step<'_, Uuid>> {
        if let Some(told) = self.told.get(&gfid).filter(|_| gfid != ROOT_GFID) {
            let (parent, name) = told.place.as_ref()?;
            return Some(Step { parent: *parent, name: name.into(), during: BEFORE_LOG..NEVER });
        }
        let inode = self.atlas.ledger.symbols.inode(gfid)?;
        let is_fixed =
            self.is_net_change && self.atlas.tenures.inode(inode).kind == Kind::Directory;
        let step =
            self.atlas.step(inode, if is_fixed { self.atlas.sequence.start } else { moment })?;
        let during = if is_fixed { BEFORE_LOG..NEVER } else { step.during };
        Some(Step { parent: self.atlas.gfid(step.parent), name: step.name, during })
    }
}
