//! The history of one file or directory, for `bricklog log`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use crate::atlas::{
    Atlas, AtlasError, Bricks, EndCause, InodeId, InodeKind, Moment, NEVER, NameInterval,
    PathCache, PlaceId, Presence, ROOT, Row, RowOp, Scrutiny, TreeHistory,
};
use crate::format::pasted::log_field;
use crate::format::{Fop, Ownership, ROOT_GFID, RecordKind, parse_gfid};
use crate::journal::Origin;

/// The file or directory that was asked about, as a path below a GFID. The path may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogTarget {
    base: Uuid,
    names: Vec<Vec<u8>>,
}

/// What the log holds about a [`LogTarget`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FileHistory {
    /// Each inode that has been the target, in the order in which they became it.
    pub target_inodes: Vec<TargetInode>,
    /// What happened to them in the window, in order.
    pub events: Vec<FileEvent>,
}

/// An inode that has been the target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TargetInode {
    /// Its GFID.
    pub gfid: Uuid,
    /// `None` where the log does not tell.
    pub is_directory: Option<bool>,
    /// False if only the last components of its path are known, and they match the target's.
    pub is_certain: bool,
    /// Whether the log has the record that created it.
    pub is_made_in_log: bool,
    /// Its paths at the end of the history.
    pub paths: Vec<Vec<u8>>,
    /// Whether every name that it is known to have had is gone.
    pub is_gone: bool,
    /// Whether a brick has it now, if there was one to ask.
    pub is_on_bricks: Option<bool>,
}

/// One event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileEvent {
    /// The inode that it happened to, as an index into [`FileHistory::target_inodes`].
    pub target_inode: usize,
    /// How the record concerns that inode.
    pub relation: Relation,
    /// The record's own inode.
    pub gfid: Uuid,
    /// The record's type.
    pub kind: RecordKind,
    /// The record's operation.
    pub fop: Option<Fop>,
    /// The mode and owner that a new inode was asked to have.
    pub ownership: Option<Ownership>,
    /// That inode's path at the time.
    pub path: Vec<u8>,
    /// Its path afterwards, if that changed.
    pub new_path: Option<Vec<u8>>,
    /// The changelog and offset of the record, on each brick that logged it.
    pub sources: Vec<(Arc<Origin>, u64)>,
}

/// How a record concerns an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// Another inode was renamed over it.
    Replaced,
    /// The record is its own.
    Own,
    /// The record is its own UNLINK, yet the name lived on: a rebalance or a second brick logged
    /// it.
    FalseRemoval,
    /// The record is about one of its shards.
    Shard,
    /// A directory above it was renamed.
    ParentRenamed,
}

impl LogTarget {
    /// Reads a path from the volume's top, a GFID in any form, or `.gfid/GFID/name`.
    /// A path that would look like a GFID must start with a slash.
    pub fn parse(pasted: &[u8]) -> LogTarget {
        let pasted = log_field(pasted);
        let gfid = |text: &[u8]| parse_gfid(str::from_utf8(text).ok()?);
        if let Some(base) = gfid(pasted) {
            return LogTarget { base, names: Vec::new() };
        }
        let unquoted = match pasted {
            [b'\'', inner @ .., b'\''] | [b'"', inner @ .., b'"']
                if inner.starts_with(b".gfid/") =>
            {
                inner
            }
            _ => pasted,
        };
        let parts: Vec<&[u8]> = unquoted.split(|&byte| byte == b'/').collect();
        let is_base = |&at: &usize| at == 0 || parts[at - 1] == b".gfid";
        let base = (0..parts.len()).filter(is_base).find_map(|at| Some((gfid(parts[at])?, at + 1)));
        let (base, rest) = base.unwrap_or((ROOT_GFID, 0));
        let mut names = Vec::new();
        for &name in &parts[rest..] {
            match name {
                b"" | b"." => {}
                b".." => drop(names.pop()),
                _ => names.push(name.to_vec()),
            }
        }
        LogTarget { base, names }
    }

    /// Which inodes the atlas must look up on the bricks for this target.
    pub fn scrutiny(&self, bricks: &mut Bricks) -> Result<Scrutiny<'_>, AtlasError> {
        let present = bricks.gfid_at(self.base, &self.names)?;
        let name = self.names.last().map(Vec::as_slice);
        Ok(Scrutiny::Around(name, present.or(name.is_none().then_some(self.base))))
    }
}

