//! A prefix in an S3 bucket as a destination. `docs/s3.md` describes what is stored.
//!
//! Every write is durable once it is answered. Each upload gets a random stamp, which is stored in
//! its metadata and kept by copies, so two objects with one stamp have the same content.

mod claim;
mod client;
mod credentials;
mod free_names;
mod keys;
mod metadata;
mod minio;
mod moves;
mod objects;
mod replies;
mod server;
mod transport;

use std::io::{self, ErrorKind};
use std::ops::{ControlFlow, Range};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::FileType;
use rustix::io::Errno;
use uuid::Uuid;

use client::S3Client;
use free_names::FreeNames;
use metadata::{Metadata, Xattrs, parse_xattrs, xattrs_text};
use moves::{RECORDS, RefusedKeys};
use objects::Object;

use crate::backends::BucketPath;
use crate::backends::posix::kind_of;
use crate::mirror::xattr::is_mirrored_xattr;
use crate::mirror::{
    Abilities, Area, Attributes, Body, Destination, Held, Inode, Kind, NewInode, Owner, Properties,
    Route, Stamp, Tenancy, custody, raced,
};

/// S3 allows 2 KB of metadata in all.
const INLINE_XATTR_BYTES: usize = 1536;
/// The object that holds the top directory's metadata.
const TOP: &str = "top";

/// Objects at their files' paths, under a prefix that also has a `.bricklog/` of its own.
pub struct S3Destination {
    client: S3Client,
    /// For messages.
    name: String,
    /// Empty, or ending with a slash.
    prefix: String,
    is_claimed: AtomicBool,
    /// When a recovery point was last recorded.
    recorded_at: Mutex<Option<std::time::Instant>>,
    /// Whether it is claimed, and no move has broken off.
    is_writable: AtomicBool,
    /// Each is locked while a move has that one of the [`RECORDS`].
    moves: [Mutex<()>; RECORDS.len()],
    refused_keys: RefusedKeys,
    free_names: FreeNames,
}

impl Object {
    /// An object that another tool wrote has no stored stamp. It gets one from its ETag and key,
    /// which changes when that tool changes the object.
    fn stamp(&self) -> Stamp {
        let hash = || blake3::hash(format!("{} {}", self.etag, self.key).as_bytes());
        let derived =
            || Stamp(u128::from_be_bytes(std::array::from_fn(|at| hash().as_bytes()[at])));
        self.metadata.stamp.unwrap_or_else(derived)
    }

    fn stamped(&self) -> Metadata {
        Metadata { stamp: Some(self.stamp()), ..self.metadata.clone() }
    }
}

impl S3Destination {
    /// Reads the endpoint and the region from the `AWS_*` variables, and finds credentials there,
    /// in a profile or from a role. It does not yet speak to the S3 server.
    pub fn open(path: &BucketPath) -> io::Result<Self> {
        let name = path.to_string();
        let client = S3Client::from_environment(path.bucket(), keys::inside(path.prefix()));
        Ok(S3Destination {
            client: client.map_err(|error| io::Error::other(format!("{name}: {error}")))?,
            name,
            prefix: keys::inside(path.prefix()),
            is_claimed: false.into(),
            recorded_at: Mutex::default(),
            is_writable: false.into(),
            moves: Default::default(),
            refused_keys: RefusedKeys::default(),
            free_names: FreeNames::default(),
        })
    }

    fn own_key(&self, name: &str) -> String {
        format!("{}{}/{name}", self.prefix, crate::mirror::OWN_FOLDER)
    }

    fn key(&self, route: &Route, kind: Kind) -> io::Result<String> {
        Ok(keys::stem(&self.prefix, route)? + keys::suffix(kind))
    }

    fn require_writable(&self) -> io::Result<()> {
        if self.is_writable.load(Ordering::SeqCst) { Ok(()) } else { Err(Errno::ROFS.into()) }
    }

    /// The object at `route`. A directory that another tool has filled may have no object of its
    /// own, and is then found by the keys under it.
    fn find(&self, route: &Route) -> io::Result<Option<(Kind, Object)>> {
        let implied = |key| Object { key, ..Object::default() };
        if route.path.is_empty() {
            let key = self.own_key(TOP);
            return Ok(Some((Kind::Directory, self.client.head(&key)?.unwrap_or(implied(key)))));
        }
        let keys = [Kind::File, Kind::Directory, Kind::Symlink].map(|it| (it, self.key(route, it)));
        if self.free_names.has(route) {
            return Ok(None);
        }
        for (kind, key) in keys {
            if let Some(object) = self.client.head(&key?)? {
                let is_special = kind == Kind::File
                    && object.metadata.mode >> 12 != 0
                    && kind_of(object.metadata.mode) == Kind::Special;
                return Ok(Some((if is_special { Kind::Special } else { kind }, object)));
            }
        }
        let key = self.key(route, Kind::Directory)?;
        let found = self.client.has_keys_under(&key)?.then(|| (Kind::Directory, implied(key)));
        self.free_names.note(route, found.is_none());
        Ok(found)
    }

