//! Bringing one inode's content over.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::io::Errno;
use uuid::Uuid;

use super::model::{HOLDING, Indexed, Transferred};
use super::partial::Partial;
use super::{
    Area, Body, Content, Counters, Destination, Dirent, Inode, Kind, NewInode, Node, Part, Route,
    Rules, Stamp, raced,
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

/// Opens an inode other than a directory with `original`, such that a stop interrupts its reading.
pub(super) fn open(
    rules: &Rules,
    kind: Kind,
    stop: &Stop,
    original: impl FnOnce() -> io::Result<Option<Inode>>,
) -> io::Result<Inode> {
    if stop.is_requested() {
        return Err(io::Error::other("stopped"));
    }
    let Inode { mut attributes, body } =
        original()?.ok_or_else(|| raced("it left the source meanwhile"))?;
    rules.limit_to_scope(kind, &mut attributes);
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

    fn done(&self, body: &Body, stamp: Stamp, new_name: Option<Dirent>) -> Transferred {
        let record = Indexed { kind: self.node.kind, stamp, version: body.version() };
        let parts = body.parts().unwrap_or_default().to_vec();
        Transferred { record, parts, new_name, attributes_error: None }
    }

    pub fn run(
        &self,
        to: &dyn Destination,
        inode: &mut Inode,
        rules: &Rules,
    ) -> io::Result<Transferred> {
        let can_rewrite = self.node.kind == Kind::File && !rules.destination.copies_links;
        let (size, partial) = (inode.body.size(), || Partial::of(to, self.node.gfid));
        let is_long = can_rewrite && size > rules.tuning.long_copy_bytes;
        let Some((route, stamp)) = &self.copy else {
            let stamp = is_long.then(|| self.begin_new(&partial(), inode, rules)).transpose()?;
            return match stamp.flatten() {
                Some(stamp) => self.fill(partial(), stamp, inode),
                None => self.make(to, inode, rules),
            };
        };
        inode.attributes = rules.with_kept_xattrs(to, route, &inode.attributes)?;
        let must_stay = self.has_several_names
            || rules.destination.keeps_gfids
            || inode.body.parts().is_some()
            || route.area == Area::Holding;
        if !can_rewrite || !(must_stay || size > rules.tuning.in_place_bytes) {
            return match self.keep_if_equal(to, inode, rules)? {
                Some(kept) => Ok(kept),
                None => self.make(to, inode, rules),
            };
        }
        if is_long && !must_stay {
            let (partial, found) = (partial(), partial().find()?);
            let clone = || to.clone_file(route, *stamp, &partial.route);
            if let Some(clone) = found.map_or_else(clone, |found| Ok(Some(found)))? {
                // After a heal or a rebalance nothing differs, and the copy keeps its inode.
                if to.attributes(route)?.mtime == inode.attributes.mtime
                    && let Some(kept) = self.keep_if_equal(to, inode, rules)?
                {
                    return partial.remove().map(|()| kept);
                }
                return self.fill(partial, clone, inode);
            }
        }
        to.rewrite(route, *stamp, inode, &self.ranges_in_doubt(&inode.body))?;
        Ok(self.done(&inode.body, *stamp, None))
    }

    /// The partial copy of a file that the index lacks. `None` if the destination may have its GFID
    /// elsewhere: making that an empty file would empty the other too.
    fn begin_new(
        &self,
        partial: &Partial<'_>,
        inode: &Inode,
        rules: &Rules,
    ) -> io::Result<Option<Stamp>> {
        match partial.find()? {
            None if self.is_unheld || !rules.destination.keeps_gfids => {
                partial.make_empty(inode.attributes.mode, self.is_unheld).map(Some)
            }
            found => Ok(found),
        }
    }

    fn fill(
        &self,
        partial: Partial<'_>,
        stamp: Stamp,
        from: &mut Inode,
    ) -> io::Result<Transferred> {
        let attributes_error = partial.fill(stamp, from)?.err();
        Ok(Transferred { attributes_error, ..self.done(&from.body, stamp, Some(partial.name)) })
    }

    /// Sets only the metadata of the copy, if its content is right.
    fn keep_if_equal(
        &self,
        to: &dyn Destination,
        Inode { attributes, body }: &Inode,
        rules: &Rules,
    ) -> io::Result<Option<Transferred>> {
        let Some((route, stamp)) = &self.copy else { return Ok(None) };
        // A FIFO and a socket are both empty, but no chmod can turn one into the other.
        let is_same_type = self.node.kind != Kind::Special
            || to.attributes(route)?.mode >> 12 == attributes.mode >> 12;
        // An archived object or a damaged file cannot be read, but it can be replaced.
        let holds = || match to.holds(route, *stamp, body) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(false),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => Ok(false),
            answer => answer,
        };
        if !is_same_type || !holds()? {
            return Ok(None);
        }
        // In an object store this would write the object anew at its name, which may have changed
        // hands during a long copy. A round sets its metadata instead.
        let set =
            (!rules.destination.copies_links).then(|| to.set_attributes(route, *stamp, attributes));
        let attributes_error = set.and_then(Result::err);
        Ok(Some(Transferred { attributes_error, ..self.done(body, *stamp, None) }))
    }

    /// Makes a new copy in one call.
    fn make(
        &self,
        to: &dyn Destination,
        Inode { attributes, body }: &Inode,
        rules: &Rules,
    ) -> io::Result<Transferred> {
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
        Ok(Transferred { attributes_error, ..self.done(body, stamp, Some(name)) })
    }
}