/// Collects the history of `target` in the window of `atlas`.
pub fn file_history(atlas: &Atlas, target: &LogTarget) -> FileHistory {
    let found = find(atlas, target);
    let numbers: HashMap<InodeId, usize> =
        found.iter().enumerate().map(|(number, &(inode, _))| (inode, number)).collect();
    let mut by_moment: BTreeMap<(Moment, Relation, usize), Option<PlaceId>> = BTreeMap::new();
    let mut is_target = vec![false; atlas.ledger.symbols.inode_count()];
    found.iter().for_each(|&(inode, _)| is_target[inode as usize] = true);
    for id in atlas.ledger.groups_within().flat_map(|group| group.rows.clone()) {
        let row = atlas.ledger.row(id);
        let moment = || atlas.sequence.moment(id);
        if is_target[row.inode as usize] {
            let relation = if is_false_removal(atlas, row, moment()) {
                Relation::FalseRemoval
            } else {
                Relation::Own
            };
            by_moment.insert((moment(), relation, numbers[&row.inode]), None);
        } else if is_target[atlas.whole_file(row.inode) as usize] {
            by_moment
                .insert((moment(), Relation::Shard, numbers[&atlas.whole_file(row.inode)]), None);
        }
    }
    let mut path_cache = PathCache::new();
    for (number, &(inode, _)) in found.iter().enumerate() {
        for interval in atlas.intervals.of_inode(inode).map(|id| atlas.intervals[id]) {
            let replaced = (interval.end_cause == EndCause::Replaced).then_some(interval.end);
            let replaced = replaced.map(|moment| (moment, Relation::Replaced));
            let moves = parent_moves(atlas, &mut path_cache, &interval).into_iter();
            for (moment, relation) in moves.map(|it| (it, Relation::ParentRenamed)).chain(replaced)
            {
                by_moment.insert((moment, relation, number), Some(interval.place));
            }
        }
    }
    let is_chosen =
        |moment| atlas.sequence.rows_at(moment).any(|it| atlas.ledger.row(it).is_chosen());
    let by_moment = by_moment.into_iter().filter(|&((moment, ..), _)| is_chosen(moment));
    let events = by_moment
        .map(|(key, place)| file_event(atlas, &mut path_cache, key, found[key.2].0, place));
    let events = events.collect();
    let target_inodes =
        found.iter().map(|&(inode, is_certain)| target_inode(atlas, inode, is_certain));
    FileHistory { target_inodes: target_inodes.collect(), events }
}

/// The inodes that had the target's path at some time, and whether that is certain.
fn find(atlas: &Atlas, target: &LogTarget) -> Vec<(InodeId, bool)> {
    let Atlas { ledger, intervals, .. } = atlas;
    let symbols = &ledger.symbols;
    let Some(last) = target.names.last() else {
        return Vec::from_iter(symbols.inode(target.base).map(|inode| (inode, true)));
    };
    let places = (0..symbols.place_count() as PlaceId).filter(|&place| symbols.name(place) == last);
    let named = places.flat_map(|place| intervals.at_place(place));
    let mut found = Vec::new();
    for interval in named.map(|id| intervals[id]) {
        // Each entry is a directory, the moments at which it must have had the path, and how many
        // components are left to match.
        let during = interval.start..interval.end.max(interval.start + 1);
        let mut pending: Vec<(InodeId, Range<Moment>, usize)> =
            vec![(symbols.parent(interval.place), during, target.names.len() - 1)];
        while let Some((directory, during, left)) = pending.pop() {
            let is_base = left == 0 && symbols.gfid(directory) == target.base;
            let is_unknown = directory != ROOT && !intervals.is_named(directory);
            if is_base || (left > 0 && is_unknown && symbols.gfid(directory) != target.base) {
                found.push((during.start, interval.inode, is_base));
            }
            for above in intervals.of_inode(directory).map(|id| intervals[id]).filter(|_| left > 0)
            {
                let both = during.start.max(above.start)..during.end.min(above.end);
                if !both.is_empty() && symbols.name(above.place) == target.names[left - 1] {
                    pending.push((symbols.parent(above.place), both, left - 1));
                }
            }
        }
    }
    found.sort_unstable_by_key(|&(start, inode, is_certain)| (!is_certain, start, inode));
    let mut seen = hashbrown::HashSet::new();
    found.retain(|&(_, inode, _)| !atlas.is_placeholder(inode) && seen.insert(inode));
    found.into_iter().map(|(_, inode, is_certain)| (inode, is_certain)).collect()
}

fn is_false_removal(atlas: &Atlas, row: Row, moment: Moment) -> bool {
    let lives_on = |id| atlas.intervals[id].covers(moment);
    matches!(row.op(), RowOp::Unlink | RowOp::Rmdir)
        && atlas.intervals.latest(row.inode, row.place).is_some_and(lives_on)
}

