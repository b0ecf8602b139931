//! The report of `bricklog pending`, as text and as JSON.

use std::fmt::{self, Write as _};
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::cli::json::{finding_json, with_bytes, with_path};
use crate::cli::terminal::{counted, operation_name, unbroken};
use crate::engine::OwnedOperation;
use crate::format::gsyncd_log::Subject;
use crate::format::{Escaped, Stime};
use crate::inspect::unsynced::{Behind, Failing, Pair};
use crate::journal::{History, Utc};

pub const NO_MARKS: &str = "no geo-replication mark was found. Only root can see one, a copy loses \
    it, and a new pair has none yet. For a copy, give --stime with what \
    `getfattr -d -m stime -e hex BRICK` prints on the brick's host";

fn pairs_of(pairs: &[Pair], brick_number: usize) -> impl Iterator<Item = &Pair> {
    pairs.iter().filter(move |pair| pair.brick_number == brick_number)
}

fn name(operation: &OwnedOperation) -> String {
    let change = operation.record.as_record().change;
    operation_name(change.kind(), change.fop())
}

/// For a name, the inode of its last record.
fn gfid_of(failing: &Failing) -> Option<Uuid> {
    match failing.subject {
        Subject::Inode(gfid) => Some(gfid),
        Subject::Name(..) => failing.last_records.back().map(|it| it.record.gfid),
    }
}

pub fn text(
    histories: &[History],
    pairs: &[Pair],
    failing: Option<&[Failing]>,
) -> Result<String, fmt::Error> {
    let mut text = String::new();
    for (number, history) in histories.iter().enumerate() {
        writeln!(text, "{}", Escaped::path(history.brick()))?;
        for pair in pairs_of(pairs, number) {
            describe_pair(&mut text, history, pair)?;
        }
        if pairs_of(pairs, number).next().is_none() {
            writeln!(text, "  unknown: {NO_MARKS}")?;
        }
    }
    if let Some(failing) = failing {
        text += if failing.is_empty() {
            "\nNo warning or error in the log names a GFID.\n"
        } else {
            "\nFailing in the log, the latest last:\n"
        };
        failing.iter().try_for_each(|failing| describe_failing(&mut text, failing))?;
    }
    Ok(text)
}

fn describe_pair(text: &mut String, history: &History, pair: &Pair) -> fmt::Result {
    if let Some((primary, secondary)) = pair.volumes.as_ref().and_then(|it| it.split_once('.')) {
        writeln!(text, "  from volume  {primary}\n  to volume    {secondary}")?;
    }
    let marks = [
        ("stime", pair.stime, pair.behind_stime, "record"),
        ("entry_stime", pair.entry_stime, pair.behind_entry_stime, "ENTRY record"),
    ];
    // A mark that was given has no `entry_stime` beside it.
    for (name, mark, behind, noun) in
        marks.into_iter().take(1 + usize::from(pair.volumes.is_some()))
    {
        match mark.and_then(Stime::time) {
            Some(time) => writeln!(text, "  {name:12} {} ({time})", Utc(time))?,
            None => writeln!(text, "  {name:12} not set")?,
        }
        if behind.records > 0 {
            let (records, files) =
                (counted(behind.records, noun), counted(behind.changelogs, "changelog"));
            writeln!(text, "    behind it  {records} in {files}")?;
        }
    }
    pair.losses.iter().try_for_each(|loss| writeln!(text, "  {loss}"))?;
    if !pair.has_mark() {
        text.push_str("  gsyncd has not ended its first crawl of this brick, so all is pending.\n");
    } else if !pair.is_pending() {
        describe_idle(text, history, pair)?;
    } else if pair.behind_stime.records == pair.behind_stime.open_records && pair.losses.is_empty()
    {
        text.push_str(
            "  That is only the open changelog, which gsyncd gets at the next rollover.\n",
        );
    }
    if !pair.first_unsynced.is_empty() {
        text.push_str("  first unsynced operations\n");
    }
    describe_operations(text, pair.first_unsynced.iter())
}

