//! `bricklog log`.

use std::ffi::OsString;
use std::fmt::{self, Write as _};
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use serde_json::{Value, json};

use super::Verdict;
use super::input::{Choice, Input, read_atlas, tell_unresolved};
use super::json::{print_json, with_bytes, with_path};
use super::terminal::{self, counted, operation_name};
use crate::atlas::{Bricks, Window};
use crate::format::{Escaped, Fop, RecordKind};
use crate::inspect::life::{Bearing, Happening, Holder, Life, Target, life};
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
    choice: Choice,
}

impl Log {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let target = Target::parse(self.target.as_bytes());
        let (part, whole) = self.input.open_with_whole()?;
        let (window, mut bricks) = (Window::new(&part, &whole), Bricks::at_hand(&whole)?);
        let scrutiny = target.scrutiny(&mut bricks)?;
        let (atlas, verdict) =
            read_atlas(whole, &window, &self.choice.filter(), (&mut bricks, scrutiny))?;
        let life = life(&atlas, &target);
        let is_resolved =
            |it: &Happening| it.new_path.iter().chain([&it.path]).all(|it| it.starts_with(b"/"));
        let unresolved = life.events.iter().filter(|event| !is_resolved(event)).count() as u64;
        if self.json {
            let events: Value = life.events.iter().map(|event| event_json(&life, event)).collect();
            let holders: Value = life.holders.iter().map(holder_json).collect();
            let all = json!({
                "inodes": holders,
                "events": events,
                "not_logged": silences(&life),
                "unresolved": unresolved,
            });
            print_json(&with_bytes(all, "target", Some(self.target.as_bytes())))?;
        } else {
            terminal::print(&text(self.target.as_bytes(), &life)?)?;
        }
        tell_unresolved(unresolved, "event");
        Ok(verdict)
    }
}

fn text(target: &[u8], life: &Life) -> Result<String, fmt::Error> {
    let inodes = counted(life.holders.len() as u64, "inode");
    let mut text =
        format!("{}: {inodes}, {}\n", Escaped(target), counted(life.events.len() as u64, "event"));
    for (number, holder) in (1..).zip(&life.holders) {
        writeln!(text, "  #{number} {} {}", holder.gfid, fate(holder))?;
    }
    text.extend((!life.events.is_empty()).then_some('\n'));
    for event in &life.events {
        let window = event.sources.first().map(|(origin, _)| window(origin)).unwrap_or_default();
        let (number, operation) = (event.holder + 1, event_name(event));
        write!(text, "{window:WINDOW_COLUMNS$} #{number} {operation:8} {}", Escaped(&event.path))?;
        if let Some(path) = &event.new_path {
            write!(text, " -> {}", Escaped(path))?;
        }
        if let Some(it) = event.ownership {
            write!(text, " ({:06o} {}:{})", it.mode.masked(), it.uid, it.gid)?;
        }
        match event.bearing {
            Bearing::Own => writeln!(text),
            Bearing::Replaced => writeln!(text, " by a RENAME of {}", event.gfid),
            Bearing::FalseRemoval => writeln!(text, " (logged, but the name lived on)"),
            Bearing::Shard => writeln!(text, " (its shard {})", event.gfid),
            Bearing::ParentRenamed => {
                writeln!(text, " by a RENAME of the directory {}", event.gfid)
            }
        }?;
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
    text += "\nThe log does not hold:\n";
    silences(life).iter().try_for_each(|silence| writeln!(text, "  - {silence}"))?;
    Ok(text)
}

fn window(origin: &Origin) -> String {
    let time = |at: Option<u64>, or: &str| at.map_or(or.into(), |at| Utc(at).to_string());
    let end = time(origin.rolled_at, if origin.is_open_changelog() { "(still open)" } else { "?" });
    format!("{:TIME_COLUMNS$} to {end}", time(origin.opened_at, "?"))
}

fn event_name(event: &Happening) -> String {
    match event.bearing {
        Bearing::Replaced => "REPLACED".into(),
        Bearing::ParentRenamed => "MOVED".into(),
        _ => operation_name(event.kind, event.fop),
    }
}

fn type_name(holder: &Holder) -> Option<&'static str> {
    holder.is_directory.map(|is_directory| if is_directory { "directory" } else { "file" })
}

