//! `bricklog log`.

use std::ffi::OsString;
use std::fmt::{self, Write as _};
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use serde_json::{Value, json};

use super::ExitStatus;
use super::filters::FilterArgs;
use super::input::{Input, note_unresolved, read_atlas};
use super::json::{print_json, with_bytes, with_path};
use super::terminal::{self, counted, operation_name, unbroken};
use crate::atlas::{Bricks, Window};
use crate::format::{Escaped, Fop, RecordKind};
use crate::inspect::file_history::{
    FileEvent, FileHistory, LogTarget, Relation, TargetInode, file_history,
};
use crate::journal::{Origin, Utc};

/// The width of a time, and of two with ` to ` between them.
const TIME_COLUMNS: usize = 20;
const WINDOW_COLUMNS: usize = 2 * TIME_COLUMNS + 4;

#[derive(Args)]
pub struct Log {
    /// A path from the volume's top, a GFID, or `.gfid/GFID/name` as in a gsyncd traceback
    #[arg(value_name = "TARGET", value_parser = clap::builder::TypedValueParser::try_map(
        clap::builder::OsStringValueParser::new(),
        |it| if it.is_empty() { Err("expected a path or a GFID") } else { Ok(it) },
    ))]
    target: OsString,
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter_args: FilterArgs,
}

impl Log {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let target = LogTarget::parse(self.target.as_bytes());
        let (part, whole) = self.input.open_with_whole()?;
        let (window, mut bricks) = (Window::new(&part, &whole), Bricks::at_hand(&whole)?);
        let scrutiny = target.scrutiny(&mut bricks)?;
        let (atlas, status, _) =
            read_atlas(whole, &window, &self.filter_args.filter(), (&mut bricks, scrutiny))?;
        let file_history = file_history(&atlas, &target);
        let is_resolved =
            |it: &FileEvent| it.new_path.iter().chain([&it.path]).all(|it| it.starts_with(b"/"));
        let unresolved =
            file_history.events.iter().filter(|event| !is_resolved(event)).count() as u64;
        if self.json {
            let events: Value =
                file_history.events.iter().map(|event| event_json(&file_history, event)).collect();
            let target_inodes: Value =
                file_history.target_inodes.iter().map(target_inode_json).collect();
            let all = json!({
                "inodes": target_inodes,
                "events": events,
                "not_logged": not_logged(&file_history),
                "unresolved": unresolved,
            });
            print_json(&with_bytes(all, "target", Some(self.target.as_bytes())))?;
        } else {
            terminal::print_lines(&text(self.target.as_bytes(), &file_history)?)?;
            let omissions = not_logged(&file_history).into_iter().map(|it| format!("  - {it}\n"));
            terminal::print_report(&format!(
                "\nThe log does not hold:\n{}",
                String::from_iter(omissions)
            ))?;
        }
        note_unresolved(unresolved, "event");
        Ok(status)
    }
}

fn text(target: &[u8], file_history: &FileHistory) -> Result<String, fmt::Error> {
    let inodes = counted(file_history.target_inodes.len() as u64, "inode");
    let mut text = format!(
        "{}: {inodes}, {}\n",
        Escaped(target),
        counted(file_history.events.len() as u64, "event")
    );
    for (number, target_inode) in (1..).zip(&file_history.target_inodes) {
        writeln!(text, "  #{number} {} {}", target_inode.gfid, describe_end(target_inode))?;
    }
    text.extend((!file_history.events.is_empty()).then_some('\n'));
    for event in &file_history.events {
        let window = event.sources.first().map(|(origin, _)| window(origin)).unwrap_or_default();
        let (number, operation) = (event.target_inode + 1, event_name(event));
        let path = unbroken(Escaped(&event.path));
        write!(text, "{window:WINDOW_COLUMNS$} #{number} {operation:8} {path}")?;
        let new_path = event.new_path.as_ref().map(|path| format!("-> {}", Escaped(path)));
        let ownership =
            event.ownership.map(|it| format!("({:06o} {}:{})", it.mode.masked(), it.uid, it.gid));
        let remark = match event.relation {
            Relation::Own => None,
            Relation::Replaced => Some(format!("by a RENAME of {}", event.gfid)),
            Relation::FalseRemoval => Some("(logged, but the name lived on)".into()),
            Relation::Shard => Some(format!("(its shard {})", event.gfid)),
            Relation::ParentRenamed => Some(format!("by a RENAME of the directory {}", event.gfid)),
        };
        for phrase in [new_path, ownership, remark].into_iter().flatten() {
            write!(text, " {}", unbroken(phrase))?;
        }
        text.push('\n');
        for (origin, offset) in &event.sources {
            let file = origin.file.file_name().unwrap_or_default().as_bytes();
            writeln!(
                text,
                "    {} {} offset {offset}",
                Escaped::path(&origin.brick),
                Escaped(file)
            )?;
        }
    }
    Ok(text)
}

