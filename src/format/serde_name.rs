//! Names and paths for `#[serde(with = "…")]`.
//!
//! In a format for people, such as JSON, a name that is UTF-8 is a string. Otherwise it is bytes.

use serde::{Deserializer, Serializer};

pub(crate) fn serialize<S: Serializer>(name: &[u8], to: S) -> Result<S::Ok, S::Error> {
    match str::from_utf8(name) {
        Ok(text) if to.is_human_readable() => to.serialize_str(text),
        _ => to.serialize_bytes(name),
    }
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    serde_bytes::deserialize(from)
}

pub(crate) mod optional {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::format::OwnedName;

    pub fn serialize<S: Serializer>(name: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        name.clone().map(OwnedName).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        Ok(Option::<OwnedName>::deserialize(from)?.map(|name| name.0))
    }
}

/// serde's own form of a path fails on one that is not UTF-8.
pub(crate) mod path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        super::serialize(path.as_os_str().as_bytes(), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, P: From<PathBuf>>(
        from: D,
    ) -> Result<P, D::Error> {
        Ok(PathBuf::from(OsString::from_vec(super::deserialize(from)?)).into())
    }
}