fn fate(holder: &Holder) -> String {
    let paths: Vec<String> = holder.paths.iter().map(|path| Escaped(path).to_string()).collect();
    let end = match (holder.is_gone, holder.is_on_bricks) {
        _ if !paths.is_empty() && holder.is_on_bricks == Some(false) => {
            format!("last logged at {}, but not on these bricks", paths.join(" and "))
        }
        _ if !paths.is_empty() => format!("now at {}", paths.join(" and ")),
        (_, Some(false)) => "gone".into(),
        (true, _) if holder.is_born || holder.is_directory == Some(true) => "gone".into(),
        (true, _) => "gone, unless it has a hard link that the log does not mention".into(),
        (false, _) => "with no known name".into(),
    };
    let doubt = if holder.is_certain { "" } else { "; perhaps another path that ends alike" };
    format!("{}, {end}{doubt}", type_name(holder).unwrap_or("inode"))
}

/// What an operator may be looking for, and will not find.
fn silences(life: &Life) -> Vec<&'static str> {
    let any = |is_it: &dyn Fn(&Happening) -> bool| life.events.iter().any(is_it);
    let is_removal = |it: &Happening| {
        it.bearing == Bearing::Replaced
            || matches!(it.fop, Some(Fop::UNLINK | Fop::RMDIR | Fop::RENAME))
    };
    let is_unchanged = life.events.is_empty();
    [
        (is_unchanged, "any such record: it did not change in this range, or its records are on another brick"),
        (life.holders.is_empty(), "the names of what is older than the log; try its GFID, or give the bricks"),
        (life.holders.iter().any(|it| !it.is_born), "the making of an inode that is older than these changelogs"),
        (any(&is_removal), "who deleted, replaced or renamed it: only a new inode's record has a user, and none a host"),
        (any(&|it| it.kind != RecordKind::Entry), "who wrote or changed what, nor more than the first such change in each changelog"),
        (!is_unchanged, "exact times: a record lies in its changelog's window, and bricks have no order inside one"),
    ]
    .into_iter()
    .filter_map(|(applies, silence)| applies.then_some(silence))
    .collect()
}

fn holder_json(holder: &Holder) -> Value {
    let path = |path: &Vec<u8>| with_bytes(json!({}), "path", Some(path));
    json!({
        "gfid": holder.gfid,
        "type": type_name(holder),
        "certain": holder.is_certain,
        "made_in_log": holder.is_born,
        "gone": holder.is_gone,
        "on_bricks": holder.is_on_bricks,
        "names": holder.paths.iter().map(path).collect::<Value>(),
    })
}

fn event_json(life: &Life, event: &Happening) -> Value {
    let source = |(origin, offset): &(std::sync::Arc<Origin>, u64)| {
        let times =
            json!({"opened_at": origin.opened_at, "rolled_at": origin.rolled_at, "offset": offset});
        with_path(with_path(times, "brick", &origin.brick), "file", &origin.file)
    };
    let object = json!({
        "event": event_name(event),
        "gfid": life.holders[event.holder].gfid,
        "record_gfid": event.gfid,
        "type": event.kind.name(),
        "fop": event.fop.map(|fop| fop.to_string()),
        "false_removal": event.bearing == Bearing::FalseRemoval,
        "mode": event.ownership.map(|it| it.mode.masked()),
        "uid": event.ownership.map(|it| it.uid),
        "gid": event.ownership.map(|it| it.gid),
        "records": event.sources.iter().map(source).collect::<Value>(),
    });
    with_bytes(with_bytes(object, "path", Some(&event.path)), "new_path", event.new_path.as_deref())
}
