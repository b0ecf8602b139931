//! Comparing both trees in full. It uses no state, and changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use hashbrown::HashMap;
use uuid::Uuid;

use super::pending::Task;
use super::{
    Answer, Area, Attributes, Dirent, Ends, Halt, Held, Kind, Node, Route, Rules, Stamp, raced,
};
use crate::format::{Escaped, ROOT_GFID};

/// How many names are compared between two reports.
const CHUNK_NAMES: usize = 1024;

/// A name at which the mirror is not like the source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The path from the top; empty for the top itself.
    pub path: Vec<u8>,
    /// What differs.
    pub mismatches: Vec<Mismatch>,
    visit: Visit,
    gfid: Option<Uuid>,
}

/// One way to differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// Only the source has the name.
    Missing,
    /// Only the mirror has the name. What is below it is not listed.
    Extra,
    /// The type of file.
    Type,
    /// The bytes, a link's target or a device's number.
    Content,
    /// The permissions.
    Mode,
    /// The user or the group.
    Owner,
    /// Xattrs or ACLs.
    Xattrs,
    /// The mtime.
    Mtime,
    /// Which other names are the same file.
    HardLinks,
    /// The GFID, in a destination that keeps them.
    Gfid,
    /// One side could not be read, for this reason.
    Unreadable(String),
}

/// A name to compare; `None` is the top.
type Visit = Option<Arc<Lineage>>;

/// A name, and the directories that lead to it.
#[derive(Debug)]
struct Lineage {
    dirent: Dirent,
    above: Visit,
}

#[derive(Default)]
struct Compared {
    mismatches: Vec<Mismatch>,
    gfid: Option<Uuid>,
    /// The copy, unless it is a directory.
    file: Option<Held>,
    has_several_names: bool,
    children: BTreeSet<Vec<u8>>,
}

pub(crate) struct Verifier<'a> {
    ends: &'a Ends,
    rules: &'a Rules,
    /// For files with several names: the first copy seen of each, and the first file of each copy.
    copies: HashMap<Uuid, Stamp>,
    originals: HashMap<Stamp, Uuid>,
    /// Whether to list what lies below a missing directory.
    pub lists_all_missing: bool,
}

fn upwards(visit: &Visit) -> impl Iterator<Item = &Lineage> {
    std::iter::successors(visit.as_deref(), |step| step.above.as_deref())
}

fn route_of(visit: &Visit) -> Route {
    let mut names: Vec<&[u8]> = upwards(visit).map(|step| &step.dirent.name[..]).collect();
    names.reverse();
    Route { area: Area::Tree, path: names.join(&b'/') }
}

impl<'a> Verifier<'a> {
    pub fn new(ends: &'a Ends, rules: &'a Rules) -> Self {
        let (copies, originals) = Default::default();
        Verifier { ends, rules, copies, originals, lists_all_missing: false }
    }

    /// Compares everything, or only what `earlier` found and what has since appeared below it.
    /// `report` hears how many names have been compared, which is returned, and the new differences.
    pub fn run(
        &mut self,
        earlier: Option<Vec<Difference>>,
        report: &mut dyn FnMut(u64, Vec<Difference>),
    ) -> Result<u64, Halt> {
        let mut compared = 0;
        let mut pending: Vec<(Visit, bool)> = match earlier {
            None => vec![(None, true)],
            Some(earlier) => earlier
                .into_iter()
                .rev()
                .map(|it| (it.visit.clone(), it.hides_children()))
                .collect(),
        };
        while !pending.is_empty() {
            let mut chunk = pending.split_off(pending.len().saturating_sub(CHUNK_NAMES));
            chunk.reverse();
            let results = self.rules.map_wide(&chunk, |(visit, descends)| {
                let mut outcome = Compared::default();
                if let Err(error) = self.compare(visit, *descends, &mut outcome) {
                    outcome.mismatches.push(Mismatch::Unreadable(error.to_string()));
                }
                outcome
            });
            self.ends.probe()?;
            if self.rules.stop.is_requested() {
                return Err(Halt::Stopped);
            }
            let (first_child, mut differences) = (pending.len(), Vec::new());
            for ((visit, _), mut outcome) in chunk.into_iter().zip(results) {
                self.compare_links(&mut outcome);
                let parent = outcome.gfid.unwrap_or_default();
                let step =
                    |name| Lineage { dirent: Dirent::new(parent, name), above: visit.clone() };
                pending.extend(
                    std::mem::take(&mut outcome.children)
                        .into_iter()
                        .map(|name| (Some(step(name).into()), true)),
                );
                compared += 1;
                if !outcome.mismatches.is_empty() {
                    let (path, Compared { mismatches, gfid, .. }) =
                        (route_of(&visit).path, outcome);
                    differences.push(Difference { path, mismatches, visit, gfid });
                }
            }
            pending[first_child..].reverse();
            report(compared, differences);
        }
        Ok(compared)
    }

    fn compare_links(&mut self, outcome: &mut Compared) {
        let Some((gfid, held)) = outcome.gfid.zip(outcome.file) else { return };
        let is_split = outcome.has_several_names
            && *self.copies.entry(gfid).or_insert(held.stamp) != held.stamp;
        let is_joined = held.links > 1 && *self.originals.entry(held.stamp).or_insert(gfid) != gfid;
        outcome.mismatches.extend((is_split || is_joined).then_some(Mismatch::HardLinks));
    }

