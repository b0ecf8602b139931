//! The names of volumes and hosts, as an operator writes them.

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

impl VolumeName {
    /// The host whose glusterd is asked, unless it is this one.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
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
            Some(host) if host.contains(':') => write!(f, "[{host}]:{}", self.volume),
            Some(host) => write!(f, "{host}:{}", self.volume),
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
