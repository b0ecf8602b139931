//! Noticing a changelog that a brick could not write to, as when its disk was full.
//!
//! The brick carries out the operation all the same, and drops its record. The changelog then often
//! looks complete, so the failure shows only in the brick's message log under `/var/log/glusterfs`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::GapCause;

const LOG_FOLDER: &str = "/var/log/glusterfs/bricks";
/// Both of these are in the log line that says that a record could not be written.
const FAILURE: [&[u8]; 2] = [b":changelog_handle_change]", b"error writing"];
/// A brick suppresses the repeats of a message for up to two minutes, so a failure that was logged
/// that long before a changelog was opened may have gone on into it.
const REPEAT_SECONDS: u64 = 125;
/// How much of a log that is already there is read.
const MAX_BACKLOG_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// A full disk stops a changelog at the end of a block. One this short still had room in its first
/// block, so earlier failures are not held against it.
const SAFE_BYTES: u64 = 512;
const USUAL_BLOCK_BYTES: u64 = 4096;

/// What a brick's log has said so far.
#[derive(Debug)]
pub(super) struct FailedWrites {
    path: PathBuf,
    log: Option<BufReader<File>>,
    /// The time of the first line that was read.
    begins_at: Option<u64>,
    failed_at: Vec<u64>,
}

/// The time in `[2026-12-25 08:06:58.123456 +0000] ...`. Older releases give no offset, and mean
/// UTC.
fn time_of(line: &[u8]) -> Option<u64> {
    let stamp = line.strip_prefix(b"[")?.split(|&byte| byte == b']').next()?;
    let time = jiff::Timestamp::strptime("%F %T%.f %z", stamp)
        .or_else(|_| jiff::Timestamp::strptime("%F %T%.f %z", [stamp, b" +0000"].concat()));
    time.ok()?.as_second().try_into().ok()
}

impl FailedWrites {
    pub fn of_brick(brick: &Path) -> Self {
        let names: Vec<_> = brick.iter().skip(1).map(OsStrExt::as_bytes).collect();
        let name = [&names.join(&b'-')[..], b".log"].concat();
        FailedWrites::in_log(Path::new(LOG_FOLDER).join(OsString::from_vec(name)))
    }

    fn in_log(path: PathBuf) -> Self {
        FailedWrites { path, log: None, begins_at: None, failed_at: Vec::new() }
    }

    /// Why the closed changelog `file` may lack records, if it may.
    pub fn cause(&mut self, file: &Path, opened_at: Option<u64>, epoch: u64) -> Option<GapCause> {
        let size = file.metadata().ok()?.len();
        let (opened_at, is_read) = (opened_at.unwrap_or(epoch), self.read_log().is_ok());
        let held_back_seconds = if size > SAFE_BYTES { REPEAT_SECONDS } else { 0 };
        let span = opened_at.saturating_sub(held_back_seconds)..=epoch + 1;
        let is_reported = self.failed_at.iter().any(|time| span.contains(time));
        // If the message log does not go back far enough, a size that is a multiple of the block
        // size is taken as a sign of a full disk.
        let is_covered = is_read && self.begins_at.is_some_and(|time| time <= opened_at);
        let is_suspect = !is_covered && size.is_multiple_of(USUAL_BLOCK_BYTES);
        // With no bytes at all, not even the header could be written.
        (size == 0 || is_reported || is_suspect).then_some(GapCause::WriteFailed { epoch })
    }

    /// Reads what is new, also across a rotation of the log.
    fn read_log(&mut self) -> io::Result<()> {
        let now = self.path.metadata()?;
        if let Some(mut log) = self.log.take() {
            self.read_lines(&mut log)?;
            if log.get_ref().metadata()?.ino() == now.ino() && log.stream_position()? <= now.len() {
                self.log = Some(log);
                return Ok(());
            }
        }
        let mut log = BufReader::new(File::open(&self.path)?);
        log.seek(SeekFrom::Start(now.len().saturating_sub(MAX_BACKLOG_BYTES)))?;
        self.read_lines(&mut log)?;
        self.log = Some(log);
        Ok(())
    }

    fn read_lines(&mut self, log: &mut BufReader<File>) -> io::Result<()> {
        let mut line = Vec::new();
        while log.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            self.begins_at = self.begins_at.or_else(|| time_of(&line));
            if FAILURE.iter().all(|text| memchr::memmem::find(&line, text).is_some()) {
                // A summary of repeats ends with the time of the last of them.
                let last = memchr::memmem::rfind(&line, b" and [").map_or(0, |at| at + 5);
                self.failed_at.extend(time_of(&line[last..]));
                self.failed_at.dedup();
            }
            line.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: u64 = 1_798_200_000;
    const STARTED: &str = "[2026-12-25 11:00:00.000001 +0000] I [MSGID: 100030] started\n";
    const FAILED: &str = "E [MSGID: 103012] [changelog-helpers.c:1:changelog_handle_change] \
                          0-v-changelog: error writing to disk";

    /// Whether a changelog of `size` bytes from the 15 s after noon is a gap.
    fn is_gap(watch: &mut FailedWrites, size: usize) -> bool {
        let file = watch.path.with_file_name("CHANGELOG");
        std::fs::write(&file, vec![0; size]).unwrap();
        watch.cause(&file, Some(NOON), NOON + 15).is_some()
    }

    #[test]
    fn a_changelog_is_a_gap_if_the_brick_says_so_or_cannot_say() {
        let failed = |time: &str| format!("{STARTED}[2026-12-25 {time}] {FAILED}\n");
        let repeats = format!(
            "{STARTED}The message \"{FAILED}\" repeated 9 times between \
             [2026-12-25 11:50:00.1 +0000] and [2026-12-25 11:59:00.1 +0000]\n"
        );
        let too_young = "[2026-12-25 12:30:00.000001 +0000] I started\n";
        for (log, size, expected) in [
            (STARTED.into(), 4096, false),
            (STARTED.into(), 0, true),
            (failed("12:00:07.000001 +0000"), 5000, true),
            (failed("13:00:07.000001 +0100"), 5000, true),
            (failed("12:00:07.000001"), 5000, true),
            (failed("12:00:07.000001 +0000"), 100, true),
            (failed("11:59:00.000001 +0000"), 100, false),
            (failed("11:50:00.000001 +0000"), 5000, false),
            (failed("12:01:00.000001 +0000"), 5000, false),
            (repeats, 5000, true),
            (too_young.into(), 8192, true),
            (too_young.into(), 8191, false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let mut watch = FailedWrites::in_log(folder.path().join("brick.log"));
            std::fs::write(&watch.path, &log).unwrap();
            assert_eq!(is_gap(&mut watch, size), expected, "{size} bytes and {log}");
        }
    }

    #[test]
    fn a_log_is_followed_from_before_it_exists_and_through_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let mut watch = FailedWrites::in_log(folder.path().join("brick.log"));
        assert!(is_gap(&mut watch, 4096));
        std::fs::write(&watch.path, STARTED).unwrap();
        assert!(!is_gap(&mut watch, 4096));
        std::fs::rename(&watch.path, folder.path().join("brick.log.1")).unwrap();
        std::fs::write(&watch.path, format!("[2026-12-25 12:00:07.1 +0000] {FAILED}\n")).unwrap();
        assert!(is_gap(&mut watch, 5000));
    }
}
