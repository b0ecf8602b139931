//! Comparing many names at once. The source is asked about them in batches.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use uuid::Uuid;

use super::{Depth, Mismatch, Verifier, Visit, route_of, upwards};
use crate::format::ROOT_GFID;
use crate::mirror::custody::{Call, Reply};
use crate::mirror::hash::Hash;
use crate::mirror::round::Originals;
use crate::mirror::{
    Answer, Attributes, Body, Content, Dirent, Held, Inode, Kind, Node, Opening, Route, raced,
    same_error,
};

/// After this long, no more files of a chunk are begun, so that progress is shown and saved.
const CHUNK_TIME: Duration = Duration::from_secs(5);
/// What another host hashes in one call.
const HASHED_AT_ONCE: u64 = 1 << 30;

#[derive(Default)]
pub(super) struct Compared {
    pub mismatches: Vec<Mismatch>,
    pub gfid: Option<Uuid>,
    /// The copy, unless it is a directory.
    pub file: Option<Held>,
    pub has_several_names: bool,
    pub children: BTreeSet<Vec<u8>>,
    pub bytes: u64,
    pub sha256: Option<[u8; 32]>,
    /// All that was seen of both sides. `None` if that shows that they are changing.
    pub sign: Option<String>,
}

/// What the batches have told of one name.
struct Facts<'a> {
    route: Route,
    depth: Depth,
    node: Option<Node>,
    listing: Option<&'a io::Result<Option<Vec<Vec<u8>>>>>,
    claims: Option<&'a io::Result<Option<Vec<Dirent>>>>,
}

fn changed() -> io::Error {
    raced("it changed during the comparison")
}

