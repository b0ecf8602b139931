//! Opening an inode other than a directory: on a brick where that is provably right, and through
//! the mount otherwise.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;
use uuid::Uuid;

use super::asking::{Row, Sets, misfit, only};
use super::replicas::ReplicatedContent;
use super::seams::Client;
use super::set::{Member, Replies};
use super::verdict::file::{FileVerdict, judge, latest};
use super::verdict::{is_blamed, passes};
use super::{Volume, shards};
use crate::backends::gluster::brick::{
    Batch, Brick, Copy, CopyMetadata, Question, Reply, Sharding, marked_bad,
};
use crate::mirror::{Body, Content, Inode, Kind, Node, Opening, raced};

/// How many names of a file that two sets have are tried. Each is held open while they are compared.
const MAX_DUPLICATE_NAMES: usize = 16;

/// Where the destination is slow, a file's turn can come long after the other hosts were asked. They
/// are then asked again, so that its metadata is not much older than its content.
const AHEAD_LIFE_MS: u64 = 2000;

/// What the other hosts have replied about files that are about to be opened.
#[derive(Default)]
pub(super) struct Ahead {
    rows: Mutex<HashMap<Uuid, Row>>,
    /// The indexes of the bricks that are still to be asked.
    direct: Vec<usize>,
    answered_ms: i64,
}

/// An inode, and the size of a shard if it is the first shard of a file.
type Unsharded = (Inode, Option<u64>);

/// One version for several: a hash of them in the upper half, and the latest ctime in the lower. If
/// any is too fresh to have a version, so is the whole.
pub(super) fn joint_version(versions: impl Iterator<Item = Option<u128>>) -> Option<u128> {
    let (mut hasher, mut latest) = (blake3::Hasher::new(), 0);
    for version in versions {
        hasher.update(&version?.to_le_bytes());
        latest = latest.max(version? as u64);
    }
    let hash = u64::from_le_bytes(*hasher.finalize().as_bytes().first_chunk()?);
    Some(u128::from(hash) << 64 | u128::from(latest))
}

impl Volume {
    pub(super) fn ask_ahead(&self, files: &[Opening]) -> Ahead {
        let is_remote = |member: &Member| member.brick().and_then(Brick::round_trip).is_some();
        if files.is_empty() || !self.members().any(is_remote) {
            return Ahead::default();
        }
        let batch = Batch::of(files.iter().copied().map(Question::Open));
        let (rows, direct) = self.send(&batch).remote_rows();
        let rows = Mutex::new(files.iter().map(|it| it.node.gfid).zip(rows).collect());
        Ahead { rows, direct, answered_ms: self.clock.now_ms() }
    }

    /// Every brick's reply about a file, if the other hosts have given theirs ahead.
    fn take_row(&self, node: Node, ahead: &Ahead) -> Option<Row> {
        let row = ahead.rows.lock().unwrap_or_else(PoisonError::into_inner).remove(&node.gfid);
        let mut row =
            row.filter(|_| self.clock.now_ms().abs_diff(ahead.answered_ms) < AHEAD_LIFE_MS)?;
        for (at, member) in self.members().enumerate().filter(|(at, _)| ahead.direct.contains(at)) {
            row[at] = member.brick().map(|it| Ok(Reply::Open(it.open(node)?.map(Box::new))));
        }
        Some(row)
    }

