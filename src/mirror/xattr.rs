//! The names of the xattrs that can be mirrored.

pub(crate) const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];
/// The kernel removes it whenever the file is written to or given another owner.
pub(crate) const CAPABILITY: &[u8] = b"security.capability";
/// The SELinux label that a volume's clients see.
pub(crate) const LABEL: &[u8] = b"security.selinux";

pub(crate) fn is_user_xattr(name: &[u8]) -> bool {
    name.starts_with(b"user.")
}

pub(crate) fn is_security_xattr(name: &[u8]) -> bool {
    name.starts_with(b"security.")
}

/// Whether a file system's own xattr of this name is mirrored. Each host's security modules put
/// labels and seals on files for themselves, which mean nothing on another.
pub(crate) fn is_mirrored_xattr(name: &[u8]) -> bool {
    let is_hosts_own =
        name == LABEL || name == b"security.evm" || name.starts_with(b"security.SMACK");
    is_user_xattr(name) || ACLS.contains(&name) || (is_security_xattr(name) && !is_hosts_own)
}
