//! How far GlusterFS's own consumers have read a brick's changelogs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Mark, PruneError, marks};
use crate::format::brick::VOLUME_ID_XATTR;
use crate::format::{Escaped, Stime, percent_decoded};

/// Where glusterfind keeps `SESSION/VOLUME/BRICK.status`.
pub const GLUSTERFIND_SESSIONS: &str = "/var/lib/glusterd/glusterfind";

/// The changelogs of a brick that one consumer still needs, and that must not be pruned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The consumer's name, escaped for printing.
    pub consumer: String,
    /// `Ok` if it needs the changelogs from this time on. `Err`, with the reason, if it needs them
    /// all.
    pub needs: Result<u64, &'static str>,
}

impl Hold {
    /// Whether `other` is the directory `brick`, however either is spelled.
    pub fn is_same_brick(brick: &Path, other: &Path) -> bool {
        let identity = |path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        identity(brick).is_some_and(|it| Some(it) == identity(other))
    }
}

/// The holds of GlusterFS's own consumers: geo-replication's stime xattrs on `brick`, and the
/// glusterfind sessions in `sessions`.
pub fn gluster_holds(brick: &Path, sessions: &Path) -> Result<Vec<Hold>, PruneError> {
    let mut holds = geo_replication(brick).map_err(PruneError::at(brick))?;
    for session in list(sessions)? {
        for volume in list(&session)? {
            let name = Escaped(session.file_name().unwrap_or_default().as_bytes());
            let consumer = format!("glusterfind session {name}");
            let needs = match list(&volume)?.into_iter().find(|it| is_status_of(brick, it)) {
                Some(status) => {
                    let text = fs::read(&status).map_err(PruneError::at(&status))?;
                    let time = str::from_utf8(&text).ok().and_then(|text| text.trim().parse().ok());
                    time.ok_or("its status file holds no time")
                }
                None if is_brick_of(brick, &volume, sessions) => {
                    Err("it has not yet read this brick")
                }
                None => continue,
            };
            holds.push(Hold { consumer, needs });
        }
    }
    Ok(holds)
}

/// Whether `brick` belongs to `volume`, according to the volume's `info` file in glusterd's folder,
/// which is the parent of `sessions`.
fn is_brick_of(brick: &Path, volume: &Path, sessions: &Path) -> bool {
    let mut id = [0; 16];
    let info = sessions.join("../vols").join(volume.file_name().unwrap_or_default()).join("info");
    rustix::fs::getxattr(brick, VOLUME_ID_XATTR, &mut id).is_ok()
        && fs::read_to_string(info)
            .is_ok_and(|info| info.contains(&format!("volume-id={}", uuid::Uuid::from_bytes(id))))
}

fn geo_replication(brick: &Path) -> io::Result<Vec<Hold>> {
    let Some(marks) = marks(brick)? else {
        let needs = Err("the brick's xattrs cannot be seen; only root can read its marks");
        return Ok(vec![Hold { consumer: "geo-replication, if there is any".into(), needs }]);
    };
    let hold = |Mark { name, stime }| Hold {
        consumer: format!("geo-replication {}", Escaped(&name)),
        needs: stime.and_then(Stime::time).ok_or("its mark holds no time"),
    };
    Ok(marks.into_iter().map(hold).collect())
}

/// Whether `file` is glusterfind's status file for `brick`. Its name is the brick's path,
/// URL-encoded.
fn is_status_of(brick: &Path, file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_bytes();
    let spaced =
        |quoted: &[u8]| quoted.iter().map(|&it| if it == b'+' { b' ' } else { it }).collect();
    let spaced: Option<Vec<u8>> = name.strip_suffix(b".status").map(spaced);
    let path = spaced.and_then(|quoted| percent_decoded(&quoted));
    path.is_some_and(|path| Hold::is_same_brick(brick, Path::new(OsStr::from_bytes(&path))))
}

/// A folder's entries; none if it is missing or no folder. Any other error is returned, since an
/// unreadable folder may hide a consumer whose changelogs would then be deleted.
fn list(folder: &Path) -> Result<Vec<PathBuf>, PruneError> {
    let entries = fs::read_dir(folder).and_then(|it| it.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match entries {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Vec::new()
        }
        entries => entries.map_err(PruneError::at(folder))?,
    };
    paths.sort();
    Ok(paths)
}
