//! Moving a directory, an object at a time. The move is first recorded in `.bricklog/move`, so that
//! the next claim can finish it after a crash. If the server refuses an object, the others are
//! moved back.

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;

use super::S3Destination;
use super::keys::require_short;
use crate::engine::Pool;
use crate::format::Escaped;
use crate::mirror::raced;

/// Two moves can be under way: a long one, and beside it one of a small directory.
pub(super) const RECORDS: [&str; 2] = ["move", "move-2"];
/// Ends the record of a move that undoes another. Such a move is never undone itself.
const BACK: &str = "\0back";
const AT_ONCE: NonZeroUsize = NonZeroUsize::new(32).unwrap();
const MAX_REFUSED_KEYS: usize = 1024;

/// For each directory whose move was undone, the key that the server refused. A failed move is
/// retried again and again. Each retry starts with that key, or it would move all the other objects
/// there and back.
#[derive(Default)]
pub(super) struct RefusedKeys(Mutex<HashMap<String, String>>);

impl RefusedKeys {
    fn keys(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, directory: &str, key: &str) {
        let mut keys = self.keys();
        if keys.len() >= MAX_REFUSED_KEYS {
            keys.clear();
        }
        keys.insert(directory.into(), key.into());
    }
}

/// Where every object is once a move has ended.
enum Ended {
    Moved,
    /// Back in its old place, because of this error.
    Undone(io::Error),
}

/// Whether the server will say the same again, unlike when it is busy, full or away.
fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        PermissionDenied | InvalidFilename | InvalidInput | Unsupported | FileTooLarge
    )
}

impl S3Destination {
    /// `from` and `to` end with a slash, and no key begins with `to`.
    pub(super) fn move_directory(&self, from: &str, to: &str) -> io::Result<()> {
        let mut records = RECORDS.into_iter().zip(&self.moves);
        let free = records.find_map(|(record, lock)| Some((record, lock.try_lock().ok()?)));
        let (record, _in_use) = free.ok_or_else(|| raced("other directories are being moved"))?;
        self.require_movable(from, to)?;
        self.free_names.clear();
        let recorded = self.record_move(record, &format!("{from}\0{to}"));
        let ended = recorded.and_then(|()| self.run_move(record, from, to, true));
        self.free_names.clear();
        match ended.inspect_err(|_| self.is_writable.store(false, Ordering::SeqCst))? {
            Ended::Moved => Ok(()),
            Ended::Undone(error) => Err(error),
        }
    }

    /// Finishes or undoes the moves that were interrupted. The caller is not told which, since the
    /// mirror looks up where each directory is.
    pub(super) fn finish_moves(&self) -> io::Result<()> {
        RECORDS.into_iter().try_for_each(|record| self.finish_move(record))
    }

    fn finish_move(&self, record: &str) -> io::Result<()> {
        let Some(text) = self.client.get_text(&self.own_key(record))? else { return Ok(()) };
        let is_ours = |key: &str| key.starts_with(&self.prefix) && key.ends_with('/');
        let back = text.strip_suffix(BACK);
        let valid = back.unwrap_or(&text).split_once('\0').filter(|(from, to)| {
            is_ours(from) && is_ours(to) && !to.starts_with(from) && !from.starts_with(to)
        });
        let (from, to) =
            valid.ok_or_else(|| io::Error::other(format!("its .bricklog/{record} is damaged")))?;
        self.run_move(record, from, to, back.is_none()).map(drop)
    }

    /// Finds what is sure to fail before anything is copied.
    fn require_movable(&self, from: &str, to: &str) -> io::Result<()> {
        // What is not listed would be left behind.
        self.client.require_listable(from)?;
        let mut previous = String::new();
        self.client.list(from, &[], |page| {
            for object in page.contents {
                let key = object.key.replacen(from, to, 1);
                require_short(&key)?;
                // What goes into a directory that cannot be listed could not be moved back.
                let directories = key.match_indices('/').map(|(at, _)| &key[..=at]);
                directories
                    .filter(|it| it.len() >= to.len() && !previous.starts_with(it))
                    .try_for_each(|directory| self.client.require_listable(directory))?;
                previous = key;
                let is_archived = match object.storage_class.as_deref() {
                    Some("GLACIER" | "DEEP_ARCHIVE") => true,
                    Some("INTELLIGENT_TIERING") => {
                        self.client.head(&object.key)?.is_some_and(|it| it.is_archived)
                    }
                    _ => false,
                };
                if is_archived {
                    let why = "it holds archived objects, which cannot be copied";
                    return Err(io::Error::new(ErrorKind::Unsupported, why));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn record_move(&self, record: &str, note: &str) -> io::Result<()> {
        self.client.put(&self.own_key(record), None, note.as_bytes())
    }

    /// Moves the objects and deletes the record of the move. After an error the record stays, and
    /// objects may be in both places.
    fn run_move(&self, record: &str, from: &str, to: &str, may_undo: bool) -> io::Result<Ended> {
        let ended = match self.move_objects(from, to) {
            Ok(()) => Ended::Moved,
            Err(error) if may_undo && is_refusal(&error) => {
                self.record_move(record, &format!("{to}\0{from}{BACK}"))?;
                self.move_objects(to, from)?;
                Ended::Undone(error)
            }
            Err(error) => return Err(error),
        };
        self.client.delete(&self.own_key(record)).map(|()| ended)
    }

    fn move_objects(&self, from: &str, to: &str) -> io::Result<()> {
        let move_one = |key: String| {
            self.move_object(&key, &key.replacen(from, to, 1)).map_err(|error| {
                if is_refusal(&error) {
                    self.refused_keys.note(from, &key);
                }
                let key = Escaped(key.as_bytes());
                io::Error::new(error.kind(), format!("{key} cannot be moved: {error}"))
            })
        };
        // First try the key that was refused last time, and then the directory's own object, which
        // shows whether the server accepts the new name at all.
        let refused_key = self.refused_keys.keys().get(from).cloned();
        refused_key.into_iter().chain([from.into()]).try_for_each(move_one)?;
        self.refused_keys.keys().remove(from);
        Pool::scope(AT_ONCE, move_one, |pool| {
            self.client.list(from, &[], |page| {
                let mut result = Ok(ControlFlow::Continue(()));
                let keys = page.contents.into_iter().map(|it| it.key);
                pool.run(keys, |moved: io::Result<()>| {
                    crate::calls::progress();
                    moved.unwrap_or_else(|it| result = Err(it));
                });
                result
            })
        })
    }

    fn move_object(&self, from: &str, to: &str) -> io::Result<()> {
        let Some(object) = self.client.head_expected(from)? else { return Ok(()) };
        let metadata = object.stamped();
        match self.client.copy(&object, to, &metadata) {
            // On the way back, an object that the server would not delete is still in its place.
            Err(error) if is_refusal(&error) && self.client.has(to, object.size, &metadata)? => {}
            copied => copied?,
        }
        self.client.delete(from)
    }
}
