//! How the tree at a window's end differs from the tree at its start. No I/O.

use hashbrown::{HashMap, HashSet};

use super::Doubts;
use crate::atlas::{
    Arrival, Atlas, BEFORE_LOG, Ending, InodeId, Kind, Moment, PlaceId, ROOT, Scope, Tenure,
    TenureId, Verb, Verdict,
};
use crate::format::brick::is_internal;

/// The tree that clients saw at one moment.
pub(super) struct Snapshot<'a> {
    atlas: &'a Atlas,
    pub moment: Moment,
    /// For each directory asked about, whether it is in the tree.
    is_shown: Vec<Option<bool>>,
}

impl<'a> Snapshot<'a> {
    pub fn new(atlas: &'a Atlas, moment: Moment) -> Self {
        Snapshot { atlas, moment, is_shown: vec![None; atlas.ledger.symbols.inode_count()] }
    }

    #[inline]
    pub fn has(&mut self, id: TenureId) -> bool {
        self.holds(id) && self.has_directory(self.atlas.parent_of(id))
    }

    #[inline]
    fn holds(&self, id: TenureId) -> bool {
        let Atlas { ledger, tenures, .. } = self.atlas;
        let Tenure { place, start, .. } = tenures[id];
        let is_overtaken =
            || tenures.holder(place, self.moment).is_some_and(|it| tenures[it].start > start);
        tenures[id].covers(self.moment)
            && !is_overtaken()
            && !(ledger.symbols.parent(place) == ROOT && is_internal(ledger.symbols.name(place)))
    }

