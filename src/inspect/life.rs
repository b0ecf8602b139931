//! The life of one file or directory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use uuid::Uuid;

use crate::atlas::{
    Atlas, AtlasError, Bricks, Ending, InodeId, Kind, Moment, NEVER, PlaceId, ROOT, Row, Scrutiny,
    Tenure, Trail, Tree, Verb, Verdict,
};
use crate::format::{Fop, Ownership, ROOT_GFID, RecordKind, parse_gfid};
use crate::journal::Origin;

/// What to tell of: some names below an inode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    base: Uuid,
    names: Vec<Vec<u8>>,
}

/// What the log holds about a [`Target`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Life {
    /// Each inode that has been the target, in the order in which they became it.
    pub holders: Vec<Holder>,
    /// What happened to them in the window, in order.
    pub events: Vec<Happening>,
}

/// An inode that has been the target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// Its GFID.
    pub gfid: Uuid,
    /// `None` where the log does not tell.
    pub is_directory: Option<bool>,
    /// False if only the end of its path is known, and fits.
    pub is_certain: bool,
    /// Whether the log holds its making.
    pub is_born: bool,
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
pub struct Happening {
    /// The index of the holder that it happened to.
    pub holder: usize,
    /// How the record concerns that holder.
    pub bearing: Bearing,
    /// The record's own inode.
    pub gfid: Uuid,
    /// The record's type.
    pub kind: RecordKind,
    /// The record's operation.
    pub fop: Option<Fop>,
    /// The mode and owner that a new inode was asked to have.
    pub ownership: Option<Ownership>,
    /// The holder's path at the time.
    pub path: Vec<u8>,
    /// Its path afterwards, if that changed.
    pub new_path: Option<Vec<u8>>,
    /// The changelog and offset of the record, on each brick that logged it.
    pub sources: Vec<(Arc<Origin>, u64)>,
}

/// How a record concerns an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bearing {
    /// Another inode was renamed over it.
    Replaced,
    /// The record is its own.
    Own,
    /// The record is its own UNLINK, yet the name lived on: a rebalance or a second brick logged it.
    FalseRemoval,
    /// The record is about one of its shards.
    Shard,
    /// A directory above it was renamed.
    ParentRenamed,
}

impl Target {
    /// Reads a path from the volume's top, a GFID in any form, or `.gfid/GFID/name`.
    /// A path that would look like a GFID must start with a slash.
    pub fn parse(pasted: &[u8]) -> Target {
        let gfid = |text: &[u8]| parse_gfid(str::from_utf8(text).ok()?);
        if let Some(base) = gfid(pasted) {
            return Target { base, names: Vec::new() };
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
        Target { base, names }
    }

    /// What the atlas must look up on the bricks to tell of it.
    pub fn scrutiny(&self, bricks: &mut Bricks) -> Result<Scrutiny<'_>, AtlasError> {
        let present = bricks.gfid_at(self.base, &self.names)?;
        let name = self.names.last().map(Vec::as_slice);
        Ok(Scrutiny::Around(name, present.or(name.is_none().then_some(self.base))))
    }
}

/// Tells of `target` in the window of `atlas`.
pub fn life(atlas: &Atlas, target: &Target) -> Life {
    let found = find(atlas, target);
    let numbers: HashMap<InodeId, usize> =
        found.iter().enumerate().map(|(number, &(inode, _))| (inode, number)).collect();
    let mut marks: BTreeMap<(Moment, Bearing, usize), Option<PlaceId>> = BTreeMap::new();
    let mut is_holder = vec![false; atlas.ledger.symbols.inode_count()];
    found.iter().for_each(|&(inode, _)| is_holder[inode as usize] = true);
    for id in atlas.ledger.pages_within().flat_map(|page| page.rows.clone()) {
        let row = atlas.ledger.row(id);
        let moment = || atlas.sequence.moment(id);
        if is_holder[row.inode as usize] {
            let bearing =
                if is_false(atlas, row, moment()) { Bearing::FalseRemoval } else { Bearing::Own };
            marks.insert((moment(), bearing, numbers[&row.inode]), None);
        } else if is_holder[atlas.whole_file(row.inode) as usize] {
            marks.insert((moment(), Bearing::Shard, numbers[&atlas.whole_file(row.inode)]), None);
        }
    }
    let mut trail = Trail::new();
    for (number, &(inode, _)) in found.iter().enumerate() {
        for tenure in atlas.tenures.of_inode(inode).map(|id| atlas.tenures[id]) {
            let replaced = (tenure.ending == Ending::Replaced).then_some(tenure.end);
            let replaced = replaced.map(|moment| (moment, Bearing::Replaced));
            let moves = parent_moves(atlas, &mut trail, &tenure).into_iter();
            for (moment, bearing) in moves.map(|it| (it, Bearing::ParentRenamed)).chain(replaced) {
                marks.insert((moment, bearing, number), Some(tenure.place));
            }
        }
    }
    let is_chosen =
        |moment| atlas.sequence.witnesses(moment).any(|it| atlas.ledger.row(it).is_chosen());
    let marks = marks.into_iter().filter(|&((moment, ..), _)| is_chosen(moment));
    let events =
        marks.map(|(mark, place)| happening(atlas, &mut trail, mark, found[mark.2].0, place));
    let events = events.collect();
    let holders = found.iter().map(|&(inode, is_certain)| holder(atlas, inode, is_certain));
    Life { holders: holders.collect(), events }
}

