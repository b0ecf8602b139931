//! Asking the source, until every name and inode that bears on the work has been asked about.
//!
//! A name brings in its directory, the inode that the source has there and the one that the mirror
//! has. An inode brings in the names that it claims and those that the mirror has for it. So the
//! answers reach up to the top, and cover both ends of every move. A shard brings in its file.

use std::io;

use uuid::Uuid;

use crate::format::ROOT_GFID;
use crate::mirror::context::Mirror;
use crate::mirror::ends::Halt;
use crate::mirror::model::{Dirent, HOLDING, Kind};
use crate::mirror::pending::{Demand, Needs, Task};
use crate::mirror::round::tasks::Round;
use crate::mirror::round::work::AskedInode;
use crate::mirror::scan::doubts_content;
use crate::mirror::source::Answer;
use crate::mirror::store::StoreError;

pub fn ask(round: &mut Round<'_>) -> Result<(), Halt> {
    let (mut names, mut inodes) = (0, 0);
    while names < round.work.names.len() || inodes < round.work.inodes.len() {
        inodes = ask_inodes(round, inodes)?;
        names = ask_names(round, names)?;
    }
    round.doubts_content = doubts_content(round.mirror, round.listings_since)?;
    if round.doubts_content {
        round.work.inodes.values_mut().for_each(|it| it.needs = it.needs.max(Needs::Content));
    }
    if let Some(top) = round.work.inodes.get_mut(&ROOT_GFID) {
        top.kind = Some(Kind::Directory);
    }
    // A rename that fails halfway can leave a directory with two names. Its copy then stays where
    // it is. Otherwise it would move to whichever name was asked about first, for ever.
    for at in 0..round.work.inodes.len() {
        let (gfid, inode) = (round.work.inodes.keys()[at], &round.work.inodes[at]);
        if inode.kind == Some(Kind::Directory) && inode.places.len() > 1 {
            let indexed = round.mirror.store.place_of(gfid)?;
            let indexed = indexed.and_then(|name| round.work.names.get_index_of(&name));
            round.work.inodes[at].places.sort_by_key(|&name| Some(name) != indexed);
        }
    }
    if may_miss_a_name(round) {
        tracing::warn!("a rename was logged without its directory; comparing the trees");
        round.mirror.compare_trees(0);
    }
    if round.mirror.ends.source.has_trash() {
        give_up_trashed_files(round)?;
    }
    // Only answers from a source that was sound before and after them may delete anything.
    round.mirror.ends.source.probe().map_err(Halt::Source)
}

/// A pending task can stand for all that is in a directory, since that is passed over while the
/// directory has no copy. If this round ends the task, the directory's listing takes its place.
fn note_pending_age(round: &mut Round<'_>, task: &Task) {
    if let Some(entry) = round.mirror.store.pending.get(task) {
        round.listings_since = round.listings_since.min(entry.since());
    }
}

/// Asks about those of `items` that are `worth_asking` about. The others get `None`.
fn ask_about<'a, I: Copy, O: 'a>(
    items: &'a [I],
    worth_asking: impl Fn(&I) -> bool + 'a,
    ask: impl FnOnce(&[I]) -> Vec<O>,
) -> impl Iterator<Item = Option<O>> + 'a {
    let asked: Vec<I> = items.iter().copied().filter(&worth_asking).collect();
    let mut replies = ask(&asked).into_iter();
    assert_eq!(replies.len(), asked.len(), "a source must give one result for each input");
    items.iter().map(move |item| worth_asking(item).then(|| replies.next()).flatten())
}

/// Asks about the inodes from index `first` on, and returns the next index.
fn ask_inodes(round: &mut Round<'_>, first: usize) -> Result<usize, Halt> {
    let gfids: Vec<Uuid> = round.work.inodes.keys().skip(first).copied().collect();
    let Mirror { ends, store, rules, .. } = &*round.mirror;
    let replies = rules.map_batches(&gfids, |gfids| {
        let claims = ask_about(gfids, |&it| it != ROOT_GFID, |it| ends.source.claims_all(it));
        let indexed = gfids.iter().map(|&gfid| store.names_of(gfid, usize::MAX));
        claims.map(|claims| claims.unwrap_or(Ok(None))).zip(indexed).collect()
    });
    for (at, (&gfid, (claims, indexed))) in (first..).zip(gfids.iter().zip(replies)) {
        let task = Task::Inode(gfid);
        note_pending_age(round, &task);
        note_pending_age(round, &Task::Listing(gfid));
        // The round will end this entry, so it has to do all that the entry asks.
        if let Some(entry) = round.mirror.store.pending.get(&task)
            && !round.mirror.copies.has(gfid)
        {
            round.work.inodes[at].needs = entry.demand.needs.max(round.work.inodes[at].needs);
        }
        let claims = claims.or_else(|error| round.fail(task, &error).map(|()| Some(Vec::new())))?;
        let (inode, source) = (&mut round.work.inodes[at], &round.mirror.ends.source);
        let is_shard = |name| source.whole_of(name).is_some();
        inode.has_handle = claims.as_ref().is_some_and(|names| !names.iter().any(is_shard));
        inode.claimed = claims.as_ref().map_or(0, Vec::len);
        for name in claims.into_iter().flatten().chain(indexed?).filter(|it| it.parent != HOLDING) {
            let entry = round.work.names.entry(name);
            inode.candidates.push(entry.index());
            entry.or_default();
        }
    }
    Ok(first + gfids.len())
}

