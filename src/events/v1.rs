//! Version 1 of the stored batch of events. This layout never changes.

use std::ffi::OsString;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use uuid::Uuid;

use super::{outbox, outlet};
use crate::mirror::store::Note;
use crate::schema::{Layout, layouts};

pub(crate) const OUTBOX: Note<Outbox> = Note::named("outbox");

layouts! {
    struct Outbox for outbox::Outbox {
        series: Uuid,
        next_number: u64,
        to: OsString,
        receipt: Receipt,
        lines: Compressed,
    }
    struct Receipt for outlet::Receipt { position: u64, check: u64 }
}

/// Bytes that are stored as one zstd frame.
#[derive(Debug)]
struct Compressed(Vec<u8>);

impl Layout for Compressed {
    type Value = Vec<u8>;

    fn pack(bytes: &Vec<u8>) -> Self {
        Compressed(bytes.clone())
    }

    fn unpack(self) -> Vec<u8> {
        self.0
    }
}

impl Serialize for Compressed {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&zstd::bulk::compress(&self.0, -1).map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Compressed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        zstd::decode_all(<&[u8]>::deserialize(from)?).map(Compressed).map_err(de::Error::custom)
    }
}
