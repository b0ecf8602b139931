//! Finding out what a file system can hold, by trying it on a file in the holding area.
//!
//! Only the calls of a [`Destination`] are used, so it works through any version of `serve`.

use std::io;

use rustix::io::Errno;
use uuid::Uuid;

use crate::mirror::xattr::{ACLS, CAPABILITY, LABEL};
use crate::mirror::{
    Abilities, Area, Attributes, Body, Destination, Empty, Kind, NewInode, Route, Stamp,
    fresh_holding_name,
};

/// An arbitrary user and group ID, to test whether owners and ACLs can be set.
pub(super) const TEST_ID: u32 = 4321;
const MODE: u32 = 0o100600;
/// A `security.capability` value of revision 2 that grants nothing.
const NO_CAPABILITIES: [u8; 20] = *b"\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// `user::rw-, user:TEST_ID:---, group::---, mask::---, other::---`.
pub(super) fn acl() -> Vec<u8> {
    let entries = [(1u16, 6u16, u32::MAX), (2, 0, TEST_ID), (4, 0, !0), (16, 0, !0), (32, 0, !0)];
    let mut bytes = 2u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        bytes.extend([tag.to_le_bytes(), permissions.to_le_bytes()].concat());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

/// `false` if the call was refused. A transient error is returned as an error, since it says
/// nothing about what the file system supports.
fn is_done(result: io::Result<()>) -> io::Result<bool> {
    const TRANSIENT: [Errno; 7] = [
        Errno::IO,
        Errno::NOSPC,
        Errno::DQUOT,
        Errno::NOMEM,
        Errno::NOTCONN,
        Errno::STALE,
        Errno::TIMEDOUT,
    ];
    let Err(error) = result else { return Ok(true) };
    let is_refused = Errno::from_io_error(&error)
        .map_or(error.kind() == io::ErrorKind::PermissionDenied, |it| !TRANSIENT.contains(&it));
    if is_refused { Ok(false) } else { Err(error) }
}

struct TestFile<'a> {
    to: &'a dyn Destination,
    /// The file's name is this and a suffix.
    prefix: Vec<u8>,
    route: Route,
    stamp: Stamp,
    /// The mode that the file really got. A volume can be set to mask modes, and asking for another
    /// would then fail.
    mode: u32,
}

fn named(prefix: &[u8], suffix: &str) -> Route {
    Route::top(Area::Holding).join(&[prefix, suffix.as_bytes()].concat())
}

impl<'a> TestFile<'a> {
    fn begin(to: &'a dyn Destination) -> io::Result<Self> {
        let (prefix, content) = (fresh_holding_name().0.name, Box::new(Empty));
        let body = Body::File { size: 0, version: None, content };
        let new = NewInode { is_unheld: true, ..NewInode::bare(Uuid::new_v4(), MODE, &body) };
        let route = named(&prefix, "-a");
        let stamp = to.make(&route, new)?;
        Ok(TestFile { mode: to.attributes(&route)?.mode, stamp, to, prefix, route })
    }

    /// Whether the file keeps this owner and these xattrs. They are read back, since some file
    /// systems report success and drop them.
    fn keeps(&self, owner: u32, xattrs: &[(&[u8], Vec<u8>)]) -> io::Result<bool> {
        let xattrs = xattrs.iter().map(|(name, value)| (name.to_vec(), value.clone())).collect();
        let wanted =
            Attributes { mode: self.mode, uid: owner, gid: owner, mtime: (1 << 30, 0), xattrs };
        if !is_done(self.to.set_attributes(&self.route, self.stamp, &wanted))? {
            return Ok(false);
        }
        let held = self.to.attributes(&self.route)?;
        Ok((owner == Attributes::ANY_OWNER || (held.uid, held.gid) == (owner, owner))
            && wanted.xattrs.keys().all(|name| held.xattrs.contains_key(name)))
    }

    fn run(&self) -> io::Result<Abilities> {
        let to = self.to;
        // A file system that folds case or normalizes Unicode finds the file under a similar name.
        // Any other reply, even an error, shows that the names are distinct.
        let is_free = |suffix| !matches!(to.look(&named(&self.prefix, suffix)), Ok(Some(_)));
        let mut distinct_names = is_free("-A");
        let mut hard_links = false;
        for (suffix, alike) in [("-\u{e9}", "-e\u{301}"), ("-b", "-B")] {
            let link = named(&self.prefix, suffix);
            if !hard_links && is_done(to.link(&self.route, &link))? {
                (hard_links, distinct_names) = (true, distinct_names && is_free(alike));
                to.remove(&link, Kind::File)?;
            }
        }
        if !distinct_names {
            return Ok(Abilities { distinct_names, ..Abilities::default() });
        }
        let label: (&[u8], _) = (LABEL, b"system_u:object_r:fusefs_t:s0".to_vec());
        let labels = to.properties().keeps_gfids && self.keeps(Attributes::ANY_OWNER, &[label])?;
        let xattrs: [(&[u8], _); 4] = [
            (b"user.bricklog", vec![1]),
            (ACLS[0], acl()),
            (CAPABILITY, NO_CAPABILITIES.into()),
            (b"security.bricklog", vec![1]),
        ];
        // Try everything at once first. Only if that fails is each tried alone.
        let keeps_all = self.keeps(TEST_ID, &xattrs)?;
        let keeps = |at: usize| {
            io::Result::Ok(keeps_all || self.keeps(Attributes::ANY_OWNER, &xattrs[at..=at])?)
        };
        Ok(Abilities {
            distinct_names,
            hard_links,
            labels,
            user_xattrs: keeps(0)?,
            acls: keeps(1)?,
            capabilities: keeps(2)?,
            security_xattrs: keeps(3)?,
            owners: keeps_all || self.keeps(TEST_ID, &[])?,
            quick_moves: true,
        })
    }
}

/// Tests what `to` can store. It must have been claimed.
pub(in crate::backends) fn test_abilities(to: &dyn Destination) -> io::Result<Abilities> {
    let test_file = TestFile::begin(to)?;
    let abilities = test_file.run();
    // A failure here is harmless, since the holding area is cleared at every start.
    to.remove(&test_file.route, Kind::File).ok();
    abilities
}