/// The moments at which a rename above a name changed its path.
fn parent_moves(
    atlas: &Atlas,
    path_cache: &mut PathCache<InodeId>,
    interval: &NameInterval,
) -> Vec<Moment> {
    let (mut moves, mut moment) = (Vec::new(), interval.start.max(atlas.sequence.start));
    loop {
        path_cache.seek(atlas, atlas.ledger.symbols.parent(interval.place), moment);
        moment = path_cache.during().end;
        if moment >= interval.end || moment > atlas.sequence.end {
            return moves;
        }
        let row = atlas.ledger.row(atlas.sequence.row(moment));
        if row.op() == RowOp::Rename && path_cache.passes_through(row.inode) {
            moves.push(moment);
        }
    }
}

fn file_event(
    atlas: &Atlas,
    path_cache: &mut PathCache<InodeId>,
    (moment, relation, target_inode): (Moment, Relation, usize),
    inode: InodeId,
    place: Option<PlaceId>,
) -> FileEvent {
    let Atlas { ledger, sequence, .. } = atlas;
    let row = ledger.row(sequence.row(moment));
    let is_own_entry = row.is_entry() && row.inode == inode;
    let path = match place.or(is_own_entry.then_some(row.place)) {
        Some(place) => atlas.path_at(path_cache, place, moment - 1),
        None => atlas.path_of(path_cache, inode, moment),
    };
    let new_place = match relation {
        Relation::ParentRenamed => place,
        Relation::Own => row.new_place(),
        _ => None,
    };
    let sources = sequence.rows_at(moment).map(|id| (ledger.origin(id).clone(), ledger.offset(id)));
    let mut sources: Vec<_> = sources.collect();
    sources.sort_by_key(|(origin, _)| origin.brick_number);
    FileEvent {
        target_inode,
        relation,
        gfid: atlas.gfid(row.inode),
        kind: row.kind(),
        fop: row.fop(),
        ownership: ledger.ownership(row),
        path,
        new_path: new_place.map(|place| atlas.path_at(path_cache, place, moment)),
        sources,
    }
}

fn target_inode(atlas: &Atlas, inode: InodeId, is_certain: bool) -> TargetInode {
    let (state, last, mut path_cache) =
        (atlas.intervals.inode(inode), atlas.sequence.last, PathCache::new());
    let open =
        atlas.intervals.of_inode(inode).map(|id| atlas.intervals[id]).filter(|it| it.end == NEVER);
    let mut paths: Vec<_> = open.map(|it| atlas.path_at(&mut path_cache, it.place, last)).collect();
    paths.extend((inode == ROOT).then(|| b"/".to_vec()));
    paths.sort_unstable();
    TargetInode {
        gfid: atlas.gfid(inode),
        is_directory: (state.kind != InodeKind::Unknown)
            .then_some(state.kind == InodeKind::Directory),
        is_certain,
        is_made_in_log: state.is_made_in_log,
        is_gone: paths.is_empty() && atlas.intervals.is_named(inode),
        paths,
        is_on_bricks: (state.presence != Presence::NotChecked)
            .then_some(state.presence == Presence::Present),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_targets_are_read() {
        let gfid = "7da3cd42-72a4-46a8-ad87-604a2b9f76a0";
        let base: Uuid = gfid.parse().unwrap();
        for (pasted, base, names) in [
            ("a/b".into(), ROOT_GFID, &["a", "b"][..]),
            ("/a//./c/../b/".into(), ROOT_GFID, &["a", "b"]),
            ("/".into(), ROOT_GFID, &[]),
            (format!("/{gfid}"), ROOT_GFID, &[gfid]),
            (gfid.to_uppercase(), base, &[]),
            (format!("'.gfid/{gfid}'"), base, &[]),
            (format!("'.gfid/{gfid}/a b'"), base, &["a b"]),
            (format!("/tmp/gsyncd-aux-mount-x/.gfid/{gfid}/a"), base, &["a"]),
            (format!("<gfid:{gfid}>/a/b"), base, &["a", "b"]),
            (format!("{{entry=.gfid/{gfid}/a}},"), base, &["a"]),
            ("[{path=/a/b}]".into(), ROOT_GFID, &["a", "b"]),
            (format!("{gfid}/a"), base, &["a"]),
        ] {
            let names = names.iter().map(|name| name.as_bytes().to_vec()).collect();
            assert_eq!(LogTarget::parse(pasted.as_bytes()), LogTarget { base, names }, "{pasted}");
        }
    }
}
