//! Bringing one inode's content over.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::io::Errno;
use uuid::Uuid;

use super::model::{HOLDING, Indexed, Transferred};
use super::{
    Area, Body, Content, Counters, Destination, Dirent, Ends, Inode, Kind, NewInode, Node, Part,
    Route, Rules, Stamp, raced,
};
use crate::engine::Stop;

/// A file above this is not copied a second time to learn whether its metadata was the trouble.
const CHEAP_COPY_BYTES: u64 = 1 << 20;

/// One inode whose content is to be made equal.
pub(super) struct Transfer {
    pub node: Node,
    /// Where the mirror has a copy of it.
    pub copy: Option<(Route, Stamp)>,
    /// A name of its own at which a new copy can be made. Without one, that is made in holding.
    pub free: Option<(Dirent, Route)>,
    /// Then it is written in place, since its names could not all be replaced in one step.
    pub has_several_names: bool,
    /// As [`NewInode::is_unheld`].
    pub is_unheld: bool,
    /// The parts that that copy is known to have.
    pub parts: Vec<Part>,
}

/// A name in holding that nothing else has.
pub(crate) fn fresh_holding_name() -> (Dirent, Route) {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| Uuid::new_v4().as_u64_pair().1);
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let name = format!("{:016x}{:012x}", *PROCESS, COUNT.fetch_add(1, Ordering::Relaxed));
    let dirent = Dirent::new(HOLDING, name);
    let route = Route::top(Area::Holding).join(&dirent.name);
    (dirent, route)
}

/// Opens an inode other than a directory, such that a stop interrupts its reading.
pub(super) fn open(ends: &Ends, rules: &Rules, node: Node, stop: &Stop) -> io::Result<Inode> {
    if stop.is_requested() {
        return Err(io::Error::other("stopped"));
    }
    let inode = ends.source.open(node, &|_| None)?;
    let Inode { mut attributes, body } =
        inode.ok_or_else(|| raced("it left the source meanwhile"))?;
    rules.limit_to_scope(node.kind, &mut attributes);
    let Body::File { size, version, content } = body else { return Ok(Inode { attributes, body }) };
    let content =
        Box::new(Stoppable { content, stop: stop.clone(), counters: rules.counters.clone() });
    Ok(Inode { attributes, body: Body::File { size, version, content } })
}

struct Stoppable {
    content: Box<dyn Content>,
    stop: Stop,
    counters: Arc<Counters>,
}

impl Content for Stoppable {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        self.content.next_data(from)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.stop.is_requested() {
            return Err(io::Error::other("stopped"));
        }
        self.content.read_at(buffer, offset).inspect(|&read| self.counters.bytes.add(read as u64))
    }

    fn confirm(&self) -> io::Result<()> {
        self.content.confirm()
    }

    fn parts(&self) -> Option<&[Part]> {
        self.content.parts()
    }
}

impl Transfer {
    /// All of a file but the parts that are as they were when they were copied.
    fn ranges_in_doubt(&self, body: &Body) -> Vec<Range<u64>> {
        let is_kept = |part: &&Part| {
            let at = self.parts.binary_search_by_key(&part.range.start, |old| old.range.start);
            at.is_ok_and(|at| self.parts[at] == **part)
        };
        let (mut ranges, mut start) = (Vec::new(), 0);
        for kept in body.parts().into_iter().flatten().filter(is_kept) {
            ranges.push(start..kept.range.start);
            start = kept.range.end;
        }
        ranges.push(start..body.size());
        ranges.retain(|range| !range.is_empty());
        ranges
    }

    pub fn run(
        &self,
        to: &dyn Destination,
        inode: &mut Inode,
        rules: &Rules,
    ) -> io::Result<Transferred> {
        if let Some((route, _)) = &self.copy {
            inode.attributes = rules.with_kept_xattrs(to, route, &inode.attributes)?;
        }
        let inode @ Inode { attributes, body } = &*inode;
        let record = |stamp| Indexed { kind: self.node.kind, stamp, version: body.version() };
        let parts = || body.parts().unwrap_or_default().to_vec();
        if let Some((route, stamp)) = &self.copy {
            let kept = |error| Transferred {
                record: record(*stamp),
                parts: parts(),
                new_name: None,
                attributes_error: error,
            };
            let is_in_place = self.has_several_names
                || rules.destination.keeps_gfids
                || body.parts().is_some()
                || body.size() > rules.tuning.in_place_bytes;
            if self.node.kind == Kind::File && is_in_place && !rules.destination.copies_links {
                return to
                    .rewrite(route, *stamp, inode, &self.ranges_in_doubt(body))
                    .map(|()| kept(None));
            }
            // A FIFO and a socket are both empty, but no chmod can turn one into the other.
            let is_same_type = self.node.kind != Kind::Special
                || to.attributes(route)?.mode >> 12 == attributes.mode >> 12;
            // An archived object or a damaged file cannot be read, but it can be replaced.
            let holds = || match to.holds(route, *stamp, body) {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(false),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => Ok(false),
                answer => answer,
            };
            if is_same_type && holds()? {
                // In an object store this would write the object anew at its name, which may
                // have changed hands during a long copy. A round sets its metadata instead.
                let set = (!rules.destination.copies_links)
                    .then(|| to.set_attributes(route, *stamp, attributes));
                return Ok(kept(set.and_then(Result::err)));
            }
        }
        let (name, route) = self.free.clone().unwrap_or_else(fresh_holding_name);
        let new = NewInode {
            basis: self.copy.as_ref(),
            is_unheld: self.is_unheld,
            ..NewInode::bare(self.node.gfid, attributes.mode, body)
        };
        // A copy that lacks some metadata is worth more than none.
        let content_first = |new| {
            let stamp = to.make(&route, new)?;
            io::Result::Ok((stamp, to.set_attributes(&route, stamp, attributes).err()))
        };
        let is_costly = body.size() > CHEAP_COPY_BYTES;
        // ENOSPC for an xattr that is too large cannot be told from ENOSPC for the content.
        let may_be_refused = !attributes.xattrs.is_empty() || !rules.abilities.owners;
        let (stamp, attributes_error) = if is_costly
            && may_be_refused
            && !rules.destination.copies_links
        {
            content_first(new)?
        } else {
            match to.make(&route, NewInode { attributes: Some(attributes), ..new }) {
                Ok(stamp) => (stamp, None),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::StorageFull && is_costly => {
                    return Err(error);
                }
                Err(_) => content_first(NewInode { is_unheld: false, ..new })?,
            }
        };
        Ok(Transferred {
            record: record(stamp),
            parts: parts(),
            new_name: Some(name),
            attributes_error,
        })
    }
}
