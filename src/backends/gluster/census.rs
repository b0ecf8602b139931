//! Estimating a volume's size from a sample of the handles in its bricks' `.glusterfs`.
//!
//! GFIDs are random, so the first few of the 65,536 folders of handles stand for all of them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::mirror::ReplicaSet;

/// A brick with fewer handles is counted in full.
const SAMPLE: u64 = 4000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Census {
    pub inodes: u64,
    /// Without holes.
    pub bytes: u64,
}

/// A brick's files, and how many directories it has.
fn of_brick(brick: &Path) -> Option<(Census, u64)> {
    let (mut files, mut directories, mut folders) = (Census::default(), 0, 0);
    let handles = brick.join(".glusterfs");
    let list = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    // The first folder has GlusterFS's own inodes. It is taken last, and so only in a full count.
    for first in (0..=255).rev() {
        let top = handles.join(format!("{first:02x}"));
        let mut seconds = Vec::from_iter(list(&top).map(|it| it.file_name()));
        seconds.sort();
        for second in seconds {
            for it in list(&top.join(&second)).filter_map(|it| it.metadata().ok()) {
                if it.is_symlink() && it.nlink() == 1 {
                    directories += 1;
                } else {
                    files.inodes += 1;
                    files.bytes += it.len().min(it.blocks() * 512);
                }
            }
            let number = second.to_str().and_then(|it| u64::from_str_radix(it, 16).ok());
            if let Some(number @ ..256) = number.filter(|_| files.inodes + directories >= SAMPLE) {
                let whole = |part: u64| part.saturating_mul(65_536) / (folders + number + 1);
                let files = Census { inodes: whole(files.inodes), bytes: whole(files.bytes) };
                return Some((files, whole(directories)));
            }
        }
        folders += 256;
    }
    (files.inodes + directories > 0).then_some((files, directories))
}

/// The sets that have a brick on this host stand for the others. `None` if none has.
pub(crate) fn of_sets(sets: &[ReplicaSet]) -> Option<Census> {
    // An arbiter has no content, and comes last in its set.
    let of_set = |set: &ReplicaSet| of_brick(set.bricks.iter().find(|it| it.is_absolute())?);
    let known = Vec::from_iter(sets.iter().filter_map(of_set).take(4));
    let directories = known.iter().map(|(_, directories)| *directories).max()?;
    let sum = |of: fn(&Census) -> u64| {
        let sum = known.iter().map(|(files, _)| of(files)).fold(0, u64::saturating_add);
        sum.saturating_mul(sets.len() as u64) / known.len() as u64
    };
    Some(Census { inodes: sum(|it| it.inodes) + directories, bytes: sum(|it| it.bytes) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_brick_is_counted_and_a_large_one_is_sampled() {
        let brick = tempfile::tempdir().unwrap();
        let add = |folder: &str, count| {
            let folder = brick.path().join(".glusterfs").join(folder);
            fs::create_dir_all(&folder).unwrap();
            (0..count).for_each(|it: u64| fs::write(folder.join(it.to_string()), "").unwrap());
            std::os::unix::fs::symlink("../../00/00/x/y", folder.join("directory")).unwrap();
        };
        assert_eq!(of_brick(brick.path()), None);
        add("07/a0", 5);
        assert_eq!(of_brick(brick.path()), Some((Census { inodes: 5, bytes: 0 }, 1)));
        add("fe/ff", SAMPLE);
        assert_eq!(of_brick(brick.path()), Some((Census { inodes: SAMPLE * 128, bytes: 0 }, 128)));
    }
}
