//! The names of volumes, hosts and destinations, as an operator writes them.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::format::Escaped;

/// `[HOST:]NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VolumeName {
    host: Option<String>,
    volume: String,
}

/// `[USER@]HOST[:PORT]`, for ssh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    user: Option<String>,
    host: String,
    port: Option<u16>,
}

/// Where a mirror is.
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
}

/// Why some text names no volume or destination.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(String);

/// No such name can be taken for an option or a path, by a program or by a shell.
fn word(text: &str, what: &str, others: &str) -> Result<String, AddressError> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || others.contains(it);
    if text.is_empty() || text.starts_with(['-', '.']) || !text.chars().all(is_allowed) {
        let shown = Escaped(text.as_bytes());
        return Err(AddressError(format!("`{shown}` cannot be the name of a {what}")));
    }
    Ok(text.into())
}

fn host(text: &str) -> Result<String, AddressError> {
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(address) => word(address, "host", ":.%"),
        None => word(text, "host", "-_."),
    }
}

fn bracketed(host: &str) -> String {
    if host.contains(':') { format!("[{host}]") } else { host.into() }
}

impl VolumeName {
    /// The host whose glusterd is asked, unless it is this one.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    pub(super) fn on_this_host(self) -> Self {
        VolumeName { host: None, ..self }
    }

    /// The name itself.
    pub fn volume(&self) -> &str {
        &self.volume
    }
}

impl FromStr for VolumeName {
    type Err = AddressError;

    /// `HOST:/NAME`, as `mount` takes it, is understood too.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (at, volume) = match text.rsplit_once(':') {
            Some((at, volume)) => (Some(at), volume.strip_prefix('/').unwrap_or(volume)),
            None => (None, text),
        };
        Ok(VolumeName { host: at.map(host).transpose()?, volume: word(volume, "volume", "-_")? })
    }
}

impl fmt::Display for VolumeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) => write!(f, "{}:{}", bracketed(host), self.volume),
            None => f.write_str(&self.volume),
        }
    }
}

impl TryFrom<String> for VolumeName {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl From<VolumeName> for String {
    fn from(name: VolumeName) -> String {
        name.to_string()
    }
}

impl Login {
    pub(super) fn of_host(name: &str) -> Result<Self, AddressError> {
        Ok(Login { user: None, host: host(&bracketed(name))?, port: None })
    }

    /// The user, unless that is left to ssh.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The host.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port, unless that is left to ssh.
    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

impl FromStr for Login {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (user, rest) = text.split_once('@').map_or((None, text), |(user, it)| (Some(user), it));
        if user.is_some_and(|user| user.contains(':')) {
            return Err(AddressError("an address cannot hold a password; use a key".into()));
        }
        let (name, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((name, port)) => {
                let why = || AddressError(format!("`{}` is no port", Escaped(port.as_bytes())));
                (name, Some(port.parse().ok().filter(|&port| port > 0).ok_or_else(why)?))
            }
            None => (rest, None),
        };
        let user = user.map(|user| word(user, "user", "-_.")).transpose()?;
        Ok(Login { user, host: host(name)?, port })
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        f.write_str(&bracketed(&self.host))?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

impl Target {
    /// Reads what `--to` takes.
    pub fn parse(text: &OsStr) -> Result<Self, AddressError> {
        let bytes = text.as_bytes();
        let scheme = memchr::memmem::find(bytes, b"://").map(|at| &bytes[..at]);
        let Some(scheme) = scheme.filter(|scheme| !scheme.contains(&b'/')) else {
            return Ok(Target::Directory(text.into()));
        };
        let rest = &bytes[scheme.len() + 3..];
        let (at, path) = rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len()));
        let (at, name) = (String::from_utf8_lossy(at), String::from_utf8_lossy(path));
        let expected = |form: &str| Err(AddressError(format!("expected {form}")));
        let volume =
            |host| Ok(VolumeName { host, volume: word(name.trim_matches('/'), "volume", "-_")? });
        match (scheme, name.trim_matches('/').is_empty()) {
            (b"ssh", true) => expected("ssh://[USER@]HOST[:PORT]/PATH"),
            (b"ssh", _) => Ok(Target::RemoteDirectory(at.parse()?, OsStr::from_bytes(path).into())),
            (b"gluster", true) => expected("gluster://HOST/VOLUME"),
            (b"gluster", _) => volume(Some(host(&at)?)).map(Target::Volume),
            (b"gluster+ssh", true) => expected("gluster+ssh://[USER@]HOST[:PORT]/VOLUME"),
            (b"gluster+ssh", _) => Ok(Target::RemoteVolume(at.parse()?, volume(None)?)),
            _ => expected("a directory, or ssh://, gluster:// or gluster+ssh://"),
        }
    }

    /// What [`parse`](Self::parse) takes for this.
    pub fn to_os_string(&self) -> OsString {
        match self {
            Target::Directory(path) => path.into(),
            Target::Volume(name) => {
                let host = bracketed(name.host().unwrap_or("localhost"));
                format!("gluster://{host}/{}", name.volume).into()
            }
            Target::RemoteDirectory(login, path) => {
                [format!("ssh://{login}").as_ref(), path.as_os_str()].into_iter().collect()
            }
            Target::RemoteVolume(login, name) => {
                format!("gluster+ssh://{login}/{}", name.volume).into()
            }
        }
    }
}

impl<P: Into<PathBuf>> From<P> for Target {
    fn from(path: P) -> Self {
        Target::Directory(path.into())
    }
}
