//! Opening an inode other than a directory: on a brick where that is provably right, and through
//! the mount otherwise.

use std::io;
use std::sync::Arc;

use super::set::{Set, Word, is_blamed};
use super::{Volume, shards};
use crate::backends::brick::{Copy, Facts, Sharding};
use crate::format::brick::is_migration_mode;
use crate::mirror::{Body, Inode, Kind, Node, raced};

/// What the bricks have of an inode.
enum Found {
    Nothing,
    Latest(Box<Copy>),
    /// Fragments, copies that differ, or a file on its way to another set.
    Unsure(Vec<Facts>),
}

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
    fn find(&self, node: Node) -> io::Result<Found> {
        let (mut all, mut doubtful, mut is_unsure) = (Vec::new(), Vec::new(), false);
        for set in &self.sets {
            let mut copies = Vec::new();
            for (member, brick) in set.readable() {
                copies.extend(brick.open(node)?.map(|copy| (member, copy)));
            }
            if copies.iter().all(|(_, copy)| copy.facts.is_link_file()) {
                continue;
            }
            copies.iter_mut().for_each(|(_, copy)| self.use_client_time(&mut copy.facts));
            let facts: Vec<_> =
                copies.iter().map(|(member, copy)| (*member, &copy.facts)).collect();
            let is_fragments = set.is_dispersed && node.kind == Kind::File;
            let latest = set.latest(&facts).filter(|_| !is_fragments);
            // A link to another brick proves nothing alone: a file with several names can keep one.
            if let Some(at) = latest.filter(|&at| !is_migration_mode(facts[at].1.attributes.mode)) {
                return Ok(Found::Latest(copies.swap_remove(at).1.into()));
            }
            all.extend(facts.iter().map(|(_, facts)| (*facts).clone()));
            if latest.is_none() && !set.is_dispersed {
                self.require_sound_replica(set, &facts)?;
            }
            is_unsure |= latest.is_none();
            doubtful.extend(latest.map(|at| copies.swap_remove(at).1));
        }
        doubtful.retain(|copy| !copy.facts.is_link_file());
        Ok(match doubtful.pop() {
            None if !is_unsure => Found::Nothing,
            // With no other copy on its way, the mode is the user's own.
            Some(only) if !is_unsure && doubtful.is_empty() && !only.facts.points_elsewhere => {
                Found::Latest(only.into())
            }
            _ => Found::Unsure(all),
        })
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
            match self.find(node)? {
                Found::Nothing => {}
                Found::Latest(copy) => return from_brick(node.kind, *copy).map(Some),
                Found::Unsure(copies) => {
                    let Some(client) = &self.client else {
                        return Err(raced("it is moving to another brick"));
                    };
                    let version = joint_version(copies.iter().map(|facts| facts.version));
                    let shard_bytes = copies.iter().find_map(|it| Some(it.shards?.shard_bytes));
                    return Ok(client.open(node, version)?.map(|inode| (inode, shard_bytes)));
                }
            }
        }
        Ok(None)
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

fn from_brick(kind: Kind, Copy { facts, content }: Copy) -> io::Result<(Inode, Option<u64>)> {
    let body = match (kind, content) {
        (Kind::File, Some(content)) => {
            // Where only its metadata is used, nothing else confirms it.
            content.confirm()?;
            let size = facts.shards.map_or(facts.size, |Sharding { size, .. }| size);
            Body::File { size, version: facts.version, content }
        }
        (Kind::Symlink, None) => Body::Symlink(facts.target),
        (Kind::Special, None) => Body::Special(facts.device),
        _ => return Err(raced("it is moving to another brick")),
    };
    Ok((Inode { attributes: facts.attributes, body }, facts.shards.map(|it| it.shard_bytes)))
}
