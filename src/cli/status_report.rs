//! What `bricklog status` prints.

use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;

use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use super::json::with_bytes;
use super::terminal::counted;
use crate::format::Escaped;
use crate::journal::{Utc, now};
use crate::mirror::undo::{DEFAULT_KEEP_SECONDS, Period};
use crate::worker::{self, BrickStatus, Removals};

const COLUMNS: usize = 100;
/// A long host name makes that column wider.
const BRICK_COLUMNS: usize = 26;
const LEAST_PATH_COLUMNS: usize = 14;

pub fn status_json(status: &worker::Status) -> Value {
    let brick = |it: &BrickStatus| {
        let object = json!({
            "phase": it.phase.name(),
            "mark": it.mark,
            "complete": it.complete,
            "last_rollover": it.last_rollover,
            "silent": it.silence,
            "covered": status.is_covered(it),
            "needs_from": it.needs_from,
            "backlog_files": it.backlog_files,
            "backlog_bytes": it.backlog_bytes,
            "records_per_second": it.records_per_second.round() as u64,
            "seconds_left": it.seconds_left.map(|seconds| seconds.ceil() as u64),
            "parked": it.parked,
        });
        with_bytes(object, "brick", Some(it.brick.as_os_str().as_bytes()))
    };
    json!({
        "healthy": status.is_healthy(),
        "running": status.is_running,
        "phase": status.phase().name(),
        "paused": status.paused,
        "walked": status.walk.map(|walk| walk.items),
        "complete": status.complete(),
        "progress": status.headway.map(|it| json!({
            "job": it.job.name(),
            "names": it.names,
            "bytes": it.bytes,
            "names_per_second": it.names_per_second(),
            "bytes_per_second": it.bytes_per_second(),
            "seconds_left": it.seconds_left,
        })),
        "pending": status.pending,
        "parked": status.parked,
        "removed": status.removals.total,
        "unaccounted_removals": status.removals.unaccounted,
        "brake": status.removals.brake,
        "keep_seconds": status.removals.keep_seconds,
        "kept_files": status.removals.kept_files,
        "kept_bytes": status.removals.kept_bytes,
        "bricks": status.bricks.iter().map(brick).collect::<Value>(),
    })
}

pub fn table(status: &worker::Status) -> Result<String, std::fmt::Error> {
    let name = |it: &BrickStatus| shortened(&Escaped::path(&it.brick).to_string());
    let width =
        status.bricks.iter().map(|it| name(it).chars().count()).fold(BRICK_COLUMNS, usize::max);
    let mut text = String::new();
    let mut row = |[brick, phase, mark, backlog, rate, left, parked]: [&str; 7]| {
        writeln!(
            text,
            "{brick:width$} {phase:7} {mark:20} {backlog:>20} {rate:>9} {left:>6} {parked:>6}"
        )
    };
    row(["BRICK", "PHASE", "MARK", "BACKLOG", "RECORDS/S", "LEFT", "PARKED"])?;
    for it in &status.bricks {
        let backlog = match it.backlog_files {
            0 => HumanBytes(it.backlog_bytes).to_string(),
            files => format!("{files} in {}", HumanBytes(it.backlog_bytes)),
        };
        row([
            &name(it),
            it.phase.name(),
            &it.mark.map_or("-".into(), |mark| Utc(mark).to_string()),
            &backlog,
            &HumanCount(it.records_per_second.round() as u64).to_string(),
            &it.seconds_left.map_or("-".into(), duration),
            &it.parked.to_string(),
        ])?;
    }
    for note in notes(status) {
        let characters: Vec<char> = note.chars().collect();
        let mut rest = &characters[..];
        while !rest.is_empty() {
            let space = rest.get(..=COLUMNS).map(|line| line.iter().rposition(|&it| it == ' '));
            let end = space.map_or(rest.len(), |space| space.map_or(COLUMNS, |at| at + 1));
            writeln!(text, "{}", rest[..end].iter().collect::<String>().trim_end())?;
            rest = &rest[end..];
        }
    }
    Ok(text)
}

