//! Bringing one inode's content over.

use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use uuid::Uuid;

use super::metadata::SETUID_AND_SETGID;
use super::model::{HOLDING, Indexed, Transferred};
use super::partial::Partial;
use super::xattr::CAPABILITY;
use super::{
    Area, Body, Destination, Dirent, Inode, Kind, NewInode, Node, Part, Route, Rules, Stamp,
};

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

/// An archived object or a damaged file cannot be read, and a program that runs cannot be written
/// to. But each can be replaced.
fn is_worth_replacing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported
        || matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::TXTBSY))
}

/// For a copy whose content cannot be compared.
fn may_be_right(to: &dyn Destination, route: &Route, Inode { attributes, .. }: &Inode) -> bool {
    let copied = to.attributes(route).ok();
    copied.is_none_or(|it| it.mtime == attributes.mtime && it.xattrs == attributes.xattrs)
}

/// Like [`Destination::rewrite`], but an error that has kept only the metadata from following is
/// returned apart. The retry then need not read the content again.
fn rewrite_content_first(
    to: &dyn Destination,
    (route, stamp): (&Route, Stamp),
    from: &mut Inode,
    within: &[Range<u64>],
) -> io::Result<Option<io::Error>> {
    let mut unchanged = to.attributes(route)?;
    // Neither of these may outlive a change to the content.
    unchanged.xattrs.remove(CAPABILITY);
    unchanged.mode &= !SETUID_AND_SETGID;
    let wanted = std::mem::replace(&mut from.attributes, unchanged);
    let rewritten = to.rewrite(route, stamp, from, within);
    from.attributes = wanted;
    rewritten.map(|()| to.set_attributes(route, stamp, &from.attributes).err())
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
        let is_long = can_rewrite && inode.body.size() > rules.tuning.long_copy_bytes;
        let Some(copy @ (route, _)) = &self.copy else {
            return if is_long {
                self.make_long(to, inode, rules)
            } else {
                self.make(to, inode, rules)
            };
        };
        inode.attributes = rules.with_kept_xattrs(to, route, &inode.attributes)?;
        let must_stay = self.has_several_names
            || rules.destination.keeps_gfids
            || inode.body.parts().is_some()
            || route.area == Area::Holding;
        let updated = match can_rewrite {
            true if must_stay => return self.rewrite(to, copy, inode, is_long),
            true if inode.body.size() > rules.tuning.in_place_bytes => {
                match is_long.then(|| self.rewrite_clone(to, copy, inode, rules)) {
                    None | Some(Ok(None)) => self.rewrite(to, copy, inode, is_long).map(Some),
                    // A clone has the copy's damage too.
                    Some(Err(error)) if is_worth_replacing(&error) => {
                        Partial::of(to, self.node.gfid).discard()?;
                        Err(error)
                    }
                    Some(cloned) => cloned,
                }
            }
            _ => self.keep_if_equal(to, copy, inode, rules),
        };
        match updated {
            Ok(Some(done)) => Ok(done),
            Err(error) if !is_worth_replacing(&error) => Err(error),
            // A checkpoint may rest on the copy, so one that lacks metadata must not replace it.
            Err(_) if may_be_right(to, route, inode) => self.make_whole(to, inode),
            Ok(None) | Err(_) => self.make(to, inode, rules),
        }
    }

    fn rewrite(
        &self,
        to: &dyn Destination,
        (route, stamp): &(Route, Stamp),
        inode: &mut Inode,
        is_long: bool,
    ) -> io::Result<Transferred> {
        let within = self.ranges_in_doubt(&inode.body);
        let attributes_error = match is_long {
            true => rewrite_content_first(to, (route, *stamp), inode, &within)?,
            false => to.rewrite(route, *stamp, inode, &within).map(|()| None)?,
        };
        Ok(Transferred { attributes_error, ..self.done(&inode.body, *stamp, None) })
    }

    /// Makes the changes in a clone of the copy. `None` if the destination cannot make one.
    fn rewrite_clone(
        &self,
        to: &dyn Destination,
        copy @ (route, stamp): &(Route, Stamp),
        inode: &mut Inode,
        rules: &Rules,
    ) -> io::Result<Option<Transferred>> {
        let partial = Partial::of(to, self.node.gfid);
        let clone = match partial.find()? {
            None => to.clone_file(route, *stamp, &partial.route)?,
            found => found,
        };
        let Some(clone) = clone else { return Ok(None) };
        // After a heal or a rebalance nothing differs, and the copy keeps its inode.
        if to.attributes(route)?.mtime == inode.attributes.mtime
            && let Some(kept) = self.keep_if_equal(to, copy, inode, rules)?
        {
            return partial.discard().map(|()| Some(kept));
        }
        self.fill(partial, clone, inode).map(Some)
    }

    /// Makes a first copy in such a way that it can go on after it has broken off.
    fn make_long(
        &self,
        to: &dyn Destination,
        inode: &mut Inode,
        rules: &Rules,
    ) -> io::Result<Transferred> {
        let partial = Partial::of(to, self.node.gfid);
        let stamp = match partial.find()? {
            Some(stamp) => stamp,
            // The destination may have the GFID elsewhere, and an empty file would empty that too.
            None if rules.destination.keeps_gfids && !self.is_unheld => {
                return self.make(to, inode, rules);
            }
            None => partial.make_empty(inode.attributes.mode, self.is_unheld)?,
        };
        self.fill(partial, stamp, inode)
    }

    fn fill(
        &self,
        partial: Partial<'_>,
        stamp: Stamp,
        from: &mut Inode,
    ) -> io::Result<Transferred> {
        let whole = 0..from.body.size();
        let filled = rewrite_content_first(
            partial.to,
            (&partial.route, stamp),
            from,
            std::slice::from_ref(&whole),
        );
        if let Err(error) = &filled
            && matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
        {
            // Smaller files need the room.
            partial.discard().ok();
        }
        let attributes_error = filled?;
        Ok(Transferred { attributes_error, ..self.done(&from.body, stamp, Some(partial.name)) })
    }

    /// Sets only the metadata of the copy, if its content is right.
    fn keep_if_equal(
        &self,
        to: &dyn Destination,
        (route, stamp): &(Route, Stamp),
        Inode { attributes, body }: &Inode,
        rules: &Rules,
    ) -> io::Result<Option<Transferred>> {
        // A FIFO and a socket are both empty, but no chmod can turn one into the other.
        let is_same_type = self.node.kind != Kind::Special
            || to.attributes(route)?.mode >> 12 == attributes.mode >> 12;
        if !is_same_type || !to.holds(route, *stamp, body)? {
            return Ok(None);
        }
        // In an object store this would write the object anew at its name, which may have changed
        // hands during a long copy. A round sets its metadata instead.
        let set =
            (!rules.destination.copies_links).then(|| to.set_attributes(route, *stamp, attributes));
        let attributes_error = set.and_then(Result::err);
        Ok(Some(Transferred { attributes_error, ..self.done(body, *stamp, None) }))
    }

    fn bare<'a>(&'a self, mode: u32, body: &'a Body) -> NewInode<'a> {
        let (basis, is_unheld) = (self.copy.as_ref(), self.is_unheld);
        NewInode { basis, is_unheld, ..NewInode::bare(self.node.gfid, mode, body) }
    }

    /// Makes a new copy with all of its metadata, or none.
    fn make_whole(
        &self,
        to: &dyn Destination,
        Inode { attributes, body }: &Inode,
    ) -> io::Result<Transferred> {
        let (name, route) = self.free.clone().unwrap_or_else(fresh_holding_name);
        let new = NewInode { attributes: Some(attributes), ..self.bare(attributes.mode, body) };
        Ok(self.done(body, to.make(&route, new)?, Some(name)))
    }

    /// Makes a new copy, even if its metadata is refused.
    fn make(
        &self,
        to: &dyn Destination,
        Inode { attributes, body }: &Inode,
        rules: &Rules,
    ) -> io::Result<Transferred> {
        let (name, route) = self.free.clone().unwrap_or_else(fresh_holding_name);
        let new = self.bare(attributes.mode, body);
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
