//! Which metadata is mirrored: what the destination can hold, less what the operator leaves out.

use super::xattr::{ACLS, CAPABILITY, LABEL, is_security_xattr, is_user_xattr};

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
    /// Moving a directory in one step. Without this, a large one is moved on a thread of its own,
    /// while calls go on elsewhere in the tree, `sync` and the move of one other directory among them.
    pub quick_moves: bool,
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
            quick_moves: true,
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

    pub(super) fn has_xattr(self, name: &[u8]) -> bool {
        match name {
            CAPABILITY => self.capabilities,
            LABEL => self.labels,
            _ if is_security_xattr(name) => self.security_xattrs,
            _ if is_user_xattr(name) => self.user_xattrs,
            _ => self.acls || !ACLS.contains(&name),
        }
    }
}
