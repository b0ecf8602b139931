//! Copying changelogs with every name replaced.
//!
//! Each record is parsed and written anew, so nothing that is not understood can get through.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use crate::format::brick::{SHARD_FOLDER, SHARD_GFID, is_heal_folder, sharded_file};
use crate::format::{
    Change, EncodeError, Encoder, Entry, Escaped, Format, MAX_PATH_BYTES, Name, Place, ROOT_GFID,
    Record, Version,
};
use crate::inspect::Filter;
use crate::journal::{
    Event, Finding, History, Journal, JournalError, Origin, Piece, TimeRange, map_in_order,
    pieces_in_flight,
};
use crate::sinks::LineFormat;

/// 96 bits. With a billion names, two get the same token in about one of 10^11 copies.
const TOKEN_DIGITS: usize = 24;

/// What a copy holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scrubbed {
    /// Each brick, and the folder that stands for it.
    pub bricks: Vec<(Arc<Path>, PathBuf)>,
    /// Changelogs written.
    pub files: u64,
    /// Records written.
    pub records: u64,
}

/// Why no whole copy was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum ScrubError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("{}: {error}", Escaped::path(path))]
    Io { path: PathBuf, error: io::Error },
    #[error("{}: not empty; what is there would be shared with the copy", Escaped::path(path))]
    NotEmpty { path: PathBuf },
    #[error("{}: offset {offset}: {error}", Escaped::path(file))]
    Encode { file: PathBuf, offset: u64, error: EncodeError },
    #[error("cannot make a random key: {0}")]
    Key(io::Error),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ScrubError {
    move |error| ScrubError::Io { path: path.into(), error }
}

/// Writes the records of `journal` that pass `filter` into `out`, which must be new or empty.
/// The key is made here and forgotten. Damage goes to `report`, and is left out of the copy.
pub fn scrub(
    journal: Journal,
    filter: &Filter,
    out: &Path,
    mut report: impl FnMut(&Finding),
) -> Result<Scrubbed, ScrubError> {
    let key = ScrubKey::random().map_err(ScrubError::Key)?;
    fs::create_dir_all(out).map_err(at(out))?;
    if fs::read_dir(out).map_err(at(out))?.next().is_some() {
        return Err(ScrubError::NotEmpty { path: out.into() });
    }
    let mut scrubbed = Scrubbed::default();
    for (number, history) in (1..).zip(journal.histories()) {
        let folder = out.join(format!("brick-{number}"));
        fs::create_dir(&folder).map_err(at(&folder))?;
        write_indexes(history, journal.range(), &folder.join("htime"))?;
        scrubbed.bricks.push((history.brick().into(), folder));
    }
    let rewrite = |event: Result<Event, JournalError>| match event? {
        Event::Piece(piece) => {
            key.rewrite(&piece, filter).map(|(it, findings)| (Some(it), findings))
        }
        Event::Finding(finding) => Ok((None, vec![finding])),
        Event::CaughtUp => Ok((None, Vec::new())),
    };
    let mut current = None;
    map_in_order(journal.events(), pieces_in_flight(), rewrite, |rewritten| {
        let (rewritten, findings) = rewritten?;
        if let Some(Rewritten { origin, is_first, bytes, records }) = rewritten {
            if is_first {
                scrubbed.files += 1;
                let folder = &scrubbed.bricks[origin.brick_number].1;
                current = Some(create(folder, &origin, scrubbed.files)?);
            }
            if let Some((file, path)) = &mut current {
                file.write_all(&bytes).map_err(at(path))?;
            }
            scrubbed.records += records;
        }
        findings.iter().for_each(&mut report);
        Ok::<_, ScrubError>(())
    })?;
    Ok(scrubbed)
}

/// Creates the copy of one changelog. The original's name may reveal a host or a customer, so only
/// the time in it is kept.
fn create(folder: &Path, origin: &Origin, number: u64) -> Result<(File, PathBuf), ScrubError> {
    let name = match origin.rolled_at {
        Some(epoch) => format!("CHANGELOG.{epoch}"),
        None if origin.is_open_changelog() => "CHANGELOG".into(),
        None => format!("log-{number:09}"),
    };
    let mut path = folder.join(&name);
    if path.exists() {
        path = folder.join(format!("more-{number:09}-{name}"));
    }
    Ok((File::create_new(&path).map_err(at(&path))?, path))
}

/// Writes HTIME indexes for the range, with the brick's path replaced, so that the copy shows the
/// same gaps.
fn write_indexes(history: &History, range: TimeRange, folder: &Path) -> Result<(), ScrubError> {
    for (start, rollovers) in history.indexes() {
        let (mut entries, mut first_opened, mut opened) = (String::new(), None, start);
        for rollover in rollovers {
            if range.overlaps(Some(opened), Some(rollover.epoch)) {
                let name = if rollover.has_file { "CHANGELOG" } else { "changelog" };
                entries += &format!("/brick/.glusterfs/changelogs/{name}.{}\0", rollover.epoch);
                first_opened = first_opened.or(Some(opened));
            }
            opened = rollover.epoch;
        }
        if let Some(start) =
            first_opened.or(range.overlaps(Some(start), Some(start)).then_some(start))
        {
            let path = folder.join(format!("HTIME.{start}"));
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, entries))
                .map_err(at(&path))?;
        }
    }
    Ok(())
}

