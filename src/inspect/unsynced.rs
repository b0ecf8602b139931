//! What stock geo-replication has yet to sync, for `bricklog pending`.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::atlas::{AtlasError, Narrator, Window};
use crate::engine::{Operation, OwnedOperation};
use crate::format::gsyncd_log::Subject;
use crate::format::{Change, Record, RecordKind, Stime};
use crate::journal::{Event, Finding, Journal, Origin, Piece};

/// How many of a failing inode's records are kept.
const LAST_RECORDS: usize = 5;

/// One geo-replication pair on one brick.
#[derive(Clone, Debug, Default)]
pub struct Pair {
    pub brick_number: usize,
    /// The IDs of the two volumes, as in the names of its xattrs. `None` for a mark that was given.
    pub volumes: Option<String>,
    /// gsyncd syncs a changelog's names, moves `entry_stime`, syncs the rest, and moves `stime`.
    pub stime: Option<Stime>,
    pub entry_stime: Option<Stime>,
    pub behind_stime: Behind,
    /// Only ENTRY records count here.
    pub behind_entry_stime: Behind,
    pub first_unsynced: Vec<OwnedOperation>,
    /// The gaps and damage after `stime`, which gsyncd cannot sync either.
    pub losses: Vec<Finding>,
}

/// The part of a log after a mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct Behind {
    /// Those that have such a record, the open one included.
    pub changelogs: u64,
    pub records: u64,
    /// Those of the records that are in the open changelog.
    pub open_records: u64,
    /// Whether the current changelog is in the count yet.
    is_counted: bool,
}

/// Something that a worker's log complains of.
#[derive(Clone, Debug)]
pub struct Failing {
    pub subject: Subject,
    /// How many lines name it, and the last of them.
    pub lines: u64,
    pub last_line: Vec<u8>,
    /// Its path now, or its last.
    pub path: Vec<u8>,
    pub last_records: VecDeque<OwnedOperation>,
}

/// The time of the last changelog that a mark covers. After a changelog, gsyncd stores the second
/// before its time. Nanoseconds show that a crawl of the tree has set the mark instead.
fn synced_through(mark: Option<Stime>) -> Option<u64> {
    Some(mark?.time()? + u64::from(mark?.nanoseconds == 0))
}

fn is_after(origin: &Origin, mark: Option<Stime>) -> bool {
    origin.rolled_at.is_none_or(|time| Some(time) > synced_through(mark))
}

impl Behind {
    fn count(&mut self, origin: &Origin) {
        self.changelogs += u64::from(!std::mem::replace(&mut self.is_counted, true));
        self.records += 1;
        self.open_records += u64::from(origin.is_open_changelog());
    }
}

impl Pair {
    /// Whether gsyncd has ended its first crawl of this brick.
    pub fn has_mark(&self) -> bool {
        synced_through(self.stime).is_some()
    }

    pub fn is_pending(&self) -> bool {
        !self.has_mark() || self.behind_stime.records > 0 || !self.losses.is_empty()
    }

    fn is_ahead(&self, origin: &Origin) -> bool {
        origin.brick_number == self.brick_number && is_after(origin, self.stime)
    }

    fn take(&mut self, origin: &Arc<Origin>, record: Record<'_>, top: usize) {
        self.behind_stime.count(origin);
        let is_entry = record.change.kind() == RecordKind::Entry;
        if is_entry && !is_after(origin, self.entry_stime) {
            return;
        } else if is_entry {
            self.behind_entry_stime.count(origin);
        }
        if self.first_unsynced.len() < top {
            self.first_unsynced.push(Operation { record, origin, paths: None }.into());
        }
    }
}

