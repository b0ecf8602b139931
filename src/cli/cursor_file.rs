//! The file of `replay --cursor`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::disk::replace_durably;
use crate::engine::{Cursor, ParseCursorError};
use crate::format::Escaped;

/// That is ample for thousands of bricks.
const MAX_BYTES: u64 = 16 << 20;

pub struct CursorFile {
    path: PathBuf,
    /// `FILE.batch`, which holds the end of the batch that was begun last. It is also the lock, and
    /// so is written in place. If it is torn, nothing of that batch has been done yet.
    batch: File,
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The cursor in a file, or the reason why its text is none. `None` if there is no such file.
pub fn read(path: &Path) -> anyhow::Result<Option<Result<Cursor, ParseCursorError>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| Escaped::path(path).to_string())?,
    };
    Ok(Some(String::from_utf8_lossy(&bytes).parse()))
}

impl CursorFile {
    /// Also returns where to resume: at the start, if there is no such file yet.
    pub fn open(path: &Path) -> anyhow::Result<(Self, Cursor)> {
        ensure!(!path.as_os_str().is_empty(), "--cursor is empty");
        // A rename would replace a symbolic link, and not the file that it leads to.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let shown = Escaped::path(&path).to_string();
        let load =
            || read(&path)?.transpose().context(shown.clone()).map(Option::unwrap_or_default);
        // Nothing is made beside a file that is no cursor.
        load()?;
        let batch_path = beside(&path, ".batch");
        let batch = File::options().write(true).create(true).truncate(false).open(&batch_path);
        let batch = batch.with_context(|| Escaped::path(&batch_path).to_string())?;
        match batch.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("{shown}: another replay is using this cursor"),
            locked => locked.context(shown.clone())?,
        }
        let stored: Cursor = load()?;
        let begun =
            read(&batch_path)?.and_then(Result::ok).filter(|it| it.repeats_batch_of(&stored));
        Ok((CursorFile { path, batch }, begun.unwrap_or(stored)))
    }

    pub fn note_batch(&self, cursor: &Cursor) -> anyhow::Result<()> {
        let text = cursor.to_string();
        (self.batch.write_all_at(text.as_bytes(), 0))
            .and_then(|()| self.batch.set_len(text.len() as u64))
            .and_then(|()| self.batch.sync_data())
            .with_context(|| Escaped::path(&beside(&self.path, ".batch")).to_string())
    }

    pub fn store(&self, cursor: &Cursor) -> anyhow::Result<()> {
        replace_durably(&beside(&self.path, ".new"), &self.path, cursor.to_string().as_bytes())
            .and_then(|()| self.batch.set_len(0))
            .with_context(|| Escaped::path(&self.path).to_string())
    }
}
