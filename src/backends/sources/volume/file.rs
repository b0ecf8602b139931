//! Opening an inode other than a directory: on a brick where that is provably right, and through
//! the mount otherwise.

use std::io;
use std::sync::Arc;

use super::replicas::Replicas;
use super::set::{Member, Set, Word, is_blamed};
use super::verdict::{Replies, Verdict, judge};
use super::{Volume, shards};
use crate::backends::gluster::brick::{Copy, Facts, Sharding, marked_bad};
use crate::mirror::{Body, Content, Inode, Kind, Node, raced};

/// Each is held open while they are compared.
const MAX_TWIN_NAMES: usize = 16;

/// The copies that one set has, and a disk's error if that kept too many bricks from answering.
type OfSet<'a> = (Vec<(&'a Member, Copy)>, Option<io::Error>);

/// One version for several: a hash of them above the latest ctime. There is none if one has none.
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
    fn copies_in<'a>(&self, set: &'a Set, node: Node) -> io::Result<OfSet<'a>> {
        let (replies, failure) = set.ask(|brick| {
            Ok(brick.open(node)?.map(|mut copy| {
                self.use_client_time(&mut copy.facts);
                // It would not tell of a bad copy. The mount is asked about a dirty one, and knows.
                copy.facts.is_dirty |= brick.is_outdated() && self.health.has_bitrot();
                copy
            }))
        })?;
        let copies = replies.into_iter().filter_map(|(member, copy)| Some((member, copy?)));
        Ok((copies.collect(), failure))
    }

    /// A mount that reaches only a stale replica sees no blame, and serves its old bytes.
    fn require_sound_replica(&self, set: &Set, copies: &[Word<'_, &Facts>]) -> io::Result<()> {
        let is_any_stale = set.members.iter().any(|member| is_blamed(member, copies));
        let Some(client) = self.client.as_ref().filter(|_| is_any_stale) else { return Ok(()) };
        for member in set.members.iter().filter(|it| !it.is_arbiter && !is_blamed(it, copies)) {
            if client.mount()?.reaches(&member.id)? != Some(false) {
                return Ok(());
            }
        }
        Err(raced("no running replica is known to have its latest version"))
    }

    /// Of a sharded file, the content is right only for the first shard.
    pub(super) fn open_unsharded(&self, node: Node) -> io::Result<Option<(Inode, Option<u64>)>> {
        for _ in 0..self.passes() {
            let found = self.sets.iter().map(|set| self.copies_in(set, node));
            let mut found = found.collect::<io::Result<Vec<_>>>()?;
            let replies = self.sets.iter().zip(&found).map(|(set, (copies, failure))| Replies {
                set,
                copies: copies.iter().map(|(member, copy)| (*member, &copy.facts)).collect(),
                has_quorum: failure.is_none(),
            });
            let replies: Vec<_> = replies.collect();
            match judge(node.kind, &replies) {
                Verdict::Nothing => {}
                Verdict::Latest { set, copies } => {
                    let mut all: Vec<_> = found.swap_remove(set).0.into_iter().map(Some).collect();
                    let latest = copies.into_iter().filter_map(|at| Some(all[at].take()?.1));
                    return from_bricks(node.kind, latest);
                }
                Verdict::Bad => return Err(marked_bad()),
                Verdict::OnlyLink => {
                    return Err(raced(
                        "only an empty link file is left; remove it or restore the file",
                    ));
                }
                doubt @ (Verdict::Unsure | Verdict::Twins) => {
                    let is_heard = replies.iter().all(|replies| replies.has_quorum);
                    let opened = match is_heard || self.can_spare_a_replica(node.gfid) {
                        true => self.open_through_mount(node, &replies, doubt == Verdict::Twins),
                        false => Ok(None),
                    };
                    // If the mount cannot help, the disk's own error says more.
                    let failure = found.into_iter().find_map(|(_, failure)| failure);
                    return match (opened, failure) {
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
        sets: &[Replies<'_>],
        has_twins: bool,
    ) -> io::Result<Option<(Inode, Option<u64>)>> {
        const TWINS: &str = "two bricks have different copies of it; remove the wrong one there";
        let Some(client) = &self.client else {
            return Err(raced(if has_twins { TWINS } else { "it is moving to another brick" }));
        };
        for Replies { set, copies, .. } in sets.iter().filter(|it| !it.set.is_dispersed) {
            if set.latest(copies).is_none() && copies.iter().any(|(_, it)| !it.is_link_file()) {
                self.require_sound_replica(set, copies)?;
            }
        }
        let copies = sets.iter().flat_map(|replies| &replies.copies).map(|(_, facts)| *facts);
        let copies = copies.filter(|facts| !facts.is_link_file());
        let version = joint_version(copies.clone().map(|facts| facts.version));
        let version = version.filter(|_| sets.iter().all(|replies| replies.has_quorum));
        let shard_bytes = copies.clone().find_map(|it| Some(it.shards?.shard_bytes));
        if !has_twins {
            return Ok(client.open(node, version)?.map(|inode| (inode, shard_bytes)));
        }
        // By its GFID, the mount would give either twin. Each twin can have a name of its own.
        let mut opened = Vec::new();
        for name in self.places_of(node.gfid, &|_| None)?.iter().take(MAX_TWIN_NAMES) {
            opened.extend(client.open_named(name, node, version)?);
        }
        // Clients may get the empty twin, but the mirror keeps what it has of the other.
        let has_content = copies.clone().any(Facts::has_content) && node.kind == Kind::File;
        opened.retain(|inode| inode.body.size() > 0 || !has_content);
        opened.dedup_by_key(|inode| (inode.body.size(), inode.attributes.mtime));
        let only = opened.pop().filter(|_| opened.is_empty()).ok_or_else(|| raced(TWINS))?;
        Ok(Some((only, shard_bytes)))
    }

    pub(super) fn open_file(self: &Arc<Self>, node: Node) -> io::Result<Option<Inode>> {
        match self.open_unsharded(node)? {
            Some((base, Some(shard_bytes))) => {
                shards::assemble(self, node.gfid, base, shard_bytes).map(Some)
            }
            other => Ok(other.map(|(inode, _)| inode)),
        }
    }
}

/// `copies` are equal, and the best comes first.
fn from_bricks(
    kind: Kind,
    copies: impl Iterator<Item = Copy>,
) -> io::Result<Option<(Inode, Option<u64>)>> {
    let (facts, contents): (Vec<_>, Vec<_>) = copies.map(|it| (it.facts, it.content)).unzip();
    let Some(facts) = facts.into_iter().next() else { return Ok(None) };
    let body = match (kind, Replicas::of(contents.into_iter().flatten().collect())) {
        (Kind::File, Some(content)) => {
            // Where only its metadata is used, nothing else confirms it.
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