fn window(origin: &Origin) -> String {
    let time = |at: Option<u64>, or: &str| at.map_or(or.into(), |at| Utc(at).to_string());
    let end = time(origin.rolled_at, if origin.is_open_changelog() { "(still open)" } else { "?" });
    format!("{:TIME_COLUMNS$} to {end}", time(origin.opened_at, "?"))
}

fn event_name(event: &FileEvent) -> String {
    match event.relation {
        Relation::Replaced => "REPLACED".into(),
        Relation::ParentRenamed => "MOVED".into(),
        _ => operation_name(event.kind, event.fop),
    }
}

fn type_name(target_inode: &TargetInode) -> Option<&'static str> {
    target_inode.is_directory.map(|is_directory| if is_directory { "directory" } else { "file" })
}

fn describe_end(target_inode: &TargetInode) -> String {
    let paths: Vec<String> =
        target_inode.paths.iter().map(|path| unbroken(Escaped(path))).collect();
    let end = match (target_inode.is_gone, target_inode.is_on_bricks) {
        _ if !paths.is_empty() && target_inode.is_on_bricks == Some(false) => {
            format!("last logged at {}, but not on these bricks", paths.join(" and "))
        }
        _ if !paths.is_empty() => format!("now at {}", paths.join(" and ")),
        (_, Some(false)) => "gone".into(),
        (true, _) if target_inode.is_made_in_log || target_inode.is_directory == Some(true) => {
            "gone".into()
        }
        (true, _) => "gone, unless it has a hard link that the log does not mention".into(),
        (false, _) => "with no known name".into(),
    };
    let doubt = if target_inode.is_certain { "" } else { "; perhaps another path that ends alike" };
    format!("{}, {end}{doubt}", type_name(target_inode).unwrap_or("inode"))
}

/// The things that an operator may be looking for, but that a changelog does not record.
fn not_logged(file_history: &FileHistory) -> Vec<&'static str> {
    let any = |is_it: &dyn Fn(&FileEvent) -> bool| file_history.events.iter().any(is_it);
    let is_removal = |it: &FileEvent| {
        it.relation == Relation::Replaced
            || matches!(it.fop, Some(Fop::UNLINK | Fop::RMDIR | Fop::RENAME))
    };
    let is_unchanged = file_history.events.is_empty();
    [
        (is_unchanged, "any such record: it did not change in this range, or its records are on another brick"),
        (
            file_history.target_inodes.is_empty(),
            "the names of what is older than the log; try its GFID, or give the bricks",
        ),
        (
            file_history.target_inodes.iter().any(|it| !it.is_made_in_log),
            "the making of an inode that is older than these changelogs",
        ),
        (any(&is_removal), "who deleted, replaced or renamed it: only a new inode's record has a user, and none a host"),
        (any(&|it| it.kind != RecordKind::Entry), "who wrote or changed what, nor more than the first such change in each changelog"),
        (!is_unchanged, "exact times: a record lies in its changelog's window, and bricks have no order inside one"),
    ]
    .into_iter()
    .filter_map(|(applies, omission)| applies.then_some(omission))
    .collect()
}

fn target_inode_json(target_inode: &TargetInode) -> Value {
    let path = |path: &Vec<u8>| with_bytes(json!({}), "path", Some(path));
    json!({
        "gfid": target_inode.gfid,
        "type": type_name(target_inode),
        "certain": target_inode.is_certain,
        "made_in_log": target_inode.is_made_in_log,
        "gone": target_inode.is_gone,
        "on_bricks": target_inode.is_on_bricks,
        "names": target_inode.paths.iter().map(path).collect::<Value>(),
    })
}

fn event_json(file_history: &FileHistory, event: &FileEvent) -> Value {
    let source = |(origin, offset): &(std::sync::Arc<Origin>, u64)| {
        let times =
            json!({"opened_at": origin.opened_at, "rolled_at": origin.rolled_at, "offset": offset});
        with_path(with_path(times, "brick", &origin.brick), "file", &origin.file)
    };
    let object = json!({
        "event": event_name(event),
        "gfid": file_history.target_inodes[event.target_inode].gfid,
        "record_gfid": event.gfid,
        "type": event.kind.name(),
        "fop": event.fop.map(|fop| fop.to_string()),
        "false_removal": event.relation == Relation::FalseRemoval,
        "mode": event.ownership.map(|it| it.mode.masked()),
        "uid": event.ownership.map(|it| it.uid),
        "gid": event.ownership.map(|it| it.gid),
        "records": event.sources.iter().map(source).collect::<Value>(),
    });
    with_bytes(with_bytes(object, "path", Some(&event.path)), "new_path", event.new_path.as_deref())
}
