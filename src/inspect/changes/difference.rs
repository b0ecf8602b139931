//! How the tree at a window's end differs from the tree at its start. No I/O.

use hashbrown::{HashMap, HashSet};

use super::Doubts;
use crate::atlas::{
    Atlas, BEFORE_LOG, EndCause, InodeId, InodeKind, IntervalId, Moment, NameInterval, PlaceId,
    Presence, ROOT, RowOp, StartCause, WindowScope,
};
use crate::format::brick::is_internal;

/// The tree that clients saw at one moment.
pub(super) struct TreeAtMoment<'a> {
    atlas: &'a Atlas,
    pub moment: Moment,
    /// For each directory asked about, whether it is in the tree.
    is_shown: Vec<Option<bool>>,
}

impl<'a> TreeAtMoment<'a> {
    pub fn new(atlas: &'a Atlas, moment: Moment) -> Self {
        TreeAtMoment { atlas, moment, is_shown: vec![None; atlas.ledger.symbols.inode_count()] }
    }

    #[inline]
    pub fn has(&mut self, id: IntervalId) -> bool {
        self.holds(id) && self.has_directory(self.atlas.parent_of(id))
    }

    #[inline]
    fn holds(&self, id: IntervalId) -> bool {
        let Atlas { ledger, intervals, .. } = self.atlas;
        let NameInterval { place, start, .. } = intervals[id];
        let is_overtaken =
            || intervals.holder(place, self.moment).is_some_and(|it| intervals[it].start > start);
        intervals[id].covers(self.moment)
            && !is_overtaken()
            && !(ledger.symbols.parent(place) == ROOT && is_internal(ledger.symbols.name(place)))
    }

    /// Whether a directory and all its ancestors are in the tree. One with no known name counts as
    /// present.
    #[inline]
    pub fn has_directory(&mut self, mut directory: InodeId) -> bool {
        let mut climbed = Vec::new();
        let is_shown = loop {
            let known = &mut self.is_shown[directory as usize];
            if let Some(is_shown) = *known {
                break is_shown;
            }
            // Set in advance, so that a cycle from contradictory records ends the loop. Such a
            // directory is listed by its GFID.
            *known = Some(true);
            climbed.push(directory);
            match self.atlas.intervals.name_at(directory, self.moment) {
                Some(id) if self.holds(id) => directory = self.atlas.parent_of(id),
                name => break name.is_none(),
            }
        };
        climbed
            .into_iter()
            .for_each(|directory| self.is_shown[directory as usize] = Some(is_shown));
        is_shown
    }
}

/// A name of the new tree that the old one did not give to the same inode.
#[derive(Clone, Copy, Debug)]
pub(super) struct AddedName {
    pub interval: IntervalId,
    /// The inode's old name, if this is a rename.
    pub source: Option<IntervalId>,
}

#[derive(Default)]
pub(super) struct TreeDifference {
    pub additions: Vec<AddedName>,
    /// The names of the old tree that lose their inode.
    pub removals: Vec<IntervalId>,
    /// Names at which the old tree may have something that the log does not know, and the inode
    /// that was renamed over it.
    pub overwritten: HashMap<PlaceId, Option<InodeId>>,
    /// The names of the new tree whose inode changed, unless they are copied anyway.
    pub modified: Vec<IntervalId>,
    /// The inodes that changed, and have a name that is not known.
    pub unnamed: Vec<InodeId>,
    pub doubts: Doubts,
}

/// What the records that passed the filter say of an inode.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Mention {
    #[default]
    None,
    Named,
    Modified,
}

