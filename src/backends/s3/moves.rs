//! Moving a directory, an object at a time. The move is written down first, and is finished by the
//! next claim if it is cut short.

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use rusty_s3::Method;

use super::S3Destination;
use super::client::Call;
use super::keys::require_short;
use crate::engine::Pool;

const MOVE: &str = "move";
const AT_ONCE: NonZeroUsize = NonZeroUsize::new(32).unwrap();

impl S3Destination {
    /// `from` and `to` end with a slash.
    pub(super) fn move_directory(&self, from: &str, to: &str) -> io::Result<()> {
        // What is sure to fail must do so now: a move that cannot be finished stops all other work.
        self.client.list(from, &[], |page| {
            for object in page.contents {
                require_short(&object.key.replacen(from, to, 1))?;
                let is_archived = match object.storage_class.as_deref() {
                    Some("GLACIER" | "DEEP_ARCHIVE") => true,
                    Some("INTELLIGENT_TIERING") => {
                        let head = self.client.stream(Call::new(Method::Head, &object.key))?;
                        head.headers().contains_key("x-amz-archive-status")
                    }
                    _ => false,
                };
                if is_archived {
                    let why = "it holds archived objects, which cannot be copied";
                    return Err(io::Error::new(ErrorKind::Unsupported, why));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.is_writable.store(false, Ordering::SeqCst);
        self.vacancies.clear();
        self.client.put(&self.own_key(MOVE), None, format!("{from}\0{to}").as_bytes())?;
        self.finish_move().map(|()| self.is_writable.store(true, Ordering::SeqCst))
    }

    pub(super) fn finish_move(&self) -> io::Result<()> {
        let Some(text) = self.client.get_text(&self.own_key(MOVE))? else { return Ok(()) };
        let is_ours = |key: &str| key.starts_with(&self.prefix) && key.ends_with('/');
        let sound = text.split_once('\0').filter(|(from, to)| {
            is_ours(from) && is_ours(to) && !to.starts_with(from) && !from.starts_with(to)
        });
        let (from, to) = sound.ok_or_else(|| io::Error::other("its .bricklog/move is damaged"))?;
        let move_one = |key: String| {
            let Some(object) = self.client.head(&key)? else { return Ok(()) };
            self.client.copy(&object, &key.replacen(from, to, 1), &object.stamped())?;
            self.client.delete(&key)
        };
        // The first request also tells whether the server takes the new name at all.
        match move_one(from.into()) {
            Err(error) if error.kind() == ErrorKind::InvalidFilename => {
                self.client.delete(&self.own_key(MOVE))?;
                self.is_writable.store(true, Ordering::SeqCst);
                return Err(error);
            }
            result => result?,
        }
        Pool::scope(AT_ONCE, move_one, |pool| {
            self.client.list(from, &[], |page| {
                let mut result = Ok(ControlFlow::Continue(()));
                let keys = page.contents.into_iter().map(|it| it.key);
                pool.run(keys, |moved: io::Result<()>| moved.unwrap_or_else(|it| result = Err(it)));
                result
            })
        })?;
        self.client.delete(&self.own_key(MOVE))
    }
}
