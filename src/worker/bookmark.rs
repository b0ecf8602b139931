//! How far a comparison has got, so that it can go on after an interruption, and its manifest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::error::SyncError;
use super::folder::StateFolder;
use super::identity::Identity;
use super::verify::VerifyOptions;
use crate::journal::{Utc, now};
use crate::mirror::{Depth, Difference};

/// What an older one has compared says too little of today.
const MAX_AGE_SECONDS: u64 = 7 * 86_400;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// In the order of their numbers in the file.
const DEPTHS: [Depth; 3] = [Depth::Links, Depth::Itself, Depth::AllBelow];

/// When it began and how long its manifest is; the names and bytes compared; and the paths that are left.
type Layout = (((u64, u64), (u64, u64)), Vec<(Vec<u8>, usize)>);
type Paths = Vec<(Vec<u8>, Depth)>;

pub(super) struct Bookmark {
    folder: StateFolder,
    /// Each mirror, and each set of paths and options, has a file of its own.
    name: PathBuf,
    pub began_at: u64,
    pub names: u64,
    pub bytes: u64,
    /// It is written under another name until it is whole.
    manifest: Option<(PathBuf, File)>,
    due: Instant,
}

fn partial(manifest: &Path) -> PathBuf {
    [manifest.as_os_str(), ".partial".as_ref()].into_iter().collect::<std::ffi::OsString>().into()
}

/// A line as `sha256sum` writes it.
fn line(path: &[u8], hash: [u8; 32]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'\\' => b"\\\\".to_vec(),
        b'\n' => b"\\n".to_vec(),
        b'\r' => b"\\r".to_vec(),
        _ => vec![byte],
    };
    let escaped = Vec::from_iter(path.iter().flat_map(escape));
    let (mark, hex) = (if escaped == path { "" } else { "\\" }, blake3::Hash::from(hash).to_hex());
    // A bare `-` would mean standard input.
    [format!("{mark}{hex}  ./").as_bytes(), &escaped, b"\n"].concat()
}

impl Bookmark {
    /// Also returns the paths that an interrupted comparison has left.
    pub fn open(
        folder: &StateFolder,
        identity: Option<&Identity>,
        paths: &[Vec<u8>],
        options: &VerifyOptions,
    ) -> Result<(Self, Option<Paths>), SyncError> {
        let manifest = options.manifest.as_deref().map(super::settings::resolve).transpose()?;
        if let Some(path) =
            manifest.as_ref().filter(|it| it.metadata().is_ok_and(|it| !it.is_file()))
        {
            return Err(SyncError::refused(path, "a manifest must be a regular file"));
        }
        let key = blake3::hash(
            format!("{identity:?} {paths:?} {} {manifest:?}", options.metadata_only).as_bytes(),
        );
        let name = PathBuf::from(format!("verify-{}", &key.to_hex()[..16]));
        let length =
            manifest.as_ref().and_then(|it| partial(it).metadata().ok()).map_or(0, |it| it.len());
        let saved = folder.read_as::<Layout>(&name).ok().flatten().filter(
            |&(((began_at, listed), _), _)| {
                !options.restarts && now().abs_diff(began_at) < MAX_AGE_SECONDS && listed <= length
            },
        );
        let (head, left) = saved.unzip();
        let ((began_at, listed), (names, bytes)) = head.unwrap_or(((now(), 0), (0, 0)));
        if left.is_some() {
            tracing::info!(
                "resuming the comparison of {}, after {names} names; --restart begins anew",
                Utc(began_at)
            );
        }
        let open = |path: PathBuf| {
            let file = File::options().create(true).append(true).open(partial(&path));
            let file = file.and_then(|file| file.set_len(listed).map(|()| file));
            file.map_err(|error| SyncError::refused(&path, error)).map(|file| (path, file))
        };
        let (manifest, due) = (manifest.map(open).transpose()?, Instant::now() + SAVE_INTERVAL);
        let depth = |number: usize| DEPTHS.get(number).copied().unwrap_or(Depth::AllBelow);
        let left =
            left.map(|left| left.into_iter().map(|(path, number)| (path, depth(number))).collect());
        Ok((Bookmark { folder: folder.clone(), name, began_at, names, bytes, manifest, due }, left))
    }

    /// Adds files to the manifest, if there is one. After an error the comparison cannot be resumed.
    pub fn list<'a>(
        &mut self,
        files: impl Iterator<Item = (&'a Vec<u8>, [u8; 32])>,
    ) -> Result<(), SyncError> {
        let Some((path, file)) = &mut self.manifest else { return Ok(()) };
        file.write_all(&Vec::from_iter(files.flat_map(|(path, hash)| line(path, hash)))).map_err(
            |error| {
                fs::remove_file(partial(path)).ok();
                SyncError::refused(path, error)
            },
        )
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    /// The suspects are looked at again after a resumption. If this fails, that only starts earlier.
    pub fn save(
        &mut self,
        suspects: &[Difference],
        remaining: impl Iterator<Item = (Vec<u8>, Depth)>,
    ) {
        let began = Instant::now();
        let length =
            |(_, file): &(_, File)| file.sync_data().and_then(|()| Ok(file.metadata()?.len()));
        if let Ok(listed) = self.manifest.as_ref().map_or(io::Result::Ok(0), length) {
            let left = suspects.iter().map(|it| (it.path.clone(), it.depth())).chain(remaining);
            let left = left.map(|(path, depth)| (path, depth as usize)).collect();
            let counts = (self.names.saturating_sub(suspects.len() as u64), self.bytes);
            self.folder
                .write_as::<Layout>(&self.name, &(((self.began_at, listed), counts), left))
                .ok();
        }
        self.due = Instant::now() + SAVE_INTERVAL.max(began.elapsed() * 20);
    }

    /// Returns how many names and bytes have been compared.
    pub fn finish(&mut self) -> Result<(u64, u64), SyncError> {
        if let Some((path, file)) = self.manifest.take() {
            let renamed = file.sync_all().and_then(|()| fs::rename(partial(&path), &path));
            renamed.map_err(|error| SyncError::refused(&path, error))?;
        }
        self.folder.remove(&self.name).ok();
        Ok((self.names, self.bytes))
    }
}