    fn open_object(&self, route: &Route, expected: Option<Stamp>) -> io::Result<(Kind, Object)> {
        let (kind, object) = self.find(route)?.ok_or(Errno::NOENT)?;
        if expected.is_some_and(|stamp| stamp != object.stamp()) {
            return Err(raced("the mirror has something else there"));
        }
        Ok((kind, object))
    }

    /// Call before writing to `route`: notes the name as taken, and returns what is there now. The
    /// holding area is not checked, since no name in it is used twice.
    fn take(&self, route: &Route) -> io::Result<Option<(Kind, Object)>> {
        self.require_writable()?;
        let occupant = if route.area == Area::Holding { None } else { self.find(route)? };
        self.free_names.note(route, false);
        Ok(occupant)
    }

    fn require_parent(&self, route: &Route) -> io::Result<()> {
        let end = memchr::memrchr(b'/', &route.path).unwrap_or(0);
        match self.open_object(&Route { area: route.area, path: route.path[..end].into() }, None)? {
            (Kind::Directory, _) => Ok(()),
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    /// Also stores what is too long for a header, in an object that is named by its hash.
    fn with_attributes(&self, old: Metadata, attributes: &Attributes) -> io::Result<Metadata> {
        let &Attributes { mode, uid, gid, mtime, ref xattrs } = attributes;
        if !xattrs.keys().all(|name| is_mirrored_xattr(name)) {
            return Err(Errno::PERM.into());
        }
        let mut xattrs = xattrs_text(xattrs);
        if xattrs.len() > INLINE_XATTR_BYTES {
            let hash = blake3::hash(xattrs.as_bytes());
            let key = self.own_key(&format!("xattrs/{hash}"));
            if self.client.get_text(&key)?.as_ref() != Some(&xattrs) {
                self.client.put(&key, None, xattrs.as_bytes())?;
            }
            xattrs = format!("@{hash}");
        }
        Ok(Metadata { mode, uid, gid, mtime, xattrs, ..old })
    }

    fn xattrs(&self, metadata: &Metadata) -> io::Result<Xattrs> {
        let hash = metadata.xattrs.strip_prefix('@').and_then(|it| blake3::Hash::from_hex(it).ok());
        let Some(hash) = hash else { return Ok(parse_xattrs(&metadata.xattrs)) };
        let text = self.client.get_text(&self.own_key(&format!("xattrs/{hash}")))?;
        Ok(parse_xattrs(&text.unwrap_or_default()))
    }

    fn change_metadata(
        &self,
        route: &Route,
        stamp: Stamp,
        change: impl FnOnce(Metadata) -> io::Result<Metadata>,
    ) -> io::Result<()> {
        self.require_writable()?;
        let (_, object) = self.open_object(route, Some(stamp))?;
        let new = change(object.stamped())?;
        if new == object.metadata { Ok(()) } else { self.client.copy(&object, &object.key, &new) }
    }
}

impl Destination for S3Destination {
    fn properties(&self) -> Properties {
        Properties { copies_links: true, extra_calls: 7, ..Properties::default() }
    }

    fn tenancy(&self) -> io::Result<Tenancy> {
        self.named(self.read_tenancy())
    }

    fn claim(&self, owner: Owner) -> io::Result<()> {
        self.named(self.try_claim(owner))
    }

    fn custody(&self, call: custody::Call) -> io::Result<custody::Reply> {
        self.named(self.answer(call))
    }

    /// Metadata goes into headers, so there is no file system whose abilities need testing.
    fn abilities(&self) -> io::Result<Abilities> {
        let (capabilities, security_xattrs, quick_moves) = (true, true, false);
        Ok(Abilities { capabilities, security_xattrs, quick_moves, ..Abilities::default() })
    }

    fn probe(&self) -> io::Result<()> {
        self.free_names.clear();
        self.named(self.check_claim())
    }

    fn probe_space(&self) -> io::Result<()> {
        self.named(self.client.try_writing(&self.own_key("probe")))
    }

    fn look(&self, route: &Route) -> io::Result<Option<Held>> {
        Ok(self.find(route)?.map(|(kind, object)| {
            let size = if kind == Kind::File { object.size } else { 0 };
            Held { kind, stamp: object.stamp(), links: 1, size }
        }))
    }

    fn list(&self, route: &Route) -> io::Result<Vec<Vec<u8>>> {
        let (prefix, mut names) = (keys::inside(&keys::stem(&self.prefix, route)?), Vec::new());
        let is_top = *route == Route::top(Area::Tree);
        self.client.list(&prefix, &[("delimiter", "/")], |page| {
            let folders = page.common_prefixes.iter().map(|it| &it.prefix);
            let found = page.contents.iter().map(|it| &it.key).chain(folders);
            names.extend(found.filter_map(|key| keys::decode(key.strip_prefix(&prefix)?, is_top)));
            Ok(ControlFlow::Continue(()))
        })?;
        if names.is_empty() && self.open_object(route, None)?.0 != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        names.sort();
        names.dedup();
        self.free_names.note_listing(route, &names);
        Ok(names)
    }

    fn attributes(&self, route: &Route) -> io::Result<Attributes> {
        let (_, Object { metadata, .. }) = self.open_object(route, None)?;
        let Metadata { mode, uid, gid, mtime, .. } = metadata;
        Ok(Attributes { mode, uid, gid, mtime, xattrs: self.xattrs(&metadata)? })
    }

    fn holds(&self, route: &Route, stamp: Stamp, body: &Body) -> io::Result<bool> {
        let (kind, object) = self.open_object(route, Some(stamp))?;
        match (kind, body) {
            (Kind::File, Body::File { size, content, .. }) if *size == object.size => {
                self.client.has_content(&object, &**content)
            }
            (Kind::Symlink, Body::Symlink(target)) if target.len() as u64 == object.size => {
                self.client.has_bytes(&object, |_| Ok(target.clone()))
            }
            (Kind::Special, Body::Special(device)) => Ok(*device == object.metadata.device),
            _ => Ok(false),
        }
    }

    fn make(&self, route: &Route, new: NewInode<'_>) -> io::Result<Stamp> {
        let (kind, type_bits, device) = match new.body {
            Body::Directory => (Kind::Directory, FileType::Directory.as_raw_mode() | 0o100, 0),
            Body::File { .. } => (Kind::File, FileType::RegularFile.as_raw_mode(), 0),
            Body::Symlink(_) => (Kind::Symlink, FileType::Symlink.as_raw_mode(), 0),
            Body::Special(device) => (Kind::Special, new.mode & !0o7777, *device),
        };
        let (key, stamp) = (self.key(route, kind)?, Stamp(Uuid::new_v4().as_u128()));
        if let Some((_, occupant)) = self.take(route)?
            && new.basis != Some(&(route.clone(), occupant.stamp()))
        {
            return Err(Errno::EXIST.into());
        }
        let (gfid, mode) = (Some(new.gfid), type_bits | 0o600);
        let mut metadata = Metadata { stamp: Some(stamp), gfid, mode, device, ..<_>::default() };
        if let Some(attributes) = new.attributes {
            metadata = self.with_attributes(metadata, attributes)?;
        }
        match new.body {
            Body::File { size, content, .. } => {
                self.client.upload(&key, &metadata, *size, &**content)?;
            }
            Body::Symlink(target) => self.client.put(&key, Some(&metadata), target)?,
            Body::Special(_) => self.client.put(&key, Some(&metadata), &[])?,
            Body::Directory => {
                self.require_parent(route)?;
                self.client.require_listable(&key)?;
                self.client.put(&key, Some(&metadata), &[])?;
                self.free_names.note_listing(route, &[]);
            }
        }
        Ok(stamp)
    }

    fn adopt(&self, route: &Route, stamp: Stamp, gfid: Uuid) -> io::Result<()> {
        self.change_metadata(route, stamp, |old| Ok(Metadata { gfid: Some(gfid), ..old }))
    }

    fn rewrite(&self, _: &Route, _: Stamp, _: &Inode, _: &[Range<u64>]) -> io::Result<()> {
        Err(io::Error::new(ErrorKind::Unsupported, "an object cannot be changed in place"))
    }

    fn set_attributes(&self, route: &Route, stamp: Stamp, to: &Attributes) -> io::Result<()> {
        self.change_metadata(route, stamp, |old| self.with_attributes(old, to))
    }

    fn rename(&self, from: &Route, to: &Route) -> io::Result<()> {
        let (kind, object) = self.open_object(from, None)?;
        let key = self.key(to, kind)?;
        self.require_parent(to)?;
        match (kind, self.take(to)?) {
            (Kind::Directory, None) => return self.move_directory(&object.key, &key),
            (Kind::Directory, _) | (_, Some((Kind::Directory, _))) => {
                return Err(Errno::EXIST.into());
            }
            // The old object has another key, as when a file replaces a symbolic link. Delete it
            // first, or a crash could leave one name with two objects.
            (_, Some((_, occupant))) if occupant.key != key => self.client.delete(&occupant.key)?,
            _ => {}
        }
        self.client.copy(&object, &key, &object.stamped())?;
        self.client.delete(&object.key)
    }

    fn link(&self, from: &Route, to: &Route) -> io::Result<()> {
        let (kind, object) = self.open_object(from, None)?;
        if self.take(to)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        self.client.copy(&object, &self.key(to, kind)?, &object.stamped())
    }

    fn remove(&self, route: &Route, kind: Kind) -> io::Result<()> {
        self.require_writable()?;
        let key = self.key(route, kind)?;
        if kind == Kind::Directory && self.client.has_keys_under(&key)? {
            return Err(Errno::NOTEMPTY.into());
        }
        self.client.delete(&key)
    }

    /// Writes are already durable. This fails if the claim is lost or a directory's move was
    /// interrupted, so that the worker does not commit what it saw of a half-moved tree.
    fn sync(&self) -> io::Result<()> {
        self.named(self.check_claim())
    }
}