/// Fills in `pairs` with their first `top` unsynced records, and `failing`, from a whole history.
/// Findings that are about no brick go to `report`.
pub fn examine(
    journal: &Journal,
    pairs: &mut [Pair],
    failing: &mut [Failing],
    top: usize,
    report: impl FnMut(&Finding),
) -> Result<(), AtlasError> {
    journal.findings_without_brick().iter().for_each(report);
    for pair in &mut *pairs {
        let (history, through) =
            (&journal.histories()[pair.brick_number], synced_through(pair.stime));
        let is_later = |it: &&Finding| matches!(it, Finding::Gap(gap) if it.is_loss() && gap.to.is_none_or(|to| Some(to) > through));
        pair.losses.extend(through.and_then(|through| history.gap_before(through + 1)));
        pair.losses.extend(history.findings().filter(is_later).cloned());
    }
    let subjects: HashMap<Subject, usize> =
        failing.iter().enumerate().map(|(at, it)| (it.subject.clone(), at)).collect();
    for event in journal.whole()?.events() {
        match event? {
            Event::Piece(piece) => read(&piece, pairs, (&subjects, failing), top),
            // A file that cannot be opened is found only now.
            Event::Finding(finding @ Finding::Gap(_)) if finding.is_loss() => {
                let Finding::Gap(gap) = &finding else { continue };
                for pair in &mut *pairs {
                    if *journal.histories()[pair.brick_number].brick() == *gap.brick
                        && gap.to.is_none_or(|to| Some(to) > synced_through(pair.stime))
                        && !pair.losses.contains(&finding)
                    {
                        pair.losses.push(finding.clone());
                    }
                }
            }
            _ => {}
        }
    }
    add_paths(journal.whole()?, pairs, failing)
}

fn read(
    piece: &Piece,
    pairs: &mut [Pair],
    (subjects, failing): (&HashMap<Subject, usize>, &mut [Failing]),
    top: usize,
) {
    let origin = piece.origin();
    let mut pairs: Vec<&mut Pair> = pairs.iter_mut().filter(|it| it.is_ahead(origin)).collect();
    if pairs.is_empty() && failing.is_empty() {
        return;
    }
    for pair in pairs.iter_mut().filter(|_| piece.offset() == 0) {
        (pair.behind_stime.is_counted, pair.behind_entry_stime.is_counted) = (false, false);
    }
    let findings = piece.parse(|record| {
        pairs.iter_mut().for_each(|pair| pair.take(origin, record, top));
        let places = match record.change {
            Change::Entry(entry) if !failing.is_empty() => [Some(entry.place()), entry.new_place()],
            _ => [None, None],
        };
        let names =
            places.into_iter().flatten().map(|it| Subject::Name(it.parent, it.name.bytes().into()));
        for &at in names.chain([Subject::Inode(record.gfid)]).filter_map(|it| subjects.get(&it)) {
            let records = &mut failing[at].last_records;
            records.drain(..records.len().saturating_sub(LAST_RECORDS - 1));
            records.push_back(Operation { record, origin, paths: None }.into());
        }
    });
    for pair in pairs {
        pair.losses.extend(findings.iter().filter(|finding| finding.is_loss()).cloned());
    }
}

fn add_paths(
    whole: Journal,
    pairs: &mut [Pair],
    failing: &mut [Failing],
) -> Result<(), AtlasError> {
    let has_failing = !failing.is_empty();
    let unsynced = pairs.iter_mut().flat_map(|pair| &mut pair.first_unsynced);
    let shown: Vec<&mut OwnedOperation> =
        unsynced.chain(failing.iter_mut().flat_map(|it| &mut it.last_records)).collect();
    if shown.is_empty() && !has_failing {
        return Ok(());
    }
    let files: HashSet<&Path> = shown.iter().map(|it| &*it.origin.file).collect();
    let window = Window::of_files(&whole, &files);
    drop(files);
    let mut narrator = Narrator::of_window(whole, window, |events| events)?;
    for operation in shown {
        operation.paths = Some(narrator.paths(&operation.origin, &operation.record.as_record())?);
    }
    for Failing { subject, path, .. } in failing {
        *path = match subject {
            Subject::Inode(gfid) => narrator.last_path(*gfid, None)?,
            Subject::Name(parent, name) => narrator.last_path(*parent, Some(name))?,
        };
    }
    Ok(())
}
