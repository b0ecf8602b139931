//! Applying the scope to an inode's metadata, and explaining what a destination refuses of it.

use std::io;

use rustix::io::Errno;

use super::destination::Destination;
use super::model::{Attributes, Kind, Route, Stamp};
use super::rules::Rules;
use super::scope::Abilities;
use super::xattr::{CAPABILITY, LABEL, is_security_xattr};

pub(crate) const SETUID_AND_SETGID: u32 = 0o6000;

impl Rules {
    /// Takes out of an inode's attributes what is not mirrored.
    pub(super) fn limit_to_scope(&self, kind: Kind, attributes: &mut Attributes) {
        attributes.xattrs.retain(|name, _| {
            let is_in_scope = self.scope.has_xattr(name);
            // A label belongs in no tree but a volume.
            let is_wanted =
                self.scope.user_xattrs && (name != LABEL || self.destination.keeps_gfids);
            if !is_in_scope && is_wanted && is_security_xattr(name) {
                self.warnings.once(
                    "the destination does not take all security.* xattrs; those that it refuses \
                     are neither mirrored nor verified",
                );
            }
            is_in_scope
        });
        if !self.scope.owners {
            // An object has no owner of its own to keep.
            let id = if self.destination.copies_links { 0 } else { Attributes::ANY_OWNER };
            (attributes.uid, attributes.gid) = (id, id);
            // Or a user's program would run as whoever owns the mirror.
            if kind != Kind::Directory {
                attributes.mode &= !SETUID_AND_SETGID;
            }
        }
    }

    /// `attributes`, and those `security.*` xattrs of the copy at `route` that nothing is known
    /// against: the source does not tell of them, or the destination would not let them be changed.
    /// A capability is left out, since it must not outlive a change to its file.
    pub(super) fn with_kept_xattrs(
        &self,
        to: &dyn Destination,
        route: &Route,
        attributes: &Attributes,
    ) -> io::Result<Attributes> {
        let (mut all, knows) = (attributes.clone(), self.knows_security_xattrs);
        let is_tried = self.abilities != Abilities::default();
        if is_tried && self.scope.user_xattrs && !(knows && self.scope.security_xattrs) {
            for (name, value) in to.attributes(route)?.xattrs {
                if is_security_xattr(&name)
                    && name != CAPABILITY
                    && !(knows && self.scope.has_xattr(&name))
                {
                    all.xattrs.entry(name).or_insert(value);
                }
            }
        }
        Ok(all)
    }

    /// Sets the metadata of a copy that was there before.
    pub(super) fn set_attributes(
        &self,
        to: &dyn Destination,
        (route, stamp): (&Route, Stamp),
        attributes: &Attributes,
    ) -> io::Result<()> {
        to.set_attributes(route, stamp, &self.with_kept_xattrs(to, route, attributes)?)
    }

    /// What the destination lacks of what is to be mirrored: the errors that it gives for that, and
    /// the way out.
    fn shortcomings(&self) -> impl Iterator<Item = (&'static [Errno], &'static str)> {
        const UNKNOWN: &[Errno] = &[Errno::OPNOTSUPP, Errno::NOSYS, Errno::ROFS];
        const DENIED: &[Errno] =
            &[Errno::OPNOTSUPP, Errno::NOSYS, Errno::ROFS, Errno::PERM, Errno::INVAL, Errno::MLINK];
        let (scope, can) = (self.scope, self.abilities);
        let owners = match self.destination.keeps_gfids {
            true => {
                "the destination takes no owners: if it has server.root-squash or all-squash on, \
                 use gluster+ssh://, and otherwise give --no-owner"
            }
            false => "the destination takes no owners: give --no-owner to leave them out",
        };
        let xattrs = "the destination takes no xattrs: give --no-xattrs to leave them out";
        let acls = "the destination takes no ACLs: give --no-acls to leave them out";
        let links = "the destination takes no hard links, which files with several names and some \
                     renames need: use another file system";
        let all = [
            (scope.user_xattrs && !can.user_xattrs, UNKNOWN, xattrs),
            (scope.acls && !can.acls, UNKNOWN, acls),
            (scope.owners && !can.owners, DENIED, owners),
            (!can.hard_links, DENIED, links),
        ];
        all.into_iter().filter(|(lacks, ..)| *lacks).map(|(_, errors, advice)| (errors, advice))
    }

    pub fn warn_of_shortcomings(&self) {
        self.shortcomings().for_each(|(_, advice)| self.warnings.once(advice));
    }

    /// An item's error, with any way out. `is_full` says whether the destination is.
    pub(super) fn explain(&self, error: &io::Error, is_full: bool) -> String {
        let (errno, mut parts) = (Errno::from_io_error(error), vec![error.to_string()]);
        for (errors, advice) in self.shortcomings() {
            parts.extend(errno.filter(|errno| errors.contains(errno)).map(|_| advice.into()));
        }
        if errno == Some(Errno::NOSPC) && !is_full {
            parts.push(
                "the destination is not full, so the file or its xattrs are too large for it; \
                 --no-xattrs leaves those out"
                    .into(),
            );
        }
        parts.join("; ")
    }
}