/// Asks about the names from index `first` on, and returns the next index.
fn ask_names(round: &mut Round<'_>, first: usize) -> Result<usize, Halt> {
    let names: Vec<&Dirent> = round.work.names.keys().skip(first).collect();
    let (Mirror { ends, store, rules, .. }, work) = (&*round.mirror, &round.work);
    let hints = |gfid| work.place_of(gfid).cloned().or_else(|| store.place_of(gfid).ok().flatten());
    let is_real = |name: &&Dirent| name.parent != HOLDING && ends.source.whole_of(name).is_none();
    let replies = rules.map_batches(&names, |names| {
        let answers = ask_about(names, is_real, |it| ends.source.lookup_all(it, &hints));
        let replies = answers.zip(names).map(|(answer, name)| -> Result<_, StoreError> {
            let Some(answer) = answer else { return Ok((Ok(Answer::NoParent), None)) };
            Ok((answer, store.child(name)?))
        });
        replies.collect()
    });
    let next = first + replies.len();
    for (at, reply) in (first..).zip(replies) {
        let ((answer, indexed), name) = (reply?, round.work.name(at).clone());
        if let Some(whole) = round.mirror.ends.source.whole_of(&name) {
            // The record may be of the shard's inode, and older than any of the file's own.
            let demand = Demand { needs: Needs::Content, cause: round.work.oldest() };
            round.work.touch(Task::Inode(whole), &demand);
        }
        if name.parent != HOLDING {
            round.work.inodes.entry(name.parent).or_default();
        }
        let task = Task::Name(name);
        note_pending_age(round, &task);
        let asked = &mut round.work.names[at];
        if let Some(entry) = round.mirror.store.pending.get(&task) {
            asked.needs = asked.needs.max(entry.whole_demand().needs);
        }
        let present = if let Ok(Answer::Present(node)) = answer { Some(node.gfid) } else { None };
        for gfid in indexed.into_iter().chain(present) {
            let inode = round.work.inodes.entry(gfid).or_default();
            // `Reread` is for the one inode that was asked for by its GFID.
            inode.needs = inode.needs.max(asked.needs.min(Needs::Content));
        }
        round.work.names[at].answer = round.or_fail(task, answer.map_err(Into::into))?;
        if let Some(Answer::Present(node)) = round.work.names[at].answer {
            let inode = round.work.inodes.entry(node.gfid).or_default();
            inode.kind = Some(node.kind);
            inode.places.push(at);
        }
    }
    Ok(next)
}

/// Whether an inode claims the names that it did when this round began. If not, it has moved again.
fn has_same_claims(round: &Round<'_>, gfid: Uuid, inode: &AskedInode) -> io::Result<bool> {
    let before = inode.candidates.iter().take(inode.claimed).map(|&at| round.work.name(at));
    Ok(round.mirror.ends.source.claims(gfid)?.is_some_and(|now| now.iter().eq(before)))
}

/// A file in the trash keeps its handle. It is known by having none of the names that it claims.
fn give_up_trashed_files(round: &mut Round<'_>) -> Result<(), Halt> {
    for at in 0..round.work.inodes.len() {
        let (gfid, inode) = (round.work.inodes.keys()[at], &round.work.inodes[at]);
        let is_trashed = inode.claimed > 0
            && inode.places.is_empty()
            && round.work.is_answered(inode)
            && round.mirror.store.record(gfid)?.is_none_or(|it| it.kind != Kind::Directory)
            && has_same_claims(round, gfid, inode).unwrap_or(false);
        round.work.inodes[at].has_handle &= !is_trashed;
    }
    Ok(())
}

/// A sharded volume logs some renames with a nil GFID for the new parent. Only the file itself
/// can then tell its name, and without `storage.gfid2path` it does not.
fn may_miss_a_name(round: &Round<'_>) -> bool {
    let tells_no_name = |(&gfid, inode): (&Uuid, &AskedInode)| {
        let claimed = &inode.candidates[..inode.claimed.min(inode.candidates.len())];
        inode.has_handle
            && inode.cause.is_some()
            && inode.kind != Some(Kind::Directory)
            && !inode.places.iter().any(|place| claimed.contains(place))
            && has_same_claims(round, gfid, inode).unwrap_or(true)
    };
    round.work.names.keys().any(|name| name.parent.is_nil())
        && round.work.inodes.iter().any(tells_no_name)
}
