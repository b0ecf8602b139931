//! What `--to` names, and opening it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::bracketed;
use super::{
    AddressError, BucketPath, Directory, GlusterDestination, JsonlFile, Login, RemoteDestination,
    Ssh, Subject, VolumeName, with_undo,
};
use crate::events::Outlet;
use crate::format::Escaped;
use crate::mirror::Destination;

/// Where a mirror is, or where events go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A path.
    Directory(PathBuf),
    /// `gluster://HOST/VOLUME`.
    Volume(VolumeName),
    /// `ssh://[USER@]HOST[:PORT]/PATH`. The path is absolute, and is taken byte for byte.
    RemoteDirectory(Login, PathBuf),
    /// `gluster+ssh://[USER@]HOST[:PORT]/VOLUME`.
    RemoteVolume(Login, VolumeName),
    /// `s3://BUCKET[/PREFIX]`. It takes the feature `s3`.
    S3(BucketPath),
    /// `nats://HOST[:PORT]/SUBJECT`. It takes the feature `nats`.
    Nats(Subject),
    /// `jsonl:FILE`.
    Jsonl(PathBuf),
}

pub(crate) enum Opened {
    Destination(Arc<dyn Destination>),
    Outlet(Arc<dyn Outlet>),
}

/// If `path` looks like `HOST::VOLUME`, `HOST:PATH` or a URL that has lost a slash, the address
/// that was probably meant.
fn intended_address(path: &[u8]) -> Option<String> {
    let first_name = path.split(|&byte| byte == b'/').next()?;
    let past_brackets = memchr::memchr(b']', first_name).unwrap_or(0);
    let colon = past_brackets + memchr::memchr(b':', &first_name[past_brackets..])?;
    let (host, rest) = (str::from_utf8(&path[..colon]).ok()?, &path[colon + 1..]);
    let is_two_digits =
        |two: Option<&[u8; 2]>| two.is_some_and(|two| two.iter().all(u8::is_ascii_digit));
    // A time of day, as in `backup-10:30`, is part of a local name.
    if is_two_digits(host.as_bytes().last_chunk())
        && is_two_digits(rest.first_chunk())
        && host.parse::<std::net::Ipv4Addr>().is_err()
    {
        return None;
    }
    let shown = Escaped(rest).to_string();
    if matches!(host, "ssh" | "gluster" | "gluster+ssh" | "s3" | "nats") {
        return Some(format!("{host}://{}", shown.trim_start_matches('/')));
    }
    let login: Login = host.parse().ok()?;
    Some(match (shown.strip_prefix(':'), shown.starts_with('/')) {
        (Some(volume), _) => format!("gluster+ssh://{login}/{volume}"),
        (None, true) => format!("ssh://{login}{shown}"),
        (None, false) => format!("ssh://{login}/PATH or gluster+ssh://{login}/VOLUME"),
    })
}