impl Verifier<'_> {
    /// `None` for a name that is left for later.
    pub(super) fn compare_all(&self, jobs: &[(Visit, Depth)]) -> Vec<Option<Compared>> {
        let (source, rules, mut places, mut seen) =
            (&*self.ends.source, self.rules, HashMap::new(), HashSet::new());
        for (visit, _) in jobs {
            for step in upwards(visit).take_while(|step| seen.insert(step.dirent.parent)) {
                places.extend(
                    step.above.as_ref().map(|above| (step.dirent.parent, above.dirent.clone())),
                );
            }
        }
        let dirents =
            Vec::from_iter(jobs.iter().filter_map(|(visit, _)| Some(&visit.as_ref()?.dirent)));
        let hints = |gfid| places.get(&gfid).cloned();
        let mut answers =
            rules.map_batches(&dirents, |some| source.lookup_all(some, &hints)).into_iter();
        let top = || Ok(Answer::Present(Node { gfid: ROOT_GFID, kind: Kind::Directory }));
        let answer = |(visit, _): &(Visit, _)| {
            visit.as_ref().and_then(|_| answers.next()).unwrap_or_else(top)
        };
        let answers = Vec::from_iter(jobs.iter().map(answer));

        let (mut openings, mut opened_at) = (Vec::new(), vec![0; jobs.len()]);
        let (mut directories, mut files) = (Vec::new(), Vec::new());
        for (at, ((visit, depth), answer)) in jobs.iter().zip(&answers).enumerate() {
            let Ok(&Answer::Present(node)) = answer.as_ref() else { continue };
            let needs_content =
                self.reads_content && node.kind == Kind::File && *depth != Depth::Links;
            opened_at[at] = openings.len();
            openings.push(Opening { needs_content, ..Opening::of(node) });
            if node.kind == Kind::Directory {
                places.extend(visit.as_ref().map(|it| (node.gfid, it.dirent.clone())));
                directories.extend((*depth == Depth::AllBelow).then_some(node.gfid));
            } else {
                files.push(node.gfid);
            }
        }
        let hints = |gfid| places.get(&gfid).cloned();
        let listings = rules.map_batches(&directories, |some| source.list_all(some, &hints));
        let listings: HashMap<_, _> = directories.into_iter().zip(listings).collect();
        let claims = rules.map_batches(&files, |some| source.claims_all(some));
        let claims: HashMap<_, _> = files.into_iter().zip(claims).collect();
        let (originals, began) = (Originals::new(source, &openings, &hints), Instant::now());

        rules.map_wide(
            &Vec::from_iter(jobs.iter().zip(&answers).enumerate()),
            |&(at, ((visit, depth), answer))| {
                if at > 0 && (began.elapsed() > CHUNK_TIME || rules.stop.is_requested()) {
                    return None;
                }
                let mut outcome = Compared::default();
                let result = answer.as_ref().map_err(same_error).and_then(|answer| {
                    let node = if let Answer::Present(node) = *answer { Some(node) } else { None };
                    let listing = node
                        .and_then(|it| listings.get(&it.gfid))
                        .filter(|_| *depth == Depth::AllBelow);
                    let claims = node.and_then(|it| claims.get(&it.gfid));
                    let facts =
                        Facts { route: route_of(visit), depth: *depth, node, listing, claims };
                    self.compare(
                        &facts,
                        || originals.open(opened_at[at])?.ok_or_else(changed),
                        &mut outcome,
                    )
                });
                if let Err(error) = result {
                    outcome.children.clear();
                    outcome.sign = Some(format!("{:?} {error}", outcome.sign));
                    outcome.mismatches.push(Mismatch::Unreadable(error.to_string()));
                }
                Some(outcome)
            },
        )
    }

    fn compare(
        &self,
        facts @ Facts { route, depth, .. }: &Facts<'_>,
        open: impl FnOnce() -> io::Result<Inode>,
        outcome: &mut Compared,
    ) -> io::Result<()> {
        let (destination, excludes) = (&self.ends.destination, &self.rules.excludes);
        if facts
            .node
            .is_some_and(|node| !route.path.is_empty() && excludes.match_node(&route.path, node))
        {
            return Ok(());
        }
        let held = destination.look(route)?;
        outcome.sign = Some(format!("{:?} {held:?}", facts.node));
        let Some(node) = facts.node else {
            let is_left = |held: Held| {
                self.rules.ignores_deletes
                    || excludes.match_path(&route.path, held.kind == Kind::Directory)
            };
            outcome.mismatches.extend(held.filter(|&held| !is_left(held)).map(|_| Mismatch::Extra));
            return Ok(());
        };
        outcome.gfid = Some(node.gfid);
        let copy = held.filter(|held| held.kind == node.kind);
        if let Some(listing) = facts.listing.filter(|_| copy.is_some() || self.lists_all_missing) {
            outcome
                .children
                .extend(listing.as_ref().map_err(same_error)?.clone().ok_or_else(changed)?);
        }
        let Some(held) = copy else {
            outcome.mismatches.push(if held.is_some() {
                Mismatch::Type
            } else {
                Mismatch::Missing
            });
            if self.hashes && node.kind == Kind::File {
                outcome.sha256 = sha256(&open()?.body)?;
            }
            return Ok(());
        };
        if let Some(claims) = facts.claims {
            outcome.file = Some(held);
            outcome.has_several_names =
                claims.as_ref().map_err(same_error)?.as_ref().is_some_and(|it| it.len() != 1);
        } else if facts.listing.is_some() {
            outcome.children.extend(destination.list(route)?);
        }
        if *depth == Depth::Links {
            return Ok(());
        }
        let is_other = self.rules.destination.keeps_gfids && held.stamp != node.gfid.into();
        outcome.mismatches.extend(is_other.then_some(Mismatch::Gfid));
        let (Inode { mut attributes, body }, mut copy) = (open()?, destination.attributes(route)?);
        outcome.sha256 = self.hashes.then(|| sha256(&body)).transpose()?.flatten();
        if node.kind != Kind::Directory
            && !self.has_content((route, held), &body, outcome.sha256)?
        {
            outcome.mismatches.push(Mismatch::Content);
        }
        outcome.bytes = if self.reads_content { body.size() } else { 0 };
        for attributes in [&mut attributes, &mut copy] {
            self.rules.limit_to_scope(node.kind, attributes);
        }
        outcome.mismatches.extend(mismatches(&attributes, &copy));
        let is_settled =
            !outcome.mismatches.is_empty() && (node.kind != Kind::File || body.version().is_some());
        let sign =
            |names| format!("{names} {attributes:?} {copy:?} {:?}", (body.size(), body.version()));
        outcome.sign =
            outcome.sign.take().map(|names| if is_settled { sign(names) } else { names });
        outcome.sign.take_if(|_| !outcome.mismatches.is_empty() && !is_settled);
        Ok(())
    }

    /// No byte crosses a link where both hosts can hash what they have.
    fn has_content(
        &self,
        (route, held): (&Route, Held),
        body: &Body,
        sha256: Option<[u8; 32]>,
    ) -> io::Result<bool> {
        let holds = || self.ends.destination.holds(route, held.stamp, body);
        let Body::File { size, content, .. } = body else { return holds() };
        if *size != held.size || !self.reads_content {
            return Ok(*size == held.size);
        }
        let stretch =
            |start: u64| Hash::Sparse(start..start.saturating_add(HASHED_AT_ONCE).min(*size));
        let stretches = (0..*size).step_by(HASHED_AT_ONCE as usize).map(stretch);
        let whole = sha256.filter(|_| *size <= HASHED_AT_ONCE);
        for hash in whole.map_or_else(|| Vec::from_iter(stretches), |_| vec![Hash::Sha256(*size)]) {
            let Some(expected) = whole.map_or_else(|| content.hash(&hash), |it| Ok(Some(it)))?
            else {
                return holds();
            };
            match self.ends.destination.custody(Call::Hash(route.clone(), held.stamp, hash)) {
                Ok(Reply::Hash(found)) if found == expected => {}
                Err(error) if error.kind() == io::ErrorKind::Unsupported => return holds(),
                other => return other.map(|_| false),
            }
        }
        Ok(true)
    }
}

/// `None` for anything but a file.
fn sha256(body: &Body) -> io::Result<Option<[u8; 32]>> {
    let Body::File { size, content, .. } = body else { return Ok(None) };
    let (hash, content): (_, &dyn Content) = (Hash::Sha256(*size), &**content);
    // It cannot be taken in parts, and another host's reply to a longer call would be given up on.
    let remote = if *size <= 4 * HASHED_AT_ONCE { content.hash(&hash)? } else { None };
    remote.map_or_else(|| hash.of(content), Ok).map(Some)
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