    /// One that has no known name counts as there.
    #[inline]
    pub fn has_directory(&mut self, mut directory: InodeId) -> bool {
        let mut climbed = Vec::new();
        let is_shown = loop {
            let known = &mut self.is_shown[directory as usize];
            if let Some(is_shown) = *known {
                break is_shown;
            }
            // So that a directory which the records put inside itself is listed, by its GFID.
            *known = Some(true);
            climbed.push(directory);
            match self.atlas.tenures.name_at(directory, self.moment) {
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
pub(super) struct Gain {
    pub tenure: TenureId,
    /// The name that it gives up for this one.
    pub source: Option<TenureId>,
}

#[derive(Default)]
pub(super) struct Difference {
    pub gains: Vec<Gain>,
    /// The names of the old tree that lose their inode.
    pub losses: Vec<TenureId>,
    /// Names at which the old tree may have something that the log does not know, and the inode
    /// that was renamed over it.
    pub victims: HashMap<PlaceId, Option<InodeId>>,
    /// The names of the new tree whose inode changed, unless they are copied anyway.
    pub modified: Vec<TenureId>,
    /// The inodes that changed, and have a name that is not known.
    pub unnamed: Vec<InodeId>,
    pub doubts: Doubts,
}

/// What the chosen records say of an inode.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Mention {
    #[default]
    None,
    Named,
    Modified,
}

impl Difference {
    /// `has_all_bricks` says that an inode which no brick has is gone.
    pub fn of(atlas: &Atlas, is_filtered: bool, has_all_bricks: bool) -> Self {
        let Atlas { tenures, sequence, .. } = atlas;
        let mentions = mentions(atlas);
        let is_wanted = |inode: InodeId| !is_filtered || mentions[inode as usize] > Mention::None;
        let mut old = Snapshot::new(atlas, sequence.start);
        let mut new = Snapshot::new(atlas, sequence.end);
        let mut difference = Difference::default();
        let (mut gained, mut lost) = (Vec::new(), HashMap::new());
        for (id, tenure) in (0..).zip(&tenures.all).filter(|(_, it)| is_wanted(it.inode)) {
            match (old.has(id), new.has(id)) {
                (false, true) => gained.push(id),
                (true, false) => _ = lost.insert((tenure.inode, tenure.place), id),
                (true, true) => difference.keep(atlas, id, &mentions),
                (false, false) => {}
            }
            difference.doubts.suspect_removals += u64::from(may_be_false_removal(atlas, tenure));
            if tenure.arrival == Arrival::Moved
                && may_have_replaced_unknown(atlas, tenure, &mut old)
            {
                difference.victims.entry(tenure.place).or_insert(Some(tenure.inode));
            }
        }
        // What has come back to its name has not moved.
        gained.retain(|&id| {
            let is_back = lost.remove(&(tenures[id].inode, tenures[id].place)).is_some();
            is_back.then(|| difference.keep(atlas, id, &mentions)).is_none()
        });
        difference.losses = lost.into_values().collect();
        difference.losses.sort_unstable();
        difference.pair(atlas, gained, &mentions);
        for &(moment, place) in &atlas.repeated_removals {
            let is_within = (sequence.start + 1..=sequence.end).contains(&moment);
            let is_vacant =
                || [old.moment, new.moment].map(|it| tenures.holder(place, it)) == [None; 2];
            if is_within
                && !is_filtered
                && is_vacant()
                && old.has_directory(atlas.ledger.symbols.parent(place))
            {
                difference.victims.entry(place).or_insert(None);
            }
        }
        difference.find_unnamed(atlas, &mentions, has_all_bricks);
        difference
    }

    /// Notes a name that need not be copied anew.
    fn keep(&mut self, atlas: &Atlas, id: TenureId, mentions: &[Mention]) {
        let tenure = &atlas.tenures[id];
        // The name may really be a rival's, so its content is not taken on trust.
        let is_suspect = is_doubtful(tenure) && tenure.start > atlas.sequence.start;
        if is_suspect || mentions[tenure.inode as usize] == Mention::Modified {
            self.doubts.contested += u64::from(is_doubtful(tenure));
            self.modified.push(id);
        }
    }

    /// An inode that loses one name and gains another is renamed, if it surely had the first.
    fn pair(&mut self, atlas: &Atlas, gained: Vec<TenureId>, mentions: &[Mention]) {
        let mut sources: HashMap<InodeId, Vec<TenureId>> = HashMap::new();
        for &id in self.losses.iter().rev().filter(|&&id| !atlas.tenures[id].is_contested) {
            sources.entry(atlas.tenures[id].inode).or_default().push(id);
        }
        // Of several new names, the one that a rename made is the one that moved.
        let (moved, made): (Vec<_>, Vec<_>) =
            gained.into_iter().partition(|&id| atlas.tenures[id].arrival == Arrival::Moved);
        for tenure in moved.into_iter().chain(made) {
            let source = sources.get_mut(&atlas.tenures[tenure].inode).and_then(Vec::pop);
            match source {
                Some(_) => self.keep(atlas, tenure, mentions),
                None => self.doubts.contested += u64::from(is_doubtful(&atlas.tenures[tenure])),
            }
            self.gains.push(Gain { tenure, source });
        }
    }

    fn find_unnamed(&mut self, atlas: &Atlas, mentions: &[Mention], has_all_bricks: bool) {
        let Atlas { tenures, .. } = atlas;
        for (inode, _) in (0..).zip(mentions).filter(|&(_, &it)| it == Mention::Modified) {
            let state = tenures.inode(inode);
            // A LINK needs an older name, and a file that was never renamed does not show it.
            let is_explained = |id| tenures[id].arrival == Arrival::Unlogged;
            if state.is_born || tenures.of_inode(inode).any(is_explained) {
                continue;
            }
            match (state.verdict, tenures.is_named(inode)) {
                (Verdict::Denied, false) if has_all_bricks => self.doubts.vanished += 1,
                (Verdict::Denied, true) if has_all_bricks => {}
                (Verdict::Confirmed, true) => {}
                _ => self.unnamed.push(inode),
            }
        }
    }
}

fn is_doubtful(tenure: &Tenure) -> bool {
    tenure.is_contested && tenure.verdict != Verdict::Confirmed
}

/// Whether a removal in the window comes only from bricks that were not seen to have the file.
fn may_be_false_removal(atlas: &Atlas, tenure: &Tenure) -> bool {
    tenure.ending == Ending::Removed
        && (atlas.sequence.start + 1..=atlas.sequence.end).contains(&tenure.end)
        && tenure.verdict == Verdict::Unasked
        && !atlas.share_brick(tenure.start, tenure.end)
}

fn mentions(atlas: &Atlas) -> Vec<Mention> {
    let Atlas { ledger, tenures, sequence, .. } = atlas;
    let mut mentions = vec![Mention::None; ledger.symbols.inode_count()];
    let mut bricks_met = HashSet::new();
    for page in &ledger.pages {
        let is_first = page.size_bytes > 0 && bricks_met.insert(page.origin.brick_number);
        let rows = page.rows.clone().zip(ledger.rows_of(page));
        // A new brick logs META on the top directory with no user's doing.
        let rows = rows.skip_while(|(_, row)| is_first && row.inode == ROOT);
        for (id, row) in rows.filter(|(_, row)| page.scope == Scope::Within && row.is_chosen()) {
            let inode = atlas.whole_file(row.inode);
            let is_modified = !row.is_entry()
                || inode != row.inode
                || (row.verb() == Verb::Mkdir && !tenures.inode(inode).is_born);
            let mention = if is_modified { Mention::Modified } else { Mention::Named };
            mentions[inode as usize] = mention.max(mentions[inode as usize]);
            if is_modified && ledger.bricks.len() > 1 {
                let usurper = usurper(atlas, inode, sequence.moment(id));
                usurper.into_iter().for_each(|it| mentions[it as usize] = Mention::Modified);
            }
        }
    }
    mentions
}

/// A write to a file that counts as replaced suggests that the bricks' clocks misled.
fn usurper(atlas: &Atlas, inode: InodeId, written: Moment) -> Option<InodeId> {
    let last = atlas.tenures[atlas.tenures.name_at(inode, written)?];
    let is_suspect = last.ending == Ending::Replaced && last.end < written;
    let holder = is_suspect.then(|| atlas.tenures.holder(last.place, atlas.sequence.end))??;
    Some(atlas.tenures[holder].inode)
}

/// Whether a rename in the window is the first use of a name that nothing shows to have been free.
fn may_have_replaced_unknown(atlas: &Atlas, renamed: &Tenure, old: &mut Snapshot<'_>) -> bool {
    let Atlas { tenures, sequence, .. } = atlas;
    if !(sequence.start + 1..=sequence.end).contains(&renamed.start) || atlas.is_withdrawn(renamed)
    {
        return false;
    }
    let trusted_after = atlas.last_loss_by(sequence.start).unwrap_or(BEFORE_LOG);
    let parent = atlas.ledger.symbols.parent(renamed.place);
    let is_all_logged =
        tenures.inode(parent).is_born && tenures.inode(parent).first_seen > trusted_after;
    let tells = |other: &Tenure| {
        other.end > trusted_after
            && (other.start <= sequence.start || atlas.precedes(other.start, renamed.start))
    };
    !is_all_logged && old.has_directory(parent) && !tenures.others_at_place(renamed).any(tells)
}

pub(super) fn is_directory(atlas: &Atlas, id: TenureId) -> bool {
    atlas.tenures.inode(atlas.tenures[id].inode).kind == Kind::Directory
}
