//! Writing version 1.2 changelogs.

use uuid::Uuid;

use super::header::MAGIC;
use super::{Change, Encoding, Entry, MAX_PATH_BYTES, Place};

/// Builds a version 1.2 changelog in memory, byte for byte as a brick would write it.
#[derive(Clone, Debug)]
pub struct Encoder {
    encoding: Encoding,
    bytes: Vec<u8>,
}

/// Why version 1.2 cannot hold a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The record came from version 1.0, which has no META fop, mode or owner.
    #[error("version 1.2 needs the fop of a META record and the mode and owner of a new inode")]
    MissingField,
    /// A name or deleted path could not be read back.
    #[error("a name or path is empty, too long, or holds a byte that it cannot hold")]
    BadName,
}

impl Encoder {
    /// Starts a changelog with its header.
    pub fn new(encoding: Encoding) -> Self {
        let number = match encoding {
            Encoding::Binary => 1,
            Encoding::Ascii => 2,
        };
        Encoder { encoding, bytes: format!("{MAGIC}v1.2 | encoding : {number}\n").into_bytes() }
    }

    /// Appends a record, or nothing if it fails. The attributes of an XSYNC line are left out.
    pub fn push(&mut self, gfid: Uuid, change: &Change<'_>) -> Result<(), EncodeError> {
        let start = self.bytes.len();
        self.record(gfid, change).inspect_err(|_| self.bytes.truncate(start))
    }

    /// The changelog so far.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn record(&mut self, gfid: Uuid, change: &Change<'_>) -> Result<(), EncodeError> {
        self.bytes.push(match change {
            Change::Entry(_) => b'E',
            Change::Meta(_) => b'M',
            Change::Data => b'D',
        });
        self.gfid(gfid);
        self.bytes.push(0);
        match change {
            Change::Entry(entry) => self.entry(entry)?,
            Change::Meta(meta) => self.number(meta.fop.ok_or(EncodeError::MissingField)?.0),
            Change::Data => {}
        }
        Ok(())
    }

    fn entry(&mut self, entry: &Entry<'_>) -> Result<(), EncodeError> {
        self.number(entry.fop().0);
        if let Entry::Create { .. } | Entry::Mknod { .. } | Entry::Mkdir { .. } = entry {
            let ownership = entry.ownership().ok_or(EncodeError::MissingField)?;
            for number in [ownership.mode.stored(), ownership.uid, ownership.gid] {
                self.number(number);
            }
        }
        for place in [entry.place()].into_iter().chain(entry.new_place()) {
            self.place(place)?;
        }
        if let Entry::Unlink { path, .. } | Entry::Rmdir { path, .. } = entry {
            match path.map(|path| path.bytes()) {
                None => self.bytes.push(0),
                Some(path) if (1..=MAX_PATH_BYTES).contains(&path.len()) && !path.contains(&0) => {
                    self.bytes.extend_from_slice(&path);
                }
                Some(_) => return Err(EncodeError::BadName),
            }
            self.bytes.push(0);
        }
        Ok(())
    }

    fn place(&mut self, place: Place<'_>) -> Result<(), EncodeError> {
        if !place.name.is_file_name() {
            return Err(EncodeError::BadName);
        }
        self.gfid(place.parent);
        self.bytes.push(b'/');
        self.bytes.extend(place.name.unescaped());
        self.bytes.push(0);
        Ok(())
    }

    fn gfid(&mut self, gfid: Uuid) {
        match self.encoding {
            Encoding::Binary => self.bytes.extend(gfid.as_bytes()),
            Encoding::Ascii => {
                self.bytes.extend(gfid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
        }
    }

    fn number(&mut self, number: u32) {
        match self.encoding {
            Encoding::Binary => self.bytes.extend(number.to_le_bytes()),
            Encoding::Ascii => self.bytes.extend(itoa::Buffer::new().format(number).as_bytes()),
        }
        self.bytes.push(0);
    }
}