    fn compare(&self, visit: &Visit, descends: bool, outcome: &mut Compared) -> io::Result<()> {
        let Ends { source, destination } = self.ends;
        let hints = |gfid| {
            let below = upwards(visit).find(|step| step.dirent.parent == gfid);
            below.map_or(visit, |below| &below.above).as_ref().map(|step| step.dirent.clone())
        };
        let answer = match visit {
            Some(step) => source.lookup(&step.dirent, &hints)?,
            None => Answer::Present(Node { gfid: ROOT_GFID, kind: Kind::Directory }),
        };
        let (route, excludes) = (route_of(visit), &self.rules.excludes);
        if matches!(answer, Answer::Present(node) if visit.is_some() && excludes.match_node(&route.path, node))
        {
            return Ok(());
        }
        let (node, held) = match (answer, destination.look(&route)?) {
            (Answer::Present(node), Some(held)) if node.kind == held.kind => (node, held),
            (Answer::Present(node), held) => {
                outcome.gfid = Some(node.gfid);
                outcome.mismatches.push(if held.is_some() {
                    Mismatch::Type
                } else {
                    Mismatch::Missing
                });
                if self.lists_all_missing && node.kind == Kind::Directory {
                    outcome.children.extend(source.list(node.gfid, &hints)?.unwrap_or_default());
                }
                return Ok(());
            }
            (_, held) => {
                let is_left = |held: Held| {
                    self.rules.ignores_deletes
                        || excludes.match_path(&route.path, held.kind == Kind::Directory)
                };
                outcome
                    .mismatches
                    .extend(held.filter(|&held| !is_left(held)).map(|_| Mismatch::Extra));
                return Ok(());
            }
        };
        outcome.gfid = Some(node.gfid);
        let is_other = self.rules.destination.keeps_gfids && held.stamp != node.gfid.into();
        outcome.mismatches.extend(is_other.then_some(Mismatch::Gfid));
        let lost = || raced("it changed during the comparison");
        let mut inode = source.open(node, &hints)?.ok_or_else(lost)?;
        if node.kind != Kind::Directory {
            outcome.file = Some(held);
            outcome.has_several_names =
                source.claims(node.gfid)?.is_some_and(|names| names.len() != 1);
            let is_equal = destination.holds(&route, held.stamp, &inode.body)?;
            outcome.mismatches.extend((!is_equal).then_some(Mismatch::Content));
        } else if descends {
            outcome.children.extend(source.list(node.gfid, &hints)?.ok_or_else(lost)?);
            outcome.children.extend(destination.list(&route)?);
        }
        let mut copy = destination.attributes(&route)?;
        for attributes in [&mut inode.attributes, &mut copy] {
            self.rules.limit_to_scope(node.kind, attributes);
        }
        outcome.mismatches.extend(mismatches(&inode.attributes, &copy));
        Ok(())
    }
}

fn mismatches(source: &Attributes, copy: &Attributes) -> impl Iterator<Item = Mismatch> + use<> {
    let checks = [
        (source.mode >> 12 != copy.mode >> 12, Mismatch::Type),
        (source.mode & 0o7777 != copy.mode & 0o7777, Mismatch::Mode),
        ((source.uid, source.gid) != (copy.uid, copy.gid), Mismatch::Owner),
        (source.xattrs != copy.xattrs, Mismatch::Xattrs),
        (source.mtime != copy.mtime, Mismatch::Mtime),
    ];
    checks.into_iter().filter_map(|(differs, mismatch)| differs.then_some(mismatch))
}

impl Difference {
    fn hides_children(&self) -> bool {
        let hides = |it: &Mismatch| {
            matches!(it, Mismatch::Missing | Mismatch::Type | Mismatch::Unreadable(_))
        };
        self.mismatches.iter().any(hides)
    }

    /// What must be reconciled to mend it.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> + use<> {
        let name = self.visit.as_ref().map(|step| Task::Name(step.dirent.clone()));
        name.into_iter().chain(self.gfid.map(Task::Inode))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Escaped(if self.path.is_empty() { b"." } else { &self.path });
        match &self.mismatches[..] {
            [Mismatch::Missing] => write!(f, "missing  {path}"),
            [Mismatch::Extra] => write!(f, "extra    {path}"),
            all => {
                let words: Vec<String> = all.iter().map(Mismatch::to_string).collect();
                write!(f, "differs  {path}: {}", words.join(", "))
            }
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Mismatch::Missing => "missing",
            Mismatch::Extra => "extra",
            Mismatch::Type => "type",
            Mismatch::Content => "content",
            Mismatch::Mode => "mode",
            Mismatch::Owner => "owner",
            Mismatch::Xattrs => "xattrs",
            Mismatch::Mtime => "mtime",
            Mismatch::HardLinks => "hard links",
            Mismatch::Gfid => "GFID",
            Mismatch::Unreadable(why) => {
                return write!(f, "unreadable ({})", Escaped(why.as_bytes()));
            }
        })
    }
}