fn notes(status: &worker::Status) -> Vec<String> {
    let mut notes = Vec::new();
    match (status.is_running, &status.paused) {
        (true, None) => {}
        (true, Some(why)) => notes.push(format!("paused: {why}")),
        (false, None) => notes.push("the worker is not running".into()),
        (false, Some(why)) => notes.push(format!("the worker is not running; it last said: {why}")),
    }
    for brick in &status.bricks {
        let path = Escaped::path(&brick.brick);
        notes.extend(brick.silence.iter().map(|why| format!("silent: {path}: {why}")));
    }
    let silent = Vec::from_iter(status.bricks.iter().filter(|it| it.silence.is_some()));
    if status.is_running && !silent.is_empty() {
        notes.push(match silent.iter().all(|it| status.is_covered(it)) {
            true => "the other replicas cover what is silent, so checkpoints go on".into(),
            false => "too few other replicas cover what is silent, so the mirror is falling behind"
                .into(),
        });
    }
    notes.push(status.complete().map_or("no checkpoint is complete yet".into(), |time| {
        format!("up to date as of {} ({} ago)", Utc(time), Period(now().saturating_sub(time)))
    }));
    if let Some(headway) = status.headway {
        notes.push(headway.to_string());
    } else if let Some(walk) = status.walk.filter(|walk| walk.is_first || walk.is_sweep) {
        let what = if walk.is_first { "first sync" } else { "closing a gap" };
        notes.push(format!("{what}: {} looked at so far", counted(walk.items, "item")));
    }
    if status.pending > 0 {
        notes.push(format!("{} being copied or retried", counted(status.pending, "item")));
    }
    if status.parked > 0 {
        notes.push(format!("{} parked: see `bricklog failures`", counted(status.parked, "item")));
    }
    let Removals { unaccounted, unaccounted_at, keep_seconds, kept_files, kept_bytes, .. } =
        status.removals;
    notes.extend(status.removals.brake.iter().map(|why| format!("brake: {why}")));
    notes.extend(unaccounted_at.map(|at| {
        let names = counted(unaccounted, "name");
        format!("{names} removed that no changelog accounts for, the last at {}: see `bricklog deleted`", Utc(at))
    }));
    if keep_seconds.is_some() || kept_files > 0 {
        let (span, files) =
            (Period(keep_seconds.unwrap_or(DEFAULT_KEEP_SECONDS)), counted(kept_files, "file"));
        notes.push(format!("kept for {span}: {files}, {}", HumanBytes(kept_bytes)));
    }
    notes.extend(status.is_healthy().then(|| "healthy".into()));
    notes
}

/// Cuts a long path at the front, since it is the end that tells bricks apart. Its host stays whole.
fn shortened(brick: &str) -> String {
    let (host, path) = brick.split_at(brick.find('/').unwrap_or(0));
    let room = BRICK_COLUMNS.saturating_sub(host.chars().count()).max(LEAST_PATH_COLUMNS);
    match path.chars().count().checked_sub(room) {
        None | Some(0) => brick.into(),
        Some(excess) => format!("{host}...{}", path.chars().skip(excess + 3).collect::<String>()),
    }
}

fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 1.6 * length).unwrap_or((1.0, "s"));
    format!("{} {unit}", (seconds / length).ceil().min(999.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_of_a_brick_is_cut() {
        assert_eq!(shortened("host:/bricks/data"), "host:/bricks/data");
        assert_eq!(shortened("/srv/gluster/bricks/a:b/volume-1"), "...ter/bricks/a:b/volume-1");
        assert_eq!(
            shortened("storage-07.east.example.com:/srv/gluster/bricks/data-1"),
            "storage-07.east.example.com:...icks/data-1"
        );
    }
}