impl TreeDifference {
    /// `has_all_bricks` says that an inode which no brick has is gone.
    pub fn of(atlas: &Atlas, is_filtered: bool, has_all_bricks: bool) -> Self {
        let Atlas { intervals, sequence, .. } = atlas;
        let mentions = mentions(atlas);
        let is_wanted = |inode: InodeId| !is_filtered || mentions[inode as usize] > Mention::None;
        let mut old = TreeAtMoment::new(atlas, sequence.start);
        let mut new = TreeAtMoment::new(atlas, sequence.end);
        let mut difference = TreeDifference::default();
        let (mut gained, mut lost) = (Vec::new(), HashMap::new());
        for (id, interval) in (0..).zip(&intervals.all).filter(|(_, it)| is_wanted(it.inode)) {
            match (old.has(id), new.has(id)) {
                (false, true) => gained.push(id),
                (true, false) => _ = lost.insert((interval.inode, interval.place), id),
                (true, true) => difference.keep(atlas, id, &mentions),
                (false, false) => {}
            }
            difference.doubts.suspect_removals += u64::from(may_be_false_removal(atlas, interval));
            if interval.start_cause == StartCause::Moved
                && may_have_replaced_unknown(atlas, interval, &mut old)
            {
                difference.overwritten.entry(interval.place).or_insert(Some(interval.inode));
            }
        }
        // What has come back to its name has not moved.
        gained.retain(|&id| {
            let is_back = lost.remove(&(intervals[id].inode, intervals[id].place)).is_some();
            is_back.then(|| difference.keep(atlas, id, &mentions)).is_none()
        });
        difference.removals = lost.into_values().collect();
        difference.removals.sort_unstable();
        difference.pair(atlas, gained, &mentions);
        for &(moment, place) in &atlas.repeated_removals {
            let is_within = (sequence.start + 1..=sequence.end).contains(&moment);
            let is_vacant =
                || [old.moment, new.moment].map(|it| intervals.holder(place, it)) == [None; 2];
            if is_within
                && !is_filtered
                && is_vacant()
                && old.has_directory(atlas.ledger.symbols.parent(place))
            {
                difference.overwritten.entry(place).or_insert(None);
            }
        }
        difference.find_unnamed(atlas, &mentions, has_all_bricks);
        difference
    }

    /// Handles a name whose inode was in the old tree too. It is listed only if it was modified, or
    /// may belong to another inode.
    fn keep(&mut self, atlas: &Atlas, id: IntervalId, mentions: &[Mention]) {
        let interval = &atlas.intervals[id];
        // Another brick may have given the name to another inode, so it is listed for copying.
        let is_suspect = is_doubtful(interval) && interval.start > atlas.sequence.start;
        if is_suspect || mentions[interval.inode as usize] == Mention::Modified {
            self.doubts.contested += u64::from(is_doubtful(interval));
            self.modified.push(id);
        }
    }

    /// Pairs an inode's lost names with its new ones, as renames. A contested name is never a
    /// source, since the inode may not have had it.
    fn pair(&mut self, atlas: &Atlas, gained: Vec<IntervalId>, mentions: &[Mention]) {
        let mut sources: HashMap<InodeId, Vec<IntervalId>> = HashMap::new();
        for &id in self.removals.iter().rev().filter(|&&id| !atlas.intervals[id].is_contested) {
            sources.entry(atlas.intervals[id].inode).or_default().push(id);
        }
        // Of several new names, the one that a rename made is the one that moved.
        let (moved, made): (Vec<_>, Vec<_>) = gained
            .into_iter()
            .partition(|&id| atlas.intervals[id].start_cause == StartCause::Moved);
        for interval in moved.into_iter().chain(made) {
            let source = sources.get_mut(&atlas.intervals[interval].inode).and_then(Vec::pop);
            match source {
                Some(_) => self.keep(atlas, interval, mentions),
                None => self.doubts.contested += u64::from(is_doubtful(&atlas.intervals[interval])),
            }
            self.additions.push(AddedName { interval, source });
        }
    }

    fn find_unnamed(&mut self, atlas: &Atlas, mentions: &[Mention], has_all_bricks: bool) {
        let Atlas { intervals, .. } = atlas;
        for (inode, _) in (0..).zip(mentions).filter(|&(_, &it)| it == Mention::Modified) {
            let state = intervals.inode(inode);
            // An inode that is older than the log had a name then. Unless that name is known, its
            // changes are listed by GFID: a name from a LINK is only an additional one.
            let is_explained = |id| intervals[id].start_cause == StartCause::Unlogged;
            if state.is_made_in_log || intervals.of_inode(inode).any(is_explained) {
                continue;
            }
            match (state.presence, intervals.is_named(inode)) {
                (Presence::Absent, false) if has_all_bricks => self.doubts.vanished += 1,
                (Presence::Absent, true) if has_all_bricks => {}
                (Presence::Present, true) => {}
                _ => self.unnamed.push(inode),
            }
        }
    }
}

