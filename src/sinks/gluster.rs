//! The text that libgfchangelog writes.

use super::{push_gfid, push_number};
use crate::atlas::Paths;
use crate::format::{Change, CrawledStat, Fop, Record, push_percent_encoded};

#[inline]
pub(super) fn record(out: &mut Vec<u8>, record: &Record<'_>, paths: Option<&Paths>) {
    out.extend_from_slice(match record.change {
        Change::Entry(_) => b"E ",
        Change::Meta(_) => b"M ",
        Change::Data => b"D ",
    });
    push_gfid(out, record.gfid);
    if let Some(operation) = record.change.fop() {
        out.push(b' ');
        fop(out, operation);
    }
    match &record.change {
        Change::Entry(entry) => {
            if let Some(ownership) = entry.ownership() {
                numbers(out, [ownership.mode.stored(), ownership.uid, ownership.gid]);
            }
            if paths.is_none() {
                for place in [entry.place()].into_iter().chain(entry.new_place()) {
                    out.push(b' ');
                    push_gfid(out, place.parent);
                    out.push(b'/');
                    push_percent_encoded(out, &place.name.bytes());
                }
                entry.deleted_path().iter().for_each(|path| push_field(out, &path.bytes()));
            }
        }
        Change::Meta(meta) => meta.stat.iter().for_each(|stat| crawled(out, stat)),
        Change::Data => {}
    }
    if let Some(Paths { path, new_path }) = paths {
        push_field(out, path);
        new_path.iter().for_each(|path| push_field(out, path));
    }
}

fn push_field(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b' ');
    push_percent_encoded(out, bytes);
}

pub(super) fn fop(out: &mut Vec<u8>, fop: Fop) {
    match fop.name() {
        Some(name) => out.extend_from_slice(name.as_bytes()),
        None => push_number(out, fop.0),
    }
}

fn crawled(out: &mut Vec<u8>, CrawledStat { ownership, times }: &CrawledStat<'_>) {
    numbers(out, [ownership.uid, ownership.gid, ownership.mode.stored()]);
    for time in times.iter().flat_map(|&(atime, mtime)| [atime, mtime]) {
        out.push(b' ');
        out.extend_from_slice(time.as_bytes());
    }
}

fn numbers(out: &mut Vec<u8>, numbers: [u32; 3]) {
    for number in numbers {
        out.push(b' ');
        push_number(out, number);
    }
}