struct ScrubKey([u8; blake3::KEY_LEN]);

struct Rewritten {
    origin: Arc<Origin>,
    is_first: bool,
    bytes: Vec<u8>,
    records: u64,
}

impl ScrubKey {
    fn random() -> io::Result<Self> {
        let mut key = [0; blake3::KEY_LEN];
        // Not `getrandom`, which the oldest kernels that run GlusterFS lack.
        io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut key)?;
        Ok(ScrubKey(key))
    }

    fn rewrite(
        &self,
        piece: &Piece,
        filter: &Filter,
    ) -> Result<(Rewritten, Vec<Finding>), ScrubError> {
        // The encoder writes version 1.2, which has no room for XSYNC attributes and needs fields
        // that version 1.0 lacks. So text and version 1.0 logs are written as text.
        let mut encoder = match piece.format() {
            Some(Format::Raw(version, encoding)) if version > Version::V1_0 => {
                Some(Encoder::new(encoding))
            }
            _ => None,
        };
        let is_first = piece.offset() == 0;
        let skipped = encoder.as_ref().filter(|_| !is_first).map_or(0, |it| it.bytes().len());
        let (mut text, mut writer) = (Vec::new(), LineFormat::Gluster.writer());
        let (mut records, mut failure) = (0, None);
        let findings = piece.parse(|record| {
            if !filter.matches(&record) {
                return;
            }
            records += 1;
            let mut names = Default::default();
            let record = Record { change: self.change(record.change, &mut names), ..record };
            match &mut encoder {
                Some(encoder) => {
                    let error = encoder.push(record.gfid, &record.change).err();
                    failure = failure.or(error.map(|error| (record.offset, error)));
                }
                None => writer.write(&mut text, piece.origin(), &record),
            }
        });
        if let Some((offset, error)) = failure {
            return Err(ScrubError::Encode { file: piece.origin().file.clone(), offset, error });
        }
        let bytes = encoder.map_or(text, |encoder| encoder.bytes()[skipped..].to_vec());
        Ok((Rewritten { origin: piece.origin().clone(), is_first, bytes, records }, findings))
    }

    fn change<'a>(&self, change: Change<'a>, [first, second]: &'a mut [Vec<u8>; 2]) -> Change<'a> {
        let Change::Entry(entry) = change else { return change };
        let replace = |Place { parent, name }: Place<'_>, buffer: &'a mut Vec<u8>| {
            self.push_name(buffer, Some(parent), &name.bytes());
            Place::new(parent, buffer)
        };
        let place = replace(entry.place(), first);
        Change::Entry(match entry {
            Entry::Create { ownership, .. }
            | Entry::Mknod { ownership, .. }
            | Entry::Mkdir { ownership, .. } => Entry::made(entry.fop(), place, ownership),
            Entry::Symlink { .. } => Entry::Symlink { place },
            Entry::Link { .. } => Entry::Link { place },
            Entry::Rename { to, .. } => Entry::Rename { from: place, to: replace(to, second) },
            Entry::Unlink { path, .. } | Entry::Rmdir { path, .. } => {
                path.iter().for_each(|path| self.push_path(second, &path.bytes()));
                let fits = (1..=MAX_PATH_BYTES).contains(&second.len());
                Entry::removed(entry.fop(), place, fits.then_some(Name::new(second)))
            }
        })
    }

    fn push_path(&self, out: &mut Vec<u8>, path: &[u8]) {
        let mut parent = Some(ROOT_GFID);
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            out.extend((!out.is_empty()).then_some(b'/'));
            self.push_name(out, parent, name);
            parent = (parent == Some(ROOT_GFID) && name == SHARD_FOLDER).then_some(SHARD_GFID);
        }
    }

    /// Appends the keyed hash of a name. GlusterFS's internal names are kept: they hold nothing
    /// private, and shards and self-heal could not be recognized without them.
    fn push_name(&self, out: &mut Vec<u8>, parent: Option<Uuid>, name: &[u8]) {
        let is_kept = match parent {
            Some(ROOT_GFID) => name == SHARD_FOLDER || is_heal_folder(name),
            Some(SHARD_GFID) => name == b".remove_me" || sharded_file(name).is_some(),
            _ => false,
        };
        if is_kept {
            return out.extend_from_slice(name);
        }
        out.extend_from_slice(
            &blake3::keyed_hash(&self.0, name).to_hex().as_bytes()[..TOKEN_DIGITS],
        );
    }
}