fn is_doubtful(interval: &NameInterval) -> bool {
    interval.is_contested && interval.presence != Presence::Present
}

/// Whether a removal in the window may be that of a DHT link file: no brick was asked, and the
/// removal comes only from bricks that did not log the name's creation.
fn may_be_false_removal(atlas: &Atlas, interval: &NameInterval) -> bool {
    interval.end_cause == EndCause::Removed
        && (atlas.sequence.start + 1..=atlas.sequence.end).contains(&interval.end)
        && interval.presence == Presence::NotChecked
        && !atlas.share_brick(interval.start, interval.end)
}

fn mentions(atlas: &Atlas) -> Vec<Mention> {
    let Atlas { ledger, intervals, sequence, .. } = atlas;
    let mut mentions = vec![Mention::None; ledger.symbols.inode_count()];
    let mut bricks_seen = HashSet::new();
    for group in &ledger.groups {
        let is_first = group.size_bytes > 0 && bricks_seen.insert(group.origin.brick_number);
        let rows = group.rows.clone().zip(ledger.rows_of(group));
        // A new brick logs META on the top directory with no user's doing.
        let rows = rows.skip_while(|(_, row)| is_first && row.inode == ROOT);
        for (id, row) in
            rows.filter(|(_, row)| group.scope == WindowScope::Within && row.is_chosen())
        {
            let inode = atlas.whole_file(row.inode);
            let is_modified = !row.is_entry()
                || inode != row.inode
                || (row.op() == RowOp::Mkdir && !intervals.inode(inode).is_made_in_log);
            let mention = if is_modified { Mention::Modified } else { Mention::Named };
            mentions[inode as usize] = mention.max(mentions[inode as usize]);
            if is_modified && ledger.bricks.len() > 1 {
                let replacing_inode = replacing_inode(atlas, inode, sequence.moment(id));
                replacing_inode
                    .into_iter()
                    .for_each(|it| mentions[it as usize] = Mention::Modified);
            }
        }
    }
    mentions
}

/// If `inode` is written after it seems to have been replaced, the bricks' clocks may have given
/// the wrong order. Returns the inode that has its name at the end, which must then be copied too.
fn replacing_inode(atlas: &Atlas, inode: InodeId, written: Moment) -> Option<InodeId> {
    let last = atlas.intervals[atlas.intervals.name_at(inode, written)?];
    let is_suspect = last.end_cause == EndCause::Replaced && last.end < written;
    let holder = is_suspect.then(|| atlas.intervals.holder(last.place, atlas.sequence.end))??;
    Some(atlas.intervals[holder].inode)
}

/// Whether a rename in the window may have replaced something that the log does not mention,
/// because nothing shows what its target name held before.
fn may_have_replaced_unknown(
    atlas: &Atlas,
    renamed: &NameInterval,
    old: &mut TreeAtMoment<'_>,
) -> bool {
    let Atlas { intervals, sequence, .. } = atlas;
    if !(sequence.start + 1..=sequence.end).contains(&renamed.start)
        || atlas.is_dropped_nil_parent(renamed)
    {
        return false;
    }
    let trusted_after = atlas.last_gap_by(sequence.start).unwrap_or(BEFORE_LOG);
    let parent = atlas.ledger.symbols.parent(renamed.place);
    let is_all_logged = intervals.inode(parent).is_made_in_log
        && intervals.inode(parent).first_seen > trusted_after;
    let shows_old_state = |other: &NameInterval| {
        other.end > trusted_after
            && (other.start <= sequence.start || atlas.precedes(other.start, renamed.start))
    };
    !is_all_logged
        && old.has_directory(parent)
        && !intervals.others_at_place(renamed).any(shows_old_state)
}

pub(super) fn is_directory(atlas: &Atlas, id: IntervalId) -> bool {
    atlas.intervals.inode(atlas.intervals[id].inode).kind == InodeKind::Directory
}
