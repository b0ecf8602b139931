//! The commands that need neither the state nor the primary: `status --to`, `promote` and `demote`.

use std::fmt::Write as _;
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;

use super::ExitStatus;
use super::json::print_json;
use super::place::Place;
use super::terminal::{self, counted};
use crate::backends::Target;
use crate::format::Escaped;
use crate::journal::{Utc, now};
use crate::mirror::custody::{Call, Standing, Title};
use crate::mirror::undo::Period;
use crate::mirror::{Area, Destination, Route};

fn call(place: &Place, mirror: &dyn Destination, call: Call) -> anyhow::Result<(Title, Standing)> {
    let standing =
        mirror.custody(call).and_then(|it| it.standing()).with_context(|| place.to_string())?;
    Ok((standing.title.with_context(|| format!("{place}: it is no mirror"))?, standing))
}

fn open(place: &Place) -> anyhow::Result<(Target, Arc<dyn Destination>)> {
    place.open_mirror(Target::open)
}

fn recovery_line(standing: &Standing) -> String {
    match standing.recovery.point {
        Some(time) => format!(
            "recovery point {} ({} ago): the mirror has every change from before then\n",
            Utc(time),
            Period(now().saturating_sub(time))
        ),
        None if standing.recovery.seen_at == 0 => {
            "recovery point unknown: its worker is of an earlier release, which records none\n"
                .into()
        }
        None => {
            "recovery point none: no sync has been complete yet, so names may be missing\n".into()
        }
    }
}

pub fn status(place: &Place, as_json: bool) -> anyhow::Result<ExitStatus> {
    let (title, standing) = call(place, &*open(place)?.1, Call::Look)?;
    let known = |text: &String| Some(text.clone()).filter(|it| !it.is_empty());
    if as_json {
        print_json(&json!({
            "volume": title.volume,
            "volume_name": known(&standing.recovery.source),
            "recovery_point": standing.recovery.point,
            "held": standing.is_held,
            "worker": known(&standing.recovery.worker),
            "promoted": title.promoted_at.is_some(),
            "promoted_at": title.promoted_at,
            "epoch": title.epoch,
        }))?;
        return Ok(ExitStatus::Well);
    }
    let name = known(&standing.recovery.source).unwrap_or("the volume".into());
    let mut text = format!(
        "the mirror of {} ({})\n{}",
        Escaped(name.as_bytes()),
        title.volume,
        recovery_line(&standing)
    );
    match standing.is_held {
        true => writeln!(text, "held by a worker on {}", standing.worker()),
        false => writeln!(text, "no worker holds it"),
    }?;
    match title.promoted_at {
        Some(time) => writeln!(text, "promoted at {}: no worker writes to it", Utc(time)),
        None if standing.recovery.is_disturbed => {
            writeln!(text, "not promoted; it may still have writes of its own clients")
        }
        None => writeln!(text, "not promoted"),
    }?;
    terminal::print(&text).map(|()| ExitStatus::Well)
}

fn volume_of(target: &Target) -> Option<&str> {
    match target {
        Target::Volume(name) | Target::RemoteVolume(_, name) => Some(name.volume()),
        _ => None,
    }
}

pub fn promote(place: &Place) -> anyhow::Result<ExitStatus> {
    let (target, mirror) = open(place)?;
    let (_, standing) = call(place, &*mirror, Call::Promote)?;
    // A worker of this release records itself as soon as it has claimed the mirror.
    let may_write = standing.is_held && !standing.recovery.is_running;
    let mut text = format!("{place} is promoted\n{}\nleft to do:\n", recovery_line(&standing));
    if may_write {
        text += "  Stop its worker now. That is of an earlier release, and writes until it next starts.\n";
    }
    if let Some(volume) = volume_of(&target) {
        if standing.is_read_only != Some(false) {
            writeln!(
                text,
                "  Let clients write: gluster volume set {volume} features.read-only off"
            )?;
        }
        writeln!(text, "  To fail back later: gluster volume set {volume} changelog.changelog on")?;
    }
    text += "  Point the clients at it.\n";
    text += "  Stop the old workers when you can reach them. They write nothing more.\n";
    let held = mirror.list(&Route::top(Area::Holding)).unwrap_or_default().len();
    if held > 0 {
        let names = counted(held as u64, "name");
        writeln!(
            text,
            "  Look at the {names} in .bricklog/holding: files that were half copied, or between two names."
        )?;
    }
    terminal::print(&text).map(|()| ExitStatus::well_if(!may_write))
}

pub fn demote(place: &Place) -> anyhow::Result<ExitStatus> {
    let (target, mirror) = open(place)?;
    if call(place, &*mirror, Call::Look)?.0.promoted_at.is_none() {
        return terminal::print(&format!("{place} is not promoted\n")).map(|()| ExitStatus::Well);
    }
    let (_, standing) = call(place, &*mirror, Call::Demote)?;
    let mut text = format!(
        "{place} is a mirror again. Its next worker undoes what clients have written to it; see\n\
         `bricklog deleted` for what is kept of that.\n"
    );
    if let Some(volume) = volume_of(&target).filter(|_| standing.is_read_only != Some(true)) {
        writeln!(text, "Keep clients out: gluster volume set {volume} features.read-only on")?;
    }
    terminal::print(&text).map(|()| ExitStatus::Well)
}
