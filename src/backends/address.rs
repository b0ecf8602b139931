//! The names of volumes, hosts, buckets and subjects, as an operator writes them.

use std::fmt;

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

/// `[USER@]HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    user: Option<String>,
    host: String,
    port: Option<u16>,
}

/// `s3://BUCKET[/PREFIX]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketPath {
    bucket: String,
    prefix: String,
}

/// `nats://[USER:PASSWORD@]HOST[:PORT]/SUBJECT`. What stands before the `@` is never shown or
/// stored.
#[derive(Clone, PartialEq, Eq)]
pub struct Subject {
    server: Login,
    name: String,
    secret: Option<String>,
}

/// Why some text names no volume or destination.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(pub(super) String);

impl AddressError {
    pub(super) fn expected(form: &str) -> Self {
        AddressError(format!("expected {form}"))
    }
}

/// Checks that `text` has only letters, digits and `others`, and does not start with `-` or `.`. A
/// program or a shell could otherwise take it for an option, a path or a command.
fn checked_name(text: &str, what: &str, others: &str) -> Result<String, AddressError> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || others.contains(it);
    if text.is_empty() || text.starts_with(['-', '.']) || !text.chars().all(is_allowed) {
        let shown = Escaped(text.as_bytes());
        return Err(AddressError(format!("`{shown}` cannot be the name of a {what}")));
    }
    Ok(text.into())
}

fn host(text: &str) -> Result<String, AddressError> {
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(address) => checked_name(address, "host", ":.%"),
        None => checked_name(text, "host", "-_."),
    }
}

pub(super) fn bracketed(host: &str) -> String {
    if host.contains(':') { format!("[{host}]") } else { host.into() }
}

impl VolumeName {
    pub(super) fn new(at: Option<&str>, volume: &str) -> Result<Self, AddressError> {
        Ok(VolumeName {
            host: at.map(host).transpose()?,
            volume: checked_name(volume, "volume", "-_")?,
        })
    }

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
        VolumeName::new(at, volume)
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

    pub(super) fn at_host(&self, name: &str) -> Result<Self, AddressError> {
        Ok(Login { host: host(&bracketed(name))?, ..self.clone() })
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
        let user = user.map(|user| checked_name(user, "user", "-_.")).transpose()?;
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

impl BucketPath {
    /// `text` is what follows `s3://`.
    pub(super) fn parse(text: &[u8]) -> Result<Self, AddressError> {
        let text = str::from_utf8(text).map_err(|_| AddressError::expected("a prefix in UTF-8"))?;
        let (bucket, prefix) = text.split_once('/').unwrap_or((text, ""));
        if bucket.contains(':') {
            return Err(AddressError::expected(
                "s3://BUCKET/PREFIX, and the rest in the AWS_* variables",
            ));
        }
        let names: Vec<_> = prefix.split('/').filter(|name| !name.is_empty()).collect();
        if names.iter().any(|name| matches!(*name, "." | "..")) {
            return Err(AddressError::expected("a prefix with no `.` or `..` in it"));
        }
        Ok(BucketPath { bucket: checked_name(bucket, "bucket", "-_.")?, prefix: names.join("/") })
    }

    /// The bucket.
    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    /// The prefix, with no slash at either end. It may be empty.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }
}

impl fmt::Display for BucketPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, Escaped(self.prefix.as_bytes()))
    }
}

impl Subject {
    /// `text` is what follows `nats://`. No error repeats any of it, since it may be a password.
    pub(super) fn parse(text: &[u8]) -> Result<Self, AddressError> {
        let parse = || {
            let text = str::from_utf8(text).ok()?;
            let (secret, rest) =
                text.rsplit_once('@').map_or((None, text), |(it, rest)| (Some(it), rest));
            let (server, name) = rest.split_once('/')?;
            let is_plain = |it: char| it.is_ascii_graphic() && !"*>".contains(it);
            let is_valid =
                name.split('.').all(|token| !token.is_empty() && token.chars().all(is_plain));
            let (server, secret) = (server.parse().ok()?, secret.map(Into::into));
            is_valid.then(|| Subject { server, name: name.into(), secret })
        };
        parse().ok_or_else(|| {
            AddressError::expected("nats://HOST[:PORT]/SUBJECT, with no blank or wildcard")
        })
    }

    /// `HOST[:PORT]`.
    pub fn server(&self) -> String {
        self.server.to_string()
    }

    /// The subject itself.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A user and a password, or a token.
    #[cfg(feature = "nats")]
    pub(super) fn credentials(&self) -> Option<(String, Option<String>)> {
        let decode = |text: &str| {
            let bytes = crate::format::percent_decoded(text.as_bytes());
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| text.into())
        };
        let mut parts = self.secret.as_ref()?.splitn(2, ':').map(decode);
        Some((parts.next()?, parts.next()))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nats://{}/{}", self.server, self.name)
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
