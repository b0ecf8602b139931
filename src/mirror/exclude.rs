//! What is left out of a mirror.

use super::subtree::OUTSIDE_GFID;
use super::{Node, OWN_FOLDER};
use crate::format::brick::{SHARD_GFID, TRASH_GFID, is_heal_folder};
use crate::format::{GlobError, NameGlob};

/// The operator's patterns, and GlusterFS's own folders.
#[derive(Clone, Debug, Default)]
pub(crate) struct Excludes {
    patterns: Vec<Pattern>,
    /// Whether the volume is a promoted mirror, whose `.bricklog` is none of its clients' files.
    pub has_own_folder: bool,
}

#[derive(Clone, Debug)]
struct Pattern {
    glob: NameGlob,
    /// It has a slash, and so is matched against the path from the volume's top.
    is_anchored: bool,
    only_directories: bool,
}

impl Excludes {
    pub fn add(&mut self, pattern: &str) -> Result<(), GlobError> {
        let body = pattern.trim_end_matches('/');
        let glob = NameGlob::new(body.strip_prefix("./").unwrap_or(body).trim_start_matches('/'))?;
        let (is_anchored, only_directories) = (body.contains('/'), body != pattern);
        self.patterns.push(Pattern { glob, is_anchored, only_directories });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether moving a directory can change what is left out below it.
    pub fn depend_on_path(&self) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_anchored)
    }

    pub fn match_path(&self, path: &[u8], is_directory: bool) -> bool {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        let applies = |pattern: &&Pattern| is_directory || !pattern.only_directories;
        let mut patterns = self.patterns.iter().filter(applies);
        (self.has_own_folder && path == OWN_FOLDER.as_bytes())
            || patterns.any(|it| it.glob.matches(if it.is_anchored { path } else { name }))
    }

    pub fn match_node(&self, path: &[u8], node: Node) -> bool {
        let is_directory = node.kind == super::Kind::Directory;
        matches!(node.gfid, TRASH_GFID | SHARD_GFID | OUTSIDE_GFID)
            || (is_directory && is_heal_folder(path))
            || self.match_path(path, is_directory)
    }
}
