//! Lines for people.

use super::{gluster, push_formatted, push_gfid};
use crate::atlas::Paths;
use crate::format::{Change, Escaped, Name, Place, Record};
use crate::journal::{Origin, Utc};

/// The width of `SETXATTR`, the longest of the common operations.
const OPERATION_COLUMNS: usize = 8;

pub(super) fn origin(out: &mut Vec<u8>, origin: &Origin, names_brick: bool) {
    match origin.rolled_at {
        Some(epoch) => push_formatted(out, format_args!("{} ", Utc(epoch))),
        None => push_formatted(out, format_args!("{:<20} ", "-")),
    }
    if names_brick {
        push_formatted(out, format_args!("{} ", Escaped::path(&origin.brick)));
    }
}

pub(super) fn record(out: &mut Vec<u8>, origin: &[u8], record: &Record<'_>, paths: Option<&Paths>) {
    out.extend_from_slice(origin);
    let column_end = out.len() + OPERATION_COLUMNS;
    match (record.change.fop(), &record.change) {
        (Some(fop), _) if fop.name().is_some() => gluster::fop(out, fop),
        (Some(fop), _) => push_formatted(out, format_args!("META({fop})")),
        (None, Change::Data) => out.extend_from_slice(b"DATA"),
        (None, _) => out.extend_from_slice(b"META"),
    }
    out.resize(out.len().max(column_end) + 1, b' ');
    push_gfid(out, record.gfid);
    if let Some(Paths { path, new_path }) = paths {
        push_formatted(out, format_args!(" {}", Escaped(path)));
        new_path.iter().for_each(|to| push_formatted(out, format_args!(" -> {}", Escaped(to))));
    }
    let ownership = match &record.change {
        Change::Entry(entry) if paths.is_some() => entry.ownership(),
        Change::Entry(entry) => {
            place(out, b" ", entry.place());
            entry.new_place().into_iter().for_each(|to| place(out, b" -> ", to));
            if let Some(path) = entry.deleted_path() {
                out.extend_from_slice(b" was /");
                name(out, path);
            }
            entry.ownership()
        }
        Change::Meta(meta) => meta.stat.map(|stat| stat.ownership),
        Change::Data => None,
    };
    if let Some(it) = ownership {
        push_formatted(out, format_args!(" ({:06o} {}:{})", it.mode.masked(), it.uid, it.gid));
    }
}

fn place(out: &mut Vec<u8>, before: &[u8], place: Place<'_>) {
    out.extend_from_slice(before);
    push_gfid(out, place.parent);
    out.push(b'/');
    name(out, place.name);
}

fn name(out: &mut Vec<u8>, name: Name<'_>) {
    push_formatted(out, format_args!("{name}"));
}
