//! Which metadata is mirrored: what the destination can hold, less what the operator leaves out.

use std::io;

use rustix::io::Errno;

use super::xattr::{ACLS, CAPABILITY, LABEL, is_security_xattr, is_user_xattr};
use super::{Attributes, Destination, Kind, Route, Rules, Stamp};

const SETUID_AND_SETGID: u32 = 0o6000;

/// What a [`Destination`](super::Destination) can hold. The default is a plain file system that
/// takes no `security.*` xattrs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// Names that differ only in case, or in how a letter is composed. Without this it is refused.
    pub distinct_names: bool,
    /// Several names for one file.
    pub hard_links: bool,
    /// Any user and group.
    pub owners: bool,
    /// `user.*` xattrs.
    pub user_xattrs: bool,
    /// POSIX ACLs.
    pub acls: bool,
    /// `security.capability`. This and the next two are left out where they cannot be held.
    pub capabilities: bool,
    /// SELinux labels, as a volume keeps them for its clients.
    pub labels: bool,
    /// Other `security.*` xattrs, such as Samba's ACLs.
    pub security_xattrs: bool,
}

impl Default for Abilities {
    fn default() -> Self {
        Abilities {
            distinct_names: true,
            hard_links: true,
            owners: true,
            user_xattrs: true,
            acls: true,
            capabilities: false,
            labels: false,
            security_xattrs: false,
        }
    }
}

/// What is mirrored of each inode, besides its mode and its mtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scope {
    pub owners: bool,
    pub user_xattrs: bool,
    pub acls: bool,
    pub capabilities: bool,
    pub labels: bool,
    pub security_xattrs: bool,
}

/// That of a state which has none stored.
impl Default for Scope {
    fn default() -> Self {
        Scope::new(true, true, true, Abilities::default())
    }
}

impl Scope {
    pub fn new(owners: bool, xattrs: bool, acls: bool, can: Abilities) -> Self {
        Scope {
            owners,
            user_xattrs: xattrs,
            acls,
            capabilities: xattrs && can.capabilities,
            labels: xattrs && can.labels,
            security_xattrs: xattrs && can.security_xattrs,
        }
    }

    /// What the destination could hold when this was stored, as far as that decides a scope.
    pub fn abilities(self) -> Abilities {
        let Scope { capabilities, labels, security_xattrs, .. } = self;
        Abilities { capabilities, labels, security_xattrs, ..Abilities::default() }
    }

    pub fn without_security_xattrs(self) -> Self {
        Scope { capabilities: false, labels: false, security_xattrs: false, ..self }
    }

    /// Whether files that were mirrored within `old` must be looked at again.
    pub fn outdates(self, old: Scope) -> bool {
        let security = |it: Scope| [it.capabilities, it.labels, it.security_xattrs];
        self.without_security_xattrs() != old.without_security_xattrs()
            || security(self).into_iter().zip(security(old)).any(|(new, old)| new && !old)
    }

    fn has_xattr(self, name: &[u8]) -> bool {
        match name {
            CAPABILITY => self.capabilities,
            LABEL => self.labels,
            _ if is_security_xattr(name) => self.security_xattrs,
            _ if is_user_xattr(name) => self.user_xattrs,
            _ => self.acls || !ACLS.contains(&name),
        }
    }
}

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