fn describe_idle(text: &mut String, history: &History, pair: &Pair) -> fmt::Result {
    let stime = pair.stime.and_then(Stime::time).unwrap_or(0);
    match history.span().map(|(_, last)| last) {
        Some(last) if last < stime => writeln!(
            text,
            "  Nothing is pending in these changelogs, but they end at {}, before the mark.",
            Utc(last)
        ),
        _ if history.has_index() && !history.files().any(|it| it.is_open_changelog()) => writeln!(
            text,
            "  Nothing is pending in these changelogs, but the open one is not among them. If \
             `changelog.changelog` is off, gsyncd does not learn of later changes."
        ),
        _ => writeln!(
            text,
            "  Nothing is pending: the brick is idle. Only that keeps a checkpoint after {} from \
             completing, since gsyncd moves its mark only when something is written to the brick.",
            Utc(stime)
        ),
    }
}

fn describe_failing(text: &mut String, failing: &Failing) -> fmt::Result {
    let gfid = gfid_of(failing).map(|gfid| format!("{gfid} ")).unwrap_or_default();
    writeln!(text, "  {gfid}{}", unbroken(Escaped(&failing.path)))?;
    let lines = counted(failing.lines, "line");
    writeln!(text, "    in {lines}, last: {}", Escaped(&failing.last_line))?;
    if failing.last_records.is_empty() {
        text.push_str("    these changelogs have no record of it\n");
    }
    describe_operations(text, failing.last_records.iter())
}

fn describe_operations<'a>(
    text: &mut String,
    operations: impl Iterator<Item = &'a OwnedOperation>,
) -> fmt::Result {
    let mut last_file = None;
    for operation in operations {
        let origin = &operation.origin;
        if last_file.replace(&origin.file) != Some(&origin.file) {
            let file = Escaped(origin.file.file_name().unwrap_or_default().as_bytes());
            let time = origin.rolled_at.map(|time| format!(", closed at {}", Utc(time)));
            writeln!(text, "    {file}{}", time.unwrap_or_default())?;
        }
        write!(text, "      {:8}", name(operation))?;
        if let Some(paths) = &operation.paths {
            write!(text, " {}", unbroken(Escaped(&paths.path)))?;
            paths
                .new_path
                .iter()
                .try_for_each(|path| write!(text, " -> {}", unbroken(Escaped(path))))?;
        }
        text.push('\n');
    }
    Ok(())
}

pub fn to_json(
    histories: &[History],
    pairs: &[Pair],
    failing: Option<&[Failing]>,
    is_synced: bool,
) -> Value {
    let brick = |(number, history): (usize, &History)| {
        let pairs: Value = pairs_of(pairs, number).map(pair_json).collect();
        let object = json!({"last_rollover": history.span().map(|it| it.1), "pairs": pairs});
        with_path(object, "brick", history.brick())
    };
    let failure = |it: &Failing| {
        let records: Value = it.last_records.iter().map(operation_json).collect();
        let object = json!({"gfid": gfid_of(it), "lines": it.lines, "records": records});
        with_bytes(with_bytes(object, "path", Some(&it.path)), "last_line", Some(&it.last_line))
    };
    json!({
        "pending": !is_synced,
        "bricks": histories.iter().enumerate().map(brick).collect::<Value>(),
        "failing": failing.map(|all| all.iter().map(failure).collect::<Value>()),
    })
}

fn pair_json(pair: &Pair) -> Value {
    let behind = |it: Behind| json!({"changelogs": it.changelogs, "records": it.records, "open_records": it.open_records});
    let (primary, secondary) = pair.volumes.as_ref().and_then(|it| it.split_once('.')).unzip();
    json!({
        "primary": primary,
        "secondary": secondary,
        "pending": pair.is_pending(),
        "stime": pair.stime.and_then(Stime::time),
        "entry_stime": pair.entry_stime.and_then(Stime::time),
        "behind_stime": behind(pair.behind_stime),
        "behind_entry_stime": behind(pair.behind_entry_stime),
        "operations": pair.first_unsynced.iter().map(operation_json).collect::<Value>(),
        "findings": pair.losses.iter().map(finding_json).collect::<Value>(),
    })
}

fn operation_json(operation: &OwnedOperation) -> Value {
    let OwnedOperation { record, origin, paths } = operation;
    let object = json!({
        "operation": name(operation),
        "gfid": record.gfid,
        "offset": record.offset,
        "rolled_at": origin.rolled_at,
    });
    let object = with_bytes(object, "path", paths.as_ref().map(|paths| &paths.path[..]));
    let object =
        with_bytes(object, "new_path", paths.as_ref().and_then(|it| it.new_path.as_deref()));
    with_path(object, "file", &origin.file)
}