/// The inodes that had the target's path at some time, and whether that is certain.
fn find(atlas: &Atlas, target: &Target) -> Vec<(InodeId, bool)> {
    let Atlas { ledger, tenures, .. } = atlas;
    let symbols = &ledger.symbols;
    let Some(last) = target.names.last() else {
        return Vec::from_iter(symbols.inode(target.base).map(|inode| (inode, true)));
    };
    let places = (0..symbols.place_count() as PlaceId).filter(|&place| symbols.name(place) == last);
    let named = places.flat_map(|place| tenures.at_place(place));
    let mut found = Vec::new();
    for tenure in named.map(|id| tenures[id]) {
        // Each is a directory, when it must have had the path, and how many names are left to match.
        let during = tenure.start..tenure.end.max(tenure.start + 1);
        let mut pending: Vec<(InodeId, Range<Moment>, usize)> =
            vec![(symbols.parent(tenure.place), during, target.names.len() - 1)];
        while let Some((directory, during, left)) = pending.pop() {
            let is_base = left == 0 && symbols.gfid(directory) == target.base;
            let is_unknown = directory != ROOT && !tenures.is_named(directory);
            if is_base || (left > 0 && is_unknown && symbols.gfid(directory) != target.base) {
                found.push((during.start, tenure.inode, is_base));
            }
            for above in tenures.of_inode(directory).map(|id| tenures[id]).filter(|_| left > 0) {
                let both = during.start.max(above.start)..during.end.min(above.end);
                if !both.is_empty() && symbols.name(above.place) == target.names[left - 1] {
                    pending.push((symbols.parent(above.place), both, left - 1));
                }
            }
        }
    }
    found.sort_unstable_by_key(|&(start, inode, is_certain)| (!is_certain, start, inode));
    let mut seen = hashbrown::HashSet::new();
    found.retain(|&(_, inode, _)| !atlas.is_stand_in(inode) && seen.insert(inode));
    found.into_iter().map(|(_, inode, is_certain)| (inode, is_certain)).collect()
}

fn is_false(atlas: &Atlas, row: Row, moment: Moment) -> bool {
    let lives_on = |id| atlas.tenures[id].covers(moment);
    matches!(row.verb(), Verb::Unlink | Verb::Rmdir)
        && atlas.tenures.latest(row.inode, row.place).is_some_and(lives_on)
}

/// The moments at which a rename above a name changed its path.
fn parent_moves(atlas: &Atlas, trail: &mut Trail<InodeId>, tenure: &Tenure) -> Vec<Moment> {
    let (mut moves, mut moment) = (Vec::new(), tenure.start.max(atlas.sequence.start));
    loop {
        trail.go(atlas, atlas.ledger.symbols.parent(tenure.place), moment);
        moment = trail.during().end;
        if moment >= tenure.end || moment > atlas.sequence.end {
            return moves;
        }
        let row = atlas.ledger.row(atlas.sequence.row(moment));
        if row.verb() == Verb::Rename && trail.passes_through(row.inode) {
            moves.push(moment);
        }
    }
}

fn happening(
    atlas: &Atlas,
    trail: &mut Trail<InodeId>,
    (moment, bearing, holder): (Moment, Bearing, usize),
    inode: InodeId,
    place: Option<PlaceId>,
) -> Happening {
    let Atlas { ledger, sequence, .. } = atlas;
    let row = ledger.row(sequence.row(moment));
    let is_own_entry = row.is_entry() && row.inode == inode;
    let path = match place.or(is_own_entry.then_some(row.place)) {
        Some(place) => atlas.path_at(trail, place, moment - 1),
        None => atlas.path_of(trail, inode, moment),
    };
    let new_place = match bearing {
        Bearing::ParentRenamed => place,
        Bearing::Own => row.new_place(),
        _ => None,
    };
    let sources =
        sequence.witnesses(moment).map(|id| (ledger.origin(id).clone(), ledger.offset(id)));
    let mut sources: Vec<_> = sources.collect();
    sources.sort_by_key(|(origin, _)| origin.brick_number);
    Happening {
        holder,
        bearing,
        gfid: atlas.gfid(row.inode),
        kind: row.kind(),
        fop: row.fop(),
        ownership: ledger.ownership(row),
        path,
        new_path: new_place.map(|place| atlas.path_at(trail, place, moment)),
        sources,
    }
}

fn holder(atlas: &Atlas, inode: InodeId, is_certain: bool) -> Holder {
    let (state, last, mut trail) = (atlas.tenures.inode(inode), atlas.sequence.last, Trail::new());
    let open =
        atlas.tenures.of_inode(inode).map(|id| atlas.tenures[id]).filter(|it| it.end == NEVER);
    let mut paths: Vec<_> = open.map(|it| atlas.path_at(&mut trail, it.place, last)).collect();
    paths.extend((inode == ROOT).then(|| b"/".to_vec()));
    paths.sort_unstable();
    Holder {
        gfid: atlas.gfid(inode),
        is_directory: (state.kind != Kind::Unknown).then_some(state.kind == Kind::Directory),
        is_certain,
        is_born: state.is_born,
        is_gone: paths.is_empty() && atlas.tenures.is_named(inode),
        paths,
        is_on_bricks: (state.verdict != Verdict::Unasked)
            .then_some(state.verdict == Verdict::Confirmed),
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
            (format!("{gfid}/a"), base, &["a"]),
        ] {
            let names = names.iter().map(|name| name.as_bytes().to_vec()).collect();
            assert_eq!(Target::parse(pasted.as_bytes()), Target { base, names }, "{pasted}");
        }
    }
}
