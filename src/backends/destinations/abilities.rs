//! Finding out what a file system can hold, by trying it on a file in the holding area.
//!
//! Only the calls of a [`Destination`] are used, so it works through any version of `serve`.

use std::io;

use rustix::io::Errno;
use uuid::Uuid;

use crate::mirror::xattr::{ACLS, CAPABILITY, LABEL};
use crate::mirror::{
    Abilities, Area, Attributes, Body, Content, Destination, Kind, NewInode, Route, Stamp,
    fresh_holding_name,
};

/// Nobody in particular.
const STRANGER: u32 = 4321;
const MODE: u32 = 0o100600;
/// Revision 2, with no capability in it.
const NO_CAPABILITIES: [u8; 20] = *b"\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

struct Empty;

impl Content for Empty {
    fn next_data(&self, _: u64) -> io::Result<Option<std::ops::Range<u64>>> {
        Ok(None)
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
        Ok(0)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}

/// `user::rw-, user:STRANGER:---, group::---, mask::---, other::---`.
fn acl() -> Vec<u8> {
    let entries = [(1u16, 6u16, u32::MAX), (2, 0, STRANGER), (4, 0, !0), (16, 0, !0), (32, 0, !0)];
    let mut bytes = 2u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        bytes.extend([tag.to_le_bytes(), permissions.to_le_bytes()].concat());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

/// `false` if it was refused. An error that may pass says nothing about what can be held.
fn is_done(result: io::Result<()>) -> io::Result<bool> {
    const PASSING: [Errno; 7] = [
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
        .map_or(error.kind() == io::ErrorKind::PermissionDenied, |it| !PASSING.contains(&it));
    if is_refused { Ok(false) } else { Err(error) }
}

struct Trial<'a> {
    to: &'a dyn Destination,
    /// The file's name is this and a suffix.
    prefix: Vec<u8>,
    route: Route,
    stamp: Stamp,
    /// The one that it was given, since a volume can be set to refuse others.
    mode: u32,
}

fn named(prefix: &[u8], suffix: &str) -> Route {
    Route::top(Area::Holding).join(&[prefix, suffix.as_bytes()].concat())
}

impl<'a> Trial<'a> {
    fn begin(to: &'a dyn Destination) -> io::Result<Self> {
        let (prefix, content) = (fresh_holding_name().0.name, Box::new(Empty));
        let body = Body::File { size: 0, version: None, content };
        let new = NewInode { is_unheld: true, ..NewInode::bare(Uuid::new_v4(), MODE, &body) };
        let route = named(&prefix, "-a");
        let stamp = to.make(&route, new)?;
        Ok(Trial { mode: to.attributes(&route)?.mode, stamp, to, prefix, route })
    }

    /// Some file systems accept what they then drop, so it is read back.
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
        // Any answer but the file itself shows that the two names are not one.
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
        // One round trip serves where all is well.
        let keeps_all = self.keeps(STRANGER, &xattrs)?;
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
            owners: keeps_all || self.keeps(STRANGER, &[])?,
        })
    }
}

/// `to` must be claimed.
pub(in crate::backends) fn try_out(to: &dyn Destination) -> io::Result<Abilities> {
    let trial = Trial::begin(to)?;
    let abilities = trial.run();
    // What is left in holding is cleared at every start.
    to.remove(&trial.route, Kind::File).ok();
    abilities
}