impl Target {
    /// Reads what `--to` takes.
    ///
    /// ```
    /// use bricklog::backends::Target;
    ///
    /// let target = Target::parse("nats://me:secret@queue/gluster.data".as_ref())?;
    /// assert!(target.takes_events());
    /// assert_eq!(target.to_os_string(), "nats://queue/gluster.data");
    /// # Ok::<(), bricklog::backends::AddressError>(())
    /// ```
    pub fn parse(text: &OsStr) -> Result<Self, AddressError> {
        let (bytes, expected) = (text.as_bytes(), |form| Err(AddressError::expected(form)));
        match bytes.strip_prefix(b"jsonl:").map(|path| path.strip_prefix(b"//").unwrap_or(path)) {
            Some(b"" | b"-") => {
                return expected("jsonl:FILE; for a pipe, see `bricklog replay --follow`");
            }
            Some(path) => return Ok(Target::Jsonl(OsStr::from_bytes(path).into())),
            None => {}
        }
        let scheme = memchr::memmem::find(bytes, b"://").map(|at| &bytes[..at]);
        let Some(scheme) = scheme.filter(|scheme| !scheme.contains(&b'/')) else {
            return Ok(Target::Directory(text.into()));
        };
        let rest = &bytes[scheme.len() + 3..];
        let (at, path) = rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len()));
        let (at, name) = (String::from_utf8_lossy(at), String::from_utf8_lossy(path));
        let volume = |host| VolumeName::new(host, name.trim_matches('/'));
        match (scheme, name.trim_matches('/').is_empty()) {
            (b"ssh", true) => expected("ssh://[USER@]HOST[:PORT]/PATH"),
            (b"ssh", _) => Ok(Target::RemoteDirectory(at.parse()?, OsStr::from_bytes(path).into())),
            (b"gluster", true) => expected("gluster://HOST/VOLUME"),
            (b"gluster", _) => volume(Some(&at)).map(Target::Volume),
            (b"gluster+ssh", true) => expected("gluster+ssh://[USER@]HOST[:PORT]/VOLUME"),
            (b"gluster+ssh", _) => Ok(Target::RemoteVolume(at.parse()?, volume(None)?)),
            (b"s3", _) => BucketPath::parse(rest).map(Target::S3),
            (b"nats", _) => Subject::parse(rest).map(Target::Nats),
            _ => expected(
                "a directory, or ssh://, gluster://, gluster+ssh://, s3://, nats:// or jsonl:",
            ),
        }
    }

    /// Refuses a path that looks like rsync's or geo-replication's way to name another host, unless
    /// that directory already exists in `folder`. The mirror would otherwise silently be made on
    /// this host.
    pub(crate) fn require_local(typed: &Path, folder: &Path) -> Result<(), AddressError> {
        let Some(meant) = intended_address(typed.as_os_str().as_bytes()) else { return Ok(()) };
        let shown = Escaped::path(typed);
        if !folder.join(typed).is_dir() {
            return Err(AddressError(format!(
                "`{shown}` looks like another host's; write {meant}, or ./{shown} for a local folder"
            )));
        }
        tracing::warn!("`{shown}` is a folder on this host; for another host, write {meant}");
        Ok(())
    }

    /// Whether it takes events, and is no mirror.
    pub fn takes_events(&self) -> bool {
        matches!(self, Target::Nats(_) | Target::Jsonl(_))
    }

    pub(crate) fn open(&self, ssh: &Ssh) -> io::Result<Opened> {
        Ok(Opened::Destination(match self {
            Target::Directory(path) => with_undo(Arc::new(Directory::new(path))),
            Target::Volume(name) => with_undo(Arc::new(GlusterDestination::open(name)?)),
            Target::RemoteDirectory(login, path) => {
                Arc::new(RemoteDestination::directory(ssh, login, path)?)
            }
            Target::RemoteVolume(login, name) => {
                Arc::new(RemoteDestination::volume(ssh, login, name)?)
            }
            #[cfg(feature = "s3")]
            Target::S3(path) => Arc::new(super::S3Destination::open(path)?),
            #[cfg(not(feature = "s3"))]
            Target::S3(_) => return Err(io::Error::other("this build lacks the feature `s3`")),
            #[cfg(feature = "nats")]
            Target::Nats(subject) => {
                return Ok(Opened::Outlet(Arc::new(super::NatsSubject::new(subject)?)));
            }
            #[cfg(not(feature = "nats"))]
            Target::Nats(_) => return Err(io::Error::other("this build lacks the feature `nats`")),
            Target::Jsonl(path) => return Ok(Opened::Outlet(Arc::new(JsonlFile::new(path)))),
        }))
    }

    /// Opens a mirror to read it beside its worker, whose changes no cache may hide.
    #[cfg(feature = "cli")]
    pub(crate) fn open_to_read(&self, ssh: &Ssh) -> io::Result<Opened> {
        Ok(Opened::Destination(match self {
            Target::Volume(name) => with_undo(Arc::new(GlusterDestination::open_to_read(name)?)),
            Target::RemoteVolume(login, name) => {
                Arc::new(RemoteDestination::volume_to_read(ssh, login, name)?)
            }
            _ => return self.open(ssh),
        }))
    }

    /// The same volume by way of another of its hosts. `None` for anything but a volume.
    pub(crate) fn by_host(&self, host: &str) -> Option<Self> {
        match self {
            Target::Volume(name) => {
                VolumeName::new(Some(&bracketed(host)), name.volume()).ok().map(Target::Volume)
            }
            Target::RemoteVolume(login, name) => {
                Some(Target::RemoteVolume(login.at_host(host).ok()?, name.clone()))
            }
            _ => None,
        }
    }

    /// What [`parse`](Self::parse) takes for this, less any password.
    pub fn to_os_string(&self) -> OsString {
        match self {
            Target::Directory(path) => path.into(),
            Target::Volume(name) => {
                let host = bracketed(name.host().unwrap_or("localhost"));
                format!("gluster://{host}/{}", name.volume()).into()
            }
            Target::RemoteDirectory(login, path) => {
                [format!("ssh://{login}").as_ref(), path.as_os_str()].into_iter().collect()
            }
            Target::RemoteVolume(login, name) => {
                format!("gluster+ssh://{login}/{}", name.volume()).into()
            }
            Target::S3(path) => format!("s3://{}/{}", path.bucket(), path.prefix()).into(),
            Target::Nats(subject) => subject.to_string().into(),
            Target::Jsonl(path) => ["jsonl:".as_ref(), path.as_os_str()].into_iter().collect(),
        }
    }
}

impl<P: Into<PathBuf>> From<P> for Target {
    fn from(path: P) -> Self {
        Target::Directory(path.into())
    }
}