    fn copies_in(&self, row: Row) -> io::Result<Sets<'_, Copy>> {
        self.by_set(row, |member, reply| {
            let Reply::Open(copy) = reply else { return Err(misfit()) };
            Ok(copy.map(|mut copy| {
                self.use_client_time(&mut copy.facts);
                // An outdated host does not report bitrot marks. Calling its copy dirty sends the
                // read through the mount, which avoids bad copies by itself.
                let is_outdated = member.brick().is_some_and(Brick::is_outdated);
                copy.facts.is_dirty |= is_outdated && self.health.has_bitrot();
                *copy
            }))
        })
    }

    /// Opens one inode as the bricks store it. Of a sharded file, the content is right only for the
    /// first shard.
    pub(super) fn open_unsharded(
        &self,
        node: Node,
        ahead: &Ahead,
    ) -> io::Result<Option<Unsharded>> {
        // The other hosts have replied earlier than this one, so only a clear verdict is accepted.
        if let Some(Ok(sets)) = self.take_row(node, ahead).map(|row| self.copies_in(row))
            && let FileVerdict::Latest { set, copies } = judge(node.kind, &sets)
        {
            return from_bricks(node.kind, sets, set, &copies);
        }
        let batch = Batch::of([Question::Open(Opening::of(node))]);
        for _ in 0..passes(self.sets.len()) {
            let sets = self.copies_in(only(self.send(&batch).rows(|_, _| {})))?;
            match judge(node.kind, &sets) {
                FileVerdict::Nothing => {}
                FileVerdict::Latest { set, copies } => {
                    return from_bricks(node.kind, sets, set, &copies);
                }
                FileVerdict::Bad => return Err(marked_bad()),
                FileVerdict::OnlyLink => {
                    return Err(raced(
                        "only an empty link file is left; remove it or restore the file",
                    ));
                }
                doubt @ (FileVerdict::Unsure | FileVerdict::Duplicates) => {
                    let has_duplicates = doubt == FileVerdict::Duplicates;
                    let opened = self.open_through_mount(node, &sets, has_duplicates);
                    // If the mount cannot help, the disk's own error says more.
                    return match (opened, sets.into_iter().find_map(|copies| copies.failure)) {
                        (Ok(None) | Err(_), Some(failure)) => Err(failure),
                        (opened, _) => opened,
                    };
                }
            }
        }
        Ok(None)
    }

    fn open_through_mount(
        &self,
        node: Node,
        sets: &[Replies<'_, Copy>],
        has_duplicates: bool,
    ) -> io::Result<Option<Unsharded>> {
        const DUPLICATES: &str =
            "two bricks have different copies of it; remove the wrong one there";
        let has_quorum = sets.iter().all(Replies::has_quorum);
        if !has_quorum && !self.can_spare_a_replica(node.gfid) {
            return Ok(None);
        }
        let Some(client) = self.client.as_deref() else {
            let why = if has_duplicates { DUPLICATES } else { "it is moving to another brick" };
            return Err(raced(why));
        };
        for copies in sets.iter().filter(|it| !it.set.is_dispersed) {
            if latest(copies).is_none() && copies.facts().any(|it| !it.is_link_file()) {
                require_current_replica(client, copies)?;
            }
        }
        let copies = sets.iter().flat_map(Replies::facts).filter(|facts| !facts.is_link_file());
        // Without a quorum, a write can have reached only bricks that did not reply. The version
        // would then stay the same, and the new content would never be copied.
        let version = joint_version(copies.clone().map(|it| it.version)).filter(|_| has_quorum);
        let shard_bytes = copies.clone().find_map(|it| Some(it.shards?.shard_bytes));
        if !has_duplicates {
            return Ok(client.open(node, version)?.map(|inode| (inode, shard_bytes)));
        }
        // By GFID, the mount would give either set's copy. By name, it gives the one that clients
        // get, though two hard links can each lead to another.
        let mut opened = Vec::new();
        for name in self.places_of(node.gfid, &|_| None)?.iter().take(MAX_DUPLICATE_NAMES) {
            opened.extend(client.open_named(name, node, version)?);
        }
        // Even if clients get an empty duplicate, it must not replace the content in the mirror.
        let has_content = copies.clone().any(CopyMetadata::has_content) && node.kind == Kind::File;
        opened.retain(|inode| inode.body.size() > 0 || !has_content);
        opened.dedup_by_key(|inode| (inode.body.size(), inode.attributes.mtime));
        let only = opened.pop().filter(|_| opened.is_empty()).ok_or_else(|| raced(DUPLICATES))?;
        Ok(Some((only, shard_bytes)))
    }

    pub(super) fn open_file(
        self: &Arc<Self>,
        node: Node,
        ahead: &Ahead,
    ) -> io::Result<Option<Inode>> {
        match self.open_unsharded(node, ahead)? {
            Some((base, Some(shard_bytes))) => {
                shards::assemble(self, node.gfid, base, shard_bytes).map(Some)
            }
            other => Ok(other.map(|(inode, _)| inode)),
        }
    }
}

/// Fails if the mount is connected only to stale replicas of a file. It would see no blame, and
/// serve their old bytes.
fn require_current_replica(client: &dyn Client, copies: &Replies<'_, Copy>) -> io::Result<()> {
    let is_stale = |member: &Member| is_blamed(member, copies.facts());
    if !copies.set.members.iter().any(is_stale) {
        return Ok(());
    }
    for member in copies.set.members.iter().filter(|it| !it.is_arbiter && !is_stale(it)) {
        if client.reaches(&member.id)? != Some(false) {
            return Ok(());
        }
    }
    Err(raced("no running replica is known to have its latest version"))
}

/// Opens what a [`FileVerdict::Latest`] has chosen.
fn from_bricks(
    kind: Kind,
    mut sets: Sets<'_, Copy>,
    set: usize,
    chosen: &[usize],
) -> io::Result<Option<Unsharded>> {
    let mut all: Vec<_> = sets.swap_remove(set).into_values().map(Some).collect();
    let copies = chosen.iter().filter_map(|&at| all[at].take());
    let (facts, contents): (Vec<_>, Vec<_>) = copies.map(|it| (it.facts, it.content)).unzip();
    let Some(facts) = facts.into_iter().next() else { return Ok(None) };
    let body = match (kind, ReplicatedContent::of(contents.into_iter().flatten().collect())) {
        (Kind::File, Some(content)) => {
            // A caller that wants only the metadata never confirms the content. If a migration has
            // begun since the file was opened, it would copy the migration's mode.
            content.confirm()?;
            let size = facts.shards.map_or(facts.size, |Sharding { size, .. }| size);
            Body::File { size, version: facts.version, content: Box::new(content) }
        }
        (Kind::Symlink, None) => Body::Symlink(facts.target),
        (Kind::Special, None) => Body::Special(facts.device),
        _ => return Err(raced("it is moving to another brick")),
    };
    let shard_bytes = facts.shards.map(|it| it.shard_bytes);
    Ok(Some((Inode { attributes: facts.attributes, body }, shard_bytes)))
}
