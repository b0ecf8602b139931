//! The names and values with which a brick keeps track of its inodes.

use uuid::Uuid;

use super::gfid::TEXT_BYTES;
use super::{Name, Place};

/// The brick's own folder, in its top directory.
pub const PRIVATE_FOLDER: &[u8] = b".glusterfs";
/// The folder, in the top directory, that holds every block of a sharded file but the first.
pub const SHARD_FOLDER: &[u8] = b".shard";
/// The GFID of [`SHARD_FOLDER`] in every volume.
pub const SHARD_GFID: Uuid = Uuid::from_u128(0xbe31_8638_e8a0_4c6d_977d_7a93_7aa8_4806);

/// The GFID of the folder that `features.trash` moves deleted files to, whatever its name.
#[cfg(feature = "sync")]
pub(crate) const TRASH_GFID: Uuid = Uuid::from_u128(5);

/// The xattr of a brick's top directory that holds the volume's ID.
#[cfg(feature = "sync")]
pub const VOLUME_ID_XATTR: &[u8] = b"trusted.glusterfs.volume-id";
/// The xattr that holds an inode's GFID.
pub const GFID_XATTR: &[u8] = b"trusted.gfid";
/// The prefix of the xattrs that each hold one name of a file; see [`parse_gfid2path`]. Directories
/// have none.
pub const GFID2PATH_PREFIX: &[u8] = b"trusted.gfid2path.";
/// The xattr of a link file, which only points to the brick that has the data.
pub const LINK_TO_XATTR: &[u8] = b"trusted.glusterfs.dht.linkto";

const STICKY: u32 = 0o1000;
#[cfg(feature = "sync")]
const SETGID: u32 = 0o2000;

/// Whether a migration gives a file this mode. A user's own file can have it too.
#[cfg(feature = "sync")]
pub fn is_migration_mode(mode: u32) -> bool {
    is_link_mode(mode) || mode & (STICKY | SETGID) == STICKY | SETGID
}

/// The mode of a file that only points to the brick with the data, or is still being filled.
pub fn is_link_mode(mode: u32) -> bool {
    mode & 0o7777 == STICKY
}

/// Like [`is_link_mode`], with any permission bits.
#[cfg(feature = "sync")]
pub(crate) fn may_be_link_mode(mode: u32) -> bool {
    mode & (STICKY | SETGID) == STICKY
}

/// An inode's handle, from the brick's top: a symbolic link for a directory, else a hard link.
pub fn handle_path(gfid: Uuid) -> String {
    let [first, second, ..] = *gfid.as_bytes();
    format!(".glusterfs/{first:02x}/{second:02x}/{gfid}")
}

/// Reads `<parent GFID>/<name>`.
pub fn parse_gfid2path(value: &[u8]) -> Option<Place<'_>> {
    let (parent, name) = value.split_at_checked(TEXT_BYTES)?;
    let name = Some(Name::new(name.strip_prefix(b"/")?)).filter(Name::is_file_name)?;
    Some(Place { parent: Uuid::try_parse_ascii(parent).ok()?, name })
}

/// Reads the target of a directory's handle: `../../xx/yy/<parent GFID>/<name>`.
pub fn parse_directory_handle(target: &[u8]) -> Option<Place<'_>> {
    parse_gfid2path(target.strip_prefix(b"../../")?.get("xx/yy/".len()..)?)
}

/// The file that a name in [`SHARD_FOLDER`] is a block of, and which: `<GFID>.<number>`.
pub fn parse_shard_name(name: &[u8]) -> Option<(Uuid, u64)> {
    let (gfid, rest) = name.split_at_checked(TEXT_BYTES)?;
    let digits = rest.strip_prefix(b".").filter(|it| it.iter().all(u8::is_ascii_digit))?;
    Some((Uuid::try_parse_ascii(gfid).ok()?, str::from_utf8(digits).ok()?.parse().ok()?))
}

/// The file that a name in [`SHARD_FOLDER`] is a block of.
pub fn sharded_file(name: &[u8]) -> Option<Uuid> {
    parse_shard_name(name).map(|(file, _)| file)
}

/// Whether a name in the top directory is the folder where self-heal puts inodes aside.
pub fn is_heal_folder(name: &[u8]) -> bool {
    let id = name.strip_prefix(b".glusterfs-anonymous-inode-");
    id.is_some_and(|id| Uuid::try_parse_ascii(id).is_ok())
}

/// Whether a name in the top directory is GlusterFS's own, and hidden from clients.
#[cfg(feature = "sync")]
pub fn is_internal(name: &[u8]) -> bool {
    name == PRIVATE_FOLDER || name == SHARD_FOLDER || is_heal_folder(name)
}
